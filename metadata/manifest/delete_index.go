package manifest

import (
	"bytes"
	"hash/maphash"
	"iter"
	"slices"
)

var targetSeed = maphash.MakeSeed()

// DataFileKey is the path of a data file, prepared for lookups in many delete manifests.
type DataFileKey struct {
	path string
	hash uint64 // in the upper half
}

// NewDataFileKey hashes the path of a data file.
func NewDataFileKey(path string) DataFileKey {
	return DataFileKey{path, maphash.String(targetSeed, path) << 32}
}

// getReferencedDataFile returns the one data file that a position delete entry applies to, or "".
func (e *entries) getReferencedDataFile(i int, paths *Column) string {
	if Content(e.content.get(i)) != PositionDeletes {
		return ""
	}
	if path := e.referenced.get(i); path != "" {
		return path
	}
	if lower, upper := paths.Bounds(i); bytes.Equal(lower, upper) {
		return string(lower)
	}
	return ""
}

func (e *entries) indexDeletes() {
	paths := e.getColumn(DeletePathID)
	for i := range e.len {
		if e.Status(i) == Deleted {
			continue
		}
		if path := e.getReferencedDataFile(i, paths); path != "" {
			e.fileScoped = append(e.fileScoped, NewDataFileKey(path).hash|uint64(i))
		} else {
			e.partitionScoped = append(e.partitionScoped, int32(i))
		}
	}
	slices.Sort(e.fileScoped)
}

// FindFileScopedDeletes yields the indexes of the live position delete files and deletion vectors that reference only the data
// file t.
func (m *Manifest) FindFileScopedDeletes(t DataFileKey) iter.Seq[int] {
	return func(yield func(int) bool) {
		first, _ := slices.BinarySearch(m.fileScoped, t.hash)
		for _, slot := range m.fileScoped[first:] {
			i := int(uint32(slot))
			if slot>>32 != t.hash>>32 {
				return
			}
			if m.getReferencedDataFile(i, m.getColumn(DeletePathID)) == t.path && !yield(i) {
				return
			}
		}
	}
}

// PartitionScopedDeletes returns the indexes of the live delete files that do not reference a single data file.
func (m *Manifest) PartitionScopedDeletes() []int32 { return m.partitionScoped }
