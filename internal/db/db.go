// Package db is the SQL database: Postgres, or an embedded SQLite file.
//
// SQL is written once, in the subset that both accept, with $1 placeholders.
// Times are BIGINT epoch milliseconds. A trailing FOR UPDATE, FOR SHARE or FOR
// KEY SHARE is dropped on SQLite, which has one writer at a time. For the same
// reason, code inside Tx must use only the Querier that it was given, and must
// close its Rows before its next statement.
//
// A write that returns nil is durable. One that returns an error was not
// applied, unless the error is ErrOutcomeUnknown, which is every failure of a
// commit but the database's own refusal. An outage is a quick fault.Unavailable,
// and the pool reconnects by itself. A DB is safe for concurrent use.
//
// Postgres may be behind a connection pooler in transaction mode, so no statement
// may rely on session state: no SET, LISTEN, session lock or temporary table.
package db

import (
	"context"
	"database/sql"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
)

// Querier runs statements, on the pool or inside a transaction.
type Querier interface {
	// Exec returns the number of rows that the statement changed.
	Exec(ctx context.Context, sql string, args ...any) (int64, error)
	Query(ctx context.Context, sql string, args ...any) (Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) Row
}

// Row is a query's first row. Scan returns ErrNoRows if there is none.
type Row interface {
	Scan(dest ...any) error
}

// Rows is a cursor. It holds a connection until it is closed or exhausted.
type Rows interface {
	Row
	Next() bool
	Err() error
	Close()
}

// Config selects the database to open.
type Config struct {
	// URL is postgres://…, or the path of a SQLite file.
	URL string
	// Exclusive refuses a SQLite file that another exclusive opener holds. Servers set it.
	Exclusive bool
	// Registerer receives the pool's metrics. It may be nil.
	Registerer prometheus.Registerer
}

// backend is what differs between the two databases.
type backend interface {
	Querier
	begin(ctx context.Context, readOnly bool) (transaction, error)
	atomic(ctx context.Context, statements []Statement) error
	migrate(ctx context.Context, apply func(*sql.DB) error) error
	stats() poolStats
	close()
}

type transaction interface {
	Querier
	commit(ctx context.Context) error
	rollback(ctx context.Context)
}

// DB is an open, migrated database.
type DB struct {
	hookedQuerier
	backend backend
}

// IsPostgresURL reports whether Open would take url for a Postgres database.
func IsPostgresURL(url string) bool {
	return strings.HasPrefix(url, "postgres://") || strings.HasPrefix(url, "postgresql://")
}

// connectionKeyword matches a Postgres keyword/value connection string, which must not be used as a file name.
var connectionKeyword = regexp.MustCompile(`(^|\s)(host|hostaddr|port|dbname|user|password|service)\s*=`)

// Open connects and brings the schema up to date. It is safe for several
// processes to do so at once. It refuses a schema newer than this binary's.
func Open(ctx context.Context, config Config) (*DB, error) {
	var opened backend
	var err error
	switch {
	case IsPostgresURL(config.URL):
		opened, err = openPostgres(ctx, config.URL)
	case strings.Contains(config.URL, "://"), connectionKeyword.MatchString(config.URL):
		err = errors.New("the database must be a postgres:// URL or the path of a SQLite file")
	default:
		opened, err = openSQLite(config.URL, config.Exclusive)
	}
	if err != nil {
		return nil, err
	}
	db := &DB{hookedQuerier{opened, new(atomic.Pointer[Hook])}, opened}
	if err := db.migrate(ctx); err != nil {
		db.Close()
		return nil, err
	}
	if config.Registerer != nil {
		registerPoolMetrics(config.Registerer, opened)
	}
	return db, nil
}

// Close waits for statements in flight and closes every connection.
func (db *DB) Close() { db.backend.close() }

// Ping reports whether the database responds.
func (db *DB) Ping(ctx context.Context) error {
	return db.QueryRow(ctx, "SELECT 1").Scan(new(int))
}

