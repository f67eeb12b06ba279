package decode

import (
	"context"
	"iter"
	"sync"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/pipeline"
)

const chunkBytes = 4 << 20

var chunkBuffers = sync.Pool{New: func() any { return new([chunkBytes]byte) }}

var errRowTooLong = fault.New(fault.TooLarge,
	"the row is longer than the limit of %d MiB; is a quote or bracket not closed?", MaxRowBytes>>20)

// chunk is a mutable copy of a range of complete text rows.
type chunk struct {
	data   []byte
	offset int64 // of data in the upload
	isLast bool
}

// splitChunks splits the body into chunks, starting at offset. findBoundary returns the length of the complete rows in
// its argument. While a sample is being profiled, only the first chunk is yielded.
func (u *Upload) splitChunks(offset int64, findBoundary func(data []byte) int) iter.Seq2[chunk, error] {
	return func(yield func(chunk, error) bool) {
		for size := int64(chunkBytes); offset < u.Size(); {
			data, err := u.body.ReadRange(offset, size)
			if err != nil {
				yield(chunk{}, err)
				return
			}
			end := len(data)
			last := offset+int64(len(data)) == u.Size()
			if !last {
				end = findBoundary(data)
			}
			if end == 0 && size >= MaxRowBytes {
				yield(chunk{}, u.body.AddLineNumber(offset, errRowTooLong))
				return
			}
			if end == 0 {
				size *= 2
				continue
			}
			if !yield(chunk{data: data[:end], offset: offset, isLast: last}, nil) {
				return
			}
			if u.sampling && u.profile == nil {
				return
			}
			offset, size = offset+int64(end), chunkBytes
		}
	}
}

func (c chunk) release() {
	if cap(c.data) == chunkBytes {
		chunkBuffers.Put((*[chunkBytes]byte)(c.data[:chunkBytes]))
	}
}

// processChunks runs process on several chunks concurrently and yields the results in input order, so the error that it
// reports is the first in the file.
func processChunks[T any](ctx context.Context, u *Upload, chunks iter.Seq2[chunk, error], limits Limits,
	process func(c chunk, emit func(T) bool) error,
) iter.Seq2[T, error] {
	results := func(_ context.Context, c chunk) iter.Seq2[T, error] {
		return pipeline.Produce(func(emit func(T) bool) error {
			defer c.release()
			if err := u.body.CheckUTF8(c.data, c.offset); err != nil {
				return err
			}
			return process(c, emit)
		})
	}
	if u.Size() > chunkBytes {
		return pipeline.FlatMap(ctx, chunks, limits.workerCount(), 1, results)
	}
	// Process a single chunk synchronously: starting goroutines adds measurable latency to a small insert.
	return func(yield func(T, error) bool) {
		for c, err := range chunks {
			if err != nil {
				yield(*new(T), err)
				return
			}
			results(ctx, c)(yield)
		}
	}
}
