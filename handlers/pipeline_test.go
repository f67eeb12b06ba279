package handlers_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/handlers"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/idempotency"
	"github.com/restcatalog/restcatalog/server"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func drainBody(w http.ResponseWriter, r *http.Request) error {
	_, err := handlers.ReadBody(r)
	return handlers.WriteNoContent(w, err)
}

func TestInvalidURLsReturnIcebergErrors(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	s.Do("GET", "/v2/config", nil).RequireError(404, "/openapi.json")
	s.Do("DELETE", "/healthz", nil).RequireError(405, "use GET")
	for query, cause := range map[string]string{
		"after=1;limit=2": "percent-encode", "after=%zz": "percent-encode", "after=1&after=2": "more than once",
		"after=%00": "UTF-8", "afer=1": `"afer"`, "after=x": "whole number",
	} {
		s.Do("GET", "/api/v1/events?"+query, nil).RequireError(400, cause)
	}
	s.Do("POST", "/api/v1/accounts/a%00/revoke", nil).RequireError(400, "0x00")
}

func TestInternalErrorDetailsAreOmittedFromResponse(t *testing.T) {
	t.Parallel()
	for _, serve := range []func(http.ResponseWriter, *http.Request) error{
		func(http.ResponseWriter, *http.Request) error { return errors.New("password=hunter2") },
		func(http.ResponseWriter, *http.Request) error { panic("password=hunter2") },
	} {
		s := servertest.New(t)
		response := s.Do("POST", s.Handler.AddTestRoute(handlers.TestRoute{Serve: serve}), nil, "X-Request-Id",
			"trace-7")
		response.RequireError(500, "trace-7")
		require.NotContains(t, response.String(), "hunter2")
	}
}

func TestErrorDuringStreamingAbortsConnection(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	path := s.Handler.AddTestRoute(handlers.TestRoute{Serve: func(w http.ResponseWriter, _ *http.Request) error {
		_, err := w.Write(make([]byte, 1<<16))
		return errors.Join(err, fault.New(fault.Corrupt, "damaged file"))
	}})
	require.ErrorIs(t, s.Do("POST", path, nil).Err, io.ErrUnexpectedEOF)
}

func TestOversizedBodiesAreRejected(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	path := s.Handler.AddTestRoute(handlers.TestRoute{MaxBody: 1024, Serve: drainBody})
	s.Do("POST", path, strings.Repeat("x", 1024)).RequireStatus(204)
	s.Do("POST", path, strings.Repeat("x", 1025)).RequireError(413, "1.0 KiB")
	s.Do("POST", path, io.MultiReader(strings.NewReader(strings.Repeat("x", 1025)))).RequireError(413, "1.0 KiB")
}

func TestStalledUploadTimesOut(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	s.Handler.SetStallTimeout(50 * time.Millisecond)
	failed := make(chan error, 1)
	path := s.Handler.AddTestRoute(handlers.TestRoute{Serve: func(w http.ResponseWriter, r *http.Request) error {
		err := drainBody(w, r)
		failed <- err
		return err
	}})
	sendRaw(s, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10\r\n\r\nabc", path)
	require.ErrorContains(t, <-failed, "incomplete request body")
}

func TestOverloadReturns429OnlyForHeavyRequests(t *testing.T) {
	t.Parallel()
	s := servertest.New(t, func(options *server.Options) { options.HTTP.MaxHeavyRequests = 64 })
	entered, release := make(chan struct{}), make(chan struct{})
	path := s.Handler.AddTestRoute(handlers.TestRoute{Heavy: true,
		Serve: func(w http.ResponseWriter, _ *http.Request) error {
			entered <- struct{}{}
			<-release
			return handlers.WriteNoContent(w, nil)
		}})
	var running sync.WaitGroup
	defer running.Wait()
	defer close(release)
	for range s.Options.HTTP.MaxHeavyRequests {
		running.Go(func() { assert.Equal(t, 204, s.Do("POST", path, nil).Status) })
		<-entered
	}
	response := s.Do("POST", path, nil)
	response.RequireError(429, "--max-heavy-requests")
	require.NotEmpty(t, response.Header.Get("Retry-After"))
	s.Do("GET", "/readyz", nil).RequireOK()
}

func TestConcurrentRequestsWithSameIdempotencyKeyApplyOncePerCaller(t *testing.T) {
	t.Parallel()
	admin := servertest.New(t).EnableAuth()
	var applied, attempts atomic.Int64
	path := admin.Handler.AddTestRoute(handlers.TestRoute{Idempotent: true,
		Serve: func(w http.ResponseWriter, r *http.Request) error {
			body := fmt.Appendf(nil, `{"attempt": %d}`, attempts.Add(1))
			statements, err := idempotency.Statements(r.Context(), http.StatusOK, body)
			if err == nil {
				err = admin.DB.Atomic(r.Context(), statements...)
			}
			if err != nil {
				return err
			}
			applied.Add(1)
			return handlers.WriteEncodedJSON(w, http.StatusOK, body)
		}})
	var responses [8]*servertest.Response
	var running sync.WaitGroup
	for i := range responses {
		running.Go(func() { responses[i] = admin.Do("POST", path, "rows", "Idempotency-Key", "k") })
	}
	running.Wait()
	for _, response := range responses {
		require.Equal(t, responses[0].String(), response.RequireOK().String())
	}
	require.EqualValues(t, 1, applied.Load())

	admin.Do("POST", path, "other rows", "Idempotency-Key", "k").RequireError(422, "Idempotency-Key")
	admin.Do("POST", path+"?create=true", "rows", "Idempotency-Key", "k").RequireError(422, "Idempotency-Key")
	require.NotEqual(t, responses[0].String(),
		admin.CreateClient("other").Do("POST", path, "rows", "Idempotency-Key", "k").RequireOK().String())

	require.NoError(t, idempotency.Prune(t.Context(), admin.DB, time.Now().Add(idempotency.Lifetime+time.Minute)))
	admin.Do("POST", path, "other rows", "Idempotency-Key", "k").RequireOK()
}
