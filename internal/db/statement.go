package db

import (
	"context"
	"slices"
)

// Statement is one step of a transaction. The zero Statement does nothing.
type Statement struct {
	SQL  string
	Args []any
	// Guard, if set, is returned, and the whole transaction rolled back, unless the
	// statement changes (or, for a SELECT, returns) at least one row. A guarded
	// statement has no RETURNING clause and does not start with WITH.
	Guard error
	// Rows makes Guard require exactly this many rows.
	Rows int64
	// Into receives the first row of an unguarded statement, if there is one.
	Into []any
}

// SQL returns an unguarded statement.
func SQL(sql string, args ...any) Statement { return Statement{SQL: sql, Args: args} }

// OrFail returns s with err as its Guard.
func (s Statement) OrFail(err error) Statement {
	s.Guard = err
	return s
}

// Lock returns a statement that holds the named lock until its transaction
// ends. Later statements see what the lock's previous holder committed.
func (db *DB) Lock(name string) Statement {
	if !db.IsPostgres() {
		return Statement{}
	}
	return SQL("SELECT pg_advisory_xact_lock(hashtextextended(current_schema() || $1, 0))", name)
}

// Atomic runs the statements in order, in one transaction and, on Postgres, in
// one round trip. Once they are sent, ctx no longer cancels them, so a caller
// that disconnects does not leave the outcome unknown.
func (db *DB) Atomic(ctx context.Context, statements ...Statement) error {
	statements = slices.DeleteFunc(slices.Clone(statements), func(s Statement) bool { return s.SQL == "" })
	if len(statements) == 0 {
		return nil
	}
	for _, s := range statements {
		if err := db.runBeforeHook(ctx, s.SQL); err != nil {
			return err
		}
	}
	if err := db.backend.atomic(ctx, statements); err != nil {
		return err
	}
	for _, s := range statements {
		if err := db.runCommittedHook(ctx, s.SQL); err != nil {
			return err
		}
	}
	return nil
}

// Run runs statements inside a Tx, honouring their guards.
func Run(ctx context.Context, tx Querier, statements ...Statement) error {
	for _, s := range statements {
		if err := s.run(ctx, tx); err != nil {
			return err
		}
	}
	return nil
}

func (s Statement) run(ctx context.Context, tx Querier) (err error) {
	var count int64
	switch {
	case s.SQL == "":
		return nil
	case s.Into != nil:
		return ignoreNoRows(tx.QueryRow(ctx, s.SQL, s.Args...).Scan(s.Into...))
	case isSelect(s.SQL):
		err = Each(ctx, tx, func(Row) error { count++; return nil }, s.SQL, s.Args...)
	default:
		count, err = tx.Exec(ctx, s.SQL, s.Args...)
	}
	if err == nil && (count == 0 || s.Rows != 0 && count != s.Rows) {
		return s.Guard
	}
	return err
}
