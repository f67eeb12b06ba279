package filter

import (
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/scalar"
)

var operatorNames = map[Op]string{
	And: "and", Or: "or", Lt: "lt", LtEq: "lt-eq", Gt: "gt", GtEq: "gt-eq", In: "in", NotIn: "not-in",
	StartsWith: "starts-with", NotStartsWith: "not-starts-with",
}

// AppendJSON appends the filter as an Iceberg REST expression in the older syntax, which both Java and PyIceberg parse.
func (e *Expr) AppendJSON(dst []byte) []byte {
	switch {
	case e.IsTrue():
		return append(dst, "true"...)
	case e.Op == False:
		return append(dst, "false"...)
	case e.Op == And || e.Op == Or:
		return appendTree(dst, operatorNames[e.Op], e.Args, (*Expr).AppendJSON)
	}
	connective, tests := e.toIcebergPredicates()
	if len(tests) == 0 {
		return append(dst, "false"...)
	}
	return appendTree(dst, connective, tests,
		func(test string, dst []byte) []byte { return e.appendPredicate(dst, test) })
}

// appendTree balances its operands, since clients parse recursively.
func appendTree[T any](dst []byte, connective string, args []T, appendArg func(T, []byte) []byte) []byte {
	if len(args) == 1 {
		return appendArg(args[0], dst)
	}
	dst = append(append(append(dst, `{"type":"`...), connective...), `","left":`...)
	dst = append(appendTree(dst, connective, args[:len(args)/2], appendArg), `,"right":`...)
	return append(appendTree(dst, connective, args[len(args)/2:], appendArg), '}')
}

// toIcebergPredicates returns the Iceberg predicates that together treat values, nulls
// and NaN as this one does. Negative ones pass both null and NaN, and clients
// rank NaN above every number.
func (e *Expr) toIcebergPredicates() (connective string, tests []string) {
	isFloat := e.domain == floats
	if e.Op == All && e.Null && e.NaN == isFloat {
		// Not the constant true, which would make PyIceberg count every row.
		return "or", []string{"is-null", "not-null"}
	}
	if e.Op != None && e.Op != All {
		tests = append(tests, operatorNames[e.Op])
	}
	if e.Op == All || e.Op == NotIn || e.Op == NotStartsWith {
		if !e.Null {
			tests = append(tests, "not-null")
		}
		if !e.NaN && isFloat {
			tests = append(tests, "not-nan")
		}
		return "and", tests
	}
	if e.Null {
		tests = append(tests, "is-null")
	}
	if e.NaN && e.Op != Gt && e.Op != GtEq {
		tests = append(tests, "is-nan")
	}
	return "or", tests
}

func (e *Expr) appendPredicate(dst []byte, test string) []byte {
	compares := test == operatorNames[e.Op]
	if compares && len(e.Values) == 1 && e.Op == In {
		test = "eq"
	} else if compares && len(e.Values) == 1 && e.Op == NotIn {
		test = "not-eq"
	}
	dst = append(append(append(dst, `{"type":"`...), test...), `","term":`...)
	if e.Term.Transform != nil {
		dst = append(dst, `{"type":"transform","transform":"`+e.Term.Transform.String()+`","term":`...)
	}
	dst = scalar.AppendJSON(dst, iceberg.PrimitiveTypes.String, iceberg.StringLiteral(e.Term.Name))
	if e.Term.Transform != nil {
		dst = append(dst, '}')
	}
	switch {
	case compares && len(e.Values) == 1:
		dst = scalar.AppendJSON(append(dst, `,"value":`...), e.Term.valueType(), e.Values[0])
	case compares:
		dst = append(dst, `,"values":[`...)
		for _, value := range e.Values {
			dst = append(scalar.AppendJSON(dst, e.Term.valueType(), value), ',')
		}
		dst[len(dst)-1] = ']'
	}
	return append(dst, '}')
}
