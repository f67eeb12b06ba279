package maintenance_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/maintenance"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server/servertest"
)

// runBackgroundJob runs one background job on the table, and returns its result.
func runBackgroundJob(table *servertest.Table) (result maintenance.BackgroundResult) {
	table.T.Helper()
	job, err := table.Server.Jobs.Run(table.T.Context(), jobs.Request{
		Kind: "maintain", Table: table.ID, TableUUID: table.Load().UUID,
	})
	require.NoError(table.T, err)
	require.NoError(table.T, job.DecodeResult(&result))
	return result
}

func reportScan(table *servertest.Table, client *servertest.Server, snapshotID int64, columns ...string) {
	client.Do("POST", table.RESTPath+"/metrics", map[string]any{
		"report-type": "scan-report", "snapshot-id": snapshotID, "projected-field-names": columns,
		"metadata": map[string]string{"app-id": "app"},
	}).RequireStatus(204)
}

// buildSnapshot returns an engine's snapshot on the head of main that changes no file.
func buildSnapshot(table *servertest.Table, summary map[string]string) *snapshot.Result {
	loaded := table.Load()
	builder := snapshot.Builder{
		FS: loaded.FS, Manifests: table.Server.Manifests, Metadata: loaded.Metadata, Summary: summary,
	}
	result, err := builder.RowDelta(table.T.Context(), []manifest.File{})
	require.NoError(table.T, err)
	return result
}

func commitStatement(table *servertest.Table, application string) {
	updates := buildSnapshot(table, map[string]string{"spark.app.id": application}).Updates
	table.Server.Do("POST", table.RESTPath, metadata.Change{
		Ident: table.ID, Requirements: []tablemeta.Requirement{}, Updates: updates,
	}).RequireOK()
}

func newCompactableTable(s *servertest.Server, name string) *servertest.Table {
	table := s.CreateTable(name, "id")
	table.InsertOverlapping(servertest.TooManyRuns, 2*servertest.TooManyRuns)
	return table
}

func TestCompactionYieldsToStatementUntilItCommits(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for name, beginStatement := range map[string]func(table *servertest.Table, snapshotID int64){
		"report": func(table *servertest.Table, snapshotID int64) {
			reportScan(table, s, snapshotID, "id", "v", "_file")
		},
		"plan": func(table *servertest.Table, snapshotID int64) {
			s.Do("POST", table.RESTPath+"/plan", map[string]any{
				"snapshot-id": snapshotID, "select": []string{"id", "_file", "_pos"},
			}).RequireOK()
		},
	} {
		table := newCompactableTable(s, name)
		scanned := table.Load().CurrentSnapshot().ID
		beginStatement(table, scanned)
		beginStatement(table, scanned)
		require.Contains(t, table.GetHealth().Maintenance.WaitingFor, "statement")

		table.InsertOverlapping(servertest.TooManyRuns, 2*servertest.TooManyRuns)
		runBackgroundJob(table)
		require.Equal(t, servertest.TooManyRuns+1, table.GetHealth().Files,
			"only the files added since the scan are merged")
		table.Expire("older-than=0s")
		require.NotNil(t, table.Load().SnapshotByID(scanned))

		commitStatement(table, "app")
		reportScan(table, s, scanned, "_file", "_pos") // reports are asynchronous, and may follow the commit
		require.Empty(t, table.GetHealth().Maintenance.WaitingFor)
		runBackgroundJob(table)
		require.Less(t, table.GetHealth().Files, servertest.TooManyRuns)
	}
}

func TestOnlyWritersRowLevelScansDelayCompaction(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	table := newCompactableTable(s, "t")
	scanned := table.Load().CurrentSnapshot().ID
	reportScan(table, s, scanned, "id", "v")
	reportScan(table, s, scanned, "id", "_file")
	reportScan(table, s, scanned+1, "_file", "_pos")
	table.Server = s.EnableAuth()
	reportScan(table, table.Server.CreateClient("reader", servertest.NewGrant(auth.Read, "t", "db")), scanned, "_file",
		"_pos")
	require.Empty(t, table.GetHealth().Maintenance.WaitingFor)

	reportScan(table, table.Server, scanned, "_file", "_pos")
	commitStatement(table, "another application")
	require.NotEmpty(t, table.GetHealth().Maintenance.WaitingFor)
}

func TestScanReportRevertsEarlierCompaction(t *testing.T) {
	t.Parallel()
	table := newCompactableTable(servertest.New(t), "t")
	scanned := table.Load().CurrentSnapshot().ID
	table.Insert(1000)
	expected := table.ReadSortedLines("")
	runBackgroundJob(table)
	require.Equal(t, 1, table.GetHealth().Files)
	compacted := table.Load().CurrentSnapshot().ID

	reportScan(table, table.Server, scanned, "_file", "_pos")
	require.Equal(t, servertest.TooManyRuns+1, table.GetHealth().Files)
	require.Equal(t, expected, table.ReadSortedLines(""))
	require.Equal(t, expected, table.ReadSortedLines(fmt.Sprint("snapshot-id=", compacted)))
	reverted := table.Load().MetadataLocation
	reportScan(table, table.Server, scanned, "_file", "_pos")
	require.Equal(t, reverted, table.Load().MetadataLocation)

	commitStatement(table, "app")
	table.Expire("older-than=0s")
	table.Cleanup("older-than=0s&force=true")
	require.Len(t, table.FindFiles("*.parquet"), servertest.TooManyRuns+1)
	require.Equal(t, expected, table.ReadSortedLines(""))
}

