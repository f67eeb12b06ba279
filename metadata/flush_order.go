package metadata

import (
	"slices"

	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// A time-travel read must find every row that was acknowledged by the requested time; DuckDB reads as of the start of
// its transaction. So no version has a timestamp later than the insertion time of a row that it does not contain. A
// commit normally satisfies this by flushing first. Otherwise its timestamp is just before that of the oldest inlined
// row.

// flushOrder specifies when a commit flushes the table's inlined rows.
type flushOrder int

const (
	// flushBefore is the default. If the flush fails, the commit proceeds, because it may fix the cause of the failure.
	flushBefore flushOrder = iota
	// flushBeforeRollback is for a commit that removes rows from the main branch, and must also remove the inlined
	// rows.
	flushBeforeRollback
	// flushAfter is for a commit that depends on the head of the main branch, and would conflict with its own flush.
	flushAfter
	// flushNever is for a flush itself, and for expiry.
	flushNever
)

// chooseFlushOrder returns the flush order of a client's change.
func (change Change) chooseFlushOrder(table *Table) flushOrder {
	switch {
	case tablemeta.IsReplacement(change.Updates) || change.isRollback(table):
		return flushBeforeRollback
	case change.isRebasable():
		return flushBefore
	case change.addsSnapshots() || change.findMainAssertion() >= 0 || change.findMainTarget() != nil:
		return flushAfter
	}
	return flushBefore
}

// findMainAssertion returns the index of the requirement on the main branch, or -1.
func (change Change) findMainAssertion() int {
	return slices.IndexFunc(change.Requirements, func(r tablemeta.Requirement) bool {
		return r.Type == tablemeta.AssertRef && r.Ref == tablemeta.MainBranch
	})
}

// findMainTarget returns the id of the snapshot that the change points the main branch at, or nil.
func (change Change) findMainTarget() *int64 {
	for _, update := range slices.Backward(change.Updates) {
		if update.Action == tablemeta.ActionSetRef && update.RefName == tablemeta.MainBranch {
			return update.SnapshotID
		}
	}
	return nil
}

// isRollback reports whether the change sets the main branch to a snapshot older than the head that the client loaded.
func (change Change) isRollback(table *Table) bool {
	targetID := change.findMainTarget()
	if targetID == nil || change.addsSnapshots() {
		return false
	}
	head := table.CurrentSnapshot()
	if index := change.findMainAssertion(); index >= 0 {
		assertedID := change.Requirements[index].SnapshotID
		if assertedID == nil {
			return false
		}
		head = table.SnapshotByID(*assertedID)
	}
	targetIndex := slices.Index(table.Snapshots, table.SnapshotByID(*targetID))
	return targetIndex >= 0 && targetIndex < slices.Index(table.Snapshots, head)
}

// withCurrentMainAssertion returns the change with its requirement on the main branch moved to the table's head, if
// only flushes and compactions have moved the branch. Neither adds a row that a rollback would otherwise have kept.
func (change Change) withCurrentMainAssertion(table *Table) Change {
	index, head := change.findMainAssertion(), table.CurrentSnapshot()
	if index < 0 {
		return change
	}
	for snapshot := range table.Ancestors(head) {
		if !isFlushOrCompaction(snapshot) {
			break
		}
		if isSameID(snapshot.ParentID, change.Requirements[index].SnapshotID) {
			change.Requirements = slices.Clone(change.Requirements)
			change.Requirements[index].SnapshotID = &head.ID
			break
		}
	}
	return change
}

// mustFlushFirst reports whether the step must still flush the rows that were inlined before the commit began.
func (s *commitStep) mustFlushFirst() bool {
	return s.current.Inlined.Rows > 0 && !s.hasFlushed && (s.order == flushBefore || s.order == flushBeforeRollback)
}

// needsEmptyBacklog reports whether the step replaces the table or its schema, which requires an empty backlog when the
// pointer is swapped.
func (s *commitStep) needsEmptyBacklog() bool {
	changesSchema := s.next.CurrentSchemaID != s.current.CurrentSchemaID
	return tablemeta.IsReplacement(s.updates) || (changesSchema && !s.cannotFlush)
}

// chooseTimestamp returns the latest valid timestamp for the step's version. loadedMS is a time before s.current was
// loaded.
func (s *commitStep) chooseTimestamp(loadedMS int64) int64 {
	backlog := s.current.Inlined
	switch {
	case backlog.Rows == 0:
		return loadedMS
	case backlog.SinceMS > nowMS():
		// The oldest row's timestamp came from a clock that was ahead, so its true insertion time is unknown.
		return loadedMS - tablemeta.MaxClockLead.Milliseconds()
	case s.flushedBatch > 0:
		return backlog.SinceMS
	}
	return backlog.SinceMS - 1
}
