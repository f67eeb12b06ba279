package snapshot

import (
	"strconv"

	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// The quantities that a summary tracks.
const (
	dataFileCount = iota
	recordCount
	fileBytes
	deleteFiles
	positionDeletes
	equalityDeletes
	positionDeleteFiles
	equalityDeleteFiles
	deletionVectors
	quantityCount
)

var summaryKeys = [quantityCount]struct{ added, removed, total string }{
	dataFileCount:       {"added-data-files", "deleted-data-files", "total-data-files"},
	recordCount:         {"added-records", "deleted-records", "total-records"},
	fileBytes:           {"added-files-size", "removed-files-size", "total-files-size"},
	deleteFiles:         {"added-delete-files", "removed-delete-files", "total-delete-files"},
	positionDeletes:     {"added-position-deletes", "removed-position-deletes", "total-position-deletes"},
	equalityDeletes:     {"added-equality-deletes", "removed-equality-deletes", "total-equality-deletes"},
	positionDeleteFiles: {"added-position-delete-files", "removed-position-delete-files", ""},
	equalityDeleteFiles: {"added-equality-delete-files", "removed-equality-delete-files", ""},
	deletionVectors:     {"added-dvs", "removed-dvs", ""},
}

// fileStats holds one count per quantity.
type fileStats [quantityCount]int64

func (t *fileStats) addFile(f *manifest.File) {
	kind, rows, size := dataFileCount, recordCount, f.FileSizeBytes
	switch {
	case f.IsDeletionVector():
		kind, rows, size = deletionVectors, positionDeletes, f.ContentSizeBytes
	case f.Content == manifest.PositionDeletes:
		kind, rows = positionDeleteFiles, positionDeletes
	case f.Content == manifest.EqualityDeletes:
		kind, rows = equalityDeleteFiles, equalityDeletes
	}
	t[kind]++
	t[rows] += f.RecordCount
	t[fileBytes] += size
	if kind != dataFileCount {
		t[deleteFiles]++
	}
}

// changes counts the files that a snapshot adds and removes.
type changes struct {
	added, removed fileStats
	partitions     map[string]bool
}

func (c *changes) recordFile(stats *fileStats, f *manifest.File) {
	if c.partitions == nil {
		c.partitions = map[string]bool{}
	}
	c.partitions[PartitionKey(f)] = true
	stats.addFile(f)
}

// writeSummary sets the added, removed and total counts in summary. It omits a total that the parent lacks.
func (c *changes) writeSummary(summary map[string]string, parent *tablemeta.Snapshot) {
	setCount := func(key string, value int64, isPresent bool) {
		delete(summary, key)
		if isPresent {
			summary[key] = strconv.FormatInt(value, 10)
		}
	}
	setCount("changed-partition-count", int64(len(c.partitions)), true)
	for quantity, keys := range summaryKeys {
		setCount(keys.added, c.added[quantity], c.added[quantity] > 0)
		setCount(keys.removed, c.removed[quantity], c.removed[quantity] > 0)
		var parentTotal int64
		var err error
		if parent != nil {
			parentTotal, err = strconv.ParseInt(parent.Summary[keys.total], 10, 64)
		}
		total := parentTotal + c.added[quantity] - c.removed[quantity]
		setCount(keys.total, total, keys.total != "" && err == nil && total >= 0)
	}
}
