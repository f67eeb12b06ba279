package writer_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server"
	"github.com/restcatalog/restcatalog/server/servertest"
	"github.com/restcatalog/restcatalog/writer"
)

func TestInsertInlinesUpToTheRowLimit(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	assert.Equal(t, writer.Result{Rows: 1000, Inlined: true}, fixture.insert("create=true&sort=k", buildCSV(0, 1000)))
	assert.Nil(t, fixture.loadTable().CurrentSnapshot())
	assert.Contains(t, fixture.Do("GET", "/metrics", nil).RequireOK().String(), "restcatalog_inlined_rows 1000\n")
	assert.Equal(t, writer.Result{Rows: 1001}, fixture.insert("create=true&sort=k", buildCSV(1000, 1001)))
	assert.Equal(t, writer.Result{}, fixture.insert("", "k\n"))
	fixture.setProperty(tablemeta.PropInlineMaxRows, "0")
	assert.Equal(t, writer.Result{Rows: 1}, fixture.insert("", buildCSV(2001, 1)))
	assert.Len(t, fixture.loadTable().Snapshots, 3, "a flush precedes the two inserts")
	assert.ElementsMatch(t, buildExpectedRows(2002), fixture.readRows())

	metrics := fixture.Do("GET", "/metrics", nil).RequireOK().String()
	for _, line := range []string{
		`restcatalog_ingested_rows_total{path="inlined"} 1000`, `restcatalog_ingested_rows_total{path="files"} 1002`,
		"restcatalog_inlined_rows 0",
	} {
		assert.Contains(t, metrics, line+"\n")
	}
}

func TestRejectedCreateLeavesNoFilesOrNamespace(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t, func(o *server.Options) { o.MaxUpload = 1 << 20 })
	fixture.postRows("", "k\n1\n").RequireError(404, "create=true")
	fixture.postRows("create=true", "k,v1,x").RequireError(400, "--data-binary")
	fixture.postRows("create=true", "k\n1\n", "Content-Type", "application/x-www-form-urlencoded").
		RequireError(415, "format=csv", "Content-Type: text/csv")
	fixture.postRows("create=true", "k\n1\n", "Content-Encoding", "br").RequireError(415, "gzip or zstd")
	fixture.postRows("create=true&srot=k", "k\n1\n").RequireError(400, "srot")
	fixture.postRows("create=true&sort=missing", "k\n1\n").RequireError(400, "missing")
	fixture.postRows("create=true&partition=day(k)", "k\n1\n").RequireError(400, "day")
	fixture.postRows("create=true&format-version=4", "k\n1\n").RequireError(400, "1 to 3")
	fixture.postRows("create=true&types=k:variant", "k\n1\n").RequireError(400, "variant")
	fixture.postRows("create=true&types=k:int", buildCSV(0, 100_000)+"x\n").
		RequireError(400, `line 100002, column "k": "x"`)
	fixture.postRows("create=true", buildCSV(0, 200_000)).RequireError(413)
	remaining, err := os.ReadDir(filepath.Join(fixture.Options.DataDir, "warehouse"))
	require.NoError(t, err)
	assert.Empty(t, remaining)
	fixture.Do("GET", "/v1/namespaces/in", nil).RequireError(404)
}

func TestInsertOptionsMustMatchExistingTable(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	const layout = "create=true&sort=k+DESC&partition=bucket(4,k)&format-version=1"
	fixture.insert(layout, "k\n1\n")
	fixture.insert(layout, "k\n2\n")
	fixture.postRows("create=true&sort=k", "k\n3\n").RequireError(409, "sort order")
	fixture.postRows("create=true&partition=bucket(8,k)", "k\n3\n").RequireError(409, "partition=")
	fixture.postRows("format-version=2", "k\n3\n").RequireError(409, "format version 1")
	assert.Len(t, fixture.readRows(), 2)
}

func TestEvolveCommitsColumnsWithTheirRows(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	fixture.insert("create=true", "k\n1\n")
	fixture.postRows("", "k,v\n2,x\n").RequireError(400, "evolve=true")
	fixture.postRows("evolve=true", "k,v\nx,x\n").RequireError(400, `"x" is not a valid long`)
	fixture.postRows("evolve=true", "k,v\n2,2026-01-01T00:00:00.000000001\n").RequireError(400, "timestamp_ns")
	assert.Equal(t, 1, fixture.loadTable().CurrentSchema().NumFields())
	fixture.insert("evolve=true", "k,v\n2,x\n")
	assert.True(t, fixture.insert("evolve=true", "V\ny\n").Inlined)
	assert.ElementsMatch(t, []string{`{"k":1,"v":null}`, `{"k":2,"v":"x"}`, `{"k":null,"v":"y"}`}, fixture.readRows())
}

func TestNanosecondsCreateAVersion3Table(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	fixture.insert("create=true", "v\n2026-01-01T00:00:00.000000001\n")
	fixture.flush().RequireOK()
	assert.Equal(t, 3, fixture.loadTable().FormatVersion)
	assert.Equal(t, []string{`{"v":"2026-01-01T00:00:00.000000001"}`}, fixture.readRows())
}

func TestFirstLargeInsertScalesAZOrder(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	fixture.insert("create=true&sort=zorder(k,v)", "k,v\n"+strings.ReplaceAll(buildCSV(0, 2000)[2:], "\n", ",7\n"))
	order, err := fixture.loadTable().Order()
	require.NoError(t, err)
	assert.False(t, order.NeedsScale(0))
}

