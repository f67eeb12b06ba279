package writer_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server/servertest"
	"github.com/restcatalog/restcatalog/writer"
)

func TestInsertAfterDroppingTheLastFieldOfAStruct(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	fixture.insert("create=true&format=json&sort=id", `{"id": 1, "s": {"a": 1}}`)
	schema := iceberg.NewSchema(0, fixture.loadTable().CurrentSchema().Field(0), iceberg.NestedField{
		ID: 2, Name: "s", Type: &iceberg.StructType{FieldList: []iceberg.NestedField{}},
	})
	require.NoError(t, fixture.commit(tablemeta.AddSchema(schema), tablemeta.SetCurrentSchema(tablemeta.LastAdded)))

	fixture.postRows("format=json", `{"id": 9, "s": {}}`).RequireError(400, `"s"`, "struct with no fields")
	for _, row := range []string{`{"id": 2}`, `{"id": 3, "s": null}`} {
		require.True(t, fixture.insert("format=json", row).Inlined)
		fixture.flush().RequireOK()
	}
	expected := []string{`{"id":1,"s":{}}`, `{"id":2,"s":null}`, `{"id":3,"s":null}`}
	assert.ElementsMatch(t, expected, fixture.readRows())

	// The first file has a struct that is not null, which a rewrite could not keep.
	var result struct {
		RewrittenFiles int `json:"rewritten-files"`
		SkippedFiles   int `json:"skipped-files"`
	}
	fixture.Do("POST", "/api/v1"+fixturePath+"/compact", nil).RequireOK().Decode(&result)
	assert.Equal(t, 2, result.RewrittenFiles)
	assert.Equal(t, 1, result.SkippedFiles)
	assert.ElementsMatch(t, expected, fixture.readRows())
}

func TestPartitionOverflowIsRejected(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for index, test := range []struct{ columnType, partition, overflowing, lowest string }{
		{"int", "truncate(10000,x)", "-2147480001", "-2147480000"},
		{"long", "truncate(10,x)", "-9223372036854775801", "-9223372036854775800"},
		{"decimal(4,2)", "truncate(100,x)", "-99.01", "-99.00"},
	} {
		path := fmt.Sprintf("/api/v1/namespaces/db/tables/t%d", index)
		post := func(query, value string) *servertest.Response {
			return s.Do("POST", path+"/rows?format=csv&"+query, "x\n"+value+"\n")
		}
		create := "create=true&types=x:" + test.columnType + "&partition=" + test.partition
		post(create, test.overflowing).RequireError(400, `column "x"`, "overflows")
		s.Do("GET", path, nil).RequireError(404)
		post(create, test.lowest).RequireOK()
		s.Do("PATCH", path+"/properties", map[string]string{tablemeta.PropInlineMaxRows: "0"}).RequireOK()
		post("", test.overflowing).RequireError(400, `column "x"`, "overflows")
		s.Do("POST", path+"/flush", nil).RequireOK()
		assert.Contains(t, s.Do("GET", path+"/check", nil).RequireOK().String(), `"ok":true`)
	}
}

func TestHourOverflowIsRejected(t *testing.T) {
	t.Parallel()
	const microsPerHour = 3_600_000_000
	fixture := newInsertFixture(t)
	fixture.insert("create=true&types=x:timestamp&partition=hour(x)", "x\n")
	layout, err := batch.Schema(fixture.loadTable().CurrentSchema())
	require.NoError(t, err)
	post := func(micros int64) *servertest.Response {
		column, err := batch.FromLiterals(iceberg.PrimitiveTypes.Timestamp,
			[]iceberg.Literal{iceberg.TimestampLiteral(micros)})
		require.NoError(t, err)
		return fixture.postRows("format=arrow",
			string(encodeArrowStream(t, batch.New(layout, []arrow.Array{column}, 1))))
	}
	post((math.MaxInt32+1)*microsPerHour).RequireError(400, `column "x"`, "overflows")
	post(math.MinInt32*microsPerHour-1).RequireError(400, `column "x"`, "overflows")
	post((math.MaxInt32+1)*microsPerHour - 1).RequireOK()
	post(math.MinInt32 * microsPerHour).RequireOK()
	assert.Equal(t, "2", fixture.getCommittedRowCount())
}

