package handlers

import (
	"context"
	"net/http"
	"strings"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata/ordering"
	"github.com/restcatalog/restcatalog/sortorder"
)

func (s *Server) sortOrderRoutes() []route {
	read, write := requireOnTable(auth.Read), requireOnTable(auth.Write)
	return []route{
		{
			method: "GET", pattern: apiTable + "/sort-order", operation: "get_sort_order",
			access: read, serve: s.getSortOrder,
		},
		{
			method: "PUT", pattern: apiTable + "/sort-order", operation: "set_sort_order",
			access: write, serve: s.setSortOrder,
		},
		{
			method: "DELETE", pattern: apiTable + "/sort-order", operation: "reset_sort_order",
			access: write, serve: s.resetSortOrder,
		},
		{
			method: "GET", pattern: apiTable + "/sort-orders", operation: "list_sort_orders",
			access: read, serve: s.listSortOrders,
		},
		{
			method: "GET", pattern: apiTable + "/sort-orders/compare", operation: "compare_sort_orders",
			access: read, serve: s.compareSortOrders,
		},
		{
			method: "GET", pattern: "/api/v1/sort-orders", operation: "list_all_sort_orders",
			access: authorizeInHandler, serve: s.listAllSortOrders,
		},
	}
}

type sortFieldResponse struct {
	Index      int                 `json:"index"`
	Expression string              `json:"expression"`
	Direction  sortorder.Direction `json:"direction"`
	NullOrder  sortorder.NullOrder `json:"null-order"`
}

type sortOrderResponse struct {
	ID     int                 `json:"order-id"`
	Text   string              `json:"order"`
	Fields []sortFieldResponse `json:"fields"`
}

type sortHistoryResponse struct {
	Table     ident.Table         `json:"table"`
	DefaultID int                 `json:"default-order-id"`
	Orders    []sortOrderResponse `json:"orders"`
	// Error is set in a list of many tables if this table's orders cannot be loaded.
	Error string `json:"error,omitempty"`
}

func describeOrder(order *sortorder.Order) sortOrderResponse {
	described := sortOrderResponse{ID: order.ID(), Text: order.String(), Fields: []sortFieldResponse{}}
	for i, field := range order.Fields() {
		described.Fields = append(described.Fields,
			sortFieldResponse{i, field.Text(order.Schema()), field.Direction, field.NullOrder})
	}
	return described
}

func writeSortOrder(w http.ResponseWriter, order *sortorder.Order, err error) error {
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, describeOrder(order))
}

func (s *Server) getSortOrder(w http.ResponseWriter, r *http.Request) error {
	table, err := s.services.Tables.LoadTable(r.Context(), parseTable(r))
	if err != nil {
		return err
	}
	order, err := table.Order()
	return writeSortOrder(w, order, err)
}

func (s *Server) setSortOrder(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Order string `json:"order"`
	}
	if err := readStrictJSON(r, &body); err != nil {
		return err
	}
	if strings.TrimSpace(body.Order) == "" {
		return fault.New(fault.Invalid,
			`send an order, such as {"order": "id, ts DESC"}; DELETE makes the table unsorted`)
	}
	order, err := s.services.Writer.SetSortOrder(r.Context(), parseTable(r), body.Order)
	return writeSortOrder(w, order, err)
}

func (s *Server) resetSortOrder(w http.ResponseWriter, r *http.Request) error {
	order, err := s.services.Writer.SetSortOrder(r.Context(), parseTable(r), "")
	return writeSortOrder(w, order, err)
}

func (s *Server) loadSortHistory(ctx context.Context, id ident.Table) (sortHistoryResponse, error) {
	history := sortHistoryResponse{Table: id, Orders: []sortOrderResponse{}}
	table, err := s.services.Tables.LoadTable(ctx, id)
	if err != nil {
		return history, err
	}
	// A registered table may have an order that cannot be evaluated, and it should still be listed.
	history.DefaultID = table.DefaultSortOrderID
	if current, err := table.Order(); err == nil {
		history.DefaultID = current.ID()
	}
	orders, err := ordering.History(table.Metadata)
	for _, order := range orders {
		history.Orders = append(history.Orders, describeOrder(order))
	}
	return history, err
}

func (s *Server) listSortOrders(w http.ResponseWriter, r *http.Request) error {
	history, err := s.loadSortHistory(r.Context(), parseTable(r))
	return writeResult(w, history, err)
}

func (s *Server) listAllSortOrders(w http.ResponseWriter, r *http.Request) error {
	ctx, q := r.Context(), parseQuery(r, "namespace")
	if err := q.Err(); err != nil {
		return err
	}
	namespace := ident.ParseNamespace(q.Get("namespace"))
	if len(namespace) > 0 && auth.FromContext(ctx).CanList(auth.Namespace(namespace)) {
		if _, err := s.services.Tables.NamespaceProperties(ctx, namespace); err != nil {
			return err
		}
	}
	tables := []sortHistoryResponse{}
	for entry, err := range s.services.Tables.AllTables(ctx, namespace) {
		if err != nil {
			return err
		}
		if !auth.FromContext(ctx).Can(auth.Read, auth.Table(entry.Ident)) {
			continue
		}
		history, err := s.loadSortHistory(ctx, entry.Ident)
		switch kind := fault.KindOf(err); {
		case kind == fault.NoSuchTable:
			continue
		case err != nil && (kind == fault.Internal || kind == fault.Unavailable):
			return err
		case err != nil:
			history.Error = err.Error()
		}
		tables = append(tables, history)
	}
	return writeJSON(w, http.StatusOK, map[string]any{"tables": tables})
}

func (s *Server) compareSortOrders(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r, "a", "b")
	if !q.Has("a") || !q.Has("b") {
		q.fail("give two orders, a and b, each as its id or its text")
	}
	if err := q.Err(); err != nil {
		return err
	}
	table, err := s.services.Tables.LoadTable(r.Context(), parseTable(r))
	if err != nil {
		return err
	}
	a, err := ordering.Find(table.Metadata, q.Get("a"))
	if err != nil {
		return err
	}
	b, err := ordering.Find(table.Metadata, q.Get("b"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, map[string]bool{"satisfies": a.Satisfies(b), "same-order": a.SameOrder(b)})
}
