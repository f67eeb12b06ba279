package joinplan

import (
	"context"
	"time"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
)

// Directory is the directory, under a probe table's location, that contains the files of its join plans.
// Each file's name contains its plan's id. Plans delete these files themselves, so cleanup must not.
const Directory = "joins"

// maxPlansPerTable limits the unexpired plans of one probe table.
const maxPlansPerTable = 1000

// planRow is a row of the join_plans table. Until it expires, it protects every file reachable from manifestList.
type planRow struct {
	id           string
	tableUUID    string
	directory    string
	manifestList string // empty if the table had no snapshot
	expiresMS    int64
	detail       string // the JSON of a storedPlan
}

// insertRow stores a plan before its files are written. The caller must then check that the pinned
// snapshot has not expired, because a cleanup may have started before the insert.
func (s *Service) insertRow(ctx context.Context, row planRow) error {
	errLimit := fault.New(fault.Busy,
		"the table has %d join plans, which is the limit; delete some, or give them a shorter expires-in",
		maxPlansPerTable)
	return s.DB.Atomic(ctx,
		db.SQL(`SELECT 1 WHERE (SELECT COUNT(*) FROM join_plans WHERE table_uuid = $1 AND expires_ms > $2) < $3`,
			row.tableUUID, time.Now().UnixMilli(), maxPlansPerTable).OrFail(errLimit),
		db.SQL(`INSERT INTO join_plans (id, table_uuid, directory, manifest_list, expires_ms, detail)
			VALUES ($1, $2, $3, $4, $5, $6)`,
			row.id, row.tableUUID, row.directory, row.manifestList, row.expiresMS, row.detail))
}

func (s *Service) selectRows(ctx context.Context, condition string, args ...any) ([]planRow, error) {
	var rows []planRow
	err := db.Each(ctx, s.DB, func(result db.Row) error {
		var row planRow
		err := result.Scan(&row.id, &row.tableUUID, &row.directory, &row.manifestList, &row.expiresMS, &row.detail)
		rows = append(rows, row)
		return err
	}, `SELECT id, table_uuid, directory, manifest_list, expires_ms, detail FROM join_plans WHERE `+condition, args...)
	return rows, err
}

// findRow returns an unexpired plan, or a fault.NotFound.
func (s *Service) findRow(ctx context.Context, id string) (planRow, error) {
	rows, err := s.selectRows(ctx, `id = $1 AND expires_ms > $2`, id, time.Now().UnixMilli())
	if err != nil {
		return planRow{}, err
	}
	if len(rows) == 0 {
		return planRow{}, fault.New(fault.NotFound, "there is no join plan %q; it may have expired", id)
	}
	return rows[0], nil
}

// listExpiredRows returns one batch of the plans whose files are due to be deleted.
func (s *Service) listExpiredRows(ctx context.Context) ([]planRow, error) {
	return s.selectRows(ctx, `expires_ms <= $1 LIMIT 1000`, time.Now().UnixMilli())
}

func (s *Service) expireRow(ctx context.Context, id string) error {
	_, err := s.DB.Exec(ctx, `UPDATE join_plans SET expires_ms = 0 WHERE id = $1`, id)
	return err
}

// deleteRow must be called only after the plan's files have been deleted.
func (s *Service) deleteRow(ctx context.Context, id string) error {
	_, err := s.DB.Exec(ctx, `DELETE FROM join_plans WHERE id = $1`, id)
	return err
}

// ListPinnedManifestLists returns the manifest lists that a table's unexpired plans read. Cleanup must call it
// after loading the table, and must retain every file reachable from them.
func ListPinnedManifestLists(ctx context.Context, database *db.DB, tableUUID string) ([]string, error) {
	return db.Column[string](ctx, database,
		`SELECT manifest_list FROM join_plans WHERE table_uuid = $1 AND expires_ms > $2 AND manifest_list <> ''`,
		tableUUID, time.Now().UnixMilli())
}
