package parquetread

import (
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// CheckMapping returns a fault.Unsupported if a column that has no field id might belong to a field of schema,
// and engines do not all resolve it to that field. Rewriting the file would make one reading permanent.
//
// Java and PyIceberg match names exactly, and Java ignores the mapping for a file that has any field id.
// DuckDB and Trino ignore case.
func (f *Footer) CheckMapping(schema *iceberg.Schema, mapping iceberg.NameMapping) error {
	if !f.hasIDs && mapping == nil {
		return nil // Project rejects the file
	}
	return f.checkStructMapping(f.root, schema.Fields(), mapping, "")
}

func (f *Footer) checkStructMapping(
	parent *node, fields []iceberg.NestedField, mapping iceberg.NameMapping, prefix string,
) error {
	fieldsByID := make(map[int]*iceberg.NestedField, len(fields))
	for i := range fields {
		fieldsByID[fields[i].ID] = &fields[i]
	}
	findField := func(fieldID *int) *iceberg.NestedField {
		if fieldID == nil {
			return nil
		}
		return fieldsByID[*fieldID]
	}
	columnsByID := map[int]*node{}
	var unresolved []*node
	mapped := indexMappingByName(mapping)
	for _, column := range parent.children {
		path, entry := prefix+column.Name, mapped[column.Name]
		fieldID := entry.FieldID
		if column.FieldID.Valid {
			fieldID = new(int(column.FieldID.V))
		}
		field := findField(fieldID)
		if !column.FieldID.Valid {
			if field != findField(findIDIgnoringCase(mapping, column.Name)) {
				return newMappingError(path, "matches a different field, or none, when case is ignored")
			}
			if field == nil {
				unresolved = append(unresolved, column)
			} else if f.hasIDs {
				return newMappingError(path, "is in a file whose other columns have field ids")
			}
		}
		if field == nil {
			continue
		}
		if other := columnsByID[field.ID]; other != nil && (!column.FieldID.Valid || !other.FieldID.Valid) {
			return newMappingError(path, "maps to the same field as column "+prefix+other.Name)
		}
		columnsByID[field.ID] = column
		if err := f.checkNestedMapping(column, field.Type, entry.Fields, path); err != nil {
			return err
		}
	}
	for _, column := range unresolved {
		for _, field := range fields {
			sameName := strings.EqualFold(field.Name, column.Name)
			if sameName && columnsByID[field.ID] == nil && isMappingStale(mapping, column.Name, field.ID) {
				path := prefix + column.Name
				return newMappingError(path, "has the name of a field that the mapping does not assign it to")
			}
		}
	}
	return nil
}

func (f *Footer) checkNestedMapping(
	fileNode *node, fieldType iceberg.Type, mapping iceberg.NameMapping, path string,
) error {
	nested, isNested := fieldType.(iceberg.NestedType)
	if !isNested || fileNode.kind != getNodeKind(fieldType) { // Project reports the type mismatch
		return nil
	}
	if fileNode.kind == structNode {
		return f.checkStructMapping(fileNode, nested.Fields(), mapping, path+".")
	}
	// This package matches the children of lists and maps by position, but engines match them by id.
	mapped := indexMappingByName(mapping)
	for i, part := range nested.Fields() {
		entry, partPath := mapped[part.Name], path+"."+part.Name
		if !f.hasIDs && entry.FieldID == nil {
			return newMappingError(partPath, "is not in the mapping")
		}
		if err := f.checkNestedMapping(fileNode.children[i], part.Type, entry.Fields, partPath); err != nil {
			return err
		}
	}
	return nil
}

// isMappingStale reports whether the mapping omits columnName or fieldID.
// A mapping that lists both keeps them separate intentionally.
func isMappingStale(mapping iceberg.NameMapping, columnName string, fieldID int) bool {
	listsName := slices.ContainsFunc(mapping, func(entry iceberg.MappedField) bool {
		return slices.Contains(entry.Names, columnName)
	})
	listsField := slices.ContainsFunc(mapping, func(entry iceberg.MappedField) bool {
		return entry.FieldID != nil && *entry.FieldID == fieldID
	})
	return !listsName || !listsField
}

// findIDIgnoringCase returns the field id of the last entry that has the name in any case, as DuckDB does.
func findIDIgnoringCase(mapping iceberg.NameMapping, columnName string) *int {
	for _, entry := range slices.Backward(mapping) {
		if slices.ContainsFunc(entry.Names, func(name string) bool { return strings.EqualFold(name, columnName) }) {
			return entry.FieldID
		}
	}
	return nil
}

func newMappingError(path, cause string) error {
	return fault.New(fault.Unsupported,
		"column %q has no field id and %s, so a rewrite could change what engines read; "+
			"correct the table property schema.name-mapping.default", path, cause)
}
