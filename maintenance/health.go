package maintenance

import (
	"context"
	"encoding/json"
	"log/slog"
	"math"
	"time"

	"github.com/restcatalog/restcatalog/compaction"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/maintenance/retention"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning/advisor"
)

// Health describes a table as it is, without flushing it.
type Health struct {
	Table ident.Table `json:"table"`
	UUID  string      `json:"uuid"`
	// Layout's Rows includes InlinedRows.
	compaction.Layout
	InlinedRows  int64  `json:"inlined-rows"`
	Snapshots    int    `json:"snapshots"`
	SortOrder    string `json:"sort-order"`
	LastCommitMS int64  `json:"last-commit-ms"`
	// RetentionSet is true if snapshots expire automatically. The next two fields are what an expire call would remove
	// now.
	RetentionSet       bool  `json:"retention-set"`
	ExpirableSnapshots int   `json:"expirable-snapshots"`
	ExpirableBytes     int64 `json:"expirable-bytes"`
	// HistoryBytes is the size of the data that only past snapshots reference.
	HistoryBytes int64 `json:"history-bytes"`
	// MetadataBytes is the size of the metadata file, uncompressed, which every load and commit processes.
	MetadataBytes int64 `json:"metadata-bytes"`
	// Warnings list the settings that the table needs.
	Warnings []string `json:"warnings,omitempty"`
	// StorageBytes is the size of every file under the table's location, at its last listing.
	StorageBytes int64 `json:"storage-bytes"`
	// Score ranks tables by their need for maintenance; 0 is best.
	Score       int64  `json:"score"`
	Maintenance Status `json:"maintenance"`
	// In a listing, Stale is true if the table has changed since its assessment, and Error is why the assessment
	// failed.
	Stale bool   `json:"stale,omitempty"`
	Error string `json:"error,omitempty"`
}

// unreadableScore puts a table that cannot be measured before all others.
const unreadableScore = 1_000_000_000

func computeScore(l compaction.Layout) int64 {
	score := 10*max(l.Depth-1, 0) + 2*l.DeleteFiles + l.SmallFiles + l.UnsortedFiles + l.Manifests/20
	return min(int64(score), unreadableScore-1)
}

func (h *Health) addInlined(rows int64) { h.Rows, h.InlinedRows = h.Rows+rows, rows }

// assessment is a table's health and the background work that is due.
type assessment struct {
	Health
	needsCompaction, needsCleanup bool
	// recheckMS is the earliest time at which work may become due without a commit.
	recheckMS int64
	duration  time.Duration
}

// TableReport is a table's health, with advice on its filters.
type TableReport struct {
	Health
	Advice *advisor.Summary `json:"advice,omitempty"`
}

// DescribeTable measures a table, without flushing it.
func (s *Service) DescribeTable(ctx context.Context, id ident.Table) (report TableReport, err error) {
	table, err := s.catalog.LoadTable(ctx, id)
	if err != nil {
		return report, err
	}
	if report.Health, err = s.GetHealth(ctx, table); err != nil {
		return report, err
	}
	report.Advice, err = s.Advisor.Summary(ctx, table)
	return report, err
}

// GetHealth measures a table.
func (s *Service) GetHealth(ctx context.Context, table *metadata.Table) (Health, error) {
	state, err := s.loadTableState(ctx, table)
	if err != nil {
		return Health{}, err
	}
	a, err := s.assessTable(ctx, table, state)
	if err != nil {
		return Health{}, err
	}
	if state.assessedLocation != table.MetadataLocation {
		a.recheckMS = 0 // so that the next pass still sees the table as changed
		isExported := table.GetBoolProperty(tablemeta.PropMetrics, false)
		if err := s.saveAssessment(ctx, table.MetadataLocation, a, isExported); err != nil {
			slog.WarnContext(ctx, "cannot save a table's health", "error", err)
		}
	}
	a.addInlined(table.Inlined.Rows)
	a.StorageBytes, err = s.getStorageBytes(ctx, table)
	return a.Health, err
}

const cleanupInterval = 24 * time.Hour

