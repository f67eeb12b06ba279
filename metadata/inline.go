package metadata

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/duration"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// Every change to a table's inlined batches first updates its row in relations. That row lock serializes inserts, so
// batches become visible in sequence order. It also serializes inserts with commits, which change the schema only while
// the backlog is empty. A flush always removes the oldest batches.

// Errors of the statements that add and remove inlined batches.
var (
	ErrNotInlined     = errors.New("cannot inline: the schema has changed, inlining is paused, or the backlog is full")
	ErrAlreadyFlushed = errors.New("the inlined rows were flushed or discarded concurrently")
)

// Inlined holds a table's unflushed rows as of one point in time.
type Inlined struct {
	// Batches are in the table's current schema, oldest first.
	Batches []arrow.RecordBatch
	Rows    int64
	// SinceMS is the insertion time of the oldest batch.
	SinceMS int64

	tableUUID         string
	bytes             int64
	firstSeq, lastSeq int64
}

// InlineStatements add an encoded batch of the table's current schema to its
// backlog. They fail with ErrNotInlined unless that schema is still current and
// the backlog is below maxBytes.
func InlineStatements(table *Table, encoded []byte, rows, maxBytes int64) []db.Statement {
	now := time.Now().UnixMilli()
	return []db.Statement{
		db.SQL(`UPDATE relations SET inlined_rows = inlined_rows + $2, inlined_bytes = inlined_bytes + $3,
			inlined_seq = inlined_seq + 1,
			inlined_since = CASE WHEN inlined_rows = 0 THEN $4 ELSE inlined_since END
			WHERE uuid = $1 AND schema_id = $5 AND inline_paused_until <= $4 AND inlined_bytes < $6`,
			table.UUID, rows, len(encoded), now, table.CurrentSchemaID, maxBytes).OrFail(ErrNotInlined),
		db.SQL(`INSERT INTO inlined_batches (table_uuid, seq, created_ms, data) SELECT uuid, inlined_seq, $2, $3
			FROM relations WHERE uuid = $1`,
			table.UUID, now, encoded),
	}
}

// RemoveStatements remove these rows from the backlog, in the commit that
// publishes them. They fail with ErrAlreadyFlushed if another did so first.
func (i *Inlined) RemoveStatements() []db.Statement {
	// created_ms distinguishes this batch from one of a re-registered table, whose sequence numbers restart.
	return []db.Statement{
		db.SQL(`DELETE FROM inlined_batches WHERE table_uuid = $1 AND seq = $2 AND created_ms = $3`,
			i.tableUUID, i.firstSeq, i.SinceMS).OrFail(ErrAlreadyFlushed),
		db.SQL(`DELETE FROM inlined_batches WHERE table_uuid = $1 AND seq > $2 AND seq <= $3`,
			i.tableUUID, i.firstSeq, i.lastSeq),
		db.SQL(`UPDATE relations SET inlined_rows = inlined_rows - $2, inlined_bytes = inlined_bytes - $3,
			inlined_since = COALESCE((SELECT created_ms FROM inlined_batches WHERE table_uuid = $1 AND seq = $4), 0)
			WHERE uuid = $1`,
			i.tableUUID, i.Rows, i.bytes, i.lastSeq+1),
	}
}

// LoadWithInlined reads a table and its inlined rows from one database snapshot, so that each acknowledged row is in
// exactly one of them. The caller reserves the memory for the rows.
func (c *Catalog) LoadWithInlined(ctx context.Context, id ident.Table) (table *Table, inlined *Inlined, err error) {
	err = c.db.ReadSnapshot(ctx, func(q db.Querier) (err error) {
		table, err = c.loadInTransaction(ctx, q, id)
		if err == nil {
			inlined, err = readInlined(ctx, q, table)
		}
		return err
	})
	return table, inlined, err
}

// ReadInlined returns the rows that were inlined when the table was loaded and are still unflushed. It returns none if
// the schema has changed since.
func (c *Catalog) ReadInlined(ctx context.Context, table *Table) (*Inlined, error) {
	return readInlined(ctx, c.db, table)
}

// batchesPerConcat is how many stored batches are concatenated into one, to amortize the per-batch memory overhead.
const batchesPerConcat = 512