func TestRunningCompactionYields(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for name, interrupt := range map[string]func(table *servertest.Table, head int64){
		"statement": func(table *servertest.Table, head int64) { reportScan(table, s, head, "_file", "_pos") },
		"branch":    func(table *servertest.Table, head int64) { table.Apply(table.Load().MoveBranch("audit", head)) },
	} {
		table := newCompactableTable(s, name)
		head := table.Load().CurrentSnapshot().ID
		table.RunDuringRequest(func() *servertest.Response {
			runBackgroundJob(table)
			return nil
		}, func() { interrupt(table, head) })
		require.Equal(t, head, table.Load().CurrentSnapshot().ID, name)
		require.Len(t, table.FindFiles("*.parquet"), servertest.TooManyRuns, name)
		require.Zero(t, table.GetHealth().Maintenance.BackoffUntilMS, name)
	}
}

func TestCompactionThatLosesToEngineDoesNotBackOff(t *testing.T) {
	t.Parallel()
	table := newCompactableTable(servertest.New(t), "t")
	firstID := table.Load().Snapshots[0].ID
	var result maintenance.BackgroundResult
	table.RunDuringRequest(func() *servertest.Response {
		result = runBackgroundJob(table)
		return nil
	}, func() { table.Apply(table.Load().MoveBranch(tablemeta.MainBranch, firstID)) })
	require.Contains(t, result.Skipped, "the table changed")
	require.Zero(t, table.GetHealth().Maintenance.BackoffUntilMS)
}

func TestOverlappingStatementsCannotDelayCompactionForever(t *testing.T) {
	t.Parallel()
	table := newCompactableTable(servertest.New(t), "t")
	table.SetProperty(tablemeta.PropCompactionMaxWait, "500ms")
	scanned := table.Load().CurrentSnapshot().ID
	for deadline := time.Now().Add(time.Minute); table.GetHealth().Files > 1; time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline))
		reportScan(table, table.Server, scanned, "_file", "_pos")
		runBackgroundJob(table)
	}
}

func TestConsecutiveStatementsLeaveTimeForCompaction(t *testing.T) {
	t.Parallel()
	table := newCompactableTable(servertest.New(t), "t")
	service := table.Server.Maintenance
	service.Interval, service.NoBackgroundWork = 0, false
	for _, expectedFileCount := range []int{servertest.TooManyRuns, 1} {
		reportScan(table, table.Server, table.Load().CurrentSnapshot().ID, "_file", "_pos")
		change := metadata.Change{
			Ident: table.ID, Updates: buildSnapshot(table, map[string]string{"spark.app.id": "app"}).Updates,
		}
		committed, err := table.Server.Tables.Commit(t.Context(), change)
		require.NoError(t, err)
		require.Len(t, table.PlanTasks(service.EndStatement(t.Context(), change, committed)), expectedFileCount)
	}
}

func TestCompactionWaitsForUnpublishedWork(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	writeBranch := func(table *servertest.Table) int64 {
		written := buildSnapshot(table, nil).Snapshot
		table.Apply(tablemeta.AddSnapshot(written), table.Load().MoveBranch("audit", written.ID))
		return written.ID
	}
	stage := func(table *servertest.Table) int64 {
		staged := buildSnapshot(table, map[string]string{"wap.id": "audit"}).Snapshot
		table.Apply(tablemeta.AddSnapshot(staged))
		return staged.ID
	}
	publish := func(table *servertest.Table, id int64) {
		table.Apply(table.Load().MoveBranch(tablemeta.MainBranch, id))
	}
	for name, c := range map[string]struct {
		begin func(*servertest.Table) int64
		end   func(*servertest.Table, int64)
	}{
		"fast_forwarded": {writeBranch, publish},
		"dropped": {writeBranch, func(table *servertest.Table, _ int64) {
			table.Apply(tablemeta.RemoveRef("audit"))
		}},
		"diverged": {writeBranch, func(table *servertest.Table, _ int64) { table.Insert(1000) }},
		"timed_out": {writeBranch, func(table *servertest.Table, _ int64) {
			table.SetProperty(tablemeta.PropCompactionMaxWait, "1ms")
		}},
		"cherry_picked": {stage, publish},
	} {
		table := newCompactableTable(s, name)
		head := table.Load().CurrentSnapshot().ID
		id := c.begin(table)
		runBackgroundJob(table)
		require.Equal(t, head, table.Load().CurrentSnapshot().ID, name)
		status := table.GetHealth().Maintenance
		require.Contains(t, status.WaitingFor, `"audit"`, name)
		require.Equal(t, table.Load().SnapshotByID(id).TimestampMS+(2*time.Hour).Milliseconds(), status.WaitingUntilMS,
			name)

		time.Sleep(2 * time.Millisecond) // Timestamps have millisecond resolution.
		c.end(table, id)
		runBackgroundJob(table)
		require.Equal(t, 1, table.GetHealth().Files, name)
	}
}
