package handlers

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/restcatalog/restcatalog/internal/fault"
)

const (
	// defaultMaxBodyBytes is far above the largest commit that engines send.
	defaultMaxBodyBytes = 32 << 20
	// Bodies above smallBodyBytes share 1/bodyMemoryDivisor of the memory limit, since decoding multiplies their size.
	smallBodyBytes    = 256 << 10
	bodyMemoryDivisor = 16
)

type requestMetrics struct {
	requests *prometheus.CounterVec
	duration *prometheus.HistogramVec
}

func newRequestMetrics(registry prometheus.Registerer) requestMetrics {
	factory := promauto.With(registry)
	return requestMetrics{
		requests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "restcatalog_http_requests_total",
			Help: "Requests by operation and status.",
		}, []string{"operation", "status"}),
		duration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "restcatalog_http_request_duration_seconds",
			Help:    "Time to serve a request, by operation.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 4, 11),
		}, []string{"operation"}),
	}
}

// wrapRoute adds the middleware that every route needs: request ID, authorization, limits, error mapping and metrics.
func (s *Server) wrapRoute(rt route) http.HandlerFunc {
	if !rt.access.isPublic && rt.access.check == nil {
		panic("route " + rt.operation + " has no access rule")
	}
	seconds := s.metrics.duration.WithLabelValues(rt.operation)
	return func(base http.ResponseWriter, r *http.Request) {
		started := time.Now()
		id := newRequestID(r)
		r = withValue(r, requestIDKey{}, id)
		w := &responseWriter{
			ResponseWriter: base, controller: http.NewResponseController(base), stallTimeout: s.stallTimeout,
		}
		w.Header()["X-Request-Id"] = []string{id}
		w.Header()["X-Content-Type-Options"] = []string{"nosniff"}

		if r.ContentLength != 0 {
			// Before it responds, net/http drains the unread part of the body.
			_ = w.controller.SetReadDeadline(started.Add(s.stallTimeout)) // fails only if the read will too
		}

		spooled := &spoolingWriter{ResponseWriter: w, space: s.spools, directBytes: directBytes}
		if rt.heavy {
			spooled.directBytes = heavyDirectBytes
		}
		err := s.authorizeAndServe(rt, w, spooled, r)
		err = cmp.Or(err, spooled.finish())
		isTruncated := err != nil && w.status != 0
		status := cmp.Or(w.status, http.StatusOK)
		if err != nil {
			response := buildErrorResponse(r.Context(), err)
			status = response.Code
			if w.hasWriteFailed {
				status = statusClientClosed
			}
			if !isTruncated {
				_ = writeErrorResponse(w, response) // fails only if the client has disconnected
			}
		}
		w.renewWriteDeadline() // for the data that net/http has buffered
		elapsed := time.Since(started)
		seconds.Observe(elapsed.Seconds())
		s.metrics.requests.WithLabelValues(rt.operation, strconv.Itoa(status)).Inc()
		logRequest(r.Context(), rt.operation, status, elapsed, err)
		if isTruncated {
			_ = w.controller.Flush() // the end of the body contains the error message
			// Dropping the connection is the only way to signal that a stream is incomplete.
			panic(http.ErrAbortHandler)
		}
	}
}

func (s *Server) authorizeAndServe(
	rt route, connection *responseWriter, w http.ResponseWriter, r *http.Request,
) (err error) {
	defer fault.Recover(&err, fault.Internal, rt.operation)
	if r, err = s.authenticate(rt, r); err != nil {
		return err
	}
	if err := checkURL(r); err != nil {
		return err
	}
	if !rt.access.isPublic {
		if err := rt.access.check(r); err != nil {
			return err
		}
	}
	if err := connection.limitBody(r, cmp.Or(rt.maxBodyBytes, defaultMaxBodyBytes)); err != nil {
		return err
	}
	if r.ContentLength < 0 || r.ContentLength > smallBodyBytes {
		reservation := &bodyReservation{pool: s.bodyMemory, spillDir: s.services.SpillDir}
		defer reservation.release()
		r = withValue(r, bodyReservationKey{}, reservation)
	}
	if rt.heavy {
		release, err := s.heavySlots.acquire(parseTable(r).Key())
		if err != nil {
			return err
		}
		defer release()
	}
	if grantChangingOperations[rt.operation] {
		defer s.services.Accounts.InvalidateCallers()
	}
	if key := r.Header.Get("Idempotency-Key"); rt.idempotent && key != "" {
		return s.serveIdempotent(rt, key, w, r)
	}
	return rt.serve(w, r)
}

// logRequest omits the URL, whose filters hold users' values.
func logRequest(ctx context.Context, operation string, status int, elapsed time.Duration, err error) {
	level := slog.LevelDebug
	if status >= http.StatusInternalServerError {
		level = slog.LevelError
	}
	if slog.Default().Enabled(ctx, level) {
		slog.Log(ctx, level, "request", "operation", operation, "status", status, "elapsed", elapsed, "error", err)
	}
}
