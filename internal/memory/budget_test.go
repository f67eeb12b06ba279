package memory

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
)

const (
	mib          = 1 << 20
	defaultLimit = 1024 * mib
)

// reserveNow requires a reservation that is granted without waiting.
func reserveNow(t *testing.T, b *Budget, class Class, minBytes, maxBytes int64) *Reservation {
	t.Helper()
	require.False(t, b.WouldWait(class, minBytes))
	started := time.Now()
	reservation, err := b.ReserveAs(t.Context(), class, minBytes, maxBytes)
	require.NoError(t, err)
	require.Zero(t, time.Since(started))
	return reservation
}

// reserveLater requires a reservation that queues. The channel receives it, or nil if it fails.
func reserveLater(t *testing.T, b *Budget, class Class, minBytes int64) <-chan *Reservation {
	t.Helper()
	result := make(chan *Reservation, 1)
	go func() {
		reservation, _ := b.ReserveAs(t.Context(), class, minBytes, 0)
		result <- reservation
	}()
	synctest.Wait()
	require.Empty(t, result)
	return result
}

func TestDownloadsLeaveMemoryForOtherClasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(defaultLimit)
		downloadCount := 0
		for ; !b.WouldWait(Download, 14*mib); downloadCount++ {
			reserveNow(t, b, Download, 14*mib, 104*mib)
		}
		require.GreaterOrEqual(t, downloadCount, 12)
		reserveLater(t, b, Download, 14*mib)
		reserveLater(t, b, Bulk, 300*mib) // it depends on the downloads, so it blocks no other waiter

		reserveNow(t, b, Bulk, 64*mib, 0)
		reserveNow(t, b, Short, 16*mib, 0)
		reserveNow(t, b, Flush, 16*mib, 0)
		reserveNow(t, b, Flush, 48*mib, 0)
	})
}

func TestOneFlushRunsWhileEveryPoolIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(defaultLimit)
		reserveNow(t, b, Bulk, b.WorkBytes(), 0)
		reserveNow(t, b, Short, b.PriorityBytes(), 0)
		first := reserveNow(t, b, Flush, 144*mib, 0)
		second := reserveLater(t, b, Flush, 16*mib)
		first.Release()
		require.NotNil(t, <-second)
	})
}

func TestSmallReservationsDoNotStarveALargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(defaultLimit)
		running := reserveNow(t, b, Bulk, 100*mib, 0)
		large := reserveLater(t, b, Bulk, b.WorkBytes())
		small := reserveLater(t, b, Bulk, mib)
		reserveNow(t, b, Short, 16*mib, 0)
		running.Release()
		(<-large).Release()
		require.NotNil(t, <-small)
	})
}

func TestAnInsertStartsBesideTheLargestSort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(defaultLimit)
		require.Greater(t, reserveNow(t, b, Bulk, 64*mib, defaultLimit).Bytes, int64(400*mib))
		reserveNow(t, b, Bulk, 64*mib, 0)
	})
}

func TestEveryClassTimesOut(t *testing.T) {
	for class := range classCount {
		synctest.Test(t, func(t *testing.T) {
			b := New(defaultLimit)
			blocking := b.Charge(class, defaultLimit)
			other := b.Charge(Bulk, defaultLimit)
			_, err := b.ReserveAs(t.Context(), class, 64*mib, 0)
			require.Equal(t, fault.Busy, fault.KindOf(err), "class %d", class)
			require.ErrorContains(t, err, "64 MiB")
			blocking.Release()
			other.Release()
			require.Zero(t, b.reserved.sumAll())
			time.Sleep(time.Minute) // runReclaim exits
		})
	}
}

func TestAWaiterForMetadataEvictsTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(defaultLimit)
		b.SetMetadataEvictor(reserveNow(t, b, TableMetadata, 384*mib, 0).Release)
		require.NotNil(t, <-reserveLater(t, b, TableMetadata, 384*mib))
		require.EqualValues(t, 384*mib, b.ReservedBy(TableMetadata))
		time.Sleep(time.Minute)
	})
}

func TestAHolderOfMetadataDoesNotWaitForItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(defaultLimit)
		reserveNow(t, b, TableMetadata, 384*mib, 0)
		sort := <-reserveLater(t, b, Bulk, 200*mib)
		require.NotNil(t, sort)
		sort.Release()
		require.NotNil(t, <-reserveLater(t, b, TableMetadata, 384*mib), "a second version fits the overdraft")
		require.Nil(t, <-reserveLater(t, b, TableMetadata, 384*mib), "a third would exceed the limit")
		time.Sleep(time.Minute)
	})
}

func TestRandomReservationsStayWithinThePools(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(defaultLimit)
		var workers sync.WaitGroup
		for seed := range uint64(32) {
			workers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 1))
				for range 100 {
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(200))*time.Millisecond)
					class := []Class{Bulk, Download, Short}[random.IntN(3)]
					reservation, err := b.ReserveAs(ctx, class, random.Int64N(200*mib), random.Int64N(600*mib))
					cancel()
					if err != nil {
						assert.ErrorIs(t, err, context.DeadlineExceeded)
						continue
					}
					assert.LessOrEqual(t, b.Reserved(), b.WorkBytes()+b.PriorityBytes())
					assert.LessOrEqual(t, b.ReservedBy(Download), b.WorkBytes()/4*3)
					time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
					reservation.Release()
				}
			})
		}
		workers.Wait()
		require.Zero(t, b.Reserved())
		require.Empty(t, b.queue)
	})
}
