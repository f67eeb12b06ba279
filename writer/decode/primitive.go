package decode

import (
	"bytes"
	"encoding/hex"
	"errors"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/writer/decode/textvalue"
)

func newPrimitiveBuilder(typ iceberg.Type, format *textvalue.Format) valueBuilder {
	switch typ := typ.(type) {
	case iceberg.BooleanType:
		return newBooleanBuilder(len(booleanLiterals))
	case iceberg.Int32Type:
		return newNumberBuilder(format,
			func(text []byte) (int32, error) { return narrowToInt32(textvalue.ParseInteger(text)) })
	case iceberg.Int64Type:
		return newNumberBuilder(format, textvalue.ParseInteger)
	case iceberg.Float32Type:
		return newNumberBuilder(format, func(text []byte) (float32, error) {
			value, err := scalar.ParseFloat(text, 32)
			return float32(value), err
		})
	case iceberg.Float64Type:
		return newNumberBuilder(format, func(text []byte) (float64, error) { return scalar.ParseFloat(text, 64) })
	case iceberg.DecimalType:
		return newNumberBuilder(format, func(text []byte) (decimal128.Num, error) {
			return scalar.ParseDecimal(text, typ.Precision(), typ.Scale())
		})
	case iceberg.DateType:
		return newTemporalBuilder(format, timestampToDate)
	case iceberg.TimeType:
		return &fixedWidthBuilder[int64]{parse: textvalue.ParseTime}
	case iceberg.TimestampType, iceberg.TimestampTzType:
		return newTemporalBuilder(format, scalar.Timestamp.Micros)
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		return newTemporalBuilder(format, scalar.Timestamp.Nanoseconds)
	case iceberg.UUIDType:
		return &binaryBuilder{stringBuilder: newStringBuilder(), width: 16, isUUID: true}
	case iceberg.FixedType:
		return &binaryBuilder{stringBuilder: newStringBuilder(), width: typ.Len()}
	case iceberg.BinaryType:
		return &binaryBuilder{stringBuilder: newStringBuilder()}
	}
	return new(newStringBuilder())
}

func newNumberBuilder[T arrow.FixedWidthType](
	format *textvalue.Format, parse func([]byte) (T, error),
) *fixedWidthBuilder[T] {
	return &fixedWidthBuilder[T]{parse: func(cell []byte) (T, error) {
		return textvalue.ParseNumber(format, cell, parse)
	}}
}

func newTemporalBuilder[T int32 | int64](
	format *textvalue.Format, convert func(scalar.Timestamp) (T, error),
) *fixedWidthBuilder[T] {
	return &fixedWidthBuilder[T]{fromTimestamp: convert, parse: func(cell []byte) (T, error) {
		timestamp, err := format.ParseTimestamp(cell)
		if err != nil {
			return 0, err
		}
		return convert(timestamp)
	}}
}

var errHasTime = errors.New("the value has a time of day")

func timestampToDate(timestamp scalar.Timestamp) (int32, error) {
	const secondsPerDay = 86400
	if timestamp.Seconds%secondsPerDay != 0 || timestamp.Nanos != 0 {
		return 0, errHasTime
	}
	return narrowToInt32(timestamp.Seconds/secondsPerDay, nil)
}

func narrowToInt32(n int64, err error) (int32, error) {
	if err == nil && n != int64(int32(n)) {
		return 0, scalar.ErrRange
	}
	return int32(n), err
}

// fixedWidthBuilder builds arrays of fixed-width values.
type fixedWidthBuilder[T arrow.FixedWidthType] struct {
	values        []T
	parse         func(cell []byte) (T, error)
	fromTimestamp func(scalar.Timestamp) (T, error) // only for dates and timestamps
}

func (f *fixedWidthBuilder[T]) appendText(cell []byte) error {
	if len(cell) == 0 || cell[0]-'0' > 9 || cell[len(cell)-1]-'0' > 9 {
		cell = bytes.TrimSpace(cell)
		if textvalue.IsNullMarker(cell) {
			return errNullMarker
		}
	}
	value, err := f.parse(cell)
	if err == nil {
		f.values = append(f.values, value)
	}
	return err
}

func (f *fixedWidthBuilder[T]) valueBytes(row int) []byte {
	return arrow.GetBytes(f.values[row : row+1])
}

