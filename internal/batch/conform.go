package batch

import (
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// Conform returns the batch in another schema. Fields match by id at every
// depth: they are renamed, reordered, dropped and promoted, and a missing one
// gets its initial default, or null. Dictionaries stay dictionaries.
func Conform(b arrow.RecordBatch, schema *iceberg.Schema) (arrow.RecordBatch, error) {
	target, err := Schema(schema)
	if err != nil {
		return nil, err
	}
	columns, err := conformFields(b.Schema().Fields(), b.Column, schema.Fields(), int(b.NumRows()))
	if err != nil {
		return nil, err
	}
	return New(target, columns, int(b.NumRows())), nil
}

func conformFields(
	sourceFields []arrow.Field, column func(int) arrow.Array, targetFields []iceberg.NestedField, rows int,
) ([]arrow.Array, error) {
	ids := mapSlice(sourceFields, FieldID)
	columns := make([]arrow.Array, len(targetFields))
	for i, field := range targetFields {
		var err error
		if index := slices.Index(ids, field.ID); index >= 0 {
			columns[i], err = ConformArray(column(index), field)
		} else {
			columns[i], err = Default(field.Type, field.InitialDefault, rows)
		}
		if err != nil {
			return nil, err
		}
	}
	return columns, nil
}

// ConformArray is Conform for one column.
func ConformArray(column arrow.Array, field iceberg.NestedField) (arrow.Array, error) {
	target, err := Type(field.Type)
	if err != nil {
		return nil, err
	}
	if nested, ok := field.Type.(iceberg.NestedType); ok && column.DataType().ID() == target.ID() {
		return conformNested(column, nested.Fields(), target)
	}
	if promoted := promote(column, target); promoted != nil {
		return promoted, nil
	}
	return nil, fault.New(fault.Unsupported, "column %q holds %s values, which cannot be read as %s",
		field.Name, column.DataType(), field.Type)
}

func conformNested(column arrow.Array, targetFields []iceberg.NestedField, target arrow.DataType) (arrow.Array, error) {
	if parent, ok := column.(*array.Struct); ok {
		fields, err := conformFields(
			parent.DataType().(*arrow.StructType).Fields(), parent.Field, targetFields, parent.Len(),
		)
		if err != nil {
			return nil, err
		}
		return newArray(target, parent.Len(), getValidity(parent), nil, mapSlice(fields, arrow.Array.Data)...), nil
	}
	// Elements, keys and values match by position, since none can be added or dropped.
	list := column.(array.ListLike)
	parts := []arrow.Array{list.ListValues()}
	if entries, ok := column.(*array.Map); ok {
		parts = []arrow.Array{entries.Keys(), entries.Items()}
	}
	for i := range parts {
		var err error
		parts[i], err = ConformArray(parts[i], targetFields[i])
		if err != nil {
			return nil, err
		}
	}
	values := parts[0].Data()
	if t, ok := target.(*arrow.MapType); ok {
		values = newData(t.Elem(), values.Len(), validity{}, nil, values, parts[1].Data())
	}
	return newArray(target, list.Len(), getValidity(list), [][]byte{arrow.GetBytes(ListOffsets(list))}, values), nil
}

// promote applies Iceberg's type promotions, and returns nil if none fits.
func promote(column arrow.Array, target arrow.DataType) arrow.Array {
	source := column.DataType()
	if dictionary, ok := source.(*arrow.DictionaryType); ok {
		source = dictionary.ValueType
	}
	if arrow.TypeEqual(source, target) {
		return column
	}
	var values []byte
	switch column := column.(type) {
	case *array.Int32:
		if target.ID() != arrow.INT64 {
			return nil
		}
		values = widen[int64](column.Values(), 1)
	case *array.Float32:
		if target.ID() != arrow.FLOAT64 {
			return nil
		}
		values = widen[float64](column.Values(), 1)
	case *array.Decimal128:
		from := source.(*arrow.Decimal128Type)
		if to, ok := target.(*arrow.Decimal128Type); !ok || to.Scale != from.Scale || to.Precision < from.Precision {
			return nil
		}
		values = FixedBytes(column)
	case *array.Date32:
		to, ok := target.(*arrow.TimestampType)
		if !ok || to.TimeZone != "" {
			return nil
		}
		const secondsPerDay = 24 * 60 * 60
		perDay := secondsPerDay * int64(arrow.Second.Multiplier()/to.Unit.Multiplier())
		for row, day := range column.Values() {
			if max(int64(day), -int64(day)) > math.MaxInt64/perDay && column.IsValid(row) {
				return nil
			}
		}
		values = widen(column.Values(), perDay)
	default:
		return nil
	}
	return newArray(target, column.Len(), getValidity(column), [][]byte{values})
}

func widen[To int64 | float64, From ~int32 | float32](values []From, factor To) []byte {
	wide := make([]To, len(values))
	for i, value := range values {
		wide[i] = To(value) * factor
	}
	return arrow.GetBytes(wide)
}
