package readiness

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/memory"
)

func TestReadinessFailsWhileFlushesCannotGetMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &Checker{Memory: memory.New(1 << 30)}
		stuck := c.Memory.Charge(memory.Flush, 1<<30)
		go func() { _, _ = c.Memory.ReserveAs(t.Context(), memory.Flush, 1<<20, 0) }()
		synctest.Wait()
		require.NoError(t, c.checkMemory(t.Context()))
		time.Sleep(maxReadyWait + time.Second)
		require.Error(t, c.checkMemory(t.Context()))
		stuck.Release()
		require.NoError(t, c.checkMemory(t.Context()))
	})
}
