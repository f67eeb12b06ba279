package metadata

import (
	"context"
	"log/slog"
	"time"
)

// keyedMutex serializes the commits of one server only. A slow commit would always conflict with another server's
// stream of fast commits. So a commit that conflicts repeatedly acquires the table's commit lock (the column
// turn_until), and no other commit succeeds until it has committed or the lock has expired. The lock only prevents
// starvation; correctness does not depend on it.

const (
	conflictsBeforeLock = 2
	// A lock lasts twice as long as the previous attempt, within these bounds. An expiry time beyond
	// maxCommitLockDuration comes from an incorrect clock, and is ignored.
	minCommitLockDuration  = 2 * time.Second
	maxCommitLockDuration  = 30 * time.Second
	commitLockPollInterval = 5 * time.Millisecond
)

// retryState describes the failed attempts of one commit.
type retryState struct {
	conflictCount       int
	lastAttemptDuration time.Duration
}

// acquireCommitLock waits for the commit lock of the step's table, once the commit has had conflictsBeforeLock
// conflicts. After twice maxCommitLockDuration it returns, and the attempt runs without the lock.
func (c *Catalog) acquireCommitLock(ctx context.Context, s *commitStep, retries *retryState) error {
	if retries.conflictCount < conflictsBeforeLock || s.previousUUID == "" {
		return nil
	}
	lockDuration := min(max(2*retries.lastAttemptDuration, minCommitLockDuration), maxCommitLockDuration)
	for start := time.Now(); time.Since(start) < 2*maxCommitLockDuration; {
		now := nowMS()
		expiresMS := now + lockDuration.Milliseconds()
		updatedRows, err := c.db.Exec(ctx, `UPDATE relations SET turn_until = $1
			WHERE uuid = $2 AND turn_until NOT BETWEEN $3 AND $4`,
			expiresMS, s.previousUUID, now, now+maxCommitLockDuration.Milliseconds())
		if updatedRows > 0 || err != nil { // a failed call may have acquired it; the attempt reports any outage
			s.lockExpiresMS = expiresMS
			return nil
		}
		if _, err := c.findPointerByUUID(ctx, s.previousUUID); err != nil {
			return nil // the attempt reports why the table cannot be loaded
		}
		select {
		case <-time.After(commitLockPollInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// releaseCommitLock releases the step's commit lock, unless a successful pointer swap already has.
func (c *Catalog) releaseCommitLock(ctx context.Context, s *commitStep) {
	if s.lockExpiresMS == 0 {
		return
	}
	_, err := c.db.Exec(context.WithoutCancel(ctx), `UPDATE relations SET turn_until = 0
		WHERE uuid = $1 AND turn_until = $2`, s.previousUUID, s.lockExpiresMS)
	if err != nil {
		slog.WarnContext(ctx, "cannot release the commit lock; commits wait until it expires",
			"table", s.id, "error", err)
	}
}
