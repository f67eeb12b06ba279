package handlers_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/audit"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/server/servertest"
)

// auditChecker sends requests, and checks the audit events that each one writes.
type auditChecker struct {
	*servertest.Server
	cursor        int64
	lastEvent     audit.Entry
	coveredRoutes []string
}

// expectEvents sends a request and checks its events, each given as an action and a subject. The caller must be their
// actor.
func (a *auditChecker) expectEvents(method, path, body string, expected ...string) *servertest.Response {
	a.T.Helper()
	response := a.Do(method, path, body)
	require.Less(a.T, response.Status, 300, "%s %s: %s", method, path, response)
	route, _, _ := strings.Cut(path, "?")
	a.coveredRoutes = append(a.coveredRoutes, method+" "+a.FindRoute(method, route))

	var page audit.Page
	a.Do("GET", fmt.Sprint("/api/v1/events?after=", a.cursor), nil).RequireOK().Decode(&page)
	var actual []string
	for _, event := range page.Events {
		assert.Equal(a.T, "account:admin", event.Actor, event.Action)
		subject := strings.Trim(event.Namespace.String()+"."+event.Name, ".")
		actual, a.lastEvent = append(actual, strings.TrimSpace(event.Action+" "+subject)), event
	}
	assert.Equal(a.T, expected, actual, "%s %s", method, path)
	a.cursor = page.Next
	return response
}

// assertCurrentSnapshotID checks that the last event references the table's current snapshot.
func (a *auditChecker) assertCurrentSnapshotID(table string) {
	a.T.Helper()
	var loaded struct {
		Metadata struct {
			Head int64 `json:"current-snapshot-id"`
		}
	}
	a.Do("GET", table, nil).RequireOK().Decode(&loaded)
	assert.Positive(a.T, loaded.Metadata.Head)
	assert.Equal(a.T, loaded.Metadata.Head, a.lastEvent.SnapshotID, a.lastEvent.Action)
}

func TestEveryChangeIsAuditedWithItsActor(t *testing.T) {
	t.Parallel()
	a := &auditChecker{Server: servertest.New(t).EnableAuth()}
	var page audit.Page
	a.Do("GET", "/api/v1/events", nil).RequireOK().Decode(&page)
	a.cursor = page.Next

	a.expectEvents("POST", "/v1/namespaces", `{"namespace": ["a", "b"]}`, "create-namespace a", "create-namespace a.b")
	a.expectEvents("POST", "/v1/namespaces/a/properties", `{"updates": {"k": "v"}}`, "update-namespace a")
	a.expectEvents("DELETE", "/v1/namespaces/a%1Fb", "", "drop-namespace a.b")
	checkTableEvents(a)
	checkMaintenanceEvents(a)
	checkViewEvents(a)
	a.expectEvents("POST", "/api/v1/accounts", `{"name": "etl"}`, "create-account")
	a.expectEvents("PUT", "/api/v1/accounts/etl/groups", `{"groups": ["g"]}`, "set-account-groups")
	a.expectEvents("POST", "/api/v1/accounts/etl/rotate", "", "rotate-account")
	a.expectEvents("POST", "/api/v1/accounts/etl/revoke", "", "revoke-account")
	a.expectEvents("POST", "/api/v1/grants", `{"subject": "group:g", "privilege": "read"}`, "grant")
	a.expectEvents("POST", "/api/v1/grants/revoke", `{"subject": "group:g"}`, "revoke-grant")

	for _, route := range a.Handler.ListRoutes() {
		if name := route.Method + " " + route.Pattern; route.Method != "GET" && route.Method != "HEAD" &&
			!slices.Contains(slices.Concat(readOnlyRoutes, publicRoutes), name) {
			assert.Contains(t, a.coveredRoutes, name, "the route can modify state, so this test must call it")
		}
	}
}

const setProperty = `"requirements": [], "updates": [{"action": "set-properties", "updates": {"k": "v"}}]`

