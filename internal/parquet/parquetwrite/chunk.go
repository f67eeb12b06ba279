package parquetwrite

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/bits"

	"github.com/parquet-go/parquet-go/bloom"
	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/restcatalog/restcatalog/internal/batch"
)

// pageRange is a page's half-open ranges of a column's slots and of its non-null values.
type pageRange struct{ slot, endSlot, value, endValue int }

// encodeColumnChunk is a variable so that BenchmarkSortedLoad can substitute the libraries' column writers.
var encodeColumnChunk = (*chunkEncoder).encodeChunk

// encodeChunk appends a column's pages to the row group.
func (g *chunkEncoder) encodeChunk(c *leaf, column shreddedColumn) error {
	ch := chunk{start: int64(g.out.Len()), meta: format.ColumnMetaData{
		Type: c.physical, PathInSchema: c.path, Codec: g.codec.CompressionCodec(),
		NumValues: int64(column.slots), Encoding: []format.Encoding{format.Plain, format.RLE},
	}}
	values, encoding := g.prepareValues(c, column.present), format.Plain
	distinct := values
	if coded, ok := values.(*dictionaryValues); ok {
		distinct, encoding = coded.entries, format.RLEDictionary
		if err := g.writeDictionary(&ch, coded.entries); err != nil {
			return err
		}
	}
	ch.meta.DataPageOffset = int64(g.out.Len())
	pageRows := max(1, min(g.pageRows, g.pageBytes*column.rows/max(1, values.size())))
	var page pageRange
	var pageStatistics []statistics
	for row := 0; row < column.rows; row += pageRows {
		page = column.nextPage(page, pageRows, c.definition)
		s := c.computePageStatistics(values, page.value, page.endValue)
		s.slots = int64(page.endSlot - page.slot)
		s.nulls = s.slots - int64(page.endValue-page.value)
		pageStatistics = append(pageStatistics, s)
		ch.statistics.add(s, c.compare)

		start := g.out.Len()
		if err := g.writeDataPage(&ch, c, column, values, page, encoding, s); err != nil {
			return err
		}
		ch.pages = append(ch.pages, format.PageLocation{
			Offset: int64(start), CompressedPageSize: int32(g.out.Len() - start), FirstRowIndex: int64(row),
		})
	}
	ch.meta.EncodingStats = append(ch.meta.EncodingStats, format.PageEncodingStats{
		PageType: format.DataPage, Encoding: encoding, Count: int32(len(ch.pages)),
	})
	ch.meta.TotalCompressedSize = int64(g.out.Len()) - ch.start
	ch.statistics.min, ch.statistics.max = bytes.Clone(ch.statistics.min), bytes.Clone(ch.statistics.max)
	if err := c.setStatistics(&ch, pageStatistics); err != nil {
		return err
	}
	if err := g.writeBloomFilter(&ch, c, distinct); err != nil {
		return err
	}
	g.chunks = append(g.chunks, ch)
	return nil
}

// nextPage returns the range of the rowCount rows after previous.
func (s shreddedColumn) nextPage(previous pageRange, rowCount int, maxDefinition uint8) pageRange {
	page := pageRange{slot: previous.endSlot, value: previous.endValue}
	page.endSlot = min(page.slot+rowCount, s.slots)
	if s.repetition != nil {
		for page.endSlot = page.slot; page.endSlot < s.slots; page.endSlot++ {
			if s.repetition[page.endSlot] == 0 {
				if rowCount == 0 {
					break
				}
				rowCount--
			}
		}
	}
	page.endValue = page.endSlot
	if s.definition != nil {
		page.endValue = page.value + bytes.Count(s.definition[page.slot:page.endSlot], []byte{maxDefinition})
	}
	return page
}

