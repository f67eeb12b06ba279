package jobs

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db/dbtest"
)

func TestScheduledTaskRunsOncePerPeriodAcrossServers(t *testing.T) {
	t.Parallel()
	for _, interval := range []time.Duration{2 * time.Second, time.Hour} {
		t.Run(interval.String(), func(t *testing.T) {
			t.Parallel()
			url := dbtest.URL(t)
			s := &schedule{name: "task", interval: interval}
			first, second := newQueue(t, url, slowHeartbeat, nil), newQueue(t, url, slowHeartbeat, nil)
			now := time.Now()
			for period := range 3 {
				tickTime := now.Add(time.Duration(period) * interval)
				require.NoError(t, first.enqueueScheduledTask(t.Context(), s, tickTime))
				require.NoError(t, second.enqueueScheduledTask(t.Context(), s, tickTime))
				assert.Equal(t, period+1, countRiverJobs(t, first, "TRUE"))
			}
		})
	}
}

func TestScheduledTaskThatFellDueDuringDowntimeRunsAfterRestart(t *testing.T) {
	t.Parallel()
	url := dbtest.URL(t)
	stopped := newQueue(t, url, slowHeartbeat, nil)
	hourly := &schedule{name: "task", interval: time.Hour}
	require.NoError(t, stopped.enqueueScheduledTask(t.Context(), hourly, time.Now().Add(-2*time.Hour)))

	var callCount atomic.Int32
	restarted := newQueue(t, url, slowHeartbeat, nil)
	restarted.Schedule("task", time.Hour, func(context.Context) error {
		callCount.Add(1)
		return nil
	})
	startQueue(t, restarted)
	waitUntil(t, func() bool { return callCount.Load() == 1 })
}

func TestScheduledTaskDoesNotOverlapAndStopsOnClose(t *testing.T) {
	t.Parallel()
	q := newQueue(t, dbtest.URL(t), slowHeartbeat, nil)
	var startCount, returnCount atomic.Int32
	q.Schedule("task", 100*time.Millisecond, func(ctx context.Context) error {
		startCount.Add(1)
		defer returnCount.Add(1)
		<-ctx.Done()
		return nil
	})
	startQueue(t, q)
	waitUntil(t, func() bool { return countRiverJobs(t, q, "state = 'completed'") >= 2 })
	assert.EqualValues(t, 1, startCount.Load())
	q.Close(t.Context())
	assert.Equal(t, startCount.Load(), returnCount.Load())
}
