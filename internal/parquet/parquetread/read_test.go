package parquetread

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetwrite"
)

var types = iceberg.PrimitiveTypes

func newField(id int, name string, t iceberg.Type) iceberg.NestedField {
	return iceberg.NestedField{ID: id, Name: name, Type: t}
}

func newSchema(fields ...iceberg.NestedField) *iceberg.Schema { return iceberg.NewSchema(0, fields...) }

func writeWithParquetwrite(
	t testing.TB, schema *iceberg.Schema, properties iceberg.Properties, rows arrow.RecordBatch,
) []byte {
	var file bytes.Buffer
	require.NoError(t, parquetwrite.Write(&file, schema, properties, batch.NewStream(rows)))
	return file.Bytes()
}

func writeWithArrow(t testing.TB, rows arrow.RecordBatch, options ...parquet.WriterProperty) []byte {
	var file bytes.Buffer
	properties := parquet.NewWriterProperties(options...)
	writer, err := pqarrow.NewFileWriter(rows.Schema(), &file, properties, pqarrow.DefaultWriterProps())
	require.NoError(t, err)
	require.NoError(t, writer.Write(rows))
	require.NoError(t, writer.Close())
	return file.Bytes()
}

func openBytes(t testing.TB, data []byte) *File {
	file, err := Open(bytes.NewReader(data), int64(len(data)), "test.parquet")
	require.NoError(t, err)
	return file
}

func readAllRows(t testing.TB, file *File, schema *iceberg.Schema, options Options) ([]arrow.RecordBatch, error) {
	reader, err := file.Project(schema, options)
	if err != nil {
		return nil, err
	}
	return batch.Collect(reader.ReadAll(t.Context()))
}

func readUpload(t testing.TB, data []byte, schema *iceberg.Schema) ([]arrow.RecordBatch, error) {
	file, err := OpenUpload(bytes.NewReader(data), int64(len(data)))
	if err == nil && schema == nil {
		schema, err = file.InferSchema()
	}
	if err != nil {
		return nil, err
	}
	return readAllRows(t, file, schema, Options{MaxBytes: 8 << 20})
}

// generatePlainRows returns random rows without offsets or dictionaries, as arrow-go's writer needs them.
func generatePlainRows(random *rand.Rand, schema *iceberg.Schema, count int) arrow.RecordBatch {
	all := make([]int32, count)
	for i := range all {
		all[i] = int32(i)
	}
	return batch.DecodeDictionaries(batch.Take(batchtest.Random(random, schema, count), all))
}

// listWriterLayouts returns arrow-go writer options that cover each encoding, codec and page version.
func listWriterLayouts() map[string][]parquet.WriterProperty {
	withEncoding := func(encoding parquet.Encoding, columns ...string) []parquet.WriterProperty {
		options := []parquet.WriterProperty{parquet.WithDictionaryDefault(false)}
		for _, column := range columns {
			options = append(options, parquet.WithEncodingFor(column, encoding))
		}
		return options
	}
	layouts := map[string][]parquet.WriterProperty{
		"plain":               withEncoding(parquet.Encodings.Plain),
		"dictionary fallback": {parquet.WithDictionaryPageSizeLimit(300)},
		"integer decimals":    {parquet.WithStoreDecimalAsInteger(true)},
		"page index":          {parquet.WithPageIndexEnabled(true)},
		"v2 pages": {
			parquet.WithDataPageVersion(parquet.DataPageV2), parquet.WithCompression(compress.Codecs.Zstd),
		},
		"RLE booleans": withEncoding(parquet.Encodings.RLE, "boolean"),
		"deltas": withEncoding(parquet.Encodings.DeltaBinaryPacked,
			"id", "int", "long", "date", "timestamp", "struct.a"),
		"delta lengths":  withEncoding(parquet.Encodings.DeltaLengthByteArray, "string", "binary", "struct.b.c"),
		"delta prefixes": withEncoding(parquet.Encodings.DeltaByteArray, "string", "binary", "struct.b.c"),
		"byte stream split": withEncoding(parquet.Encodings.ByteStreamSplit,
			"int", "long", "float", "double", "uuid"),
	}
	codecs := []compress.Compression{
		compress.Codecs.Snappy, compress.Codecs.Gzip, compress.Codecs.Brotli, compress.Codecs.Lz4Raw,
	}
	for _, codec := range codecs {
		layouts[codec.String()] = []parquet.WriterProperty{parquet.WithCompression(codec)}
	}
	for name, options := range layouts {
		layouts[name] = append(options,
			parquet.WithDataPageSize(1000), parquet.WithBatchSize(64), parquet.WithMaxRowGroupLength(400))
	}
	return layouts
}

// checkReads reads a file whole and in random ranges, under random options.
func checkReads(t *testing.T, random *rand.Rand, data []byte, schema *iceberg.Schema, expected []string) {
	file := openBytes(t, data).Open(bytes.NewReader(data))
	options := Options{
		KeepDictionaries: random.IntN(2) == 0,
		BatchRows:        1 + random.IntN(300),
		BufferBytes:      []int64{0, 9000}[random.IntN(2)],
	}
	actual, err := readAllRows(t, file, schema, options)
	require.NoError(t, err)
	require.Equal(t, expected, batchtest.Rows(actual...))
	for _, b := range actual {
		require.NoError(t, array.ValidateRecordFull(b))
	}
	reader, err := file.Project(schema, options)
	require.NoError(t, err)
	for i, group := range file.RowGroups {
		var ranges []RowRange
		for from := random.Int64N(group.RowCount); from < group.RowCount; {
			to := min(group.RowCount, from+1+random.Int64N(20))
			ranges = append(ranges, RowRange{from, to})
			from = to + 1 + random.Int64N(150)
		}
		cursor := reader.NewCursor(i, ranges)
		for _, rows := range ranges {
			b, err := cursor.Read(t.Context(), rows)
			require.NoError(t, err)
			require.Equal(t, expected[group.FirstRow+rows.From:][:b.NumRows()], batchtest.Rows(b))
		}
		cursor.Close()
	}
}

