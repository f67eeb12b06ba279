package batch

import (
	"encoding/binary"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// Strings is a view of a plain string or binary column, which ignores nulls.
type Strings struct {
	// Offsets has one entry per row and one more. The first need not be zero.
	Offsets []int32
	Data    []byte
}

// ViewStrings returns a view of a plain string or binary column.
func ViewStrings(column arrow.Array) Strings {
	data := column.Data()
	if data.Len() == 0 {
		return Strings{Offsets: []int32{0}}
	}
	offsets := arrow.GetData[int32](data.Buffers()[1].Bytes())
	return Strings{offsets[data.Offset() : data.Offset()+data.Len()+1], getBufferBytes(data, 2)}
}

// Len returns the number of rows.
func (s Strings) Len() int { return len(s.Offsets) - 1 }

// Value returns one row's bytes.
func (s Strings) Value(row int) []byte { return s.Data[s.Offsets[row]:s.Offsets[row+1]] }

// Slice returns the rows in [from, to).
func (s Strings) Slice(from, to int) Strings { return Strings{s.Offsets[from : to+1], s.Data} }

// Bytes returns the concatenated values of all rows.
func (s Strings) Bytes() []byte { return s.Data[s.Offsets[0]:s.Offsets[s.Len()]] }

// Array returns the view as a string or binary column with no nulls.
func (s Strings) Array(t arrow.DataType) arrow.Array {
	return newArray(t, s.Len(), validity{}, [][]byte{arrow.GetBytes(s.Offsets), s.Data})
}

// FixedBytes returns the value buffer of a fixed-width column, or the index buffer of a dictionary column. The column
// must not be boolean.
func FixedBytes(column arrow.Array) []byte {
	data := column.Data()
	if data.Len() == 0 {
		return nil
	}
	width := getByteWidth(data.DataType())
	return getBufferBytes(data, 1)[data.Offset()*width : (data.Offset()+data.Len())*width]
}

// Codes returns the dictionary indexes of a column. Those of null rows are undefined.
func Codes(column *array.Dictionary) []int32 { return arrow.GetData[int32](FixedBytes(column)) }

// ListOffsets returns where each row of a list or map column starts in its
// ListValues, and where the last one ends.
func ListOffsets(column array.ListLike) []int32 {
	data := column.Data()
	if data.Len() == 0 {
		return []int32{0}
	}
	return arrow.GetData[int32](getBufferBytes(data, 1))[data.Offset() : data.Offset()+data.Len()+1]
}

func getByteWidth(t arrow.DataType) int { return t.(arrow.FixedWidthDataType).BitWidth() / 8 }

func getBufferBytes(data arrow.ArrayData, index int) []byte {
	if buffer := data.Buffers()[index]; buffer != nil {
		return buffer.Bytes()
	}
	return nil
}

// validity is a null bitmap that starts at bit 0. The zero value has no nulls.
type validity struct {
	bits  []byte
	nulls int
}

func getValidity(column arrow.Array) validity {
	if column.NullN() == 0 {
		return validity{}
	}
	return validity{alignBits(column.NullBitmapBytes(), column.Data().Offset(), column.Len()), column.NullN()}
}

func newValidity(bits []byte, rows int) validity {
	if nulls := rows - bitutil.CountSetBits(bits, 0, rows); nulls > 0 {
		return validity{bits, nulls}
	}
	return validity{}
}

// alignBits returns part of a bitmap, moved to start at bit 0.
func alignBits(bits []byte, offset, count int) []byte {
	if offset%8 == 0 {
		return bits[offset/8 : offset/8+bitmapBytes(count)]
	}
	moved := make([]byte, bitmapBytes(count))
	bitutil.CopyBitmap(bits, offset, count, moved, 0)
	return moved
}

func bitmapBytes(bits int) int { return (bits + 7) / 8 }

func newData(t arrow.DataType, rows int, valid validity, values [][]byte, children ...arrow.ArrayData) *array.Data {
	buffers := make([]*memory.Buffer, 1+len(values))
	if valid.nulls > 0 {
		buffers[0] = memory.NewBufferBytes(valid.bits)
	}
	for i, bytes := range values {
		buffers[i+1] = memory.NewBufferBytes(bytes)
	}
	return array.NewData(t, rows, buffers, children, valid.nulls, 0)
}

func newArray(t arrow.DataType, rows int, valid validity, values [][]byte, children ...arrow.ArrayData) arrow.Array {
	return array.MakeFromData(newData(t, rows, valid, values, children...))
}

func newDictionary(codes []int32, valid validity, values arrow.Array) arrow.Array {
	data := newData(NewDictionaryType(values.DataType()), len(codes), valid, [][]byte{arrow.GetBytes(codes)})
	data.SetDictionary(values.Data())
	column := array.NewDictionaryData(data)
	column.Dictionary() // initializes a lazy field, which would be a data race later
	return column
}

// LoadPrefixWord returns the first 8 of the length bytes at data[start] as a big-endian
// number, padded with zeros. Byte strings that differ there order as their words do.
func LoadPrefixWord(data []byte, start int, length uint) uint64 {
	if start+8 > len(data) {
		return loadPaddedWord(data[start:], length)
	}
	return binary.BigEndian.Uint64(data[start:]) &^ (math.MaxUint64 >> (8 * length))
}

func loadPaddedWord(data []byte, length uint) uint64 {
	var padded [8]byte
	copy(padded[:], data[:length])
	return binary.BigEndian.Uint64(padded[:])
}
