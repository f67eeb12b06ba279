package sortorder

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/syntax"
)

// MaxTextBytes is the maximum length of the text that Parse and ParseSpec accept.
const MaxTextBytes = 4096

// Parse parses an order in the syntax of SQL's ORDER BY, such as
//
//	user_id, day(ts) DESC NULLS FIRST, (payload->>'n')::bigint
//
// A name with no exact match is matched case-insensitively. Empty text is the unsorted order.
func Parse(text string, schema *iceberg.Schema) (*Order, error) {
	keys, err := parseKeys(text)
	var order *Order
	if err == nil {
		order, err = buildOrder(keys, schema)
	}
	if err != nil {
		return nil, fault.New(fault.Invalid, "sort order: %w", err)
	}
	return order, nil
}

func buildOrder(keys []keyNode, schema *iceberg.Schema) (*Order, error) {
	builder := NewBuilder(schema).CaseSensitive(false)
	for _, key := range keys {
		term, err := key.term.toTerm()
		if err != nil {
			return nil, err
		}
		direction := cmp.Or(key.direction, Ascending)
		builder.SortBy(term, direction, cmp.Or(key.nullOrder, direction.DefaultNullOrder()))
	}
	return builder.Build()
}

func (n *termNode) isCall() bool { return n.width != "" || n.args != nil }

// isColumn reports whether n, which may be nil, is only a column name.
func (n *termNode) isColumn() bool {
	return n != nil && n.group == nil && !n.isCall() && n.path == nil && n.cast == ""
}

func (n *termNode) toTerm() (term Term, err error) {
	switch {
	case n.group != nil:
		term, err = n.group.toTerm()
	case n.isCall():
		term, err = n.callToTerm()
	default:
		term = Column(n.name)
	}
	if err == nil && n.path != nil {
		term, err = term.appendPath(n.path)
	}
	if err == nil && n.cast != "" {
		return term.applyCast(n.cast)
	}
	return term, err
}

func (t Term) isUncastAttribute() bool {
	return t.expression.Function == FuncJSON && t.expression.Cast == ""
}

func (t Term) applyCast(typeName string) (Term, error) {
	if !t.isUncastAttribute() {
		return t, errCast
	}
	return t.As(typeName), nil
}

// appendPath applies the operands of -> and ->>. As in DuckDB, a step that starts with "$." is a JSONPath.
func (t Term) appendPath(steps []string) (Term, error) {
	if t.transform != (iceberg.IdentityTransform{}) && !t.isUncastAttribute() {
		return t, fault.New(fault.Invalid, "-> and ->> apply to a string column of JSON")
	}
	isSeparator := func(r rune) bool { return strings.ContainsRune(".[]$", r) }
	path := t.expression.Path
	for _, step := range steps {
		if jsonPath, ok := strings.CutPrefix(step, "$."); ok {
			path = append(path, strings.FieldsFunc(jsonPath, isSeparator)...)
		} else {
			path = append(path, step)
		}
	}
	return JSONAttribute(t.columns[0], path...), nil
}

var simpleTransforms = map[string]iceberg.Transform{
	"identity": iceberg.IdentityTransform{}, "void": iceberg.VoidTransform{},
	"year": iceberg.YearTransform{}, "years": iceberg.YearTransform{},
	"month": iceberg.MonthTransform{}, "months": iceberg.MonthTransform{},
	"day": iceberg.DayTransform{}, "days": iceberg.DayTransform{}, "date": iceberg.DayTransform{},
	"hour": iceberg.HourTransform{}, "hours": iceberg.HourTransform{},
}

// arguments groups a call's arguments by kind, because engines differ on the position of the width.
type arguments struct {
	columns, numbers, texts []string
	otherCount              int
}

func (n *termNode) classifyArguments() (args arguments) {
	if n.width != "" {
		args.numbers = append(args.numbers, n.width)
	}
	for _, arg := range n.args {
		switch {
		case arg.term.isColumn() && arg.from.isColumn(): // hour FROM ts
			args.texts = append(args.texts, arg.term.name)
			args.columns = append(args.columns, arg.from.name)
		case arg.as != "" || arg.from != nil:
			args.otherCount++
		case arg.term.isColumn():
			args.columns = append(args.columns, arg.term.name)
		case arg.literal.Kind == syntax.Number:
			args.numbers = append(args.numbers, arg.literal.Text)
		case arg.literal.Kind == syntax.String:
			args.texts = append(args.texts, arg.literal.Text)
		default:
			args.otherCount++
		}
	}
	return args
}

func (a arguments) hasCounts(columns, numbers, texts int) bool {
	return len(a.columns) == columns && len(a.numbers) == numbers && len(a.texts) == texts && a.otherCount == 0
}

func (n *termNode) callToTerm() (Term, error) {
	function, args := strings.ToLower(n.name), n.classifyArguments()
	usage := function + "(column)"
	switch function {
	case "bucket", "truncate":
		usage = function + "(16, column), with a number from 1 to 2147483647"
		if !args.hasCounts(1, 1, 0) {
			break
		}
		if width, err := strconv.ParseInt(args.numbers[0], 10, 32); err == nil && width > 0 {
			transform, err := iceberg.ParseTransform(function + "[" + strconv.Itoa(int(width)) + "]")
			return Transformed(transform, args.columns[0]), err
		}
	case "extract", "date_part":
		usage = "extract(hour from column)"
		if args.hasCounts(1, 0, 1) {
			return Extract(args.texts[0], args.columns[0]), nil
		}
	case "lower":
		if args.hasCounts(1, 0, 0) {
			return Lower(args.columns[0]), nil
		}
	case "zorder":
		usage = "zorder(column, column, …)"
		if args.hasCounts(len(args.columns), 0, 0) {
			return ZOrder(args.columns...), nil
		}
	case "cast", "try_cast":
		usage = "cast(column->>'name' as bigint)"
		if len(n.args) != 1 || n.args[0].term == nil || n.args[0].as == "" || n.width != "" {
			break
		}
		term, err := n.args[0].term.toTerm()
		if err != nil {
			return term, err
		}
		return term.applyCast(n.args[0].as)
	default:
		transform, ok := simpleTransforms[function]
		if !ok {
			return Term{}, fault.New(fault.Invalid, "the function %q is unknown; "+
				"the functions are bucket, truncate, year, month, day, hour, void, extract, lower, cast and zorder",
				function)
		}
		if args.hasCounts(1, 0, 0) {
			return Transformed(transform, args.columns[0]), nil
		}
	}
	return Term{}, fault.New(fault.Invalid, "invalid arguments for %s; expected %s", function, usage)
}
