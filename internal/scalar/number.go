package scalar

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math"
	"math/bits"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
)

// ParseInt reads a decimal integer with an optional sign.
func ParseInt[T Text](text T) (int64, error) {
	negative, index := parseSign(text)
	if index == len(text) {
		return 0, ErrSyntax
	}
	for index < len(text)-1 && text[index] == '0' {
		index++
	}
	const maxDigits = 19
	var n uint64
	i := index
	for ; i+8 <= len(text); i += 8 {
		eight, ok := parseEightDigits(text[i : i+8])
		if !ok {
			return 0, ErrSyntax
		}
		n = n*1e8 + eight
	}
	for ; i < len(text); i++ {
		digit := text[i] - '0'
		if digit > 9 {
			return 0, ErrSyntax
		}
		n = n*10 + uint64(digit)
	}
	switch {
	case len(text)-index > maxDigits || n > 1<<63 || (n == 1<<63 && !negative):
		return 0, ErrRange
	case negative:
		return -int64(n), nil
	}
	return int64(n), nil
}

// parseEightDigits parses eight ASCII digits in parallel, combining them into groups of two, four and eight.
func parseEightDigits[T Text](text T) (n uint64, ok bool) {
	_ = text[7]
	n = (uint64(text[0]) | uint64(text[1])<<8 | uint64(text[2])<<16 | uint64(text[3])<<24 |
		uint64(text[4])<<32 | uint64(text[5])<<40 | uint64(text[6])<<48 | uint64(text[7])<<56) ^ 0x3030303030303030
	ok = (n+0x7676767676767676|n)&0x8080808080808080 == 0
	n = (n*10 + n>>8) & 0x00ff00ff00ff00ff
	n = (n*100 + n>>16) & 0x0000ffff0000ffff
	return (n*10000 + n>>32) & 0xffffffff, ok
}

func parseSign[T Text](text T) (negative bool, width int) {
	if len(text) > 0 && (text[0] == '-' || text[0] == '+') {
		return text[0] == '-', 1
	}
	return false, 0
}

var exactPowers = [...]float64{1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15}

// ParseFloat reads a decimal number, NaN or an infinity as the nearest float
// of the given width in bits. A finite number too large for it is ErrRange.
func ParseFloat[T Text](text T, width int) (float64, error) {
	negative, start := parseSign(text)
	var mantissa uint64
	digits, point, isSimple := 0, len(text)-1, true
	for i := start; i < len(text); i++ {
		switch c := text[i]; {
		case c-'0' <= 9:
			mantissa = mantissa*10 + uint64(c-'0')
			digits++
		case c == '.' && digits == i-start:
			point = i
		case c|0x20 == 'x' || c == '_': // reject Go's hexadecimal and underscore syntax
			return 0, ErrSyntax
		default:
			isSimple = false
		}
	}
	// Both operands are exact, so the one division rounds correctly.
	if isSimple && width == 64 && digits > 0 && digits < len(exactPowers) {
		value := float64(mantissa) / exactPowers[len(text)-1-point]
		if negative {
			value = -value
		}
		return value, nil
	}
	value, err := strconv.ParseFloat(string(text), width)
	switch {
	case err == nil:
		return value, nil
	case errors.Is(err, strconv.ErrRange):
		return 0, ErrRange
	}
	return 0, ErrSyntax
}

