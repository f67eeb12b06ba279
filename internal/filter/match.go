package filter

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/uuidorder"
)

// Stats describes one column over some rows: a file, a row group or a page.
type Stats struct {
	// Each count is negative when it is unknown. Values includes nulls and NaNs.
	Values, Nulls, NaNs int64
	// Lower and Upper are Iceberg single-value bytes, or nil when unknown. They
	// may be truncated, or be of a type that the column was promoted from.
	Lower, Upper []byte
}

// NoStats describes a column about which nothing is known.
var NoStats = Stats{Values: -1, Nulls: -1, NaNs: -1}

// MayMatch is false only if the statistics prove that no row passes.
func (e *Expr) MayMatch(stats func(fieldID int) Stats) bool {
	return e.Evaluate(func(leaf *Expr) bool { return leaf.MayMatchStats(stats(leaf.Term.FieldID)) })
}

// Evaluate evaluates the tree, calling test for the result of each predicate.
func (e *Expr) Evaluate(test func(leaf *Expr) bool) bool {
	switch {
	case e.IsTrue():
		return true
	case e.Op >= None:
		return test(e)
	}
	for _, arg := range e.Args {
		if arg.Evaluate(test) == (e.Op == Or) {
			return e.Op == Or
		}
	}
	return e.Op == And
}

// Compile is Evaluate for many items: bind is called once for each predicate,
// and gives the test of that predicate on item i.
func (e *Expr) Compile(bind func(leaf *Expr) func(i int) bool) func(i int) bool {
	switch {
	case e.IsTrue():
		return func(int) bool { return true }
	case e.Op >= None:
		return bind(e)
	}
	tests := make([]func(int) bool, len(e.Args))
	for i, arg := range e.Args {
		tests[i] = arg.Compile(bind)
	}
	decisive, otherwise := e.Op == Or, e.Op == And
	return func(i int) bool {
		for _, test := range tests {
			if test(i) == decisive {
				return decisive
			}
		}
		return otherwise
	}
}

// MayMatchStats is MayMatch for a single predicate.
func (e *Expr) MayMatchStats(s Stats) bool {
	return e.MayMatchCounts(s.Values, s.Nulls, s.NaNs) ||
		(MayContainValues(s.Values, s.Nulls, s.NaNs) && e.MayMatchBounds(s.Lower, s.Upper))
}

// MayMatchCounts reports whether there may be a null or a NaN that passes the predicate.
func (e *Expr) MayMatchCounts(values, nulls, nans int64) bool {
	return (e.Null && nulls != 0) || (e.NaN && nans != 0 && (values < 0 || nulls != values))
}

// MayContainValues reports whether there may be a value that is neither null nor NaN.
func MayContainValues(values, nulls, nans int64) bool { return values != max(nulls, 0)+max(nans, 0) }

// MayMatchBounds reports whether a value between the bounds may pass the predicate.
func (e *Expr) MayMatchBounds(lowerBound, upperBound []byte) bool {
	if e.Op == None || e.Op == All {
		return e.Op == All
	}
	if e.hasInt64Range && len(lowerBound) == 8 && len(upperBound) == 8 {
		// Fast path: most files are entirely outside the range, which two integer comparisons detect.
		lower, upper := int64(binary.LittleEndian.Uint64(lowerBound)), int64(binary.LittleEndian.Uint64(upperBound))
		if lower <= upper && (upper < e.minInt64 || lower > e.maxInt64) {
			return false
		}
	}
	var lower, upper key
	hasLower, hasUpper := e.readBounds(lowerBound, upperBound, &lower, &upper)
	value := &e.keys[0]
	switch e.Op {
	case Lt:
		return !hasLower || lower.compare(value) < 0
	case LtEq:
		return !hasLower || lower.compare(value) <= 0
	case Gt:
		return !hasUpper || upper.compare(value) > 0
	case GtEq:
		return !hasUpper || upper.compare(value) >= 0
	case In:
		first := 0
		if hasLower {
			first = e.searchKeys(&lower)
		}
		return first < len(e.keys) && (!hasUpper || e.keys[first].compare(&upper) <= 0)
	case NotIn:
		if !hasLower || !hasUpper || lower.compare(&upper) != 0 {
			return true
		}
		first := e.searchKeys(&lower)
		return first == len(e.keys) || e.keys[first].compare(&lower) != 0
	case StartsWith:
		return (!hasLower || lower.compare(value) <= 0 || bytes.HasPrefix(lower.bytes, value.bytes)) &&
			(!hasUpper || upper.compare(value) >= 0)
	}
	return !hasLower || !hasUpper || !bytes.HasPrefix(lower.bytes, value.bytes) ||
		!bytes.HasPrefix(upper.bytes, value.bytes)
}

