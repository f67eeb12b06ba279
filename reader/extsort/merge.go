package extsort

import (
	"bytes"
	"container/heap"
	"iter"
	"sort"

	"github.com/restcatalog/restcatalog/internal/batch"
)

// A merge finds a chunk's end by advancing through the runs in strides, always in the run whose stride
// ends at the lowest key. The split then takes less than one more stride from each run, which adds at
// most 1/stridesPerRun of a chunk.
const stridesPerRun = 8

// mergeRuns returns the runs' rows as chunks with ascending key ranges.
func mergeRuns(runs []*run, chunkBytes int64) iter.Seq2[*pendingChunk, error] {
	limit := extent{maxChunkRows - maxChunkRows/stridesPerRun, chunkBytes}
	return func(yield func(*pendingChunk, error) bool) {
		for {
			pending, err := takeChunk(runs, limit)
			if err != nil {
				yield(nil, err)
				return
			}
			if pending.rowCount == 0 || !yield(pending, nil) {
				return
			}
		}
	}
}

// extent is an amount of data.
type extent struct {
	rows  int
	bytes int64
}

func (e extent) isBelow(limit extent) bool { return e.rows < limit.rows && e.bytes < limit.bytes }

// takeChunk removes the rows with the lowest keys, about limit in all, from the runs.
func takeChunk(runs []*run, limit extent) (*pendingChunk, error) {
	strideCount := stridesPerRun * max(1, len(runs))
	stride := extent{max(1, limit.rows/strideCount), limit.bytes / int64(strideCount)}
	cursors := make([]cursor, len(runs))
	var active cursorHeap
	for i, r := range runs {
		cursors[i] = cursor{run: r, runIndex: i, row: r.firstRow}
		hasStride, err := cursors[i].planStride(stride)
		if err != nil {
			return nil, err
		}
		if hasStride {
			active = append(active, &cursors[i])
		}
	}
	heap.Init(&active)

	// The chunk ends between lowKey, at seven eighths of the limit, and highKey, at the limit.
	lowLimit := extent{limit.rows - limit.rows/8, limit.bytes - limit.bytes/8}
	var consumed extent
	var lowKey, highKey []byte
	for len(active) > 0 && consumed.isBelow(limit) {
		c := active[0]
		consumed.rows += c.strideEnd - c.row
		consumed.bytes += c.strideBytes
		highKey = c.strideKey
		if lowKey == nil || consumed.isBelow(lowLimit) {
			lowKey = highKey
		}
		c.row = c.strideEnd
		hasStride, err := c.planStride(stride)
		if err != nil {
			return nil, err
		}
		if hasStride {
			heap.Fix(&active, 0)
		} else {
			heap.Pop(&active)
		}
	}

	pending := &pendingChunk{}
	separator, keysDiffer := findSeparator(lowKey, highKey)
	for i := range cursors {
		c := &cursors[i]
		switch {
		case len(active) == 0: // the chunk takes all remaining rows
		case keysDiffer:
			c.seek(0, c.firstRow, separator)
		default: // rows equal to highKey may fall on both sides
			c.seek(c.blockIndex, c.row, highKey)
		}
		c.moveRowsInto(pending)
	}
	pending.orderDisjointRanges()
	return pending, nil
}

// cursor is a position in a run, and the stride that starts there.
type cursor struct {
	*run
	runIndex   int
	blockIndex int // len(blocks) at the end of the run
	row        int

	strideEnd   int
	strideBytes int64
	strideKey   []byte    // of the stride's last row
	keyPrefix   [2]uint64 // the first bytes of strideKey, which save most comparisons a cache miss
}

// planStride sets the next stride, and reports whether there is one.
func (c *cursor) planStride(stride extent) (bool, error) {
	if c.blockIndex < len(c.blocks) && c.row == c.blocks[c.blockIndex].rowCount() {
		c.blockIndex, c.row = c.blockIndex+1, 0
	}
	if c.blockIndex == len(c.blocks) {
		if loaded, err := c.loadBlock(); !loaded {
			return false, err
		}
	}
	b := c.blocks[c.blockIndex]
	for rowCount := min(stride.rows, b.rowCount()-c.row); ; rowCount /= 2 {
		c.strideEnd = c.row + rowCount
		c.strideBytes = b.estimateBytesBefore(c.strideEnd) - b.estimateBytesBefore(c.row)
		if c.strideBytes <= stride.bytes || rowCount == 1 {
			break
		}
	}
	c.strideKey = b.keys.Value(c.strideEnd - 1)
	suffix := c.strideKey[min(8, len(c.strideKey)):]
	c.keyPrefix[0] = batch.LoadPrefixWord(c.strideKey, 0, uint(len(c.strideKey)))
	c.keyPrefix[1] = batch.LoadPrefixWord(suffix, 0, uint(len(suffix)))
	return true, nil
}

// seek moves to the first row, at or after the given position, whose key is at least key.
func (c *cursor) seek(blockIndex, row int, key []byte) {
	for ; blockIndex < len(c.blocks); blockIndex, row = blockIndex+1, 0 {
		keys := c.blocks[blockIndex].keys
		row += sort.Search(keys.Len()-row, func(i int) bool { return bytes.Compare(keys.Value(row+i), key) >= 0 })
		if row < keys.Len() {
			break
		}
	}
	c.blockIndex, c.row = blockIndex, row
}

// moveRowsInto moves the run's rows before the cursor into pending.
func (c *cursor) moveRowsInto(pending *pendingChunk) {
	for i := range c.blockIndex {
		pending.add(c.blocks[i], c.firstRow, c.blocks[i].rowCount())
		c.blocks[i], c.firstRow = nil, 0
	}
	c.blocks = c.blocks[c.blockIndex:]
	if c.row > c.firstRow {
		pending.add(c.blocks[0], c.firstRow, c.row)
		c.firstRow = c.row
	}
}

// cursorHeap is a min-heap by strideKey, then by runIndex.
type cursorHeap []*cursor

func (h cursorHeap) Len() int      { return len(h) }
func (h cursorHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *cursorHeap) Push(c any)   { *h = append(*h, c.(*cursor)) }

func (h *cursorHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

func (h cursorHeap) Less(i, j int) bool {
	a, b := h[i], h[j]
	if a.keyPrefix[0] != b.keyPrefix[0] {
		return a.keyPrefix[0] < b.keyPrefix[0]
	}
	if a.keyPrefix[1] != b.keyPrefix[1] {
		return a.keyPrefix[1] < b.keyPrefix[1]
	}
	if order := bytes.Compare(a.strideKey, b.strideKey); order != 0 {
		return order < 0
	}
	return a.runIndex < b.runIndex
}
