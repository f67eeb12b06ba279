package db

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// movedTable marks a SQLite file whose contents now live in Postgres.
const movedTable = "moved_to_postgres"

// MovedTable counts the rows of one table that MoveTo copied.
type MovedTable struct {
	Table string `json:"table"`
	Rows  int64  `json:"rows"`
}

// MoveTo copies every table of a SQLite database into an empty Postgres one, in
// one transaction, and marks the file so that it cannot be opened again: two
// catalogs on one warehouse would each clean up the other's files.
//
// It discovers the tables at run time, so a new migration needs no code here.
// The job queue's own tables are not copied.
func (db *DB) MoveTo(ctx context.Context, target *DB) ([]MovedTable, error) {
	source, isSQLite := db.backend.(*sqliteFile)
	destination, isPostgres := target.backend.(*postgres)
	if !isSQLite || !isPostgres {
		return nil, errors.New("a catalog moves from SQLite to a postgres:// URL")
	}
	var moved []MovedTable
	err := pgx.BeginTxFunc(ctx, destination.pool, pgx.TxOptions{BeginQuery: destination.getBeginSQL()}, func(into pgx.Tx) error {
		// This commits first: a crash in between leaves no catalog in use rather than two.
		return db.Tx(ctx, func(from Querier) (err error) {
			if moved, err = copyTables(ctx, from, into); err != nil {
				return err
			}
			_, err = from.Exec(ctx, "CREATE TABLE "+movedTable+" (unused INTEGER)")
			return err
		})
	})
	if err != nil {
		if marked := source.checkNotMoved(context.WithoutCancel(ctx)); marked != nil {
			err = fmt.Errorf("the new database did not confirm the move (%w); see whether it holds the catalog: %w", err, marked)
		}
	}
	return moved, err
}

func (s *sqliteFile) checkNotMoved(ctx context.Context) error {
	err := s.QueryRow(ctx, "SELECT 1 FROM sqlite_master WHERE name = $1", movedTable).Scan(new(int))
	if err != nil {
		return ignoreNoRows(err)
	}
	return fmt.Errorf("the catalog in %s was moved to Postgres, so pass --database; to use this file after all, run: sqlite3 %q 'DROP TABLE %s'",
		s.path, s.path, movedTable)
}

func copyTables(ctx context.Context, from Querier, target pgx.Tx) ([]MovedTable, error) {
	// The order of creation puts each table after those that it refers to.
	tables, err := Column[string](ctx, from, `SELECT name FROM sqlite_master WHERE type = 'table'
		AND name NOT GLOB 'sqlite_*' AND name NOT GLOB 'river_*' AND name <> $1 ORDER BY rowid`, versionTable)
	if err != nil {
		return nil, err
	}
	var moved []MovedTable
	for _, table := range tables {
		if err := lockEmptyTable(ctx, target, table); err != nil {
			return nil, err
		}
		rows, err := copyTable(ctx, from, target, table)
		if err != nil {
			return nil, fmt.Errorf("copy %s: %w", table, err)
		}
		moved = append(moved, MovedTable{table, rows})
	}
	return moved, nil
}

// scratchTables may hold rows from a server that was only tried on the target.
var scratchTables = []string{"event_feed"}

func lockEmptyTable(ctx context.Context, target pgx.Tx, table string) error {
	name := pgx.Identifier{table}.Sanitize()
	if _, err := target.Exec(ctx, "LOCK TABLE "+name); err != nil {
		return err
	}
	tag, err := target.Exec(ctx, "DELETE FROM "+name)
	if err == nil && tag.RowsAffected() > 0 && !slices.Contains(scratchTables, table) || IsForeignKeyViolation(err) {
		return fmt.Errorf("the Postgres database already holds a catalog (its table %s has rows); give an empty one", table)
	}
	return err
}

type targetColumn struct {
	Name, Type string
	Sequence   *string
}

func copyTable(ctx context.Context, from Querier, target pgx.Tx, table string) (int64, error) {
	name := pgx.Identifier{table}.Sanitize()
	described, _ := target.Query(ctx, `SELECT attname::text, atttypid::regtype::text, pg_get_serial_sequence($1::text, attname)
		FROM pg_attribute WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum`, name)
	columns, err := pgx.CollectRows(described, pgx.RowToStructByPos[targetColumn])
	if err != nil {
		return 0, err
	}
	var names, quoted []string
	for _, column := range columns {
		names, quoted = append(names, column.Name), append(quoted, pgx.Identifier{column.Name}.Sanitize())
	}
	rows, err := from.Query(ctx, "SELECT "+strings.Join(quoted, ", ")+" FROM "+name)
	if err != nil {
		return 0, err
	}
	copied, err := target.CopyFrom(ctx, pgx.Identifier{table}, names, pgx.CopyFromFunc(func() ([]any, error) {
		if !rows.Next() {
			return nil, rows.Err()
		}
		return scanRow(rows, columns)
	}))
	rows.Close()
	if err != nil {
		return 0, err
	}
	return copied, continueSequences(ctx, from, target, table, columns)
}

// scanRow reads a SQLite row as the types of the Postgres columns.
func scanRow(row Row, columns []targetColumn) ([]any, error) {
	values, targets := make([]any, len(columns)), make([]any, len(columns))
	for i := range values {
		targets[i] = &values[i]
	}
	if err := row.Scan(targets...); err != nil {
		return nil, err
	}
	for i, value := range values {
		switch value := value.(type) {
		case int64:
			if columns[i].Type == "boolean" {
				values[i] = value != 0
			}
		case string:
			if columns[i].Type == "bytea" {
				values[i] = []byte(value)
			}
		case []byte: // an empty blob arrives as a nil slice, which would become NULL
			values[i] = append([]byte{}, value...)
		}
	}
	return values, nil
}

// continueSequences prevents the reuse of ids, even those of deleted rows.
func continueSequences(ctx context.Context, from Querier, target pgx.Tx, table string, columns []targetColumn) error {
	for _, column := range columns {
		if column.Sequence == nil {
			continue
		}
		var last int64
		if err := from.QueryRow(ctx, "SELECT COALESCE(max(seq), 0) FROM sqlite_sequence WHERE name = $1", table).Scan(&last); err != nil {
			return err
		}
		if _, err := target.Exec(ctx, "SELECT setval($1::text::regclass, $2, false)", *column.Sequence, last+1); err != nil {
			return err
		}
	}
	return nil
}
