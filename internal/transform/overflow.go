package transform

import (
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/column"
)

// CanOverflow reports whether some value of the source type has a result outside the transform's result type.
// Years, months and days fit in 32 bits for every date and timestamp, as do the hours of nanosecond timestamps.
func CanOverflow(t iceberg.Transform, source iceberg.Type) bool {
	switch source.(type) {
	case iceberg.Int32Type, iceberg.Int64Type, iceberg.DecimalType:
		truncation, isTruncate := t.(iceberg.TruncateTransform)
		return isTruncate && truncation.Width > 1
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return t == iceberg.HourTransform{}
	}
	return false
}

// FindOverflow returns the index of the first row whose result is outside the transform's
// result type, or -1. Apply wraps such a result around, as Iceberg's libraries do.
func FindOverflow(t iceberg.Transform, source iceberg.Type, values arrow.Array) int {
	if !CanOverflow(t, source) {
		return -1
	}
	overflows, nulls := buildOverflowTest(t, source, values), column.ViewNulls(values)
	for row := range values.Len() {
		if overflows(row) && !nulls.IsNull(row) {
			return row
		}
	}
	return -1
}

func buildOverflowTest(t iceberg.Transform, source iceberg.Type, values arrow.Array) func(row int) bool {
	truncation, _ := t.(iceberg.TruncateTransform)
	width := int64(truncation.Width)
	// Division rounds towards zero, so minimum / width * width is the lowest multiple of width in range.
	switch source := source.(type) {
	case iceberg.Int32Type:
		integers, minimum := column.Values[int32](values), math.MinInt32/width*width
		return func(row int) bool { return int64(integers[row]) < minimum }
	case iceberg.Int64Type:
		integers, minimum := column.Values[int64](values), math.MinInt64/width*width
		return func(row int) bool { return integers[row] < minimum }
	case iceberg.DecimalType:
		maximum := decimal128.GetMaxValue(int32(source.Precision()))
		_, remainder := maximum.Div(decimal128.FromI64(width))
		decimals, minimum := column.Values[decimal128.Num](values), remainder.Sub(maximum)
		return func(row int) bool { return decimals[row].Less(minimum) }
	}
	micros := column.Values[int64](values)
	return func(row int) bool {
		hour := FloorDiv(micros[row], MicrosPerDay/24)
		return hour < math.MinInt32 || hour > math.MaxInt32
	}
}
