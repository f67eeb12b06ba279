package compaction

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/scan"
	"github.com/restcatalog/restcatalog/writer/datafile"
)

const (
	// minRunRows is the row count below which sorting a file is faster than keeping it open in a merge.
	minRunRows = 4096
	// streamBytes is the read-ahead and batch of one input. The runs of a merge
	// share mergeBytes instead, so that their batches stay in the processor's cache.
	streamBytes    = 2 << 20
	minStreamBytes = 256 << 10
	mergeBytes     = 32 << 20
	// writerStreams is the writer's memory per run, as a multiple of the stream's buffer size.
	writerStreams = 7
	// columnBytes is the page and dictionary that an open column usually holds.
	columnBytes = 512 << 10
	// minWorkerBytes and maxWorkerBytes bound the memory in which one core sorts and encodes.
	minWorkerBytes = 24 << 20
	maxWorkerBytes = 128 << 20
)

// readError identifies the file that a rewrite could not read.
type readError struct {
	path string
	error
}

func (e *readError) Unwrap() error { return e.error }

// copyRows writes a group's live rows as new files.
func (w *rewriter) copyRows(ctx context.Context, in groupInputs, job Job, workers int) ([]datafile.WrittenFile, error) {
	schema := w.table.CurrentSchema()
	if w.table.FormatVersion >= 3 {
		schema = iceberg.NewSchema(schema.ID,
			append(schema.Fields(), iceberg.RowID(), iceberg.LastUpdatedSequenceNumber())...)
	}
	mapping, err := parseNameMapping(w.table)
	if err != nil {
		return nil, err
	}
	c := &copier{
		rewriter: w, schema: schema, mapping: mapping, job: job, workers: workers,
		fileBytes: estimateOpenFileBytes(in.listTasks(), schema),
	}
	c.deleteBytes = w.Scanner.EstimateDeleteMemory(in.listTasks())
	written, err := c.write(ctx, in)
	if errors.Is(err, batch.ErrUnsorted) {
		// A file's sort-order-id was incorrect, or the table's order has changed.
		written, err = c.write(ctx, groupInputs{unsorted: in.listTasks()})
	}
	return written, err
}

// estimateSortBytes estimates the memory in which files sort without spilling.
func estimateSortBytes(tasks []pruning.Task, schema *iceberg.Schema) (total int64) {
	const keyBytes, cellBytes, expansion = 48, 16, 6
	for _, task := range tasks {
		total += max(expansion*task.File.FileSizeBytes, task.File.RecordCount*int64(keyBytes+cellBytes*schema.NumFields()))
	}
	return total
}

// estimateBatchBytes returns the overhead of a batch, excluding its values. Every file yields at least one batch.
func estimateBatchBytes(schema *iceberg.Schema) int64 {
	return int64(len(schema.FieldIDs())+1) * batch.ColumnOverhead
}

// copier connects a scan to the writer.
type copier struct {
	*rewriter
	schema    *iceberg.Schema
	mapping   iceberg.NameMapping
	validator *datafile.Validator
	job       Job
	workers   int
	fileBytes int64
	// deleteBytes is the memory for the deletes of one scan. The runs share one scan, and the unsorted files another.
	deleteBytes int64
	// finishedFileCount counts the files that were read completely, and readRowCount their rows.
	readRowCount, finishedFileCount atomic.Int64
}