func readInlined(ctx context.Context, q db.Querier, table *Table) (*Inlined, error) {
	inlined := &Inlined{tableUUID: table.UUID}
	var decoder batch.Decoder
	var pending []arrow.RecordBatch
	concatPending := func() error {
		if len(pending) == 0 {
			return nil
		}
		rows, err := batch.Conform(batch.Concat(pending), table.CurrentSchema())
		inlined.Batches, pending = append(inlined.Batches, rows), pending[:0]
		return err
	}
	err := db.Each(ctx, q, func(row db.Row) error {
		var createdMS int64
		var encoded []byte
		if err := row.Scan(&inlined.lastSeq, &createdMS, &encoded); err != nil {
			return err
		}
		rows, err := decoder.Decode(encoded)
		if err != nil {
			return fmt.Errorf("inlined batch %d of %s: %w", inlined.lastSeq, table.Ident, err)
		}
		// Batches differ in schema if it was changed while they could not be flushed.
		if len(pending) > 0 && !pending[0].Schema().Equal(rows.Schema()) {
			if err := concatPending(); err != nil {
				return err
			}
		}
		if inlined.Rows == 0 {
			inlined.firstSeq, inlined.SinceMS = inlined.lastSeq, createdMS
		}
		inlined.Rows, inlined.bytes = inlined.Rows+rows.NumRows(), inlined.bytes+int64(len(encoded))
		pending = append(pending, rows)
		if len(pending) == batchesPerConcat {
			return concatPending()
		}
		return nil
	}, `SELECT seq, created_ms, data FROM inlined_batches
		WHERE table_uuid = $1 AND seq <= $2 AND EXISTS (SELECT 1 FROM relations WHERE uuid = $1 AND schema_id = $3)
		ORDER BY seq`,
		table.UUID, table.Inlined.LastSeq, table.CurrentSchemaID)
	if err == nil {
		err = concatPending()
	}
	return inlined, err
}

// AcquireFlushLock acquires this server's flush mutex for the table. Concurrent flushes are safe, but duplicate work.
func (c *Catalog) AcquireFlushLock(ctx context.Context, table *Table) (done func(), err error) {
	return c.mutexes.lock(ctx, "\x00flush "+table.UUID) // table keys contain no zero byte
}

// HasUnflushedRows reports whether any row that was inlined when the table was loaded is still unflushed.
func (c *Catalog) HasUnflushedRows(ctx context.Context, table *Table) (bool, error) {
	found, err := db.Column[int64](ctx, c.db, `SELECT seq FROM inlined_batches WHERE table_uuid = $1 AND seq = $2`,
		table.UUID, table.Inlined.LastSeq)
	return len(found) > 0, err
}

// ListDueFlushes returns the tables whose oldest inlined row was inserted before the given time, or whose backlog has at
// least the given number of bytes.
func (c *Catalog) ListDueFlushes(ctx context.Context, before time.Time, bytes int64) (due []Entry, err error) {
	err = db.Each(ctx, c.db, func(row db.Row) error {
		var entry Entry
		var namespace string
		err := row.Scan(&entry.UUID, &namespace, &entry.Ident.Name)
		entry.Ident.Namespace = ident.ParseNamespace(namespace)
		due = append(due, entry)
		return err
	}, `SELECT uuid, namespace, name FROM relations
		WHERE inlined_since > 0 AND (inlined_since NOT BETWEEN $1 AND $3 OR inlined_bytes >= $2) ORDER BY inlined_since`,
		before.UnixMilli(), bytes, time.Now().Add(tablemeta.MaxClockLead).UnixMilli())
	return due, err
}

// TotalBacklog sums the backlogs of all tables.
func (c *Catalog) TotalBacklog(ctx context.Context) (total Backlog, err error) {
	err = c.db.QueryRow(ctx,
		`SELECT CAST(COALESCE(SUM(inlined_rows), 0) AS BIGINT), CAST(COALESCE(SUM(inlined_bytes), 0) AS BIGINT),
		COALESCE(MIN(inlined_since), 0) FROM relations WHERE inlined_since > 0`).Scan(&total.Rows, &total.Bytes,
		&total.SinceMS)
	return total, err
}

// AllowsStaleLoad reports whether the table's max-staleness property allows a load to skip the flush of its inlined rows.
func (t *Table) AllowsStaleLoad(now time.Time) bool {
	staleness, _ := duration.Parse(t.Properties[tablemeta.PropInlineMaxStaleness]) // 0 if unset
	return !t.Inlined.MayPrecede(now.Add(-staleness))
}
