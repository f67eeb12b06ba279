package extsort

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
)

func TestSortByKeyIsStable(t *testing.T) {
	keyGenerators := map[string]func(*rand.Rand) string{
		"random":        func(r *rand.Rand) string { return fmt.Sprintf("%016x%016x", r.Uint64(), r.Uint64()) },
		"few":           func(r *rand.Rand) string { return fmt.Sprint(r.IntN(5)) },
		"equal":         func(*rand.Rand) string { return strings.Repeat("x", 100) },
		"shared prefix": func(r *rand.Rand) string { return strings.Repeat("p", 70) + fmt.Sprint(r.IntN(100_000)) },
		"lengths":       func(r *rand.Rand) string { return strings.Repeat("a", r.IntN(90)) },
		"sparse bits": func(r *rand.Rand) string {
			key := bytes.Repeat([]byte{0x55}, 60)
			key[r.IntN(len(key))] ^= 1 << r.IntN(8)
			return string(key)
		},
	}
	for name, generateKey := range keyGenerators {
		for _, count := range []int{0, 1, 11, 12, 191, 192, 5000} {
			random := rand.New(rand.NewPCG(uint64(count), 0))
			keys := []batch.Strings{{Offsets: []int32{0}}, {Offsets: []int32{0}}}
			var refs []batch.RowRef
			for row := range count {
				source := &keys[row%2]
				source.Data = append(append(source.Data, generateKey(random)...), 0, 1)
				source.Offsets = append(source.Offsets, int32(len(source.Data)))
				refs = append(refs, batch.RowRef{Source: int32(row % 2), Row: int32(row / 2)})
			}
			expected := slices.Clone(refs)
			slices.SortStableFunc(expected, func(a, b batch.RowRef) int {
				return bytes.Compare(keys[a.Source].Value(int(a.Row)), keys[b.Source].Value(int(b.Row)))
			})
			sortByKey(nil, keys, refs)
			require.True(t, slices.Equal(expected, refs), "%s, %d rows", name, count)
		}
	}
}
