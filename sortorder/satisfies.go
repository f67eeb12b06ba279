package sortorder

import (
	"reflect"

	"github.com/apache/iceberg-go"
)

// Satisfies reports whether rows sorted by o are always sorted by other.
//
// It is stricter than Iceberg's Java library in two cases where that is incorrect.
// A coarser transform may only be other's last field: rows sorted by (ts, id)
// are not sorted by (day(ts), id). And for numbers, the width of one truncation
// must be a multiple of another's to satisfy it.
func (o *Order) Satisfies(other *Order) bool {
	ownFields, requiredFields := o.unbound.Fields, other.unbound.Fields
	if len(requiredFields) > len(ownFields) {
		return false
	}
	for i, field := range requiredFields {
		if ownFields[i].Equal(field) &&
			(field.Expression == nil || reflect.DeepEqual(ownFields[i].Expression.Scale, field.Expression.Scale)) {
			continue
		}
		coarser := ownFields[i]
		coarser.Transform = field.Transform
		if i < len(requiredFields)-1 || field.Expression != nil || !coarser.Equal(field) ||
			!refines(ownFields[i].Transform, field.Transform, o.sourceType(field.SourceID)) {
			return false
		}
	}
	return true
}

// refines reports whether coarse is a non-decreasing function of fine.
func refines(fine, coarse iceberg.Transform, source iceberg.Type) bool {
	wide, truncates := coarse.(iceberg.TruncateTransform)
	switch fine := fine.(type) {
	case iceberg.IdentityTransform:
		return truncates || rankTimeUnit(coarse) > 0
	case iceberg.TruncateTransform:
		switch source.(type) {
		case nil:
			return false
		case iceberg.StringType, iceberg.BinaryType:
			return truncates && wide.Width <= fine.Width
		default:
			return truncates && fine.Width > 0 && wide.Width%fine.Width == 0
		}
	default:
		return rankTimeUnit(fine) > 0 && rankTimeUnit(coarse) >= rankTimeUnit(fine)
	}
}

// rankTimeUnit ranks the time transforms from fine to coarse, and is 0 for others.
func rankTimeUnit(t iceberg.Transform) int {
	switch t.(type) {
	case iceberg.HourTransform:
		return 1
	case iceberg.DayTransform:
		return 2
	case iceberg.MonthTransform:
		return 3
	case iceberg.YearTransform:
		return 4
	default:
		return 0
	}
}
