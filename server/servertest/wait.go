package servertest

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/maintenance"
)

// WaitTimeout is how long a test waits for a condition before it fails.
const WaitTimeout = time.Minute

// WaitUntil polls condition until it is true, and fails the test after WaitTimeout.
func WaitUntil(t testing.TB, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, WaitTimeout, 5*time.Millisecond)
}

// WaitForHealth polls the health report until it satisfies condition, and returns that report.
func (table *Table) WaitForHealth(condition func(maintenance.Health) bool) maintenance.Health {
	table.T.Helper()
	for deadline := time.Now().Add(WaitTimeout); ; time.Sleep(20 * time.Millisecond) {
		health := table.GetHealth()
		if condition(health) {
			return health
		}
		require.True(table.T, time.Now().Before(deadline), "timed out waiting for the health of %s: %+v", table.ID,
			health)
	}
}

// MarkTime returns a Unix time in milliseconds that is later than every event before the call, and earlier than every
// event after it.
func MarkTime() int64 {
	time.Sleep(3 * time.Millisecond)
	defer time.Sleep(3 * time.Millisecond)
	return time.Now().UnixMilli()
}

// RunDuringPost is RunDuringRequest for Post(path).
func (table *Table) RunDuringPost(path string, concurrent func()) *Response {
	return table.RunDuringRequest(func() *Response { return table.Post(path) }, concurrent)
}

// RunDuringRequest calls request, blocks it between writing its first data file and committing, and runs concurrent at
// that point. If request writes no data file, concurrent runs after it.
func (table *Table) RunDuringRequest(request func() *Response, concurrent func()) *Response {
	blocked, release, done := make(chan struct{}), make(chan struct{}), make(chan *Response, 1)
	var hasBlocked atomic.Bool
	table.Server.Storage.SetHook(func(_ context.Context, op storage.Op, path string) error {
		if op == storage.OpClose && strings.HasSuffix(path, ".parquet") && hasBlocked.CompareAndSwap(false, true) {
			close(blocked)
			<-release
		}
		return nil
	})
	defer table.Server.Storage.SetHook(nil)
	go func() { done <- request() }()
	select {
	case <-blocked:
	case response := <-done: // The request wrote no data file.
		hasBlocked.Store(true)
		done <- response
	}
	func() {
		defer close(release)
		concurrent()
	}()
	return <-done
}

// RunDuringConversion converts the table's equality deletes, and runs concurrent just before the first delete file is
// written, if there is one.
func (table *Table) RunDuringConversion(concurrent func()) (err error) {
	var fired atomic.Bool
	table.Server.Storage.SetHook(func(_ context.Context, _ storage.Op, path string) error {
		if strings.Contains(path, "-deletes.") && fired.CompareAndSwap(false, true) {
			concurrent()
		}
		return nil
	})
	defer table.Server.Storage.SetHook(nil)
	_, err = table.TryConvertDeletes()
	return err
}
