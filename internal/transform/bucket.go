package transform

import (
	"encoding/binary"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/twmb/murmur3"

	"github.com/restcatalog/restcatalog/internal/column"
)

func applyBucket(count uint32, values arrow.Array) arrow.Array {
	hashToBucket := func(value []byte) int32 { return int32(murmur3.Sum32(value) & math.MaxInt32 % count) }
	if _, ok := column.ViewBytes(values); ok {
		return column.MapBytesTo(arrow.PrimitiveTypes.Int32, values,
			func(value []byte) (int32, bool) { return hashToBucket(value), true })
	}
	buckets := make([]int32, values.Len())
	var scratch [16]byte
	if _, ok := values.(*array.Decimal128); ok {
		for row, value := range column.Values[decimal128.Num](values) {
			binary.BigEndian.PutUint64(scratch[:], uint64(value.HighBits()))
			binary.BigEndian.PutUint64(scratch[8:], value.LowBits())
			shortest := scratch[:]
			for len(shortest) > 1 && shortest[0] == byte(int8(shortest[1])>>7) {
				shortest = shortest[1:]
			}
			buckets[row] = hashToBucket(shortest)
		}
	} else {
		integers, _ := column.Int64s(values)
		nanos := TicksPerDay(values) == nanosPerDay
		for row, value := range integers {
			if nanos { // hash microseconds, so that both precisions give the same bucket
				value = FloorDiv(value, 1000)
			}
			binary.LittleEndian.PutUint64(scratch[:], uint64(value))
			buckets[row] = hashToBucket(scratch[:8])
		}
	}
	return column.FromValues(arrow.PrimitiveTypes.Int32, buckets, column.ViewNulls(values))
}
