package metadata

import (
	"context"
	"log/slog"
	"time"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

const exportHint = "the rows are safe, and GET …/inlined-rows exports them"

// Flush flushes the rows that were inlined when the table was loaded, and returns a version that contains them. It
// fails with fault.Unavailable, or with fault.NoSuchTable if the table was dropped.
func (c *Catalog) Flush(ctx context.Context, table *Table) (*Table, error) {
	if table.Inlined.Rows == 0 {
		return table, nil
	}
	flushed, err := c.flush(ctx, table)
	return flushed, ClassifyFlushError(ctx, table, err)
}

// ClassifyFlushError converts a flush's error, which may be nil, for a caller that cannot proceed without the flush.
func ClassifyFlushError(ctx context.Context, table *Table, err error) error {
	switch kind := fault.KindOf(err); {
	case err == nil || kind == fault.NoSuchTable || ctx.Err() != nil:
		return err
	case kind == fault.Internal:
		slog.ErrorContext(ctx, "a flush failed", "table", table.Ident, "error", err)
		return fault.New(fault.Unavailable, "cannot flush the inlined rows of %s; see the server log for the cause; %s",
			table.Ident, exportHint)
	}
	return fault.New(fault.Unavailable, "%v; %s", err, exportHint)
}

// LoadFlushed loads a table for a client that cannot read inlined rows. Its current snapshot contains every row
// acknowledged before the call, unless the table's max-staleness property allows a delay.
func (c *Catalog) LoadFlushed(ctx context.Context, id ident.Table) (*Table, error) {
	for start := time.Now(); ; {
		table, err := c.LoadTable(ctx, id)
		if err != nil || table.AllowsStaleLoad(time.Now()) {
			return table, err
		}
		flushed, err := c.Flush(ctx, table)
		// Rows committed during the flush may be newer than rows that are still inlined. A reader must not see only the
		// newer ones.
		if err != nil || !hasConcurrentCommit(table, flushed) || time.Since(start) > flushTimeout {
			return flushed, err
		}
	}
}

// flushTimeout bounds how long LoadFlushed repeats the flush because of concurrent commits.
const flushTimeout = 2 * time.Second

// hasConcurrentCommit reports whether a commit other than a flush or a compaction moved the main branch between two
// versions.
func hasConcurrentCommit(before, after *Table) bool {
	head := before.CurrentSnapshot()
	for s := range after.Ancestors(after.CurrentSnapshot()) {
		if head != nil && s.ID == head.ID {
			return false
		}
		if !isFlushOrCompaction(s) {
			return true
		}
	}
	return head != nil
}

func isFlushOrCompaction(s *tablemeta.Snapshot) bool {
	origin := s.Summary[tablemeta.OriginKey]
	return origin == tablemeta.OriginFlush || origin == tablemeta.OriginCompaction
}
