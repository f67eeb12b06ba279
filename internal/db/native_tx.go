package db

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
)

// NativeTx is a transaction that is shared with a library that runs its own SQL.
// Exactly one of Postgres and SQLite is not nil. The library must not commit or roll back.
type NativeTx struct {
	Querier
	Postgres pgx.Tx
	SQLite   *sql.Tx
}

// RunNativeTx is like Tx, but also exposes the driver's transaction to fn. The
// context that fn receives ignores the cancellation of ctx and has the statement timeout.
func (db *DB) RunNativeTx(ctx context.Context, fn func(context.Context, NativeTx) error) error {
	if err := db.runBeforeHook(ctx, "BEGIN"); err != nil {
		return err
	}
	body := func(tx NativeTx) error {
		txCtx, cancel := withoutCancellation(ctx)
		defer cancel()
		tx.Querier = hookedQuerier{tx.Querier, db.hook}
		if err := fn(txCtx, tx); err != nil {
			return err
		}
		return db.runBeforeHook(ctx, "COMMIT")
	}
	if err := db.backend.(nativeTxRunner).runNativeTx(ctx, body); err != nil {
		return err
	}
	return db.runCommittedHook(ctx, "COMMIT")
}

type nativeTxRunner interface {
	runNativeTx(ctx context.Context, body func(NativeTx) error) error
}

func (p *postgres) runNativeTx(ctx context.Context, body func(NativeTx) error) error {
	conn, err := p.acquire(ctx)
	if err != nil {
		return err
	}
	tx := &postgresTx{p, conn}
	defer tx.rollback(ctx)
	beginCtx, cancel := context.WithTimeout(ctx, statementTimeout)
	defer cancel()
	driverTx, err := conn.BeginTx(beginCtx, pgx.TxOptions{BeginQuery: p.getBeginSQL()})
	if err != nil {
		return p.classify(ctx, err)
	}
	if err := body(NativeTx{Querier: tx, Postgres: driverTx}); err != nil {
		return p.classify(ctx, err)
	}
	return tx.commit(ctx)
}

func (s *sqliteFile) runNativeTx(ctx context.Context, body func(NativeTx) error) error {
	conn, err := s.writer.Conn(ctx)
	if err != nil {
		return classifySQLite(err)
	}
	defer func() { _ = conn.Close() }()
	tx, err := conn.BeginTx(context.WithoutCancel(ctx), nil)
	if err != nil {
		return classifySQLite(err)
	}
	defer func() { _ = tx.Rollback() }() // a no-op after Commit
	if err := body(NativeTx{Querier: sqliteQuerier{tx}, SQLite: tx}); err != nil {
		return classifySQLite(err)
	}
	return classifySQLiteCommit(tx.Commit())
}
