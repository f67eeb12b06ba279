package compaction_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/compaction"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func excludeIDs(ids []int64, excluded ...int64) []int64 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int64) bool { return slices.Contains(excluded, id) })
}

// runForFormatVersions runs a test on an empty table of each format version that has deletes.
func runForFormatVersions(t *testing.T, test func(t *testing.T, table *servertest.Table)) {
	s := servertest.New(t)
	for _, version := range []string{"2", "3"} {
		t.Run("v"+version, func(t *testing.T) {
			test(t, s.WithT(t).CreateTable("v"+version, "id", "format-version", version))
		})
	}
}

func TestConversionKeepsRowsAndDataFiles(t *testing.T) {
	t.Parallel()
	runForFormatVersions(t, func(t *testing.T, table *servertest.Table) {
		table.Insert(servertest.Range(0, 100, 1)...)
		table.DeleteByPosition(1, 2)
		table.PartitionBy(iceberg.TruncateTransform{Width: 100})
		table.Insert(servertest.Range(50, 300, 1)...)
		table.DeleteByEquality(2, 3, 60, 150, 999)
		table.Insert(3, 150) // an equality delete does not apply to later rows
		table.DeleteByEquality(4)
		table.DeleteByEquality(1000)
		rows, dataFiles := table.ReadSortedLines(""), table.ListDataFiles()

		require.Equal(t, 1, table.ConvertDeletes().Commits)
		summary := table.Load().CurrentSnapshot().Summary
		require.Equal(t, []string{tablemeta.OpReplace, tablemeta.OriginCompaction, "0"},
			[]string{summary["operation"], summary[tablemeta.OriginKey], summary["total-equality-deletes"]})
		require.Equal(t, rows, table.ReadSortedLines(""))
		require.Equal(t, dataFiles, table.ListDataFiles())
		require.EqualValues(t, len(rows), table.GetHealth().Rows)
		require.Zero(t, table.ConvertDeletes().Commits)

		// Later conversions merge their position deletes with the earlier ones.
		deleteFileCount := table.GetHealth().DeleteFiles
		for id := range int64(5) {
			table.DeleteByEquality(10 + id)
			table.ConvertDeletes()
		}
		require.Equal(t, deleteFileCount, table.GetHealth().DeleteFiles)
		require.Len(t, table.ReadSortedLines(""), len(rows)-5)
		table.Expire("older-than=0s")
		table.Cleanup("older-than=0s")
		table.RequireCheckPasses()
	})
}

// prepareRewrite copies a data file, as an engine's compaction that starts now would. The returned function builds
// the rewrite's snapshot on the current snapshot.
func prepareRewrite(table *servertest.Table, ids ...int64) func() *tablemeta.Snapshot {
	loaded := table.Load()
	rewrite := snapshot.Rewrite{
		Start: loaded.CurrentSnapshot(), Removed: []manifest.File{table.PlanTasks(loaded)[0].File},
		Added: []manifest.File{
			table.WriteIDFile(loaded, ids...),
		},
	}
	return func() *tablemeta.Snapshot {
		current := table.Load()
		// Like Iceberg's Java library, it does not regard a conversion's deletes as a conflict.
		for _, task := range table.PlanTasks(current) {
			rewrite.AppliedDeletes = append(rewrite.AppliedDeletes, task.Deletes...)
		}
		builder := snapshot.Builder{FS: current.FS, Manifests: table.Server.Manifests, Metadata: current.Metadata}
		result, err := builder.Rewrite(table.T.Context(), rewrite)
		require.NoError(table.T, err)
		return result.Snapshot
	}
}

func commitAsEngine(table *servertest.Table, snapshots ...*tablemeta.Snapshot) error {
	change := metadata.Change{Ident: table.ID}
	for _, s := range snapshots {
		change.Updates = append(change.Updates, tablemeta.AddSnapshot(s),
			table.Load().MoveBranch(tablemeta.MainBranch, s.ID))
	}
	_, err := table.Server.Tables.Commit(table.T.Context(), change)
	return err
}

