package writer

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/dustin/go-humanize"

	"github.com/restcatalog/restcatalog/internal/audit"
	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/writer/decode"
)

const (
	defaultInlineRows = 1000
	// maxInlineBytes bounds an inlined insert, both as sent and as decoded.
	maxInlineBytes = 4 << 20
	// maxInlineAttempts allows for one concurrent table change. A second rejection means that a change is waiting for
	// the backlog to drain, so the rows are written to a file.
	maxInlineAttempts = 2
)

// tryInline stores a small insert in the database, and reports whether it did.
func (in *insert) tryInline(ctx context.Context, target *destination) (_ Result, done bool, err error) {
	table := target.table
	maxRows := iceberg.Properties(table.Properties).GetInt(tablemeta.PropInlineMaxRows, defaultInlineRows)
	if maxRows <= 0 || in.Upload.Size() > maxInlineBytes || target.hasSchemaChange() ||
		in.inlineRejections >= maxInlineAttempts {
		return Result{}, false, nil
	}
	if table.Inlined.Rows == 0 && !in.canAppend(ctx, table) {
		return Result{}, false, nil
	}
	// Two bytes, as in {}, can represent a whole row of a wide table.
	maxCells := min(int64(maxRows), in.Upload.Size()/2) * int64(table.CurrentSchema().NumFields())
	limits, release, err := in.reserveDecodeMemory(ctx, maxCells)
	if err != nil {
		return Result{}, false, err
	}
	defer release()
	limits.BatchRows = maxRows + 1
	rows, err := in.decodeSmallUpload(ctx, table, limits)
	if rows == nil || err != nil {
		return Result{}, false, err
	}
	if err := in.checkFlushable(ctx, table, rows); err != nil {
		return Result{}, false, err
	}
	if table.Inlined.Bytes >= in.config.MaxBacklogBytes {
		in.metrics.backlogFull.Inc()
		return Result{}, false, fault.New(fault.Busy,
			"%s has %s of inlined rows waiting, the limit of --max-backlog; retry, or call …/flush",
			table.Ident, humanize.IBytes(uint64(table.Inlined.Bytes)))
	}
	result := Result{Rows: rows.NumRows(), Inlined: true}
	statements, err := in.buildRecordStatements(result)
	if err != nil {
		return Result{}, false, err
	}
	encoded := batch.Encode(nil, rows)
	// The table's row is locked last, so that other inserts are blocked as briefly as possible.
	statements = slices.Concat(statements, []db.Statement{audit.Statement(ctx, audit.Event{
		Action: "inline-rows", Namespace: table.Ident.Namespace, Name: table.Ident.Name, UUID: table.UUID,
		Detail: fmt.Sprint(result.Rows, " rows"),
	})}, metadata.InlineStatements(table, encoded, result.Rows, in.config.MaxBacklogBytes))
	if target.isStaged {
		_, err = in.config.Catalog.CreateStaged(ctx, table, nil, statements...)
	} else {
		err = in.config.DB.Atomic(ctx, statements...)
	}
	previousBytes, threshold := table.Inlined.Bytes, in.config.FlushBytes
	if err == nil && previousBytes < threshold && previousBytes+int64(len(encoded)) >= threshold {
		in.queueFlush(ctx, table)
	}
	return result, true, err
}

// canAppend reports whether a flush could append to the current snapshot. Unflushable rows would fail every standard
// table load, so the insert then writes a file, which returns the error to the client.
func (in *insert) canAppend(ctx context.Context, table *metadata.Table) bool {
	_, err := snapshot.ReadManifestList(ctx, in.config.Manifests.Reader(table.FS, table.UUID), table.CurrentSnapshot())
	return err == nil || fault.Is(err, fault.Unavailable) // the flush is retried after an outage
}

// decodeSmallUpload returns the whole upload as one batch, or nil if it is empty or reaches limits.BatchRows.
func (in *insert) decodeSmallUpload(
	ctx context.Context, table *metadata.Table, limits decode.Limits,
) (arrow.RecordBatch, error) {
	inputs, err := in.Upload.Streams(ctx, table.CurrentSchema(), limits)
	if err != nil {
		return nil, err
	}
	var parts []arrow.RecordBatch
	var count, size int64
	for _, input := range inputs {
		for rows, err := range input {
			if fault.Is(err, fault.TooLarge) { // it may fit the memory of a write
				return nil, nil
			} else if err != nil {
				return nil, err
			}
			count, size = count+rows.NumRows(), size+batch.Size(rows)
			if count >= int64(limits.BatchRows) || size > maxInlineBytes {
				return nil, nil
			}
			parts = append(parts, rows)
		}
	}
	if count == 0 {
		return nil, nil
	}
	return batch.Concat(parts), nil
}
