package maintenance

// Spark checks a row-level statement (MERGE, UPDATE, DELETE) for conflicts before it sends the commit, so no rebase can
// help it. The service recognises such a statement by the columns that its scan projects, and makes compaction yield.

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// Scan is a scan by an engine, with the fields of a scan report.
type Scan struct {
	SnapshotID int64    `json:"snapshot-id"`
	Columns    []string `json:"projected-field-names"`
	Metadata   struct {
		Application string `json:"app-id"`
	} `json:"metadata"`
}

// ParseScan reads a metrics report. One that is not a scan report gives a Scan without columns.
func ParseScan(report []byte) (scan Scan) {
	_ = json.Unmarshal(report, &scan) // the protocol lets a server ignore any report
	return scan
}

// isRowLevel reports whether the scan has the projection of a row-level statement: the file of each row, with its
// position (merge-on-read, and copy-on-write UPDATE and DELETE) or with all its columns (copy-on-write MERGE).
func (scan Scan) isRowLevel(schema *iceberg.Schema) bool {
	if !slices.Contains(scan.Columns, "_file") {
		return false
	}
	projected := map[string]bool{}
	for _, name := range scan.Columns {
		projected[name] = true
	}
	lacksColumn := slices.ContainsFunc(schema.Fields(), func(field iceberg.NestedField) bool {
		_, isPrimitive := field.Type.(iceberg.PrimitiveType) // a list or map is projected by its children's names
		return isPrimitive && !projected[field.Name]
	})
	return projected["_pos"] || !lacksColumn
}

const sparkApplicationKey = "spark.app.id"

// getStatementApplication returns the Spark application whose row-level statement made a snapshot, or "".
func getStatementApplication(s *tablemeta.Snapshot) string {
	isStatement := s.Operation() == tablemeta.OpOverwrite || s.Operation() == tablemeta.OpDelete
	for key := range s.Summary {
		isStatement = isStatement || strings.HasPrefix(key, "spark.merge-into.") // a MERGE may only append
	}
	if !isStatement {
		return ""
	}
	return s.Summary[sparkApplicationKey]
}

// hasCommitted reports whether the scan's report has arrived after the commit of its statement.
func (scan Scan) hasCommitted(table *metadata.Table) bool {
	for s := range table.Ancestors(table.CurrentSnapshot()) {
		if s.ID == scan.SnapshotID || scan.Metadata.Application == "" {
			break
		}
		if getStatementApplication(s) == scan.Metadata.Application {
			return true
		}
	}
	return false
}

// BeginStatement makes compaction yield to a scan, if it is that of a row-level statement.
func (s *Service) BeginStatement(ctx context.Context, table *metadata.Table, scan Scan) error {
	// A caller who cannot write to the table cannot delay its compaction.
	if !auth.FromContext(ctx).Can(auth.Write, auth.Table(table.Ident)) {
		return nil
	}
	scanned, timeout := table.SnapshotByID(scan.SnapshotID), table.CompactionMaxWait()
	if !scan.isRowLevel(table.CurrentSchema()) || scanned == nil || timeout == 0 {
		return nil
	}
	if _, _, isJoin := table.Ident.JoinSource(); isJoin || scan.hasCommitted(table) {
		return nil
	}
	// An engine does not wait for the response to its report, and the work must not end with the connection.
	ctx = context.WithoutCancel(ctx)
	err := s.compactor.Leases.BeginStatement(ctx, table.UUID, scan.Metadata.Application, scanned.ID, timeout)
	if err != nil {
		return err
	}
	if err := s.compactor.RestorePinnedFiles(ctx, table.UUID); err != nil {
		slog.WarnContext(ctx, "compacted files of a running statement were not restored", "table", table.Ident,
			"error", err)
	}
	return nil
}

// EndStatement follows an applied commit. If that ended a row-level statement, it releases the statement's lease and
// may compact the table. It returns the version of the table for the response.
func (s *Service) EndStatement(ctx context.Context, change metadata.Change, table *metadata.Table) *metadata.Table {
	var application string
	for _, update := range change.Updates {
		if update.Action == tablemeta.ActionAddSnapshot && application == "" {
			application = getStatementApplication(update.Snapshot)
		}
	}
	if application == "" {
		return table
	}
	err := s.compactor.Leases.EndStatement(context.WithoutCancel(ctx), table.UUID, application)
	if err == nil {
		_, err = s.db.Exec(ctx, `UPDATE table_maintenance SET recheck_ms = 0 WHERE table_uuid = $1`, table.UUID)
	}
	if err == nil && !s.NoBackgroundWork && s.isCatchUpDue(table.UUID) {
		table, err = s.catchUp(ctx, table)
	}
	if err != nil {
		slog.WarnContext(ctx, "maintenance did not resume after a statement", "table", table.Ident, "error", err)
	}
	return table
}

// Consecutive statements starve compaction, especially as Spark starts each from the version that its last commit
// returned. So periodically, a commit's response waits for the compaction that is due.
const (
	// catchUpIntervals is the minimum time between two such waits, in multiples of Config.Interval.
	catchUpIntervals = 15
	catchUpTimeout   = 20 * time.Second
	// maxCatchUpTables bounds the tables whose last catch-up time is cached.
	maxCatchUpTables = 10_000
)

// isCatchUpDue reports whether enough time has passed since the table's first statement or its last catch-up.
func (s *Service) isCatchUpDue(tableUUID string) bool {
	last, isKnown := s.lastCatchUps.Get(tableUUID)
	if isKnown && time.Since(last) < catchUpIntervals*s.Interval {
		return false
	}
	s.lastCatchUps.Add(tableUUID, time.Now())
	return isKnown
}

// catchUp runs the compaction that is due, and returns the newest version of the table, or after an error the given
// one.
func (s *Service) catchUp(ctx context.Context, table *metadata.Table) (*metadata.Table, error) {
	timeoutCtx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	state, err := s.loadTableState(timeoutCtx, table)
	if err != nil || state.isSuspended() {
		return table, err
	}
	if a, err := s.assessTable(timeoutCtx, table, state); err != nil || !a.needsCompaction {
		return table, err
	}
	request := jobs.Request{Kind: backgroundKind, ExclusiveKey: table.UUID, Table: table.Ident, TableUUID: table.UUID}
	if _, err := s.Jobs.Run(timeoutCtx, request); err != nil && timeoutCtx.Err() == nil {
		return table, err
	}
	newest, err := s.catalog.LoadTableByUUID(ctx, table.UUID)
	if err != nil || newest.Ident.Key() != table.Ident.Key() { // the caller was authorised only for that name
		return table, err
	}
	return newest, nil
}

// ReportScan passes an engine's metrics report to the advisor and to statement detection.
func (s *Service) ReportScan(ctx context.Context, table *metadata.Table, report []byte) error {
	s.Advisor.ObserveReport(table, report)
	return s.BeginStatement(ctx, table, ParseScan(report))
}
