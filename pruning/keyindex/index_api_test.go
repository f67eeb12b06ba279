package keyindex_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/joinplan"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server"
	"github.com/restcatalog/restcatalog/server/servertest"
)

// insertInterleaved writes four files whose bounds all cover the keys from 4 to 396. File i contains the keys equal to
// i modulo 4.
func insertInterleaved(table *servertest.Table) {
	for file := range 4 {
		var rows []string
		for key := file; key < 400; key += 4 {
			rows = append(rows, fmt.Sprintf(`{"k": %d, "s": "user%03d", "file": %d}`, key, key, file))
		}
		table.InsertJSON(rows...)
	}
}

const keyIs41 = `{"type": "eq", "term": "k", "value": 41}`

func TestKeyIndexPrunesScanPlansAndJoinPlans(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTableWithColumns("t", "k int", "s string", "file int")
	table.SetSortOrder("file")
	table.SetProperty(tablemeta.PropIndexColumns, "k, S")
	insertInterleaved(table)
	for filter, expected := range map[string]int{
		keyIs41: 1,
		`{"type": "in", "term": "s", "values": ["user041", "user042", "user0415"]}`:                    2,
		`{"type": "eq", "term": "s", "value": "user0415"}`:                                             0,
		`{"type": "and", "left": ` + keyIs41 + `, "right": {"type": "eq", "term": "k", "value": 42}}`:  0,
		`{"type": "or", "left": ` + keyIs41 + `, "right": {"type": "eq", "term": "file", "value": 3}}`: 2,
		`{"type": "or", "left": ` + keyIs41 + `, "right": {"type": "gt", "term": "k", "value": 300}}`:  4,
		`{"type": "not", "child": ` + keyIs41 + `}`:                                                    4,
	} {
		assert.Equal(t, expected, table.CountPlannedFiles(filter), filter)
	}
	assert.Contains(t, table.Get("explain?where=k%3D41").RequireOK().String(), "key-index")
	var plan joinplan.Plan
	table.Server.Do("POST", "/api/v1/join-plans", map[string]any{
		"build": map[string]any{"keys": servertest.KeyRange(2, 2000, 4)},
		"probe": map[string]any{"table": table.ID, "key": "k"},
	}).RequireOK().Decode(&plan)
	assert.EqualValues(t, 1, plan.FilesAfter)
	// A live plan protects its files from cleanup.
	table.Server.Do("DELETE", "/api/v1/join-plans/"+plan.ID, nil).RequireStatus(204)

	table.AlterColumns("id long", "", "file int").RequireOK()
	assert.Equal(t, 1, table.CountPlannedFiles(`{"type": "eq", "term": "id", "value": 41}`),
		"an index follows a rename and a promotion")

	table.SetProperty("restcatalog.inline.max-rows", "9")
	table.InsertJSON(`{"id": 0}`, `{"id": 999}`)
	assert.Equal(t, 1, table.CountPlannedFiles(`{"type": "eq", "term": "id", "value": 41}`), "a flush builds an index")
	for _, call := range []string{"/compact", "/expire?older-than=0s", "/cleanup?older-than=0s"} {
		table.Server.Do("POST", table.Path+call, nil).RequireOK()
	}
	assert.Len(t, table.Glob("key-index/*"), table.CountPlannedFiles("true"),
		"compaction builds an index, and cleanup removes the stale ones")
	assert.Equal(t, 0, table.CountPlannedFiles(`{"type": "eq", "term": "id", "value": 500}`))
}

func TestMissingOrCorruptIndexPrunesNothingUntilRebuilt(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTableWithColumns("t", "k int", "s string", "file int")
	table.Post("index").RequireError(400, tablemeta.PropIndexColumns)
	table.PatchProperty(tablemeta.PropIndexColumns, "kk").RequireError(400, `"kk"`)
	insertInterleaved(table)
	table.SetProperty(tablemeta.PropIndexColumns, "k")
	assert.Equal(t, 4, table.CountPlannedFiles(keyIs41))
	assert.JSONEq(t, `{"indexed-files": 4, "unreadable-files": 0}`, table.Post("index").RequireOK().String())
	assert.Equal(t, 1, table.CountPlannedFiles(keyIs41))

	for i, path := range table.Glob("key-index/*") {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		data[len(data)/2] ^= 1
		require.NoError(t, os.WriteFile(path, data[:len(data)*i/3], 0o600))
	}
	table.Server = table.Server.Restart()
	assert.Equal(t, 4, table.CountPlannedFiles(keyIs41))
	require.NoError(t, os.Remove(table.Glob("data/*.parquet")[0]))
	assert.JSONEq(t, `{"indexed-files": 3, "unreadable-files": 1}`, table.Post("index").RequireOK().String())
}

func TestIndexIsIgnoredForDifferentFileAtSamePath(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	table := s.CreateTable("t", "", tablemeta.PropIndexColumns, "id")
	first := table.AddEngineFile(nil, 1, 3)
	table.Post("index").RequireOK()
	assert.Empty(t, table.ReadLines("where=id%3D2"))
	assert.Len(t, table.ReadLines(""), 2)

	table.Apply(tablemeta.RemoveRef(tablemeta.MainBranch))
	table.AddEngineFile(func(second *manifest.File) {
		from, _ := storage.LocalPath(second.Path)
		to, _ := storage.LocalPath(first.Path)
		require.NoError(t, os.Rename(from, to))
		second.Path = first.Path
	}, 2, 3)
	assert.Equal(t, 1, table.CountPlannedFiles(`{"type": "eq", "term": "id", "value": 2}`))
	assert.Equal(t, []string{`{"id":2}`}, table.ReadLines("select=id&where=id%3D2"),
		"the cached footer is also ignored")
}

func TestIndexIsIgnoredAfterNameMappingChange(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	table := s.CreateTable("t", "", tablemeta.PropIndexColumns, "id")
	table.AddEngineFile(nil, 1, 3)
	countFilesWithMapping := func(id, v string) int {
		table.SetProperty("schema.name-mapping.default",
			fmt.Sprintf(`[{"field-id": 1, "names": [%s]}, {"field-id": 2, "names": [%s]}]`, id, v))
		defer func() { table.Post("index").RequireOK() }()
		return table.CountPlannedFiles(`{"type": "eq", "term": "id", "value": 2}`)
	}
	assert.Equal(t, 1, countFilesWithMapping(`"id"`, `"v"`))
	assert.Equal(t, 0, countFilesWithMapping(`"id"`, `"v", "V"`), "another column's names do not matter")
	assert.Equal(t, 1, countFilesWithMapping(`"id", "ID"`, `"v"`))
	assert.Equal(t, 0, countFilesWithMapping(`"id", "ID"`, `"v"`), "the index is rebuilt")
}

func TestIndexesAreBuiltInTheBackground(t *testing.T) {
	t.Parallel()
	table := servertest.New(t, func(options *server.Options) {
		options.NoMaintenance = false
		options.MaintenanceInterval = 50 * time.Millisecond
	}).CreateTableWithColumns("t", "k int")
	table.InsertKeys(1, 99)
	table.SetProperty(tablemeta.PropIndexColumns, "k")
	isIndexed := func() bool { return len(table.Glob("key-index/*.keys")) == 1 }
	require.Eventually(t, isIndexed, 30*time.Second, 10*time.Millisecond, "when the table changes")

	require.NoError(t, os.Remove(table.Glob("key-index/*.keys")[0]))
	require.Eventually(t, func() bool {
		return table.CountPlannedFiles(keyIs41) == 0
	}, 30*time.Second, 10*time.Millisecond, "when a plan finds an index missing")
}
