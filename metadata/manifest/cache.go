package manifest

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"
)

// Cache holds decoded manifests and lists. It is safe for concurrent use.
//
// The columns that filters test are cached separately from whole manifests and are evicted later, so that a table too
// large to cache is still planned without reading its manifests again. Eviction is random among recently used items:
// plans read manifests cyclically, which would give an LRU cache no hits.
type Cache struct {
	maxBytes       int64
	loads          singleflight.Group
	decoders       chan struct{}       // bounds the memory that decoding takes
	undecodedBytes *semaphore.Weighted // bounds the total size of large files that wait for a decoder

	mu           sync.Mutex
	files        cacheTier
	parts        cacheTier
	hits, misses prometheus.Counter
}

// cacheTier is a set of items that are evicted under one policy.
type cacheTier struct {
	items map[cacheKey]*cacheItem
	bytes int64
}

type cacheKey struct {
	table, path string
	part        int64 // a field id, or one of the constants below
}

const (
	listPart int64 = -1<<40 - iota
	manifestPart
	coreColumnsPart
)

type cacheItem struct {
	value    any
	bytes    int64
	lastUsed time.Time
}

const (
	itemOverhead    = 160
	evictionSamples = 8
	idleTimeout     = 30 * time.Second
)

// NewCache returns a cache of at most maxBytes. The registerer may be nil.
func NewCache(maxBytes int64, registerer prometheus.Registerer) *Cache {
	metrics := promauto.With(registerer)
	lookups := metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "restcatalog_manifest_cache_lookups_total", Help: "Lookups in the manifest cache, by result.",
	}, []string{"result"})
	c := &Cache{
		maxBytes:       maxBytes,
		decoders:       make(chan struct{}, getDecoderCount()),
		undecodedBytes: semaphore.NewWeighted(maxBytes / undecodedDivisor),
		files:          cacheTier{items: map[cacheKey]*cacheItem{}},
		parts:          cacheTier{items: map[cacheKey]*cacheItem{}},
		hits:           lookups.WithLabelValues("hit"),
		misses:         lookups.WithLabelValues("miss"),
	}
	metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "restcatalog_manifest_cache_bytes", Help: "Bytes held by the manifest cache.",
	}, func() float64 { return float64(c.SizeBytes()) })
	return c
}

// SizeBytes returns the estimated size of the cached items.
func (c *Cache) SizeBytes() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.files.bytes + c.parts.bytes
}

func (c *Cache) getTier(key cacheKey) *cacheTier {
	if key.part == listPart || key.part == manifestPart {
		return &c.files
	}
	return &c.parts
}

// get returns nil on a miss.
func (c *Cache) get(key cacheKey) any {
	c.mu.Lock()
	defer c.mu.Unlock()
	item := c.getTier(key).items[key]
	if item == nil {
		return nil
	}
	c.hits.Inc()
	item.lastUsed = time.Now()
	return item.value
}

func (c *Cache) put(key cacheKey, value any, size int) {
	item := &cacheItem{value: value, bytes: int64(size + len(key.path) + itemOverhead), lastUsed: time.Now()}
	c.mu.Lock()
	defer c.mu.Unlock()
	tier := c.getTier(key)
	if tier.items[key] != nil || item.bytes > c.maxBytes/2 {
		return
	}
	for c.files.bytes+c.parts.bytes+item.bytes > c.maxBytes {
		if c.parts.bytes > c.maxBytes/2 {
			c.parts.evictOne(item.lastUsed)
		} else {
			c.files.evictOne(item.lastUsed)
		}
	}
	tier.items[key] = item
	tier.bytes += item.bytes
}

// evictOne removes a random item, preferring an idle one, and then a list, which
// is cheap to read again and is soon replaced by the next commit's.
func (s *cacheTier) evictOne(now time.Time) {
	var victim cacheKey
	sampleCount := 0
	for key, item := range s.items {
		if now.Sub(item.lastUsed) > idleTimeout {
			victim = key
			break
		}
		sampleCount++
		if sampleCount == 1 || key.part == listPart {
			victim = key
		}
		if sampleCount == evictionSamples {
			break
		}
	}
	s.bytes -= s.items[victim].bytes
	delete(s.items, victim)
}
