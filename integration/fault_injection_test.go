package integration_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/server/servertest"
)

// faultInjector makes the server's nth call of some kind fail. reached reports whether the server made that many
// calls.
type faultInjector func(s *servertest.Server, n int64) (reached func() bool)

var faultInjectors = map[string]faultInjector{
	// Exactly one storage call, database call or commit acknowledgement fails.
	"one call": func(s *servertest.Server, n int64) func() bool {
		var calls atomic.Int64
		fail := func() error {
			if calls.Add(1) == n {
				return errors.New("injected outage")
			}
			return nil
		}
		s.DB.SetHook(func(context.Context, db.Call) error { return fail() })
		s.Storage.SetHook(func(context.Context, storage.Op, string) error { return fail() })
		return func() bool { return calls.Load() >= n }
	},
	"a full disk": func(s *servertest.Server, n int64) func() bool {
		var writes atomic.Int64
		s.Storage.SetHook(func(_ context.Context, op storage.Op, _ string) error {
			if (op == storage.OpCreate || op == storage.OpClose) && writes.Add(1) >= n {
				return syscall.ENOSPC
			}
			return nil
		})
		return func() bool { return writes.Load() >= n }
	},
}

// Every operation starts on a table of two overlapping files and one inlined row: the ids 1 to 7.
var faultedOperations = []struct {
	name, method, path, body string
	addedIDs                 []int
}{
	{"inlined insert", "POST", "/api/v1/T/rows?format=csv", servertest.FormatCSV(8), []int{8}},
	{"insert", "POST", "/api/v1/T/rows?format=csv", servertest.FormatCSV(8, 9, 10), []int{8, 9, 10}},
	{
		"engine commit", "POST", "/v1/T",
		`{"requirements": [], "updates": [{"action": "set-properties", "updates": {"a": "b"}}]}`, nil,
	},
	{"load", "GET", "/v1/T", "", nil},
	{"flush", "POST", "/api/v1/T/flush", "", nil},
	{"compact", "POST", "/api/v1/T/compact", "", nil},
	{"expire", "POST", "/api/v1/T/expire?older-than=0s", "", nil},
	{"cleanup", "POST", "/api/v1/T/cleanup?older-than=0s&force=true", "", nil},
}

func TestEachCallCanFailWithoutLosingOrDuplicatingRows(t *testing.T) {
	t.Parallel()
	// A normal run fails every third call, and a soak run fails every call.
	stride := int64(3)
	if os.Getenv("RESTCATALOG_SOAK") == "1" {
		stride = 1
	}
	for kind, inject := range faultInjectors {
		for _, operation := range faultedOperations {
			t.Run(operation.name+"/"+kind, func(t *testing.T) {
				t.Parallel()
				s := servertest.New(t)
				for n := int64(1); ; n += stride {
					table := fmt.Sprint("namespaces/a/tables/t", n)
					api := "/api/v1/" + table
					s.Do("POST", api+"/rows?format=csv&create=true&sort=id", servertest.FormatCSV(7)).RequireOK()
					s.Do("PATCH", api+"/properties", `{"restcatalog.inline.max-rows": "1"}`).RequireOK()
					s.Do("POST", api+"/rows?format=csv", servertest.FormatCSV(1, 3, 5)).RequireOK()
					s.Do("POST", api+"/rows?format=csv", servertest.FormatCSV(2, 4, 6)).RequireOK()
					before := []int{1, 2, 3, 4, 5, 6, 7}
					after := append(before[:7:7], operation.addedIDs...)
					attempt := func() *servertest.Response {
						return s.Do(operation.method, strings.Replace(operation.path, "T", table, 1), operation.body,
							"Idempotency-Key", table)
					}
					readRows := func() string {
						csv := s.Do("GET", api+"/rows?format=csv&ordered=true", nil).RequireOK().String()
						return strings.ReplaceAll(csv, "\r", "")
					}

					reached := inject(s, n)
					response := attempt()
					s.DB.SetHook(nil)
					s.Storage.SetHook(nil)
					switch response.Status {
					case http.StatusOK:
						require.Equal(t, servertest.FormatCSV(after...), readRows(), "call %d", n)
					case http.StatusServiceUnavailable:
						require.Equal(t, servertest.FormatCSV(before...), readRows(), "call %d", n)
					default:
						response.RequireError(http.StatusInternalServerError, "CommitStateUnknown")
						require.Contains(t, []string{
							servertest.FormatCSV(before...), servertest.FormatCSV(after...),
						}, readRows(), "call %d", n)
					}
					if !reached() {
						response.RequireOK()
						t.Logf("survived %d faults", n/stride)
						return
					}
					attempt().RequireOK()
					s.Do("POST", api+"/cleanup?older-than=0s&force=true", nil).RequireOK()
					require.Equal(t, servertest.FormatCSV(after...), readRows(), "call %d, after the retry", n)
					require.Contains(t, s.Do("GET", api+"/check", nil).RequireOK().String(), `"ok":true`, "call %d", n)
				}
			})
		}
	}
}