func checkTableEvents(a *auditChecker) {
	const tables = "/v1/namespaces/a/tables"
	const table = tables + "/t"
	a.expectEvents("POST", tables, `{"name": "t", "schema": `+servertest.SchemaJSON+`}`, "create-table a.t")
	a.expectEvents("POST", table, `{`+setProperty+`}`, "commit-table a.t")
	a.expectEvents("PATCH", "/api"+table+"/properties", `{"k": null}`, "commit-table a.t")
	a.expectEvents("PUT", "/api"+table+"/sort-order", `{"order": "id"}`, "commit-table a.t")
	a.expectEvents("DELETE", "/api"+table+"/sort-order", "", "commit-table a.t")
	a.expectEvents("POST", "/api"+table+"/rows", `[{"id": 1}]`, "inline-rows a.t")
	a.expectEvents("POST", "/api"+table+"/flush", "", "commit-table a.t")
	a.assertCurrentSnapshotID(table)
	a.expectEvents("POST", "/api"+table+"/rows", `[{"id": 2}]`, "inline-rows a.t")
	a.expectEvents("DELETE", "/api"+table+"/inlined-rows?last-batch=2", "", "discard-inlined-rows a.t")
	a.expectEvents("POST", "/v1/transactions/commit",
		`{"table-changes": [{"identifier": {"namespace": ["a"], "name": "t"}, `+setProperty+`},
		{"identifier": {"namespace": ["a"], "name": "u"}, "requirements": [{"type": "assert-create"}], "updates": [
			{"action": "add-schema", "schema": `+servertest.SchemaJSON+`}, {"action": "set-current-schema", "schema-id": -1},
			`+servertest.BuildAppendUpdates(7, 7)+`]}]}`,
		"commit-table a.t", "create-table a.u")
	a.assertCurrentSnapshotID(tables + "/u")

	file := a.expectEvents("POST", table+"/unregister", "", "unregister-table a.t").DecodeLoadResult().MetadataLocation
	register := func(name string, expected ...string) servertest.LoadResult {
		body := fmt.Sprintf(`{"name": %q, "metadata-location": %q, "overwrite": true}`, name, file)
		return a.expectEvents("POST", "/v1/namespaces/a/register", body, expected...).DecodeLoadResult()
	}
	registered := register("u", "drop-table a.u", "register-table a.u")
	a.assertCurrentSnapshotID(tables + "/u")
	register("u", "register-table a.u")
	a.expectEvents("POST", "/v1/tables/rename",
		`{"source": {"namespace": ["a"], "name": "u"}, "destination": {"namespace": ["a"], "name": "t"}}`,
		"rename-table a.t")
	a.expectEvents("DELETE", table, "", "drop-table a.t")
	a.expectEvents("POST", "/api/v1/dropped-tables/"+registered.Metadata.UUID+"/restore",
		`{"namespace": ["a", "back"]}`, "create-namespace a.back", "restore-table a.back.t")
	a.assertCurrentSnapshotID("/v1/namespaces/a%1Fback/tables/t")
	a.expectEvents("DELETE", "/v1/namespaces/a%1Fback/tables/t?purgeRequested=true", "", "purge-table a.back.t")
}

func checkMaintenanceEvents(a *auditChecker) {
	const table = "/v1/namespaces/m/tables/t"
	const api, commit = "/api" + table, "commit-table m.t"
	insert := func() { a.expectEvents("POST", api+"/rows", `[{"id": 1}, {"id": 9}]`, "inline-rows m.t") }
	a.expectEvents("POST", api+"/rows?create=true&sort=id", `[{"id": 5}]`, "create-namespace m", "create-table m.t",
		"inline-rows m.t")
	a.expectEvents("POST", api+"/flush", "", commit)
	insert()
	a.expectEvents("POST", api+"/compact", "", commit, commit)
	a.assertCurrentSnapshotID(table)
	a.expectEvents("POST", api+"/expire?older-than=0s&retain-last=1", "", commit)
	a.expectEvents("PATCH", api+"/properties", `{"restcatalog.index.columns": "id"}`, commit)
	a.expectEvents("POST", api+"/index", "") // An index is derived data, so building one writes no event.

	directory, _ := storage.LocalPath(a.Do("GET", table, nil).DecodeLoadResult().Metadata.Location)
	orphan, lastMonth := filepath.Join(directory, "data", "orphan.parquet"), time.Now().AddDate(0, -1, 0)
	require.NoError(a.T, os.WriteFile(orphan, nil, 0o600))
	require.NoError(a.T, os.Chtimes(orphan, lastMonth, lastMonth))
	a.expectEvents("POST", api+"/cleanup?dry-run=true", "")
	a.expectEvents("POST", api+"/cleanup", "", "clean-up-table m.t")
	for _, checkpoint := range []string{api + "/checkpoint", "/api/v1/checkpoint?namespace=m"} {
		insert()
		a.expectEvents("POST", checkpoint, "", commit, commit)
	}

	for _, cancel := range [][2]string{{"POST", "/cancel"}, {"DELETE", ""}} {
		var job struct{ ID string }
		a.expectEvents("POST", api+"/compact?wait=false", "").Decode(&job)
		a.expectEvents(cancel[0], "/api/v1/jobs/"+job.ID+cancel[1], "", "cancel-job m.t")
	}
	a.expectEvents("POST", api+"/pause", "", "pause-maintenance m.t")
	a.expectEvents("POST", api+"/resume", "", "resume-maintenance m.t")
	a.expectEvents("POST", "/api/v1/pause", "", "pause-maintenance")
	a.expectEvents("POST", "/api/v1/resume", "", "resume-maintenance")
}

func checkViewEvents(a *auditChecker) {
	const views = "/v1/namespaces/a/views"
	a.expectEvents("POST", views, servertest.BuildCreateViewRequest("v"),
		"create-view a.v")
	file := a.expectEvents("POST", views+"/v", `{`+setProperty+`}`, "commit-view a.v").
		DecodeLoadResult().MetadataLocation
	a.expectEvents("POST", "/v1/views/rename",
		`{"source": {"namespace": ["a"], "name": "v"}, "destination": {"namespace": ["a"], "name": "w"}}`,
		"rename-view a.w")
	a.expectEvents("DELETE", views+"/w", "", "drop-view a.w")
	a.expectEvents("POST", "/v1/namespaces/a/register-view",
		fmt.Sprintf(`{"name": "v", "metadata-location": %q}`, file), "register-view a.v")
}
