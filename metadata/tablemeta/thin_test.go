package tablemeta_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// historyModel is a table on a simulated clock, with a model of its expected history.
type historyModel struct {
	t      require.TestingT
	table  *tablemeta.Metadata
	clock  time.Time
	lastID int64
	// fullLog is every move of the main branch, and lastMarkers each streaming writer's latest marker.
	fullLog     []tablemeta.SnapshotLogEntry
	lastMarkers map[string]map[string]string
}

func newHistoryModel(t require.TestingT, maxSnapshots int) *historyModel {
	model := &historyModel{t: t, table: newTable(t, 2), clock: now, lastMarkers: map[string]map[string]string{}}
	model.commit(tablemeta.SetProperties(map[string]string{tablemeta.PropMaxSnapshots: strconv.Itoa(maxSnapshots)}))
	return model
}

func (model *historyModel) commit(updates ...tablemeta.Update) {
	next, err := tablemeta.Commit{
		BaseFile: "file:///w/t/metadata/previous.json", Updates: updates, Now: model.clock,
		TimestampMS: model.clock.UnixMilli(),
		Thin:        func(m *tablemeta.Metadata) ([]int64, error) { return m.FilterRemovable(m.ListThinnable(), nil), nil },
	}.Apply(model.table)
	require.NoError(model.t, err)
	model.table, err = tablemeta.Parse(next.JSON())
	require.NoError(model.t, err)
}

// addSnapshot commits a snapshot to the main branch after delay, with a timestamp from a clock that is ahead by lead.
func (model *historyModel) addSnapshot(delay, lead time.Duration, summary map[string]string) int64 {
	model.clock, model.lastID = model.clock.Add(delay), model.lastID+1
	snapshot := &tablemeta.Snapshot{
		ID: model.lastID, SequenceNumber: model.lastID, TimestampMS: model.clock.Add(lead).UnixMilli(),
		ManifestList: "list",
		Summary:      map[string]string{"operation": tablemeta.OpAppend},
	}
	maps.Copy(snapshot.Summary, summary)
	if head := model.table.CurrentSnapshot(); head != nil {
		snapshot.ParentID = &head.ID
	}
	model.commit(tablemeta.AddSnapshot(snapshot), model.table.MoveBranch(tablemeta.MainBranch, snapshot.ID))
	model.fullLog = append(model.fullLog, tablemeta.SnapshotLogEntry{
		TimestampMS: model.clock.UnixMilli(), SnapshotID: snapshot.ID,
	})
	maps.Copy(model.lastMarkers, snapshot.CommitMarkers())
	return snapshot.ID
}

var flushSummary = map[string]string{tablemeta.OriginKey: tablemeta.OriginFlush}

func (model *historyModel) listIDs() (ids []int64) {
	for _, snapshot := range model.table.Snapshots {
		ids = append(ids, snapshot.ID)
	}
	return ids
}

// findMarkers walks back from the head, as the streaming writers do.
func (model *historyModel) findMarkers() map[string]map[string]string {
	found := map[string]map[string]string{}
	for _, snapshot := range slices.Backward(slices.Collect(model.table.Ancestors(model.table.CurrentSnapshot()))) {
		maps.Copy(found, snapshot.CommitMarkers())
	}
	return found
}

func TestThinningKeepsTheNewestAndTheLastOfEachHour(t *testing.T) {
	model := newHistoryModel(t, 3)
	require.Zero(t, now.UnixMilli()%time.Hour.Milliseconds())
	for range 12 { // at 0:19, 0:38, 0:57, 1:16 and so on
		model.addSnapshot(19*time.Minute, 0, flushSummary)
	}
	require.Equal(t, []int64{3, 6, 9, 10, 11, 12}, model.listIDs())

	model.commit(tablemeta.SetProperties(map[string]string{tablemeta.PropMinSnapshots: "5"}))
	for range 6 {
		model.addSnapshot(time.Second, 0, flushSummary)
	}
	require.Equal(t, []int64{3, 6, 9, 13, 14, 15, 16, 17, 18}, model.listIDs())
}

func TestThinningIsDisabledWithoutMaxSnapshots(t *testing.T) {
	for _, update := range []tablemeta.Update{
		tablemeta.RemoveProperties(tablemeta.PropMaxSnapshots),
		tablemeta.SetProperties(map[string]string{tablemeta.PropMaxSnapshots: "0"}),
	} {
		model := newHistoryModel(t, 1)
		model.commit(update)
		for range 5 {
			model.addSnapshot(time.Second, 0, flushSummary)
		}
		require.Len(t, model.table.Snapshots, 5)
	}
}

