package main

import (
	"log/slog"
	"net"
	"net/http"
	_ "net/http/pprof" // adds its routes to the default mux, which only serveProfiles exposes
)

// serveProfiles has no authentication, and profiles show the command line, so address must be a loopback one.
func serveProfiles(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	go func() { slog.Warn("the profile server stopped", "error", http.Serve(listener, nil)) }()
	return nil
}
