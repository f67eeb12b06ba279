package compaction_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/compaction"
	"github.com/restcatalog/restcatalog/compaction/picker"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server/servertest"
	"github.com/restcatalog/restcatalog/writer/datafile"
)

// addOverlappingFiles commits count files that each contain two IDs of one partition of truncate[1000].
func addOverlappingFiles(table *servertest.Table, partition, count int64) {
	table.CommitFiles(func(loaded *metadata.Table) (files []manifest.File) {
		for i := range count {
			pair := []int64{1000*partition + i, 1000*partition + count + i}
			file := table.WriteIDFile(loaded, pair...)
			file.SpecID = loaded.DefaultSpecID
			if !loaded.DefaultSpec().IsUnpartitioned() {
				file.Partition = [][]byte{scalar.ToBytes(iceberg.Int64Literal(1000 * partition))}
			}
			// The file name determines the stripe, so it must be deterministic.
			named := strings.Replace(file.Path, filepath.Base(file.Path), fmt.Sprint(pair[0], ".parquet"), 1)
			require.NoError(table.T, os.Rename(table.LocalPath(file.Path), table.LocalPath(named)))
			file.Path = named
			files = append(files, file)
		}
		return files
	})
}

func TestDescribeAndCompactWithMoreFilesThanFitInMemory(t *testing.T) {
	t.Parallel()
	s, truncateTo1000 := servertest.New(t), iceberg.TruncateTransform{Width: 1000}
	for name, c := range map[string]struct {
		order               string
		partitions          []int64
		oldSpec, background bool
		maxFileCount        int
	}{
		"one partition":       {order: "id", partitions: []int64{70}, maxFileCount: 1},
		"no order":            {partitions: []int64{70}, maxFileCount: 1},
		"many partitions":     {order: "id", partitions: []int64{14, 14, 14, 14, 14}, maxFileCount: 5},
		"one large partition": {order: "id", partitions: []int64{3, 50, 3, 3}, maxFileCount: 4},
		"an old spec":         {order: "id", partitions: []int64{25, 25}, oldSpec: true, maxFileCount: 2},
		"in the background":   {order: "id", partitions: []int64{70}, background: true, maxFileCount: picker.MaxRuns},
	} {
		t.Run(name, func(t *testing.T) {
			table := s.WithT(t).CreateTable(name, c.order)
			if len(c.partitions) > 1 && !c.oldSpec {
				table.PartitionBy(truncateTo1000)
			}
			for partition, count := range c.partitions {
				addOverlappingFiles(table, int64(partition), count)
			}
			table.DeleteByPosition(0, 1, 2)
			if c.oldSpec {
				table.PartitionBy(truncateTo1000)
			}
			expected, compactor := table.ReadIDs(""), table.NewLowMemoryCompactor()

			layout, err := compactor.Describe(t.Context(), table.Load())
			require.NoError(t, err)
			require.True(t, layout.Due)
			layout.Due, layout.DueWhenIdle = false, false
			require.Equal(t, table.GetHealth().Layout, layout)

			dryRun, err := compactor.Compact(t.Context(), table.Load(), compaction.Options{DryRun: true})
			require.NoError(t, err)
			require.Equal(t, []int{layout.Files, 0}, []int{dryRun.RewrittenFiles, dryRun.Commits})
			result, err := compactor.Compact(t.Context(), table.Load(), compaction.Options{Background: c.background})
			require.NoError(t, err)
			require.Equal(t, expected, table.ReadIDs(""))
			require.Zero(t, compactor.Budget.Reserved())
			after := table.GetHealth()
			require.Equal(t, after.Depth, result.Depth)
			require.LessOrEqual(t, after.Files, c.maxFileCount)
			for _, group := range result.Groups {
				require.LessOrEqual(t, group.Files, servertest.LowMemoryFileLimit/3,
					"each file's batch also uses memory")
			}
			if !c.background {
				require.Equal(t, []int{1, 0}, []int{after.Depth, after.DeleteFiles})
				require.Zero(t, table.Compact("").Commits)
			}
		})
	}
}

func TestCompactionTerminatesOnPartitionThatExceedsMemory(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", servertest.PropTargetFileSize, "1")
	addOverlappingFiles(table, 0, servertest.LowMemoryFileLimit+5)
	expected := table.ReadIDs("")
	result, err := table.NewLowMemoryCompactor().Compact(t.Context(), table.Load(), compaction.Options{})
	require.NoError(t, err)
	require.Equal(t, expected, table.ReadIDs(""))
	require.Less(t, table.GetHealth().Depth, result.DepthBefore)
	require.LessOrEqual(t, table.GetHealth().Depth, result.Depth)
}

func TestFilesAtRowGroupLimitAreNotRewrittenAgain(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", tablemeta.PropMaintenance, "manual",
		"write.parquet.row-group-limit", "1", "write.parquet.compression-codec", "uncompressed")
	maxGroups := int64(datafile.MaxRowGroups(table.Load().CurrentSchema()))
	table.Insert(servertest.Range(0, 2*maxGroups, 2)...)
	table.Insert(servertest.Range(1, 2*maxGroups, 2)...)
	require.Equal(t, 2, table.Compact("").RewrittenFiles)
	require.Len(t, table.PlanTasks(table.Load()), 2)
	require.Zero(t, table.Compact("").RewrittenFiles)
	require.Zero(t, table.GetHealth().SmallFiles)
	require.Equal(t, servertest.Range(0, 2*maxGroups, 1), table.ReadIDs(""))
}
