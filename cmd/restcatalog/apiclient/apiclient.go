// Package apiclient is the HTTP client of the command line. It sends authenticated
// requests to restcatalog or to any other Iceberg REST catalog.
//
// A request that fails returns a *StatusError or a *TransportError. The client
// neither retries nor follows redirects. It is safe for concurrent use.
package apiclient

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

const (
	tokenTimeout       = 2 * time.Minute
	maxResponseBytes   = 512 << 20
	maxIdleConnections = 8
)

// ErrInvalidURL does not quote the URL, which may contain a password.
var ErrInvalidURL = errors.New("must be an http:// or https:// URL with no password")

// Endpoint is a catalog's URL and credentials.
type Endpoint struct {
	URL string
	// Token is a bearer token. Without it, Credential, "id:secret", is exchanged for one at TokenURL.
	Token, Credential string
	// TokenURL defaults to the catalog's own /v1/oauth/tokens, and Scope to "catalog".
	TokenURL, Scope string
}

// Client sends requests to one catalog.
type Client struct {
	// URL is the endpoint's URL without a trailing slash or /v1. Paths are relative to it.
	URL  string
	http *http.Client
}

// New returns a client that renews its token until ctx ends. It sends no request.
func New(ctx context.Context, endpoint Endpoint) (*Client, error) {
	parsed, err := url.Parse(endpoint.URL)
	if err != nil || parsed.Host == "" || parsed.User != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") {
		return nil, ErrInvalidURL
	}
	endpoint.URL = strings.TrimSuffix(strings.TrimRight(endpoint.URL, "/"), "/v1")

	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConnsPerHost = maxIdleConnections
	// Following a redirect would send the token to any host, and turn a POST into a GET that succeeds.
	httpClient := &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error {
		return http.ErrUseLastResponse
	}}
	if source := newTokenSource(ctx, endpoint, *httpClient); source != nil {
		httpClient.Transport = &oauth2.Transport{Base: transport, Source: source}
	}
	return &Client{URL: endpoint.URL, http: httpClient}, nil
}

// newTokenSource returns nil for an endpoint without credentials.
func newTokenSource(ctx context.Context, endpoint Endpoint, tokenClient http.Client) oauth2.TokenSource {
	if endpoint.Token != "" {
		return oauth2.StaticTokenSource(&oauth2.Token{AccessToken: endpoint.Token})
	}
	id, secret, _ := strings.Cut(endpoint.Credential, ":")
	if id == "" {
		return nil
	}
	config := clientcredentials.Config{
		ClientID: id, ClientSecret: secret, AuthStyle: oauth2.AuthStyleInParams,
		TokenURL: cmp.Or(endpoint.TokenURL, endpoint.URL+"/v1/oauth/tokens"),
		Scopes:   []string{cmp.Or(endpoint.Scope, "catalog")},
	}
	tokenClient.Timeout = tokenTimeout
	return config.TokenSource(context.WithValue(ctx, oauth2.HTTPClient, &tokenClient))
}

// Open sends a request and returns the body of a 2xx response, which the caller must close.
func (c *Client) Open(ctx context.Context, method, path string, body io.Reader, header http.Header) (io.ReadCloser, error) {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, body)
	if err != nil {
		return nil, err
	}
	if header != nil {
		request.Header = header
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, &TransportError{Err: err, Connected: connected.Load()}
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response.Body, nil
	}
	defer response.Body.Close()
	return nil, parseStatusError(response)
}

// Fetch is like Open, but reads the whole response body.
func (c *Client) Fetch(ctx context.Context, method, path string, body io.Reader, header http.Header) (json.RawMessage, error) {
	responseBody, err := c.Open(ctx, method, path, body, header)
	if err != nil {
		return nil, err
	}
	defer responseBody.Close()
	data, err := io.ReadAll(io.LimitReader(responseBody, maxResponseBytes))
	if err != nil {
		return nil, &TransportError{Err: err, Connected: true}
	}
	return data, nil
}

// SendJSON is like Fetch, but encodes body as JSON. A nil body is sent empty.
func (c *Client) SendJSON(ctx context.Context, method, path string, body any) (json.RawMessage, error) {
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return nil, err
		}
	}
	return c.Fetch(ctx, method, path, &encoded, http.Header{"Content-Type": {"application/json"}})
}
