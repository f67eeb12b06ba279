package cli_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/cmd/restcatalog/cli"
)

// run runs a command against a server that answers with handler.
func run(t *testing.T, env cli.Environment, handler http.HandlerFunc, arguments ...string) error {
	server := httptest.NewServer(handler)
	defer server.Close()
	env.Stdout, env.Stderr = io.Discard, io.Discard
	parser := kong.Must(&cli.Commands{}, kong.Bind(&env), kong.BindTo(t.Context(), (*context.Context)(nil)))
	command, err := parser.Parse(append(arguments, "--server", server.URL))
	require.NoError(t, err)
	return command.Run()
}

func writeCSVFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "rows.csv")
	require.NoError(t, os.WriteFile(path, []byte("id\n1\n"), 0o600))
	return path
}

func dropConnection(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func respondWithError(status int, kind string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, fmt.Sprintf(`{"error": {"message": "no", "type": %q}}`, kind), status)
	}
}

func TestLoadRetriesWithTheSameIdempotencyKey(t *testing.T) {
	for name, fail := range map[string]http.HandlerFunc{
		"lost response": dropConnection, "backlog": respondWithError(429, "TooManyRequestsException"), "proxy": respondWithError(504, ""),
		"outage": respondWithError(503, "ServiceUnavailableException"), "unknown": respondWithError(500, "CommitStateUnknownException"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			keys := make(chan string, 10)
			require.NoError(t, run(t, cli.Environment{}, func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				assert.Equal(t, "id\n1\n", string(body))
				if keys <- r.Header.Get("Idempotency-Key"); len(keys) == 1 {
					fail(w, r)
				}
			}, "load", "a.t", writeCSVFile(t), writeCSVFile(t)))
			require.Len(t, keys, 3)
			first, again, next := <-keys, <-keys, <-keys
			assert.Equal(t, first, again)
			assert.NotEqual(t, first, next)
		})
	}
}

func TestFailedStreamLoadReportsItsIdempotencyKey(t *testing.T) {
	err := run(t, cli.Environment{Stdin: strings.NewReader("id\n1\n")}, dropConnection, "load", "a.t")
	require.ErrorContains(t, err, "may have been loaded; repeat the whole command with --key=")
}

func TestRedirectIsAnError(t *testing.T) {
	redirect := func(w http.ResponseWriter, r *http.Request) {
		if r.Method != "GET" {
			http.Redirect(w, r, "/moved", http.StatusMovedPermanently)
		}
	}
	for _, command := range []string{"grant read group:g --catalog", "sort a.t id", "set a.t k=v", "accounts revoke ana", "load a.t"} {
		err := run(t, cli.Environment{Stdin: strings.NewReader("id\n1\n")}, redirect, strings.Fields(command)...)
		assert.ErrorContains(t, err, "redirects to /moved", command)
	}
}

func TestATokenIsRenewedDuringALongCommand(t *testing.T) {
	var issued atomic.Int64
	require.NoError(t, run(t, cli.Environment{Credential: "ana:secret"}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/oauth/tokens" {
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprintf(w, `{"access_token": "t%d", "expires_in": 1}`, issued.Add(1))
			return
		}
		assert.Equal(t, fmt.Sprint("Bearer t", issued.Load()), r.Header.Get("Authorization"))
	}, "load", "a.t", writeCSVFile(t), writeCSVFile(t)))
	assert.EqualValues(t, 2, issued.Load())
}
