package handlers_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	"github.com/restcatalog/restcatalog/handlers"
	"github.com/restcatalog/restcatalog/server/servertest"
)

// sendRaw opens a connection to the server, and writes the start of a request.
func sendRaw(s *servertest.Server, format string, args ...any) net.Conn {
	connection, err := net.Dial("tcp", strings.TrimPrefix(s.URL, "http://"))
	require.NoError(s.T, err)
	s.T.Cleanup(func() { _ = connection.Close() })
	require.NoError(s.T, connection.SetDeadline(time.Now().Add(20*time.Second)))
	_, err = fmt.Fprintf(connection, format, args...)
	require.NoError(s.T, err)
	return connection
}

func TestBodyMemoryLimitAppliesOnlyToLargeBodies(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	bodyMemory := semaphore.NewWeighted(handlers.SmallBodyBytes)
	s.Handler.SetBodyMemory(bodyMemory)
	path := s.Handler.AddTestRoute(handlers.TestRoute{Serve: drainBody})
	large := strings.Repeat("x", 2*handlers.SmallBodyBytes)
	s.Do("POST", path, large).RequireStatus(204)

	require.NoError(t, bodyMemory.Acquire(t.Context(), 1))
	s.Do("POST", path, large).RequireError(429, "large requests")
	s.Do("POST", path, io.MultiReader(strings.NewReader(large))).RequireError(429, "large requests")
	s.Do("POST", path, io.MultiReader(strings.NewReader(large[:handlers.SmallBodyBytes]))).RequireStatus(204)
	bodyMemory.Release(1)
	require.Eventually(t, func() bool {
		return bodyMemory.TryAcquire(handlers.SmallBodyBytes)
	}, 20*time.Second, time.Millisecond, "every reservation is released")
}

func TestRejectedRequestWithStalledBodyIsDisconnected(t *testing.T) {
	t.Parallel()
	s := servertest.New(t).EnableAuth()
	s.Handler.SetStallTimeout(200 * time.Millisecond)
	connection := sendRaw(s, "POST /v1/namespaces HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10\r\n\r\nabc")
	_, err := io.ReadAll(connection)
	require.NoError(t, err)
}

func TestStalledDownloadTimesOut(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	s.Handler.SetStallTimeout(50 * time.Millisecond)
	failed := make(chan error, 1)
	path := s.Handler.AddTestRoute(handlers.TestRoute{Serve: func(w http.ResponseWriter, _ *http.Request) (err error) {
		for chunk := make([]byte, handlers.WriteChunkBytes); err == nil; {
			_, err = w.Write(chunk)
		}
		failed <- err
		return err
	}})
	sendRaw(s, "POST %s HTTP/1.1\r\nHost: localhost\r\n\r\n", path)
	require.ErrorIs(t, <-failed, os.ErrDeadlineExceeded)
}

// This test is not parallel, since its requests must arrive within the short stall timeout.
func TestStallTimeoutDoesNotLimitHandlerDuration(t *testing.T) {
	s := servertest.New(t)
	const stallTimeout = 200 * time.Millisecond
	s.Handler.SetStallTimeout(stallTimeout)
	path := s.Handler.AddTestRoute(handlers.TestRoute{Serve: func(w http.ResponseWriter, r *http.Request) error {
		_, err := handlers.ReadBody(r)
		time.Sleep(2 * stallTimeout)
		return handlers.WriteNoContent(w, errors.Join(err, r.Context().Err()))
	}})
	s.Do("POST", path, "{}").RequireStatus(204)
	s.Do("POST", path, nil).RequireStatus(204)
}
