package decode

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/writer/decode/textvalue"
)

// rowCopier appends one row of a source array to a column.
type rowCopier func(row int) error

func (c *columnBuilder) newCopier(source arrow.Array, b *batchBuilder) (rowCopier, error) {
	var value rowCopier
	var err error
	switch source := source.(type) {
	case *array.Null:
		return func(int) error { return c.appendNull() }, nil
	case array.ExtensionArray:
		return c.newCopier(source.Storage(), b)
	case *array.Dictionary:
		var entry rowCopier
		entry, err = c.newCopier(source.Dictionary(), b)
		value = func(row int) error { return entry(source.GetValueIndex(row)) }
	case *array.Struct:
		value, err = c.newStructCopier(source, b)
	case array.ListLike:
		value, err = c.newListCopier(source, b)
	default:
		value, err = c.newPrimitiveCopier(source, b)
	}
	if err != nil {
		return nil, c.wrapError(err)
	}
	if source.NullN() == 0 {
		return value, nil
	}
	return func(row int) error {
		if source.IsNull(row) {
			return c.appendNull()
		}
		return value(row)
	}, nil
}

func (c *columnBuilder) newTypeMismatchError(source arrow.Array) error {
	return fmt.Errorf("table type %s is incompatible with upload type %s", c.field.Type.Type(),
		source.DataType().Name())
}

func (c *columnBuilder) newStructCopier(source *array.Struct, b *batchBuilder) (rowCopier, error) {
	destination, ok := c.nested.(*structBuilder)
	if !ok {
		return nil, c.newTypeMismatchError(source)
	}
	sources, err := destination.bindFields(source.DataType().(*arrow.StructType).Fields())
	if err != nil {
		return nil, err
	}
	var members []rowCopier
	for i, index := range sources {
		if index < 0 {
			continue
		}
		member, err := destination.columns[i].newCopier(source.Field(index), b)
		if err != nil {
			return nil, err
		}
		members = append(members, member)
	}
	return func(row int) error {
		for _, member := range members {
			if err := member(row); err != nil {
				return err
			}
		}
		c.rowCount++
		return destination.endRow(len(members))
	}, nil
}

func (c *columnBuilder) newListCopier(source array.ListLike, b *batchBuilder) (rowCopier, error) {
	destination, ok := c.nested.(*listBuilder)
	if !ok {
		return nil, c.newTypeMismatchError(source)
	}
	columns, arrays := []*columnBuilder{destination.items}, []arrow.Array{source.ListValues()}
	if destination.keys != nil {
		entries, ok := source.(*array.Map)
		if !ok {
			return nil, c.newTypeMismatchError(source)
		}
		columns, arrays = []*columnBuilder{destination.keys, destination.items}, []arrow.Array{
			entries.Keys(), entries.Items(),
		}
	}
	parts := make([]rowCopier, len(columns))
	for i, column := range columns {
		var err error
		parts[i], err = column.newCopier(arrays[i], b)
		if err != nil {
			return nil, err
		}
	}
	return func(row int) error {
		from, to := source.ValueOffsets(row)
		if err := b.addCells(int(to-from) * destination.itemCells); err != nil {
			return err
		}
		for _, part := range parts {
			for item := int(from); item < int(to); item++ {
				if err := part(item); err != nil {
					return err
				}
			}
		}
		if err := destination.endValue(); err != nil {
			return c.wrapError(err)
		}
		c.rowCount++
		return nil
	}, nil
}

var errNotUTF8 = errors.New("the value is not UTF-8")

func (c *columnBuilder) newPrimitiveCopier(source arrow.Array, b *batchBuilder) (rowCopier, error) {
	if direct := c.newDirectCopier(source); direct != nil {
		return direct, nil
	}
	format, isBytes := newFormatter(source)
	binaryValues, toBytes := c.values.(*binaryBuilder)
	typ, _ := toIcebergType(source.DataType())
	isString := typ == iceberg.PrimitiveTypes.String
	// Sixteen fixed bytes are a UUID, even where they happen to be valid UTF-8.
	isUUID := typ == iceberg.FixedTypeOf(16)
	needsString := c.nested != nil || (toBytes != isBytes && !c.isString)
	if format == nil || (isUUID && c.isString) || (needsString && !isString) {
		return nil, c.newTypeMismatchError(source)
	}
	var scratch []byte
	return func(row int) (err error) {
		scratch = format(scratch[:0], row)
		switch {
		case isBytes && !toBytes && !utf8.Valid(scratch):
			return c.handleParseError(scratch, errNotUTF8)
		case toBytes && (isBytes || !binaryValues.isUUID):
			if err := binaryValues.appendBytes(scratch); err != nil {
				return c.handleParseError(scratch, err)
			}
			c.rowCount++
		default:
			err = c.appendText(scratch)
		}
		if err != nil {
			return err
		}
		return b.addCells(len(scratch) / bytesPerCell)
	}, nil
}

