// Package arrowipc reads an untrusted Arrow IPC stream or file.
//
// It wraps arrow-go's reader to bound its allocations, convert its panics to errors and fully validate every record
// batch. Invalid input gives a fault.Invalid, and a batch over the size limit a fault.TooLarge.
package arrowipc

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/dustin/go-humanize"

	"github.com/restcatalog/restcatalog/internal/fault"
)

const (
	fileMagic        = "ARROW1"
	maxAlignment     = 64
	maxMetadataBytes = 8 << 20
)

// limitedAllocator panics if more than limit bytes are allocated between resets. A compressed buffer can declare any
// uncompressed size.
type limitedAllocator struct {
	memory.GoAllocator
	used, limit int64
}

func (a *limitedAllocator) Allocate(size int) []byte {
	a.used += int64(size)
	if a.used > a.limit {
		panic(fault.Malformed("a record batch is too large"))
	}
	return a.GoAllocator.Allocate(size)
}

func (a *limitedAllocator) Reallocate(size int, old []byte) []byte {
	a.used -= int64(len(old))
	grown := a.Allocate(size)
	copy(grown, old)
	return grown
}

// bufferedSection reads a section sequentially through a buffer, because a stream of small batches causes many short
// reads.
type bufferedSection struct {
	*bufio.Reader
	section *io.SectionReader
}

func newBufferedSection(body *io.SectionReader, start int64) *bufferedSection {
	section := io.NewSectionReader(body, start, body.Size()-start)
	return &bufferedSection{bufio.NewReaderSize(section, int(min(section.Size(), 32<<10))), section}
}

func (s *bufferedSection) remainingBytes() int64 {
	offset, _ := s.section.Seek(0, io.SeekCurrent) // a zero-length seek cannot fail
	return s.section.Size() - offset + int64(s.Buffered())
}

// skip discards bytes, which must not exceed remainingBytes.
func (s *bufferedSection) skip(bytes int64) (err error) {
	if unbuffered := bytes - int64(s.Buffered()); unbuffered > 0 {
		_, err = s.section.Seek(unbuffered, io.SeekCurrent)
		s.Reset(s.section)
		return err
	}
	_, err = s.Discard(int(bytes))
	return err
}

// Reader reads record batches and fully validates each one.
type Reader struct {
	stream    *ipc.Reader
	body      *bufferedSection
	isFile    bool
	allocator *limitedAllocator
	// dictionaries maps a column index to its most recently validated dictionary.
	dictionaries map[int]arrow.ArrayData
}

// arrowLibraries are the packages that panic on an invalid offset in an IPC message.
var arrowLibraries = []string{"github.com/apache/arrow-go/", "github.com/google/flatbuffers/"}

// NewReader reads the schema of the stream or file in body. maxBatchBytes limits the memory of one record batch.
func NewReader(body *io.SectionReader, maxBatchBytes int64) (r *Reader, err error) {
	defer fault.Recover(&err, fault.Invalid, "the Arrow stream", arrowLibraries...)
	head := make([]byte, min(body.Size(), maxAlignment))
	if n, err := body.ReadAt(head, 0); n < len(head) {
		return nil, fmt.Errorf("read the Arrow stream: %w", err)
	}
	r = &Reader{isFile: bytes.HasPrefix(head, []byte(fileMagic)), allocator: &limitedAllocator{limit: maxBatchBytes}}
	r.dictionaries = map[int]arrow.ArrayData{}
	var start int64
	if r.isFile { // writers pad the magic with zeros, up to their alignment
		start = int64(len(head)-len(bytes.TrimLeft(head[len(fileMagic):], "\x00"))) &^ 7
	}
	r.body = newBufferedSection(body, start)
	if err := checkMessageCounts(newBufferedSection(body, start)); err != nil {
		return nil, err
	}
	r.stream, err = ipc.NewReader(r.body, ipc.WithAllocator(r.allocator), ipc.WithMetadataSizeLimit(maxMetadataBytes),
		ipc.WithBodySizeLimit(0))
	if err != nil {
		return nil, fault.New(fault.Invalid, "the body is not an Arrow stream: %w", err)
	}
	return r, nil
}

// Schema returns the schema of the record batches.
func (r *Reader) Schema() *arrow.Schema { return r.stream.Schema() }

// ReadBatch returns the next record batch, or nil at the end.
func (r *Reader) ReadBatch() (rows arrow.RecordBatch, err error) {
	defer fault.Recover(&err, fault.Invalid, "the Arrow stream", arrowLibraries...)
	r.allocator.used = 0
	if r.stream.Next() {
		rows = r.stream.RecordBatch()
		rows.Retain()
		err = r.validate(rows)
	} else {
		err = r.stream.Err()
	}
	switch {
	case r.allocator.used > r.allocator.limit:
		return nil, fault.New(fault.TooLarge,
			"a record batch is larger than the limit of %s; write the stream in smaller batches",
			humanize.IBytes(uint64(r.allocator.limit)))
	case err != nil:
		return nil, fault.New(fault.Invalid, "the Arrow stream is truncated or corrupt: %.200v", err)
	case rows == nil:
		return nil, r.checkEnd()
	}
	return rows, nil
}

// validate checks each column separately, because arrow-go's record validation copies all of a struct's fields for each
// field that it checks.
func (r *Reader) validate(rows arrow.RecordBatch) error {
	for i, column := range rows.Columns() {
		if dictionary, ok := column.(*array.Dictionary); ok {
			// Many batches may share a large dictionary. After its first validation, substitute a null array of the
			// same length, so that only the indices are checked.
			if entries := dictionary.Data().Dictionary(); entries == r.dictionaries[i] {
				typ := &arrow.DictionaryType{IndexType: dictionary.Indices().DataType(), ValueType: arrow.Null}
				column = array.NewDictionaryArray(typ, dictionary.Indices(), array.NewNull(entries.Len()))
			} else {
				r.dictionaries[i] = entries
			}
		}
		if err := array.ValidateFull(array.MakeFromData(normalizeNullArrays(column.Data()))); err != nil {
			return fmt.Errorf("column %q: %w", rows.ColumnName(i), err)
		}
	}
	return nil
}

// checkEnd rejects any bytes after the stream other than a file's footer, because rows in them would be silently
// dropped.
func (r *Reader) checkEnd() error {
	remaining := r.body.remainingBytes()
	if r.isFile {
		trailer := make([]byte, 4+len(fileMagic)) // the footer's length and the magic
		if _, err := r.body.section.ReadAt(trailer, r.body.section.Size()-int64(len(trailer))); err != nil {
			return err
		}
		if string(trailer[4:]) != fileMagic {
			return fault.New(fault.Invalid, "the Arrow file is truncated: it does not end with %s", fileMagic)
		}
		remaining -= int64(len(trailer)) + int64(binary.LittleEndian.Uint32(trailer))
	}
	if remaining >= maxAlignment || (remaining > 0 && !r.isFile) {
		return fault.New(fault.Invalid,
			"%d bytes follow the end of the Arrow stream; send each stream or file in a separate request", remaining)
	}
	return nil
}

// normalizeNullArrays adds to null-typed arrays the empty buffer that arrow-go's reader omits and its validation
// requires.
func normalizeNullArrays(data arrow.ArrayData) arrow.ArrayData {
	if data.DataType().ID() == arrow.NULL {
		return array.NewNull(data.Len()).Data()
	}
	for i, child := range data.Children() {
		data.Children()[i] = normalizeNullArrays(child)
	}
	return data
}
