package parquetwrite

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
)

func TestSpilledFooterEqualsInMemoryFooter(t *testing.T) {
	schema := batchtest.AllTypes()
	encoder, err := NewEncoder(schema, nil, Order{})
	require.NoError(t, err)
	random := rand.New(rand.NewPCG(1, 2))
	// Thrift's list header changes its form at 15 elements, and its size takes a second byte at 128.
	for _, groupCount := range []int{0, 1, 14, 15, 130} {
		var expected, actual bytes.Buffer
		inMemory := encoder.NewFile(&expected)
		streamed := newStreamedFile(encoder.NewFile(&actual), t.TempDir())
		defer streamed.release()
		streamed.columnIndexes.MaxMemoryBytes, streamed.offsetIndexes.MaxMemoryBytes = 999, 999
		streamed.rowGroups.MaxMemoryBytes = 9999
		for range groupCount {
			rows := batchtest.Random(random, schema, 1+random.IntN(5))
			require.NoError(t, appendRowGroup(inMemory, rows))
			require.NoError(t, appendRowGroup(streamed.File, rows))
			require.NoError(t, streamed.spillRowGroups())
			require.Empty(t, streamed.groups)
		}
		_, err := inMemory.Close(nil)
		require.NoError(t, err)
		require.NoError(t, streamed.writeTail())
		require.True(t, bytes.Equal(expected.Bytes(), actual.Bytes()), "%d row groups", groupCount)
	}
}
