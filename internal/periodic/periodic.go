// Package periodic runs a task at a fixed interval in this process.
//
// For a task that only one server of a cluster should run, use a schedule of
// the jobs package.
package periodic

import (
	"context"
	"log/slog"
	"time"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// Task is one iteration of periodic work. It must return when ctx is cancelled.
type Task func(ctx context.Context) error

// Run calls task after each interval, and returns when ctx is cancelled.
// Calls never overlap: ticks that occur during a call are coalesced into one.
func Run(ctx context.Context, name string, interval time.Duration, task Task) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			RunOnce(ctx, name, task)
		}
	}
}

// RunOnce calls task, and logs its error or panic under name unless ctx was cancelled.
func RunOnce(ctx context.Context, name string, task Task) {
	err := func() (err error) {
		defer fault.Recover(&err, fault.Internal, name)
		return task(ctx)
	}()
	if err != nil && ctx.Err() == nil {
		slog.WarnContext(ctx, "periodic task failed", "task", name, "error", err)
	}
}
