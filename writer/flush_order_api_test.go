package writer_test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server/servertest"
)

// sendCommit sends an engine's commit, which asserts that the main branch is as in the given version.
func sendCommit(table *servertest.Table, seen *metadata.Table, updates ...tablemeta.Update) *servertest.Response {
	assertion := tablemeta.Requirement{
		Type: tablemeta.AssertRef, Ref: tablemeta.MainBranch, SnapshotID: &seen.CurrentSnapshot().ID,
	}
	return table.Server.Do("POST", table.RESTPath, metadata.Change{
		Ident: table.ID, Requirements: []tablemeta.Requirement{assertion}, Updates: updates,
	})
}

// buildAppend returns a snapshot that an engine would add to the main branch.
func buildAppend(table *servertest.Table, loaded *metadata.Table, id int64) *tablemeta.Snapshot {
	file := table.WriteEngineFile(loaded, loaded.CurrentSchema().Fields()[:1], servertest.ToLongLiterals([]int64{id}))
	builder := snapshot.Builder{FS: loaded.FS, Manifests: table.Server.Manifests, Metadata: loaded.Metadata}
	result, err := builder.Append(table.T.Context(), []manifest.File{file})
	require.NoError(table.T, err)
	return result.Snapshot
}

// readAsDuckDB returns the IDs in the newest metadata version whose timestamp is at most startMS, a transaction's
// start.
func readAsDuckDB(table *servertest.Table, startMS int64) []int64 {
	table.Server.Do("GET", table.RESTPath, nil).RequireOK()
	loaded := table.Load()
	version := loaded.Metadata
	for _, entry := range slices.Backward(loaded.MetadataLog) {
		if version.LastUpdatedMS > startMS && entry.TimestampMS <= startMS {
			var err error
			version, err = table.Server.Tables.ReadVersion(table.T.Context(), loaded, entry.MetadataFile)
			require.NoError(table.T, err)
		}
	}
	require.LessOrEqual(table.T, version.LastUpdatedMS, startMS)
	return table.ReadIDs(fmt.Sprint("snapshot-id=", version.CurrentSnapshot().ID))
}

func TestNoCommitHidesAnInlinedRow(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	moveMain := func(loaded *metadata.Table, id int64) tablemeta.Update {
		return loaded.MoveBranch(tablemeta.MainBranch, id)
	}
	// Each case prepares a commit, which is sent after row 3 is inlined.
	for name, c := range map[string]struct {
		prepare  func(table *servertest.Table) (send func())
		expected []int64
	}{
		"none": {func(*servertest.Table) func() { return func() {} }, []int64{1, 2, 3}},
		"property": {func(table *servertest.Table) func() {
			return func() { table.SetProperty("a", "b") }
		}, []int64{1, 2, 3}},
		"large insert": {func(table *servertest.Table) func() {
			return func() { table.Insert(8, 9) }
		}, []int64{1, 2, 3, 8, 9}},
		"expiry": {func(table *servertest.Table) func() {
			table.Insert(8, 9)
			return func() { require.Equal(t, 1, table.Expire("older-than=0s").Snapshots) }
		}, []int64{1, 2, 3, 8, 9}},
		"engine append": {func(table *servertest.Table) func() {
			seen := table.Load()
			added := buildAppend(table, seen, 9)
			return func() {
				sendCommit(table, seen, tablemeta.AddSnapshot(added), moveMain(seen, added.ID)).RequireOK()
			}
		}, []int64{1, 2, 3, 9}},
		"fast-forward": {func(table *servertest.Table) func() {
			seen := table.Load()
			added := buildAppend(table, seen, 9)
			table.Apply(tablemeta.AddSnapshot(added), seen.MoveBranch("audit", added.ID))
			return func() { sendCommit(table, seen, moveMain(seen, added.ID)).RequireOK() }
		}, []int64{1, 2, 3, 9}},
		"retention of main": {func(table *servertest.Table) func() {
			seen := table.Load()
			ref := tablemeta.Ref{Type: tablemeta.Branch, SnapshotID: seen.CurrentSnapshot().ID, MinSnapshotsToKeep: 2}
			return func() { sendCommit(table, seen, tablemeta.SetRef(tablemeta.MainBranch, ref)).RequireOK() }
		}, []int64{1, 2, 3}},
		"rollback": {func(table *servertest.Table) func() {
			target := table.Load().CurrentSnapshot().ID
			table.Insert(8, 9)
			seen := table.Load()
			return func() { sendCommit(table, seen, moveMain(seen, target)).RequireOK() }
		}, []int64{1, 2}},
		"replace": {func(table *servertest.Table) func() {
			return func() { sendCommit(table, table.Load(), tablemeta.RemoveRef(tablemeta.MainBranch)).RequireOK() }
		}, []int64{}},
	} {
		t.Run(name, func(t *testing.T) {
			table := s.WithT(t).CreateInliningTable(name)
			send := c.prepare(table)
			servertest.MarkTime()
			table.Insert(3)
			startMS := servertest.MarkTime()
			send()
			require.Equal(t, name == "none" || name == "expiry", table.Load().Inlined.Rows > 0)
			require.Contains(t, table.ReadIDs(fmt.Sprint("as-of=", startMS)), int64(3))
			require.Contains(t, readAsDuckDB(table, startMS), int64(3))
			require.Equal(t, c.expected, table.ReadIDs(""))
		})
	}
}

