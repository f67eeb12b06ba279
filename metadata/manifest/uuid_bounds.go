package manifest

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/uuidorder"
	"github.com/restcatalog/restcatalog/metadata/lease"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// dropUnsafeUUIDBounds removes, from a decoded manifest, the UUID bounds that may exclude a row in
// signed or in unsigned order. Pruning, plan responses and rewritten manifests then never see them.
// tableSchemaJSON is the "schema" of the manifest's header.
func (e *entries) dropUnsafeUUIDBounds(tableSchemaJSON []byte) {
	var schema iceberg.Schema
	if !bytes.Contains(tableSchemaJSON, []byte(`"uuid"`)) || json.Unmarshal(tableSchemaJSON, &schema) != nil {
		return
	}
	for _, column := range e.columns {
		if fieldType, _ := schema.FindTypeByID(column.fieldID); !isUUID(fieldType) {
			continue
		}
		var safeLower, safeUpper bytesVectorBuilder
		for i := range e.len {
			lower, upper := column.Bounds(i)
			if lower == nil && upper == nil {
				continue
			}
			if uuidorder.IsInverted(lower, upper) {
				e.hasInvertedUUIDBounds = true
			} else if !e.mayMixUUIDOrders(i) {
				safeLower.set(i, lower, e.len)
				safeUpper.set(i, upper, e.len)
			}
		}
		column.lower, column.upper = safeLower.build(e.len), safeUpper.build(e.len)
	}
}

// mayMixUUIDOrders reports whether entry i is another writer's file with several row groups. Java takes each row
// group's unsigned bounds and merges them in signed order, so the result can look valid and hold in neither.
func (e *entries) mayMixUUIDOrders(i int) bool {
	return len(decodeVarints[int64](e.splits.get(i))) > 1 && lease.ExtractID(e.path.get(i)) == ""
}

// HasInvertedUUIDBounds reports whether the stored manifest has a pair of UUID bounds that is inverted
// in signed or unsigned order. Its decoded entries lack those bounds.
func (m *Manifest) HasInvertedUUIDBounds() bool { return m.hasInvertedUUIDBounds }

// HasInvertedUUIDSummary reports whether a partition summary's UUID bounds are inverted in signed or unsigned order.
func (i *Info) HasInvertedUUIDSummary(table *tablemeta.Metadata) bool {
	for position, summary := range i.Partitions {
		if uuidorder.IsInverted(summary.Lower, summary.Upper) {
			types := StoredPartitionTypes(table, i.SpecID)
			if position < len(types) && isUUID(types[position]) {
				return true
			}
		}
	}
	return false
}

// UUIDFieldIDs returns the ids of the schema's UUID fields, at any depth, in ascending order.
func UUIDFieldIDs(schema *iceberg.Schema) []int {
	fieldIDs := slices.DeleteFunc(schema.FieldIDs(), func(fieldID int) bool {
		fieldType, _ := schema.FindTypeByID(fieldID)
		return !isUUID(fieldType)
	})
	slices.Sort(fieldIDs)
	return slices.Compact(fieldIDs)
}

func isUUID(fieldType iceberg.Type) bool {
	_, ok := fieldType.(iceberg.UUIDType)
	return ok
}
