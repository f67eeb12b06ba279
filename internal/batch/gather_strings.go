package batch

import (
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// gatherStringColumns gathers plain and dictionary columns into a plain one.
func gatherStringColumns(arena *Arena, sources []arrow.Array, refs []RowRef, valid validity) arrow.Array {
	t := sources[0].DataType()
	views := make([]Strings, len(sources), len(sources)+1)
	var codes [][]int32
	for s, source := range sources {
		if dictionary, ok := source.(*array.Dictionary); ok {
			if codes == nil {
				codes = make([][]int32, len(sources))
			}
			codes[s], source = Codes(dictionary), dictionary.Dictionary()
			t = source.DataType()
		}
		views[s] = ViewStrings(source)
	}
	if codes != nil {
		empty := RowRef{Source: int32(len(views))}
		views = append(views, Strings{Offsets: []int32{0, 0}})
		refs = append(Alloc[RowRef](arena, len(refs))[:0], refs...)
		for i, ref := range refs {
			if valid.nulls > 0 && valid.bits[i/8]>>(i%8)&1 == 0 {
				refs[i] = empty
			} else if codes := codes[ref.Source]; codes != nil {
				refs[i].Row = codes[ref.Row]
			}
		}
	}
	out := GatherStrings(arena, views, refs)
	return newArray(t, len(refs), valid, [][]byte{arrow.GetBytes(out.Offsets), out.Data})
}

// decodeDictionary returns a dictionary column's values. It computes the output size in a first pass, which is cheap
// because the entries stay in the CPU cache.
func decodeDictionary(column *array.Dictionary) arrow.Array {
	entries, codes, valid := ViewStrings(column.Dictionary()), Codes(column), getValidity(column)
	offsets, size := make([]int32, len(codes)+1), 0
	for row, code := range codes {
		if valid.nulls == 0 || valid.bits[row/8]>>(row%8)&1 != 0 {
			size += int(entries.Offsets[code+1] - entries.Offsets[code])
		}
		offsets[row+1] = int32(size)
	}
	checkOffset(size)
	data := make([]byte, size+ShortCopyBytes)
	for row, code := range codes {
		offset, end := int(offsets[row]), int(offsets[row+1])
		if offset == end {
			continue
		}
		if source := entries.Data[entries.Offsets[code]:]; end-offset <= ShortCopyBytes && len(source) >= ShortCopyBytes {
			CopyShort(data[offset:], source)
		} else {
			copy(data[offset:end], source)
		}
	}
	return newArray(column.Dictionary().DataType(), len(codes), valid, [][]byte{arrow.GetBytes(offsets), data[:size]})
}

// ShortCopyBytes is the size of the fixed-length copy used for short values, which is faster than a variable-length copy.
// Source and destination must both have that many bytes available.
const ShortCopyBytes = 32

// GatherStrings is Gather for views.
func GatherStrings(arena *Arena, sources []Strings, refs []RowRef) Strings {
	out := Strings{Alloc[int32](arena, len(refs)+1), Alloc[byte](arena, estimateBytes(sources, len(refs))+ShortCopyBytes)}
	out.Offsets[0] = 0
	// Finding a block of values before copying any lets the cache misses of each step overlap.
	var starts [256]int32
	for row := 0; row < len(refs); row += len(starts) {
		block := refs[row:min(row+len(starts), len(refs))]
		offsets := out.Offsets[row:][:len(block)+1]
		if end := locateValues(sources, block, starts[:], offsets); end+ShortCopyBytes > len(out.Data) {
			size := end + sumValueBytes(sources, refs[row+len(block):])
			checkOffset(size)
			out.Data = append(Alloc[byte](arena, size+ShortCopyBytes)[:0], out.Data[:offsets[0]]...)[:size+ShortCopyBytes]
		}
		copyValues(sources, block, starts[:], Strings{offsets, out.Data})
	}
	out.Data = out.Data[:out.Offsets[len(refs)]]
	return out
}

// locateValues sets the start of each referenced value, and fills offsets from its first entry on. It returns the
// last offset.
func locateValues(sources []Strings, refs []RowRef, starts, offsets []int32) int {
	end, ends := int(offsets[0]), offsets[1:][:len(refs)]
	starts = starts[:len(refs)]
	for i, ref := range refs {
		bounds := sources[ref.Source].Offsets
		start := bounds[ref.Row]
		end += int(bounds[ref.Row+1] - start)
		starts[i], ends[i] = start, int32(end)
	}
	return end
}

func copyValues(sources []Strings, refs []RowRef, starts []int32, out Strings) {
	offset, ends := int(out.Offsets[0]), out.Offsets[1:][:len(refs)]
	starts = starts[:len(refs)]
	for i, ref := range refs {
		source, start, end := sources[ref.Source].Data, int(starts[i]), int(ends[i])
		if end-offset <= ShortCopyBytes && start+ShortCopyBytes <= len(source) {
			CopyShort(out.Data[offset:offset+ShortCopyBytes:offset+ShortCopyBytes], source[start:start+ShortCopyBytes:start+ShortCopyBytes])
		} else {
			copy(out.Data[offset:end], source[start:])
		}
		offset = end
	}
}

// estimateBytes estimates the size of the given number of the sources' rows, which saves a pass to measure them. It
// is exact when all rows are gathered.
func estimateBytes(sources []Strings, rows int) int {
	allRows, allBytes := 1, 0
	for _, source := range sources {
		allRows, allBytes = allRows+source.Len(), allBytes+len(source.Bytes())
	}
	return min(allBytes, allBytes*(rows+rows/16+1)/allRows, math.MaxInt32-ShortCopyBytes)
}

func sumValueBytes(sources []Strings, refs []RowRef) (size int) {
	for _, ref := range refs {
		size += len(sources[ref.Source].Value(int(ref.Row)))
	}
	return size
}

// CopyShort copies exactly 32 bytes.
func CopyShort(dst, src []byte) {
	target, source := (*[ShortCopyBytes]byte)(dst), (*[ShortCopyBytes]byte)(src)
	*(*[16]byte)(target[:]) = *(*[16]byte)(source[:])
	*(*[16]byte)(target[16:]) = *(*[16]byte)(source[16:])
}

// AppendShort is append, by one fixed move if src is short and both have the capacity.
// It may read the spare capacity of src, and overwrite that of dst.
func AppendShort(dst, src []byte) []byte {
	if offset := len(dst); len(src) <= ShortCopyBytes && min(cap(src), cap(dst)-offset) >= ShortCopyBytes {
		*(*[ShortCopyBytes]byte)(dst[offset : offset+ShortCopyBytes]) = [ShortCopyBytes]byte(src[:ShortCopyBytes])
		return dst[:offset+len(src)]
	}
	return append(dst, src...)
}
