package uuidorder

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// generateUUIDs returns UUIDs whose halves often repeat, and lie on both sides of the sign bit.
func generateUUIDs(random *rand.Rand) [][]byte {
	leadingBytes := []byte{0x00, 0x10, 0x7f, 0x80, 0xf0, 0xff}
	values := make([][]byte, 1+random.IntN(4))
	for i := range values {
		values[i] = make([]byte, uuidBytes)
		values[i][0] = leadingBytes[random.IntN(len(leadingBytes))]
		values[i][halfBytes] = leadingBytes[random.IntN(len(leadingBytes))]
	}
	return values
}

func isWithin(values [][]byte, lower, upper []byte, compare func(a, b []byte) int) bool {
	return !slices.ContainsFunc(values, func(value []byte) bool {
		return compare(value, lower) < 0 || compare(value, upper) > 0
	})
}

func TestWidenedBoundsHoldInUnsignedOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 5000 {
		values := generateUUIDs(random)
		for _, compare := range []func(a, b []byte) int{bytes.Compare, CompareSigned} {
			lower, upper := WidenToUnsigned(slices.MinFunc(values, compare), slices.MaxFunc(values, compare))
			require.True(t, bytes.Compare(lower, upper) > 0 || isWithin(values, lower, upper, bytes.Compare), "%x", values)
		}
	}
}

func TestContradictsMatchesSignedComparison(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 0))
	for range 5000 {
		values := generateUUIDs(random)
		var total SignedRange
		for _, value := range values {
			var part SignedRange
			part.Add(value)
			total.Merge(part)
		}
		lower, upper := slices.MinFunc(values, bytes.Compare), slices.MaxFunc(values, bytes.Compare)
		require.Equal(t, !isWithin(values, lower, upper, CompareSigned), total.Contradicts(lower, upper), "%x", values)
	}
}
