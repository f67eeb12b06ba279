package importer

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/sethvargo/go-retry"

	"github.com/restcatalog/restcatalog/cmd/restcatalog/apiclient"
	"github.com/restcatalog/restcatalog/internal/ident"
)

const requestTimeout = 2 * time.Minute

var requestBackoff = retry.WithMaxRetries(3, retry.NewExponential(200*time.Millisecond))

// client calls the Iceberg REST routes of one catalog.
type client struct {
	api *apiclient.Client
	// base is the path prefix of the standard routes, including the catalog's own prefix.
	base      string
	separator string
}

func connect(ctx context.Context, endpoint apiclient.Endpoint, warehouse string) (*client, error) {
	api, err := apiclient.New(ctx, endpoint)
	if err != nil {
		return nil, fmt.Errorf("its address %w", err)
	}
	c := &client{api: api}
	var config struct{ Defaults, Overrides map[string]string }
	query := ""
	if warehouse != "" {
		query = "?warehouse=" + url.QueryEscape(warehouse)
	}
	if err := c.call(ctx, http.MethodGet, "/v1/config"+query, nil, &config); err != nil {
		return nil, err
	}
	getSetting := func(key string) string { return cmp.Or(config.Overrides[key], config.Defaults[key]) }
	c.base = strings.TrimSuffix("/v1/"+getSetting("prefix"), "/")
	c.separator, err = url.QueryUnescape(cmp.Or(getSetting("namespace-separator"), ident.Separator))
	return c, err
}

// call decodes the response into result, unless that is nil. It retries only
// after statuses which guarantee that the request was not applied.
func (c *client) call(ctx context.Context, method, path string, body, result any) error {
	response, err := retry.DoValue(ctx, requestBackoff, func(ctx context.Context) (json.RawMessage, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		response, err := c.api.SendJSON(ctx, method, path, body)
		if apiclient.HasStatus(err, http.StatusTooManyRequests, http.StatusServiceUnavailable) {
			return nil, retry.RetryableError(err)
		}
		return response, err
	})
	if err != nil || result == nil {
		return err
	}
	if err := json.Unmarshal(response, result); err != nil {
		return fmt.Errorf("the response of %s is not that of an Iceberg REST catalog: %w", c.api.URL+path, err)
	}
	return nil
}

func (c *client) escapeNamespace(namespace ident.Namespace) string {
	return ident.Escape(strings.Join(namespace, c.separator))
}

func (c *client) getNamespacePath(namespace ident.Namespace) string {
	return c.base + "/namespaces/" + c.escapeNamespace(namespace)
}

// listing is one page of namespaces, tables or views.
type listing struct {
	Namespaces  []ident.Namespace `json:"namespaces"`
	Identifiers []ident.Table     `json:"identifiers"`
	Next        string            `json:"next-page-token"`
}

// list fetches every page. listPath ends in ? or &.
func (c *client) list(ctx context.Context, listPath string) (result listing, err error) {
	seen := map[string]bool{}
	for token := ""; !seen[token]; {
		seen[token] = true
		var page listing
		if err := c.call(ctx, http.MethodGet, listPath+"pageSize=1000&pageToken="+url.QueryEscape(token), nil, &page); err != nil {
			return result, err
		}
		result.Namespaces = append(result.Namespaces, page.Namespaces...)
		result.Identifiers = append(result.Identifiers, page.Identifiers...)
		if token = page.Next; token == "" {
			return result, nil
		}
	}
	return result, fmt.Errorf("%s repeats a page token", listPath)
}

// relationVersion holds the fields of a load response that the importer uses.
type relationVersion struct {
	Location string `json:"metadata-location"`
	Metadata struct {
		TableUUID   string            `json:"table-uuid"`
		ViewUUID    string            `json:"view-uuid"`
		Properties  map[string]string `json:"properties"`
		MetadataLog []struct {
			File string `json:"metadata-file"`
		} `json:"metadata-log"`
	} `json:"metadata"`
}

func (v *relationVersion) uuid() string { return v.Metadata.TableUUID + v.Metadata.ViewUUID }

// isSuccessorOf reports whether other is an earlier version of v.
func (v *relationVersion) isSuccessorOf(other *relationVersion) bool {
	for _, entry := range v.Metadata.MetadataLog {
		if entry.File == other.Location {
			return true
		}
	}
	return false
}

func (c *client) load(ctx context.Context, kind Kind, id ident.Table) (*relationVersion, error) {
	path := c.getNamespacePath(id.Namespace) + "/" + string(kind) + "s/" + ident.Escape(id.Name)
	if kind == Table {
		path += "?snapshots=refs"
	}
	var loaded relationVersion
	return &loaded, c.call(ctx, http.MethodGet, path, nil, &loaded)
}
