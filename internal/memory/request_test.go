package memory

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
)

func TestReserveForRequestTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		budget := New(1 << 20)
		all, err := budget.ReserveForRequest(t.Context(), 1<<20, 0)
		require.NoError(t, err)
		_, err = budget.ReserveForRequest(t.Context(), 1, 0)
		require.Equal(t, fault.Busy, fault.KindOf(err))

		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		_, err = budget.ReserveForRequest(cancelled, 1, 0)
		require.ErrorIs(t, err, context.Canceled)

		all.Release()
		_, err = budget.ReserveForRequest(t.Context(), 1, 0)
		require.NoError(t, err)
	})
}
