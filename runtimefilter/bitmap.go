package runtimefilter

import "encoding/binary"

// bitmap is a dense set of numbers in a narrow range. Testing a gap list against it avoids the unpredictable branch per
// number that merging two lists has.
type bitmap struct {
	first, last uint64
	words       []uint64
}

// newBitmap returns nil unless the ascending numbers are close enough to take 32 bytes each at most.
func newBitmap(numbers []uint64) *bitmap {
	const maxBitsPerNumber = 256
	if len(numbers) == 0 || (numbers[len(numbers)-1]-numbers[0])/maxBitsPerNumber >= uint64(len(numbers)) {
		return nil
	}
	b := &bitmap{first: numbers[0], last: numbers[len(numbers)-1]}
	b.words = make([]uint64, (b.last-b.first)/64+1)
	for _, number := range numbers {
		b.words[(number-b.first)/64] |= 1 << ((number - b.first) % 64)
	}
	return b
}

func (b *bitmap) contains(number uint64) bool {
	offset := number - b.first
	return offset/64 < uint64(len(b.words)) && b.words[offset/64]>>(offset%64)&1 != 0
}

// intersects reports whether the valid gap list contains a number of b, starting at the current range of reader.
func (b *bitmap) intersects(list []byte, reader gapReader) bool {
	for more := true; more && reader.first <= b.last; more = reader.next(list) {
		for number, end := max(reader.first, b.first), min(reader.last, b.last); number <= end; number++ {
			if b.contains(number) { // always true at b.last, so number cannot overflow
				return true
			}
		}
		// Nearly every step is a gap of one or two bytes.
		offset, number := reader.offset, reader.last
		for offset+2 <= len(list) && number <= b.last {
			pair := uint64(binary.LittleEndian.Uint16(list[offset:]))
			if pair&0xFF == 0 || pair&0x8080 == 0x8080 {
				break
			}
			second := pair >> 7 & 1
			number += pair&0x7F | (pair>>8<<7)&-second
			offset += 1 + int(second)
			if b.contains(number) {
				return true
			}
		}
		reader.offset, reader.last = offset, number
	}
	return false
}
