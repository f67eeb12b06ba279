package handlers

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// maxWriteBytes is the size of each write, which the client must read within stallTimeout.
const maxWriteBytes = 1 << 20

// responseWriter records the response status, and times out on a stalled client.
type responseWriter struct {
	http.ResponseWriter
	controller   *http.ResponseController
	stallTimeout time.Duration
	status       int
	// hasWriteFailed is true if the last write to the client failed.
	hasWriteFailed bool
}

func (w *responseWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *responseWriter) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

func (w *responseWriter) Write(data []byte) (written int, err error) {
	if w.status == 0 {
		w.status = http.StatusOK
	}
	for err == nil && written < len(data) {
		w.renewWriteDeadline()
		var n int
		n, err = w.ResponseWriter.Write(data[written:min(written+maxWriteBytes, len(data))])
		written += n
	}
	w.hasWriteFailed = err != nil
	return written, err
}

func (w *responseWriter) renewWriteDeadline() {
	_ = w.controller.SetWriteDeadline(time.Now().Add(w.stallTimeout)) // fails only if the write will too
}

// limitBody rejects a Content-Length above limit, and wraps the body to enforce limit and classify read errors.
func (w *responseWriter) limitBody(r *http.Request, limit int64) error {
	if r.ContentLength > limit {
		return newBodyTooLargeError(limit)
	}
	if r.ContentLength != 0 {
		r.Body = &requestBody{ReadCloser: http.MaxBytesReader(w.ResponseWriter, r.Body, limit), writer: w}
	}
	return nil
}

func newBodyTooLargeError(limit int64) error {
	return fault.New(fault.TooLarge, "the body is larger than this call's limit of %s", humanize.IBytes(uint64(limit)))
}

type requestBody struct {
	io.ReadCloser
	writer *responseWriter
	isDone bool
}

func (b *requestBody) Read(target []byte) (int, error) {
	// At the body's end net/http clears the deadline and watches for a disconnect; a new deadline would cancel the
	// request.
	if !b.isDone {
		// fails only if the read will too
		_ = b.writer.controller.SetReadDeadline(time.Now().Add(b.writer.stallTimeout))
	}
	n, err := b.ReadCloser.Read(target)
	b.isDone = err != nil
	if err == nil || err == io.EOF {
		return n, err
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return n, newBodyTooLargeError(tooLarge.Limit)
	}
	// Not wrapped: a decoder must never mistake a broken connection for EOF.
	return n, fault.New(fault.Invalid, "incomplete request body: %v", err)
}