func TestRowInlinedDuringSpecChangeIsFlushedUnderCompatibleSpec(t *testing.T) {
	t.Parallel()
	fixture := newInsertFixture(t)
	fixture.insert("create=true&types=x:decimal(2,0)", "x\n")
	loadedByInsert := fixture.loadTable()
	spec := iceberg.NewPartitionSpec(iceberg.PartitionField{
		SourceIDs: []int{1}, Name: "p", Transform: iceberg.TruncateTransform{Width: 1000},
	})
	require.NoError(t, fixture.commit(tablemeta.AddSpec(&spec), tablemeta.SetDefaultSpec(tablemeta.LastAdded)))

	layout, err := batch.Schema(loadedByInsert.CurrentSchema())
	require.NoError(t, err)
	column, err := batch.FromLiterals(iceberg.DecimalTypeOf(2, 0),
		[]iceberg.Literal{iceberg.DecimalLiteral{Val: decimal128.FromI64(-1)}})
	require.NoError(t, err)
	encoded := batch.Encode(nil, batch.New(layout, []arrow.Array{column}, 1))
	require.NoError(t, fixture.DB.Atomic(t.Context(), metadata.InlineStatements(loadedByInsert, encoded, 1, 1<<20)...))

	assert.Equal(t, "1", fixture.getCommittedRowCount())
	assert.Len(t, fixture.readRows(), 1)
}

func TestOversizedPartitionsAreNotInlined(t *testing.T) {
	t.Parallel()
	buildSpec := func(fieldCount, minWidth int) *iceberg.PartitionSpec {
		fields := make([]iceberg.PartitionField, fieldCount)
		for i := range fields {
			fields[i] = iceberg.PartitionField{
				SourceIDs: []int{1}, Name: fmt.Sprint("p", i),
				Transform: iceberg.TruncateTransform{Width: minWidth + i},
			}
		}
		return new(iceberg.NewPartitionSpec(fields...))
	}
	fixture := newInsertFixture(t)
	fixture.insert("create=true", "text\na\n")
	require.ErrorContains(t, fixture.commit(tablemeta.AddSpec(buildSpec(1025, 1))), "1025 fields")

	require.NoError(t,
		fixture.commit(tablemeta.AddSpec(buildSpec(20, 1<<20)), tablemeta.SetDefaultSpec(tablemeta.LastAdded)))
	require.True(t, fixture.insert("", "text\nc\n").Inlined)
	fixture.postRows("", "text\n"+strings.Repeat("d", 1<<20)+"\n").RequireError(413, "partitions")
	assert.Equal(t, "2", fixture.getCommittedRowCount())
}

// layoutGenerator generates table definitions and rows with the boundary values that the protocol allows.
type layoutGenerator struct {
	random      *rand.Rand
	lastFieldID int
}

// edgeValues holds JSON values of each primitive type.
var edgeValues = []struct {
	typeName string
	values   []string
}{
	{"boolean", []string{"true"}},
	{"int", []string{"-2147483648", "2147483647", "0"}},
	{"long", []string{"-9223372036854775808", "9223372036854775807", "0"}},
	{"double", []string{`"NaN"`, `"-Infinity"`, "-0.0"}},
	{"decimal(2, 0)", []string{"-99", "99", "0"}},
	{"decimal(38, 38)", []string{"-0." + strings.Repeat("9", 38), "0"}},
	{"date", []string{`"0001-01-01"`, `"9999-12-31"`}},
	{"time", []string{`"23:59:59.999999"`}},
	{"timestamp", []string{`"0001-01-01T00:00:00"`, `"9999-12-31T23:59:59.999999"`}},
	{"timestamptz_ns", []string{`"1677-09-22T00:00:00Z"`, `"2262-04-11T00:00:00Z"`}},
	{"string", []string{`""`, `"\u0000"`, `"` + strings.Repeat("\U0010FFFF", 600) + `"`}},
	{"binary", []string{`""`, `"ffff"`}},
	{"fixed[1]", []string{`"ff"`}},
	{"uuid", []string{`"10000000-0000-0000-0000-000000000000"`, `"f0000000-0000-0000-0000-000000000000"`}},
}

