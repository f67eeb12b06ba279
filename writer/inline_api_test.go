package writer_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server"
	"github.com/restcatalog/restcatalog/server/servertest"
	"github.com/restcatalog/restcatalog/writer"
)

func TestInlinedValuesRoundTrip(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	long := strings.Repeat("n", 69)
	row := fmt.Sprintf(`{"%[1]sa":"q\"b\\z\u0000","%[1]sb":"é","bytes":"00ff"}`, long)
	require.True(t, fixture.insert("create=true&format=json&types=bytes:binary", row).Inlined)
	assert.JSONEq(t, row, fixture.readRows()[0])
	fixture = insertFixture{fixture.Restart()}
	fixture.flush().RequireOK()
	assert.JSONEq(t, row, fixture.readRows()[0])
}

func TestFlushEndpoint(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	fixture.flush().RequireError(404)
	fixture.insert("create=true&sort=k&partition=truncate(10,k)", buildCSV(10, 10))
	fixture.insert("", buildCSV(0, 10))
	assert.JSONEq(t, `{"dry-run":true,"rows":20}`,
		fixture.Do("POST", "/api/v1"+fixturePath+"/flush?dry-run=true", nil).RequireOK().String())
	var flushed writer.FlushResult
	fixture.flush().RequireOK().Decode(&flushed)
	assert.Equal(t, writer.FlushResult{
		Rows: 20, Files: 2, Bytes: flushed.Bytes, SnapshotID: fixture.loadTable().CurrentSnapshot().ID,
	}, flushed)
	assert.Equal(t, metadata.Backlog{LastSeq: 2}, fixture.loadTable().Inlined)
	assert.ElementsMatch(t, buildExpectedRows(20), fixture.readRows())
	assert.JSONEq(t, `{"rows":0,"files":0,"bytes":0}`, fixture.flush().RequireOK().String())
	assert.Len(t, fixture.loadTable().Snapshots, 1)
}

func TestBackgroundFlush(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		age   time.Duration
		size  server.Bytes
		asJob bool
	}{
		"by age": {time.Millisecond, 1 << 20, false}, "by size": {time.Hour, 100, false},
		"as a job": {time.Hour, 1 << 20, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fixture := newInsertFixture(t, func(o *server.Options) {
				o.NoMaintenance, o.FlushAge, o.FlushSize = false, c.age, c.size
			})
			fixture.insert("create=true", buildCSV(0, 100))
			if c.asJob {
				fixture.Do("POST", "/api/v1"+fixturePath+"/flush?wait=false", nil).RequireStatus(202)
			}
			servertest.WaitUntil(t, func() bool {
				return fixture.loadTable().Inlined.Rows == 0
			})
			assert.Len(t, fixture.readRows(), 100)
		})
	}
}

func TestFullBacklogReturnsRetryAfter(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t, func(o *server.Options) { o.MaxBacklog = 500 })
	fixture.insert("create=true", buildCSV(0, 100))
	full := fixture.postRows("", "k\n100\n")
	full.RequireError(429, "flush")
	assert.NotEmpty(t, full.Header.Get("Retry-After"))
	fixture.flush().RequireOK()
	fixture.insert("", "k\n100\n")
	assert.ElementsMatch(t, buildExpectedRows(101), fixture.readRows())
}

func TestStandardLoadFlushesUnlessStalenessIsAllowed(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	fixture.insert("create=true", "k\n0\n")
	assert.Equal(t, "1", fixture.getCommittedRowCount())
	fixture.setProperty(tablemeta.PropInlineMaxStaleness, "1d")
	fixture.insert("", "k\n1\n")
	assert.Equal(t, "1", fixture.getCommittedRowCount())
	fixture.setProperty(tablemeta.PropInlineMaxStaleness, "1ns")
	assert.Equal(t, "2", fixture.getCommittedRowCount())
}

func TestFlushUsesTimestampOfOldestRow(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	fixture.insert("create=true", "k\n0\n")
	arrived := fixture.loadTable().Inlined.SinceMS
	require.Eventually(t, func() bool { return time.Now().UnixMilli() > arrived }, time.Minute, time.Millisecond)
	fixture.insert("", "k\n1\n")
	fixture.flush().RequireOK()
	loaded := fixture.loadTable()
	assert.Equal(t, []int64{arrived, arrived, arrived}, []int64{
		loaded.LastUpdatedMS, loaded.CurrentSnapshot().TimestampMS, loaded.SnapshotLog[0].TimestampMS,
	})
}

