package handlers_test

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/handlers"
	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/server/servertest"
)

// A route that is in none of these lists must reject a caller with no grant on
// its resource. Unless it is a GET or HEAD, it must also reject a read-only caller.
var (
	publicRoutes = []string{
		"GET /", "GET /console/{file}", "GET /healthz", "GET /readyz", "GET /metrics", "GET /openapi.json",
		"POST /v1/oauth/tokens",
	}
	// Any authenticated caller gets a response, filtered by that caller's grants.
	filteredRoutes = []string{
		"GET /v1/config", "GET /v1/namespaces", "GET /api/v1/whoami", "GET /api/v1/grants", "GET /api/v1/events",
		"GET /api/v1/jobs",
		"GET /api/v1/tables", "GET /api/v1/sort-orders", "GET /api/v1/dropped-tables",
	}
	readOnlyRoutes = []string{
		"POST " + handlers.StandardTablePattern + "/plan",
		"DELETE " + handlers.StandardTablePattern + "/plan/{plan-id}",
		"POST " + handlers.StandardTablePattern + "/tasks",
		"POST " + handlers.StandardTablePattern + "/metrics",
		"POST " + handlers.StandardTablePattern + "/sign",
		"POST /api/v1/join-plans",
		"DELETE /api/v1/join-plans/{id}",
	}
)

const (
	secretTable = `{"namespace": ["secret"], "name": "t"}`
	ownTable    = `{"namespace": ["own"], "name": "t"}`
)

// bodiesByRoute has, for each route whose body identifies the resource, every way to reference the secret resource.
var bodiesByRoute = map[string][]string{
	"/v1/namespaces":                    {`{"namespace": ["secret", "inner"]}`},
	"/v1/namespaces/{namespace}/tables": {`{"name": "new", "schema": ` + servertest.SchemaJSON + `}`},
	"/v1/namespaces/{namespace}/views": {
		`{"name": "new", "schema": ` + servertest.SchemaJSON + `, "view-version": {}}`,
	},
	"/v1/tables/rename": renameBodies,
	"/v1/views/rename":  renameBodies,
	"/v1/transactions/commit": {`{"table-changes": [
		{"identifier": ` + ownTable + `, "requirements": [], "updates": []},
		{"identifier": ` + secretTable + `, "requirements": [], "updates": []}]}`},
	"/api/v1/grants":        {`{"subject": "group:g", "privilege": "read", "namespace": ["secret"]}`},
	"/api/v1/grants/revoke": {`{"subject": "group:g", "namespace": ["secret"]}`},
	"/api/v1/join-plans":    {buildJoinRequest(secretTable, ownTable), buildJoinRequest(ownTable, secretTable)},
}

var renameBodies = []string{
	`{"source": ` + secretTable + `, "destination": {"namespace": ["own"], "name": "new"}}`,
	`{"source": ` + ownTable + `, "destination": {"namespace": ["secret"], "name": "new"}}`,
}

func buildJoinRequest(build, probe string) string {
	return `{"build": {"table": ` + build + `, "key": "id"}, "probe": {"table": ` + probe + `, "key": "id"}}`
}

// createSecretResources creates one resource of each kind in the namespace "secret". The result substitutes them into
// route patterns.
func createSecretResources(admin *servertest.Server) *strings.Replacer {
	for _, table := range []string{"secret/tables/t", "secret/tables/dropped", "own/tables/t"} {
		admin.Do("POST", "/api/v1/namespaces/"+table+"/rows?create=true&sort=id", `[{"id": 1}]`).RequireOK()
	}
	var dropped struct{ UUID string }
	var job, plan struct{ ID string }
	admin.Do("GET", "/api/v1/namespaces/secret/tables/dropped", nil).RequireOK().Decode(&dropped)
	admin.Do("DELETE", "/v1/namespaces/secret/tables/dropped", nil).RequireStatus(204)
	admin.Do("POST", "/api/v1/namespaces/secret/tables/t/compact?wait=false", nil).RequireStatus(202).Decode(&job)
	admin.Do("POST", "/api/v1/join-plans", buildJoinRequest(secretTable, ownTable)).RequireOK().Decode(&plan)
	admin.Do("POST", "/api/v1/grants", bodiesByRoute["/api/v1/grants"][0]).RequireStatus(204)
	return strings.NewReplacer(
		"{namespace}", "secret", "{table}", "t", "{view}", "t", "{account}", "admin",
		"{plan-id}", "1", "{file}", "app.js",
		"jobs/{id}", "jobs/"+job.ID,
		"join-plans/{id}", "join-plans/"+plan.ID,
		"dropped-tables/{id}", "dropped-tables/"+dropped.UUID,
		"/api/v1/checkpoint", "/api/v1/checkpoint?namespace=secret",
	)
}

