package reader

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/parquet/sortfooter"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/extsort"
	"github.com/restcatalog/restcatalog/reader/scan"
	"github.com/restcatalog/restcatalog/sortorder"
)

const (
	// pageBytes estimates the page and dictionary that an open file holds for each column.
	pageBytes = 512 << 10
	// minRunBytes is the memory of an open file, excluding its pages.
	minRunBytes = 64 << 10
	// minSortBytes is the minimum memory reservation of a sort.
	minSortBytes = 32 << 20
	// footerConcurrency hides the latency of object storage.
	footerConcurrency = 16
)

// sortedRun is a sequence of files whose concatenated rows are in the table's order.
type sortedRun struct {
	tasks []pruning.Task
	// first and last are nil if the file's footer does not record its keys.
	first, last []byte
	// bytes estimates the peak memory for reading one of the files.
	bytes int64
}

// readOrdered merges the files if all follow the table's order and fit in memory
// together. Otherwise it sorts the rows, through temporary files.
func (rd *Reader) readOrdered(ctx context.Context, r boundRead) (batch.Stream, error) {
	order, err := r.table.Order()
	if err != nil {
		return nil, err
	}
	if order.IsUnsorted() {
		return nil, fault.New(fault.Invalid, "table %s has no sort order; set one, or leave out ordered=true",
			r.table.Ident)
	}
	outputSchema := r.request.Schema
	if order, err = BindOrder(order.Unbound(), outputSchema.Fields(), r.table); err != nil {
		return nil, err
	}
	r.request.Schema = order.Schema()
	return pipeline.Produce(func(emit func(arrow.RecordBatch) bool) error {
		tasks, release, err := r.plan.CollectReserved(ctx, rd.Memory, rd.Memory.WorkBytes()/2)
		if err != nil {
			return err
		}
		defer release()
		runs, err := rd.buildSortedRuns(ctx, r, order, tasks)
		if err != nil {
			return err
		}
		requiredBytes := int64(MinStreamBytes)
		for _, run := range runs {
			requiredBytes += run.bytes
		}
		rows := rd.mergeRuns(ctx, r, order, runs, requiredBytes)
		if (len(runs) == 0 && len(tasks) > 0) || requiredBytes > rd.Memory.WorkBytes()/2 {
			rows = rd.sortExternally(ctx, r, order, tasks)
		}
		for b, err := range rows {
			if err == nil {
				b, err = batch.Conform(b, outputSchema)
			}
			if err != nil || !emit(b) {
				return err
			}
		}
		return nil
	}), nil
}

// BindOrder binds an order to the given columns, which may be of an older schema, and any others that it reads.
func BindOrder(
	order sortorder.Unbound, fields []iceberg.NestedField, table *metadata.Table,
) (_ *sortorder.Order, err error) {
	for _, key := range order.Fields {
		for _, id := range key.SourceIDs() {
			if fields, err = scan.IncludeTableField(fields, table.Metadata, id); err != nil {
				return nil, err
			}
		}
	}
	return order.Bind(iceberg.NewSchema(0, fields...))
}

// buildSortedRuns chains the tasks into few runs. It returns none if a file is not known to be sorted, or they are too
// many to merge.
func (rd *Reader) buildSortedRuns(
	ctx context.Context, r boundRead, order *sortorder.Order, tasks []pruning.Task,
) ([]*sortedRun, error) {
	describe := func(ctx context.Context, task pruning.Task) (*sortedRun, error) {
		if err := scan.CheckTaskReadable(task, r.request.Schema); err != nil {
			return nil, err
		}
		file, err := rd.Scanner.OpenEntry(ctx, r.table.FS, r.table.UUID, &task.File)
		if err != nil {
			return nil, err
		}
		run := &sortedRun{tasks: []pruning.Task{task}}
		for _, group := range file.RowGroups {
			run.bytes = max(run.bytes,
				min(4*group.UncompressedBytes, MinStreamBytes+int64(len(r.request.Schema.FieldIDs()))*pageBytes))
		}
		run.bytes += minRunBytes
		if fingerprint, first, last, ok := sortfooter.Decode(file.LookupMetadata); ok && fingerprint == order.Fingerprint() {
			run.first, run.last = first, last
			return run, nil
		}
		if id := task.File.SortOrderID; id != nil {
			if declared, ok := r.table.SortOrderByID(*id); ok &&
				declared.BindUnchecked(order.Schema()).Satisfies(order) {
				return run, nil
			}
		}
		return nil, nil
	}
	var fileRuns []*sortedRun
	for fileRun, err := range pipeline.Map(ctx, pipeline.FromValues(tasks...), footerConcurrency, describe) {
		if err != nil || fileRun == nil {
			return nil, err
		}
		fileRuns = append(fileRuns, fileRun)
	}
	slices.SortStableFunc(fileRuns, func(a, b *sortedRun) int { return bytes.Compare(a.first, b.first) })
	var runs []*sortedRun
	for _, next := range fileRuns {
		index := slices.IndexFunc(runs, func(run *sortedRun) bool {
			return run.last != nil && bytes.Compare(run.last, next.first) <= 0
		})
		if index < 0 {
			runs = append(runs, next)
			if int64(len(runs))*minRunBytes > rd.Memory.WorkBytes()/2 {
				return nil, nil
			}
			continue
		}
		run := runs[index]
		run.tasks = append(run.tasks, next.tasks...)
		run.last = next.last
		run.bytes = max(run.bytes, next.bytes)
	}
	return runs, nil
}

