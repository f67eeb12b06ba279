package scan

import (
	"bytes"
	"math"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/transform"
)

// rowPredicate evaluates a filter on a batch, one column at a time. It is safe for concurrent use.
type rowPredicate func(rows arrow.RecordBatch) ([]bool, error)

// compileFilter precomputes the state that all batches share, such as the hash set of an IN list.
func compileFilter(e *filter.Expr) rowPredicate {
	switch {
	case e.IsTrue() || e.Op == filter.False:
		return func(rows arrow.RecordBatch) ([]bool, error) {
			return slices.Repeat([]bool{e.IsTrue()}, int(rows.NumRows())), nil
		}
	case e.Op != filter.And && e.Op != filter.Or:
		return compilePredicate(e)
	}
	predicates := make([]rowPredicate, len(e.Args))
	for i, arg := range e.Args {
		predicates[i] = compileFilter(arg)
	}
	isOr := e.Op == filter.Or
	return func(rows arrow.RecordBatch) ([]bool, error) {
		passes, err := predicates[0](rows)
		for _, test := range predicates[1:] {
			if err != nil || !slices.Contains(passes, !isOr) {
				break
			}
			var others []bool
			others, err = test(rows)
			for i, other := range others {
				if pass := passes[i]; isOr {
					passes[i] = pass || other
				} else {
					passes[i] = pass && other
				}
			}
		}
		return passes, err
	}
}

func compilePredicate(e *filter.Expr) rowPredicate {
	valueType := e.Term.Type
	if e.Term.Transform != nil {
		valueType = e.Term.Transform.ResultType(valueType)
	}
	comparison := sync.OnceValues(func() (valuePredicate, error) {
		operands, err := batch.FromLiterals(valueType, e.Values)
		if err != nil {
			return nil, err
		}
		return compileComparison(e.Op, operands), nil
	})
	return func(rows arrow.RecordBatch) (_ []bool, err error) {
		values := batch.Column(rows, e.Term.FieldID)
		if e.Term.Transform != nil {
			if values, err = transform.Apply(e.Term.Transform, e.Term.Type, values); err != nil {
				return nil, err
			}
		}
		passes := slices.Repeat([]bool{e.Op == filter.All}, values.Len())
		if e.Op != filter.All && e.Op != filter.None {
			test, err := comparison()
			if err != nil {
				return nil, err
			}
			test.evaluateColumn(passes, values)
		}
		applyNaNAndNullResults(passes, e, values)
		return passes, nil
	}
}

func applyNaNAndNullResults(passes []bool, e *filter.Expr, values arrow.Array) {
	if floats, ok := column.Float64s(values); ok {
		for i, value := range floats {
			if math.IsNaN(value) {
				passes[i] = e.NaN
			}
		}
	}
	if nulls := column.ViewNulls(values); nulls.MayHaveNulls() {
		for i := range passes {
			if nulls.IsNull(i) {
				passes[i] = e.Null
			}
		}
	}
}

// valuePredicate sets passes for each value of a column. The result for nulls and NaNs is unspecified.
type valuePredicate func(passes []bool, values arrow.Array)

// evaluateColumn evaluates a dictionary array once per entry, unless it has more entries than rows.
func (test valuePredicate) evaluateColumn(passes []bool, values arrow.Array) {
	dictionary, ok := values.(*array.Dictionary)
	if !ok || dictionary.Dictionary().Len() > dictionary.Len() {
		test(passes, values)
		return
	}
	results := make([]bool, dictionary.Dictionary().Len())
	test(results, dictionary.Dictionary())
	for i, code := range batch.Codes(dictionary) {
		passes[i] = uint(code) < uint(len(results)) && results[code]
	}
}

// compileComparison requires operands in ascending order and of the column's type.
func compileComparison(op filter.Op, operands arrow.Array) valuePredicate {
	if id := operands.DataType().ID(); id == arrow.INT32 || id == arrow.DATE32 { // these need no widening
		getInt32s := func(values arrow.Array) ([]int32, bool) { return column.Values[int32](values), true }
		return compileNumbers(op, column.Values[int32](operands), getInt32s)
	}
	if integers, ok := column.Int64s(operands); ok {
		return compileNumbers(op, integers, column.Int64s)
	}
	if floats, ok := column.Float64s(operands); ok {
		return compileNumbers(op, floats, column.Float64s)
	}
	if decimals, ok := operands.(*array.Decimal128); ok {
		return func(passes []bool, values arrow.Array) {
			compareEach(passes, op, values.(*array.Decimal128).Value, decimals.Values(), decimal128.Num.Cmp)
		}
	}
	return compileBytes(op, operands)
}

func compileNumbers[T int32 | int64 | float64](
	op filter.Op, operands []T, getNumbers func(arrow.Array) ([]T, bool),
) valuePredicate {
	set := make(map[T]struct{}, len(operands))
	for _, operand := range operands {
		set[operand] = struct{}{}
	}
	return func(passes []bool, column arrow.Array) {
		values, _ := getNumbers(column)
		passes, operand := passes[:len(values)], operands[0]
		expected := op == filter.Lt || op == filter.LtEq || op == filter.In
		switch {
		case op == filter.Lt || op == filter.GtEq:
			for i, value := range values {
				passes[i] = (value < operand) == expected
			}
		case op == filter.LtEq || op == filter.Gt:
			for i, value := range values {
				passes[i] = (value <= operand) == expected
			}
		case len(operands) == 1:
			for i, value := range values {
				passes[i] = (value == operand) == expected
			}
		default:
			for i, value := range values {
				_, found := set[value]
				passes[i] = found == expected
			}
		}
	}
}

func compileBytes(op filter.Op, operands arrow.Array) valuePredicate {
	operandValues, _ := column.ViewBytes(operands)
	operand, set := operandValues.Value(0), make(map[string]struct{}, operands.Len())
	for i := range operands.Len() {
		set[string(operandValues.Value(i))] = struct{}{}
	}
	return func(passes []bool, values arrow.Array) {
		byteValues, _ := column.ViewBytes(values)
		nulls := column.ViewNulls(values)
		valueAt := func(i int) []byte {
			if nulls.IsNull(i) {
				return nil
			}
			return byteValues.Value(i)
		}
		expected := op == filter.StartsWith || op == filter.In
		switch {
		case op == filter.StartsWith || op == filter.NotStartsWith:
			for i := range passes {
				passes[i] = bytes.HasPrefix(valueAt(i), operand) == expected
			}
		case op != filter.In && op != filter.NotIn:
			compareEach(passes, op, valueAt, [][]byte{operand}, bytes.Compare)
		case len(set) == 1:
			for i := range passes {
				passes[i] = bytes.Equal(valueAt(i), operand) == expected
			}
		default:
			for i := range passes {
				_, found := set[string(valueAt(i))]
				passes[i] = found == expected
			}
		}
	}
}

func compareEach[T any](passes []bool, op filter.Op, valueAt func(int) T, operands []T, compare func(a, b T) int) {
	if op == filter.In || op == filter.NotIn {
		for i := range passes {
			_, found := slices.BinarySearchFunc(operands, valueAt(i), compare)
			passes[i] = found == (op == filter.In)
		}
		return
	}
	below, equal := op == filter.Lt || op == filter.LtEq, op == filter.LtEq || op == filter.GtEq
	results := [3]bool{below, equal, !below}
	for i := range passes {
		passes[i] = results[1+compare(valueAt(i), operands[0])]
	}
}