func TestEveryRouteChecksPermissions(t *testing.T) {
	t.Parallel()
	admin := servertest.New(t).EnableAuth()
	subjects := createSecretResources(admin)
	outsider := admin.CreateClient("outsider", servertest.NewGrant(auth.Admin, "", "own"))
	reader := admin.CreateClient("reader", servertest.NewGrant(auth.Read, ""))
	lastEvent := admin.Do("GET", "/api/v1/events", nil).RequireOK().String()

	for _, route := range admin.Handler.ListRoutes() {
		name, path := route.Method+" "+route.Pattern, subjects.Replace(route.Pattern)
		require.NotContains(t, path, "{", "%s needs a resource in createSecretResources", name)
		if slices.Contains(publicRoutes, name) {
			continue
		}
		assert.Equal(t, http.StatusUnauthorized, admin.WithToken("").Do(route.Method, path, nil).Status, name)
		if slices.Contains(filteredRoutes, name) {
			assert.NotContains(t, outsider.Do(route.Method, path, nil).RequireOK().String(), "secret", name)
			continue
		}
		// A resource with an id may be reported missing, so as not to confirm that it exists.
		allowedStatuses := []int{http.StatusForbidden}
		if strings.Contains(route.Pattern, "{id}") {
			allowedStatuses = append(allowedStatuses, http.StatusNotFound)
		}
		bodies := bodiesByRoute[route.Pattern]
		for i := range cmp.Or(len(bodies), 1) {
			body := append(bodies, "{}")[i]
			assert.Contains(t, allowedStatuses, outsider.Do(route.Method, path, body).Status, "%s for an outsider",
				name)
			if route.Method != "GET" && route.Method != "HEAD" && !slices.Contains(readOnlyRoutes, name) {
				assert.Contains(t, allowedStatuses, reader.Do(route.Method, path, body).Status, "%s for a reader", name)
			}
		}
	}
	require.Equal(t, lastEvent, admin.Do("GET", "/api/v1/events", nil).RequireOK().String(),
		"a rejected request wrote an audit event")
}

func TestGrantsFollowRenameAndAreRemovedByDrop(t *testing.T) {
	t.Parallel()
	admin := servertest.New(t).EnableAuth()
	insert := func(table string) {
		admin.Do("POST", "/api/v1/namespaces/a/tables/"+table+"/rows?create=true", `[{"id": 1}]`).RequireOK()
	}
	insert("old")
	insert("other")
	reader := admin.CreateClient("reader", servertest.NewGrant(auth.Read, "old", "a"))
	listing := reader.Do("GET", "/v1/namespaces/a/tables", nil).RequireOK().String()
	require.Contains(t, listing, "old")
	require.NotContains(t, listing, "other")

	admin.Do("POST", "/v1/tables/rename",
		`{"source": {"namespace": ["a"], "name": "old"}, "destination": {"namespace": ["a"], "name": "new"}}`).
		RequireStatus(204)
	insert("old")
	reader.Do("GET", "/v1/namespaces/a/tables/old", nil).RequireError(403)
	reader.Do("GET", "/v1/namespaces/a/tables/new", nil).RequireOK()

	reader.GetCaller()
	admin.Do("DELETE", "/v1/namespaces/a/tables/new", nil).RequireStatus(204)
	insert("new")
	reader.Do("GET", "/v1/namespaces/a/tables/new", nil).RequireError(403)
}

func TestIdempotentReplayRequiresOriginalPermissions(t *testing.T) {
	t.Parallel()
	admin := servertest.New(t).EnableAuth()
	admin.Do("POST", "/v1/namespaces", `{"namespace": ["a"]}`).RequireOK()
	var dropped struct{ UUID string }
	admin.Do("POST", "/api/v1/namespaces/a/tables/dropped/rows?create=true", `[{"id": 1}]`).RequireOK()
	admin.Do("GET", "/api/v1/namespaces/a/tables/dropped", nil).RequireOK().Decode(&dropped)
	admin.Do("DELETE", "/v1/namespaces/a/tables/dropped", nil).RequireStatus(204)
	owner := admin.CreateClient("owner", servertest.NewGrant(auth.Admin, "", "a"))
	calls := map[string]string{
		"/v1/namespaces/a/tables": `{"name": "t", "schema": ` + servertest.SchemaJSON + `}`,
		"/v1/namespaces/a/views": `{"name": "v", "schema": ` + servertest.SchemaJSON +
			`, "view-version": {"version-id": 1, "timestamp-ms": 0, "schema-id": 0,
			"summary": {}, "default-namespace": ["a"],
				"representations": [{"type": "sql", "dialect": "spark", "sql": "SELECT 1"}]}}`,
		"/api/v1/dropped-tables/" + dropped.UUID + "/restore": `{}`,
		"/api/v1/namespaces/a/tables/new/rows?create=true":    `[{"id": 1}]`,
	}
	for path, body := range calls {
		first := owner.Do("POST", path, body, "Idempotency-Key", path).RequireOK()
		require.JSONEq(t, first.String(), owner.Do("POST", path, body, "Idempotency-Key", path).RequireOK().String())
	}
	admin.Do("POST", "/api/v1/grants/revoke", `{"subject": "account:owner", "namespace": ["a"]}`).RequireStatus(204)
	for path, body := range calls {
		owner.Do("POST", path, body, "Idempotency-Key", path).RequireError(403)
	}
}
