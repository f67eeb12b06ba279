package extsort

import (
	"context"
	"iter"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/pipeline"
)

// withRecover converts a panic in task to its error, since a panic in a goroutine would end the process.
func withRecover(task func() error) func() error {
	return func() (err error) {
		defer fault.Recover(&err, fault.Internal, "sorting rows")
		return task()
	}
}

// runInSlot runs task as soon as a worker slot is free.
func (s *sorter) runInSlot(ctx context.Context, task func() error) error {
	s.workerSlots <- struct{}{}
	defer func() { <-s.workerSlots }()
	if err := ctx.Err(); err != nil {
		return err
	}
	return withRecover(task)()
}

// convertChunks sorts and converts chunks in parallel, and yields the results in order.
func convertChunks[T any](
	s *sorter, chunks iter.Seq2[*pendingChunk, error], convert func(Chunk) (T, error),
) iter.Seq2[T, error] {
	// More chunks than workers are in flight, so that a slow chunk leaves no core idle.
	inFlight := s.workerCount + 2
	return pipeline.Map(s.ctx, chunks, inFlight, func(ctx context.Context, pending *pendingChunk) (T, error) {
		var result T
		err := s.runInSlot(ctx, func() (err error) {
			w := acquireWorkspace()
			defer w.release()
			result, err = convert(w.sortChunk(pending))
			return err
		})
		return result, err
	})
}