func (rd *Reader) mergeRuns(
	ctx context.Context, r boundRead, order *sortorder.Order, runs []*sortedRun, requiredBytes int64,
) batch.Stream {
	return pipeline.Produce(func(emit func(arrow.RecordBatch) bool) error {
		reservation, err := rd.reserveForRows(ctx, r, requiredBytes, requiredBytes)
		if err != nil {
			return err
		}
		defer reservation.Release()
		r.request.MemoryBytes = MinStreamBytes
		s, err := rd.Scanner.Open(r.request)
		if err != nil {
			return err
		}
		streams := make([]batch.Stream, len(runs), len(runs)+1)
		for i, run := range runs {
			var taskStreams []batch.Stream
			for _, task := range run.tasks {
				taskStreams = append(taskStreams, s.ReadTask(ctx, task))
			}
			streams[i] = pipeline.Concat(taskStreams...)
		}
		inlined, err := sortInMemory(r.streamInlinedRows(s), order)
		if err != nil {
			return err
		}
		keys := func(b arrow.RecordBatch) (batch.Keys, error) { return order.Keys(b) }
		err = pipeline.ForEach(batch.Merge(ctx, append(streams, inlined), keys), emit)
		if unsorted, ok := errors.AsType[*batch.UnsortedError](err); ok && unsorted.Stream < len(runs) {
			return fault.New(fault.Conflict,
				"%s claims the table's sort order, but its rows are out of order; compact the table",
				runs[unsorted.Stream].tasks[0].File.Path)
		}
		return err
	})
}

// sortInMemory is for inlined rows, whose size is capped.
func sortInMemory(rows batch.Stream, order *sortorder.Order) (batch.Stream, error) {
	batches, err := batch.Collect(rows)
	if err != nil || len(batches) == 0 {
		return batch.NewStream(), err
	}
	all := batch.Concat(batches)
	keys, err := order.Keys(all)
	if err != nil {
		return nil, err
	}
	sorted := make([]int32, all.NumRows())
	for i := range sorted {
		sorted[i] = int32(i)
	}
	slices.SortStableFunc(sorted, func(a, b int32) int { return bytes.Compare(keys.Value(int(a)), keys.Value(int(b))) })
	return batch.NewStream(batch.Take(all, sorted)), nil
}

// sortExternally sorts into a temporary file, so that the sort's memory is released before the first row is sent.
func (rd *Reader) sortExternally(
	ctx context.Context, r boundRead, order *sortorder.Order, tasks []pruning.Task,
) batch.Stream {
	return pipeline.Produce(func(emit func(arrow.RecordBatch) bool) error {
		file, err := rd.sortToFile(ctx, r, order, tasks)
		if err != nil {
			return err
		}
		defer file.Close()
		r.deleteBytes = 0      // the deletes have been applied
		r.mustNotQueue = false // a retry would repeat the sort
		streamBytes := scan.EstimateParallelBytes(MinStreamBytes)
		reservation, err := rd.reserveForRows(ctx, r, streamBytes, streamBytes)
		if err != nil {
			return err
		}
		defer reservation.Release()
		return pipeline.ForEach(file.Read(ctx), emit)
	})
}

func (rd *Reader) sortToFile(
	ctx context.Context, r boundRead, order *sortorder.Order, tasks []pruning.Task,
) (*extsort.SortedFile, error) {
	schema, err := batch.Schema(r.request.Schema)
	if err != nil {
		return nil, err
	}
	const expansionFactor = 8 // from file size to size in memory
	maxBytes := int64(minSortBytes)
	for _, task := range tasks {
		maxBytes += expansionFactor * task.File.FileSizeBytes
	}
	r.consumerBytes = 0 // the consumer receives no row until the sort ends
	if r.class == memory.Download {
		r.class = memory.Bulk
	}
	reservation, err := rd.reserveForRows(ctx, r, minSortBytes, maxBytes)
	if err != nil {
		return nil, err
	}
	defer reservation.Release()
	r.request.MemoryBytes = min(MaxStreamBytes, reservation.Bytes/4/scan.EstimateParallelBytes(1))
	r.request.BatchRows = 0
	s, err := rd.Scanner.Open(r.request)
	if err != nil {
		return nil, err
	}
	return extsort.SortToFile(ctx, extsort.Request{
		Schema: schema,
		EncodeKeys: func(rows arrow.RecordBatch) (batch.Strings, error) {
			keys, err := order.Keys(rows)
			if err != nil {
				return batch.Strings{}, err
			}
			return batch.ViewStrings(keys), nil
		},
		Inputs:      []batch.Stream{s.ReadTasks(ctx, pipeline.FromValues(tasks...)), r.streamInlinedRows(s)},
		MemoryBytes: reservation.Bytes - scan.EstimateParallelBytes(r.request.MemoryBytes),
		SpillDir:    rd.SpillDir,
	})
}
