// Package filter holds row filters that are bound to a schema.
//
// A filter comes from SQL-like text (Parse) or from Iceberg's JSON (FromJSON).
// The two differ on nulls and NaN, so both become one two-valued tree with no
// NOT in it, whose predicates each say whether a null and a NaN pass. Zero and
// negative zero are equal. A nil *Expr passes every row. Trees are immutable
// and safe for concurrent use.
package filter

import (
	"math"
	"slices"

	"github.com/apache/iceberg-go"
)

// Op is the operator of a node.
type Op int8

// The operators. Those from None on are predicates: they test the values of a
// column that are neither null nor NaN.
const (
	True Op = iota
	False
	And
	Or

	None // matches no such value: IS NULL, IS NAN
	All  // matches every such value: IS NOT NULL, IS NOT NAN
	Lt
	LtEq
	Gt
	GtEq
	In // also equality
	NotIn
	StartsWith
	NotStartsWith
)

var negatedOps = map[Op]Op{
	True: False, False: True, And: Or, Or: And, None: All, All: None,
	Lt: GtEq, GtEq: Lt, Gt: LtEq, LtEq: Gt, In: NotIn, NotIn: In,
	StartsWith: NotStartsWith, NotStartsWith: StartsWith,
}

func (op Op) negatedIf(negate bool) Op {
	if negate {
		return negatedOps[op]
	}
	return op
}

// mirrored returns the operator for swapped operands.
func (op Op) mirrored() Op {
	if mirror, ok := map[Op]Op{Lt: Gt, Gt: Lt, LtEq: GtEq, GtEq: LtEq}[op]; ok {
		return mirror
	}
	return op
}

// Term is what a predicate tests: a column, or a field inside structs.
type Term struct {
	FieldID int
	Name    string       // the full dotted name
	Type    iceberg.Type // the column's type
	// Transform is applied to the column first. Only FromJSON sets it.
	Transform iceberg.Transform
}

// IsOrdered reports whether the term's values can be compared, and so have bounds.
func (t Term) IsOrdered() bool { return getDomain(t.valueType()) != unordered }

// valueType returns the type of the values that the term is compared with.
func (t Term) valueType() iceberg.Type {
	if t.Transform != nil {
		return t.Transform.ResultType(t.Type)
	}
	return t.Type
}

// Expr is a node of a filter. Build one with this package's functions.
type Expr struct {
	Op   Op
	Args []*Expr // of And and Or: two or more

	Term Term
	// Values have the term's exact type and are never null or NaN. In and NotIn
	// have one or more, ascending and distinct; None and All have none; the
	// others have one.
	Values []iceberg.Literal
	// Null and NaN are true if a null and a NaN, respectively, match the predicate.
	Null, NaN bool

	domain domain
	keys   []key // of Values
	// If hasInt64Range is set, 8-byte bounds are integers and only values in [minInt64, maxInt64] can match.
	hasInt64Range      bool
	minInt64, maxInt64 int64
	// mayHaveOverflowed reports whether the bounds may include a partition value that overflowed its type.
	mayHaveOverflowed func(lower, upper int64) bool
}

// IsTrue reports whether the filter is nil or the constant True.
func (e *Expr) IsTrue() bool { return e == nil || e.Op == True }

// Predicates returns the leaves that test a column, from left to right.
func (e *Expr) Predicates() []*Expr {
	if e == nil {
		return nil
	}
	if e.Op >= None {
		return []*Expr{e}
	}
	var leaves []*Expr
	for _, arg := range e.Args {
		leaves = append(leaves, arg.Predicates()...)
	}
	return leaves
}

