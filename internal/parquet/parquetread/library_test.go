package parquetread

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
	"github.com/restcatalog/restcatalog/internal/fault"
)

// disableFastPath makes parquet-go's page reader decode every column until the test ends.
// The test must not be parallel.
func disableFastPath(t testing.TB) {
	saved := fastPathTypes
	fastPathTypes = nil
	t.Cleanup(func() { fastPathTypes = saved })
}

func encodeThrift(t testing.TB, value any) []byte {
	encoded, err := thrift.Marshal(new(thrift.CompactProtocol), value)
	require.NoError(t, err)
	return encoded
}

func appendFooter(data, footer []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(slices.Concat(data, footer), uint32(len(footer))), magic...)
}

// rewriteFooter returns a copy of a file whose metadata has been changed by modify.
func rewriteFooter(t testing.TB, data []byte, modify func(*format.FileMetaData)) []byte {
	metadata := openBytes(t, data).parquetFile.Metadata()
	modify(metadata)
	footerBytes := int(binary.LittleEndian.Uint32(data[len(data)-trailerBytes:]))
	return appendFooter(data[:len(data)-trailerBytes-footerBytes], encodeThrift(t, metadata))
}

// singlePageFile describes a file with one required column that has one data page.
type singlePageFile struct {
	physicalType     format.Type
	typeLength       int32
	encoding         format.Encoding
	codec            format.CompressionCodec
	valueCount       int
	body             []byte
	uncompressedSize int // len(body) if zero
}

func (f singlePageFile) encode(t testing.TB) []byte {
	if f.uncompressedSize == 0 {
		f.uncompressedSize = len(f.body)
	}
	page := append(encodeThrift(t, &format.PageHeader{
		UncompressedPageSize: int32(f.uncompressedSize),
		CompressedPageSize:   int32(len(f.body)),
		DataPageHeader:       thrift.New(format.DataPageHeader{NumValues: int32(f.valueCount), Encoding: f.encoding}),
	}), f.body...)
	rowCount := int64(f.valueCount)
	column := format.ColumnMetaData{
		Type: f.physicalType, Codec: f.codec, NumValues: rowCount,
		DataPageOffset: int64(len(magic)), TotalCompressedSize: int64(len(page)),
	}
	return appendFooter(append([]byte(magic), page...), encodeThrift(t, &format.FileMetaData{
		Schema: []format.SchemaElement{
			{Name: "root", NumChildren: thrift.New[int32](1)},
			{Name: "x", Type: thrift.New(f.physicalType), TypeLength: thrift.New(f.typeLength)},
		},
		NumRows:   rowCount,
		RowGroups: []format.RowGroup{{NumRows: rowCount, Columns: []format.ColumnChunk{{MetaData: column}}}},
	}))
}

func TestLibraryPageReaderReadsEveryType(t *testing.T) {
	disableFastPath(t)
	TestReadsArrowEncodingsAndCodecs(t)
}

func TestReadsDictionaryEncodedInt96InRanges(t *testing.T) {
	type row struct {
		X *deprecated.Int96 `parquet:"x,dict,id(1)"`
	}
	rows, expected := make([]row, 600), make([]string, 600)
	for i := range rows {
		var value iceberg.Literal
		if i%4 != 0 {
			rows[i].X = &deprecated.Int96{uint32(i % 7 * 1000), 0, unixEpochJulianDay}
			value = iceberg.TimestampLiteral(i % 7)
		}
		column, err := batch.FromLiterals(types.TimestampTz, []iceberg.Literal{value})
		require.NoError(t, err)
		schema := arrow.NewSchema([]arrow.Field{{Type: column.DataType()}}, nil)
		expected[i] = batchtest.Rows(batch.New(schema, []arrow.Array{column}, 1))[0]
	}
	var file bytes.Buffer
	require.NoError(t, parquet.Write(&file, rows, parquet.PageBufferSize(100)))
	require.NotZero(t, openBytes(t, file.Bytes()).RowGroups[0].chunks[0].MetaData.DictionaryPageOffset)
	schema := newSchema(newField(1, "x", types.TimestampTz))
	checkReads(t, rand.New(rand.NewPCG(7, 7)), file.Bytes(), schema, expected)
}

func TestReadsLegacyLZ4WithAndWithoutHadoopFraming(t *testing.T) {
	plain := bytes.Repeat([]byte{7, 0, 0, 0}, 50)
	raw, err := parquet.Lz4Raw.Encode(nil, plain)
	require.NoError(t, err)
	frame := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(len(plain))), uint32(len(raw)))
	for _, body := range [][]byte{raw, append(frame, raw...)} {
		file := singlePageFile{
			physicalType: format.Int32, codec: format.Lz4, valueCount: 50, body: body, uncompressedSize: len(plain),
		}
		batches, err := readUpload(t, file.encode(t), nil)
		require.NoError(t, err)
		require.Equal(t, slices.Repeat([]string{"7"}, 50), batchtest.Rows(batches...))
	}
}

