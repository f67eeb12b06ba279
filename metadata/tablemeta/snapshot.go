package tablemeta

import "encoding/json"

// The values of a snapshot summary's "operation".
const (
	OpAppend    = "append"
	OpReplace   = "replace"
	OpOverwrite = "overwrite"
	OpDelete    = "delete"
)

// OriginKey is the summary key that marks the snapshots created by this server.
const OriginKey = "restcatalog.origin"

// The values of OriginKey.
const (
	OriginInsert     = "insert"
	OriginFlush      = "flush"
	OriginCompaction = "compaction"
)

// Snapshot is a table's state at one commit. To derive one from another, copy
// the struct (which keeps unknown keys), change the copy and pass it to AddSnapshot.
type Snapshot struct {
	ID             int64
	ParentID       *int64
	SequenceNumber int64 // 0 in version 1
	TimestampMS    int64
	ManifestList   string
	Manifests      []string          // only in old version 1 snapshots, which have no list
	Summary        map[string]string // with "operation"
	SchemaID       *int
	FirstRowID     *int64 // from version 3
	AddedRows      *int64 // from version 3

	unknown rawMembers
	raw     []byte
}

// Operation returns the summary's operation, or "".
func (s *Snapshot) Operation() string { return s.Summary["operation"] }

// The types of Ref.
const (
	Branch = "branch"
	Tag    = "tag"
)

// Ref is a branch or a tag. A zero retention setting is unset.
type Ref struct {
	SnapshotID         int64  `json:"snapshot-id"`
	Type               string `json:"type"`
	MinSnapshotsToKeep int    `json:"min-snapshots-to-keep,omitempty"`
	MaxSnapshotAgeMS   int64  `json:"max-snapshot-age-ms,omitempty"`
	MaxRefAgeMS        int64  `json:"max-ref-age-ms,omitempty"`

	raw []byte
}

// SnapshotLogEntry records one move of the main branch.
type SnapshotLogEntry struct {
	TimestampMS int64 `json:"timestamp-ms"`
	SnapshotID  int64 `json:"snapshot-id"`

	raw []byte
}

// MetadataLogEntry references an earlier metadata file.
type MetadataLogEntry struct {
	TimestampMS  int64  `json:"timestamp-ms"`
	MetadataFile string `json:"metadata-file"`

	raw []byte
}

// StatisticsFile is a snapshot's table or partition statistics file.
type StatisticsFile struct {
	SnapshotID int64
	Path       string
	// JSON is the whole entry, with sizes and blob metadata.
	JSON json.RawMessage
}

type encryptionKey struct {
	id  string
	raw []byte
}

// rawMembers holds unknown JSON object members, each preceded by a comma.
type rawMembers []byte
