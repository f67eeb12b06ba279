package transform

import (
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/column"
)

const (
	secondsPerDay = 24 * 60 * 60
	// MicrosPerDay is the length of a day in the unit of times and timestamps.
	MicrosPerDay = secondsPerDay * 1_000_000
	nanosPerDay  = MicrosPerDay * 1000
)

// TicksPerDay returns how many of a time or timestamp column's units make a day, and 1 for other columns.
func TicksPerDay(values arrow.Array) int64 {
	typ, ok := values.DataType().(arrow.TemporalWithUnit)
	switch {
	case !ok:
		return 1
	case typ.TimeUnit() == arrow.Nanosecond:
		return nanosPerDay
	default:
		return MicrosPerDay
	}
}

// Midnight returns the start, in UTC, of a day counted from 1970.
func Midnight(day int64) time.Time { return time.Unix(day*secondsPerDay, 0).UTC() }

func applyTimeTransform(t iceberg.Transform, values arrow.Array) arrow.Array {
	ticks, _ := column.Int64s(values)
	unit := TicksPerDay(values)
	if t == (iceberg.HourTransform{}) {
		unit /= 24
	}
	counts := make([]int64, len(ticks))
	for row, tick := range ticks {
		counts[row] = FloorDiv(tick, unit)
	}
	switch t.(type) {
	case iceberg.YearTransform:
		for row, day := range counts {
			counts[row] = int64(Midnight(day).Year() - 1970)
		}
	case iceberg.MonthTransform:
		for row, day := range counts {
			year, month, _ := Midnight(day).Date()
			counts[row] = int64(year-1970)*12 + int64(month-time.January)
		}
	}
	return column.FromValues(arrow.PrimitiveTypes.Int64, counts, column.ViewNulls(values))
}
