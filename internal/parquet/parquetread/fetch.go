package parquetread

import (
	"cmp"
	"slices"
	"sort"

	"golang.org/x/sync/errgroup"
)

const (
	// maxGapBytes is the largest gap between two byte ranges that are read in one request.
	maxGapBytes     = 64 << 10
	minWindowBytes  = 16 << 10
	parallelFetches = 8
)

// block is a byte range of the file in memory.
type block struct {
	offset int64
	data   []byte
}

func (b block) byteRange() byteRange { return newByteRange(b.offset, int64(len(b.data))) }

// coalesceRanges sorts ranges, and merges those that are at most maxGapBytes apart.
func coalesceRanges(ranges []byteRange) []byteRange {
	slices.SortFunc(ranges, func(a, b byteRange) int { return cmp.Compare(a.start, b.start) })
	var merged []byteRange
	for _, r := range ranges {
		if last := len(merged) - 1; last >= 0 && r.start <= merged[last].end+maxGapBytes {
			merged[last].end = max(merged[last].end, r.end)
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

// prefetch reads the required ranges of all columns in parallel requests, if they fit in
// BufferBytes. Otherwise it gives each column a read-ahead window in proportion to its size.
func (c *Cursor) prefetch() error {
	var ranges []byteRange
	for _, column := range c.columns {
		ranges = append(ranges, column.requiredRanges...)
	}
	ranges = coalesceRanges(ranges)
	totalBytes, bufferBytes := sumLengths(ranges), c.reader.options.BufferBytes
	if totalBytes > bufferBytes {
		for _, column := range c.columns {
			fraction := float64(sumLengths(column.requiredRanges)) / float64(totalBytes)
			column.windowBytes = max(minWindowBytes, int64(fraction*float64(bufferBytes)))
		}
		return nil
	}
	c.blocks = make([]block, len(ranges))
	for i, r := range ranges {
		c.blocks[i].offset = r.start
		if err := c.memory.resizeBuffer(&c.blocks[i].data, int(r.length())); err != nil {
			return err
		}
	}
	if len(c.blocks) == 1 {
		return c.reader.file.readAt(c.blocks[0].data, c.blocks[0].offset)
	}
	var fetches errgroup.Group
	fetches.SetLimit(parallelFetches)
	for _, b := range c.blocks {
		fetches.Go(func() error { return c.reader.file.readAt(b.data, b.offset) })
	}
	return fetches.Wait()
}

func sumLengths(ranges []byteRange) (total int64) {
	for _, r := range ranges {
		total += r.length()
	}
	return total
}

// fetchRange returns the requested bytes of the chunk, followed by any later
// ones that are in memory. The result is valid until the next call.
func (c *chunkReader) fetchRange(requested byteRange) ([]byte, error) {
	chunk := c.chunk.byteRange()
	if requested.length() < 0 || !chunk.contains(requested) {
		return nil, corruptf("page bytes %d to %d are outside the column chunk", requested.start, requested.end)
	}
	sliceBlock := func(b block) []byte {
		return b.data[requested.start-b.offset : min(b.byteRange().end, chunk.end)-b.offset]
	}
	blocks := c.cursor.blocks
	i := sort.Search(len(blocks), func(i int) bool { return blocks[i].byteRange().end >= requested.end })
	if i < len(blocks) && blocks[i].byteRange().contains(requested) {
		return sliceBlock(blocks[i]), nil
	}
	if c.window.data != nil && c.window.byteRange().contains(requested) {
		return sliceBlock(c.window), nil
	}
	end := requested.end
	for _, r := range c.requiredRanges {
		if r.start <= requested.start && requested.start < r.end {
			// A page that exceeds the window is fetched with the next page's header.
			readAheadEnd := max(requested.start+c.windowBytes, requested.end+initialHeaderBytes)
			end = max(end, min(r.end, readAheadEnd))
		}
	}
	if err := c.cursor.memory.resizeBuffer(&c.window.data, int(end-requested.start)); err != nil {
		return nil, err
	}
	c.window.offset = requested.start
	return c.window.data, c.cursor.reader.file.readAt(c.window.data, requested.start)
}

// locatePages loads the columns' offset indexes, and restricts their required ranges to the pages of the cursor's rows.
func (c *Cursor) locatePages() error {
	chunks := make([]*columnChunk, len(c.columns))
	for i, column := range c.columns {
		chunks[i] = column.chunk
	}
	indexes, err := c.reader.file.readOffsetIndexes(c.group, chunks...)
	if err != nil {
		return err
	}
	for i, column := range c.columns {
		column.locations = indexes[i]
		if column.locations == nil {
			continue
		}
		required := []byteRange{{column.nextPageOffset, column.locations[0].Offset}} // the dictionary page
		for _, rows := range c.ranges {
			first, last := column.findPage(rows.From), column.findPage(rows.To-1)
			required = append(required, byteRange{first.Offset, last.Offset + int64(last.CompressedPageSize)})
		}
		column.requiredRanges = coalesceRanges(required)
	}
	return nil
}
