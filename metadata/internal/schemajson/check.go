package schemajson

import (
	"errors"
	"fmt"
	"iter"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/metadata/internal/jsontree"
)

// MaxFieldID is the highest id that Iceberg does not reserve for metadata columns.
const MaxFieldID = 2147483447

// maxColumns counts nested fields too.
const maxColumns = 50_000

// Column is a field at any depth of a schema.
type Column struct {
	iceberg.NestedField
	Path     string // the dotted name
	ParentID int    // -1 at the top level
	Repeated bool   // inside a list or a map
	Nullable bool   // optional, or inside an optional struct
}

// Columns yields every field of a schema, parents first.
func Columns(schema *iceberg.Schema) iter.Seq[Column] {
	return func(yield func(Column) bool) {
		walkFields(schema.Fields(), Column{ID: -1}, yield)
	}
}

func walkFields(fields []iceberg.NestedField, parent Column, yield func(Column) bool) bool {
	_, inStruct := parent.Type.(*iceberg.StructType)
	for _, field := range fields {
		column := Column{
			NestedField: field, Path: field.Name, ParentID: parent.ID, Nullable: parent.Nullable || !field.Required,
		}
		if parent.Type != nil {
			column.Path, column.Repeated = parent.Path+"."+field.Name, parent.Repeated || !inStruct
		}
		if !yield(column) {
			return false
		}
		if nested, ok := field.Type.(iceberg.NestedType); ok && !walkFields(nested.Fields(), column, yield) {
			return false
		}
	}
	return true
}

// ByID indexes every field of a schema.
func ByID(schema *iceberg.Schema) map[int]Column {
	columns := map[int]Column{}
	for column := range Columns(schema) {
		columns[column.ID] = column
	}
	return columns
}

// ParseAndValidate parses a schema that a client sent, and rejects one that another client could not
// load in a table of the given format version. It rewrites defaults into their exact JSON form.
func ParseAndValidate(tree jsontree.Object, formatVersion int) (*iceberg.Schema, error) {
	schema, err := Parse(tree)
	if err != nil {
		return nil, err
	}
	paths := map[string]bool{}
	for column := range Columns(schema) {
		if len(paths) == maxColumns {
			return nil, fmt.Errorf("the schema has more than the limit of %d fields", maxColumns)
		}
		if paths[column.Path] {
			return nil, fmt.Errorf("two columns are named %q", column.Path)
		}
		paths[column.Path] = true
		if err := checkColumn(column, formatVersion); err != nil {
			return nil, fmt.Errorf("column %q: %w", column.Path, err)
		}
	}
	columns := ByID(schema)
	for _, id := range schema.IdentifierFieldIDs {
		if err := checkIdentifier(columns[id]); err != nil {
			return nil, fmt.Errorf("identifier field %d: %w", id, err)
		}
	}
	if err := normalize(tree, columns); err != nil {
		return nil, err
	}
	return Parse(tree)
}

func checkColumn(column Column, formatVersion int) error {
	switch {
	case column.Name == "":
		return errors.New("a name cannot be empty")
	case column.ID < 0 || column.ID > MaxFieldID:
		return fmt.Errorf("field id %d is outside 0 to %d", column.ID, MaxFieldID)
	case column.InitialDefault != nil && formatVersion < 3:
		return errors.New("an initial default needs format version 3")
	}
	switch column.Type.(type) {
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType, iceberg.VariantType, iceberg.UnknownType,
		iceberg.GeometryType, iceberg.GeographyType:
		if formatVersion < 3 {
			return fmt.Errorf("%s is not supported until v3; set the property format-version to 3", column.Type)
		}
	}
	if _, unknown := column.Type.(iceberg.UnknownType); unknown && column.Required {
		return errors.New("a column of type unknown must be optional")
	}
	return nil
}

func checkIdentifier(column Column) error {
	switch column.Type.(type) {
	case nil:
		return errors.New("no such column")
	case iceberg.NestedType, iceberg.VariantType, iceberg.Float32Type, iceberg.Float64Type:
		return fmt.Errorf("a %s cannot identify rows", column.Type.Type())
	}
	if column.Nullable || column.Repeated {
		return fmt.Errorf("%q must be required, and outside lists, maps and optional structs", column.Path)
	}
	return nil
}

// normalize canonicalizes a schema for strict clients: it removes null members and rewrites defaults in their exact
// JSON form.
func normalize(value any, columns map[int]Column) error {
	var r jsontree.Reader
	tree, _ := value.(jsontree.Object)
	children := []any{tree["element"], tree["key"], tree["value"]}
	if tree["type"] == "struct" {
		children = nil
		for _, field := range r.Objects(tree, "fields") {
			column := columns[r.Int(field, "id")]
			for _, key := range []string{"initial-default", "write-default"} {
				if err := normalizeDefault(field, key, column.Type); err != nil {
					return fmt.Errorf("column %q: %s: %w", column.Path, key, err)
				}
			}
			if field["doc"] == nil {
				delete(field, "doc")
			}
			children = append(children, field["type"])
		}
		if tree["identifier-field-ids"] == nil {
			delete(tree, "identifier-field-ids")
		}
	}
	for _, child := range children {
		if _, nested := child.(jsontree.Object); nested {
			if err := normalize(child, columns); err != nil {
				return err
			}
		}
	}
	return nil
}

func normalizeDefault(field jsontree.Object, key string, typ iceberg.Type) error {
	if field[key] == nil {
		delete(field, key)
		return nil
	}
	if _, nested := typ.(iceberg.NestedType); nested {
		return errors.New("a struct, list or map has a default, which Java clients cannot load")
	}
	literal, err := scalar.FromDefault(typ, field[key])
	if err != nil {
		return err
	}
	field[key], err = jsontree.Decode[any](scalar.ToJSON(typ, literal))
	if err != nil {
		return err
	}
	_, isText := field[key].(string)
	if isText && (typ.Equals(iceberg.PrimitiveTypes.Float32) || typ.Equals(iceberg.PrimitiveTypes.Float64)) {
		return errors.New("it must be a finite number")
	}
	return nil
}
