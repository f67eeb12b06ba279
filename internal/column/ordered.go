package column

import (
	"math"

	"github.com/apache/arrow-go/v18/arrow"
)

// OrderedWords returns integers that sort as the values of a column of 64 bits or fewer do, or false for any other.
func OrderedWords(c arrow.Array) ([]int64, bool) {
	floats, ok := Float64s(c)
	if !ok {
		return Int64s(c)
	}
	words := make([]int64, len(floats))
	for row, value := range floats {
		words[row] = OrderedFloat(value)
	}
	return words, true
}

// OrderedFloat returns an integer that sorts as the float does, with -0.0 before 0.0 and every NaN last.
func OrderedFloat(value float64) int64 {
	if math.IsNaN(value) {
		return math.MaxInt64
	}
	return flipNegative(int64(math.Float64bits(value)))
}

// FromOrderedFloat is the inverse of OrderedFloat.
func FromOrderedFloat(word int64) float64 { return math.Float64frombits(uint64(flipNegative(word))) }

func flipNegative(bits int64) int64 { return bits ^ (bits >> 63 & math.MaxInt64) }
