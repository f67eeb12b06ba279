package servertest

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/restcatalog/restcatalog/server"
)

// Server is a running server and an HTTP client for it. Every response is validated against the OpenAPI document.
type Server struct {
	*server.Server
	// T receives the failures.
	T testing.TB
	// URL is the base URL of the listener.
	URL string
	// Token, if set, is sent as the bearer token.
	Token string

	// client is not shared with other servers, since closing a listener closes the default client's connections.
	client *http.Client
}

// New starts a server on an empty catalog. Background work is disabled unless configure enables it.
func New(t testing.TB, configure ...func(*server.Options)) *Server {
	t.Helper()
	options := Options(t)
	for _, change := range configure {
		change(&options)
	}
	return Start(t, options)
}

// NewWithNamespace starts a server like New, and creates the namespace "shop".
func NewWithNamespace(t testing.TB, configure ...func(*server.Options)) *Server {
	t.Helper()
	s := New(t, configure...)
	s.Do("POST", "/v1/namespaces", `{"namespace":["shop"]}`).RequireOK()
	return s
}

// Start starts a server with the given options, and stops it when the test ends. On Postgres, several servers can
// share the same options.
func Start(t testing.TB, options server.Options) *Server {
	t.Helper()
	instance := Open(t, options)
	listener := httptest.NewServer(instance.Handler)
	t.Cleanup(listener.Close)
	return &Server{Server: instance, T: t, URL: listener.URL, client: listener.Client()}
}

// Restart closes the server, and returns a new one with the same data and empty caches.
func (s *Server) Restart() *Server {
	s.Close()
	return Start(s.T, s.Options)
}

// RestartWithMaintenance restarts the server with background work enabled, and points tables at the new server.
func (s *Server) RestartWithMaintenance(tables ...*Table) *Server {
	s.Close()
	options := s.Options
	options.NoMaintenance, options.MaintenanceInterval = false, 50*time.Millisecond
	s = Start(s.T, options)
	for _, table := range tables {
		table.Server = s
	}
	return s
}

// RestartWithoutMaintenance restarts the server with background work disabled.
func (s *Server) RestartWithoutMaintenance() *Server {
	s.Close()
	options := s.Options
	options.NoMaintenance = true
	return Start(s.T, options)
}

// WithT returns a copy that reports failures to t, for use in a subtest.
func (s *Server) WithT(t testing.TB) *Server {
	clone := *s
	clone.T = t
	return &clone
}