func (g *chunkEncoder) writeDictionary(ch *chunk, entries values) (err error) {
	ch.meta.Encoding = append(ch.meta.Encoding, format.RLEDictionary)
	ch.meta.EncodingStats = append(ch.meta.EncodingStats, format.PageEncodingStats{
		PageType: format.DictionaryPage, Encoding: format.Plain, Count: 1,
	})
	if g.page, err = entries.appendEncoded(g.page[:0], 0, entries.count()); err != nil {
		return err
	}
	return g.writePage(ch, format.PageHeader{
		Type: format.DictionaryPage,
		DictionaryPageHeader: thrift.New(format.DictionaryPageHeader{
			NumValues: int32(entries.count()), Encoding: format.Plain,
		}),
	})
}

func (g *chunkEncoder) writeDataPage(
	ch *chunk, c *leaf, column shreddedColumn, v values, page pageRange, encoding format.Encoding, s statistics,
) (err error) {
	g.page = g.page[:0]
	if err := g.appendLevels(column.repetition, c.repetition, page); err != nil {
		return err
	}
	if err := g.appendLevels(column.definition, c.definition, page); err != nil {
		return err
	}
	if g.page, err = v.appendEncoded(g.page, page.value, page.endValue); err != nil {
		return err
	}
	return g.writePage(ch, format.PageHeader{Type: format.DataPage, DataPageHeader: thrift.New(format.DataPageHeader{
		NumValues: int32(s.slots), Encoding: encoding,
		DefinitionLevelEncoding: format.RLE, RepetitionLevelEncoding: format.RLE,
		Statistics: format.Statistics{NullCount: s.nulls},
	})})
}

// appendLevels appends a page's RLE-encoded levels to g.page. Nil levels means that all are maxLevel.
func (g *chunkEncoder) appendLevels(levels []uint8, maxLevel uint8, page pageRange) (err error) {
	switch {
	case maxLevel == 0:
		return nil
	case levels == nil:
		g.encoded = append(binary.AppendUvarint(g.encoded[:0], uint64(page.endSlot-page.slot)<<1), maxLevel)
	default:
		encoding := rle.Encoding{BitWidth: bits.Len8(maxLevel)}
		g.encoded, err = encoding.EncodeLevels(g.encoded, levels[page.slot:page.endSlot])
	}
	g.page = append(binary.LittleEndian.AppendUint32(g.page, uint32(len(g.encoded))), g.encoded...)
	return err
}

// writePage compresses g.page and appends it to the row group.
func (g *chunkEncoder) writePage(ch *chunk, header format.PageHeader) (err error) {
	if g.compressed, err = g.codec.Encode(g.compressed[:0], g.page); err != nil {
		return err
	}
	header.UncompressedPageSize, header.CompressedPageSize = int32(len(g.page)), int32(len(g.compressed))
	header.CRC = int32(crc32.ChecksumIEEE(g.compressed))
	headerBytes, err := writeThrift(g.out, &header)
	g.out.Write(g.compressed)
	ch.meta.TotalUncompressedSize += int64(headerBytes + len(g.page))
	return err
}

func (g *chunkEncoder) writeBloomFilter(ch *chunk, c *leaf, v values) error {
	if c.bloomFPP == 0 || c.physical == format.Boolean || v.count() == 0 {
		return nil
	}
	// The format's formula for split-block filters. Some readers require the size to be a power of two.
	optimalBytes := -float64(v.count()) / math.Log(1-math.Pow(c.bloomFPP, 1.0/8))
	size := bloom.BlockSize
	for float64(size) < optimalBytes && 2*size <= g.bloomBytes {
		size *= 2
	}
	filter := bloom.MakeSplitBlockFilter(batch.Alloc[byte](&g.arena, size))
	filter.Reset()
	for i := range v.count() {
		filter.Insert(bloom.XXH64{}.Sum64(v.value(i)))
	}
	header := format.BloomFilterHeader{NumBytes: int32(size)}
	header.Algorithm.Value = &format.SplitBlockAlgorithm{}
	header.Hash.Value = &format.XxHash{}
	header.Compression.Value = &format.BloomFilterUncompressed{}
	ch.meta.BloomFilterOffset = int64(g.blooms.Len())
	headerBytes, err := writeThrift(&g.blooms, &header)
	g.blooms.Write(filter.Bytes())
	ch.meta.BloomFilterLength = int32(headerBytes + size)
	return err
}
