package decode

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	parquetformat "github.com/parquet-go/parquet-go/format"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetwrite"
)

func encodeArrowStream(t testing.TB, rows arrow.RecordBatch, options ...ipc.Option) string {
	var out bytes.Buffer
	writer := ipc.NewWriter(&out, append(options, ipc.WithSchema(rows.Schema()))...)
	require.NoError(t, writer.Write(rows))
	require.NoError(t, writer.Close())
	return out.String()
}

// encodeArrowColumn returns a stream with one column, v.
func encodeArrowColumn(t testing.TB, typ arrow.DataType, values string) string {
	column, _, err := array.FromJSON(memory.DefaultAllocator, typ, strings.NewReader(values))
	require.NoError(t, err)
	schema := arrow.NewSchema([]arrow.Field{{Name: "v", Type: typ, Nullable: true}}, nil)
	return encodeArrowStream(t, array.NewRecordBatch(schema, []arrow.Array{column}, int64(column.Len())))
}

func TestArrowAndParquetPreserveAllTypes(t *testing.T) {
	schema := batchtest.AllTypes()
	for seed := range uint64(5) {
		rows := batchtest.Random(rand.New(rand.NewPCG(seed, 1)), schema, 200)
		var parquet bytes.Buffer
		require.NoError(t, parquetwrite.Write(&parquet, schema, nil, batch.NewStream(rows)))
		for format, body := range map[string]string{"arrow": encodeArrowStream(t, rows), "parquet": parquet.String()} {
			_, batches, err := decodeBody(t, "format="+format, body, schema)
			require.NoError(t, err, format)
			assert.Equal(t, batchtest.Rows(rows), batchtest.Rows(batches...), format)
			_, batches, err = decodeBody(t, "format="+format, body, nil)
			require.NoError(t, err, format)
			assert.EqualValues(t, 200, batch.Concat(batches).NumRows(), format)
		}
	}
}

func TestArrowConversions(t *testing.T) {
	var examples []decodeCase
	add := func(typ arrow.DataType, values, table, expected string) {
		examples = append(examples,
			decodeCase{
				typ.String() + " to " + table, table, "format=arrow", encodeArrowColumn(t, typ, values), expected,
			})
	}
	number, fixedWidth := arrow.PrimitiveTypes, arrow.FixedWidthTypes
	add(number.Int8, `[-1, null]`, "", "<v:int> (-1) (∅)")
	add(number.Uint64, `[18446744073709551615]`, "", "<v:decimal(20,0)> (18446744073709551615)")
	add(arrow.BinaryTypes.LargeString, `["x"]`, "", "<v:string> (x)")
	add(arrow.BinaryTypes.StringView, `["x"]`, "", "<v:string> (x)")
	add(arrow.ListOf(arrow.Null), `[[]]`, "", "<v:<element:string>> (())")
	add(arrow.Null, `[null]`, "", "<v:string> (∅)")
	add(&arrow.DictionaryType{IndexType: number.Int8, ValueType: number.Int64}, `[7, null, 7]`, "",
		"<v:long> (7) (∅) (7)")
	add(fixedWidth.Timestamp_ms, `[-1]`, "", "<v:timestamptz> (1969-12-31T23:59:59.999000+00:00)")
	add(fixedWidth.Timestamp_ns, `[1000]`, "", "<v:timestamptz> (1970-01-01T00:00:00.000001+00:00)")
	add(fixedWidth.Timestamp_ns, `[1001]`, "", "<v:timestamptz_ns> (1970-01-01T00:00:00.000001001+00:00)")
	add(fixedWidth.Time32s, `[61]`, "", "<v:time> (00:01:01)")
	add(fixedWidth.Date64, `[86400000]`, "", "<v:date> (1970-01-02)")
	add(arrow.FixedSizeListOf(2, number.Int16), `[[1, 2], null]`, "", "<v:<element:int>> ((1|2)) (∅)")
	add(fixedWidth.Duration_s, `[1]`, "", `error: column "v"…duration`)
	add(number.Int32, `[1]`, "V:long", "(1)")
	add(number.Int64, `[1, 2147483648]`, "v:int", `error: row 2, column "v": "2147483648"…out of range`)
	add(number.Float64, `[2]`, "v:long", "(2)")
	add(number.Float64, `[4611686018427387904]`, "v:long", "(4611686018427387904)")
	add(number.Float32, `[-1180591620717411303424]`, "v:decimal(38,0)", "(-1180591620717411303424)")
	add(fixedWidth.Date64, `[86400001]`, "", "error: time of day")
	add(fixedWidth.Date64, `[-1]`, "v:timestamp", "(1969-12-31T23:59:59.999000)")
	add(&arrow.Decimal64Type{Precision: 18, Scale: 5}, `["9999999999999.99999", "-0.00001"]`, "",
		"(9999999999999.99999) (-0.00001)")
	add(&arrow.Decimal256Type{Precision: 38, Scale: 9}, `["12345678901234567890123456789.123456789"]`, "",
		"(12345678901234567890123456789.123456789)")
	add(&arrow.FixedSizeBinaryType{ByteWidth: 16}, `["AAAAAAAAAAAAAAAAAAAAAQ=="]`, "v:string",
		"error: is incompatible with")
	add(number.Float64, `[2.5]`, "v:long", `error: "2.5"`)
	add(number.Int64, `[1, null]`, "v:long!", "error: row 2…required")
	add(number.Int64, `[1]`, "v:binary", "error: is incompatible with")
	add(number.Int64, `[1]`, "w:long", "error: evolve=true")
	add(arrow.BinaryTypes.String, `["2024-01-02"]`, "v:date", "(2024-01-02)")
	add(arrow.BinaryTypes.Binary, `["/w=="]`, "v:string", "error: not UTF-8")
	add(fixedWidth.Timestamp_ns, `[1001]`, "v:timestamptz", "error: fractional digits")
	add(fixedWidth.Time64us, `[86400000000]`, "v:time", "error: out of range")
	add(&arrow.Decimal128Type{Precision: 9, Scale: 3}, `["1.500"]`, "v:decimal(4,1)", "(1.5)")
	add(arrow.ListOf(number.Int64), `[[1]]`, "v:long", "error: is incompatible with")
	runCases(t, examples)
}

