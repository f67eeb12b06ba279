package db

import (
	"context"
	"sync"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// maxGroupSize bounds how long the first write of a group waits for the last.
const maxGroupSize = 128

// writeGroups implements group commit: writes that arrive during a sync share the next one.
// The caller at the head of the queue commits the group and then wakes the next head,
// so a single write involves no other goroutine.
type writeGroups struct {
	mu   sync.Mutex
	line []*groupedWrite
}

type groupedWrite struct {
	ctx context.Context
	run func(context.Context, Querier) error
	err error
	// wake receives true when the write reaches the head of the queue, or false when it has finished.
	wake chan bool
}

// write runs fn as if in a transaction of its own.
func (s *sqliteFile) write(ctx context.Context, fn func(context.Context, Querier) error) error {
	own := &groupedWrite{ctx: ctx, run: fn, wake: make(chan bool, 1)}
	g := &s.groups
	g.mu.Lock()
	g.line = append(g.line, own)
	leads := len(g.line) == 1
	g.mu.Unlock()
	if !leads && !<-own.wake {
		return own.err
	}

	tx, err := s.begin(context.WithoutCancel(ctx), false)
	g.mu.Lock()
	group := g.line[:min(len(g.line), maxGroupSize)]
	g.mu.Unlock()
	if err == nil {
		err = commitGroup(context.WithoutCancel(ctx), tx, group)
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	if g.line = g.line[len(group):]; len(g.line) > 0 {
		g.line[0].wake <- true
	}
	for _, member := range group {
		if err != nil && (member.err == nil || len(group) > 1) {
			// Even a failed guard may have depended on an earlier member's changes.
			member.err = err
		}
		member.wake <- false
	}
	clear(group) // the queue's backing array would retain their arguments
	return own.err
}

func commitGroup(ctx context.Context, tx transaction, group []*groupedWrite) (err error) {
	defer fault.Recover(&err, fault.Internal, "database write")
	defer tx.rollback(ctx)
	for _, member := range group {
		if member.err = member.ctx.Err(); member.err != nil {
			continue
		}
		if len(group) == 1 {
			if member.err = member.run(ctx, tx); member.err != nil {
				return member.err
			}
			continue
		}
		if _, err := tx.Exec(ctx, "SAVEPOINT member"); err != nil {
			return err
		}
		if member.err = member.run(ctx, tx); member.err != nil {
			// This fails if the error, such as a full disk, ended the whole transaction.
			if _, err := tx.Exec(ctx, "ROLLBACK TO member"); err != nil {
				return wrapUnavailable(member.err)
			}
		}
		if _, err := tx.Exec(ctx, "RELEASE member"); err != nil {
			return err
		}
	}
	return tx.commit(ctx)
}
