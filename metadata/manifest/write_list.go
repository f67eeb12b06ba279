package manifest

import (
	"strconv"

	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// WriteList encodes a snapshot's manifest list. Each Info must be complete:
// counts known, and from version 3 a first row id on every data manifest.
func WriteList(version int, snapshot *tablemeta.Snapshot, manifests []Info) ([]byte, error) {
	header := map[string]string{
		"snapshot-id":        strconv.FormatInt(snapshot.ID, 10),
		"parent-snapshot-id": "null",
		"format-version":     strconv.Itoa(version),
	}
	if snapshot.ParentID != nil {
		header["parent-snapshot-id"] = strconv.FormatInt(*snapshot.ParentID, 10)
	}
	if version > 1 {
		header["sequence-number"] = strconv.FormatInt(snapshot.SequenceNumber, 10)
	}
	if snapshot.FirstRowID != nil {
		header["first-row-id"] = strconv.FormatInt(*snapshot.FirstRowID, 10)
	}
	return writeContainer(listSchemas[version], header, len(manifests), func(encoder *avroEncoder, i int) error {
		encodeInfo(encoder, &manifests[i], version)
		return nil
	})
}

var listSchemas = [...]string{1: listSchemaJSON(1), 2: listSchemaJSON(2), 3: listSchemaJSON(3)}

// listSchemaJSON and encodeInfo list the same fields in the same order.
func listSchemaJSON(version int) string {
	count := requiredJSON
	if version == 1 {
		count = optionalJSON
	}
	return recordJSON("manifest_file",
		requiredJSON(500, "manifest_path", `"string"`),
		requiredJSON(501, "manifest_length", `"long"`),
		requiredJSON(502, "partition_spec_id", `"int"`),
		includeIf(version > 1, requiredJSON(517, "content", `"int"`)),
		includeIf(version > 1, requiredJSON(515, "sequence_number", `"long"`)),
		includeIf(version > 1, requiredJSON(516, "min_sequence_number", `"long"`)),
		requiredJSON(503, "added_snapshot_id", `"long"`),
		count(504, "added_files_count", `"int"`),
		count(505, "existing_files_count", `"int"`),
		count(506, "deleted_files_count", `"int"`),
		count(512, "added_rows_count", `"long"`),
		count(513, "existing_rows_count", `"long"`),
		count(514, "deleted_rows_count", `"long"`),
		optionalJSON(507, "partitions", listJSON(508, recordJSON("r508",
			requiredJSON(509, "contains_null", `"boolean"`),
			optionalJSON(518, "contains_nan", `"boolean"`),
			optionalJSON(510, "lower_bound", `"bytes"`),
			optionalJSON(511, "upper_bound", `"bytes"`),
		))),
		optionalJSON(519, "key_metadata", `"bytes"`),
		includeIf(version > 2, optionalJSON(520, "first_row_id", `"long"`)),
	)
}

func encodeInfo(encoder *avroEncoder, info *Info, version int) {
	encoder.writeString(info.Path)
	encoder.writeLong(info.Length)
	encoder.writeLong(int64(info.SpecID))
	if version > 1 {
		encoder.writeLong(int64(info.Content))
		encoder.writeLong(info.SequenceNumber)
		encoder.writeLong(info.MinSequenceNumber)
	}
	encoder.writeLong(info.AddedSnapshotID)
	counts := [...]int64{
		info.AddedFiles, info.ExistingFiles, info.DeletedFiles, info.AddedRows, info.ExistingRows, info.DeletedRows,
	}
	for _, count := range counts {
		if version == 1 {
			encoder.writeUnionBranch(true)
		}
		encoder.writeLong(count)
	}
	if encoder.writeUnionBranch(info.Partitions != nil) {
		if len(info.Partitions) > 0 {
			encoder.writeLong(int64(len(info.Partitions)))
		}
		for _, summary := range info.Partitions {
			encoder.writeBoolean(summary.ContainsNull)
			if encoder.writeUnionBranch(summary.ContainsNaN != nil) {
				encoder.writeBoolean(*summary.ContainsNaN)
			}
			encoder.writeOptionalBytes(summary.Lower)
			encoder.writeOptionalBytes(summary.Upper)
		}
		encoder.writeLong(0)
	}
	encoder.writeOptionalBytes(info.KeyMetadata)
	if version > 2 {
		writeOptionalLong(encoder, info.FirstRowID)
	}
}
