package tablemeta

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/sortorder"
)

func (b *builder) addSnapshot(u *Update) error {
	if u.Snapshot == nil {
		return newMissingFieldError("snapshot")
	}
	s := *u.Snapshot
	if err := b.checkSnapshot(&s); err != nil {
		return err
	}
	// A commit to another branch uses up sequence numbers and row ids without failing any requirement.
	if b.FormatVersion > 1 && s.ParentID != nil && s.SequenceNumber <= b.LastSequenceNumber {
		return fault.New(fault.CommitConflict,
			"Cannot add snapshot with sequence number %d older than last sequence number %d",
			s.SequenceNumber, b.LastSequenceNumber)
	}
	if b.FormatVersion >= 3 {
		if *s.FirstRowID < b.NextRowID {
			return fault.New(fault.CommitConflict,
				"Cannot add a snapshot, first-row-id is behind table next-row-id: %d < %d", *s.FirstRowID, b.NextRowID)
		}
		b.NextRowID = *s.FirstRowID + *s.AddedRows
	}
	s.TimestampMS = min(s.TimestampMS, b.nextLogTime(b.timestampMS))
	s.raw = s.encode()
	b.Snapshots = appendToCopy(b.Snapshots, &s)
	b.LastSequenceNumber = max(b.LastSequenceNumber, s.SequenceNumber)
	if b.addedSnapshots == nil {
		b.addedSnapshots = map[int64]bool{}
	}
	b.addedSnapshots[s.ID], b.changed = true, true
	return nil
}

func (b *builder) checkSnapshot(s *Snapshot) error {
	switch operation, hasOperation := s.Summary["operation"]; {
	case s.ID == noSnapshot:
		return errors.New("snapshot id -1 means no snapshot")
	case findSnapshot(b.Snapshots, s.ID) != nil:
		return fmt.Errorf("snapshot %d already exists", s.ID)
	case s.ParentID != nil && *s.ParentID == s.ID:
		return errors.New("a snapshot cannot be its own parent")
	case s.ManifestList == "":
		return newMissingFieldError("manifest-list")
	case hasOperation && !slices.Contains([]string{OpAppend, OpReplace, OpOverwrite, OpDelete}, operation):
		return fmt.Errorf("unknown snapshot operation %q", operation)
	case s.SchemaID != nil && b.SchemaByID(*s.SchemaID) == nil:
		return fmt.Errorf("the snapshot references schema %d, which the table does not have", *s.SchemaID)
	case s.TimestampMS < 0 || s.TimestampMS > max(b.nowMS+MaxClockLead.Milliseconds(), b.LastUpdatedMS):
		return fmt.Errorf("the snapshot's timestamp-ms %d is negative or over a minute ahead of the server's clock "+
			"(%d); check the client's clock", s.TimestampMS, b.nowMS)
	case s.SequenceNumber < 0 || s.SequenceNumber > math.MaxInt64/2:
		return fmt.Errorf("sequence number %d is out of range", s.SequenceNumber)
	case b.FormatVersion == 1 && s.SequenceNumber != 0:
		return errors.New("a snapshot in format version 1 has no sequence number")
	case s.FirstRowID == nil && b.FormatVersion >= 3:
		return newMissingFieldError("first-row-id")
	case s.FirstRowID == nil:
		return nil
	case s.AddedRows == nil:
		return newMissingFieldError("added-rows")
	case *s.FirstRowID < 0 || *s.AddedRows < 0 || *s.FirstRowID > math.MaxInt64-*s.AddedRows:
		return errors.New("first-row-id or added-rows is out of range")
	}
	return nil
}

func (b *builder) removeSnapshots(u *Update) error {
	if u.SnapshotIDs == nil {
		return newMissingFieldError("snapshot-ids")
	}
	if b.pendingRemovals == nil {
		b.pendingRemovals = map[int64]bool{}
	}
	for _, id := range u.SnapshotIDs {
		b.pendingRemovals[id] = true
	}
	return nil
}

func (b *builder) finishRemovals() {
	removed := b.pendingRemovals
	if removed == nil {
		return
	}
	b.pendingRemovals = nil
	b.copyMarkers(removed)
	b.Snapshots = removeFromCopy(b, b.Snapshots, func(s *Snapshot) bool { return removed[s.ID] })
	b.Statistics = removeFromCopy(b, b.Statistics, func(f StatisticsFile) bool { return removed[f.SnapshotID] })
	b.PartitionStatistics = removeFromCopy(b, b.PartitionStatistics, func(f StatisticsFile) bool {
		return removed[f.SnapshotID]
	})
	maps.DeleteFunc(b.editRefs(), func(_ string, ref Ref) bool { return removed[ref.SnapshotID] })
	b.truncateSnapshotLog(removed)
}

