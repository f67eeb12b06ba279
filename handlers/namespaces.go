package handlers

import (
	"context"
	"net/http"
	"net/url"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata"
)

func (s *Server) namespaceRoutes() []route {
	return []route{
		{
			method: "GET", pattern: "/v1/namespaces", operation: "list_namespaces",
			access: authorizeInHandler, serve: s.listNamespaces,
		},
		{
			method: "POST", pattern: "/v1/namespaces", operation: "create_namespace",
			access: authorizeInHandler, serve: s.createNamespace, idempotent: true, replay: replayCreateNamespace,
		},
		{
			method: "GET", pattern: standardNamespace, operation: "load_namespace",
			access: requireVisibleNamespace, serve: s.loadNamespace,
		},
		{
			method: "HEAD", pattern: standardNamespace, operation: "namespace_exists",
			access: requireVisibleNamespace, serve: s.namespaceExists,
		},
		{
			method: "DELETE", pattern: standardNamespace, operation: "drop_namespace",
			access: requireOnNamespace(auth.Admin), serve: s.dropNamespace, idempotent: true,
		},
		{
			method: "POST", pattern: standardNamespace + "/properties", operation: "update_namespace",
			access: requireOnNamespace(auth.Write), serve: s.updateNamespace, idempotent: true,
		},
	}
}

type namespaceBody struct {
	Namespace  ident.Namespace   `json:"namespace"`
	Properties map[string]string `json:"properties"`
}

func (s *Server) listNamespaces(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r)
	page := parsePage(q)
	if q.Err() != nil {
		return q.Err()
	}
	children, next, err := s.listVisibleNamespaces(r.Context(), q.Get("parent"), page)
	// PyIceberg and some Java versions escape the parent twice.
	if unescaped, escapeErr := url.PathUnescape(q.Get("parent")); escapeErr == nil && unescaped != q.Get("parent") &&
		(fault.Is(err, fault.NoSuchNamespace) || fault.Is(err, fault.Forbidden) || fault.Is(err, fault.Invalid)) {
		children, next, err = s.listVisibleNamespaces(r.Context(), unescaped, page)
	}
	if err != nil {
		return err
	}
	return writePage(w, "namespaces", children, next)
}

func (s *Server) listVisibleNamespaces(
	ctx context.Context, parentKey string, page metadata.Page,
) ([]ident.Namespace, string, error) {
	parent, caller := ident.ParseNamespace(parentKey), auth.FromContext(ctx)
	isVisible := func(namespace ident.Namespace) bool { return caller.CanList(auth.Namespace(namespace)) }
	if len(parent) > 0 {
		if err := parent.Validate(); err != nil {
			return nil, "", err
		}
		if !isVisible(parent) {
			return nil, "", auth.Require(ctx, auth.Read, auth.Namespace(parent))
		}
	}
	return listVisiblePage(page, func(page metadata.Page) ([]ident.Namespace, string, error) {
		return s.services.Tables.ListNamespaces(ctx, parent, page)
	}, ident.Namespace.Key, isVisible)
}

func (s *Server) createNamespace(w http.ResponseWriter, r *http.Request) error {
	body := namespaceBody{Properties: map[string]string{}}
	if err := readJSON(r, &body); err != nil {
		return err
	}
	if err := auth.Require(r.Context(), auth.Write, auth.Namespace(body.Namespace)); err != nil {
		return err
	}
	_, err := runIdempotent(r, http.StatusOK, func(ctx context.Context, extra ...db.Statement) (any, error) {
		return nil, s.services.Tables.CreateNamespace(ctx, body.Namespace, body.Properties, extra...)
	})
	return writeResult(w, body, err)
}

func replayCreateNamespace(w http.ResponseWriter, r *http.Request) error {
	body := namespaceBody{Properties: map[string]string{}}
	err := readJSON(r, &body)
	return writeResult(w, body, err)
}

func (s *Server) loadNamespace(w http.ResponseWriter, r *http.Request) error {
	properties, err := s.services.Tables.NamespaceProperties(r.Context(), parseNamespace(r))
	// A grant on one table makes its namespace visible, but not the namespace's properties.
	if !auth.FromContext(r.Context()).Can(auth.Read, auth.Namespace(parseNamespace(r))) {
		properties = map[string]string{}
	}
	return writeResult(w, namespaceBody{parseNamespace(r), properties}, err)
}

func (s *Server) namespaceExists(w http.ResponseWriter, r *http.Request) error {
	_, err := s.services.Tables.NamespaceProperties(r.Context(), parseNamespace(r))
	return writeNoContent(w, err)
}

func (s *Server) dropNamespace(w http.ResponseWriter, r *http.Request) error {
	return runIdempotentNoContent(w, r, func(ctx context.Context, extra ...db.Statement) error {
		return s.services.Tables.DropNamespace(ctx, parseNamespace(r), extra...)
	})
}

func (s *Server) updateNamespace(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		Updates  map[string]string
		Removals []string
	}
	if err := readJSON(r, &request); err != nil {
		return err
	}
	changes, err := s.services.Tables.UpdateNamespace(r.Context(), parseNamespace(r), request.Updates, request.Removals)
	return writeResult(w, changes, err)
}
