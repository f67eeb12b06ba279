package lease

// An engine that validates conflicts itself fails a row-level statement if a file that it read is compacted, or the
// history since its scan is truncated, before it commits. A statement lease pins the scanned snapshot to prevent both.
// The engine is unaware of the lease, so it is never renewed: it ends with the statement's commit, or after a timeout.

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/restcatalog/restcatalog/internal/db"
)

// statementIDFormat holds a hash of the table and the engine's application, the snapshot id, and the series' start.
const (
	statementPrefix   = "statement-"
	statementIDFormat = statementPrefix + "%x-%d-%d"
)

// compactionWindow is how long compaction may run without yielding after a series of statements has reached its time
// limit.
const compactionWindow = time.Minute

// Statement is the lease of an engine's running row-level statement.
type Statement struct {
	SnapshotID int64
	// UntilMS is when compaction stops yielding to the statement.
	UntilMS int64

	id    string
	owner uint64
	// seriesStartMS is when the table last had no statement lease.
	seriesStartMS int64
}

func hashOwner(tableUUID, application string) uint64 {
	hash := sha256.Sum256([]byte(tableUUID + application))
	return binary.BigEndian.Uint64(hash[:])
}

// listStatements returns a table's unexpired statement leases, newest first.
func (m *Manager) listStatements(
	ctx context.Context, tableUUID string, timeout time.Duration,
) (statements []Statement, err error) {
	err = db.Each(ctx, m.db, func(row db.Row) error {
		var s Statement
		if err := row.Scan(&s.id, &s.UntilMS); err != nil {
			return err
		}
		if _, err := fmt.Sscanf(s.id, statementIDFormat, &s.owner, &s.SnapshotID, &s.seriesStartMS); err != nil {
			return fmt.Errorf("malformed statement lease id %q: %w", s.id, err)
		}
		s.UntilMS = min(s.UntilMS, getSeriesEnd(s.seriesStartMS, timeout))
		statements = append(statements, s)
		return nil
	}, `SELECT id, expires_ms FROM leases WHERE table_uuid = $1 AND id LIKE $2 AND expires_ms > $3
		ORDER BY expires_ms DESC`,
		tableUUID, statementPrefix+"%", time.Now().UnixMilli())
	return statements, err
}

// getSeriesEnd bounds how long overlapping statements can keep files from being compacted.
func getSeriesEnd(startMS int64, timeout time.Duration) int64 {
	return startMS + 2*timeout.Milliseconds()
}

// ListStatements returns the statements on a table to which compaction must yield now.
func (m *Manager) ListStatements(ctx context.Context, tableUUID string, timeout time.Duration) ([]Statement, error) {
	statements, err := m.listStatements(ctx, tableUUID, timeout)
	nowMS := time.Now().UnixMilli()
	return slices.DeleteFunc(statements, func(s Statement) bool { return s.UntilMS <= nowMS }), err
}

// BeginStatement pins the snapshot that a statement scans, for at most timeout. application is "" if it is unknown.
// Calls for the same application and snapshot make one lease.
func (m *Manager) BeginStatement(
	ctx context.Context, tableUUID, application string, snapshotID int64, timeout time.Duration,
) error {
	statements, err := m.listStatements(ctx, tableUUID, timeout)
	if err != nil {
		return err
	}
	nowMS, owner := time.Now().UnixMilli(), hashOwner(tableUUID, application)
	seriesStartMS := nowMS
	for _, s := range statements {
		seriesStartMS = min(seriesStartMS, s.seriesStartMS)
	}
	expiresMS := min(nowMS+timeout.Milliseconds(), getSeriesEnd(seriesStartMS, timeout)+compactionWindow.Milliseconds())
	_, err = m.db.Exec(ctx, `
		INSERT INTO leases (id, table_uuid, snapshot_id, expires_ms) VALUES ($1, $2, $3, $4)
		ON CONFLICT (id) DO UPDATE SET expires_ms = excluded.expires_ms`,
		fmt.Sprintf(statementIDFormat, owner, snapshotID, seriesStartMS), tableUUID, snapshotID, expiresMS)
	return err
}

// EndStatement releases a lease of the application or, if it has none, one of an unknown application. A commit does not
// identify its scan, so the newest lease is released: an older one also pins the history that a newer one needs.
func (m *Manager) EndStatement(ctx context.Context, tableUUID, application string) error {
	statements, err := m.listStatements(ctx, tableUUID, 0)
	if err != nil {
		return err
	}
	for _, owner := range []uint64{hashOwner(tableUUID, application), hashOwner(tableUUID, "")} {
		if index := slices.IndexFunc(statements, func(s Statement) bool { return s.owner == owner }); index >= 0 {
			// Scans that begin at the same moment may each have started a series.
			_, err := m.db.Exec(ctx, `DELETE FROM leases WHERE table_uuid = $1 AND snapshot_id = $2 AND id LIKE $3`,
				tableUUID, statements[index].SnapshotID, fmt.Sprintf("%s%x-%%", statementPrefix, owner))
			return err
		}
	}
	return nil
}
