package snapshot

import (
	"context"
	"slices"

	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// Append adds data files. It sets their status, snapshot id and sequence numbers, and merges small manifests once
// their count reaches commit.manifest.min-count-to-merge.
func (b Builder) Append(ctx context.Context, files []manifest.File) (*Result, error) {
	return b.addFiles(ctx, tablemeta.OpAppend, files)
}

// RowDelta is Append for a change that includes delete files. The caller must validate conflicts with other writers.
func (b Builder) RowDelta(ctx context.Context, files []manifest.File) (*Result, error) {
	return b.addFiles(ctx, tablemeta.OpOverwrite, files)
}

func (b Builder) addFiles(ctx context.Context, operation string, files []manifest.File) (*Result, error) {
	base := b.newSnapshot(operation)
	return b.build(ctx, tablemeta.MainBranch, base, func(d *pendingSnapshot) ([]manifest.Info, error) {
		list, err := d.readParentManifests(ctx)
		if err != nil {
			return nil, err
		}
		if d.Metadata.GetBoolProperty(tablemeta.PropManifestMerge, true) {
			list, err = d.mergeManifests(ctx, list, getMinMergeCount(d.Metadata))
			if err != nil {
				return nil, err
			}
		}
		added, err := d.writeManifests(ctx, d.newAddedEntries(files, manifest.Inherit))
		return append(added, list...), err
	})
}

// newAddedEntries returns files as the entries that add them, with the given data sequence number.
func (d *pendingSnapshot) newAddedEntries(files []manifest.File, sequenceNumber int64) []manifest.File {
	entries := slices.Clone(files)
	for i := range entries {
		f := &entries[i]
		f.Status, f.SnapshotID, f.SequenceNumber, f.FirstRowID = manifest.Added, d.snapshot.ID, sequenceNumber, nil
		d.changes.recordFile(&d.changes.added, f)
	}
	return entries
}

// BuildFromExisting builds a parentless snapshot of data and delete files that the table already contains. They keep their
// snapshot ids, sequence numbers and row ids. The snapshot is for a derived table: do not apply the Result's Updates
// to this one.
func (b Builder) BuildFromExisting(ctx context.Context, files []manifest.File) (*Result, error) {
	base := b.newSnapshot(tablemeta.OpAppend)
	return b.build(ctx, tablemeta.MainBranch, base, func(d *pendingSnapshot) ([]manifest.Info, error) {
		d.parent, d.snapshot.ParentID = nil, nil
		entries := slices.Clone(files)
		for i := range entries {
			entries[i].Status = manifest.Existing
			d.changes.recordFile(&d.changes.added, &entries[i])
		}
		return d.writeManifests(ctx, entries)
	})
}
