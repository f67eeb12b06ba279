package filter

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
)

type object = map[string]any

var jsonOperators = map[string]Op{
	"lt": Lt, "lt-eq": LtEq, "gt": Gt, "gt-eq": GtEq, "eq": In, "not-eq": NotIn, "in": In, "not-in": NotIn,
	"starts-with": StartsWith, "not-starts-with": NotStartsWith,
}

// FromJSON binds an Iceberg REST expression. Errors are fault.Invalid.
//
// Engines disagree on how NaN ranks, so the result passes NaN wherever any of
// them would. Empty input and null give nil.
func FromJSON(data []byte, schema *iceberg.Schema, caseSensitive bool) (*Expr, error) {
	if _, err := EstimateJSONMemory(data); err != nil {
		return nil, err
	}
	return fromJSON(data, &binder{terms: Terms(schema), caseSensitive: caseSensitive})
}

// Additional limits on a JSON filter.
const (
	maxJSONBytes  = 16 << 20
	maxJSONValues = 500_000
)

// EstimateJSONMemory estimates the memory that FromJSON needs, without decoding data. It returns a fault.Invalid if data
// exceeds maxJSONBytes or maxJSONValues.
func EstimateJSONMemory(data []byte) (int64, error) {
	const perByte, perValue = 8, 400
	values := bytes.Count(data, []byte(","))
	if len(data) > maxJSONBytes || values > maxJSONValues {
		return 0, fault.New(fault.Invalid,
			"the filter has more than %d values or %d MiB; use a join plan for more keys", maxJSONValues,
			maxJSONBytes>>20)
	}
	return perByte*int64(len(data)) + perValue*int64(values), nil
}

// FromReport is FromJSON for the filter in a scan report. Engines sanitize the literals in a report, so only terms and
// operators are bound.
func FromReport(data []byte, schema *iceberg.Schema) (*Expr, error) {
	if len(data) > maxWhereBytes {
		return nil, fault.New(fault.Invalid, "the reported filter is longer than %d KiB", maxWhereBytes>>10)
	}
	return fromJSON(data, &binder{terms: Terms(schema), ignoreValues: true})
}

