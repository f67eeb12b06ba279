package manifest

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/restcatalog/restcatalog/internal/fault"
)

const (
	// loadTimeout bounds a shared read, which continues after its callers have been canceled.
	loadTimeout = 5 * time.Minute
	// Files above smallFileBytes are read concurrently only up to a total of the cache's capacity / undecodedDivisor.
	smallFileBytes   = 256 << 10
	undecodedDivisor = 2
)

func getDecoderCount() int { return min(runtime.GOMAXPROCS(0), 8) }

// Source is the part of storage.FS that reading needs.
type Source interface {
	ReadFile(ctx context.Context, path string) ([]byte, error)
}

// Reader reads one table's manifests through the cache.
type Reader struct {
	cache  *Cache
	source Source
	table  string
}

// Reader returns a reader on a table's scoped storage. Tables share no cache entries, so one table cannot read
// another's manifests by referencing their paths.
func (c *Cache) Reader(source Source, tableUUID string) *Reader {
	return &Reader{cache: c, source: source, table: tableUUID}
}

// List returns the entries of a manifest list. Clone the slice before changing it.
func (r *Reader) List(ctx context.Context, path string) ([]Info, error) {
	return load(ctx, r, cacheKey{r.table, path, listPart}, 0, decodeList, estimateListSize)
}

// Open returns the manifest that info describes.
func (r *Reader) Open(ctx context.Context, info Info) (*Manifest, error) {
	if len(info.KeyMetadata) > 0 {
		return nil, fault.New(fault.Unsupported, "manifest %s is encrypted, and the server holds no keys", info.Path)
	}
	e, err := load(ctx, r, cacheKey{r.table, info.Path, manifestPart}, info.Length, decodeManifest, (*entries).size)
	if err != nil {
		return nil, err
	}
	if err := e.validate(&info); err != nil {
		return nil, err
	}
	return &Manifest{Info: info, entries: e}, nil
}

// Project returns the part of a manifest that a filter on the given columns needs.
func (r *Reader) Project(ctx context.Context, info Info, fieldIDs []int) (*Projection, error) {
	if p := r.getCachedProjection(&info, fieldIDs); p != nil {
		return p, nil
	}
	m, err := r.Open(ctx, info)
	if err != nil {
		return nil, err
	}
	p := &Projection{coreColumns: m.coreColumns}
	r.cache.put(cacheKey{r.table, info.Path, coreColumnsPart}, m.coreColumns, m.coreColumns.size())
	for _, id := range fieldIDs {
		column := m.getColumn(id)
		p.Columns = append(p.Columns, column)
		r.cache.put(cacheKey{r.table, info.Path, int64(id)}, column, column.size())
	}
	return p, nil
}

// getCachedProjection returns nil unless every part is cached.
func (r *Reader) getCachedProjection(info *Info, fieldIDs []int) *Projection {
	o, ok := r.cache.get(cacheKey{r.table, info.Path, coreColumnsPart}).(*coreColumns)
	if !ok || o.validate(info) != nil {
		return nil
	}
	p := &Projection{coreColumns: o, Columns: make([]*Column, len(fieldIDs))}
	for i, id := range fieldIDs {
		p.Columns[i], ok = r.cache.get(cacheKey{r.table, info.Path, int64(id)}).(*Column)
		if !ok {
			return nil
		}
	}
	return p
}

// load returns a cached value, or reads it once for all concurrent callers. The
// read outlives the caller that started it, whose cancellation must not fail the rest.
func load[T any](
	ctx context.Context, r *Reader, key cacheKey, length int64, decode func(path string, data []byte) (T, error),
	size func(T) int,
) (value T, err error) {
	c := r.cache
	if value, ok := c.get(key).(T); ok {
		return value, nil
	}
	if err := ctx.Err(); err != nil {
		return value, err
	}
	loaded := c.loads.DoChan(fmt.Sprintf("%d %s %s", key.part, key.table, key.path), func() (_ any, err error) {
		defer fault.Recover(&err, fault.Internal, "read "+key.path)
		if value := c.get(key); value != nil {
			return value, nil // another read ended since the lookup above
		}
		c.misses.Inc()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), loadTimeout)
		defer cancel()
		if length > smallFileBytes {
			reservedBytes := min(length, c.maxBytes/undecodedDivisor)
			if err := c.undecodedBytes.Acquire(ctx, reservedBytes); err != nil {
				return nil, fault.New(fault.Busy, "too many manifests are being read: %w", err)
			}
			defer c.undecodedBytes.Release(reservedBytes)
		}
		data, err := r.source.ReadFile(ctx, key.path)
		if err != nil {
			return nil, err
		}
		c.decoders <- struct{}{}
		defer func() { <-c.decoders }()
		value, err := decode(key.path, data)
		if err == nil {
			c.put(key, value, size(value))
		}
		return value, err
	})
	select {
	case <-ctx.Done():
		return value, ctx.Err()
	case result := <-loaded:
		value, _ = result.Val.(T)
		return value, result.Err
	}
}
