package textvalue

import (
	"bytes"
	"errors"
	"time"

	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/swar"
)

// DateOrder is the order of the parts of a date written in digits.
type DateOrder int

// The date orders. The zero value means that the order is inferred from the upload.
const (
	DayFirst DateOrder = iota + 1
	MonthFirst
	YearFirst
)

const secondsPerDay = 86400

// Errors for dates that need an option to be parsed.
var (
	ErrDateOrder = errors.New("the day and month order cannot be inferred from the file; " +
		"add date-order=dmy or date-order=mdy, or keep a new column as text with types=COLUMN:string")
	ErrTwoDigitYear = errors.New("the year has two digits; " +
		"add date-order=dmy, mdy or ymd to read it as 1969 to 2068, " +
		"or keep a new column as text with types=COLUMN:string")
	errEpoch = errors.New("for a Unix timestamp, specify the unit with epoch=s, ms, us or ns")
)

// ParseTimestamp parses a cell of a date or timestamp column.
func (f *Format) ParseTimestamp(cell []byte) (scalar.Timestamp, error) {
	timestamp, err := scalar.ParseTimestamp(cell)
	if err != scalar.ErrSyntax {
		return timestamp, err
	}
	if _, err := scalar.ParseFloat(cell, 64); err == nil {
		return f.parseNumericTimestamp(cell)
	}
	timestamp, _, err = f.parseLocalizedTimestamp(cell, f.DateOrder)
	return timestamp, err
}

// parseNumericTimestamp parses an epoch count if EpochTicksPerSecond is set, and otherwise YYYYMMDD.
func (f *Format) parseNumericTimestamp(cell []byte) (scalar.Timestamp, error) {
	if f.EpochTicksPerSecond == 0 {
		n, _ := scalar.ParseInt(cell)
		days, err := scalar.DaysSinceEpoch(int(n/10000), int(n/100%100), int(n%100))
		if len(cell) != len("20060102") || n < 1e7 || err != nil {
			return scalar.Timestamp{}, errEpoch
		}
		return scalar.Timestamp{Seconds: int64(days) * secondsPerDay}, nil
	}
	scale := 0
	for ticks := f.EpochTicksPerSecond; ticks < 1e9; ticks *= 10 {
		scale++
	}
	wide, err := scalar.ParseDecimal(cell, 38, scale)
	nanos := int64(wide.LowBits())
	if err == nil && wide.HighBits() != nanos>>63 {
		err = scalar.ErrRange
	}
	return TimestampFromTicks(nanos, 1e9), err
}

// TimestampFromTicks converts a count since the epoch, in units of 1/perSecond seconds.
func TimestampFromTicks(ticks, perSecond int64) scalar.Timestamp {
	instant := time.Unix(ticks/perSecond, ticks%perSecond*(1e9/perSecond))
	return scalar.Timestamp{Seconds: instant.Unix(), Nanos: int32(instant.Nanosecond())}
}

// cursor reads the parts of a date or time from left to right.
type cursor []byte

func (c *cursor) readNumber() (value, digits int) {
	digits = min(swar.CountDigits(*c), 9)
	for _, digit := range (*c)[:digits] {
		value = value*10 + int(digit-'0')
	}
	*c = (*c)[digits:]
	return value, digits
}

// acceptText consumes text, ignoring case, if it is next.
func (c *cursor) acceptText(text string) bool {
	if len(*c) < len(text) || !bytes.EqualFold((*c)[:len(text)], []byte(text)) {
		return false
	}
	*c = (*c)[len(text):]
	return true
}

// acceptName consumes an English month or weekday name, or its three-letter abbreviation.
func (c *cursor) acceptName(full string) bool {
	return c.acceptText(full) || (full == "September" && c.acceptText("Sept")) || c.acceptText(full[:3])
}

func (c *cursor) atLetter() bool { return len(*c) > 0 && (*c)[0]|0x20-'a' < 26 }

func (c *cursor) skip(set string) { *c = bytes.TrimLeft(*c, set) }

// datePart is a number and its digit count. A month name has a digit count of 0.
type datePart struct{ value, digits int }

func (c *cursor) readDatePart() (part datePart, ok bool) {
	for month := time.January; month <= time.December && c.atLetter(); month++ {
		if c.acceptName(month.String()) {
			return datePart{value: int(month)}, true
		}
	}
	part.value, part.digits = c.readNumber()
	return part, part.digits == 1 || part.digits == 2 || part.digits == 4
}

