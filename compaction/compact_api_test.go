package compaction_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/compaction"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func TestCompactionReachesDepthOne(t *testing.T) {
	t.Parallel()
	for name, properties := range map[string][]string{
		"version 1":      {"format-version", "1"},
		"version 3":      {"format-version", "3"},
		"several rounds": {servertest.PropMaxGroupBytes, "130000"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			table := servertest.New(t).CreateTable("t", "id", properties...)
			table.InsertOverlapping(6, 30_000)
			table.SetProperty(servertest.PropTargetFileSize, "32768")
			before, location := table.ReadSortedLines(""), table.Load().MetadataLocation
			require.Equal(t, 6, table.GetHealth().Depth)
			require.Equal(t, 6, table.Compact("dry-run=true").RewrittenFiles)
			require.Equal(t, location, table.Load().MetadataLocation)

			result := table.Compact("")
			require.Equal(t, []int{6, 1}, []int{result.DepthBefore, result.Depth})
			require.Equal(t, name == "several rounds", result.Commits > 2)
			require.Equal(t, before, table.ReadSortedLines(""))
			health := table.GetHealth()
			require.InDelta(t, 32768, health.Bytes/int64(health.Files), 8192)
			require.Equal(t, 1, health.Manifests)
			table.RequireCompacted()

			table.Insert(15_000)
			require.LessOrEqual(t, table.Compact("").RewrittenFiles, 4,
				"a late row causes only adjacent files to be rewritten")
			table.Server = table.Server.Restart()
			table.RequireCompacted()
		})
	}
}

func TestCompactionIgnoresConcurrentAppends(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", servertest.PropMaxGroupBytes, "1")
	table.InsertOverlapping(4, 8)
	table.RunDuringPost("compact", func() { table.Insert(-1, 8) }).RequireOK()
	require.Equal(t, 2, table.GetHealth().Files)
	require.Equal(t, servertest.Range(-1, 9, 1), table.ReadIDs(""))
}

func TestCompactionSupportsEveryKindOfSortOrder(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for name, order := range map[string]string{
		"desc": "v DESC NULLS LAST", "expression": "lower(v), id", "zorder": "zorder(id, v)",
		"bucket": "bucket(4, id), v", "none": "",
	} {
		table := s.CreateTable(name, "id")
		table.InsertOverlapping(3, 6000)
		table.SetSortOrder(order)
		if order != "" {
			require.Equal(t, 3, table.GetHealth().UnsortedFiles, name)
		}
		before := table.ReadSortedLines("")
		table.SetProperty(servertest.PropTargetFileSize, map[bool]string{true: "1000000", false: "16384"}[order == ""])
		require.Equal(t, 3, table.Compact("").RewrittenFiles, name)
		health := table.GetHealth()
		require.Equal(t, []int{1, 0}, []int{health.Depth, health.UnsortedFiles}, name)
		require.Equal(t, order == "", health.Files == 1, name)
		require.Equal(t, before, table.ReadSortedLines(""), name)
		require.Zero(t, table.Compact("").Commits, name)
	}
}

func TestCompactionIsRestrictedByFilter(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id")
	table.PartitionBy(iceberg.TruncateTransform{Width: 100})
	table.InsertOverlapping(2, 300)
	require.Equal(t, 2, table.Compact("where="+url.QueryEscape("id >= 200")).RewrittenFiles)
	require.Equal(t, 5, table.GetHealth().Files)
	table.Post("compact?where=nope=1").RequireError(400, "nope")
	table.Post("compact?dryrun=true").RequireError(400, "dryrun")
	table.Server.Do("POST", table.Path+"/compact", `{"dry-run": true}`).RequireError(400, "no body")
	require.Equal(t, 4, table.Compact("").RewrittenFiles)
}

func TestCompactionDetectsIncorrectSortOrderID(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for name, hasServerFile := range map[string]bool{"merged": true, "alone": false} {
		table := s.CreateTable(name, "id")
		expected := servertest.Range(0, 10_000, 2)
		if hasServerFile {
			table.Insert(servertest.Range(9999, 0, -2)...)
			expected = servertest.Range(0, 10_000, 1)
		}
		table.AddEngineFile(func(f *manifest.File) { f.SortOrderID = new(1) }, servertest.Range(9998, -1, -2)...)
		require.NotZero(t, table.Compact("").RewrittenFiles)
		require.Equal(t, expected, table.ReadIDs(""))
		table.RequireCompacted()
	}
}

