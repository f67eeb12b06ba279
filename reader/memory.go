package reader

import (
	"context"
	"errors"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/reader/scan"
)

// A read waits for MinStreamBytes per stream, and reserves up to MaxStreamBytes if that is available.
const (
	MinStreamBytes = 1 << 20
	MaxStreamBytes = 16 << 20
)

// estimatePageBytes estimates the pages that a parallel scan holds for its columns, beside its streams' memory.
func estimatePageBytes(schema *iceberg.Schema) int64 {
	const columnBytes, maxRowGroupBytes = 16 << 10, 8 << 20
	return scan.EstimateParallelBytes(min(int64(len(schema.FieldIDs()))*columnBytes, maxRowGroupBytes))
}

// reserveForRows also reserves for the read's deletes, pages and consumer, and excludes them from the reservation's
// Bytes.
func (rd *Reader) reserveForRows(
	ctx context.Context, r boundRead, minBytes, maxBytes int64,
) (reservation *memory.Reservation, err error) {
	overhead := r.deleteBytes + r.consumerBytes + estimatePageBytes(r.request.Schema)
	if r.mustNotQueue && rd.Memory.WouldWait(r.class, minBytes+overhead) {
		return nil, errWouldQueue
	}
	switch r.class {
	case memory.Bulk:
		reservation, err = rd.Memory.ReserveForRequest(ctx, minBytes+overhead, maxBytes+overhead)
	case memory.Short:
		reservation, err = rd.Memory.ReserveAs(ctx, r.class, minBytes+overhead, 0)
	default:
		reservation, err = rd.Memory.ReserveAs(ctx, r.class, minBytes+overhead, maxBytes+overhead)
	}
	if err == nil { // a pool smaller than the request is reserved entirely
		reservation.Bytes = max(reservation.Bytes-overhead, min(minBytes, reservation.Bytes/2))
	}
	return reservation, err
}

// A point read is one that ends within both of these. It never holds memory while it waits for its client.
const (
	pointReadBytes   = 1 << 20
	pointReadTimeout = 5 * time.Second
)

var (
	errWouldQueue   = errors.New("the read's reservation would queue")
	errNotPointRead = errors.New("the read exceeds pointReadBytes or pointReadTimeout")
)

// withPointReadBypass returns the stream that open makes for r. If that would queue behind downloads, the read
// first runs in the priority pool. If it exceeds the limits of a point read, its rows are discarded and it queues.
func (rd *Reader) withPointReadBypass(
	ctx context.Context, r boundRead, open func(context.Context, boundRead) (batch.Stream, error),
) (batch.Stream, error) {
	nonBlocking := r
	nonBlocking.mustNotQueue = true
	rows, err := open(ctx, nonBlocking)
	if err != nil {
		return nil, err
	}
	return pipeline.Produce(func(emit func(arrow.RecordBatch) bool) error {
		// errWouldQueue precedes the first row.
		if err := pipeline.ForEach(rows, emit); !errors.Is(err, errWouldQueue) {
			return err
		}
		batches, err := collectPointRead(ctx, r, open)
		rows = batch.NewStream(batches...)
		if errors.Is(err, errNotPointRead) {
			rows, err = open(ctx, r)
		}
		if err != nil {
			return err
		}
		return pipeline.ForEach(rows, emit)
	}), nil
}

func collectPointRead(
	ctx context.Context, r boundRead, open func(context.Context, boundRead) (batch.Stream, error),
) ([]arrow.RecordBatch, error) {
	timeoutCtx, cancel := context.WithTimeout(ctx, pointReadTimeout)
	defer cancel()
	r.class, r.consumerBytes = memory.Short, 0
	rows, err := open(timeoutCtx, r)
	if err != nil {
		return nil, err
	}
	var batches []arrow.RecordBatch
	var totalBytes int64
	err = pipeline.ForEach(rows, func(b arrow.RecordBatch) bool {
		batches = append(batches, b)
		totalBytes += batch.DecodedSize(b)
		return totalBytes <= pointReadBytes
	})
	if totalBytes > pointReadBytes || (timeoutCtx.Err() != nil && ctx.Err() == nil) {
		return nil, errNotPointRead
	}
	return batches, err
}

const (
	// inlinedSizeFactor covers a backlog as decoded, and as filtered or sorted.
	inlinedSizeFactor = 3
	// unreservedInlinedBytes is the largest backlog that a read decodes without waiting.
	unreservedInlinedBytes = 64 << 10
)

// loadForRead returns a table and, for its latest version, its inlined rows from the same database snapshot.
// It reserves their memory before it decodes them. The caller must call release, unless there is an error.
func (rd *Reader) loadForRead(ctx context.Context, id ident.Table, version Version) (
	table *metadata.Table, batches []arrow.RecordBatch, release func(), err error,
) {
	table, err = rd.Tables.LoadTable(ctx, id)
	if err != nil || table.Inlined.Rows == 0 || !version.IsLatest() {
		return table, nil, func() {}, err
	}
	reservation := &memory.Reservation{Release: func() {}}
	if table.Inlined.Bytes > unreservedInlinedBytes {
		reservation, err = rd.Memory.ReserveAs(ctx, memory.InlinedRows, inlinedSizeFactor*table.Inlined.Bytes, 0)
		if err != nil {
			return nil, nil, nil, err
		}
	}
	table, inlined, err := rd.Tables.LoadWithInlined(ctx, id)
	if err != nil {
		reservation.Release()
		return nil, nil, nil, err
	}
	if reservation.Bytes == 0 {
		return table, inlined.Batches, reservation.Release, nil
	}
	// The backlog may have grown during the wait.
	remainder := rd.Memory.Charge(memory.InlinedRows, max(inlinedSizeFactor*table.Inlined.Bytes-reservation.Bytes, 0))
	return table, inlined.Batches, func() {
		reservation.Release()
		remainder.Release()
	}, nil
}
