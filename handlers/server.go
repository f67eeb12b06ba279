// Package handlers is the HTTP layer of the catalog: the standard Iceberg REST
// protocol under /v1, our own API under /api/v1, and the operator's endpoints.
//
// A handler decodes the request, authorizes it, calls a service and encodes the result. It contains no table logic, and
// does not access the database or queue jobs. Every route declares its access rule, and returns errors instead of
// writing them, so that one function maps them to statuses.
package handlers

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"

	"github.com/restcatalog/restcatalog/internal/accounts"
	"github.com/restcatalog/restcatalog/internal/audit"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/idempotency"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/readiness"
	"github.com/restcatalog/restcatalog/joinplan"
	"github.com/restcatalog/restcatalog/maintenance"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/delegation"
	"github.com/restcatalog/restcatalog/pruning/restplan"
	"github.com/restcatalog/restcatalog/reader"
	"github.com/restcatalog/restcatalog/writer"
	"github.com/restcatalog/restcatalog/writer/decode"
)

// Prefixes of the routes on one table.
const (
	standardTable = "/v1/namespaces/{namespace}/tables/{table}"
	apiTable      = "/api/v1/namespaces/{namespace}/tables/{table}"
)

// Options are the HTTP settings, tagged as the flags of the serve command.
type Options struct {
	AllowAnonymous   bool `help:"Serve with no authentication on an address other than loopback."`
	WorkerOnly       bool `help:"Only do background work, and serve only /healthz, /readyz and /metrics."`
	MaxHeavyRequests int  `help:"Large uploads, and reads, small inserts and join plans, in progress at once. More get 429, unless their table has few." default:"256"`
}

// Services are what the handlers call.
type Services struct {
	Accounts    *accounts.Directory
	Tables      *metadata.Catalog
	Delegation  *delegation.Service
	Plans       *restplan.Service
	Reader      *reader.Reader
	Writer      *writer.Writer
	Joins       *joinplan.Service
	Maintenance *maintenance.Service
	JobService  jobs.Service
	Audit       audit.Service
	Idempotency idempotency.Store
	Readiness   *readiness.Checker
	Metrics     *prometheus.Registry
	Memory      *memory.Budget
	Uploads     decode.Spool
	// SpillDir holds the request bodies and responses that do not fit in memory.
	SpillDir string
	// WarehouseName, unless empty, is the only warehouse name that clients may request.
	WarehouseName string
}

// handler serves one request. It writes nothing if it returns an error, unless the response is a stream.
type handler func(w http.ResponseWriter, r *http.Request) error

// route is one operation of the API.
type route struct {
	method, pattern string
	// operation labels the route's metrics and logs.
	operation string
	// access is checked before serve runs. A route without it causes a panic at startup.
	access accessRule
	serve  handler
	// maxBodyBytes replaces defaultMaxBodyBytes.
	maxBodyBytes int64
	// heavy routes stream or hold rows, so their concurrency is limited.
	heavy bool
	// idempotent routes honour the Idempotency-Key header.
	idempotent bool
	// replay responds to the retry of a successful request whose response is too large or too sensitive to store. It
	// can read the body again.
	replay handler
}

// Server is the http.Handler of one catalog.
type Server struct {
	services Services
	options  Options
	routes   []route
	router   chi.Router
	metrics  requestMetrics
	// Uploads larger than smallBodyBytes have a separate pool, since they hold a slot for the whole transfer.
	heavySlots, uploadSlots *slotPool
	spools                  *spoolSpace
	// bodyMemory bounds the bytes of the large bodies that are held in memory.
	bodyMemory *semaphore.Weighted
	// stallTimeout is the idle timeout for reads and writes. A transfer that makes progress has no deadline.
	stallTimeout time.Duration
}

// New returns the handler for a catalog, and registers its metrics with the catalog's registry.
func New(services Services, options Options) *Server {
	s := &Server{
		services:    services,
		options:     options,
		router:      chi.NewRouter(),
		metrics:     newRequestMetrics(services.Metrics),
		heavySlots:  newSlotPool(options.MaxHeavyRequests, "reads, small inserts and join plans"),
		uploadSlots: newSlotPool(options.MaxHeavyRequests, "large uploads"),
		spools:      newSpoolSpace(services.SpillDir),
		bodyMemory:  semaphore.NewWeighted(max(services.Memory.Limit()/bodyMemoryDivisor, maxJoinBodyBytes)),

		stallTimeout: time.Minute,
	}
	s.routes = slices.Concat(
		s.catalogRoutes(), s.planRoutes(), s.credentialRoutes(), s.authRoutes(),
		s.ingestRoutes(), s.inlinedRowRoutes(), s.readRoutes(), s.sortOrderRoutes(), s.joinRoutes(),
		s.maintenanceRoutes(), s.jobRoutes(), s.operatorRoutes(), s.consoleRoutes(),
	)
	if options.WorkerOnly {
		s.routes = s.operatorRoutes()
	}
	for _, rt := range s.routes {
		s.router.Method(rt.method, rt.pattern, s.wrapRoute(rt))
	}
	s.router.NotFound(s.wrapRoute(route{operation: "unknown", access: allowPublic, serve: serveNotFound}))
	s.router.MethodNotAllowed(s.wrapRoute(route{
		operation: "unknown", access: allowPublic, serve: s.serveMethodNotAllowed,
	}))
	return s
}

// ServeHTTP routes on the path as sent, since a name may hold an escaped slash.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	routing := chi.NewRouteContext()
	routing.RoutePath = r.URL.EscapedPath()
	s.router.ServeHTTP(w, withValue(r, chi.RouteCtxKey, routing))
}

// listStandardEndpoints lists the routes under /v1 as /v1/config advertises them.
func (s *Server) listStandardEndpoints() []string {
	var endpoints []string
	for _, rt := range s.routes {
		rest, standard := strings.CutPrefix(rt.pattern, "/v1/")
		if standard && rest != "config" && rest != "oauth/tokens" {
			endpoints = append(endpoints, rt.method+" /v1/{prefix}/"+rest)
		}
	}
	return endpoints
}

func serveNotFound(_ http.ResponseWriter, r *http.Request) error {
	return fault.New(fault.NotFound, "no route for %s %s; /openapi.json lists them all", r.Method, r.URL.EscapedPath())
}

func (s *Server) serveMethodNotAllowed(w http.ResponseWriter, r *http.Request) error {
	var allowed []string
	for _, method := range []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"} {
		if s.router.Match(chi.NewRouteContext(), method, r.URL.EscapedPath()) {
			allowed = append(allowed, method)
		}
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	return writeErrorResponse(w, errorResponse{
		Code:    http.StatusMethodNotAllowed,
		Type:    "UnsupportedOperationException",
		Message: r.Method + " is not allowed here; use " + strings.Join(allowed, " or "),
	})
}
