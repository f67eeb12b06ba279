package objectstore

import (
	"context"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
)

const (
	// Parquet and Puffin readers make several small reads near the end of a
	// file, which one request for its tail serves.
	tailBytes = 128 << 10
	// A longer read is split, since one connection gets only part of a store's bandwidth.
	rangeBytes     = 4 << 20
	parallelRanges = 8
)

// Open implements storage.FS.
func (s *Store) Open(ctx context.Context, path string) (storage.File, error) {
	o, err := s.resolveObject(path)
	if err != nil {
		return nil, err
	}
	info, err := o.statWithRetries(ctx)
	if err != nil {
		return nil, err
	}
	return &file{object: o, ctx: ctx, size: info.Size}, nil
}

type file struct {
	object
	ctx  context.Context
	size int64

	mu   sync.Mutex
	tail []byte
}

func (f *file) Size() int64 { return f.size }

func (f *file) Close() error { return nil }

func (f *file) ReadAt(buffer []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, fault.New(fault.Corrupt, "%s: read at a negative offset", f.path)
	}
	available := buffer[:max(0, min(int64(len(buffer)), f.size-offset))]
	if err := f.fill(available, offset); err != nil {
		return 0, err
	}
	if len(available) < len(buffer) {
		return len(available), io.EOF
	}
	return len(available), nil
}

func (f *file) fill(buffer []byte, offset int64) error {
	switch tailStart := max(0, f.size-tailBytes); {
	case len(buffer) == 0:
		return nil
	case offset >= tailStart:
		tail, err := f.loadTail(tailStart)
		if err == nil {
			copy(buffer, tail[offset-tailStart:])
		}
		return err
	}
	group, ctx := errgroup.WithContext(f.ctx)
	group.SetLimit(parallelRanges)
	for start := 0; start < len(buffer); start += rangeBytes {
		group.Go(func() error {
			return f.fetch(ctx, buffer[start:min(start+rangeBytes, len(buffer))], offset+int64(start))
		})
	}
	return group.Wait()
}

func (f *file) loadTail(start int64) ([]byte, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.tail == nil {
		tail := make([]byte, f.size-start)
		if err := f.fetch(f.ctx, tail, start); err != nil {
			return nil, err
		}
		f.tail = tail
	}
	return f.tail, nil
}

func (f *file) fetch(ctx context.Context, buffer []byte, offset int64) error {
	length := int64(len(buffer))
	return f.retry(ctx, getTransferTimeout(length), func(ctx context.Context, _ *time.Timer) error {
		body, size, err := f.get(ctx, f.uri, offset, length)
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }()
		if size >= 0 && size != length { // a store that ignored the range would give the wrong bytes
			return fault.New(fault.Corrupt, "%s: requested %d bytes at offset %d and received %d", f.path, length, offset, size)
		}
		_, err = io.ReadFull(body, buffer)
		return err
	})
}
