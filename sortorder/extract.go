package sortorder

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/transform"
)

// dateParts and timeParts have the meanings that DuckDB gives them.
var dateParts = map[string]func(time.Time) int{
	"millennium": func(t time.Time) int { return int(transform.FloorDiv(int64(t.Year()-1), 1000)) + 1 },
	"century":    func(t time.Time) int { return int(transform.FloorDiv(int64(t.Year()-1), 100)) + 1 },
	"decade":     func(t time.Time) int { return t.Year() / 10 },
	"year":       time.Time.Year,
	"isoyear":    func(t time.Time) int { year, _ := t.ISOWeek(); return year },
	"quarter":    func(t time.Time) int { return int(t.Month()+2) / 3 },
	"month":      func(t time.Time) int { return int(t.Month()) },
	"week":       func(t time.Time) int { _, week := t.ISOWeek(); return week },
	"day":        time.Time.Day,
	"doy":        time.Time.YearDay,
	"dow":        func(t time.Time) int { return int(t.Weekday()) },
	"isodow":     func(t time.Time) int { return int(t.Weekday()+6)%7 + 1 },
}

var timeParts = map[string]struct{ unit, within time.Duration }{
	"hour":        {time.Hour, 24 * time.Hour},
	"minute":      {time.Minute, time.Hour},
	"second":      {time.Second, time.Minute},
	"millisecond": {time.Millisecond, time.Minute},
	"microsecond": {time.Microsecond, time.Minute},
}

var partAliases = map[string]string{
	"dayofweek": "dow", "weekday": "dow", "dayofyear": "doy", "dayofmonth": "day", "weekofyear": "week",
	"years": "year", "months": "month", "weeks": "week", "days": "day", "hours": "hour", "minutes": "minute",
	"seconds": "second", "milliseconds": "millisecond", "microseconds": "microsecond",
}

func checkPart(part string, source iceberg.Type) error {
	_, isDatePart := dateParts[part]
	if _, isTimePart := timeParts[part]; !isDatePart && !isTimePart {
		parts := slices.AppendSeq(slices.Collect(maps.Keys(dateParts)), maps.Keys(timeParts))
		slices.Sort(parts)
		return fault.New(fault.Invalid, "%q is not a date part; the parts are %s", part, strings.Join(parts, ", "))
	}
	hasDate := iceberg.DayTransform{}.CanTransform(source)
	hasTime := iceberg.HourTransform{}.CanTransform(source) || source.Equals(iceberg.PrimitiveTypes.Time)
	if (isDatePart && !hasDate) || (!isDatePart && !hasTime) {
		return fault.New(fault.Invalid, "a value of type %s has no %s", source, part)
	}
	return nil
}

func extractPart(part string, values arrow.Array) arrow.Array {
	ticks, _ := column.Int64s(values)
	perDay := transform.TicksPerDay(values)
	parts := make([]int32, len(ticks))
	if getPart, ok := dateParts[part]; ok {
		for row, tick := range ticks {
			parts[row] = int32(getPart(transform.Midnight(transform.FloorDiv(tick, perDay))))
		}
	} else {
		length := 24 * time.Hour / time.Duration(perDay)
		unit, within := int64(timeParts[part].unit/length), int64(timeParts[part].within/length)
		for row, tick := range ticks {
			parts[row] = int32((tick - transform.FloorDiv(tick, within)*within) / unit)
		}
	}
	return column.FromValues(arrow.PrimitiveTypes.Int32, parts, column.ViewNulls(values))
}
