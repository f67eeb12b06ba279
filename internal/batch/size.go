package batch

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

const offsetBytes = 4

// Size returns the bytes of memory that the batch's rows take, dictionaries included.
func Size(b arrow.RecordBatch) int64 {
	var size int64
	for _, column := range b.Columns() {
		if dictionary, ok := column.(*array.Dictionary); ok {
			size += getRangeSize(dictionary.Indices(), 0, column.Len())
			column = dictionary.Dictionary()
		}
		size += getRangeSize(column, 0, column.Len())
	}
	return size
}

// DecodedSize returns about what Size would be with the dictionaries decoded.
func DecodedSize(b arrow.RecordBatch) int64 {
	return CumulativeDecodedSizes(b, max(1, int(b.NumRows())))[1]
}

// CumulativeDecodedSizes returns the decoded size of the first 0, step, 2×step… rows. The
// last of its two or more entries covers every row.
func CumulativeDecodedSizes(b arrow.RecordBatch, step int) []int64 {
	rows := int(b.NumRows())
	sizes := make([]int64, 1+max(1, (rows+step-1)/step))
	var fixedWidth int64
	for _, column := range b.Columns() {
		if t, ok := column.DataType().(arrow.FixedWidthDataType); ok && !isDictionary(t) {
			fixedWidth += int64(max(1, getByteWidth(t)))
			continue
		}
		if width, short := getAverageEntrySize(column); short {
			fixedWidth += width
			continue
		}
		for i := 1; i < len(sizes); i++ {
			sizes[i] += getRangeSize(column, (i-1)*step, min(i*step, rows))
		}
	}
	for i := 1; i < len(sizes); i++ {
		sizes[i] += sizes[i-1] + fixedWidth*int64(min(i*step, rows)-(i-1)*step)
	}
	return sizes
}

// getAverageEntrySize returns the average entry size of a dictionary column. It returns false if the column has few
// rows, or an entry so long that the average would be a poor estimate.
func getAverageEntrySize(column arrow.Array) (int64, bool) {
	const minRowCount, maxEntryBytes = 1024, 64
	dictionary, ok := column.(*array.Dictionary)
	if !ok || column.Len() < minRowCount {
		return 0, false
	}
	entries := ViewStrings(dictionary.Dictionary())
	if entries.Len() > column.Len() { // summing over the rows is cheaper
		return 0, false
	}
	for i, end := range entries.Offsets[1:] {
		if end-entries.Offsets[i] > maxEntryBytes {
			return 0, false
		}
	}
	return int64(offsetBytes + len(entries.Bytes())/max(1, entries.Len())), true
}

// getRangeSize returns the plain size of some rows. A boolean counts as a byte,
// and null bitmaps as nothing.
func getRangeSize(column arrow.Array, from, to int) int64 {
	rows := int64(to - from)
	switch column := column.(type) {
	case *array.String, *array.Binary:
		offsets := ViewStrings(column).Offsets
		return offsetBytes*rows + int64(offsets[to]-offsets[from])
	case *array.Dictionary:
		size, offsets := offsetBytes*rows, ViewStrings(column.Dictionary()).Offsets
		for _, code := range Codes(column)[from:to] {
			if uint(code) < uint(len(offsets)-1) { // the code of a null row is undefined
				size += int64(offsets[code+1] - offsets[code])
			}
		}
		return size
	case *array.Struct:
		var size int64
		for i := range column.NumField() {
			size += getRangeSize(column.Field(i), from, to)
		}
		return size
	case array.ListLike:
		offsets := ListOffsets(column)
		return offsetBytes*rows + getRangeSize(column.ListValues(), int(offsets[from]), int(offsets[to]))
	default:
		return rows * int64(max(1, getByteWidth(column.DataType())))
	}
}
