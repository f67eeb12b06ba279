// Package extsort sorts streams of batches that may be larger than memory.
//
// Rows are ordered by the bytes of their keys. Unsorted input is split into chunks, and each is
// radix-sorted into a run while it is in the CPU cache. Runs that exceed the memory limit are merged
// into temporary files. The final merge splits all runs at the same keys, so workers can sort and
// convert its chunks independently, and the caller receives the results in key order.
//
// Every input row is returned exactly once, or the result ends with an error. The order of rows with
// equal keys is unspecified. When a result ends, or its consumer stops early, no input stream is in
// use and no temporary file remains.
package extsort

import (
	"context"
	"iter"
	"runtime"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetwrite"
	"github.com/restcatalog/restcatalog/internal/pipeline"
)

// Request describes one sort.
type Request struct {
	// Schema is the schema of every batch. String and binary columns may be dictionary-encoded.
	Schema *arrow.Schema
	// EncodeKeys returns one key for each row, and is called concurrently. No key may be a proper
	// prefix of another. If it is nil, the rows keep the order of Inputs followed by Runs.
	EncodeKeys func(arrow.RecordBatch) (batch.Strings, error)

	// Inputs hold rows in any order. Several are read concurrently.
	Inputs []batch.Stream
	// Runs are inputs that are already sorted, and are merged as streams. One that is out of order
	// causes a *batch.UnsortedError. About three batches of each are in memory at once.
	Runs []batch.Stream

	// MemoryBytes limits the sort's memory, excluding what the input streams hold.
	MemoryBytes int64
	// SpillDir is the directory for temporary files. Empty means the system's temporary directory.
	SpillDir string
	// Workers is the maximum number of cores to use. Zero means all.
	Workers int
}

const (
	// A chunk of the result fits in one Parquet row group.
	maxChunkRows  = parquetwrite.MaxRowGroupRows
	maxChunkBytes = parquetwrite.MaxRowGroupBytes
	minChunkBytes = 16 << 10

	// chunkCopies counts the forms in which a worker holds its chunk: input, keys, sorted and converted.
	chunkCopies       = 4
	minBytesPerWorker = 32 << 20
	// internerDivisor gives the shared string dictionaries a sixteenth of the memory.
	internerDivisor = 16
)

// limits divides a request's memory.
type limits struct {
	workerCount   int
	chunkBytes    int64 // of one worker's chunk
	runBytes      int64 // of all open runs
	internerBytes int64
}

func (r *Request) computeLimits() limits {
	workerCount := r.Workers
	if workerCount <= 0 {
		workerCount = runtime.GOMAXPROCS(0)
	}
	workerCount = min(workerCount, max(2, int(r.MemoryBytes/minBytesPerWorker)))
	copyCount := chunkCopies * int64(workerCount+1)
	chunkBytes := max(minChunkBytes, min(r.MemoryBytes/2/copyCount, maxChunkBytes))
	internerBytes := r.MemoryBytes / internerDivisor
	return limits{
		workerCount:   workerCount,
		chunkBytes:    chunkBytes,
		runBytes:      r.MemoryBytes - internerBytes - min(copyCount*chunkBytes, r.MemoryBytes/2),
		internerBytes: internerBytes,
	}
}

// ChunkBytes returns the share of MemoryBytes that is reserved for one copy of a chunk.
func (r *Request) ChunkBytes() int64 { return r.computeLimits().chunkBytes }

// Sort splits the sorted rows into chunks, and yields convert's result for each in key order.
// It calls convert concurrently. A chunk is valid only until that call returns.
func Sort[T any](ctx context.Context, request Request, convert func(Chunk) (T, error)) iter.Seq2[T, error] {
	return pipeline.Produce(func(emit func(T) bool) error {
		s := newSorter(ctx, request)
		defer s.close()
		if request.EncodeKeys == nil {
			return pipeline.ForEach(convertChunks(s, s.splitUnsorted(), convert), emit)
		}
		if err := s.openAllRuns(); err != nil {
			return err
		}
		// Memory that the runs do not use goes to larger chunks, which compress better.
		spareBytes := max(0, s.runBytes-s.openBytes) / chunkCopies / int64(s.workerCount)
		chunks := mergeRuns(s.openRuns, min(s.chunkBytes+spareBytes, maxChunkBytes))
		return pipeline.ForEach(convertChunks(s, chunks, convert), emit)
	})
}

// splitUnsorted returns the rows as chunks in input order.
func (s *sorter) splitUnsorted() iter.Seq2[*pendingChunk, error] {
	const readAheadBatches = 2
	intern := func(_ context.Context, input batch.Stream) batch.Stream { return s.interner.Intern(input) }
	inputs := pipeline.FromValues(slices.Concat(s.Inputs, s.Runs)...)
	rows := pipeline.FlatMap(s.ctx, inputs, s.workerCount, readAheadBatches, intern)
	return func(yield func(*pendingChunk, error) bool) {
		for batches, err := range batch.Regroup(rows, maxChunkRows, s.chunkBytes) {
			pending := &pendingChunk{isSorted: true}
			for _, b := range batches {
				pending.add(&block{rows: b}, 0, int(b.NumRows()))
			}
			if !yield(pending, err) {
				return
			}
		}
	}
}