func TestArrowBatchOverMemoryLimitIsRejected(t *testing.T) {
	zeros, err := batch.Constant(parseSchema("v:long").Field(0).Type, nil, 9<<20)
	require.NoError(t, err)
	rows := array.NewRecordBatch(arrow.NewSchema([]arrow.Field{{Name: "v", Type: zeros.DataType(), Nullable: true}},
		nil), []arrow.Array{zeros}, 9<<20)
	_, _, err = decodeBody(t, "format=arrow", encodeArrowStream(t, rows, ipc.WithLZ4()), nil)
	assert.True(t, fault.Is(err, fault.TooLarge), err)
}

func TestImplausibleRowCountIsRejected(t *testing.T) {
	const rows = 1 << 40
	nulls := array.NewRecordBatch(arrow.NewSchema([]arrow.Field{{Name: "v", Type: arrow.Null, Nullable: true}}, nil),
		[]arrow.Array{array.NewNull(rows)}, rows)

	var file bytes.Buffer
	_, one, err := decodeBody(t, "format=ndjson", `{"v": null}`, parseSchema("v:long"))
	require.NoError(t, err)
	require.NoError(t, parquetwrite.Write(&file, parseSchema("v:long"), nil, batch.NewStream(one...)))
	end := file.Len() - 8
	start := end - int(binary.LittleEndian.Uint32(file.Bytes()[end:]))
	var footer parquetformat.FileMetaData
	require.NoError(t, thrift.Unmarshal(new(thrift.CompactProtocol), file.Bytes()[start:end], &footer))
	footer.NumRows, footer.RowGroups[0].NumRows, footer.RowGroups[0].Columns[0].MetaData.NumValues = rows, rows, rows
	claimed, err := thrift.Marshal(new(thrift.CompactProtocol), &footer)
	require.NoError(t, err)
	claimed = binary.LittleEndian.AppendUint32(claimed, uint32(len(claimed)))

	runCases(t, []decodeCase{
		{"arrow", "", "format=arrow", encodeArrowStream(t, nulls), "error: more rows than the limit"},
		{"parquet", "", "format=parquet", file.String()[:start] + string(claimed) + "PAR1",
			"error: more rows than the limit"},
	})
}

func TestCorruptArrowCountsAndOffsets(t *testing.T) {
	zoned := &arrow.TimestampType{Unit: arrow.Microsecond, TimeZone: "UTC"}
	tagged := arrow.Field{
		Name:     "t",
		Type:     zoned,
		Nullable: true,
		Metadata: arrow.MetadataFrom(map[string]string{"k": "v"}),
	}
	for _, body := range []string{
		encodeArrowColumn(t, arrow.StructOf(tagged), `[{"t": 1}]`),
		encodeArrowColumn(t, arrow.BinaryTypes.String, `["a", "b"]`),
		encodeArrowColumn(t, arrow.BinaryTypes.StringView, `["longer than what a view holds"]`),
		encodeArrowColumn(t, &arrow.DictionaryType{
			IndexType: arrow.PrimitiveTypes.Int8,
			ValueType: arrow.BinaryTypes.String,
		}, `["x"]`),
	} {
		rejected := 0
		for offset := 0; offset+4 <= len(body); offset += 4 {
			_, batches, err := decodeBody(t, "format=arrow", body[:offset]+"\xf0\xff\xff\x7f"+body[offset+4:], nil)
			if err != nil {
				require.NotEqual(t, fault.Internal, fault.KindOf(err), "at %d: %v", offset, err)
				rejected++
			}
			for _, rows := range batches {
				require.NoError(t, array.ValidateRecordFull(rows), "at %d", offset)
			}
		}
		require.Positive(t, rejected)
	}
}

