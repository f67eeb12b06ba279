package textvalue

import (
	"bytes"
	"errors"

	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/swar"
)

// ErrDecimalSeparator reports a number whose value depends on an unknown decimal separator.
var ErrDecimalSeparator = errors.New("the decimal separator cannot be inferred from the file; " +
	"add decimal=point or decimal=comma, or keep a new column as text with types=COLUMN:string")

// IsUnambiguous reports whether cell can be parsed in standard notation without changing its meaning.
func (f *Format) IsUnambiguous(cell []byte) bool {
	return f.DecimalSeparator != ',' && (!f.PointMayGroup || f.DecimalSeparator == '.' || !mayBeThousands(cell))
}

// mayBeThousands reports whether the point in cell could be a thousands separator, as in 1.234.
func mayBeThousands(cell []byte) bool {
	digits := bytes.TrimLeft(cell, "+-")
	point := len(digits) - 4
	return point >= 1 && point <= 3 && digits[point] == '.' && digits[0] != '0' &&
		swar.CountDigits(digits[point+1:]) == 3
}

// ParseNumber normalizes cell to standard notation if necessary, and parses it with parse.
func ParseNumber[T any](f *Format, cell []byte, parse func([]byte) (T, error)) (value T, err error) {
	err = scalar.ErrSyntax
	if f.IsUnambiguous(cell) {
		value, err = parse(cell)
		if err != scalar.ErrSyntax || f.Strict {
			return value, err
		}
	}
	if f.DecimalSeparator != 0 {
		if normalized, ok := f.normalize(cell, f.DecimalSeparator); ok {
			return parse(normalized)
		}
		if bytes.ContainsAny(cell, ".,") {
			return value, err
		}
		return parse(cell) // NaN and the infinities
	}
	_, withComma := f.normalize(cell, ',')
	normalized, withPoint := f.normalize(cell, '.')
	switch {
	case withPoint && !bytes.ContainsAny(cell, ".,"):
		return parse(normalized)
	case withPoint || withComma:
		return value, ErrDecimalSeparator
	}
	return value, err
}

// signs lists the prefix and suffix pairs that give a number's sign. The last two are accounting notation.
var signs = [][2]string{{"+", ""}, {"-", ""}, {"\u2212", ""}, {"(", ")"}, {"", "-"}}

var groupSeparators = []string{" ", "\u00a0", "\u202f", "'", "’"}

// normalize converts a number with the given decimal separator and optional three-digit groups to standard notation.
// The result is valid until the next call.
func (f *Format) normalize(cell []byte, decimalSeparator byte) (normalized []byte, ok bool) {
	normalized = f.scratch[:0]
	for _, sign := range signs {
		if len(cell) > len(sign[0])+len(sign[1]) && bytes.HasPrefix(cell, []byte(sign[0])) &&
			bytes.HasSuffix(cell, []byte(sign[1])) {
			cell = cell[len(sign[0]) : len(cell)-len(sign[1])]
			if sign[0] != "+" {
				normalized = append(normalized, '-')
			}
			break
		}
	}
	digits := swar.CountDigits(cell)
	mayGroup := digits >= 1 && digits <= 3 && cell[0] != '0'
	normalized, cell = append(normalized, cell[:digits]...), cell[digits:]
	if mayGroup {
		// A number uses a single group separator, so the comma in 1 234,567 must be the decimal separator.
		width := groupSeparatorLength(cell, decimalSeparator)
		separator := cell[:width]
		for width > 0 && bytes.HasPrefix(cell, separator) && swar.CountDigits(cell[width:]) == 3 {
			normalized, cell = append(normalized, cell[width:width+3]...), cell[width+3:]
		}
	}
	if len(cell) > 0 && cell[0] == decimalSeparator {
		fraction := swar.CountDigits(cell[1:])
		normalized, cell = append(append(normalized, '.'), cell[1:1+fraction]...), cell[1+fraction:]
		digits += fraction
	}
	if len(cell) > 1 && cell[0]|0x20 == 'e' {
		if _, err := scalar.ParseInt(cell[1:]); err == nil {
			normalized, cell = append(normalized, cell...), nil
		}
	}
	f.scratch = normalized
	return normalized, digits > 0 && len(cell) == 0
}

func groupSeparatorLength(text []byte, decimalSeparator byte) int {
	if len(text) < 4 {
		return 0
	}
	if text[0] == '.'+','-decimalSeparator {
		return 1
	}
	for _, separator := range groupSeparators {
		if bytes.HasPrefix(text, []byte(separator)) {
			return len(separator)
		}
	}
	return 0
}

// ParseInteger reads an integer, also as spreadsheets and data frames write one: 3.0 or 1e3.
func ParseInteger(text []byte) (int64, error) {
	n, err := scalar.ParseInt(text)
	if err != scalar.ErrSyntax {
		return n, err
	}
	wide, err := scalar.ParseDecimal(text, 38, 0)
	n = int64(wide.LowBits())
	if err == nil && wide.HighBits() != n>>63 {
		return 0, scalar.ErrRange
	}
	return n, err
}
