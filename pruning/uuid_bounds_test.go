package pruning_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/pruning"
)

const (
	uuid10 = "10000000-0000-0000-8000-000000000000"
	uuid30 = "30000000-0000-0000-8000-000000000000"
	uuid90 = "90000000-0000-0000-8000-000000000000"
)

func TestUUIDBoundsWithOneSignPrune(t *testing.T) {
	tb := newTable(t, 2, "", newColumn(1, "u", types.UUID))
	tb.commit(tb.buildFileWithValues("positive", uuid10, uuid30), tb.buildFileWithValues("negative", uuid90))
	assert.Equal(t, "positive", tb.formatKeptFiles("u = '"+uuid30+"'"))
	assert.Equal(t, "negative", tb.formatKeptFiles("u = '"+uuid90+"'"))
}

func TestUUIDBoundsThatJavaMergedFromRowGroupsAreDropped(t *testing.T) {
	tb := newTable(t, 2, "", newColumn(1, "u", types.UUID))
	// The row groups [10, 30] and [30, 90] give the signed bounds [10, 30].
	merged := tb.buildFileWithValues("merged", uuid10, uuid30)
	merged.SplitOffsets = []int64{4, 50}
	own := merged
	own.Path += "-rc-9c12d441-03fe-4693-9a96-a0705ddf69c1"
	tb.commit(merged, own)
	tasks, _ := tb.plan(pruning.Request{Filter: tb.parseFilter("u = '" + uuid90 + "'")})
	require.Len(t, tasks, 1)
	assert.Equal(t, merged.Path, tasks[0].File.Path)
	assert.Nil(t, tasks[0].File.Column(1).Upper)
}

func TestUUIDBoundsWithASignedSecondHalfKeepTheFile(t *testing.T) {
	const positiveSecondHalf = "10000000-0000-0000-1000-000000000000" // above uuid10 in signed order
	tb := newTable(t, 2, "", newColumn(1, "u", types.UUID))
	tb.commit(tb.buildFileWithValues("signed", uuid10, uuid30))
	assert.Equal(t, "signed", tb.formatKeptFiles("u = '"+positiveSecondHalf+"'"))
}

func TestUUIDPartitionSummariesWithBothSignsAreOmitted(t *testing.T) {
	tb := newTable(t, 2, "u", newColumn(1, "u", types.UUID))
	tb.commit(tb.buildFileWithValues("a", uuid10), tb.buildFileWithValues("b", uuid30))
	tb.commit(tb.buildFileWithValues("c", uuid10), tb.buildFileWithValues("d", uuid90))
	list, err := snapshot.ReadManifestList(t.Context(), tb.cache.Reader(tb.FS, tb.UUID), tb.CurrentSnapshot())
	require.NoError(t, err)
	require.Len(t, list, 2)
	assert.Nil(t, list[0].Partitions)
	assert.Len(t, list[1].Partitions, 1)
	assert.Equal(t, "d", tb.formatKeptFiles("u = '"+uuid90+"'"))
}
