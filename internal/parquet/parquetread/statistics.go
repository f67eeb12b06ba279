package parquetread

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/bloom"
	"github.com/parquet-go/parquet-go/format"

	"github.com/restcatalog/restcatalog/internal/batch"
)

// Stats bounds the values of a column in a row group or a page.
type Stats struct {
	// NullCount is the null count, or -1 if it is unknown.
	NullCount int64
	// Lower and Upper are nil if unknown. They exclude NaN, and may be truncated.
	Lower, Upper iceberg.Literal
}

// Page is the row range and statistics of one data page.
type Page struct {
	RowRange
	Stats
}

// findFlatColumn returns a projected non-repeated primitive and its column chunk, or nils.
func (r *Reader) findFlatColumn(group, fieldID int) (*projection, *columnChunk) {
	p := r.byID[fieldID]
	if p == nil || p.allNull || p.fileNode.kind != primitiveNode || p.fileNode.repLevel > 0 {
		return nil, nil
	}
	return p, &r.file.RowGroups[group].chunks[p.fileNode.columnIndex]
}

// Stats returns the row group statistics of a projected non-repeated primitive field.
func (r *Reader) Stats(group, fieldID int) Stats {
	stats := Stats{NullCount: -1}
	p, chunk := r.findFlatColumn(group, fieldID)
	if p == nil {
		return stats
	}
	statistics := &chunk.MetaData.Statistics
	if p.fileNode.defLevel == 0 {
		stats.NullCount = 0
	} else if chunk.nullCount.Valid {
		stats.NullCount = chunk.nullCount.V
	}
	isFloat := p.fileNode.Type.V == format.Float || p.fileNode.Type.V == format.Double
	if !isFloat || !r.file.unreliableStatistics {
		// The deprecated Min and Max are ignored, because writers used different sort orders for them.
		stats.Lower, stats.Upper = p.decodeBounds(statistics.MinValue, statistics.MaxValue)
	}
	return stats
}

// decodeBounds decodes a pair of plain bounds. It returns nils if either is missing or invalid.
func (p *projection) decodeBounds(lower, upper []byte) (iceberg.Literal, iceberg.Literal) {
	width := p.fileNode.valueWidth()
	if lower == nil || upper == nil || p.fileNode.Type.V == format.Int96 {
		return nil, nil
	}
	if width > 0 && (len(lower) != width || len(upper) != width) {
		return nil, nil
	}
	both := vector{
		data:    bytes.Join([][]byte{lower, upper}, nil),
		offsets: []int32{0, int32(len(lower)), int32(len(lower) + len(upper))},
	}
	data, err := p.buildArrayData(both, validity{length: 2})
	if err != nil {
		return nil, nil
	}
	column := array.MakeFromData(data)
	switch column := column.(type) {
	case *array.Float32:
		if !widenZeros(column.Float32Values()) {
			return nil, nil
		}
	case *array.Float64:
		if !widenZeros(column.Float64Values()) {
			return nil, nil
		}
	}
	return batch.Literal(column, p.field.Type, 0), batch.Literal(column, p.field.Type, 1)
}

// widenZeros makes a zero bound include both signed zeros. It returns false for NaN or inverted bounds.
func widenZeros[T float32 | float64](bounds []T) bool {
	if bounds[0] == 0 {
		bounds[0] = T(math.Copysign(0, -1))
	}
	if bounds[1] == 0 {
		bounds[1] = 0
	}
	return bounds[0] <= bounds[1]
}

// ReadPageIndex returns the page index of a field that Stats accepts, or nil if it has none.
func (r *Reader) ReadPageIndex(group, fieldID int) (_ []Page, err error) {
	defer r.file.classifyError(&err)
	p, chunk := r.findFlatColumn(group, fieldID)
	if p == nil || chunk.ColumnIndexLength <= 0 || r.file.unreliableStatistics {
		return nil, nil
	}
	locations, err := r.file.readOffsetIndexes(&r.file.RowGroups[group], chunk)
	if err != nil || len(locations[0]) < 2 {
		return nil, err
	}
	data, err := r.file.readRange(newByteRange(chunk.ColumnIndexOffset, int64(chunk.ColumnIndexLength)))
	if err != nil {
		return nil, err
	}
	var index format.ColumnIndex
	if _, err := decodeThrift(data, &index); err != nil {
		return nil, corruptf("invalid column index: %v", err)
	}
	pages := make([]Page, len(locations[0]))
	if len(index.NullPages) != len(pages) || len(index.MinValues) != len(pages) || len(index.MaxValues) != len(pages) {
		return nil, nil
	}
	end := r.file.RowGroups[group].RowCount
	for i := len(pages) - 1; i >= 0; i-- {
		page := Page{RowRange{locations[0][i].FirstRowIndex, end}, Stats{NullCount: -1}}
		if len(index.NullCounts) == len(pages) {
			page.NullCount = index.NullCounts[i]
		}
		// Some writers also set NullPages for a page without bounds, so only NullCounts implies nulls.
		if !index.NullPages[i] {
			page.Lower, page.Upper = p.decodeBounds(index.MinValues[i], index.MaxValues[i])
		}
		pages[i], end = page, page.From
	}
	return pages, nil
}

