package metadata_test

import (
	"maps"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

func withSummary(change metadata.Change, entries map[string]string) metadata.Change {
	maps.Copy(change.Updates[0].Snapshot.Summary, entries)
	return change
}

func TestAppendIsNotRebasedOverSameStreamingWriter(t *testing.T) {
	f := newFixture(t)
	for engine, buildMarker := range map[string]func(writer string) map[string]string{
		"spark": func(writer string) map[string]string {
			return map[string]string{"spark.sql.streaming.queryId": writer}
		},
		"flink": func(writer string) map[string]string {
			return map[string]string{"flink.job-id": "job", "flink.operator-id": writer}
		},
		"kafka": func(writer string) map[string]string {
			return map[string]string{"kafka.connect.offsets." + writer: `{"0":1}`}
		},
	} {
		table := f.createTable(engine, tablemeta.PropRebaseAppends, "true")
		first := f.commit(withSummary(f.buildAppend(table, originClient), buildMarker("a")))
		f.commit(f.buildAppend(first, tablemeta.OriginFlush))
		_, err := f.Catalog.Commit(t.Context(), withSummary(f.buildAppend(table, originClient), buildMarker("a")))
		requireFault(t, fault.CommitConflict, err)
		require.Len(t, f.commit(withSummary(f.buildAppend(table, originClient), buildMarker("b"))).Snapshots, 3, engine)
	}
}

func TestOverwriteIsRebasedOnlyOverServerCommits(t *testing.T) {
	f := newFixture(t)
	table := f.createTable("t", tablemeta.PropRebaseAppends, "true")
	overwrite := map[string]string{"operation": tablemeta.OpOverwrite}
	f.commit(f.buildAppend(table, tablemeta.OriginFlush, tablemeta.OriginInsert))
	table = f.commit(withSummary(f.buildAppend(table, originClient), overwrite))
	require.Len(t, table.Snapshots, 3)

	f.commit(f.buildAppend(table, originClient))
	requireFault(t, fault.CommitConflict,
		getError(f.Catalog.Commit(t.Context(), withSummary(f.buildAppend(table, originClient), overwrite))))
}

func TestStagedSnapshotKeepsItsParentAfterFlush(t *testing.T) {
	f := newFixture(t)
	for version := 2; version <= 3; version++ {
		table := f.createTable(strconv.Itoa(version), "format-version", strconv.Itoa(version))
		table = f.commit(f.buildAppend(table, originClient))
		staged := f.buildAppend(table, originClient)
		staged.Requirements, staged.Updates = staged.Requirements[:1], staged.Updates[:1]
		flushed := f.commit(f.buildAppend(table, tablemeta.OriginFlush))

		committed := f.commit(staged)
		actual := committed.SnapshotByID(staged.Updates[0].Snapshot.ID)
		require.Equal(t, table.CurrentSnapshot().ID, *actual.ParentID)
		require.Equal(t, flushed.LastSequenceNumber+1, actual.SequenceNumber)
		require.Equal(t, "2", actual.Summary["total-records"])
		require.Equal(t, flushed.CurrentSnapshot().ID, committed.CurrentSnapshot().ID)
	}
}

func TestRebaseOverGapRequiresServerSnapshots(t *testing.T) {
	f := newFixture(t)
	for name, origin := range map[string]string{"server": tablemeta.OriginFlush, "client": originClient} {
		parent := f.commit(f.buildAppend(f.createTable(name), tablemeta.OriginFlush))
		stale := f.buildAppend(parent, originClient)
		inGap := f.commit(f.buildAppend(parent, origin))
		f.commit(f.buildAppend(inGap, tablemeta.OriginFlush))
		f.applyUpdates(name, tablemeta.RemoveSnapshots(parent.CurrentSnapshot().ID, inGap.CurrentSnapshot().ID))
		if origin == originClient {
			requireFault(t, fault.CommitConflict, getError(f.Catalog.Commit(t.Context(), stale)))
		} else {
			require.Equal(t, "4", f.commit(stale).CurrentSnapshot().Summary["total-records"])
		}
	}
}

func TestClientCannotReplaceManifestList(t *testing.T) {
	f := newFixture(t)
	table := f.commit(f.buildAppend(f.createTable("t"), originClient))
	internal := tablemeta.ReplaceManifestList(table.CurrentSnapshot().ID, "other")
	sent := tablemeta.Update{Action: internal.Action, SnapshotID: internal.SnapshotID}
	requireFault(t, fault.Invalid,
		getError(f.Catalog.Commit(t.Context(), metadata.Change{Ident: table.Ident, Updates: []tablemeta.Update{sent}})))
}

func TestAppendWithoutRefRequirementDoesNotDropConcurrentFlush(t *testing.T) {
	f := newFixture(t)
	for _, version := range []string{"2", "3"} {
		parent := f.commit(f.buildAppend(f.createTable(version, "format-version", version), originClient))
		unasserted := f.buildAppend(parent, originClient)
		unasserted.Requirements = unasserted.Requirements[:1]
		flushed := f.commit(f.buildAppend(parent, tablemeta.OriginFlush))

		requireFault(t, fault.CommitConflict, getError(f.Catalog.Commit(t.Context(), unasserted)))
		require.Equal(t, flushed.CurrentSnapshot().ID, f.loadTable(version).CurrentSnapshot().ID)
	}
}
