package runtimefilter_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/column"
)

func TestIntegerIndexIsExact(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		count := random.IntN(3000)
		if seed < 2 {
			count = 600_000 // several lists, which are merged
		}
		base, span := []int64{0, math.MinInt64, math.MaxInt64 - 50, -1000}[seed%4], 1+
			int64(count)*[]int64{1, 9, 0, 1 << 30}[random.IntN(4)]+random.Int64N(99)
		draw := func(count int) []int64 {
			values := make([]int64, count)
			for i := range values {
				values[i] = base + random.Int64N(span)
			}
			return values
		}
		values := draw(count)
		index, _ := buildIndex(t, types.Int64, newLongArray(values[:count/2]...), newLongArray(values[count/2:]...))
		present := map[int64]bool{}
		for _, value := range values {
			present[value] = true
		}
		for i := range 200 {
			probe := draw(random.IntN(4))
			if count > 0 {
				probe = append(probe, values[random.IntN(count)]+int64(i%3-1))
			}
			expected := slices.ContainsFunc(probe, func(key int64) bool { return present[key] })
			require.Equal(t, expected, index.MayContainAny(buildKeySet(t, types.Int64, newLongArray(probe...))),
				"seed %d: %v", seed, probe)
		}
	}
}

func TestDenseKeyProbeIsExact(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		var present, absent []int64
		next := []int64{-500, math.MinInt64, math.MaxInt64 - 1<<20}[seed%3]
		for range 1 + random.IntN(12) { // gaps of every width, and runs
			for gap := random.Int64N(1 << random.IntN(17)); gap > 0; gap-- {
				absent, next = append(absent, next), next+1
			}
			for run := 1 + random.IntN(2)*random.IntN(6); run > 0; run-- {
				present, next = append(present, next), next+1
			}
		}
		index, _ := buildIndex(t, types.Int64, newLongArray(present...))
		absent = absent[random.IntN(len(absent)+1):]
		absent = slices.Clip(absent[:random.IntN(len(absent)+1)])
		require.False(t, index.MayContainAny(buildKeySet(t, types.Int64, newLongArray(absent...))), "seed %d", seed)
		for _, key := range present {
			require.True(t, index.MayContainAny(buildKeySet(t, types.Int64, newLongArray(append(absent, key)...))),
				"seed %d: %d", seed, key)
		}
	}
}

func TestIndexSize(t *testing.T) {
	const count = 50_000
	dense, sparse := make([]int64, count), make([]int64, count)
	random := rand.New(rand.NewPCG(1, 0))
	for i := range dense {
		dense[i], sparse[i] = int64(i), random.Int64N(100*count)
	}
	_, size := buildIndex(t, types.Int64, newLongArray(dense...))
	assert.Less(t, size, 100)
	_, size = buildIndex(t, types.Int64, newLongArray(sparse...))
	assert.Less(t, size, count*10/8, "ten bits for a key")
}

func TestHashWidthForLargeProbes(t *testing.T) {
	strings := func(seed uint64, count int) arrow.Array {
		return column.FromBuffers(&arrow.FixedSizeBinaryType{ByteWidth: 8}, count, column.Nulls{},
			randomLongs(seed, count).Data().Buffers()[1].Bytes())
	}
	probe := buildKeySet(t, types.Binary, strings(0, 100_000))
	kept := 0
	for file := range uint64(50) {
		if index, _ := buildIndex(t, types.Binary, strings(file+1, 4000)); index.MayContainAny(probe) {
			kept++
		}
	}
	assert.LessOrEqual(t, kept, 2)
	index, _ := buildIndex(t, types.Binary, strings(77, 300_000), strings(0, 1))
	assert.True(t, index.MayContainAny(probe))
	assert.True(t, index.MayContainAny(buildKeySet(t, types.Int64, newLongArray(1))), "keys of another kind prove nothing")
}
