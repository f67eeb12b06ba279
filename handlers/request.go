package handlers

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-chi/chi/v5"
	"golang.org/x/sync/semaphore"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/tempfile"
)

func withValue(r *http.Request, key, value any) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), key, value))
}

// getPathParam decodes one segment, once. A plus is a space, as the Java client writes it.
func getPathParam(r *http.Request, name string) string {
	text, _ := url.QueryUnescape(chi.URLParam(r, name)) // net/http has rejected an invalid escape
	return text
}

// parseNamespace returns the path's {namespace}.
func parseNamespace(r *http.Request) ident.Namespace {
	return ident.ParseNamespace(getPathParam(r, "namespace"))
}

// parseTable returns the path's {namespace} with its {table} or {view}.
func parseTable(r *http.Request) ident.Table {
	return ident.Table{Namespace: parseNamespace(r), Name: cmp.Or(getPathParam(r, "table"), getPathParam(r, "view"))}
}

// checkURL rejects invalid path parameters, and malformed or duplicate query parameters.
func checkURL(r *http.Request) error {
	for _, name := range chi.RouteContext(r.Context()).URLParams.Keys {
		var err error
		switch name {
		case "*":
		case "namespace":
			err = parseNamespace(r).Validate()
		default:
			err = ident.ValidateName(name, getPathParam(r, name))
		}
		if err != nil {
			return err
		}
	}
	if r.URL.RawQuery == "" {
		return nil
	}
	// URL.Query would drop a malformed parameter, and a dropped filter would return wrong rows.
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return fault.New(fault.Invalid, "cannot read the query (%w); percent-encode it, as curl --url-query does", err)
	}
	for name, texts := range values {
		if len(texts) > 1 && name != "null" {
			return fault.New(fault.Invalid, "the query parameter %q is given more than once", name)
		}
		if !utf8.ValidString(texts[0]) || strings.Contains(texts[0], "\x00") {
			return fault.New(fault.Invalid, "the query parameter %q must be UTF-8 with no 0x00 byte", name)
		}
	}
	return nil
}

// query reads a request's parameters and keeps the first error for Err.
type query struct {
	url.Values
	err error
}

// parseQuery returns the request's parameters. If known is not empty, it rejects any other name, so that a misspelt
// dry-run or where is never silently ignored.
func parseQuery(r *http.Request, known ...string) *query {
	q := &query{Values: r.URL.Query()}
	for name := range q.Values {
		if len(known) > 0 && !slices.Contains(known, name) {
			q.fail("unknown query parameter %q; this call takes %s", name, strings.Join(known, ", "))
		}
	}
	return q
}

func (q *query) fail(format string, args ...any) {
	q.err = cmp.Or(q.err, fault.New(fault.Invalid, format, args...))
}

// Err returns the first error in the parameters read so far.
func (q *query) Err() error { return q.err }

// Bool returns the parameter, or fallback if it is absent.
func (q *query) Bool(name string, fallback bool) bool {
	return parseParam(q, name, fallback, strconv.ParseBool, "true or false")
}

// Int returns the parameter, or fallback if it is absent.
func (q *query) Int(name string, fallback int64) int64 {
	return parseParam(q, name, fallback, func(text string) (int64, error) {
		return strconv.ParseInt(text, 10, 64)
	}, "a whole number")
}

// parseParam returns a parameter of any type, or fallback if it is absent; expected describes a valid value.
func parseParam[T any](q *query, name string, fallback T, parse func(string) (T, error), expected string) T {
	if !q.Has(name) {
		return fallback
	}
	value, err := parse(q.Get(name))
	if err != nil {
		q.fail("the query parameter %s must be %s, not %q", name, expected, q.Get(name))
	}
	return value
}

// readBody reads a whole JSON body. It validates UTF-8, since decoders silently keep or replace invalid bytes.
func readBody(r *http.Request) ([]byte, error) {
	body, err := readWithinLimit(r)
	if err == nil && !utf8.Valid(body) {
		return nil, fault.New(fault.Invalid, "the body is not UTF-8, which JSON must be")
	}
	return body, err
}

func readWithinLimit(r *http.Request) ([]byte, error) {
	var body bytes.Buffer
	reservation, _ := r.Context().Value(bodyReservationKey{}).(*bodyReservation)
	if reservation == nil {
		body.Grow(int(max(r.ContentLength, 0)) + bytes.MinRead)
		_, err := body.ReadFrom(r.Body)
		return body.Bytes(), err
	}
	received := &tempfile.Buffer{Directory: reservation.spillDir, MaxMemoryBytes: smallBodyBytes}
	defer received.Close()
	_, err := io.Copy(received, r.Body)
	if cause, ok := errors.AsType[*os.PathError](err); ok {
		return nil, fault.New(fault.Unavailable, "cannot store the request body in the temporary directory: %w",
			cause.Err)
	}
	if err == nil {
		err = reservation.growTo(received.Size())
	}
	if err != nil {
		return nil, err
	}
	body.Grow(int(received.Size()) + bytes.MinRead)
	_, err = body.ReadFrom(received.NewReader())
	return body.Bytes(), err
}

// bodyReservation is one request's share of the memory for large bodies. A body is buffered in spillDir until it is
// complete, so that a slow client cannot block others.
type bodyReservation struct {
	pool     *semaphore.Weighted
	spillDir string
	bytes    int64
}

type bodyReservationKey struct{}

func (c *bodyReservation) growTo(length int64) error {
	if extraBytes := length - smallBodyBytes - c.bytes; extraBytes > 0 {
		if !c.pool.TryAcquire(extraBytes) {
			return fault.New(fault.Busy, "too many large requests are in progress; try again, or raise --memory-limit")
		}
		c.bytes += extraBytes
	}
	return nil
}

func (c *bodyReservation) release() { c.pool.Release(c.bytes) }

// readJSON decodes a standard request's body, ignoring keys that newer clients may add.
func readJSON(r *http.Request, target any) error {
	body, err := readBody(r)
	if err != nil {
		return err
	}
	return classifyJSONError(json.Unmarshal(body, target))
}

// readStrictJSON decodes a body of our own API, where an unknown key is an error.
func readStrictJSON(r *http.Request, target any) error {
	body, err := readBody(r)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	err = decoder.Decode(target)
	if err == nil && len(bytes.TrimSpace(body[decoder.InputOffset():])) > 0 {
		err = errors.New("more text follows the first value")
	}
	return classifyJSONError(err)
}

func classifyJSONError(err error) error {
	if err == nil || fault.KindOf(err) != fault.Internal {
		return err
	}
	if typeErr, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && typeErr.Err != nil {
		return fault.New(fault.Invalid, "malformed request: %s: %w", cmp.Or(typeErr.Field, "the body"), typeErr.Err)
	} else if ok {
		return fault.New(fault.Invalid, "malformed request: %s cannot be a JSON %s",
			cmp.Or(typeErr.Field, "the body"), typeErr.Value)
	}
	return fault.New(fault.Invalid, "malformed JSON request: %w", err)
}
