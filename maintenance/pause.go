package maintenance

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/restcatalog/restcatalog/compaction"
	"github.com/restcatalog/restcatalog/internal/audit"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// wholeCatalog is the table_uuid of the row that holds the catalog-wide state.
const wholeCatalog = ""

// Status reports whether background work may run on a table. Times are epoch milliseconds, and are omitted when they do
// not apply.
type Status struct {
	Mode           string `json:"mode"`
	PausedUntilMS  int64  `json:"paused-until-ms,omitempty"`
	BackoffUntilMS int64  `json:"backoff-until-ms,omitempty"`
	BackoffReason  string `json:"backoff-reason,omitempty"`
	// WaitingFor describes the statement, branch or staged snapshot to which compaction yields.
	WaitingFor     string `json:"waiting-for,omitempty"`
	WaitingUntilMS int64  `json:"waiting-until-ms,omitempty"`
	LastRunMS      int64  `json:"last-run-ms,omitempty"`
}

// clearExpired clears the pause, backoff and wait whose deadlines have passed.
func (s *Status) clearExpired() {
	if s.PausedUntilMS <= nowMS() {
		s.PausedUntilMS = 0
	}
	if s.BackoffUntilMS <= nowMS() {
		s.BackoffUntilMS, s.BackoffReason = 0, ""
	}
	if s.WaitingUntilMS <= nowMS() {
		s.WaitingUntilMS, s.WaitingFor = 0, ""
	}
}

// isSuspended reports whether all background work on the table is stopped.
func (s *Status) isSuspended() bool {
	return s.Mode != modeAuto || s.PausedUntilMS > 0 || s.BackoffUntilMS > 0
}

// tableState is a table's stored maintenance state, excluding its health.
type tableState struct {
	Status
	assessedLocation         string
	createdMS, lastCleanupMS int64
	// blocksCompaction is true if the wait in Status covers every file, and not only a statement's.
	blocksCompaction bool
}

func (s *Service) loadTableState(ctx context.Context, table *metadata.Table) (tableState, error) {
	state := tableState{Mode: table.MaintenanceMode()}
	var catalogPausedMS int64
	err := s.db.QueryRow(ctx, `
		SELECT COALESCE(c.paused_until_ms, 0), COALESCE(m.paused_until_ms, 0),
			COALESCE(m.backoff_until_ms, 0), COALESCE(m.backoff_reason, ''),
			COALESCE(m.maintained_ms, 0), COALESCE(m.assessed_location, ''), COALESCE(m.swept_ms, 0), t.created_ms
		FROM relations t LEFT JOIN table_maintenance m ON m.table_uuid = t.uuid
			LEFT JOIN table_maintenance c ON c.table_uuid = $2
		WHERE t.uuid = $1`, table.UUID, wholeCatalog,
	).Scan(&catalogPausedMS, &state.PausedUntilMS, &state.BackoffUntilMS, &state.BackoffReason, &state.LastRunMS,
		&state.assessedLocation, &state.lastCleanupMS, &state.createdMS)
	if errors.Is(err, db.ErrNoRows) {
		// It is a join plan's table, or was just dropped.
		return tableState{Mode: modeOff, assessedLocation: table.MetadataLocation}, nil
	}
	if err == nil && state.Mode == modeAuto {
		err = s.findWait(ctx, table, &state)
	}
	state.PausedUntilMS = max(state.PausedUntilMS, catalogPausedMS)
	state.clearExpired()
	return state, err
}

// findWait records what compaction of the table is waiting for.
func (s *Service) findWait(ctx context.Context, table *metadata.Table, state *tableState) error {
	if description, untilMS := findPublishWait(table); untilMS > 0 {
		state.WaitingFor = description + " to be published"
		state.WaitingUntilMS = untilMS
		state.blocksCompaction = true
		return nil
	}
	pin, err := s.compactor.FindPin(ctx, table)
	if pin.Snapshot != nil {
		state.WaitingFor = fmt.Sprintf("an engine's statement on snapshot %d to commit", pin.Snapshot.ID)
		state.WaitingUntilMS, state.blocksCompaction = pin.UntilMS, pin.Snapshot.ID == table.CurrentSnapshot().ID
	}
	return err
}

// findPublishWait returns the branch or staged snapshot that blocks commits to main, or zero values.
func findPublishWait(table *metadata.Table) (description string, untilMS int64) {
	unpublished, maxWait := table.FindUnpublished(), table.CompactionMaxWait()
	untilMS = unpublished.ChangedMS + maxWait.Milliseconds()
	if unpublished.Description == "" || maxWait == 0 || untilMS <= nowMS() {
		return "", 0
	}
	return unpublished.Description, untilMS
}

var errSuspended = compaction.ErrSuspended

// AllowsBackgroundWork reports whether background work may run on the table now.
func (s *Service) AllowsBackgroundWork(ctx context.Context, table *metadata.Table) bool {
	return s.checkNotSuspended(ctx, table) == nil
}

// checkNotSuspended returns errSuspended unless background work may change the table.
func (s *Service) checkNotSuspended(ctx context.Context, table *metadata.Table) error {
	state, err := s.loadTableState(ctx, table)
	if err == nil && state.isSuspended() {
		return errSuspended
	}
	return err
}

// allowsConversion reports whether a conversion of the table's equality deletes could commit now.
func (s *Service) allowsConversion(ctx context.Context, table *metadata.Table) bool {
	return s.checkBackgroundCommit(ctx, table) == nil &&
		s.compactor.CheckPinAllowsConversion(ctx, table, compaction.Job{Background: true}) == nil
}

// checkBackgroundCommit is checkNotSuspended for background work that commits to main.
func (s *Service) checkBackgroundCommit(ctx context.Context, table *metadata.Table) error {
	if _, untilMS := findPublishWait(table); untilMS > 0 {
		return errSuspended
	}
	return s.checkNotSuspended(ctx, table)
}

