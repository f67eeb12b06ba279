// Package textvalue parses and classifies single values in uploaded text.
//
// Unlike package scalar, which accepts only canonical forms, it accepts localized ones: digit grouping, a decimal
// comma, month names, and dates in any order. A [Format] selects among them; a value that is ambiguous under the
// Format is an error. [TypeStats] summarizes a column's values to infer its type and its Format.
package textvalue

import "strings"

// Format describes how one column's numbers and dates are written. It is not safe for concurrent use.
type Format struct {
	// Strict accepts only standard notation, with no digit grouping or decimal comma.
	Strict bool
	// DecimalSeparator is '.', ',' or 0. If it is 0, a localized number that contains either is rejected as ambiguous.
	DecimalSeparator byte
	// PointMayGroup is true if the file may use a point as a thousands separator, as in 1.234.
	PointMayGroup bool

	DateOrder DateOrder // 0 rejects dates that are valid in more than one order
	// ExplicitDateOrder is true if the user set DateOrder, which enables two-digit years.
	ExplicitDateOrder   bool
	EpochTicksPerSecond int64

	scratch []byte
}

// IsNullMarker reports whether a trimmed cell represents null in a non-string column.
func IsNullMarker(cell []byte) bool {
	switch string(cell) {
	case "", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "Null", "None", "NaT", `\N`:
		return true
	}
	return false
}

// FoldName normalizes a column name for matching: it lowers the case, trims spaces, and replaces inner spaces and
// dashes with underscores.
func FoldName(name string) string {
	return strings.ReplaceAll(strings.Join(strings.Fields(strings.ToLower(name)), "_"), "-", "_")
}
