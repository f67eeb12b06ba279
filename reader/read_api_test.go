package reader_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func TestReadSelectsFiltersAndLimits(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", tablemeta.PropInlineMaxRows, "1")
	require.Equal(t, "[]\n", table.Read("format", "json").RequireOK().String())
	table.SetSchema(`{"id":1,"name":"id","type":"long","required":false},
		{"id":2,"name":"v","type":"string","required":false},
		{"id":3,"name":"a, b","required":false,"type":{"type":"struct","fields":[
			{"id":4,"name":"x","type":"int","required":false},{"id":5,"name":"y","type":"int","required":false}]}}`)
	table.Server.Do("POST", table.Path+"/rows", `[{"id":1,"v":"one","a, b":{"x":5,"y":6}},{"id":2}]`).RequireOK()
	table.Server.Do("POST", table.Path+"/rows", `[{"id":3,"v":"inlined","a, b":{"x":5}}]`).RequireOK()

	require.Equal(t, `{"id":1,"v":"one","a, b":{"x":5,"y":6}}`+"\n", table.Read("limit", "1").RequireOK().String())
	require.Equal(t, `{"a, b":{"y":6},"id":1}`+"\n"+`{"a, b":{"y":null},"id":3}`+"\n",
		table.Read("select", `"a, b.y", ID `, "where", `"a, b".x = 5`).RequireOK().String())
	require.Equal(t, "v,id,\"a, b\"\n", table.Read("select", "v,*", "limit", "0", "format", "csv").RequireOK().String())
	require.Equal(t, "2", table.ReadIDList("where", `"a, b" IS NULL`))
	require.Equal(t, "1 3", table.ReadIDList("where", `"a, b" IS NOT NULL AND "a, b".x > 0`))
	require.Equal(t, "1 2 3", table.ReadIDList("limit", "99"))
	require.Equal(t, "text/csv; charset=utf-8",
		table.Server.Do("GET", table.Path+"/rows", nil, "Accept", "text/csv").RequireOK().Header.Get("Content-Type"))
	require.EqualValues(t, 1, table.GetHealth().InlinedRows, "reading does not flush")

	table.Read("select", "idd").RequireError(400, "idd", `"id"`)
	table.Read("select", strings.Repeat("*,", 1000)+"id").RequireError(400, "1001 columns")
	table.Server.Do("GET", table.Path+"/files?columns="+strings.Repeat("id,", 1000), nil).
		RequireError(400, "1000 columns")
	table.Read("where", "id = = 1").RequireError(400, "6")
	table.Read("limit", "-1").RequireError(400, "limit")
	table.Read("wehre", "id = 1").RequireError(400, "wehre")
	table.Read("format", "xml").RequireError(400, "format=ndjson")
	table.Server.Do("GET", table.Path+"/rows", nil, "Accept", "image/png").RequireError(406, "format=ndjson")
	table.Server.Do("GET", table.Path+"x/rows", nil).RequireError(404, "NoSuchTable")
}

func TestReadAsOfTimestampSnapshotOrRef(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "")
	table.Insert(1)
	first := table.Load().CurrentSnapshot()
	table.Apply(tablemeta.SetRef("old", tablemeta.Ref{SnapshotID: first.ID, Type: tablemeta.Tag}),
		tablemeta.SetRef("side", tablemeta.Ref{SnapshotID: first.ID, Type: tablemeta.Branch}))
	table.Insert(2)
	table.SetSchema(`{"id":1,"name":"id","type":"long","required":false},
		{"id":3,"name":"w","type":"int","required":false}`)
	table.SetProperty(tablemeta.PropInlineMaxRows, "10")
	table.Server.Do("POST", table.Path+"/rows", `[{"id":3}]`).RequireOK()

	require.Equal(t, []int64{1, 2, 3}, table.ReadIDs("ref=main"))
	require.Equal(t, []int64{1, 2, 3}, table.ReadIDs("as-of=2999-01-01"))
	require.Equal(t, "1", table.ReadIDList("snapshot-id", fmt.Sprint(first.ID), "where", "v IS NOT NULL"))
	require.Contains(t, table.Read("ref", "old").RequireOK().String(), `"v":`, "a tag keeps its schema")
	require.Equal(t, `{"id":1,"w":null}`+"\n", table.Read("ref", "side").RequireOK().String())
	if log := table.Load().SnapshotLog; log[1].TimestampMS > log[0].TimestampMS {
		require.Equal(t, "1", table.ReadIDList("as-of", fmt.Sprint(log[1].TimestampMS-1)))
	}
	table.Read("as-of", "2001-01-01T00:00:00Z").RequireError(404, "2001-01-01")
	table.Read("snapshot-id", "5").RequireError(404, "snapshot 5")
	table.Read("ref", "").RequireError(404, "branch or tag")
	table.Read("ref", "old", "snapshot-id", "5").RequireError(400, "only one")
	table.Read("as-of", "yesterday").RequireError(400, "as-of")
}

