package parquetread

import (
	"fmt"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
)

// maxNesting keeps every definition level within a byte. Each nested field counts as two levels.
const maxNesting = 200

var errTruncatedSchema = corruptionError("a schema element has fewer children than it declares")

type nodeKind int

const (
	primitiveNode nodeKind = iota
	structNode
	listNode
	mapNode
)

// levels are the repetition and definition levels of a field. A level entry is an array slot
// of the field if its repetition level is at most repLevel and its definition level is at least
// slotDefLevel. The slot is null if its definition level is below defLevel.
type levels struct{ repLevel, slotDefLevel, defLevel uint8 }

// elementLevels returns the levels of the elements of a list or map.
func (l levels) elementLevels() levels { return levels{l.repLevel + 1, l.defLevel + 1, l.defLevel + 1} }

// node is a field of the file, with the groups that wrap lists and maps removed.
type node struct {
	*schemaElement
	levels
	kind        nodeKind
	optional    bool
	children    []*node
	logicalType format.LogicalTypeValue
	columnIndex int // for a primitive, the index of its column chunk in a row group
}

// firstLeaf returns n if it is a primitive, or else its first primitive descendant, whose levels describe n too.
func (n *node) firstLeaf() *node {
	for n.kind != primitiveNode {
		n = n.children[0]
	}
	return n
}

// valueWidth returns the size of one plain value, or zero for byte arrays. A boolean is unpacked to a byte.
func (n *node) valueWidth() int {
	switch n.Type.V {
	case format.Boolean:
		return 1
	case format.Int32, format.Float:
		return 4
	case format.Int64, format.Double:
		return 8
	case format.Int96:
		return 12
	case format.FixedLenByteArray:
		return int(n.TypeLength)
	}
	return 0
}

// treeBuilder consumes the footer's depth-first list of schema elements.
type treeBuilder struct {
	elements  []schemaElement
	leafCount int
	depth     int
	hasIDs    bool
	// pathBytes estimates the memory for parquet-go's column paths, which have a string for each ancestor.
	pathBytes int64
}

func (b *treeBuilder) buildRoot() (*node, error) {
	if len(b.elements) == 0 {
		return nil, corruptf("the schema has no root element")
	}
	root := &node{schemaElement: b.nextElement(), kind: structNode}
	err := b.addChildren(root, root.Children, levels{})
	if err == nil && len(b.elements) > 0 {
		err = corruptf("the schema has %d elements outside its root", len(b.elements))
	}
	return root, err
}

func (b *treeBuilder) nextElement() *schemaElement {
	element := &b.elements[0]
	b.elements = b.elements[1:]
	b.pathBytes += int64(b.depth) * scalarMemory
	return element
}

func (b *treeBuilder) addChildren(parent *node, count int32, fieldLevels levels) error {
	for range count {
		if len(b.elements) == 0 {
			return errTruncatedSchema
		}
		child, err := b.buildField(b.nextElement(), fieldLevels)
		if err != nil {
			return err
		}
		parent.children = append(parent.children, child)
	}
	return nil
}

func (b *treeBuilder) buildField(element *schemaElement, fieldLevels levels) (*node, error) {
	b.hasIDs = b.hasIDs || element.FieldID.Valid
	switch element.Repetition {
	case format.Repeated: // a repeated field with no LIST annotation is a list of required elements
		elementNode, err := b.buildNode(element, fieldLevels.elementLevels(), false)
		return &node{schemaElement: element, levels: fieldLevels, kind: listNode, children: []*node{elementNode}}, err
	case format.Optional:
		fieldLevels.defLevel++
	}
	return b.buildNode(element, fieldLevels, element.Repetition == format.Optional)
}

