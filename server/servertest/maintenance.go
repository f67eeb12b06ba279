package servertest

import (
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/compaction"
	"github.com/restcatalog/restcatalog/compaction/picker"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/maintenance"
	"github.com/restcatalog/restcatalog/maintenance/retention"
	"github.com/restcatalog/restcatalog/metadata/manifest"
)

// TooManyRuns is the smallest number of overlapping files that triggers background compaction.
const TooManyRuns = picker.MaxRuns + 1

// GetHealth returns the table's health report.
func (table *Table) GetHealth() (health maintenance.Health) {
	table.T.Helper()
	table.Server.Do("GET", table.Path, nil).RequireOK().Decode(&health)
	return health
}

// Compact runs a compaction with the given query string.
func (table *Table) Compact(query string) (result maintenance.CompactResult) {
	table.T.Helper()
	table.Post("compact?" + query).RequireOK().Decode(&result)
	return result
}

// Expire expires snapshots with the given query string.
func (table *Table) Expire(query string) (result retention.Expiry) {
	table.T.Helper()
	table.Post("expire?" + query).RequireOK().Decode(&result)
	return result
}

// Cleanup deletes orphan files with the given query string.
func (table *Table) Cleanup(query string) (result retention.Cleanup) {
	table.T.Helper()
	table.Post("cleanup?" + query).RequireOK().Decode(&result)
	return result
}

// Check returns the report of the table check.
func (table *Table) Check() (report maintenance.CheckReport) {
	table.T.Helper()
	table.Get("check").RequireOK().Decode(&report)
	require.Equal(table.T, len(report.Problems) == 0, report.OK)
	return report
}

// RequireCheckPasses fails the test if the table check reports a problem.
func (table *Table) RequireCheckPasses() maintenance.CheckReport {
	table.T.Helper()
	report := table.Check()
	require.Empty(table.T, report.Problems)
	return report
}

// RequireCheckProblem fails the test unless the table check reports a problem that contains fragment.
func (table *Table) RequireCheckProblem(fragment string) {
	table.T.Helper()
	require.Contains(table.T, strings.Join(table.Check().Problems, "\n"), fragment)
}

// RequireCompacted fails the test unless the rows of a table sorted by id have depth 1, and another compaction changes
// nothing.
func (table *Table) RequireCompacted() {
	table.T.Helper()
	loaded := table.Load()
	var files [][]int64
	for _, task := range table.PlanTasks(loaded) {
		require.Empty(table.T, task.Deletes)
		require.Equal(table.T, &loaded.DefaultSortOrderID, task.File.SortOrderID)
		files = append(files, slices.Concat(table.ScanTask(loaded, task, IDField)...))
	}
	slices.SortFunc(files, slices.Compare)
	require.True(table.T, slices.IsSorted(slices.Concat(files...)))
	require.Equal(table.T, min(len(files), 1), table.GetHealth().Depth)
	require.Zero(table.T, table.Compact("dry-run=true").RewrittenFiles)
	require.Zero(table.T, table.Compact("").Commits)
	require.Equal(table.T, loaded.MetadataLocation, table.Load().MetadataLocation)
}

// LowMemoryFileLimit is the number of files that a compactor from NewLowMemoryCompactor can plan at once.
const LowMemoryFileLimit = 40

// NewLowMemoryCompactor returns a compactor whose memory budget fits LowMemoryFileLimit files.
func (table *Table) NewLowMemoryCompactor() *compaction.Compactor {
	c := table.Server
	return compaction.New(compaction.Config{
		DB: c.DB, Catalog: c.Tables, Manifests: c.Manifests, Leases: c.Leases, Planner: c.Planner, Scanner: c.Scanner,
		Budget: memory.New(LowMemoryFileLimit * 12_000), SpillDir: c.SpillDir,
	})
}

// NewCompactor returns a compactor that uses the server's memory budget.
func (table *Table) NewCompactor() *compaction.Compactor {
	compactor := table.NewLowMemoryCompactor()
	compactor.Budget = table.Server.Memory
	return compactor
}

// TryConvertDeletes converts equality deletes to position deletes.
func (table *Table) TryConvertDeletes() (compaction.Totals, error) {
	return table.NewCompactor().ConvertEqualityDeletes(table.T.Context(), table.Load(), compaction.Job{})
}

// ConvertDeletes is like TryConvertDeletes, and fails the test if an equality delete file remains.
func (table *Table) ConvertDeletes() compaction.Totals {
	table.T.Helper()
	totals, err := table.TryConvertDeletes()
	require.NoError(table.T, err)
	require.Zero(table.T, table.CountDeleteFiles(manifest.EqualityDeletes))
	return totals
}
