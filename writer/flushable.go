package writer

import (
	"context"
	"math"
	"slices"
	"weak"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/writer/datafile"
)

// A row is inlined only if a flush can write it. That depends on the table's layout and on the row's values.
// A layout is tested once, by a dry run of the flush's own code, so no list of bad layouts needs maintenance.
// The sort order and the write properties are not part of it: a flush falls back to the defaults.

// layoutKey identifies a layout. A table's versions share each schema and spec, and neither is ever modified.
type layoutKey struct {
	schema        weak.Pointer[iceberg.Schema]
	spec          weak.Pointer[iceberg.PartitionSpec]
	formatVersion int
}

// layoutCache holds the validator of each layout whose dry run succeeded.
type layoutCache = lru.Cache[layoutKey, *datafile.Validator]

func newLayoutCache() *layoutCache {
	const maxLayouts = 4096
	cache, _ := lru.New[layoutKey, *datafile.Validator](maxLayouts) // only a size below 1 is an error
	return cache
}

const (
	// maxCounterValue leaves room for a flush to add to a table's sequence number and next row id.
	maxCounterValue = math.MaxInt64 / 2
	// safePartitionBytes is well below the limit on the partition values of one write.
	safePartitionBytes = 4 << 20
)

// checkFlushable returns an error, naming the cause, if a flush could not write rows to the table.
func (w *Writer) checkFlushable(ctx context.Context, table *metadata.Table, rows arrow.RecordBatch) error {
	schema, spec := table.CurrentSchema(), table.DefaultSpec()
	if max(table.LastSequenceNumber, table.NextRowID) > maxCounterValue {
		return fault.New(fault.Unsupported,
			"last-sequence-number %d or next-row-id %d of %s is too close to overflowing",
			table.LastSequenceNumber, table.NextRowID, table.Ident)
	}
	// Each partition field may copy a whole value, so with several, one row of a large batch could exceed the limit.
	if spec.NumFields() > 1 && batch.Size(rows)*int64(spec.NumFields()) > safePartitionBytes {
		if err := datafile.CheckPartitionLimits(schema, spec, rows); err != nil {
			return err
		}
	}
	key := layoutKey{weak.Make(schema), weak.Make(spec), table.FormatVersion}
	validator, isTested := w.flushableLayouts.Get(key)
	if !isTested {
		validator = datafile.NewValidator(schema, spec)
	}
	if err := validator.Validate(rows); err != nil || isTested {
		return err
	}
	if err := dryRunFlush(ctx, table.Metadata, batch.Slice(rows, 0, 1)); err != nil {
		return err
	}
	w.flushableLayouts.Add(key, validator)
	return nil
}

// chooseFlushSpec returns the default spec, unless a row's partition value overflows in it. An insert that
// races with a change of spec was checked against an earlier one, so the newest spec that fits is used.
func chooseFlushSpec(table *metadata.Table, batches []arrow.RecordBatch) *iceberg.PartitionSpec {
	schema := table.CurrentSchema()
	for _, spec := range slices.Backward(append(slices.Clone(table.Specs()), table.DefaultSpec())) {
		validator := datafile.NewValidator(schema, spec)
		overflows := slices.ContainsFunc(batches, func(rows arrow.RecordBatch) bool {
			return validator.Validate(rows) != nil
		})
		if !overflows && datafile.CheckPartitionLimits(schema, spec, batch.Slice(batches[0], 0, 1)) == nil {
			return spec
		}
	}
	return table.DefaultSpec()
}

// dryRunFlush takes rows through every encoding of a flush, in memory: the inlined batch, Parquet and the manifest.
func dryRunFlush(ctx context.Context, table *tablemeta.Metadata, rows arrow.RecordBatch) error {
	rows, err := batch.Decode(batch.Encode(nil, rows))
	if err != nil {
		return fault.New(fault.Unsupported, "the table's schema cannot be stored: %w", err)
	}
	if rows, err = batch.Conform(rows, table.CurrentSchema()); err != nil {
		return err
	}
	written, err := datafile.Write(ctx, datafile.Request{
		FS: discardFS{}, Location: table.Location, Schema: table.CurrentSchema(), Spec: *table.DefaultSpec(),
		Inputs: []batch.Stream{batch.NewStream(rows)}, Workers: 1,
	})
	if err != nil {
		return err
	}
	_, _, err = manifest.Write(table, []manifest.File{written[0].File})
	return err
}

// discardFS accepts new files and stores nothing. datafile.Write calls no other method unless the table has key
// indexes.
type discardFS struct{ storage.FS }

func (discardFS) Create(context.Context, string) (storage.Writer, error) { return discardWriter{}, nil }
func (discardFS) Remove(context.Context, string) error                   { return nil }

type discardWriter struct{}

func (discardWriter) Write(data []byte) (int, error) { return len(data), nil }
func (discardWriter) Close() error                   { return nil }
func (discardWriter) Abort()                         {}
