package extsort

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/restcatalog/restcatalog/internal/batch"
)

// The sort reads the keys one fixed-size window at a time. For each row it builds a 64-bit digest: the
// first bits in which the keys differ, followed by the row's position. It radix-sorts the digests, and
// recurses on each group of ties from the first byte that the digests do not cover. Bytes that all rows
// share are therefore read once, and the sort is stable.
const (
	windowWords  = 3
	windowBytes  = 8 * windowWords
	positionBits = 20 // so a chunk has fewer than 2^20 rows
	positionMask = 1<<positionBits - 1
	digestBits   = 64 - positionBits

	// Fewer than minPackedRows rows are sorted by comparing keys, and fewer than minRadixRows by comparing digests.
	minPackedRows = 12
	minRadixRows  = 192
)

// keySorter sorts by keys of which none is a proper prefix of another.
type keySorter struct {
	keys  []batch.Strings
	words [windowWords][]uint64 // scratch space, with one element for each row of the chunk
}

// sortByKey sorts refs stably by their keys.
func sortByKey(arena *batch.Arena, keys []batch.Strings, refs []batch.RowRef) {
	if len(refs) > positionMask {
		panic(fmt.Sprintf("chunk has %d rows; the maximum is %d", len(refs), positionMask))
	}
	s := keySorter{keys: keys}
	for i := range s.words {
		s.words[i] = batch.Alloc[uint64](arena, len(refs))
	}
	s.sort(refs, batch.Alloc[uint64](arena, len(refs)), 0)
}

// sort orders rows whose keys are equal before depth. digests is scratch space of the same length.
func (s *keySorter) sort(refs []batch.RowRef, digests []uint64, depth int) {
	if len(refs) < minPackedRows {
		s.insertionSort(refs, depth)
		return
	}
	differingBits, maxKeyLength := s.loadWindows(refs, depth)
	for differingBits == [windowWords]uint64{} {
		depth += windowBytes
		if depth >= maxKeyLength {
			return
		}
		differingBits, _ = s.loadWindows(refs, depth)
	}
	usedBits, equalBytes := s.packDigests(digests, differingBits)
	if !slices.IsSorted(digests) {
		sortDigests(digests, s.words[0], 0, usedBits)
		s.permute(refs, digests)
	}
	depth += equalBytes
	if depth >= maxKeyLength {
		return
	}
	for from := 0; from < len(refs); {
		to := from + 1
		for to < len(refs) && (digests[to]^digests[from])>>positionBits == 0 {
			to++
		}
		if to-from > 1 {
			s.sort(refs[from:to], digests[from:to], depth)
		}
		from = to
	}
}

func (s *keySorter) insertionSort(refs []batch.RowRef, depth int) {
	var suffixes [minPackedRows][]byte
	for i, ref := range refs {
		key := s.keys[ref.Source].Value(int(ref.Row))
		key = key[min(depth, len(key)):]
		for ; i > 0 && bytes.Compare(suffixes[i-1], key) > 0; i-- {
			suffixes[i], refs[i] = suffixes[i-1], refs[i-1]
		}
		suffixes[i], refs[i] = key, ref
	}
}

// loadWindows copies each key's window into s.words, padded with zeros. It returns the
// bits that differ between rows, and the length of the longest key.
func (s *keySorter) loadWindows(refs []batch.RowRef, depth int) (differingBits [windowWords]uint64, maxKeyLength int) {
	first, second, third := s.words[0][:len(refs)], s.words[1][:len(refs)], s.words[2][:len(refs)]
	var padded [windowBytes]byte
	for i, ref := range refs {
		keys := &s.keys[ref.Source]
		bounds := keys.Offsets[ref.Row:][:2]
		start, length := int(bounds[0])+depth, int(bounds[1]-bounds[0])
		maxKeyLength = max(maxKeyLength, length)
		window := &padded
		if start+windowBytes <= len(keys.Data) {
			window = (*[windowBytes]byte)(keys.Data[start:])
		} else {
			copy(padded[:], keys.Data[min(start, len(keys.Data)):])
		}
		masks := &batch.PrefixMasks[min(max(length-depth, 0), windowBytes)]
		first[i] = binary.BigEndian.Uint64(window[:]) & masks[0]
		second[i] = binary.BigEndian.Uint64(window[8:]) & masks[1]
		third[i] = binary.BigEndian.Uint64(window[16:]) & masks[2]
	}
	for w, words := range s.words {
		differingBits[w] = findDifferingBits(words[:len(refs)])
	}
	return differingBits, maxKeyLength
}

