package memory

import (
	"slices"
	"time"
)

// usage is the reserved bytes of each class.
type usage [classCount]int64

func (u usage) sumAll() (total int64) {
	for _, bytes := range u {
		total += bytes
	}
	return total
}

// sumRunning returns the bytes of work in progress, as opposed to the data that it holds.
func (u usage) sumRunning() int64 { return u[Bulk] + u[Download] + u[Short] + u[Flush] }

// waiter is a queued reservation.
type waiter struct {
	class              Class
	minBytes, maxBytes int64
	queuedAt           time.Time
	granted            chan *Reservation
}

// getCapacity returns the largest reservation of a class.
func (b *Budget) getCapacity(class Class) int64 {
	switch class {
	case Download:
		return b.WorkBytes() / 4 * 3
	case InlinedRows:
		return b.WorkBytes() / 4
	case TableMetadata:
		return b.limit
	default:
		return b.WorkBytes()
	}
}

// getFreeWork returns what a usage leaves of the work pool. It is negative if the pool is overdrawn.
func (b *Budget) getFreeWork(u usage) int64 {
	priorityOverflow := max(u[Short]+u[Flush]-b.PriorityBytes(), 0)
	metadataOverflow := max(u[TableMetadata]-b.CacheBytes(Metadata), 0)
	return b.WorkBytes() - u[Bulk] - u[Download] - u[InlinedRows] - u[FileList] - priorityOverflow - metadataOverflow
}

func (b *Budget) newWaiter(class Class, minBytes, maxBytes int64) *waiter {
	return &waiter{
		class: class, minBytes: min(minBytes, b.getCapacity(class)), maxBytes: maxBytes,
		queuedAt: time.Now(), granted: make(chan *Reservation, 1),
	}
}

func (b *Budget) enqueue(class Class, minBytes, maxBytes int64) *waiter {
	w := b.newWaiter(class, minBytes, maxBytes)
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.queue = append(b.queue, w)
	b.dispatch()
	return w
}

// dequeue removes a waiter, and returns false if it was granted first.
func (b *Budget) dequeue(w *waiter) bool {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	index := slices.Index(b.queue, w)
	if index < 0 {
		return false
	}
	b.queue = slices.Delete(b.queue, index, index+1)
	b.dispatch()
	return true
}

// WouldWait reports whether a reservation of minBytes would have to queue now.
func (b *Budget) WouldWait(class Class, minBytes int64) bool {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	var ahead blockers
	for _, w := range b.queue {
		b.addBlocker(&ahead, w)
	}
	return !b.canAdmit(b.newWaiter(class, minBytes, 0), ahead)
}

// blockers describes the waiters ahead of one in the queue.
type blockers struct {
	// class is set if an earlier waiter of that class must be admitted first.
	class [classCount]bool
	// workPool is set if an earlier waiter has a claim on whatever the work pool frees.
	workPool bool
}

// addBlocker records a waiter that was not admitted. It blocks the work pool only if the end of running work
// will admit it. A waiter that depends on a download, and so on a client, must not delay the others.
func (b *Budget) addBlocker(ahead *blockers, w *waiter) {
	longLived := b.reserved
	longLived[Bulk], longLived[Short], longLived[Flush] = 0, 0, 0
	fitsSoon := w.minBytes <= b.getFreeWork(longLived) && b.isWithinCapacity(w)
	if fitsSoon && (w.class == Bulk || w.class == Download) {
		ahead.workPool = true
	}
	isOversized := w.class == Short && w.minBytes > b.PriorityBytes()
	if w.class != Bulk && !isOversized {
		ahead.class[w.class] = true
	}
}

// dispatch admits every waiter that can run. It requires the mutex.
func (b *Budget) dispatch() {
	var ahead blockers
	b.queue = slices.DeleteFunc(b.queue, func(w *waiter) bool {
		if !b.canAdmit(w, ahead) {
			b.addBlocker(&ahead, w)
			return false
		}
		if w.class == TableMetadata {
			b.lastMetadataGrant = time.Now()
		}
		w.granted <- b.grant(w.class, b.getGrantBytes(w))
		return true
	})
	b.startReclaim()
}

// isWithinCapacity is for the classes that may hold only a part of the work pool. It is true for the others.
func (b *Budget) isWithinCapacity(w *waiter) bool {
	if w.class != Download && w.class != InlinedRows {
		return true
	}
	return b.reserved[w.class]+w.minBytes <= b.getCapacity(w.class)
}

func (b *Budget) canAdmit(w *waiter, ahead blockers) bool {
	if w.class == TableMetadata {
		return b.canAdmitMetadata(w, ahead)
	}
	if ahead.class[w.class] || !b.isWithinCapacity(w) {
		return false
	}
	after := b.reserved
	after[w.class] += w.minBytes
	free := b.getFreeWork(after)
	if free == b.getFreeWork(b.reserved) { // the priority pool covers it
		return true
	}
	if w.class == Flush || w.class == InlinedRows || w.class == FileList {
		return free >= 0 || b.reserved[w.class] == 0
	}
	if ahead.workPool {
		return false
	}
	// With no work running, what remains may be the waiter's own metadata, inlined rows and file list.
	return free >= 0 || (b.reserved.sumRunning() == 0 && b.hasReclaimedFor(w))
}

// getGrantBytes returns the size of an admitted waiter's reservation.
func (b *Budget) getGrantBytes(w *waiter) int64 {
	after := b.reserved
	after[w.class] += w.minBytes
	free := b.getFreeWork(after)
	// A seventh of the pool stays free, so that smaller work can start beside a large job.
	extra := min(w.maxBytes-w.minBytes, free-b.WorkBytes()/7)
	if w.class == Download {
		// Only the first downloads get more than their minimum, since they may keep it for hours.
		extra = min(extra, b.getCapacity(Download)/2-after[Download])
	}
	return w.minBytes + max(extra, 0)
}
