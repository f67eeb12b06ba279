package manifest

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestIntVectorRoundTrip(t *testing.T) {
	cases := [][]int64{
		{5, 5}, {0, 255}, {-1, 255}, {7, -1}, {0, 1 << 16}, {0, 1 << 32}, {math.MinInt64, 0, math.MaxInt64},
	}
	for _, values := range cases {
		var b intVectorBuilder
		for i, value := range values {
			b.set(i, value, 1)
		}
		packed := b.build(len(values))
		for i, value := range values {
			assert.Equal(t, value, packed.get(i))
		}
	}
}

func TestBytesAndPathVectorsRoundTrip(t *testing.T) {
	cases := [][]string{
		{"a"}, {"ab", "ab"}, {"a", "aa", "aaa"}, {"aba", "a"}, {"ab", "ba"}, {"", "x/1.p", "", "x/22.p", ""},
	}
	for _, values := range cases {
		var asBlobs, asPaths bytesVectorBuilder
		for i, value := range values {
			if value != "" {
				asBlobs.set(i, []byte(value), 1)
				asPaths.set(i, []byte(value), 1)
			}
		}
		packedBlobs, packedPaths := asBlobs.build(len(values)), asPaths.buildPaths(len(values))
		for i, value := range values {
			assert.Equal(t, value, string(packedBlobs.get(i)))
			assert.Equal(t, value == "", packedBlobs.get(i) == nil)
			assert.Equal(t, value, packedPaths.get(i))
		}
	}
}
