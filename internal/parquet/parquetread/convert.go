package parquetread

import (
	"encoding/binary"
	"math"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/float16"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/bitpack/unsafecast"
	"github.com/parquet-go/parquet-go/format"
)

// vector holds non-null values: either fixed-width ones, or byte arrays delimited by offsets.
type vector struct {
	data    []byte
	offsets []int32
}

func (v vector) valueAt(i, width int) []byte {
	if width == 0 {
		return v.data[v.offsets[i]:v.offsets[i+1]]
	}
	return v.data[i*width : (i+1)*width]
}

// conversion converts a column's physical values to those of its canonical Arrow
// type. It may modify the vector in place. A nil conversion is the identity.
type conversion func(values vector, count int) (vector, error)

// newConversion returns the conversion from a primitive column to the target type.
// If strict is set, it rejects values that target cannot represent exactly.
func newConversion(n *node, target iceberg.Type, strict bool) (conversion, error) {
	fileType, err := n.primitiveType()
	if err != nil {
		return nil, err
	}
	types := iceberg.PrimitiveTypes
	isOneOf := func(allowed ...iceberg.Type) bool { return slices.ContainsFunc(allowed, fileType.Equals) }
	isDateOrTimestamp := isOneOf(types.Date, types.Timestamp, types.TimestampTz, types.TimestampNs, types.TimestampTzNs)
	switch target := target.(type) {
	case iceberg.BooleanType, iceberg.Int32Type, iceberg.DateType, iceberg.BinaryType:
		if isOneOf(target) || (isOneOf(types.String) && target.Equals(types.Binary)) {
			return nil, nil
		}
	case iceberg.StringType:
		if isOneOf(types.String, types.Binary) && strict {
			return checkUTF8, nil
		} else if isOneOf(types.String, types.Binary) {
			return nil, nil
		}
	case iceberg.UUIDType:
		if isOneOf(target, iceberg.FixedTypeOf(16)) {
			return nil, nil
		}
	case iceberg.FixedType:
		if isOneOf(target) || (isOneOf(types.UUID) && target.Len() == 16) {
			return nil, nil
		}
		if isOneOf(types.Binary) { // as DuckDB writes it
			return newFixedConversion(target), nil
		}
	case iceberg.Int64Type:
		if isOneOf(types.Int32, types.Int64) || n.isUnsigned() {
			return newLongConversion(n), nil
		}
	case iceberg.Float32Type:
		if isOneOf(target) {
			return newFloatConversion[float32](n), nil
		}
	case iceberg.Float64Type:
		if isOneOf(target, types.Float32) {
			return newFloatConversion[float64](n), nil
		}
	case iceberg.DecimalType:
		if from, ok := fileType.(iceberg.DecimalType); ok && from.Scale() == target.Scale() {
			return newDecimalConversion(n, target, strict || from.Precision() > target.Precision()), nil
		}
	case iceberg.TimeType:
		if isOneOf(target) && strict {
			return chainConversions(newTimeConversion(n, time.Microsecond, strict), checkTimes), nil
		} else if isOneOf(target) {
			return newTimeConversion(n, time.Microsecond, strict), nil
		}
	case iceberg.TimestampType, iceberg.TimestampTzType:
		if isDateOrTimestamp {
			return newTimeConversion(n, time.Microsecond, strict), nil
		}
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		if isDateOrTimestamp {
			return newTimeConversion(n, time.Nanosecond, strict), nil
		}
	}
	return nil, corruptf("file type %s cannot be read as %s", fileType, target)
}

func chainConversions(first, second conversion) conversion {
	if first == nil {
		return second
	}
	return func(values vector, count int) (vector, error) {
		values, err := first(values, count)
		if err != nil {
			return values, err
		}
		return second(values, count)
	}
}

func newVector[T any](values []T) vector { return vector{data: unsafecast.Slice[byte](values)} }

func widenValues[From int32 | uint32 | float32, To int64 | float32 | float64](
	values vector, count int,
) (vector, error) {
	wide := make([]To, count)
	for i, value := range unsafecast.Slice[From](values.data) {
		wide[i] = To(value)
	}
	return newVector(wide), nil
}

func newFixedConversion(target iceberg.FixedType) conversion {
	return func(values vector, count int) (vector, error) {
		data := make([]byte, 0, len(values.data))
		for i := range count {
			value := values.valueAt(i, 0)
			if len(value) != target.Len() {
				return values, corruptf("invalid length of %d bytes for a %s value", len(value), target)
			}
			data = append(data, value...)
		}
		return vector{data: data}, nil
	}
}

func newLongConversion(n *node) conversion {
	switch {
	case n.valueWidth() == 4 && n.isUnsigned():
		return widenValues[uint32, int64]
	case n.valueWidth() == 4:
		return widenValues[int32, int64]
	case !n.isUnsigned():
		return nil
	}
	return func(values vector, _ int) (vector, error) {
		for _, value := range unsafecast.Slice[uint64](values.data) {
			if value > math.MaxInt64 {
				return values, corruptf("%d is too large for a long", value)
			}
		}
		return values, nil
	}
}

func newFloatConversion[To float32 | float64](n *node) conversion {
	switch n.valueWidth() {
	case binary.Size(To(0)):
		return nil
	case 4:
		return widenValues[float32, To]
	}
	return func(values vector, count int) (vector, error) {
		wide := make([]To, count)
		for i := range wide {
			wide[i] = To(float16.FromLEBytes(values.valueAt(i, 2)).Float32())
		}
		return newVector(wide), nil
	}
}

