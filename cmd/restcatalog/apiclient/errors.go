package apiclient

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
)

// StatusError is a response whose status is not 2xx.
type StatusError struct {
	Status int
	// Type and Message come from Iceberg's error response. They are empty for any other body.
	Type, Message string
	// Location is the target of a redirect.
	Location string
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("%d %s", e.Status, cmp.Or(e.Message, http.StatusText(e.Status)))
}

func parseStatusError(response *http.Response) *StatusError {
	var body struct {
		Error struct{ Message, Type string }
	}
	// A proxy's error page is not JSON; the status alone then describes the error.
	_ = json.NewDecoder(io.LimitReader(response.Body, maxResponseBytes)).Decode(&body)
	return &StatusError{
		Status: response.StatusCode, Type: body.Error.Type, Message: body.Error.Message,
		Location: response.Header.Get("Location"),
	}
}

// HasStatus reports whether err is a StatusError with one of the statuses.
func HasStatus(err error, statuses ...int) bool {
	statusErr, ok := errors.AsType[*StatusError](err)
	return ok && slices.Contains(statuses, statusErr.Status)
}

// TransportError is a request that received no complete response.
type TransportError struct {
	Err error
	// Connected is set if a connection was established, so the server may have applied the request.
	Connected bool
}

func (e *TransportError) Error() string { return e.Err.Error() }

func (e *TransportError) Unwrap() error { return e.Err }
