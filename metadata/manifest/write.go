package manifest

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// Inherit, as the SequenceNumber of an Added entry, leaves the number to the
// snapshot that first lists the manifest.
const Inherit = -1

// Write encodes a manifest in the table's format version. The entries, of which
// there is at least one, share a spec and are all data or all deletes.
//
// The returned Info lacks the fields that the commit assigns: Path, AddedSnapshotID, SequenceNumber and FirstRowID.
// Its MinSequenceNumber is math.MaxInt64 if every live entry inherits its sequence number.
//
// A Deleted entry is written without column bounds, which would outlive the rows that they came from.
func Write(table *tablemeta.Metadata, entries []File) ([]byte, Info, error) {
	info := Info{SpecID: entries[0].SpecID, Content: min(entries[0].Content, Deletes), MinSequenceNumber: math.MaxInt64}
	spec := table.SpecByID(info.SpecID)
	if spec == nil {
		return nil, Info{}, fault.New(fault.Corrupt, "%s has partition spec %d, which the table lacks",
			entries[0].Path, info.SpecID)
	}
	partition, err := newPartitionWriter(table, spec)
	if err != nil {
		return nil, Info{}, err
	}
	schema := findSchemaForSpec(table, spec)
	schemaJSON, err := json.Marshal(schema)
	if err != nil {
		return nil, Info{}, err
	}
	header := map[string]string{
		"schema": string(schemaJSON), "schema-id": strconv.Itoa(schema.ID),
		"partition-spec": partition.specJSON, "partition-spec-id": strconv.Itoa(info.SpecID),
		"format-version": strconv.Itoa(table.FormatVersion),
	}
	if table.FormatVersion > 1 {
		header["content"] = [...]string{Data: "data", Deletes: "deletes"}[info.Content]
	}
	avroSchema := strings.Replace(entrySchemas[table.FormatVersion], partitionPlaceholder, partition.avroType, 1)
	data, err := writeContainer(avroSchema, header, len(entries), func(encoder *avroEncoder, i int) error {
		f := &entries[i]
		if f.SpecID != info.SpecID || min(f.Content, Deletes) != info.Content {
			return fault.New(fault.Internal, "%s and %s differ in spec or content type, and cannot share a manifest",
				f.Path, entries[0].Path)
		}
		info.CountEntry(f.Status, f.RecordCount)
		if f.Status != Deleted && f.SequenceNumber != Inherit {
			info.MinSequenceNumber = min(info.MinSequenceNumber, f.SequenceNumber)
		}
		if f.Status == Deleted {
			f = removeValueBounds(*f)
		}
		return encodeEntry(encoder, f, table.FormatVersion, partition)
	})
	info.Length, info.Partitions = int64(len(data)), partition.buildSummaries()
	return data, info, err
}

// HasValueBounds reports whether c has a bound that is taken from the table's values, not from a delete's paths or
// positions.
func (c ColumnStats) HasValueBounds() bool {
	return (c.Lower != nil || c.Upper != nil) && c.FieldID <= maxTableFieldID
}

// maxTableFieldID is the highest field id that Iceberg does not reserve for metadata columns.
const maxTableFieldID = math.MaxInt32 - 200

func removeValueBounds(f File) *File {
	f.Columns = slices.Clone(f.Columns)
	for i := range f.Columns {
		if column := &f.Columns[i]; column.HasValueBounds() {
			column.Lower, column.Upper = nil, nil
		}
	}
	return &f
}

// CountEntry adds one entry to the file and row counts.
func (i *Info) CountEntry(status Status, rows int64) {
	switch status {
	case Added:
		i.AddedFiles, i.AddedRows = i.AddedFiles+1, i.AddedRows+rows
	case Existing:
		i.ExistingFiles, i.ExistingRows = i.ExistingFiles+1, i.ExistingRows+rows
	case Deleted:
		i.DeletedFiles, i.DeletedRows = i.DeletedFiles+1, i.DeletedRows+rows
	}
}

const partitionPlaceholder = "PARTITION"

var entrySchemas = [...]string{1: entrySchemaJSON(1), 2: entrySchemaJSON(2), 3: entrySchemaJSON(3)}

