package handlers

import (
	"context"
	"net/http"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/viewmeta"
)

const standardView = standardNamespace + "/views/{view}"

func (s *Server) viewRoutes() []route {
	return []route{
		{
			method: "GET", pattern: standardNamespace + "/views", operation: "list_views",
			access: requireVisibleNamespace, serve: s.listRelations(metadata.KindView),
		},
		{
			method: "POST", pattern: standardNamespace + "/views", operation: "create_view",
			access: authorizeInHandler, serve: s.createView, idempotent: true, replay: s.replayCreateView,
		},
		{
			method: "POST", pattern: standardNamespace + "/register-view", operation: "register_view",
			access: requireOnNamespace(auth.Admin), serve: s.registerView, idempotent: true,
		},
		{
			method: "GET", pattern: standardView, operation: "load_view",
			access: requireOnTable(auth.Read), serve: s.loadView,
		},
		{
			method: "HEAD", pattern: standardView, operation: "view_exists",
			access: requireOnTable(auth.Read), serve: s.relationExists(metadata.KindView),
		},
		{
			method: "POST", pattern: standardView, operation: "commit_view",
			access: requireOnTable(auth.Write), serve: s.commitView, idempotent: true, replay: s.loadView,
		},
		{
			method: "DELETE", pattern: standardView, operation: "drop_view",
			access: requireOnTable(auth.Admin), serve: s.dropView, idempotent: true,
		},
		{
			method: "POST", pattern: "/v1/views/rename", operation: "rename_view",
			access: authorizeInHandler, serve: s.renameRelation(metadata.KindView), idempotent: true,
		},
	}
}

func writeView(w http.ResponseWriter, view *metadata.View, err error) error {
	if err != nil {
		return err
	}
	return writeEncodedJSON(w, http.StatusOK,
		buildMetadataResponse(view.MetadataLocation, view.JSON, []byte(`,"config":{}`))...)
}

func (s *Server) createView(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		Name string
		viewmeta.Definition
	}
	if err := readJSON(r, &request); err != nil {
		return err
	}
	id := ident.Table{Namespace: parseNamespace(r), Name: request.Name}
	if err := authorizeTable(r, auth.Write, id); err != nil {
		return err
	}
	view, err := s.services.Tables.CreateView(r.Context(), id, request.Definition)
	if fault.Is(err, fault.Invalid) {
		// Java builds the first version without checking it, and expects the server to reject an invalid one with this
		// error type.
		return writeErrorResponse(w,
			errorResponse{Code: http.StatusBadRequest, Type: "IllegalArgumentException", Message: err.Error()})
	}
	return writeView(w, view, err)
}

// replayCreateView responds to a retry with the view's current version, if the caller may still read it.
func (s *Server) replayCreateView(w http.ResponseWriter, r *http.Request) error {
	var request struct{ Name string }
	if err := readJSON(r, &request); err != nil {
		return err
	}
	id := ident.Table{Namespace: parseNamespace(r), Name: request.Name}
	if err := authorizeTable(r, auth.Read, id); err != nil {
		return err
	}
	view, err := s.services.Tables.LoadView(r.Context(), id)
	return writeView(w, view, err)
}

func (s *Server) registerView(w http.ResponseWriter, r *http.Request) error {
	var request registerRequest
	if err := readJSON(r, &request); err != nil {
		return err
	}
	view, err := s.services.Tables.RegisterView(r.Context(),
		ident.Table{Namespace: parseNamespace(r), Name: request.Name}, request.MetadataLocation)
	return writeView(w, view, err)
}

func (s *Server) loadView(w http.ResponseWriter, r *http.Request) error {
	view, err := s.services.Tables.LoadView(r.Context(), parseTable(r))
	return writeView(w, view, err)
}

func (s *Server) commitView(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		Requirements []viewmeta.Requirement
		Updates      []viewmeta.Update
	}
	if err := readJSON(r, &request); err != nil {
		return err
	}
	view, err := runIdempotent(r, http.StatusOK,
		func(ctx context.Context, extra ...db.Statement) (*metadata.View, error) {
			return s.services.Tables.CommitView(ctx, parseTable(r), request.Requirements, request.Updates, extra...)
		})
	return writeView(w, view, err)
}

func (s *Server) dropView(w http.ResponseWriter, r *http.Request) error {
	return runIdempotentNoContent(w, r, func(ctx context.Context, extra ...db.Statement) error {
		return s.services.Tables.DropView(ctx, parseTable(r), extra...)
	})
}
