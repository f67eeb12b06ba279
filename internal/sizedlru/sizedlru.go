// Package sizedlru is a least-recently-used cache that is limited by the total size of its values in bytes.
package sizedlru

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// Cache is safe for concurrent use.
type Cache[V any] struct {
	maxBytes int64
	getSize  func(V) int64

	mutex     sync.Mutex
	values    *simplelru.LRU[string, V]
	usedBytes int64
}

// New returns a cache of at most maxBytes. getSize must always return the same size for a value.
func New[V any](maxBytes int64, getSize func(V) int64) *Cache[V] {
	c := &Cache[V]{maxBytes: maxBytes, getSize: getSize}
	onRemove := func(_ string, value V) { c.usedBytes -= getSize(value) }
	c.values, _ = simplelru.NewLRU(math.MaxInt, onRemove) // fails only for an entry limit below 1
	return c
}

// Get returns the key's value, if it is cached, and marks it as the most recently used.
func (c *Cache[V]) Get(key string) (V, bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.values.Get(key)
}

// Put sets the key's value. A value larger than maxBytes is not cached, and evicts only the key's previous value.
func (c *Cache[V]) Put(key string, value V) {
	if size := c.getSize(value); size <= c.maxBytes {
		c.add(key, value, size)
	} else {
		c.Remove(key)
	}
}

// ForcePut is Put for a value that must be cached. One larger than maxBytes evicts all others.
func (c *Cache[V]) ForcePut(key string, value V) { c.add(key, value, c.getSize(value)) }

func (c *Cache[V]) add(key string, value V, size int64) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.values.Remove(key)
	c.usedBytes += size
	for c.usedBytes > c.maxBytes && c.values.Len() > 0 {
		c.values.RemoveOldest()
	}
	c.values.Add(key, value)
}

// Remove deletes the key's value, if it is cached.
func (c *Cache[V]) Remove(key string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.values.Remove(key)
}

// Bytes returns the total size of the cached values.
func (c *Cache[V]) Bytes() int64 {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.usedBytes
}
