package manifest

import (
	"encoding/json"
	"fmt"
	"strings"
)

type avroKind uint8

const (
	avroNull avroKind = iota
	avroBoolean
	avroInt
	avroLong
	avroFloat
	avroDouble
	avroBytes // strings too
	avroFixed
	avroRecord
	avroArray
	avroMap
	avroUnion
)

var avroPrimitives = map[string]avroKind{
	"null": avroNull, "boolean": avroBoolean, "int": avroInt, "long": avroLong,
	"float": avroFloat, "double": avroDouble, "bytes": avroBytes, "string": avroBytes,
}

const maxAvroDepth = 16

// avroType is a writer's schema, reduced to what decoding needs.
type avroType struct {
	kind     avroKind
	logical  string
	size     int         // of a fixed
	items    *avroType   // of an array or map
	branches []*avroType // of a union
	// fields omits zero-length fields, so that decoding time is bounded by the input length. fieldCount includes
	// them.
	fields     []avroField
	fieldCount int
	depth      int
}

type avroField struct {
	id       int // Iceberg's field id, or -1
	position int
	*avroType
}

func (t *avroType) isZeroLength() bool {
	return t.kind == avroNull || (t.kind == avroRecord && len(t.fields) == 0) || (t.kind == avroFixed && t.size == 0)
}

// hasField reports whether a record has the field.
func (t *avroType) hasField(id int) bool { return t.findField(id) != nil }

// findField returns the type of a record's field, without its null branch.
func (t *avroType) findField(id int) *avroType {
	for _, f := range t.fields {
		if f.id != id {
			continue
		}
		for _, branch := range f.branches {
			if branch.kind != avroNull {
				return branch
			}
		}
		return f.avroType
	}
	return nil
}

// parseAvroSchema panics on a malformed schema, as all decoding here does.
func parseAvroSchema(text []byte) *avroType {
	var schema any
	if err := json.Unmarshal(text, &schema); err != nil {
		panic(malformed(fmt.Sprintf("invalid Avro schema: %v", err)))
	}
	return namedTypes{}.parse(schema)
}

// namedTypes holds only finished definitions, which rules out recursive types.
type namedTypes map[string]*avroType

func (n namedTypes) parse(schema any) *avroType {
	var t *avroType
	switch schema := schema.(type) {
	case string:
		if kind, ok := avroPrimitives[schema]; ok {
			return &avroType{kind: kind}
		}
		t = n[trimNamespace(schema)]
		if t == nil {
			panic(malformed(fmt.Sprintf("unknown Avro type %q", schema)))
		}
	case []any:
		t = &avroType{kind: avroUnion}
		for _, branch := range schema {
			t.branches = append(t.branches, n.parseChild(t, branch))
		}
	case map[string]any:
		t = n.parseObject(schema)
	default:
		panic(malformed("invalid Avro schema"))
	}
	return t
}

func (n namedTypes) parseChild(parent *avroType, schema any) *avroType {
	t := n.parse(schema)
	parent.depth = max(parent.depth, t.depth+1)
	if parent.depth > maxAvroDepth {
		panic(malformed("the Avro schema is nested too deeply"))
	}
	return t
}

func (n namedTypes) parseObject(schema map[string]any) *avroType {
	t := &avroType{}
	switch kind, _ := schema["type"].(string); kind {
	case "record":
		t.kind = avroRecord
		fields, _ := schema["fields"].([]any)
		t.fieldCount = len(fields)
		for position, field := range fields {
			field, _ := field.(map[string]any)
			f := avroField{id: -1, position: position, avroType: n.parseChild(t, field["type"])}
			if id, ok := field["field-id"].(float64); ok {
				f.id = int(id)
			}
			if !f.isZeroLength() {
				t.fields = append(t.fields, f)
			}
		}
	case "array":
		t.kind, t.items = avroArray, n.parseChild(t, schema["items"])
	case "map":
		t.kind, t.items = avroMap, n.parseChild(t, schema["values"])
	case "fixed":
		size, _ := schema["size"].(float64)
		t.kind, t.size = avroFixed, int(size)
	case "enum":
		t.kind = avroInt
	default:
		*t = *n.parse(schema["type"])
	}
	t.logical, _ = schema["logicalType"].(string)
	if name, ok := schema["name"].(string); ok {
		n[trimNamespace(name)] = t
	}
	return t
}

func trimNamespace(name string) string { return name[strings.LastIndexByte(name, '.')+1:] }
