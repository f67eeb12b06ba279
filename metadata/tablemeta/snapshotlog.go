package tablemeta

import (
	"slices"

	"github.com/restcatalog/restcatalog/metadata/internal/jsontree"
)

// The standard snapshot log must have no gap: DuckDB skips an entry whose snapshot is missing, and reads an older
// snapshot instead. So a removal truncates the log at the last removed snapshot. The earlier entries move to
// EarlierLog, which engines do not read, and in which an entry for noSnapshot starts each gap.

func newSnapshotLogEntry(timestampMS, snapshotID int64) SnapshotLogEntry {
	entry := SnapshotLogEntry{TimestampMS: timestampMS, SnapshotID: snapshotID}
	entry.raw = jsontree.Encode(entry)
	return entry
}

func newMetadataLogEntry(timestampMS int64, file string) MetadataLogEntry {
	entry := MetadataLogEntry{TimestampMS: timestampMS, MetadataFile: file}
	entry.raw = jsontree.Encode(entry)
	return entry
}

func (b *builder) truncateSnapshotLog(removed map[int64]bool) {
	cutIndex := 0
	for index, entry := range b.SnapshotLog {
		if removed[entry.SnapshotID] {
			cutIndex = index + 1
		}
	}
	var earlier []SnapshotLogEntry
	for _, entry := range slices.Concat(b.EarlierLog, b.SnapshotLog[:cutIndex]) {
		switch isGap := removed[entry.SnapshotID] || entry.SnapshotID == noSnapshot; {
		case !isGap:
			earlier = append(earlier, entry)
		case len(earlier) > 0 && earlier[len(earlier)-1].SnapshotID != noSnapshot:
			earlier = append(earlier, newSnapshotLogEntry(entry.TimestampMS, noSnapshot))
		}
	}
	b.EarlierLog, b.SnapshotLog = earlier, b.SnapshotLog[cutIndex:]
}

// GuardedJSON is JSON for a client that would read a time before the snapshot log as an empty table. If history has
// been removed, the log starts with a placeholder snapshot whose manifest list does not exist and whose path states the
// cause.
func (m *Metadata) GuardedJSON() []byte {
	if len(m.SnapshotLog) == 0 {
		return m.JSON()
	}
	first := m.SnapshotByID(m.SnapshotLog[0].SnapshotID)
	if first != nil && first.ParentID == nil && len(m.EarlierLog) == 0 {
		return m.JSON()
	}
	placeholder := &Snapshot{
		ID: 1, SchemaID: &m.CurrentSchemaID, Summary: map[string]string{"operation": OpReplace},
		ManifestList: m.Location + "/metadata/the-snapshot-of-that-time-has-expired-or-been-thinned.avro",
	}
	for m.SnapshotByID(placeholder.ID) != nil {
		placeholder.ID++
	}
	if m.FormatVersion > 1 {
		placeholder.SequenceNumber = 1
	}
	if m.FormatVersion >= 3 {
		placeholder.FirstRowID, placeholder.AddedRows = new(int64(0)), new(int64(0))
	}
	placeholder.raw = placeholder.encode()
	guarded := m.state
	guarded.SnapshotLog = slices.Concat([]SnapshotLogEntry{newSnapshotLogEntry(0, placeholder.ID)}, m.SnapshotLog)
	return guarded.encode(appendToCopy(m.Snapshots, placeholder))
}

// SnapshotAsOf returns the head of the main branch at a time, or nil if there was none or it has been removed.
func (m *Metadata) SnapshotAsOf(timestampMS int64) *Snapshot {
	for _, log := range [][]SnapshotLogEntry{m.SnapshotLog, m.EarlierLog} {
		for _, entry := range slices.Backward(log) {
			if entry.TimestampMS <= timestampMS {
				return m.SnapshotByID(entry.SnapshotID)
			}
		}
	}
	return nil
}

// MainHistory returns the main branch's snapshots, newest first: its ancestors, and then those behind a gap.
func (m *Metadata) MainHistory() []*Snapshot {
	history := slices.Collect(m.Ancestors(m.CurrentSnapshot()))
	if len(m.EarlierLog) == 0 {
		return history
	}
	listed := make(map[int64]bool, len(history))
	for _, snapshot := range history {
		listed[snapshot.ID] = true
	}
	for _, entry := range slices.Backward(m.EarlierLog) {
		if snapshot := m.SnapshotByID(entry.SnapshotID); snapshot != nil && !listed[snapshot.ID] {
			history, listed[snapshot.ID] = append(history, snapshot), true
		}
	}
	return history
}

// SupersededTimes returns, by snapshot id, when each snapshot last stopped being the head of a branch.
// For one that is still a head, or never was, it is the snapshot's own time.
func (m *Metadata) SupersededTimes() map[int64]int64 {
	times := make(map[int64]int64, len(m.Snapshots))
	raise := func(id, timestampMS int64) { times[id] = max(times[id], timestampMS) }
	for _, snapshot := range m.Snapshots {
		raise(snapshot.ID, snapshot.TimestampMS)
		if snapshot.ParentID != nil {
			raise(*snapshot.ParentID, snapshot.TimestampMS)
		}
	}
	log := slices.Concat(m.EarlierLog, m.SnapshotLog)
	for index := 1; index < len(log); index++ {
		raise(log[index-1].SnapshotID, log[index].TimestampMS)
	}
	return times
}
