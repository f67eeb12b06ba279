// Package swar tests eight bytes of text at once, as one little-endian word.
//
// A test sets the high bit of the first matching byte. Later bytes may be false
// positives. The result is 0 if no byte matches.
package swar

import (
	"encoding/binary"
	"math/bits"
)

const (
	lowBits  = 0x0101010101010101
	highBits = 0x8080808080808080
)

// MatchBelow matches the bytes less than limit, which is at most 0x80.
func MatchBelow(word uint64, limit byte) uint64 {
	return (word - lowBits*uint64(limit)) &^ word & highBits
}

// MatchEqual matches the bytes equal to c.
func MatchEqual(word uint64, c byte) uint64 { return MatchBelow(word^lowBits*uint64(c), 1) }

// CountDigits returns how many digits the text starts with.
func CountDigits(text []byte) (count int) {
	for ; count+8 <= len(text); count += 8 {
		values := binary.LittleEndian.Uint64(text[count:]) ^ lowBits*'0'
		if others := (values + lowBits*(0x80-10) | values) & highBits; others != 0 {
			return count + bits.TrailingZeros64(others)/8
		}
	}
	for count < len(text) && text[count]-'0' <= 9 {
		count++
	}
	return count
}
