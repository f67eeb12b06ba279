package jobs

import (
	"context"
	"errors"
	"time"

	"github.com/restcatalog/restcatalog/internal/db"
)

// Enqueue queues a job for any server that executes background jobs.
func (q *Queue) Enqueue(ctx context.Context, request Request) (*Job, error) {
	for {
		if request.DedupKey != "" {
			duplicates, err := q.queryJobs(ctx,
				"WHERE state = 'queued' AND kind = $1 AND dedup_key = $2", request.Kind, request.DedupKey)
			if err != nil {
				return nil, err
			}
			if len(duplicates) > 0 {
				return duplicates[0], nil
			}
		}
		job, err := q.insertJob(ctx, request, "", background)
		if !errors.Is(err, db.ErrNoRows) {
			return job, err
		}
		// A concurrent call inserted the same key.
	}
}

// Run executes a job on this server, even without Start, and returns the finished
// job and the handler's error. The handler's context has the values of ctx. If ctx
// is cancelled, Run returns and the job continues. Request.Key is ignored.
func (q *Queue) Run(ctx context.Context, request Request) (*Job, error) {
	if !q.tryAddActive() {
		return nil, errStopping
	}
	request.DedupKey = ""
	job, err := q.insertJob(ctx, request, "", inline)
	if err != nil {
		q.active.Done()
		return nil, err
	}
	var finished *Job
	done := make(chan error, 1)
	go func() {
		defer q.active.Done()
		var err error
		finished, err = q.runInline(context.WithoutCancel(ctx), job.ID)
		done <- err
	}()
	select {
	case err := <-done:
		return finished, err
	case <-ctx.Done():
		return job, ctx.Err()
	}
}

// runInline returns job id once it has finished. It executes the job in this
// goroutine, unless another server claims it first.
func (q *Queue) runInline(ctx context.Context, id string) (job *Job, err error) {
	ctx, cancel := q.withShutdown(ctx)
	defer cancel(nil)
	err = pollUntil(ctx, func() (bool, error) {
		job, err = q.claimJob(ctx, id)
		if err == nil {
			err = q.execute(ctx, job, inline)
			if errors.Is(err, errSuperseded) {
				return false, nil
			}
			return true, err
		}
		if !errors.Is(err, errNotClaimable) {
			return false, err
		}
		// The server that runs this job, or holds its lock, may have crashed,
		// and no server is guaranteed to run the recovery loop.
		if err := q.requeueExpiredJobs(ctx); err != nil {
			return false, err
		}
		job, err = q.Get(ctx, id)
		if err != nil {
			return false, err
		}
		return job.State.IsFinal(), job.Err()
	})
	return job, err
}

// pollUntil calls isDone, with exponential backoff, until it returns true or an error.
func pollUntil(ctx context.Context, isDone func() (bool, error)) error {
	const minDelay, maxDelay = 5 * time.Millisecond, 250 * time.Millisecond
	for delay := minDelay; ; delay = min(2*delay, maxDelay) {
		done, err := isDone()
		if done || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(delay):
		}
	}
}
