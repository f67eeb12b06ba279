package writer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// FlushResult is the result of a flush.
type FlushResult struct {
	Rows       int64 `json:"rows"`
	Files      int   `json:"files"`
	Bytes      int64 `json:"bytes"`
	SnapshotID int64 `json:"snapshot-id,omitempty"`
	// Table is a version whose snapshot holds every row that was inlined.
	Table *metadata.Table `json:"-"`
}

// A flush holds several copies of the backlog: encoded, concatenated and sorted.
const (
	minFlushBytes     = 16 << 20
	flushMemoryFactor = 4
)

// Flush writes to data files the rows that were inlined when table was loaded, and possibly later ones. Calls made
// during a flush share the next flush.
func (w *Writer) Flush(ctx context.Context, table *metadata.Table) (FlushResult, error) {
	if table.Inlined.Rows == 0 {
		return FlushResult{Table: table}, nil
	}
	unlock, err := w.config.Catalog.AcquireFlushLock(ctx, table)
	if err != nil {
		return FlushResult{}, err
	}
	defer unlock()
	for range maxAttempts {
		// Check before loading: a version loaded after the inlined rows are deleted contains them.
		isPending, err := w.config.Catalog.HasUnflushedRows(ctx, table)
		if err != nil {
			return FlushResult{}, err
		}
		current, err := w.config.Catalog.LoadTableByUUID(ctx, table.UUID)
		if err != nil || !isPending {
			return FlushResult{Table: current}, err
		}
		flushed, err := w.flushOnce(ctx, current)
		switch {
		case err == nil:
			w.metrics.flushes.WithLabelValues("committed").Inc()
			w.metrics.flushedRows.Add(float64(flushed.Rows))
			return flushed, nil
		case !errors.Is(err, metadata.ErrAlreadyFlushed) && !errors.Is(err, errTableChanged):
			w.metrics.flushes.WithLabelValues("failed").Inc()
			return FlushResult{}, fmt.Errorf("cannot flush the inlined rows of %s: %w", table.Ident, err)
		}
	}
	return FlushResult{}, fault.New(fault.Unavailable, "%s kept changing during the flush of its inlined rows", table.Ident)
}

func (w *Writer) flushOnce(ctx context.Context, table *metadata.Table) (FlushResult, error) {
	requiredBytes := minFlushBytes + flushMemoryFactor*table.Inlined.Bytes
	reservation, err := w.config.Budget.ReserveAs(ctx, memory.Flush, requiredBytes, requiredBytes)
	if err != nil {
		return FlushResult{}, err
	}
	defer reservation.Release()
	inlined, err := w.config.Catalog.ReadInlined(ctx, table)
	if err != nil {
		return FlushResult{}, err
	}
	if inlined.Rows == 0 {
		return FlushResult{}, metadata.ErrAlreadyFlushed
	}
	output, err := w.newOutput(ctx,
		&destination{table: table, planned: table.Metadata, spec: chooseFlushSpec(table, inlined.Batches)})
	if err != nil {
		return FlushResult{}, err
	}
	defer output.close(ctx)
	writeBytes := max(reservation.Bytes-table.Inlined.Bytes, minFlushBytes)
	if err := output.writeInlined(ctx, inlined.Batches, writeBytes); err != nil {
		return FlushResult{}, err
	}
	reservation.Release()
	output.inlined = inlined
	flushed := FlushResult{Rows: inlined.Rows, Files: len(output.files)}
	if flushed.Table, err = output.commit(ctx, tablemeta.OriginFlush, inlined.Rows, nil); err != nil {
		return FlushResult{}, err
	}
	flushed.SnapshotID = output.snapshot.Snapshot.ID
	for _, file := range output.files {
		flushed.Bytes += file.FileSizeBytes
	}
	return flushed, nil
}

// writeInlined writes rows that are already acknowledged, so it falls back to defaults where an insert would fail.
func (o *output) writeInlined(ctx context.Context, batches []arrow.RecordBatch, memoryBytes int64) error {
	table, inputs := o.target.table, []batch.Stream{batch.NewStream(batches...)}
	order, err := table.Order()
	if err == nil {
		err = o.write(ctx, order, table.Properties, inputs, memoryBytes)
	}
	// An engine may set an order, a codec or a data path that is unsupported. checkFlushable tested the defaults.
	if err != nil && ctx.Err() == nil && !fault.Is(err, fault.TooLarge) && !fault.Is(err, fault.Unavailable) {
		slog.WarnContext(ctx, "flushing unsorted, with default settings", "table", table.Ident, "error", err)
		err = o.write(ctx, nil, nil, inputs, memoryBytes)
	}
	if !fault.Is(err, fault.TooLarge) {
		return err
	}
	// Many small inserts combined can exceed the partition limit of one write, so split the rows.
	rows := batch.Concat(batches)
	half := rows.NumRows() / 2
	if half == 0 {
		return err
	}
	if err := o.writeInlined(ctx, []arrow.RecordBatch{batch.Slice(rows, 0, int(half))}, memoryBytes); err != nil {
		return err
	}
	return o.writeInlined(ctx, []arrow.RecordBatch{batch.Slice(rows, int(half), int(rows.NumRows()))}, memoryBytes)
}
