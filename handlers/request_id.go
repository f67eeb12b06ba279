package handlers

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strconv"
)

type requestIDKey struct{}

var validRequestID = regexp.MustCompile(`^[\w.:-]{1,64}$`)

// newRequestID keeps the id that a proxy gave the request, if it is safe to log.
func newRequestID(r *http.Request) string {
	if id := r.Header.Get("X-Request-Id"); id != "" && validRequestID.MatchString(id) {
		return id
	}
	return strconv.FormatUint(rand.Uint64(), 36)
}

func getRequestID(ctx context.Context) string {
	id, _ := ctx.Value(requestIDKey{}).(string)
	return id
}

// LogRequestIDs returns a log handler that adds the request's id to each record made while serving it.
func LogRequestIDs(next slog.Handler) slog.Handler { return requestIDLogger{next} }

type requestIDLogger struct{ slog.Handler }

func (l requestIDLogger) Handle(ctx context.Context, record slog.Record) error {
	if id := getRequestID(ctx); id != "" {
		record.AddAttrs(slog.String("request_id", id))
	}
	return l.Handler.Handle(ctx, record)
}

func (l requestIDLogger) WithAttrs(attrs []slog.Attr) slog.Handler {
	return requestIDLogger{l.Handler.WithAttrs(attrs)}
}

func (l requestIDLogger) WithGroup(name string) slog.Handler {
	return requestIDLogger{l.Handler.WithGroup(name)}
}
