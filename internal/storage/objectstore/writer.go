package objectstore

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/restcatalog/restcatalog/internal/storage"
)

// An open writer holds up to parallelParts+1 parts in memory.
const (
	partBytes     = 5 << 20 // S3's minimum part size
	parallelParts = 2
	// stallTimeout cancels an upload that makes no progress.
	stallTimeout = time.Minute
)

// Create implements storage.FS.
func (s *Store) Create(ctx context.Context, path string) (storage.Writer, error) {
	o, err := s.resolveObject(path)
	if err != nil {
		return nil, err
	}
	w := &writer{object: o}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	return w, nil
}

// writer sends a small file in one request, and pipes a large one to the SDK's uploader.
type writer struct {
	object
	ctx    context.Context
	cancel context.CancelCauseFunc

	buffer   []byte
	pipe     *io.PipeWriter
	uploaded chan error

	ended bool
	err   error
}

func (w *writer) Write(data []byte) (int, error) {
	switch {
	case w.ended:
		return 0, os.ErrClosed
	case w.pipe == nil && len(w.buffer)+len(data) <= partBytes:
		w.buffer = append(w.buffer, data...)
		return len(data), nil
	case w.pipe == nil:
		w.beginUpload()
		if err := w.send(w.buffer); err != nil {
			return 0, err
		}
		w.buffer = nil
	}
	if err := w.send(data); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (w *writer) beginUpload() {
	source, pipe := io.Pipe()
	w.pipe, w.uploaded = pipe, make(chan error, 1)
	go func() {
		err := w.upload(w.ctx, w.uri, source)
		_ = source.Close()
		w.uploaded <- err
	}()
}

func (w *writer) send(data []byte) error {
	stall := time.AfterFunc(stallTimeout+getTransferTimeout(int64(len(data))), func() { w.cancel(errTimeout) })
	defer stall.Stop()
	if _, err := w.pipe.Write(data); err != nil {
		return w.finish(err)
	}
	return nil
}

func (w *writer) Close() error { return w.finish(nil) }

func (w *writer) Abort() { _ = w.finish(os.ErrClosed) }

// finish completes the upload, or aborts it if cause is not nil.
func (w *writer) finish(cause error) error {
	if w.ended {
		return w.err
	}
	w.ended, w.err = true, cause
	defer w.cancel(nil)
	if w.pipe == nil {
		if cause == nil {
			w.err = w.write(w.ctx, w.buffer)
		}
		w.buffer = nil
		return w.err
	}
	stall := time.AfterFunc(stallTimeout, func() { w.cancel(errTimeout) })
	defer stall.Stop()
	_ = w.pipe.CloseWithError(cause)
	if err := <-w.uploaded; err != nil {
		w.err = w.classify(err)
	}
	return w.err
}
