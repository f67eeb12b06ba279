// Package scalar converts single Iceberg values between text, JSON, the bytes
// kept in manifests, and iceberg.Literal, where nil is null.
//
// Conversions are exact: a value that the type cannot hold is an error and is
// never rounded, except to the nearest float. The Parse and Append functions
// for one type do not allocate, so they suit inner loops; they return this
// package's plain errors, to which the caller adds the value and its position.
// Functions that take an iceberg.Type return fault.Invalid errors that name
// the value and the type.
package scalar

import (
	"errors"
	"math"
	"strconv"
	"time"
)

// Text is a string, or the bytes of one.
type Text interface{ ~string | ~[]byte }

// Parsing errors.
var (
	ErrSyntax    = errors.New("invalid syntax")
	ErrRange     = errors.New("the value is out of range")
	ErrPrecision = errors.New("the value has more fractional digits than the type supports")
	ErrHex       = errors.New("binary values must be pairs of hex digits")
	ErrLength    = errors.New("the value has the wrong length")
	errNoText    = errors.New("the type has no single-value form")
)

const (
	secondsPerDay = 86400
	microsPerDay  = secondsPerDay * 1e6
)

// Timestamp is a parsed timestamp.
type Timestamp struct {
	Seconds int64 // since the epoch: in UTC if Zoned, else as written
	Nanos   int32
	Zoned   bool // the text gave an offset or Z
}

// Micros returns the timestamp in microseconds since the epoch.
func (m Timestamp) Micros() (int64, error) {
	if m.Nanos%1000 != 0 {
		return 0, ErrPrecision
	}
	return toTicks(m.Seconds, 1e6, int64(m.Nanos/1000))
}

// Nanoseconds returns the timestamp in nanoseconds since the epoch.
func (m Timestamp) Nanoseconds() (int64, error) { return toTicks(m.Seconds, 1e9, int64(m.Nanos)) }

// toTicks returns seconds*unit + fraction, for a fraction in [0, unit).
func toTicks(seconds, unit, fraction int64) (int64, error) {
	if seconds < 0 {
		seconds, fraction = seconds+1, fraction-unit
		if seconds < (math.MinInt64-fraction)/unit {
			return 0, ErrRange
		}
	} else if seconds > (math.MaxInt64-fraction)/unit {
		return 0, ErrRange
	}
	return seconds*unit + fraction, nil
}

// ParseDate reads YYYY-MM-DD as days since the epoch. A year outside 0000 to
// 9999 has a sign, as in ISO 8601.
func ParseDate[T Text](text T) (int32, error) {
	days, end, err := parseDatePrefix(text)
	if err == nil && end != len(text) {
		return 0, ErrSyntax
	}
	return days, err
}

// ParseTime reads HH:MM[:SS[.fraction]] as microseconds since midnight.
func ParseTime[T Text](text T) (int64, error) {
	timestamp, end, err := parseTimePrefix(text)
	if err != nil {
		return 0, err
	}
	if end != len(text) {
		return 0, ErrSyntax
	}
	return timestamp.Micros()
}

// ParseTimestamp reads a date, optionally followed by T or a space, a time,
// and an offset: Z, ±HH, ±HHMM or ±HH:MM. A date alone is its midnight.
func ParseTimestamp[T Text](text T) (Timestamp, error) {
	days, end, err := parseDatePrefix(text)
	if err != nil || end == len(text) {
		return Timestamp{Seconds: int64(days) * secondsPerDay}, err
	}
	if c := text[end]; c != 'T' && c != ' ' && c != 't' {
		return Timestamp{}, ErrSyntax
	}
	text = text[end+1:]
	timestamp, end, err := parseTimePrefix(text)
	if err != nil {
		return Timestamp{}, err
	}
	timestamp.Seconds += int64(days) * secondsPerDay
	if end < len(text) {
		offset, err := ParseOffset(text[end:])
		if err != nil {
			return Timestamp{}, err
		}
		timestamp.Seconds -= offset
		timestamp.Zoned = true
	}
	return timestamp, nil
}