func (c *copier) write(ctx context.Context, in groupInputs) ([]datafile.WrittenFile, error) {
	tasks, runBytes := in.listTasks(), min(max(mergeBytes/int64(len(in.runs)+1), minStreamBytes), streamBytes)
	reservation, err := c.reserveMemory(ctx, in, runBytes)
	if err != nil {
		return nil, err
	}
	defer reservation.Release()
	partition, shared := c.findCommonPartition(tasks)
	c.validator = datafile.NewValidator(c.schema, nil)
	if !shared {
		c.validator = datafile.NewValidator(c.schema, c.table.DefaultSpec())
		// The rows may span many partitions, which the rows of a run must not.
		in = groupInputs{unsorted: tasks}
	}
	in, openBytes := c.fitRunsToMemory(in, runBytes, reservation.Bytes)
	request := datafile.Request{
		FS: c.table.FS, Location: c.table.Location, Prefix: c.lease.ID, Properties: c.table.Properties,
		Schema: c.schema, Spec: *c.table.DefaultSpec(), Partition: partition, Order: c.order,
		MemoryBytes: max(reservation.Bytes-openBytes, reservation.Bytes/4), SpillDir: c.SpillDir, Workers: c.workers,
	}
	if request.Runs, err = c.openStreams(ctx, in.runs, runBytes); err != nil {
		return nil, err
	}
	if request.Inputs, err = c.openStreams(ctx, slices.Collect(slices.Chunk(in.unsorted, 1)), streamBytes); err != nil {
		return nil, err
	}
	c.readRowCount.Store(0)
	c.finishedFileCount.Store(0)
	written, err := datafile.Write(ctx, request)
	if err != nil {
		return nil, err
	}
	var writtenRows int64
	for _, file := range written {
		writtenRows += file.RecordCount
	}
	readRows := c.readRowCount.Load()
	unreadFiles := int64(len(tasks)) - c.finishedFileCount.Load()
	if writtenRows != readRows || unreadFiles != 0 {
		c.discard(ctx, written)
		return nil, fmt.Errorf("compaction read %d rows, left %d files unfinished, and wrote %d rows",
			readRows, unreadFiles, writtenRows)
	}
	return written, nil
}

// findCommonPartition returns the partition of the default spec that all the files are in, if there is one.
// A group references its files by path, and a table may list one path in two partitions.
func (c *copier) findCommonPartition(tasks []pruning.Task) (partition [][]byte, shared bool) {
	first := &tasks[0].File
	key := snapshot.WidenedPartitionKey(c.table.Metadata, first)
	if first.SpecID != c.table.DefaultSpecID || slices.ContainsFunc(tasks, func(task pruning.Task) bool {
		return snapshot.WidenedPartitionKey(c.table.Metadata, &task.File) != key
	}) {
		return nil, false
	}
	return snapshot.WidenPartition(c.table.Metadata, first), true
}

// estimateOpenFileBytes returns the peak memory of any one open file: its footer, and a page and the dictionary of each
// column. In a wide table, the row group size is a tighter bound.
func estimateOpenFileBytes(tasks []pruning.Task, schema *iceberg.Schema) int64 {
	const minColumns, readerBytes, chunkBytes = 16, 2 << 10, 400
	columns := int64(len(schema.FieldIDs()))
	maxBytes := minColumns * int64(columnBytes)
	for i := range tasks {
		groups := max(1, int64(len(tasks[i].File.SplitOffsets)))
		maxBytes = max(maxBytes, estimateSortBytes(tasks[i:i+1], schema)/groups+columns*(readerBytes+groups*chunkBytes))
	}
	return min(maxBytes, columns*columnBytes)
}

// estimateStreamBytes returns the memory of an open stream, excluding the batches that it has yielded.
func (c *copier) estimateStreamBytes(stream int64) int64 { return stream + c.fileBytes }

// estimateFixedBytes returns the memory of a group that does not depend on how it is merged.
func (c *copier) estimateFixedBytes(in groupInputs) int64 {
	scanCount := int64(min(len(in.runs), 1) + min(len(in.unsorted), 1))
	batchBytes := int64(len(in.unsorted)) * estimateBatchBytes(c.schema)
	workerBytes := int64(c.workers) * c.estimateStreamBytes(streamBytes)
	return c.listBytes + scanCount*c.deleteBytes + batchBytes + workerBytes
}

// reserveMemory waits for the minimum memory, and reserves enough to avoid a spill if that is available.
func (c *copier) reserveMemory(ctx context.Context, in groupInputs, runBytes int64) (*memory.Reservation, error) {
	minBytes := c.estimateFixedBytes(in) + int64(c.workers)*minWorkerBytes
	workerBytes := min(estimateSortBytes(in.listTasks(), c.schema), int64(c.workers)*maxWorkerBytes)
	mergeInputBytes := int64(len(in.runs)) * (c.estimateStreamBytes(runBytes) + writerStreams*runBytes) * 4 / 3
	maxBytes := minBytes + workerBytes + estimateSortBytes(in.unsorted, c.schema) + mergeInputBytes
	if c.job.Background {
		maxBytes = min(maxBytes, c.Budget.WorkBytes()/2)
	}
	return c.Budget.Reserve(ctx, minBytes, maxBytes)
}

