package parquetwrite

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/parquet-go/parquet-go/format"

	"github.com/restcatalog/restcatalog/internal/batch"
)

// values are a column's non-null values, in their physical type.
type values interface {
	count() int
	// size estimates the encoded size of all values in bytes.
	size() int
	// value returns one value in the form that statistics and bloom filters use.
	value(i int) []byte
	appendEncoded(dst []byte, from, to int) ([]byte, error)
	// computeStatistics returns the bounds and the NaN count. They may share the values' memory.
	computeStatistics(from, to int) statistics
}

// prepareValues returns a column's values, as *dictionaryValues if a dictionary makes them smaller.
func (g *chunkEncoder) prepareValues(c *leaf, column arrow.Array) values {
	switch column := column.(type) {
	case *array.Boolean:
		return booleans{column}
	case *array.Dictionary:
		if coded := g.compactDictionary(c, column); coded != nil {
			return coded
		}
		return byteArrays{Strings: batch.ViewStrings(batch.DecodeDictionary(column)), leaf: c}
	case *array.String, *array.Binary:
		return g.dictionaryEncodeStrings(byteArrays{Strings: batch.ViewStrings(column), leaf: c})
	}
	data := batch.FixedBytes(column)
	if decimals, ok := column.(*array.Decimal128); ok {
		data = g.narrowDecimals(c, decimals.Values())
	}
	switch c.physical {
	case format.Int32, format.Float:
		return dictionaryEncodeNumbers(g, c, numbers[int32]{arrow.GetData[int32](data), c.isFloat()})
	case format.Int64, format.Double:
		return dictionaryEncodeNumbers(g, c, numbers[int64]{arrow.GetData[int64](data), c.isFloat()})
	}
	offsets := batch.Alloc[int32](&g.arena, column.Len()+1)
	for i := range offsets {
		offsets[i] = int32(i * c.width)
	}
	return g.dictionaryEncodeStrings(byteArrays{Offsets: offsets, Data: data, leaf: c})
}

func (g *chunkEncoder) narrowDecimals(c *leaf, decimals []decimal128.Num) []byte {
	out := batch.Alloc[byte](&g.arena, 16*len(decimals))[:0]
	for _, decimal := range decimals {
		switch c.physical {
		case format.Int32:
			out = binary.LittleEndian.AppendUint32(out, uint32(decimal.LowBits()))
		case format.Int64:
			out = binary.LittleEndian.AppendUint64(out, decimal.LowBits())
		default:
			var wide [16]byte
			binary.BigEndian.PutUint64(wide[:], uint64(decimal.HighBits()))
			binary.BigEndian.PutUint64(wide[8:], decimal.LowBits())
			out = append(out, wide[16-c.width:]...)
		}
	}
	return out
}

// numbers are integers, or the bits of floats.
type numbers[T int32 | int64] struct {
	data  []T
	float bool
}

func (n numbers[T]) count() int         { return len(n.data) }
func (n numbers[T]) size() int          { return len(arrow.GetBytes(n.data)) }
func (n numbers[T]) value(i int) []byte { return arrow.GetBytes(n.data[i : i+1]) }

func (n numbers[T]) appendEncoded(dst []byte, from, to int) ([]byte, error) {
	return append(dst, arrow.GetBytes(n.data[from:to])...), nil
}

func (n numbers[T]) computeStatistics(from, to int) (s statistics) {
	magnitude, infinity := getFloatMasks[T]()
	low, high := magnitude, ^magnitude
	if n.float {
		for _, bits := range n.data[from:to] {
			if bits&magnitude > infinity {
				s.nans++
				continue
			}
			sortKey := toOrderedBits(bits, magnitude)
			low, high = min(low, sortKey), max(high, sortKey)
		}
	} else {
		for _, value := range n.data[from:to] {
			low, high = min(low, value), max(high, value)
		}
	}
	if low > high {
		return s
	}
	if n.float {
		low, high = toOrderedBits(low, magnitude), toOrderedBits(high, magnitude)
	}
	s.min, s.max = arrow.GetBytes([]T{low}), arrow.GetBytes([]T{high})
	return s
}

// getFloatMasks returns the mask of the non-sign bits and the bits of infinity, for the float as wide as T.
func getFloatMasks[T int32 | int64]() (magnitude, infinity T) {
	wide, wideInfinity := int64(math.MaxInt64), int64(math.Float64bits(math.Inf(1)))
	if T(wide) > 0 {
		return T(wide), T(wideInfinity)
	}
	return math.MaxInt32, T(math.Float32bits(float32(math.Inf(1))))
}

// toOrderedBits maps a float's bits to an integer of the same order, with -0.0 below 0.0. It is its own inverse.
func toOrderedBits[T int32 | int64](bits, magnitude T) T {
	return bits ^ (T(int64(bits)>>63) & magnitude)
}

