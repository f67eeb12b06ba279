package handlers

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/fault"
)

// anonymousCaller is the caller of a public route, and holds no grant.
var anonymousCaller = &auth.Caller{Name: "nobody"}

// grantChangingOperations remove or rename a resource, and so its grants.
var grantChangingOperations = map[string]bool{
	"drop_namespace": true, "drop_table": true, "drop_view": true, "rename_table": true, "rename_view": true,
	"unregister_table": true,
}

// authenticate returns the request with its caller in the context, or an error.
func (s *Server) authenticate(rt route, r *http.Request) (*http.Request, error) {
	caller := anonymousCaller
	if !rt.access.isPublic {
		var err error
		if caller, err = s.services.Accounts.Authenticate(r.Context(), r.Header.Get("Authorization")); err != nil {
			return nil, err
		}
	}
	if !s.services.Accounts.Enabled() {
		if err := s.rejectCrossSite(r); err != nil {
			return nil, err
		}
	}
	return r.WithContext(auth.WithCaller(r.Context(), caller)), nil
}

// rejectCrossSite protects a server without authentication from cross-origin requests and DNS rebinding.
func (s *Server) rejectCrossSite(r *http.Request) error {
	if !s.options.AllowAnonymous && !isLoopback((&url.URL{Host: r.Host}).Hostname()) {
		return fault.New(fault.Forbidden,
			"this server has no authentication, so it answers only to localhost, not to the host %q", r.Host)
	}
	if origin := r.Header.Get("Origin"); origin != "" {
		if originURL, err := url.Parse(origin); err != nil || originURL.Host != r.Host {
			return fault.New(fault.Forbidden,
				"this server has no authentication, so it refuses calls from the origin %q", origin)
		}
	}
	return nil
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || (err == nil && address.IsLoopback())
}
