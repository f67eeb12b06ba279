package maintenance

import (
	"context"
	"errors"
	"time"

	"github.com/restcatalog/restcatalog/compaction"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/maintenance/retention"
	"github.com/restcatalog/restcatalog/metadata"
)

const backgroundKind = "maintain"

const (
	// maxQueuedJobs keeps the queue short, so that a table with a high score does not wait behind many with lower
	// scores.
	maxQueuedJobs = 32
	// maxAssessedTables bounds the tables that one refresh assesses.
	maxAssessedTables = 2000
	// queuedJobCooldown delays a table's next assessment after its job is queued, unless the job finishes sooner.
	queuedJobCooldown = time.Minute
	// The search for changed tables scans all tables. The next search is delayed by searchCooldownFactor times its
	// duration above searchThrottleThreshold, which bounds the database load of a very large catalog.
	searchThrottleThreshold = 100 * time.Millisecond
	searchCooldownFactor    = 20
)

// RunPass assesses the tables that have changed, and queues jobs for those that need one, highest score first.
func (s *Service) RunPass(ctx context.Context) error {
	includeAll := func(ident.Table) bool { return true }
	searchDuration, err := s.refreshAssessments(ctx, max(s.Interval, time.Second), nowMS(), includeAll)
	if err != nil {
		return err
	}
	s.nextSearchMS.Store(nowMS() + searchCooldownFactor*(searchDuration-searchThrottleThreshold).Milliseconds())
	return s.enqueueDueTables(ctx)
}

// runScheduledPass is Pass, but skips the search during its cooldown.
func (s *Service) runScheduledPass(ctx context.Context) error {
	if nowMS() < s.nextSearchMS.Load() {
		return s.enqueueDueTables(ctx)
	}
	return s.RunPass(ctx)
}

func (s *Service) enqueueDueTables(ctx context.Context) error {
	var due []metadata.Entry
	err := db.Each(ctx, s.db, func(row db.Row) error {
		entry, err := scanEntry(row)
		due = append(due, entry)
		return err
	}, `SELECT `+entryColumns+` FROM table_maintenance m JOIN `+liveTables+` t ON t.uuid = m.table_uuid
		WHERE m.due = 1 AND m.paused_until_ms <= $1 AND m.backoff_until_ms <= $1
			AND NOT EXISTS (SELECT 1 FROM table_maintenance WHERE table_uuid = $2 AND paused_until_ms > $1)
		ORDER BY m.score DESC, m.maintained_ms LIMIT $3`, nowMS(), wholeCatalog, maxQueuedJobs)
	if err != nil || len(due) == 0 {
		return err
	}
	queued, err := s.Jobs.List(ctx, jobs.Filter{Kind: backgroundKind, State: jobs.Queued, Limit: maxQueuedJobs})
	if err != nil {
		return err
	}
	for _, entry := range due[:min(len(due), maxQueuedJobs-len(queued))] {
		if _, err := s.db.Exec(ctx,
			`UPDATE table_maintenance SET due = 0, recheck_ms = 0, rest_until_ms = $2 WHERE table_uuid = $1`,
			entry.UUID, nowMS()+queuedJobCooldown.Milliseconds()); err != nil {
			return err
		}
		request := jobs.Request{
			Kind: backgroundKind, DedupKey: entry.UUID, ExclusiveKey: entry.UUID, Table: entry.Ident, TableUUID: entry.UUID,
		}
		if _, err := s.Jobs.Enqueue(ctx, request); err != nil {
			return err
		}
	}
	return nil
}

// refreshAssessments assesses, for about timeout, the tables that includeTable accepts, whose assessment is stale and
// whose cooldown ends by cooldownCutoffMS. It returns the duration of the search for them.
func (s *Service) refreshAssessments(
	ctx context.Context, timeout time.Duration, cooldownCutoffMS int64, includeTable func(ident.Table) bool,
) (time.Duration, error) {
	start := time.Now()
	var stale []metadata.Entry
	err := db.Each(ctx, s.db, func(row db.Row) error {
		entry, err := scanEntry(row)
		if len(stale) < maxAssessedTables && includeTable(entry.Ident) {
			stale = append(stale, entry)
		}
		return err
	}, `SELECT `+entryColumns+` FROM `+liveTables+` t LEFT JOIN table_maintenance m ON m.table_uuid = t.uuid
		WHERE m.table_uuid IS NULL OR m.rest_until_ms <= $2 AND (m.assessed_location <> t.metadata_location OR m.recheck_ms <= $1)
		ORDER BY COALESCE(m.rest_until_ms, 0)`, nowMS(), cooldownCutoffMS)
	searchDuration := time.Since(start)
	for _, entry := range stale {
		if err != nil || time.Since(start) > searchDuration+max(timeout, searchDuration) {
			break
		}
		err = s.reassessTable(ctx, entry.UUID, entry.MetadataLocation)
	}
	return searchDuration, err
}