// ensureRecord returns the statement that inserts a table's row if it is missing, so that an UPDATE can follow.
func ensureRecord(uuid string) db.Statement {
	return db.SQL(`INSERT INTO table_maintenance (table_uuid) VALUES ($1) ON CONFLICT DO NOTHING`, uuid)
}

// PauseResult is the result of Pause.
type PauseResult struct {
	// UntilMS is 0 after a resume.
	UntilMS int64 `json:"paused-until-ms"`
}

// Pause suspends background work for duration on a table or, with the zero id, on the whole catalog. A running job will
// not commit. A duration of 0 resumes, and also ends a table's backoff.
func (s *Service) Pause(ctx context.Context, id ident.Table, duration time.Duration) (PauseResult, error) {
	event := audit.Event{Action: "resume-maintenance", Namespace: id.Namespace, Name: id.Name, UUID: wholeCatalog}
	if id.Name != "" {
		table, err := s.loadWritableTable(ctx, id)
		if err != nil {
			return PauseResult{}, err
		}
		event.UUID = table.UUID
	}
	var paused PauseResult
	change := db.SQL(`UPDATE table_maintenance SET paused_until_ms = 0, backoff_until_ms = 0, backoffs = 0 WHERE table_uuid = $1`, event.UUID)
	if duration > 0 {
		paused.UntilMS = nowMS() + duration.Milliseconds()
		event.Action, event.Detail = "pause-maintenance", duration.String()
		change = db.SQL(`UPDATE table_maintenance SET paused_until_ms = $2 WHERE table_uuid = $1`, event.UUID,
			paused.UntilMS)
	}
	return paused, s.db.Atomic(ctx, ensureRecord(event.UUID), change, audit.Statement(ctx, event))
}

// The backoff doubles each time, and resets after maxBackoff without one.
const (
	minBackoff = 15 * time.Second
	maxBackoff = time.Hour
)

// backOff suspends background work on a table with exponential backoff, unless a backoff is in effect.
func (s *Service) backOff(ctx context.Context, uuid, reason string) {
	ctx, now := context.WithoutCancel(ctx), nowMS()
	err := s.db.Atomic(ctx, ensureRecord(uuid),
		db.SQL(`UPDATE table_maintenance SET backoffs = 0 WHERE table_uuid = $1 AND backoff_until_ms < $2`, uuid,
			now-maxBackoff.Milliseconds()),
		db.SQL(`
			UPDATE table_maintenance
			SET backoff_until_ms = CAST($2 AS BIGINT)
					+ CASE WHEN backoffs < 8 THEN CAST($3 AS BIGINT) << backoffs ELSE CAST($4 AS BIGINT) END,
				backoffs = backoffs + 1, backoff_reason = $5, rest_until_ms = 0
			WHERE table_uuid = $1 AND backoff_until_ms <= $2`, uuid, now, minBackoff.Milliseconds(), maxBackoff.Milliseconds(), reason))
	s.metrics.backoffs.Inc()
	slog.InfoContext(ctx, "background maintenance backs off", "table-uuid", uuid, "reason", reason, "error", err)
}

// noProgressCooldown is the minimum delay after a compaction that committed nothing.
const noProgressCooldown = time.Minute

// delayAfterNoProgress suspends a table that still appears due, since only a rewrite detects that its files are
// unreadable or cannot be improved. The delay does not double, because other files may soon need compaction.
func (s *Service) delayAfterNoProgress(ctx context.Context, uuid string, elapsed time.Duration) error {
	return s.db.Atomic(ctx, ensureRecord(uuid), db.SQL(
		`UPDATE table_maintenance SET backoff_until_ms = $2, backoff_reason = $3 WHERE table_uuid = $1 AND backoff_until_ms < $2`,
		uuid, nowMS()+max(noProgressCooldown, cooldownFactor*elapsed).Milliseconds(),
		"its last background job could not read or improve the files that it picked"))
}

// delayAfterConflict delays the next compaction by the duration of one that lost a commit conflict. It does not back
// off: on a table that engines keep changing, an exponential delay would soon stop compaction.
func (s *Service) delayAfterConflict(ctx context.Context, uuid string, elapsed time.Duration) error {
	_, err := s.db.Exec(ctx, `UPDATE table_maintenance SET rest_until_ms = $2 WHERE table_uuid = $1`, uuid,
		nowMS()+elapsed.Milliseconds())
	return err
}

// HandleCommitConflict takes the outcome of an engine's commit, and backs off if it lost a race to a recent compaction.
func (s *Service) HandleCommitConflict(ctx context.Context, commitErr error) {
	conflict, isConflict := errors.AsType[*metadata.ConflictError](commitErr)
	if !isConflict {
		return
	}
	current := conflict.Current
	head := current.CurrentSnapshot()
	if head == nil || head.Summary[tablemeta.OriginKey] != tablemeta.OriginCompaction ||
		nowMS()-head.TimestampMS > maxBackoff.Milliseconds() {
		return
	}
	// A writer that loses to a conversion retries, and a backoff would let its equality deletes accumulate.
	if head.Summary[snapshot.ConvertedDeletesKey] == "" && s.AllowsBackgroundWork(ctx, current) {
		s.backOff(ctx, current.UUID, "a compaction made an engine's commit fail with 409")
	}
}

// formatUserError returns the message of err for API responses. An internal error is logged, and its message hidden.
func formatUserError(ctx context.Context, err error) string {
	if fault.KindOf(err) != fault.Internal {
		return err.Error()
	}
	slog.ErrorContext(ctx, "maintenance failed", "error", err)
	return "internal error; see the server's log"
}
