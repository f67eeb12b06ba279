package maintenance

// Equality deletes are converted by a separate job kind, in the pool for short jobs and on a separate schedule, so that
// a conversion never waits for a compaction or an assessment.

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/restcatalog/restcatalog/compaction"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/metadata"
)

const conversionKind = "convert-deletes"

const (
	// maxConversionDelay caps the delays that keep checks and conversions to a fraction of a core.
	maxConversionDelay = 15 * time.Second
	// conversionRetryDelay follows a job or check that failed and converted nothing.
	conversionRetryDelay = 30 * time.Second
)

func (s *Service) registerConversions() {
	s.Jobs.Register(conversionKind, jobs.Short, s.runConversion)
	var nextSearchMS atomic.Int64
	s.Jobs.Schedule(conversionKind, s.Interval, func(ctx context.Context) error {
		if nowMS() < nextSearchMS.Load() {
			return nil
		}
		searchTime, err := s.queueConversions(ctx)
		cooldown := min(searchCooldownFactor*(searchTime-searchThrottleThreshold), maxConversionDelay)
		nextSearchMS.Store(nowMS() + cooldown.Milliseconds())
		return err
	})
}

// queueConversions checks the tables that have changed for equality deletes. It returns the duration of the search for
// those tables.
func (s *Service) queueConversions(ctx context.Context) (time.Duration, error) {
	started := time.Now()
	// Tables that were never checked come last: after an upgrade they are the whole catalog.
	uuids, err := db.Column[string](ctx, s.db, `
		SELECT t.uuid FROM `+liveTables+` t LEFT JOIN table_maintenance m ON m.table_uuid = t.uuid
		WHERE m.table_uuid IS NULL OR (m.conversion_checked_location <> t.metadata_location AND m.conversion_check_ms <= $1)
		ORDER BY COALESCE(m.conversion_check_ms, 0) = 0, m.conversion_check_ms LIMIT $2`, nowMS(), maxAssessedTables)
	searchTime := time.Since(started)
	for _, uuid := range uuids {
		if err != nil || time.Since(started) > searchTime+max(s.Interval/2, time.Second) {
			break
		}
		err = s.checkConversion(ctx, uuid)
	}
	return searchTime, err
}

// checkConversion queues a table's conversion if it needs one, and records when to check it again.
func (s *Service) checkConversion(ctx context.Context, uuid string) error {
	started, checkedLocation := time.Now(), ""
	table, err := s.catalog.LoadTableByUUID(ctx, uuid)
	isDue := false
	if err == nil && table.MaintenanceMode() == modeAuto {
		isDue, err = s.compactor.HasEqualityDeletes(ctx, table)
	}
	delay := min(cooldownFactor*time.Since(started), maxConversionDelay)
	switch {
	case ctx.Err() != nil || isTableDropped(err):
		return ctx.Err()
	case err != nil:
		// its health reports why
		slog.DebugContext(ctx, "cannot check a table for equality deletes", "table-uuid", uuid, "error", err)
		delay = conversionRetryDelay
	case !isDue:
		checkedLocation = table.MetadataLocation
	case s.allowsConversion(ctx, table):
		if _, err := s.Jobs.Enqueue(ctx, buildConversionRequest(table)); err != nil {
			return err
		}
		delay = maxConversionDelay // unless the job ends sooner
	}
	return s.db.Atomic(ctx, ensureRecord(uuid), db.SQL(`
		UPDATE table_maintenance SET conversion_checked_location = $2, conversion_check_ms = $3
		WHERE table_uuid = $1 AND conversion_check_ms <= $4`,
		uuid, checkedLocation, nowMS()+delay.Milliseconds(), started.UnixMilli()))
}

func buildConversionRequest(table *metadata.Table) jobs.Request {
	return jobs.Request{
		Kind: conversionKind, DedupKey: table.UUID, ExclusiveKey: conversionKind + " " + table.UUID,
		Table: table.Ident, TableUUID: table.UUID,
	}
}

// ConversionResult is the result of a background conversion of equality deletes.
type ConversionResult struct {
	Skipped            string `json:"skipped,omitempty"`
	Commits            int    `json:"commits"`
	RemovedDeleteFiles int    `json:"removed-delete-files"`
}

func (s *Service) runConversion(ctx context.Context, job *jobs.Job) (any, error) {
	started := time.Now()
	var totals compaction.Totals
	table, err := s.catalog.LoadTableByUUID(ctx, job.TableUUID)
	if err == nil {
		err = s.checkNotSuspended(ctx, table)
	}
	if err == nil {
		totals, err = s.compactor.ConvertEqualityDeletes(ctx, table, compaction.Job{ID: job.ID, Background: true})
	}
	result := ConversionResult{Commits: totals.Commits, RemovedDeleteFiles: totals.RemovedDeleteFiles}
	delay := min(time.Since(started), maxConversionDelay)
	switch {
	case isTableDropped(err):
		return ConversionResult{Skipped: "the table was dropped"}, nil
	case errors.Is(err, errSuspended):
		result.Skipped, err = err.Error(), nil
	case err != nil && totals.Commits == 0 && !fault.Is(err, fault.Conflict):
		delay = max(conversionRetryDelay, cooldownFactor*delay)
	}
	_, saveErr := s.db.Exec(context.WithoutCancel(ctx),
		`UPDATE table_maintenance SET conversion_check_ms = $2 WHERE table_uuid = $1`, job.TableUUID,
		nowMS()+delay.Milliseconds()+1)
	return result, errors.Join(err, saveErr)
}