// encodeConstantDeltas returns a DELTA_BINARY_PACKED sequence 0, delta, 2*delta..., which takes two bytes a block.
func encodeConstantDeltas(valueCount int, delta int64) []byte {
	const blockSize = 1 << 16
	data := append(binary.AppendUvarint(nil, blockSize), 1)
	data = append(binary.AppendUvarint(data, uint64(valueCount)), 0)
	for remaining := valueCount - 1; remaining > 0; remaining -= blockSize {
		data = append(binary.AppendVarint(data, delta), 0)
	}
	return data
}

func TestLibraryAllocationIsBounded(t *testing.T) {
	const largeSize, prefixCount = 64 << 20, 10_000
	files := map[string]singlePageFile{
		"delta header with too many values": {
			physicalType: format.Int64, encoding: format.DeltaBinaryPacked, valueCount: 1,
			body: encodeConstantDeltas(largeSize, 0),
		},
		"suffix header with too many values": {
			physicalType: format.ByteArray, encoding: format.DeltaByteArray, valueCount: 1,
			body: append(encodeConstantDeltas(1, 0), encodeConstantDeltas(largeSize, 0)...),
		},
		"boolean page with too many values": {
			physicalType: format.Boolean, encoding: format.RLE, valueCount: 1 << 30,
			body: []byte{6, 0, 0, 0, 0x80, 0x80, 0x80, 0x80, 0x08, 1},
		},
	}
	offsets := make([]uint32, prefixCount+1)
	for i := range offsets {
		offsets[i] = uint32(i * 5000)
	}
	prefixes, err := parquet.DeltaByteArray.EncodeByteArray(nil, make([]byte, prefixCount*5000), offsets)
	require.NoError(t, err)
	files["long shared prefixes"] = singlePageFile{
		physicalType: format.ByteArray, encoding: format.DeltaByteArray, valueCount: prefixCount, body: prefixes,
	}
	zeros := make([]byte, largeSize)
	for _, codec := range []format.CompressionCodec{format.Gzip, format.Brotli, format.Lz4Raw} {
		body, err := parquet.LookupCompressionCodec(codec).Encode(nil, zeros)
		require.NoError(t, err)
		for _, physicalType := range []format.Type{format.Int32, format.Boolean} {
			files[fmt.Sprint(codec, " page of ", physicalType, " larger than declared")] = singlePageFile{
				physicalType: physicalType, codec: codec, valueCount: 1, body: body, uncompressedSize: 4,
			}
		}
	}
	for name, file := range files {
		data := file.encode(t)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := readUpload(t, data, nil)
		runtime.ReadMemStats(&after)
		require.Contains(t, []fault.Kind{fault.Invalid, fault.TooLarge}, fault.KindOf(err), name)
		require.ErrorContains(t, err, `column "x"`, name)
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(largeSize/2), name)
	}
}

func TestDeltaEncodedFixedLengthValues(t *testing.T) {
	read := func(offsets ...uint32) ([]arrow.RecordBatch, error) {
		body, err := parquet.DeltaByteArray.EncodeByteArray(nil, []byte("abac"), offsets)
		require.NoError(t, err)
		file := singlePageFile{
			physicalType: format.FixedLenByteArray, typeLength: 2, encoding: format.DeltaByteArray,
			valueCount: 2, body: body,
		}
		return readUpload(t, file.encode(t), nil)
	}
	batches, err := read(0, 2, 4)
	require.NoError(t, err)
	require.Equal(t, "abac", string(batches[0].Column(0).Data().Buffers()[1].Bytes()))
	_, err = read(0, 1, 4)
	require.ErrorContains(t, err, "length of 2 bytes")
}

func TestDeltaBitWidthMustFitTheType(t *testing.T) {
	for bitWidth, expectError := range map[byte]bool{32: false, 33: true, 255: true} {
		// The header is for two values in blocks of 128 with one miniblock. The minimum delta is zero.
		body := append([]byte{0x80, 1, 1, 2, 0, 0, bitWidth}, make([]byte, 128/8*int(bitWidth))...)
		file := singlePageFile{
			physicalType: format.Int32, encoding: format.DeltaBinaryPacked, valueCount: 2, body: body,
		}
		_, err := readUpload(t, file.encode(t), nil)
		require.Equal(t, expectError, fault.Is(err, fault.Invalid), err)
		require.Equal(t, expectError, err != nil, err)
	}
}

func TestUnknownCodecsAndEncodingsAreUnsupported(t *testing.T) {
	for _, file := range []singlePageFile{
		{physicalType: format.Int32, codec: format.LZO},
		{physicalType: format.Boolean, codec: 99},
		{physicalType: format.Int32, encoding: format.RLE},
		{physicalType: format.Int96, encoding: format.DeltaBinaryPacked},
	} {
		file.valueCount, file.body = 1, make([]byte, 12)
		_, err := readUpload(t, file.encode(t), nil)
		require.Equal(t, fault.Unsupported, fault.KindOf(err), err)
	}
}

