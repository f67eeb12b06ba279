package db

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// detectPooler reports whether a connection pooler is in front of Postgres. A pooler
// generates the process id that it announces at login, since it routes cancel requests itself.
func detectPooler(ctx context.Context, config *pgx.ConnConfig) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return false, err
	}
	defer func() { _ = conn.Close(ctx) }()
	var backendPID uint32
	err = conn.QueryRow(ctx, "SELECT pg_backend_pid()", pgx.QueryExecModeSimpleProtocol).Scan(&backendPID)
	return backendPID != conn.PgConn().PID(), err
}

// These are overrideUnsafeDefaults for one transaction. Behind a pooler, each
// transaction may run in a different session, which other programs use too.
const (
	setLocalIsolation  = "SET transaction_isolation = 'read committed'"
	setLocalDurability = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)

// getBeginSQL returns the statements that start a read-write transaction.
func (p *postgres) getBeginSQL() string {
	const begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
	if p.behindPooler {
		return begin + "; " + setLocalDurability
	}
	return begin
}

// postgresConn is the part of pgxpool.Conn that sends statements.
type postgresConn interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults
	Conn() *pgx.Conn
}

// wrapForWrite returns a connection on which each call is one durable READ COMMITTED transaction.
func (p *postgres) wrapForWrite(conn *pgxpool.Conn) postgresConn {
	if p.behindPooler {
		return poolerConn{conn}
	}
	return conn
}

// poolerConn sends the transaction's settings in the same round trip as its statements.
type poolerConn struct{ postgresConn }

func (c poolerConn) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	settings := []*pgx.QueuedQuery{{SQL: setLocalIsolation}, {SQL: setLocalDurability}}
	batch.QueuedQueries = append(settings, batch.QueuedQueries...)
	results := c.postgresConn.SendBatch(ctx, batch)
	for range settings {
		_, _ = results.Exec() // results returns the same error from every later call
	}
	return results
}

func (c poolerConn) sendStatement(ctx context.Context, sql string, args []any) pgx.BatchResults {
	var batch pgx.Batch
	batch.Queue(sql, args...)
	return c.SendBatch(ctx, &batch)
}

func (c poolerConn) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	results := c.sendStatement(ctx, sql, args)
	tag, err := results.Exec()
	return tag, cmp.Or(err, results.Close())
}

func (c poolerConn) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	results := c.sendStatement(ctx, sql, args)
	rows, err := results.Query()
	if err != nil {
		return nil, cmp.Or(err, results.Close())
	}
	return &batchRows{Rows: rows, results: results}, nil
}

// batchRows is the result of a batch's last statement. Close waits for the batch's commit.
type batchRows struct {
	pgx.Rows
	results   pgx.BatchResults
	commitErr error
}

func (r *batchRows) Close() {
	r.Rows.Close()
	r.commitErr = r.results.Close()
}

func (r *batchRows) Err() error { return cmp.Or(r.Rows.Err(), r.commitErr) }
