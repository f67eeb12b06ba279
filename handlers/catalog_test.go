package handlers_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/server"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func TestConfigListsEndpointsAndValidatesWarehouseName(t *testing.T) {
	t.Parallel()
	s := servertest.New(t, func(o *server.Options) { o.Name = "lake" })
	var config struct{ Endpoints []string }
	s.Do("GET", "/v1/config?warehouse=lake", nil).RequireOK().Decode(&config)
	assert.Subset(t, config.Endpoints, []string{
		"HEAD /v1/{prefix}/namespaces/{namespace}/views/{view}", "POST /v1/{prefix}/transactions/commit",
	})
	s.Do("GET", "/v1/config?warehouse=pond", nil).RequireError(404, "NoSuchWarehouseException")
}

func TestNamesAreDecodedOnce(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	s.Do("POST", "/v1/namespaces", `{"namespace":["p q"]}`).RequireOK()
	uuids := map[string]bool{}
	for name, escaped := range map[string]string{
		"x/y": "x%2Fy", "x%2Fy": "x%252Fy", "é": "%C3%A9", "a+b": "a%2Bb", "a b": "a+b", "a.b": "a.b",
		`'"_%`: "%27%22_%25", "...": "...", "表": "%E8%A1%A8",
	} {
		created := s.Do("POST", "/v1/namespaces/p+q/tables", servertest.BuildCreateRequest(name, "")).DecodeLoadResult()
		assert.Equal(t, created, s.Do("GET", "/v1/namespaces/p%20q/tables/"+escaped, nil).DecodeLoadResult(), name)
		assert.Regexp(t, `/warehouse/[\w.-]+$`, created.Metadata.Location)
		uuids[created.Metadata.UUID] = true
	}
	assert.Len(t, s.ListNames("/v1/namespaces/p+q/tables"), len(uuids))
}

func TestDotSegmentNamesAreRejected(t *testing.T) {
	t.Parallel()
	s := servertest.NewWithNamespace(t)
	s.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest("t", "")).RequireOK()
	for _, name := range []string{".", ".."} {
		s.Do("POST", "/v1/namespaces", `{"namespace":["`+name+`","child"]}`).RequireError(400, "out of a URL")
		s.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest(name, "")).RequireError(400, "out of a URL")
		s.Do("POST", servertest.ViewsPath, servertest.BuildCreateViewRequest(name)).RequireError(400, "out of a URL")
		s.Do("POST", "/v1/tables/rename",
			`{"source":{"namespace":["shop"],"name":"t"},"destination":{"namespace":["shop"],"name":"`+name+`"}}`).
			RequireError(400, "out of a URL")
	}
}

func TestInvalidUTF8BodiesChangeNothing(t *testing.T) {
	t.Parallel()
	s := servertest.NewWithNamespace(t)
	before := s.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest("t", "")).DecodeLoadResult()
	const latin1 = "caf\xe9"
	s.Do("POST", "/v1/namespaces", `{"namespace":["`+latin1+`"]}`).RequireError(400, "not UTF-8")
	s.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest("u", `,"properties":{"a":"`+latin1+`"}`)).
		RequireError(400, "not UTF-8")
	s.Do("POST", servertest.ViewsPath, servertest.BuildCreateRequest("v",
		`,"properties":{"a":"`+latin1+`"},"view-version":`+servertest.ViewVersionJSON)).RequireError(400, "not UTF-8")
	updates := strings.Replace(servertest.BuildAppendUpdates(1, 1), `"operation"`, `"by":"`+latin1+`","operation"`, 1)
	s.Do("POST", servertest.TablesPath+"/t", `{"requirements":[],"updates":[`+updates+`]}`).
		RequireError(400, "not UTF-8")
	s.Do("PATCH", "/api/v1/namespaces/shop/tables/t/properties", `{"a":"`+latin1+`"}`).RequireError(400, "not UTF-8")
	assert.Equal(t, before, s.Restart().Do("GET", servertest.TablesPath+"/t", nil).DecodeLoadResult())
}

func TestPaginationReturnsEachNameOnce(t *testing.T) {
	t.Parallel()
	s := servertest.NewWithNamespace(t)
	for _, name := range []string{"b", "a", "é", "B", "c"} {
		s.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest(name, "")).RequireOK()
	}
	s.Do("POST", servertest.ViewsPath, servertest.BuildCreateViewRequest("a-view")).RequireOK()
	var pages []string
	for token := new(""); token != nil; {
		var page struct {
			Token *string `json:"next-page-token"`
		}
		path := servertest.TablesPath + "?pageSize=2&pageToken=" + url.QueryEscape(*token)
		s.Do("GET", path, nil).RequireOK().Decode(&page)
		pages, token = append(pages, strings.Join(s.ListNames(path), " ")), page.Token
	}
	assert.Equal(t, []string{"B a", "b c", "é"}, pages)
	assert.Len(t, s.ListNames(servertest.TablesPath+"?pageSize=2"), 5,
		"a client that sends no pageToken does not support pagination")
	s.Do("GET", servertest.TablesPath+"?pageToken=AA", nil).RequireError(400, "pageToken")
	s.Do("GET", servertest.TablesPath+"?pageToken=&pageSize=0", nil).RequireError(400, "pageSize")
}

