package filter

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/scalar"
)

// key is a comparable representation of a value of any type. Planning compares millions of bounds, so it avoids
// allocating a literal for each.
type key struct {
	high  int64
	low   uint64 // the lower half of a decimal
	bytes []byte
}

func (k *key) compare(other *key) int {
	switch {
	case k.high < other.high:
		return -1
	case k.high > other.high:
		return 1
	case k.low < other.low:
		return -1
	case k.low > other.low:
		return 1
	}
	return bytes.Compare(k.bytes, other.bytes)
}

// domain is a group of types whose single-value serialization is decoded identically.
type domain uint8

const (
	unordered domain = iota // nested, variant and geospatial types
	booleans
	integers
	dates
	microseconds
	nanoseconds
	floats
	decimals
	byteStrings
)

func getDomain(t iceberg.Type) domain {
	switch t.(type) {
	case iceberg.BooleanType:
		return booleans
	case iceberg.Int32Type, iceberg.Int64Type, iceberg.TimeType:
		return integers
	case iceberg.DateType:
		return dates
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return microseconds
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return nanoseconds
	case iceberg.Float32Type, iceberg.Float64Type:
		return floats
	case iceberg.DecimalType:
		return decimals
	case iceberg.StringType, iceberg.BinaryType, iceberg.FixedType, iceberg.UUIDType:
		return byteStrings
	}
	return unordered
}

const (
	secondsPerDay = 86_400
	microsPerDay  = secondsPerDay * 1_000_000
	nanosPerDay   = microsPerDay * 1_000
)

func (d domain) encodeKey(value iceberg.Literal) (k key) {
	switch value := value.(type) { // fast path: a join filter can have millions of integers
	case iceberg.Int64Literal:
		k.high = int64(value)
	case iceberg.Int32Literal:
		d.decodeInt32(int64(value), &k)
	default:
		d.decodeKey(scalar.ToBytes(value), &k)
	}
	return k
}

// sortDistinct returns the distinct values, ascending, and their keys.
func (d domain) sortDistinct(values []iceberg.Literal) ([]key, []iceberg.Literal) {
	keys, ascending := make([]key, len(values)), true
	for i, value := range values {
		keys[i] = d.encodeKey(value)
		ascending = ascending && (i == 0 || keys[i-1].compare(&keys[i]) < 0)
	}
	if ascending {
		return keys, values
	}
	order := make([]int, len(values))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return keys[a].compare(&keys[b]) })
	order = slices.CompactFunc(order, func(a, b int) bool { return keys[a].compare(&keys[b]) == 0 })
	sortedKeys, sorted := make([]key, len(order)), make([]iceberg.Literal, len(order))
	for i, index := range order {
		sortedKeys[i], sorted[i] = keys[index], values[index]
	}
	return sortedKeys, sorted
}

// decodeKey decodes single-value bytes into k, which must be zero. It returns false for missing or malformed bytes, and
// for NaN. The length identifies a value written before a type promotion.
func (d domain) decodeKey(data []byte, k *key) bool {
	switch d {
	case byteStrings:
		k.bytes = data
		return data != nil
	case integers, dates, microseconds, nanoseconds:
		if len(data) == 8 {
			k.high = int64(binary.LittleEndian.Uint64(data))
			return d != dates
		}
		return len(data) == 4 && d.decodeInt32(int64(int32(binary.LittleEndian.Uint32(data))), k)
	case floats:
		value, ok := readFloat(data)
		// Sign and magnitude become one integer, in which both zeros are 0.
		k.high = int64(math.Float64bits(value))
		if k.high < 0 {
			k.high = math.MinInt64 - k.high
		}
		return ok && !math.IsNaN(value)
	case decimals:
		if len(data) == 0 || len(data) > 16 {
			return false
		}
		k.high = int64(int8(data[0]) >> 7)
		k.low = uint64(k.high)
		for _, b := range data {
			k.high, k.low = k.high<<8|int64(k.low>>56), k.low<<8|uint64(b)
		}
		return true
	case booleans:
		if len(data) == 1 {
			k.high = int64(min(data[0], 1))
			return true
		}
	}
	return false
}

func (d domain) decodeInt32(value int64, k *key) bool {
	unit := int64(1)
	switch d {
	case microseconds: // promoted from a date
		unit = microsPerDay
	case nanoseconds:
		unit = nanosPerDay
	}
	k.high = value * unit
	return unit == 1 || k.high/unit == value
}

func readFloat(data []byte) (float64, bool) {
	switch len(data) {
	case 4:
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(data))), true
	case 8:
		return math.Float64frombits(binary.LittleEndian.Uint64(data)), true
	}
	return 0, false
}
