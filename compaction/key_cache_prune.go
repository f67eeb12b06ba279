package compaction

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
)

// PruneKeyCache deletes the cached keys of files that are no longer in the table, and those of an earlier sort order.
// loadCachedKeys does so too, but only for an inventory that covers the whole of a sorted table.
func (c *Compactor) PruneKeyCache(ctx context.Context, table *metadata.Table) error {
	var live []uint64
	after := []byte{}
	for isFirstPage := true; ; isFirstPage = false {
		hashes, err := db.Column[[]byte](ctx, c.DB,
			`SELECT file_hash FROM file_keys WHERE table_uuid = $1 AND file_hash > $2 ORDER BY file_hash LIMIT $3`,
			table.UUID, after, maxEvictions)
		if err != nil || len(hashes) == 0 {
			return err
		}
		if isFirstPage {
			if live, err = c.hashLiveFiles(ctx, table.UUID); err != nil {
				return err
			}
		}
		after = hashes[len(hashes)-1]
		c.updateCache(ctx, buildCacheDeletes(table.UUID, slices.DeleteFunc(hashes, func(hash []byte) bool {
			_, isLive := slices.BinarySearch(live, binary.BigEndian.Uint64(hash))
			return isLive
		})))
	}
}

// hashLiveFiles returns the sorted first halves of the cache keys of the table's current data files.
func (c *Compactor) hashLiveFiles(ctx context.Context, tableUUID string) (hashes []uint64, err error) {
	table, err := c.Catalog.LoadTableByUUID(ctx, tableUUID)
	if err != nil {
		return nil, err
	}
	order, err := table.Order()
	if err != nil || table.CurrentSnapshot() == nil {
		return nil, nil // no key is in use under an order that cannot be evaluated
	}
	fingerprint := order.Fingerprint()
	walker := snapshot.Walker{
		Reader: c.Manifests.Reader(table.FS, table.UUID),
		OnFile: func(kind snapshot.FileKind, path string) error {
			if kind == snapshot.DataFile {
				hash := hashFile(fingerprint, path)
				hashes = append(hashes, binary.BigEndian.Uint64(hash[:]))
			}
			return nil
		},
	}
	err = walker.WalkSnapshot(ctx, table.CurrentSnapshot())
	slices.Sort(hashes)
	return hashes, err
}
