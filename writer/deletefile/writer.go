// Package deletefile writes row positions as a table's delete files: a Parquet position delete file
// for each data file in format version 2, and deletion vectors in Puffin files from version 3.
//
// Every entry references exactly one data file, and has that file's spec and partition. A data file may
// have only one deletion vector, which supersedes its position delete files, so from version 3 the caller
// passes all of the file's deleted positions, and removes the old vector in the same commit. Nothing here commits.
package deletefile

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// Writer writes the delete files of one table. It is safe for concurrent use.
type Writer struct {
	fs      storage.FS
	table   *tablemeta.Metadata
	leaseID string

	mutex   sync.Mutex
	vectors vectorBuffer
	paths   []string
}

// NewWriter returns a writer whose file names start with leaseID.
func NewWriter(fs storage.FS, table *tablemeta.Metadata, leaseID string) *Writer {
	return &Writer{fs: fs, table: table, leaseID: leaseID}
}

// Write returns the manifest entry that deletes the given positions, of which there is at least one,
// from a data file. The entry is complete, and its file durable, only after Flush.
func (w *Writer) Write(
	ctx context.Context, dataFile *manifest.File, positions *roaring64.Bitmap,
) (*manifest.File, error) {
	if w.table.FormatVersion < 2 {
		return nil, fault.New(fault.Unsupported, "format version %d has no delete files", w.table.FormatVersion)
	}
	if positions.IsEmpty() {
		return nil, fmt.Errorf("no positions to delete from %s", dataFile.Path)
	}
	entry := &manifest.File{
		Content: manifest.PositionDeletes, SequenceNumber: manifest.Inherit,
		SpecID: dataFile.SpecID, Partition: snapshot.WidenPartition(w.table, dataFile),
		RecordCount: int64(positions.GetCardinality()), ReferencedDataFile: dataFile.Path,
	}
	entry.Detach()
	if w.table.FormatVersion == 2 {
		return entry, w.writePositionFile(ctx, entry, positions)
	}
	return entry, w.addVector(ctx, entry, positions)
}

// Flush writes the buffered deletion vectors. The writer can be used again afterwards.
func (w *Writer) Flush(ctx context.Context) error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.flushVectors(ctx)
}

// Retain excludes the files of the given entries from Discard. Call it before the commit,
// and call undo only if the commit is known not to have been applied.
func (w *Writer) Retain(entries []manifest.File) (undo func()) {
	isRetained := make(map[string]bool, len(entries))
	for i := range entries {
		isRetained[entries[i].Path] = true
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	// A Puffin file that an earlier commit references is no longer in w.paths, so undo cannot expose it to Discard.
	retained := slices.DeleteFunc(slices.Clone(w.paths), func(path string) bool { return !isRetained[path] })
	w.paths = slices.DeleteFunc(w.paths, func(path string) bool { return isRetained[path] })
	return func() {
		w.mutex.Lock()
		defer w.mutex.Unlock()
		w.paths = append(w.paths, retained...)
	}
}

// Discard removes every file that was not retained. It works even if ctx has been cancelled.
func (w *Writer) Discard(ctx context.Context) error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	var errs []error
	for _, path := range w.paths {
		errs = append(errs, w.fs.Remove(context.WithoutCancel(ctx), path))
	}
	w.paths, w.vectors = nil, vectorBuffer{}
	return errors.Join(errs...)
}

// allocatePath returns the path of a new file. The caller holds the mutex.
func (w *Writer) allocatePath(extension string) string {
	name := fmt.Sprintf("%s-%s-deletes.%s", w.leaseID, strings.ToLower(rand.Text()), extension)
	path := storage.Join(w.table.Location, "data", name)
	w.paths = append(w.paths, path)
	return path
}
