package tablemeta

import (
	"encoding/base64"
	"errors"
	"slices"

	"github.com/restcatalog/restcatalog/metadata/internal/jsontree"
)

// validateEntry checks an entry that is stored verbatim, and returns it as compact JSON.
func validateEntry(raw []byte, key string, check func(*jsontree.Reader, jsontree.Object)) ([]byte, error) {
	if raw == nil {
		return nil, newMissingFieldError(key)
	}
	tree, err := jsontree.Decode[jsontree.Object](raw)
	r := &jsontree.Reader{Err: err}
	check(r, tree)
	return jsontree.Encode(tree), r.Err
}

func (b *builder) setStatistics(u *Update) error {
	return b.setStatisticsFile(&b.Statistics, u.Statistics, "statistics",
		func(r *jsontree.Reader, tree jsontree.Object) {
			r.Long(tree, "file-size-in-bytes")
			r.Long(tree, "file-footer-size-in-bytes")
			for _, blob := range r.Objects(tree, "blob-metadata") {
				r.String(blob, "type")
				r.Long(blob, "snapshot-id")
				r.Long(blob, "sequence-number")
				r.Ints(blob, "fields")
				if len(r.StringMap(blob, "properties")) == 0 {
					delete(blob, "properties") // Java rejects null here
				}
			}
		})
}

func (b *builder) setPartitionStatistics(u *Update) error {
	return b.setStatisticsFile(&b.PartitionStatistics, u.PartitionStatistics, "partition-statistics",
		func(r *jsontree.Reader, tree jsontree.Object) {
			r.Long(tree, "file-size-in-bytes")
		})
}

func (b *builder) setStatisticsFile(
	files *[]StatisticsFile, raw []byte, key string, check func(*jsontree.Reader, jsontree.Object),
) error {
	raw, err := validateEntry(raw, key, check)
	if err != nil {
		return err
	}
	file, err := parseStatistics(raw)
	if err != nil {
		return err
	}
	b.changed = true
	*files = append(removeFromCopy(b, *files, func(f StatisticsFile) bool {
		return f.SnapshotID == file.SnapshotID
	}), file)
	return nil
}

func (b *builder) removeStatistics(u *Update) error {
	return b.removeStatisticsFile(&b.Statistics, u.SnapshotID)
}

func (b *builder) removePartitionStatistics(u *Update) error {
	return b.removeStatisticsFile(&b.PartitionStatistics, u.SnapshotID)
}

func (b *builder) removeStatisticsFile(files *[]StatisticsFile, snapshotID *int64) error {
	if snapshotID == nil {
		return newMissingFieldError("snapshot-id")
	}
	*files = removeFromCopy(b, *files, func(f StatisticsFile) bool { return f.SnapshotID == *snapshotID })
	return nil
}

func (b *builder) addEncryptionKey(u *Update) error {
	if b.FormatVersion < 3 {
		return errors.New("encryption keys need format version 3")
	}
	raw, err := validateEntry(u.EncryptionKey, "encryption-key", func(r *jsontree.Reader, tree jsontree.Object) {
		if _, err := base64.StdEncoding.DecodeString(r.String(tree, "encrypted-key-metadata")); err != nil {
			r.Fail(`"encrypted-key-metadata" must be base64`)
		}
		if tree["encrypted-by-id"] != nil {
			r.String(tree, "encrypted-by-id")
		}
		if len(r.StringMap(tree, "properties")) == 0 {
			delete(tree, "properties")
		}
	})
	if err != nil {
		return err
	}
	key, err := parseEncryptionKey(raw)
	if err == nil && !slices.ContainsFunc(b.encryptionKeys, func(k encryptionKey) bool { return k.id == key.id }) {
		b.encryptionKeys, b.changed = appendToCopy(b.encryptionKeys, key), true
	}
	return err
}

func (b *builder) removeEncryptionKey(u *Update) error {
	if u.KeyID == "" {
		return newMissingFieldError("key-id")
	}
	b.encryptionKeys = removeFromCopy(b, b.encryptionKeys, func(k encryptionKey) bool { return k.id == u.KeyID })
	return nil
}
