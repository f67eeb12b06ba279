package tablemeta

import (
	"encoding/json"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/metadata/internal/jsontree"
)

// PropNameMapping gives field ids to the columns of data files that have none.
const PropNameMapping = "schema.name-mapping.default"

// mappedField is one entry of a name mapping. Unlike iceberg.MappedField, it is encoded with "names" always present.
type mappedField struct {
	FieldID *int          `json:"field-id,omitempty"`
	Names   []string      `json:"names"`
	Fields  []mappedField `json:"fields,omitempty"`
}

// updateNameMapping extends the table's name mapping with the fields that the current schema added or renamed
// since previous. It keeps a mapping that the same commit sets, and one that cannot be parsed.
func (b *builder) updateNameMapping(previous *iceberg.Schema) {
	text, isSet := b.Properties[PropNameMapping]
	if !isSet || previous == nil || slices.Contains(b.setKeys, PropNameMapping) {
		return
	}
	var mapping []mappedField
	if json.Unmarshal([]byte(text), &mapping) != nil {
		return
	}
	if updated, changed := mapChangedFields(mapping, b.CurrentSchema().Fields(), previous); changed {
		b.editProperties()[PropNameMapping] = string(jsontree.Encode(updated))
	}
}

// mapChangedFields updates one level of a mapping in place. A renamed field keeps its former names, since older files
// use them. A name maps to one field: the one that was given it most recently.
func mapChangedFields(
	mapping []mappedField, fields []iceberg.NestedField, previous *iceberg.Schema,
) (_ []mappedField, changed bool) {
	for _, field := range fields {
		index := slices.IndexFunc(mapping, func(entry mappedField) bool {
			return entry.FieldID != nil && *entry.FieldID == field.ID
		})
		if previousField, existed := previous.FindFieldByID(field.ID); !existed || previousField.Name != field.Name {
			for i := range mapping {
				mapping[i].Names = slices.DeleteFunc(mapping[i].Names, func(name string) bool {
					return name == field.Name
				})
			}
			if index < 0 {
				index = len(mapping)
				mapping = append(mapping, mappedField{FieldID: new(field.ID)})
			}
			mapping[index].Names = append(mapping[index].Names, field.Name)
			changed = true
		}
		if nested, isNested := field.Type.(iceberg.NestedType); isNested && index >= 0 {
			children, childrenChanged := mapChangedFields(mapping[index].Fields, nested.Fields(), previous)
			mapping[index].Fields = children
			changed = changed || childrenChanged
		}
	}
	return mapping, changed
}
