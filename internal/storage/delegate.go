package storage

import (
	"context"
	"net/http"
)

// Scope is one client's permission on a location in an object store.
type Scope struct {
	// Location is a table's normalized location.
	Location string
	Write    bool
	// Anonymous is set if authentication is off, so the client may already change every table.
	Anonymous bool
}

// Delegation holds the access delegation modes that a client requested.
type Delegation struct {
	Credentials, Signing bool
}

// Access is the configuration with which a client accesses a scope.
type Access struct {
	// Config holds the FileIO properties that locate the store. None is secret.
	Config map[string]string
	// Credentials, if not nil, holds the FileIO properties of short-lived credentials for the scope alone.
	Credentials map[string]string
	// Signing is set if the client must have the server sign each request. With it,
	// any Credentials are read-only, for clients that cannot sign.
	Signing bool
}

// SignRequest is a request to S3 that a client wants signed.
type SignRequest struct {
	Method  string              `json:"method"`
	URI     string              `json:"uri"`
	Headers map[string][]string `json:"headers"`
	Body    string              `json:"body"`
}

// Signature is what a client adds to its request.
type Signature struct {
	URI     string      `json:"uri"`
	Headers http.Header `json:"headers"`
}

// Delegator gives clients access to an object store without exposing the server's keys.
type Delegator interface {
	// Access selects vended credentials or remote signing. Config is valid even when there is an error.
	Access(ctx context.Context, scope Scope, requested Delegation) (Access, error)
	// Sign refuses, with fault.Forbidden, a request that is outside every scope.
	Sign(ctx context.Context, scopes []Scope, request SignRequest) (Signature, error)
}

// Delegator returns the delegator for a location, if it is in an object store that has one.
func (w *Warehouse) Delegator(location string) (Delegator, bool) {
	delegator, ok := w.objects.(Delegator)
	if !ok || IsLocal(location) {
		return nil, false
	}
	// A table can outlive the --allow-location that permitted its location.
	normalized, err := Normalize(location)
	return delegator, err == nil && w.isAllowed(normalized)
}
