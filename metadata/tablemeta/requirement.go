package tablemeta

import (
	"strings"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// The requirement types that other packages use.
const (
	AssertCreate = "assert-create"
	AssertUUID   = "assert-table-uuid"
	AssertRef    = "assert-ref-snapshot-id"
)

// Requirement is a condition on the table that a commit starts from, in the REST protocol's JSON form.
type Requirement struct {
	Type string `json:"type"`

	UUID                    string `json:"uuid,omitempty"`
	Ref                     string `json:"ref,omitempty"`
	SnapshotID              *int64 `json:"snapshot-id,omitempty"` // nil: the ref must be absent
	LastAssignedFieldID     *int   `json:"last-assigned-field-id,omitempty"`
	CurrentSchemaID         *int   `json:"current-schema-id,omitempty"`
	LastAssignedPartitionID *int   `json:"last-assigned-partition-id,omitempty"`
	DefaultSpecID           *int   `json:"default-spec-id,omitempty"`
	DefaultSortOrderID      *int   `json:"default-sort-order-id,omitempty"`
}

// Validate rejects a requirement that is unknown or incomplete.
func (r *Requirement) Validate() error {
	switch description, expected, _ := r.getAssertedID(&state{}); {
	case r.Type == AssertUUID && r.UUID == "", r.Type == AssertRef && r.Ref == "", description != "" && expected == nil:
		return fault.New(fault.Invalid, "the requirement %s is missing the value that it asserts", r.Type)
	case description == "" && r.Type != AssertCreate && r.Type != AssertUUID && r.Type != AssertRef:
		return fault.New(fault.Invalid, "unknown table requirement %q", r.Type)
	}
	return nil
}

func (r *Requirement) getAssertedID(m *state) (description string, expected *int, actual int) {
	switch r.Type {
	case "assert-last-assigned-field-id":
		return "last assigned field id", r.LastAssignedFieldID, m.LastColumnID
	case "assert-current-schema-id":
		return "current schema", r.CurrentSchemaID, m.CurrentSchemaID
	case "assert-last-assigned-partition-id":
		return "last assigned partition id", r.LastAssignedPartitionID, m.LastPartitionID
	case "assert-default-spec-id":
		return "default partition spec", r.DefaultSpecID, m.DefaultSpecID
	case "assert-default-sort-order-id":
		return "default sort order", r.DefaultSortOrderID, m.DefaultSortOrderID
	}
	return "", nil, 0
}

// Check returns a fault.CommitConflict if an existing table does not meet a valid requirement.
// Clients and the compatibility kit match on the first words of these messages.
func (r *Requirement) Check(m *Metadata) error {
	newConflict := func(format string, args ...any) error {
		return fault.New(fault.CommitConflict, "Requirement failed: "+format, args...)
	}
	switch r.Type {
	case AssertCreate:
		return newConflict("table already exists")
	case AssertUUID:
		if !strings.EqualFold(r.UUID, m.UUID) {
			return newConflict("UUID does not match: expected %s, found %s", r.UUID, m.UUID)
		}
	case AssertRef:
		switch ref, exists := m.Refs[r.Ref]; {
		case exists && r.SnapshotID == nil:
			return newConflict("%s %s was created concurrently", ref.Type, r.Ref)
		case exists && *r.SnapshotID != ref.SnapshotID:
			return newConflict("%s %s has changed: expected snapshot %d, found %d",
				ref.Type, r.Ref, *r.SnapshotID, ref.SnapshotID)
		case !exists && r.SnapshotID != nil:
			return newConflict("branch or tag %s is missing, expected snapshot %d", r.Ref, *r.SnapshotID)
		}
	default:
		if description, expected, actual := r.getAssertedID(&m.state); *expected != actual {
			return newConflict("%s changed: expected %d, found %d", description, *expected, actual)
		}
	}
	return nil
}