func findDifferingBits(words []uint64) (differingBits uint64) {
	first := words[0]
	for _, word := range words {
		differingBits |= word ^ first
	}
	return differingBits
}

// packDigests fills the high bits of digests with the first differing bits. It returns the number of
// bits used, and the number of window bytes that are equal in rows whose digests tie.
func (s *keySorter) packDigests(digests []uint64, differingBits [windowWords]uint64) (usedBits, equalBytes int) {
	for i := range digests {
		digests[i] = uint64(i)
	}
	for w, remaining := range differingBits {
		for remaining != 0 && usedBits < digestBits {
			var fields [4]bitField
			for i := 0; i < len(fields) && remaining != 0 && usedBits < digestBits; i++ {
				skippedBits := bits.LeadingZeros64(remaining)
				width := min(bits.LeadingZeros64(^(remaining << skippedBits)), digestBits-usedBits)
				top := ^(uint64(math.MaxUint64) >> width)
				fields[i] = bitField{skippedBits - usedBits, top >> usedBits}
				remaining, usedBits = remaining&^(top>>skippedBits), usedBits+width
			}
			mergeBits(digests, s.words[w], fields[0], fields[1], fields[2], fields[3])
		}
		if remaining != 0 {
			return usedBits, 8*w + bits.LeadingZeros64(remaining)/8
		}
	}
	return usedBits, windowBytes
}

// bitField moves adjacent bits from a word of the window to their position in a digest. The zero value moves none.
type bitField struct {
	rotation int
	mask     uint64
}

func (f bitField) extract(word uint64) uint64 { return bits.RotateLeft64(word, f.rotation) & f.mask }

func mergeBits(digests, words []uint64, a, b, c, d bitField) {
	for i, word := range words[:len(digests)] {
		digests[i] |= a.extract(word) | b.extract(word) | c.extract(word) | d.extract(word)
	}
}

// permute puts refs in the order of the positions in digests.
func (s *keySorter) permute(refs []batch.RowRef, digests []uint64) {
	original := s.words[0][:len(refs)]
	for i, ref := range refs {
		original[i] = uint64(ref.Source)<<32 | uint64(ref.Row)
	}
	for i, digest := range digests[:len(refs)] {
		packed := original[digest&positionMask]
		refs[i] = batch.RowRef{Source: int32(packed >> 32), Row: int32(packed)}
	}
}

// sortDigests sorts digests whose first skippedBits are equal, and which hold only positions after usedBits.
func sortDigests(digests, scratch []uint64, skippedBits, usedBits int) {
	if len(digests) < minRadixRows {
		slices.Sort(digests)
		return
	}
	// Two digits distinguish most rows, so the remaining groups of ties are small.
	width := min(maxDigitBits, bits.Len(uint(len(digests)))-1, (usedBits-skippedBits+1)/2)
	shift := uint(64 - skippedBits - 2*width)
	sortByTwoDigits(digests, scratch, shift, uint(width))
	skippedBits += 2 * width
	if skippedBits >= usedBits {
		return
	}
	for from, to := 0, 1; to < len(digests); from, to = to, to+1 {
		for to < len(digests) && (digests[to]^digests[from])>>(shift&63) == 0 {
			to++
		}
		if to-from > 1 {
			sortDigests(digests[from:to], scratch, skippedBits, usedBits)
		}
	}
}

const maxDigitBits = 11

// sortByTwoDigits sorts stably by two digits of the given width, which start at shift.
func sortByTwoDigits(digests, scratch []uint64, shift, width uint) {
	var low, high [1 << maxDigitBits]uint32
	mask := uint64(1<<width-1) & (1<<maxDigitBits - 1)
	lowShift, highShift := shift&63, (shift+width)&63
	for _, digest := range digests {
		low[digest>>lowShift&mask]++
		high[digest>>highShift&mask]++
	}
	scatterByDigit(scratch[:len(digests)], digests, &low, lowShift, mask)
	scatterByDigit(digests, scratch[:len(digests)], &high, highShift, mask)
}

// scatterByDigit is one counting-sort pass.
func scatterByDigit(dst, src []uint64, counts *[1 << maxDigitBits]uint32, shift uint, mask uint64) {
	mask &= 1<<maxDigitBits - 1
	var total uint32
	for digit, count := range counts[:mask+1] {
		counts[digit], total = total, total+count
	}
	for _, digest := range src {
		next := &counts[digest>>(shift&63)&mask]
		dst[*next] = digest
		*next++
	}
}