func TestCompactionDoesNotRewriteSortedEngineFiles(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", servertest.PropTargetFileSize, "200")
	for _, first := range []int64{0, 100, 200} {
		table.AddEngineFile(func(f *manifest.File) { f.SortOrderID = new(1) }, servertest.Range(first, first+100, 1)...)
	}
	require.Zero(t, table.Compact("").RewrittenFiles)
	table.RequireCompacted()
	table.AddEngineFile(nil, 150, 120)
	require.Equal(t, 2, table.Compact("").RewrittenFiles)
}

func TestCompactionKeepsALaterEqualityDelete(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id")
	table.Insert(1, 3)
	table.Insert(2)
	start := table.Load().CurrentSnapshot().SequenceNumber
	var result compaction.Result
	table.RunDuringPost("compact", func() {
		table.DeleteByEquality(2)
		table.Insert(4)
	}).RequireOK().Decode(&result)
	require.Equal(t, []int64{1, 3, 4}, table.ReadIDs(""))
	require.Equal(t, []int{2, 0}, []int{result.RewrittenFiles, result.RemovedDeleteFiles})
	for _, task := range table.PlanTasks(table.Load()) {
		require.Equal(t, task.File.RecordCount == 3, task.File.SequenceNumber == start && len(task.Deletes) == 1)
	}
	require.Equal(t, 1, table.Compact("").RemovedDeleteFiles)
	require.Equal(t, []int64{1, 3, 4}, table.ReadIDs(""))
	table.RequireCompacted()
}

// The rows of an upgraded table have sequence number 0, which the output files must store explicitly and not inherit.
func TestCompactionAfterUpgradeKeepsLaterEqualityDelete(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for _, version := range []int{2, 3} {
		table := s.CreateTable(fmt.Sprint("v", version), "id", "format-version", "1")
		table.InsertOverlapping(2, 4)
		table.Apply(tablemeta.UpgradeFormatVersion(version))
		table.RunDuringPost("compact", func() { table.DeleteByEquality(2) }).RequireOK()
		require.Equal(t, 1, table.GetHealth().Files)
		require.Equal(t, []int64{0, 1, 3}, table.ReadIDs(""))
	}
}

func TestCompactionRejectsNullInRequiredColumn(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id")
	for _, row := range []string{`[{"id":1}]`, `[{"id":2,"v":"x"}]`} {
		table.Server.Do("POST", table.Path+"/rows", row).RequireOK()
	}
	const columns = `{"id":1,"name":"id","type":"long","required":false},
		{"id":2,"name":"v","type":"string","required":%t}`
	before := table.ReadSortedLines("")
	table.SetSchema(fmt.Sprintf(columns, true))
	table.Post("compact").RequireError(422, "required")
	table.SetSchema(fmt.Sprintf(columns, false))
	require.Equal(t, before, table.ReadSortedLines(""))
}

func TestCompactionNeverUndoesAConcurrentChange(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for name, c := range map[string]struct {
		version    string
		prepare    func(*servertest.Table)
		concurrent func(*servertest.Table)
		expected   []int64
	}{
		"positions": {"2", nil, func(table *servertest.Table) { table.DeleteByPosition(1) }, []int64{0, 2, 3}},
		"vector":    {"3", nil, func(table *servertest.Table) { table.DeleteByPosition(1, 2) }, []int64{0, 3}},
		"rollback": {"2", func(table *servertest.Table) { table.DeleteByPosition(1) }, func(table *servertest.Table) {
			table.Apply(table.Load().MoveBranch("main", *table.Load().CurrentSnapshot().ParentID))
		}, []int64{0, 1, 2, 3}},
		"expiry and cleanup": {"2", nil, func(table *servertest.Table) {
			table.Insert(4)
			table.Insert(5)
			table.Expire("older-than=0s")
			table.Cleanup("older-than=0s&force=true")
		}, servertest.Range(0, 6, 1)},
		"upgrade": {"2", nil, func(table *servertest.Table) {
			table.Apply(tablemeta.UpgradeFormatVersion(3))
			table.Insert(4)
		}, servertest.Range(0, 5, 1)},
	} {
		table := s.CreateTable(name, "id", "format-version", c.version)
		table.InsertOverlapping(2, 4)
		if c.prepare != nil {
			c.prepare(table)
		}
		table.RunDuringPost("compact", func() { c.concurrent(table) }).RequireOK()
		require.Equal(t, c.expected, table.ReadIDs(""), name)
		require.Equal(t, 1, table.GetHealth().Depth, name)
		require.Zero(t, table.GetHealth().DeleteFiles, name)
	}
}

