package runtimefilter

import (
	"encoding/binary"
	"slices"
)

// A gap list is a bitmap over all 64-bit numbers, stored as the distances between its set bits.
// The first number is a varint. After it, a varint above 0 is the gap to the next
// number, and a 0 is followed by a count of numbers that each come right after the last.

// gapWriter builds a gap list from numbers in order, ignoring repeats.
type gapWriter struct {
	data  []byte
	last  uint64
	run   uint64 // consecutive numbers up to last that are not yet written
	count uint64
}

// add adds the numbers from first to last.
func (w *gapWriter) add(first, last uint64) {
	switch {
	case w.count > 0 && last <= w.last:
		return
	case w.count > 0 && first <= w.last+1:
		first = w.last
	default:
		w.data = binary.AppendUvarint(w.finish(), first-w.last)
		w.count++
	}
	w.run += last - first
	w.count += last - first
	w.last = last
}

// finish returns the list so far.
func (w *gapWriter) finish() []byte {
	if w.run > 2 {
		w.data = binary.AppendUvarint(append(w.data, 0), w.run)
	} else {
		w.data = append(w.data, "\x01\x01"[:w.run]...)
	}
	w.run = 0
	return w.data
}

// gapReader iterates over a gap list, one range of consecutive numbers at a time.
type gapReader struct {
	offset      int // in the list
	first, last uint64
}

// next is false at the end of the list, and where it is malformed.
func (r *gapReader) next(data []byte) bool {
	gap, size := binary.Uvarint(data[r.offset:])
	if size <= 0 {
		return false
	}
	first, last := r.last+gap, r.last+gap
	if gap == 0 && r.offset > 0 {
		run, more := binary.Uvarint(data[r.offset+size:])
		if more <= 0 {
			return false
		}
		first, last, size = r.last+1, r.last+run, size+more
	}
	if last <= r.last && r.offset > 0 {
		return false
	}
	r.offset, r.first, r.last = r.offset+size, first, last
	return true
}

// mergeGaps returns the union of two gap lists, with each number shifted right.
func mergeGaps(a, b []byte, shift uint8) *gapWriter {
	merged := &gapWriter{data: make([]byte, 0, len(a)+len(b))}
	var left, right gapReader
	for hasLeft, hasRight := left.next(a), right.next(b); hasLeft || hasRight; {
		if hasLeft && (!hasRight || left.first <= right.first) {
			merged.add(left.first>>shift, left.last>>shift)
			hasLeft = left.next(a)
		} else {
			merged.add(right.first>>shift, right.last>>shift)
			hasRight = right.next(b)
		}
	}
	return merged
}

// sortDistinct sorts by radix, skipping the digits that all numbers share, and drops repeats.
func sortDistinct(numbers []uint64) []uint64 {
	const digitBits, digits = 11, 1 << 11
	if len(numbers) < digits || slices.IsSorted(numbers) {
		slices.Sort(numbers)
		return slices.Compact(numbers)
	}
	var varying uint64
	for _, number := range numbers {
		varying |= number ^ numbers[0]
	}
	scratch := make([]uint64, len(numbers))
	for shift := 0; shift < 64; shift += digitBits {
		if varying>>shift%digits == 0 {
			continue
		}
		var next [digits]int
		for _, number := range numbers {
			next[number>>shift%digits]++
		}
		start := 0
		for digit, count := range next {
			next[digit], start = start, start+count
		}
		for _, number := range numbers {
			digit := number >> shift % digits
			scratch[next[digit]] = number
			next[digit]++
		}
		numbers, scratch = scratch, numbers
	}
	return slices.Compact(numbers)
}
