package sortorder

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// Order ids with a fixed meaning.
const (
	UnsortedID = 0 // reserved for the order with no fields
	InitialID  = 1 // a table's first sorted order
	// FirstExpressionID is the id of a table's first order with expressions. Engines assign standard order ids from 1
	// and do not see these orders, so the two ranges are far apart.
	FirstExpressionID = 1_000_001
)

// Unbound is an order that is not bound to a schema. Without expressions, its JSON is Iceberg's sort order.
type Unbound struct {
	ID     int     `json:"order-id"`
	Fields []Field `json:"fields"`
}

// MarshalJSON writes no fields as an empty list, since Iceberg's readers reject null.
func (u Unbound) MarshalJSON() ([]byte, error) {
	type plain Unbound
	if u.Fields == nil {
		u.Fields = []Field{}
	}
	return json.Marshal(plain(u))
}

// IsSorted reports whether the order has any field.
func (u Unbound) IsSorted() bool { return len(u.Fields) > 0 }

// SameOrder reports whether the two orders have equal fields, whatever their ids.
func (u Unbound) SameOrder(other Unbound) bool {
	return slices.EqualFunc(u.Fields, other.Fields, Field.Equal)
}

// HasExpressions reports whether any field is an Expression.
func (u Unbound) HasExpressions() bool { return u.standardLength() < len(u.Fields) }

func (u Unbound) standardLength() int {
	if i := slices.IndexFunc(u.Fields, func(f Field) bool { return f.Expression != nil }); i >= 0 {
		return i
	}
	return len(u.Fields)
}

// CheckCompatibility returns an error if the order cannot sort rows of schema: a source column is missing, is not a
// primitive, is inside a list or map, or has a type that its transform does not support.
func (u Unbound) CheckCompatibility(schema *iceberg.Schema) error {
	for _, field := range u.Fields {
		if err := field.check(schema); err != nil {
			return err
		}
	}
	return nil
}

// Bind checks the order against a schema.
func (u Unbound) Bind(schema *iceberg.Schema) (*Order, error) {
	if err := u.CheckCompatibility(schema); err != nil {
		return nil, err
	}
	if u.ID < 0 || u.IsSorted() != (u.ID != UnsortedID) {
		return nil, fault.New(fault.Invalid,
			"sort order id %d: 0 is reserved for the unsorted order, and other ids are positive", u.ID)
	}
	return u.BindUnchecked(schema), nil
}

// BindUnchecked binds a historical order, whose columns may have been dropped. The result can be printed and compared;
// evaluating it fails if CheckCompatibility does.
func (u Unbound) BindUnchecked(schema *iceberg.Schema) *Order {
	u.Fields = slices.Clone(u.Fields)
	order := &Order{unbound: u, schema: schema, standardID: u.ID, incompatible: u.CheckCompatibility(schema)}
	if u.HasExpressions() {
		order.standardID = min(u.standardLength(), InitialID)
	}
	return order
}

// Order is a sort order bound to a schema.
type Order struct {
	unbound      Unbound
	schema       *iceberg.Schema
	standardID   int
	incompatible error
}

// Unsorted returns the order with no fields, whose id is 0.
func Unsorted() *Order { return &Order{schema: iceberg.NewSchema(0)} }

// ID returns the order's id within its table.
func (o *Order) ID() int { return o.unbound.ID }

// Schema returns the schema that the order is bound to.
func (o *Order) Schema() *iceberg.Schema { return o.schema }

// Fields returns the keys, most significant first.
func (o *Order) Fields() []Field { return slices.Clone(o.unbound.Fields) }

// IsSorted reports whether the order has any field.
func (o *Order) IsSorted() bool { return o.unbound.IsSorted() }

// IsUnsorted is the opposite of IsSorted.
func (o *Order) IsUnsorted() bool { return !o.IsSorted() }

// Unbound returns the order without its schema.
func (o *Order) Unbound() Unbound { return Unbound{ID: o.ID(), Fields: o.Fields()} }

// SameOrder reports whether the two orders have equal fields, whatever their ids.
func (o *Order) SameOrder(other *Order) bool { return o.unbound.SameOrder(other.unbound) }

// Standard returns the longest prefix that Iceberg can express. Its ID, unless it is 0, is the sort_order_id of files
// sorted by o.
func (o *Order) Standard() Unbound {
	return Unbound{ID: o.standardID, Fields: o.Fields()[:o.unbound.standardLength()]}
}

// SourceIDs returns the id of each column that the order reads, once.
func (o *Order) SourceIDs() []int {
	var ids []int
	for _, field := range o.unbound.Fields {
		for _, id := range field.SourceIDs() {
			if !slices.Contains(ids, id) {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

// Fingerprint identifies the key encoding: keys with equal fingerprints are comparable. It depends on z-order scaling,
// but not on the order id or column names. It is "" for the unsorted order.
func (o *Order) Fingerprint() string {
	if o.IsUnsorted() {
		return ""
	}
	hash := sha256.New()
	encoder := json.NewEncoder(hash)
	_ = encoder.Encode(o.unbound.Fields) // cannot fail for these value types
	for _, id := range o.SourceIDs() {
		_ = encoder.Encode(getKeyClass(o.sourceType(id)))
	}
	return hex.EncodeToString(hash.Sum(nil)[:12])
}

// getKeyClass returns the same name for types with identical key encodings, so that files stay sorted after a type
// promotion.
func getKeyClass(typ iceberg.Type) string {
	switch typ := typ.(type) {
	case nil:
		return "missing"
	case iceberg.Int32Type:
		return iceberg.PrimitiveTypes.Int64.String()
	case iceberg.Float32Type:
		return iceberg.PrimitiveTypes.Float64.String()
	case iceberg.DecimalType:
		return iceberg.DecimalTypeOf(38, typ.Scale()).String()
	default:
		return typ.String()
	}
}

// sourceType returns nil for a dropped column.
func (o *Order) sourceType(id int) iceberg.Type {
	typ, _ := o.schema.FindTypeByID(id)
	return typ
}
