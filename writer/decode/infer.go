package decode

import (
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/writer/decode/textvalue"
)

// schemaInferrer converts column profiles to Iceberg types.
type schemaInferrer struct {
	lastID int
	// nanosecondColumns contains the paths of Parquet or Arrow timestamp columns with sub-microsecond values.
	nanosecondColumns map[string]bool
}

func inferSchema(
	root *columnProfile, existing *iceberg.Schema, lastID int, nanosecondColumns map[string]bool,
) (*iceberg.Schema, error) {
	for name := range root.shared.types {
		if !slices.ContainsFunc(root.children,
			func(child *columnProfile) bool { return textvalue.FoldName(child.name) == textvalue.FoldName(name) }) {
			return nil, fault.New(fault.Invalid, "types= references the column %s, which the upload does not have",
				scalar.Quote(name))
		}
	}
	if existing == nil {
		if len(root.children) == 0 {
			return nil, fault.New(fault.Invalid, "the upload has no rows or columns to infer a schema from")
		}
		existing = iceberg.NewSchema(0)
	}
	fields, err := (&schemaInferrer{lastID: lastID, nanosecondColumns: nanosecondColumns}).inferFields(existing.Fields(), root, "")
	if err != nil {
		return nil, err
	}
	return iceberg.NewSchemaWithIdentifiers(existing.ID, existing.IdentifierFieldIDs, fields...), nil
}

func (n *schemaInferrer) nextID() int {
	n.lastID++
	return n.lastID
}

// inferFields appends the new fields of a struct. Like Iceberg, it assigns ids to all of them before any nested field.
func (n *schemaInferrer) inferFields(
	existing []iceberg.NestedField, parent *columnProfile, path string,
) ([]iceberg.NestedField, error) {
	fields := slices.Clone(existing)
	for _, child := range parent.children {
		if child.existing == nil {
			fields = append(fields, iceberg.NestedField{ID: n.nextID(), Name: child.name})
		}
	}
	for i, field := range fields {
		var err error
		switch column := parent.findChild(field.Name); {
		case field.Type == nil:
			fields[i].Type, err = n.inferType(column, joinPath(path, field.Name))
		case column != nil:
			fields[i].Type, err = n.extendType(field.Type, column, joinPath(path, field.Name))
		}
		if err != nil {
			return nil, err
		}
	}
	return fields, nil
}

// extendType adds new members to the structs inside an existing type.
func (n *schemaInferrer) extendType(
	existing iceberg.Type, column *columnProfile, path string,
) (_ iceberg.Type, err error) {
	if column == nil {
		return existing, nil
	}
	switch existing := existing.(type) {
	case *iceberg.StructType:
		fields, err := n.inferFields(existing.FieldList, column, path)
		return &iceberg.StructType{FieldList: fields}, err
	case *iceberg.ListType:
		list := *existing
		list.Element, err = n.extendType(existing.Element, column.element, joinPath(path, "element"))
		return &list, err
	case *iceberg.MapType:
		entries := *existing
		entries.ValueType, err = n.extendType(existing.ValueType, column.element, joinPath(path, "value"))
		return &entries, err
	}
	return existing, nil
}

func (n *schemaInferrer) inferType(column *columnProfile, path string) (_ iceberg.Type, err error) {
	if column == nil {
		return iceberg.PrimitiveTypes.String, nil
	}
	if declared, ok := column.declared.(*iceberg.MapType); ok {
		entries := &iceberg.MapType{KeyID: n.nextID(), ValueID: n.nextID(), KeyType: declared.KeyType}
		entries.ValueType, err = n.inferType(column.element, joinPath(path, "value"))
		return entries, err
	}
	switch {
	case column.declared != nil && n.nanosecondColumns[path]:
		return scalar.TimestampType(scalar.IsZoned(column.declared), true), nil
	case column.declared != nil:
		return column.declared, nil
	case column.HasOnly(textvalue.KindObject) && len(column.children) > 0:
		return n.extendType(&iceberg.StructType{}, column, path)
	case column.HasOnly(textvalue.KindArray):
		list := &iceberg.ListType{ElementID: n.nextID()}
		list.Element, err = n.inferType(column.element, joinPath(path, "element"))
		return list, err
	case column.HasOnly(textvalue.DateKinds) && column.Kinds&textvalue.KindZoned != 0 &&
		column.Kinds&textvalue.KindUnzoned != 0:
		return nil, fault.New(fault.Invalid, "column %q has timestamps both with and without an offset; "+
			"add types=%[1]s:timestamptz to read those without one as UTC, or types=%[1]s:string", path)
	}
	return column.InferType(column.decimalSeparator), nil
}

func joinPath(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

// addType records a column type declared by a Parquet or Arrow schema.
func (p *columnProfile) addType(typ iceberg.Type) error {
	if p.declared != nil || (p.existing != nil && p.existing.Type() != typ.Type()) {
		return nil
	}
	var items iceberg.Type
	switch typ := typ.(type) {
	case *iceberg.StructType:
		p.Kinds |= textvalue.KindObject
		for _, field := range typ.FieldList {
			child, err := p.ensureChild(field.Name)
			if err == nil {
				err = child.addType(field.Type)
			}
			if err != nil {
				return err
			}
		}
		return nil
	case *iceberg.ListType:
		p.Kinds, items = p.Kinds|textvalue.KindArray, typ.Element
	case *iceberg.MapType:
		if _, nested := typ.KeyType.(iceberg.NestedType); nested && p.existing == nil {
			return fault.New(fault.Unsupported,
				"column %q is a map with nested keys; create the table with its schema first", p.name)
		}
		p.declared, items = typ, typ.ValueType
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		// Data frame libraries declare every timestamp as nanoseconds, but few engines read that type. Use microseconds
		// unless a value requires more.
		p.declared, p.Kinds = scalar.TimestampType(scalar.IsZoned(typ), false), p.Kinds|textvalue.KindNanos
		return nil
	default:
		p.declared = typ
		return nil
	}
	element, err := p.ensureElement()
	if err != nil {
		return err
	}
	return element.addType(items)
}
