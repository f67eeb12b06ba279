package snapshot

// An engine that removes dangling deletes assumes that a data file never returns once it has left the table. A revert
// breaks that assumption, and the engine's commit does not record which snapshot the engine read.

import (
	"context"
	"slices"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// CheckRemovedDeletes returns a fault.CommitConflict if a client's replace snapshot may have been planned before a
// revert, and removes a delete file that a restored data file needs. It does no I/O unless an ancestor is a revert.
func (b Builder) CheckRemovedDeletes(ctx context.Context, client *tablemeta.Snapshot) error {
	if client.Operation() != tablemeta.OpReplace || client.ParentID == nil {
		return nil
	}
	parent := b.Metadata.SnapshotByID(*client.ParentID)
	var reverts []*tablemeta.Snapshot
	for s := range b.Metadata.Ancestors(parent) {
		if isCompaction(s) && s.Summary[RevertedKey] != "" && b.Metadata.SnapshotByID(*s.ParentID) != nil {
			reverts = append(reverts, s)
		}
	}
	if len(reverts) == 0 {
		return nil
	}
	reader := b.Manifests.Reader(b.FS, b.Metadata.UUID)
	diff, err := diffSnapshots(ctx, reader, parent, client)
	if err != nil || !slices.ContainsFunc(diff.removed, entryRef.isDelete) {
		return err
	}
	for _, revert := range reverts {
		path, err := b.findAffectedRestoredFile(ctx, reader, revert, client, diff.removed)
		if err != nil {
			return err
		}
		if path != "" {
			return fault.New(fault.CommitConflict, "snapshot %d removes delete files that may apply to %s, "+
				"which snapshot %d restored; compact the table and run the statement again", client.ID, path, revert.ID)
		}
	}
	return nil
}

// findAffectedRestoredFile returns the path of a data file that revert restored, that is live in client, and that one
// of the delete files in removed may apply to. It returns "" if there is none, or if client was planned after revert.
func (b Builder) findAffectedRestoredFile(
	ctx context.Context, reader *manifest.Reader, revert, client *tablemeta.Snapshot, removed []entryRef,
) (string, error) {
	reverted, err := diffSnapshots(ctx, reader, b.Metadata.SnapshotByID(*revert.ParentID), revert)
	if err != nil {
		return "", err
	}
	restored := countFiles(reverted.added)
	var targets pathSet
	for _, e := range removed {
		// Only a scan after the revert can have found a file that is newer than the revert, or restored by it.
		if e.bare().FileSequenceNumber > revert.SequenceNumber || restored[e.key()] > 0 {
			return "", nil
		}
		if e.isDelete() {
			targets.addRange(getTargetRange(e))
		}
	}
	sinceRevert, err := diffSnapshots(ctx, reader, revert, client)
	if err != nil {
		return "", err
	}
	removedSinceRevert := countFiles(sinceRevert.removed)
	for _, e := range reverted.added {
		if e.isData() && removedSinceRevert[e.key()] == 0 && targets.containsFile(e) {
			return e.key().path, nil
		}
	}
	return "", nil
}