func TestLoadsAreConditionalAndCompressed(t *testing.T) {
	t.Parallel()
	s := servertest.NewWithNamespace(t)
	s.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest("t", "")).RequireOK()
	commit := s.Do("POST", servertest.TablesPath+"/t", `{"updates":[`+servertest.BuildAppendUpdates(1, 300)+`]}`).
		RequireOK()
	all := s.Do("GET", servertest.TablesPath+"/t", nil, "Accept-Encoding", "gzip;q=0")
	refs := s.Do("GET", servertest.TablesPath+"/t?snapshots=refs", nil)
	assert.Equal(t, []int{300, 1}, []int{
		len(all.DecodeLoadResult().Metadata.Snapshots), len(refs.DecodeLoadResult().Metadata.Snapshots),
	})

	response := s.Do("GET", servertest.TablesPath+"/t", nil, "Accept-Encoding", "br, gzip").RequireOK()
	compressed, err := gzip.NewReader(bytes.NewReader(response.Body))
	require.NoError(t, err)
	plain, err := io.ReadAll(compressed)
	require.NoError(t, err)
	assert.Equal(t, all.Body, plain)

	etag := commit.Header.Get("ETag")
	s.Do("GET", servertest.TablesPath+"/t", nil, "If-None-Match", `"other", `+etag).RequireStatus(304)
	s.Do("GET", servertest.TablesPath+"/t?snapshots=refs", nil, "If-None-Match", etag).RequireOK()
	s.Do("PATCH", "/api"+servertest.TablesPath+"/t/properties", `{"a":"b"}`).RequireOK()
	s.Do("GET", servertest.TablesPath+"/t", nil, "If-None-Match", etag).RequireOK()

	recorder := httptest.NewRecorder()
	request := httptest.NewRequest("POST", s.URL+servertest.TablesPath+"/t",
		strings.NewReader(`{"updates":[`+servertest.BuildAppendUpdates(301, 301)+`]}`))
	request.Header = http.Header{"Accept-Encoding": {"gzip"}, "Content-Type": {"application/json"}}
	s.Handler.ServeHTTP(recorder, request)
	assert.Equal(t, "gzip", recorder.Header().Get("Content-Encoding"), "the recorder's peer is on another host")
	assert.Contains(t, recorder.Header(), "ETag", "the Java client's header lookup is case-sensitive")
}

func TestIdempotentRequestsApplyOnceAcrossRestarts(t *testing.T) {
	t.Parallel()
	s := servertest.NewWithNamespace(t)
	const rename = `{"source":{"namespace":["shop"],"name":"old"},"destination":{"namespace":["shop"],"name":"new"}}`
	s.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest("old", "")).RequireOK()
	s.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest("gone", "")).RequireOK()
	s.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest("released", "")).RequireOK()
	requests := []struct {
		method, path, body string
		status             int
	}{
		{"POST", "/v1/namespaces", `{"namespace":["other"]}`, 200},
		{"POST", servertest.TablesPath, servertest.BuildCreateRequest("t", ""), 200},
		{
			"POST", servertest.TablesPath + "/t", `{"updates":[{"action":"set-properties","updates":{"a":"first"}}]}`,
			200,
		},
		{"POST", "/v1/tables/rename", rename, 204},
		{"DELETE", servertest.TablesPath + "/gone", "", 204},
		{"POST", servertest.TablesPath + "/released/unregister", "", 200},
		{
			"POST", servertest.ViewsPath, servertest.BuildCreateViewRequest("v"), 200,
		},
		{"DELETE", servertest.TablesPath + "/absent", "", 404},
	}
	send := func() {
		for i, r := range requests {
			s.Do(r.method, r.path, r.body, "Idempotency-Key", fmt.Sprint("key-", i)).RequireStatus(r.status)
		}
	}
	send()
	s.Do("PATCH", "/api"+servertest.TablesPath+"/t/properties", `{"a":"second"}`).RequireOK()
	s.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest("gone", "")).RequireOK()
	s.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest("absent", "")).RequireOK()
	s = s.Restart()
	send()
	assert.Equal(t, []string{"absent", "gone", "new", "t"}, s.ListNames(servertest.TablesPath))
	assert.Equal(t, "second", s.Do("GET", servertest.TablesPath+"/t", nil).DecodeLoadResult().Metadata.Properties["a"])
}

