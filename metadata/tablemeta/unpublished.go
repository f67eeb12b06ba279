package tablemeta

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/restcatalog/restcatalog/internal/duration"
)

// PropCompactionMaxWait is how long background compaction waits for an engine's statement, a branch or a staged
// snapshot.
const PropCompactionMaxWait = "restcatalog.compaction.max-wait"

const defaultCompactionMaxWait = 2 * time.Hour

// CompactionMaxWait returns the value of PropCompactionMaxWait.
func (m *Metadata) CompactionMaxWait() time.Duration {
	if wait, err := duration.Parse(m.Properties[PropCompactionMaxWait]); err == nil {
		return wait
	}
	return defaultCompactionMaxWait
}

// Unpublished is a branch or a staged snapshot that a compaction of main would make impossible to publish.
type Unpublished struct {
	Description string
	// ChangedMS is when it was last written to.
	ChangedMS int64
}

// FindUnpublished returns the most recently changed Unpublished, or the zero value if there is none.
func (m *Metadata) FindUnpublished() (newest Unpublished) {
	head := m.CurrentSnapshot()
	if head == nil {
		return newest
	}
	consider := func(changedMS int64, format string, args ...any) {
		if changedMS > newest.ChangedMS {
			newest = Unpublished{fmt.Sprintf(format, args...), changedMS}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(m.Refs)) {
		switch ref := m.Refs[name]; {
		case name == MainBranch || ref.Type != Branch:
		case ref.SnapshotID != head.ID:
			if tip := m.SnapshotByID(ref.SnapshotID); m.hasAncestor(tip, head) {
				consider(tip.TimestampMS, "branch %q", name)
			}
		case !m.wasJustFastForwarded():
			// A ref has no creation time, but is no newer than the metadata.
			consider(m.LastUpdatedMS, "branch %q", name)
		}
	}
	for _, s := range m.Snapshots {
		if wapID := s.Summary["wap.id"]; wapID != "" && m.isPublishable(s, head) {
			consider(s.TimestampMS, "staged snapshot %d (wap.id %q)", s.ID, wapID)
		}
	}
	return newest
}

func (m *Metadata) hasAncestor(s, ancestor *Snapshot) bool {
	for s := range m.Ancestors(s) {
		if s.ID == ancestor.ID || s.SequenceNumber < ancestor.SequenceNumber {
			return s.ID == ancestor.ID
		}
	}
	return false
}

// wasJustFastForwarded reports whether the table's last commit moved main to a snapshot that already existed.
func (m *Metadata) wasJustFastForwarded() bool {
	if len(m.SnapshotLog) == 0 {
		return false
	}
	head, movedMS := m.CurrentSnapshot(), m.SnapshotLog[len(m.SnapshotLog)-1].TimestampMS
	return head.Summary[OriginKey] == "" && movedMS > head.TimestampMS && movedMS >= m.LastUpdatedMS
}

// isPublishable reports whether a staged snapshot is unpublished, and depends on main's files or head as they are.
func (m *Metadata) isPublishable(staged, head *Snapshot) bool {
	if staged.ParentID == nil {
		return false
	}
	// An overwrite of partitions can be cherry-picked after main has moved, as long as the files that it replaces are
	// live.
	if *staged.ParentID == head.ID || staged.Summary["replace-partitions"] != "true" {
		return *staged.ParentID == head.ID
	}
	stagedID := strconv.FormatInt(staged.ID, 10)
	for s := range m.Ancestors(head) {
		if s.ID == staged.ID || s.Summary["source-snapshot-id"] == stagedID || s.ID == *staged.ParentID {
			return s.ID == *staged.ParentID
		}
	}
	return false
}
