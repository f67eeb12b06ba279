package tablemeta

import (
	"strings"

	"github.com/apache/iceberg-go"
)

// Derive returns a table with no snapshot that can reference m's files unchanged: it has m's schemas, specs and orders,
// and continues m's sequence numbers and row ids. It has only the properties that affect reading, and sets gc.enabled
// to false, because the files belong to m.
func (m *Metadata) Derive(uuid, location string) *Metadata {
	derived := &Metadata{state: m.state}
	derived.UUID, derived.Location = uuid, location
	derived.Snapshots, derived.SnapshotLog, derived.MetadataLog, derived.Refs = nil, nil, nil, map[string]Ref{}
	derived.Statistics, derived.PartitionStatistics, derived.unknown = nil, nil, nil
	derived.EarlierLog, derived.FlushedBatch = nil, 0
	derived.Properties = iceberg.Properties{PropGCEnabled: "false"}
	for key, value := range m.Properties {
		if strings.HasPrefix(key, "read.") || strings.HasPrefix(key, "schema.") ||
			strings.HasPrefix(key, "encryption.") {
			derived.Properties[key] = value
		}
	}
	return derived
}
