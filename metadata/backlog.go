package metadata

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
)

// maxInlinePause is when a pause of inlining expires, in case its server crashes before resumeInlining.
const maxInlinePause = 30 * time.Second

// backlogFlusher flushes inlined rows on behalf of a commit, a drop or a registration.
type backlogFlusher struct {
	*Catalog
	pausedUntil map[string]int64 // by UUID
}

// flushTable flushes the rows that are currently inlined. It returns nil if the table no longer exists.
func (d *backlogFlusher) flushTable(ctx context.Context, uuid string) error {
	if d.flush == nil {
		return errors.New("the table has inlined rows, and the catalog has no flusher")
	}
	table, err := d.LoadTableByUUID(ctx, uuid)
	if err == nil {
		_, err = d.flush(ctx, table)
	}
	return errorIf(!fault.Is(err, fault.NoSuchTable), err)
}

// pauseAndFlush is flushTable for a change that requires an empty backlog. Inserts write data files until
// resumeInlining is called; otherwise a continuous stream of inserts would starve the change.
func (d *backlogFlusher) pauseAndFlush(ctx context.Context, uuid string) error {
	until := time.Now().Add(maxInlinePause).UnixMilli()
	if d.pausedUntil == nil {
		d.pausedUntil = map[string]int64{}
	}
	d.pausedUntil[uuid] = until
	_, err := d.db.Exec(ctx, `UPDATE relations SET inline_paused_until = $1 WHERE uuid = $2`, until, uuid)
	if err != nil {
		return err
	}
	return d.flushTable(ctx, uuid)
}

// resumeInlining ends the pauses that this flusher started, unless a later change has extended them.
func (d *backlogFlusher) resumeInlining(ctx context.Context) {
	for uuid, until := range d.pausedUntil {
		_, err := d.db.Exec(context.WithoutCancel(ctx), `UPDATE relations SET inline_paused_until = 0
			WHERE uuid = $1 AND inline_paused_until = $2`, uuid, until)
		if err != nil {
			slog.WarnContext(ctx, "cannot resume inlining; the pause will expire", "error", err)
		}
	}
}

// flushForStep runs the flush that a step's attempt required. It returns an error only if the commit must fail.
func (d *backlogFlusher) flushForStep(ctx context.Context, s *commitStep) error {
	mustBeEmpty := s.next != nil // s.next is set only if needsEmptyBacklog requested the flush
	flush := d.flushTable
	if mustBeEmpty {
		flush = d.pauseAndFlush
	}
	err := flush(ctx, s.current.UUID)
	s.hasFlushed = true
	if err == nil {
		return nil
	}
	isRequired := mustBeEmpty || s.order == flushBeforeRollback
	if ctx.Err() != nil || (isRequired && isTransient(err)) || (mustBeEmpty && s.cannotFlush) {
		return newFlushRequiredError(err)
	}
	s.cannotFlush = !isTransient(err)
	slog.WarnContext(ctx, "committing while inlined rows cannot be flushed", "table", s.id, "error", err)
	return nil
}

// flushAfterCommit flushes the backlogs of the steps with the order flushAfter. A failure does not affect the commit.
func (d *backlogFlusher) flushAfterCommit(ctx context.Context, steps []*commitStep) {
	for _, s := range steps {
		if s.order != flushAfter || s.current.Inlined.Rows == 0 || !s.hasChanges() {
			continue
		}
		if err := d.flushTable(ctx, s.current.UUID); err != nil {
			slog.WarnContext(ctx, "the flush after a commit failed; the rows stay inlined", "table", s.id, "error", err)
		}
	}
}

// isTransient reports whether the same flush may succeed later, with no change to the table.
func isTransient(err error) bool {
	transientKinds := []fault.Kind{fault.Unavailable, fault.Busy, fault.CommitUnknown, fault.CommitConflict}
	return slices.Contains(transientKinds, fault.KindOf(err))
}

func newFlushRequiredError(cause error) error {
	return fault.New(fault.Unavailable, "the table's inlined rows must be flushed first, which failed: %w", cause)
}

// runAfterFlush flushes a table's backlog and calls change with its row, retrying after errConcurrentUpdate. If the
// flush fails and keepsRows is set, it calls change with the backlog intact.
func (c *Catalog) runAfterFlush(ctx context.Context, id ident.Table, keepsRows bool, change func(pointer) error) error {
	if err := checkWritable(id); err != nil {
		return err
	}
	flusher := backlogFlusher{Catalog: c}
	defer flusher.resumeInlining(ctx)
	return retryOnConflict(ctx, func() error {
		p, err := findPointer(ctx, c.db, KindTable, id)
		if err != nil {
			return err
		}
		if p.Inlined.Rows == 0 {
			return change(p)
		}
		switch err := flusher.pauseAndFlush(ctx, p.UUID); {
		case err == nil:
			return errConcurrentUpdate
		case !keepsRows:
			return newFlushRequiredError(err)
		default:
			slog.WarnContext(ctx, "inlined rows cannot be flushed, and stay with the dropped table",
				"table", id, "error", err)
			return change(p)
		}
	})
}

