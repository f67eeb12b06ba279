package tablemeta

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/internal/jsontree"
	"github.com/restcatalog/restcatalog/metadata/internal/schemajson"
	"github.com/restcatalog/restcatalog/sortorder"
)

const defaultFormatVersion = 2

// Definition describes a table to create. Only Schema is required. Field ids are assigned afresh:
// top-level columns get 1 to n in order, and partition and sort sources follow their columns.
type Definition struct {
	Schema     *iceberg.Schema
	Spec       *iceberg.PartitionSpec
	Order      []sortorder.Field
	Properties map[string]string // "format-version" picks the version; the default is 2
	Location   string

	// The JSON forms are used where the corresponding typed fields are nil.
	SchemaJSON, SpecJSON, OrderJSON json.RawMessage
}

// New returns the first version of a table. The definition must have a location.
func New(uuid string, definition Definition, now time.Time) (*Metadata, error) {
	layout, err := definition.buildRenumberedUpdates()
	if err != nil {
		return nil, fault.New(fault.Invalid, "invalid table definition: %w", err)
	}
	version := defaultFormatVersion
	if text, ok := definition.Properties[PropFormatVersion]; ok {
		version, err = strconv.Atoi(text)
		if err != nil {
			return nil, fault.New(fault.Invalid, "format-version must be 1 to %d, not %q", MaxFormatVersion, text)
		}
	}
	properties := maps.Clone(definition.Properties)
	maps.DeleteFunc(properties, func(key, _ string) bool { return IsReserved(key) })
	updates := slices.Concat([]Update{UpgradeFormatVersion(version)}, layout, []Update{SetProperties(properties)})
	return Build(append(updates, SetLocation(definition.Location), AssignUUID(uuid)), now)
}

// buildRenumberedUpdates returns the updates that set the schema, spec and order, with fresh field ids.
func (d Definition) buildRenumberedUpdates() ([]Update, error) {
	if d.Schema != nil {
		d.SchemaJSON = jsontree.Encode(d.Schema)
	}
	if d.Spec != nil {
		d.SpecJSON = jsontree.Encode(d.Spec)
	}
	if d.Order != nil {
		d.OrderJSON = AddSortOrder(d.Order).SortOrder
	}
	if d.SchemaJSON == nil {
		return nil, newMissingFieldError("schema")
	}
	tree, err := jsontree.Decode[jsontree.Object](d.SchemaJSON)
	if err != nil {
		return nil, err
	}
	if _, err := schemajson.Parse(tree); err != nil {
		return nil, err
	}
	newIDs := schemajson.Renumber(tree)
	var r jsontree.Reader
	return []Update{
		{Action: "add-schema", Schema: jsontree.Encode(tree)}, SetCurrentSchema(LastAdded),
		{Action: "add-spec", Spec: renumberSources(&r, d.SpecJSON, newIDs)}, SetDefaultSpec(LastAdded),
		{Action: "add-sort-order", SortOrder: renumberSources(&r, d.OrderJSON, newIDs)}, SetDefaultSortOrder(LastAdded),
	}, r.Err
}

// renumberSources rewrites a spec or order, which may be absent, for a renumbered schema.
func renumberSources(r *jsontree.Reader, raw []byte, newIDs map[int]int) []byte {
	if raw == nil || string(raw) == "null" {
		return []byte(`{"fields":[]}`)
	}
	tree, err := jsontree.Decode[jsontree.Object](raw)
	if err != nil {
		r.Fail("a partition spec or sort order must be an object")
	}
	for _, field := range r.Objects(tree, "fields") {
		old := r.Int(field, "source-id")
		id, found := newIDs[old]
		if !found {
			r.Fail("source-id %d is not a column of the schema", old)
		}
		field["source-id"] = id
		delete(field, "field-id")
	}
	return jsontree.Encode(tree)
}

// Build returns the first version of a table from the updates of a staged create, and keeps their field ids.
func Build(updates []Update, now time.Time) (*Metadata, error) {
	b := &builder{
		state: emptyState(defaultFormatVersion), nowMS: now.UnixMilli(), timestampMS: now.UnixMilli(),
		layoutChanged: true,
	}
	b.Properties[PropMaxSnapshots] = strconv.Itoa(DefaultMaxSnapshots)
	if i := slices.IndexFunc(updates, func(u Update) bool { return u.Action == "upgrade-format-version" }); i >= 0 {
		b.FormatVersion = orZero(updates[i].FormatVersion)
	}
	if err := b.applyAll(updates); err != nil {
		return nil, err
	}
	if b.CurrentSchema() == nil || b.UUID == "" || b.Location == "" {
		return nil, fault.New(fault.Invalid, "a new table needs a current schema, a UUID and a location")
	}
	var defaults []Update
	if b.DefaultSpec() == nil {
		defaults = append(defaults, AddSpec(iceberg.UnpartitionedSpec), SetDefaultSpec(LastAdded))
	}
	if findPartIndex(b.orders, b.DefaultSortOrderID) < 0 {
		b.orders = appendToCopy(b.orders, unsortedOrder)
	}
	if err := b.applyAll(defaults); err != nil {
		return nil, err
	}
	return b.finish()
}
