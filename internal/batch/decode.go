package batch

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// Decode is the inverse of Encode. The batch may share data's memory. Malformed data gives a fault.Corrupt.
func Decode(data []byte) (arrow.RecordBatch, error) { return new(Decoder).Decode(data) }

// Decoder decodes a sequence of batches. It parses the schema once for consecutive batches that share it.
type Decoder struct {
	header []byte // the last batch's version and fields, as encoded
	schema *arrow.Schema
}

// Decode decodes one batch, as the function Decode does.
func (d *Decoder) Decode(data []byte) (_ arrow.RecordBatch, err error) {
	defer fault.Recover(&err, fault.Corrupt, "a stored batch of rows")
	r := batchReader{data}
	if d.schema != nil && bytes.HasPrefix(data, d.header) {
		r.remaining = data[len(d.header):]
	} else {
		r.require(r.readUvarint() == encodingVersion, "unknown encoding version")
		d.schema = arrow.NewSchema(r.readFields(0), nil)
		d.header = bytes.Clone(data[:len(data)-len(r.remaining)])
	}
	rows := r.readUvarint()
	columns := make([]arrow.Array, d.schema.NumFields())
	for i := range columns {
		columns[i] = r.readColumn(d.schema.Field(i).Type, rows)
	}
	r.require(len(r.remaining) == 0, "trailing bytes after the last column")
	return New(d.schema, columns, rows), nil
}

// maxDepth prevents a stack overflow on malformed data.
const maxDepth = 1000

// batchReader panics with fault.Malformed on malformed data, and Decode recovers.
type batchReader struct{ remaining []byte }

func (r *batchReader) require(ok bool, message string) {
	if !ok {
		panic(fault.Malformed(message))
	}
}

func (r *batchReader) readUvarint() int {
	value, size := binary.Uvarint(r.remaining)
	r.require(size > 0 && value <= math.MaxInt32+1, "invalid varint")
	r.remaining = r.remaining[size:]
	return int(value)
}

func (r *batchReader) readBytes(size int) []byte {
	r.require(size <= len(r.remaining), "the data is truncated")
	value := r.remaining[:size:size]
	r.remaining = r.remaining[size:]
	return value
}

func (r *batchReader) readFields(depth int) []arrow.Field {
	r.require(depth < maxDepth, "the schema is nested too deeply")
	var fields []arrow.Field
	for range r.readUvarint() {
		id, nullable := r.readUvarint()-1, r.readUvarint() != 0
		name := string(r.readBytes(r.readUvarint()))
		fields = append(fields, newField(id, name, r.readType(depth), nullable))
	}
	return fields
}

func (r *batchReader) readType(depth int) arrow.DataType {
	switch tag := r.readUvarint(); tag {
	case tagFixed:
		return &arrow.FixedSizeBinaryType{ByteWidth: r.readUvarint()}
	case tagDecimal:
		return &arrow.Decimal128Type{Precision: int32(r.readUvarint()), Scale: int32(r.readUvarint())}
	case tagStruct:
		return arrow.StructOf(r.readFields(depth + 1)...)
	case tagList:
		children := r.readFields(depth + 1)
		r.require(len(children) == 1, "a list type does not have one element field")
		return arrow.ListOfField(children[0])
	case tagMap:
		children := r.readFields(depth + 1)
		r.require(len(children) == 2 && !children[0].Nullable, "a map type does not have a required key and a value")
		return arrow.MapOfFields(children[0], children[1])
	default:
		r.require(tag < len(primitiveTypes), "unknown type tag")
		return primitiveTypes[tag]
	}
}

func (r *batchReader) readColumn(t arrow.DataType, rows int) arrow.Array {
	var valid validity
	if r.readUvarint() != 0 {
		valid = newValidity(r.readBytes(bitmapBytes(rows)), rows)
	}
	switch t := t.(type) {
	case *arrow.BooleanType:
		return newArray(t, rows, valid, [][]byte{r.readBytes(bitmapBytes(rows))})
	case *arrow.StringType, *arrow.BinaryType:
		offsets, end := r.readOffsets(rows)
		return newArray(t, rows, valid, [][]byte{offsets, r.readBytes(end)})
	case *arrow.StructType:
		children := mapSlice(t.Fields(), func(field arrow.Field) arrow.ArrayData {
			return r.readColumn(field.Type, rows).Data()
		})
		return newArray(t, rows, valid, nil, children...)
	case arrow.ListLikeType:
		offsets, end := r.readOffsets(rows)
		return newArray(t, rows, valid, [][]byte{offsets}, r.readColumn(t.Elem(), end).Data())
	default:
		return newArray(t, rows, valid, [][]byte{r.readBytes(rows * getByteWidth(t))})
	}
}

func (r *batchReader) readOffsets(rows int) (buffer []byte, end int) {
	buffer = r.readBytes(offsetBytes * (rows + 1))
	offsets := arrow.GetData[int32](buffer)
	r.require(offsets[0] == 0 && slices.IsSorted(offsets), "offsets do not ascend from 0")
	return buffer, int(offsets[rows])
}
