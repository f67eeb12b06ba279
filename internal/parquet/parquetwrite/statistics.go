package parquetwrite

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"unicode"
	"unicode/utf8"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/restcatalog/restcatalog/internal/uuidorder"
)

// statistics describes a page, a column chunk or a file's column. Its bounds are not truncated.
type statistics struct {
	slots, nulls, nans int64
	// min and max are plain-encoded, exclude NaN, and are nil if there is no other value.
	min, max []byte
	// signedUUIDs is empty unless the column is a UUID.
	signedUUIDs uuidorder.SignedRange
}

func (s *statistics) add(part statistics, compare func(a, b []byte) int) {
	s.slots, s.nulls, s.nans = s.slots+part.slots, s.nulls+part.nulls, s.nans+part.nans
	if part.min == nil {
		return
	}
	s.signedUUIDs.Merge(part.signedUUIDs)
	if s.min == nil || compare(part.min, s.min) < 0 {
		s.min = part.min
	}
	if s.max == nil || compare(part.max, s.max) > 0 {
		s.max = part.max
	}
}

// computePageStatistics returns the bounds and the NaN count of the values from index from up to index to.
func (c *leaf) computePageStatistics(v values, from, to int) statistics {
	s := v.computeStatistics(from, to)
	if _, isUUID := c.field.Type.(iceberg.UUIDType); isUUID {
		for i := from; i < to; i++ {
			s.signedUUIDs.Add(v.value(i))
		}
	}
	return s
}

// hasPortableBounds is false for UUID bounds that exclude a value in Java's signed order.
func (s *statistics) hasPortableBounds() bool { return !s.signedUUIDs.Contradicts(s.min, s.max) }

// newComparator returns the ordering of plain-encoded values.
func newComparator(physical format.Type, decimal bool) func(a, b []byte) int {
	var sortKey func([]byte) int64
	switch {
	case physical == format.Int32:
		sortKey = func(v []byte) int64 { return int64(int32(binary.LittleEndian.Uint32(v))) }
	case physical == format.Int64:
		sortKey = func(v []byte) int64 { return int64(binary.LittleEndian.Uint64(v)) }
	case physical == format.Float:
		sortKey = func(v []byte) int64 {
			return int64(toOrderedBits(int32(binary.LittleEndian.Uint32(v)), math.MaxInt32))
		}
	case physical == format.Double:
		sortKey = func(v []byte) int64 { return toOrderedBits(int64(binary.LittleEndian.Uint64(v)), math.MaxInt64) }
	case decimal:
		return func(a, b []byte) int { return cmp.Or(cmp.Compare(int8(a[0]), int8(b[0])), bytes.Compare(a, b)) }
	default:
		return bytes.Compare
	}
	return func(a, b []byte) int { return cmp.Compare(sortKey(a), sortKey(b)) }
}

// Strings and binary in a footer and in a page index are truncated to these lengths.
const (
	chunkBoundLength = 512
	pageBoundLength  = 128
)

// setStatistics sets a chunk's statistics and column index. A chunk with
// a NaN gets no bounds, since engines that rank NaN highest would skip it wrongly.
func (c *leaf) setStatistics(ch *chunk, pages []statistics) error {
	ch.meta.Statistics.NullCount = ch.statistics.nulls
	if !c.statistics || ch.statistics.nans > 0 {
		return nil
	}
	// The column index is written either way: only Parquet's own, unsigned comparators read it.
	if ch.statistics.hasPortableBounds() {
		ch.meta.Statistics.MinValue, ch.meta.Statistics.MaxValue = c.getParquetBounds(ch.statistics, chunkBoundLength)
	}
	var index format.ColumnIndex
	var lows, highs [][]byte
	for _, page := range pages {
		low, high := c.getParquetBounds(page, pageBoundLength)
		index.NullPages, index.NullCounts = append(index.NullPages, low == nil), append(index.NullCounts, page.nulls)
		index.MinValues, index.MaxValues = append(index.MinValues, low), append(index.MaxValues, high)
		if low != nil {
			lows, highs = append(lows, low), append(highs, high)
		}
	}
	reversed := func(a, b []byte) int { return c.compare(b, a) }
	if slices.IsSortedFunc(lows, c.compare) && slices.IsSortedFunc(highs, c.compare) {
		index.BoundaryOrder = format.Ascending
	} else if slices.IsSortedFunc(lows, reversed) && slices.IsSortedFunc(highs, reversed) {
		index.BoundaryOrder = format.Descending
	}
	var encoded bytes.Buffer
	_, err := writeThrift(&encoded, &index)
	ch.index = encoded.Bytes()
	return err
}