func TestTruncatedArrowAndParquetAreRejected(t *testing.T) {
	body := encodeArrowColumn(t, arrow.PrimitiveTypes.Int64, `[1, 2, 3]`)
	runCases(t, []decodeCase{
		{"arrow", "", "format=arrow", body[:len(body)-20], "error: truncated"},
		{"not arrow", "", "format=arrow", "a,b\n1,2\n", "error: not an Arrow stream"},
		{"not parquet", "", "format=parquet", "a,b\n1,2\n", "error: Parquet"},
	})
}

func TestTrailingBytesAfterArrowAreRejected(t *testing.T) {
	_, rows, err := decodeBody(t, "", "v\n1\n2\n", nil)
	require.NoError(t, err)
	var out bytes.Buffer
	writer, err := ipc.NewFileWriter(&out, ipc.WithSchema(rows[0].Schema()))
	require.NoError(t, err)
	require.NoError(t, writer.Write(rows[0]))
	unfinished := out.String()
	require.NoError(t, writer.Close())
	file, stream := out.String(), encodeArrowStream(t, rows[0])
	runCases(t, []decodeCase{
		{"file", "", "format=arrow", file, "(1) (2)"},
		{"file with a padded magic", "", "format=arrow", file[:8] + strings.Repeat("\x00", 56) + file[8:], "(1) (2)"},
		{"stream with no end marker", "", "format=arrow", stream[:len(stream)-8], "(1) (2)"},
		{"unfinished file", "", "format=arrow", unfinished, "error: truncated"},
		{"two streams", "", "format=arrow", stream + stream, "error: follow the end"},
		{"two files", "", "format=arrow", file + file, "error: follow the end"},
	})
}

func TestArrowBatchesOfEverySizeAreRead(t *testing.T) {
	schema := batchtest.AllTypes()
	random := rand.New(rand.NewPCG(1, 2))
	var sent []arrow.RecordBatch
	for _, rows := range []int{1, 1, 300, 2, 900, 1, 40, 1} {
		sent = append(sent, batch.DecodeDictionaries(batchtest.Random(random, schema, rows)))
	}
	var body bytes.Buffer
	writer := ipc.NewWriter(&body, ipc.WithSchema(sent[0].Schema()))
	for _, rows := range sent {
		require.NoError(t, writer.Write(rows))
	}
	require.NoError(t, writer.Close())
	_, actual, err := decodeBody(t, "format=arrow", body.String(), schema)
	require.NoError(t, err)
	assert.Equal(t, batchtest.Rows(sent...), batchtest.Rows(actual...))
}

func TestArrowDictionaryIndicesAreValidatedPerBatch(t *testing.T) {
	typ := &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: arrow.BinaryTypes.String}
	schema := arrow.NewSchema([]arrow.Field{{Name: "v", Type: typ, Nullable: true}}, nil)
	dictionary := func(entry string) arrow.Array {
		return batch.Strings{Offsets: []int32{0, int32(len(entry))}, Data: []byte(entry)}.Array(typ.ValueType)
	}
	stream := func(codes string, entries arrow.Array) string {
		var body bytes.Buffer
		writer := ipc.NewWriter(&body, ipc.WithSchema(schema))
		for _, part := range []struct {
			codes   string
			entries arrow.Array
		}{{"[0]", dictionary("a")}, {codes, entries}} {
			indices, _, err := array.FromJSON(memory.DefaultAllocator, typ.IndexType, strings.NewReader(part.codes))
			require.NoError(t, err)
			column := array.NewDictionaryArray(typ, indices, part.entries)
			require.NoError(t, writer.Write(array.NewRecordBatch(schema, []arrow.Array{column}, int64(column.Len()))))
		}
		require.NoError(t, writer.Close())
		return body.String()
	}
	runCases(t, []decodeCase{
		{"the same", "v:string", "format=arrow", stream("[null, 0]", dictionary("a")), "(a) (∅) (a)"},
		{"another", "v:string", "format=arrow", stream("[0]", dictionary("b")), "(a) (b)"},
		{"an index out of range of the same", "v:string", "format=arrow", stream("[1]", dictionary("a")),
			"error: corrupt"},
		{"another that is not UTF-8", "v:string", "format=arrow", stream("[0]", dictionary("\xff")), "error: corrupt"},
	})
}

