package jobs

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/periodic"
)

// Config configures a Queue.
type Config struct {
	DB *db.DB
	// Workers is the number of Long jobs that this server runs concurrently. The default is half of GOMAXPROCS.
	Workers int
	// HeartbeatInterval is the time between two heartbeats of a running job. The default is one second.
	HeartbeatInterval time.Duration
	// Registerer receives the metrics. It may be nil.
	Registerer prometheus.Registerer
}

// MaxWorkers is the maximum of Config.Workers.
const MaxWorkers = 1000

const (
	shortWorkerCount = 4
	maxAttempts      = 5
	// riverStopTimeout bounds the wait for River to stop, which is slow only while the database is unavailable.
	riverStopTimeout = 10 * time.Second
)

// Queue starts, runs and tracks jobs. It is safe for concurrent use.
type Queue struct {
	db                *db.DB
	serverName        string
	heartbeatInterval time.Duration
	river             riverClient
	metrics           *metrics

	// periodicCtx is cancelled when Close is called.
	periodicCtx  context.Context
	stopPeriodic context.CancelFunc
	// shutdownCtx is cancelled when the grace period of Close ends.
	shutdownCtx   context.Context
	interruptJobs context.CancelFunc
	// active counts the goroutines that Close waits for.
	active sync.WaitGroup
	// executions maps the ID of each job that is running in this process to its *execution.
	executions sync.Map

	mu        sync.Mutex
	kinds     map[string]jobKind
	schedules map[string]*schedule
	closed    bool
}

type jobKind struct {
	lane    WorkerPool
	handler Handler
}

// New returns a queue that supports Enqueue and Run. It executes background jobs only after Start.
func New(ctx context.Context, config Config) (*Queue, error) {
	if config.Workers < 0 || config.Workers > MaxWorkers {
		return nil, fmt.Errorf("worker count %d is out of range: must be from 1 to %d", config.Workers, MaxWorkers)
	}
	hostname, _ := os.Hostname() // informational only
	q := &Queue{
		db:                config.DB,
		serverName:        fmt.Sprintf("%s:%d", hostname, os.Getpid()),
		heartbeatInterval: cmp.Or(config.HeartbeatInterval, time.Second),
		metrics:           newMetrics(config.Registerer),
		kinds:             map[string]jobKind{},
		schedules:         map[string]*schedule{},
	}
	longWorkerCount := cmp.Or(config.Workers, max(1, runtime.GOMAXPROCS(0)/2))
	if err := q.openRiver(ctx, longWorkerCount); err != nil {
		return nil, err
	}
	q.periodicCtx, q.stopPeriodic = context.WithCancel(context.Background())
	q.shutdownCtx, q.interruptJobs = context.WithCancel(context.Background())
	q.Schedule("jobs.delete-old", time.Hour, q.deleteOldJobs)
	return q, nil
}

// Register sets the handler and the worker pool of a job kind. Call it before Start.
func (q *Queue) Register(kind string, lane WorkerPool, handler Handler) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.kinds[kind] = jobKind{lane, handler}
}

func (q *Queue) lookupKind(name string) (jobKind, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	kind, ok := q.kinds[name]
	return kind, ok
}

// Start makes this server execute queued jobs and scheduled tasks until Close.
func (q *Queue) Start(ctx context.Context) error {
	if err := q.importUnfinishedJobs(ctx); err != nil {
		return fmt.Errorf("queue unfinished jobs: %w", err)
	}
	if err := q.recoverJobs(ctx); err != nil {
		return fmt.Errorf("recover interrupted jobs: %w", err)
	}
	if err := q.river.Start(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	startLoop := func(name string, interval time.Duration, task periodic.Task) {
		q.active.Go(func() { periodic.Run(q.periodicCtx, name, interval, task) })
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	startLoop("jobs.recover", 3*q.heartbeatInterval, q.recoverJobs)
	startLoop("jobs.count-queued", 5*q.heartbeatInterval, q.updateQueuedGauge)
	for _, s := range q.schedules {
		startLoop(s.name, min(s.interval, maxTickInterval), func(ctx context.Context) error {
			return q.enqueueScheduledTask(ctx, s, time.Now())
		})
	}
	return nil
}

// Close stops accepting work, and lets running jobs continue until ctx is done.
// It then interrupts them, waits for them, and leaves them queued for another server.
func (q *Queue) Close(ctx context.Context) {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.stopPeriodic()
	defer q.interruptJobs()
	defer context.AfterFunc(ctx, q.interruptJobs)()

	stopCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), riverStopTimeout)
	defer cancel()
	_ = q.river.Stop(stopCtx) // recoverJobs releases the River jobs whose state was not saved
	q.active.Wait()
}

// tryAddActive increments q.active and returns true, unless Close has been called.
func (q *Queue) tryAddActive() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.active.Add(1)
	}
	return !q.closed
}
