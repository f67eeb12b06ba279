package batch

import (
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
)

// Default returns a column that repeats a field's InitialDefault or
// WriteDefault, given in Iceberg's JSON single-value form. A nil value is null.
// A struct's field that the value leaves out gets its own initial default.
func Default(t iceberg.Type, value any, rows int) (arrow.Array, error) {
	dataType, err := Type(t)
	if err != nil {
		return nil, err
	}
	builder := array.NewBuilder(memory.DefaultAllocator, dataType)
	if err := AppendDefault(builder, t, value); err != nil {
		return nil, err
	}
	return repeatValue(builder.NewArray(), rows), nil
}

// AppendDefault appends what Default repeats to a builder of t's canonical type.
func AppendDefault(builder array.Builder, t iceberg.Type, value any) error {
	if value == nil {
		builder.AppendNull()
		return nil
	}
	object, isObject := value.(map[string]any)
	switch t := t.(type) {
	case *iceberg.StructType:
		if isObject {
			return appendDefaultStruct(builder.(*array.StructBuilder), t, object)
		}
	case *iceberg.ListType:
		if elements, ok := value.([]any); ok {
			list := builder.(*array.ListBuilder)
			list.Append(true)
			return appendDefaults(list.ValueBuilder(), t.Element, elements)
		}
	case *iceberg.MapType:
		keys, _ := object["keys"].([]any)
		if values, _ := object["values"].([]any); isObject && len(keys) == len(values) {
			entries := builder.(*array.MapBuilder)
			entries.Append(true)
			if err := appendDefaults(entries.KeyBuilder(), t.KeyType, keys); err != nil {
				return err
			}
			return appendDefaults(entries.ItemBuilder(), t.ValueType, values)
		}
	default:
		literal, err := scalar.FromDefault(t, value)
		if err != nil {
			return err
		}
		return AppendLiteral(builder, t, literal)
	}
	return fault.New(fault.Invalid, "the default %v is not a value of type %s", value, t)
}

func appendDefaults(builder array.Builder, t iceberg.Type, values []any) error {
	for _, value := range values {
		if err := AppendDefault(builder, t, value); err != nil {
			return err
		}
	}
	return nil
}

func appendDefaultStruct(builder *array.StructBuilder, t *iceberg.StructType, byFieldID map[string]any) error {
	builder.Append(true)
	for i, field := range t.FieldList {
		value, ok := byFieldID[strconv.Itoa(field.ID)]
		if !ok {
			value = field.InitialDefault
		}
		if err := AppendDefault(builder.FieldBuilder(i), field.Type, value); err != nil {
			return err
		}
	}
	return nil
}
