package servertest

import (
	"encoding/json"
	"net/http"
	"sync"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/go-chi/chi/v5"
	"github.com/stretchr/testify/assert"

	"github.com/restcatalog/restcatalog/openapi"
)

// apiSpec is the OpenAPI document, with a router over its paths. A test in handlers checks that the server has
// exactly the same routes.
type apiSpec struct {
	document *openapi3.T
	router   chi.Router
}

var loadSpec = sync.OnceValues(func() (*apiSpec, error) {
	encoded, err := openapi.Document()
	if err != nil {
		return nil, err
	}
	document, err := openapi3.NewLoader().LoadFromData(encoded)
	if err != nil {
		return nil, err
	}
	router := chi.NewRouter()
	for pattern, item := range document.Paths.Map() {
		for method := range item.Operations() {
			router.Method(method, pattern, http.NotFoundHandler())
		}
	}
	return &apiSpec{document, router}, nil
})

// FindRoute returns the pattern of the OpenAPI path that matches a request, or "" if there is none.
func (s *Server) FindRoute(method, escapedPath string) string {
	s.T.Helper()
	spec, err := loadSpec()
	if !assert.NoError(s.T, err) {
		return ""
	}
	return spec.router.Find(chi.NewRouteContext(), method, escapedPath)
}

// validateResponse checks the status, content type and JSON body of a complete response to an API route.
func (s *Server) validateResponse(request *http.Request, actual *Response) {
	s.T.Helper()
	pattern := s.FindRoute(request.Method, request.URL.EscapedPath())
	if pattern == "" || actual.Err != nil {
		return
	}
	spec, _ := loadSpec() // FindRoute has reported any error.
	route := request.Method + " " + pattern
	expected := spec.document.Paths.Value(pattern).GetOperation(request.Method).Responses.Status(actual.Status)
	if !assert.NotNil(s.T, expected, "%s: status %d is not in openapi/paths", route, actual.Status) {
		return
	}
	if len(expected.Value.Content) == 0 || request.Method == http.MethodHead {
		return
	}
	contentType := actual.Header.Get("Content-Type")
	content := expected.Value.Content.Get(contentType)
	if !assert.NotNil(s.T, content, "%s: content type %q is not in openapi/paths", route, contentType) {
		return
	}
	if content.Schema == nil || contentType != "application/json" {
		return
	}
	var body any
	if assert.NoError(s.T, json.Unmarshal(actual.Body, &body)) {
		assert.NoError(s.T, content.Schema.Value.VisitJSON(body), "%s: the body does not match its schema", route)
	}
}
