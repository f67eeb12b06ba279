package textvalue

import (
	"bytes"
	"strconv"

	"github.com/restcatalog/restcatalog/internal/swar"
)

// LosesDigits reports whether a double would change a digit of a number that is written with
// a decimal point, no sign and no exponent. It is false for any other text.
func LosesDigits(number []byte) bool {
	const (
		exactDigits   = 15 // a double preserves this many significant digits
		printedDigits = 17 // the shortest form of a double has at most this many
		// A number with fewer integer digits and at most printedDigits in total is assumed to be a formatted double. A
		// round-trip check of each would slow the loading of measurements.
		amountWholeDigits = 12
	)
	if len(number) <= exactDigits+1 {
		return false
	}
	wholeDigits := swar.CountDigits(number)
	if wholeDigits == 0 || wholeDigits == len(number) || number[wholeDigits] != '.' {
		return false
	}
	significantDigits := len(bytes.TrimLeft(number, "0."))
	if number[0] != '0' {
		significantDigits-- // the point
	}
	if significantDigits <= printedDigits && wholeDigits < amountWholeDigits {
		return false
	}
	if wholeDigits+1+swar.CountDigits(number[wholeDigits+1:]) != len(number) {
		return false
	}
	// Trailing zeros of the fraction are not significant.
	fraction := bytes.TrimRight(number[wholeDigits+1:], "0")
	number = bytes.TrimSuffix(number[:wholeDigits+1+len(fraction)], []byte("."))
	value, err := strconv.ParseFloat(string(number), 64)
	var buffer [64]byte
	return err == nil && !bytes.Equal(strconv.AppendFloat(buffer[:0], value, 'f', len(fraction), 64), number)
}
