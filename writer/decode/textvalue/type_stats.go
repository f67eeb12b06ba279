package textvalue

import (
	"bytes"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/swar"
)

// Kinds is a bit set of value categories.
type Kinds uint32

// The value categories.
const (
	KindText Kinds = 1 << iota
	KindBool
	KindObject
	KindArray
	KindTime

	KindInteger
	KindInexact      // a number that a double cannot represent to all its digits
	KindOverflow     // an integer outside the int64 range
	KindSpaceGrouped // an integer with space-separated groups, possibly a telephone number
	KindFraction     // a finite number that is not written as an integer
	KindExponent
	KindNonFinite
	KindPoint          // valid only with a decimal point
	KindComma          // valid only with a decimal comma
	KindAmbiguousPoint // valid with either separator, like 1.234
	KindAmbiguousComma // valid with either separator, like 1,234

	KindDate
	KindTimestamp
	KindZoned
	KindUnzoned
	KindNanos
	KindDayFirst   // valid only in day-first order
	KindMonthFirst // valid only in month-first order

	NumberKinds = KindInteger | KindInexact | KindOverflow | KindSpaceGrouped | KindFraction | KindExponent |
		KindNonFinite | KindPoint | KindComma | KindAmbiguousPoint | KindAmbiguousComma
	DateKinds = KindDate | KindTimestamp | KindZoned | KindUnzoned | KindNanos | KindDayFirst | KindMonthFirst
)

const (
	// MaxDecimalDigits is the maximum precision of an Iceberg decimal.
	MaxDecimalDigits = 38
	// MaxExactInteger is the magnitude up to which a double represents every integer.
	MaxExactInteger = 1 << 53
	// telephoneDigits is the minimum digit count at which +123… is classified as text.
	telephoneDigits = 8
)

// TypeStats summarizes the values of one column for type inference.
type TypeStats struct {
	Kinds         Kinds
	integerDigits int
	scale         int
}

// Merge adds the values that other summarizes.
func (s *TypeStats) Merge(other TypeStats) {
	s.Kinds |= other.Kinds
	s.integerDigits, s.scale = max(s.integerDigits, other.integerDigits), max(s.scale, other.scale)
}

// AddCell classifies a CSV cell, which may be of any type.
func (s *TypeStats) AddCell(cell []byte, format *Format) {
	if len(cell) == 0 || cell[0]-'0' > 9 || cell[len(cell)-1]-'0' > 9 {
		cell = bytes.TrimSpace(cell)
		if IsNullMarker(cell) {
			return
		}
		if bytes.EqualFold(cell, []byte("true")) || bytes.EqualFold(cell, []byte("false")) {
			s.Kinds |= KindBool
			return
		}
	}
	if s.Kinds&KindDate != 0 && s.addTemporal(cell, format) {
		return
	}
	if (format.IsUnambiguous(cell) && s.AddPlainNumber(cell)) || s.addLocalizedNumber(cell, format) ||
		s.addTemporal(cell, format) {
		return
	}
	s.Kinds |= KindText
}

// AddString classifies a JSON string. Digits in a string are never inferred as a number.
func (s *TypeStats) AddString(text []byte, format *Format) {
	switch {
	case IsNullMarker(text):
	case string(text) == "NaN" || string(text) == "Infinity" || string(text) == "-Infinity":
		s.Kinds |= KindNonFinite
	case !s.addTemporal(text, format):
		s.Kinds |= KindText
	}
}

// AddPlainNumber classifies a number in standard notation, and returns false if text is not one.
func (s *TypeStats) AddPlainNumber(text []byte) bool {
	digits := text
	if text[0] == '-' || text[0] == '+' {
		digits = text[1:]
	}
	integerDigits := swar.CountDigits(digits)
	kind := KindInteger
	switch {
	case integerDigits > 0 && integerDigits == len(digits):
		if integerDigits > 15 {
			if n, err := scalar.ParseInt(text); err != nil {
				kind |= KindOverflow | KindInexact
			} else if n > MaxExactInteger || n < -MaxExactInteger {
				kind |= KindInexact
			}
		}
		if text[0] == '+' && integerDigits >= telephoneDigits {
			kind = KindText
		}
	case integerDigits <= MaxDecimalDigits && integerDigits+1 < len(digits) && digits[integerDigits] == '.' &&
		integerDigits+1+swar.CountDigits(digits[integerDigits+1:]) == len(digits):
		kind, s.scale = KindFraction, max(s.scale, len(digits)-integerDigits-1)
		if LosesDigits(digits) {
			kind |= KindInexact
		}
	default:
		if _, err := scalar.ParseFloat(text, 64); err != nil {
			return false
		}
		kind = KindFraction | KindExponent
		if integerDigits == 0 && digits[0] != '.' {
			kind = KindNonFinite
		}
	}
	if integerDigits > 1 && digits[0] == '0' {
		kind = KindText
	}
	if kind&KindFraction != 0 && digits[integerDigits] == '.' {
		if mayBeThousands(digits) {
			kind = KindAmbiguousPoint
		} else {
			kind |= KindPoint
		}
	}
	s.Kinds, s.integerDigits = s.Kinds|kind, max(s.integerDigits, integerDigits)
	return true
}

