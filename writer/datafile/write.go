// Package datafile writes rows as a table's data files: partitioned, sorted, and rolled over near the
// target size. Inserts, flushes and compaction all use it. It commits nothing.
//
// Each row gets a key of order-preserving bytes: its partition's index, then its sort key. Package
// extsort sorts by that key, its workers encode the sorted chunks as row groups, and the row groups
// are appended to files in order.
//
// Within a partition, the key ranges of one call's files do not overlap, but adjacent files may share
// a boundary key. All files but the last are within 20% of the target size, unless one row or one
// footer is too large for that, or a file reaches MaxRowGroups.
package datafile

import (
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetwrite"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning/keyindex"
	"github.com/restcatalog/restcatalog/reader/extsort"
	"github.com/restcatalog/restcatalog/sortorder"
)

// Request describes one write.
type Request struct {
	FS       storage.FS
	Location string // of the table
	// Prefix is the prefix of every file name.
	Prefix string
	// Schema is the schema of every batch. To preserve row lineage, include its two fields.
	Schema *iceberg.Schema
	Spec   iceberg.PartitionSpec
	// Partition, if not nil, is the partition tuple of every row, and no transform is applied.
	Partition [][]byte
	// Order sorts the rows, and its standard order ID is recorded for each file. If it is
	// nil or unsorted, the rows of an unpartitioned write keep the order of Inputs.
	Order      *sortorder.Order
	Properties iceberg.Properties

	// Inputs hold rows in any order, and several are read concurrently. Their string
	// and binary columns may be dictionaries.
	Inputs []batch.Stream
	// Runs are inputs that are already sorted, each within one partition. They
	// are merged as streams, and one that is out of order causes a
	// *batch.UnsortedError. About three batches of each are in memory at once.
	Runs []batch.Stream

	// MemoryBytes is the limit in bytes, excluding what the input streams hold. Zero means DefaultMemoryBytes.
	MemoryBytes int64
	// SpillDir is the directory for temporary files. Empty means the system's temporary directory.
	SpillDir string
	// Workers is the maximum number of cores to use. Zero means all.
	Workers int
}

// DefaultMemoryBytes is the default for Request.MemoryBytes.
const DefaultMemoryBytes = 256 << 20

// MaxFiles is the maximum number of files, and therefore of partitions, in one write.
const MaxFiles = 100_000

// WrittenFile is a finished, durable file. Its key indexes, if the table has any, are written too.
type WrittenFile struct {
	manifest.File
	// FirstKey and LastKey are the keys of its first and last row under the request's order, if any.
	FirstKey, LastKey []byte

	indexPaths []string
}

// Write writes the request's rows. If it fails, it leaves no file behind. No
// input stream is in use after it returns. Pass new rows through a Validator first.
func Write(ctx context.Context, request Request) (_ []WrittenFile, err error) {
	defer fault.Recover(&err, fault.Internal, "writing data files")
	j, err := newJob(request.withoutEmptyStructs())
	if err != nil {
		return nil, err
	}
	out := newRollingWriter(ctx, j)
	return out.finish(j.writeRows(out))
}

// Discard removes files that were written and will never be committed. It
// works even if ctx has been cancelled.
func Discard(ctx context.Context, fs storage.FS, written []WrittenFile) error {
	ctx = context.WithoutCancel(ctx)
	var errs []error
	for _, file := range written {
		for _, path := range append([]string{file.Path}, file.indexPaths...) {
			errs = append(errs, fs.Remove(ctx, path))
		}
	}
	return errors.Join(errs...)
}

// job is a validated request with its encoder and limits.
type job struct {
	Request
	sort        extsort.Request
	encoder     *parquetwrite.Encoder
	partitioner *partitioner
	indexes     keyindex.Indexes
	targetSize  int64
}

const (
	targetSizeProperty = "write.target-file-size-bytes"
	defaultTargetSize  = 512 << 20
)

func newJob(request Request) (*job, error) {
	j := &job{Request: request, indexes: keyindex.New(request.FS, request.Location, request.Schema, request.Properties)}
	if j.Order == nil {
		j.Order = sortorder.Unsorted()
	}
	if j.Order.IsUnsorted() {
		j.Inputs, j.Runs = slices.Concat(j.Inputs, j.Runs), nil
	}
	if j.MemoryBytes <= 0 {
		j.MemoryBytes = DefaultMemoryBytes
	}
	schema, err := batch.Schema(j.Schema)
	if err != nil {
		return nil, err
	}
	if j.partitioner, err = newPartitioner(j.Request); err != nil {
		return nil, err
	}
	if j.encoder, err = parquetwrite.NewEncoder(j.Schema, j.Properties, toParquetOrder(j.Order)); err != nil {
		return nil, err
	}
	j.sort = extsort.Request{
		Schema: schema, Inputs: j.Inputs, Runs: j.Runs,
		MemoryBytes: j.MemoryBytes, SpillDir: j.SpillDir, Workers: j.Workers,
	}
	if j.Order.IsSorted() || j.partitioner.isComputed() {
		j.sort.EncodeKeys = j.encodeKeys
	}
	j.targetSize, err = ParseTargetSize(j.Properties)
	return j, err
}

// ParseTargetSize returns a table's target file size. An invalid property value returns a fault.Invalid.
func ParseTargetSize(properties iceberg.Properties) (int64, error) {
	settings := parquetwrite.Settings{Properties: properties}
	size := settings.ParseInt(targetSizeProperty, 1, defaultTargetSize)
	return size, settings.Err
}

func toParquetOrder(order *sortorder.Order) parquetwrite.Order {
	parquetOrder := parquetwrite.Order{SourceIDs: order.SourceIDs()}
	for _, field := range order.Fields() {
		if _, isIdentity := field.Transform.(iceberg.IdentityTransform); !isIdentity {
			break
		}
		parquetOrder.Columns = append(parquetOrder.Columns, parquetwrite.SortColumn{
			FieldID:    field.SourceID,
			Descending: field.Direction == sortorder.Descending,
			NullsFirst: field.NullOrder == sortorder.NullsFirst,
		})
	}
	return parquetOrder
}

// encodeKeys returns each row's key: its partition index, if that is computed, followed by its sort key.
func (j *job) encodeKeys(rows arrow.RecordBatch) (keys batch.Strings, err error) {
	if j.Order.IsSorted() {
		sortKeys, err := j.Order.Keys(rows)
		if err != nil {
			return keys, err
		}
		keys = batch.ViewStrings(sortKeys)
	}
	if j.partitioner.isComputed() {
		return j.partitioner.prefixKeys(rows, keys)
	}
	return keys, nil
}

// writeRows sorts and encodes the rows, and passes the row groups to out.
func (j *job) writeRows(out *rollingWriter) (err error) {
	defer fault.Recover(&err, fault.Internal, "writing data files")
	for groups, err := range extsort.Sort(out.ctx, j.sort, newRowGroupEncoder(j).encodeChunk) {
		if err != nil {
			return err
		}
		for _, group := range groups {
			if err := out.addRowGroup(group); err != nil {
				return err
			}
		}
	}
	return nil
}
