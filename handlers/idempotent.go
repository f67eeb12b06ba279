package handlers

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"strings"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/idempotency"
)

// serveIdempotent serves a request with an Idempotency-Key, or replays the response stored under that key.
func (s *Server) serveIdempotent(rt route, key string, w http.ResponseWriter, r *http.Request) error {
	var body []byte
	source := io.Reader(r.Body)
	if rt.replay != nil {
		var err error
		if body, err = readBody(r); err != nil {
			return err
		}
		source = bytes.NewReader(body)
	}
	ctx, claim := idempotency.Begin(r.Context(), key, r.Method+" "+r.URL.RequestURI(), source)
	replay := func(outcome *idempotency.Outcome) error {
		if rt.replay != nil && outcome.Status < http.StatusMultipleChoices {
			r.Body = io.NopCloser(bytes.NewReader(body))
			return rt.replay(w, r)
		}
		return sendOutcome(w, *outcome)
	}
	if stored, err := s.services.Idempotency.GetOutcome(ctx, claim); err != nil {
		return err
	} else if stored != nil {
		return replay(stored)
	}

	claimedRequest := r.WithContext(ctx)
	claimedRequest.Body = io.NopCloser(claim)
	response := &bufferedResponse{ResponseWriter: w, status: http.StatusOK, buffersBody: rt.replay == nil}
	response.storeKey = func() {
		if !claim.Staged() {
			s.storeOutcome(context.WithoutCancel(ctx), claim,
				idempotency.Outcome{Status: response.status, Body: response.body.Bytes()})
		}
	}
	serveErr := rt.serve(response, claimedRequest)
	if response.isSent {
		return serveErr
	}
	if serveErr == nil {
		return response.send()
	}
	ctx = context.WithoutCancel(ctx)
	if errResponse := buildErrorResponse(ctx, serveErr); isFinalError(rt, errResponse) {
		encoded, _ := json.Marshal(map[string]errorResponse{"error": errResponse}) // plain strings and a number
		s.storeOutcome(ctx, claim, idempotency.Outcome{Status: errResponse.Code, Body: encoded})
	}
	// The error may be caused by a concurrent duplicate of this request that committed first.
	switch concurrent, err := s.services.Idempotency.GetOutcome(ctx, claim); {
	case fault.Is(err, fault.Unprocessable):
		return err
	case err == nil && concurrent != nil:
		return replay(concurrent)
	}
	return serveErr
}

// isFinalError reports whether a retry must get the same error, as the Iceberg REST protocol requires. An error under
// /api/v1 is not stored, so that the user can fix its cause and reuse the key.
func isFinalError(rt route, response errorResponse) bool {
	switch response.Code {
	case http.StatusBadRequest, http.StatusNotFound, http.StatusConflict, http.StatusUnprocessableEntity:
		return strings.HasPrefix(rt.pattern, "/v1/")
	}
	return false
}

// storeOutcome logs its errors, since the request's result is already final.
func (s *Server) storeOutcome(ctx context.Context, claim *idempotency.Claim, outcome idempotency.Outcome) {
	if err := s.services.Idempotency.SaveOutcome(ctx, claim, outcome); err != nil {
		slog.WarnContext(ctx, "cannot store an idempotency key", "error", err)
	}
}

func sendOutcome(w http.ResponseWriter, outcome idempotency.Outcome) error {
	if len(outcome.Body) == 0 {
		w.WriteHeader(outcome.Status)
		return nil
	}
	return writeEncodedJSON(w, outcome.Status, outcome.Body)
}

// bufferedResponse delays a response until its idempotency key is stored. A body that is not stored with the key, such
// as a table's metadata, is written through without a copy.
type bufferedResponse struct {
	http.ResponseWriter
	status      int
	body        bytes.Buffer
	buffersBody bool
	storeKey    func()
	isSent      bool
}

func (b *bufferedResponse) WriteHeader(status int) { b.status = status }

func (b *bufferedResponse) Write(data []byte) (int, error) {
	if b.buffersBody {
		return b.body.Write(data)
	}
	if !b.isSent {
		if err := b.send(); err != nil {
			return 0, err
		}
	}
	return b.ResponseWriter.Write(data)
}

// send stores the key, and then sends the status and the buffered body.
func (b *bufferedResponse) send() error {
	b.storeKey()
	b.isSent = true
	b.ResponseWriter.WriteHeader(b.status)
	_, err := b.body.WriteTo(b.ResponseWriter)
	return err
}