// addLocalizedNumber classifies a number with a decimal comma or digit grouping.
func (s *TypeStats) addLocalizedNumber(cell []byte, format *Format) bool {
	var point, comma TypeStats
	normalized, withPoint := format.normalize(cell, '.')
	withPoint = withPoint && format.DecimalSeparator != ',' && point.AddPlainNumber(normalized)
	normalized, withComma := format.normalize(cell, ',')
	withComma = withComma && format.DecimalSeparator != '.' && comma.AddPlainNumber(normalized)
	hasComma := bytes.IndexByte(cell, ',') >= 0
	hasSeparator := hasComma || bytes.IndexByte(cell, '.') >= 0
	point.clearSeparatorKinds()
	comma.clearSeparatorKinds()
	switch {
	case !withPoint && !withComma:
		return !hasSeparator && s.AddPlainNumber(cell)
	case !hasSeparator && (cell[0] == '+' || cell[len(cell)-1]-'0' > 9): // such as +1 555 or (2)
		return false
	case !hasSeparator:
		s.Merge(point)
		s.Merge(comma)
		if bytes.IndexByte(cell, ' ') >= 0 {
			s.Kinds |= KindSpaceGrouped
		}
	case withPoint && withComma && hasComma:
		s.Merge(TypeStats{Kinds: KindAmbiguousComma, integerDigits: point.integerDigits, scale: 3})
	case withPoint && withComma:
		s.Merge(TypeStats{Kinds: KindAmbiguousPoint, integerDigits: comma.integerDigits, scale: 3})
	case withPoint:
		point.Kinds |= KindPoint
		s.Merge(point)
	case !hasComma && !format.PointMayGroup && format.DecimalSeparator == 0:
		// More likely an IP address, such as 192.168.100.200.
		return false
	default:
		comma.Kinds |= KindComma
		s.Merge(comma)
	}
	return true
}

// clearSeparatorKinds discards the separator kinds, which are meaningless for a normalized number.
func (s *TypeStats) clearSeparatorKinds() {
	if s.Kinds&KindAmbiguousPoint != 0 {
		s.Kinds |= KindFraction
	}
	s.Kinds &^= KindPoint | KindAmbiguousPoint
}

// addTemporal classifies a date, timestamp or time of day, and returns false if text is none of these.
func (s *TypeStats) addTemporal(text []byte, format *Format) bool {
	kind := KindDate
	timestamp, err := scalar.ParseTimestamp(text)
	hasTime := len(text) > len("2006-01-02")
	if err == scalar.ErrSyntax {
		timestamp, hasTime, err = format.parseLocalizedTimestamp(text, format.DateOrder)
	}
	if err == ErrDateOrder {
		dayFirst, _, dayErr := format.parseLocalizedTimestamp(text, DayFirst)
		timestamp, _, err = format.parseLocalizedTimestamp(text, MonthFirst)
		switch {
		case dayErr == nil && err != nil:
			timestamp, err, kind = dayFirst, nil, kind|KindDayFirst
		case dayErr != nil && err == nil:
			kind |= KindMonthFirst
		}
	}
	if err != nil && err != ErrTwoDigitYear {
		if _, err := ParseTime(text); err != nil {
			return false
		}
		s.Kinds |= KindTime
		return true
	}
	if hasTime {
		kind |= KindTimestamp
	}
	if timestamp.Nanos%1000 != 0 {
		kind |= KindNanos
	}
	if timestamp.Zoned {
		kind |= KindZoned
	} else {
		kind |= KindUnzoned
	}
	s.Kinds |= kind
	return true
}

// HasOnly reports whether the column has values, all of the given kinds.
func (s *TypeStats) HasOnly(allowed Kinds) bool { return s.Kinds != 0 && s.Kinds&^allowed == 0 }

// InferDecimalSeparator returns the only decimal separator consistent with the values, or 0.
func (s *TypeStats) InferDecimalSeparator() byte {
	switch s.Kinds & (KindPoint | KindComma) {
	case KindPoint:
		return '.'
	case KindComma:
		return ','
	}
	return 0
}

// InferDateOrder returns the only date order consistent with the values, or 0.
func (s *TypeStats) InferDateOrder() DateOrder {
	switch s.Kinds & (KindDayFirst | KindMonthFirst) {
	case KindDayFirst:
		return DayFirst
	case KindMonthFirst:
		return MonthFirst
	}
	return 0
}

// InferType returns the narrowest type that represents every value without loss.
func (s *TypeStats) InferType(decimalSeparator byte) iceberg.Type {
	types := iceberg.PrimitiveTypes
	switch {
	case s.HasOnly(KindBool):
		return types.Bool
	case s.HasOnly(KindTime):
		return types.Time
	case s.HasOnly(DateKinds) && s.Kinds&KindTimestamp == 0:
		return types.Date
	case s.HasOnly(DateKinds):
		return scalar.TimestampType(s.Kinds&KindZoned != 0, s.Kinds&KindNanos != 0)
	case !s.HasOnly(NumberKinds) || s.HasOnly(KindNonFinite):
		return types.String
	}
	fractional := s.Kinds&(KindFraction|KindNonFinite) != 0 ||
		(s.Kinds&KindAmbiguousComma != 0 && decimalSeparator != '.') ||
		(s.Kinds&KindAmbiguousPoint != 0 && decimalSeparator != ',')
	scale := s.scale
	if !fractional {
		scale = 0
	}
	switch {
	case !fractional && s.Kinds&KindSpaceGrouped != 0:
		return types.String
	case !fractional && s.Kinds&KindOverflow == 0:
		return types.Int64
	case s.Kinds&KindInexact == 0:
		return types.Float64
	case s.Kinds&(KindExponent|KindNonFinite) == 0 && s.integerDigits+scale <= MaxDecimalDigits:
		return iceberg.DecimalTypeOf(MaxDecimalDigits, scale)
	}
	return types.String
}
