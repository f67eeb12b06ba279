// Package schemajson reads and checks the schemas of tables and views.
//
// It replaces iceberg-go's decoder, which converts defaults through floats and drops unknown keys. A schema is edited
// as a JSON tree, and parsed from it.
package schemajson

import (
	"encoding/json"
	"reflect"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/metadata/internal/jsontree"
)

// MaxDepth is how deeply types may nest. Clients' JSON parsers have limits of their own.
const MaxDepth = 64

// Parse returns the schema that a tree describes.
func Parse(tree jsontree.Object) (*iceberg.Schema, error) {
	p := parser{ids: map[int]bool{}, primitives: map[string]iceberg.Type{}}
	if p.String(tree, "type") != "struct" {
		p.Fail(`a schema's "type" must be "struct"`)
	}
	fields := p.parseFields(tree, 1)
	id, identifiers := 0, []int{}
	if tree["schema-id"] != nil {
		id = p.Int(tree, "schema-id")
	}
	if tree["identifier-field-ids"] != nil {
		identifiers = p.Ints(tree, "identifier-field-ids")
	}
	if p.Err != nil {
		return nil, p.Err
	}
	return iceberg.NewSchemaWithIdentifiers(id, identifiers, fields...), nil
}

// Equal reports whether two schemas are equal apart from their ids.
func Equal(a, b *iceberg.Schema) bool {
	return reflect.DeepEqual(a.Fields(), b.Fields()) && reflect.DeepEqual(toSet(a.IdentifierFieldIDs),
		toSet(b.IdentifierFieldIDs))
}

func toSet(ids []int) map[int]bool {
	members := map[int]bool{}
	for _, id := range ids {
		members[id] = true
	}
	return members
}

type parser struct {
	jsontree.Reader
	ids        map[int]bool
	primitives map[string]iceberg.Type
}

func (p *parser) parseID(object jsontree.Object, key string) int {
	id := p.Int(object, key)
	if p.ids[id] {
		p.Fail("field id %d is used twice", id)
	}
	p.ids[id] = true
	return id
}

func (p *parser) parseFields(object jsontree.Object, depth int) []iceberg.NestedField {
	fields := []iceberg.NestedField{}
	for _, tree := range p.Objects(object, "fields") {
		field := iceberg.NestedField{
			ID: p.parseID(tree, "id"), Name: p.String(tree, "name"), Required: p.Bool(tree, "required"),
			Type: p.parseType(tree["type"], depth), InitialDefault: tree["initial-default"],
			WriteDefault: tree["write-default"],
		}
		if tree["doc"] != nil {
			field.Doc = p.String(tree, "doc")
		}
		fields = append(fields, field)
	}
	return fields
}

func (p *parser) parseType(value any, depth int) iceberg.Type {
	if name, ok := value.(string); ok {
		return p.parsePrimitive(name)
	}
	if depth >= MaxDepth {
		p.Fail("types nest deeper than the limit of %d", MaxDepth)
		return nil
	}
	tree, _ := value.(jsontree.Object)
	switch tree["type"] {
	case "struct":
		return &iceberg.StructType{FieldList: p.parseFields(tree, depth+1)}
	case "list":
		return &iceberg.ListType{
			ElementID: p.parseID(tree, "element-id"), Element: p.parseType(tree["element"], depth+1),
			ElementRequired: p.Bool(tree, "element-required"),
		}
	case "map":
		return &iceberg.MapType{
			KeyID: p.parseID(tree, "key-id"), KeyType: p.parseType(tree["key"], depth+1),
			ValueID: p.parseID(tree, "value-id"), ValueType: p.parseType(tree["value"], depth+1),
			ValueRequired: p.Bool(tree, "value-required"),
		}
	}
	p.Fail("a type must be a primitive's name, or a struct, list or map")
	return nil
}

func (p *parser) parsePrimitive(name string) iceberg.Type {
	if _, known := p.primitives[name]; !known {
		// The library parses a type's name only as part of a field.
		var field iceberg.NestedField
		text := jsontree.Encode(jsontree.Object{"id": 1, "name": "x", "required": false, "type": name})
		if err := json.Unmarshal(text, &field); err != nil {
			p.Fail("%q is not an Iceberg type", name)
		}
		p.primitives[name] = field.Type
	}
	return p.primitives[name]
}

// Renumber gives the fields of a tree that Parse accepts the ids 1 to n, a struct's
// own fields before their children. It returns the new id for each old one.
func Renumber(tree jsontree.Object) map[int]int {
	var r jsontree.Reader
	newIDs := map[int]int{}
	assign := func(object jsontree.Object, key string) {
		id := len(newIDs) + 1
		newIDs[r.Int(object, key)], object[key] = id, jsontree.Number(id)
	}
	var visit func(value any)
	visit = func(value any) {
		switch object, _ := value.(jsontree.Object); object["type"] {
		case "struct":
			fields := r.Objects(object, "fields")
			for _, field := range fields {
				assign(field, "id")
			}
			for _, field := range fields {
				visit(field["type"])
			}
		case "list":
			assign(object, "element-id")
			visit(object["element"])
		case "map":
			assign(object, "key-id")
			assign(object, "value-id")
			visit(object["key"])
			visit(object["value"])
		}
	}
	visit(tree)
	if identifiers, ok := tree["identifier-field-ids"].([]any); ok {
		for i, id := range r.Ints(tree, "identifier-field-ids") {
			identifiers[i] = jsontree.Number(newIDs[id])
		}
	}
	return newIDs
}
