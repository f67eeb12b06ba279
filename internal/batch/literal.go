package batch

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// Nulls returns a column of nulls.
func Nulls(t arrow.DataType, rows int) arrow.Array {
	builder := array.NewBuilder(memory.DefaultAllocator, t)
	builder.AppendNulls(rows)
	return builder.NewArray()
}

// Constant returns a column that repeats one value, which is cast to t. A nil value is null.
func Constant(t iceberg.Type, value iceberg.Literal, rows int) (arrow.Array, error) {
	one, err := FromLiterals(t, []iceberg.Literal{value})
	if err != nil {
		return nil, err
	}
	return repeatValue(one, rows), nil
}

func repeatValue(one arrow.Array, rows int) arrow.Array {
	return GatherArray(nil, []arrow.Array{one}, make([]RowRef, rows))
}

// FromLiterals returns a column of the given values, which are cast to t. A nil value is null.
func FromLiterals(t iceberg.Type, values []iceberg.Literal) (arrow.Array, error) {
	dataType, err := Type(t)
	if err != nil {
		return nil, err
	}
	builder := array.NewBuilder(memory.DefaultAllocator, dataType)
	builder.Reserve(len(values))
	for _, value := range values {
		if err := AppendLiteral(builder, t, value); err != nil {
			return nil, err
		}
	}
	return builder.NewArray(), nil
}

// AppendLiteral casts a value to t and appends it to a builder of t's canonical type.
func AppendLiteral(builder array.Builder, t iceberg.Type, value iceberg.Literal) error {
	if value == nil {
		builder.AppendNull()
		return nil
	}
	cast, err := value.To(t)
	if err != nil {
		return fault.New(fault.Invalid, "%s is not a value of type %s: %w", value, t, err)
	}
	switch v := cast.(type) {
	case iceberg.BoolLiteral:
		builder.(*array.BooleanBuilder).Append(bool(v))
	case iceberg.Int32Literal:
		builder.(*array.Int32Builder).Append(int32(v))
	case iceberg.Int64Literal:
		builder.(*array.Int64Builder).Append(int64(v))
	case iceberg.Float32Literal:
		builder.(*array.Float32Builder).Append(float32(v))
	case iceberg.Float64Literal:
		builder.(*array.Float64Builder).Append(float64(v))
	case iceberg.DecimalLiteral:
		builder.(*array.Decimal128Builder).Append(v.Val)
	case iceberg.DateLiteral:
		builder.(*array.Date32Builder).Append(arrow.Date32(v))
	case iceberg.TimeLiteral:
		builder.(*array.Time64Builder).Append(arrow.Time64(v))
	case iceberg.TimestampLiteral:
		builder.(*array.TimestampBuilder).Append(arrow.Timestamp(v))
	case iceberg.TimestampNsLiteral:
		builder.(*array.TimestampBuilder).Append(arrow.Timestamp(v))
	case iceberg.StringLiteral:
		builder.(*array.StringBuilder).Append(string(v))
	case iceberg.BinaryLiteral:
		builder.(*array.BinaryBuilder).Append(v)
	case iceberg.FixedLiteral:
		builder.(*array.FixedSizeBinaryBuilder).Append(v)
	case iceberg.UUIDLiteral:
		builder.(*array.FixedSizeBinaryBuilder).Append(v[:])
	default:
		return fault.New(fault.Invalid, "%s is out of range for type %s", value, t)
	}
	return nil
}

// Literal returns one cell of a primitive column of type t, or nil for null.
// It shares no memory with the column.
func Literal(column arrow.Array, t iceberg.Type, row int) iceberg.Literal {
	if column.IsNull(row) {
		return nil
	}
	switch column := column.(type) {
	case *array.Dictionary:
		return Literal(column.Dictionary(), t, column.GetValueIndex(row))
	case *array.Boolean:
		return iceberg.BoolLiteral(column.Value(row))
	case *array.Int32:
		return iceberg.Int32Literal(column.Value(row))
	case *array.Int64:
		return iceberg.Int64Literal(column.Value(row))
	case *array.Float32:
		return iceberg.Float32Literal(column.Value(row))
	case *array.Float64:
		return iceberg.Float64Literal(column.Value(row))
	case *array.Decimal128:
		return iceberg.DecimalLiteral{
			Val: column.Value(row), Scale: int(column.DataType().(*arrow.Decimal128Type).Scale),
		}
	case *array.Date32:
		return iceberg.DateLiteral(column.Value(row))
	case *array.Time64:
		return iceberg.TimeLiteral(column.Value(row))
	case *array.Timestamp:
		if column.DataType().(*arrow.TimestampType).Unit == arrow.Nanosecond {
			return iceberg.TimestampNsLiteral(column.Value(row))
		}
		return iceberg.TimestampLiteral(column.Value(row))
	case *array.String:
		return iceberg.StringLiteral(strings.Clone(column.Value(row)))
	case *array.Binary:
		return iceberg.BinaryLiteral(append([]byte{}, column.Value(row)...))
	case *array.FixedSizeBinary:
		if _, ok := t.(iceberg.UUIDType); ok {
			return iceberg.UUIDLiteral(column.Value(row))
		}
		return iceberg.FixedLiteral(bytes.Clone(column.Value(row)))
	}
	panic(fmt.Sprintf("a column of type %s has no literals", column.DataType()))
}