// fitRunsToMemory keeps as many runs as can be open within memoryBytes, longest first, and moves the others to the
// unsorted inputs. It also returns the memory of the open inputs.
func (c *copier) fitRunsToMemory(
	in groupInputs, runBytes, memoryBytes int64,
) (fitted groupInputs, reservedBytes int64) {
	fitted.unsorted, reservedBytes = slices.Clone(in.unsorted), c.estimateFixedBytes(in)
	longestFirst := slices.SortedStableFunc(slices.Values(in.runs), func(a, b []pruning.Task) int {
		return cmp.Compare(estimateSortBytes(b, c.schema), estimateSortBytes(a, c.schema))
	})
	for i, run := range longestFirst {
		if reservedBytes+c.estimateStreamBytes(runBytes)+int64(i+1)*writerStreams*runBytes <= memoryBytes/4*3 {
			fitted.runs, reservedBytes = append(fitted.runs, run), reservedBytes+c.estimateStreamBytes(runBytes)
		} else {
			fitted.unsorted = append(fitted.unsorted, run...)
		}
	}
	return fitted, reservedBytes
}

// openStreams returns a stream for each sequence of files.
func (c *copier) openStreams(
	ctx context.Context, sequences [][]pruning.Task, memoryBytes int64,
) ([]batch.Stream, error) {
	reader, err := c.Scanner.Open(scan.Request{
		FS: c.table.FS, Metadata: c.table.Metadata, Schema: c.schema, KeepDictionaries: true, MemoryBytes: memoryBytes,
	})
	if err != nil {
		return nil, err
	}
	streams := make([]batch.Stream, len(sequences))
	for i, tasks := range sequences {
		streams[i] = c.streamTasks(ctx, reader, tasks)
	}
	return streams, nil
}

// streamTasks reads files sequentially, and counts their rows.
func (c *copier) streamTasks(ctx context.Context, reader *scan.Scan, tasks []pruning.Task) batch.Stream {
	return func(yield func(arrow.RecordBatch, error) bool) {
		for _, task := range tasks {
			if err := c.checkNameMapping(ctx, c.table, c.mapping, &task.File); err != nil {
				yield(nil, &readError{task.File.Path, err})
				return
			}
			var readRows int64
			for rows, err := range reader.ReadTask(ctx, task) {
				if err == nil {
					err = c.validateRows(rows)
				}
				if err != nil {
					yield(nil, &readError{task.File.Path, err})
					return
				}
				readRows += rows.NumRows()
				batchBytes := float64(task.File.FileSizeBytes) * float64(rows.NumRows()) / float64(max(task.File.RecordCount, 1))
				c.reportProgress(ctx, int64(batchBytes))
				if !yield(rows, nil) {
					return
				}
			}
			if err := checkRowCount(task, readRows); err != nil {
				yield(nil, &readError{task.File.Path, err})
				return
			}
			c.readRowCount.Add(readRows)
			c.finishedFileCount.Add(1)
		}
	}
}

// validateRows returns a fault.Unsupported, which skips their file, for rows that cannot be written exactly.
func (c *copier) validateRows(rows arrow.RecordBatch) error {
	if err := c.validator.Validate(rows); err != nil {
		return fault.New(fault.Unsupported, "%w", err)
	}
	return nil
}

// checkRowCount verifies that the number of live rows read from a file is within the range that its manifests imply.
func checkRowCount(task pruning.Task, readRows int64) error {
	minRows := task.File.RecordCount
	for _, d := range task.Deletes {
		minRows -= d.RecordCount
		if d.Content == manifest.EqualityDeletes {
			minRows = 0
		}
	}
	if readRows < minRows || readRows > task.File.RecordCount {
		return fault.New(fault.Corrupt, "the file has %d live rows, but the manifests say %d to %d",
			readRows, max(minRows, 0), task.File.RecordCount)
	}
	return nil
}

func (w *rewriter) reportProgress(ctx context.Context, bytes int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.progress.Done = min(w.progress.Done+bytes, w.progress.Total)
	jobs.ReportProgress(ctx, w.progress)
}
