package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// RevertedKey is the summary key that marks a snapshot which reverts compactions. Its value is their number.
// Such a snapshot lists old files again, as existing entries with their original sequence numbers and row ids.
const RevertedKey = "restcatalog.reverted-compactions"

// compactionDiff is what one of the server's replace snapshots changed.
type compactionDiff struct {
	snapshot *tablemeta.Snapshot
	fileDiff
}

func isCompaction(s *tablemeta.Snapshot) bool {
	return s.Operation() == tablemeta.OpReplace && s.Summary[tablemeta.OriginKey] != "" && s.ParentID != nil
}

// listRevertibleHistory returns, oldest first, the snapshots of main since an
// ancestor, or since the last one that is neither an append nor the server's compaction.
func listRevertibleHistory(table *tablemeta.Metadata, ancestor *tablemeta.Snapshot) (history []*tablemeta.Snapshot) {
	for s := range table.Ancestors(table.CurrentSnapshot()) {
		if s.ID == ancestor.ID || (s.Operation() != tablemeta.OpAppend && !isCompaction(s)) {
			break
		}
		history = append(history, s)
	}
	slices.Reverse(history)
	return history
}

// HasCompactionSince reports, without I/O, whether RestoreFiles may have anything to revert.
func HasCompactionSince(table *tablemeta.Metadata, ancestor *tablemeta.Snapshot) bool {
	return slices.ContainsFunc(listRevertibleHistory(table, ancestor), isCompaction)
}

// RestoreFiles reverts the server's compactions on main that removed a data file of the given ancestor, back to the
// last commit that was neither an append nor such a compaction. It returns nil if there is none.
func (b Builder) RestoreFiles(ctx context.Context, ancestor *tablemeta.Snapshot) (*Result, error) {
	diff, err := diffSnapshots(ctx, b.Manifests.Reader(b.FS, b.Metadata.UUID), ancestor, b.Metadata.CurrentSnapshot())
	if err != nil {
		return nil, err
	}
	var required requiredFiles
	for _, e := range diff.removed {
		if e.isData() {
			required.addPath(e.key().path)
		}
	}
	if len(required.paths) == 0 {
		return nil, nil
	}
	return b.revert(ctx, tablemeta.MainBranch, listRevertibleHistory(b.Metadata, ancestor), &required)
}

// revert builds a snapshot that undoes those compactions in history that changed a required file, or returns nil if
// none did. history ends at the branch's head, and its other snapshots are appends. The call adds to required.
func (b Builder) revert(
	ctx context.Context, branch string, history []*tablemeta.Snapshot, required *requiredFiles,
) (*Result, error) {
	compactions, err := b.readCompactions(ctx, history)
	if err != nil {
		return nil, err
	}
	reverted := selectAffected(compactions, required)
	if len(reverted) == 0 {
		return nil, nil
	}
	b.Origin, b.Summary = tablemeta.OriginCompaction, map[string]string{RevertedKey: strconv.Itoa(len(reverted))}
	var amendments []tablemeta.Update
	base := b.newSnapshot(tablemeta.OpReplace)
	result, err := b.build(ctx, branch, base, func(d *pendingSnapshot) ([]manifest.Info, error) {
		inverse := invertCompactions(reverted)
		list, err := d.readParentManifests(ctx)
		if err != nil {
			return nil, err
		}
		list, err = d.removeFiles(ctx, list, inverse.removed)
		if err != nil {
			return nil, err
		}
		deletedManifests, err := findDeletedManifests(reverted)
		if err != nil {
			return nil, err
		}
		entries, err := d.buildRevertEntries(ctx, inverse, deletedManifests)
		if err != nil {
			return nil, err
		}
		written, err := d.writeManifests(ctx, entries)
		if err != nil {
			return nil, err
		}
		amendments, err = d.removeFromManifestLists(ctx, history, deletedManifests)
		return append(written, list...), err
	})
	if err != nil {
		return nil, err
	}
	result.Updates = append(amendments, result.Updates...)
	return result, nil
}

func (b Builder) readCompactions(
	ctx context.Context, history []*tablemeta.Snapshot,
) (compactions []compactionDiff, err error) {
	reader := b.Manifests.Reader(b.FS, b.Metadata.UUID)
	for _, s := range history {
		if !isCompaction(s) {
			continue
		}
		// Only an unexpired snapshot protects its files from orphan file removal.
		parent := b.Metadata.SnapshotByID(*s.ParentID)
		if parent == nil {
			return nil, newRebaseError("snapshot %d, which was compacted, has expired", *s.ParentID)
		}
		diff, err := diffSnapshots(ctx, reader, parent, s)
		if err != nil {
			return nil, err
		}
		compactions = append(compactions, compactionDiff{s, diff})
	}
	return compactions, nil
}

