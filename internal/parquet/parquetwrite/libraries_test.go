package parquetwrite

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	arrowparquet "github.com/apache/arrow-go/v18/parquet"
	arrowcompress "github.com/apache/arrow-go/v18/parquet/compress"
	arrowfile "github.com/apache/arrow-go/v18/parquet/file"
	arrowmetadata "github.com/apache/arrow-go/v18/parquet/metadata"
	arrowschema "github.com/apache/arrow-go/v18/parquet/schema"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// This file puts the column writers of parquet-go and arrow-go behind Encoder, for comparison.
//
// A library writes each column chunk as a one-column file in memory, and the chunk is copied from
// there into the row group. Row groups are therefore still encoded concurrently, and shredding, the
// choice of dictionary encoding and the footer are shared with the package's own writer. The arrow-go
// adapter always compresses with zstd.

// ColumnWriters are the implementations of encodeColumnChunk, by name.
var ColumnWriters = map[string]func(*chunkEncoder, *leaf, shreddedColumn) error{
	"own":        (*chunkEncoder).encodeChunk,
	"parquet-go": encodeWithParquetGo,
	"arrow-go":   encodeWithArrowGo,
}

// UseColumnWriter selects one of ColumnWriters until restore is called.
func UseColumnWriter(name string) (restore func()) {
	previous := encodeColumnChunk
	encodeColumnChunk = ColumnWriters[name]
	return func() { encodeColumnChunk = previous }
}

// libraryScratch is the memory that the adapters reuse between column chunks.
type libraryScratch struct {
	file                   bytes.Buffer
	parquetValues          []parquet.Value
	byteArrays             []arrowparquet.ByteArray
	fixedArrays            []arrowparquet.FixedLenByteArray
	definition, repetition []int16
	parquetWriters         map[parquetWriterKey]*parquet.GenericWriter[any]
}

type parquetWriterKey struct {
	column     *leaf
	dictionary bool
}

var libraryScratches = sync.Pool{New: func() any {
	return &libraryScratch{parquetWriters: map[parquetWriterKey]*parquet.GenericWriter[any]{}}
}}

// forEachPage calls writePage with the same page boundaries as encodeChunk uses.
func (g *chunkEncoder) forEachPage(c *leaf, column shreddedColumn, v values, writePage func(pageRange) error) error {
	pageRows := max(1, min(g.pageRows, g.pageBytes*column.rows/max(1, v.size())))
	var page pageRange
	for row := 0; row < column.rows; row += pageRows {
		page = column.nextPage(page, pageRows, c.definition)
		if err := writePage(page); err != nil {
			return err
		}
	}
	return nil
}

func encodeWithParquetGo(g *chunkEncoder, c *leaf, column shreddedColumn) error {
	scratch := libraryScratches.Get().(*libraryScratch)
	defer libraryScratches.Put(scratch)
	// parquet-go takes no dictionary codes, so it hashes the values again. Its float dictionaries mishandle NaN.
	v := g.prepareValues(c, column.present)
	_, isCoded := v.(*dictionaryValues)
	key := parquetWriterKey{c, isCoded && !c.isFloat()}
	if scratch.parquetWriters[key] == nil {
		scratch.parquetWriters[key] = newParquetGoWriter(key, g.codec)
	}
	writer := scratch.parquetWriters[key]
	scratch.file.Reset()
	writer.Reset(&scratch.file)
	columnWriter, kind := writer.ColumnWriters()[0], parquet.Kind(c.physical)
	err := g.forEachPage(c, column, v, func(page pageRange) error {
		pageValues, valueIndex := scratch.parquetValues[:0], page.value
		for slot := page.slot; slot < page.endSlot; slot++ {
			definition, repetition := c.definition, uint8(0)
			if column.definition != nil {
				definition = column.definition[slot]
			}
			if column.repetition != nil {
				repetition = column.repetition[slot]
			}
			var value parquet.Value
			if definition == c.definition {
				value = kind.Value(v.value(valueIndex))
				valueIndex++
			}
			pageValues = append(pageValues, value.Level(int(repetition), int(definition), 0))
		}
		scratch.parquetValues = pageValues
		if _, err := columnWriter.WriteRowValues(pageValues); err != nil {
			return err
		}
		return columnWriter.Flush()
	})
	if err != nil {
		return err
	}
	if err := writer.Close(); err != nil {
		return err
	}
	return g.copyChunk(c, column, v, scratch.file.Bytes())
}

