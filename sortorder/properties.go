package sortorder

import (
	"encoding/json"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// The table properties that hold orders with expressions.
const (
	// HistoryProperty lists every such order that the table has had.
	HistoryProperty = "restcatalog.sort.expression-orders"
	// CurrentProperty holds the ids of the current order and of the standard order that is its prefix.
	CurrentProperty = "restcatalog.sort.current"
)

type currentJSON struct {
	OrderID    int `json:"order-id"`
	StandardID int `json:"standard-order-id"`
}

func newPropertyError(name string, cause any) error {
	return fault.New(fault.Invalid,
		"the table property %s is not valid (%v); it is written by setting the table's sort order", name, cause)
}

// History returns the orders with expressions that a table has had, oldest first.
func History(properties map[string]string) ([]Unbound, error) {
	text, ok := properties[HistoryProperty]
	if !ok {
		return nil, nil
	}
	var orders []Unbound
	if err := json.Unmarshal([]byte(text), &orders); err != nil {
		return nil, newPropertyError(HistoryProperty, err)
	}
	lowest := FirstExpressionID
	for _, order := range orders {
		if order.ID < lowest || !order.HasExpressions() {
			return nil, newPropertyError(HistoryProperty,
				"each order needs an expression, and ids must increase from 1000001")
		}
		lowest = order.ID + 1
	}
	return orders, nil
}

// Effective returns a table's full order, given its current schema, default standard order and properties. An order
// with expressions is ignored once the standard order has changed.
func Effective(schema *iceberg.Schema, standard Unbound, properties map[string]string) (*Order, error) {
	history, err := History(properties)
	if err != nil {
		return nil, err
	}
	text, ok := properties[CurrentProperty]
	if !ok {
		return standard.Bind(schema)
	}
	var current currentJSON
	if err := json.Unmarshal([]byte(text), &current); err != nil {
		return nil, newPropertyError(CurrentProperty, err)
	}
	index := slices.IndexFunc(history, func(order Unbound) bool { return order.ID == current.OrderID })
	if index < 0 {
		return nil, newPropertyError(CurrentProperty, "its order-id is not in "+HistoryProperty)
	}
	full := history[index]
	if current.StandardID != standard.ID || !standard.SameOrder(Unbound{Fields: full.Fields[:full.standardLength()]}) {
		return standard.Bind(schema)
	}
	order, err := full.Bind(schema)
	if err != nil {
		return nil, err
	}
	order.standardID = standard.ID
	return order, nil
}

// Properties returns the properties to set on a new table whose standard order is o.Standard().
func (o *Order) Properties() map[string]string { return o.Record(nil, o.standardID) }

// Record returns the properties that make o current in a table with the given History, where
// its standard prefix has the id standardID. An equal order in the history gives o its id, and
// its scaling if o has none. The result is empty if o has no expressions.
func (o *Order) Record(history []Unbound, standardID int) map[string]string {
	if !o.unbound.HasExpressions() {
		return map[string]string{}
	}
	order := o.Unbound()
	history = slices.Clone(history)
	index := slices.IndexFunc(history, order.SameOrder)
	switch {
	case index < 0:
		order.ID = FirstExpressionID
		if len(history) > 0 {
			order.ID = history[len(history)-1].ID + 1
		}
		history = append(history, order)
	case o.NeedsScale(0):
		order = history[index]
	default:
		order.ID = history[index].ID
		history[index] = order
	}
	orders, _ := json.Marshal(history) // cannot fail for these value types
	current, _ := json.Marshal(currentJSON{order.ID, standardID})
	return map[string]string{HistoryProperty: string(orders), CurrentProperty: string(current)}
}
