package datafile

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"strings"

	"github.com/apache/iceberg-go"
	"golang.org/x/sync/errgroup"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/parquet/sortfooter"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/sortorder"
)

// maxOpenFiles limits the files that are being written to storage concurrently.
const maxOpenFiles = 16

// MaxRowGroups returns the maximum number of row groups in one file of schema. Writers and readers hold the whole
// footer, at about 1 KiB for each column chunk, and a wide table that compresses well has many column chunks.
func MaxRowGroups(schema *iceberg.Schema) int {
	const maxColumnChunks, minColumnCount = 1 << 15, 16
	return max(1, maxColumnChunks/max(minColumnCount, len(schema.FieldIDs())))
}

// rollingWriter appends row groups, which arrive in key order, to a sequence of files.
type rollingWriter struct {
	*job
	// ctx is cancelled at the write's first error, with that error as its cause.
	ctx             context.Context
	cancel          context.CancelCauseFunc
	fileWriters     errgroup.Group
	pathPrefix      string
	files           []*WrittenFile
	maxRowGroups    int
	maxPendingBytes int64

	// The current file. groups is nil if there is none.
	groups          chan rowGroup
	partition       int
	fileBytes       int64
	remainingGroups int
	// pending holds the row groups that follow a full file. If the partition ends before they exceed
	// maxPendingBytes, they are appended to that file, which avoids a very small one.
	pending      []rowGroup
	pendingBytes int64
}

func newRollingWriter(ctx context.Context, j *job) *rollingWriter {
	namePrefix := strings.TrimPrefix(j.Prefix+"-"+strings.ToLower(rand.Text()), "-")
	w := &rollingWriter{
		job:             j,
		pathPrefix:      storage.Join(resolveDataDirectory(j.Request), namePrefix),
		maxRowGroups:    MaxRowGroups(j.Schema),
		maxPendingBytes: min(j.targetSize/5, j.sort.ChunkBytes()),
	}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.fileWriters.SetLimit(maxOpenFiles)
	return w
}

// resolveDataDirectory uses write.data.path only if it is within the table's location.
func resolveDataDirectory(request Request) string {
	location, _ := storage.Normalize(request.Location)
	path, err := storage.Normalize(request.Properties["write.data.path"])
	if err == nil && location != "" && storage.Within(location, path) {
		return path
	}
	return storage.Join(request.Location, "data")
}

func (w *rollingWriter) addRowGroup(group rowGroup) error {
	if w.groups != nil {
		atGroupLimit := len(w.pending) == 0 && w.remainingGroups <= 0
		if group.partition != w.partition || atGroupLimit {
			w.flushPending()
			w.closeFile()
		}
	}
	isFull := w.groups != nil && (len(w.pending) > 0 || w.fileBytes+group.Bytes/2 > w.targetSize)
	w.pending = append(w.pending, group)
	w.pendingBytes += group.Bytes
	if isFull {
		if w.pendingBytes <= w.maxPendingBytes && len(w.pending) <= w.remainingGroups {
			return nil
		}
		w.closeFile()
	}
	if w.groups == nil {
		if err := w.startFile(group.partition); err != nil {
			return err
		}
	}
	w.flushPending()
	return nil
}

func (w *rollingWriter) flushPending() {
	for _, group := range w.pending {
		select {
		case w.groups <- group:
		case <-w.ctx.Done():
		}
	}
	w.fileBytes += w.pendingBytes
	w.remainingGroups -= len(w.pending)
	w.pending, w.pendingBytes = nil, 0
}

func (w *rollingWriter) closeFile() {
	close(w.groups)
	w.groups = nil
}

func (w *rollingWriter) startFile(partition int) error {
	if len(w.files) == MaxFiles {
		return fault.New(fault.TooLarge, "the write would create more than %d files; increase %s",
			MaxFiles, targetSizeProperty)
	}
	file := &WrittenFile{
		Status: manifest.Added, Content: manifest.Data, Format: manifest.Parquet,
		Path:   fmt.Sprintf("%s-%05d.parquet", w.pathPrefix, len(w.files)),
		SpecID: w.Spec.ID(), Partition: w.partitioner.getTuple(partition),
	}
	file.indexPaths = w.indexes.Paths(file.Path)
	if id := w.Order.Standard().ID; id != sortorder.UnsortedID {
		file.SortOrderID = &id
	}
	groups := make(chan rowGroup, 1)
	w.files = append(w.files, file)
	w.groups, w.partition = groups, partition
	w.fileBytes, w.remainingGroups = w.encoder.EstimateEmptyFileBytes(), w.maxRowGroups
	w.fileWriters.Go(func() error {
		if err := w.writeFile(file, groups); err != nil {
			w.cancel(err)
		}
		return nil
	})
	return nil
}

func (w *rollingWriter) writeFile(file *WrittenFile, groups <-chan rowGroup) (err error) {
	defer fault.Recover(&err, fault.Internal, "writing data files")
	object, err := w.FS.Create(w.ctx, file.Path)
	if err != nil {
		return err
	}
	defer object.Abort()
	parquetFile, indexes := w.encoder.NewFile(object), w.indexes.NewBuilder()
	for group := range groups {
		if err := parquetFile.Append(group.RowGroup); err != nil {
			return err
		}
		for i, id := range w.indexes.FieldIDs() {
			indexes.Add(id, group.indexedColumns[i])
		}
		if file.FirstKey == nil {
			file.FirstKey = group.firstKey
		}
		file.LastKey = group.lastKey
	}
	if err := w.ctx.Err(); err != nil {
		return err
	}
	metrics, err := parquetFile.Close(sortfooter.Encode(w.Order.Fingerprint(), file.FirstKey, file.LastKey))
	if err != nil {
		return err
	}
	file.RecordCount, file.FileSizeBytes, file.SplitOffsets = metrics.Rows, metrics.Bytes, metrics.SplitOffsets
	for _, column := range metrics.Columns {
		file.Columns = append(file.Columns, manifest.ColumnStats{
			FieldID: column.FieldID, SizeBytes: column.Bytes, ValueCount: column.Values, NullCount: column.Nulls, NaNCount: column.NaNs,
			Lower: column.Lower, Upper: column.Upper,
		})
	}
	if err := object.Close(); err != nil {
		return err
	}
	return indexes.Write(w.ctx, file.Path)
}

// finish waits for the files, and removes them all if rowsErr is set or any file failed.
func (w *rollingWriter) finish(rowsErr error) ([]WrittenFile, error) {
	defer w.cancel(nil)
	if rowsErr != nil {
		w.cancel(rowsErr)
	}
	if w.groups != nil {
		w.flushPending()
		w.closeFile()
	}
	_ = w.fileWriters.Wait() // errors are reported through cancel
	written := make([]WrittenFile, len(w.files))
	for i, file := range w.files {
		written[i] = *file
	}
	cause := context.Cause(w.ctx)
	if cause == nil {
		return written, nil
	}
	if err := Discard(w.ctx, w.FS, written); err != nil {
		slog.WarnContext(w.ctx, "cannot remove the files of a failed write; they remain as orphan files", "error", err)
	}
	return nil, cause
}