func TestConcurrentCreatingInsertsAllCommit(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	var clients sync.WaitGroup
	for i := range 6 {
		clients.Go(func() {
			assert.Equal(t, 200, fixture.postRows("create=true&sort=k", buildCSV(i*1001, 1001)).Status)
		})
	}
	clients.Wait()
	assert.ElementsMatch(t, buildExpectedRows(6006), fixture.readRows())
	for _, path := range fixture.listWarehouseFiles() {
		assert.Contains(t, path, fixture.loadTable().UUID)
	}
}

func TestInsertRetriesAfterConcurrentSchemaChange(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	fixture.insert("create=true", "k\n0\n")
	var hasRun atomic.Bool
	fixture.Storage.SetHook(func(_ context.Context, op storage.Op, path string) error {
		if op == storage.OpClose && strings.HasSuffix(path, ".parquet") && !hasRun.Swap(true) {
			assert.Equal(t, 200, fixture.postRows("evolve=true", "other\nx\n").Status)
		}
		return nil
	})
	fixture.insert("evolve=true", "mine\n7\n")
	assert.ElementsMatch(t, []string{
		`{"k":0,"other":null,"mine":null}`, `{"k":null,"other":"x","mine":null}`, `{"k":null,"other":null,"mine":7}`,
	}, fixture.readRows())
}

// Each step fails in turn, before it runs or (for the database) just after it commits, and the client retries.
func TestInsertSurvivesAFailureAtEveryStep(t *testing.T) {
	t.Parallel()
	for name, count := range map[string]int{"inlined": 1, "files": 1001} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fixture := newInsertFixture(t)
			var countdown atomic.Int64
			step := func() error {
				if countdown.Add(-1) == 0 {
					return errors.New("injected")
				}
				return nil
			}
			fixture.DB.SetHook(func(context.Context, db.Call) error { return step() })
			fixture.Storage.SetHook(func(context.Context, storage.Op, string) error { return step() })
			inserts := 0
			for failed := true; failed; inserts++ {
				before, key := fixture.listWarehouseFiles(), fmt.Sprint("key ", inserts)
				countdown.Store(int64(inserts + 1))
				first := fixture.postRows("create=true", buildCSV(inserts*count, count), "Idempotency-Key", key)
				failed = countdown.Swap(-1) <= 0
				require.Contains(t, []int{200, 500, 503}, first.Status, first.String())
				if first.Status == http.StatusServiceUnavailable {
					require.Equal(t, before, fixture.listWarehouseFiles(), first.String())
				}
				assert.EqualValues(t, count,
					fixture.insert("create=true", buildCSV(inserts*count, count), "Idempotency-Key", key).Rows)
			}
			assert.Greater(t, inserts, 5)
			rows := fixture.readRows()
			assert.Len(t, rows, inserts*count)
			assert.Len(t, toSet(rows), inserts*count)
			fixture.postRows("create=true", "k\n-1\n", "Idempotency-Key", "key 0").RequireError(422, "Idempotency-Key")
		})
	}
}

func TestEveryTransformPartitionsInEveryFormatVersion(t *testing.T) {
	t.Parallel()
	const csv = "k,s,ts\n-11,abc,1969-12-31T23:59:59\n25,xyz,2026-03-04T05:06:07\n26,,\n"
	s := servertest.New(t)
	for i, spec := range []string{
		"s", "bucket(1000,k)", "truncate(10,k)", "truncate(1,s)", "year(ts)", "month(ts)", "day(ts)",
		"hour(ts),void(k)",
	} {
		for version := 1; version <= tablemeta.MaxFormatVersion; version++ {
			path := fmt.Sprintf("/api/v1/namespaces/in/tables/t%d-%d", i, version)
			s.Do("POST", fmt.Sprintf("%s/rows?format=csv&create=true&format-version=%d&partition=%s", path, version,
				spec), csv).RequireOK()
			s.Do("POST", path+"/flush", nil).RequireOK()
			for where, k := range map[string]int{
				"k=-11 AND s='abc' AND ts<'1970-01-01'": -11, "k=25 AND s='xyz' AND ts>'2026-03-04'": 25,
				"k=26 AND s IS NULL AND ts IS NULL": 26,
			} {
				assert.JSONEq(t, fmt.Sprintf(`{"k":%d}`, k),
					s.Do("GET", path+"/rows?select=k&where="+url.QueryEscape(where), nil).
						RequireOK().String(), "%s in version %d", spec, version)
			}
			var health struct{ Partitions int }
			s.Do("GET", path, nil).RequireOK().Decode(&health)
			assert.Equal(t, map[bool]int{true: 2, false: 3}[spec == "truncate(10,k)"], health.Partitions, spec)
		}
	}
}

func TestInsertErrorIdentifiesUnsupportedType(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for _, typ := range []string{"variant", "geometry", "geography", "unknown"} {
		table := s.CreateTable(typ, "", "format-version", "3")
		table.SetSchema(`{"id":1,"name":"id","type":"long","required":false},
			{"id":3,"name":"x","required":false,"type":"` + typ + `"}`)
		for _, maxRows := range []int{0, 10} {
			table.SetProperty(tablemeta.PropInlineMaxRows, maxRows)
			response := s.Do("POST", table.Path+"/rows", `[{"id":1}]`)
			assert.Equal(t, 4, response.Status/100, "%s", response)
			assert.Contains(t, response.String(), "type "+typ)
		}
	}
}