func TestOrderedReadMergesOrSorts(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "", tablemeta.PropInlineMaxRows, "2")
	table.Read("ordered", "true").RequireError(400, "no sort order")
	table.SetSortOrder("id DESC")
	table.Insert(1, 7, 4)
	table.Insert(8, 2, 5)
	table.Insert(11, 10, 12)
	table.Insert(3, 6)
	table.Insert(9)
	table.Server.Reader.SpillDir += "/missing" // A merge needs no temporary files.
	require.Equal(t, "12 11 10 9 8 7 6 5 4 3 2 1", table.ReadIDList("ordered", "true"))
	require.Equal(t, "6 5", table.ReadIDList("ordered", "true", "where", "id < 7", "limit", "2"))
	require.Equal(t, `{"v":"9e3779b97f4a7c15"}`+"\n",
		table.Read("ordered", "true", "select", "v", "where", "id = 1").RequireOK().String())

	require.NoError(t, os.Mkdir(table.Server.Reader.SpillDir, 0o700))
	table.AddEngineFile(nil, 0, 13)
	require.Equal(t, "13 12 11 10 9 8 7 6 5 4 3 2 1 0", table.ReadIDList("ordered", "true"))
	remaining, err := os.ReadDir(table.Server.Reader.SpillDir)
	require.NoError(t, err)
	require.Empty(t, remaining)

	mislabeled := table.Server.CreateTable("mislabeled", "id")
	mislabeled.AddEngineFile(func(f *manifest.File) { f.SortOrderID = new(1) }, 2, 1)
	mislabeled.Read("ordered", "true").RequireError(409, "out of order")
}

func TestReadFillsColumnsThatAFileLacks(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "", "format-version", "3")
	table.SetSchema(`{"id":1,"name":"id","type":"long","required":false},
		{"id":2,"name":"v","type":"string","required":false},
		{"id":3,"name":"big","type":"long","required":true,"initial-default":9007199254740993,"write-default":1}`)
	spec := iceberg.NewPartitionSpec(iceberg.PartitionField{
		SourceIDs: []int{2}, Name: "v", Transform: iceberg.IdentityTransform{},
	})
	table.Apply(tablemeta.AddSpec(&spec), tablemeta.SetDefaultSpec(tablemeta.LastAdded))
	table.AddEngineFile(func(f *manifest.File) { f.SpecID, f.Partition = 1, [][]byte{[]byte("east")} }, 7, 8)
	table.DeleteByPosition(7)
	require.Equal(t, `{"id":8,"v":"east","big":9007199254740993,"_row_id":1,"_last_updated_sequence_number":1}`+"\n",
		table.Read("select", "*,_row_id,_last_updated_sequence_number", "where", "v = 'east' AND big > 1").
			RequireOK().String())
}

func TestEqualityDeletesMatchNullsAndDroppedColumns(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "")
	add := func(rows string) { table.Server.Do("POST", table.Path+"/rows", rows).RequireOK() }
	remove := func(id int64, v iceberg.Literal) {
		table.CommitFiles(func(loaded *metadata.Table) []manifest.File {
			file := table.WriteEngineFile(loaded, loaded.CurrentSchema().Fields(),
				servertest.ToLongLiterals([]int64{id}), []iceberg.Literal{v})
			file.Content, file.EqualityIDs = manifest.EqualityDeletes, []int{2, 1}
			return []manifest.File{file}
		})
	}
	add(`[{"id":1},{"id":1,"v":""},{"id":2,"v":"a"},{"id":3,"v":"a"}]`)
	remove(1, nil)
	remove(2, iceberg.StringLiteral("a"))
	add(`[{"id":1},{"id":2,"v":"a"},{"id":3,"v":"a"}]`) // newer than those deletes
	remove(3, iceberg.StringLiteral("a"))
	table.SetSchema(`{"id":1,"name":"id","type":"long","required":false}`)
	require.Equal(t, []int64{1, 1, 2}, table.ReadIDs(""))
}

func TestReadRejectsUnsupportedFilesAndTypes(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for expected, change := range map[string]func(*manifest.File){
		"ORC":       func(f *manifest.File) { f.Format = "ORC" },
		"encrypted": func(f *manifest.File) { f.KeyMetadata = []byte{1} },
		"AVRO": func(f *manifest.File) {
			f.Format, f.Content, f.EqualityIDs = "AVRO", manifest.EqualityDeletes, []int{1}
		},
	} {
		table := s.CreateTable(expected, "")
		table.Insert(1)
		table.AddEngineFile(change, 1)
		table.Read().RequireError(406, expected)
		require.Equal(t, 1, table.RequireCheckPasses().UnreadFiles)
	}
	table := s.CreateTable("variant", "", "format-version", "3")
	table.Insert(1)
	table.SetSchema(`{"id":1,"name":"id","type":"long","required":false},
		{"id":3,"name":"any","type":"variant","required":false}`)
	table.Read().RequireError(406, "variant", "select=")
	require.Equal(t, "1", table.ReadIDList())
}

func TestFailedReadNeverLooksComplete(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "")
	table.Insert(servertest.Range(0, 140_000, 1)...)
	table.Insert(-1)
	tasks := table.PlanTasks(table.Load())
	if tasks[0].File.RecordCount == 1 { // the large file must be read first
		table.Insert(servertest.Range(0, 140_000, 1)...)
	}
	table.Server.Storage.SetHook(func(_ context.Context, op storage.Op, path string) error {
		for _, task := range tasks {
			if op == storage.OpOpen && path == task.File.Path && task.File.RecordCount == 1 {
				return errors.New("injected storage error")
			}
		}
		return nil
	})
	for _, format := range []string{"ndjson", "json", "csv", "arrow", "parquet"} {
		response := table.Read("format", format)
		require.Equal(t, 200, response.Status, format)
		require.Error(t, response.Err, format)
		require.Contains(t, string(response.Body[len(response.Body)-500:]), "this answer is incomplete", format)
		table.Read("format", format, "where", "id < 5").RequireError(503, "injected storage error")
	}
	require.Zero(t, table.Server.Memory.Reserved())
}
