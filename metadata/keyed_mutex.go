package metadata

import (
	"context"
	"sync"
	"time"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// keyedMutex is a FIFO mutex per key, which serializes the commits to a table within this server. It only avoids wasted
// work: correctness relies on the database's compare-and-swap.
type keyedMutex struct {
	mu    sync.Mutex
	byKey map[string]*mutexEntry
}

type mutexEntry struct {
	semaphore      chan struct{}
	referenceCount int
}

// mutexTimeout is longer than the timeouts that bound one commit or flush, so it expires only under overload.
const mutexTimeout = 2 * time.Minute

// lock acquires the key's mutex, waiting at most mutexTimeout. To hold several keys, lock them in sorted order.
func (q *keyedMutex) lock(ctx context.Context, key string) (unlock func(), err error) {
	q.mu.Lock()
	entry := q.byKey[key]
	if entry == nil {
		if q.byKey == nil {
			q.byKey = map[string]*mutexEntry{}
		}
		entry = &mutexEntry{semaphore: make(chan struct{}, 1)}
		q.byKey[key] = entry
	}
	entry.referenceCount++
	q.mu.Unlock()
	releaseEntry := func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		entry.referenceCount--
		if entry.referenceCount == 0 {
			delete(q.byKey, key)
		}
	}
	select {
	case entry.semaphore <- struct{}{}:
		return func() { <-entry.semaphore; releaseEntry() }, nil
	case <-ctx.Done():
		releaseEntry()
		return nil, ctx.Err()
	case <-time.After(mutexTimeout):
		releaseEntry()
		return nil, fault.New(fault.Unavailable,
			"timed out after %s waiting for other commits or flushes of the table; nothing was changed", mutexTimeout)
	}
}