// ParseOffset reads Z, ±HH, ±HHMM or ±HH:MM as seconds east of UTC.
func ParseOffset[T Text](text T) (int64, error) {
	if len(text) == 1 && text[0]|0x20 == 'z' {
		return 0, nil
	}
	if len(text) < 3 || (text[0] != '+' && text[0] != '-') {
		return 0, ErrSyntax
	}
	hours, minutes := parseTwoDigits(text, 1), -1
	switch {
	case len(text) == 3:
		minutes = 0
	case len(text) == 5:
		minutes = parseTwoDigits(text, 3)
	case len(text) == 6 && text[3] == ':':
		minutes = parseTwoDigits(text, 4)
	}
	if hours < 0 || minutes < 0 {
		return 0, ErrSyntax
	}
	if hours > 18 || minutes > 59 {
		return 0, ErrRange
	}
	offset := int64(hours*3600 + minutes*60)
	if text[0] == '-' {
		offset = -offset
	}
	return offset, nil
}

// parseTwoDigits returns the number at text[index:index+2], or -1.
func parseTwoDigits[T Text](text T, index int) int {
	high, low := text[index]-'0', text[index+1]-'0'
	if high > 9 || low > 9 {
		return -1
	}
	return int(high)*10 + int(low)
}

func parseDatePrefix[T Text](text T) (days int32, end int, err error) {
	if len(text) < 10 {
		return 0, 0, ErrSyntax
	}
	year := 0
	if sign := text[0]; sign == '+' || sign == '-' {
		for end = 1; end < 8 && text[end]-'0' <= 9; end++ {
			year = year*10 + int(text[end]-'0')
		}
		if end < 5 || len(text) < end+6 {
			return 0, 0, ErrSyntax
		}
		if sign == '-' {
			year = -year
		}
	} else {
		century, rest := parseTwoDigits(text, 0), parseTwoDigits(text, 2)
		if century|rest < 0 {
			return 0, 0, ErrSyntax
		}
		year, end = century*100+rest, 4
	}
	month, day := parseTwoDigits(text, end+1), parseTwoDigits(text, end+4)
	if month|day < 0 || text[end] != '-' || text[end+3] != '-' {
		return 0, 0, ErrSyntax
	}
	days, err = DaysSinceEpoch(year, month, day)
	return days, end + 6, err
}

var maxDaysInMonth = [13]int{0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}

// DaysSinceEpoch returns the days from the epoch to a date of the Gregorian calendar.
func DaysSinceEpoch(year, month, day int) (int32, error) {
	if month < 1 || month > 12 || day < 1 || day > maxDaysInMonth[month] {
		return 0, ErrRange
	}
	if month == 2 && day == 29 && (year%4 != 0 || (year%100 == 0 && year%400 != 0)) {
		return 0, ErrRange
	}
	// Years that start in March put the leap day last, and a shift by whole
	// 400-year cycles keeps the divisions positive.
	const cycles, daysPerCycle, marchOfYearZero = 30000, 146097, -719468
	if month < 3 {
		year, month = year-1, month+12
	}
	y := uint64(year + cycles*400)
	days := int64(y*365+y/4-y/100+y/400) - cycles*daysPerCycle + int64((153*(month-3)+2)/5+day-1) + marchOfYearZero
	if days != int64(int32(days)) {
		return 0, ErrRange
	}
	return int32(days), nil
}

func parseTimePrefix[T Text](text T) (clock Timestamp, end int, err error) {
	if len(text) < 5 || text[2] != ':' {
		return clock, 0, ErrSyntax
	}
	hour, minute, second := parseTwoDigits(text, 0), parseTwoDigits(text, 3), 0
	end = 5
	if len(text) >= 8 && text[5] == ':' {
		second, end = parseTwoDigits(text, 6), 8
		if len(text) > 9 && text[8] == '.' {
			var nanos int32
			for end = 9; end < len(text) && text[end]-'0' <= 9; end++ {
				if end < 18 {
					nanos = nanos*10 + int32(text[end]-'0')
				} else if text[end] != '0' {
					return clock, 0, ErrPrecision
				}
			}
			clock.Nanos = nanos * int32(exactPowers[max(18-end, 0)])
			if end == 9 {
				return clock, 0, ErrSyntax
			}
		}
	}
	if hour|minute|second < 0 {
		return clock, 0, ErrSyntax
	}
	if hour > 23 || minute > 59 || second > 59 {
		return clock, 0, ErrRange
	}
	clock.Seconds = int64(hour*3600 + minute*60 + second)
	return clock, end, nil
}

