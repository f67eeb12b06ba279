package retention

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReferenceIndexNormalizesObjectPaths(t *testing.T) {
	a := listedFile{normalizedPath: "s3://bucket/t/data/a.parquet"}
	spaced := listedFile{normalizedPath: "s3://bucket/t/data/b c.parquet"}
	orphan := listedFile{normalizedPath: "s3://bucket/t/data/orphan.parquet"}
	live := newReferenceIndex([]listedFile{a, spaced, orphan})
	live.add("s3a://bucket/t//data/a.parquet", liveReference)
	live.add("s3://bucket/t/data/b%20c.parquet", liveReference)
	require.Equal(t, liveReference, live.getReference(a))
	require.Equal(t, noReference, live.getReference(spaced))
	require.Equal(t, liveReference, live.getNameReference(spaced))
	require.Equal(t, noReference, live.getNameReference(orphan))
}

func TestRecentFilesDoNotHideOtherReasonsInTheReport(t *testing.T) {
	var s cleanupRun
	for range 2 * maxReportedEntries {
		s.reportKept("recent", reasonTooRecent)
	}
	s.reportKept("a", "first")
	s.reportKept("b", "second")
	require.Equal(t, 2*maxReportedEntries+2, s.result.KeptFiles)
	require.Len(t, s.result.Kept, maxReportedEntries)
	require.Equal(t, []KeptFile{{"a", "first"}, {"b", "second"}}, s.result.Kept[:2])
}

func TestLivePathSetRespectsMemoryLimit(t *testing.T) {
	const capacity = 1000
	live := newLivePathSet(8 * capacity)
	for i := range 10 * capacity {
		live.add(fmt.Sprint("s3://bucket/", i/3)) // many manifests reference the same file
		require.LessOrEqual(t, len(live.hashes), capacity)
	}
	live.sortHashes()
	require.True(t, live.contains(fmt.Sprint("s3://bucket/", capacity/2)))
	require.False(t, live.contains(fmt.Sprint("s3://bucket/", 2*capacity)))
}