func (c *leaf) getParquetBounds(s statistics, length int) (low, high []byte) {
	if s.min == nil {
		return nil, nil
	}
	if c.isFloat() { // Parquet requires a zero bound to include both zeros
		return setZeroSign(s.min, 0x80), setZeroSign(s.max, 0)
	}
	low, high = c.truncateBounds(s, length)
	if high == nil {
		high = s.max
	}
	return low, high
}

func setZeroSign(float []byte, sign byte) []byte {
	last := len(float) - 1
	if float[last]&0x7F != 0 || bytes.Count(float[:last], []byte{0}) != last {
		return float
	}
	return append(make([]byte, last), sign)
}

// getIcebergBounds returns bounds in Iceberg's single-value serialization, or nil for a missing bound.
func (c *leaf) getIcebergBounds(s statistics) (low, high []byte) {
	if s.min == nil || c.metrics <= countsOnly || !s.hasPortableBounds() {
		return nil, nil
	}
	if c.isDecimal() {
		return c.encodeDecimalBound(s.min), c.encodeDecimalBound(s.max)
	}
	return c.truncateBounds(s, int(c.metrics))
}

// encodeDecimalBound returns the shortest big-endian two's complement.
func (c *leaf) encodeDecimalBound(value []byte) []byte {
	if c.physical != format.FixedLenByteArray {
		value = slices.Clone(value)
		slices.Reverse(value)
	}
	for len(value) > 1 && value[0] == byte(int8(value[1])>>7) {
		value = value[1:]
	}
	return value
}

// truncateBounds limits bounds to length characters for strings, or length bytes for
// binary. high is nil if no upper bound of that length exists.
func (c *leaf) truncateBounds(s statistics, length int) (low, high []byte) {
	switch c.field.Type.(type) {
	case iceberg.StringType:
		low, high = truncateRunes(s.min, length), truncateRunes(s.max, length)
		if len(high) < len(s.max) {
			high = incrementString(high)
		}
		return low, high
	case iceberg.BinaryType:
		low, high = s.min[:min(length, len(s.min))], s.max[:min(length, len(s.max))]
		if len(high) < len(s.max) {
			high = incrementBytes(high)
		}
		return low, high
	}
	return s.min, s.max
}

func truncateRunes(text []byte, count int) []byte {
	end := 0
	for ; count > 0 && end < len(text); count-- {
		_, size := utf8.DecodeRune(text[end:])
		end += size
	}
	return text[:end]
}

// incrementString returns a string of no more characters than prefix that is greater than
// every string with that prefix, or nil if there is none.
func incrementString(prefix []byte) []byte {
	const firstSurrogate, afterSurrogates = 0xD800, 0xE000
	for len(prefix) > 0 {
		last, size := utf8.DecodeLastRune(prefix)
		prefix = prefix[:len(prefix)-size]
		if last == unicode.MaxRune || (last == utf8.RuneError && size == 1) {
			continue
		}
		last++
		if last == firstSurrogate {
			last = afterSurrogates
		}
		return utf8.AppendRune(slices.Clone(prefix), last)
	}
	return nil
}

func incrementBytes(prefix []byte) []byte {
	for last, p := range slices.Backward(prefix) {
		if p != math.MaxUint8 {
			return append(slices.Clone(prefix[:last]), p+1)
		}
	}
	return nil
}
