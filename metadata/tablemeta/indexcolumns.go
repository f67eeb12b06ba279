package tablemeta

import (
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/syntax"
	"github.com/restcatalog/restcatalog/runtimefilter"
)

// IndexColumns returns the columns listed in PropIndexColumns. The error reports a column that cannot be indexed.
func IndexColumns(schema *iceberg.Schema, properties map[string]string) (columns []filter.Term, err error) {
	for _, name := range syntax.SplitNames(properties[PropIndexColumns]) {
		term, columnErr := filter.Resolve(schema, name)
		if columnErr == nil {
			columnErr = runtimefilter.CheckKey(term.Type)
		}
		if columnErr != nil {
			err = fault.New(fault.Invalid, "property %s: %w", PropIndexColumns, columnErr)
		} else if !slices.ContainsFunc(columns, func(other filter.Term) bool { return other.FieldID == term.FieldID }) {
			columns = append(columns, term)
		}
	}
	return columns, err
}

// updateIndexColumns validates the property if this commit sets it, and otherwise updates it for renamed or dropped
// columns.
func (b *builder) updateIndexColumns() error {
	if _, set := b.Properties[PropIndexColumns]; !set || b.CurrentSchema() == nil {
		return nil
	}
	if b.base == nil || slices.Contains(b.setKeys, PropIndexColumns) {
		_, err := IndexColumns(b.CurrentSchema(), b.Properties)
		return err
	}
	if b.CurrentSchemaID == b.base.CurrentSchemaID {
		return nil
	}
	columns, _ := IndexColumns(b.base.CurrentSchema(), b.Properties)
	var before, after []string
	for _, column := range columns {
		before = append(before, column.Name)
		if name, ok := b.CurrentSchema().FindColumnName(column.FieldID); ok {
			after = append(after, name)
		}
	}
	if !slices.Equal(before, after) {
		b.editProperties()[PropIndexColumns] = syntax.JoinNames(after)
	}
	return nil
}

// KeyIndexDirectory is the directory, under a table's location, that holds its key indexes and nothing else.
const KeyIndexDirectory = "key-index"
