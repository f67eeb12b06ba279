package batch

import (
	"bytes"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// RowRef references one row of one of several batches.
type RowRef struct{ Source, Row int32 }

// Gather returns the referenced rows of one or more batches of one schema, in the arena's memory. A column stays a
// dictionary if the sources share one, as they do after Interner.Intern. It panics if a column would exceed 2 GiB.
func Gather(arena *Arena, sources []arrow.RecordBatch, refs []RowRef) arrow.RecordBatch {
	columns := make([]arrow.Array, sources[0].NumCols())
	parts := make([]arrow.Array, len(sources))
	for c := range columns {
		for s, source := range sources {
			parts[s] = source.Column(c)
		}
		columns[c] = GatherArray(arena, parts, refs)
	}
	return New(sources[0].Schema(), columns, len(refs))
}

// GatherArray is Gather for one column.
func GatherArray(arena *Arena, sources []arrow.Array, refs []RowRef) arrow.Array {
	valid := gatherValidity(arena, sources, refs)
	switch first := sources[0].(type) {
	case *array.Dictionary, *array.String, *array.Binary:
		if values := findSharedDictionary(sources); values != nil {
			return newDictionary(arrow.GetData[int32](gatherFixed(arena, sources, refs)), valid, values)
		}
		return gatherStringColumns(arena, sources, refs, valid)
	case *array.Boolean:
		bitmaps := mapSlice(sources, func(s arrow.Array) bitmap {
			return bitmap{getBufferBytes(s.Data(), 1), s.Data().Offset()}
		})
		return newArray(first.DataType(), len(refs), valid, [][]byte{gatherBits(arena, bitmaps, refs)})
	case *array.Struct:
		children := make([]arrow.ArrayData, first.NumField())
		for i := range children {
			fields := mapSlice(sources, func(s arrow.Array) arrow.Array { return s.(*array.Struct).Field(i) })
			children[i] = GatherArray(arena, fields, refs).Data()
		}
		return newArray(first.DataType(), len(refs), valid, nil, children...)
	case array.ListLike:
		return gatherLists(arena, sources, refs, valid)
	default:
		return newArray(first.DataType(), len(refs), valid, [][]byte{gatherFixed(arena, sources, refs)})
	}
}

func mapSlice[S, T any](sources []S, view func(S) T) []T {
	views := make([]T, len(sources))
	for i, source := range sources {
		views[i] = view(source)
	}
	return views
}

// bitmap is a run of bits. With no bytes, every bit is set.
type bitmap struct {
	bytes  []byte
	offset int
}

func gatherValidity(arena *Arena, sources []arrow.Array, refs []RowRef) validity {
	if !slices.ContainsFunc(sources, func(s arrow.Array) bool { return s.NullN() > 0 }) {
		return validity{}
	}
	bitmaps := mapSlice(sources, func(s arrow.Array) bitmap {
		if s.NullN() == 0 {
			return bitmap{}
		}
		return bitmap{s.NullBitmapBytes(), s.Data().Offset()}
	})
	return newValidity(gatherBits(arena, bitmaps, refs), len(refs))
}

func gatherBits(arena *Arena, sources []bitmap, refs []RowRef) []byte {
	out := Alloc[byte](arena, bitmapBytes(len(refs)))
	for i := range out {
		var packed byte
		for shift, ref := range refs[8*i : min(8*i+8, len(refs))] {
			bit := byte(1)
			if source := &sources[ref.Source]; source.bytes != nil {
				bitIndex := uint(source.offset + int(ref.Row))
				bit = source.bytes[bitIndex/8] >> (bitIndex % 8) & 1
			}
			packed |= bit << (shift & 7)
		}
		out[i] = packed
	}
	return out
}

func gatherFixed(arena *Arena, sources []arrow.Array, refs []RowRef) []byte {
	width := getByteWidth(sources[0].DataType())
	out := Alloc[byte](arena, len(refs)*width)
	switch width {
	case 4:
		gatherValues[int32](out, sources, refs)
	case 8:
		gatherValues[int64](out, sources, refs)
	case 16:
		gatherValues[arrow.MonthDayNanoInterval](out, sources, refs) // used only for its 16-byte size
	default:
		values := mapSlice(sources, FixedBytes)
		for i, ref := range refs {
			copy(out[i*width:(i+1)*width], values[ref.Source][int(ref.Row)*width:])
		}
	}
	return out
}

func gatherValues[T arrow.FixedWidthType](dst []byte, sources []arrow.Array, refs []RowRef) {
	out := arrow.GetData[T](dst)[:len(refs)]
	values := mapSlice(sources, func(s arrow.Array) []T { return arrow.GetData[T](FixedBytes(s)) })
	for i, ref := range refs {
		out[i] = values[ref.Source][ref.Row]
	}
}

// findSharedDictionary returns the dictionary in which every source's codes are valid, or nil.
func findSharedDictionary(sources []arrow.Array) arrow.Array {
	var longest arrow.Array
	for _, source := range sources {
		dictionary, ok := source.(*array.Dictionary)
		if !ok {
			return nil
		}
		if values := dictionary.Dictionary(); longest == nil || values.Len() > longest.Len() {
			longest = values
		}
	}
	longestValues := ViewStrings(longest)
	for _, source := range sources {
		sourceValues := ViewStrings(source.(*array.Dictionary).Dictionary())
		prefix := longestValues.Slice(0, sourceValues.Len())
		// In the usual case the slices are identical, and bytes.Equal returns in constant time.
		hasEqualOffsets := bytes.Equal(arrow.GetBytes(sourceValues.Offsets), arrow.GetBytes(prefix.Offsets))
		if !hasEqualOffsets || !bytes.Equal(sourceValues.Bytes(), prefix.Bytes()) {
			return nil
		}
	}
	return longest
}

func checkOffset(offset int) {
	if offset > math.MaxInt32 {
		panic("a column of one batch exceeds 2 GiB")
	}
}

func gatherLists(arena *Arena, sources []arrow.Array, refs []RowRef, valid validity) arrow.Array {
	bounds := mapSlice(sources, func(s arrow.Array) []int32 { return ListOffsets(s.(array.ListLike)) })
	offsets := Alloc[int32](arena, len(refs)+1)
	offsets[0] = 0
	size := 0
	for i, ref := range refs {
		size += int(bounds[ref.Source][ref.Row+1] - bounds[ref.Source][ref.Row])
		offsets[i+1] = int32(size)
	}
	checkOffset(size)
	elements := Alloc[RowRef](arena, size)[:0]
	for _, ref := range refs {
		for row, end := bounds[ref.Source][ref.Row], bounds[ref.Source][ref.Row+1]; row < end; row++ {
			elements = append(elements, RowRef{ref.Source, row})
		}
	}
	values := mapSlice(sources, func(s arrow.Array) arrow.Array { return s.(array.ListLike).ListValues() })
	return newArray(
		sources[0].DataType(), len(refs), valid, [][]byte{arrow.GetBytes(offsets)},
		GatherArray(arena, values, elements).Data(),
	)
}
