package swar

import "encoding/binary"

// Set is a set of bytes that text can be searched for.
type Set struct {
	below, first, second, third, high uint64
}

// NewSet returns the set of bytes below limit (at most 0x80), the three ASCII bytes in others, and, if beyondASCII is
// set, all non-ASCII bytes.
func NewSet(limit byte, others [3]byte, beyondASCII bool) *Set {
	s := &Set{
		below:  lowBits * uint64(limit),
		first:  lowBits * uint64(others[0]),
		second: lowBits * uint64(others[1]),
		third:  lowBits * uint64(others[2]),
	}
	if beyondASCII {
		s.high = highBits
	}
	return s
}

// matchWord sets the high bit of the first matching byte. The low seven bits of each byte are undefined.
func (s *Set) matchWord(word uint64) uint64 {
	return ((word-s.below)|((word^s.first)-lowBits)|((word^s.second)-lowBits)|((word^s.third)-lowBits))&^word |
		word&s.high
}

// prefixMasks maps a length from 0 to 16 to the high bits of that many leading bytes of two words.
var prefixMasks = func() (masks [17][2]uint64) {
	for count := range masks {
		for i := range count {
			masks[count][i/8] |= 0x80 << (i % 8 * 8)
		}
	}
	return masks
}()

// ContainsAny reports whether text contains a byte of the set. It may read the spare capacity of text, so that short values need
// no unpredictable branch on their length.
func (s *Set) ContainsAny(text []byte) bool {
	for ; len(text) > 16; text = text[8:] {
		if s.matchWord(binary.LittleEndian.Uint64(text))&highBits != 0 {
			return true
		}
	}
	mask := &prefixMasks[len(text)]
	if cap(text) < 16 {
		var padded [16]byte
		text = append(padded[:0], text...)
	}
	text = text[:16]
	return s.matchWord(binary.LittleEndian.Uint64(text))&mask[0]|
		s.matchWord(binary.LittleEndian.Uint64(text[8:]))&mask[1] != 0
}
