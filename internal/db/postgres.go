package db

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/sethvargo/go-retry"
)

// These timeouts bound a request's wait on an unresponsive database.
const (
	connectTimeout   = 3 * time.Second
	pingTimeout      = time.Second
	acquireTimeout   = 5 * time.Second
	statementTimeout = 20 * time.Second
)

const (
	divisionByZero     = "22012"
	tooManyConnections = "53300"
	deadlockDetected   = "40P01"
)

// retryInterval separates attempts to get a connection slot or the migration lock.
const retryInterval = 50 * time.Millisecond

var acquireBackoff = retry.NewConstant(retryInterval)

// The pool's default size does not depend on the number of cores, since all servers share the database's limit.
const (
	// With a listener and a migration lock each, five servers fit Postgres's default max_connections of 100.
	directPoolSize = 16
	// Three servers fit PgBouncer's default_pool_size of 20, even in session mode.
	pooledPoolSize = 6
	// maxIdleTime returns the connections of a burst to the other servers.
	maxIdleTime = time.Minute
)

type postgres struct {
	pool         *pgxpool.Pool
	behindPooler bool
}

func openPostgres(ctx context.Context, url string) (*postgres, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The driver's message quotes the URL, and cannot find the password in a malformed one.
		return nil, errors.New("the database URL is not valid; its form is postgres://user:password@host:5432/name?sslmode=require")
	}
	if config.ConnConfig.ConnectTimeout == 0 {
		config.ConnConfig.ConnectTimeout = connectTimeout
	}
	if _, named := config.ConnConfig.RuntimeParams["application_name"]; !named {
		config.ConnConfig.RuntimeParams["application_name"] = "restcatalog"
	}
	behindPooler, err := detectPooler(ctx, config.ConnConfig)
	if err != nil {
		return nil, wrapUnavailable(err)
	}
	poolSize := int32(directPoolSize)
	if behindPooler {
		poolSize = pooledPoolSize
		// Named prepared statements are session state.
		config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	} else {
		config.AfterConnect = overrideUnsafeDefaults
	}
	if !strings.Contains(url, "pool_max_conns=") {
		config.MaxConns = poolSize
	}
	if !strings.Contains(url, "pool_max_conn_idle_time=") {
		config.MaxConnIdleTime = maxIdleTime
	}
	config.PingTimeout = pingTimeout
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	return &postgres{pool, behindPooler}, nil
}

// overrideUnsafeDefaults overrides settings of the server, the database or the role.
// With synchronous_commit off, a crash loses acknowledged commits; every other
// level is the operator's to choose. Above READ COMMITTED, the statements of an
// Atomic would not see what was committed while they waited for a lock.
func overrideUnsafeDefaults(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Exec(ctx, `
		SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
		SELECT set_config('default_transaction_isolation', 'read committed', false)
			WHERE current_setting('default_transaction_isolation') <> 'read committed'`)
	return err
}

func (p *postgres) close() { p.pool.Close() }

func (p *postgres) stats() poolStats {
	s := p.pool.Stat()
	return poolStats{int(s.AcquiredConns()), int(s.IdleConns()), int(s.MaxConns()), s.EmptyAcquireWaitTime()}
}

func (p *postgres) migrate(ctx context.Context, apply func(*sql.DB) error) error {
	// A dedicated connection holds the lock, so the lock is released if the process exits.
	lockConn, err := pgx.ConnectConfig(ctx, p.pool.Config().ConnConfig)
	if err != nil {
		return wrapUnavailable(err)
	}
	defer func() { _ = lockConn.Close(context.WithoutCancel(ctx)) }()
	if err := acquireMigrationLock(ctx, lockConn); err != nil {
		return wrapUnavailable(err)
	}
	db := stdlib.OpenDBFromPool(p.pool)
	return errors.Join(apply(db), db.Close())
}

// acquireMigrationLock leaves conn in a transaction that holds the lock. It polls,
// because blocked waiters could take all of a pooler's connections from the holder.
func acquireMigrationLock(ctx context.Context, conn *pgx.Conn) error {
	return retry.Constant(ctx, retryInterval, func(ctx context.Context) error {
		// The database's timeouts must not release the lock during a migration.
		if _, err := conn.Exec(ctx, "BEGIN; SET LOCAL idle_in_transaction_session_timeout = 0"); err != nil {
			return err
		}
		var locked bool
		err := conn.QueryRow(ctx, "SELECT pg_try_advisory_xact_lock(hashtextextended(current_schema() || 'migrate', 0))").Scan(&locked)
		if err != nil || locked {
			return err
		}
		if _, err := conn.Exec(ctx, "ROLLBACK"); err != nil {
			return err
		}
		return retry.RetryableError(errors.New("another process holds the migration lock"))
	})
}

