package handlers

import (
	"context"
	"encoding/base64"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/idempotency"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata"
)

const standardNamespace = "/v1/namespaces/{namespace}"

func (s *Server) catalogRoutes() []route {
	config := route{
		method: "GET", pattern: "/v1/config", operation: "get_config", access: authorizeInHandler, serve: s.getConfig,
	}
	return slices.Concat([]route{config}, s.namespaceRoutes(), s.tableRoutes(), s.viewRoutes(), s.droppedRoutes())
}

func (s *Server) getConfig(w http.ResponseWriter, r *http.Request) error {
	configured, requested := s.services.WarehouseName, r.URL.Query().Get("warehouse")
	if configured != "" && requested != "" && requested != configured {
		return fault.New(fault.NoSuchWarehouse, "this server has no warehouse %q; it is named %q",
			requested, configured)
	}
	return writeJSON(w, http.StatusOK, map[string]any{
		"defaults": struct{}{}, "overrides": struct{}{}, "endpoints": s.listStandardEndpoints(),
		"idempotency-key-lifetime": "PT24H",
	})
}

// runIdempotent runs change with the statements that store the request's Idempotency-Key in the same transaction. The
// route's response must be empty, or be rebuilt by its replay handler.
func runIdempotent[T any](
	r *http.Request, status int, change func(context.Context, ...db.Statement) (T, error),
) (result T, err error) {
	statements, err := idempotency.Statements(r.Context(), status, nil)
	if err != nil {
		return result, err
	}
	return change(r.Context(), statements...)
}

// runIdempotentNoContent is runIdempotent for a change whose response is 204.
func runIdempotentNoContent(
	w http.ResponseWriter, r *http.Request, change func(context.Context, ...db.Statement) error,
) error {
	_, err := runIdempotent(r, http.StatusNoContent, func(ctx context.Context, extra ...db.Statement) (any, error) {
		return nil, change(ctx, extra...)
	})
	return writeNoContent(w, err)
}

const (
	defaultPageSize = 1000
	maxPageSize     = 10_000
)

// parsePage parses the pagination parameters. A request without pageToken is not paginated.
func parsePage(q *query) metadata.Page {
	size := q.Int("pageSize", defaultPageSize)
	after, err := base64.RawURLEncoding.DecodeString(q.Get("pageToken"))
	if size < 1 {
		q.fail("pageSize must be at least 1")
	}
	if err != nil || !utf8.Valid(after) || slices.Contains(after, 0) {
		q.fail("invalid pageToken %q", q.Get("pageToken"))
	}
	if !q.Has("pageToken") {
		return metadata.Page{}
	}
	return metadata.Page{After: string(after), Size: int(min(size, maxPageSize))}
}

// writePage sends one page of a listing. The last page's token is null: an empty one would make Java start again.
func writePage[T any](w http.ResponseWriter, key string, items []T, next string) error {
	var token *string
	if next != "" {
		token = new(base64.RawURLEncoding.EncodeToString([]byte(next)))
	}
	return writeJSON(w, http.StatusOK, map[string]any{key: append([]T{}, items...), "next-page-token": token})
}

// listVisiblePage returns the items of a page that are visible to the caller. A page token contains the last item's
// key, so it reads further pages until one has a visible item.
func listVisiblePage[T any](
	page metadata.Page, list func(metadata.Page) ([]T, string, error), key func(T) string, isVisible func(T) bool,
) (visible []T, next string, err error) {
	for {
		items, next, err := list(page)
		if err != nil {
			return nil, "", err
		}
		visible = slices.DeleteFunc(items, func(item T) bool { return !isVisible(item) })
		if next == "" {
			return visible, "", nil
		}
		if len(visible) > 0 {
			return visible, key(visible[len(visible)-1]), nil
		}
		page.After = next
	}
}

func (s *Server) listRelations(kind metadata.Kind) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		q, namespace, caller := parseQuery(r), parseNamespace(r), auth.FromContext(r.Context())
		page := parsePage(q)
		if q.Err() != nil {
			return q.Err()
		}
		canReadAll := caller.Can(auth.Read, auth.Namespace(namespace))
		names, next, err := listVisiblePage(page,
			func(page metadata.Page) ([]string, string, error) {
				return s.services.Tables.List(r.Context(), kind, namespace, page)
			},
			func(name string) string { return name },
			func(name string) bool {
				return canReadAll || caller.CanList(auth.Table(ident.Table{Namespace: namespace, Name: name}))
			})
		if err != nil {
			return err
		}
		identifiers := make([]ident.Table, len(names))
		for i, name := range names {
			identifiers[i] = ident.Table{Namespace: namespace, Name: name}
		}
		return writePage(w, "identifiers", identifiers, next)
	}
}

func (s *Server) relationExists(kind metadata.Kind) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		return writeNoContent(w, s.services.Tables.Exists(r.Context(), kind, parseTable(r)))
	}
}

func (s *Server) renameRelation(kind metadata.Kind) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		var request struct{ Source, Destination ident.Table }
		if err := readJSON(r, &request); err != nil {
			return err
		}
		if err := authorizeTable(r, auth.Admin, request.Source); err != nil {
			return err
		}
		if err := authorizeTable(r, auth.Write, request.Destination); err != nil {
			return err
		}
		return runIdempotentNoContent(w, r, func(ctx context.Context, extra ...db.Statement) error {
			return s.services.Tables.Rename(ctx, kind, request.Source, request.Destination, extra...)
		})
	}
}

// authorizeTable validates an identifier from a request body, and checks the caller's privilege on it.
func authorizeTable(r *http.Request, privilege auth.Privilege, id ident.Table) error {
	if err := id.Validate(); err != nil {
		return err
	}
	return auth.Require(r.Context(), privilege, auth.Table(id))
}