func fromJSON(data []byte, b *binder) (*Expr, error) {
	if len(data) == 0 {
		return nil, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var tree any
	if err := decoder.Decode(&tree); err != nil {
		return nil, fault.New(fault.Invalid, "filter: %w", err)
	}
	if tree == nil {
		return nil, nil
	}
	e, err := b.bindExpression(tree, false, 0)
	if err != nil {
		return nil, fault.New(fault.Invalid, "filter: %w", err)
	}
	return e, nil
}

type binder struct {
	terms          []Term
	caseSensitive  bool
	ignoreValues   bool
	predicateCount int
}

func (b *binder) bindExpression(tree any, negate bool, depth int) (*Expr, error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	if constant, ok := tree.(bool); ok {
		return &Expr{Op: False.negatedIf(constant != negate)}, nil
	}
	node, _ := tree.(object)
	switch kind := getNodeType(node); kind {
	case "":
		return nil, errors.New(`an expression must be true, false or an object with a "type"`)
	case "true", "false":
		return b.bindExpression(kind == "true", negate, depth)
	case "literal":
		return b.bindExpression(node["value"], negate, depth+1)
	case "not":
		return b.bindExpression(node["child"], !negate, depth+1)
	case "and", "or":
		left, err := b.bindExpression(node["left"], negate, depth+1)
		if err != nil {
			return nil, err
		}
		right, err := b.bindExpression(node["right"], negate, depth+1)
		return combine(Or.negatedIf((kind == "and") != negate), []*Expr{left, right}), err
	default:
		b.predicateCount++
		if b.predicateCount > maxPredicates {
			return nil, errTooManyPredicates
		}
		return b.bindPredicate(kind, node, negate)
	}
}

func getNodeType(tree any) string {
	node, _ := tree.(object)
	kind, _ := node["type"].(string)
	return strings.ToLower(kind)
}

func (b *binder) bindPredicate(kind string, node object, negate bool) (*Expr, error) {
	op, compares := jsonOperators[kind]
	subject, values := getFirstValue(node, "term", "child", "left"), getFirstValue(node, "value", "values", "right")
	if _, ok := node["left"]; ok && !isTerm(subject) && isTerm(values) && op != StartsWith && op != NotStartsWith {
		op, subject, values = op.mirrored(), values, subject
	}
	testsNull, testsNaN := kind == "is-null" || kind == "not-null", kind == "is-nan" || kind == "not-nan"
	if !compares && !testsNull && !testsNaN {
		return nil, fmt.Errorf("unknown expression type %s", scalar.Quote(kind))
	}
	term, err := b.bindTerm(subject)
	if err != nil {
		return nil, err
	}
	var e *Expr
	switch inverse := strings.HasPrefix(kind, "not-") != negate; {
	case testsNull:
		e = newNullPredicate(term, inverse)
	case testsNaN:
		e, err = newNaNPredicate(term, inverse), checkNaNTest(term)
	case b.ignoreValues:
		e = &Expr{Op: op.negatedIf(negate), Term: term}
	case !hasAnyKey(node, "value", "values", "right"):
		err = fmt.Errorf("%s on %s has no value", kind, scalar.Quote(term.Name))
	default:
		e, err = bindComparison(op, term, values, kind == "in" || kind == "not-in", negate)
	}
	if _, void := term.Transform.(iceberg.VoidTransform); void && err == nil {
		return &Expr{Op: False.negatedIf(e.Null)}, nil
	}
	return e, err
}

func getFirstValue(node object, keys ...string) any {
	for _, key := range keys {
		if value := node[key]; value != nil {
			return value
		}
	}
	return nil
}

func hasAnyKey(node object, keys ...string) bool {
	for _, key := range keys {
		if _, ok := node[key]; ok {
			return true
		}
	}
	return false
}

func isTerm(tree any) bool {
	kind := getNodeType(tree)
	return kind == "reference" || kind == "transform" || kind == "apply"
}

func (b *binder) bindTerm(tree any) (Term, error) {
	node, _ := tree.(object)
	switch getNodeType(node) {
	case "transform":
		name, _ := node["transform"].(string)
		return b.bindTransform(name, node["term"])
	case "apply":
		return b.bindApply(node)
	}
	return b.bindReference(tree)
}

func (b *binder) bindReference(tree any) (Term, error) {
	if getNodeType(tree) == "reference" {
		tree = getFirstValue(tree.(object), "id", "name", "term")
		if id, ok := tree.(json.Number); ok {
			for _, term := range b.terms {
				if strconv.Itoa(term.FieldID) == id.String() {
					return term, nil
				}
			}
			return Term{}, fmt.Errorf("no column has the id %.20s", id)
		}
	}
	name, ok := tree.(string)
	if !ok {
		return Term{}, errors.New("a predicate must test a column, or a partition transform of one")
	}
	return Lookup(b.terms, name, b.caseSensitive)
}

// bindApply binds a call of an Iceberg transform function, such as bucket(16, id).
func (b *binder) bindApply(node object) (Term, error) {
	function := node["function"]
	catalog := ""
	if qualified, ok := function.(object); ok {
		function = qualified["identifier"]
		catalog, _ = qualified["catalog"].(string)
	}
	if parts, ok := function.([]any); ok && len(parts) == 1 {
		function = parts[0]
	}
	name, _ := function.(string)
	arguments, _ := node["arguments"].([]any)
	if (catalog != "" && catalog != "iceberg_functions") || len(arguments) == 0 || len(arguments) > 2 {
		return Term{}, errors.New("only the partition transforms can be applied to a column")
	}
	if len(arguments) == 2 {
		width, _ := unwrapLiteral(arguments[0], "literal", "value")
		name = fmt.Sprintf("%s[%v]", name, width)
	}
	return b.bindTransform(name, arguments[len(arguments)-1])
}

func (b *binder) bindTransform(name string, source any) (Term, error) {
	term, err := b.bindReference(source)
	if err != nil {
		return term, err
	}
	transform, err := iceberg.ParseTransform(name)
	if _, unknown := transform.(iceberg.UnknownTransform); err != nil || unknown {
		return term, fmt.Errorf("unknown transform %s", scalar.Quote(name))
	}
	if !transform.CanTransform(term.Type) {
		return term, fmt.Errorf("%s cannot be applied to column %s of type %s", transform, scalar.Quote(term.Name),
			term.Type)
	}
	if _, identity := transform.(iceberg.IdentityTransform); !identity {
		term.Transform = transform
	}
	return term, nil
}

// unwrapLiteral returns the value and data type of a typed literal node, or tree itself for any other node.
func unwrapLiteral(tree any, kind, key string) (value any, dataType string) {
	if getNodeType(tree) != kind {
		return tree, ""
	}
	dataType, _ = tree.(object)["data-type"].(string)
	return tree.(object)[key], dataType
}

func bindComparison(op Op, term Term, operand any, isList, negate bool) (*Expr, error) {
	if err := checkOperator(op, term); err != nil {
		return nil, err
	}
	values, dataType := []any{operand}, ""
	if isList {
		operand, dataType = unwrapLiteral(operand, "literals", "values")
		values, isList = operand.([]any)
		if !isList {
			return nil, fmt.Errorf("the values for %s must be an array", scalar.Quote(term.Name))
		}
	}
	operands, known, err := coerceOperands(term.valueType(), values, dataType)
	if err != nil {
		return nil, fmt.Errorf("column %s: %w", scalar.Quote(term.Name), err)
	}
	if !known {
		return newPredicate(All, term, nil, true, true), nil
	}
	e := newComparison(op.negatedIf(negate), term, operands)
	e.Null = (op == NotIn || op == NotStartsWith) != negate
	if negate && op != In && op != NotIn {
		e.NaN = e.domain == floats
	}
	return e, nil
}

// coerceOperands converts JSON values to operands of type t. known is false if a float value is null, which is how
// PyIceberg encodes both infinities.
func coerceOperands(t iceberg.Type, values []any, listType string) (operands []operand, known bool, err error) {
	operands = make([]operand, len(values))
	for i, tree := range values {
		tree, dataType := unwrapLiteral(tree, "literal", "value")
		switch value := tree.(type) {
		case string:
			operands[i], err = parseOperand(t, value)
		case json.Number:
			operands[i], err = coerceNumber(t, value.String(), strings.HasSuffix(dataType+listType, "_ns"))
		case bool:
			operands[i].value = iceberg.BoolLiteral(value)
			if getDomain(t) != booleans {
				err = fmt.Errorf("%t is not a value of type %s", value, t)
			}
		case nil:
			if getDomain(t) == floats {
				return nil, false, nil
			}
			err = errors.New("null is not a valid comparison operand; use is-null or not-null")
		default:
			err = errors.New("the comparison operand must be a literal")
		}
		if err != nil {
			return nil, false, err
		}
	}
	return operands, true, nil
}

// coerceNumber converts a JSON number to an operand of type t. The unit is days for a date, and microseconds for a time
// or timestamp unless nanos is set.
func coerceNumber(t iceberg.Type, text string, nanos bool) (operand, error) {
	d := getDomain(t)
	_, isTime := t.(iceberg.TimeType)
	if d == floats || d == decimals || (d == integers && !isTime) {
		return parseOperand(t, text)
	}
	count, ok := parseNumber(text)
	if !ok || d == byteStrings || d == booleans {
		return operand{}, fmt.Errorf("%.40s is not a value of type %s", text, t)
	}
	if d == nanoseconds && !nanos {
		count.Mul(count, big.NewRat(1000, 1))
	} else if d == microseconds && nanos {
		count.Mul(count, big.NewRat(1, 1000))
	}
	return roundNumber(t, count), nil
}
