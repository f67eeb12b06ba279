package writer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/sortorder"
	"github.com/restcatalog/restcatalog/writer/datafile"
	"github.com/restcatalog/restcatalog/writer/decode"
)

// Request is one insert.
type Request struct {
	Table  ident.Table
	Upload *decode.Upload
	// Create makes a missing table and namespace, and Evolve adds missing columns.
	Create, Evolve bool
	// Sort, Partition and FormatVersion describe a new table. If set, they must match an existing one.
	Sort, Partition *string
	FormatVersion   int
	// Record, if set, returns statements to run in the insert's transaction.
	Record func(Result) ([]db.Statement, error)
}

// Result is the result of an insert.
type Result struct {
	Rows    int64 `json:"rows"`
	Inlined bool  `json:"inlined"`
}

// maxAttempts bounds the attempts of an insert or a flush when the table changes concurrently.
const maxAttempts = 8

var errTableChanged = fault.New(fault.Conflict,
	"the table's schema or partitioning kept changing during the insert; nothing was inserted")

// insert is a request in progress.
type insert struct {
	*Writer
	Request
	inlineRejections int
}

// CheckTable rejects a request whose table is missing and will not be created. It needs no Upload.
func (w *Writer) CheckTable(ctx context.Context, request Request) error {
	if request.Create {
		return nil
	}
	err := w.config.Catalog.Exists(ctx, metadata.KindTable, request.Table)
	if fault.Is(err, fault.NoSuchTable) {
		return fmt.Errorf("%w; add create=true to make it from these rows", err)
	}
	return err
}

// Insert appends the upload's rows to the table.
func (w *Writer) Insert(ctx context.Context, request Request) (Result, error) {
	in := &insert{Writer: w, Request: request}
	for attempts := 0; ; {
		result, err := in.runAttempt(ctx)
		switch {
		case err == nil:
			w.metrics.rows.WithLabelValues(getPathLabel(result.Inlined)).Add(float64(result.Rows))
			w.metrics.bytes.WithLabelValues(string(in.Upload.Format())).Add(float64(in.Upload.Size()))
			return result, nil
		case errors.Is(err, errRetryDecode):
		case errors.Is(err, metadata.ErrNotInlined):
			in.inlineRejections++
		case errors.Is(err, errTableChanged), in.Create && fault.Is(err, fault.AlreadyExists):
			attempts++
			if attempts == maxAttempts {
				return Result{}, err
			}
		default:
			return Result{}, err
		}
	}
}

var errRetryDecode = errors.New("decode the upload again with revised column types")

func (in *insert) runAttempt(ctx context.Context) (Result, error) {
	target, err := in.resolveDestination(ctx)
	if err != nil {
		return Result{}, in.checkDecodeRetry(ctx, err, nil)
	}
	result, done, err := in.tryInline(ctx, target)
	if !done && err == nil {
		result, err = in.writeFiles(ctx, target)
	}
	if err != nil && target.isStaged {
		storage.RemoveEmptyDirs(target.table.Location)
	}
	return result, in.checkDecodeRetry(ctx, err, target.planned.CurrentSchema())
}

// checkDecodeRetry returns errRetryDecode if decoding the upload again may avoid cause, and otherwise cause.
func (in *insert) checkDecodeRetry(ctx context.Context, cause error, schema *iceberg.Schema) error {
	if !fault.Is(cause, fault.Invalid) {
		return cause
	}
	return in.withDecodeMemory(ctx, func(limits decode.Limits) error {
		shouldRetry, err := in.Upload.ShouldRetry(ctx, cause, schema, limits)
		if err == nil && shouldRetry {
			return errRetryDecode
		}
		return cmp.Or(err, cause)
	})
}

// Memory for an insert. One within both unreserved limits is read without a
// reservation, so that small inserts never wait behind a large sort.
const (
	maxUnreservedBytes = 256 << 10
	maxUnreservedCells = 256 << 10
	minDecodeBytes     = 16 << 20
	maxDecodeBytes     = 256 << 20
	decodeBytesPerCore = 32 << 20
	minWriteBytes      = 64 << 20
)

// withDecodeMemory reserves memory for a pass over the upload that retains no rows, and runs it.
func (in *insert) withDecodeMemory(ctx context.Context, pass func(decode.Limits) error) error {
	limits, release, err := in.reserveDecodeMemory(ctx, 0)
	if err != nil {
		return err
	}
	defer release()
	return pass(limits)
}

// reserveDecodeMemory returns the limits for a pass over the upload that retains at most the given number of cells.
func (in *insert) reserveDecodeMemory(ctx context.Context, cells int64) (_ decode.Limits, release func(), err error) {
	if in.Upload.Size() <= maxUnreservedBytes && cells <= maxUnreservedCells {
		return decode.Limits{MemoryBytes: minDecodeBytes}, func() {}, nil
	}
	size := in.Upload.Size()
	reservation, err := in.config.Budget.ReserveAs(ctx, classifyBody(size), minDecodeBytes, min(maxDecodeBytes, 4*size))
	if err != nil {
		return decode.Limits{}, nil, err
	}
	return decode.Limits{MemoryBytes: reservation.Bytes}, reservation.Release, nil
}

