package parquetread

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/restcatalog/restcatalog/internal/batch"
)

// maxExpandedBytes limits the size of a batch once its dictionary codes are decoded.
const maxExpandedBytes = 32 << 20

// Cursor moves forward through one row group. It is not safe for concurrent use.
type Cursor struct {
	reader      *Reader
	group       *RowGroup
	ranges      []RowRange
	columns     []*chunkReader
	memory      memoryTracker
	blocks      []block
	codeScratch []int32
	// batchRows is zero until the first Read.
	batchRows int64
}

// NewCursor returns a cursor for the rows in the given ascending ranges. It performs no I/O before the first Read.
func (r *Reader) NewCursor(group int, ranges []RowRange) *Cursor {
	return &Cursor{
		reader: r,
		group:  &r.file.RowGroups[group],
		ranges: ranges,
		memory: memoryTracker{limitBytes: r.options.MaxBytes},
	}
}

// Read returns the first rows of a range: at least one, and as many as fit in a
// batch. The range must not start before the end of the previous batch.
func (c *Cursor) Read(ctx context.Context, rows RowRange) (_ arrow.RecordBatch, err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	defer c.reader.file.classifyError(&err)
	if c.batchRows == 0 {
		if err := c.openColumns(); err != nil {
			return nil, err
		}
	}
	c.memory.batchBytes = 0
	maxRowBytes := int64(1)
	for _, column := range c.columns {
		if err := column.seekToRow(rows.From); err != nil {
			return nil, column.wrapError(err)
		}
		maxRowBytes += column.dictionary.maxValueBytes * min(column.entriesPerRow(), maxExpandedBytes)
		maxRowBytes = min(maxRowBytes, maxExpandedBytes)
	}
	rowCount := int(min(rows.To-rows.From, c.batchRows, maxExpandedBytes/maxRowBytes))
	leaves := make([]leafValues, len(c.columns))
	for i, column := range c.columns {
		if err := column.readRows(&leaves[i], rowCount); err != nil {
			return nil, column.wrapError(err)
		}
	}
	assembler := assembler{leaves: leaves, buildMissingColumn: c.reader.options.BuildMissingColumn}
	arrays := make([]arrow.Array, len(c.reader.fields))
	for i, field := range c.reader.fields {
		if arrays[i], err = assembler.buildArray(field, rowCount); err != nil {
			return nil, err
		}
	}
	return batch.New(c.reader.schema, arrays, rowCount), nil
}

// openColumns creates the chunk readers, chooses the batch size and starts fetching.
func (c *Cursor) openColumns() error {
	rowBytes := 1.0
	for _, leaf := range c.reader.leaves {
		chunk := &c.group.chunks[leaf.fileNode.columnIndex]
		column := &chunkReader{
			node:           leaf.fileNode,
			cursor:         c,
			leaf:           leaf,
			chunk:          chunk,
			nextPageOffset: chunk.byteRange().start,
			requiredRanges: []byteRange{chunk.byteRange()},
		}
		valueCount := chunk.MetaData.NumValues
		if valueCount < c.group.RowCount || (column.repLevel == 0 && valueCount > c.group.RowCount) {
			return column.wrapError(corruptf("the column chunk has %d values for %d rows", valueCount, c.group.RowCount))
		}
		if !slices.Contains(fastPathTypes, column.Type.V) {
			column.library = newLibraryPages(chunk)
		}
		c.columns = append(c.columns, column)
		decodedBytes := float64(valueCount) * float64(max(column.valueWidth(), 4))
		rowBytes += max(float64(chunk.MetaData.TotalUncompressedSize), decodedBytes) / float64(c.group.RowCount)
	}
	options := c.reader.options
	c.batchRows = max(1, min(int64(options.BatchRows), int64(float64(options.BufferBytes)/rowBytes)))
	if len(c.ranges) > 1 || c.ranges[0] != (RowRange{0, c.group.RowCount}) {
		if err := c.locatePages(); err != nil {
			return err
		}
	}
	return c.prefetch()
}

// getCodeScratch returns a buffer for dictionary codes, which all columns share.
func (c *Cursor) getCodeScratch() []int32 {
	if c.codeScratch == nil {
		c.codeScratch = make([]int32, 1024)
	}
	return c.codeScratch
}

// Close releases the cursor's buffers for reuse. Its batches stay valid.
func (c *Cursor) Close() {
	for _, b := range c.blocks {
		releaseBuffer(b.data)
	}
	for _, column := range c.columns {
		releaseBuffer(column.window.data)
		releaseBuffer(column.pageBuffer)
		if column.library != nil {
			column.library.close()
		}
	}
	c.blocks, c.columns = nil, nil
}

// wrapError adds the column path and the approximate row number to err.
func (c *chunkReader) wrapError(err error) error {
	return fmt.Errorf("column %q, near row %d: %w", c.leaf.path, c.cursor.group.FirstRow+c.rowIndex+1, err)
}