func TestInlinedRowWithFutureTimestampIsVisible(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateInliningTable("t", tablemeta.PropInlineMaxStaleness, "1h")
	table.Insert(3)
	for _, statement := range []string{
		`UPDATE relations SET inlined_since = $1`, `UPDATE inlined_batches SET created_ms = $1`,
	} {
		_, err := table.Server.DB.Exec(t.Context(), statement, time.Now().Add(time.Hour).UnixMilli())
		require.NoError(t, err)
	}
	table.Insert(4)
	due, err := table.Server.Tables.ListDueFlushes(t.Context(), time.Now().Add(-time.Minute), 1<<30)
	require.NoError(t, err)
	require.Len(t, due, 1)
	require.Equal(t, []int64{1, 2, 3, 4}, readAsDuckDB(table, servertest.MarkTime()))
}

func TestRowsThatCannotBeFlushedDoNotBlockTheirTable(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateInliningTable("t")
	table.Insert(8, 9)
	table.Insert(3)
	require.NoError(t, os.Remove(table.LocalPath(table.Load().CurrentSnapshot().ManifestList)))
	table.Server = table.Server.Restart()
	table.Server.Do("GET", table.RESTPath, nil).RequireError(503, "inlined-rows")
	exportRows := func(table *servertest.Table) *servertest.Response {
		return table.Get("inlined-rows?format=csv").RequireOK()
	}

	table.SetProperty("a", "b")
	table.SetSchema(`{"id":1,"name":"id","required":false,"type":"long"},
		{"id":2,"name":"v","required":false,"type":"string"},
		{"id":3,"name":"added","required":false,"type":"long"}`)
	table.Insert(4)
	require.Len(t, slices.Collect(strings.Lines(exportRows(table).String())), 3)

	tableUUID := table.Load().UUID
	table.Server.Do("DELETE", table.RESTPath, nil).RequireStatus(http.StatusNoContent)
	table.Server.Do("POST", "/api/v1/dropped-tables/"+tableUUID+"/restore", nil).RequireOK()
	require.EqualValues(t, 2, table.Load().Inlined.Rows)

	lastBatch := exportRows(table).Header.Get("Restcatalog-Last-Batch")
	table.Insert(5)
	table.Server.Do("DELETE", table.Path+"/inlined-rows", nil).RequireError(400, "last-batch")
	require.JSONEq(t, `{"dry-run":true,"rows":2}`, table.Server.Do("DELETE",
		table.Path+"/inlined-rows?dry-run=true&last-batch="+lastBatch, nil).RequireOK().String())
	require.JSONEq(t, `{"dry-run":false,"rows":1}`,
		table.Server.Do("DELETE", table.Path+"/inlined-rows?last-batch=1", nil).RequireOK().String())

	loaded := table.Load()
	sendCommit(table, loaded, loaded.MoveBranch(tablemeta.MainBranch, loaded.Snapshots[0].ID)).RequireOK()
	require.Equal(t, []int64{1, 2, 4, 5}, readAsDuckDB(table, servertest.MarkTime()))
	require.Equal(t, metadata.Backlog{LastSeq: 3}, table.Load().Inlined)
}

func TestRollbackFailsWhenItsFlushFails(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateInliningTable("t")
	table.Insert(8, 9)
	table.Insert(3)
	table.Server.Storage.SetHook(func(_ context.Context, _ storage.Op, path string) error {
		if strings.HasSuffix(path, ".parquet") {
			return os.ErrDeadlineExceeded
		}
		return nil
	})
	loaded := table.Load()
	sendCommit(table, loaded, loaded.MoveBranch(tablemeta.MainBranch, loaded.Snapshots[0].ID)).
		RequireError(503, "flushed first")
	require.Equal(t, loaded.MetadataLocation, table.Load().MetadataLocation)
}
