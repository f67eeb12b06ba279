// Package storage reads and writes the warehouse's files, by URI.
//
// Files are written once, under a name that was never used, and never change.
// A write that returns nil is durable. A missing file is a fault.NotFound that
// also matches fs.ErrNotExist, a disallowed path is fault.Forbidden, and an
// outage or a full disk is fault.Unavailable. Everything here is safe for
// concurrent use, except a Writer.
//
// Paths in table metadata are users' input, so table code reaches files only
// through Warehouse.Scoped.
package storage

import (
	"context"
	"io"
	"io/fs"
	"iter"
	"time"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// FS is a local disk or an object store.
type FS interface {
	// Open opens a file for ranged reads; ctx also applies to those reads.
	Open(ctx context.Context, path string) (File, error)
	ReadFile(ctx context.Context, path string) ([]byte, error)
	// Create starts a new file, and any directories that it needs.
	Create(ctx context.Context, path string) (Writer, error)
	WriteFile(ctx context.Context, path string, data []byte) error
	Stat(ctx context.Context, path string) (Info, error)
	// Remove deletes a file. A missing file is not an error.
	Remove(ctx context.Context, path string) error
	// List yields every file below a directory, at any depth, in unspecified order.
	// A missing directory is empty.
	List(ctx context.Context, directory string) iter.Seq2[Info, error]
}

// File is an open file. ReadAt may be called from many goroutines at once.
type File interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

// Writer writes a new file. It does not buffer small writes.
type Writer interface {
	io.Writer
	// Close makes the file durable, or removes it and fails.
	Close() error
	// Abort discards the file. It does nothing after Close, so it can be deferred.
	Abort()
}

// Info describes a file.
type Info struct {
	Path    string
	Size    int64
	ModTime time.Time
}

// MaxReadFileBytes is the largest file that ReadFile reads into memory.
const MaxReadFileBytes = 512 << 20

// NotFound returns the error for a missing file.
func NotFound(path string) error { return fault.New(fault.NotFound, "%s: %w", path, fs.ErrNotExist) }

// ReadAll reads all of an open file of the given size, within MaxReadFileBytes.
func ReadAll(path string, reader io.Reader, size int64) ([]byte, error) {
	if size > MaxReadFileBytes {
		return nil, fault.New(fault.TooLarge, "%s has %d bytes; the limit for a metadata file is %d", path, size, MaxReadFileBytes)
	}
	data := make([]byte, size)
	_, err := io.ReadFull(reader, data)
	return data, err
}

// WriteAll is WriteFile in terms of Create.
func WriteAll(ctx context.Context, files FS, path string, data []byte) error {
	writer, err := files.Create(ctx, path)
	if err != nil {
		return err
	}
	defer writer.Abort()
	if _, err := writer.Write(data); err != nil {
		return err
	}
	return writer.Close()
}
