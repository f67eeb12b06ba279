package manifest

import (
	"encoding/json"
	"slices"
)

// notInSpec is the position of a stored partition field that the manifest's spec lacks.
const notInSpec = -1

// alignPartition renumbers the fields of the stored partition record by the spec in the manifest's header,
// matching them by field id as Java does. After a change of spec, DuckDB 1.5 writes delete manifests
// whose record has the fields of other specs. Without usable ids, the stored order stands.
func (f *container) alignPartition(record *avroType) {
	var specFields []struct {
		FieldID int `json:"field-id"`
	}
	if record == nil || json.Unmarshal(f.partitionSpec, &specFields) != nil {
		return
	}
	positionsByID := map[int]int{}
	for position, field := range specFields {
		// A delete file may lack a field, which is then null. For a data file, a null would cause its rows to be
		// pruned.
		if field.FieldID <= 0 || (!record.hasField(field.FieldID) && !f.hasDeletes) {
			return
		}
		positionsByID[field.FieldID] = position
	}
	hasNoID := func(field avroField) bool { return field.id < 0 }
	if (len(specFields) == 0 && !f.hasDeletes) || slices.ContainsFunc(record.fields, hasNoID) {
		return
	}
	record.fieldCount = len(specFields)
	for i, field := range record.fields {
		position, inSpec := positionsByID[field.id]
		if !inSpec {
			position = notInSpec
		}
		record.fields[i].position = position
	}
}
