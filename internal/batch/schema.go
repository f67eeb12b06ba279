package batch

import (
	"fmt"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// FieldIDKey is the key of a field's metadata that holds its Iceberg field id.
const FieldIDKey = "PARQUET:field_id"

const uuidBytes = 16

// Schema returns the canonical Arrow form of an Iceberg schema. Variant,
// geometry, geography and unknown columns give a fault.Unsupported.
func Schema(schema *iceberg.Schema) (*arrow.Schema, error) {
	fields, err := convertFields(schema.Fields())
	if err != nil {
		return nil, err
	}
	return arrow.NewSchema(fields, nil), nil
}

func convertFields(fields []iceberg.NestedField) ([]arrow.Field, error) {
	converted := make([]arrow.Field, len(fields))
	for i, field := range fields {
		var err error
		converted[i], err = Field(field)
		if err != nil {
			return nil, err
		}
	}
	return converted, nil
}

// Field returns the canonical Arrow form of one field.
func Field(field iceberg.NestedField) (arrow.Field, error) {
	dataType, err := Type(field.Type)
	if err != nil {
		return arrow.Field{}, fmt.Errorf("column %q: %w", field.Name, err)
	}
	return newField(field.ID, field.Name, dataType, !field.Required), nil
}

func newField(id int, name string, dataType arrow.DataType, nullable bool) arrow.Field {
	metadata := arrow.NewMetadata([]string{FieldIDKey}, []string{strconv.Itoa(id)})
	return arrow.Field{Name: name, Type: dataType, Nullable: nullable, Metadata: metadata}
}

// Type returns the canonical Arrow type of an Iceberg type.
func Type(t iceberg.Type) (arrow.DataType, error) {
	switch t := t.(type) {
	case iceberg.BooleanType:
		return arrow.FixedWidthTypes.Boolean, nil
	case iceberg.Int32Type:
		return arrow.PrimitiveTypes.Int32, nil
	case iceberg.Int64Type:
		return arrow.PrimitiveTypes.Int64, nil
	case iceberg.Float32Type:
		return arrow.PrimitiveTypes.Float32, nil
	case iceberg.Float64Type:
		return arrow.PrimitiveTypes.Float64, nil
	case iceberg.DecimalType:
		return &arrow.Decimal128Type{Precision: int32(t.Precision()), Scale: int32(t.Scale())}, nil
	case iceberg.DateType:
		return arrow.FixedWidthTypes.Date32, nil
	case iceberg.TimeType:
		return arrow.FixedWidthTypes.Time64us, nil
	case iceberg.TimestampType:
		return &arrow.TimestampType{Unit: arrow.Microsecond}, nil
	case iceberg.TimestampTzType:
		return arrow.FixedWidthTypes.Timestamp_us, nil
	case iceberg.TimestampNsType:
		return &arrow.TimestampType{Unit: arrow.Nanosecond}, nil
	case iceberg.TimestampTzNsType:
		return arrow.FixedWidthTypes.Timestamp_ns, nil
	case iceberg.StringType:
		return arrow.BinaryTypes.String, nil
	case iceberg.BinaryType:
		return arrow.BinaryTypes.Binary, nil
	case iceberg.UUIDType:
		return &arrow.FixedSizeBinaryType{ByteWidth: uuidBytes}, nil
	case iceberg.FixedType:
		return &arrow.FixedSizeBinaryType{ByteWidth: t.Len()}, nil
	case iceberg.NestedType:
		return convertNestedType(t)
	}
	return nil, fault.New(fault.Unsupported, "this server cannot read or write values of type %s", t)
}

func convertNestedType(t iceberg.NestedType) (arrow.DataType, error) {
	children, err := convertFields(t.Fields())
	if err != nil {
		return nil, err
	}
	switch t.(type) {
	case *iceberg.ListType:
		return arrow.ListOfField(children[0]), nil
	case *iceberg.MapType:
		return arrow.MapOfFields(children[0], children[1]), nil
	}
	return arrow.StructOf(children...), nil
}

// NewDictionaryType returns the dictionary form of the string or binary type.
func NewDictionaryType(values arrow.DataType) *arrow.DictionaryType {
	return &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: values}
}

// FieldID returns a field's Iceberg field id, or -1 if it has none.
func FieldID(field arrow.Field) int {
	text, _ := field.Metadata.GetValue(FieldIDKey)
	id, err := strconv.Atoi(text)
	if err != nil {
		return -1
	}
	return id
}