func TestConcurrentExpiryDoesNotConflictWithCompaction(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id")
	table.InsertOverlapping(2, 4)
	insertAndExpire := func(id int64) {
		table.Insert(id)
		table.Expire("older-than=0s")
	}
	var leased atomic.Bool
	table.Server.DB.SetHook(func(_ context.Context, call db.Call) error {
		if strings.HasPrefix(call.SQL, "INSERT INTO leases") && leased.CompareAndSwap(false, true) {
			insertAndExpire(4) // just before the lease pins the snapshot
		}
		return nil
	})
	table.RunDuringPost("compact", func() { insertAndExpire(5) }).RequireOK()
	require.Equal(t, servertest.Range(0, 6, 1), table.ReadIDs(""))
	require.Contains(t, table.Server.Do("GET", "/metrics", nil).String(), "restcatalog_compaction_conflicts_total 0\n")
}

func TestCompactionKeepsADeleteFileThatAnotherFileNeeds(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for name, deleted := range map[string][]int64{"some": {1, 100}, "all": {1, 2, 3, 100}} {
		table := s.CreateTable(name, "id")
		table.Insert(1, 3)
		table.Insert(2)
		table.Insert(100, 101)
		table.DeleteByPosition(deleted...)
		expected := table.ReadIDs("")
		result := table.Compact("where=" + url.QueryEscape("id < 100"))
		require.Equal(t, []int{2, 0}, []int{result.RewrittenFiles, result.RemovedDeleteFiles})
		require.Equal(t, name == "all", result.AddedFiles == 0)
		require.Equal(t, expected, table.ReadIDs(""))
		require.EqualValues(t, 1, table.GetHealth().DeleteFiles)
		require.Zero(t, table.Compact("where="+url.QueryEscape("id < 100")).Commits)

		require.Equal(t, 1, table.Compact("").RemovedDeleteFiles)
		require.Equal(t, expected, table.ReadIDs(""))
		table.RequireCompacted()
	}
}

func TestCompactionRewritesWholeFiles(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", "write.parquet.row-group-size-bytes", "20000")
	table.Insert(servertest.Range(0, 20_000, 1)...)
	size := table.GetHealth().Bytes
	for _, c := range []struct{ elevenths, rewritten int }{{10, 0}, {2, 1}} {
		table.SetProperty(servertest.PropTargetFileSize, fmt.Sprint(size*int64(c.elevenths)/11))
		require.Equal(t, c.rewritten, table.Compact("").RewrittenFiles)
		require.Equal(t, servertest.Range(0, 20_000, 1), table.ReadIDs(""))
		table.RequireCompacted()
	}
}

func TestCompactionResolvesColumnsByID(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "", "format-version", "3")
	table.SetSchema(`{"id":1,"name":"id","type":"long","required":false},
		{"id":3,"name":"a","type":"string","required":false},
		{"id":4,"name":"b","type":"string","required":false}`)
	table.Server.Do("POST", table.Path+"/rows", `[{"id":1,"a":"x","b":"y"}]`).RequireOK()
	table.SetSchema(`{"id":1,"name":"id","type":"long","required":false},
		{"id":3,"name":"b","type":"string","required":false},
		{"id":4,"name":"a","type":"string","required":false},
		{"id":5,"name":"c","type":"string","required":false,"initial-default":"z","write-default":"w"}`)
	table.Server.Do("POST", table.Path+"/rows", `[{"id":2,"c":null}]`).RequireOK()
	for _, rewritten := range []int{2, 0} {
		require.JSONEq(t, `{"id":1,"b":"x","a":"y","c":"z"}`,
			strings.Join(table.ReadSortedLines("where="+url.QueryEscape("c = 'z'")), ""))
		require.Equal(t, []int64{2}, table.ReadIDs("where="+url.QueryEscape("c IS NULL")))
		require.Equal(t, rewritten, table.Compact("").RewrittenFiles)
	}
}

