package tablemeta

import (
	"slices"
	"time"
)

// DefaultMaxSnapshots is the value of PropMaxSnapshots that a new table gets.
const DefaultMaxSnapshots = 1000

// IsOwn reports whether this server created the snapshot, by an insert, a flush or a compaction.
func (s *Snapshot) IsOwn() bool { return s.Summary[OriginKey] != "" }

// MaxOwnSnapshots returns how many of the server's newest snapshots are exempt from thinning, or 0 if thinning is
// disabled.
func (m *Metadata) MaxOwnSnapshots() int {
	limit := m.Properties.GetInt(PropMaxSnapshots, 0)
	if limit <= 0 {
		return 0
	}
	return max(limit, m.Properties.GetInt(PropMinSnapshots, 0), m.Refs[MainBranch].MinSnapshotsToKeep)
}

// ListThinnable returns the ids of the server's own snapshots that are older than the newest MaxOwnSnapshots, except
// the last of each hour and those that a ref or a statistics file references.
func (m *Metadata) ListThinnable() []int64 {
	limit := m.MaxOwnSnapshots()
	if limit == 0 || len(m.Snapshots) <= limit {
		return nil
	}
	referenced := map[int64]bool{}
	for _, ref := range m.Refs {
		referenced[ref.SnapshotID] = true
	}
	for _, file := range slices.Concat(m.Statistics, m.PartitionStatistics) {
		referenced[file.SnapshotID] = true
	}
	var ids []int64
	ownCount, previousHour := 0, int64(-1)
	for _, snapshot := range slices.Backward(m.Snapshots) {
		if !snapshot.IsOwn() {
			continue
		}
		ownCount++
		if ownCount <= limit {
			continue
		}
		hour := snapshot.TimestampMS / time.Hour.Milliseconds()
		if hour == previousHour && !referenced[snapshot.ID] {
			ids = append(ids, snapshot.ID)
		}
		previousHour = hour
	}
	slices.Reverse(ids)
	return ids
}

// IsThinningDue reports whether snapshotCount thinnable snapshots justify a removal. They are removed in batches of a
// tenth of the limit, to amortize the cost over commits.
func (m *Metadata) IsThinningDue(snapshotCount int) bool {
	return snapshotCount > 0 && snapshotCount >= m.MaxOwnSnapshots()/10
}

// FilterRemovable returns ids without the snapshots that must be retained: the pinned ones, their descendants on the main
// branch, which running operations validate against, and those needed for commit markers.
func (m *Metadata) FilterRemovable(ids, pinned []int64) []int64 {
	needed := map[int64]bool{}
	for _, id := range pinned {
		needed[id] = true
	}
	// A pin whose snapshot was already removed still protects every ancestor of the head.
	isProtected := slices.ContainsFunc(pinned, func(id int64) bool { return m.SnapshotByID(id) == nil })
	for _, snapshot := range slices.Backward(slices.Collect(m.Ancestors(m.CurrentSnapshot()))) {
		isProtected = isProtected || needed[snapshot.ID]
		needed[snapshot.ID] = isProtected
	}
	return m.withoutMarkerHolders(slices.DeleteFunc(slices.Clone(ids), func(id int64) bool { return needed[id] }))
}
