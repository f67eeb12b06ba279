package snapshot

// A rewrite of data files gives its output the sequence number of the snapshot that it read, and relies on later
// equality deletes to apply to that output. If a Conversion has removed those deletes meanwhile, the rewrite would
// bring deleted rows back. The functions here add the equality deletes again, with their original sequence numbers,
// in the rewrite's own snapshot. That changes no other file's rows, and the next Conversion removes them again.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"

	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// findConversions returns the conversions in head's ancestry whose sequence number exceeds the given one, oldest first.
func (b Builder) findConversions(head *tablemeta.Snapshot, sequenceNumber int64) (conversions []*tablemeta.Snapshot) {
	for s := range b.Metadata.Ancestors(head) {
		if s.SequenceNumber <= sequenceNumber {
			break
		}
		if s.Summary[ConvertedDeletesKey] != "" {
			conversions = append(conversions, s)
		}
	}
	slices.Reverse(conversions)
	return conversions
}

// readChanges yields the delete files that each of the conversions added or removed.
func (b Builder) readChanges(ctx context.Context, conversions []*tablemeta.Snapshot) iter.Seq2[manifest.File, error] {
	return pipeline.Produce(func(emit func(manifest.File) bool) error {
		for _, s := range conversions {
			isOwn := func(info manifest.Info) bool {
				return info.Content == manifest.Deletes && info.AddedSnapshotID == s.ID
			}
			removedCount := 0
			for file, err := range b.readEntries(ctx, s, isOwn) {
				if err != nil {
					return err
				}
				if file.Status == manifest.Existing {
					continue
				}
				if file.Status == manifest.Deleted {
					removedCount++
				}
				file.Detach()
				if !emit(file) {
					return nil
				}
			}
			expected := cmp.Or(s.Summary[summaryKeys[deleteFiles].removed], "0")
			if expected != strconv.Itoa(removedCount) {
				return newConflictError(
					"snapshot %d removed %s delete files, and its manifests list %d", s.ID, expected, removedCount,
				)
			}
		}
		return nil
	})
}

// findMissing returns those of the delete files that are not live in a snapshot. It modifies the map.
func (b Builder) findMissing(
	ctx context.Context, s *tablemeta.Snapshot, files map[fileIdentity]manifest.File,
) ([]manifest.File, error) {
	isRelevant := func(info manifest.Info) bool { return info.Content == manifest.Deletes && len(files) > 0 }
	for file, err := range b.readEntries(ctx, s, isRelevant) {
		if err != nil {
			return nil, err
		}
		if file.Status != manifest.Deleted {
			delete(files, getFileID(&file))
		}
	}
	return slices.SortedFunc(maps.Values(files), func(a, b manifest.File) int {
		return cmp.Or(cmp.Compare(a.SequenceNumber, b.SequenceNumber), cmp.Compare(a.Path, b.Path))
	}), nil
}

// ReconcileConversions returns a rewrite that does what r does, and does not conflict with the conversions since
// r.Start. It drops the position deletes that those added to r's inputs, and restores the equality deletes that they
// replaced.
func (b Builder) ReconcileConversions(ctx context.Context, r Rewrite) (Rewrite, error) {
	head, start := b.Metadata.CurrentSnapshot(), r.Start.SequenceNumber
	conversions := b.findConversions(head, start)
	if len(conversions) == 0 {
		return r, nil
	}
	validator := newRewriteValidator(b.Metadata, r)
	added := map[fileIdentity]*manifest.File{}
	replaced := map[fileIdentity]bool{}
	converted := map[fileIdentity]manifest.File{}
	for file, err := range b.readChanges(ctx, conversions) {
		if err != nil {
			return r, err
		}
		switch id := getFileID(&file); {
		case file.Status == manifest.Added:
			if validator.isInput(file.ReferencedDataFile) {
				added[id] = &file
			}
		case added[id] != nil:
			delete(added, id)
		case validator.applied[id]:
			replaced[id] = true
		case file.FileSequenceNumber > start && validator.conflictsWith(&file):
			return r, newConflictError("%s deletes rows from its input files", file.Path)
		case file.Content == manifest.EqualityDeletes && file.SequenceNumber > start:
			converted[id] = file
		}
	}
	obsolete := slices.Collect(maps.Values(added))
	r.AppliedDeletes = slices.DeleteFunc(slices.Concat(r.AppliedDeletes, obsolete), func(file *manifest.File) bool {
		return replaced[getFileID(file)]
	})
	r.DanglingDeletes = slices.Concat(r.DanglingDeletes, obsolete)
	if len(obsolete) == 0 {
		return r, nil // the converted deletes matched no row of the inputs
	}
	restored, err := b.findMissing(ctx, head, converted)
	r.AddedDeletes = slices.Concat(r.AddedDeletes, restored)
	return r, err
}