func TestInvalidOrdinalsAndSortingColumnsAreIgnored(t *testing.T) {
	schema := newSchema(newField(1, "x", types.String))
	data := writeWithParquetwrite(t, schema, nil, buildConstantBatch(t, schema, "a", 2))
	for _, modify := range []func(*format.FileMetaData){
		func(metadata *format.FileMetaData) { metadata.RowGroups[0].Ordinal = 5 },
		func(metadata *format.FileMetaData) {
			metadata.RowGroups[0].SortingColumns = []format.SortingColumn{{ColumnIdx: 5}}
		},
	} {
		batches, err := readAllRows(t, openBytes(t, rewriteFooter(t, data, modify)), schema, Options{})
		require.NoError(t, err)
		require.Equal(t, batchtest.Rows(buildConstantBatch(t, schema, "a", 2)), batchtest.Rows(batches...))
	}
}

func TestTruncatedSchemaIsCorrupt(t *testing.T) {
	root := format.SchemaElement{Name: "root", NumChildren: thrift.New[int32](1)}
	list := format.SchemaElement{Name: "x", NumChildren: root.NumChildren}
	list.LogicalType.Value = &format.ListType{}
	wrapper := format.SchemaElement{Name: "list", NumChildren: root.NumChildren}
	wrapper.RepetitionType = thrift.New(format.Repeated)
	elements := []format.SchemaElement{root, list, wrapper}
	for count := range len(elements) + 1 {
		data := appendFooter([]byte(magic), encodeThrift(t, &format.FileMetaData{Schema: elements[:count]}))
		_, err := Open(bytes.NewReader(data), int64(len(data)), "test.parquet")
		require.Equal(t, fault.Corrupt, fault.KindOf(err), err)
	}
}

func TestOnlyLibraryPanicsAreReportedAsCorruption(t *testing.T) {
	classify := func(run func()) (err error) {
		defer new(Footer).classifyError(&err)
		run()
		return nil
	}
	require.Equal(t, fault.Corrupt, fault.KindOf(classify(func() { new(parquet.FileColumnChunk).NumValues() })))
	err := classify(func() { new(columnChunk).byteRange() })
	require.ErrorContains(t, err, "panic")
	require.Equal(t, fault.Internal, fault.KindOf(err))
}

func TestOpenMakesOneStorageRequest(t *testing.T) {
	data := writeSequenceFile(t)
	source := &countingReader{ReaderAt: bytes.NewReader(data)}
	_, err := Open(source, int64(len(data)), "test.parquet")
	require.NoError(t, err)
	require.EqualValues(t, 1, source.readCount.Load())
}

// BenchmarkPageDecoding compares the fast path with parquet-go's page reader on a file of events.
func BenchmarkPageDecoding(b *testing.B) {
	const rowCount = 500_000
	random := rand.New(rand.NewPCG(8, 8))
	generators := []func(row int) iceberg.Literal{
		func(int) iceberg.Literal { return iceberg.StringLiteral(fmt.Sprintf("USR-%07d", random.IntN(1e6))) },
		func(int) iceberg.Literal { return iceberg.StringLiteral(fmt.Sprint("event-", random.IntN(5))) },
		func(row int) iceberg.Literal { return iceberg.TimestampLiteral(row*250_000 + random.IntN(1000)) },
		func(int) iceberg.Literal { return iceberg.Float64Literal(float64(random.IntN(1e5)) / 100) },
		func(int) iceberg.Literal { return iceberg.Int64Literal(random.Int64()) },
		func(int) iceberg.Literal { return iceberg.StringLiteral(fmt.Sprint("/p/", random.IntN(20_000))) },
	}
	fields, arrays := make([]iceberg.NestedField, len(generators)), make([]arrow.Array, len(generators))
	for i, generate := range generators {
		values := make([]iceberg.Literal, rowCount)
		for row := range values {
			values[row] = generate(row)
		}
		fields[i] = newField(i+1, fmt.Sprint("c", i), values[0].Type())
		var err error
		arrays[i], err = batch.FromLiterals(fields[i].Type, values)
		require.NoError(b, err)
	}
	schema := newSchema(fields...)
	arrowSchema, err := batch.Schema(schema)
	require.NoError(b, err)
	data := writeWithParquetwrite(b, schema, nil, batch.New(arrowSchema, arrays, rowCount))
	readFile := func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			_, err := readAllRows(b, openBytes(b, data), schema, Options{KeepDictionaries: true})
			require.NoError(b, err)
		}
	}
	b.Run("fast-path", readFile)
	b.Run("parquet-go", func(b *testing.B) {
		disableFastPath(b)
		readFile(b)
	})
}
