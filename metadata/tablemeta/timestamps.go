package tablemeta

import (
	"slices"
	"time"
)

// Engines choose what to read by comparing a table's timestamps with their own clock, so a timestamp in the future
// hides a commit from them. The committing server therefore sets every version's timestamp, which is never later than
// its clock, regardless of the timestamps in a client's snapshot or an earlier version.

// MaxClockLead is the maximum by which a client snapshot's timestamp may be ahead of the server's clock.
const MaxClockLead = time.Minute

// maxLogLeadMS is how far the snapshot log may run ahead of the server's clock before it is corrected. It allows for
// skew between servers, and for entries that were moved forward to give each its own millisecond.
const maxLogLeadMS = 1000

func (b *builder) lastLogTime() int64 {
	if len(b.SnapshotLog) == 0 {
		return 0
	}
	return b.SnapshotLog[len(b.SnapshotLog)-1].TimestampMS
}

// nextLogTime returns the earliest time from timestampMS on that the next snapshot log entry can have.
// Entries need distinct times, since engines disagree on which of two equal ones is in effect.
func (b *builder) nextLogTime(timestampMS int64) int64 { return max(timestampMS, b.lastLogTime()+1) }

// correctFutureLog moves snapshot log entries with a future timestamp, caused by an incorrect clock, to just before
// this commit.
func (b *builder) correctFutureLog() {
	if b.lastLogTime() <= b.nowMS+maxLogLeadMS {
		return
	}
	limitMS := b.timestampMS - 1
	for _, log := range []*[]SnapshotLogEntry{&b.SnapshotLog, &b.EarlierLog} {
		*log = slices.Clone(*log)
		for index, entry := range slices.Backward(*log) {
			if entry.TimestampMS <= limitMS {
				return
			}
			(*log)[index] = newSnapshotLogEntry(limitMS, entry.SnapshotID)
			limitMS--
		}
	}
}

// setLastUpdated sets the version's timestamp. Java rejects metadata with log entries more than a minute after it.
func (b *builder) setLastUpdated() {
	b.LastUpdatedMS = max(b.timestampMS, b.lastLogTime()-maxLogLeadMS)
	isLater := func(entry MetadataLogEntry) bool { return entry.TimestampMS > b.LastUpdatedMS }
	if !slices.ContainsFunc(b.MetadataLog, isLater) {
		return
	}
	b.MetadataLog = slices.Clone(b.MetadataLog)
	for index, entry := range b.MetadataLog {
		if isLater(entry) {
			b.MetadataLog[index] = newMetadataLogEntry(b.LastUpdatedMS, entry.MetadataFile)
		}
	}
}
