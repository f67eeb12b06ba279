// Package memory divides the server's memory limit among caches and work.
//
// Caches get fixed shares. Sorts, merges and scans reserve from the work pool,
// and queue when it is exhausted. Flushes and short requests have a priority
// pool as well, which no other class can take. The rest of the limit is left to
// requests in flight and to garbage that is not yet collected.
//
// Every wait has a timeout. Work holds one reservation of Bulk, Download or Short
// at a time, since waiting for a second could deadlock. The other classes may be
// held with it and with each other: each can overdraw the pool to make progress.
package memory

import (
	"context"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// Share is a cache's part of the limit, in percent.
type Share int64

// The caches' shares.
const (
	Metadata   Share = 8
	Manifests  Share = 18
	Footers    Share = 2
	KeyIndexes Share = 4
)

const (
	workPercent = 50
	// The priority pool is priorityPercent of the usable memory, and at least minPriorityBytes.
	priorityPercent  = 5
	minPriorityBytes = 20 << 20
	// heapPercent leaves the collector room to overshoot.
	heapPercent = 90
	// programBytes is what the binary's own pages take.
	programBytes = 48 << 20
)

// getUsableBytes returns the part of a limit that data can have.
func getUsableBytes(limit int64) int64 { return max(limit-programBytes, limit/2) }

// HeapBytes returns the size that the collector must keep the heap under.
func HeapBytes(limit int64) int64 { return getUsableBytes(limit) / 100 * heapPercent }

// Class selects the rules by which a reservation is admitted.
type Class int

const (
	// Bulk is work that ends at the server's own speed: sorts, merges and checks.
	Bulk Class = iota
	// Download is a read whose duration a client controls. The class is limited to three quarters of the work pool.
	Download
	// Short is a small insert or a point read. It uses the priority pool first.
	Short
	// Flush uses the priority pool first and bypasses the queue. One flush can always run.
	Flush
	// InlinedRows is the decoded backlog that a read holds. The class is limited to a quarter of the work pool.
	InlinedRows
	// FileList is the scan tasks that an ordered read or a join plan holds. One list can always be held.
	FileList
	// TableMetadata is large parsed metadata. What exceeds the Metadata share counts against the work pool.
	TableMetadata

	classCount
)

const (
	// RequestTimeout is the longest wait of every class but Bulk.
	RequestTimeout = time.Minute
	// bulkTimeout is longer, since bulk work queues behind other sorts routinely.
	bulkTimeout = 10 * time.Minute
)

// Budget grants reservations. It is safe for concurrent use.
type Budget struct {
	limit int64

	mutex    sync.Mutex
	reserved usage
	queue    []*waiter // in order of arrival
	reclaimState
}

// New returns a budget for a process limited to the given bytes.
func New(limit int64) *Budget { return &Budget{limit: limit} }

// Limit returns the whole memory limit.
func (b *Budget) Limit() int64 { return b.limit }

// CacheBytes returns the most that a cache may hold.
func (b *Budget) CacheBytes(share Share) int64 { return b.percentBytes(int64(share)) }

// WorkBytes returns the size of the work pool.
func (b *Budget) WorkBytes() int64 { return b.percentBytes(workPercent) }

// PriorityBytes returns the size of the pool that only Short and Flush use.
func (b *Budget) PriorityBytes() int64 { return max(b.percentBytes(priorityPercent), minPriorityBytes) }

func (b *Budget) percentBytes(percent int64) int64 { return getUsableBytes(b.limit) / 100 * percent }

// Reserved returns the bytes that work holds now, without TableMetadata.
func (b *Budget) Reserved() int64 {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.reserved.sumAll() - b.reserved[TableMetadata]
}

// ReservedBy returns the bytes that one class holds now.
func (b *Budget) ReservedBy(class Class) int64 {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.reserved[class]
}

// LongestWait returns how long the oldest queued reservation of a class has waited, or 0.
func (b *Budget) LongestWait(class Class) time.Duration {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for _, w := range b.queue {
		if w.class == class {
			return time.Since(w.queuedAt)
		}
	}
	return 0
}

// Reservation is memory reserved for one operation.
type Reservation struct {
	// Bytes is the most that the work may hold at once.
	Bytes int64
	// Release frees the reservation. It may be called more than once.
	Release func()
}

// Reserve is ReserveAs for the class Bulk.
func (b *Budget) Reserve(ctx context.Context, minBytes, maxBytes int64) (*Reservation, error) {
	return b.ReserveAs(ctx, Bulk, minBytes, maxBytes)
}

// ReserveAs waits for minBytes (or the class's capacity, if that is smaller), and takes up to
// maxBytes if they are free. After the class's timeout it fails with fault.Busy.
func (b *Budget) ReserveAs(ctx context.Context, class Class, minBytes, maxBytes int64) (*Reservation, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	w := b.enqueue(class, minBytes, maxBytes)
	select {
	case reservation := <-w.granted:
		return reservation, nil
	default:
	}
	timeout := RequestTimeout
	if class == Bulk {
		timeout = bulkTimeout
	}
	var err error
	select {
	case reservation := <-w.granted:
		return reservation, nil
	case <-ctx.Done():
		err = ctx.Err()
	case <-time.After(timeout):
		err = NewTimeoutError(w.minBytes, timeout)
	}
	if !b.dequeue(w) {
		(<-w.granted).Release()
	}
	return nil, err
}

// NewTimeoutError returns the fault.Busy of a reservation that was not granted in time.
func NewTimeoutError(bytes int64, timeout time.Duration) error {
	return fault.New(fault.Busy, "timed out after %s waiting for %s of memory; try again, or raise --memory-limit",
		timeout, humanize.IBytes(uint64(bytes)))
}

// Charge records memory that is already allocated. It never waits, and may overdraw the pools.
func (b *Budget) Charge(class Class, bytes int64) *Reservation {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.grant(class, bytes)
}

// grant requires the mutex.
func (b *Budget) grant(class Class, bytes int64) *Reservation {
	b.reserved[class] += bytes
	return &Reservation{Bytes: bytes, Release: sync.OnceFunc(func() {
		b.mutex.Lock()
		defer b.mutex.Unlock()
		b.reserved[class] -= bytes
		b.dispatch()
	})}
}

// ReserveForRequest is Reserve with the shorter timeout of work that a client waits on.
func (b *Budget) ReserveForRequest(ctx context.Context, minBytes, maxBytes int64) (*Reservation, error) {
	waiting, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	reservation, err := b.Reserve(waiting, minBytes, maxBytes)
	if err != nil && ctx.Err() == nil {
		return nil, NewTimeoutError(minBytes, RequestTimeout)
	}
	return reservation, err
}
