package sortorder

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/syntax"
)

// String returns the text that Parse reads, without the directions and null orders that it assumes.
func (o *Order) String() string {
	keys := make([]string, len(o.unbound.Fields))
	for i, field := range o.unbound.Fields {
		keys[i] = field.Text(o.schema)
		if field.Direction == Descending {
			keys[i] += " DESC"
		}
		if field.NullOrder != field.Direction.DefaultNullOrder() {
			keys[i] += " " + strings.ToUpper(strings.ReplaceAll(string(field.NullOrder), "-", " "))
		}
	}
	return strings.Join(keys, ", ")
}

// Text returns what the field sorts by, such as "day(ts)", in the schema's column names.
func (f Field) Text(schema *iceberg.Schema) string {
	var names []string
	for _, id := range f.SourceIDs() {
		names = append(names, formatColumn(schema, id))
	}
	columns := strings.Join(names, ", ")
	if f.Expression != nil {
		return f.Expression.format(columns)
	}
	switch t := f.Transform.(type) {
	case iceberg.IdentityTransform:
		return columns
	case iceberg.BucketTransform:
		return fmt.Sprintf("bucket(%d, %s)", t.NumBuckets, columns)
	case iceberg.TruncateTransform:
		return fmt.Sprintf("truncate(%d, %s)", t.Width, columns)
	default:
		return fmt.Sprintf("%s(%s)", t, columns)
	}
}

const identifierPattern = `[\pL_][\pL\pN_]*`

var (
	unquotedPathPattern = regexp.MustCompile(`^` + identifierPattern + `(\.` + identifierPattern + `)*$`)
	arrayIndexPattern   = regexp.MustCompile(`^\d+$`)
)

func (e *Expression) format(columns string) string {
	switch e.Function {
	case FuncExtract:
		return fmt.Sprintf("extract(%s from %s)", e.Part, columns)
	case FuncJSON:
		var text strings.Builder
		text.WriteString(columns)
		for i, step := range e.Path {
			text.WriteString("->")
			if i == len(e.Path)-1 {
				text.WriteString(">")
			}
			if !arrayIndexPattern.MatchString(step) {
				step = syntax.Quote(step, "'")
			}
			text.WriteString(step)
		}
		if e.Cast != "" {
			return fmt.Sprintf("(%s)::%s", text.String(), e.Cast)
		}
		return text.String()
	default:
		return fmt.Sprintf("%s(%s)", e.Function, columns)
	}
}

func formatColumn(schema *iceberg.Schema, id int) string {
	name, ok := schema.FindColumnName(id)
	switch {
	case !ok:
		return fmt.Sprintf("<dropped field %d>", id)
	case unquotedPathPattern.MatchString(name):
		return name
	default:
		return syntax.Quote(name, `"`)
	}
}
