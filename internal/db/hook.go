package db

import (
	"context"
	"sync/atomic"
)

// Call describes one step for a Hook.
type Call struct {
	// SQL is a statement, "BEGIN" or "COMMIT".
	SQL string
	// Committed is false before the step runs. Each statement of an Atomic, an
	// Exec on the pool and a Tx's COMMIT are reported again once they are durable.
	Committed bool
}

// Hook lets a test observe, delay or fail any step. An error before a step
// simulates an outage; one after a commit simulates a lost response, and so
// reaches the caller as ErrOutcomeUnknown.
type Hook func(ctx context.Context, call Call) error

// SetHook installs a hook, or with nil removes it.
func (db *DB) SetHook(hook Hook) { db.hook.Store(&hook) }

// hookedQuerier is a Querier that calls the hook first.
type hookedQuerier struct {
	querier Querier
	hook    *atomic.Pointer[Hook]
}

func (h hookedQuerier) runHook(ctx context.Context, call Call, wrap func(error) error) error {
	if hook := h.hook.Load(); hook != nil && *hook != nil {
		if err := (*hook)(ctx, call); err != nil {
			return wrap(err)
		}
	}
	return nil
}

func (h hookedQuerier) runBeforeHook(ctx context.Context, sql string) error {
	return h.runHook(ctx, Call{SQL: sql}, wrapUnavailable)
}

func (h hookedQuerier) runCommittedHook(ctx context.Context, sql string) error {
	return h.runHook(ctx, Call{SQL: sql, Committed: true}, wrapOutcomeUnknown)
}

// Exec implements Querier.
func (h hookedQuerier) Exec(ctx context.Context, sql string, args ...any) (int64, error) {
	if err := h.runBeforeHook(ctx, sql); err != nil {
		return 0, err
	}
	return h.querier.Exec(ctx, sql, args...)
}

// Query implements Querier.
func (h hookedQuerier) Query(ctx context.Context, sql string, args ...any) (Rows, error) {
	if err := h.runBeforeHook(ctx, sql); err != nil {
		return nil, err
	}
	return h.querier.Query(ctx, sql, args...)
}

// QueryRow implements Querier.
func (h hookedQuerier) QueryRow(ctx context.Context, sql string, args ...any) Row {
	if err := h.runBeforeHook(ctx, sql); err != nil {
		return firstRow{err: err}
	}
	return h.querier.QueryRow(ctx, sql, args...)
}
