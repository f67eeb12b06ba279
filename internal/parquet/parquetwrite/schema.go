package parquetwrite

import (
	"math"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// node is one Iceberg field, with its Parquet nesting levels.
type node struct {
	field    iceberg.NestedField
	name     string // the dotted path from the root
	children []*node
	leaf     *leaf // nil for a nested type

	// definition is the definition level of a non-null value. repetition counts the enclosing lists and maps.
	definition, repetition uint8
}

// leaf is one Parquet column.
type leaf struct {
	*node
	path     []string
	physical format.Type
	width    int // of a fixed-length byte array
	compare  func(a, b []byte) int

	dictionary, statistics bool
	bloomFPP               float64
	metrics                metricsMode
}

// layout is the Parquet form of an Iceberg schema.
type layout struct {
	roots    []*node
	leaves   []*leaf
	elements []format.SchemaElement
}

func newLayout(schema *iceberg.Schema) (*layout, error) {
	rootElement := format.SchemaElement{Name: "table", NumChildren: thrift.New(int32(schema.NumFields()))}
	l := &layout{elements: []format.SchemaElement{rootElement}}
	root := &node{}
	err := l.addChildren(root, schema.Fields(), nil, 0, 0)
	l.roots = root.children
	return l, err
}

func (l *layout) addChildren(
	parent *node, fields []iceberg.NestedField, path []string, definition, repetition uint8,
) error {
	if len(fields) == 0 {
		return fault.New(fault.Unsupported, "Parquet cannot store the empty struct %q", parent.name)
	}
	if definition > math.MaxUint8-2 {
		return fault.New(fault.Unsupported, "column %q is nested too deeply", path[0])
	}
	for _, field := range fields {
		child := &node{field: field, name: field.Name, definition: definition, repetition: repetition}
		if parent.name != "" {
			child.name = parent.name + "." + field.Name
		}
		parent.children = append(parent.children, child)
		if err := l.addNode(child, slices.Concat(path, []string{field.Name})); err != nil {
			return err
		}
	}
	return nil
}

func (l *layout) addNode(n *node, path []string) error {
	element := format.SchemaElement{
		Name: n.field.Name, FieldID: int32(n.field.ID), RepetitionType: thrift.New(format.Required),
	}
	if !n.field.Required {
		element.RepetitionType.Set(format.Optional)
		n.definition++
	}
	var entries string
	switch t := n.field.Type.(type) {
	case *iceberg.StructType:
		element.NumChildren.Set(int32(len(t.FieldList)))
		l.elements = append(l.elements, element)
		return l.addChildren(n, t.FieldList, path, n.definition, n.repetition)
	case *iceberg.ListType:
		entries, element.LogicalType.Value = "list", &format.ListType{}
		element.ConvertedType.Set(deprecated.List)
	case *iceberg.MapType:
		entries, element.LogicalType.Value = "key_value", &format.MapType{}
		element.ConvertedType.Set(deprecated.Map)
	default:
		n.leaf = &leaf{node: n, path: path}
		err := n.leaf.setType(&element)
		l.elements, l.leaves = append(l.elements, element), append(l.leaves, n.leaf)
		return err
	}
	fields := n.field.Type.(iceberg.NestedType).Fields()
	element.NumChildren.Set(1)
	l.elements = append(l.elements, element, format.SchemaElement{
		Name: entries, RepetitionType: thrift.New(format.Repeated), NumChildren: thrift.New(int32(len(fields))),
	})
	return l.addChildren(n, fields, append(path, entries), n.definition+1, n.repetition+1)
}

// setType sets a primitive's physical and logical types, following Iceberg's Parquet mapping.
func (c *leaf) setType(element *format.SchemaElement) error {
	micros, nanos := format.TimeUnit{Value: &format.MicroSeconds{}}, format.TimeUnit{Value: &format.NanoSeconds{}}
	logical := &element.LogicalType.Value
	switch t := c.field.Type.(type) {
	case iceberg.BooleanType:
		c.physical = format.Boolean
	case iceberg.Int32Type:
		c.physical = format.Int32
	case iceberg.Int64Type:
		c.physical = format.Int64
	case iceberg.Float32Type:
		c.physical = format.Float
	case iceberg.Float64Type:
		c.physical = format.Double
	case iceberg.DecimalType:
		c.setDecimalType(element, t)
	case iceberg.DateType:
		c.physical, *logical = format.Int32, &format.DateType{}
		element.ConvertedType.Set(deprecated.Date)
	case iceberg.TimeType:
		c.physical, *logical = format.Int64, &format.TimeType{Unit: micros}
		element.ConvertedType.Set(deprecated.TimeMicros)
	case iceberg.TimestampType, iceberg.TimestampTzType:
		c.physical = format.Int64
		*logical = &format.TimestampType{IsAdjustedToUTC: t == iceberg.TimestampTzType{}, Unit: micros}
		element.ConvertedType.Set(deprecated.TimestampMicros)
	case iceberg.TimestampNsType, iceberg.TimestampTzNsType:
		c.physical = format.Int64
		*logical = &format.TimestampType{IsAdjustedToUTC: t == iceberg.TimestampTzNsType{}, Unit: nanos}
	case iceberg.StringType:
		c.physical, *logical = format.ByteArray, &format.StringType{}
		element.ConvertedType.Set(deprecated.UTF8)
	case iceberg.BinaryType:
		c.physical = format.ByteArray
	case iceberg.UUIDType:
		c.physical, c.width, *logical = format.FixedLenByteArray, 16, &format.UUIDType{}
	case iceberg.FixedType:
		c.physical, c.width = format.FixedLenByteArray, t.Len()
	default:
		return fault.New(fault.Unsupported, "column %q: this server cannot write values of type %s", c.name, t)
	}
	element.Type.Set(c.physical)
	if c.physical == format.FixedLenByteArray {
		element.TypeLength.Set(int32(c.width))
	}
	c.compare = newComparator(c.physical, c.isDecimal())
	return nil
}

func (c *leaf) setDecimalType(element *format.SchemaElement, t iceberg.DecimalType) {
	switch precision := t.Precision(); {
	case precision <= 9:
		c.physical = format.Int32
	case precision <= 18:
		c.physical = format.Int64
	default:
		c.physical, c.width = format.FixedLenByteArray, int(math.Ceil((float64(precision)*math.Log2(10)+1)/8))
	}
	element.LogicalType.Value = &format.DecimalType{Precision: int32(t.Precision()), Scale: int32(t.Scale())}
	element.ConvertedType.Set(deprecated.Decimal)
	element.Precision.Set(int32(t.Precision()))
	element.Scale.Set(int32(t.Scale()))
}

func (c *leaf) isDecimal() bool {
	_, ok := c.field.Type.(iceberg.DecimalType)
	return ok
}

func (c *leaf) isFloat() bool { return c.physical == format.Float || c.physical == format.Double }