func TestThinningAndExpiryPreserveTimeTravelAndMarkers(t *testing.T) {
	markers := []func(progress string) map[string]string{
		func(string) map[string]string { return nil },
	}
	for _, writer := range []string{"a", "b"} {
		markers = append(markers,
			func(progress string) map[string]string {
				return map[string]string{"spark.sql.streaming.queryId": writer, "spark.sql.streaming.epochId": progress}
			},
			func(progress string) map[string]string {
				return map[string]string{
					"flink.job-id": "job", "flink.operator-id": writer, "flink.max-committed-checkpoint-id": progress,
				}
			},
			func(progress string) map[string]string {
				return map[string]string{"kafka.connect.offsets.control." + writer: `{"0":` + progress + `}`}
			})
	}
	rapid.Check(t, func(t *rapid.T) {
		model := newHistoryModel(t, rapid.IntRange(1, 4).Draw(t, "limit"))
		var neverThinned []int64
		delays := rapid.SampledFrom([]time.Duration{2 * time.Millisecond, time.Second, 25 * time.Minute})
		for step := range 40 {
			delay := delays.Draw(t, "delay")
			switch action := rapid.IntRange(0, 11).Draw(t, "action"); {
			case action < 7 || step == 0:
				model.addSnapshot(delay, 0, flushSummary)
			case action < 10:
				lead := rapid.SampledFrom([]time.Duration{0, 50 * time.Second}).Draw(t, "lead")
				neverThinned = append(neverThinned,
					model.addSnapshot(delay, lead, rapid.SampledFrom(markers).Draw(t, "writer")(strconv.Itoa(step))))
			case action == 10:
				model.commit(tablemeta.SetRef(fmt.Sprint("tag", step), tablemeta.Ref{
					Type: tablemeta.Tag, SnapshotID: model.lastID,
				}))
				neverThinned = append(neverThinned, model.lastID)
			default:
				ids := model.listIDs()
				expired := model.table.FilterRemovable(ids[:len(ids)-1], nil)
				model.commit(tablemeta.RemoveSnapshots(expired...))
				neverThinned = slices.DeleteFunc(neverThinned, func(id int64) bool {
					return slices.Contains(expired, id)
				})
			}
			require.Subset(t, model.listIDs(), neverThinned)
			require.Equal(t, model.lastMarkers, model.findMarkers())
			require.LessOrEqual(t, model.table.LastUpdatedMS, model.clock.UnixMilli())
		}
		// The standard log is a contiguous suffix of the full log, and SnapshotAsOf returns the correct snapshot or
		// nil.
		for index, entry := range model.table.SnapshotLog {
			expected := model.fullLog[len(model.fullLog)-len(model.table.SnapshotLog)+index]
			require.Equal(t, []int64{
				expected.TimestampMS, expected.SnapshotID,
			}, []int64{entry.TimestampMS, entry.SnapshotID})
			require.NotNil(t, model.table.SnapshotByID(entry.SnapshotID))
		}
		for _, entry := range model.fullLog {
			require.Same(t, model.table.SnapshotByID(entry.SnapshotID), model.table.SnapshotAsOf(entry.TimestampMS+1))
		}
	})
}

func TestCommitMarkersAreLimitedToNewestWriters(t *testing.T) {
	model := newHistoryModel(t, 0)
	for job := range 120 {
		model.addSnapshot(time.Second, 0, map[string]string{
			"flink.job-id": strconv.Itoa(job), "flink.max-committed-checkpoint-id": "1",
		})
	}
	require.Equal(t, model.listIDs()[:20], model.table.FilterRemovable(model.listIDs()[:119], nil))
}

func TestFutureTimestampsAreCorrected(t *testing.T) {
	model := newHistoryModel(t, 0)
	first := model.addSnapshot(time.Second, 0, flushSummary)
	model.addSnapshot(time.Hour, 0, flushSummary)
	model.addSnapshot(time.Second, 0, flushSummary)
	last := model.addSnapshot(-time.Hour, 0, flushSummary)

	nowMS := model.clock.UnixMilli()
	require.Equal(t, nowMS, model.table.LastUpdatedMS)
	require.Equal(t, last, model.table.SnapshotAsOf(nowMS).ID)
	require.Equal(t, first, model.table.SnapshotAsOf(nowMS-500).ID)
	var snapshotLogTimes, metadataLogTimes []int64
	for _, entry := range model.table.SnapshotLog {
		snapshotLogTimes = append(snapshotLogTimes, entry.TimestampMS)
	}
	for _, entry := range model.table.MetadataLog {
		metadataLogTimes = append(metadataLogTimes, entry.TimestampMS)
	}
	require.IsIncreasing(t, snapshotLogTimes)
	require.IsNonDecreasing(t, append(metadataLogTimes, nowMS))
}
