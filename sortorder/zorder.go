package sortorder

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/fault"
)

// MaxZOrderColumns is the maximum number of columns in one z-order.
const MaxZOrderColumns = 8

// Scale normalizes the columns of a z-order, independent of their ranges and skew.
//
// Each value becomes a 64-bit position. The sampled rows spread evenly over one
// aligned window of positions, the same for every column. Numbers outside the
// sample are extrapolated linearly, so an increasing id or time still clusters.
type Scale struct {
	// Rows is the number of rows that were sampled from.
	Rows int64 `json:"rows"`
	// Cuts holds each column's distinct quantiles, in order: strings as they are, numbers as 8 order-preserving bytes.
	Cuts [][][]byte `json:"cuts"`
}

const (
	windowSize = 1 << 24
	// The alternating bits mean that a step outside the window changes few of them.
	windowStart     = 0x5555_5555_5500_0000
	maxWindowOffset = 1 << 61
)

func (e *Expression) checkZOrder(types []iceberg.Type) error {
	distinct := len(slices.Compact(slices.Sorted(slices.Values(e.SourceIDs))))
	if distinct != len(types) || distinct < 2 || distinct > MaxZOrderColumns {
		return fault.New(fault.Invalid, "zorder takes from 2 to %d different columns", MaxZOrderColumns)
	}
	for _, typ := range types {
		if !(iceberg.IdentityTransform{}).CanTransform(typ) {
			return fault.New(fault.Invalid, "values of type %s have no order", typ)
		}
	}
	unordered := func(cuts [][]byte) bool { return !slices.IsSortedFunc(cuts, bytes.Compare) }
	if e.Scale != nil && (len(e.Scale.Cuts) != len(types) || slices.ContainsFunc(e.Scale.Cuts, unordered)) {
		return fault.New(fault.Invalid, "the scale needs ascending cuts for each column")
	}
	return nil
}

// axis is one column of a z-order, as words or as bytes.
type axis struct {
	nulls column.Nulls
	words []int64
	bytes *column.Bytes
}

func newAxis(values arrow.Array) axis {
	a := axis{nulls: column.ViewNulls(values)}
	var ok bool
	a.words, ok = column.OrderedWords(values)
	if ok {
		return a
	}
	a.bytes, ok = column.ViewBytes(values)
	if ok {
		return a
	}
	a.words = make([]int64, values.Len())
	for row, value := range column.Values[decimal128.Num](values) {
		a.words[row] = column.OrderedFloat(value.ToFloat64(0))
	}
	return a
}

// computePositions scales a column. Null is at 0.
func (a axis) computePositions(cuts [][]byte, rows int) []uint64 {
	wordCuts := make([]uint64, len(cuts))
	for i, cut := range cuts {
		wordCuts[i] = readWord(cut, 0)
	}
	positions := make([]uint64, rows)
	for row := range positions {
		switch {
		case a.nulls.IsNull(row):
		case a.bytes != nil:
			positions[row] = scaleBytes(cuts, a.bytes.Value(row))
		default:
			positions[row] = scaleWord(wordCuts, uint64(a.words[row])^signBit)
		}
	}
	return positions
}

func scaleWord(cuts []uint64, word uint64) uint64 {
	if len(cuts) < 2 {
		if len(cuts) == 1 {
			return toWindowPosition(0, 1, interpolate(word, cuts[0], cuts[0]+1))
		}
		return word
	}
	low := 0
	for span := len(cuts) - 1; span > 1; {
		half := span / 2
		if cuts[low+half] <= word {
			low += half
		}
		span -= half
	}
	return toWindowPosition(low, len(cuts), interpolate(word, cuts[low], cuts[low+1]))
}

func scaleBytes(cuts [][]byte, value []byte) uint64 {
	if len(cuts) == 0 {
		return readWord(value, 0)
	}
	next, found := slices.BinarySearchFunc(cuts, value, bytes.Compare)
	if found || len(cuts) == 1 {
		return toWindowPosition(next, len(cuts), 0)
	}
	low := min(max(next-1, 0), len(cuts)-2)
	from, to := cuts[low], cuts[low+1]
	shared := 0
	for shared < min(len(from), len(to)) && from[shared] == to[shared] {
		shared++
	}
	if !bytes.HasPrefix(value, from[:shared]) {
		// A string far outside the sampled range is positioned by its prefix only.
		if next == 0 {
			return readWord(value, 0) >> 4
		}
		return readWord(value, 0)>>4 | 0xF<<60
	}
	return toWindowPosition(low, len(cuts),
		interpolate(readWord(value, shared), readWord(from, shared), readWord(to, shared)))
}

// readWord reads 8 bytes, with zeros past the end.
func readWord(value []byte, offset int) uint64 {
	var word [8]byte
	copy(word[:], value[offset:])
	return binary.BigEndian.Uint64(word[:])
}

// interpolate is 0 at from and 1 at to.
func interpolate(word, from, to uint64) float64 {
	width := max(float64(to-from), 1)
	if word < from {
		return -float64(from-word) / width
	}
	return float64(word-from) / width
}

func toWindowPosition(cut, cuts int, fraction float64) uint64 {
	offset := math.Floor((float64(cut) + fraction) * (windowSize / float64(cuts)))
	return uint64(windowStart + int64(min(max(offset, -maxWindowOffset), maxWindowOffset)))
}

// interleaveColumns interleaves the bits of the columns' positions, most significant first.
func interleaveColumns(scale *Scale, sources []arrow.Array) arrow.Array {
	count, rows := len(sources), sources[0].Len()
	var spread [256]uint64 // a byte's bits at intervals of count, from the most significant bit
	for value := range spread {
		for bit := range 8 {
			spread[value] |= uint64(value>>(7-bit)&1) << (63 - bit*count)
		}
	}
	positions := make([][]uint64, count)
	for i, values := range sources {
		var cuts [][]byte
		if scale != nil {
			cuts = scale.Cuts[i]
		}
		positions[i] = newAxis(values).computePositions(cuts, rows)
	}
	width := 8 * count
	keys := make([]byte, rows*width+8) // 8 bytes of padding for the overlapping word stores
	for row := range rows {
		var words [8]uint64
		for i := range positions {
			position := positions[i][row]
			for j := range words {
				words[j] |= spread[position>>56] >> (i & 7)
				position <<= 8
			}
		}
		for j, word := range words {
			binary.BigEndian.PutUint64(keys[row*width+j*count:], word)
		}
	}
	return column.FromBuffers(&arrow.FixedSizeBinaryType{ByteWidth: width}, rows, column.Nulls{}, keys[:rows*width])
}
