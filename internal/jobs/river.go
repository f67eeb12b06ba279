package jobs

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	"github.com/riverqueue/river/rivertype"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
)

const (
	jobTimeout = 7 * 24 * time.Hour
	// poolerPollInterval is the time between two fetches behind a connection pooler, where LISTEN is unavailable.
	poolerPollInterval = 250 * time.Millisecond
	// claimRetryDelay is the time between two tries to claim a job that is locked or running elsewhere.
	claimRetryDelay = time.Second
)

// riverClient is a river.Client for either database driver.
type riverClient interface {
	Start(context.Context) error
	Stop(context.Context) error
	insertNativeTx(context.Context, db.NativeTx, river.JobArgs, *river.InsertOpts) error
}

type driverClient[Tx any] struct {
	*river.Client[Tx]
	unwrapTx func(db.NativeTx) Tx
}

func (c driverClient[Tx]) insertNativeTx(
	ctx context.Context, tx db.NativeTx, args river.JobArgs, options *river.InsertOpts,
) error {
	_, err := c.InsertTx(ctx, c.unwrapTx(tx), args, options)
	return err
}

// openRiver migrates River's tables and sets q.river.
func (q *Queue) openRiver(ctx context.Context, longWorkerCount int) (err error) {
	config := &river.Config{
		Logger: slog.New(warningHandler{slog.Default().Handler()}),
		Queues: map[string]river.QueueConfig{
			string(Short): {MaxWorkers: shortWorkerCount},
			string(Long):  {MaxWorkers: longWorkerCount},
			scheduleQueue: {MaxWorkers: scheduleWorkerCount},
		},
		Workers:       river.NewWorkers(),
		FetchCooldown: 5 * time.Millisecond,
		RetryPolicy:   retryPolicy{initialDelay: q.heartbeatInterval},
		JobTimeout:    jobTimeout,
		// The history is in the jobs table. A completed row only deduplicates its scheduled task.
		CompletedJobRetentionPeriod: maxTickInterval,
	}
	if q.db.IsBehindPooler() {
		config.PollOnly, config.FetchPollInterval = true, poolerPollInterval
	}
	river.AddWorker(config.Workers, river.WorkFunc(q.workJob))
	river.AddWorker(config.Workers, river.WorkFunc(q.workScheduledTask))
	pool, sqliteDB := q.db.Native()
	if pool != nil {
		q.river, err = newRiverClient(ctx, q.db, riverpgxv5.New(pool), config,
			func(tx db.NativeTx) pgx.Tx { return tx.Postgres })
	} else {
		q.river, err = newRiverClient(ctx, q.db, riversqlite.New(sqliteDB), config,
			func(tx db.NativeTx) *sql.Tx { return tx.SQLite })
	}
	return err
}

func newRiverClient[Tx any](
	ctx context.Context, database *db.DB, driver riverdriver.Driver[Tx], config *river.Config,
	unwrapTx func(db.NativeTx) Tx,
) (riverClient, error) {
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: config.Logger})
	if err != nil {
		return nil, err
	}
	err = database.Migrate(ctx, func() error {
		_, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("migrate the job queue: %w", err)
	}
	client, err := river.NewClient(driver, config)
	return driverClient[Tx]{client, unwrapTx}, err
}

// jobArgs are the arguments of the River job that executes one record of the jobs table.
type jobArgs struct {
	JobID string `json:"job"`
}

// Kind implements river.JobArgs. The value is stored in the database.
func (jobArgs) Kind() string { return "delivery" }

// insertRiverJob inserts the River job for a record, unless it exists. That of an
// inline job is pending: no worker fetches it unless the job's heartbeat expires.
func (q *Queue) insertRiverJob(ctx context.Context, tx db.NativeTx, job *Job, mode executionMode) error {
	kind, _ := q.lookupKind(job.Kind)
	return q.river.insertNativeTx(ctx, tx, jobArgs{job.ID}, &river.InsertOpts{
		Queue:      string(cmp.Or(kind.lane, Long)),
		Pending:    mode == inline,
		UniqueOpts: river.UniqueOpts{ByArgs: true},
	})
}

// workJob is the River worker for jobArgs. It returns nil only if the record is
// final or deleted. An error makes River retry with backoff. The record's attempt
// count, which includes inline attempts, reaches its limit long before River's does.
func (q *Queue) workJob(ctx context.Context, riverJob *river.Job[jobArgs]) error {
	if !q.tryAddActive() {
		return river.JobSnooze(claimRetryDelay)
	}
	defer q.active.Done()
	id := riverJob.Args.JobID
	var attemptErr error
	if claimed, err := q.claimJob(ctx, id); err == nil {
		attemptErr = q.execute(ctx, claimed, background)
	}
	// Only the stored state counts, because saving the outcome may have failed.
	job, err := q.Get(ctx, id)
	switch {
	case fault.Is(err, fault.NotFound), err == nil && job.State.IsFinal():
		return nil
	case errors.Is(attemptErr, errStopping):
		return river.JobSnooze(0)
	case err == nil && attemptErr != nil && job.State == Queued:
		return errors.New(job.Error)
	}
	return river.JobSnooze(claimRetryDelay)
}

// retryPolicy multiplies the delay by four after each failed attempt.
type retryPolicy struct{ initialDelay time.Duration }

// NextRetry implements river.ClientRetryPolicy.
func (p retryPolicy) NextRetry(row *rivertype.JobRow) time.Time {
	return time.Now().Add(p.initialDelay << (2 * min(len(row.Errors), maxAttempts-1)))
}

// warningHandler drops log records below slog.LevelWarn.
type warningHandler struct{ slog.Handler }

func (h warningHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && h.Handler.Enabled(ctx, level)
}