func (b *treeBuilder) buildNode(element *schemaElement, fieldLevels levels, optional bool) (*node, error) {
	b.depth += 2
	if b.depth > maxNesting {
		return nil, fault.New(fault.TooLarge, "columns are nested more than %d levels deep", maxNesting/2)
	}
	defer func() { b.depth -= 2 }()
	n := &node{schemaElement: element, levels: fieldLevels, optional: optional, logicalType: getLogicalType(element)}
	if element.Children <= 0 {
		if !element.Type.Valid || (n.valueWidth() <= 0 && element.Type.V != format.ByteArray) {
			return nil, corruptf("column %q has an invalid physical type or length", element.Name)
		}
		n.columnIndex = b.leafCount
		b.leafCount++
		return n, nil
	}
	_, isList := n.logicalType.(*format.ListType)
	_, isMap := n.logicalType.(*format.MapType)
	if len(b.elements) == 0 {
		return nil, errTruncatedSchema
	}
	if (!isList && !isMap) || element.Children != 1 || b.elements[0].Repetition != format.Repeated {
		n.kind = structNode
		return n, b.addChildren(n, element.Children, fieldLevels)
	}
	wrapper := b.nextElement()
	if wrapper.Children > 0 && len(b.elements) == 0 {
		return nil, errTruncatedSchema
	}
	n.kind = listNode
	switch {
	case isMap && wrapper.Children == 2:
		n.kind = mapNode
	case wrapper.Children != 1, wrapper.Name == "array", wrapper.Name == element.Name+"_tuple",
		b.elements[0].Repetition == format.Repeated:
		// In the legacy two-level structure, the repeated field is the element.
		elementNode, err := b.buildNode(wrapper, fieldLevels.elementLevels(), false)
		n.children = []*node{elementNode}
		return n, err
	}
	return n, b.addChildren(n, wrapper.Children, fieldLevels.elementLevels())
}

var (
	millis = format.TimeUnit{Value: &format.MilliSeconds{}}
	micros = format.TimeUnit{Value: &format.MicroSeconds{}}
)

var convertedTypes = map[deprecated.ConvertedType]format.LogicalTypeValue{
	deprecated.UTF8:            &format.StringType{},
	deprecated.Enum:            &format.EnumType{},
	deprecated.Json:            &format.JsonType{},
	deprecated.Map:             &format.MapType{},
	deprecated.MapKeyValue:     &format.MapType{},
	deprecated.List:            &format.ListType{},
	deprecated.Date:            &format.DateType{},
	deprecated.TimeMillis:      &format.TimeType{Unit: millis},
	deprecated.TimeMicros:      &format.TimeType{Unit: micros},
	deprecated.TimestampMillis: &format.TimestampType{IsAdjustedToUTC: true, Unit: millis},
	deprecated.TimestampMicros: &format.TimestampType{IsAdjustedToUTC: true, Unit: micros},
	deprecated.Uint32:          &format.IntType{BitWidth: 32},
	deprecated.Uint64:          &format.IntType{BitWidth: 64},
}

// getLogicalType returns an element's logical type, falling back to its legacy converted type.
func getLogicalType(element *schemaElement) format.LogicalTypeValue {
	switch {
	case element.Logical.Value != nil || !element.Converted.Valid:
		return element.Logical.Value
	case element.Converted.V == deprecated.Decimal:
		return &format.DecimalType{Precision: element.Precision, Scale: element.Scale}
	}
	return convertedTypes[element.Converted.V]
}

// isUnsigned reports whether a column is a 32-bit or 64-bit unsigned integer.
func (n *node) isUnsigned() bool {
	t, ok := n.logicalType.(*format.IntType)
	return ok && !t.IsSigned && t.BitWidth >= 32
}

// timeUnit returns the unit of a date, time or timestamp column.
func (n *node) timeUnit() time.Duration {
	switch t := n.logicalType.(type) {
	case *format.TimeType:
		return t.Unit.Value.Duration()
	case *format.TimestampType:
		return t.Unit.Value.Duration()
	}
	return 24 * time.Hour
}

// InferSchema infers an Iceberg schema from the file's, with new field ids.
func (f *Footer) InferSchema() (_ *iceberg.Schema, err error) {
	defer f.classifyError(&err)
	fields, err := inferFields(f.root, new(int))
	if err != nil {
		return nil, err
	}
	return iceberg.NewSchema(0, fields...), nil
}

