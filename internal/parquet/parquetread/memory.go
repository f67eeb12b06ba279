package parquetread

import (
	"math"
	"math/bits"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/restcatalog/restcatalog/internal/fault"
)

const (
	// maxArrayBytes keeps Arrow's 32-bit offsets from overflowing.
	maxArrayBytes = math.MaxInt32
	// paddingBytes of capacity follow every buffer, so that decoders may access whole words past the end of a value.
	paddingBytes = 32
)

// memoryTracker enforces a cursor's memory limit.
type memoryTracker struct {
	limitBytes int64
	pageBytes  int64 // reserved for pages and dictionaries
	batchBytes int64 // reserved for the current batch
}

func (m *memoryTracker) reservePageBytes(bytes int) error {
	m.pageBytes += int64(bytes)
	return m.checkLimit(bytes)
}

func (m *memoryTracker) releasePageBytes(bytes int) { m.pageBytes -= int64(bytes) }

func (m *memoryTracker) reserveBatchBytes(bytes int) error {
	m.batchBytes += int64(bytes)
	return m.checkLimit(bytes)
}

func (m *memoryTracker) checkLimit(bytes int) error {
	switch {
	case bytes < 0:
		return corruptf("negative size %d", bytes)
	case m.pageBytes+m.batchBytes > m.limitBytes:
		limit := humanize.IBytes(uint64(m.limitBytes))
		return fault.New(fault.TooLarge, "the pages, dictionaries and one batch exceed the memory limit of %s", limit)
	}
	return nil
}

// resizeBuffer sets the length of a pooled buffer to n, without preserving its contents.
func (m *memoryTracker) resizeBuffer(buffer *[]byte, n int) error {
	if n >= 0 && n+paddingBytes <= cap(*buffer) {
		*buffer = (*buffer)[:n]
		return nil
	}
	m.releasePageBytes(cap(*buffer))
	releaseBuffer(*buffer)
	*buffer = nil
	if err := m.reservePageBytes(n); err != nil {
		return err
	}
	class, size := getSizeClass(n + paddingBytes)
	m.pageBytes += int64(size - n)
	if pooled, ok := bufferPools[class].Get().(*[]byte); ok {
		*buffer = (*pooled)[:n]
	} else {
		*buffer = make([]byte, n, size)
	}
	return nil
}

// bufferPools hold idle buffers, in four size classes for each power of two.
var bufferPools [4 * 33]sync.Pool

func getSizeClass(n int) (class, size int) {
	shift := bits.Len(uint(max(n, 4096)-1)) - 3
	steps := (max(n, 4096)-1)>>shift + 1 // 5 to 8
	return 4*shift + steps - 5, steps << shift
}

func releaseBuffer(buffer []byte) {
	if buffer != nil {
		class, _ := getSizeClass(cap(buffer))
		bufferPools[class].Put(&buffer)
	}
}
