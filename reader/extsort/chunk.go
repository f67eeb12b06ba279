package extsort

import (
	"bytes"
	"slices"
	"sort"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/restcatalog/restcatalog/internal/batch"
)

// pendingChunk is the rows that one worker will sort. None of its ranges is empty.
type pendingChunk struct {
	ranges   []blockRange
	rowCount int
	isSorted bool // the concatenation of the ranges is in key order
}

func (p *pendingChunk) add(b *block, from, to int) {
	p.ranges = append(p.ranges, blockRange{b, from, to})
	p.rowCount += to - from
}

// orderDisjointRanges orders sorted ranges by first key if they do not overlap.
// Input is often already in order, and then needs no sort.
func (p *pendingChunk) orderDisjointRanges() {
	ranges := slices.Clone(p.ranges)
	slices.SortStableFunc(ranges, func(a, b blockRange) int { return bytes.Compare(a.firstKey(), b.firstKey()) })
	for i := 1; i < len(ranges); i++ {
		if bytes.Compare(ranges[i-1].lastKey(), ranges[i].firstKey()) > 0 {
			return
		}
	}
	p.ranges, p.isSorted = ranges, true
}

// Chunk references consecutive rows of the sorted result. They are not copied until Gather is called.
type Chunk struct {
	sources []arrow.RecordBatch
	keys    []batch.Strings
	refs    []batch.RowRef
	arena   *batch.Arena
}

// Len returns the number of rows.
func (c Chunk) Len() int { return len(c.refs) }

// Slice returns the rows [from, to).
func (c Chunk) Slice(from, to int) Chunk {
	c.refs = c.refs[from:to]
	return c
}

// Key returns a row's key, or nil if the request has no EncodeKeys.
func (c Chunk) Key(row int) []byte {
	ref := c.refs[row]
	if keys := c.keys[ref.Source]; keys.Offsets != nil {
		return keys.Value(int(ref.Row))
	}
	return nil
}

// Gather copies the rows into the worker's memory. The next Gather of the chunk, or of a slice of it,
// overwrites the result.
func (c Chunk) Gather() arrow.RecordBatch {
	c.arena.Reset()
	return batch.Gather(c.arena, c.sources, c.refs)
}

// FindKeyBoundary returns an index in the last quarter of [1, row] at which adjacent keys share the
// shortest prefix. row must be below Len.
func (c Chunk) FindKeyBoundary(row int) int {
	start := row - row/4 - 1
	separator, ok := findSeparator(c.Key(start), c.Key(row))
	if !ok {
		return row
	}
	return start + sort.Search(row-start, func(i int) bool { return bytes.Compare(c.Key(start+i), separator) >= 0 })
}

// findSeparator returns the shortest key in (low, high], or false if the two are equal. Splitting there
// keeps rows with the same partition or leading sort column together, if low and high differ in that.
func findSeparator(low, high []byte) ([]byte, bool) {
	for i := range high {
		if i == len(low) || low[i] != high[i] {
			return high[:i+1], true
		}
	}
	return nil, false
}

// workspace is the memory that a worker reuses between chunks.
type workspace struct {
	sortArena   batch.Arena
	gatherArena batch.Arena
}

var workspacePool = sync.Pool{New: func() any { return new(workspace) }}

func acquireWorkspace() *workspace {
	w := workspacePool.Get().(*workspace)
	w.sortArena.Reset()
	return w
}

func (w *workspace) release() { workspacePool.Put(w) }

func (w *workspace) sortChunk(pending *pendingChunk) Chunk {
	c := Chunk{
		sources: make([]arrow.RecordBatch, len(pending.ranges)),
		keys:    make([]batch.Strings, len(pending.ranges)),
		refs:    batch.Alloc[batch.RowRef](&w.sortArena, pending.rowCount)[:0],
		arena:   &w.gatherArena,
	}
	for source, r := range pending.ranges {
		c.sources[source], c.keys[source] = r.rows, r.keys
		c.refs = batch.AppendRowRefs(c.refs, source, r.from, r.to)
	}
	if !pending.isSorted {
		sortByKey(&w.sortArena, c.keys, c.refs)
	}
	return c
}