// BackgroundResult is the result of one background job. A step that was not needed is omitted.
type BackgroundResult struct {
	Skipped    string             `json:"skipped,omitempty"`
	Compaction *compaction.Result `json:"compaction,omitempty"`
	Cleanup    *retention.Cleanup `json:"cleanup,omitempty"`
}

func isTableDropped(err error) bool { return fault.Is(err, fault.NoSuchTable) }

func (s *Service) runBackground(ctx context.Context, job *jobs.Job) (any, error) {
	start := time.Now()
	result, err := s.maintainTable(ctx, job)
	switch {
	case err == nil:
		if c := result.Compaction; c != nil && c.Commits == 0 && (len(c.Groups) > 0 || c.SkippedFiles > 0) {
			err = s.delayAfterNoProgress(ctx, job.TableUUID, time.Since(start))
		}
		s.recordCompletion(ctx, job.TableUUID)
	case isTableDropped(err):
		return BackgroundResult{Skipped: "the table was dropped"}, nil
	case errors.Is(err, errSuspended):
		result.Skipped = err.Error()
		_, err = s.db.Exec(ctx, `UPDATE table_maintenance SET rest_until_ms = 0 WHERE table_uuid = $1`, job.TableUUID)
	case fault.Is(err, fault.Conflict):
		result.Skipped, err = err.Error(), s.delayAfterConflict(ctx, job.TableUUID, time.Since(start))
	case errors.Is(context.Cause(ctx), jobs.ErrCancelled):
		s.backOff(ctx, job.TableUUID, "its last background job was cancelled")
	case ctx.Err() == nil:
		s.backOff(ctx, job.TableUUID, "its last background job failed: "+formatUserError(ctx, err))
	}
	return result, err
}

func (s *Service) maintainTable(ctx context.Context, job *jobs.Job) (result BackgroundResult, err error) {
	table, err := s.catalog.LoadTableByUUID(ctx, job.TableUUID)
	if err != nil {
		return result, err
	}
	if err := s.checkNotSuspended(ctx, table); err != nil {
		return result, err
	}
	state, err := s.loadTableState(ctx, table)
	if err != nil {
		return result, err
	}
	a, err := s.assessTable(ctx, table, state)
	if err == nil && a.needsCompaction {
		result.Compaction = new(compaction.Result)
		*result.Compaction, err = s.compact(ctx, table, compaction.Options{ID: job.ID, Background: true})
	}
	if err == nil && a.needsCleanup {
		result.Cleanup = new(retention.Cleanup)
		*result.Cleanup, err = s.runBackgroundCleanup(ctx, table, a.RetentionSet, state.createdMS)
	}
	return result, err
}

// runBackgroundCleanup deletes orphan files. Unless the table has a retention setting, it deletes only files that this
// catalog wrote.
func (s *Service) runBackgroundCleanup(
	ctx context.Context, table *metadata.Table, hasRetention bool, createdMS int64,
) (retention.Cleanup, error) {
	var ownFilesSince *time.Time
	if !hasRetention {
		ownFilesSince = &time.Time{}
		// Only a directory that the server created for the table is certain to contain no other table's metadata.
		if table.Registered || !s.catalog.HasDefaultLocation(table) {
			ownFilesSince = new(time.UnixMilli(createdMS))
		}
	}
	result, err := s.cleanup(ctx, table, Call{}, ownFilesSince)
	if err == nil {
		_, err = s.db.Exec(ctx, `UPDATE table_maintenance SET swept_ms = $2 WHERE table_uuid = $1`, table.UUID, nowMS())
	}
	return result, err
}

// deleteDroppedRecords deletes the maintenance state of dropped tables.
func (s *Service) deleteDroppedRecords(ctx context.Context) error {
	droppedUUIDs, err := db.Column[string](ctx, s.db, `
		SELECT table_uuid FROM table_maintenance m
		WHERE table_uuid <> $1 AND NOT EXISTS (SELECT 1 FROM `+liveTables+` t WHERE t.uuid = m.table_uuid)`, wholeCatalog)
	for _, uuid := range droppedUUIDs {
		if err == nil {
			err = s.db.Atomic(ctx, compaction.DeleteKeyCache(uuid),
				db.SQL(`DELETE FROM table_maintenance WHERE table_uuid = $1`, uuid))
		}
	}
	return err
}
