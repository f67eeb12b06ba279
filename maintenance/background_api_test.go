package maintenance_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/maintenance"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server"
	"github.com/restcatalog/restcatalog/server/servertest"
)

// scheduleAndListQueue runs one scheduler pass on a server that runs no jobs, and returns the queued tables in queue
// order.
func scheduleAndListQueue(s *servertest.Server) (names []string) {
	// A listing refreshes the health of tables that a scheduler pass would skip as recently assessed.
	s.Do("GET", "/api/v1/tables", nil).RequireOK()
	require.NoError(s.T, s.Maintenance.RunPass(s.T.Context()))
	queued, err := s.Jobs.List(s.T.Context(), jobs.Filter{Kind: "maintain", State: jobs.Queued})
	require.NoError(s.T, err)
	for _, job := range queued {
		names = append([]string{job.Table.Name}, names...)
	}
	return names
}

func TestBackgroundWorkRunsInPriorityOrderOnlyWhereEnabled(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	tables := map[string]*servertest.Table{}
	for name, files := range map[string]int64{
		"fine": 2, "bad": servertest.TooManyRuns, "worse": servertest.TooManyRuns + 2, "manual": servertest.TooManyRuns,
		"paused": servertest.TooManyRuns, "reordered": servertest.TooManyRuns,
	} {
		tables[name] = s.CreateTable(name, "id")
		tables[name].InsertOverlapping(files, 2*files)
	}
	tables["manual"].SetProperty(tablemeta.PropMaintenance, "manual")
	tables["paused"].Post("pause?for=1d").RequireOK()
	tables["reordered"].SetProperty(servertest.PropTargetFileSize, "100")
	tables["reordered"].SetSortOrder("v")

	s.Do("POST", "/api/v1/pause", nil).RequireOK()
	require.Empty(t, scheduleAndListQueue(s))
	require.NotZero(t, tables["bad"].GetHealth().Maintenance.PausedUntilMS)
	s.Do("POST", "/api/v1/resume", nil).RequireOK()
	require.Equal(t, []string{"worse", "bad"}, scheduleAndListQueue(s))
	tables["paused"].Post("resume").RequireOK()
	require.Equal(t, []string{"worse", "bad", "paused"}, scheduleAndListQueue(s))

	// The queue survives a restart.
	s.RestartWithMaintenance(tables["bad"], tables["worse"], tables["paused"])
	for _, name := range []string{"worse", "bad", "paused"} {
		health := tables[name].WaitForHealth(func(h maintenance.Health) bool { return h.Maintenance.LastRunMS > 0 })
		require.Equal(t, []int{1, 1}, []int{health.Files, health.Depth})
	}
}

func TestBackgroundExpiryAndCleanupRemoveOnlyEligibleData(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	expiring := s.CreateTable("expiring", "id", "history.expire.max-snapshot-age-ms", "1")
	plain := s.CreateTable(servertest.LeaseLikeName, "id", tablemeta.PropPreviousVersionsMax, "1")
	expiring.InsertOverlapping(3, 6)
	plain.InsertOverlapping(3, 6)
	userFile := plain.WriteOrphan("notes.txt")
	plain.BackdateFiles(servertest.PastCleanupAge)
	moved := s.CreateTable("moved", "id", tablemeta.PropPreviousVersionsMax, "1")
	moved.Apply(tablemeta.SetLocation(moved.Load().Location + "-chosen"))
	moved.InsertOverlapping(3, 6)
	previousTableFile := moved.WriteOrphan("metadata/v1.metadata.json")
	moved.BackdateFiles(servertest.PastCleanupAge)
	s.RestartWithMaintenance(expiring, plain, moved)
	moved.WaitForHealth(func(h maintenance.Health) bool { return h.Maintenance.LastRunMS > 0 })
	require.FileExists(t, previousTableFile)
	expiring.WaitForHealth(func(h maintenance.Health) bool { return h.Snapshots == 1 })
	require.Equal(t, 3, plain.WaitForHealth(func(h maintenance.Health) bool {
		return h.Maintenance.LastRunMS > 0
	}).Snapshots)
	require.Len(t, plain.FindFiles("*.metadata.json"), 2)
	require.FileExists(t, userFile)
}

func TestBackgroundWorkBacksOff(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	table := s.CreateTable("t", "id")
	table.InsertOverlapping(servertest.TooManyRuns, 2*servertest.TooManyRuns)
	staleHead := table.Load().CurrentSnapshot().ID
	table.Post("pause").RequireOK()
	s = s.RestartWithMaintenance(table)
	s.Storage.SetHook(func(_ context.Context, op storage.Op, path string) error {
		if op == storage.OpCreate && strings.HasSuffix(path, ".parquet") {
			return fault.New(fault.Unavailable, "the disk is full")
		}
		return nil
	})
	table.Post("resume").RequireOK()
	health := table.WaitForHealth(func(h maintenance.Health) bool { return h.Maintenance.BackoffUntilMS > 0 })
	require.Contains(t, health.Maintenance.BackoffReason, "the disk is full")

	s.Storage.SetHook(nil)
	table.Post("resume").RequireOK()
	table.WaitForHealth(func(h maintenance.Health) bool { return h.Files == 1 && h.Maintenance.BackoffReason == "" })
	s.Do("POST", table.RESTPath, map[string]any{
		"requirements": []any{
			map[string]any{"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": staleHead},
		}, "updates": []any{},
	}).RequireError(409)
	require.Contains(t, table.GetHealth().Maintenance.BackoffReason, "409")
}