// classifyBody returns the class of the reservations for reading a body.
func classifyBody(bodyBytes int64) memory.Class {
	if bodyBytes <= maxInlineBytes {
		return memory.Short
	}
	return memory.Bulk
}

// ReserveToDecompress waits for the memory to decompress a body of bodyBytes.
func (w *Writer) ReserveToDecompress(ctx context.Context, memoryBytes, bodyBytes int64) (release func(), err error) {
	reservation, err := w.config.Budget.ReserveAs(ctx, classifyBody(bodyBytes), memoryBytes, 0)
	if err != nil {
		return nil, err
	}
	return reservation.Release, nil
}

// reserveWriteMemory returns memory for sorting the upload, and the part of it that decoding may use.
func (in *insert) reserveWriteMemory(ctx context.Context) (*memory.Reservation, decode.Limits, error) {
	pageBytes := in.Upload.MinDecodeBytes()
	if pool := in.config.Budget.WorkBytes(); pageBytes > pool-pool/8 {
		return nil, decode.Limits{}, fault.New(fault.TooLarge,
			"one row group's pages need %d MiB; write smaller pages, or raise --memory-limit", pageBytes>>20)
	}
	reservation, err := in.config.Budget.Reserve(ctx, minWriteBytes+pageBytes,
		datafile.DefaultMemoryBytes+pageBytes+in.Upload.EstimateSortBytes())
	if err != nil {
		return nil, decode.Limits{}, err
	}
	if in.Upload.Format() == decode.Arrow { // a record batch is held whole
		return reservation, decode.Limits{MemoryBytes: reservation.Bytes / 2}, nil
	}
	decodeBytes := min(reservation.Bytes/4, decodeBytesPerCore*int64(runtime.GOMAXPROCS(0)+1))
	return reservation, decode.Limits{MemoryBytes: max(pageBytes, decodeBytes)}, nil
}

// writeFiles sorts the rows into files, and commits them.
func (in *insert) writeFiles(ctx context.Context, target *destination) (Result, error) {
	reservation, limits, err := in.reserveWriteMemory(ctx)
	if err != nil {
		return Result{}, err
	}
	defer reservation.Release()
	var order *sortorder.Order
	if target.planned.GetBoolProperty(tablemeta.PropSortOnInsert, true) {
		if order, err = in.getScaledOrder(ctx, target, limits); err != nil {
			return Result{}, err
		}
	}
	inputs, err := in.Upload.Streams(ctx, target.planned.CurrentSchema(), limits)
	if err != nil {
		return Result{}, err
	}
	var decoded atomic.Int64
	validator := datafile.NewValidator(target.planned.CurrentSchema(), target.planned.DefaultSpec())
	for i, input := range inputs {
		inputs[i] = countRows(validator.ValidateStream(input), &decoded)
	}
	output, err := in.newOutput(ctx, target)
	if err != nil {
		return Result{}, err
	}
	defer output.close(ctx)
	if err := output.write(ctx, order, target.planned.Properties, inputs, reservation.Bytes-limits.MemoryBytes); err != nil {
		return Result{}, err
	}
	reservation.Release() // a schema change flushes first, which needs memory of its own
	result := Result{Rows: decoded.Load()}
	if result.Rows == 0 && !target.isStaged && !target.hasSchemaChange() {
		return result, nil
	}
	extra, err := in.buildRecordStatements(result)
	if err == nil {
		_, err = output.commit(ctx, tablemeta.OriginInsert, result.Rows, extra)
	}
	return result, err
}

// getScaledOrder returns the table's order. A z-order that has no scaling yet is scaled to a sample of the upload.
func (in *insert) getScaledOrder(
	ctx context.Context, target *destination, limits decode.Limits,
) (*sortorder.Order, error) {
	order, err := target.planned.Order()
	if err != nil || !order.NeedsScale(0) {
		return order, err
	}
	inputs, err := in.Upload.Streams(ctx, target.planned.CurrentSchema(), limits)
	if err != nil {
		return nil, err
	}
	sampler := order.NewSampler()
	for _, input := range inputs {
		for rows, err := range input {
			if err == nil {
				err = sampler.Add(rows)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	target.scaledOrder = sampler.Order()
	return target.scaledOrder, nil
}

func (in *insert) buildRecordStatements(result Result) ([]db.Statement, error) {
	if in.Record == nil {
		return nil, nil
	}
	return in.Record(result)
}

func countRows(stream batch.Stream, total *atomic.Int64) batch.Stream {
	return func(yield func(arrow.RecordBatch, error) bool) {
		for rows, err := range stream {
			if err == nil {
				total.Add(rows.NumRows())
			}
			if !yield(rows, err) {
				return
			}
		}
	}
}