func newParquetGoWriter(key parquetWriterKey, codec compress.Codec) *parquet.GenericWriter[any] {
	c := key.column
	var leafType parquet.Type
	if c.physical == format.FixedLenByteArray {
		leafType = parquet.FixedLenByteArrayType(c.width)
	} else {
		leafType = map[format.Type]parquet.Type{
			format.Boolean: parquet.BooleanType, format.Int32: parquet.Int32Type, format.Int64: parquet.Int64Type,
			format.Float: parquet.FloatType, format.Double: parquet.DoubleType, format.ByteArray: parquet.ByteArrayType,
		}[c.physical]
	}
	node := parquet.Leaf(leafType)
	if decimal, ok := c.field.Type.(iceberg.DecimalType); ok {
		node = parquet.Decimal(decimal.Scale(), decimal.Precision(), leafType)
	}
	if key.dictionary {
		node = parquet.Encoded(node, &parquet.RLEDictionary)
	} else {
		node = parquet.Encoded(node, &parquet.Plain)
	}
	// Nested groups give the column the same maximum levels as it has in the table.
	path := []string{"c"}
	for level := range c.definition {
		if level < c.repetition {
			node = parquet.Repeated(node)
		} else {
			node = parquet.Optional(node)
		}
		node, path = parquet.Group{"c": node}, append(path, "c")
	}
	options := []parquet.WriterOption{
		parquet.NewSchema("table", parquet.Group{"c": node}), parquet.DataPageVersion(1),
		parquet.Compression(codec), parquet.WriteBufferSize(0), parquet.DataPageStatistics(false),
		parquet.ColumnIndexSizeLimit(func([]string) int { return pageBoundLength }),
	}
	if c.bloomFPP > 0 && c.physical != format.Boolean {
		options = append(options, parquet.BloomFilters(parquet.SplitBlockFilter(10, path...)))
	}
	return parquet.NewGenericWriter[any](new(bytes.Buffer), options...)
}

func encodeWithArrowGo(g *chunkEncoder, c *leaf, column shreddedColumn) error {
	scratch := libraryScratches.Get().(*libraryScratch)
	defer libraryScratches.Put(scratch)
	v := g.prepareValues(c, column.present)
	// A dictionary is passed with its codes, which is the library's fastest path. With nulls it needs spaced codes.
	coded, isCoded := v.(*dictionaryValues)
	passCodes := isCoded && column.definition == nil && c.physical != format.FixedLenByteArray && c.bloomFPP == 0
	scratch.file.Reset()
	writer, err := newArrowGoWriter(&scratch.file, c, v, passCodes)
	if err != nil {
		return err
	}
	rowGroup, err := writer.AppendRowGroupChecked()
	if err != nil {
		return err
	}
	columnWriter, err := rowGroup.NextColumn()
	if err != nil {
		return err
	}
	if passCodes {
		encoder := columnWriter.CurrentEncoder().(interface{ PutDictionary(arrow.Array) error })
		if err := encoder.PutDictionary(toArrowArray(coded.entries)); err != nil {
			return err
		}
	}
	err = g.forEachPage(c, column, v, func(page pageRange) (err error) {
		scratch.definition = widenLevels(scratch.definition, column.definition, c.definition, page)
		scratch.repetition = widenLevels(scratch.repetition, column.repetition, c.repetition, page)
		if passCodes {
			setPageStatistics(columnWriter.PageStatistics(), v.computeStatistics(page.value, page.endValue))
			codes := toArrowArray(numbers[int32]{data: coded.codes[page.value:page.endValue]})
			err = columnWriter.WriteDictIndices(codes, scratch.definition, scratch.repetition)
		} else {
			err = scratch.writePlainPage(columnWriter, v, page)
		}
		if err != nil {
			return err
		}
		return columnWriter.(interface{ FlushCurrentPage() error }).FlushCurrentPage()
	})
	if err != nil {
		return err
	}
	if err := writer.Close(); err != nil {
		return err
	}
	return g.copyChunk(c, column, v, scratch.file.Bytes())
}

