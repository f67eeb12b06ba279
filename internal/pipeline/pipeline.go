// Package pipeline processes the values of a stream in parallel and preserves their order.
//
// A stream is an iter.Seq2[T, error], and ends at its first error. A panic in a
// worker becomes an error, and no goroutine outlives the loop over a stream.
package pipeline

import (
	"context"
	"iter"
	"sync"

	"github.com/restcatalog/restcatalog/internal/fault"
)

type result[T any] struct {
	value T
	err   error
}

// FlatMap is an ordered, parallel flat map: it yields the values of work's stream for
// each input, in input order. It processes up to concurrency inputs at a time, and
// buffers up to bufferSize values of each ahead of the consumer.
func FlatMap[In, Out any](ctx context.Context, inputs iter.Seq2[In, error], concurrency, bufferSize int,
	work func(context.Context, In) iter.Seq2[Out, error],
) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		var goroutines sync.WaitGroup
		defer goroutines.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		// queue has one channel per started input. The consumer holds one more, hence the -1.
		queue := make(chan chan result[Out], max(concurrency, 1)-1)
		startWorker := func(produce func(emit func(Out) bool) error) bool {
			results := make(chan result[Out], bufferSize)
			if !trySend(ctx, queue, results) {
				return false
			}
			goroutines.Go(func() {
				defer close(results)
				emit := func(value Out) bool { return trySend(ctx, results, result[Out]{value: value}) }
				if err := callWithRecover(func() error { return produce(emit) }); err != nil {
					trySend(ctx, results, result[Out]{err: err})
				}
			})
			return true
		}
		startInput := func(input In) bool {
			return startWorker(func(emit func(Out) bool) error { return ForEach(work(ctx, input), emit) })
		}
		goroutines.Go(func() {
			defer close(queue)
			if err := callWithRecover(func() error { return ForEach(inputs, startInput) }); err != nil {
				// The error is queued, so that it follows the results of the earlier inputs.
				startWorker(func(func(Out) bool) error { return err })
			}
		})
		for results := range queue {
			for next := range results {
				if !yield(next.value, next.err) || next.err != nil {
					return
				}
			}
			if ctx.Err() != nil {
				break // the results of this input may be incomplete
			}
		}
		if err := ctx.Err(); err != nil {
			var zero Out
			yield(zero, err)
		}
	}
}

// Map yields work's result for each input, in input order. It processes up to concurrency inputs at a time.
func Map[In, Out any](ctx context.Context, inputs iter.Seq2[In, error], concurrency int,
	work func(context.Context, In) (Out, error),
) iter.Seq2[Out, error] {
	return FlatMap(ctx, inputs, concurrency, 1, func(ctx context.Context, input In) iter.Seq2[Out, error] {
		return func(yield func(Out, error) bool) { yield(work(ctx, input)) }
	})
}

// FromValues returns a stream of the given values.
func FromValues[T any](values ...T) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for _, value := range values {
			if !yield(value, nil) {
				return
			}
		}
	}
}

// Produce returns a stream of the values that produce emits, followed by its
// error, if any. The function must return as soon as emit returns false.
func Produce[T any](produce func(emit func(T) bool) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		if err := produce(func(value T) bool { return yield(value, nil) }); err != nil {
			var zero T
			yield(zero, err)
		}
	}
}

// Concat returns the concatenation of streams.
func Concat[T any](streams ...iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for _, stream := range streams {
			for value, err := range stream {
				if !yield(value, err) || err != nil {
					return
				}
			}
		}
	}
}

// ForEach calls visit with each value of stream until visit returns false, and returns the stream's error.
func ForEach[T any](stream iter.Seq2[T, error], visit func(T) bool) error {
	for value, err := range stream {
		if err != nil || !visit(value) {
			return err
		}
	}
	return nil
}

func callWithRecover(fn func() error) (err error) {
	defer fault.Recover(&err, fault.Internal, "pipeline worker")
	return fn()
}

// trySend sends value to channel and returns true, unless ctx is cancelled first.
func trySend[T any](ctx context.Context, channel chan<- T, value T) bool {
	if ctx.Err() != nil {
		return false // select chooses at random, and could send a value after an earlier one was dropped
	}
	select {
	case channel <- value:
		return true
	case <-ctx.Done():
		return false
	}
}