// AppendFloat appends the shortest text that reads back as the same float of
// the given width. It always has a fraction or an exponent, or is NaN,
// Infinity or -Infinity.
func AppendFloat(dst []byte, value float64, width int) []byte {
	size := math.Abs(value)
	// A double preserves 15 digits, so a three-decimal form that round-trips is the shortest representation.
	if thousandths := int64(min(size, 1e12)*1e3 + 0.5); width == 64 && size < 1e12 && float64(thousandths)/1e3 == size {
		return appendThousandths(dst, math.Signbit(value), uint64(thousandths))
	}
	switch {
	case math.IsInf(value, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(value, -1):
		return append(dst, "-Infinity"...)
	case math.IsNaN(value):
		return append(dst, "NaN"...)
	case size != 0 && (size < 1e-6 || size >= 1e21):
		return strconv.AppendFloat(dst, value, 'e', -1, width)
	}
	start := len(dst)
	dst = strconv.AppendFloat(dst, value, 'f', -1, width)
	if bytes.IndexByte(dst[start:], '.') < 0 {
		dst = append(dst, ".0"...)
	}
	return dst
}

// appendThousandths is a fast path for values with at most three fractional digits, such as prices.
func appendThousandths(dst []byte, negative bool, thousandths uint64) []byte {
	if negative {
		dst = append(dst, '-')
	}
	fraction := threeDigits[thousandths%1000]
	dst = append(strconv.AppendUint(dst, thousandths/1000, 10), '.', fraction[0], fraction[1], fraction[2])
	switch {
	case fraction[2] != '0':
		return dst
	case fraction[1] != '0':
		return dst[:len(dst)-1]
	}
	return dst[:len(dst)-2]
}

// ParseDecimal reads a decimal number, with an optional exponent, as the
// unscaled value of decimal(precision, scale).
func ParseDecimal[T Text](text T, precision, scale int) (decimal128.Num, error) {
	negative, index := parseSign(text)
	var high, low uint64
	appendDigit := func(digit uint64) {
		carry, product := bits.Mul64(low, 10)
		var overflow uint64
		low, overflow = bits.Add64(product, digit, 0)
		high = high*10 + carry + overflow
	}
	// Zeros are deferred until a later non-zero digit shows that they are not trailing.
	digits, zeros, shift, sawDigit, sawPoint := 0, 0, scale, false, false
	for ; index < len(text) && text[index]|0x20 != 'e'; index++ {
		c := text[index]
		if c == '.' && !sawPoint {
			sawPoint = true
			continue
		}
		if c-'0' > 9 {
			return decimal128.Num{}, ErrSyntax
		}
		sawDigit = true
		if sawPoint {
			shift--
		}
		if c == '0' {
			zeros += min(digits, 1)
			continue
		}
		for digits += zeros + 1; zeros > 0; zeros-- {
			appendDigit(0)
		}
		appendDigit(uint64(c - '0'))
	}
	if !sawDigit {
		return decimal128.Num{}, ErrSyntax
	}
	if index < len(text) {
		exponent, err := ParseInt(text[index+1:])
		if err != nil {
			return decimal128.Num{}, err
		}
		shift += int(min(max(exponent, math.MinInt32), math.MaxInt32))
	}
	shift += zeros
	switch {
	case digits == 0:
		return decimal128.Num{}, nil
	case digits+shift > precision:
		return decimal128.Num{}, ErrRange
	case shift < 0:
		return decimal128.Num{}, ErrPrecision
	}
	for range shift {
		appendDigit(0)
	}
	if negative {
		return decimal128.New(int64(high), low).Negate(), nil
	}
	return decimal128.New(int64(high), low), nil
}

// AppendDecimal appends an unscaled value with exactly scale fractional digits.
func AppendDecimal(dst []byte, unscaled decimal128.Num, scale int) []byte {
	if unscaled.Sign() < 0 {
		dst, unscaled = append(dst, '-'), unscaled.Negate()
	}
	var buffer [40]byte
	digits := buffer[:0]
	if high := uint64(unscaled.HighBits()); high == 0 {
		digits = strconv.AppendUint(digits, unscaled.LowBits(), 10)
	} else {
		upper, lower := bits.Div64(high, unscaled.LowBits(), 1e19)
		digits = strconv.AppendUint(digits, upper, 10)
		for weight := uint64(1e18); weight > 0; weight /= 10 {
			digits = append(digits, byte('0'+lower/weight%10))
		}
	}
	integerDigits := len(digits) - scale
	switch {
	case scale <= 0:
		return append(dst, digits...)
	case integerDigits > 0:
		return append(append(append(dst, digits[:integerDigits]...), '.'), digits[integerDigits:]...)
	}
	dst = append(dst, "0."...)
	for range -integerDigits {
		dst = append(dst, '0')
	}
	return append(dst, digits...)
}

// uuidGroups are the ends of a UUID's dash-separated groups, in bytes.
var uuidGroups = [...]int{4, 6, 8, 10, 16}

// ParseUUID reads the 36-character form, in either case.
func ParseUUID[T Text](text T) (id [16]byte, err error) {
	var digits [36]byte
	if len(text) != len(digits) {
		return id, ErrSyntax
	}
	copy(digits[:], text)
	start := 0
	for dashes, end := range uuidGroups {
		from, to := 2*start+dashes, 2*end+dashes
		if _, err := hex.Decode(id[start:end], digits[from:to]); err != nil || (to < len(digits) && digits[to] != '-') {
			return [16]byte{}, ErrSyntax
		}
		start = end
	}
	return id, nil
}

// AppendUUID appends 16 bytes in the 36-character form.
func AppendUUID(dst, id []byte) []byte {
	start := 0
	for _, end := range uuidGroups {
		if start > 0 {
			dst = append(dst, '-')
		}
		dst, start = hex.AppendEncode(dst, id[start:end]), end
	}
	return dst
}
