package scan

import (
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// IncludeField returns fields extended by the field of schema with fieldID and by its enclosing structs.
// Existing fields keep their order and type. The result is false if schema has no such field.
func IncludeField(fields []iceberg.NestedField, schema *iceberg.Schema, fieldID int) ([]iceberg.NestedField, bool) {
	path := findFieldPath(schema.Fields(), fieldID)
	if path == nil {
		return fields, false
	}
	return addFieldPath(fields, path), true
}

// IncludeTableField is like Include, using the table's current schema or, for a dropped
// column, the newest schema that has the field.
func IncludeTableField(fields []iceberg.NestedField, table *tablemeta.Metadata, fieldID int) ([]iceberg.NestedField, error) {
	path, err := findPathInTable(table, fieldID)
	if err != nil {
		return nil, err
	}
	return addFieldPath(fields, resolveNameConflicts(fields, path)), nil
}

// resolveNameConflicts renames each field in path whose name is used in fields by a different field id.
func resolveNameConflicts(fields, path []iceberg.NestedField) []iceberg.NestedField {
	for i := range path {
		var children []iceberg.NestedField
		for _, field := range fields {
			if structType, ok := field.Type.(*iceberg.StructType); ok && field.ID == path[i].ID {
				children = structType.FieldList
			} else if field.Name == path[i].Name && field.ID != path[i].ID {
				path[i].Name = fmt.Sprintf("%s (field %d)", field.Name, path[i].ID)
			}
		}
		fields = children
	}
	return path
}

// findPathInTable returns the path to a filter or sort field in the newest schema that has it.
// Every field of the path is optional, because files written with other schemas may omit it.
func findPathInTable(table *tablemeta.Metadata, fieldID int) ([]iceberg.NestedField, error) {
	for _, schema := range slices.Backward(append(slices.Clone(table.Schemas()), table.CurrentSchema())) {
		if path := findFieldPath(schema.Fields(), fieldID); path != nil {
			for i := range path {
				path[i].Required = false
			}
			return path, nil
		}
	}
	return nil, fault.New(fault.Unsupported, "no schema of the table has field %d outside lists and maps", fieldID)
}

// findFieldPath returns the structs that enclose a field, outermost first, and then the field.
func findFieldPath(fields []iceberg.NestedField, fieldID int) []iceberg.NestedField {
	for _, field := range fields {
		if field.ID == fieldID {
			return []iceberg.NestedField{field}
		}
		if children, ok := field.Type.(*iceberg.StructType); ok {
			if path := findFieldPath(children.FieldList, fieldID); path != nil {
				return append([]iceberg.NestedField{field}, path...)
			}
		}
	}
	return nil
}

// addFieldPath returns a copy of fields that contains path. If path ends at a struct, all its children are added.
func addFieldPath(fields, path []iceberg.NestedField) []iceberg.NestedField {
	fields = slices.Clone(fields)
	index := slices.IndexFunc(fields, func(field iceberg.NestedField) bool { return field.ID == path[0].ID })
	sourceStruct, isStruct := path[0].Type.(*iceberg.StructType)
	if index < 0 {
		index = len(fields)
		fields = append(fields, path[0])
		if isStruct {
			fields[index].Type = &iceberg.StructType{}
		}
	}
	if !isStruct {
		return fields
	}
	children := fields[index].Type.(*iceberg.StructType).FieldList
	if len(path) > 1 {
		children = addFieldPath(children, path[1:])
	} else {
		for _, child := range sourceStruct.FieldList {
			children = addFieldPath(children, []iceberg.NestedField{child})
		}
	}
	fields[index].Type = &iceberg.StructType{FieldList: children}
	return fields
}

// buildProbeSchema returns the columns that select rows: those that the filter
// references, with their bound types, and those in fieldIDs.
func (s *Scan) buildProbeSchema(fieldIDs []int) (*iceberg.Schema, error) {
	var fields []iceberg.NestedField
	for _, leaf := range s.request.Filter.Predicates() {
		if findFieldPath(fields, leaf.Term.FieldID) != nil {
			continue
		}
		path, err := findPathInTable(s.request.Metadata, leaf.Term.FieldID)
		if err != nil {
			return nil, err
		}
		last := &path[len(path)-1]
		last.Type = leaf.Term.Type
		if isStruct(last.Type) {
			last.Type = &iceberg.StructType{} // a predicate on a struct uses only its validity
		}
		fields = addFieldPath(fields, resolveNameConflicts(fields, path))
	}
	for _, id := range fieldIDs {
		var err error
		if fields, err = IncludeTableField(fields, s.request.Metadata, id); err != nil {
			return nil, err
		}
	}
	return iceberg.NewSchema(0, fields...), nil
}

func isStruct(t iceberg.Type) bool {
	_, ok := t.(*iceberg.StructType)
	return ok
}