func newArrowGoWriter(out *bytes.Buffer, c *leaf, v values, dictionary bool) (*arrowfile.Writer, error) {
	var logical arrowschema.LogicalType = arrowschema.NoLogicalType{}
	if decimal, ok := c.field.Type.(iceberg.DecimalType); ok {
		logical = arrowschema.NewDecimalLogicalType(int32(decimal.Precision()), int32(decimal.Scale()))
	}
	repetitions := arrowparquet.Repetitions
	node := arrowschema.Must(arrowschema.NewPrimitiveNodeLogical(
		"c", repetitions.Required, logical, arrowparquet.Type(c.physical), c.width, -1))
	for level := range c.definition {
		repetition := repetitions.Optional
		if level < c.repetition {
			repetition = repetitions.Repeated
		}
		node = arrowschema.Must(arrowschema.NewGroupNode("c", repetition, arrowschema.FieldList{node}, -1))
	}
	root := arrowschema.MustGroup(arrowschema.NewGroupNode(
		"table", repetitions.Required, arrowschema.FieldList{node}, -1))
	properties := arrowparquet.NewWriterProperties(
		arrowparquet.WithCompression(arrowcompress.Codecs.Zstd), arrowparquet.WithCompressionLevel(1),
		arrowparquet.WithDictionaryDefault(dictionary), arrowparquet.WithPageIndexEnabled(true),
		arrowparquet.WithBatchSize(MaxRowGroupRows), arrowparquet.WithDataPageSize(math.MaxInt32),
		arrowparquet.WithBloomFilterEnabled(c.bloomFPP > 0), arrowparquet.WithBloomFilterNDV(int64(max(1, v.count()))),
	)
	return arrowfile.NewParquetWriterWithError(out, root, arrowfile.WithWriterProps(properties))
}

// widenLevels returns a page's levels as int16. Nil levels are all maxLevel.
func widenLevels(dst []int16, levels []uint8, maxLevel uint8, page pageRange) []int16 {
	if maxLevel == 0 {
		return nil
	}
	dst = append(dst[:0], make([]int16, page.endSlot-page.slot)...)
	for i := range dst {
		dst[i] = int16(maxLevel)
		if levels != nil {
			dst[i] = int16(levels[page.slot+i])
		}
	}
	return dst
}

func toArrowArray(v values) arrow.Array {
	fromBytes := func(dataType arrow.DataType, data []byte) arrow.Array {
		buffers := []*memory.Buffer{nil, memory.NewBufferBytes(data)}
		return array.MakeFromData(array.NewData(dataType, v.count(), buffers, nil, 0, 0))
	}
	switch v := v.(type) {
	case numbers[int32]:
		if v.float {
			return fromBytes(arrow.PrimitiveTypes.Float32, arrow.GetBytes(v.data))
		}
		return fromBytes(arrow.PrimitiveTypes.Int32, arrow.GetBytes(v.data))
	case numbers[int64]:
		if v.float {
			return fromBytes(arrow.PrimitiveTypes.Float64, arrow.GetBytes(v.data))
		}
		return fromBytes(arrow.PrimitiveTypes.Int64, arrow.GetBytes(v.data))
	}
	return v.(byteArrays).Array(arrow.BinaryTypes.Binary)
}

// setPageStatistics sets the bounds of a page of dictionary codes, which arrow-go leaves to the caller.
func setPageStatistics(target arrowmetadata.TypedStatistics, s statistics) {
	target.IncNumValues(1)
	target.IncNulls(0)
	if s.min == nil {
		return
	}
	switch target := target.(type) {
	case *arrowmetadata.Int32Statistics:
		target.SetMinMax(arrow.GetData[int32](s.min)[0], arrow.GetData[int32](s.max)[0])
	case *arrowmetadata.Int64Statistics:
		target.SetMinMax(arrow.GetData[int64](s.min)[0], arrow.GetData[int64](s.max)[0])
	case *arrowmetadata.Float32Statistics:
		target.SetMinMax(arrow.GetData[float32](s.min)[0], arrow.GetData[float32](s.max)[0])
	case *arrowmetadata.Float64Statistics:
		target.SetMinMax(arrow.GetData[float64](s.min)[0], arrow.GetData[float64](s.max)[0])
	case *arrowmetadata.ByteArrayStatistics:
		target.SetMinMax(s.min, s.max)
	}
}

