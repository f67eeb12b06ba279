package keyindex

import (
	"context"
	"errors"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/sizedlru"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/runtimefilter"
)

// Cache holds decoded indexes. It is safe for concurrent use.
type Cache struct {
	// readers bounds the memory of indexes that are in use and not in the cache.
	readers chan struct{}
	lookups *prometheus.CounterVec
	indexes *sizedlru.Cache[*runtimefilter.Index]
}

const (
	maxParallelReads   = 8
	entryOverheadBytes = 256
)

// NewCache returns a cache of at most maxBytes. The registerer may be nil.
func NewCache(maxBytes int64, registerer prometheus.Registerer) *Cache {
	c := &Cache{readers: make(chan struct{}, maxParallelReads)}
	c.lookups = promauto.With(registerer).NewCounterVec(prometheus.CounterOpts{
		Name: "restcatalog_key_index_lookups_total", Help: "Lookups of a file's key index, by where it was found.",
	}, []string{"result"})
	c.indexes = sizedlru.New(maxBytes, func(index *runtimefilter.Index) int64 {
		return index.Bytes() + entryOverheadBytes
	})
	return c
}

// mayContain returns false only if the file's index proves that the column contains none of the keys.
func (p *Probe) mayContain(ctx context.Context, file *manifest.File, fieldID int, keys *runtimefilter.KeySet) bool {
	c, path, tag := p.cache, p.indexes.buildPath(file.Path, fieldID), p.indexes.computeTag(file.SnapshotID, fieldID)
	if index, ok := c.indexes.Get(path); ok && matchesTag(index, tag) {
		c.lookups.WithLabelValues("cached").Inc()
		return index.MayContainAny(keys)
	}
	c.readers <- struct{}{}
	defer func() { <-c.readers }()
	index, err := readIndex(ctx, p.indexes, path, tag)
	if err != nil {
		c.lookups.WithLabelValues("missing").Inc()
		if fault.Is(err, fault.NotFound) || fault.Is(err, fault.Corrupt) {
			p.onMissing()
		}
		if !fault.Is(err, fault.NotFound) && ctx.Err() == nil {
			slog.WarnContext(ctx, "cannot use a key index; its data file is not pruned", "path", path, "error", err)
		}
		return true
	}
	c.lookups.WithLabelValues("read").Inc()
	c.indexes.Put(path, index)
	return index.MayContainAny(keys)
}

func matchesTag(index *runtimefilter.Index, tag int64) bool {
	return index.Tag() == 0 || index.Tag() == tag
}

// readIndex reads an index. It deletes one that is corrupt or stale, so that it is treated as missing and rebuilt.
func readIndex(ctx context.Context, indexes Indexes, path string, tag int64) (*runtimefilter.Index, error) {
	data, err := indexes.fs.ReadFile(ctx, path)
	if err != nil {
		return nil, err
	}
	index, err := runtimefilter.DecodeIndex(data)
	if err == nil && !matchesTag(index, tag) {
		err = errors.New("the index was built for a previous file at the same path, or with another name mapping")
	}
	if err != nil {
		return nil, fault.New(fault.Corrupt, "%w", errors.Join(err, indexes.fs.Remove(ctx, path)))
	}
	return index, nil
}
