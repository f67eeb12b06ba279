package metadata

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDirectorySetIsBoundedAndCoversAllInputs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var set directorySet
	added := []string{"s3://bucket/long/" + strings.Repeat("segment/", 300) + "end"}
	for range 2000 {
		directory := fmt.Sprintf("s3://bucket/table-%d", random.IntN(5))
		for range 1 + random.IntN(4) {
			directory += fmt.Sprintf("/%d", random.IntN(50))
		}
		added = append(added, directory)
	}
	for _, directory := range added {
		set.add(directory)
		require.LessOrEqual(t, len(set), maxExternalDirectories)
		require.LessOrEqual(t, len(set[len(set)-1]), MaxLocationBytes)
	}
	for _, directory := range added {
		require.True(t, set.covers(directory), directory)
	}
	require.False(t, set.covers("s3://bucket/unrelated"))
}