func TestFailedFlushKeepsItsRowsAndRemovesItsFiles(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	fixture.insert("create=true", buildCSV(0, 5))
	before := fixture.listWarehouseFiles()
	for _, suffix := range []string{".parquet", ".avro", ".metadata.json"} {
		fixture.Storage.SetHook(func(_ context.Context, op storage.Op, path string) error {
			if op == storage.OpClose && strings.HasSuffix(path, suffix) {
				return errors.New("injected")
			}
			return nil
		})
		fixture.Do("GET", "/v1"+fixturePath, nil).RequireError(503, "flush")
		assert.Equal(t, before, fixture.listWarehouseFiles())
		assert.Len(t, fixture.readRows(), 5)
	}
	fixture.Storage.SetHook(nil)
	assert.Equal(t, "5", fixture.getCommittedRowCount())
}

func TestInsertsDuringFlushesAppearOnce(t *testing.T) {
	t.Parallel()
	const clients = 4
	insertsPerClient := 100
	if os.Getenv("RESTCATALOG_SOAK") != "" {
		insertsPerClient = 1000
	}
	fixture := newInsertFixture(t)
	fixture.insert("create=true&sort=k&types=k:long", "k\n")
	// With two servers, flushes also run concurrently with each other.
	other := fixture
	if fixture.DB.IsPostgres() {
		other = insertFixture{servertest.Start(t, fixture.Options)}
	}
	var commits, acknowledged atomic.Int64
	fixture.Storage.SetHook(func(_ context.Context, op storage.Op, path string) error {
		if op == storage.OpCreate && strings.HasSuffix(path, ".metadata.json") && commits.Add(1) == 1 {
			return errors.New("injected")
		}
		return nil
	})
	var inserting, flushing sync.WaitGroup
	for client := range clients {
		inserting.Go(func() {
			for i := range insertsPerClient {
				assert.Equal(t, 200, fixture.postRows("", buildCSV(client*insertsPerClient+i, 1)).Status)
				acknowledged.Add(1)
			}
		})
	}
	for _, instance := range []insertFixture{fixture, other} {
		flushing.Go(func() {
			for result := false; !result; {
				minRowCount := acknowledged.Load()
				result = minRowCount == int64(clients*insertsPerClient)
				assert.Contains(t, []int{200, 503}, instance.flush().Status)
				rows := instance.readRows()
				assert.GreaterOrEqual(t, int64(len(rows)), minRowCount)
				assert.Len(t, toSet(rows), len(rows))
			}
		})
	}
	inserting.Wait()
	flushing.Wait()
	fixture.Storage.SetHook(nil)
	assert.Equal(t, fmt.Sprint(clients*insertsPerClient), fixture.getCommittedRowCount())
	assert.ElementsMatch(t, buildExpectedRows(clients*insertsPerClient), fixture.readRows())
}

func TestSchemaChangesDuringInsertsLoseNoRows(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	fixture.insert("create=true&types=k:int", "k\n0\n")
	var stop atomic.Bool
	var inserting sync.WaitGroup
	inserted := 1
	inserting.Go(func() {
		for ; !stop.Load(); inserted++ {
			assert.Equal(t, 200, fixture.postRows("", buildCSV(inserted, 1)).Status)
		}
	})
	for round := range 6 {
		fields := []iceberg.NestedField{{ID: 1, Name: "k", Type: iceberg.PrimitiveTypes.Int64}}
		if round%2 == 0 {
			fields = append(fields, iceberg.NestedField{
				ID: 2 + round, Name: "extra", Type: iceberg.PrimitiveTypes.String,
			})
		}
		assert.NoError(t, fixture.commit(tablemeta.AddSchema(iceberg.NewSchema(0, fields...)),
			tablemeta.SetCurrentSchema(tablemeta.LastAdded)))
	}
	stop.Store(true)
	inserting.Wait()
	assert.Equal(t, fmt.Sprint(inserted), fixture.getCommittedRowCount())
	assert.ElementsMatch(t, buildExpectedRows(inserted), fixture.readRows())
}

func TestUnsupportedSettingsDoNotBlockFlush(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	fixture.insert("create=true", buildCSV(0, 3))
	order := tablemeta.Update{Action: "add-sort-order", SortOrder: json.RawMessage(
		`{"order-id":1,"fields":[{"source-id":1,"transform":"future","direction":"asc","null-order":"nulls-first"}]}`)}
	// Each update is either rejected now, or tolerated by the flush.
	_ = fixture.commit(order, tablemeta.SetDefaultSortOrder(tablemeta.LastAdded))
	_ = fixture.commit(tablemeta.SetProperties(map[string]string{"write.parquet.compression-codec": "lzo"}))
	assert.Equal(t, "3", fixture.getCommittedRowCount())
}

