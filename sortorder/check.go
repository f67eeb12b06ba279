package sortorder

import (
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/transform"
)

func (f Field) check(schema *iceberg.Schema) error {
	if err := f.checkDirections(); err != nil {
		return err
	}
	if (f.Transform == nil) == (f.Expression == nil) {
		return fault.New(fault.Invalid, "a sort field needs either a transform or an expression")
	}
	var types []iceberg.Type
	for _, id := range f.SourceIDs() {
		typ, err := findSourceType(schema, id)
		if err != nil {
			return err
		}
		types = append(types, typ)
	}
	var err error
	if f.Expression != nil {
		err = f.Expression.check(types)
	} else {
		err = transform.Check(f.Transform, types[0])
		if err != nil && f.Transform == (iceberg.HourTransform{}) && types[0].Equals(iceberg.PrimitiveTypes.Time) {
			err = fault.New(fault.Invalid, "%w; to sort by the hour of the day, write extract(hour from %s)",
				err, formatColumn(schema, f.SourceID))
		}
	}
	if err != nil {
		return fault.New(fault.Invalid, "%s: %w", f.Text(schema), err)
	}
	return nil
}

// findSourceType returns the type of a column that has one primitive value in each row.
func findSourceType(schema *iceberg.Schema, id int) (iceberg.Type, error) {
	typ, ok := schema.FindTypeByID(id)
	if !ok {
		return nil, fault.New(fault.Invalid,
			"the sort order uses the column with field id %d, which is not in the schema; "+
				"change the order before dropping a column that it uses", id)
	}
	if _, ok := typ.(iceberg.PrimitiveType); !ok {
		return nil, fault.New(fault.Invalid, "column %s is a %s; a key must be a primitive", formatColumn(schema, id),
			typ.Type())
	}
	if !isReachableThroughStructs(schema.Fields(), id) {
		return nil, fault.New(fault.Invalid, "column %s is in a list or map; a key needs one value in each row",
			formatColumn(schema, id))
	}
	return typ, nil
}

func isReachableThroughStructs(fields []iceberg.NestedField, id int) bool {
	for _, field := range fields {
		nested, isStruct := field.Type.(*iceberg.StructType)
		if field.ID == id || (isStruct && isReachableThroughStructs(nested.FieldList, id)) {
			return true
		}
	}
	return false
}

func (e *Expression) check(types []iceberg.Type) error {
	if e.Function == FuncZOrder {
		return e.checkZOrder(types)
	}
	if len(types) != 1 {
		return fault.New(fault.Invalid, "%s takes one column", e.Function)
	}
	switch e.Function {
	case FuncExtract:
		return checkPart(e.Part, types[0])
	case FuncLower, FuncJSON:
		if !types[0].Equals(iceberg.PrimitiveTypes.String) {
			return fault.New(fault.Invalid, "the column must be a string, not %s", types[0])
		}
		if e.Function == FuncJSON {
			return e.checkAttribute()
		}
		return nil
	default:
		return fault.New(fault.Invalid, "the function %q is unknown", e.Function)
	}
}
