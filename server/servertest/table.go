package servertest

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/ordering"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/sortorder"
)

// Table is a fixture for one table in the namespace "db". Its methods fail the test on any error, except those that
// return a Response or an error.
type Table struct {
	// Server receives the requests. Assign it after a restart, or to act as another account.
	Server *Server
	T      testing.TB
	ID     ident.Table
	// Path is the table's URL path under /api/v1, and RESTPath its path in the Iceberg REST protocol.
	Path, RESTPath string
}

// Table returns a fixture for the table db.name, without creating it.
func (s *Server) Table(name string) *Table {
	id := ident.Table{Namespace: ident.Namespace{"db"}, Name: name}
	return &Table{Server: s, T: s.T, ID: id, Path: "/api/v1/" + id.Path(), RESTPath: "/v1/" + id.Path()}
}

// IDField is the first column of a table from CreateTable.
var IDField = iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64}

// Table properties that control the size of compaction output.
const (
	PropTargetFileSize = "write.target-file-size-bytes"
	PropMaxGroupBytes  = "restcatalog.compaction.max-group-bytes"
)

// LeaseLikeName is a table name that gives the table's directory the same suffix as a lease ID.
const LeaseLikeName = "src"

// CreateTable creates a table (id long, v string) with inlining disabled. order is a sort order, or empty. properties
// holds pairs of key and value.
func (s *Server) CreateTable(name, order string, properties ...string) *Table {
	s.T.Helper()
	table := s.Table(name)
	definition := tablemeta.Definition{
		Schema: iceberg.NewSchema(0, IDField, iceberg.NestedField{
			ID: 2, Name: "v", Type: iceberg.PrimitiveTypes.String,
		}),
		Properties: map[string]string{tablemeta.PropInlineMaxRows: "0"},
	}
	for pair := range slices.Chunk(properties, 2) {
		definition.Properties[pair[0]] = pair[1]
	}
	s.Do("POST", "/v1/namespaces", map[string]any{"namespace": table.ID.Namespace})
	_, err := s.Tables.CreateTable(s.T.Context(), table.ID, definition)
	require.NoError(s.T, err)
	if order != "" {
		table.SetSortOrder(order)
	}
	return table
}

// CreateInliningTable creates a table that inlines single-row inserts, with the IDs 1 and 2 in one snapshot.
func (s *Server) CreateInliningTable(name string, properties ...string) *Table {
	table := s.CreateTable(name, "id", append(properties, tablemeta.PropInlineMaxRows, "1")...)
	table.Insert(1, 2)
	return table
}

// CreateTableWithColumns creates an unsorted table with inlining disabled. Each column is a name and a type, such as
// "a int". Field IDs start at 1.
func (s *Server) CreateTableWithColumns(name string, columns ...string) *Table {
	s.T.Helper()
	s.Do("POST", "/v1/namespaces", `{"namespace": ["db"]}`)
	s.Do("POST", "/v1/namespaces/db/tables", map[string]any{
		"name": name, "schema": buildSchema(columns),
		"properties": map[string]string{"restcatalog.inline.max-rows": "0"},
	}).RequireOK()
	return s.Table(name)
}

// buildSchema omits a column that is "", and skips its field ID.
func buildSchema(columns []string) map[string]any {
	var fields []map[string]any
	for i, column := range columns {
		if name, typ, ok := strings.Cut(column, " "); ok {
			fields = append(fields, map[string]any{"id": i + 1, "name": name, "type": typ, "required": false})
		}
	}
	return map[string]any{"type": "struct", "fields": fields}
}

// Load returns the current metadata, without flushing inlined rows.
func (table *Table) Load() *metadata.Table {
	loaded, err := table.Server.Tables.LoadTable(table.T.Context(), table.ID)
	require.NoError(table.T, err)
	return loaded
}

// Get sends a GET request to a path relative to Path, such as "files?row-groups=true".
func (table *Table) Get(path string) *Response {
	return table.Server.Do("GET", table.Path+"/"+path, nil)
}

// Post sends a POST request with no body to a path relative to Path, such as "compact?dry-run=true".
func (table *Table) Post(path string) *Response {
	return table.Server.Do("POST", table.Path+"/"+path, nil)
}

// SetProperty sets a table property. A nil value removes it.
func (table *Table) SetProperty(key string, value any) {
	table.T.Helper()
	table.PatchProperty(key, value).RequireOK()
}

// PatchProperty is like SetProperty, but returns the response for the caller to check.
func (table *Table) PatchProperty(property string, value any) *Response {
	return table.Server.Do("PATCH", table.Path+"/properties", map[string]any{property: value})
}

// Update commits the updates that change derives from the current metadata.
func (table *Table) Update(change func(*metadata.Table) []tablemeta.Update) {
	table.T.Helper()
	_, err := table.Server.Tables.Update(table.T.Context(), table.Load(),
		func(current *metadata.Table) ([]tablemeta.Update, error) {
			return change(current), nil
		})
	require.NoError(table.T, err)
}

// Apply commits updates.
func (table *Table) Apply(updates ...tablemeta.Update) {
	table.T.Helper()
	table.Update(func(*metadata.Table) []tablemeta.Update { return updates })
}

// PostUpdates sends updates to the standard commit endpoint, with no requirements.
func (table *Table) PostUpdates(updates ...any) *Response {
	return table.Server.Do("POST", table.RESTPath, map[string]any{"requirements": []any{}, "updates": updates})
}

// SetSortOrder commits a new default sort order.
func (table *Table) SetSortOrder(order string) {
	table.Update(func(loaded *metadata.Table) []tablemeta.Update {
		parsed, err := sortorder.Parse(order, loaded.CurrentSchema())
		require.NoError(table.T, err)
		return ordering.BuildUpdates(loaded.Metadata, parsed)
	})
}

// SetSchema commits a new current schema. fields holds comma-separated JSON field definitions.
func (table *Table) SetSchema(fields string) {
	table.T.Helper()
	schema := json.RawMessage(`{"type":"struct","fields":[` + fields + `]}`)
	table.Apply(tablemeta.Update{Action: "add-schema", Schema: schema}, tablemeta.SetCurrentSchema(tablemeta.LastAdded))
}

// AlterColumns sends a commit that replaces the schema. columns is as in CreateTableWithColumns.
func (table *Table) AlterColumns(columns ...string) *Response {
	return table.PostUpdates(
		map[string]any{"action": "add-schema", "schema": buildSchema(columns)},
		map[string]any{"action": "set-current-schema", "schema-id": -1},
	)
}

// PartitionBy commits a new default partition spec with one transform of field 1.
func (table *Table) PartitionBy(transform iceberg.Transform) {
	spec := iceberg.NewPartitionSpec(iceberg.PartitionField{
		SourceIDs: []int{1}, Name: "by " + transform.String(), Transform: transform,
	})
	table.Apply(tablemeta.AddSpec(&spec), tablemeta.SetDefaultSpec(tablemeta.LastAdded))
}