func TestBackgroundWorkBacksOffAfterNoProgress(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	unreadable := s.CreateTable("unreadable", "")
	unimprovable := s.CreateTable("unimprovable", "id", servertest.PropMaxGroupBytes, "1")
	for i := range int64(servertest.TooManyRuns + 1) {
		unreadable.AddEngineFile(func(f *manifest.File) { f.Path = "/elsewhere" + unreadable.LocalPath(f.Path) }, i)
		unimprovable.Insert(servertest.Range(1<<40+i*3000, 1<<40+(i+1)*3000, 1)...)
	}
	// Each file is small, but each group has two files and is rewritten into two files.
	var largest int64
	for _, task := range unimprovable.PlanTasks(unimprovable.Load()) {
		largest = max(largest, task.File.FileSizeBytes)
	}
	unimprovable.SetProperty(servertest.PropTargetFileSize, largest*4/3+8)
	s.RestartWithMaintenance(unreadable, unimprovable)
	for _, table := range []*servertest.Table{unreadable, unimprovable} {
		health := table.WaitForHealth(func(h maintenance.Health) bool { return h.Maintenance.BackoffUntilMS > 0 })
		require.Contains(t, health.Maintenance.BackoffReason, "could not read or improve")
		require.Equal(t, servertest.TooManyRuns+1, health.Files)
	}
}

func TestPausePreventsRunningCompactionFromCommitting(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	table := s.CreateTable("t", "id")
	table.InsertOverlapping(servertest.TooManyRuns, 2*servertest.TooManyRuns)
	table.Post("pause").RequireOK()
	s = s.RestartWithMaintenance(table)
	table.RunDuringRequest(func() *servertest.Response {
		table.Post("resume")
		for t.Context().Err() == nil {
			succeeded, _ := s.Jobs.List(t.Context(), jobs.Filter{Kind: "maintain", State: jobs.Succeeded})
			if len(succeeded) > 0 {
				break
			}
			time.Sleep(20 * time.Millisecond)
		}
		return nil
	}, func() { table.Post("pause").RequireOK() })
	require.Equal(t, servertest.TooManyRuns, table.GetHealth().Files)
	require.Len(t, table.FindFiles("*.parquet"), servertest.TooManyRuns)
}

func TestBackgroundConversionRunsDuringWritesAndRespectsPause(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	active := s.CreateTable("t", "id")
	paused := s.CreateTable("paused", "id")
	manual := s.CreateTable("manual", "id", tablemeta.PropMaintenance, "manual")
	paused.Post("pause").RequireOK()
	for _, table := range []*servertest.Table{paused, manual, active} {
		table.Insert(servertest.Range(0, 5000, 1)...)
		table.DeleteByEquality(0)
	}
	s = s.RestartWithMaintenance(active, paused, manual)
	dataFiles, nextID := active.ListDataFiles(), int64(1)
	countConversions := func() (count int) {
		for _, added := range active.Load().Snapshots {
			if added.Summary[snapshot.ConvertedDeletesKey] != "" {
				count++
			}
		}
		return count
	}
	for ; countConversions() < 3; nextID++ {
		require.Less(t, nextID, int64(450), "no conversion committed while the writer was running")
		active.DeleteByEquality(nextID)
		time.Sleep(150 * time.Millisecond)
	}
	waitUntilConverted := func(table *servertest.Table) {
		servertest.WaitUntil(t, func() bool {
			return table.CountDeleteFiles(manifest.EqualityDeletes) == 0
		})
	}
	waitUntilConverted(active)
	require.Equal(t, servertest.Range(nextID, 5000, 1), active.ReadIDs(""))
	require.Equal(t, dataFiles, active.ListDataFiles())

	conversions, err := s.Jobs.List(t.Context(), jobs.Filter{Kind: "convert-deletes"})
	require.NoError(t, err)
	require.NotEmpty(t, conversions)
	for _, job := range conversions {
		require.Equal(t, active.ID, job.Table)
	}
	paused.Post("resume").RequireOK()
	waitUntilConverted(paused)
	require.Equal(t, 1, manual.CountDeleteFiles(manifest.EqualityDeletes))
}

func TestBackgroundExpiryRunsWhileFlushAndCompactionFail(t *testing.T) {
	t.Parallel()
	s := servertest.New(t, func(o *server.Options) {
		o.NoMaintenance, o.MaintenanceInterval = false, 50*time.Millisecond
	})
	table := s.CreateInliningTable("t", tablemeta.PropMaintenance, "manual")
	for id := range int64(14) {
		table.Insert(10+id, 100+id)
	}
	table.Insert(3)
	s.Storage.SetHook(func(_ context.Context, _ storage.Op, path string) error {
		if strings.HasSuffix(path, ".parquet") || strings.HasSuffix(path, ".avro") {
			return errors.New("injected")
		}
		return nil
	})
	table.Server.Do("PATCH", table.Path+"/properties", map[string]any{
		tablemeta.PropMaintenance: "auto", tablemeta.PropMaxSnapshotAge: "1",
	}).RequireOK()
	servertest.WaitUntil(t, func() bool { return len(table.Load().Snapshots) == 1 })
	s.Storage.SetHook(nil)
	require.Len(t, table.ReadIDs(""), 31)
}