func (s *Service) assessTable(ctx context.Context, table *metadata.Table, state tableState) (assessment, error) {
	start := time.Now()
	layout, err := s.compactor.Describe(ctx, table)
	if err != nil {
		return assessment{}, err
	}
	a := assessment{
		Table: table.Ident, UUID: table.UUID, Layout: layout, Snapshots: len(table.Snapshots),
		LastCommitMS: table.LastUpdatedMS, Score: computeScore(layout), Maintenance: state.Status,
		recheckMS: math.MaxInt64,
	}
	if order, err := table.Order(); err == nil {
		a.SortOrder = order.String()
	}
	// hasElapsed reports whether the duration after has passed since ms, and otherwise schedules a recheck for then.
	hasElapsed := func(ms int64, after time.Duration) bool {
		ms += after.Milliseconds()
		if ms > start.UnixMilli() {
			a.recheckMS = min(a.recheckMS, ms)
		}
		return ms <= start.UnixMilli()
	}
	a.needsCompaction = layout.Due ||
		(layout.DueWhenIdle && hasElapsed(table.CurrentSnapshot().TimestampMS, compaction.IdleThreshold))
	if state.WaitingUntilMS > 0 && !hasElapsed(state.WaitingUntilMS, 0) && state.blocksCompaction {
		a.needsCompaction = false
	}

	a.describeHistory(table, s.ExpireAfter, start)
	if retention.IsGCEnabled(table.Metadata) {
		logIsFull := len(table.MetadataLog) >= table.Properties.GetInt(tablemeta.PropPreviousVersionsMax, 100)
		a.needsCleanup = len(table.MetadataLog) > 0 &&
			(logIsFull || hasElapsed(state.createdMS, retention.DefaultAge)) &&
			hasElapsed(state.lastCleanupMS, cleanupInterval)
	}
	if state.Mode != modeAuto {
		a.needsCompaction, a.needsCleanup = false, false
	}
	a.duration = time.Since(start)
	return a, nil
}

// cooldownFactor limits the assessment of a continuously changing table to 1/20 of a core.
const cooldownFactor = 20

func (s *Service) saveAssessment(ctx context.Context, location string, a assessment, exported bool) error {
	health, err := json.Marshal(a.Health)
	if err != nil {
		return err
	}
	boolToInt := map[bool]int64{true: 1}
	return s.db.Atomic(ctx, ensureRecord(a.UUID), db.SQL(`
		UPDATE table_maintenance SET assessed_location = $2, health = $3, score = $4, exported = $5, recheck_ms = $6,
			rest_until_ms = $7, due = $8
		WHERE table_uuid = $1`,
		a.UUID, location, string(health), a.Score, boolToInt[exported], a.recheckMS,
		nowMS()+cooldownFactor*a.duration.Milliseconds(), boolToInt[a.needsCompaction || a.needsCleanup]))
}

// unreadableRecheckDelay is the retry delay after a failed assessment.
const unreadableRecheckDelay = 5 * time.Minute

// reassessTable measures a table and saves the result, which may be that it cannot be read.
func (s *Service) reassessTable(ctx context.Context, uuid, location string) error {
	var a assessment
	var state tableState
	table, err := s.catalog.LoadTableByUUID(ctx, uuid)
	if err == nil {
		state, err = s.loadTableState(ctx, table)
	}
	// Expiry needs only the metadata file, so it is queued even if the manifests cannot be read.
	expiryRecheckMS := int64(math.MaxInt64)
	if err == nil {
		expiryRecheckMS, err = s.queueExpiryIfDue(ctx, table, state)
	}
	if err == nil {
		a, err = s.assessTable(ctx, table, state)
		a.recheckMS = min(a.recheckMS, expiryRecheckMS)
	}
	switch {
	case err == nil:
		if s.AllowsBackgroundWork(ctx, table) {
			if err := s.queueIndexing(ctx, table); err != nil {
				return err
			}
		}
		return s.saveAssessment(ctx, table.MetadataLocation, a, table.GetBoolProperty(tablemeta.PropMetrics, false))
	case ctx.Err() != nil || isTableDropped(err):
		return ctx.Err()
	}
	a = assessment{
		UUID: uuid, Score: unreadableScore, Error: formatUserError(ctx, err),
		recheckMS: min(nowMS()+unreadableRecheckDelay.Milliseconds(), expiryRecheckMS),
	}
	return s.saveAssessment(ctx, location, a, false)
}

// recordCompletion records that maintenance has run on a table. The work is done, so a failure here is only logged.
func (s *Service) recordCompletion(ctx context.Context, uuid string) {
	err := s.db.Atomic(ctx, ensureRecord(uuid), db.SQL(
		`UPDATE table_maintenance SET maintained_ms = $2, due = 0, recheck_ms = 0, rest_until_ms = 0 WHERE table_uuid = $1`,
		uuid, nowMS()))
	if err != nil {
		slog.WarnContext(ctx, "cannot record the completion of maintenance", "table-uuid", uuid, "error", err)
	}
}
