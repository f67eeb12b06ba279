package metadata

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// RebasedFromKey is the summary key under which a rebased snapshot records the manifest list that its client wrote.
const RebasedFromKey = snapshot.RebasedFromKey

// clientChain is the snapshots that a change adds, each the parent of the next.
type clientChain struct {
	snapshots []*tablemeta.Snapshot
	// assertion is the requirement that a branch is at the chain's parent. It is nil unless the chain can be rebased
	// onto a newer head of that branch, for which the change must modify no other snapshot or ref.
	assertion *tablemeta.Requirement
}

func isSameID(a, b *int64) bool { return a == b || (a != nil && b != nil && *a == *b) }

// isRebasable reports whether the change's updates and requirements allow a rebase over the server's flushes. It does
// no I/O.
func (change Change) isRebasable() bool { return change.parseChain().assertion != nil }

// parseChain returns the zero value unless the change adds exactly one chain of snapshots.
func (change Change) parseChain() (chain clientChain) {
	var branch string
	var headID, lastID *int64
	isMovable := true
	for i := range change.Updates {
		switch u := &change.Updates[i]; u.Action {
		case tablemeta.ActionAddSnapshot:
			if u.Snapshot == nil || (lastID != nil && !isSameID(u.Snapshot.ParentID, lastID)) {
				return clientChain{}
			}
			chain.snapshots, lastID = append(chain.snapshots, u.Snapshot), &u.Snapshot.ID
		case tablemeta.ActionSetRef:
			isMovable = isMovable && u.RefType == tablemeta.Branch && (branch == "" || branch == u.RefName)
			branch, headID = u.RefName, u.SnapshotID
		case tablemeta.ActionRemoveRef, "remove-snapshots", "upgrade-format-version",
			"set-location", "set-statistics", "set-partition-statistics":
			isMovable = false
		}
	}
	if lastID == nil || !isMovable || !isSameID(headID, lastID) {
		return chain
	}
	for i := range change.Requirements {
		r := &change.Requirements[i]
		if r.Type == tablemeta.AssertRef && r.Ref == branch && isSameID(r.SnapshotID, chain.snapshots[0].ParentID) {
			chain.assertion = r
			break
		}
	}
	return chain
}

// checkOrRebase checks the change's requirements against s.current, and rebases s.updates if the only conflicts are
// with commits that canRebaseOver accepts.
func (c *Catalog) checkOrRebase(ctx context.Context, change Change, s *commitStep) error {
	chain := change.parseChain()
	var conflict error
	for i := range change.Requirements {
		requirement := &change.Requirements[i]
		err := requirement.Check(s.current.Metadata)
		if err != nil && (chain.assertion == nil || !isSameAssertion(requirement, chain.assertion)) {
			if change.isAlreadyInEffect(s.current) {
				s.updates = nil
				return nil
			}
			return err
		}
		conflict = cmp.Or(conflict, err)
	}
	builder := snapshot.Builder{FS: s.current.FS, Manifests: c.manifests, Metadata: s.current.Metadata}
	if len(chain.snapshots) > 0 {
		if err := builder.CheckRemovedDeletes(ctx, chain.snapshots[0]); err != nil {
			return err
		}
	}
	var race snapshot.Race
	var mayRebase bool
	if conflict != nil {
		race, mayRebase = chain.findBranchRace(s.current)
	} else if chain.hasStaleNumbers(s.current) && !change.overwritesUnassertedHead(chain, s.current) {
		race, mayRebase = chain.findNumberRace(s.current)
	}
	if !mayRebase {
		return conflict
	}
	err := chain.rebase(ctx, builder, race, s)
	if err == nil || fault.Is(err, fault.Unavailable) || ctx.Err() != nil {
		return err
	}
	return fault.New(fault.CommitConflict, "%w (%w)", cmp.Or(conflict, errStaleNumbers), err)
}

var errStaleNumbers = errors.New("another commit has used the snapshot's sequence number or row ids")

func isSameAssertion(a, b *tablemeta.Requirement) bool {
	return a.Type == b.Type && a.Ref == b.Ref && isSameID(a.SnapshotID, b.SnapshotID)
}

// hasStaleNumbers reports whether a commit, to any branch, has used the chain's sequence number or row ids.
func (chain clientChain) hasStaleNumbers(table *Table) bool {
	if len(chain.snapshots) == 0 {
		return false
	}
	first := chain.snapshots[0]
	isNumbered := first.ParentID != nil || len(chain.snapshots) > 1
	return (table.FormatVersion > 1 && isNumbered && first.SequenceNumber <= table.LastSequenceNumber) ||
		(table.FormatVersion > 2 && first.FirstRowID != nil && *first.FirstRowID < table.NextRowID)
}

// overwritesUnassertedHead reports whether the change moves a branch that it has no requirement on, and whose head is
// not the chain's parent. The stale sequence number is then the only sign of the conflict, and a rebase that renewed
// it would remove the concurrent commits from the branch. A replacement of the table removes them deliberately.
func (change Change) overwritesUnassertedHead(chain clientChain, table *Table) bool {
	for _, update := range change.Updates {
		ref, exists := table.Refs[update.RefName]
		if update.Action != tablemeta.ActionSetRef || !exists || ref.Type != tablemeta.Branch {
			continue
		}
		isReplaced := update.RefName == tablemeta.MainBranch && tablemeta.IsReplacement(change.Updates)
		isAsserted := slices.ContainsFunc(change.Requirements, func(r tablemeta.Requirement) bool {
			return r.Type == tablemeta.AssertRef && r.Ref == update.RefName
		})
		if !isReplaced && !isAsserted && !isSameID(&ref.SnapshotID, chain.snapshots[0].ParentID) {
			return true
		}
	}
	return false
}

