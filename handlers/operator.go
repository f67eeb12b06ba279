package handlers

import (
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/openapi"
)

// probeTimeout bounds how long a probe or a scrape waits for the database and the warehouse.
const probeTimeout = 2 * time.Second

func (s *Server) operatorRoutes() []route {
	return []route{
		{method: "GET", pattern: "/healthz", operation: "health", access: allowPublic, serve: serveLiveness},
		{method: "GET", pattern: "/readyz", operation: "readiness", access: allowPublic, serve: s.serveReadiness},
		{method: "GET", pattern: "/metrics", operation: "metrics", access: allowPublic, serve: s.serveMetrics},
		{method: "GET", pattern: "/openapi.json", operation: "openapi", access: allowPublic, serve: serveOpenAPI},
	}
}

func serveLiveness(w http.ResponseWriter, _ *http.Request) error {
	_, err := io.WriteString(w, "ok\n")
	return err
}

func (s *Server) serveReadiness(w http.ResponseWriter, r *http.Request) error {
	ctx, cancel := context.WithTimeout(r.Context(), probeTimeout)
	defer cancel()
	if err := s.services.Readiness.Check(ctx); err != nil {
		return err
	}
	return serveLiveness(w, r)
}

// serveMetrics needs no authentication and works while the database is unavailable. It includes per-table series only
// for a caller who can read all tables.
func (s *Server) serveMetrics(w http.ResponseWriter, r *http.Request) error {
	ctx, cancel := context.WithTimeout(r.Context(), probeTimeout)
	defer cancel()
	caller, err := s.services.Accounts.Authenticate(ctx, r.Header.Get("Authorization"))
	includeTables := err == nil && caller.Can(auth.Read, auth.Catalog())
	promhttp.HandlerFor(prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		families, err := s.services.Metrics.Gather()
		if !includeTables {
			families = slices.DeleteFunc(families, hasTableLabel)
		}
		return families, err
	}), promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
	return nil
}

func hasTableLabel(family *dto.MetricFamily) bool {
	return slices.ContainsFunc(family.GetMetric()[0].GetLabel(), func(label *dto.LabelPair) bool {
		return label.GetName() == "table"
	})
}

func serveOpenAPI(w http.ResponseWriter, _ *http.Request) error {
	document, err := openapi.Document()
	if err != nil {
		return err
	}
	return writeEncodedJSON(w, http.StatusOK, document)
}
