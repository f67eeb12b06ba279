package metadata

import (
	"runtime"
	"sync"
	"weak"

	"golang.org/x/sync/singleflight"

	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/sizedlru"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// version is one parsed metadata file of a table, with the values derived from it.
type version struct {
	*tablemeta.Metadata
	fs        storage.FS
	encodings sync.Map // of func() []byte
	// isParsed is true for a version that was read from storage, and false for one that a commit built in memory.
	isParsed    bool
	reservation *sharedReservation // nil for small metadata
}

// estimateBytes estimates the memory used by the JSON, its parsed form and its cached encodings.
func (v *version) estimateBytes() int64 { return (parsedSizeFactor+1)*int64(len(v.JSON())) + 4096 }

// versionCache is a byte-limited LRU cache of versions, keyed by metadata file path. It always caches the newest
// version, even if that exceeds the limit, so that commits to a large table do not parse its metadata each time.
type versionCache struct {
	reads  singleflight.Group
	budget *memory.Budget

	// mu guards large, and makes its updates atomic with those of entries.
	mu      sync.Mutex
	entries *sizedlru.Cache[*version]
	// large references each version with a reservation for as long as it is reachable, so that it is not parsed again
	// after eviction.
	large map[string]weak.Pointer[version]
}

func newVersionCache(budget *memory.Budget) *versionCache {
	c := &versionCache{
		budget:  budget,
		entries: sizedlru.New(budget.CacheBytes(memory.Metadata), (*version).estimateBytes),
		large:   map[string]weak.Pointer[version]{},
	}
	budget.SetMetadataEvictor(c.evictLarge)
	return c
}

func (c *versionCache) get(path string) *version {
	c.mu.Lock()
	defer c.mu.Unlock()
	v, isCached := c.entries.Get(path)
	if !isCached {
		v = c.large[path].Value()
		if v != nil {
			c.entries.ForcePut(path, v)
		}
	}
	return v
}

func (c *versionCache) put(path string, v *version) {
	v.JSON() // encodes outside the lock
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(path)
	log := v.MetadataLog
	// Running loads may still request the previous version, but not the one before it.
	if len(log) >= 2 {
		c.entries.Remove(log[len(log)-2].MetadataFile)
	}
	if !v.isParsed && v.reservation == nil {
		var parentPath string
		if len(log) > 0 {
			parentPath = log[len(log)-1].MetadataFile
		}
		if !chargeCommitted(c.budget, v, c.large[parentPath].Value()) {
			c.entries.Remove(parentPath)
			return
		}
	}
	if v.reservation != nil {
		c.large[path] = weak.Make(v)
		runtime.AddCleanup(v, c.removeFreed, path)
	}
	c.entries.ForcePut(path, v)
}

func (c *versionCache) remove(path string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(path)
	delete(c.large, path)
}

// removeFreed deletes the path's weak pointer, unless it was replaced.
func (c *versionCache) removeFreed(path string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.large[path].Value() == nil {
		delete(c.large, path)
	}
}

// evictLarge evicts the large versions, so that the garbage collector can free those that are otherwise unreachable.
func (c *versionCache) evictLarge() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for path := range c.large {
		c.entries.Remove(path)
	}
}