// newDirectCopier returns a copier for common conversions that bypass text formatting, or nil.
func (c *columnBuilder) newDirectCopier(source arrow.Array) rowCopier {
	destination, ok := c.values.(*fixedWidthBuilder[int64])
	if !ok {
		return nil
	}
	var value func(row int) (int64, error)
	if narrow, ok := source.(*array.Int32); ok && c.field.Type == iceberg.PrimitiveTypes.Int64 {
		value = func(row int) (int64, error) { return int64(narrow.Value(row)), nil }
	} else if timestamps, ok := source.(*array.Timestamp); ok && destination.fromTimestamp != nil {
		unit := ticksPerSecond(timestamps.DataType())
		value = func(row int) (int64, error) {
			return destination.fromTimestamp(textvalue.TimestampFromTicks(int64(timestamps.Value(row)), unit))
		}
	} else {
		return nil
	}
	return func(row int) error {
		converted, err := value(row)
		if err != nil {
			return c.handleParseError([]byte(source.ValueStr(row)), err)
		}
		destination.values = append(destination.values, converted)
		c.rowCount++
		return nil
	}
}

func ticksPerSecond(typ arrow.DataType) int64 {
	return 1e9 / int64(typ.(arrow.TemporalWithUnit).TimeUnit().Multiplier())
}

// formatter appends a row's value as text that parses back to the same value.
type formatter func(dst []byte, row int) []byte

// newFormatter returns nil for an unsupported type. isBytes is true if the output is raw bytes, not text.
func newFormatter(source arrow.Array) (format formatter, isBytes bool) {
	switch source := source.(type) {
	case interface{ Value(int) string }:
		return func(dst []byte, row int) []byte { return append(dst, source.Value(row)...) }, false
	case interface{ Value(int) []byte }:
		return func(dst []byte, row int) []byte { return append(dst, source.Value(row)...) }, true
	case *array.Int64:
		return func(dst []byte, row int) []byte { return strconv.AppendInt(dst, source.Value(row), 10) }, false
	case *array.Float16:
		return newFloatFormatter(func(row int) float64 { return float64(source.Value(row).Float32()) }), false
	case *array.Float32:
		return newFloatFormatter(func(row int) float64 { return float64(source.Value(row)) }), false
	case *array.Float64:
		return newFloatFormatter(source.Value), false
	case *array.Decimal128:
		scale := int(source.DataType().(*arrow.Decimal128Type).Scale)
		if scale >= 0 && scale <= textvalue.MaxDecimalDigits {
			return func(dst []byte, row int) []byte {
				return scalar.AppendDecimal(dst, source.Value(row), scale)
			}, false
		}
	case *array.Date32:
		return func(dst []byte, row int) []byte { return scalar.AppendDate(dst, int32(source.Value(row))) }, false
	case *array.Date64:
		return func(dst []byte, row int) []byte { // keeps any time of day, which a date column rejects
			text := time.UnixMilli(int64(source.Value(row))).UTC().AppendFormat(dst, "2006-01-02T15:04:05.999")
			return bytes.TrimSuffix(text, []byte("T00:00:00"))
		}, false
	case *array.Time32:
		return newTimeFormatter(func(row int) int64 { return int64(source.Value(row)) },
			ticksPerSecond(source.DataType())), false
	case *array.Time64:
		return newTimeFormatter(func(row int) int64 { return int64(source.Value(row)) },
			ticksPerSecond(source.DataType())), false
	}
	if _, err := toIcebergType(source.DataType()); err != nil {
		return nil, false
	}
	return func(dst []byte, row int) []byte { return append(dst, source.ValueStr(row)...) }, false
}

func newFloatFormatter(value func(row int) float64) formatter {
	return func(dst []byte, row int) []byte {
		number := value(row)
		// The shortest text of a large float is padded with zeros, which a long or decimal column would store as
		// significant digits.
		if size := math.Abs(number); size > textvalue.MaxExactInteger && size < 1e38 {
			return strconv.AppendFloat(dst, number, 'f', 1, 64)
		}
		return scalar.AppendFloat(dst, number, 64)
	}
}

// newTimeFormatter formats times without wrapping at 24 hours, so that the column rejects out-of-range values.
func newTimeFormatter(ticks func(row int) int64, unit int64) formatter {
	return func(dst []byte, row int) []byte {
		timestamp := textvalue.TimestampFromTicks(ticks(row), unit)
		return fmt.Appendf(dst, "%02d:%02d:%02d.%09d", timestamp.Seconds/3600, timestamp.Seconds/60%60,
			timestamp.Seconds%60, timestamp.Nanos)
	}
}