type booleans struct{ *array.Boolean }

func (b booleans) count() int { return b.Len() }
func (b booleans) size() int  { return b.Len() / 8 }

func (b booleans) value(i int) []byte {
	if b.Value(i) {
		return []byte{1}
	}
	return []byte{0}
}

func (b booleans) appendEncoded(dst []byte, from, to int) ([]byte, error) {
	start := len(dst)
	dst = append(dst, make([]byte, (to-from+7)/8)...)
	for i := range to - from {
		if b.Value(from + i) {
			dst[start+i/8] |= 1 << (i % 8)
		}
	}
	return dst, nil
}

func (b booleans) computeStatistics(from, to int) statistics {
	if from == to {
		return statistics{}
	}
	for i := from + 1; i < to; i++ {
		if b.Value(i) != b.Value(from) {
			return statistics{min: []byte{0}, max: []byte{1}}
		}
	}
	return statistics{min: b.value(from), max: b.value(from)}
}

// byteArrays are strings, binary, or values of a fixed length.
type byteArrays struct {
	batch.Strings
	leaf *leaf
}

const lengthBytes = 4

func (b byteArrays) count() int         { return b.Len() }
func (b byteArrays) size() int          { return len(b.Bytes()) + lengthBytes*b.Len() }
func (b byteArrays) value(i int) []byte { return b.Value(i) }

func (b byteArrays) appendEncoded(dst []byte, from, to int) ([]byte, error) {
	page := b.Slice(from, to)
	if b.leaf.physical == format.FixedLenByteArray {
		return append(dst, page.Bytes()...), nil
	}
	offset, size := len(dst), len(page.Bytes())+lengthBytes*page.Len()
	dst = slices.Grow(dst, size+batch.ShortCopyBytes)[:offset+size+batch.ShortCopyBytes]
	start := page.Offsets[0]
	for _, end := range page.Offsets[1:] {
		length, source := int(end-start), page.Data[start:]
		binary.LittleEndian.PutUint32(dst[offset:], uint32(length))
		offset += lengthBytes
		if length <= batch.ShortCopyBytes && len(source) >= batch.ShortCopyBytes {
			batch.CopyShort(dst[offset:], source)
		} else {
			copy(dst[offset:], source[:length])
		}
		offset, start = offset+length, end
	}
	return dst[:offset], nil
}

// prefix returns a number that orders a value by its first 8 bytes.
func (b *byteArrays) prefix(i int, sign uint64) uint64 {
	start, length := int(b.Offsets[i]), uint(b.Offsets[i+1]-b.Offsets[i])
	return batch.LoadPrefixWord(b.Data, start, length) ^ sign
}

// signBit returns the bit that makes prefixes of decimals order as signed numbers.
func (b byteArrays) signBit() uint64 {
	if b.leaf.isDecimal() {
		return 1 << 63
	}
	return 0
}

func (b byteArrays) computeStatistics(from, to int) statistics {
	if from == to {
		return statistics{}
	}
	sign := b.signBit()
	bounds := newByteArrayBounds(&b, from, b.prefix(from, sign))
	for i := from + 1; i < to; i++ {
		if prefix := b.prefix(i, sign); prefix <= bounds.minPrefix || prefix >= bounds.maxPrefix {
			bounds.extend(i, prefix)
		}
	}
	return bounds.statistics()
}

// byteArrayBounds tracks the minimum and maximum of byte arrays. Callers compare prefixes first.
type byteArrayBounds struct {
	values               *byteArrays
	low, high            int
	minPrefix, maxPrefix uint64
}

func newByteArrayBounds(values *byteArrays, first int, prefix uint64) byteArrayBounds {
	return byteArrayBounds{values, first, first, prefix, prefix}
}

func (t *byteArrayBounds) extend(i int, prefix uint64) {
	switch {
	case prefix > t.maxPrefix, prefix == t.maxPrefix && i != t.high && t.compareValues(i, t.high) > 0:
		t.high, t.maxPrefix = i, prefix
	case prefix < t.minPrefix, prefix == t.minPrefix && i != t.low && t.compareValues(i, t.low) < 0:
		t.low, t.minPrefix = i, prefix
	}
}

func (t *byteArrayBounds) compareValues(i, j int) int {
	return bytes.Compare(t.values.Value(i), t.values.Value(j))
}

func (t *byteArrayBounds) statistics() statistics {
	if t.values.Data == nil { // only empty values, whose bounds must not be nil
		return statistics{min: []byte{}, max: []byte{}}
	}
	return statistics{min: t.values.Value(t.low), max: t.values.Value(t.high)}
}