// readOffsetIndexes reads the chunks' offset indexes in one request. A missing or invalid one is nil.
func (f *File) readOffsetIndexes(group *RowGroup, chunks ...*columnChunk) ([][]format.PageLocation, error) {
	locations := make([][]format.PageLocation, len(chunks))
	covering := byteRange{f.size, 0}
	for _, chunk := range chunks {
		if chunk.OffsetIndexLength <= 0 {
			continue
		}
		indexRange := newByteRange(chunk.OffsetIndexOffset, int64(chunk.OffsetIndexLength))
		if !indexRange.isWithin(f.size) {
			return nil, corruptf("the offset index at offset %d is outside the file", indexRange.start)
		}
		covering = byteRange{min(covering.start, indexRange.start), max(covering.end, indexRange.end)}
	}
	if covering.end == 0 {
		return locations, nil
	}
	data, err := f.readRange(covering)
	if err != nil {
		return nil, err
	}
	for i, chunk := range chunks {
		if chunk.OffsetIndexLength <= 0 {
			continue
		}
		var index format.OffsetIndex
		encoded := data[chunk.OffsetIndexOffset-covering.start:][:chunk.OffsetIndexLength]
		if _, err := decodeThrift(encoded, &index); err != nil {
			return nil, corruptf("invalid offset index: %v", err)
		}
		if isValidOffsetIndex(index.PageLocations, chunk.byteRange(), group.RowCount) {
			locations[i] = index.PageLocations
		}
	}
	return locations, nil
}

func isValidOffsetIndex(pages []format.PageLocation, chunk byteRange, rowCount int64) bool {
	if len(pages) == 0 || pages[0].FirstRowIndex != 0 {
		return false
	}
	lastRow := int64(-1)
	for _, page := range pages {
		pageRange := newByteRange(page.Offset, int64(page.CompressedPageSize))
		if pageRange.length() <= 0 || !chunk.contains(pageRange) {
			return false
		}
		if page.FirstRowIndex <= lastRow || page.FirstRowIndex >= rowCount {
			return false
		}
		chunk.start, lastRow = pageRange.end, page.FirstRowIndex
	}
	return true
}

// maxBloomBlockReads is the largest number of values for which single blocks are read instead of the whole filter.
const maxBloomBlockReads = 2

// MayContain reports whether a field's bloom filter may contain any of the values,
// which must have the field's type. It returns true if there is no usable filter.
func (r *Reader) MayContain(group, fieldID int, values []iceberg.Literal) (_ bool, err error) {
	defer r.file.classifyError(&err)
	p, chunk := r.findFlatColumn(group, fieldID)
	if p == nil || chunk.MetaData.BloomFilterOffset <= 0 || r.file.unreliableStatistics {
		return true, nil
	}
	hashes := make([]uint64, len(values))
	for i, value := range values {
		plain, ok := p.encodePlain(value)
		if !ok {
			return true, nil
		}
		hashes[i] = bloom.XXH64{}.Sum64(plain)
	}
	start := chunk.MetaData.BloomFilterOffset
	data, err := r.file.readRange(byteRange{start, min(start+initialHeaderBytes, r.file.size)})
	if err != nil {
		return false, err
	}
	var header format.BloomFilterHeader
	n, err := decodeThrift(data, &header)
	_, uncompressed := header.Compression.Value.(*format.BloomFilterUncompressed)
	blockCount := uint64(header.NumBytes) / bloom.BlockSize
	supported := uncompressed && header.Algorithm.Value != nil && header.Hash.Value != nil
	if err != nil || !supported || header.NumBytes < bloom.BlockSize {
		return true, nil
	}
	start += int64(n)
	var filter []byte
	if len(hashes) > maxBloomBlockReads {
		if filter, err = r.file.readRange(newByteRange(start, int64(header.NumBytes))); err != nil {
			return false, err
		}
	}
	for _, hash := range hashes {
		offset := int64(((hash>>32)*blockCount)>>32) * bloom.BlockSize
		var block bloom.Block
		if filter != nil {
			copy(block.Bytes(), filter[offset:])
		} else if err := r.file.readAt(block.Bytes(), start+offset); err != nil {
			return false, err
		}
		if block.Check(uint32(hash)) {
			return true, nil
		}
	}
	return false, nil
}

// encodePlain returns the bytes that a writer hashes for value, or false if they are not unique.
func (p *projection) encodePlain(value iceberg.Literal) ([]byte, bool) {
	physical, width := p.fileNode.Type.V, p.fileNode.valueWidth()
	isInteger := physical == format.Int32 || physical == format.Int64
	switch value := value.(type) {
	case iceberg.Float32Literal, iceberg.Float64Literal, iceberg.BoolLiteral:
		return nil, false
	case iceberg.Int64Literal: // truncation to an INT32 column can only cause a false positive
		return binary.LittleEndian.AppendUint64(nil, uint64(value))[:width], true
	case iceberg.DecimalLiteral:
		if isInteger {
			return binary.LittleEndian.AppendUint64(nil, value.Val.LowBits())[:width], true
		}
		wide := binary.BigEndian.AppendUint64(nil, uint64(value.Val.HighBits()))
		wide = binary.BigEndian.AppendUint64(wide, value.Val.LowBits())
		return wide[max(0, len(wide)-width):], physical == format.FixedLenByteArray && width <= len(wide)
	}
	plain, err := value.MarshalBinary()
	return plain, err == nil && p.convert == nil
}
