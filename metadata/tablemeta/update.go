package tablemeta

import (
	"encoding/json"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/metadata/internal/jsontree"
	"github.com/restcatalog/restcatalog/sortorder"
)

// Update is one change to a table, in the REST protocol's JSON form. Action determines which of the other fields are
// set.
type Update struct {
	Action string `json:"action"`

	UUID          string            `json:"uuid,omitempty"`
	FormatVersion *int              `json:"format-version,omitempty"`
	Location      string            `json:"location,omitempty"`
	Updates       map[string]string `json:"updates,omitzero"`
	Removals      []string          `json:"removals,omitzero"`

	Schema       json.RawMessage `json:"schema,omitempty"`
	LastColumnID *int            `json:"last-column-id,omitempty"`
	SchemaID     *int            `json:"schema-id,omitempty"`
	SchemaIDs    []int           `json:"schema-ids,omitzero"`
	Spec         json.RawMessage `json:"spec,omitempty"`
	SpecID       *int            `json:"spec-id,omitempty"`
	SpecIDs      []int           `json:"spec-ids,omitzero"`
	SortOrder    json.RawMessage `json:"sort-order,omitempty"`
	SortOrderID  *int            `json:"sort-order-id,omitempty"`

	Snapshot           *Snapshot `json:"snapshot,omitempty"`
	SnapshotID         *int64    `json:"snapshot-id,omitempty"`
	SnapshotIDs        []int64   `json:"snapshot-ids,omitzero"`
	RefName            string    `json:"ref-name,omitempty"`
	RefType            string    `json:"type,omitempty"`
	MinSnapshotsToKeep *int      `json:"min-snapshots-to-keep,omitempty"`
	MaxSnapshotAgeMS   *int64    `json:"max-snapshot-age-ms,omitempty"`
	MaxRefAgeMS        *int64    `json:"max-ref-age-ms,omitempty"`

	Statistics          json.RawMessage `json:"statistics,omitempty"`
	PartitionStatistics json.RawMessage `json:"partition-statistics,omitempty"`
	EncryptionKey       json.RawMessage `json:"encryption-key,omitempty"`
	KeyID               string          `json:"key-id,omitempty"`

	manifestList string // of ReplaceManifestList; no request can set it
}

// The actions that other packages use.
const (
	ActionAddSnapshot = "add-snapshot"
	ActionSetRef      = "set-snapshot-ref"
	ActionRemoveRef   = "remove-snapshot-ref"
)

// AssignUUID gives a new table its UUID.
func AssignUUID(uuid string) Update { return Update{Action: "assign-uuid", UUID: uuid} }

// UpgradeFormatVersion raises the table's format version.
func UpgradeFormatVersion(version int) Update {
	return Update{Action: "upgrade-format-version", FormatVersion: &version}
}

// SetLocation sets the location of the table's new files.
func SetLocation(location string) Update { return Update{Action: "set-location", Location: location} }

// SetProperties adds or replaces properties.
func SetProperties(properties map[string]string) Update {
	if properties == nil {
		properties = map[string]string{}
	}
	return Update{Action: "set-properties", Updates: properties}
}

// RemoveProperties removes those of the keys that are set.
func RemoveProperties(keys ...string) Update {
	return Update{Action: "remove-properties", Removals: append([]string{}, keys...)}
}

// AddSchema adds a schema, or finds an equal one. Its own id is ignored.
func AddSchema(schema *iceberg.Schema) Update {
	return Update{Action: "add-schema", Schema: jsontree.Encode(schema)}
}

// SetCurrentSchema sets the current schema; id may be LastAdded.
func SetCurrentSchema(id int) Update { return Update{Action: "set-current-schema", SchemaID: &id} }

// AddSpec adds a partition spec, or finds an equal one. A field with id 0 is given one.
func AddSpec(spec *iceberg.PartitionSpec) Update {
	return Update{Action: "add-spec", Spec: jsontree.Encode(spec)}
}

// SetDefaultSpec sets the default partition spec; id may be LastAdded.
func SetDefaultSpec(id int) Update { return Update{Action: "set-default-spec", SpecID: &id} }

// AddSortOrder adds a sort order, or reuses an equal one. Metadata.SortOrderIDFor returns its id.
func AddSortOrder(fields []sortorder.Field) Update {
	return Update{
		Action: "add-sort-order", SortOrder: jsontree.Encode(sortorder.Unbound{
			ID: sortorder.InitialID, Fields: fields,
		}),
	}
}

// SetDefaultSortOrder sets the default sort order; id may be LastAdded.
func SetDefaultSortOrder(id int) Update {
	return Update{Action: "set-default-sort-order", SortOrderID: &id}
}

// AddSnapshot adds a snapshot, and moves no branch.
func AddSnapshot(snapshot *Snapshot) Update {
	return Update{Action: ActionAddSnapshot, Snapshot: snapshot}
}

// RemoveSnapshots removes snapshots, with their refs and statistics entries.
func RemoveSnapshots(ids ...int64) Update {
	return Update{Action: "remove-snapshots", SnapshotIDs: append([]int64{}, ids...)}
}

// SetRef creates or replaces a branch or tag.
func SetRef(name string, ref Ref) Update {
	return Update{
		Action: ActionSetRef, RefName: name, RefType: ref.Type, SnapshotID: &ref.SnapshotID,
		MinSnapshotsToKeep: nilIfZero(ref.MinSnapshotsToKeep),
		MaxSnapshotAgeMS:   nilIfZero(ref.MaxSnapshotAgeMS),
		MaxRefAgeMS:        nilIfZero(ref.MaxRefAgeMS),
	}
}

// MoveBranch points a branch at a snapshot, and keeps its retention settings.
func (m *Metadata) MoveBranch(name string, snapshotID int64) Update {
	ref := m.Refs[name]
	ref.Type, ref.SnapshotID = Branch, snapshotID
	return SetRef(name, ref)
}

// RemoveRef removes a branch or tag, if it exists.
func RemoveRef(name string) Update { return Update{Action: ActionRemoveRef, RefName: name} }

func nilIfZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}
