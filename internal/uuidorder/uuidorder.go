// Package uuidorder reconciles the two orders in which engines compare UUIDs.
//
// The Iceberg and Parquet specifications, and this server, compare the 16 bytes
// as unsigned. Iceberg's Java library compares two signed 64-bit integers. A
// bound does not record its order, so a pair of bounds is safe to write only if
// it holds in both, and a stored pair may have been computed in either.
package uuidorder

import (
	"bytes"
	"cmp"
	"encoding/binary"
)

const (
	uuidBytes = 16
	halfBytes = 8
)

// CompareSigned compares two 16-byte UUIDs as java.util.UUID does.
func CompareSigned(a, b []byte) int {
	return cmp.Or(cmp.Compare(readHalf(a), readHalf(b)), cmp.Compare(readHalf(a[halfBytes:]), readHalf(b[halfBytes:])))
}

func readHalf(data []byte) int64 { return int64(binary.BigEndian.Uint64(data)) }

// IsInverted reports whether lower is above upper in either order. An engine that uses that order
// would skip every row. It is false unless both bounds have 16 bytes.
func IsInverted(lower, upper []byte) bool {
	if len(lower) != uuidBytes || len(upper) != uuidBytes {
		return false
	}
	return bytes.Compare(lower, upper) > 0 || CompareSigned(lower, upper) > 0
}

// WidenToUnsigned takes bounds that were computed in either order, and returns bounds that hold in
// unsigned order, or that are inverted in it. The returned lower bound may be a prefix.
func WidenToUnsigned(lower, upper []byte) (widenedLower, widenedUpper []byte) {
	if len(lower) != uuidBytes || len(upper) != uuidBytes {
		return lower, upper
	}
	// Among UUIDs with the same first half, signed order puts those with a negative second half first.
	lowerIsNegative := readHalf(lower[halfBytes:]) < 0
	upperIsNegative := readHalf(upper[halfBytes:]) < 0
	if readHalf(lower) == readHalf(upper) && lowerIsNegative == upperIsNegative {
		return lower, upper
	}
	if lowerIsNegative {
		lower = lower[:halfBytes]
	}
	if !upperIsNegative {
		upper = append(upper[:halfBytes:halfBytes], "\xff\xff\xff\xff\xff\xff\xff\xff"...)
	}
	return lower, upper
}

// SignedRange is the minimum and maximum of a set of UUIDs in signed order. The zero value is the empty set.
type SignedRange struct {
	minimum, maximum [uuidBytes]byte
	hasValues        bool
}

// Add adds a 16-byte UUID to the set.
func (r *SignedRange) Add(value []byte) {
	if !r.hasValues || CompareSigned(value, r.minimum[:]) < 0 {
		r.minimum = [uuidBytes]byte(value)
	}
	if !r.hasValues || CompareSigned(value, r.maximum[:]) > 0 {
		r.maximum = [uuidBytes]byte(value)
	}
	r.hasValues = true
}

// Merge adds the UUIDs of another set.
func (r *SignedRange) Merge(other SignedRange) {
	if other.hasValues {
		r.Add(other.minimum[:])
		r.Add(other.maximum[:])
	}
}

// Contradicts reports whether the set's unsigned bounds, lower and upper, differ from its signed bounds.
// It is false for the empty set.
func (r *SignedRange) Contradicts(lower, upper []byte) bool {
	return r.hasValues && (!bytes.Equal(lower, r.minimum[:]) || !bytes.Equal(upper, r.maximum[:]))
}
