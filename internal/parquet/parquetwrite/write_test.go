package parquetwrite_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetwrite"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/uuidorder"
)

var types = iceberg.PrimitiveTypes

// writeFile returns a file with a row group per batch.
func writeFile(
	t *testing.T, schema *iceberg.Schema, properties iceberg.Properties, order parquetwrite.Order,
	batches ...arrow.RecordBatch,
) ([]byte, parquetwrite.Metrics) {
	t.Helper()
	encoder, err := parquetwrite.NewEncoder(schema, properties, order)
	require.NoError(t, err)
	var out bytes.Buffer
	file := encoder.NewFile(&out)
	for _, b := range batches {
		group, err := encoder.Encode(b)
		require.NoError(t, err)
		require.NoError(t, file.Append(group))
	}
	metrics, err := file.Close(map[string]string{"key": "value"})
	require.NoError(t, err)
	require.EqualValues(t, out.Len(), metrics.Bytes)
	return out.Bytes(), metrics
}

// readWithArrow uses a reader that shares no code with the writer.
func readWithArrow(t *testing.T, data []byte) []string {
	t.Helper()
	table, err := pqarrow.ReadTable(t.Context(), bytes.NewReader(data), nil,
		pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	require.NoError(t, err)
	if table.NumRows() == 0 {
		return []string{}
	}
	columns := make([]arrow.Array, table.NumCols())
	fields := table.Schema().Fields()
	for i := range columns {
		require.Len(t, table.Column(i).Data().Chunks(), 1)
		columns[i] = table.Column(i).Data().Chunk(0)
		if fields[i].Type.ID() == arrow.EXTENSION {
			columns[i] = columns[i].(interface{ Storage() arrow.Array }).Storage()
			fields[i].Type = columns[i].DataType()
		}
	}
	return batchtest.Rows(batch.New(arrow.NewSchema(fields, nil), columns, int(table.NumRows())))
}

func openFile(t *testing.T, data []byte) *parquet.File {
	t.Helper()
	file, err := parquet.OpenFile(bytes.NewReader(data), int64(len(data)))
	require.NoError(t, err)
	return file
}

func isNaN(value iceberg.Literal) bool { return value != nil && value.String() == "NaN" }

func TestAllTypesRoundTripWithExactMetrics(t *testing.T) {
	schema := batchtest.AllTypes()
	codecs := []string{"zstd", "snappy", "gzip", "lz4", "brotli", "uncompressed"}
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		properties := iceberg.Properties{
			"write.parquet.compression-codec": codecs[seed%6], "write.metadata.metrics.default": "full",
			"write.parquet.page-row-limit": fmt.Sprint(40 + random.IntN(100)),
		}
		batches := []arrow.RecordBatch{
			batchtest.Random(random, schema, 200), batchtest.Random(random, schema, 1+random.IntN(9)),
		}
		data, metrics := writeFile(t, schema, properties, parquetwrite.Order{}, batches...)
		require.Equal(t, batchtest.Rows(batches...), readWithArrow(t, data), "seed %d", seed)

		whole := batch.Concat(batches)
		for _, actual := range metrics.Columns {
			field, _ := schema.FindFieldByID(actual.FieldID)
			require.Positive(t, actual.Bytes)
			expected := parquetwrite.ColumnMetrics{
				FieldID: actual.FieldID, Bytes: actual.Bytes, Values: -1, Nulls: -1, NaNs: -1,
			}
			if column := batch.Column(whole, actual.FieldID); column != nil {
				expected = computeExactMetrics(expected, field.Type, column)
			}
			if field.Type == iceberg.PrimitiveTypes.UUID && uuidorder.IsInverted(expected.Lower, expected.Upper) {
				expected.Lower, expected.Upper = nil, nil
			}
			require.Equal(t, expected, actual, "seed %d, column %s", seed, field.Name)
		}
	}
}

func computeExactMetrics(m parquetwrite.ColumnMetrics, t iceberg.Type, column arrow.Array) parquetwrite.ColumnMetrics {
	var values []iceberg.Literal
	for row := range column.Len() {
		if value := batch.Literal(column, t, row); value != nil && !isNaN(value) {
			values = append(values, value)
		}
	}
	m.Values, m.Nulls = int64(column.Len()), int64(column.NullN())
	if arrow.IsFloating(column.DataType().ID()) {
		m.NaNs = m.Values - m.Nulls - int64(len(values))
	}
	if len(values) > 0 {
		m.Lower = scalar.ToBytes(slices.MinFunc(values, scalar.Compare))
		m.Upper = scalar.ToBytes(slices.MaxFunc(values, scalar.Compare))
	}
	return m
}