// AppendDate appends days since the epoch as YYYY-MM-DD.
func AppendDate(dst []byte, days int32) []byte {
	year, month, day := time.Unix(int64(days)*secondsPerDay, 0).UTC().Date()
	if year < 0 {
		dst, year = append(dst, '-'), -year
	} else if year > 9999 {
		dst = append(dst, '+')
	}
	if year > 9999 {
		dst = strconv.AppendInt(dst, int64(year), 10)
	} else {
		last := threeDigits[uint(year)%1000]
		dst = append(dst, byte('0'+uint(year)/1000), last[0], last[1], last[2])
	}
	return append(dst, '-', threeDigits[month][1], threeDigits[month][2], '-', threeDigits[day][1], threeDigits[day][2])
}

// AppendTime appends microseconds since midnight as HH:MM:SS, with six
// fractional digits unless they are all zero.
func AppendTime(dst []byte, micros int64) []byte {
	_, micros = floorDivide(micros, microsPerDay)
	return appendTimeOfDay(dst, micros/1e6, micros%1e6*1e3, 6)
}

// AppendTimestamp appends microseconds since the epoch in ISO form, with
// +00:00 if zoned.
func AppendTimestamp(dst []byte, micros int64, zoned bool) []byte {
	seconds, micros := floorDivide(micros, 1e6)
	return appendTimestamp(dst, seconds, micros*1e3, 6, zoned)
}

// AppendTimestampNs is AppendTimestamp for nanoseconds.
func AppendTimestampNs(dst []byte, nanos int64, zoned bool) []byte {
	seconds, nanos := floorDivide(nanos, 1e9)
	return appendTimestamp(dst, seconds, nanos, 9, zoned)
}

func appendTimestamp(dst []byte, seconds, nanos int64, digits int, zoned bool) []byte {
	days, seconds := floorDivide(seconds, secondsPerDay)
	dst = appendTimeOfDay(append(AppendDate(dst, int32(days)), 'T'), seconds, nanos, digits)
	if zoned {
		dst = append(dst, "+00:00"...)
	}
	return dst
}

// appendTimeOfDay appends HH:MM:SS, and the first digits digits of nanos unless nanos is 0.
func appendTimeOfDay(dst []byte, seconds, nanos int64, digits int) []byte {
	hour := threeDigits[uint(seconds)/3600]
	minute := threeDigits[uint(seconds)/60%60]
	second := threeDigits[uint(seconds)%60]
	dst = append(dst, hour[1], hour[2], ':', minute[1], minute[2], ':', second[1], second[2])
	if nanos == 0 {
		return dst
	}
	milli, micro, nano := threeDigits[uint(nanos)/1e6], threeDigits[uint(nanos)/1e3%1e3], threeDigits[uint(nanos)%1e3]
	dst = append(dst, '.', milli[0], milli[1], milli[2], micro[0], micro[1], micro[2], nano[0], nano[1], nano[2])
	return dst[:len(dst)-9+digits]
}

var threeDigits = func() (texts [1000][3]byte) {
	for n := range texts {
		texts[n] = [3]byte{byte('0' + n/100), byte('0' + n/10%10), byte('0' + n%10)}
	}
	return texts
}()

func floorDivide(n, divisor int64) (quotient, remainder int64) {
	quotient, remainder = n/divisor, n%divisor
	if remainder < 0 {
		return quotient - 1, remainder + divisor
	}
	return quotient, remainder
}
