package extsort

import (
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/restcatalog/restcatalog/internal/batch"
)

// block is a batch with its keys.
type block struct {
	rows arrow.RecordBatch
	keys batch.Strings
	// prefixBytes[i] is the decoded size of the first i×sampleRows rows. Only blocks of a run have it.
	prefixBytes []int64
	sampleRows  int
}

// newRunBlock returns a block of sorted rows, which a merge can split by size.
func newRunBlock(rows arrow.RecordBatch, keys batch.Strings) *block {
	const sampleCount = 64
	sampleRows := max(1, int(rows.NumRows())/sampleCount)
	return &block{rows, keys, batch.CumulativeDecodedSizes(rows, sampleRows), sampleRows}
}

func (b *block) rowCount() int { return b.keys.Len() }

func (b *block) memoryBytes() int64 {
	const bytesPerColumn = 400 // Arrow's array descriptors, which are significant in small blocks
	return batch.Size(b.rows) + int64(len(b.keys.Bytes())+4*b.rowCount()) + bytesPerColumn*b.rows.NumCols()
}

// estimateBytesBefore interpolates the decoded size of the rows before row.
func (b *block) estimateBytesBefore(row int) int64 {
	sample, remainder := row/b.sampleRows, row%b.sampleRows
	size := b.prefixBytes[sample]
	if remainder > 0 {
		intervalRows := min(b.sampleRows, b.rowCount()-sample*b.sampleRows)
		size += (b.prefixBytes[sample+1] - size) * int64(remainder) / int64(intervalRows)
	}
	return size
}

// blockRange is the rows [from, to) of a block.
type blockRange struct {
	*block
	from, to int
}

func (r blockRange) firstKey() []byte { return r.keys.Value(r.from) }
func (r blockRange) lastKey() []byte  { return r.keys.Value(r.to - 1) }