// canRebaseOver reports whether the chain may be rebased over a concurrent snapshot. Any chain may be rebased over the
// server's own appends and compactions. A chain of appends may also be rebased over other clients' commits if the table
// enables that.
func (chain clientChain) canRebaseOver(table *Table, concurrent *tablemeta.Snapshot) bool {
	operation := concurrent.Operation()
	if (operation != tablemeta.OpAppend && operation != tablemeta.OpReplace) || chain.sharesWriterWith(concurrent) {
		return false
	}
	if concurrent.Summary[tablemeta.OriginKey] != "" {
		return true
	}
	isNotAppend := func(s *tablemeta.Snapshot) bool { return s.Operation() != tablemeta.OpAppend }
	if slices.ContainsFunc(chain.snapshots, isNotAppend) {
		return false
	}
	// A compaction that the server delegated to Spark has no origin in its summary.
	return table.GetBoolProperty(tablemeta.PropRebaseAppends, false) ||
		(table.CompactsOnSpark() && operation == tablemeta.OpReplace)
}

// sharesWriterWith reports whether a snapshot has a commit marker of one of the chain's streaming writers.
// Such a writer relies on the conflict to notice that its batch is already committed.
func (chain clientChain) sharesWriterWith(concurrent *tablemeta.Snapshot) bool {
	for writer := range concurrent.CommitMarkers() {
		hasMarker := func(s *tablemeta.Snapshot) bool { return s.CommitMarkers()[writer] != nil }
		if slices.ContainsFunc(chain.snapshots, hasMarker) {
			return true
		}
	}
	return false
}

// findBranchRace returns the commits that moved the chain's branch, and reports whether the chain may be rebased over
// all of them.
func (chain clientChain) findBranchRace(table *Table) (race snapshot.Race, mayRebase bool) {
	first := chain.snapshots[0]
	race = snapshot.Race{Chain: chain.snapshots, Head: table.SnapshotByRef(chain.assertion.Ref)}
	if table.Refs[chain.assertion.Ref].Type != tablemeta.Branch {
		return race, false
	}
	for s := range table.Ancestors(race.Head) {
		if !chain.canRebaseOver(table, s) {
			return race, false
		}
		race.Concurrent = append(race.Concurrent, s)
		if isSameID(s.ParentID, first.ParentID) {
			slices.Reverse(race.Concurrent)
			return race, true
		}
	}
	slices.Reverse(race.Concurrent)
	race.HasGap = true
	return race, len(race.Concurrent) > 0 && chain.canRebaseOverGap(table, race.Concurrent[0])
}

// canRebaseOverGap reports whether every removed ancestor of oldest that is newer than the chain's parent was the
// server's own.
func (chain clientChain) canRebaseOverGap(table *Table, oldest *tablemeta.Snapshot) bool {
	sequenceNumber := chain.snapshots[0].SequenceNumber
	clientSequenceNumber, isKnown := snapshot.GetLastClientSequenceNumber(oldest)
	isGap := oldest.ParentID != nil && table.SnapshotByID(*oldest.ParentID) == nil
	// An ancestor that predates the chain and is not its parent indicates a rollback.
	return isGap && isKnown && clientSequenceNumber < sequenceNumber && sequenceNumber <= oldest.SequenceNumber
}

// findNumberRace is findBranchRace for a chain that keeps its parent, and only needs new sequence numbers and row ids.
func (chain clientChain) findNumberRace(table *Table) (race snapshot.Race, mayRebase bool) {
	first := chain.snapshots[0]
	race = snapshot.Race{Chain: chain.snapshots}
	if first.ParentID != nil {
		race.Head = table.SnapshotByID(*first.ParentID)
		if race.Head == nil {
			return race, false
		}
	}
	for _, s := range table.Snapshots {
		if s.SequenceNumber < first.SequenceNumber {
			continue
		}
		if s == race.Head || !chain.canRebaseOver(table, s) {
			return race, false
		}
		mayRebase = true
	}
	return race, mayRebase
}

// rebase replaces the snapshots in s.updates by ones on race.Head.
func (chain clientChain) rebase(
	ctx context.Context, builder snapshot.Builder, race snapshot.Race, s *commitStep,
) error {
	var branch string
	if chain.assertion != nil {
		branch = chain.assertion.Ref
	}
	rebase, err := builder.StartRebase(ctx, branch, race)
	if err != nil {
		return err
	}
	var updates []tablemeta.Update
	if rebase.Revert != nil {
		s.rebased, updates = append(s.rebased, rebase.Revert), slices.Clone(rebase.Revert.Updates)
	}
	for _, update := range s.updates {
		if update.Action == tablemeta.ActionAddSnapshot {
			// The snapshot's files may use a schema or a partition spec that the same commit adds.
			table, err := tablemeta.Apply(s.current.Metadata, "", updates, time.Now())
			if err != nil {
				return err
			}
			result, err := rebase.ReplayNext(ctx, table)
			if err != nil {
				return err
			}
			s.rebased, update = append(s.rebased, result), tablemeta.AddSnapshot(result.Snapshot)
		}
		updates = append(updates, update)
	}
	s.updates = updates
	return nil
}