func TestConversionIsSafeAgainstConcurrentCommits(t *testing.T) {
	t.Parallel()
	s, ids := servertest.New(t), servertest.Range(0, 20, 1)
	for name, c := range map[string]struct {
		// prepare runs before the equality delete of id 5, and returns the concurrent commit.
		prepare    func(table *servertest.Table) func()
		deletedIDs []int64
		conflicts  bool
	}{
		"insert": {prepare: func(table *servertest.Table) func() { return func() { table.Insert(5) } }},
		"equality delete": {prepare: func(table *servertest.Table) func() {
			return func() { table.DeleteByEquality(6) }
		}, deletedIDs: []int64{5, 6}},
		"position delete": {prepare: func(table *servertest.Table) func() {
			return func() { table.DeleteByPosition(6) }
		}, deletedIDs: []int64{5, 6}},
		"compaction": {prepare: func(table *servertest.Table) func() {
			return func() { table.Compact("") }
		}, deletedIDs: []int64{5}},
		"conversion": {prepare: func(table *servertest.Table) func() {
			return func() { table.ConvertDeletes() }
		}, deletedIDs: []int64{5}},
		"earlier rewrite": {deletedIDs: []int64{5}, prepare: func(table *servertest.Table) func() {
			build := prepareRewrite(table, ids...)
			return func() { require.NoError(table.T, commitAsEngine(table, build())) }
		}},
		"rollback": {conflicts: true, prepare: func(table *servertest.Table) func() {
			id := table.Load().CurrentSnapshot().ID
			return func() { table.Apply(table.Load().MoveBranch(tablemeta.MainBranch, id)) }
		}},
	} {
		for _, version := range []string{"2", "3"} {
			t.Run(name+" v"+version, func(t *testing.T) {
				table := s.WithT(t).CreateTable(name+version, "id", "format-version", version)
				table.Insert(ids...)
				concurrent := c.prepare(table)
				table.DeleteByEquality(5)
				hasRun := false
				err := table.RunDuringConversion(func() {
					concurrent()
					hasRun = true
				})
				require.True(t, hasRun)
				if c.conflicts {
					require.Equal(t, fault.Conflict, fault.KindOf(err))
					require.Empty(t, table.FindFiles("*-deletes.*"))
				} else {
					require.NoError(t, err)
				}
				require.Equal(t, excludeIDs(ids, c.deletedIDs...), table.ReadIDs(""))
				table.ConvertDeletes()
				require.Equal(t, excludeIDs(ids, c.deletedIDs...), table.ReadIDs(""))
				require.LessOrEqual(t, table.CountDeleteFiles(manifest.PositionDeletes),
					map[string]int{"2": 2, "3": 1}[version])
				table.RequireCheckPasses()
			})
		}
	}
}

func TestConversionDoesNotRestartCompaction(t *testing.T) {
	t.Parallel()
	runForFormatVersions(t, func(t *testing.T, table *servertest.Table) {
		table.InsertOverlapping(2, 20)
		table.DeleteByPosition(0)
		table.DeleteByEquality(1)
		table.RunDuringPost("compact", func() {
			for _, id := range []int64{2, 3, 4} {
				table.DeleteByEquality(id)
				table.ConvertDeletes()
			}
		}).RequireOK()
		require.Equal(t, servertest.Range(5, 20, 1), table.ReadIDs(""))
		require.Equal(t, []int{3, 0}, []int{
			table.CountDeleteFiles(manifest.EqualityDeletes), table.CountDeleteFiles(manifest.PositionDeletes),
		})
		require.Contains(t, table.Server.Do("GET", "/metrics", nil).String(),
			"restcatalog_compaction_conflicts_total 0")
		table.ConvertDeletes()
		require.Equal(t, servertest.Range(5, 20, 1), table.ReadIDs(""))
		table.RequireCheckPasses()
	})
}

func TestCompactionAppliesPositionDeleteMergedByConversion(t *testing.T) {
	t.Parallel()
	runForFormatVersions(t, func(t *testing.T, table *servertest.Table) {
		table.InsertOverlapping(2, 20)
		table.RunDuringPost("compact", func() {
			table.DeleteByPosition(0)
			table.DeleteByEquality(1, 2)
			table.ConvertDeletes()
		}).RequireOK()
		require.Equal(t, servertest.Range(3, 20, 1), table.ReadIDs(""))
	})
}

