// Package transform applies Iceberg's transforms to whole columns.
//
// Results equal those of iceberg-go's Transform.Apply, value for value, and
// nothing is allocated for a row. Columns are in the canonical Arrow types.
package transform

import (
	"math/bits"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/fault"
)

// Check returns an error if t is unknown or cannot be applied to source.
func Check(t iceberg.Transform, source iceberg.Type) error {
	if _, err := t.MarshalText(); err != nil {
		return fault.New(fault.Invalid, "%w", err)
	}
	switch t.(type) {
	case iceberg.IdentityTransform, iceberg.VoidTransform, iceberg.BucketTransform, iceberg.TruncateTransform,
		iceberg.YearTransform, iceberg.MonthTransform, iceberg.DayTransform, iceberg.HourTransform:
	default:
		return fault.New(fault.Invalid, "the transform %s is unknown", t)
	}
	if !t.CanTransform(source) {
		return fault.New(fault.Invalid, "the transform %s does not apply to type %s", t, source)
	}
	return nil
}

// Apply transforms a column of the canonical Arrow type for source. The result has the canonical
// type of t.ResultType(source); identity and truncate may keep a dictionary, whose entries may then repeat.
func Apply(t iceberg.Transform, source iceberg.Type, values arrow.Array) (arrow.Array, error) {
	ranks, err := Rank(t, source, values)
	_, isInt64 := ranks.(*array.Int64)
	if !isInt64 || t == (iceberg.IdentityTransform{}) || t == (iceberg.VoidTransform{}) {
		return ranks, err
	}
	counts, nulls := column.Values[int64](ranks), column.ViewNulls(ranks)
	if t, ok := t.(iceberg.TruncateTransform); ok {
		for row := range counts {
			counts[row] *= int64(t.Width)
		}
	}
	switch t.ResultType(source).(type) {
	case iceberg.Int64Type:
		return ranks, nil
	case iceberg.DateType:
		return column.FromValues(arrow.FixedWidthTypes.Date32, column.Convert[int32](counts), nulls), nil
	default:
		return column.FromValues(arrow.PrimitiveTypes.Int32, column.Convert[int32](counts), nulls), nil
	}
}

// Rank is Apply for sorting. Iceberg lets hours and truncated integers overflow, which would put
// the extremes out of order. So here, times and truncated integers are 64-bit counts of their unit.
func Rank(t iceberg.Transform, source iceberg.Type, values arrow.Array) (arrow.Array, error) {
	if err := Check(t, source); err != nil {
		return nil, err
	}
	switch t := t.(type) {
	case iceberg.IdentityTransform:
		return values, nil
	case iceberg.VoidTransform:
		typ, err := batch.Type(source)
		if err != nil {
			return nil, err
		}
		return batch.Nulls(typ, values.Len()), nil
	case iceberg.BucketTransform:
		return applyBucket(uint32(t.NumBuckets), values), nil
	case iceberg.TruncateTransform:
		return applyTruncate(t.Width, source, values), nil
	default:
		return applyTimeTransform(t, values), nil
	}
}

func applyTruncate(width int, source iceberg.Type, values arrow.Array) arrow.Array {
	switch source.(type) {
	case iceberg.StringType:
		return column.MapBytes(values, func(dst, text []byte) ([]byte, bool) {
			end := 0
			for count := 0; count < width && end < len(text); count++ {
				_, size := utf8.DecodeRune(text[end:])
				end += size
			}
			return append(dst, text[:end]...), true
		})
	case iceberg.BinaryType:
		return column.MapBytes(values, func(dst, value []byte) ([]byte, bool) {
			return append(dst, value[:min(width, len(value))]...), true
		})
	case iceberg.DecimalType:
		truncated := make([]decimal128.Num, values.Len())
		for row, value := range column.Values[decimal128.Num](values) {
			magnitude := value.Abs()
			remainder := bits.Rem64(uint64(magnitude.HighBits()), magnitude.LowBits(), uint64(width))
			if value.Sign() < 0 && remainder != 0 {
				remainder = uint64(width) - remainder
			}
			truncated[row] = value.Sub(decimal128.FromU64(remainder))
		}
		return column.FromValues(values.DataType(), truncated, column.ViewNulls(values))
	default:
		integers, _ := column.Int64s(values)
		truncated := make([]int64, len(integers))
		for row, value := range integers {
			truncated[row] = FloorDiv(value, int64(width))
		}
		return column.FromValues(arrow.PrimitiveTypes.Int64, truncated, column.ViewNulls(values))
	}
}

// FloorDiv divides by a positive number and rounds down.
func FloorDiv(value, divisor int64) int64 {
	quotient := value / divisor
	return quotient + (value-quotient*divisor)>>63
}
