// Package tablemeta is Iceberg table metadata, versions 1 to 3: reading it,
// checking a commit against it, and producing the next version.
//
// A Metadata and everything reachable from it is shared between goroutines and immutable; Apply returns a new one. Each
// part retains its source JSON, so a commit encodes only what it changed, and unknown keys are preserved. No number is
// converted through a float: a column default is its JSON single-value form, with numbers as json.Number.
//
// Nothing here performs I/O.
package tablemeta

import (
	"iter"
	"slices"
	"sync"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/sortorder"
)

// MainBranch is the branch that holds a table's current snapshot.
const MainBranch = "main"

// LastAdded, as an id in an update, means the one that the same commit added last.
const LastAdded = -1

// MaxFormatVersion is the newest supported table format version.
const MaxFormatVersion = 3

// Metadata is one version of a table.
type Metadata struct {
	state

	encodeOnce sync.Once
	encoded    []byte
	orderOnce  sync.Once
	order      *sortorder.Order
	orderErr   error
	indexOnce  sync.Once
	index      map[int64]*Snapshot
}

// state is what a commit copies from the previous version.
type state struct {
	FormatVersion      int
	UUID               string
	Location           string
	LastSequenceNumber int64
	LastUpdatedMS      int64
	LastColumnID       int
	LastPartitionID    int
	NextRowID          int64 // from version 3
	CurrentSchemaID    int
	DefaultSpecID      int
	DefaultSortOrderID int

	Properties          iceberg.Properties
	Snapshots           []*Snapshot // in the order in which they were added
	Refs                map[string]Ref
	SnapshotLog         []SnapshotLogEntry
	MetadataLog         []MetadataLogEntry
	Statistics          []StatisticsFile
	PartitionStatistics []StatisticsFile

	// EarlierLog continues SnapshotLog backwards, across gaps.
	EarlierLog []SnapshotLogEntry
	// FlushedBatch is the number of the last inlined batch that was flushed into the table.
	FlushedBatch int64

	schemas        []part[*iceberg.Schema]
	specs          []part[*iceberg.PartitionSpec]
	orders         []part[sortorder.Unbound]
	encryptionKeys []encryptionKey
	unknown        rawMembers
}

// part is a schema, spec or sort order with its id and JSON.
type part[T any] struct {
	id    int
	value T
	raw   []byte
}

func findPart[T any](parts []part[T], id int) (value T, ok bool) {
	for _, p := range parts {
		if p.id == id {
			return p.value, true
		}
	}
	return value, false
}

func listPartValues[T any](parts []part[T]) []T {
	values := make([]T, len(parts))
	for i, p := range parts {
		values[i] = p.value
	}
	return values
}

// CurrentSchema returns the schema that writers use.
func (m *state) CurrentSchema() *iceberg.Schema { return m.SchemaByID(m.CurrentSchemaID) }

// SchemaByID returns a schema, or nil.
func (m *state) SchemaByID(id int) *iceberg.Schema {
	schema, _ := findPart(m.schemas, id)
	return schema
}

// Schemas returns every schema, oldest first.
func (m *state) Schemas() []*iceberg.Schema { return listPartValues(m.schemas) }

// SchemaOf returns the schema that a snapshot was written with, or else the current one.
func (m *state) SchemaOf(snapshot *Snapshot) *iceberg.Schema {
	if snapshot != nil && snapshot.SchemaID != nil {
		if schema := m.SchemaByID(*snapshot.SchemaID); schema != nil {
			return schema
		}
	}
	return m.CurrentSchema()
}

// FieldByID finds a field in the current schema or, if it was dropped, in the newest schema that has it.
func (m *state) FieldByID(id int) (iceberg.NestedField, bool) {
	field, ok := m.CurrentSchema().FindFieldByID(id)
	for i := len(m.schemas) - 1; i >= 0 && !ok; i-- {
		field, ok = m.schemas[i].value.FindFieldByID(id)
	}
	return field, ok
}

// DefaultSpec returns the partition spec that writers use.
func (m *state) DefaultSpec() *iceberg.PartitionSpec { return m.SpecByID(m.DefaultSpecID) }

// SpecByID returns a partition spec, or nil.
func (m *state) SpecByID(id int) *iceberg.PartitionSpec {
	spec, _ := findPart(m.specs, id)
	return spec
}

// Specs returns every partition spec, oldest first.
func (m *state) Specs() []*iceberg.PartitionSpec { return listPartValues(m.specs) }

// DefaultSortOrder returns the standard order that writers use.
func (m *state) DefaultSortOrder() sortorder.Unbound {
	order, _ := m.SortOrderByID(m.DefaultSortOrderID)
	return order
}

// SortOrderByID returns a sort order. One that is not the default may reference a dropped column.
func (m *state) SortOrderByID(id int) (sortorder.Unbound, bool) { return findPart(m.orders, id) }

// SortOrders returns every sort order, oldest first.
func (m *state) SortOrders() []sortorder.Unbound { return listPartValues(m.orders) }

// Order returns the table's effective sort order, which may extend the standard one with expressions.
func (m *Metadata) Order() (*sortorder.Order, error) {
	m.orderOnce.Do(func() {
		m.order, m.orderErr = sortorder.Effective(m.CurrentSchema(), m.DefaultSortOrder(), m.Properties)
	})
	return m.order, m.orderErr
}

// CurrentSnapshot returns the head of the main branch, or nil.
func (m *Metadata) CurrentSnapshot() *Snapshot { return m.SnapshotByRef(MainBranch) }

// SnapshotByRef returns the snapshot that a branch or tag points at, or nil.
func (m *Metadata) SnapshotByRef(name string) *Snapshot {
	ref, ok := m.Refs[name]
	if !ok {
		return nil
	}
	return m.SnapshotByID(ref.SnapshotID)
}

// SnapshotByID returns a snapshot, or nil.
func (m *Metadata) SnapshotByID(id int64) *Snapshot {
	// A commit looks up only recent snapshots, which does not justify building the index.
	const recent = 16
	if snapshot := findSnapshot(m.Snapshots[max(len(m.Snapshots)-recent, 0):], id); snapshot != nil ||
		len(m.Snapshots) <= recent {
		return snapshot
	}
	m.indexOnce.Do(func() {
		m.index = make(map[int64]*Snapshot, len(m.Snapshots))
		for _, snapshot := range m.Snapshots {
			m.index[snapshot.ID] = snapshot
		}
	})
	return m.index[id]
}

func findSnapshot(snapshots []*Snapshot, id int64) *Snapshot {
	for _, snapshot := range slices.Backward(snapshots) {
		if snapshot.ID == id {
			return snapshot
		}
	}
	return nil
}

// Ancestors yields head (which may be nil) and then its ancestors, as far as the table still has them.
func (m *Metadata) Ancestors(head *Snapshot) iter.Seq[*Snapshot] {
	return func(yield func(*Snapshot) bool) {
		snapshot := head
		// The iteration limit terminates a cycle of parent ids, which a client could commit.
		for range len(m.Snapshots) + 1 {
			if snapshot == nil || !yield(snapshot) || snapshot.ParentID == nil {
				return
			}
			snapshot = m.SnapshotByID(*snapshot.ParentID)
		}
	}
}

// FindSnapshot is SnapshotByID for a single lookup of an id that is likely absent: it builds no index.
func (m *Metadata) FindSnapshot(id int64) *Snapshot { return findSnapshot(m.Snapshots, id) }