// readBounds decodes the bounds and reports which are valid. A NaN or malformed bound, or an inverted pair (as signed
// UUID ordering produces), invalidates both.
func (e *Expr) readBounds(lowerBound, upperBound []byte, lower, upper *key) (hasLower, hasUpper bool) {
	if e.Term.Transform != nil {
		lowerBound, upperBound = e.transformBounds(lowerBound, upperBound)
	} else if e.Term.isUUID() {
		lowerBound, upperBound = uuidorder.WidenToUnsigned(lowerBound, upperBound)
	}
	hasLower, hasUpper = e.domain.decodeKey(lowerBound, lower), e.domain.decodeKey(upperBound, upper)
	malformed := hasLower != (lowerBound != nil) || hasUpper != (upperBound != nil)
	inverted := hasLower && hasUpper && lower.compare(upper) > 0
	if malformed || inverted || (e.mayHaveOverflowed != nil && e.mayHaveOverflowed(lower.high, upper.high)) {
		return false, false
	}
	return hasLower, hasUpper
}

func (t *Term) isUUID() bool {
	_, ok := t.Type.(iceberg.UUIDType)
	return ok
}

func (e *Expr) transformBounds(lower, upper []byte) (_, _ []byte) {
	if lower == nil || upper == nil || (!e.Term.Transform.PreservesOrder() && !bytes.Equal(lower, upper)) {
		return nil, nil
	}
	low, lowErr := scalar.FromBytes(e.Term.Type, lower)
	high, highErr := scalar.FromBytes(e.Term.Type, upper)
	if lowErr != nil || highErr != nil || scalar.Compare(low, high) > 0 {
		return nil, nil
	}
	low, high = applyWithoutOverflow(e.Term.Transform, low), applyWithoutOverflow(e.Term.Transform, high)
	if low == nil || high == nil {
		return nil, nil
	}
	return scalar.ToBytes(low), scalar.ToBytes(high)
}

func (e *Expr) searchKeys(k *key) int {
	from, to := 0, len(e.keys)
	for from < to {
		if middle := int(uint(from+to) >> 1); e.keys[middle].compare(k) < 0 {
			from = middle + 1
		} else {
			to = middle
		}
	}
	return from
}

// MatchesBytes reports whether a single predicate passes single-value bytes; nil is null. Malformed bytes pass.
func (e *Expr) MatchesBytes(value []byte) bool {
	if value == nil {
		return e.Null
	}
	if e.domain == floats {
		if number, _ := readFloat(value); math.IsNaN(number) {
			return e.NaN
		}
	}
	return e.MayMatchBounds(value, value)
}

// Narrow returns a filter that passes the same rows, among those that the
// statistics describe. It drops the branches and listed values that none can match.
func (e *Expr) Narrow(stats func(fieldID int) Stats) *Expr {
	return e.rewrite(func(leaf *Expr) *Expr {
		s := stats(leaf.Term.FieldID)
		if !leaf.MayMatchStats(s) {
			return &Expr{Op: False}
		}
		if leaf.Op != In && leaf.Op != NotIn {
			return leaf
		}
		var lower, upper key
		if hasLower, hasUpper := leaf.readBounds(s.Lower, s.Upper, &lower, &upper); !hasLower || !hasUpper {
			return leaf
		}
		from, to := leaf.searchKeys(&lower), leaf.searchKeys(&upper)
		if to < len(leaf.keys) && leaf.keys[to].compare(&upper) == 0 {
			to++
		}
		narrow := *leaf
		narrow.keys, narrow.Values = leaf.keys[from:to], leaf.Values[from:to]
		if from == to {
			narrow.Op = None.negatedIf(leaf.Op == NotIn)
		}
		return &narrow
	})
}

// RangeCovers reports whether every row of a column lies between its bounds: both bounds are valid, and there is no
// null or NaN.
func RangeCovers(term Term, s Stats) bool {
	e := Expr{Term: term, domain: getDomain(term.Type)}
	var lower, upper key
	hasLower, hasUpper := e.readBounds(s.Lower, s.Upper, &lower, &upper)
	if term.isUUID() && (!bytes.Equal(lower.bytes, s.Lower) || !bytes.Equal(upper.bytes, s.Upper)) {
		return false // only the widened bounds are known to be valid
	}
	return hasLower && hasUpper && s.Nulls == 0 && (s.NaNs == 0 || e.domain != floats)
}
