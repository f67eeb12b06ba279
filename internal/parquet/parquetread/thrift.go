package parquetread

import (
	"errors"
	"io"
	"math"

	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"
)

// footerOutline is the part of a footer that is decoded before parquet-go opens it. It also provides
// the field ids and null counts, because parquet-go does not distinguish an absent one from zero.
type footerOutline struct {
	Schema     thrift.Slice[schemaElement]   `thrift:"2,required"`
	RowGroups  thrift.Slice[rowGroupOutline] `thrift:"4,required"`
	Encryption thrift.Null[struct{}]         `thrift:"8,optional"`
}

type schemaElement struct {
	Type       thrift.Null[format.Type]              `thrift:"1,optional"`
	TypeLength int32                                 `thrift:"2,optional"`
	Repetition format.FieldRepetitionType            `thrift:"3,optional"`
	Name       string                                `thrift:"4,required"`
	Children   int32                                 `thrift:"5,optional"`
	Converted  thrift.Null[deprecated.ConvertedType] `thrift:"6,optional"`
	Scale      int32                                 `thrift:"7,optional"`
	Precision  int32                                 `thrift:"8,optional"`
	FieldID    thrift.Null[int32]                    `thrift:"9,optional"`
	Logical    format.LogicalType                    `thrift:"10,optional"`
}

type rowGroupOutline struct {
	Columns        thrift.Slice[columnChunkOutline]   `thrift:"1,required"`
	SortingColumns thrift.Slice[format.SortingColumn] `thrift:"4,optional"`
	Ordinal        thrift.Null[int16]                 `thrift:"7,optional"`
}

type columnChunkOutline struct {
	MetaData struct {
		Statistics struct {
			NullCount thrift.Null[int64] `thrift:"3,optional"`
		} `thrift:"12,optional"`
	} `thrift:"3,optional"`
}

// hasInvalidHints reports whether a row group has an ordinal other than its index, or an unknown sorting column.
func (o *footerOutline) hasInvalidHints() bool {
	hasOrdinals, sequential := false, true
	for i, group := range o.RowGroups {
		hasOrdinals = hasOrdinals || group.Ordinal.V != 0
		sequential = sequential && int(group.Ordinal.V) == i
		for _, sorting := range group.SortingColumns {
			if sorting.ColumnIdx < 0 || int(sorting.ColumnIdx) >= len(group.Columns) {
				return true
			}
		}
	}
	return hasOrdinals && !sequential
}

// decodeThrift decodes a prefix of data into target, and returns its length. The target may reference data.
func decodeThrift(data []byte, target any) (int, error) {
	reader := newBoundedReader(data, math.MaxInt64)
	err := thrift.NewDecoder(reader).Decode(target)
	return reader.BytesRead(), err
}

const (
	maxThriftDepth = 32
	// minStructBytes is the minimum encoded size of a struct in a list.
	minStructBytes = 3
)

// The estimated memory that parquet-go uses for one element of a list in a footer.
const (
	largeStructMemory = 800 // a schema element, row group or column chunk
	smallStructMemory = 32  // a struct within a column chunk
	scalarMemory      = 16
)

var (
	errThriftNesting  = errors.New("unsupported nesting of Thrift values")
	errFooterTooLarge = errors.New("too many row groups and columns; write larger row groups, or split the file")
)

// boundedReader limits the allocation and recursion that input can cause in the Thrift decoder.
// It also sees the fields that the decoder skips.
type boundedReader struct {
	thrift.BytesReader
	availableBytes  int // the input bytes that no list element accounts for yet
	decodedBytes    int64
	maxDecodedBytes int64
	// pendingStructs has an entry for each enclosing struct or list of structs: how many have not ended.
	pendingStructs []int32
}

func newBoundedReader(data []byte, maxDecodedBytes int64) *boundedReader {
	return &boundedReader{
		BytesReader:     new(thrift.CompactProtocol).NewReaderFromBytes(data),
		availableBytes:  len(data),
		maxDecodedBytes: maxDecodedBytes,
	}
}

func (r *boundedReader) ReadField() (thrift.Field, error) {
	field, err := r.BytesReader.ReadField()
	last := len(r.pendingStructs) - 1
	switch {
	case err != nil:
	case field.Type == thrift.STRUCT:
		err = r.pushStructs(1)
	case field.Type == thrift.MAP || field.Type == thrift.SET:
		err = errThriftNesting
	case field.Type == thrift.STOP && last >= 0:
		r.pendingStructs[last]--
		if r.pendingStructs[last] == 0 {
			r.pendingStructs = r.pendingStructs[:last]
		}
	}
	return field, err
}

func (r *boundedReader) ReadList() (thrift.List, error) {
	list, err := r.BytesReader.ReadList()
	if err != nil || list.Size == 0 {
		return list, err
	}
	minEncodedBytes, elementMemory := 1, scalarMemory
	switch list.Type {
	case thrift.LIST, thrift.MAP, thrift.SET:
		return list, errThriftNesting
	case thrift.STRUCT:
		minEncodedBytes, elementMemory = minStructBytes, smallStructMemory
		if len(r.pendingStructs) <= 1 {
			elementMemory = largeStructMemory
		}
		err = r.pushStructs(list.Size)
	}
	r.availableBytes -= int(list.Size) * minEncodedBytes
	r.decodedBytes += int64(list.Size) * int64(elementMemory)
	switch {
	case list.Size < 0 || r.availableBytes < 0:
		return list, io.ErrUnexpectedEOF
	case r.decodedBytes > r.maxDecodedBytes:
		return list, errFooterTooLarge
	}
	return list, err
}

func (r *boundedReader) pushStructs(count int32) error {
	r.pendingStructs = append(r.pendingStructs, count)
	if len(r.pendingStructs) > maxThriftDepth {
		return errThriftNesting
	}
	return nil
}

// Discard lets the decoder skip a binary field.
func (r *boundedReader) Discard(n int) (int, error) {
	return r.BytesReader.(interface{ Discard(int) (int, error) }).Discard(n)
}