// parseLocalizedTimestamp parses a non-ISO date with an optional time, such as "Jan 2, 2024 3:04 PM".
func (f *Format) parseLocalizedTimestamp(
	cell []byte, order DateOrder,
) (timestamp scalar.Timestamp, hasTime bool, err error) {
	c := cursor(cell)
	for day := time.Sunday; day <= time.Saturday && c.atLetter(); day++ {
		if c.acceptName(day.String()) {
			c.skip(", ")
			break
		}
	}
	var parts [3]datePart
	var separators [2]byte
	for i := range parts {
		var ok bool
		parts[i], ok = c.readDatePart()
		if !ok || (i < 2 && len(c) == 0) {
			return timestamp, false, scalar.ErrSyntax
		}
		if i < 2 {
			separators[i] = c[0]
			c.skip("/-., ")
		}
	}
	hasTime = len(c) > 0
	if hasTime {
		c.skip("T, ")
		timestamp, err = c.readTime()
		if err != nil {
			return timestamp, true, err
		}
	}
	days, err := f.resolveDate(parts, separators, order)
	timestamp.Seconds += int64(days) * secondsPerDay
	return timestamp, hasTime, err
}

// resolveDate decides which part is the year, the month and the day.
func (f *Format) resolveDate(parts [3]datePart, separators [2]byte, order DateOrder) (int32, error) {
	first, second, third := parts[0], parts[1], parts[2]
	namedMonth, separator := first.digits == 0 || second.digits == 0, separators[0]
	if !namedMonth && (separator != separators[1] || (separator != '/' && separator != '-' && separator != '.')) {
		return 0, scalar.ErrSyntax
	}
	year, month, day := third, second, first
	switch {
	case first.digits == 4 || (order == YearFirst && first.digits == 2 && third.digits != 4):
		year, day = first, third
	case first.digits == 0 || (!namedMonth && order == MonthFirst):
		month, day = first, second
	}
	// The last condition prevents version numbers such as 1.2.10 from parsing as dates.
	if day.digits == 0 || day.digits == 4 || month.digits == 4 || year.digits < 2 ||
		(year.digits == 2 && !namedMonth && separator != '/' && day.digits+month.digits < 4) {
		return 0, scalar.ErrSyntax
	}
	if year.digits == 2 {
		if !f.ExplicitDateOrder {
			if (first.value > 31 && third.value > 31) || second.value > 31 {
				return 0, scalar.ErrSyntax
			}
			return 0, ErrTwoDigitYear
		}
		year.value = 1969 + (year.value+31)%100
	}
	// A dot separator implies day-first order.
	if third.digits == 4 && !namedMonth && order != DayFirst && order != MonthFirst && separator != '.' &&
		day.value != month.value {
		return 0, ErrDateOrder
	}
	return scalar.DaysSinceEpoch(year.value, month.value, day.value)
}

// readTime parses the remaining text as a time of day, with an optional AM or PM and UTC offset.
func (c *cursor) readTime() (timestamp scalar.Timestamp, err error) {
	hour, digits := c.readNumber()
	if digits == 0 || digits > 2 || !c.acceptText(":") {
		return timestamp, scalar.ErrSyntax
	}
	minute, digits := c.readNumber()
	second, secondDigits := 0, 2
	if c.acceptText(":") {
		second, secondDigits = c.readNumber()
		if c.acceptText(".") || c.acceptText(",") {
			nanos, fractionDigits := c.readNumber()
			for ; fractionDigits < 9; fractionDigits++ {
				nanos *= 10
			}
			timestamp.Nanos = int32(nanos)
		}
	}
	if digits != 2 || secondDigits != 2 {
		return timestamp, scalar.ErrSyntax
	}
	c.skip(" \u00a0\u202f")
	if afternoon := c.acceptText("pm"); afternoon || c.acceptText("am") {
		if hour < 1 || hour > 12 {
			return timestamp, scalar.ErrRange
		}
		hour %= 12
		if afternoon {
			hour += 12
		}
		c.skip(" ")
	}
	if hour > 23 || minute > 59 || second > 59 {
		return timestamp, scalar.ErrRange
	}
	timestamp.Seconds = int64(hour*3600 + minute*60 + second)
	timestamp.Zoned = c.acceptText("UTC") || c.acceptText("GMT")
	if len(*c) > 0 {
		offset, err := scalar.ParseOffset(bytes.TrimSuffix(*c, []byte(" UTC")))
		timestamp.Seconds, timestamp.Zoned = timestamp.Seconds-offset, true
		return timestamp, err
	}
	return timestamp, nil
}

// ParseTime reads a cell of a time column.
func ParseTime(cell []byte) (int64, error) {
	micros, err := scalar.ParseTime(cell)
	if err != scalar.ErrSyntax {
		return micros, err
	}
	c := cursor(cell)
	timestamp, err := c.readTime()
	if err != nil || timestamp.Zoned {
		return 0, scalar.ErrSyntax
	}
	return timestamp.Micros()
}
