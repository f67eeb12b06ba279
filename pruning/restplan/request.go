package restplan

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

const maxColumnNames = 100_000

// Request is the body of a plan call. The hint min-rows-requested is ignored:
// a filter or a delete may leave fewer rows than the files count.
type Request struct {
	SnapshotID        *int64          `json:"snapshot-id,omitempty"`
	StartSnapshotID   *int64          `json:"start-snapshot-id,omitempty"`
	EndSnapshotID     *int64          `json:"end-snapshot-id,omitempty"`
	UseSnapshotSchema bool            `json:"use-snapshot-schema,omitempty"`
	CaseSensitive     *bool           `json:"case-sensitive,omitempty"`
	Filter            json.RawMessage `json:"filter,omitempty"`
	Select            []string        `json:"select,omitempty"`
	StatsFields       []string        `json:"stats-fields,omitempty"`
}

// ReadsCurrent reports whether the request specifies no snapshot.
func (r *Request) ReadsCurrent() bool { return r.SnapshotID == nil && r.EndSnapshotID == nil }

func (r *Request) caseSensitive() bool { return r.CaseSensitive == nil || *r.CaseSensitive }

// resolveSnapshot returns the snapshot to scan, or nil if the table has none.
func (r *Request) resolveSnapshot(table *metadata.Table) (*tablemeta.Snapshot, error) {
	id := r.SnapshotID
	switch incremental := r.StartSnapshotID != nil || r.EndSnapshotID != nil; {
	case incremental && id != nil:
		return nil, fault.New(fault.Invalid, "give either snapshot-id, or start-snapshot-id and end-snapshot-id")
	case incremental && (r.StartSnapshotID == nil || r.EndSnapshotID == nil):
		return nil, fault.New(fault.Invalid, "an incremental scan needs both start-snapshot-id and end-snapshot-id")
	case incremental:
		id = r.EndSnapshotID
	case id == nil:
		return table.CurrentSnapshot(), nil
	}
	snapshot := table.SnapshotByID(*id)
	if snapshot == nil {
		return nil, fault.New(fault.Invalid, "%s has no snapshot %d; it may have expired", table.Ident, *id)
	}
	return snapshot, nil
}

// reduceSelect validates the selected columns, and retains only those that are not in the current schema. The others
// affect no task, and would lengthen the plan id.
func (r *Request) reduceSelect(table *metadata.Table) error {
	if max(len(r.Select), len(r.StatsFields)) > maxColumnNames {
		return fault.New(fault.Invalid, "select and stats-fields can each name at most %d columns", maxColumnNames)
	}
	var droppedColumns []string
	for _, name := range r.Select {
		has := func(schema *iceberg.Schema) bool { _, found := r.findField(schema, name); return found }
		switch {
		case has(table.CurrentSchema()):
		case slices.ContainsFunc(table.Schemas(), has):
			droppedColumns = append(droppedColumns, name)
		case name != "" && name != "*" && !strings.HasPrefix(name, "_"): // metadata columns start with _
			return fault.New(fault.Invalid, "select: unknown column %s", scalar.Quote(name))
		}
	}
	r.Select = droppedColumns
	return nil
}

// findField looks up a column by name. It also accepts the short name of a field in a list or map of structs, which
// omits "element" or "value".
func (r *Request) findField(schema *iceberg.Schema, name string) (iceberg.NestedField, bool) {
	if field, found := schema.FindFieldByName(name); found || r.caseSensitive() {
		return field, found
	}
	return schema.FindFieldByNameCaseInsensitive(name)
}

// binding is a request, with its names resolved.
type binding struct {
	// where is the request's filter, and pruningFilter is the possibly wider filter that is used to skip files.
	where, pruningFilter *filter.Expr
	stats                []int
}

// bind resolves column names against the requested schema.
//
// Spark pins even a current read to a snapshot, and then requests that snapshot's schema while using the current column
// names. So Java's names may belong to either schema, and where the two bindings differ, files that match either are
// kept. They are also kept for an unidentified client, unless its names do not resolve in the requested schema.
func (r *Request) bind(current, snapshotSchema *iceberg.Schema, client Client) (*binding, error) {
	if !r.UseSnapshotSchema || snapshotSchema.ID == current.ID {
		return r.bindTo(current)
	}
	requested, err := r.bindTo(snapshotSchema)
	if client.Python || (err != nil && !client.Java) {
		return requested, err
	}
	other, otherErr := r.bindTo(current)
	switch {
	case otherErr != nil:
		return requested, err
	case err != nil:
		return other, nil
	}
	sameColumn := func(a, b *filter.Expr) bool {
		return a.Term.FieldID == b.Term.FieldID && a.Term.Type.Equals(b.Term.Type)
	}
	if !slices.EqualFunc(requested.where.Predicates(), other.where.Predicates(), sameColumn) {
		requested.pruningFilter = filter.AnyOf(requested.where, other.where)
	}
	requested.stats = append(requested.stats, other.stats...)
	return requested, nil
}

func (r *Request) bindTo(schema *iceberg.Schema) (*binding, error) {
	where, err := filter.FromJSON(r.Filter, schema, r.caseSensitive())
	if err != nil {
		return nil, err
	}
	b := &binding{where: where, pruningFilter: where, stats: []int{}}
	for _, name := range r.StatsFields {
		field, found := r.findField(schema, name)
		if !found {
			return nil, fault.New(fault.Invalid, "stats-fields: unknown column %s", scalar.Quote(name))
		}
		b.stats = append(b.stats, field.ID)
	}
	slices.Sort(b.stats)
	return b, nil
}