type jsonObject = map[string]any

func (g *layoutGenerator) nextFieldID() int {
	g.lastFieldID++
	return g.lastFieldID
}

// generateType returns a type in the protocol's JSON, and a generator of its values.
func (g *layoutGenerator) generateType(depth int) (fieldType any, generateValue func() string) {
	switch choice := g.random.IntN(9); {
	case depth < 3 && choice < 2:
		return g.generateStruct(depth+1, g.random.IntN(3))
	case depth < 3 && choice == 2:
		element, generateElement := g.generateType(depth + 1)
		list := jsonObject{
			"type": "list", "element-id": g.nextFieldID(), "element": element,
			"element-required": g.random.IntN(3) == 0,
		}
		return list, func() string { return "[" + g.generateNullable(generateElement) + "]" }
	case depth < 3 && choice == 3:
		value, generateItem := g.generateType(depth + 1)
		mapType := jsonObject{
			"type": "map", "key-id": g.nextFieldID(), "key": "string",
			"value-id": g.nextFieldID(), "value": value, "value-required": g.random.IntN(3) == 0,
		}
		return mapType, func() string { return `{"k":` + g.generateNullable(generateItem) + "}" }
	}
	primitive := servertest.PickRandom(g.random, edgeValues)
	return primitive.typeName, func() string { return servertest.PickRandom(g.random, primitive.values) }
}

func (g *layoutGenerator) generateStruct(depth, fieldCount int) (jsonObject, func() string) {
	fields := make([]jsonObject, fieldCount)
	generators := make([]func() string, fieldCount)
	for i := range fields {
		fields[i] = jsonObject{
			"id": g.nextFieldID(), "name": fmt.Sprint("c", g.lastFieldID), "required": g.random.IntN(5) == 0,
		}
		fields[i]["type"], generators[i] = g.generateType(depth)
	}
	return jsonObject{"type": "struct", "fields": fields}, func() string {
		var members []string
		for i, field := range fields {
			members = append(members, fmt.Sprintf("%q:%s", field["name"], g.generateNullable(generators[i])))
		}
		return "{" + strings.Join(members, ",") + "}"
	}
}

func (g *layoutGenerator) generateNullable(generateValue func() string) string {
	if g.random.IntN(5) == 0 {
		return "null"
	}
	return generateValue()
}

// generateUpdate returns a change of spec, order or property, which the catalog may reject.
func (g *layoutGenerator) generateUpdate(table *tablemeta.Metadata) string {
	sourceID := 1 + g.random.IntN(max(table.LastColumnID, 1))
	transform := servertest.PickRandom(g.random, []string{
		"identity", "identity", "void", "bucket[3]", "truncate[7]", "truncate[2147483647]", "year", "day", "hour",
	})
	switch g.random.IntN(4) {
	case 0:
		property := servertest.PickRandom(g.random, [][2]string{
			{"write.data.path", table.Location + "/" + strings.Repeat("n", 300)},
			{"write.data.path", table.MetadataLog[0].MetadataFile},
			{"write.target-file-size-bytes", "1"},
			{"write.parquet.page-size-bytes", "1"},
			{"write.parquet.compression-codec", "brotli"},
			{"write.parquet.compression-level", "99"},
			{"write.metadata.metrics.default", "full"},
			{"commit.manifest.min-count-to-merge", "2"},
			{tablemeta.PropIndexColumns, fmt.Sprint("c", sourceID)},
		})
		return fmt.Sprintf(`{"action":"set-properties","updates":{%q:%q}}`, property[0], property[1])
	case 1:
		return fmt.Sprintf(`{"action":"add-sort-order","sort-order":{"order-id":1,"fields":[
			{"source-id":%d,"transform":%q,"direction":"desc","null-order":"nulls-last"}]}},
			{"action":"set-default-sort-order","sort-order-id":-1}`, sourceID, transform)
	}
	return fmt.Sprintf(`{"action":"add-spec","spec":{"spec-id":1,
		"fields":[{"source-id":%d,"name":"1 p","transform":%q}]}},
		{"action":"set-default-spec","spec-id":-1}`, sourceID, transform)
}