func (s *libraryScratch) writePlainPage(writer arrowfile.ColumnChunkWriter, v values, page pageRange) (err error) {
	if coded, ok := v.(*dictionaryValues); ok && coded.plain != nil {
		v = coded.plain
	}
	var data []byte
	switch v := v.(type) {
	case numbers[int32]:
		data = arrow.GetBytes(v.data[page.value:page.endValue])
	case numbers[int64]:
		data = arrow.GetBytes(v.data[page.value:page.endValue])
	}
	switch writer := writer.(type) {
	case *arrowfile.Int32ColumnChunkWriter:
		_, err = writer.WriteBatch(arrow.GetData[int32](data), s.definition, s.repetition)
	case *arrowfile.Int64ColumnChunkWriter:
		_, err = writer.WriteBatch(arrow.GetData[int64](data), s.definition, s.repetition)
	case *arrowfile.Float32ColumnChunkWriter:
		_, err = writer.WriteBatch(arrow.GetData[float32](data), s.definition, s.repetition)
	case *arrowfile.Float64ColumnChunkWriter:
		_, err = writer.WriteBatch(arrow.GetData[float64](data), s.definition, s.repetition)
	case *arrowfile.ByteArrayColumnChunkWriter:
		s.byteArrays = appendPageValues(s.byteArrays[:0], v, page)
		_, err = writer.WriteBatch(s.byteArrays, s.definition, s.repetition)
	case *arrowfile.FixedLenByteArrayColumnChunkWriter:
		s.fixedArrays = appendPageValues(s.fixedArrays[:0], v, page)
		_, err = writer.WriteBatch(s.fixedArrays, s.definition, s.repetition)
	case *arrowfile.BooleanColumnChunkWriter:
		flags := make([]bool, page.endValue-page.value)
		for i := range flags {
			flags[i] = v.(booleans).Value(page.value + i)
		}
		_, err = writer.WriteBatch(flags, s.definition, s.repetition)
	default:
		err = fmt.Errorf("unexpected column writer %T", writer)
	}
	return err
}

func appendPageValues[T ~[]byte](dst []T, v values, page pageRange) []T {
	for i := page.value; i < page.endValue; i++ {
		dst = append(dst, v.value(i))
	}
	return dst
}

// copyChunk appends the only column chunk of a library's file to the row group.
func (g *chunkEncoder) copyChunk(c *leaf, column shreddedColumn, v values, file []byte) error {
	footerEnd := len(file) - len(magic) - 4
	footerStart := footerEnd - int(binary.LittleEndian.Uint32(file[footerEnd:]))
	var footer format.FileMetaData
	if err := thrift.Unmarshal(new(thrift.CompactProtocol), file[footerStart:footerEnd], &footer); err != nil {
		return err
	}
	source := footer.RowGroups[0].Columns[0]
	var offsetIndex format.OffsetIndex
	encodedIndex := file[source.OffsetIndexOffset:][:source.OffsetIndexLength]
	if err := thrift.Unmarshal(new(thrift.CompactProtocol), encodedIndex, &offsetIndex); err != nil {
		return err
	}
	ch := chunk{start: int64(g.out.Len()), meta: source.MetaData, pages: offsetIndex.PageLocations}
	shift := ch.start - int64(len(magic))
	g.out.Write(file[len(magic):][:ch.meta.TotalCompressedSize])
	ch.meta.PathInSchema, ch.meta.DictionaryPageOffset = c.path, 0
	ch.meta.DataPageOffset += shift
	for i := range ch.pages {
		ch.pages[i].Offset += shift
	}
	if ch.meta.BloomFilterLength > 0 {
		filter := file[ch.meta.BloomFilterOffset:][:ch.meta.BloomFilterLength]
		ch.meta.BloomFilterOffset = int64(g.blooms.Len())
		g.blooms.Write(filter)
	}

	// Neither library counts NaNs or tracks Java's signed order of UUIDs.
	footerStats := &ch.meta.Statistics
	ch.statistics = statistics{min: footerStats.MinValue, max: footerStats.MaxValue}
	if _, isUUID := c.field.Type.(iceberg.UUIDType); isUUID || c.isFloat() || ch.statistics.min == nil {
		ch.statistics = c.computePageStatistics(v, 0, v.count())
	}
	ch.statistics.min, ch.statistics.max = bytes.Clone(ch.statistics.min), bytes.Clone(ch.statistics.max)
	ch.statistics.slots, ch.statistics.nulls = int64(column.slots), int64(column.slots-v.count())
	*footerStats = format.Statistics{NullCount: ch.statistics.nulls}
	if ch.statistics.nans == 0 && source.ColumnIndexLength > 0 {
		ch.index = bytes.Clone(file[source.ColumnIndexOffset:][:source.ColumnIndexLength])
	}
	if ch.statistics.nans == 0 && ch.statistics.hasPortableBounds() {
		footerStats.MinValue, footerStats.MaxValue = c.getParquetBounds(ch.statistics, chunkBoundLength)
	}
	g.chunks = append(g.chunks, ch)
	return nil
}
