package handlers

import (
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"
)

// This file exposes internals to the tests in package handlers_test. They cannot be in this package, since they use
// servertest, which imports it.

const (
	SmallBodyBytes       = smallBodyBytes
	WriteChunkBytes      = maxWriteBytes
	StandardTablePattern = standardTable
)

var (
	ReadBody         = readBody
	WriteNoContent   = writeNoContent
	WriteEncodedJSON = writeEncodedJSON
)

// RouteKey identifies a route.
type RouteKey struct{ Method, Pattern string }

func (s *Server) ListRoutes() []RouteKey {
	keys := make([]RouteKey, len(s.routes))
	for i, r := range s.routes {
		keys[i] = RouteKey{r.method, r.pattern}
	}
	return keys
}

// TestRoute holds the fields of a route that tests set.
type TestRoute struct {
	Serve             func(http.ResponseWriter, *http.Request) error
	MaxBody           int64
	Heavy, Idempotent bool
}

// AddTestRoute adds a POST route outside the API, behind the usual middleware, and returns its path.
func (s *Server) AddTestRoute(r TestRoute) string {
	const path = "/console/test"
	s.router.Post(path, s.wrapRoute(route{
		operation: "test", access: authorizeInHandler,
		serve: r.Serve, maxBodyBytes: r.MaxBody, heavy: r.Heavy, idempotent: r.Idempotent,
	}))
	return path
}

func (s *Server) SetStallTimeout(timeout time.Duration)  { s.stallTimeout = timeout }
func (s *Server) SetBodyMemory(pool *semaphore.Weighted) { s.bodyMemory = pool }
func (s *Server) SetSpoolMaxBytes(maxBytes int64)        { s.spools.maxBytes = maxBytes }
func (s *Server) SetSpoolMinFreeBytes(minBytes int64)    { s.spools.minFreeBytes = minBytes }
func (s *Server) GetSpooledBytes() int64                 { return s.spools.usedBytes.Load() }
func (s *Server) CountHeavyRequests() int                { return s.heavySlots.getUsedCount() }
func (s *Server) CountUploads() int                      { return s.uploadSlots.getUsedCount() }

func (p *slotPool) getUsedCount() int {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.usedCount
}
