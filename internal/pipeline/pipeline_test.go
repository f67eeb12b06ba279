package pipeline

import (
	"context"
	"errors"
	"iter"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

func collectValues[T any](stream iter.Seq2[T, error]) (values []T, err error) {
	err = ForEach(stream, func(value T) bool {
		values = append(values, value)
		return true
	})
	return values, err
}

func TestExpandPreservesInputOrder(t *testing.T) {
	secondDone := make(chan struct{})
	work := func(_ context.Context, n int) iter.Seq2[int, error] {
		switch n {
		case 1:
			<-secondDone
		case 2:
			close(secondDone)
		}
		return FromValues(n, 10*n)
	}
	actual, err := collectValues(FlatMap(t.Context(), FromValues(1, 2, 3), 2, 2, work))
	require.NoError(t, err)
	require.Equal(t, []int{1, 10, 2, 20, 3, 30}, actual)
}

func TestErrorEndsStreamAfterEarlierResults(t *testing.T) {
	errInjected := errors.New("injected")
	for name, stream := range map[string]iter.Seq2[int, error]{
		"input": Map(t.Context(), Concat(FromValues(1), Produce(func(func(int) bool) error { return errInjected }), FromValues(3)), 3,
			func(_ context.Context, n int) (int, error) { return n, nil }),
		"worker": Map(t.Context(), FromValues(1, 2, 3), 3, func(_ context.Context, n int) (int, error) {
			if n == 2 {
				return 0, errInjected
			}
			return n, nil
		}),
		"panic": Map(t.Context(), FromValues(1, 2, 3), 3, func(_ context.Context, n int) (int, error) {
			if n == 2 {
				panic(errInjected)
			}
			return n, nil
		}),
	} {
		actual, err := collectValues(stream)
		require.ErrorContains(t, err, "injected", name)
		require.Equal(t, []int{1}, actual, name)
	}
}

func TestBreakOrCancelStopsAllWorkers(t *testing.T) {
	var workerCount atomic.Int32
	repeatZero := func(context.Context, int) iter.Seq2[int, error] {
		return Produce(func(emit func(int) bool) error {
			workerCount.Add(1)
			defer workerCount.Add(-1)
			for emit(0) {
			}
			return nil
		})
	}
	for _, err := range FlatMap(t.Context(), repeatZero(t.Context(), 0), 4, 1, repeatZero) {
		require.NoError(t, err)
		break
	}
	require.Zero(t, workerCount.Load())

	ctx, cancel := context.WithCancel(t.Context())
	err := ForEach(FlatMap(ctx, FromValues(1, 2), 2, 1, repeatZero), func(int) bool { cancel(); return true })
	require.ErrorIs(t, err, context.Canceled, "a cancelled stream must end with an error")
	require.Zero(t, workerCount.Load())
}
