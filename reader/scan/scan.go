package scan

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"runtime"
	"strconv"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetread"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/internal/sizedlru"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning"
)

const (
	nameMappingProperty = "schema.name-mapping.default"
	// parallelOpens hides the latency of object storage when files are small.
	parallelOpens = 8
	// maxPrefetchedChunks is the number of column chunks, of about 1 KiB each, above which a footer is not read ahead.
	maxPrefetchedChunks = 2048
	// readAheadBatches is the number of decoded batches that one row group may buffer for its consumer.
	readAheadBatches   = 2
	defaultMemoryBytes = 16 << 20
)

// Request specifies a read of one table.
type Request struct {
	FS       storage.FS
	Metadata *tablemeta.Metadata
	// Schema is the projection. It may include Position, iceberg.RowID()
	// and iceberg.LastUpdatedSequenceNumber().
	Schema *iceberg.Schema
	// Filter may be nil, and may reference columns that are not in Schema.
	Filter *filter.Expr
	// KeepDictionaries allows top-level string and binary columns to be returned as Arrow dictionaries.
	KeepDictionaries bool
	// MemoryBytes is the approximate memory for one stream's read-ahead and batch, excluding
	// the current page and dictionary of each column. The default is 16 MiB.
	MemoryBytes int64
	// BatchRows is the maximum row count of a batch. Zero selects the default.
	BatchRows int
	// BypassCache bypasses the footer cache.
	BypassCache bool
}

// Scan reads tasks of one table in one schema.
type Scan struct {
	scanner  *Scanner
	request  Request
	schema   *arrow.Schema
	fieldIDs []int // of the schema's columns
	mapping  iceberg.NameMapping
	// filterSchema has the columns that the filter references.
	filterSchema   *iceberg.Schema
	evaluateFilter rowPredicate
	positions      positionDeletes
	equality       equalityDeletes
}

// Open validates a request and returns its scan. It performs no I/O.
func (s *Scanner) Open(request Request) (*Scan, error) {
	request.MemoryBytes = cmp.Or(request.MemoryBytes, defaultMemoryBytes)
	scan := &Scan{scanner: s, request: request, evaluateFilter: compileFilter(request.Filter)}
	scan.positions.files = sizedlru.New(s.getMaxDeleteBytes(), (*positionFile).sizeBytes)
	scan.equality.indexes, scan.equality.files = map[string]*equalityIndex{}, map[keyDigest]loadedFile{}
	var err error
	if scan.schema, err = batch.Schema(request.Schema); err != nil {
		return nil, err
	}
	for _, field := range request.Schema.Fields() {
		scan.fieldIDs = append(scan.fieldIDs, field.ID)
	}
	if text, ok := request.Metadata.Properties[nameMappingProperty]; ok {
		if err := json.Unmarshal([]byte(text), &scan.mapping); err != nil {
			return nil, fault.New(fault.Corrupt, "the table property %s is malformed: %w", nameMappingProperty, err)
		}
	}
	if scan.filterSchema, err = scan.buildProbeSchema(nil); err != nil {
		return nil, err
	}
	return scan, nil
}

// The typical memory for each row of a delete file.
const (
	positionRowBytes = 2
	equalityRowBytes = keyOverheadBytes + 16
)

// getMaxDeleteBytes returns a scan's memory limit for each kind of delete.
func (s *Scanner) getMaxDeleteBytes() int64 { return s.workBytes / 4 }

// getMaxKeyBytes returns the memory limit for equality delete keys.
// The rest of getMaxDeleteBytes is for the spill buffer and the set of loaded files.
func (s *Scanner) getMaxKeyBytes() int64 { return s.getMaxDeleteBytes() / 8 * 5 }

// GetMaxKeysInMemory returns the approximate number of equality delete keys above which a scan spills to disk.
func (s *Scanner) GetMaxKeysInMemory() int64 { return s.getMaxKeyBytes() / equalityRowBytes }

// EstimateKeyMemory estimates a scan's memory for keyCount equality delete keys.
func (s *Scanner) EstimateKeyMemory(keyCount int64) int64 {
	return min(min(keyCount, s.getMaxDeleteBytes())*equalityRowBytes, s.getMaxDeleteBytes())
}

// EstimateSnapshotDeleteMemory estimates a scan's memory for deletes from a snapshot's summary. The snapshot may be nil.
func (s *Scanner) EstimateSnapshotDeleteMemory(snapshot *tablemeta.Snapshot) (bytes int64) {
	if snapshot == nil {
		return 0
	}
	rowBytesByKey := map[string]int64{
		"total-position-deletes": positionRowBytes,
		"total-equality-deletes": equalityRowBytes,
	}
	for key, rowBytes := range rowBytesByKey {
		// ParseUint returns zero for a missing key, and saturates at 40 bits.
		rowCount, _ := strconv.ParseUint(snapshot.Summary[key], 10, 40)
		bytes += min(int64(rowCount)*rowBytes, s.getMaxDeleteBytes())
	}
	return bytes
}

// EstimateDeleteMemory estimates a scan's memory for the delete files of tasks.
func (s *Scanner) EstimateDeleteMemory(tasks []pruning.Task) int64 {
	var positionBytes, equalityBytes int64
	counted := map[*manifest.File]bool{}
	for _, task := range tasks {
		for _, file := range task.Deletes {
			rowCount := min(file.RecordCount, s.getMaxDeleteBytes())
			switch {
			case counted[file]:
			case file.Content == manifest.EqualityDeletes:
				equalityBytes += rowCount * equalityRowBytes
			default:
				positionBytes += rowCount * positionRowBytes
			}
			counted[file] = true
		}
	}
	return min(positionBytes, s.getMaxDeleteBytes()) + min(equalityBytes, s.getMaxDeleteBytes())
}

