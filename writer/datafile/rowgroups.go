package datafile

import (
	"bytes"
	"sort"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetwrite"
	"github.com/restcatalog/restcatalog/reader/extsort"
)

// rowGroup is an encoded row group of one partition.
type rowGroup struct {
	*parquetwrite.RowGroup
	partition         int
	firstKey, lastKey []byte
	indexedColumns    []arrow.Array // the columns that have key indexes
}

// rowGroupEncoder encodes sorted chunks as row groups that are small relative to the target
// size, since a file can only end at a row group boundary. It is safe for concurrent use.
type rowGroupEncoder struct {
	*job
	maxBytes int64
	// targetRows is the row count for the next row group, estimated from the latest large one.
	targetRows atomic.Int64
}

func newRowGroupEncoder(j *job) *rowGroupEncoder {
	const minBytesPerColumn = 512 // a smaller row group is mostly headers
	maxBytes := min(j.targetSize/5*2, j.encoder.RowGroupByteLimit)
	e := &rowGroupEncoder{job: j, maxBytes: max(maxBytes, minBytesPerColumn*int64(j.encoder.ColumnCount()))}
	e.targetRows.Store(int64(j.encoder.RowGroupRowLimit))
	return e
}

func (e *rowGroupEncoder) encodeChunk(chunk extsort.Chunk) (groups []rowGroup, err error) {
	for chunk.Len() > 0 {
		partition, _ := e.partitioner.splitKey(chunk.Key(0))
		end := sort.Search(chunk.Len(), func(row int) bool {
			rowPartition, _ := e.partitioner.splitKey(chunk.Key(row))
			return rowPartition != partition
		})
		if groups, err = e.appendRowGroups(groups, chunk.Slice(0, end)); err != nil {
			return nil, err
		}
		chunk = chunk.Slice(end, chunk.Len())
	}
	return groups, nil
}

// appendRowGroups encodes rows of one partition. A row group above maxBytes is encoded again with fewer rows.
func (e *rowGroupEncoder) appendRowGroups(groups []rowGroup, chunk extsort.Chunk) ([]rowGroup, error) {
	targetRows := int(e.targetRows.Load())
	for chunk.Len() > 0 {
		rowCount := chunk.Len()
		if rowCount > targetRows {
			rowCount = chunk.FindKeyBoundary(min(targetRows, rowCount*2/3+1, rowCount-1))
		}
		rows := chunk.Slice(0, rowCount).Gather()
		group, err := e.encoder.Encode(rows)
		if err != nil {
			return nil, err
		}
		isTooLarge := group.Bytes > e.maxBytes && rowCount > 1
		if isTooLarge || rowCount > targetRows/2 {
			targetBytes := float64(e.maxBytes) * 3 / 4
			estimatedRows := float64(rowCount) * targetBytes / float64(group.Bytes)
			targetRows = int(max(1, min(estimatedRows, float64(e.encoder.RowGroupRowLimit))))
			e.targetRows.Store(int64(targetRows))
		}
		if isTooLarge {
			continue
		}
		partition, firstKey := e.partitioner.splitKey(chunk.Key(0))
		_, lastKey := e.partitioner.splitKey(chunk.Key(rowCount - 1))
		groups = append(groups, rowGroup{
			RowGroup: group, partition: partition, firstKey: bytes.Clone(firstKey), lastKey: bytes.Clone(lastKey),
			indexedColumns: e.copyIndexedColumns(rows),
		})
		chunk = chunk.Slice(rowCount, chunk.Len())
	}
	return groups, nil
}

// copyIndexedColumns copies the columns that have key indexes out of the worker's memory.
func (e *rowGroupEncoder) copyIndexedColumns(rows arrow.RecordBatch) (columns []arrow.Array) {
	for _, id := range e.indexes.FieldIDs() {
		allRows := batch.AppendRowRefs(nil, 0, 0, int(rows.NumRows()))
		columns = append(columns, batch.GatherArray(nil, []arrow.Array{batch.Column(rows, id)}, allRows))
	}
	return columns
}