func TestArrowStringsMustBeUTF8(t *testing.T) {
	text := arrow.BinaryTypes.String
	for _, typ := range []arrow.DataType{
		text, arrow.BinaryTypes.LargeString, arrow.BinaryTypes.StringView,
		&arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: text},
	} {
		body := strings.ReplaceAll(encodeArrowColumn(t, typ, `["marker"]`), "marker", "marke\xff")
		runCases(t, []decodeCase{{typ.String(), "", "format=arrow", body, "error: 8"}})
	}
}

func FuzzArrow(f *testing.F) {
	f.Add(encodeArrowColumn(f, arrow.ListOf(arrow.BinaryTypes.String), `[["x"], null]`))
	f.Add(encodeArrowColumn(f,
		&arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int8, ValueType: arrow.BinaryTypes.String}, `["x"]`))
	fuzzFormat(f, "arrow", parseSchema("v:string"))
}

func TestNestedParquetColumnsAreMatchedByName(t *testing.T) {
	pair := func(required bool, names ...string) *iceberg.Schema {
		var fields []iceberg.NestedField
		for i, name := range names {
			fields = append(fields,
				iceberg.NestedField{ID: 2 + i, Name: name, Type: iceberg.PrimitiveTypes.Int64, Required: required})
		}
		return iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "v", Type: &iceberg.StructType{FieldList: fields}})
	}
	_, rows, err := decodeBody(t, "format=ndjson", `{"v": {"a": 1, "b": 2}} {"v": null} {"v": {"a": 3}}`,
		pair(false, "a", "b"))
	require.NoError(t, err)
	var file bytes.Buffer
	require.NoError(t, parquetwrite.Write(&file, pair(false, "a", "b"), nil, batch.NewStream(rows...)))
	for _, table := range []*iceberg.Schema{pair(false, "a", "b"), pair(false, "b", "a"), pair(false, "a", "b", "c")} {
		_, expected, err := decodeBody(t, "format=ndjson", `{"v": {"a": 1, "b": 2}} {"v": null} {"v": {"a": 3}}`, table)
		require.NoError(t, err)
		_, actual, err := decodeBody(t, "format=parquet", file.String(), table)
		require.NoError(t, err)
		assert.Equal(t, batchtest.Rows(expected...), batchtest.Rows(actual...))
	}
	_, _, err = decodeBody(t, "format=parquet", file.String(), pair(true, "a", "b"))
	assert.ErrorContains(t, err, `row 3, column "v.b"`)
}

func TestDuplicateMapKeysInArrowAndParquet(t *testing.T) {
	kinds := iceberg.PrimitiveTypes
	for keyType, keys := range map[iceberg.Type][2]string{
		kinds.String: {`"a"`, `"ab"`}, kinds.Int32: {"1", "257"}, kinds.Float64: {"1", "2"},
		kinds.Bool:                  {"true", "false"},
		iceberg.DecimalTypeOf(9, 2): {`"1.00"`, `"1.01"`}, iceberg.FixedTypeOf(1): {`"AQ=="`, `"Ag=="`},
	} {
		maps := &iceberg.MapType{KeyID: 3, KeyType: keyType, ValueID: 4, ValueType: kinds.Int64}
		table := iceberg.NewSchema(0,
			iceberg.NestedField{ID: 1, Name: "v", Type: &iceberg.ListType{ElementID: 2, Element: maps}})
		schema, err := batch.Schema(table)
		require.NoError(t, err)
		for last, isRepeat := range []bool{true, false} {
			entries := func(second int) string {
				return `[{"key": ` + keys[0] + `, "value": 1}, {"key": ` + keys[second] + `, "value": 2}]`
			}
			text := `[{"v": [` + entries(1) + `, null, []]}, {"v": [` + entries(last) + `]}]`
			rows, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(text))
			require.NoError(t, err)
			var parquet bytes.Buffer
			require.NoError(t, parquetwrite.Write(&parquet, table, nil, batch.NewStream(rows)))
			for format, body := range map[string]string{
				"arrow": encodeArrowStream(t, rows), "parquet": parquet.String(),
			} {
				_, actual, err := decodeBody(t, "format="+format, body, table)
				if isRepeat {
					assert.ErrorContains(t, err, `row 2, column "v.element": duplicate map key`, "%s, %s", format,
						keyType)
				} else if assert.NoError(t, err, "%s, %s", format, keyType) {
					assert.Equal(t, batchtest.Rows(rows), batchtest.Rows(actual...))
				}
			}
		}
	}
}
