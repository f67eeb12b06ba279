package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/periodic"
)

// executionMode says who executes a job.
type executionMode int

const (
	// background is execution by a River worker. Transient errors are retried.
	background executionMode = iota
	// inline is execution by the caller of Run or Spread, which receives any error.
	inline
)

var errNotClaimable = errors.New("the job is not queued, or another job holds its exclusive lock")

// execution is one attempt of a job in this process.
type execution struct {
	job      *Job
	cancel   context.CancelCauseFunc
	progress atomic.Pointer[Progress]
}

func (e *execution) encodeProgress() string {
	encoded, _ := json.Marshal(e.progress.Load()) // a Progress always marshals
	return string(encoded)
}

// claimJob moves job id from queued to running, or returns errNotClaimable. The new
// attempt number is a fencing token: earlier attempts can no longer update the record.
func (q *Queue) claimJob(ctx context.Context, id string) (*Job, error) {
	job, err := scanJob(q.db.QueryRow(ctx, `UPDATE jobs
		SET state = 'running', dedup_key = NULL, attempt = attempt + 1, server = $2, started_at = $3, seen_at = $3
		WHERE id = $1 AND state = 'queued' AND NOT EXISTS (
			SELECT 1 FROM jobs other WHERE other.state = 'running' AND other.exclusive_key = jobs.exclusive_key)
		RETURNING `+jobColumns, id, q.serverName, nowMs()))
	if errors.Is(err, db.ErrNoRows) || db.IsUniqueViolation(err) {
		return nil, errNotClaimable
	}
	return job, err
}

// withShutdown returns a context that is cancelled with errStopping when Close interrupts jobs.
func (q *Queue) withShutdown(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	unregister := context.AfterFunc(q.shutdownCtx, func() { cancel(errStopping) })
	return ctx, func(cause error) {
		unregister()
		cancel(cause)
	}
}

// execute runs a claimed job, stores the outcome in the database and in job, and returns the handler's error.
func (q *Queue) execute(ctx context.Context, job *Job, mode executionMode) error {
	current := &execution{job: job}
	current.progress.Store(&Progress{})
	ctx, current.cancel = q.withShutdown(context.WithValue(ctx, executionKey{}, current))
	q.executions.Store(job.ID, current)
	defer q.executions.CompareAndDelete(job.ID, current)
	q.metrics.running.WithLabelValues(job.Kind).Inc()
	defer q.metrics.running.WithLabelValues(job.Kind).Dec()

	stopHeartbeats := q.startHeartbeats(ctx, current)
	startTime := time.Now()
	result, err := q.callHandler(ctx, job)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	current.cancel(nil)
	stopHeartbeats()

	ctx = context.WithoutCancel(ctx)
	job.Result, job.Progress = result, *current.progress.Load()
	job.setOutcome(err, mode)
	q.metrics.observeAttempt(job, time.Since(startTime))
	if err != nil {
		slog.WarnContext(ctx, "job attempt failed",
			"job", job.ID, "kind", job.Kind, "table", job.Table.String(), "state", job.State, "error", err)
	}
	if err := q.saveOutcome(ctx, current, errors.Is(err, errStopping)); err != nil {
		// The heartbeat will expire and the job will run again, which handlers allow.
		slog.WarnContext(ctx, "cannot save the outcome of a job", "job", job.ID, "error", err)
	}
	return err
}

func (q *Queue) callHandler(ctx context.Context, job *Job) (result []byte, err error) {
	defer fault.Recover(&err, fault.Internal, job.Kind+" job")
	kind, ok := q.lookupKind(job.Kind)
	if !ok { // transient, because a newer server may have the handler
		return nil, fault.New(fault.Unavailable, "this server has no handler for job kind %q", job.Kind)
	}
	jobCopy := *job
	value, err := kind.handler(ctx, &jobCopy)
	if err != nil {
		return nil, err
	}
	return json.Marshal(value)
}

// setOutcome sets the job's state and error from the error of an attempt.
func (j *Job) setOutcome(err error, mode executionMode) {
	j.Error, j.errorKind = "", fault.KindOf(err)
	isTransient := j.errorKind == fault.Unavailable || j.errorKind == fault.Busy || j.errorKind == fault.CommitConflict
	switch {
	case err == nil:
		j.State = Succeeded
	case errors.Is(err, ErrCancelled):
		j.State = Cancelled
	case errors.Is(err, errStopping), errors.Is(err, errSuperseded):
		j.State = Queued
	case mode == background && isTransient && j.Attempt < maxAttempts:
		j.State = Queued
	default:
		j.State = Failed
	}
	if err != nil {
		// The stack trace of a panic follows the first line, and is only logged.
		firstLine, _, _ := strings.Cut(err.Error(), "\n")
		j.Error = strings.ToValidUTF8(strings.ReplaceAll(firstLine, "\x00", ""), "?")
	}
	if j.State.IsFinal() {
		j.FinishedMs = nowMs()
	}
}

// saveOutcome writes the outcome of an attempt, or returns errSuperseded if the attempt is no longer current.
func (q *Queue) saveOutcome(ctx context.Context, current *execution, interrupted bool) error {
	job := current.job
	heartbeatMs := nowMs()
	if interrupted {
		heartbeatMs = 0 // already expired, so that another server takes the job without the usual timeout
	}
	return q.db.Atomic(ctx,
		db.SQL(`UPDATE jobs
			SET state = $3, progress = $4, result = $5, error = $6, error_kind = $7, finished_at = $8, seen_at = $9
			WHERE id = $1 AND attempt = $2 AND state = 'running'`,
			job.ID, job.Attempt, string(job.State), current.encodeProgress(), string(job.Result),
			job.Error, string(job.errorKind), job.FinishedMs, heartbeatMs).OrFail(errSuperseded),
		db.SQL(`UPDATE jobs SET state = 'cancelled', finished_at = $2, seen_at = $2
			WHERE id = $1 AND state = 'queued' AND cancel_requested`, job.ID, nowMs()))
}

// startHeartbeats sends heartbeats until stop is called. They continue after ctx
// is cancelled, because the handler may take time to return.
func (q *Queue) startHeartbeats(ctx context.Context, current *execution) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var sender sync.WaitGroup
	sender.Go(func() {
		periodic.Run(ctx, "jobs.heartbeat", q.heartbeatInterval, func(ctx context.Context) error {
			return q.sendHeartbeat(ctx, current)
		})
	})
	return func() {
		cancel()
		sender.Wait()
	}
}

// sendHeartbeat saves the time and the progress, and cancels the handler if the job was cancelled or requeued.
func (q *Queue) sendHeartbeat(ctx context.Context, current *execution) error {
	var cancelRequested bool
	err := q.db.QueryRow(ctx, `UPDATE jobs SET seen_at = $3, progress = $4
		WHERE id = $1 AND attempt = $2 AND state = 'running' RETURNING cancel_requested`,
		current.job.ID, current.job.Attempt, nowMs(), current.encodeProgress()).Scan(&cancelRequested)
	if errors.Is(err, db.ErrNoRows) {
		current.cancel(errSuperseded)
		return nil
	}
	if cancelRequested {
		current.cancel(ErrCancelled)
	}
	return err
}
