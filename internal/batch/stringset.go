package batch

import (
	"encoding/binary"
	"hash/maphash"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
)

// StringSet assigns dictionary codes to distinct strings, in insertion order. The zero value is empty.
type StringSet struct {
	values       Strings
	fingerprints []fingerprint // by code
	slots        []int32       // open addressing: a code plus one
}

// fingerprint holds a string of up to maxInline bytes with its length, and a hash of a longer one.
type fingerprint struct{ head, tail uint64 }

const (
	maxInline     = 15
	longStringTag = 0xFF
)

// The seeds are random so that no input can be built to collide.
var (
	longSeed           = maphash.MakeSeed()
	headSeed, tailSeed = rand.Uint64(), rand.Uint64()
)

func computeFingerprint(data []byte, start, length int) fingerprint {
	if length > maxInline {
		return fingerprint{maphash.Bytes(longSeed, data[start:start+length]), longStringTag}
	}
	if start+16 > len(data) {
		var padded [16]byte
		copy(padded[:], data[start:start+length])
		return inlineFingerprint(&padded, length)
	}
	return inlineFingerprint((*[16]byte)(data[start:]), length)
}

func inlineFingerprint(value *[16]byte, length int) fingerprint {
	masks := &PrefixMasks[length]
	return fingerprint{
		binary.BigEndian.Uint64(value[:]) & masks[0], binary.BigEndian.Uint64(value[8:])&masks[1] | uint64(length),
	}
}

// PrefixMasks holds, for each length, the masks that keep that many bytes of three big-endian words.
var PrefixMasks = func() (masks [25][3]uint64) {
	for length := range masks {
		for word := range masks[length] {
			masks[length][word] = ^(math.MaxUint64 >> (8 * max(0, length-8*word)))
		}
	}
	return masks
}()

func (f fingerprint) hash() uint64 {
	high, low := bits.Mul64(f.head^headSeed, f.tail^tailSeed)
	return (high ^ low) * 0x9E3779B97F4A7C15 >> 32
}

// Len returns the number of distinct strings.
func (s *StringSet) Len() int { return len(s.fingerprints) }

// Size returns the bytes that the distinct strings take in Parquet's plain encoding.
func (s *StringSet) Size() int { return len(s.values.Data) + offsetBytes*s.Len() }

// Values returns the strings so far, by code. Only Reset changes them.
func (s *StringSet) Values() Strings {
	if s.slots == nil {
		s.Reset()
	}
	return Strings{slices.Clip(s.values.Offsets), slices.Clip(s.values.Data)}
}

// Reset empties the set and keeps its memory.
func (s *StringSet) Reset() {
	const initialSlots = 256
	s.values, s.fingerprints = Strings{append(s.values.Offsets[:0], 0), s.values.Data[:0]}, s.fingerprints[:0]
	s.slots = append(s.slots[:0], make([]int32, initialSlots)...)
}

// SetLimit bounds a set's Len and Size.
type SetLimit struct{ Values, Bytes int }

// Unlimited is a SetLimit that accepts every string.
var Unlimited = SetLimit{math.MaxInt32, math.MaxInt32}

// Encode stores the code of each value in codes, and copies new values into the set. It stops and returns false at a
// new value that would exceed the limit.
func (s *StringSet) Encode(values Strings, codes []int32, limit SetLimit) bool {
	if s.slots == nil {
		s.Reset()
	}
	slots, fingerprints := s.slots, s.fingerprints
	previous := fingerprint{tail: longStringTag}
	for row := range codes {
		start, length := int(values.Offsets[row]), int(values.Offsets[row+1]-values.Offsets[row])
		var key fingerprint
		if length <= maxInline && start+16 <= len(values.Data) {
			key = inlineFingerprint((*[16]byte)(values.Data[start:]), length)
		} else {
			key = computeFingerprint(values.Data, start, length)
		}
		if key == previous && length <= maxInline {
			codes[row] = codes[row-1]
			continue
		}
		previous = key
		for slot, mask := key.hash(), uint64(len(slots)-1); ; slot++ {
			code := slots[slot&mask] - 1
			if code < 0 {
				if s.Len() >= limit.Values || s.Size()+offsetBytes+length > limit.Bytes {
					return false
				}
				codes[row] = s.add(values.Value(row), key, slot&mask)
				slots, fingerprints = s.slots, s.fingerprints
				break
			}
			if fingerprints[code] == key &&
				(length <= maxInline || string(s.values.Value(int(code))) == string(values.Value(row))) {
				codes[row] = code
				break
			}
		}
	}
	return true
}

func (s *StringSet) add(value []byte, f fingerprint, slot uint64) int32 {
	s.values.Data = append(s.values.Data, value...)
	s.values.Offsets = append(s.values.Offsets, int32(len(s.values.Data)))
	s.fingerprints = append(s.fingerprints, f)
	s.slots[slot] = int32(s.Len())
	if 4*s.Len() > len(s.slots) {
		s.grow()
	}
	return int32(s.Len() - 1)
}

func (s *StringSet) grow() {
	s.slots = append(s.slots[:0], make([]int32, 4*len(s.slots))...)
	mask := uint64(len(s.slots) - 1)
	for code, f := range s.fingerprints {
		slot := f.hash()
		for s.slots[slot&mask] != 0 {
			slot++
		}
		s.slots[slot&mask] = int32(code + 1)
	}
}

// A column is not dictionary-encoded if more than 97% of its first values are distinct.
const (
	ProbeValueCount       = 4096
	MaxProbeDistinctCount = ProbeValueCount * 97 / 100
)

// EncodeIfLowCardinality assigns codes in the same way, but also returns false if nearly all of the first values are new.
func (s *StringSet) EncodeIfLowCardinality(values Strings, codes []int32, limit SetLimit) bool {
	probed := min(ProbeValueCount, len(codes))
	return s.Encode(values, codes[:probed], SetLimit{min(limit.Values, s.Len()+MaxProbeDistinctCount), limit.Bytes}) &&
		s.Encode(values.Slice(probed, len(codes)), codes[probed:], limit)
}
