package sortorder

import (
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// Term is a sort key that references columns by name. A nested column's name is dot-separated.
type Term struct {
	columns    []string
	transform  iceberg.Transform
	expression Expression
}

// Column sorts by a column's own values.
func Column(name string) Term { return Transformed(iceberg.IdentityTransform{}, name) }

// Transformed sorts by an Iceberg transform of a column.
func Transformed(transform iceberg.Transform, name string) Term {
	return Term{columns: []string{name}, transform: transform}
}

// Extract sorts by a part of a date, time or timestamp, such as "hour" or "dow".
func Extract(part, name string) Term {
	return Term{
		columns:    []string{name},
		expression: Expression{Function: FuncExtract, Part: resolveAlias(partAliases, part)},
	}
}

// Lower sorts by a string in lower case.
func Lower(name string) Term {
	return Term{columns: []string{name}, expression: Expression{Function: FuncLower}}
}

// JSONAttribute sorts by the text at a path in a string column of JSON.
func JSONAttribute(name string, path ...string) Term {
	return Term{columns: []string{name}, expression: Expression{Function: FuncJSON, Path: path}}
}

// As casts a JSON attribute to a SQL or Iceberg type, such as "bigint". A value that does not convert sorts as null.
func (t Term) As(typeName string) Term {
	t.expression.Cast = resolveAlias(castAliases, typeName)
	return t
}

// ZOrder sorts along a curve that keeps rows close in all the columns. See [Order.NewSampler].
func ZOrder(names ...string) Term {
	return Term{columns: names, expression: Expression{Function: FuncZOrder}}
}

func resolveAlias(aliases map[string]string, name string) string {
	name = strings.ToLower(name)
	if alias, ok := aliases[name]; ok {
		return alias
	}
	return name
}

// Builder collects an order's fields. Build reports any errors.
type Builder struct {
	schema     *iceberg.Schema
	id         *int
	ignoreCase bool
	terms      []Term
	fields     []Field
}

// NewBuilder starts an order for a schema.
func NewBuilder(schema *iceberg.Schema) *Builder { return &Builder{schema: schema} }

// WithOrderID sets the id. The default is 0 for no fields, and else the first id of the order's kind.
func (b *Builder) WithOrderID(id int) *Builder {
	b.id = &id
	return b
}

// CaseSensitive sets whether column names are matched case-sensitively. The default is true.
func (b *Builder) CaseSensitive(sensitive bool) *Builder {
	b.ignoreCase = !sensitive
	return b
}

// Asc adds a column, ascending with nulls first.
func (b *Builder) Asc(name string) *Builder { return b.AscTerm(Column(name)) }

// Desc adds a column, descending with nulls last.
func (b *Builder) Desc(name string) *Builder { return b.DescTerm(Column(name)) }

// AscTerm adds a term, ascending with nulls first.
func (b *Builder) AscTerm(term Term) *Builder { return b.SortBy(term, Ascending, NullsFirst) }

// DescTerm adds a term, descending with nulls last.
func (b *Builder) DescTerm(term Term) *Builder { return b.SortBy(term, Descending, NullsLast) }

// SortBy adds a term with any direction and null order.
func (b *Builder) SortBy(term Term, direction Direction, nulls NullOrder) *Builder {
	b.terms = append(b.terms, term)
	b.fields = append(b.fields, Field{Direction: direction, NullOrder: nulls})
	return b
}

// Build binds the fields to the schema and checks them.
func (b *Builder) Build() (*Order, error) {
	var order Unbound
	for i, field := range b.fields {
		term := b.terms[i]
		ids := make([]int, len(term.columns))
		for j, name := range term.columns {
			var err error
			ids[j], err = b.findColumn(name)
			if err != nil {
				return nil, err
			}
		}
		switch {
		case term.expression.Cast != "" && term.expression.Function != FuncJSON:
			return nil, errCast
		case term.transform != nil:
			field.SourceID, field.Transform = ids[0], term.transform
		default:
			term.expression.SourceIDs = ids
			field.Expression = &term.expression
		}
		order.Fields = append(order.Fields, field)
	}
	switch {
	case b.id != nil:
		order.ID = *b.id
	case order.HasExpressions():
		order.ID = FirstExpressionID
	case order.IsSorted():
		order.ID = InitialID
	}
	return order.Bind(b.schema)
}

var errCast = fault.New(fault.Invalid, "only a JSON attribute can be cast, as in (payload->>'n')::bigint")

// findColumn returns the field id of name. It prefers an exact match, so that columns which differ only in case can be
// referenced.
func (b *Builder) findColumn(name string) (int, error) {
	if field, ok := b.schema.FindFieldByName(name); ok {
		return field.ID, nil
	}
	var matches []int
	for _, id := range b.schema.FieldIDs() {
		if other, _ := b.schema.FindColumnName(id); b.ignoreCase && strings.EqualFold(other, name) {
			matches = append(matches, id)
		}
	}
	if len(matches) == 1 {
		return matches[0], nil
	}
	if len(matches) > 1 {
		return 0, fault.New(fault.Invalid, "several columns are named %q in different cases; use the exact name", name)
	}
	const maxListedNames = 30
	var names []string
	for _, field := range b.schema.Fields() {
		names = append(names, formatColumn(b.schema, field.ID))
	}
	if len(names) > maxListedNames {
		names = append(names[:maxListedNames], "…")
	}
	return 0, fault.New(fault.Invalid, "there is no column %q; the columns are %s", name, strings.Join(names, ", "))
}