func TestBacklogOverPartitionLimitOfOneWriteIsFlushed(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	const inserts = 20 // Together their partition values exceed the limit of one write.
	for i := range inserts {
		require.True(t, fixture.insert("create=true&sort=k&partition=s",
			fmt.Sprintf("k,s\n%d,%c%s\n", i, 'a'+i, strings.Repeat("x", 900_000))).Inlined)
	}
	before := fixture.readRows()
	assert.Equal(t, fmt.Sprint(inserts), fixture.getCommittedRowCount())
	assert.Len(t, fixture.loadTable().Snapshots, 1)
	assert.True(t, slices.Equal(slices.Sorted(slices.Values(before)), slices.Sorted(slices.Values(fixture.readRows()))))
}

func TestUnflushableRowsAreRejected(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ old, new, cause string }{
		"encrypted":             {`"properties":{`, `"properties":{"encryption.key-id":"k",`, "encrypted"},
		"unknown transform":     {`"bucket[4]"`, `"future"`, "transform"},
		"missing manifest list": {`"manifest-list":"`, `"manifest-list":"/elsewhere`, "/elsewhere"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fixture := newInsertFixture(t)
			fixture.insert("create=true&partition=bucket(4,k)", "k\n0\n")
			fixture.flush().RequireOK()
			loaded := fixture.loadTable()
			require.Contains(t, string(loaded.JSON()), c.old)
			path := loaded.Location + "/metadata/edited.metadata.json"
			edited := strings.Replace(strings.ReplaceAll(string(loaded.JSON()), "file://", ""), c.old, c.new, 1)
			require.NoError(t, loaded.FS.WriteFile(t.Context(), path, []byte(edited)))
			fixture.Do("POST", "/v1/namespaces/in/register", map[string]any{
				"name": "t", "metadata-location": path, "overwrite": true,
			}).RequireOK()

			response := fixture.postRows("", "k\n1\n")
			assert.Equal(t, 4, response.Status/100, "%s", response)
			assert.Contains(t, response.String(), c.cause)
			assert.Equal(t, "1", fixture.getCommittedRowCount())
		})
	}
}

func TestNullInRequiredFieldIsNeverInlined(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for name, c := range map[string]struct{ typ, value string }{
		"struct": {`{"type":"struct","fields":[{"id":4,"name":"f","type":"long","required":%t}]}`, `{"f":null}`},
		"list":   {`{"type":"list","element-id":4,"element":"long","element-required":%t}`, `[1,null]`},
		"map": {
			`{"type":"map","key-id":4,"key":"string","value-id":5,"value":"long","value-required":%t}`, `{"a":null}`,
		},
	} {
		optional := s.CreateTable("optional "+name, "")
		strict := s.CreateTable("strict "+name, "", tablemeta.PropInlineMaxRows, "10")
		for table, required := range map[*servertest.Table]bool{optional: false, strict: true} {
			table.SetSchema(`{"id":3,"name":"x","required":false,"type":` + fmt.Sprintf(c.typ, required) + `}`)
		}
		s.Do("POST", optional.Path+"/rows", `[{"x":`+c.value+`}]`).RequireOK()
		for _, format := range []string{"csv", "ndjson", "parquet", "arrow"} {
			body := s.Do("GET", optional.Path+"/rows?format="+format, nil).RequireOK().Body
			s.Do("POST", strict.Path+"/rows?format="+format, body).RequireError(400, "required")
		}
	}
}

func TestSmallInsertReservesMemoryOnlyIfItCanExpand(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	var reserved atomic.Int64
	s.DB.SetHook(func(_ context.Context, call db.Call) error {
		if strings.Contains(call.SQL, "INSERT INTO relations") {
			reserved.Store(s.Memory.Reserved())
		}
		return nil
	})
	for _, columns := range []int{500, 10} {
		var body strings.Builder
		for column := range columns {
			fmt.Fprintf(&body, `{"c%d": 1}`, column)
		}
		response := s.Do("POST", fmt.Sprintf("/api/v1/namespaces/a/tables/t%d/rows?format=ndjson&create=true", columns),
			body.String()).RequireOK()
		require.Contains(t, response.String(), `"inlined":true`)
		require.Equal(t, columns > 10, reserved.Load() > 0)
	}
}
