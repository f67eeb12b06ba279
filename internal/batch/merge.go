package batch

import (
	"bytes"
	"container/heap"
	"context"
	"errors"
	"iter"

	"github.com/apache/arrow-go/v18/arrow"
)

// Keys holds one order-preserving byte string per row.
type Keys interface{ Value(row int) []byte }

// KeyFunc returns the keys of a batch. They must stay valid after later calls.
type KeyFunc func(arrow.RecordBatch) (Keys, error)

// ErrUnsorted matches an UnsortedError under errors.Is.
var ErrUnsorted = errors.New("rows are out of order")

// UnsortedError reports that an input stream of Merge is not sorted.
type UnsortedError struct {
	// Stream is the position of the stream among those merged.
	Stream int
}

func (e *UnsortedError) Error() string { return ErrUnsorted.Error() }

// Unwrap returns ErrUnsorted.
func (e *UnsortedError) Unwrap() error { return ErrUnsorted }

// IsAscending reports whether previous, followed by the first rows keys, is in non-descending order.
func IsAscending[K Keys](previous []byte, keys K, rows int) bool {
	for row := range rows {
		key := keys.Value(row)
		if bytes.Compare(previous, key) > 0 {
			return false
		}
		previous = key
	}
	return true
}

// A merged batch ends at either limit. The bytes are those of the exhausted input batches that it retains.
const (
	maxMergedRows  = 8192
	maxMergedBytes = 16 << 20
)

// Merge joins streams that are each sorted by key into one sorted stream. It
// holds one batch of each, and ends with an *UnsortedError if one is out of order.
// Rows with equal keys keep the order of their streams.
func Merge(ctx context.Context, streams []Stream, keys KeyFunc) Stream {
	return func(yield func(arrow.RecordBatch, error) bool) {
		var active cursors
		for i, stream := range streams {
			next, stop := iter.Pull2(stream)
			defer stop()
			c := &cursor{stream: i, next: next, computeKeys: keys}
			if hasBatch, err := c.loadBatch(ctx); err != nil {
				yield(nil, err)
				return
			} else if hasBatch {
				active = append(active, c)
			}
		}
		heap.Init(&active)
		for len(active) > 0 {
			merged, err := active.nextBatch(ctx)
			if !yield(merged, err) || err != nil {
				return
			}
		}
	}
}

// cursor is the current position in one stream.
type cursor struct {
	stream      int
	next        func() (arrow.RecordBatch, error, bool)
	computeKeys KeyFunc

	batch  arrow.RecordBatch
	keys   Keys
	row    int
	key    []byte
	source int // of batch among the sources being gathered, or -1
}

// loadBatch moves to the first row of the next batch, and reports whether there is one.
func (c *cursor) loadBatch(ctx context.Context) (bool, error) {
	for {
		if err := ctx.Err(); err != nil {
			return false, err
		}
		b, err, ok := c.next()
		if !ok || err != nil {
			return false, err
		}
		if b.NumRows() == 0 {
			continue
		}
		c.keys, err = c.computeKeys(b)
		if err != nil {
			return false, err
		}
		if !IsAscending(c.key, c.keys, int(b.NumRows())) {
			return false, &UnsortedError{Stream: c.stream}
		}
		c.batch, c.row, c.key, c.source = b, 0, c.keys.Value(0), -1
		return true, nil
	}
}

// cursors is a heap, lowest key first.
type cursors []*cursor

func (h cursors) Len() int      { return len(h) }
func (h cursors) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *cursors) Push(c any)   { *h = append(*h, c.(*cursor)) }

func (h *cursors) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

func (h cursors) Less(i, j int) bool {
	order := bytes.Compare(h[i].key, h[j].key)
	return order < 0 || (order == 0 && h[i].stream < h[j].stream)
}

func (h *cursors) nextBatch(ctx context.Context) (arrow.RecordBatch, error) {
	for _, c := range *h {
		c.source = -1
	}
	var sources []arrow.RecordBatch
	var retainedBytes int64
	refs := make([]RowRef, 0, maxMergedRows)
	for len(*h) > 0 && len(refs) < maxMergedRows && retainedBytes < maxMergedBytes {
		c := (*h)[0]
		if c.source < 0 {
			c.source, sources = len(sources), append(sources, c.batch)
		}
		refs = append(refs, RowRef{int32(c.source), int32(c.row)})
		c.row++
		if c.row < int(c.batch.NumRows()) {
			c.key = c.keys.Value(c.row)
		} else {
			retainedBytes += Size(c.batch)
			if hasBatch, err := c.loadBatch(ctx); err != nil {
				return nil, err
			} else if !hasBatch {
				heap.Pop(h)
				continue
			}
		}
		heap.Fix(h, 0)
	}
	return Gather(nil, sources, refs), nil
}
