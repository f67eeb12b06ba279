package db

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/gofrs/flock"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// sqliteFile has one write connection and a pool of read connections.
type sqliteFile struct {
	path           string
	writer, reader *sql.DB
	claim          *flock.Flock
	groups         writeGroups
}

func openSQLite(path string, exclusive bool) (*sqliteFile, error) {
	path, err := createPrivateFile(path)
	if err != nil {
		return nil, fmt.Errorf("open the SQLite database: %w", err)
	}
	s := &sqliteFile{path: path, claim: flock.New(path + ".lock")}
	if exclusive {
		if claimed, err := s.claim.TryLock(); err != nil {
			return nil, fmt.Errorf("lock %s: %w", path, err)
		} else if !claimed {
			return nil, fmt.Errorf("another restcatalog server is using %s; stop it, or give both servers one Postgres database with --database", path)
		}
	}
	dsn := (&url.URL{Scheme: "file", Path: path}).String() + "?_pragma=busy_timeout(10000)"
	// On macOS a plain fsync leaves the data in the drive's cache, hence fullfsync.
	s.writer = sql.OpenDB(cachingConnector(dsn + "&_txlock=immediate&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)" +
		"&_pragma=fullfsync(1)&_pragma=foreign_keys(1)&_pragma=temp_store(MEMORY)&_pragma=journal_size_limit(67108864)"))
	s.writer.SetMaxOpenConns(1)
	s.reader = sql.OpenDB(cachingConnector(dsn + "&_pragma=query_only(1)"))
	readers := min(max(8, 2*runtime.GOMAXPROCS(0)), 32)
	s.reader.SetMaxOpenConns(readers)
	s.reader.SetMaxIdleConns(readers)
	return s, nil
}

// createPrivateFile returns the file's real path. It holds users' rows and
// credentials' hashes, and SQLite gives its journal the same permissions.
func createPrivateFile(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return "", err
	}
	// An existing file is left unopened: closing it would drop this process's SQLite locks.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func (s *sqliteFile) close() {
	// Every commit is already in the journal, so a failure here loses nothing.
	_ = errors.Join(s.reader.Close(), s.writer.Close(), s.claim.Close())
}

func (s *sqliteFile) stats() poolStats {
	r, w := s.reader.Stats(), s.writer.Stats()
	return poolStats{r.InUse + w.InUse, r.Idle + w.Idle, r.MaxOpenConnections + 1, r.WaitDuration + w.WaitDuration}
}

func (s *sqliteFile) migrate(ctx context.Context, apply func(*sql.DB) error) error {
	lock := flock.New(s.path + ".migrate.lock")
	if err := lock.Lock(); err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if err := s.checkNotMoved(ctx); err != nil {
		return err
	}
	return apply(s.writer)
}

func (s *sqliteFile) Exec(ctx context.Context, sql string, args ...any) (changed int64, err error) {
	err = s.write(ctx, func(ctx context.Context, tx Querier) error {
		changed, err = tx.Exec(ctx, sql, args...)
		return err
	})
	return changed, err
}

func (s *sqliteFile) atomic(ctx context.Context, statements []Statement) error {
	return s.write(ctx, func(ctx context.Context, tx Querier) error { return Run(ctx, tx, statements...) })
}

func (s *sqliteFile) Query(ctx context.Context, sql string, args ...any) (Rows, error) {
	if isSelect(sql) {
		return sqliteQuerier{s.reader}.Query(ctx, sql, args...)
	}
	return sqliteQuerier{s.writer}.query(ctx, classifySQLiteCommit, sql, args)
}

func (s *sqliteFile) QueryRow(ctx context.Context, sql string, args ...any) Row {
	rows, err := s.Query(ctx, sql, args...)
	return firstRow{rows, err}
}

func (s *sqliteFile) begin(ctx context.Context, readOnly bool) (transaction, error) {
	pool, begin := s.writer, "BEGIN IMMEDIATE"
	if readOnly {
		pool, begin = s.reader, "BEGIN"
	}
	conn, err := pool.Conn(ctx)
	if err != nil {
		return nil, classifySQLite(err)
	}
	tx := &sqliteTx{sqliteQuerier: sqliteQuerier{conn}, conn: conn}
	if _, err := tx.Exec(ctx, begin); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return tx, nil
}

type sqliteTx struct {
	sqliteQuerier
	conn      *sql.Conn
	committed bool
}

func (t *sqliteTx) commit(ctx context.Context) error {
	_, err := t.conn.ExecContext(context.WithoutCancel(ctx), "COMMIT")
	t.committed = err == nil
	return classifySQLiteCommit(err)
}

func (t *sqliteTx) rollback(ctx context.Context) {
	if !t.committed {
		// This fails only if SQLite has already rolled back by itself.
		_, _ = t.conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK")
	}
	_ = t.conn.Close()
}

// sqliteQuerier checks ctx before a statement and then lets it finish:
// interrupting one would cost a goroutine per call, and undo its whole transaction.
type sqliteQuerier struct {
	on interface {
		ExecContext(context.Context, string, ...any) (sql.Result, error)
		QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	}
}

func (q sqliteQuerier) Exec(ctx context.Context, sql string, args ...any) (int64, error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	result, err := q.on.ExecContext(context.WithoutCancel(ctx), stripRowLock(sql), args...)
	if err != nil {
		return 0, classifySQLite(err)
	}
	return result.RowsAffected()
}

func (q sqliteQuerier) Query(ctx context.Context, sql string, args ...any) (Rows, error) {
	return q.query(ctx, classifySQLite, sql, args)
}

func (q sqliteQuerier) query(ctx context.Context, classify func(error) error, sql string, args []any) (Rows, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	rows, err := q.on.QueryContext(context.WithoutCancel(ctx), stripRowLock(sql), args...)
	if err != nil {
		return nil, classify(err)
	}
	return &sqliteRows{Rows: rows, classify: classify}, nil
}

func (q sqliteQuerier) QueryRow(ctx context.Context, sql string, args ...any) Row {
	rows, err := q.Query(ctx, sql, args...)
	return firstRow{rows, err}
}

func stripRowLock(sql string) string {
	for _, clause := range []string{"FOR UPDATE", "FOR SHARE", "FOR KEY SHARE"} {
		if rest, ok := strings.CutSuffix(strings.TrimSpace(sql), clause); ok {
			return rest
		}
	}
	return sql
}

type sqliteRows struct {
	*sql.Rows
	classify func(error) error
	closeErr error
}

func (r *sqliteRows) Close() {
	if err := r.Rows.Close(); err != nil {
		r.closeErr = err
	}
}

func (r *sqliteRows) Err() error { return r.classify(errors.Join(r.Rows.Err(), r.closeErr)) }

// classifySQLiteCommit assigns a fault kind to an error of a statement that ends in a commit.
func classifySQLiteCommit(err error) error {
	if err == nil || isSQLiteRollback(err) {
		return classifySQLite(err)
	}
	return wrapOutcomeUnknown(err)
}

// isSQLiteRollback reports whether err proves that the journal holds no commit record.
// After any other error, such as a failed sync, it may hold one, which a restart would honour.
func isSQLiteRollback(err error) bool {
	e, ok := errors.AsType[*sqlite.Error](err)
	if !ok {
		return false
	}
	switch e.Code() & 0xff {
	case sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_TOOBIG,
		sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_READONLY:
		return true
	}
	return e.Code() == sqlite3.SQLITE_IOERR_WRITE
}

func classifySQLite(err error) error {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		switch e.Code() & 0xff {
		case sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY:
			return wrapUnavailable(err)
		}
	}
	return err
}
