package servertest

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Response is an HTTP response whose body has been read.
type Response struct {
	t      testing.TB
	Status int
	Header http.Header
	Body   []byte
	// Err is set if the connection failed, before or during the response.
	Err error
}

// Do sends a request, and may be called from any goroutine. A body that is not nil, a string, a byte slice or an
// io.Reader is encoded as JSON. headers holds pairs of name and value.
func (s *Server) Do(method, path string, body any, headers ...string) *Response {
	s.T.Helper()
	request, err := http.NewRequest(method, s.URL+path, newBodyReader(body))
	if err != nil {
		panic(err)
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if s.Token != "" {
		request.Header.Set("Authorization", "Bearer "+s.Token)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := s.client.Do(request)
	if err != nil {
		return &Response{t: s.T, Err: err}
	}
	result := &Response{t: s.T, Status: response.StatusCode, Header: response.Header}
	result.Body, result.Err = io.ReadAll(response.Body)
	assert.NoError(s.T, response.Body.Close())
	s.validateResponse(request, result)
	return result
}

func newBodyReader(body any) io.Reader {
	switch body := body.(type) {
	case nil:
		return nil
	case string:
		return strings.NewReader(body)
	case []byte:
		return bytes.NewReader(body)
	case io.Reader:
		return body
	}
	encoded, err := json.Marshal(body)
	if err != nil {
		panic(err)
	}
	return bytes.NewReader(encoded)
}

// RequireStatus fails the test unless the response is complete and has the given status.
func (r *Response) RequireStatus(status int) *Response {
	r.t.Helper()
	require.NoError(r.t, r.Err)
	require.Equal(r.t, status, r.Status, "%.2000s", r.Body)
	return r
}

// RequireOK fails the test unless the response is complete and has status 200.
func (r *Response) RequireOK() *Response {
	r.t.Helper()
	return r.RequireStatus(http.StatusOK)
}

// RequireError fails the test unless the response is an Iceberg error with the given status, whose type and message
// contain every fragment.
func (r *Response) RequireError(status int, fragments ...string) {
	r.t.Helper()
	var body struct {
		Error struct {
			Message, Type string
			Code          int
		}
	}
	r.RequireStatus(status).Decode(&body)
	require.Equal(r.t, status, body.Error.Code)
	for _, fragment := range fragments {
		require.Contains(r.t, body.Error.Type+": "+body.Error.Message, fragment)
	}
}

// Decode decodes the JSON body into value. Untyped numbers become json.Number.
func (r *Response) Decode(value any) {
	r.t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(r.Body))
	decoder.UseNumber()
	require.NoError(r.t, decoder.Decode(value), "%.2000s", r.Body)
}

// String returns the body.
func (r *Response) String() string { return string(r.Body) }
