package handlers

import (
	"net/http"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/fault"
)

// accessRule is the authorization rule of a route.
type accessRule struct {
	// isPublic routes need no authentication.
	isPublic bool
	// check rejects an authenticated caller who lacks the required grant.
	check func(r *http.Request) error
}

var (
	// allowPublic is for routes that reveal nothing of the catalog's contents.
	allowPublic = accessRule{isPublic: true}
	// authorizeInHandler is for routes whose resource is in the request body, and for listings. The handler calls
	// auth.Require, or filters with Caller.Sees.
	authorizeInHandler = accessRule{check: func(*http.Request) error { return nil }}
)

func requireOnCatalog(privilege auth.Privilege) accessRule {
	return accessRule{check: func(r *http.Request) error {
		return auth.Require(r.Context(), privilege, auth.Catalog())
	}}
}

// requireOnNamespace needs the privilege on the path's {namespace}.
func requireOnNamespace(privilege auth.Privilege) accessRule {
	return accessRule{check: func(r *http.Request) error {
		return auth.Require(r.Context(), privilege, auth.Namespace(parseNamespace(r)))
	}}
}

// requireVisibleNamespace needs a grant on, above or inside the path's {namespace}.
var requireVisibleNamespace = accessRule{check: func(r *http.Request) error {
	caller, resource := auth.FromContext(r.Context()), auth.Namespace(parseNamespace(r))
	if !caller.CanList(resource) {
		return fault.New(fault.Forbidden, "%s has no grant on or inside %s", caller.Name, resource)
	}
	return nil
}}

// requireOnTable needs the privilege on the path's {table} or {view}.
func requireOnTable(privilege auth.Privilege) accessRule {
	return accessRule{check: func(r *http.Request) error {
		return auth.Require(r.Context(), privilege, auth.Table(parseTable(r)))
	}}
}
