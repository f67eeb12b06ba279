package snapshot

// A rebase is a three-way merge of file sets. It reduces each of a client's snapshots to the files that it adds to
// and removes from its parent, reverts the compactions that rewrote a file on which those changes depend, and replays
// the changes on the new head. A change that cannot be proved safe fails with fault.CommitConflict.
//
// Concurrently appended rows are unchanged, as if the client had committed first. The exception is equality deletes,
// which take the new sequence number and so also apply to those rows, as they would after the client's own retry.
// With a lower number, Iceberg's Java library would overlook them when it validates a concurrent statement.

import (
	"context"
	"slices"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// RebasedFromKey is the summary key that holds the path of the manifest list which the client wrote.
const RebasedFromKey = "restcatalog.rebased-from"

func newRebaseError(format string, args ...any) error {
	return fault.New(fault.CommitConflict, "the snapshot cannot be rebased: "+format, args...)
}

// Race describes a client's chain of snapshots and the commits that were concurrent with it.
type Race struct {
	// Chain is the client's snapshots, each the parent of the next.
	Chain []*tablemeta.Snapshot
	// Head is the new parent of the chain. It is nil only if the chain has no parent either.
	Head *tablemeta.Snapshot
	// Concurrent is Head and its ancestors since the chain's parent, oldest first. All are appends or rewrites.
	// Unless the chain only appends, the rewrites must be this server's.
	Concurrent []*tablemeta.Snapshot
	// HasGap reports that snapshots between the chain's parent and Concurrent have expired.
	HasGap bool
}

// Rebase holds the state of replaying a client's chain of snapshots on a new parent.
type Rebase struct {
	// Revert, unless nil, restores compacted files that the chain needs. Its Updates precede the chain's.
	Revert *Result

	builder Builder
	race    Race
	diffs   []fileDiff
	// parent is that of the next snapshot to replay, which is race.Chain[nextIndex].
	parent    *tablemeta.Snapshot
	nextIndex int
}

// StartRebase checks that a chain can be rebased, and builds the Revert, if one is needed, on the given branch.
func (b Builder) StartRebase(ctx context.Context, branch string, race Race) (*Rebase, error) {
	r := &Rebase{builder: b, race: race, parent: race.Head}
	reader := b.Manifests.Reader(b.FS, b.Metadata.UUID)
	for index := range race.Chain {
		diff, err := r.readDiff(ctx, reader, index)
		if err != nil {
			return nil, err
		}
		r.diffs = append(r.diffs, diff)
	}
	required, err := r.findRequiredFiles()
	if err != nil || required.isEmpty() {
		return r, err
	}
	history := race.Concurrent
	if len(history) == 0 {
		return r, nil
	}
	isOldestIrreversible := isCompaction(history[0]) && b.Metadata.SnapshotByID(*history[0].ParentID) == nil
	if race.HasGap || isOldestIrreversible {
		if err := r.checkAcrossGap(ctx, reader, required); err != nil {
			return nil, err
		}
		history = history[1:]
	}
	r.Revert, err = b.revert(ctx, branch, history, required)
	if r.Revert != nil {
		r.parent = r.Revert.Snapshot
	}
	return r, err
}

// readDiff returns what one snapshot of the chain changes.
func (r *Rebase) readDiff(ctx context.Context, reader *manifest.Reader, index int) (diff fileDiff, err error) {
	client := r.race.Chain[index]
	var parent *tablemeta.Snapshot
	if index > 0 {
		parent = r.race.Chain[index-1]
	} else if client.ParentID != nil {
		parent = r.builder.Metadata.SnapshotByID(*client.ParentID)
	}
	if parent == nil && client.ParentID != nil {
		diff, err = readDeclaredDiff(ctx, reader, client)
	} else {
		diff, err = diffSnapshots(ctx, reader, parent, client)
	}
	if err != nil {
		return diff, err
	}
	isAppend := client.Operation() == tablemeta.OpAppend
	if isAppend && (len(diff.removed) > 0 || slices.ContainsFunc(diff.added, entryRef.isDelete)) {
		return diff, newRebaseError("append %d removes a file, or adds deletes", client.ID)
	}
	for _, e := range diff.added {
		f, inherited := e.bare(), e.manifest.Info.SequenceNumber
		if f.Status != manifest.Added || f.SnapshotID != client.ID || f.FileSequenceNumber != inherited {
			return diff, newRebaseError("%s is neither in its parent nor added by snapshot %d", f.Path, client.ID)
		}
		// A rewrite gives its output the sequence number of the snapshot that it read.
		if f.SequenceNumber != inherited && (isAppend || f.SequenceNumber >= r.race.Chain[0].SequenceNumber) {
			return diff, newRebaseError("%s has the fixed sequence number %d", f.Path, f.SequenceNumber)
		}
	}
	return diff, nil
}

// requiredFiles describes the files that must not have been compacted.
type requiredFiles struct {
	pathSet
	// removedDeleteTargets holds the data files that the delete files which the chain removes may apply to.
	// If a concurrent revert has restored one of them, removing the delete file would resurrect its rows.
	removedDeleteTargets pathSet
}

// findRequiredFiles returns the files that the chain removes or may delete rows from.
// It refuses a chain in which a snapshot depends on numbers that the rebase of an earlier one changes.
func (r *Rebase) findRequiredFiles() (*requiredFiles, error) {
	var required requiredFiles
	var ownData pathSet
	table := r.builder.Metadata
	firstRowID := r.race.Chain[0].FirstRowID
	changesRowIDs := table.FormatVersion >= 3 && firstRowID != nil && *firstRowID != table.NextRowID
	for _, diff := range r.diffs {
		var changesOwnRows bool
		for _, e := range diff.removed {
			required.addPath(e.key().path)
			if e.isDelete() {
				required.removedDeleteTargets.addRange(getTargetRange(e))
			}
			changesOwnRows = changesOwnRows || ownData.containsFile(e)
		}
		for _, e := range diff.added {
			if e.isData() {
				continue
			}
			changesOwnRows = changesOwnRows || ownData.mayContainTarget(e)
			if !e.isEqualityDelete() {
				required.addRange(getTargetRange(e))
			}
		}
		if changesOwnRows && changesRowIDs && slices.ContainsFunc(diff.added, entryRef.isData) {
			return nil, newRebaseError("it updates rows of the same commit, whose row ids a concurrent commit has used")
		}
		for _, e := range diff.added {
			if e.isData() {
				ownData.addPath(e.key().path)
			}
		}
	}
	return &required, nil
}

// checkAcrossGap refuses a chain that a compaction up to the oldest concurrent snapshot may have invalidated,
// since such a compaction cannot be reverted. The replay then proves that each required file is still live.
func (r *Rebase) checkAcrossGap(ctx context.Context, reader *manifest.Reader, required *requiredFiles) error {
	if len(required.ranges) > 0 {
		return newRebaseError(
			"the snapshots since its parent have expired, and its delete files do not reference single data files",
		)
	}
	var lists [2][]manifest.Info
	for index, s := range []*tablemeta.Snapshot{r.race.Concurrent[0], r.race.Chain[0]} {
		list, err := ReadManifestList(ctx, reader, s)
		if err != nil {
			return err
		}
		lists[index] = slices.DeleteFunc(slices.Clone(list), func(info manifest.Info) bool {
			return info.Content == manifest.Data && required.removedDeleteTargets.isEmpty()
		})
	}
	diff, err := diffLists(ctx, reader, lists[0], lists[1])
	if err != nil {
		return err
	}
	removedByClient := countFiles(r.diffs[0].removed)
	for _, e := range diff.removed {
		if decrementCount(removedByClient, e.key()) {
			continue
		}
		// A data file that is older than the chain, and not in the chain's parent, was restored by a revert.
		isRestored := e.bare().FileSequenceNumber < r.race.Chain[0].SequenceNumber
		if e.isDelete() || (isRestored && required.removedDeleteTargets.containsFile(e)) {
			return newRebaseError("the snapshots since its parent have expired, and one of them added %s", e.key().path)
		}
	}
	return nil
}

func countFiles(entries []entryRef) map[fileKey]int {
	counts := make(map[fileKey]int, len(entries))
	for _, e := range entries {
		counts[e.key()]++
	}
	return counts
}
