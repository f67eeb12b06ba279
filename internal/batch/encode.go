package batch

import (
	"encoding/binary"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// Encoded batches are stored in the database, so the format may only be extended. Integers are unsigned varints, and
// buffers have Arrow's little-endian layout. Arrow IPC is larger and slower for small batches; see BenchmarkDecode.
//
//	batch  = version fields rows column...
//	fields = count (id+1 nullable nameLength name type)...
//	type   = tag, then a width, a precision and scale, or fields
//	column = hasNulls [bitmap] buffer... child...
const encodingVersion = 1

// A type without parameters is tagged with its index in primitiveTypes.
var primitiveTypes = []arrow.DataType{
	arrow.FixedWidthTypes.Boolean,
	arrow.PrimitiveTypes.Int32,
	arrow.PrimitiveTypes.Int64,
	arrow.PrimitiveTypes.Float32,
	arrow.PrimitiveTypes.Float64,
	arrow.FixedWidthTypes.Date32,
	arrow.FixedWidthTypes.Time64us,
	&arrow.TimestampType{Unit: arrow.Microsecond},
	arrow.FixedWidthTypes.Timestamp_us,
	&arrow.TimestampType{Unit: arrow.Nanosecond},
	arrow.FixedWidthTypes.Timestamp_ns,
	arrow.BinaryTypes.String,
	arrow.BinaryTypes.Binary,
}

const (
	tagFixed = 64 + iota
	tagDecimal
	tagStruct
	tagList
	tagMap
)

// Encode appends a compact form of the batch, with its schema and field ids,
// to dst. Dictionaries are decoded.
func Encode(dst []byte, b arrow.RecordBatch) []byte {
	dst = appendFields(appendUvarints(dst, encodingVersion), b.Schema().Fields())
	dst = appendUvarints(dst, int(b.NumRows()))
	for _, column := range b.Columns() {
		dst = appendColumn(dst, DecodeDictionary(column))
	}
	return dst
}

func appendUvarints(dst []byte, numbers ...int) []byte {
	for _, number := range numbers {
		dst = binary.AppendUvarint(dst, uint64(number))
	}
	return dst
}

func boolToInt(set bool) int {
	if set {
		return 1
	}
	return 0
}

func appendFields(dst []byte, fields []arrow.Field) []byte {
	dst = appendUvarints(dst, len(fields))
	for _, field := range fields {
		dst = appendUvarints(dst, FieldID(field)+1, boolToInt(field.Nullable), len(field.Name))
		dst = appendType(append(dst, field.Name...), field.Type)
	}
	return dst
}

func appendType(dst []byte, t arrow.DataType) []byte {
	switch t := t.(type) {
	case *arrow.DictionaryType:
		return appendType(dst, t.ValueType)
	case *arrow.FixedSizeBinaryType:
		return appendUvarints(dst, tagFixed, t.ByteWidth)
	case *arrow.Decimal128Type:
		return appendUvarints(dst, tagDecimal, int(t.Precision), int(t.Scale))
	case *arrow.StructType:
		return appendFields(appendUvarints(dst, tagStruct), t.Fields())
	case *arrow.ListType:
		return appendFields(appendUvarints(dst, tagList), t.Fields())
	case *arrow.MapType:
		return appendFields(appendUvarints(dst, tagMap), []arrow.Field{t.KeyField(), t.ItemField()})
	}
	tag := slices.IndexFunc(primitiveTypes, func(plain arrow.DataType) bool { return arrow.TypeEqual(plain, t) })
	if tag < 0 {
		panic("not a canonical type: " + t.String())
	}
	return appendUvarints(dst, tag)
}

func appendColumn(dst []byte, column arrow.Array) []byte {
	valid := getValidity(column)
	dst = append(appendUvarints(dst, boolToInt(valid.nulls > 0)), valid.bits...)
	switch column := column.(type) {
	case *array.Boolean:
		if column.Len() == 0 {
			return dst
		}
		return append(dst, alignBits(getBufferBytes(column.Data(), 1), column.Data().Offset(), column.Len())...)
	case *array.String, *array.Binary:
		text := ViewStrings(column)
		return append(appendOffsets(dst, text.Offsets), text.Bytes()...)
	case *array.Struct:
		for i := range column.NumField() {
			dst = appendColumn(dst, column.Field(i))
		}
		return dst
	case array.ListLike:
		offsets := ListOffsets(column)
		values := array.NewSlice(column.ListValues(), int64(offsets[0]), int64(offsets[column.Len()]))
		return appendColumn(appendOffsets(dst, offsets), values)
	default:
		return append(dst, FixedBytes(column)...)
	}
}

// appendOffsets appends offsets, shifted to start at zero.
func appendOffsets(dst []byte, offsets []int32) []byte {
	if offsets[0] == 0 {
		return append(dst, arrow.GetBytes(offsets)...)
	}
	for _, offset := range offsets {
		dst = binary.LittleEndian.AppendUint32(dst, uint32(offset-offsets[0]))
	}
	return dst
}