// entrySchemaJSON and encodeEntry list the same fields in the same order.
func entrySchemaJSON(version int) string {
	return recordJSON("manifest_entry",
		requiredJSON(0, "status", `"int"`),
		includeIf(version == 1, requiredJSON(1, "snapshot_id", `"long"`)),
		includeIf(version > 1, optionalJSON(1, "snapshot_id", `"long"`)),
		includeIf(version > 1, optionalJSON(3, "sequence_number", `"long"`)),
		includeIf(version > 1, optionalJSON(4, "file_sequence_number", `"long"`)),
		requiredJSON(2, "data_file", recordJSON("r2",
			includeIf(version > 1, requiredJSON(134, "content", `"int"`)),
			requiredJSON(100, "file_path", `"string"`),
			requiredJSON(101, "file_format", `"string"`),
			requiredJSON(102, "partition", partitionPlaceholder),
			requiredJSON(103, "record_count", `"long"`),
			requiredJSON(104, "file_size_in_bytes", `"long"`),
			includeIf(version == 1, requiredJSON(105, "block_size_in_bytes", `"long"`)),
			optionalJSON(108, "column_sizes", columnMapJSON(117, `"long"`)),
			optionalJSON(109, "value_counts", columnMapJSON(119, `"long"`)),
			optionalJSON(110, "null_value_counts", columnMapJSON(121, `"long"`)),
			optionalJSON(137, "nan_value_counts", columnMapJSON(138, `"long"`)),
			optionalJSON(125, "lower_bounds", columnMapJSON(126, `"bytes"`)),
			optionalJSON(128, "upper_bounds", columnMapJSON(129, `"bytes"`)),
			optionalJSON(131, "key_metadata", `"bytes"`),
			optionalJSON(132, "split_offsets", listJSON(133, `"long"`)),
			includeIf(version > 1, optionalJSON(135, "equality_ids", listJSON(136, `"int"`))),
			optionalJSON(140, "sort_order_id", `"int"`),
			includeIf(version > 2, optionalJSON(142, "first_row_id", `"long"`)),
			includeIf(version > 1, optionalJSON(143, "referenced_data_file", `"string"`)),
			includeIf(version > 2, optionalJSON(144, "content_offset", `"long"`)),
			includeIf(version > 2, optionalJSON(145, "content_size_in_bytes", `"long"`)),
		)),
	)
}

func encodeEntry(encoder *avroEncoder, f *File, version int, partition *partitionWriter) error {
	encoder.writeLong(int64(f.Status))
	if version == 1 {
		encoder.writeLong(f.SnapshotID)
	} else {
		encoder.writeLongIf(true, f.SnapshotID)
		encoder.writeLongIf(f.SequenceNumber != Inherit, f.SequenceNumber)
		encoder.writeLongIf(f.Status != Added && f.FileSequenceNumber >= 0, f.FileSequenceNumber)
		encoder.writeLong(int64(f.Content))
	}
	encoder.writeString(f.Path)
	encoder.writeString(f.Format)
	if err := partition.encode(encoder, f); err != nil {
		return err
	}
	encoder.writeLong(f.RecordCount)
	encoder.writeLong(f.FileSizeBytes)
	if version == 1 {
		encoder.writeLong(64 << 20) // the block size, which version 1 requires and nothing reads
	}
	encodeCounts(encoder, f.Columns, func(c *ColumnStats) int64 { return c.SizeBytes })
	encodeCounts(encoder, f.Columns, func(c *ColumnStats) int64 { return c.ValueCount })
	encodeCounts(encoder, f.Columns, func(c *ColumnStats) int64 { return c.NullCount })
	encodeCounts(encoder, f.Columns, func(c *ColumnStats) int64 { return c.NaNCount })
	encodeBounds(encoder, f.Columns, func(c *ColumnStats) []byte { return c.Lower })
	encodeBounds(encoder, f.Columns, func(c *ColumnStats) []byte { return c.Upper })
	encoder.writeOptionalBytes(f.KeyMetadata)
	writeOptionalArray(encoder, f.SplitOffsets)
	if version > 1 {
		writeOptionalArray(encoder, f.EqualityIDs)
	}
	writeOptionalLong(encoder, f.SortOrderID)
	if version > 2 {
		writeOptionalLong(encoder, f.FirstRowID)
	}
	if version > 1 && encoder.writeUnionBranch(f.ReferencedDataFile != "") {
		encoder.writeString(f.ReferencedDataFile)
	}
	if version > 2 {
		encoder.writeLongIf(f.IsDeletionVector(), f.ContentOffset)
		encoder.writeLongIf(f.IsDeletionVector(), f.ContentSizeBytes)
	}
	return nil
}

func encodeCounts(encoder *avroEncoder, columns []ColumnStats, count func(*ColumnStats) int64) {
	encodeColumnMap(
		encoder, columns, func(c *ColumnStats) bool { return count(c) >= 0 },
		func(c *ColumnStats) { encoder.writeLong(count(c)) },
	)
}

func encodeBounds(encoder *avroEncoder, columns []ColumnStats, bound func(*ColumnStats) []byte) {
	encodeColumnMap(
		encoder, columns, func(c *ColumnStats) bool { return bound(c) != nil },
		func(c *ColumnStats) { encoder.writeBytes(bound(c)) },
	)
}

func encodeColumnMap(
	encoder *avroEncoder, columns []ColumnStats, hasValue func(*ColumnStats) bool, encodeValue func(*ColumnStats),
) {
	var pairCount int64
	for i := range columns {
		if hasValue(&columns[i]) {
			pairCount++
		}
	}
	// Write an empty map and not null, since every client's reader accepts an empty map.
	encoder.writeUnionBranch(true)
	if pairCount > 0 {
		encoder.writeLong(pairCount)
	}
	for i := range columns {
		if hasValue(&columns[i]) {
			encoder.writeLong(int64(columns[i].FieldID))
			encodeValue(&columns[i])
		}
	}
	encoder.writeLong(0)
}
