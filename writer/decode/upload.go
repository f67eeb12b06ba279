// Package decode converts an uploaded CSV, JSON, Parquet or Arrow body to record batches in a table's schema.
//
// [Spool.Receive] stores the whole body first, so that a slow client uses only disk space and the rows can be read
// more than once: to infer their types, and again if the table's schema changes. Text is split into chunks of
// complete rows, which are decoded in parallel and delivered in order.
//
// The syntax of each format is in its own package: csv, json, arrowipc and internal/parquet/parquetread. Package
// textvalue parses and classifies single values. This package has what the formats share (column profiles, schema
// inference and array builders) and one formatDecoder for each format that connects the two.
//
// An ambiguous value, such as 01/02/2024 or 1,234, must be resolved by the rest of the upload; otherwise the error
// names the option that resolves it. Every input error is a classified fault that gives the line or row, the
// column and the value.
package decode

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/writer/decode/csv"
	"github.com/restcatalog/restcatalog/writer/decode/textvalue"
)

// Limits that apply to every upload.
const (
	MaxColumns  = 4096 // fields of an inferred schema, nested ones included
	MaxDepth    = 32   // levels of nesting in an inferred schema
	MaxRowBytes = 16 << 20
)

// Upload is a received body. Its methods must not run concurrently, but the
// streams that it returns may.
type Upload struct {
	options Options
	body    storedBody
	file    *os.File        // nil if the body is in memory
	profile *columnProfile  // result of the last profiling pass, or nil
	layout  *csv.Layout     // cached layout of a CSV body
	parquet *parquetDecoder // cached decoder of a Parquet body
	// sampling is true if profile covers only the first chunk, and sampleFailed once later rows have contradicted it.
	sampling, sampleFailed bool
	nanosecondColumns      map[string]bool
}

// Limits bounds the memory that reading an upload takes.
type Limits struct {
	// MemoryBytes is the approximate maximum that decoding may allocate, in bytes.
	MemoryBytes int64
	// BatchRows, if positive, limits the rows in a batch, for a reader that may stop early. Memory is then a hard
	// limit: Parquet pages that exceed it cause a fault.TooLarge.
	BatchRows int
}

// workerCount returns how many chunks may be decoded at once.
func (p Limits) workerCount() int {
	return max(1, min(runtime.GOMAXPROCS(0)+1, int(p.MemoryBytes/(4*chunkBytes))))
}

// formatDecoder is implemented once for each input format.
type formatDecoder interface {
	// profileColumns records the upload's columns and value types in the empty profile root.
	profileColumns(ctx context.Context, root *columnProfile, pace Limits) error
	openStreams(ctx context.Context, target *target, pace Limits) ([]batch.Stream, error)
}

// Size returns the bytes of the body, decompressed.
func (u *Upload) Size() int64 { return u.body.Size() }

// EstimateSortBytes returns an upper estimate of the memory needed to sort all rows.
func (u *Upload) EstimateSortBytes() int64 {
	if u.options.Format == Parquet {
		if decoder, err := openParquet(u); err == nil { // Streams reports an error
			return decoder.estimateSortBytes()
		}
	}
	return 6 * u.Size()
}

// MinDecodeBytes returns the minimum memory for decoding: for Parquet, one page and the dictionary of every column.
func (u *Upload) MinDecodeBytes() int64 {
	if u.options.Format == Parquet {
		if decoder, err := openParquet(u); err == nil { // Streams reports an error
			return decoder.pageBytes
		}
	}
	return 0
}

// checkRowCount rejects a Parquet or Arrow body whose row count is implausible for its size. Null rows take no space.
func (u *Upload) checkRowCount(rows int64) error {
	if limit := max(minExpansionLimitBytes, u.Size()*maxExpansionRatio); rows < 0 || rows > limit {
		return fault.New(fault.TooLarge, "the body has more rows than the limit of %d for its size; send it in parts",
			limit)
	}
	return nil
}