// IsPostgres reports whether the database is Postgres.
func (db *DB) IsPostgres() bool {
	_, ok := db.backend.(*postgres)
	return ok
}

// IsBehindPooler reports whether Postgres is reached through a connection pooler such as PgBouncer.
func (db *DB) IsBehindPooler() bool {
	p, ok := db.backend.(*postgres)
	return ok && p.behindPooler
}

// Native returns the underlying handle, for a library that runs its own SQL.
// Exactly one result is not nil.
func (db *DB) Native() (*pgxpool.Pool, *sql.DB) {
	if p, ok := db.backend.(*postgres); ok {
		return p.pool, nil
	}
	return nil, db.backend.(*sqliteFile).writer
}

// Tx runs fn in a transaction, which commits if fn returns nil. On Postgres
// each statement sees what was committed before it began (READ COMMITTED).
func (db *DB) Tx(ctx context.Context, fn func(Querier) error) error {
	if err := db.inTransaction(ctx, false, fn); err != nil {
		return err
	}
	return db.runCommittedHook(ctx, "COMMIT")
}

// ReadSnapshot runs fn's queries against one unchanging state of the database.
func (db *DB) ReadSnapshot(ctx context.Context, fn func(Querier) error) error {
	return db.inTransaction(ctx, true, fn)
}

func (db *DB) inTransaction(ctx context.Context, readOnly bool, fn func(Querier) error) error {
	if err := db.runBeforeHook(ctx, "BEGIN"); err != nil {
		return err
	}
	tx, err := db.backend.begin(ctx, readOnly)
	if err != nil {
		return err
	}
	defer tx.rollback(ctx)
	if err := fn(hookedQuerier{tx, db.hook}); err != nil || readOnly {
		return err
	}
	if err := db.runBeforeHook(ctx, "COMMIT"); err != nil {
		return err
	}
	return tx.commit(ctx)
}

// Exec runs one statement as its own transaction, under Atomic's rules.
func (db *DB) Exec(ctx context.Context, sql string, args ...any) (int64, error) {
	changed, err := db.hookedQuerier.Exec(ctx, sql, args...)
	if err != nil {
		return 0, err
	}
	return changed, db.runCommittedHook(ctx, sql)
}

// Each runs a query and calls fn on each of its rows.
func Each(ctx context.Context, q Querier, fn func(Row) error, sql string, args ...any) error {
	rows, err := q.Query(ctx, sql, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := fn(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Column returns the values of a query that selects one column.
func Column[T any](ctx context.Context, q Querier, sql string, args ...any) ([]T, error) {
	var values []T
	err := Each(ctx, q, func(row Row) error {
		var value T
		err := row.Scan(&value)
		values = append(values, value)
		return err
	}, sql, args...)
	return values, err
}

// List appends values to args, and returns their placeholders ("$3, $4") for an
// IN list or a VALUES row. No values give "NULL", which IN matches with nothing.
// Keep lists to a few hundred values.
func List[T any](args []any, values []T) (string, []any) {
	if len(values) == 0 {
		return "NULL", args
	}
	placeholders := make([]string, len(values))
	for i, value := range values {
		args = append(args, value)
		placeholders[i] = "$" + strconv.Itoa(len(args))
	}
	return strings.Join(placeholders, ", "), args
}

// firstRow is QueryRow in terms of Query.
type firstRow struct {
	rows Rows
	err  error
}

func (r firstRow) Scan(dest ...any) error {
	if r.err != nil {
		return r.err
	}
	defer r.rows.Close()
	found := r.rows.Next()
	if found {
		if err := r.rows.Scan(dest...); err != nil {
			return err
		}
	}
	// A statement that writes commits, or fails to, only when it ends.
	r.rows.Close()
	if err := r.rows.Err(); err != nil || found {
		return err
	}
	return ErrNoRows
}