func TestPageIndexesAndBloomFiltersMatchPages(t *testing.T) {
	schema := batchtest.AllTypes()
	properties := iceberg.Properties{"write.parquet.page-row-limit": "17"}
	for _, id := range schema.FieldIDs() {
		name, _ := schema.FindColumnName(id)
		properties["write.parquet.bloom-filter-enabled.column."+name] = "true"
	}
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 0))
		data, metrics := writeFile(t, schema, properties, parquetwrite.Order{},
			batchtest.Random(random, schema, 100), batchtest.Random(random, schema, 50))
		file := openFile(t, data)
		for g, group := range file.RowGroups() {
			require.Equal(t, file.Metadata().RowGroups[g].FileOffset, metrics.SplitOffsets[g])
			for _, chunk := range group.ColumnChunks() {
				checkChunk(t, chunk)
			}
		}
	}
}

func checkChunk(t *testing.T, chunk parquet.ColumnChunk) {
	index, indexErr := chunk.ColumnIndex()
	offsets, err := chunk.OffsetIndex()
	require.NoError(t, err)
	pages := chunk.Pages()
	defer func() { require.NoError(t, pages.Close()) }()
	sawNaN := false
	for p := offsets.NumPages() - 1; p >= 0; p-- { // backwards, so that each page is found by its offset
		require.EqualValues(t, 17*p, offsets.FirstRowIndex(p))
		require.NoError(t, pages.SeekToRow(offsets.FirstRowIndex(p)))
		page, err := pages.ReadPage()
		require.NoError(t, err)
		values := make([]parquet.Value, page.NumValues())
		count, _ := page.Values().ReadValues(values)
		require.Len(t, values, count)
		values = slices.DeleteFunc(values, parquet.Value.IsNull)
		for _, value := range values {
			if value.Kind() != parquet.Boolean {
				found, err := chunk.BloomFilter().Check(value)
				require.True(t, found, "%v: %v", value, err)
			}
			sawNaN = sawNaN || value.String() == "NaN"
		}
		if indexErr != nil {
			continue
		}
		require.Equal(t, page.NumNulls(), index.NullCount(p))
		require.Equal(t, len(values) == 0, index.NullPage(p))
		for _, value := range values {
			require.LessOrEqual(t, chunk.Type().Compare(index.MinValue(p), value), 0)
			require.GreaterOrEqual(t, chunk.Type().Compare(index.MaxValue(p), value), 0)
		}
	}
	require.Equal(t, sawNaN, indexErr != nil, "only a chunk with a NaN lacks a column index")
}

func buildSingleColumn(
	t *testing.T, dataType iceberg.Type, values ...iceberg.Literal,
) (*iceberg.Schema, arrow.RecordBatch) {
	t.Helper()
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "c", Type: dataType})
	arrowSchema, err := batch.Schema(schema)
	require.NoError(t, err)
	column, err := batch.FromLiterals(dataType, values)
	require.NoError(t, err)
	return schema, batch.New(arrowSchema, []arrow.Array{column}, len(values))
}

func TestTruncatedBoundsContainValue(t *testing.T) {
	for _, c := range []struct {
		dataType     iceberg.Type
		value, lower string
		upper        []byte
	}{
		{types.String, "", "", []byte{}},
		{types.String, "éé", "éé", []byte("éé")},
		{types.String, "ééé", "éé", []byte("éê")},
		{types.String, "a\uD7FFz", "a\uD7FF", []byte("a\uE000")},
		{types.String, "a\U0010FFFFz", "a\U0010FFFF", []byte("b")},
		{types.String, "\U0010FFFF\U0010FFFFz", "\U0010FFFF\U0010FFFF", nil},
		{types.Binary, "a\xffz", "a\xff", []byte("b")},
		{types.Binary, "\xff\xffz", "\xff\xff", nil},
	} {
		var value iceberg.Literal = iceberg.BinaryLiteral(c.value)
		if c.dataType == types.String {
			value = iceberg.StringLiteral(c.value)
		}
		schema, rows := buildSingleColumn(t, c.dataType, value)
		properties := iceberg.Properties{"write.metadata.metrics.column.c": "truncate(2)"}
		_, metrics := writeFile(t, schema, properties, parquetwrite.Order{}, rows)
		require.Equal(t, []byte(c.lower), metrics.Columns[0].Lower, "%q", c.value)
		require.Equal(t, c.upper, metrics.Columns[0].Upper, "%q", c.value)
	}
}

