package handlers

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// writeJSON sends value as the whole response body.
func writeJSON(w http.ResponseWriter, status int, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return writeEncodedJSON(w, status, body, []byte("\n"))
}

// writeEncodedJSON sends parts that together are one JSON value.
func writeEncodedJSON(w http.ResponseWriter, status int, parts ...[]byte) error {
	length := 0
	for _, part := range parts {
		length += len(part)
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(length))
	w.WriteHeader(status)
	for _, part := range parts {
		if _, err := w.Write(part); err != nil {
			return err
		}
	}
	return nil
}

// writeNoContent sends 204 unless err is set.
func writeNoContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// errorResponse is the ErrorModel in Iceberg's error body.
type errorResponse struct {
	Message string `json:"message"`
	Type    string `json:"type"`
	Code    int    `json:"code"`
}

// statusClientClosed marks, in metrics, a request whose client disconnected.
const statusClientClosed = 499

var errorResponses = map[fault.Kind]errorResponse{
	fault.Invalid:           {Code: 400, Type: "BadRequestException"},
	fault.Unauthenticated:   {Code: 401, Type: "NotAuthorizedException"},
	fault.Forbidden:         {Code: 403, Type: "ForbiddenException"},
	fault.NotFound:          {Code: 404, Type: "NotFoundException"},
	fault.NoSuchNamespace:   {Code: 404, Type: "NoSuchNamespaceException"},
	fault.NoSuchTable:       {Code: 404, Type: "NoSuchTableException"},
	fault.NoSuchView:        {Code: 404, Type: "NoSuchViewException"},
	fault.NoSuchPlan:        {Code: 404, Type: "NoSuchPlanIdException"},
	fault.NoSuchPlanTask:    {Code: 404, Type: "NoSuchPlanTaskException"},
	fault.NoSuchWarehouse:   {Code: 404, Type: "NoSuchWarehouseException"},
	fault.Unsupported:       {Code: 406, Type: "UnsupportedOperationException"},
	fault.AlreadyExists:     {Code: 409, Type: "AlreadyExistsException"},
	fault.NamespaceNotEmpty: {Code: 409, Type: "NamespaceNotEmptyException"},
	fault.CommitConflict:    {Code: 409, Type: "CommitFailedException"},
	fault.Conflict:          {Code: 409, Type: "ConflictException"},
	fault.TooLarge:          {Code: 413, Type: "RequestTooLargeException"},
	fault.UnsupportedMedia:  {Code: 415, Type: "UnsupportedMediaTypeException"},
	fault.Unprocessable:     {Code: 422, Type: "UnprocessableEntityException"},
	fault.Corrupt:           {Code: 422, Type: "CorruptFileException"},
	fault.Busy:              {Code: 429, Type: "TooManyRequestsException"},
	fault.CommitUnknown:     {Code: 500, Type: "CommitStateUnknownException"},
	fault.Unavailable:       {Code: 503, Type: "ServiceUnavailableException"},
}

// buildErrorResponse is the only mapping from errors to HTTP statuses. It replaces the message of an internal error
// with the request ID, under which the error is logged.
func buildErrorResponse(ctx context.Context, err error) errorResponse {
	if response, known := errorResponses[fault.KindOf(err)]; known {
		response.Message = err.Error()
		return response
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return errorResponse{Code: statusClientClosed, Type: "CancelledException", Message: "the request was cancelled"}
	}
	return errorResponse{
		Code: 500, Type: "InternalServerError",
		Message: "internal error; see request " + getRequestID(ctx) + " in the server's log",
	}
}

func writeErrorResponse(w http.ResponseWriter, response errorResponse) error {
	header := w.Header()
	for _, stale := range []string{"Content-Encoding", "Content-Disposition", "ETag"} {
		delete(header, stale)
	}
	switch response.Code {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		header.Set("Retry-After", "1")
	case http.StatusUnauthorized:
		header.Set("WWW-Authenticate", "Bearer")
	}
	return writeJSON(w, response.Code, map[string]errorResponse{"error": response})
}

// writeResult sends value with 200 unless err is set.
func writeResult(w http.ResponseWriter, value any, err error) error {
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, value)
}