// generateArrowBody returns an Arrow stream that may have nulls in the schema's required fields, at any depth.
func (g *layoutGenerator) generateArrowBody(t *testing.T, schema *iceberg.Schema) []byte {
	text, err := json.Marshal(schema)
	require.NoError(t, err)
	var relaxed iceberg.Schema
	require.NoError(t,
		json.Unmarshal(bytes.ReplaceAll(text, []byte(`required":true`), []byte(`required":false`)), &relaxed))
	return encodeArrowStream(t, batch.DecodeDictionaries(batchtest.Random(g.random, &relaxed, 3)))
}

func encodeArrowStream(t *testing.T, rows arrow.RecordBatch) []byte {
	var body bytes.Buffer
	stream := ipc.NewWriter(&body, ipc.WithSchema(rows.Schema()))
	require.NoError(t, stream.Write(rows))
	require.NoError(t, stream.Close())
	return body.Bytes()
}

func TestEveryAcknowledgedInsertFlushes(t *testing.T) {
	t.Parallel()
	seedCount := 50
	if os.Getenv("RESTCATALOG_SOAK") == "1" {
		seedCount = 700
	}
	s := servertest.New(t)
	s.Do("POST", "/v1/namespaces", jsonObject{"namespace": []string{"in"}}).RequireOK()
	var inlinedCount, rejectedCount int
	for seed := range seedCount {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			fixture := insertFixture{s.WithT(t)}
			g := &layoutGenerator{random: rand.New(rand.NewPCG(uint64(seed), 0))}
			schema, generateRow := g.generateStruct(0, g.random.IntN(5))
			definition := jsonObject{"name": "t", "schema": schema, "properties": jsonObject{"format-version": "3"}}
			fixture.Do("POST", "/v1/namespaces/in/tables", definition).RequireOK()
			defer fixture.Do("POST", "/v1/tables/rename", jsonObject{
				"source":      jsonObject{"namespace": []string{"in"}, "name": "t"},
				"destination": jsonObject{"namespace": []string{"in"}, "name": fmt.Sprint("seed", seed)},
			})
			fixture.setProperty("comment", "starts the metadata log")

			var acknowledgedRows int64
			for range 8 {
				if response := fixture.Do("POST", "/v1"+fixturePath,
					`{"updates":[`+g.generateUpdate(fixture.loadTable().Metadata)+`]}`); response.Status != 200 {
					response.RequireError(400)
				}
				format, body := "json", []byte(generateRow())
				if g.random.IntN(3) == 0 {
					format, body = "arrow", g.generateArrowBody(t, fixture.loadTable().CurrentSchema())
				}
				response := fixture.Do("POST", "/api/v1"+fixturePath+"/rows?format="+format, body)
				if response.Status != 200 {
					require.Contains(t, []int{400, 406}, response.Status, response.String())
					rejectedCount++
					continue
				}
				var result writer.Result
				response.Decode(&result)
				acknowledgedRows += result.Rows
				if result.Inlined {
					inlinedCount++
				}
			}
			require.Equal(t, fmt.Sprint(acknowledgedRows), fixture.getCommittedRowCount())
			require.Contains(t, fixture.Do("GET", "/api/v1"+fixturePath+"/check", nil).RequireOK().String(),
				`"ok":true`)
		})
	}
	t.Logf("%d inserts were inlined, and %d were rejected", inlinedCount, rejectedCount)
	assert.Greater(t, inlinedCount, seedCount)
	assert.Greater(t, rejectedCount, seedCount)
}
