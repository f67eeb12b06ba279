package manifest

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestConcurrentOpensShareOneReadPerTable(t *testing.T) {
	source := &countingSource{data: writeIcebergGoManifest(t, 2, 4), unblock: make(chan struct{})}
	cache := NewCache(1<<20, nil)
	canceledCtx, cancel := context.WithCancel(t.Context())
	canceledResult := make(chan error)
	go func() { _, err := cache.Reader(source, "a").Open(canceledCtx, Info{}); canceledResult <- err }()
	require.Eventually(t, func() bool { return source.reads.Load() == 1 }, time.Minute, time.Millisecond)
	cancel()
	require.ErrorIs(t, <-canceledResult, context.Canceled)

	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() { _, err := cache.Reader(source, "a").Open(t.Context(), Info{}); assert.NoError(t, err) })
	}
	close(source.unblock)
	callers.Wait()
	assert.EqualValues(t, 1, source.reads.Load())

	_, err := cache.Reader(source, "b").Open(t.Context(), Info{})
	require.NoError(t, err)
	assert.EqualValues(t, 2, source.reads.Load(), "tables share no cache entries")
}

func TestLargeManifestReadsAreBounded(t *testing.T) {
	data := writeIcebergGoManifest(t, 2, 4)
	synctest.Test(t, func(t *testing.T) {
		source := &countingSource{data: data, unblock: make(chan struct{})}
		reader := NewCache(4<<20, nil).Reader(source, "t")
		var callers sync.WaitGroup
		for i, length := range []int64{1 << 20, 1 << 20, 1 << 20, 1 << 40, 100} {
			callers.Go(func() {
				_, err := reader.Open(t.Context(), Info{Path: fmt.Sprint(i), Length: length})
				assert.NoError(t, err)
			})
			synctest.Wait()
		}
		assert.EqualValues(t, 3, source.reads.Load(), "two large ones and the small one")
		close(source.unblock)
		callers.Wait()
	})
}

func TestProjectedColumnsStayCachedAfterManifestEviction(t *testing.T) {
	const limit = 100 << 10
	source := &countingSource{data: writeIcebergGoManifest(t, 2, 200)}
	cache := NewCache(limit, nil)
	for range 2 {
		for i := range 8 {
			_, err := cache.Reader(source, "t").Project(t.Context(), Info{Path: fmt.Sprint(i)}, []int{1, 99})
			require.NoError(t, err)
		}
		for i := range 60 {
			_, err := cache.Reader(
				&countingSource{data: source.data}, "other",
			).Open(t.Context(), Info{Path: fmt.Sprint(i)})
			require.NoError(t, err)
			require.LessOrEqual(t, cache.SizeBytes(), int64(limit))
		}
	}
	assert.Greater(t, cache.SizeBytes(), int64(limit*3/4))
	assert.EqualValues(t, 8, source.reads.Load())
}
