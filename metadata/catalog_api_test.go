package metadata_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func TestNestedNamespaceLifecycle(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	s.Do("POST", "/v1/namespaces", `{"namespace":["sales","eu","de"],"properties":{"a":"\u0000","b":"2"}}`).RequireOK()
	const de = "/v1/namespaces/sales%1Feu%1Fde"
	s.Do("POST", "/v1/namespaces", `{"namespace":["sales","eu"]}`).RequireError(409, "AlreadyExistsException")
	assert.Equal(t, []string{"sales"}, s.ListNames("/v1/namespaces"))
	for _, parent := range []string{"sales%1Feu", "sales%251Feu"} {
		assert.Equal(t, []string{"sales.eu.de"}, s.ListNames("/v1/namespaces?parent="+parent))
	}
	s.Do("GET", "/v1/namespaces?parent=none", nil).RequireError(404, "NoSuchNamespaceException")
	assert.NotContains(t, s.Do("POST", "/v1/namespaces/sales%1Feu/tables",
		servertest.BuildCreateRequest("t", "")).DecodeLoadResult().Metadata.Location, "\x1f")

	s.Do("POST", de+"/properties", `{"updates":{"b":"3"},"removals":["b"]}`).RequireError(422, "both")
	assert.JSONEq(t, `{"updated":["c"],"removed":["b"],"missing":["z"]}`,
		s.Do("POST", de+"/properties", `{"updates":{"c":"3"},"removals":["b","z"]}`).RequireOK().String())
	assert.JSONEq(t, `{"namespace":["sales","eu","de"],"properties":{"a":"\u0000","c":"3"}}`,
		s.Do("GET", de, nil).RequireOK().String())
	s.Do("DELETE", "/v1/namespaces/sales", nil).RequireError(409, "NamespaceNotEmptyException")
	s.Do("DELETE", de, nil).RequireStatus(204)
	s.Do("HEAD", de, nil).RequireStatus(404)
}

func TestOnlyOneOfTwoStagedCreatesCommits(t *testing.T) {
	t.Parallel()
	s := servertest.NewWithNamespace(t)
	var commits []string
	for i := range 2 {
		staged := s.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest("t", `,"stage-create":true`)).
			DecodeLoadResult()
		directory, _ := storage.LocalPath(staged.Metadata.Location)
		assert.NoDirExists(t, directory)
		assert.Empty(t, staged.MetadataLocation)
		commits = append(commits,
			fmt.Sprintf(`{"requirements":[{"type":"assert-create"}],"updates":[{"action":"assign-uuid","uuid":%q},
			{"action":"add-schema","schema":%s},{"action":"set-current-schema","schema-id":-1},
			{"action":"set-location","location":%q},%s]}`,
				staged.Metadata.UUID, servertest.SchemaJSON, staged.Metadata.Location,
				servertest.BuildAppendUpdates(i+1, i+1)))
	}
	assert.Empty(t, s.ListNames(servertest.TablesPath))
	s.Do("GET", servertest.TablesPath+"/t", nil).RequireError(404, "NoSuchTableException")

	committed := s.Do("POST", servertest.TablesPath+"/t", commits[0]).DecodeLoadResult()
	s.Do("POST", servertest.TablesPath+"/t", commits[1]).RequireError(409, "CommitFailedException")
	assert.Equal(t, committed, s.Do("POST", servertest.TablesPath+"/t", commits[0]).DecodeLoadResult(), "resent")
	assert.Equal(t, committed, s.Do("GET", servertest.TablesPath+"/t", nil).DecodeLoadResult())
}

func TestPatchTableProperties(t *testing.T) {
	t.Parallel()
	s := servertest.NewWithNamespace(t)
	s.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest("t", `,"properties":{"old":"x"}`)).RequireOK()
	const path = "/api" + servertest.TablesPath + "/t/properties"
	assert.JSONEq(t,
		`{"properties":{"big":"9007199254740993","restcatalog.history.max-snapshots":"1000",
			"restcatalog.sort-on-insert":"false"}}`,
		s.Do("PATCH", path,
			`{"old":null,"big":9007199254740993,"restcatalog.sort-on-insert":false,"format-version":3}`).
			RequireOK().String())
	assert.Contains(t, s.Do("GET", servertest.TablesPath+"/t", nil).RequireOK().String(), `"format-version":3`)
	s.Do("PATCH", path, `{"fine":"1","restcatalog.inline.max-rows":"-1"}`).
		RequireError(400, "restcatalog.inline.max-rows")
	s.Do("PATCH", path, `{"uuid":"x"}`).RequireError(400, "cannot be set")
	s.Do("PATCH", path, `{"a":[]}`).RequireError(400, "must be a string")
	assert.NotContains(t, s.Do("GET", servertest.TablesPath+"/t", nil).DecodeLoadResult().Metadata.Properties, "fine")
}

func TestDroppedTablesAreRestoredOrPurged(t *testing.T) {
	t.Parallel()
	s := servertest.NewWithNamespace(t)
	kept := s.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest("kept", "")).DecodeLoadResult()
	purged := s.Do("POST", servertest.TablesPath, servertest.BuildCreateRequest("purged", "")).DecodeLoadResult()
	s.Do("DELETE", servertest.TablesPath+"/kept", nil).RequireStatus(204)
	s.Do("DELETE", servertest.TablesPath+"/purged?purgeRequested=True", nil).RequireStatus(204)
	s.Do("DELETE", "/v1/namespaces/shop", nil).RequireStatus(204)

	listing := s.Do("GET", "/api/v1/dropped-tables?namespace=shop", nil).RequireOK().String()
	assert.Contains(t, listing, kept.Metadata.UUID)
	assert.NotContains(t, listing, purged.Metadata.UUID)
	s.Do("POST", "/api/v1/dropped-tables/"+purged.Metadata.UUID+"/restore", nil).RequireError(404)
	s.Do("POST", "/api/v1/dropped-tables/"+kept.Metadata.UUID+"/restore", `{"name":"back"}`).RequireOK()
	assert.Equal(t, kept, s.Do("GET", servertest.TablesPath+"/back", nil).DecodeLoadResult())

	file, _ := storage.LocalPath(purged.MetadataLocation)
	require.FileExists(t, file, "this server does no background work")
	s.Options.NoMaintenance = false
	s.Restart()
	servertest.WaitUntil(t, func() bool {
		_, err := os.Stat(file)
		return os.IsNotExist(err)
	})
}