// selectAffected returns, oldest first, the compactions that changed a required file or its deletes, and the later
// ones that depend on those. It adds to required.
func selectAffected(compactions []compactionDiff, required *requiredFiles) (affected []compactionDiff) {
	var restored pathSet
	var addsDeletes bool
	for _, c := range compactions {
		isAffected := false
		for _, e := range c.removed {
			// A delete file becomes unneeded when its last data file is compacted, and must return with that file.
			isAffected = isAffected || required.containsFile(e) || (e.isDelete() && restored.mayContainTarget(e))
		}
		for _, e := range c.added {
			if e.isDelete() {
				addsDeletes, isAffected = true, isAffected || required.mayContainTarget(e)
				continue
			}
			if c.snapshot.Summary[RevertedKey] != "" && required.removedDeleteTargets.containsFile(e) {
				isAffected = true
			}
		}
		if !isAffected {
			continue
		}
		affected = append(affected, c)
		for _, e := range c.added {
			required.addPath(e.key().path)
		}
		for _, e := range c.removed {
			restored.addPath(e.key().path)
		}
	}
	if len(affected) > 0 && addsDeletes {
		// Deletes that moved between files create dependencies between compactions, so all of them are reverted.
		return compactions
	}
	return affected
}

// inverseDiff is the net change that undoes a series of compactions.
type inverseDiff struct {
	removed  map[fileKey]int
	restored map[fileKey][]entryRef
	// isLive records, for each file that the compactions changed, whether it is live after the revert.
	isLive map[fileKey]bool
}

func invertCompactions(compactions []compactionDiff) inverseDiff {
	inverse := inverseDiff{removed: map[fileKey]int{}, restored: map[fileKey][]entryRef{}, isLive: map[fileKey]bool{}}
	for _, c := range slices.Backward(compactions) {
		for _, e := range c.added {
			key := e.key()
			if pending := inverse.restored[key]; len(pending) > 0 {
				inverse.restored[key] = pending[1:]
			} else {
				inverse.removed[key]++
			}
			inverse.isLive[key] = false
		}
		for _, e := range c.removed {
			key := e.key()
			if !decrementCount(inverse.removed, key) {
				inverse.restored[key] = append(inverse.restored[key], e)
			}
			inverse.isLive[key] = true
		}
	}
	return inverse
}

// findDeletedManifests returns the manifests in which the compactions list files as deleted.
func findDeletedManifests(compactions []compactionDiff) (list []manifest.Info, err error) {
	for _, c := range compactions {
		for _, info := range c.written {
			if info.DeletedFiles == 0 {
				continue
			}
			if info.MayHoldLiveFiles() {
				return nil, newRebaseError("compaction %d lists deleted and live files in one manifest", c.snapshot.ID)
			}
			list = append(list, info)
		}
	}
	return list, nil
}

// buildRevertEntries returns the entries of the restored files, and a copy of each entry in deletedManifests whose
// file stays deleted.
func (d *pendingSnapshot) buildRevertEntries(
	ctx context.Context, inverse inverseDiff, deletedManifests []manifest.Info,
) (entries []manifest.File, err error) {
	for _, restored := range inverse.restored {
		for _, e := range restored {
			f := e.file()
			f.Status = manifest.Existing
			d.changes.recordFile(&d.changes.added, &f)
			entries = append(entries, f)
		}
	}
	slices.SortFunc(entries, func(a, b manifest.File) int {
		return cmp.Or(cmp.Compare(b.FileSequenceNumber, a.FileSequenceNumber), cmp.Compare(a.Path, b.Path))
	})
	err = visitEntries(ctx, d.reader, deletedManifests, func(e entryRef) {
		if !inverse.isLive[e.key()] {
			f := e.file()
			f.SnapshotID = d.snapshot.ID
			entries = append(entries, f)
		}
	})
	return entries, err
}

// removeFromManifestLists returns updates that take manifests of deleted entries out of the snapshots of history.
//
// Iceberg's Java library takes a deleted entry as final. It would fail a running statement that deletes rows from a
// restored file, and its incremental expiry would delete that file from storage while the table still lists it.
func (d *pendingSnapshot) removeFromManifestLists(
	ctx context.Context, history []*tablemeta.Snapshot, manifests []manifest.Info,
) (updates []tablemeta.Update, err error) {
	var isParentAmended bool
	for _, s := range history {
		// The snapshots that inherit such a manifest follow the compaction directly.
		if !isCompaction(s) && !isParentAmended {
			continue
		}
		list, err := ReadManifestList(ctx, d.reader, s)
		if err != nil {
			return nil, err
		}
		remaining := subtractManifests(list, manifests)
		isParentAmended = len(remaining) < len(list)
		if !isParentAmended {
			continue
		}
		data, err := manifest.WriteList(d.Metadata.FormatVersion, s, remaining)
		if err != nil {
			return nil, err
		}
		path := d.startWrite(ctx, fmt.Sprintf("snap-%d-2-%s.avro", s.ID, d.namePrefix), data)
		updates = append(updates, tablemeta.ReplaceManifestList(s.ID, path))
	}
	return updates, nil
}
