package reader

import (
	"context"
	"maps"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

const maxLayoutSnapshots = 200

// Layout is a table's metadata for display, with IDs resolved to names.
type Layout struct {
	Location      string            `json:"location"`
	FormatVersion int               `json:"format-version"`
	Columns       []LayoutColumn    `json:"columns"`
	KeyColumns    []string          `json:"key-columns"`
	Partitioning  []LayoutPartition `json:"partitioning"`
	Properties    map[string]string `json:"properties"`
	Snapshots     []LayoutSnapshot  `json:"snapshots"`
}

// LayoutColumn is a column, or a field of a struct column under its dotted name.
type LayoutColumn struct {
	ID       int    `json:"id"`
	Name     string `json:"name"`
	Type     string `json:"type"`
	Required bool   `json:"required"`
	Nested   bool   `json:"nested,omitempty"`
	Doc      string `json:"doc,omitempty"`
}

// LayoutPartition is a field of the default partition spec.
type LayoutPartition struct {
	Name      string `json:"name"`
	Transform string `json:"transform"`
	Column    string `json:"column"`
}

// LayoutSnapshot is a snapshot with the branches and tags that point at it.
type LayoutSnapshot struct {
	ID          int64             `json:"id"`
	TimestampMS int64             `json:"timestamp-ms"`
	Refs        []string          `json:"refs"`
	Summary     map[string]string `json:"summary"`
}

// GetLayout describes a table. Unlike a standard load it does not flush, so it never modifies the table.
func (rd *Reader) GetLayout(ctx context.Context, id ident.Table) (*Layout, error) {
	table, err := rd.Tables.LoadTable(ctx, id)
	if err != nil {
		return nil, err
	}
	order, err := table.Order()
	if err != nil {
		return nil, err
	}
	schema := table.CurrentSchema()
	layout := &Layout{
		Location: table.Location, FormatVersion: table.FormatVersion, Properties: map[string]string{},
		Columns: flattenColumns(schema.Fields(), ""), KeyColumns: []string{}, Partitioning: []LayoutPartition{},
		Snapshots: listNewestSnapshots(table.Metadata),
	}
	maps.Copy(layout.Properties, table.Properties)
	for _, source := range order.SourceIDs() {
		name, _ := schema.FindColumnName(source)
		layout.KeyColumns = append(layout.KeyColumns, name)
	}
	for _, field := range table.DefaultSpec().Fields() {
		name, _ := schema.FindColumnName(field.SourceID())
		layout.Partitioning = append(layout.Partitioning, LayoutPartition{field.Name, field.Transform.String(), name})
	}
	return layout, nil
}

func flattenColumns(fields []iceberg.NestedField, prefix string) []LayoutColumn {
	columns := []LayoutColumn{}
	for _, field := range fields {
		name := prefix + field.Name
		columns = append(columns,
			LayoutColumn{field.ID, name, field.Type.String(), field.Required, prefix != "", field.Doc})
		if inner, isStruct := field.Type.(*iceberg.StructType); isStruct {
			columns = append(columns, flattenColumns(inner.FieldList, name+".")...)
		}
	}
	return columns
}

func listNewestSnapshots(table *tablemeta.Metadata) []LayoutSnapshot {
	refs := map[int64][]string{}
	for _, name := range slices.Sorted(maps.Keys(table.Refs)) {
		id := table.Refs[name].SnapshotID
		refs[id] = append(refs[id], name)
	}
	newest := []LayoutSnapshot{}
	for _, snapshot := range slices.Backward(table.Snapshots[max(len(table.Snapshots)-maxLayoutSnapshots, 0):]) {
		summary := map[string]string{}
		maps.Copy(summary, snapshot.Summary)
		newest = append(newest, LayoutSnapshot{
			snapshot.ID, snapshot.TimestampMS, append([]string{}, refs[snapshot.ID]...), summary,
		})
	}
	return newest
}
