package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"golang.org/x/oauth2"

	"github.com/restcatalog/restcatalog/cmd/restcatalog/apiclient"
)

// requestError is a failed request, with a message that tells the user what to do next.
type requestError struct {
	message string
	// transient is set if the same request may soon succeed.
	transient bool
	// outcomeUnknown is set if the server may have applied the request.
	outcomeUnknown bool
	// unreachable is set if no connection was established.
	unreachable bool
}

func (e *requestError) Error() string { return e.message }

const (
	authenticationHint = "\nset RESTCATALOG_CREDENTIAL to an account's id:secret, or RESTCATALOG_TOKEN to a token"
	notFoundHint       = "\n`restcatalog tables` lists the tables, and `restcatalog load --create` creates one"
)

// explainError converts an error of package apiclient to a requestError, and returns any other value unchanged.
func (c *client) explainError(ctx context.Context, err error) error {
	if statusErr, ok := errors.AsType[*apiclient.StatusError](err); ok {
		return explainStatusError(statusErr)
	}
	if transportErr, ok := errors.AsType[*apiclient.TransportError](err); ok {
		return c.explainTransportError(ctx, transportErr)
	}
	return err
}

func (c *client) explainTransportError(ctx context.Context, err *apiclient.TransportError) *requestError {
	if ctx.Err() != nil {
		return &requestError{message: "interrupted", outcomeUnknown: err.Connected}
	}
	if tokenErr, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		cause := escapeControl(cmp.Or(tokenErr.ErrorDescription, tokenErr.Response.Status))
		return &requestError{message: "authentication failed: " + cause + authenticationHint}
	}
	cause := escapeControl(cmp.Or(errors.Unwrap(err.Err), err.Err).Error())
	if !err.Connected {
		return &requestError{
			message:     fmt.Sprintf("cannot connect to %s (%s); start it with `restcatalog serve`, or set --server", c.Server, cause),
			unreachable: true,
		}
	}
	return &requestError{
		message:   fmt.Sprintf("the connection to %s was lost (%s); check --server and the server's log", c.Server, cause),
		transient: true, outcomeUnknown: true,
	}
}

func explainStatusError(err *apiclient.StatusError) *requestError {
	explained := &requestError{message: escapeControl(cmp.Or(err.Message, "the server returned "+err.Error()))}
	switch {
	case err.Status < http.StatusBadRequest:
		explained.message += "\nit redirects to " + escapeControl(err.Location) + "; set --server to that server's URL"
	case err.Status == http.StatusUnauthorized:
		explained.message += authenticationHint
	case err.Type == "NoSuchTableException", err.Type == "NoSuchNamespaceException":
		explained.message += notFoundHint
	case err.Status == http.StatusTooManyRequests, err.Type == "ServiceUnavailableException":
		explained.message += "\ntry again shortly"
		explained.transient = true
	case err.Status >= http.StatusInternalServerError:
		explained.transient = err.Type != "InternalServerError"
		explained.outcomeUnknown = true
	}
	return explained
}