func TestMetricsModes(t *testing.T) {
	schema, rows := buildSingleColumn(t, types.String, iceberg.StringLiteral(strings.Repeat("a", 20)))
	sorted := parquetwrite.Order{
		Columns: []parquetwrite.SortColumn{{FieldID: 1, Descending: true}}, SourceIDs: []int{1},
	}
	const absent = -1
	for _, c := range []struct {
		key, value string
		order      parquetwrite.Order
		bound      int
	}{
		{"other", "", parquetwrite.Order{}, 16},
		{"default", "full", parquetwrite.Order{}, 20},
		{"default", "counts", parquetwrite.Order{}, 0},
		{"default", "none", parquetwrite.Order{}, absent},
		{"default", "none", sorted, 16},
		{"column.c", "none", sorted, absent},
		{"max-inferred-column-defaults", "0", parquetwrite.Order{}, absent},
	} {
		properties := iceberg.Properties{"write.metadata.metrics." + c.key: c.value}
		data, metrics := writeFile(t, schema, properties, c.order, rows)
		bound := absent
		if len(metrics.Columns) > 0 {
			bound = len(metrics.Columns[0].Lower)
		}
		require.Equal(t, c.bound, bound, "%+v", c)
		if c.order.Columns != nil {
			require.EqualValues(t, []format.SortingColumn{{Descending: true}},
				openFile(t, data).Metadata().RowGroups[0].SortingColumns)
		}
	}
}

func TestZeroBoundsIncludeBothSigns(t *testing.T) {
	schema, rows := buildSingleColumn(t, types.Float64, iceberg.Float64Literal(0))
	data, _ := writeFile(t, schema, nil, parquetwrite.Order{}, rows)
	low, high, _ := openFile(t, data).RowGroups()[0].ColumnChunks()[0].(*parquet.FileColumnChunk).Bounds()
	require.True(t, math.Signbit(low.Double()))
	require.False(t, math.Signbit(high.Double()))
}

func TestDictionaryEncodingSelection(t *testing.T) {
	for _, c := range []struct {
		distinct   int
		properties iceberg.Properties
		expected   bool
	}{
		{1000, nil, true},
		{10_000, nil, false},
		{1000, iceberg.Properties{"write.parquet.dict-size-bytes": "100"}, false},
		{1000, iceberg.Properties{"write.parquet.dict-encoding-enabled.column.c": "false"}, false},
	} {
		var numbers, texts []iceberg.Literal
		for i := range 10_000 {
			numbers = append(numbers, iceberg.Int64Literal(i%c.distinct))
			texts = append(texts, iceberg.StringLiteral(fmt.Sprint(i%c.distinct)))
		}
		for dataType, values := range map[iceberg.Type][]iceberg.Literal{types.Int64: numbers, types.String: texts} {
			schema, rows := buildSingleColumn(t, dataType, values...)
			data, _ := writeFile(t, schema, c.properties, parquetwrite.Order{}, rows)
			column := openFile(t, data).Metadata().RowGroups[0].Columns[0]
			require.Equal(t, c.expected, column.MetaData.DictionaryPageOffset > 0, "%s %+v", dataType, c)
			require.Equal(t, batchtest.Rows(rows), readWithArrow(t, data))
		}
	}
}

func TestWriteEmptyStream(t *testing.T) {
	var out bytes.Buffer
	require.NoError(t, parquetwrite.Write(&out, batchtest.AllTypes(), nil, batch.NewStream()))
	require.Empty(t, readWithArrow(t, out.Bytes()))
}

func TestWriteRejectsInvalidPropertiesAndRequiredNulls(t *testing.T) {
	schema, rows := buildSingleColumn(t, types.Int32, nil)
	for key, value := range map[string]string{
		"write.parquet.compression-codec": "lzo", "write.parquet.page-row-limit": "0",
		"write.metadata.metrics.default": "truncate(0)",
	} {
		err := parquetwrite.Write(new(bytes.Buffer), schema, iceberg.Properties{key: value}, batch.NewStream(rows))
		require.True(t, fault.Is(err, fault.Invalid), err)
		require.ErrorContains(t, err, key)
	}
	required := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "c", Type: types.Int32, Required: true})
	err := parquetwrite.Write(new(bytes.Buffer), required, nil, batch.NewStream(rows))
	require.ErrorContains(t, err, `column "c" is required`)
}
