package filter

import (
	"math"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/scalar"
)

// An hour partition whose magnitude exceeds maxUnambiguousHour is ambiguous: extreme timestamps overflow the 32-bit
// hour and wrap into that range.
const (
	microsPerHour      = microsPerDay / 24
	maxUnambiguousHour = 1<<32 - math.MaxInt64/microsPerHour - 2
)

// Project returns a filter on a spec's partitions that passes every partition
// that may hold a matching row. Its field ids are positions in the spec.
//
// Where a predicate selects whole partitions, the result passes no others:
// Spark does not test such rows again.
func (e *Expr) Project(spec *iceberg.PartitionSpec) *Expr {
	return e.rewrite(func(leaf *Expr) *Expr {
		var projections []*Expr
		for position, field := range spec.Fields() {
			if len(field.SourceIDs) == 1 && field.SourceID() == leaf.Term.FieldID {
				projections = append(projections, leaf.project(position, field))
			}
		}
		return AllOf(projections...)
	})
}

func (e *Expr) project(position int, field iceberg.PartitionField) *Expr {
	projection := *e
	projection.Term.FieldID = position
	switch field.Transform.(type) {
	case iceberg.IdentityTransform:
		return &projection
	case iceberg.VoidTransform, iceberg.UnknownTransform:
		return nil
	}
	if !field.Transform.CanTransform(e.Term.Type) {
		return nil
	}
	term := Term{FieldID: position, Name: field.Name, Type: field.Transform.ResultType(e.Term.Type)}
	if e.Term.Transform != nil {
		if !e.Term.Transform.Equals(field.Transform) {
			return nil
		}
		projection.Term = term
		return &projection
	}
	op, values := e.projectValues(field.Transform)
	projected := newPredicate(op, term, values, e.Null, false)
	projected.hasInt64Range = false // that fast path does not detect overflowed values
	switch t := field.Transform.(type) {
	case iceberg.HourTransform:
		projected.mayHaveOverflowed = func(lower, upper int64) bool {
			return max(lower, -lower, upper, -upper) > maxUnambiguousHour
		}
	case iceberg.TruncateTransform:
		if e.domain == integers {
			projected.mayHaveOverflowed = func(lower, upper int64) bool {
				return mayTruncationOverflow(lower, upper, int64(t.Width))
			}
		}
	}
	return projected
}

// mayTruncationOverflow reports whether [lower, upper] may include an overflowed truncation. The lowest partition wraps
// to just below the type's maximum, where it is not a multiple of width. A valid partition above it can be the upper
// bound instead.
func mayTruncationOverflow(lower, upper, width int64) bool {
	highest := upper > math.MaxInt64-width || (math.MaxInt32-width < upper && upper <= math.MaxInt32)
	return lower%width != 0 || upper%width != 0 || (lower < upper && highest)
}

func (e *Expr) projectValues(transform iceberg.Transform) (Op, []iceberg.Literal) {
	op, sources := e.Op, e.Values
	switch {
	case op == None:
		return None, nil
	case op == In:
	case op == All || op == NotIn || !transform.PreservesOrder():
		return All, nil
	case op == Lt:
		op, sources = LtEq, []iceberg.Literal{adjacentValue(sources[0], -1)}
	case op == Gt:
		op, sources = GtEq, []iceberg.Literal{adjacentValue(sources[0], 1)}
	case op == StartsWith || op == NotStartsWith:
		truncate, _ := transform.(iceberg.TruncateTransform)
		length := len(e.keys[0].bytes)
		if e.Term.Type.Equals(iceberg.PrimitiveTypes.String) {
			length = utf8.RuneCount(e.keys[0].bytes)
		}
		if length <= truncate.Width {
			return op, sources
		}
		if op == NotStartsWith {
			return All, nil
		}
		op = In
	}
	_, isTime := transform.(iceberg.TimeTransform)
	_, isDay := transform.(iceberg.DayTransform)
	// Old writers stored times before 1970 one partition too high.
	offByOne := isTime && (!isDay || e.domain != dates)
	var values []iceberg.Literal
	for _, source := range sources {
		value := applyWithoutOverflow(transform, source)
		if value == nil {
			return All, nil
		}
		beforeEpoch := offByOne && integers.encodeKey(value).high < 0
		if beforeEpoch && op != GtEq {
			values = append(values, adjacentValue(value, 1))
		}
		if !beforeEpoch || op != LtEq {
			values = append(values, value)
		}
	}
	return op, values
}

// applyWithoutOverflow returns the transformed value, or nil if it overflows its type and so does not preserve order.
func applyWithoutOverflow(transform iceberg.Transform, value iceberg.Literal) iceberg.Literal {
	result := transform.Apply(iceberg.Optional[iceberg.Literal]{Valid: true, Val: value})
	if !result.Valid {
		return nil
	}
	switch transform.(type) {
	case iceberg.HourTransform:
		micros, ok := value.(iceberg.TimestampLiteral)
		if hour := int64(micros) / microsPerHour; ok && max(hour, -hour) > maxUnambiguousHour {
			return nil
		}
	case iceberg.TruncateTransform:
		if scalar.Compare(result.Val, value) > 0 {
			return nil
		}
	}
	return result.Val
}

// adjacentValue returns the next value above (by = 1) or below (by = -1), or value itself if there is none.
func adjacentValue(value iceberg.Literal, by int64) iceberg.Literal {
	switch v := value.(type) {
	case iceberg.Int32Literal:
		return adjacentInteger(v, by)
	case iceberg.Int64Literal:
		return adjacentInteger(v, by)
	case iceberg.DateLiteral:
		return adjacentInteger(v, by)
	case iceberg.TimestampLiteral:
		return adjacentInteger(v, by)
	case iceberg.TimestampNsLiteral:
		return adjacentInteger(v, by)
	case iceberg.DecimalLiteral:
		v.Val = v.Val.Add(decimal128.FromI64(by))
		return v
	}
	return value
}

func adjacentInteger[T ~int32 | ~int64](value T, by int64) T {
	if next := value + T(by); (next > value) == (by > 0) {
		return next
	}
	return value
}