func (b *builder) editRefs() map[string]Ref {
	if !b.hasClonedRefs {
		b.Refs, b.hasClonedRefs = maps.Clone(b.Refs), true
	}
	return b.Refs
}

func orZero[T any](value *T) (result T) {
	if value != nil {
		result = *value
	}
	return result
}

func isNotPositive[T int | int64](value *T) bool { return value != nil && *value <= 0 }

func (u *Update) parseRef() (Ref, error) {
	var err error
	switch {
	case u.RefName == "":
		err = newMissingFieldError("ref-name")
	case u.SnapshotID == nil:
		err = newMissingFieldError("snapshot-id")
	case u.RefType != Branch && u.RefType != Tag:
		err = fmt.Errorf(`"type" must be branch or tag, not %q`, u.RefType)
	case u.RefType == Tag && u.RefName == MainBranch:
		err = errors.New("main must be a branch")
	case u.RefType == Tag && (u.MinSnapshotsToKeep != nil || u.MaxSnapshotAgeMS != nil):
		err = errors.New("a tag cannot have min-snapshots-to-keep or max-snapshot-age-ms")
	case isNotPositive(u.MinSnapshotsToKeep) || isNotPositive(u.MaxSnapshotAgeMS) || isNotPositive(u.MaxRefAgeMS) ||
		orZero(u.MinSnapshotsToKeep) > math.MaxInt32:
		err = errors.New("a retention setting must be positive, and min-snapshots-to-keep a 32-bit integer")
	}
	return Ref{
		SnapshotID: orZero(u.SnapshotID), Type: u.RefType, MinSnapshotsToKeep: orZero(u.MinSnapshotsToKeep),
		MaxSnapshotAgeMS: orZero(u.MaxSnapshotAgeMS), MaxRefAgeMS: orZero(u.MaxRefAgeMS),
	}, err
}

func (b *builder) setRef(u *Update) error {
	ref, err := u.parseRef()
	if err != nil {
		return err
	}
	snapshot := findSnapshot(b.Snapshots, ref.SnapshotID)
	if snapshot == nil {
		return fmt.Errorf("cannot set %s to the unknown snapshot %d", u.RefName, ref.SnapshotID)
	}
	old, existed := b.Refs[u.RefName]
	moved := !existed || old.SnapshotID != ref.SnapshotID
	if !moved && old.Type == ref.Type && old.MinSnapshotsToKeep == ref.MinSnapshotsToKeep &&
		old.MaxSnapshotAgeMS == ref.MaxSnapshotAgeMS && old.MaxRefAgeMS == ref.MaxRefAgeMS {
		return nil
	}
	b.editRefs()[u.RefName], b.changed = ref, true
	if u.RefName == MainBranch && moved {
		movedMS := b.timestampMS
		if b.addedSnapshots[snapshot.ID] {
			movedMS = snapshot.TimestampMS
		}
		b.SnapshotLog = appendToCopy(b.SnapshotLog, newSnapshotLogEntry(b.nextLogTime(movedMS), snapshot.ID))
	}
	return nil
}

// dropSupersededLogEntries removes the log entries of snapshots that were the head only within this request.
func (b *builder) dropSupersededLogEntries() {
	main, hasMain := b.Refs[MainBranch]
	if len(b.addedSnapshots) == 0 || (len(b.addedSnapshots) == 1 && hasMain && b.addedSnapshots[main.SnapshotID]) {
		return
	}
	b.SnapshotLog = removeFromCopy(b, b.SnapshotLog, func(entry SnapshotLogEntry) bool {
		return b.addedSnapshots[entry.SnapshotID] && (!hasMain || entry.SnapshotID != main.SnapshotID)
	})
}

func (b *builder) removeRef(u *Update) error {
	if u.RefName == "" {
		return newMissingFieldError("ref-name")
	}
	if _, exists := b.Refs[u.RefName]; exists {
		delete(b.editRefs(), u.RefName)
		b.changed = true
	}
	if u.RefName == MainBranch {
		b.replaced = true
		b.removeProperty(sortorder.CurrentProperty)
	}
	return nil
}
