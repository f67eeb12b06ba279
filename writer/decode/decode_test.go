package decode

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/internal/scalar"
)

var testLimits = Limits{MemoryBytes: 64 << 20}

// decodeBody decodes a body as an insert does. Without a schema, or with evolve=true, it infers one.
func decodeBody(
	t testing.TB, query, body string, existing *iceberg.Schema,
) (*iceberg.Schema, []arrow.RecordBatch, error) {
	values, err := url.ParseQuery(query)
	require.NoError(t, err)
	options, err := ParseOptions(values, "text/csv", "")
	if err != nil {
		return nil, nil, err
	}
	upload, err := Spool{MaxBytes: 64 << 20}.Receive(strings.NewReader(body), options)
	if err != nil {
		return nil, nil, err
	}
	defer upload.Close()
	attempt := func() (schema *iceberg.Schema, _ []arrow.RecordBatch, err error) {
		schema = existing
		if existing == nil {
			schema, err = upload.InferSchema(t.Context(), nil, 0, testLimits)
		} else if values.Has("evolve") {
			schema, err = upload.InferSchema(t.Context(), existing, existing.HighestFieldID(), testLimits)
		}
		if err != nil {
			return nil, nil, err
		}
		streams, err := upload.Streams(t.Context(), schema, testLimits)
		if err != nil {
			return nil, nil, err
		}
		batches, err := batch.Collect(pipeline.Concat(streams...))
		return schema, batches, err
	}
	for {
		schema, batches, failure := attempt()
		if retry, err := upload.ShouldRetry(t.Context(), failure, schema, testLimits); err != nil {
			return nil, nil, err
		} else if !retry {
			return schema, batches, failure
		}
	}
}

// parseSchema reads "name:type name:type!", where ! marks a required column.
func parseSchema(columns string) *iceberg.Schema {
	if columns == "" {
		return nil
	}
	if strings.HasPrefix(columns, "[") {
		decoder := json.NewDecoder(strings.NewReader(columns))
		var fields []iceberg.NestedField
		if err := decoder.Decode(&fields); err != nil {
			panic(err)
		}
		return iceberg.NewSchema(0, fields...)
	}
	var fields []iceberg.NestedField
	for i, column := range strings.Fields(columns) {
		column, required := strings.CutSuffix(column, "!")
		types, err := parseTypes(column)
		if err != nil {
			panic(err)
		}
		for name, typ := range types {
			fields = append(fields, iceberg.NestedField{ID: i + 1, Name: name, Type: typ, Required: required})
		}
	}
	return iceberg.NewSchema(0, fields...)
}

func describeType(typ iceberg.Type) string {
	nested, ok := typ.(iceberg.NestedType)
	if !ok {
		return strings.ReplaceAll(typ.String(), " ", "")
	}
	var fields []string
	for _, field := range nested.Fields() {
		fields = append(fields, field.Name+":"+describeType(field.Type))
	}
	return "<" + strings.Join(fields, " ") + ">"
}

func describeValue(column arrow.Array, typ iceberg.Type, row int) string {
	var parts []string
	switch values := column.(type) {
	case *array.Struct:
		for i, field := range typ.(iceberg.NestedType).Fields() {
			parts = append(parts, describeValue(values.Field(i), field.Type, row))
		}
	case array.ListLike:
		fields := typ.(iceberg.NestedType).Fields()
		items := fields[0].Type
		if len(fields) == 2 {
			items = &iceberg.StructType{FieldList: fields}
		}
		for from, to := values.ValueOffsets(row); from < to; from++ {
			parts = append(parts, describeValue(values.ListValues(), items, int(from)))
		}
	default:
		if !column.IsNull(row) {
			return scalar.Format(typ, batch.Literal(column, typ, row))
		}
	}
	if column.IsNull(row) {
		return "∅"
	}
	return "(" + strings.Join(parts, "|") + ")"
}

// describe prints "<name:type …> (value|value) (value|value)", with ∅ for null.
func describe(schema *iceberg.Schema, batches []arrow.RecordBatch) string {
	typ := new(schema.AsStruct())
	parts := []string{describeType(typ)}
	for _, rows := range batches {
		allRows := array.RecordToStructArray(rows)
		for row := range allRows.Len() {
			parts = append(parts, describeValue(allRows, typ, row))
		}
	}
	return strings.Join(parts, " ")
}

// decodeCase is an upload and the expected output of describe. An expected value that starts with "error: " lists error
// fragments separated by "…".
type decodeCase struct{ name, table, query, body, expected string }

func runCases(t *testing.T, examples []decodeCase) {
	for _, e := range examples {
		t.Run(e.name, func(t *testing.T) {
			schema, batches, err := decodeBody(t, e.query, e.body, parseSchema(e.table))
			if fragments, rejected := strings.CutPrefix(e.expected, "error: "); rejected {
				if err == nil {
					t.Fatal("accepted as", describe(schema, batches))
				}
				assert.NotEqual(t, fault.Internal, fault.KindOf(err))
				for fragment := range strings.SplitSeq(fragments, "…") {
					assert.ErrorContains(t, err, fragment)
				}
				return
			}
			require.NoError(t, err)
			actual := describe(schema, batches)
			if !strings.HasPrefix(e.expected, "<") {
				actual = strings.TrimPrefix(actual, describe(schema, nil)+" ")
			}
			assert.Equal(t, e.expected, actual)
		})
	}
}