// OpenEntry opens the Parquet file of a manifest entry, using the same footer cache as scans.
func (s *Scanner) OpenEntry(
	ctx context.Context, files storage.FS, tableUUID string, entry *manifest.File,
) (*parquetread.File, error) {
	return s.openParquet(s.newLazyFile(ctx, files, entry.Path), tableUUID, entry, false)
}

func (s *Scanner) openParquet(
	source *lazyFile, tableUUID string, entry *manifest.File, uncached bool,
) (*parquetread.File, error) {
	// The key includes the table, so that a table cannot get another table's footer by referencing its path,
	// and the snapshot, because a later snapshot may add a different file at the same path.
	key := tableUUID + strconv.FormatInt(entry.SnapshotID, 10) + " " + entry.Path
	if footer, ok := s.footers.Get(key); ok && !uncached {
		return footer.Open(source), nil
	}
	defer source.acquire()()
	storageFile, err := source.getOrOpen()
	if err != nil {
		return nil, err
	}
	file, err := parquetread.Open(source, storageFile.Size(), entry.Path)
	if err != nil {
		return nil, err
	}
	s.footers.Put(key, file.Footer)
	return file, nil
}

func (s *Scan) buildReadOptions() parquetread.Options {
	return parquetread.Options{
		NameMapping: s.mapping, BatchRows: s.request.BatchRows, BufferBytes: s.request.MemoryBytes / 2,
		MaxBytes: max(s.scanner.workBytes, 256<<20),
	}
}

// ReadTask streams one task's rows in file order, on the caller's goroutine.
func (s *Scan) ReadTask(ctx context.Context, task pruning.Task) batch.Stream {
	return func(yield func(arrow.RecordBatch, error) bool) {
		source := s.scanner.newLazyFile(ctx, s.request.FS, task.File.Path)
		defer source.acquire()()
		streams, err := s.openRowGroupStreams(ctx, task, source)
		if err != nil {
			yield(nil, err)
			return
		}
		pipeline.Concat(streams...)(yield)
	}
}

// OpenRowGroups opens a task, and returns a stream for each row group that may contain matching
// rows, in file order. The streams may be read in parallel, or left unread.
func (s *Scan) OpenRowGroups(ctx context.Context, task pruning.Task) ([]batch.Stream, error) {
	return s.openRowGroupStreams(ctx, task, s.scanner.newLazyFile(ctx, s.request.FS, task.File.Path))
}

// openTasks yields the row group streams of the tasks in order. It opens files ahead of the consumer, in parallel,
// unless their footers are large.
func (s *Scan) openTasks(ctx context.Context, tasks iter.Seq2[pruning.Task, error]) iter.Seq2[batch.Stream, error] {
	type openFunc = func() ([]batch.Stream, error)
	columnCount := len(s.request.Metadata.CurrentSchema().FieldIDs())
	// The streams outlive the pipeline stage that opens them, so they use ctx and not the stage's context.
	prefetch := func(_ context.Context, task pruning.Task) (open openFunc, err error) {
		open = sync.OnceValues(func() ([]batch.Stream, error) { return s.OpenRowGroups(ctx, task) })
		if columnCount*max(1, len(task.File.SplitOffsets)) <= maxPrefetchedChunks {
			_, err = open()
		}
		return open, err
	}
	listStreams := func(_ context.Context, open openFunc) iter.Seq2[batch.Stream, error] {
		streams, err := open()
		if err != nil {
			return func(yield func(batch.Stream, error) bool) { yield(nil, err) }
		}
		return pipeline.FromValues(streams...)
	}
	return pipeline.FlatMap(ctx, pipeline.Map(ctx, tasks, parallelOpens, prefetch), 1, 1, listStreams)
}

// ReadTasks streams the rows of the tasks in order, decoding in parallel.
func (s *Scan) ReadTasks(ctx context.Context, tasks iter.Seq2[pruning.Task, error]) batch.Stream {
	return func(yield func(arrow.RecordBatch, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		streams := s.openTasks(ctx, tasks)
		readStream := func(_ context.Context, stream batch.Stream) batch.Stream { return stream }
		for b, err := range pipeline.FlatMap(ctx, streams, getDecoderCount(), readAheadBatches, readStream) {
			if !yield(b, err) || err != nil {
				cancel() // before the pipeline waits for its goroutines
				return
			}
		}
	}
}

func getDecoderCount() int { return min(runtime.GOMAXPROCS(0)+1, 8) }

// EstimateParallelBytes estimates the memory that ReadTasks uses, given a request's MemoryBytes.
func EstimateParallelBytes(memoryBytes int64) int64 {
	return int64(getDecoderCount()) * memoryBytes * (2 + readAheadBatches) / 2
}

// FilterAndProject filters and projects rows that are not in a file, such as inlined ones.
func (s *Scan) FilterAndProject(b arrow.RecordBatch) (arrow.RecordBatch, error) {
	if !s.request.Filter.IsTrue() {
		probe, err := batch.Conform(b, s.filterSchema)
		if err != nil {
			return nil, err
		}
		keep, err := s.evaluateFilter(probe)
		if err != nil {
			return nil, err
		}
		b = batch.Filter(b, keep)
	}
	return batch.Conform(b, s.request.Schema)
}
