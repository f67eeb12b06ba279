// Package auth authorizes callers; package accounts authenticates them.
//
// A caller is a service account or the holder of an OIDC token. A grant gives
// an account or a group read, write or admin on the catalog, on a namespace
// and all below it, or on one table or view. Each privilege includes the ones
// before it. A context with no caller belongs to the server itself, which may
// do anything, so every request is given a caller before anything else.
package auth

import (
	"context"
	"fmt"
	"slices"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
)

// Privilege is a level of access.
type Privilege int

// The privileges, weakest first. Their numbers are stored.
const (
	Read  Privilege = iota + 1 // load, list, plan and read rows
	Write                      // create, commit, insert and maintain
	Admin                      // drop, rename, register and grant
)

var privilegeNames = []string{Read: "read", Write: "write", Admin: "admin"}

func (p Privilege) String() string { return privilegeNames[p] }

// MarshalText implements encoding.TextMarshaler.
func (p Privilege) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Privilege) UnmarshalText(text []byte) error {
	index := slices.Index(privilegeNames, string(text))
	if index < int(Read) {
		return fault.New(fault.Invalid, "unknown privilege %q: use read, write or admin", text)
	}
	*p = Privilege(index)
	return nil
}

// Resource is the catalog (the zero value), a namespace, or a table or view.
type Resource struct {
	Namespace ident.Namespace `json:"namespace,omitempty"`
	Table     string          `json:"table,omitempty"`
}

// Catalog returns the resource that covers all others.
func Catalog() Resource { return Resource{} }

// Namespace returns the resource for a namespace and all below it.
func Namespace(namespace ident.Namespace) Resource { return Resource{Namespace: namespace} }

// Table returns the resource for a table or a view. A join plan's table counts as its source.
func Table(id ident.Table) Resource {
	id, _, _ = id.JoinSource()
	return Resource{id.Namespace, id.Name}
}

func (r Resource) String() string {
	switch {
	case r.Table != "":
		return fmt.Sprintf("table %s.%s", r.Namespace, r.Table)
	case len(r.Namespace) > 0:
		return "namespace " + r.Namespace.String()
	}
	return "the catalog"
}

func (r Resource) covers(other Resource) bool {
	if r.Table != "" {
		return r.Table == other.Table && slices.Equal(r.Namespace, other.Namespace)
	}
	return r.Namespace.Contains(other.Namespace)
}

// Grant gives a subject, "account:NAME", "user:NAME" or "group:NAME", a privilege on a resource.
type Grant struct {
	Subject   string    `json:"subject"`
	Privilege Privilege `json:"privilege,omitempty"`
	Resource
}

// Caller is an authenticated subject with its own grants and those of its groups.
type Caller struct {
	Name   string   `json:"name"`
	Groups []string `json:"groups,omitempty"`
	Grants []Grant  `json:"grants"`
}

func newAdminCaller(name string) *Caller {
	return &Caller{Name: name, Grants: []Grant{{Subject: name, Privilege: Admin}}}
}

var (
	server = newAdminCaller("server")
	// Anonymous is every caller of a server that has no authentication.
	Anonymous = newAdminCaller("anonymous")
)

// Can reports whether the caller holds the privilege on the resource.
func (c *Caller) Can(privilege Privilege, resource Resource) bool {
	return slices.ContainsFunc(c.Grants, func(g Grant) bool {
		return g.Privilege >= privilege && g.covers(resource)
	})
}

// CanList reports whether a listing may show the resource: the caller can read it or something inside it.
func (c *Caller) CanList(resource Resource) bool {
	return slices.ContainsFunc(c.Grants, func(g Grant) bool {
		return g.covers(resource) || resource.covers(g.Resource)
	})
}

type callerKey struct{}

// WithCaller returns a context that acts as the caller.
func WithCaller(ctx context.Context, caller *Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// FromContext returns the context's caller.
func FromContext(ctx context.Context) *Caller {
	if caller, ok := ctx.Value(callerKey{}).(*Caller); ok {
		return caller
	}
	return server
}

// Require returns a fault.Forbidden unless the context's caller holds the privilege on the resource.
func Require(ctx context.Context, privilege Privilege, resource Resource) error {
	if caller := FromContext(ctx); !caller.Can(privilege, resource) {
		return fault.New(fault.Forbidden, "%s needs the %s privilege on %s", caller.Name, privilege, resource)
	}
	return nil
}