func inferFields(parent *node, lastID *int) ([]iceberg.NestedField, error) {
	fields := make([]iceberg.NestedField, len(parent.children))
	names := map[string]bool{}
	for i, child := range parent.children {
		if names[child.Name] {
			return nil, corruptf("duplicate column name %q", child.Name)
		}
		names[child.Name] = true
		*lastID++
		fields[i] = iceberg.NestedField{ID: *lastID, Name: child.Name, Required: !child.optional}
	}
	for i, child := range parent.children {
		var err error
		if fields[i].Type, err = inferType(child, lastID); err != nil {
			return nil, fmt.Errorf("column %q: %w", child.Name, err)
		}
	}
	return fields, nil
}

func inferType(n *node, lastID *int) (iceberg.Type, error) {
	if _, isVariant := n.logicalType.(*format.VariantType); isVariant || n.kind == primitiveNode {
		return n.primitiveType()
	}
	fields, err := inferFields(n, lastID)
	switch {
	case err != nil:
		return nil, err
	case n.kind == listNode:
		return &iceberg.ListType{
			ElementID: fields[0].ID, Element: fields[0].Type, ElementRequired: fields[0].Required,
		}, nil
	case n.kind == mapNode:
		return &iceberg.MapType{
			KeyID: fields[0].ID, KeyType: fields[0].Type,
			ValueID: fields[1].ID, ValueType: fields[1].Type, ValueRequired: fields[1].Required,
		}, nil
	}
	return &iceberg.StructType{FieldList: fields}, nil
}

// primitiveType returns the narrowest Iceberg type that can represent all of a column's values.
func (n *node) primitiveType() (iceberg.Type, error) {
	types, physical := iceberg.PrimitiveTypes, n.Type.V
	switch t := n.logicalType.(type) {
	case *format.NullType:
		return types.String, nil
	case *format.StringType, *format.EnumType, *format.JsonType:
		if physical == format.ByteArray {
			return types.String, nil
		}
	case *format.UUIDType:
		if n.valueWidth() == 16 {
			return types.UUID, nil
		}
	case *format.Float16Type:
		if n.valueWidth() == 2 {
			return types.Float32, nil
		}
	case *format.DateType:
		if physical == format.Int32 {
			return types.Date, nil
		}
	case *format.TimeType:
		if t.Unit.Value != nil && (physical == format.Int32 || physical == format.Int64) {
			return types.Time, nil
		}
	case *format.TimestampType:
		if t.Unit.Value != nil && physical == format.Int64 {
			return scalar.TimestampType(t.IsAdjustedToUTC, n.timeUnit() == time.Nanosecond), nil
		}
	case *format.DecimalType:
		if t.Precision >= 1 && t.Precision <= 38 && t.Scale >= 0 && t.Scale <= t.Precision {
			return iceberg.DecimalTypeOf(int(t.Precision), int(t.Scale)), nil
		}
	case nil, *format.IntType, *format.BsonType:
		if n.Converted.Valid && n.Converted.V == deprecated.Interval {
			return nil, fault.New(fault.Unsupported, "Iceberg has no interval type")
		}
		return n.physicalType(), nil
	}
	return nil, fault.New(fault.Unsupported, "the Parquet type %s is not supported", n.logicalType)
}

func (n *node) physicalType() iceberg.Type {
	types := iceberg.PrimitiveTypes
	switch n.Type.V {
	case format.Boolean:
		return types.Bool
	case format.Int32:
		if n.isUnsigned() {
			return types.Int64
		}
		return types.Int32
	case format.Int64:
		if n.isUnsigned() {
			return iceberg.DecimalTypeOf(20, 0)
		}
		return types.Int64
	case format.Int96:
		return types.TimestampTz
	case format.Float:
		return types.Float32
	case format.Double:
		return types.Float64
	case format.FixedLenByteArray:
		return iceberg.FixedTypeOf(n.valueWidth())
	}
	return types.Binary
}
