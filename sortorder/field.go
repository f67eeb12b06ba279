package sortorder

import (
	"encoding/json"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// Direction is the sort direction of a field.
type Direction string

// The directions, with their Iceberg JSON values.
const (
	Ascending  Direction = "asc"
	Descending Direction = "desc"
)

// NullOrder is the position of nulls, independent of the direction.
type NullOrder string

// The null orders, with their Iceberg JSON values.
const (
	NullsFirst NullOrder = "nulls-first"
	NullsLast  NullOrder = "nulls-last"
)

// DefaultNullOrder treats null as the smallest value, as Iceberg's Java library does.
func (d Direction) DefaultNullOrder() NullOrder {
	if d == Descending {
		return NullsLast
	}
	return NullsFirst
}

// Field is one key of an order. It has either a SourceID and a Transform, or an Expression.
type Field struct {
	SourceID   int
	Transform  iceberg.Transform
	Expression *Expression
	Direction  Direction
	NullOrder  NullOrder
}

// Function names the kind of an Expression.
type Function string

// The functions.
const (
	FuncExtract Function = "extract" // a part of a date, time or timestamp, in UTC
	FuncLower   Function = "lower"   // a string in lower case
	FuncJSON    Function = "json"    // an attribute of the JSON text in a string
	FuncZOrder  Function = "zorder"  // the interleaved bits of several columns
)

// Expression is a key that Iceberg's transforms cannot express.
type Expression struct {
	Function  Function `json:"function"`
	SourceIDs []int    `json:"source-ids"`
	// Part is the date part of FuncExtract, such as "hour".
	Part string `json:"part,omitempty"`
	// Path leads to the attribute of FuncJSON. A step into an array is its index in digits.
	Path []string `json:"path,omitempty"`
	// Cast is the type of that attribute: "long", "double", "boolean", "date", "timestamp", or "" for text.
	Cast string `json:"cast,omitempty"`
	// Scale is the frozen scaling of FuncZOrder, or nil until rows have been sampled.
	Scale *Scale `json:"scale,omitempty"`
}

// SourceIDs returns the ids of the columns that the field reads.
func (f Field) SourceIDs() []int {
	if f.Expression != nil {
		return f.Expression.SourceIDs
	}
	return []int{f.SourceID}
}

// Equal reports whether two fields have the same definition. Z-order scaling is not part of it.
func (f Field) Equal(other Field) bool {
	if f.Direction != other.Direction || f.NullOrder != other.NullOrder ||
		!slices.Equal(f.SourceIDs(), other.SourceIDs()) {
		return false
	}
	a, b := f.Expression, other.Expression
	if a == nil || b == nil {
		return a == b && f.Transform != nil && f.Transform.Equals(other.Transform)
	}
	return a.Function == b.Function && a.Part == b.Part && a.Cast == b.Cast && slices.Equal(a.Path, b.Path)
}

type fieldJSON struct {
	Transform  string      `json:"transform,omitempty"`
	SourceID   *int        `json:"source-id,omitempty"`
	Expression *Expression `json:"expression,omitempty"`
	Direction  Direction   `json:"direction"`
	NullOrder  NullOrder   `json:"null-order"`
}

// MarshalJSON writes Iceberg's sort field, or one with an "expression" key in place of the source and transform.
func (f Field) MarshalJSON() ([]byte, error) {
	out := fieldJSON{Expression: f.Expression, Direction: f.Direction, NullOrder: f.NullOrder}
	if f.Transform != nil {
		out.Transform, out.SourceID = f.Transform.String(), &f.SourceID
	}
	return json.Marshal(out)
}

// UnmarshalJSON is the inverse of MarshalJSON. It accepts an unknown transform, which Bind rejects.
func (f *Field) UnmarshalJSON(data []byte) error {
	var in fieldJSON
	if err := json.Unmarshal(data, &in); err != nil {
		return err
	}
	*f = Field{Expression: in.Expression, Direction: in.Direction, NullOrder: in.NullOrder}
	if in.Expression == nil {
		if in.SourceID == nil || in.Transform == "" {
			return fault.New(fault.Invalid, "a sort field needs a source-id and a transform")
		}
		transform, err := iceberg.ParseTransform(in.Transform)
		if err != nil {
			return fault.New(fault.Invalid, "sort field: %w", err)
		}
		f.SourceID, f.Transform = *in.SourceID, transform
	}
	return f.checkDirections()
}

func (f Field) checkDirections() error {
	if f.Direction != Ascending && f.Direction != Descending {
		return fault.New(fault.Invalid, "a sort field's direction is asc or desc, not %q", f.Direction)
	}
	if f.NullOrder != NullsFirst && f.NullOrder != NullsLast {
		return fault.New(fault.Invalid, "a sort field's null-order is nulls-first or nulls-last, not %q", f.NullOrder)
	}
	return nil
}