// FieldIDs returns the distinct columns that the filter reads, ascending.
func (e *Expr) FieldIDs() []int {
	var ids []int
	for _, leaf := range e.Predicates() {
		ids = append(ids, leaf.Term.FieldID)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// rewrite returns the tree with each predicate replaced.
func (e *Expr) rewrite(replace func(leaf *Expr) *Expr) *Expr {
	switch {
	case e == nil || e.Op == True || e.Op == False:
		return e
	case e.Op >= None:
		return replace(e)
	}
	args := make([]*Expr, len(e.Args))
	for i, arg := range e.Args {
		args[i] = arg.rewrite(replace)
	}
	return combine(e.Op, args)
}

// AllOf returns a filter that passes the rows that all of args pass.
func AllOf(args ...*Expr) *Expr { return combine(And, args) }

// AnyOf returns a filter that passes the rows that any of args passes.
func AnyOf(args ...*Expr) *Expr { return combine(Or, args) }

func combine(op Op, args []*Expr) *Expr {
	neutral := True.negatedIf(op == Or)
	var kept []*Expr
	for _, arg := range args {
		if arg == nil {
			arg = &Expr{Op: True}
		}
		switch arg.Op {
		case neutral:
		case negatedOps[neutral]:
			return arg
		case op:
			kept = append(kept, arg.Args...)
		default:
			kept = append(kept, arg)
		}
	}
	switch len(kept) {
	case 0:
		return &Expr{Op: neutral}
	case 1:
		return kept[0]
	}
	return &Expr{Op: op, Args: kept}
}

// IsNull returns a predicate that passes only nulls.
func IsNull(term Term) *Expr { return newNullPredicate(term, false) }

func newNullPredicate(term Term, negate bool) *Expr {
	return newPredicate(None.negatedIf(negate), term, nil, !negate, negate)
}

func newNaNPredicate(term Term, negate bool) *Expr {
	return newPredicate(None.negatedIf(negate), term, nil, negate, !negate)
}

// Compare returns a SQL predicate: nulls fail, and NaN equals itself and ranks
// above every number. The values must have the term's type; a nil one is null.
func Compare(op Op, term Term, values ...iceberg.Literal) *Expr {
	if op == In || op == NotIn {
		return newMembership(op, term, slices.Clone(values))
	}
	operands := make([]operand, len(values))
	for i, value := range values {
		operands[i].value = value
	}
	return newComparison(op, term, operands)
}

func newComparison(op Op, term Term, operands []operand) *Expr {
	if op == In || op == NotIn {
		values := make([]iceberg.Literal, 0, len(operands))
		for _, o := range operands {
			if o.rounding == exact { // a rounded operand equals no value of the type
				values = append(values, o.value)
			}
		}
		return newMembership(op, term, values)
	}
	if op == None || op == All {
		return newPredicate(op, term, nil, false, op == All)
	}
	value, below := operands[0].value, op == Lt || op == LtEq
	switch {
	case value == nil:
		return newPredicate(None, term, nil, false, false)
	case isNaN(value):
		return newPredicate(None.negatedIf(below), term, nil, false, op == LtEq || op == GtEq)
	case operands[0].rounding == roundedDown:
		op = Gt.negatedIf(below)
	case operands[0].rounding == roundedUp:
		op = GtEq.negatedIf(below)
	}
	return newPredicate(op, term, []iceberg.Literal{value}, false, !below)
}

// newMembership builds an In or NotIn predicate. It takes ownership of values.
func newMembership(op Op, term Term, values []iceberg.Literal) *Expr {
	if op == NotIn && slices.ContainsFunc(values, func(value iceberg.Literal) bool { return value == nil }) {
		return newPredicate(None, term, nil, false, false)
	}
	listsNaN := slices.ContainsFunc(values, isNaN)
	values = slices.DeleteFunc(values, func(value iceberg.Literal) bool { return value == nil || isNaN(value) })
	nan := listsNaN == (op == In)
	if len(values) == 0 {
		op = None.negatedIf(op == NotIn)
	}
	return newPredicate(op, term, values, false, nan)
}

// newPredicate builds a leaf with values sorted and deduplicated.
func newPredicate(op Op, term Term, values []iceberg.Literal, null, nan bool) *Expr {
	e := &Expr{Op: op, Term: term, Null: null, domain: getDomain(term.valueType())}
	e.NaN = nan && e.domain == floats
	e.keys, e.Values = e.domain.sortDistinct(values)
	isInt64 := e.domain == integers || e.domain == microseconds || e.domain == nanoseconds
	if isInt64 && len(values) > 0 && op != NotIn && term.Transform == nil {
		e.hasInt64Range, e.minInt64, e.maxInt64 = true, e.keys[0].high, e.keys[len(e.keys)-1].high
		switch op {
		case Lt, LtEq:
			e.minInt64 = math.MinInt64
		case Gt, GtEq:
			e.maxInt64 = math.MaxInt64
		}
	}
	return e
}

func isNaN(value iceberg.Literal) bool {
	switch value := value.(type) {
	case iceberg.Float32Literal:
		return math.IsNaN(float64(value))
	case iceberg.Float64Literal:
		return math.IsNaN(float64(value))
	}
	return false
}
