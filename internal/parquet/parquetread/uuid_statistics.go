package parquetread

import (
	"github.com/parquet-go/parquet-go/format"

	"github.com/restcatalog/restcatalog/internal/uuidorder"
)

// HasInvertedUUIDStatistics reports whether a row group's bounds for a UUID column
// are inverted in Java's signed order, so that Java's filters skip the row group.
func (f *Footer) HasInvertedUUIDStatistics() bool { return f.hasInvertedUUIDStatistics(f.root) }

func (f *Footer) hasInvertedUUIDStatistics(n *node) bool {
	if _, isUUID := n.logicalType.(*format.UUIDType); isUUID && n.kind == primitiveNode {
		for _, group := range f.RowGroups {
			statistics := &group.chunks[n.columnIndex].MetaData.Statistics
			if uuidorder.IsInverted(statistics.MinValue, statistics.MaxValue) {
				return true
			}
		}
	}
	for _, child := range n.children {
		if f.hasInvertedUUIDStatistics(child) {
			return true
		}
	}
	return false
}