func TestCompactionKeepsRowLineage(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", "format-version", "3")
	table.AddEngineFile(nil, 3, 1, 2)
	table.DeleteByPosition(1)
	require.Equal(t, 1, table.Compact("").RemovedDeleteFiles)
	require.Equal(t, map[int64][2]int64{3: {0, 1}, 2: {2, 1}}, table.ReadLineage())
	table.Insert(0, 5)
	before := table.ReadLineage()
	require.Equal(t, 2, table.Compact("").RewrittenFiles)
	require.Equal(t, before, table.ReadLineage())
}

func TestCompactionMovesRowsToTheCurrentSpec(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id")
	table.InsertOverlapping(2, 200)
	table.PartitionBy(iceberg.TruncateTransform{Width: 100})
	table.Insert(50, 250)
	expected := table.ReadIDs("")
	table.Compact("")
	require.Equal(t, expected, table.ReadIDs(""))
	health := table.GetHealth()
	require.Equal(t, []int{3, 3}, []int{health.Files, health.Partitions})
	table.RequireCompacted()
}

func TestCompactionReportsWhatItCannotRewrite(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for reason, change := range map[string]func(*manifest.File){
		"ORC":       func(f *manifest.File) { f.Format = "ORC" },
		"encrypted": func(f *manifest.File) { f.KeyMetadata = []byte("key") },
	} {
		table := s.CreateTable(reason, "id")
		table.InsertOverlapping(2, 4)
		unsupported := table.AddEngineFile(change, 9)
		result := table.Compact("")
		require.Equal(t, []int{2, 1}, []int{result.RewrittenFiles, result.SkippedFiles})
		require.Equal(t, unsupported.Path, result.Skipped[0].Path)
		require.Contains(t, result.Skipped[0].Reason, reason)
	}
	table := s.CreateTable("variant", "id", "format-version", "3")
	table.InsertOverlapping(2, 4)
	table.SetSchema(`{"id":1,"name":"id","type":"long","required":false},
		{"id":3,"name":"x","type":"variant","required":false}`)
	result := table.Compact("dry-run=true")
	require.Equal(t, []int{0, 2}, []int{result.RewrittenFiles, result.SkippedFiles})
	require.Contains(t, result.Skipped[0].Reason, "variant")
}

func TestCompactionSkipsCorruptFile(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for name, damage := range map[string]func(*servertest.Table, *manifest.File){
		"missing": func(table *servertest.Table, f *manifest.File) {
			require.NoError(t, os.Remove(table.LocalPath(f.Path)))
		},
		"zeroed": func(table *servertest.Table, f *manifest.File) {
			require.NoError(t, os.WriteFile(table.LocalPath(f.Path), make([]byte, f.FileSizeBytes), 0o600))
		},
		"wrong count": func(_ *servertest.Table, f *manifest.File) { f.RecordCount++ },
	} {
		table := s.CreateTable(name, "id")
		table.InsertOverlapping(2, 4)
		corrupt := table.AddEngineFile(func(f *manifest.File) { damage(table, f) }, 9)
		table.Post("compact").RequireError(422, corrupt.Path)
		require.Equal(t, 2, table.GetHealth().Files, name)
	}
}

// A job that is retried, as after a crash, finds the snapshot that it committed.
func TestRetriedCompactionJobCommitsOnce(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id")
	table.InsertOverlapping(2, 4)
	c := table.Server
	compactor := compaction.New(compaction.Config{
		DB: c.DB, Catalog: c.Tables, Manifests: c.Manifests, Leases: c.Leases, Planner: c.Planner, Scanner: c.Scanner,
		Budget: c.Memory,
	})
	for range 2 {
		result, err := compactor.Compact(t.Context(), table.Load(), compaction.Options{ID: "job"})
		require.NoError(t, err)
		require.Equal(t, []int{1, 2, 3}, []int{result.Commits, result.RewrittenFiles, len(table.Load().Snapshots)})
	}
	require.Equal(t, servertest.Range(0, 4, 1), table.ReadIDs(""))
}

