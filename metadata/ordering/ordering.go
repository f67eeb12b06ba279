// Package ordering reads and changes the sort orders in a table's metadata,
// standard ones and those with expressions alike. Nothing here performs I/O.
package ordering

import (
	"slices"
	"strconv"
	"strings"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/sortorder"
)

// BuildUpdates returns the updates that make order current, or none if it already is. If an equal order is in the history,
// its id is reused.
func BuildUpdates(table *tablemeta.Metadata, order *sortorder.Order) []tablemeta.Update {
	current, err := table.Order()
	isSameOrder := err == nil && current.SameOrder(order)
	if isSameOrder && (order.NeedsScale(0) || order.Fingerprint() == current.Fingerprint()) {
		return nil
	}
	standard := order.Standard().Fields
	// Setting the default order also clears the current order with expressions.
	updates := []tablemeta.Update{tablemeta.AddSortOrder(standard), tablemeta.SetDefaultSortOrder(tablemeta.LastAdded)}
	history, err := sortorder.History(table.Properties)
	if err != nil { // a registered table may have an invalid history property
		updates = append(updates, tablemeta.RemoveProperties(sortorder.HistoryProperty))
	}
	if properties := order.Record(history, table.SortOrderIDFor(standard)); len(properties) > 0 {
		updates = append(updates, tablemeta.SetProperties(properties))
	}
	return updates
}

// History returns every order that the table has had, by id, in its current column names.
func History(table *tablemeta.Metadata) ([]*sortorder.Order, error) {
	withExpressions, err := sortorder.History(table.Properties)
	if err != nil {
		return nil, err
	}
	var orders []*sortorder.Order
	for _, order := range slices.Concat(table.SortOrders(), withExpressions) {
		orders = append(orders, order.BindUnchecked(table.CurrentSchema()))
	}
	slices.SortStableFunc(orders, func(a, b *sortorder.Order) int { return a.ID() - b.ID() })
	return orders, nil
}

// Find returns the order with the given id, or the order that the given text describes.
func Find(table *tablemeta.Metadata, idOrText string) (*sortorder.Order, error) {
	history, err := History(table)
	if err != nil {
		return nil, err
	}
	if id, err := strconv.Atoi(strings.TrimSpace(idOrText)); err == nil {
		if i := slices.IndexFunc(history, func(order *sortorder.Order) bool { return order.ID() == id }); i >= 0 {
			return history[i], nil
		}
		if id == sortorder.UnsortedID {
			return sortorder.Unsorted(), nil
		}
		return nil, fault.New(fault.NotFound, "the table has no sort order with id %d", id)
	}
	order, err := sortorder.Parse(idOrText, table.CurrentSchema())
	if err != nil {
		return nil, err
	}
	return FindEquivalent(table, order), nil
}

// FindEquivalent returns the equal order in the table's history, which has an id and any z-order scaling, or else the order
// itself.
func FindEquivalent(table *tablemeta.Metadata, order *sortorder.Order) *sortorder.Order {
	history, _ := History(table) // an invalid history is treated as empty
	if i := slices.IndexFunc(history, order.SameOrder); i >= 0 {
		return history[i]
	}
	return order
}