func (p *postgres) acquire(ctx context.Context) (*pgxpool.Conn, error) {
	timeoutCtx, cancel := context.WithTimeout(ctx, acquireTimeout)
	defer cancel()
	conn, err := retry.DoValue(timeoutCtx, acquireBackoff, func(ctx context.Context) (*pgxpool.Conn, error) {
		conn, err := p.pool.Acquire(ctx)
		// When Postgres has no free slot, one of the pool's open connections is soon released.
		if hasCode(err, tooManyConnections) {
			return nil, retry.RetryableError(err)
		}
		return conn, err
	})
	switch {
	case err == nil:
		return conn, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	return nil, p.reportUnavailable(ctx, err)
}

// reportUnavailable logs the cause, which contains host and user names, and returns an error without it.
func (p *postgres) reportUnavailable(ctx context.Context, cause error) error {
	slog.WarnContext(ctx, "database unavailable", "error", cause)
	return wrapUnavailable(errors.New("no response from Postgres; try again shortly"))
}

// classify assigns a fault kind to an error of a statement that was certainly not committed.
func (p *postgres) classify(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch pgErr.Code[:min(2, len(pgErr.Code))] {
		case "08", "57", "25": // connection, shutdown, or a primary that became read-only
			p.pool.Reset()
			return wrapUnavailable(err)
		case "40", "53", "55", "58": // deadlock, out of resources, lock timeout, I/O
			return wrapUnavailable(err)
		}
		return err
	}
	if isConnectionLost(err) {
		// The pool's other connections are most likely lost too.
		p.pool.Reset()
		return p.reportUnavailable(ctx, err)
	}
	return err
}

// classifyWrite assigns a fault kind to an error of a call that ends in a commit.
func (p *postgres) classifyWrite(ctx context.Context, err error) error {
	classified := p.classify(context.WithoutCancel(ctx), err)
	if err == nil || isPostgresRollback(err) {
		return classified
	}
	// The cause may name hosts and users, so only the log has it.
	slog.WarnContext(ctx, "the outcome of a database write is unknown", "error", err)
	return ErrOutcomeUnknown
}

// isPostgresRollback reports whether err proves that the transaction was rolled back.
// Only an ERROR from Postgres itself does. A FATAL may follow the commit, and a pooler
// reports a lost server connection with a message of its own, which has no unlocalized severity.
func isPostgresRollback(err error) bool {
	response, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || response.SeverityUnlocalized != "ERROR" {
		return false
	}
	// Connection exception, statement_completion_unknown, shutdown, system error and internal error.
	ambiguousCodes := []string{"08", "40003", "57P", "58", "XX"}
	return !slices.ContainsFunc(ambiguousCodes, func(prefix string) bool { return strings.HasPrefix(response.Code, prefix) })
}

func isConnectionLost(err error) bool {
	_, network := errors.AsType[net.Error](err)
	return network || pgconn.Timeout(err) || pgconn.SafeToRetry(err) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, pgconn.ErrConnClosed)
}

// withoutCancellation returns a context for a write that must run to completion.
func withoutCancellation(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), statementTimeout)
}

func (p *postgres) Exec(ctx context.Context, sql string, args ...any) (int64, error) {
	conn, err := p.acquire(ctx)
	if err != nil {
		return 0, err
	}
	defer conn.Release()
	writeCtx, cancel := withoutCancellation(ctx)
	defer cancel()
	tag, err := p.wrapForWrite(conn).Exec(writeCtx, sql, args...)
	return tag.RowsAffected(), p.classifyWrite(ctx, err)
}

func (p *postgres) Query(ctx context.Context, sql string, args ...any) (Rows, error) {
	conn, err := p.acquire(ctx)
	if err != nil {
		return nil, err
	}
	if isSelect(sql) {
		return queryPostgres(ctx, conn, conn.Release, p.classify, sql, args)
	}
	return queryPostgres(context.WithoutCancel(ctx), p.wrapForWrite(conn), conn.Release, p.classifyWrite, sql, args)
}

func (p *postgres) QueryRow(ctx context.Context, sql string, args ...any) Row {
	rows, err := p.Query(ctx, sql, args...)
	return firstRow{rows, err}
}

func (p *postgres) atomic(ctx context.Context, statements []Statement) error {
	for attempt := 1; ; attempt++ {
		failed, err := p.sendBatch(ctx, statements)
		switch {
		case failed == nil:
			return err
		case hasCode(err, divisionByZero) && failed.Guard != nil:
			return failed.Guard
		case !hasCode(err, deadlockDetected) || attempt == 3:
			return p.classify(context.WithoutCancel(ctx), err)
		}
	}
}