func TestMalformedCatalogRequestsChangeNothing(t *testing.T) {
	t.Parallel()
	s := servertest.NewWithNamespace(t)
	before := s.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest("t", "")).DecodeLoadResult()
	paths := []string{
		"/v1/namespaces", servertest.TablesPath, servertest.ViewsPath, "/v1/namespaces/shop/register",
		"/v1/namespaces/shop/register-view",
		"/v1/tables/rename", "/v1/views/rename", "/v1/transactions/commit", servertest.TablesPath + "/t/metrics",
	}
	for _, path := range paths {
		for _, body := range []string{
			"", "{", "[]", "null", "{}", `{"name":"x"}`,
			`{"name":"\u0000","namespace":["\u001f"],"table-changes":[{}]}`,
		} {
			s.Do("POST", path, body).RequireError(400)
		}
	}
	const unknownUpdateAndFailedRequirement = `{"updates":[{"action":"unknown"}],
		"requirements":[{"type":"assert-default-spec-id","default-spec-id":9}]}`
	for body, cause := range map[string]string{
		unknownUpdateAndFailedRequirement:                                        "unknown table update",
		`{"requirements":[{"type":"assert-unknown"}]}`:                           "unknown table requirement",
		`{"updates":[{"action":"add-snapshot","snapshot":{"snapshot-id":1.5}}]}`: "snapshot-id",
		`{"updates":[{"action":"add-snapshot"}]}`:                                `"snapshot" is required`,
		`{"updates":[null]}`:                                                     "unknown table update",
		`{"identifier":{"namespace":["shop"],"name":"u"}}`:                       "the URL names",
	} {
		s.Do("POST", servertest.TablesPath+"/t", body).RequireError(400, cause)
	}
	s.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest("t__join_"+strings.Repeat("0", 32), "")).
		RequireError(400, "read-only temporary table")
	s.Do("POST", servertest.TablesPath,
		servertest.BuildCreateRequest("deep",
			`,"schema":{"type":"struct","fields":[{"id":0,"name":"a","required":true,"type":`+buildNestedListType(100)+`}]}`)).
		RequireError(400, "deeper than the limit")
	s.Do("GET", servertest.TablesPath+"/t?snapshots=some", nil).RequireError(400, "all or refs")
	assert.Equal(t, before, s.Do("GET", servertest.TablesPath+"/t", nil).DecodeLoadResult())
	assert.Equal(t, []string{"t"}, s.ListNames(servertest.TablesPath))
}

func buildNestedListType(depth int) string {
	if depth == 0 {
		return `"int"`
	}
	return fmt.Sprintf(`{"type":"list","element-id":%d,"element-required":true,"element":%s}`, depth,
		buildNestedListType(depth-1))
}

func TestCatalogRoutesEnforceGrants(t *testing.T) {
	t.Parallel()
	admin := servertest.NewWithNamespace(t).EnableAuth()
	for _, name := range []string{"a", "b", "mine", "y", "z"} {
		admin.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest(name, "")).RequireOK()
	}
	dropped := admin.Do("GET", servertest.TablesPath+"/z", nil).DecodeLoadResult().Metadata.UUID
	admin.Do("DELETE", servertest.TablesPath+"/z", nil).RequireStatus(204)
	admin.Do("POST", "/v1/namespaces", `{"namespace":["secret"]}`).RequireOK()
	user := admin.CreateClient("user", servertest.NewGrant(auth.Write, "mine", "shop"))
	buildChange := func(name string) string { return `{"identifier":{"namespace":["shop"],"name":"` + name + `"}}` }
	const rename = `{"source":{"namespace":["shop"],"name":"mine"},"destination":{"namespace":["shop"],"name":"ours"}}`

	assert.Equal(t, []string{"shop"}, user.ListNames("/v1/namespaces"))
	assert.Equal(t, []string{"mine"}, user.ListNames(servertest.TablesPath+"?pageToken=&pageSize=2"))
	assert.NotContains(t, user.Do("GET", "/api/v1/dropped-tables", nil).RequireOK().String(), dropped)
	user.Do("GET", "/v1/namespaces?parent=secret", nil).RequireError(403)
	user.Do("POST", "/v1/namespaces", `{"namespace":["new"]}`).RequireError(403)
	user.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest("other", "")).RequireError(403)
	user.Do("POST", servertest.ViewsPath, servertest.BuildCreateViewRequest("other")).RequireError(403)
	user.Do("POST", "/v1/transactions/commit", `{"table-changes":[`+buildChange("mine")+`,`+buildChange("a")+`]}`).
		RequireError(403)
	create := `{"table-changes":[` + buildChange("mine") +
		`,{"identifier":{"namespace":["shop"],"name":"new"},"requirements":[{"type":"assert-create"}],
		"updates":[{"action":"add-schema","schema":` + servertest.SchemaJSON +
		`},{"action":"set-current-schema","schema-id":-1}]}]}`
	user.Do("POST", "/v1/transactions/commit", create).RequireError(403)
	admin.CreateClient("namespace-user", servertest.NewGrant(auth.Write, "", "shop")).Do("POST",
		"/v1/transactions/commit",
		create).RequireStatus(204)
	admin.Do("GET", servertest.TablesPath+"/new", nil).RequireOK()
	user.Do("POST", "/v1/tables/rename", rename).RequireError(403)
	user.Do("POST", "/api/v1/dropped-tables/"+dropped+"/restore", `{"name":"mine"}`).RequireError(403)
	user.Do("POST", "/v1/transactions/commit", `{"table-changes":[`+buildChange("mine")+`]}`).RequireStatus(204)
}