func compressGzip(text string) string {
	var out bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, _ = writer.Write([]byte(text))
	_ = writer.Close()
	return out.String()
}

func compressZstd(text string) string {
	encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))
	return string(encoder.EncodeAll([]byte(text), nil))
}

func TestBodyCompressionAndEncoding(t *testing.T) {
	const csv, rows = "a,b\n1,é\n", "<a:long b:string> (1|é)"
	runCases(t, []decodeCase{
		{"gzip", "", "", compressGzip(csv), rows},
		{"zstd", "", "", compressZstd(csv), rows},
		{"truncated gzip", "", "", compressGzip(csv)[:20], "error: truncated"},
		{"truncated zstd", "", "", compressZstd(csv)[:12], "error: truncated"},
		{"decompression bomb", "", "", strings.Repeat(compressZstd(strings.Repeat("a,b\n", 1<<20)), 17),
			"error: decompressed body…64 MiB"},
		{"empty", "", "", "", "error: empty"},
		{"UTF-8 BOM", "", "", "\ufeff" + csv, rows},
		{"UTF-16 BOM", "", "", "\xff\xfea\x00,\x00b\x00\n\x001\x00,\x00\xe9\x00\n\x00", rows},
		{"UTF-16 with no BOM", "", "", "a\x00,\x00b\x00\n\x00x\x00,\x00y\x00\n\x00", "error: encoding=utf-16le"},
		{"named encoding", "", "encoding=windows-1252", "a,b\n1,\xe9\n", rows},
		{"unnamed encoding", "", "", "a,b\n1,x\n1,\xe9\n", "error: line 3…0xE9…encoding="},
		{"unknown format", "", "format=xlsx", csv, "error: format=csv"},
		{"bad option", "", "decimal=dot", csv, "error: point or comma"},
		{"bad type", "", "types=a:number", csv, "error: not an Iceberg type"},
		{"type of no column", "", "types=c:int", csv, `error: "c"`},
	})
}

// The rows contain the byte sequences at which chunks are split, and the last row changes a column's type.
func TestMultipleChunksPreserveRowOrder(t *testing.T) {
	const rows = 17000
	filler := strings.Repeat("x", 500)
	text := func(i int) string { return fmt.Sprintf("%s\"},\n{\r\n%d]\\", filler, i) }
	quoted := func(i int) string { encoded, _ := json.Marshal(text(i)); return string(encoded) }
	object := func(i int, n string) string { return `{"n":` + n + `,"s":` + quoted(i) + `}` }
	for name, c := range map[string]struct {
		query, start, between, end string
		row                        func(i int, n string) string
		lastLine                   int
	}{
		"csv": {"", "n,s\r\n", "\r\n", "", func(i int, n string) string {
			return n + `,"` + strings.ReplaceAll(text(i), `"`, `""`) + `"`
		}, 3*rows - 1},
		"ndjson":   {"format=ndjson", "", "\n", "\n", object, rows},
		"one line": {"format=ndjson", "", "", "", object, 1},
		"array":    {"format=json", "[\n", ",\n", "\n]", object, rows + 1},
	} {
		t.Run(name, func(t *testing.T) {
			lines := make([]string, rows)
			for i := range lines {
				lines[i] = c.row(i, fmt.Sprint(i))
			}
			lines[rows-1] = c.row(rows-1, "0.5")
			body := c.start + strings.Join(lines, c.between) + c.end
			require.Greater(t, len(body), 2*chunkBytes)

			schema, batches, err := decodeBody(t, c.query, body, nil)
			require.NoError(t, err)
			assert.Equal(t, "<n:double s:string>", describe(schema, nil))
			texts := batch.Concat(batches).Column(1).(*array.String)
			require.Equal(t, rows, texts.Len())
			for i := range rows {
				if texts.Value(i) != text(i) {
					t.Fatalf("row %d is %q", i, texts.Value(i))
				}
			}
			_, _, err = decodeBody(t, c.query, body, parseSchema("n:long s:string"))
			assert.ErrorContains(t, err, fmt.Sprintf(`line %d, column "n": "0.5"`, c.lastLine))
		})
	}
}

// fuzzFormat requires that any body is decoded into valid arrays, or rejected with a classified error.
func fuzzFormat(f *testing.F, format string, table *iceberg.Schema) {
	f.Fuzz(func(t *testing.T, body string) {
		for _, existing := range []*iceberg.Schema{nil, table} {
			_, batches, err := decodeBody(t, "format="+format, body, existing)
			if err != nil {
				require.NotEqual(t, fault.Internal, fault.KindOf(err), err)
			}
			for _, rows := range batches {
				require.NoError(t, array.ValidateRecordFull(rows))
			}
		}
	})
}
