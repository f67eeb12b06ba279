package handlers

import (
	"cmp"
	"net/http"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata"
)

func (s *Server) droppedRoutes() []route {
	return []route{
		{
			method: "GET", pattern: "/api/v1/dropped-tables", operation: "list_dropped_tables",
			access: authorizeInHandler, serve: s.listDropped,
		},
		{
			method: "POST", pattern: "/api/v1/dropped-tables/{id}/restore", operation: "restore_table",
			access: authorizeInHandler, serve: s.restoreTable, idempotent: true, replay: s.replayRestore,
		},
	}
}

func (s *Server) listDropped(w http.ResponseWriter, r *http.Request) error {
	q, caller := parseQuery(r, "namespace", "pageToken", "pageSize"), auth.FromContext(r.Context())
	page, namespace := parsePage(q), ident.ParseNamespace(q.Get("namespace"))
	if q.Err() != nil {
		return q.Err()
	}
	dropped, next, err := listVisiblePage(page,
		func(page metadata.Page) ([]metadata.DroppedTable, string, error) {
			return s.services.Tables.ListDropped(r.Context(), page)
		},
		func(d metadata.DroppedTable) string { return d.UUID },
		func(d metadata.DroppedTable) bool {
			return namespace.Contains(d.Ident.Namespace) && caller.Can(auth.Read, auth.Namespace(d.Ident.Namespace))
		})
	if err != nil {
		return err
	}
	return writePage(w, "tables", dropped, next)
}

func (s *Server) restoreTable(w http.ResponseWriter, r *http.Request) error {
	dropped, err := s.services.Tables.FindDropped(r.Context(), getPathParam(r, "id"))
	if err != nil {
		return err
	}
	// The table's grants were deleted with it, and any grant on its name now applies to another table.
	if !auth.FromContext(r.Context()).Can(auth.Admin, auth.Namespace(dropped.Ident.Namespace)) {
		return fault.New(fault.Forbidden,
			"restoring a table needs the admin privilege on the namespace that it was dropped from")
	}
	id := dropped.Ident
	if r.ContentLength != 0 {
		var request ident.Table
		if err := readStrictJSON(r, &request); err != nil {
			return err
		}
		id.Name = cmp.Or(request.Name, id.Name)
		if request.Namespace != nil {
			id.Namespace = request.Namespace
		}
	}
	if err := authorizeTable(r, auth.Write, id); err != nil {
		return err
	}
	table, err := s.services.Tables.Restore(r.Context(), dropped, id)
	if err != nil {
		return err
	}
	return writeRestored(w, table)
}

// replayRestore responds to a retry with the table's current version, if the caller may still read it.
func (s *Server) replayRestore(w http.ResponseWriter, r *http.Request) error {
	table, err := s.services.Tables.LoadTableByUUID(r.Context(), getPathParam(r, "id"))
	if err != nil {
		return err
	}
	if !auth.FromContext(r.Context()).Can(auth.Read, auth.Table(table.Ident)) {
		return fault.New(fault.Forbidden, "the table was restored, and you may no longer read it")
	}
	return writeRestored(w, table)
}

func writeRestored(w http.ResponseWriter, table *metadata.Table) error {
	return writeJSON(w, http.StatusOK, map[string]any{
		"identifier": table.Ident, "table-uuid": table.UUID, "metadata-location": table.MetadataLocation,
	})
}
