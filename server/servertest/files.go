package servertest

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/maintenance/retention"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
)

// LocalPath converts a storage path to a file system path.
func (table *Table) LocalPath(path string) string {
	local, ok := storage.LocalPath(path)
	require.True(table.T, ok)
	return local
}

// FindFiles returns the files at any depth in the table's directory whose base names match pattern.
func (table *Table) FindFiles(pattern string) (paths []string) {
	require.NoError(table.T,
		filepath.WalkDir(table.LocalPath(table.Load().Location), func(path string, entry fs.DirEntry, err error) error {
			if matches, _ := filepath.Match(pattern, filepath.Base(path)); err == nil && matches && !entry.IsDir() {
				paths = append(paths, path)
			}
			return err
		}))
	return paths
}

// Glob returns the files that match a pattern relative to the table's directory.
func (table *Table) Glob(pattern string) []string {
	directory := table.LocalPath(table.Load().Location)
	paths, err := filepath.Glob(filepath.Join(directory, pattern))
	require.NoError(table.T, err)
	return paths
}

// WriteOrphan writes an unreferenced file in the table's directory, and returns its local path.
func (table *Table) WriteOrphan(name string) string {
	path := filepath.Join(table.LocalPath(table.Load().Location), name)
	require.NoError(table.T, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(table.T, os.WriteFile(path, []byte("x"), 0o600))
	return path
}

// PastCleanupAge is an age at which cleanup deletes orphan files by default.
const PastCleanupAge = retention.DefaultAge + time.Hour

// BackdateFiles sets the modification time of every file in the table's directory to age ago.
func (table *Table) BackdateFiles(age time.Duration) {
	for _, path := range table.FindFiles("*") {
		require.NoError(table.T, os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
	}
}

// ListDataFiles returns the sorted paths of the live data files.
func (table *Table) ListDataFiles() (paths []string) {
	for _, task := range table.PlanTasks(table.Load()) {
		paths = append(paths, task.File.Path)
	}
	return slices.Sorted(slices.Values(paths))
}

// CountDeleteFiles returns the number of live delete files of the given content type.
func (table *Table) CountDeleteFiles(content manifest.Content) (count int) {
	plan, err := table.Server.Planner.Plan(table.T.Context(), table.Load(), pruning.Request{SkipMetrics: true})
	require.NoError(table.T, err)
	for file, err := range plan.DeleteFiles(table.T.Context()) {
		require.NoError(table.T, err)
		if file.Content == content {
			count++
		}
	}
	return count
}

// QueryColumn runs a SQL statement whose only parameter is the table's UUID, and returns its only column.
func (table *Table) QueryColumn(sql string) []string {
	values, err := db.Column[string](table.T.Context(), table.Server.DB, sql, table.Load().UUID)
	require.NoError(table.T, err)
	return values
}
