package handlers_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	"github.com/restcatalog/restcatalog/handlers"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server"
	"github.com/restcatalog/restcatalog/server/servertest"
)

// startUnreadDownload requests a path on a connection that the caller reads later, or never.
func startUnreadDownload(s *servertest.Server, path string) net.Conn {
	connection := sendRaw(s, "GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n", path)
	require.NoError(s.T, connection.SetDeadline(time.Now().Add(2*servertest.WaitTimeout)))
	return connection
}

const downloadRowCount = 12_000 // more than a socket's buffers hold

func TestSlowDownloadsHoldNoMemoryAndNoSlot(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	s.Handler.SetStallTimeout(2 * servertest.WaitTimeout)
	s.Handler.SetSpoolMinFreeBytes(0)
	table := s.CreateWideRowsTable("large", downloadRowCount)
	var connections []net.Conn
	for range 5 {
		connection := startUnreadDownload(s, table.Path+"/rows")
		connections = append(connections, connection)
	}
	var responses []*http.Response
	for _, connection := range connections {
		response, err := http.ReadResponse(bufio.NewReader(connection), nil)
		require.NoError(t, err)
		defer func() { require.NoError(t, response.Body.Close()) }()
		responses = append(responses, response)
	}
	servertest.WaitUntil(t, func() bool { return s.Handler.CountHeavyRequests() == 0 })
	require.Zero(t, s.Memory.Reserved())
	require.Positive(t, s.Handler.GetSpooledBytes())
	s.RequireResponsive()

	expected := table.Read().RequireOK().String()
	for _, response := range responses {
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.True(t, expected == string(body))
	}
	servertest.WaitUntil(t, func() bool { return s.Handler.GetSpooledBytes() == 0 })
}

func TestSlowDownloadsThatCannotSpoolStallNoOtherTable(t *testing.T) {
	t.Parallel()
	s := servertest.New(t, func(options *server.Options) {
		options.MemoryLimit, options.HTTP.MaxHeavyRequests = 640<<20, 16
	})
	s.Handler.SetStallTimeout(2 * servertest.WaitTimeout)
	s.Handler.SetSpoolMaxBytes(0)
	table := s.CreateWideRowsTable("large", downloadRowCount)
	for range s.Options.HTTP.MaxHeavyRequests {
		startUnreadDownload(s, table.Path+"/rows")
	}
	servertest.WaitUntil(t, func() bool {
		return s.Handler.CountHeavyRequests() == s.Options.HTTP.MaxHeavyRequests &&
			s.Memory.LongestWait(memory.Download) > 0
	})
	table.Read().RequireError(429, "--max-heavy-requests")
	s.RequireResponsive()
	require.Positive(t, s.Memory.LongestWait(memory.Download), "the downloads still hold their memory")
}

func TestSlowUploadsStallNoOtherTable(t *testing.T) {
	t.Parallel()
	const request = "POST %s/rows?format=csv HTTP/1.1\r\nHost: localhost\r\n%s\r\n\r\n%s"
	zstdStart := []byte{0x28, 0xb5, 0x2f, 0xfd, 0x00, 0x78} // declares a window of 32 MiB
	s := servertest.New(t, func(options *server.Options) { options.HTTP.MaxHeavyRequests = 9 })
	s.Handler.SetStallTimeout(2 * servertest.WaitTimeout)
	table := s.CreateTable("slow", "id")
	for range s.Options.HTTP.MaxHeavyRequests / 3 {
		sendRaw(s, request, table.Path, "Content-Length: 100000000", "id\n1\n")
		sendRaw(s, request, table.Path, "Content-Length: 100000000", zstdStart)
		sendRaw(s, request, table.Path, "Transfer-Encoding: chunked",
			"100000\r\nid\n"+strings.Repeat("1\n", handlers.SmallBodyBytes))
	}
	for range s.Options.HTTP.MaxHeavyRequests {
		sendRaw(s, request, table.Path, "Content-Length: 100", "id\n1\n")
	}
	servertest.WaitUntil(t, func() bool { return s.Handler.CountUploads() == s.Options.HTTP.MaxHeavyRequests })
	require.Zero(t, s.Memory.Reserved())
	require.Equal(t, 429, readStatus(t, sendRaw(s, request, table.Path, "Content-Length: 100000000", "")))
	table.Insert(1)
	s.RequireResponsive()
}

func TestSlowLargeBodyReservesNoBodyMemory(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	const bodyBytes = 24 << 20 // more than a socket's buffers hold
	s.Handler.SetBodyMemory(semaphore.NewWeighted(bodyBytes))
	path, body := s.Handler.AddTestRoute(handlers.TestRoute{Serve: drainBody}), strings.Repeat("x", bodyBytes)
	slow := sendRaw(s, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", path, bodyBytes, body[1:])
	s.Do("POST", path, body).RequireStatus(204)
	_, err := io.WriteString(slow, "x")
	require.NoError(t, err)
	require.Equal(t, 204, readStatus(t, slow))
}

func readStatus(t *testing.T, connection net.Conn) int {
	response, err := http.ReadResponse(bufio.NewReader(connection), nil)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return response.StatusCode
}

func TestUploadToMissingTableIsRejectedBeforeBodyArrives(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	const request = "POST /api/v1/namespaces/a/tables/missing/rows?format=csv HTTP/1.1\r\nHost: localhost\r\n%s\r\n\r\n"
	require.Equal(t, 404, readStatus(t, sendRaw(s, request, "Content-Length: 100000000")))
	require.Equal(t, 404, readStatus(t, sendRaw(s, request, "Content-Length: 100000000\r\nIdempotency-Key: k")))
	require.Zero(t, s.Handler.CountUploads())
}

func TestZstdUploadReservesItsWindow(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	table := s.CreateTable("t", "id", tablemeta.PropInlineMaxRows, "1000")
	encoder, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	all := s.Memory.Charge(memory.Short, s.Memory.Limit())
	response := make(chan *servertest.Response)
	go func() {
		response <- s.Do("POST", table.Path+"/rows?format=csv", encoder.EncodeAll([]byte("id\n1\n"), nil))
	}()
	servertest.WaitUntil(t, func() bool { return s.Memory.LongestWait(memory.Short) > 0 })
	all.Release()
	(<-response).RequireOK()
	require.Equal(t, "1", table.ReadIDList())
	require.Zero(t, s.Memory.Reserved())
}
