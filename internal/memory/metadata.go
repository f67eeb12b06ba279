package memory

import (
	"runtime"
	"slices"
	"time"
)

// Table metadata is shared and has no owner, so its reservations are released by the garbage collector.
// While reservations queue behind it, the budget forces collections and empties the metadata cache.

const (
	// deadlockTimeout is how long TableMetadata admits nothing before it assumes that its holders are the waiters.
	deadlockTimeout = 2 * time.Second
	// overdraftPercent of the usable memory bounds all reservations when such a deadlock is broken.
	overdraftPercent = 95
	// backpressurePercent of the usable memory is the total from which IsOverdrawn reports true.
	backpressurePercent = 75
	minReclaimInterval  = 20 * time.Millisecond
)

// reclaimState is guarded by the budget's mutex.
type reclaimState struct {
	evictMetadata     func()
	isReclaiming      bool
	lastEviction      time.Time // the start of the last complete pass that evicted
	lastMetadataGrant time.Time
}

// SetMetadataEvictor sets the function that removes all metadata with a reservation from its cache.
func (b *Budget) SetMetadataEvictor(evict func()) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.evictMetadata = evict
}

// IsOverdrawn reports whether Charge has taken the total so far that requests on large metadata should wait.
// They do so with a TableMetadata reservation of 0 bytes.
func (b *Budget) IsOverdrawn() bool {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.isOverdrawn()
}

func (b *Budget) isOverdrawn() bool { return b.reserved.sumAll() > b.percentBytes(backpressurePercent) }

func (b *Budget) canAdmitMetadata(w *waiter, ahead blockers) bool {
	after := b.reserved
	after[TableMetadata] += w.minBytes
	// A commit on each version adds a third to its size, and cannot wait.
	withCommits := after
	withCommits[TableMetadata] += after[TableMetadata] / 3
	switch {
	case w.minBytes == 0 && !b.isOverdrawn():
		return true
	case withCommits[TableMetadata] <= b.CacheBytes(Metadata):
		return true
	case !ahead.class[TableMetadata] && (b.getFreeWork(withCommits) >= 0 || b.reserved.sumAll() == 0):
		return true
	}
	isDeadlocked := min(time.Since(w.queuedAt), time.Since(b.lastMetadataGrant)) >= deadlockTimeout
	if w.minBytes == 0 { // it precedes a commit, which needs the rest
		return isDeadlocked && after.sumAll() <= b.percentBytes((backpressurePercent+overdraftPercent)/2)
	}
	return isDeadlocked && after.sumAll() <= b.percentBytes(overdraftPercent)
}

// hasReclaimedFor reports whether the metadata that counts against the work pool is known to be in use.
func (b *Budget) hasReclaimedFor(w *waiter) bool {
	return b.reserved[TableMetadata] <= b.CacheBytes(Metadata) || !b.lastEviction.Before(w.queuedAt)
}

// needsReclaim reports whether a waiter might be admitted if less metadata were reserved, or after deadlockTimeout.
func (b *Budget) needsReclaim() bool {
	withoutMetadata := b.reserved
	withoutMetadata[TableMetadata] = 0
	hasOverflow := b.reserved[TableMetadata] > b.CacheBytes(Metadata)
	return slices.ContainsFunc(b.queue, func(w *waiter) bool {
		if w.class == TableMetadata {
			return true
		}
		return hasOverflow && b.isWithinCapacity(w) && w.minBytes <= b.getFreeWork(withoutMetadata)
	})
}

// startReclaim requires the mutex.
func (b *Budget) startReclaim() {
	if !b.isReclaiming && b.needsReclaim() {
		b.isReclaiming = true
		go b.runReclaim(b.evictMetadata)
	}
}

// runReclaim collects garbage until no waiter needs it. The first pass keeps the cache, since
// superseded versions often free enough. The interval grows while the passes admit nothing.
func (b *Budget) runReclaim(evict func()) {
	for pass := 0; ; pass++ {
		started := time.Now()
		if pass > 0 && evict != nil {
			evict()
		}
		runtime.GC()
		b.mutex.Lock()
		stalledFor := time.Since(b.lastMetadataGrant)
		b.mutex.Unlock()
		backoff := min(stalledFor/4, time.Duration(pass)*minReclaimInterval, deadlockTimeout)
		time.Sleep(max(minReclaimInterval, time.Since(started)/2, backoff)) // cleanups run meanwhile

		b.mutex.Lock()
		if pass > 0 {
			b.lastEviction = started
		}
		b.dispatch()
		b.isReclaiming = b.needsReclaim()
		isDone := !b.isReclaiming
		b.mutex.Unlock()
		if isDone {
			return
		}
	}
}