func TestEngineCompactionKeepsConvertedDeletes(t *testing.T) {
	t.Parallel()
	runForFormatVersions(t, func(t *testing.T, table *servertest.Table) {
		table.Insert(1, 2, 3)
		build := prepareRewrite(table, 1, 2, 3)
		table.DeleteByEquality(2)
		table.ConvertDeletes()
		rewrite := build()

		child := *rewrite
		child.ID, child.ParentID, child.SequenceNumber = snapshot.NewID(), &rewrite.ID, rewrite.SequenceNumber+1
		require.Equal(t, fault.CommitConflict, fault.KindOf(commitAsEngine(table, rewrite, &child)))

		for range 2 { // The second iteration retries the same commit.
			require.NoError(t, commitAsEngine(table, rewrite))
			require.Equal(t, rewrite.ID, table.Load().CurrentSnapshot().ID)
			require.Equal(t, []int64{1, 3}, table.ReadIDs(""))
		}
		require.Equal(t, "1", table.Load().CurrentSnapshot().Summary["total-equality-deletes"])
		table.ConvertDeletes()
		require.Equal(t, []int64{1, 3}, table.ReadIDs(""))
	})
}

func TestConversionConflictsWithRevert(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id")
	table.InsertOverlapping(2, 4)
	ancestor := table.Load().CurrentSnapshot()
	table.Compact("")
	start, compacted := table.Load().CurrentSnapshot(), table.PlanTasks(table.Load())[0].File
	newBuilder := func(loaded *metadata.Table) snapshot.Builder {
		return snapshot.Builder{FS: loaded.FS, Manifests: table.Server.Manifests, Metadata: loaded.Metadata}
	}
	table.Update(func(loaded *metadata.Table) []tablemeta.Update {
		reverted, err := newBuilder(loaded).RestoreFiles(t.Context(), ancestor)
		require.NoError(t, err)
		return reverted.Updates
	})
	require.NotContains(t, table.ListDataFiles(), compacted.Path)
	_, err := newBuilder(table.Load()).ConvertDeletes(t.Context(), snapshot.Conversion{Start: start})
	require.Equal(t, fault.Conflict, fault.KindOf(err))
	require.ErrorContains(t, err, "restored older files")
}

func TestConversionKeepsTheDeletesOfUnreadableFiles(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id")
	missing := table.AddEngineFile(nil, 1, 2)
	table.Insert(1, 2, 3)
	table.DeleteByEquality(1)
	table.Insert(10, 11)
	content, err := os.ReadFile(table.LocalPath(missing.Path))
	require.NoError(t, err)
	require.NoError(t, os.Remove(table.LocalPath(missing.Path)))
	for _, expectedCommits := range []int{1, 0} {
		totals, err := table.TryConvertDeletes()
		require.ErrorContains(t, err, missing.Path)
		require.Equal(t, []int{expectedCommits, 1}, []int{
			totals.Commits, table.CountDeleteFiles(manifest.EqualityDeletes),
		})
	}
	require.NoError(t, os.WriteFile(table.LocalPath(missing.Path), content, 0o600))
	table.ConvertDeletes()
	require.Equal(t, []int64{2, 2, 3, 10, 11}, table.ReadIDs(""))
}

func TestConversionRejectsDuplicateDataFile(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id")
	file := table.AddEngineFile(nil, 1, 2)
	table.DeleteByEquality(1)
	table.CommitFiles(func(*metadata.Table) []manifest.File { return []manifest.File{file} })
	_, err := table.TryConvertDeletes()
	require.ErrorContains(t, err, "lists 2 times")
	require.Equal(t, []int64{1, 2, 2}, table.ReadIDs(""))
}

func TestPausePreventsRunningConversionFromCommitting(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id")
	table.Insert(1, 2)
	table.DeleteByEquality(1)
	compactor, errPaused := table.NewCompactor(), fault.New(fault.Busy, "paused")
	compactor.CheckBackgroundCommit = func(context.Context, *metadata.Table) error { return errPaused }
	_, err := compactor.ConvertEqualityDeletes(t.Context(), table.Load(), compaction.Job{Background: true})
	require.ErrorIs(t, err, errPaused)
	require.Equal(t, 1, table.CountDeleteFiles(manifest.EqualityDeletes))
	require.Empty(t, table.FindFiles("*-deletes.*"))
}