func TestCompactionSurvivesAFailureAtEveryStep(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id")
	table.InsertOverlapping(2, 6)
	table.DeleteByPosition(5)
	start := table.Load().CurrentSnapshot().ID
	for failAt := int64(1); ; failAt++ {
		var steps atomic.Int64
		step := func() error {
			if steps.Add(1) == failAt {
				return fault.New(fault.Unavailable, "%w", errors.ErrUnsupported)
			}
			return nil
		}
		table.Server.Storage.SetHook(func(context.Context, storage.Op, string) error { return step() })
		table.Server.DB.SetHook(func(_ context.Context, call db.Call) error {
			if strings.Contains(call.SQL, "jobs") || call.SQL == "BEGIN" || call.SQL == "COMMIT" {
				return nil // The job queue has its own tests for failures of its statements.
			}
			return step()
		})
		response := table.Post("compact")
		table.Server.Storage.SetHook(nil)
		table.Server.DB.SetHook(nil)
		require.Contains(t, []int{200, 500, 503}, response.Status, "step %d: %s", failAt, response)
		require.NotContains(t, response.String(), "InternalServerError", "step %d", failAt)
		require.Equal(t, servertest.Range(0, 5, 1), table.ReadIDs(""), "step %d", failAt)
		if steps.Load() < failAt {
			require.Greater(t, failAt, int64(10))
			return
		}
		table.Apply(table.Load().MoveBranch("main", start))
	}
}

func TestCancelQueuedCompactionJob(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id")
	table.InsertOverlapping(2, 4)
	var job jobs.Job
	table.Post("compact?wait=false").RequireStatus(202).Decode(&job)
	table.Server.Do("POST", "/api/v1/jobs/"+job.ID+"/cancel", nil).RequireOK().Decode(&job)
	require.Equal(t, jobs.Cancelled, job.State)
	require.Equal(t, 2, table.GetHealth().Files)
}

func TestCancelledCompactionLeavesNoFiles(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id")
	table.InsertOverlapping(2, 4)
	before := table.FindFiles("*")
	table.RunDuringPost("compact", func() {
		running, err := table.Server.Jobs.List(t.Context(), jobs.Filter{State: jobs.Running})
		require.NoError(t, err)
		require.Len(t, running, 1)
		table.Server.Do("POST", "/api/v1/jobs/"+running[0].ID+"/cancel", nil).RequireOK()
	}).RequireError(409, "cancelled")
	require.Equal(t, before, table.FindFiles("*"))
}

func TestFileListedUnderTwoSpecsDoesNotChangePartitionOfOtherRows(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for _, order := range []string{"", "id"} {
		table := s.CreateTable("t"+order, order)
		duplicate := table.AddEngineFile(nil, 1)
		table.AddEngineFile(nil, 2, 3)
		table.PartitionBy(iceberg.IdentityTransform{})
		duplicate.SpecID = table.Load().DefaultSpecID
		duplicate.Partition = [][]byte{scalar.ToBytes(iceberg.Int64Literal(1))}
		table.CommitFiles(func(*metadata.Table) []manifest.File { return []manifest.File{duplicate} })
		table.Compact("")
		require.Equal(t, []int64{1, 1, 2, 3}, table.ReadIDs(""))
		require.Equal(t, []int64{2}, table.ReadIDs("where=id%3D2"))
	}
}

func TestCompactionSkipsFileThatOverflowsNewSpec(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "")
	table.Insert(math.MinInt64, 1)
	table.Insert(2, 11)
	table.PartitionBy(iceberg.TruncateTransform{Width: 10})

	result := table.Compact("")
	assert.Equal(t, 1, result.RewrittenFiles)
	require.Len(t, result.Skipped, 1)
	assert.Contains(t, result.Skipped[0].Reason, "overflows type long")
	assert.Equal(t, []int64{math.MinInt64, 1, 2, 11}, table.ReadIDs(""))
}

func TestCompactionThatSkipsEveryFileFails(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", "history.expire.max-snapshot-age-ms", "1")
	for id := range int64(2) {
		table.AddEngineFile(func(f *manifest.File) { f.Format = "ORC" }, id)
	}
	require.Equal(t, 2, table.Compact("dry-run=true").SkippedFiles)
	for _, call := range []string{"compact", "checkpoint"} {
		table.Post(call).RequireError(422, "skipped every data file (2 of 2", "in the format ORC")
	}
	require.Len(t, table.Load().Snapshots, 1, "the checkpoint still expires snapshots")
}
