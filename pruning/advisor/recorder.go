// Package advisor records which columns each table is filtered on, and suggests a layout that would let those filters
// skip more files.
//
// It stores only counts per column, never a filter's values. Counts accumulate in memory and are written to the
// database by Flush, so a crash loses the most recent ones. A Recorder is safe for concurrent use.
package advisor

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/metadata"
)

const (
	retentionWeeks    = 4
	maxColumnsPerScan = 16
	maxPendingColumns = 10_000 // columns, over all tables; more are not counted until the next flush
	flushBatchSize    = 200
)

type columnKey struct {
	table   string
	fieldID int
}

type scanCounts struct{ scans, equality, kept, skipped int64 }

func (u scanCounts) add(other scanCounts) scanCounts {
	return scanCounts{
		u.scans + other.scans, u.equality + other.equality, u.kept + other.kept, u.skipped + other.skipped,
	}
}

// Recorder accumulates per-column scan counts.
type Recorder struct {
	db *db.DB

	mu      sync.Mutex
	pending map[columnKey]scanCounts
}

// New returns a recorder.
func New(database *db.DB) *Recorder {
	return &Recorder{db: database, pending: map[columnKey]scanCounts{}}
}

// PlanResult describes one page of a plan that this server computed.
type PlanResult struct {
	Filter                  *filter.Expr
	KeptFiles, SkippedFiles int64
	// IsFirstPage is false for a page that continues a scan, which adds to its file counts only.
	IsFirstPage bool
}

// ObservePlan records one page of a plan of the table with the given UUID.
func (r *Recorder) ObservePlan(tableUUID string, result PlanResult) {
	counts := scanCounts{kept: result.KeptFiles, skipped: result.SkippedFiles}
	if result.IsFirstPage {
		counts.scans = 1
	}
	r.record(tableUUID, result.Filter, counts)
}

type scanReport struct {
	SnapshotID int64           `json:"snapshot-id"`
	SchemaID   int             `json:"schema-id"`
	Filter     json.RawMessage `json:"filter"`
	Metrics    map[string]struct {
		Value uint32 `json:"value"`
	} `json:"metrics"`
}

// ObserveReport records the body of an engine's metrics report. It ignores a body that is not a valid scan report.
func (r *Recorder) ObserveReport(table *metadata.Table, body []byte) {
	var report scanReport
	// Other metrics may not match the struct. Unmarshal reports them, but decodes the remaining fields.
	_ = json.Unmarshal(body, &report)
	if report.Filter == nil {
		return
	}
	kept, counted := report.Metrics["result-data-files"]
	where, err := filter.FromReport(report.Filter, cmp.Or(table.SchemaByID(report.SchemaID), table.CurrentSchema()))
	if !counted || err != nil {
		return
	}
	scan := scanCounts{scans: 1, kept: int64(kept.Value), skipped: int64(report.Metrics["skipped-data-files"].Value)}
	// The engine's count omits the files of the manifests that it skipped.
	if snapshot := table.SnapshotByID(report.SnapshotID); snapshot != nil {
		total, _ := strconv.ParseUint(snapshot.Summary["total-data-files"], 10, 32)
		scan.skipped = max(scan.skipped, int64(total)-scan.kept)
	}
	r.record(table.UUID, where, scan)
}

func (r *Recorder) record(table string, where *filter.Expr, scan scanCounts) {
	byEquality := map[int]bool{}
	for _, leaf := range where.Predicates() {
		switch leaf.Op {
		// Sorting or an index can accelerate only these operators.
		case filter.In, filter.Lt, filter.LtEq, filter.Gt, filter.GtEq, filter.StartsWith:
			if id := leaf.Term.FieldID; len(byEquality) < maxColumnsPerScan {
				byEquality[id] = byEquality[id] || leaf.Op == filter.In
			}
		}
	}
	if len(byEquality) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, equality := range byEquality {
		scan.equality = 0
		if equality {
			scan.equality = scan.scans
		}
		key := columnKey{table, id}
		if sum, known := r.pending[key]; known || len(r.pending) < maxPendingColumns {
			r.pending[key] = sum.add(scan)
		}
	}
}

func getCurrentWeek() int64 { return time.Now().Unix() / (7 * 24 * 3600) }

// Flush adds the counts in memory to the database. If it fails, they are lost.
func (r *Recorder) Flush(ctx context.Context) error {
	r.mu.Lock()
	pending := r.pending
	r.pending = map[columnKey]scanCounts{}
	r.mu.Unlock()

	// Servers lock rows in the same order, so they cannot deadlock.
	keys := slices.SortedFunc(maps.Keys(pending), func(a, b columnKey) int {
		return cmp.Or(cmp.Compare(a.table, b.table), cmp.Compare(a.fieldID, b.fieldID))
	})
	for batch := range slices.Chunk(keys, flushBatchSize) {
		var statements []db.Statement
		for _, key := range batch {
			u := pending[key]
			statements = append(statements, db.SQL(`
				INSERT INTO filtered_columns (table_uuid, field_id, week, scans, equality, files_kept, files_skipped)
				VALUES ($1, $2, $3, $4, $5, $6, $7)
				ON CONFLICT (table_uuid, field_id, week) DO UPDATE SET
					scans = filtered_columns.scans + excluded.scans,
					equality = filtered_columns.equality + excluded.equality,
					files_kept = filtered_columns.files_kept + excluded.files_kept,
					files_skipped = filtered_columns.files_skipped + excluded.files_skipped`,
				key.table, key.fieldID, getCurrentWeek(), u.scans, u.equality, u.kept, u.skipped))
		}
		if err := r.db.Atomic(ctx, statements...); err != nil {
			return err
		}
	}
	return nil
}

// DeleteExpired deletes counts older than retentionWeeks, which eventually includes all counts of dropped tables.
func (r *Recorder) DeleteExpired(ctx context.Context) error {
	_, err := r.db.Exec(ctx, `DELETE FROM filtered_columns WHERE week <= $1`, getCurrentWeek()-retentionWeeks)
	return err
}

// loadScanCounts returns a table's recent counts by field id, unflushed ones included.
func (r *Recorder) loadScanCounts(ctx context.Context, table string) (map[int]scanCounts, error) {
	byField := map[int]scanCounts{}
	err := db.Each(ctx, r.db, func(row db.Row) error {
		var id int
		var u scanCounts
		err := row.Scan(&id, &u.scans, &u.equality, &u.kept, &u.skipped)
		byField[id] = byField[id].add(u)
		return err
	}, `SELECT field_id, scans, equality, files_kept, files_skipped FROM filtered_columns
		WHERE table_uuid = $1 AND week > $2`, table, getCurrentWeek()-retentionWeeks)

	r.mu.Lock()
	defer r.mu.Unlock()
	for key, u := range r.pending {
		if key.table == table {
			byField[key.fieldID] = byField[key.fieldID].add(u)
		}
	}
	return byField, err
}
