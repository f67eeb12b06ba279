package manifest

import (
	"bytes"
	"slices"
	"strings"
	"unsafe"
)

// MaxBytes returns the cache's capacity.
func (c *Cache) MaxBytes() int64 { return c.maxBytes }

// MemoryBytes estimates the size of the decoded manifest.
func (m *Manifest) MemoryBytes() int64 { return int64(m.size()) }

// Detach copies the slices that f shares with its decoded manifest, so that f does not keep the manifest in memory.
func (f *File) Detach() {
	f.Path, f.Format, f.KeyMetadata = strings.Clone(f.Path), strings.Clone(f.Format), bytes.Clone(f.KeyMetadata)
	f.Partition, f.Columns = slices.Clone(f.Partition), slices.Clone(f.Columns)
	for i := range f.Partition {
		f.Partition[i] = bytes.Clone(f.Partition[i])
	}
	for i := range f.Columns {
		f.Columns[i].Lower, f.Columns[i].Upper = bytes.Clone(f.Columns[i].Lower), bytes.Clone(f.Columns[i].Upper)
	}
}

// MemoryBytes estimates the size of a detached entry.
func (f *File) MemoryBytes() int64 {
	size := int(unsafe.Sizeof(*f)) + len(f.Path) + len(f.ReferencedDataFile) + len(f.KeyMetadata)
	size += 8 * (cap(f.SplitOffsets) + cap(f.EqualityIDs))
	for _, value := range f.Partition {
		size += int(unsafe.Sizeof(value)) + len(value)
	}
	for i := range f.Columns {
		size += int(unsafe.Sizeof(f.Columns[i])) + len(f.Columns[i].Lower) + len(f.Columns[i].Upper)
	}
	return int64(size)
}