// FindConvertedDeletes returns the equality deletes that must apply to the data files
// that a client's snapshot adds, and that conversions in the ancestry of base have removed.
func (b Builder) FindConvertedDeletes(ctx context.Context, client, base *tablemeta.Snapshot) ([]manifest.File, error) {
	if client.Operation() != tablemeta.OpReplace || len(b.findConversions(base, 0)) == 0 {
		return nil, nil
	}
	start := client.SequenceNumber
	addsData := func(info manifest.Info) bool {
		return info.Content == manifest.Data && info.AddedSnapshotID == client.ID && info.AddedFiles != 0
	}
	for file, err := range b.readEntries(ctx, client, addsData) {
		if err != nil {
			return nil, err
		}
		if file.Status == manifest.Added {
			start = min(start, file.SequenceNumber)
		}
	}
	converted := map[fileIdentity]manifest.File{}
	for file, err := range b.readChanges(ctx, b.findConversions(base, start)) {
		if err != nil {
			return nil, err
		}
		if file.Content == manifest.EqualityDeletes && file.SequenceNumber > start {
			converted[getFileID(&file)] = file
		}
	}
	return b.findMissing(ctx, client, converted)
}

// RestoreDeletes returns a client's snapshot with a new manifest list that also adds the given delete files.
// The Result has no Updates.
func (b Builder) RestoreDeletes(
	ctx context.Context, client *tablemeta.Snapshot, deletes []manifest.File,
) (*Result, error) {
	amended := *client
	amended.Summary = maps.Clone(client.Summary)
	maps.Copy(amended.Summary, b.Summary)
	d := b.newPendingSnapshot(tablemeta.MainBranch, amended)
	d.snapshot = &amended // the client's parent, sequence number and row ids stay
	err := d.extendList(ctx, deletes)
	result := &Result{Snapshot: d.snapshot, WrittenPaths: d.written, fs: b.FS}
	err = errors.Join(err, d.writes.Wait())
	if err != nil {
		result.Discard(ctx)
		return nil, err
	}
	return result, nil
}

// extendList adds delete files to the snapshot's existing manifest list and summary.
func (d *pendingSnapshot) extendList(ctx context.Context, deletes []manifest.File) error {
	s := d.snapshot
	list, err := ReadManifestList(ctx, d.reader, s)
	if err != nil {
		return err
	}
	added, err := d.writeManifests(ctx, d.newAddedDeleteEntries(deletes))
	if err != nil {
		return err
	}
	data, err := manifest.WriteList(d.Metadata.FormatVersion, s, slices.Concat(list, added))
	if err != nil {
		return err
	}
	s.ManifestList = d.startWrite(ctx, fmt.Sprintf("snap-%d-1-%s.avro", s.ID, d.namePrefix), data)
	for quantity, keys := range summaryKeys {
		for _, key := range []string{keys.added, keys.total} {
			// An absent count of additions is zero, and an absent total is unknown.
			count, err := strconv.ParseInt(s.Summary[key], 10, 64)
			if d.changes.added[quantity] > 0 && (err == nil || key == keys.added) {
				s.Summary[key] = strconv.FormatInt(count+d.changes.added[quantity], 10)
			}
		}
	}
	return nil
}

// newAddedDeleteEntries is newAddedEntries for files that each keep their own SequenceNumber, which may be
// manifest.Inherit.
func (d *pendingSnapshot) newAddedDeleteEntries(files []manifest.File) []manifest.File {
	entries := d.newAddedEntries(files, manifest.Inherit)
	for i := range entries {
		entries[i].SequenceNumber = files[i].SequenceNumber
	}
	return entries
}