func (f *fixedWidthBuilder[T]) appendPlaceholder() {
	var zero T
	f.values = append(f.values, zero)
}

func (f *fixedWidthBuilder[T]) finish(arrow.DataType) ([]*memory.Buffer, []arrow.ArrayData) {
	buffer := copyToBuffer(f.values)
	f.values = f.values[:0]
	return []*memory.Buffer{buffer}, nil
}

func copyToBuffer[T arrow.FixedWidthType](values []T) *memory.Buffer {
	return memory.NewBufferBytes(arrow.GetBytes(slices.Clone(values)))
}

// booleanBuilder stores one byte for each value, and packs them into a bitmap in finish.
type booleanBuilder struct{ fixedWidthBuilder[uint8] }

var booleanLiterals = []string{"false", "true", "0", "1", "f", "t", "no", "yes", "n", "y"}

// newBooleanBuilder returns a builder that accepts the first literalCount entries of booleanLiterals.
func newBooleanBuilder(literalCount int) *booleanBuilder {
	return &booleanBuilder{fixedWidthBuilder[uint8]{parse: func(cell []byte) (uint8, error) {
		for i, word := range booleanLiterals[:literalCount] {
			if bytes.EqualFold(cell, []byte(word)) {
				return uint8(i % 2), nil
			}
		}
		return 0, scalar.ErrSyntax
	}}}
}

func (b *booleanBuilder) finish(arrow.DataType) ([]*memory.Buffer, []arrow.ArrayData) {
	bits := make([]byte, (len(b.values)+7)/8)
	for i, value := range b.values {
		bits[i/8] |= value << (i % 8)
	}
	b.values = b.values[:0]
	return []*memory.Buffer{memory.NewBufferBytes(bits)}, nil
}

// stringBuilder builds string arrays.
type stringBuilder struct {
	offsets []int32
	data    []byte
}

func newStringBuilder() stringBuilder { return stringBuilder{offsets: []int32{0}} }

func (t *stringBuilder) appendText(cell []byte) error {
	t.data = append(t.data, cell...)
	t.appendPlaceholder()
	return nil
}

func (t *stringBuilder) valueBytes(row int) []byte { return t.data[t.offsets[row]:t.offsets[row+1]] }

func (t *stringBuilder) appendPlaceholder() { t.offsets = append(t.offsets, int32(len(t.data))) }

func (t *stringBuilder) finish(arrow.DataType) ([]*memory.Buffer, []arrow.ArrayData) {
	buffers := []*memory.Buffer{copyToBuffer(t.offsets), copyToBuffer(t.data)}
	t.offsets, t.data = t.offsets[:1], t.data[:0]
	return buffers, nil
}

// binaryBuilder builds binary, fixed and UUID arrays.
type binaryBuilder struct {
	stringBuilder
	width   int // 0 for binary
	isUUID  bool
	scratch []byte
}

func (b *binaryBuilder) appendText(cell []byte) (err error) {
	cell = bytes.TrimSpace(cell)
	if textvalue.IsNullMarker(cell) && (len(cell) > 0 || b.width > 0) {
		return errNullMarker
	}
	if b.isUUID {
		id, err := scalar.ParseUUID(cell)
		if err != nil {
			return err
		}
		return b.appendBytes(id[:])
	}
	cell = bytes.TrimPrefix(bytes.TrimPrefix(cell, []byte(`\x`)), []byte("0x"))
	b.scratch, err = hex.AppendDecode(b.scratch[:0], cell)
	if err != nil {
		return scalar.ErrHex
	}
	return b.appendBytes(b.scratch)
}

func (b *binaryBuilder) appendBytes(value []byte) error {
	if b.width > 0 && len(value) != b.width {
		return scalar.ErrLength
	}
	return b.stringBuilder.appendText(value)
}

func (b *binaryBuilder) appendPlaceholder() {
	b.data = append(b.data, make([]byte, b.width)...)
	b.stringBuilder.appendPlaceholder()
}

func (b *binaryBuilder) finish(typ arrow.DataType) ([]*memory.Buffer, []arrow.ArrayData) {
	buffers, _ := b.stringBuilder.finish(typ)
	if b.width > 0 {
		return buffers[1:], nil
	}
	return buffers, nil
}
