package jobs

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
)

// maxMissedHeartbeats is the number of heartbeat intervals after which a heartbeat expires.
const maxMissedHeartbeats = 15

// heartbeatCutoff returns the time before which a heartbeat has expired.
func (q *Queue) heartbeatCutoff() time.Time {
	return time.Now().Add(-maxMissedHeartbeats * q.heartbeatInterval)
}

// recoverJobs gives the jobs of crashed or disconnected servers back to the workers.
// River's own rescuer has no heartbeats: it waits for the whole jobTimeout.
func (q *Queue) recoverJobs(ctx context.Context) error {
	if err := q.requeueExpiredJobs(ctx); err != nil {
		return err
	}
	return q.releaseRiverJobs(ctx)
}

// requeueExpiredJobs ends the running attempts whose heartbeat has expired, which frees their exclusive locks.
func (q *Queue) requeueExpiredJobs(ctx context.Context) error {
	cutoffMs := q.heartbeatCutoff().UnixMilli()
	expired, err := q.queryJobs(ctx, "WHERE state = 'running' AND seen_at < $1", cutoffMs)
	if err != nil {
		return err
	}
	for _, job := range expired {
		state, finishedMs := Queued, int64(0)
		if job.CancelRequested {
			state, finishedMs = Cancelled, nowMs()
		} else if job.Attempt >= maxAttempts { // the job itself may be the cause of the crashes
			state, finishedMs = Failed, nowMs()
		}
		// The heartbeat of a requeued job stays expired, so that releaseRiverJobs selects it.
		rowCount, err := q.db.Exec(ctx, `UPDATE jobs
			SET state = $3, error = $4, error_kind = $5, finished_at = $6, seen_at = $6
			WHERE id = $1 AND state = 'running' AND seen_at < $2`,
			job.ID, cutoffMs, string(state), fmt.Sprintf("the heartbeat from server %s timed out", job.Server),
			string(fault.Unavailable), finishedMs)
		if err != nil {
			return err
		}
		if rowCount > 0 && state == Queued {
			slog.WarnContext(ctx, "requeued a job after a heartbeat timeout",
				"job", job.ID, "kind", job.Kind, "server", job.Server)
		}
	}
	return nil
}

// releaseRiverJobs makes running and pending River jobs available if their record has no
// recent heartbeat. This also covers a crash between River's fetch and claimJob, or between
// saveOutcome and River's completion. Releasing a job needlessly is safe, because of claimJob.
//
// It updates River's table directly, because Client.JobRetry ignores running jobs.
func (q *Queue) releaseRiverJobs(ctx context.Context) error {
	// Postgres parses this layout, and it sorts like the text that River stores in SQLite.
	const timestampLayout = "2006-01-02 15:04:05.000Z"
	cutoff := q.heartbeatCutoff()
	_, err := q.db.Exec(ctx, `UPDATE river_job SET state = 'available'
		WHERE kind = $1 AND (state = 'pending' OR (state = 'running' AND attempted_at < $2))
		AND NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.id = river_job.args ->> 'job' AND jobs.seen_at >= $3)`,
		jobArgs{}.Kind(), cutoff.UTC().Format(timestampLayout), cutoff.UnixMilli())
	return err
}

// importUnfinishedJobs inserts a River job for each unfinished record that has none.
// Such records come from the first release, and from move-database, which does not copy River's tables.
func (q *Queue) importUnfinishedJobs(ctx context.Context) error {
	unfinished, err := q.queryJobs(ctx, `WHERE state IN ('queued', 'running') AND id NOT IN (
		SELECT args ->> 'job' FROM river_job WHERE kind = $1 AND unique_key IS NOT NULL AND finalized_at IS NULL)
		ORDER BY id`, jobArgs{}.Kind())
	if err != nil {
		return err
	}
	for _, job := range unfinished {
		err := q.db.RunNativeTx(ctx, func(ctx context.Context, tx db.NativeTx) error {
			return q.insertRiverJob(ctx, tx, job, background)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