// Format returns the body's format.
func (u *Upload) Format() Format { return u.options.Format }

// Close releases the temporary file.
func (u *Upload) Close() {
	if u.file != nil {
		_ = u.file.Close() // the content is discarded
	}
}

func (u *Upload) openDecoder(existing *iceberg.Schema, limits Limits) (formatDecoder, error) {
	switch u.options.Format {
	case CSV:
		return openCSV(u, existing)
	case NDJSON, JSON:
		return openJSON(u)
	case Parquet:
		return openParquet(u)
	case Arrow:
		return &arrowDecoder{upload: u, maxBatchBytes: limits.MemoryBytes}, nil
	}
	return nil, fmt.Errorf("unknown format %q", u.options.Format)
}

func (u *Upload) profileColumns(ctx context.Context, existing *iceberg.Schema, limits Limits) error {
	decoder, err := u.openDecoder(existing, limits)
	if err != nil {
		return err
	}
	u.profile = nil
	root := newRootProfile(existing, u.options.Types)
	if err := decoder.profileColumns(ctx, root, limits); err != nil {
		return err
	}
	u.profile = root
	return nil
}

// InferSchema returns a schema for the whole upload: existing (which may be nil) with any new columns appended. Their ids
// follow lastID; in a new schema, the top-level columns get 1 to n. The schema may be inferred from a sample, and is
// confirmed only when Streams has delivered every row. After any error from either method, call [Upload.Reconsider].
func (u *Upload) InferSchema(
	ctx context.Context, existing *iceberg.Schema, lastID int, limits Limits,
) (*iceberg.Schema, error) {
	u.sampling = existing == nil && !u.sampleFailed && u.options.Format.IsText() && u.Size() > 2*chunkBytes
	if err := u.profileColumns(ctx, existing, limits); err != nil {
		return nil, err
	}
	return inferSchema(u.profile, existing, lastID, u.nanosecondColumns)
}

// Streams returns the rows in the given schema, as streams that may be read in parallel. Their concatenation is in
// input order. After an error, call [Upload.Reconsider].
func (u *Upload) Streams(ctx context.Context, schema *iceberg.Schema, limits Limits) ([]batch.Stream, error) {
	arrowSchema, err := batch.Schema(schema)
	if err != nil {
		return nil, err
	}
	decoder, err := u.openDecoder(schema, limits)
	if err != nil {
		return nil, err
	}
	into := &target{schema: schema, arrow: arrowSchema, profile: u.profile, sampled: u.sampling, options: &u.options}
	return decoder.openStreams(ctx, into, limits)
}

// ShouldRetry reports whether a retry, from Infer if that was used, may succeed after failure. Unambiguous values are
// decoded in one pass; the upload is profiled here only if a value's format depends on other rows.
func (u *Upload) ShouldRetry(ctx context.Context, failure error, schema *iceberg.Schema, limits Limits) (bool, error) {
	cause, ok := errors.AsType[*columnError](failure)
	switch {
	case errors.Is(failure, csv.ErrUnquotedCell):
		u.layout.QuotesSignificant = true
		return true, nil
	case u.sampling && failure != nil:
		u.sampling, u.sampleFailed, u.profile = false, true, nil
		return true, nil
	case !ok:
		return false, nil
	case u.profile == nil && (errors.Is(cause, textvalue.ErrDecimalSeparator) ||
		errors.Is(cause, textvalue.ErrDateOrder)):
		err := u.profileColumns(ctx, schema, limits)
		if errors.Is(err, csv.ErrUnquotedCell) {
			return u.ShouldRetry(ctx, err, schema, limits)
		}
		return true, err
	case cause.inferredTimestamp && !u.options.Format.IsText() && errors.Is(cause, scalar.ErrPrecision) &&
		!u.nanosecondColumns[cause.column]:
		if u.nanosecondColumns == nil {
			u.nanosecondColumns = map[string]bool{}
		}
		u.nanosecondColumns[cause.column] = true
		return true, nil
	}
	return false, nil
}
