package tablemeta

import (
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/go-faster/jx"

	"github.com/restcatalog/restcatalog/metadata/internal/jsontree"
	"github.com/restcatalog/restcatalog/sortorder"
)

// The members that this server adds to Iceberg's metadata. Engines ignore them.
const (
	earlierLogKey   = "restcatalog-earlier-snapshot-log"
	flushedBatchKey = "restcatalog-flushed-batch"
)

// JSON returns the metadata file's content. The caller must not change it.
func (m *Metadata) JSON() []byte {
	m.encodeOnce.Do(func() { m.encoded = m.encode(m.Snapshots) })
	return m.encoded
}

// RefsJSON is JSON with only the snapshots that a branch or tag points at.
func (m *Metadata) RefsJSON() []byte {
	referenced := make(map[int64]bool, len(m.Refs))
	for _, ref := range m.Refs {
		referenced[ref.SnapshotID] = true
	}
	return m.encode(slices.DeleteFunc(slices.Clone(m.Snapshots), func(s *Snapshot) bool { return !referenced[s.ID] }))
}

// estimateEncodedSize returns a buffer capacity with which encoding usually needs one allocation.
func (m *state) estimateEncodedSize(snapshots []*Snapshot) int {
	size := 1024 + len(m.Location) + len(m.unknown) + 128*(len(m.Refs)+len(m.orders)) + 256*len(m.specs)
	for key, value := range m.Properties {
		size += len(key) + len(value) + 6
	}
	for _, schema := range m.schemas {
		size += len(schema.raw) + 1
	}
	for _, snapshot := range snapshots {
		size += len(snapshot.raw) + 1
	}
	for i := range m.MetadataLog {
		size += len(m.MetadataLog[i].raw) + 1
	}
	return size + 66*(len(m.SnapshotLog)+len(m.EarlierLog))
}

func (m *state) encode(snapshots []*Snapshot) []byte {
	w := &writer{jx.Writer{Buf: make([]byte, 0, m.estimateEncodedSize(snapshots))}}
	w.RawStr(`{"format-version":`)
	w.Int(m.FormatVersion)
	w.writeKey("table-uuid")
	w.Str(m.UUID)
	w.writeKey("location")
	w.Str(m.Location)
	if m.FormatVersion > 1 {
		w.writeNumber("last-sequence-number", m.LastSequenceNumber)
	}
	w.writeNumber("last-updated-ms", m.LastUpdatedMS)
	m.encodeLayout(w)
	w.writeStringMap("properties", m.Properties)
	if main, ok := m.Refs[MainBranch]; ok {
		w.writeNumber("current-snapshot-id", main.SnapshotID)
	} else if m.FormatVersion < 3 {
		w.writeNumber("current-snapshot-id", noSnapshot)
	}
	if m.FormatVersion >= 3 {
		w.writeNumber("next-row-id", m.NextRowID)
	}
	if len(m.encryptionKeys) > 0 {
		writeList(w, "encryption-keys", m.encryptionKeys, func(key encryptionKey) { w.Raw(key.raw) })
	}
	writeMap(w, "refs", m.Refs, func(ref Ref) {
		if ref.raw == nil {
			ref.raw = jsontree.Encode(ref)
		}
		w.Raw(ref.raw)
	})
	writeList(w, "snapshots", snapshots, func(s *Snapshot) { w.Raw(s.raw) })
	writeList(w, "statistics", m.Statistics, func(file StatisticsFile) { w.Raw(file.JSON) })
	writeList(w, "partition-statistics", m.PartitionStatistics, func(file StatisticsFile) { w.Raw(file.JSON) })
	writeList(w, "snapshot-log", m.SnapshotLog, func(entry SnapshotLogEntry) { w.Raw(entry.raw) })
	writeList(w, "metadata-log", m.MetadataLog, func(entry MetadataLogEntry) { w.Raw(entry.raw) })
	if len(m.EarlierLog) > 0 {
		writeList(w, earlierLogKey, m.EarlierLog, func(entry SnapshotLogEntry) { w.Raw(entry.raw) })
	}
	w.writeOptional(flushedBatchKey, nilIfZero(m.FlushedBatch))
	w.Raw(m.unknown)
	w.ObjEnd()
	return w.Buf
}

func (m *state) encodeLayout(w *writer) {
	w.writeNumber("last-column-id", int64(m.LastColumnID))
	w.writeNumber("current-schema-id", int64(m.CurrentSchemaID))
	writeList(w, "schemas", m.schemas, func(p part[*iceberg.Schema]) { w.Raw(p.raw) })
	w.writeNumber("default-spec-id", int64(m.DefaultSpecID))
	writeList(w, "partition-specs", m.specs, func(p part[*iceberg.PartitionSpec]) { w.Raw(p.raw) })
	w.writeNumber("last-partition-id", int64(m.LastPartitionID))
	w.writeNumber("default-sort-order-id", int64(m.DefaultSortOrderID))
	writeList(w, "sort-orders", m.orders, func(p part[sortorder.Unbound]) { w.Raw(p.raw) })
	if m.FormatVersion == 1 {
		w.writeKey("schema")
		w.Raw(m.schemas[findPartIndex(m.schemas, m.CurrentSchemaID)].raw)
		writeList(w, "partition-spec", listSpecFields(m.DefaultSpec()), func(f iceberg.PartitionField) {
			w.Raw(jsontree.Encode(f))
		})
	}
}

func findPartIndex[T any](parts []part[T], id int) int {
	return slices.IndexFunc(parts, func(p part[T]) bool { return p.id == id })
}