func newDecimalConversion(n *node, target iceberg.DecimalType, checkPrecision bool) conversion {
	width := n.valueWidth()
	return func(values vector, count int) (vector, error) {
		numbers := make([]decimal128.Num, count)
		switch {
		case n.Type.V == format.Int32:
			for i, value := range unsafecast.Slice[int32](values.data) {
				numbers[i] = decimal128.FromI64(int64(value))
			}
		case n.Type.V == format.Int64 && n.isUnsigned():
			for i, value := range unsafecast.Slice[uint64](values.data) {
				numbers[i] = decimal128.FromU64(value)
			}
		case n.Type.V == format.Int64:
			for i, value := range unsafecast.Slice[int64](values.data) {
				numbers[i] = decimal128.FromI64(value)
			}
		default:
			for i := range numbers {
				var fits bool
				if numbers[i], fits = decodeBigEndianDecimal(values.valueAt(i, width)); !fits {
					return values, corruptf("a decimal of %d bytes exceeds 128 bits", len(values.valueAt(i, width)))
				}
			}
		}
		if checkPrecision {
			// The low word is enough to accept most values.
			lowWordLimit := uint64(math.Pow10(min(target.Precision(), 18)))
			for _, number := range numbers {
				isSmall := number.HighBits() == 0 && number.LowBits() < lowWordLimit
				if !isSmall && !number.FitsInPrecision(int32(target.Precision())) {
					return values, corruptf("%s does not fit %s", number.ToString(int32(target.Scale())), target)
				}
			}
		}
		return newVector(numbers), nil
	}
}

func decodeBigEndianDecimal(value []byte) (_ decimal128.Num, fits bool) {
	var sign byte
	var wide [16]byte
	if len(value) > 0 && value[0] >= 0x80 {
		sign = 0xff
		binary.BigEndian.PutUint64(wide[:8], math.MaxUint64)
		binary.BigEndian.PutUint64(wide[8:], math.MaxUint64)
	}
	for ; len(value) > len(wide); value = value[1:] {
		if value[0] != sign || (value[1]^sign) >= 0x80 {
			return decimal128.Num{}, false
		}
	}
	copy(wide[len(wide)-len(value):], value)
	return decimal128.New(int64(binary.BigEndian.Uint64(wide[:])), binary.BigEndian.Uint64(wide[8:])), true
}

const (
	unixEpochJulianDay = 2440588
	day                = 24 * time.Hour
)

var errTimeRange = corruptionError("a timestamp is outside the range of its type")

// newTimeConversion converts dates, times and timestamps to counts of the given unit.
func newTimeConversion(n *node, unit time.Duration, strict bool) conversion {
	if n.Type.V == format.Int96 {
		return func(values vector, count int) (vector, error) { return convertInt96(values, count, unit, strict) }
	}
	if n.timeUnit() == unit {
		return newLongConversion(n)
	}
	return chainConversions(newLongConversion(n), func(values vector, _ int) (vector, error) {
		return values, convertTimeUnit(unsafecast.Slice[int64](values.data), n.timeUnit(), unit, strict)
	})
}

func convertTimeUnit(ticks []int64, from, to time.Duration, strict bool) error {
	if from >= to {
		factor := int64(from / to)
		limit := math.MaxInt64 / factor
		for i, tick := range ticks {
			if tick > limit || tick < -limit {
				return errTimeRange
			}
			ticks[i] = tick * factor
		}
		return nil
	}
	const factor = int64(time.Microsecond) // the only narrowing is from nanoseconds to microseconds
	for i, tick := range ticks {
		remainder := tick % factor
		if remainder != 0 && strict {
			return corruptf("value %d has nanoseconds, but the column has microsecond precision", tick)
		}
		ticks[i] = tick / factor
		if remainder < 0 {
			ticks[i]--
		}
	}
	return nil
}

// convertInt96 converts legacy INT96 timestamps: nanoseconds of the day, followed by a Julian day.
func convertInt96(values vector, count int, unit time.Duration, strict bool) (vector, error) {
	days, ticks := make([]int64, count), make([]int64, count)
	for i := range count {
		value := values.valueAt(i, 12)
		ticks[i] = int64(binary.LittleEndian.Uint64(value))
		days[i] = int64(int32(binary.LittleEndian.Uint32(value[8:]))) - unixEpochJulianDay
	}
	if err := convertTimeUnit(days, day, unit, strict); err != nil {
		return values, err
	}
	if err := convertTimeUnit(ticks, time.Nanosecond, unit, strict); err != nil {
		return values, err
	}
	for i, start := range days {
		sum := start + ticks[i]
		if (sum < start) != (ticks[i] < 0) {
			return values, errTimeRange
		}
		ticks[i] = sum
	}
	return newVector(ticks), nil
}

func checkTimes(values vector, _ int) (vector, error) {
	for _, tick := range unsafecast.Slice[int64](values.data) {
		if tick < 0 || tick >= day.Microseconds() {
			return values, corruptf("%d microseconds is not a time of day", tick)
		}
	}
	return values, nil
}

// checkUTF8 validates all values at once: they are valid if their
// concatenation is, and none starts inside a character.
func checkUTF8(values vector, count int) (vector, error) {
	valid := utf8.Valid(values.data)
	for _, start := range values.offsets[:count] {
		if int(start) < len(values.data) && !utf8.RuneStart(values.data[start]) {
			valid = false
		}
	}
	if !valid {
		return values, corruptf("a string is not valid UTF-8")
	}
	return values, nil
}