func TestReadsArrowEncodingsAndCodecs(t *testing.T) {
	schema := batchtest.AllTypes()
	for name, options := range listWriterLayouts() {
		t.Run(name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(len(name)), uint64(name[len(name)-1])))
			rows := generatePlainRows(random, schema, 700)
			checkReads(t, random, writeWithArrow(t, rows, options...), schema, batchtest.Rows(rows))
		})
	}
}

func TestReadsParquetwriteFiles(t *testing.T) {
	schema := batchtest.AllTypes()
	for seed := range uint64(10) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			rows := batchtest.Random(random, schema, 1+random.IntN(900))
			data := writeWithParquetwrite(t, schema, iceberg.Properties{"write.parquet.page-row-limit": "50"}, rows)
			checkReads(t, random, data, schema, batchtest.Rows(rows))
		})
	}
}

func TestUploadInfersItsSchemaAndMatchesByName(t *testing.T) {
	schema := batchtest.AllTypes()
	rows := generatePlainRows(rand.New(rand.NewPCG(1, 1)), schema, 200)
	data := writeWithParquetwrite(t, schema, nil, rows)
	file, err := OpenUpload(bytes.NewReader(data), int64(len(data)))
	require.NoError(t, err)
	inferred, err := file.InferSchema()
	require.NoError(t, err)
	expected, err := iceberg.AssignFreshSchemaIDs(schema, nil)
	require.NoError(t, err)
	actual, err := iceberg.AssignFreshSchemaIDs(inferred, nil)
	require.NoError(t, err)
	require.Equal(t, expected.String(), actual.String())

	projected := newSchema(newField(99, "string", types.String), newField(1, "missing", types.Int32))
	read, err := readUpload(t, data, projected)
	require.NoError(t, err)
	require.True(t, array.Equal(rows.Column(16), read[0].Column(0)))
	require.Equal(t, 200, read[0].Column(1).NullN())
}

func TestProjectionFollowsIDsThroughRenamesAndPromotions(t *testing.T) {
	newStruct := func(fields ...iceberg.NestedField) iceberg.Type { return &iceberg.StructType{FieldList: fields} }
	newList := func(fields ...iceberg.NestedField) iceberg.Type {
		return &iceberg.ListType{ElementID: 8, Element: newStruct(fields...)}
	}
	written := newSchema(
		newField(1, "a", types.Int32),
		newField(2, "b", types.Float32),
		newField(3, "c", iceberg.DecimalTypeOf(9, 2)),
		newField(4, "d", types.Date),
		newField(5, "s", newStruct(newField(6, "old", types.String))),
		newField(7, "l", newList(newField(9, "x", types.Int32), newField(10, "y", types.Bool))),
	)
	evolved := newSchema(
		newField(2, "a", types.Float64),
		newField(1, "b", types.Int64),
		newField(3, "c", iceberg.DecimalTypeOf(30, 2)),
		newField(4, "d", types.Timestamp),
		newField(5, "s", newStruct(newField(11, "old", types.Int32))),
		newField(12, "added", types.String),
		newField(7, "l", newList(newField(13, "z", types.Date), newField(9, "x", types.Int64))),
	)
	for seed := range uint64(8) {
		rows := batchtest.Random(rand.New(rand.NewPCG(seed, 2)), written, 100)
		expected, err := batch.Conform(rows, evolved)
		require.NoError(t, err)
		actual, err := readAllRows(t, openBytes(t, writeWithParquetwrite(t, written, nil, rows)), evolved, Options{})
		require.NoError(t, err)
		require.Equal(t, batchtest.Rows(expected), batchtest.Rows(actual...))
	}
}

func TestFileWithoutFieldIDsRequiresNameMapping(t *testing.T) {
	file := openBytes(t, writeSingleColumn(t, arrow.PrimitiveTypes.Int64, `[7]`))
	schema := newSchema(newField(4, "renamed", types.Int64))
	_, err := readAllRows(t, file, schema, Options{})
	require.True(t, fault.Is(err, fault.Unsupported), err)
	mapping := iceberg.NameMapping{{Names: []string{"other", "x"}, FieldID: new(4)}}
	actual, err := readAllRows(t, file, schema, Options{NameMapping: mapping})
	require.NoError(t, err)
	require.Equal(t, []string{"7"}, batchtest.Rows(actual...))
}

func TestBatchesOfARowGroupShareOneDictionary(t *testing.T) {
	data := writeSingleColumn(t, arrow.BinaryTypes.String, `["a", "b", null, "a", "b"]`)
	file, err := OpenUpload(bytes.NewReader(data), int64(len(data)))
	require.NoError(t, err)
	schema := newSchema(newField(1, "x", types.String))
	actual, err := readAllRows(t, file, schema, Options{KeepDictionaries: true, BatchRows: 3})
	require.NoError(t, err)
	require.Len(t, actual, 2)
	require.Same(t, actual[0].Column(0).Data().Dictionary(), actual[1].Column(0).Data().Dictionary())
}
