package parquetwrite

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/compress"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/restcatalog/restcatalog/internal/batch"
)

// Order describes how the rows are sorted.
type Order struct {
	// Columns is the prefix of the order that has only identity transforms.
	Columns []SortColumn
	// SourceIDs holds the field ID of every column that the order reads.
	SourceIDs []int
}

// SortColumn is one column that the rows are sorted by.
type SortColumn struct {
	FieldID                int
	Descending, NullsFirst bool
}

// Encoder encodes row groups of one schema. It is safe for concurrent use.
type Encoder struct {
	// RowGroupRowLimit and RowGroupByteLimit, which counts compressed bytes, are the
	// table's limits on a row group. The caller enforces them.
	RowGroupRowLimit  int
	RowGroupByteLimit int64

	*layout
	sorting                                          []format.SortingColumn
	codec                                            compress.Codec
	pageRows, pageBytes, dictionaryBytes, bloomBytes int
}

// NewEncoder returns an encoder configured by a table's properties. An invalid
// property value returns a fault.Invalid.
func NewEncoder(schema *iceberg.Schema, properties iceberg.Properties, order Order) (*Encoder, error) {
	layout, err := newLayout(schema)
	if err != nil {
		return nil, err
	}
	s := &Settings{Properties: properties}
	parseSize := func(key string, fallback int64) int { return int(min(s.ParseInt(key, 1, fallback), math.MaxInt32)) }
	e := &Encoder{
		RowGroupRowLimit:  min(parseSize(groupRowsProperty, MaxRowGroupRows), MaxRowGroupRows),
		RowGroupByteLimit: s.ParseInt(groupBytesProperty, 1, 128<<20),
		layout:            layout,
		codec:             s.parseCodec(),
		pageRows:          parseSize(pageRowsProperty, 20_000),
		pageBytes:         parseSize(pageBytesProperty, 1<<20),
		dictionaryBytes:   parseSize(dictionaryBytesProperty, 2<<20),
		bloomBytes:        parseSize(bloomBytesProperty, 1<<20),
	}
	for position, c := range e.leaves {
		c.dictionary = s.ParseBool(dictionaryProperty+c.name, true)
		c.statistics = s.ParseBool(statisticsProperty+c.name, true)
		c.bloomFPP = s.parseBloomFPP(c.name)
		c.metrics = s.resolveMetricsMode(c.name, position, slices.Contains(order.SourceIDs, c.field.ID))
	}
	for _, column := range order.Columns {
		position := slices.IndexFunc(e.leaves, func(c *leaf) bool { return c.field.ID == column.FieldID })
		if position < 0 {
			return nil, fmt.Errorf("sort column %d is not in the schema", column.FieldID)
		}
		e.sorting = append(e.sorting, format.SortingColumn{
			ColumnIdx: int32(position), Descending: column.Descending, NullsFirst: column.NullsFirst,
		})
	}
	return e, s.Err
}

// ColumnCount returns the number of Parquet columns.
func (e *Encoder) ColumnCount() int { return len(e.leaves) }

// EstimateEmptyFileBytes estimates the size of a file excluding its row groups.
func (e *Encoder) EstimateEmptyFileBytes() int64 {
	const bytesPerFile, bytesPerElement = 200, 16
	size := bytesPerFile
	for _, element := range e.elements {
		size += bytesPerElement + len(element.Name)
	}
	return int64(size)
}

// RowGroup is an encoded row group. It shares no memory with its batch.
type RowGroup struct {
	Rows int64
	// Bytes is what the group adds to a file. Its part of the footer is estimated.
	Bytes int64

	data   *bytes.Buffer // the column chunks, then their bloom filters
	chunks []chunk
}

// chunk describes one column of a Group. Its offsets are relative to the group's start.
type chunk struct {
	meta       format.ColumnMetaData
	start      int64
	pages      []format.PageLocation
	index      []byte // the encoded column index, or nil
	statistics statistics
}

// estimateFooterBytes estimates the chunk's part of the footer and the page index.
func (c *chunk) estimateFooterBytes() int {
	const bytesPerChunk, bytesPerPage = 66, 11
	size := bytesPerChunk + bytesPerPage*len(c.pages) + len(c.index)
	size += len(c.meta.Statistics.MinValue) + len(c.meta.Statistics.MaxValue)
	for _, name := range c.meta.PathInSchema {
		size += len(name)
	}
	return size
}

// chunkEncoder encodes the column chunks of one row group, in memory that is reused.
type chunkEncoder struct {
	*Encoder
	out    *bytes.Buffer
	blooms bytes.Buffer
	chunks []chunk

	arena                     batch.Arena // reset for each top-level column
	strings                   batch.StringSet
	page, encoded, compressed []byte
}

var (
	chunkEncoderPool   = sync.Pool{New: func() any { return &chunkEncoder{out: new(bytes.Buffer)} }}
	rowGroupBufferPool = sync.Pool{New: func() any { return new(bytes.Buffer) }}
)

// takeOutput returns the encoded bytes in a buffer that is not much larger than they are.
func (g *chunkEncoder) takeOutput() *bytes.Buffer {
	if g.out.Len() < g.out.Cap()/3 {
		return bytes.NewBuffer(bytes.Clone(g.out.Bytes()))
	}
	out := g.out
	g.out = rowGroupBufferPool.Get().(*bytes.Buffer)
	return out
}

// Encode encodes a batch of at least one row as a row group. A null in a
// required column returns a fault.Invalid.
func (e *Encoder) Encode(rows arrow.RecordBatch) (*RowGroup, error) {
	if int(rows.NumCols()) != len(e.roots) {
		return nil, fmt.Errorf("batch has %d columns; the schema has %d", rows.NumCols(), len(e.roots))
	}
	g := chunkEncoderPool.Get().(*chunkEncoder)
	defer chunkEncoderPool.Put(g)
	g.Encoder, g.chunks = e, make([]chunk, 0, len(e.leaves))
	g.out.Reset()
	g.blooms.Reset()
	for i, column := range rows.Columns() {
		g.arena.Reset()
		if err := g.shred(e.roots[i], column, slots{rows: column.Len(), count: column.Len()}); err != nil {
			return nil, err
		}
	}
	size := g.out.Len() + g.blooms.Len()
	for i := range g.chunks {
		size += g.chunks[i].estimateFooterBytes()
		if meta := &g.chunks[i].meta; meta.BloomFilterLength > 0 {
			meta.BloomFilterOffset += int64(g.out.Len())
		}
	}
	g.out.Write(g.blooms.Bytes())
	return &RowGroup{Rows: rows.NumRows(), Bytes: int64(size), data: g.takeOutput(), chunks: g.chunks}, nil
}

// writeThrift appends a Thrift-encoded structure to out, and returns its length.
func writeThrift(out *bytes.Buffer, value any) (int, error) {
	before := out.Len()
	err := thrift.NewEncoder(new(thrift.CompactProtocol).NewWriter(out)).Encode(value)
	return out.Len() - before, err
}