// sendBatch returns either the statement that Postgres rejected, with its raw
// error, or nil and a classified error.
func (p *postgres) sendBatch(ctx context.Context, statements []Statement) (*Statement, error) {
	conn, err := p.acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Release()
	var batch pgx.Batch
	for _, s := range statements {
		batch.Queue(buildGuardedSQL(s), s.Args...)
	}
	writeCtx, cancel := withoutCancellation(ctx)
	defer cancel()
	results := p.wrapForWrite(conn).SendBatch(writeCtx, &batch)
	for i, s := range statements {
		if s.Into != nil {
			err = ignoreNoRows(results.QueryRow().Scan(s.Into...))
		} else {
			_, err = results.Exec()
		}
		if err == nil {
			continue
		}
		_ = results.Close() // err is the first error, and decides the outcome
		if isPostgresRollback(err) {
			return &statements[i], err
		}
		return nil, p.classifyWrite(ctx, err)
	}
	return nil, p.classifyWrite(ctx, results.Close())
}

// buildGuardedSQL makes a failed guard divide by zero, so that Postgres itself
// rolls back the batch and no second round trip is needed.
func buildGuardedSQL(s Statement) string {
	if s.Guard == nil {
		return s.SQL
	}
	returning, test := " RETURNING 1", "> 0"
	if isSelect(s.SQL) {
		returning = ""
	}
	if s.Rows != 0 {
		test = fmt.Sprint("= ", s.Rows)
	}
	return "WITH guarded AS (" + s.SQL + returning + ") SELECT 1 / (count(*) " + test + ")::int FROM guarded"
}

func (p *postgres) begin(ctx context.Context, readOnly bool) (transaction, error) {
	conn, err := p.acquire(ctx)
	if err != nil {
		return nil, err
	}
	tx := &postgresTx{p, conn}
	begin := p.getBeginSQL()
	if readOnly {
		begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
	}
	if _, err := tx.Exec(ctx, begin); err != nil {
		conn.Release()
		return nil, err
	}
	return tx, nil
}

type postgresTx struct {
	db   *postgres
	conn *pgxpool.Conn
}

func (t *postgresTx) Exec(ctx context.Context, sql string, args ...any) (int64, error) {
	timeoutCtx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	tag, err := t.conn.Exec(timeoutCtx, sql, args...)
	return tag.RowsAffected(), t.db.classify(ctx, err)
}

func (t *postgresTx) Query(ctx context.Context, sql string, args ...any) (Rows, error) {
	return queryPostgres(ctx, t.conn, func() {}, t.db.classify, sql, args)
}

func (t *postgresTx) QueryRow(ctx context.Context, sql string, args ...any) Row {
	rows, err := t.Query(ctx, sql, args...)
	return firstRow{rows, err}
}

func (t *postgresTx) commit(ctx context.Context) error {
	writeCtx, cancel := withoutCancellation(ctx)
	defer cancel()
	tag, err := t.conn.Exec(writeCtx, "COMMIT")
	if err == nil && tag.String() == "ROLLBACK" {
		return pgx.ErrTxCommitRollback
	}
	return t.db.classifyWrite(ctx, err)
}

func (t *postgresTx) rollback(ctx context.Context) {
	// The pool discards a connection that is still in a transaction, should this fail.
	defer t.conn.Release()
	if t.conn.Conn().PgConn().TxStatus() != 'I' {
		writeCtx, cancel := withoutCancellation(ctx)
		defer cancel()
		_, _ = t.conn.Exec(writeCtx, "ROLLBACK")
	}
}

type postgresRows struct {
	pgx.Rows
	ctx      context.Context
	release  func()
	classify func(context.Context, error) error
	err      error
}

// queryPostgres limits the wait for the first response only, since a caller may read a long result slowly.
func queryPostgres(ctx context.Context, conn postgresConn, release func(),
	classify func(context.Context, error) error, sql string, args []any) (Rows, error) {
	socket := conn.Conn().PgConn().Conn()
	timeout := time.AfterFunc(statementTimeout, func() { _ = socket.Close() })
	rows, err := conn.Query(ctx, sql, args...)
	timeout.Stop()
	if err != nil {
		release()
		return nil, classify(ctx, err)
	}
	return &postgresRows{Rows: rows, ctx: ctx, release: release, classify: classify}, nil
}

func (r *postgresRows) Next() bool {
	if r.Rows.Next() {
		return true
	}
	r.Close()
	return false
}

func (r *postgresRows) Err() error { return r.err }

func (r *postgresRows) Close() {
	if r.release != nil {
		r.Rows.Close()
		r.release()
		r.release, r.err = nil, r.classify(r.ctx, r.Rows.Err())
	}
}
