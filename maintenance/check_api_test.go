package maintenance_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/maintenance"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func TestCheckCountsLiveRowsWithoutFlushing(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", tablemeta.PropInlineMaxRows, "1")
	require.Zero(t, table.RequireCheckPasses().Files)
	table.Insert(3, 1, 2)
	table.Insert(5, 4)
	table.DeleteByPosition(1)
	table.DeleteByEquality(4)
	table.Insert(6)
	require.Equal(t, maintenance.CheckReport{
		OK: true, Problems: []string{}, Files: 2, Rows: 4, Snapshots: 4,
	}, table.RequireCheckPasses())
	require.EqualValues(t, 1, table.GetHealth().InlinedRows)
}

func TestCheckFindsIncorrectMetadata(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	encodeLong := func(value int64) []byte { return scalar.ToBytes(iceberg.Int64Literal(value)) }
	withStats := func(change func(*manifest.ColumnStats)) func(*manifest.File) {
		return func(f *manifest.File) {
			f.Columns = []manifest.ColumnStats{manifest.NewUnknownStats(1)}
			change(&f.Columns[0])
		}
	}
	for expected, corruptEntry := range map[string]func(*manifest.File){
		"has 3 rows, and its manifest says 2": func(f *manifest.File) { f.RecordCount = 2 },
		"bytes, and its manifest says 9":      func(f *manifest.File) { f.FileSizeBytes = 9 },
		"do not follow its sort order":        func(f *manifest.File) { f.SortOrderID = new(1) },
		"outside the file's partition": func(f *manifest.File) {
			f.SpecID, f.Partition = 1, [][]byte{encodeLong(5)}
		},
		"below its lower bound": withStats(func(c *manifest.ColumnStats) { c.Lower = encodeLong(5) }),
		"above its upper bound": withStats(func(c *manifest.ColumnStats) { c.Upper = encodeLong(5) }),
		"is malformed":          withStats(func(c *manifest.ColumnStats) { c.Upper = []byte{1} }),
		"has 0 nulls":           withStats(func(c *manifest.ColumnStats) { c.NullCount = 3 }),
		"has 3 values":          withStats(func(c *manifest.ColumnStats) { c.ValueCount = 1 }),
		"lacks field 2": func(f *manifest.File) {
			f.Content, f.EqualityIDs = manifest.EqualityDeletes, []int{2}
		},
	} {
		table := s.CreateTable(strings.ReplaceAll(expected, " ", "-"), "id")
		table.PartitionBy(iceberg.IdentityTransform{})
		table.AddEngineFile(corruptEntry, 5, 4, 6)
		table.RequireCheckProblem(expected)
	}
	table := s.CreateTable("twice", "")
	file := table.AddEngineFile(nil, 1)
	table.CommitFiles(func(*metadata.Table) []manifest.File { return []manifest.File{file} })
	table.RequireCheckProblem("listed twice")
}

func TestCheckFindsEveryMissingOrCorruptFile(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", "format-version", "3")
	table.Insert(1, 3)
	table.Insert(2, 4)
	table.DeleteByPosition(1)
	table.DeleteByEquality(2)
	table.Compact("") // Most files are now referenced only by older snapshots.
	table.RequireCheckPasses()
	paths := slices.Concat(table.FindFiles("*.parquet"), table.FindFiles("*.puffin"), table.FindFiles("*.avro"))
	require.Greater(t, len(paths), 12)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NoError(t, os.Remove(path))
		table.RequireCheckProblem(path)
		require.NoError(t, os.WriteFile(path, make([]byte, len(content)), 0o600))
		table.RequireCheckProblem(path)
		require.NoError(t, os.WriteFile(path, content, 0o600))
	}
	table.RequireCheckPasses()
}
