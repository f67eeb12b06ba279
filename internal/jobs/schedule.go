package jobs

import (
	"context"
	"sync"
	"time"

	"github.com/riverqueue/river"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/periodic"
)

const (
	// scheduleQueue is the River queue of scheduled tasks, which must not wait behind jobs.
	scheduleQueue       = "schedules"
	scheduleWorkerCount = 32
	// maxTickInterval is the longest time between two inserts for one schedule.
	maxTickInterval = time.Minute
)

type schedule struct {
	name     string
	interval time.Duration
	task     periodic.Task
	// running is locked while the task runs on this server.
	running sync.Mutex
}

// Schedule runs task about once per interval, on one of the servers that have called Start.
// The schedule survives restarts. A task has no job record and is not retried, so it
// should only find work and enqueue it. The name must be unique. Call Every before Start.
func (q *Queue) Schedule(name string, interval time.Duration, task periodic.Task) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.schedules[name] = &schedule{name: name, interval: interval, task: task}
}

// scheduledTaskArgs are the arguments of the River job for one period of a schedule.
type scheduledTaskArgs struct {
	Name          string `json:"name"`
	PeriodStartMs int64  `json:"period-start-ms"`
}

// Kind implements river.JobArgs. The value is stored in the database.
func (scheduledTaskArgs) Kind() string { return "scheduled-task" }

// enqueueScheduledTask inserts the River job for the period that contains now. Every
// server does so, and River's uniqueness keeps one job per period. river.PeriodicJob is
// not used because only River's leader inserts those, and a crashed leader is replaced
// only after 15 seconds.
func (q *Queue) enqueueScheduledTask(ctx context.Context, s *schedule, now time.Time) error {
	options := &river.InsertOpts{Queue: scheduleQueue, MaxAttempts: 1, UniqueOpts: river.UniqueOpts{ByArgs: true}}
	var periodStart time.Time
	if s.interval <= maxTickInterval {
		// The period is shorter than the interval, so that jitter cannot put two ticks in one period.
		periodStart = now.Truncate(s.interval * 9 / 10)
	} else {
		// The job waits until the end of the period, so it deduplicates for all of it.
		periodStart = now.Truncate(s.interval)
		options.ScheduledAt = periodStart.Add(s.interval)
	}
	return q.db.RunNativeTx(ctx, func(ctx context.Context, tx db.NativeTx) error {
		return q.river.insertNativeTx(ctx, tx, scheduledTaskArgs{s.name, periodStart.UnixMilli()}, options)
	})
}

// workScheduledTask is the River worker for scheduledTaskArgs. It skips the
// period if the schedule is unknown or its task is still running on this server.
func (q *Queue) workScheduledTask(_ context.Context, riverJob *river.Job[scheduledTaskArgs]) error {
	if !q.tryAddActive() {
		return river.JobSnooze(claimRetryDelay)
	}
	defer q.active.Done()
	q.mu.Lock()
	s, ok := q.schedules[riverJob.Args.Name]
	q.mu.Unlock()
	if ok && s.running.TryLock() {
		defer s.running.Unlock()
		periodic.RunOnce(q.periodicCtx, s.name, s.task)
	}
	return nil
}