// copyFile returns count entries, each for a new copy of a local file.
func copyFile(table *servertest.Table, file manifest.File, count int) (copies []manifest.File) {
	content, err := os.ReadFile(table.LocalPath(file.Path))
	require.NoError(table.T, err)
	for i := range count {
		copies = append(copies, file)
		copies[i].Path = fmt.Sprintf("%s-%d", file.Path, i)
		require.NoError(table.T, os.WriteFile(table.LocalPath(copies[i].Path), content, 0o600))
	}
	return copies
}

func TestMoreDeleteFilesThanFitInMemoryAreReadAndCompacted(t *testing.T) {
	t.Parallel()
	const copyCount = 450 // more than a low-memory compactor handles in one commit
	runForFormatVersions(t, func(t *testing.T, table *servertest.Table) {
		first := table.AddEngineFile(nil, 0, 2, 4, 6)
		table.Insert(1, 3, 5, 7)
		table.CommitFiles(func(loaded *metadata.Table) []manifest.File {
			keys := table.WriteIDFile(loaded, 2, 3)
			keys.Content, keys.EqualityIDs = manifest.EqualityDeletes, []int{servertest.IDField.ID}
			positions := table.WriteEngineFile(loaded, manifest.PositionDeleteSchema().Fields(),
				[]iceberg.Literal{iceberg.StringLiteral(first.Path)}, servertest.ToLongLiterals([]int64{0}))
			positions.Content = manifest.PositionDeletes
			files := slices.Concat(copyFile(table, keys, copyCount), copyFile(table, positions, 3*copyCount))
			for i := range copyCount {
				files[copyCount+i].ReferencedDataFile = first.Path
				files[2*copyCount+i].ReferencedDataFile = "a removed file"
			}
			return files
		})
		expected, health := []int64{1, 4, 5, 6, 7}, table.GetHealth()
		s := table.Server
		setPlanner := func(planner *pruning.Planner) { s.Planner, s.Reader.Planner = planner, planner }
		defer setPlanner(s.Planner)
		setPlanner(pruning.New(pruning.Config{Manifests: s.Manifests, DeleteBytes: 400 << 10}))

		require.Equal(t, expected, table.ReadIDs(""))
		require.Equal(t, expected, table.ReadIDs("ordered=true"))
		layout, err := table.NewLowMemoryCompactor().Describe(t.Context(), table.Load())
		require.NoError(t, err)
		layout.Due, layout.DueWhenIdle = false, false
		require.Equal(t, health.Layout, layout)

		_, err = table.NewLowMemoryCompactor().Compact(t.Context(), table.Load(), compaction.Options{})
		require.NoError(t, err)
		require.Equal(t, expected, table.ReadIDs(""))
		require.Equal(t, []int{1, 0}, []int{table.GetHealth().Files, table.GetHealth().DeleteFiles})
	})
}

func TestConversionOfManyFilesCommitsInBatches(t *testing.T) {
	t.Parallel()
	const dataFileCount = 810 // more than a low-memory compactor handles in one commit
	table := servertest.New(t).CreateTable("t", "", "format-version", "3")
	table.CommitFiles(func(loaded *metadata.Table) []manifest.File {
		return copyFile(table, table.WriteIDFile(loaded, 1, 2), dataFileCount)
	})
	table.DeleteByEquality(1)
	totals, err := table.NewLowMemoryCompactor().ConvertEqualityDeletes(t.Context(), table.Load(), compaction.Job{})
	require.NoError(t, err)
	require.Equal(t, []int{2, dataFileCount}, []int{totals.Commits, table.GetHealth().DeleteFiles})
	for _, committed := range table.Load().Snapshots[2:] {
		require.Equal(t, slices.Repeat([]int64{2}, dataFileCount),
			table.ReadIDs(fmt.Sprint("snapshot-id=", committed.ID)))
	}
}
