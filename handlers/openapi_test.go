package handlers_test

import (
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/server/servertest"
)

// isAPIRoute reports false for the console's routes, which the OpenAPI document omits.
func isAPIRoute(pattern string) bool {
	return pattern != "/" && !strings.HasPrefix(pattern, "/console")
}

func TestOpenAPIDocumentMatchesRoutes(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	served, err := openapi3.NewLoader().LoadFromData(s.Do("GET", "/openapi.json", nil).RequireOK().Body)
	require.NoError(t, err)
	require.NoError(t, served.Validate(t.Context()))

	var described, routed []string
	for path, item := range served.Paths.Map() {
		for method := range item.Operations() {
			described = append(described, method+" "+path)
		}
	}
	for _, route := range s.Handler.ListRoutes() {
		if isAPIRoute(route.Pattern) {
			routed = append(routed, route.Method+" "+route.Pattern)
		}
	}
	require.ElementsMatch(t, routed, described)
}