// countBatches returns the number of inlined batches that query selects, and their total row count.
func (c *Catalog) countBatches(ctx context.Context, query string, args ...any) (batchCount, rowCount int64, err error) {
	err = db.Each(ctx, c.db, func(row db.Row) error {
		var encoded []byte
		if err := row.Scan(&encoded); err != nil {
			return err
		}
		batchCount++
		if rows, err := batch.Decode(encoded); err == nil {
			rowCount += rows.NumRows()
		} else {
			rowCount++ // a corrupt batch must still make the backlog non-empty
		}
		return nil
	}, query, args...)
	return batchCount, rowCount, err
}

// guardUnchanged returns a statement that locks a table's row. It fails with errConcurrentUpdate if the table has had
// a commit, a flush or an inlined insert since p was read.
func guardUnchanged(p pointer) db.Statement {
	return db.SQL(`UPDATE relations SET kind = kind WHERE uuid = $1 AND metadata_location = $2 AND inlined_seq = $3`,
		p.UUID, p.MetadataLocation, p.Inlined.LastSeq).OrFail(errConcurrentUpdate)
}

// buildRecountStatements returns the statements that recompute a table's backlog totals from its batches, which contain
// rowCount rows. They fail with errConcurrentUpdate unless there are batchCount batches.
func buildRecountStatements(uuid string, batchCount, rowCount int64) []db.Statement {
	const batches = ` FROM inlined_batches WHERE table_uuid = $1`
	return []db.Statement{db.SQL(`UPDATE relations SET inlined_rows = $2,
		inlined_bytes = (SELECT COALESCE(SUM(LENGTH(data)), 0)`+batches+`),
		inlined_since = COALESCE((SELECT created_ms`+batches+` ORDER BY seq LIMIT 1), 0),
		inlined_seq = COALESCE((SELECT MAX(seq)`+batches+`), inlined_seq)
		WHERE uuid = $1 AND (SELECT COUNT(*)`+batches+`) = $3`, uuid, rowCount, batchCount).OrFail(errConcurrentUpdate)}
}

// buildBacklogRestore returns the statements that restore the inlined batches of a restored or registered table.
// Batches up to flushedBatch are omitted, because the table's metadata already contains their rows.
func (c *Catalog) buildBacklogRestore(ctx context.Context, uuid string, flushedBatch int64) ([]db.Statement, error) {
	const unflushed = ` WHERE table_uuid = $1 AND seq > $2`
	batchCount, rowCount, err := c.countBatches(ctx,
		`SELECT data FROM inlined_batches`+unflushed+` UNION ALL SELECT data FROM dropped_inlined_batches`+unflushed,
		uuid, flushedBatch)
	copyBack := db.SQL(`INSERT INTO inlined_batches (table_uuid, seq, created_ms, data)
		SELECT table_uuid, seq, created_ms, data FROM dropped_inlined_batches`+unflushed, uuid, flushedBatch)
	return append([]db.Statement{copyBack}, buildRecountStatements(uuid, batchCount, rowCount)...), err
}

// DiscardInlined deletes a table's inlined batches up to lastBatch, and returns their row count. It is the recovery
// procedure for rows that cannot be flushed, after they have been exported.
func (c *Catalog) DiscardInlined(
	ctx context.Context, id ident.Table, lastBatch int64, dryRun bool,
) (discardedRows int64, err error) {
	err = retryOnConflict(ctx, func() error {
		p, err := findPointer(ctx, c.db, KindTable, id)
		if err != nil {
			return err
		}
		const selectBatches = `SELECT data FROM inlined_batches WHERE table_uuid = $1 AND seq `
		_, discardedRows, err = c.countBatches(ctx, selectBatches+`<= $2`, p.UUID, lastBatch)
		if err != nil || dryRun || discardedRows == 0 {
			return err
		}
		batchCount, rowCount, err := c.countBatches(ctx, selectBatches+`> $2`, p.UUID, lastBatch)
		if err != nil {
			return err
		}
		return c.db.Atomic(ctx, slices.Concat([]db.Statement{
			guardUnchanged(p),
			db.SQL(`DELETE FROM inlined_batches WHERE table_uuid = $1 AND seq <= $2`, p.UUID, lastBatch),
			buildAuditStatement(ctx, "discard-inlined-rows", id, p.UUID, fmt.Sprint(discardedRows, " rows")),
		}, buildRecountStatements(p.UUID, batchCount, rowCount))...)
	})
	return discardedRows, err
}
