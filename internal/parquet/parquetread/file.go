// Package parquetread decodes Parquet files into canonical Arrow batches.
//
// It reads only what a projection requires: byte ranges are fetched on demand,
// and a page is decompressed only if one of its rows is requested. Every size
// in a file is validated before it is used, so corrupt input causes an error,
// not a panic or an unbounded allocation. Errors from the underlying reader
// are returned unchanged.
//
// parquet-go opens each file and decodes whatever has no fast path here. The
// fast path covers plain and dictionary pages of numbers and byte arrays, and
// the zstd and snappy codecs. This package fetches and validates all bytes
// before parquet-go sees them, because parquet-go has no memory limit and does
// not coalesce storage requests.
package parquetread

import (
	"errors"
	"fmt"
	"io"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// File is an open Parquet file. It is safe for concurrent use.
type File struct {
	*Footer
	source io.ReaderAt
}

// Open reads the footer of a table's file, whose columns match by field id.
// Corruption is reported as a fault.Corrupt that includes name.
func Open(r io.ReaderAt, size int64, name string) (*File, error) {
	return openFile(r, &Footer{name: name, size: size})
}

// OpenUpload reads the footer of an uploaded file. Its columns match by exact
// name, its values are validated, and corruption is reported as a fault.Invalid.
func OpenUpload(r io.ReaderAt, size int64) (*File, error) {
	return openFile(r, &Footer{name: "the Parquet file", size: size, isUpload: true})
}

// Open returns the footer's file without any I/O.
func (f *Footer) Open(r io.ReaderAt) *File { return &File{Footer: f, source: r} }

func openFile(r io.ReaderAt, footer *Footer) (_ *File, err error) {
	defer footer.classifyError(&err)
	file := footer.Open(r)
	encoded, err := file.readFooterBytes()
	if err != nil {
		return nil, err
	}
	return file, footer.decode(encoded)
}

// byteRange is the half-open range [start, end) of file offsets.
type byteRange struct{ start, end int64 }

func newByteRange(offset, length int64) byteRange { return byteRange{offset, offset + length} }

func (r byteRange) length() int64 { return r.end - r.start }

func (r byteRange) isWithin(size int64) bool {
	return 0 <= r.start && r.start <= r.end && r.end <= size
}

func (r byteRange) contains(other byteRange) bool {
	return r.start <= other.start && other.end <= r.end
}

// readRange reads a metadata structure of at most maxFooterBytes.
func (f *File) readRange(r byteRange) ([]byte, error) {
	if !r.isWithin(f.size) || r.length() > maxFooterBytes {
		return nil, corruptf("invalid byte range %d to %d in a file of %d bytes", r.start, r.end, f.size)
	}
	data := make([]byte, r.length())
	return data, f.readAt(data, r.start)
}

func (f *File) readAt(data []byte, offset int64) error {
	n, err := f.source.ReadAt(data, offset)
	switch {
	case n == len(data):
		return nil
	case errors.Is(err, io.EOF):
		return corruptf("the file is shorter than its recorded size of %d bytes", f.size)
	}
	return err
}

// corruptionError reports invalid file content. classifyError gives it a fault kind.
type corruptionError string

func (e corruptionError) Error() string { return string(e) }

func corruptf(format string, args ...any) error { return corruptionError(fmt.Sprintf(format, args...)) }

// libraryImportPath identifies the stack frames of parquet-go, which panics on some corrupt input.
const libraryImportPath = "github.com/parquet-go/parquet-go"

// classifyError is deferred by every entry point. It recovers a panic, and adds the file name and fault kind to err.
func (f *Footer) classifyError(err *error) {
	if cause := recover(); cause != nil {
		*err = fault.ConvertPanic(cause, fault.Corrupt, f.name, libraryImportPath)
	}
	kind := fault.KindOf(*err)
	if _, ok := errors.AsType[corruptionError](*err); ok {
		kind = fault.Corrupt
	}
	if f.isUpload && kind == fault.Corrupt {
		kind = fault.Invalid
	}
	if kind != fault.Internal {
		*err = fault.New(kind, "cannot read %s: %w", f.name, *err)
	}
}
