package servertest

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/restcatalog/restcatalog/internal/ident"
)

// Paths in the namespace that NewWithNamespace creates, and minimal definitions for request bodies.
const (
	TablesPath      = "/v1/namespaces/shop/tables"
	ViewsPath       = "/v1/namespaces/shop/views"
	SchemaJSON      = `{"type":"struct","fields":[{"id":1,"name":"id","required":false,"type":"long"}]}`
	ViewVersionJSON = `{"version-id":1,"schema-id":0,"timestamp-ms":1,"summary":{},"default-namespace":[],
		"representations":[{"type":"sql","sql":"select 1","dialect":"spark"}]}`
)

// LoadResult holds the fields that tests inspect in a response that loads a table or a view.
type LoadResult struct {
	MetadataLocation string `json:"metadata-location"`
	Metadata         struct {
		UUID       string `json:"table-uuid"`
		Location   string
		Properties map[string]string
		Snapshots  []json.RawMessage
	}
}

// DecodeLoadResult requires status 200, and decodes the body.
func (r *Response) DecodeLoadResult() (table LoadResult) {
	r.t.Helper()
	r.RequireOK().Decode(&table)
	return table
}

// BuildCreateRequest returns the body that creates a table or a view with SchemaJSON. extraFields is empty, or JSON
// members with a leading comma.
func BuildCreateRequest(name, extraFields string) string {
	quoted, _ := json.Marshal(name)
	return fmt.Sprintf(`{"name":%s,"schema":%s%s}`, quoted, SchemaJSON, extraFields)
}

// BuildCreateViewRequest returns the body that creates a view with SchemaJSON and ViewVersionJSON.
func BuildCreateViewRequest(name string) string {
	return BuildCreateRequest(name, `,"view-version":`+ViewVersionJSON)
}

// BuildAppendUpdates returns the updates that append the snapshots with IDs from first to last to the main branch.
func BuildAppendUpdates(first, last int) string {
	var updates []string
	for id := first; id <= last; id++ {
		updates = append(updates,
			fmt.Sprintf(`{"action":"add-snapshot","snapshot":{"snapshot-id":%d,"sequence-number":%[1]d,
			"timestamp-ms":%d,
			"manifest-list":"file:///list-%[1]d.avro","summary":{"operation":"append"}}},
			{"action":"set-snapshot-ref","ref-name":"main","type":"branch","snapshot-id":%[1]d}`, id,
				time.Now().UnixMilli()))
	}
	return strings.Join(updates, ",")
}

// ListNames returns the names in one page of a listing of tables, views or namespaces.
func (s *Server) ListNames(path string) (names []string) {
	var page struct {
		Identifiers []ident.Table
		Namespaces  []ident.Namespace
	}
	s.Do("GET", path, nil).RequireOK().Decode(&page)
	for _, id := range page.Identifiers {
		names = append(names, id.Name)
	}
	for _, namespace := range page.Namespaces {
		names = append(names, namespace.String())
	}
	return names
}
