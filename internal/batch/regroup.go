package batch

import (
	"iter"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
)

// ColumnOverhead estimates the bytes that a batch takes for each column, excluding its values.
const ColumnOverhead = 1 << 10

// Batches whose values are smaller than their overhead are concatenated in runs of this length.
const smallBatchRunLength = 32

// Regroup divides a stream into groups of consecutive batches, none of them
// empty. A group stays within maxRows and a decoded size of maxBytes, unless it is one row.
func Regroup(stream Stream, maxRows int, maxBytes int64) iter.Seq2[[]arrow.RecordBatch, error] {
	return func(yield func([]arrow.RecordBatch, error) bool) {
		var group []arrow.RecordBatch
		var rows, bytes int64
		smallBatchCount := 0 // small batches at the end of the group
		var add func(arrow.RecordBatch) bool
		add = func(b arrow.RecordBatch) bool {
			count, size := int(b.NumRows()), DecodedSize(b)
			if count > 1 && (count > maxRows || size > maxBytes) {
				splitRow := min(maxRows, count/2)
				return add(Slice(b, 0, splitRow)) && add(Slice(b, splitRow, count))
			}
			if rows > 0 && (rows+b.NumRows() > int64(maxRows) || bytes+size > maxBytes) {
				if !yield(group, nil) {
					return false
				}
				group, rows, bytes, smallBatchCount = nil, 0, 0, 0
			}
			group, rows, bytes = append(group, b), rows+b.NumRows(), bytes+size
			smallBatchCount++
			if size >= ColumnOverhead*b.NumCols() {
				smallBatchCount = 0
			} else if smallBatchCount == smallBatchRunLength {
				runStart := len(group) - smallBatchRunLength
				group = slices.Replace(group, runStart, len(group), Concat(group[runStart:]))
				smallBatchCount = 0
			}
			return true
		}
		for b, err := range stream {
			if err != nil {
				yield(nil, err)
				return
			}
			if b.NumRows() > 0 && !add(b) {
				return
			}
		}
		if rows > 0 {
			yield(group, nil)
		}
	}
}
