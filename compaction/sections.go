package compaction

import (
	"context"
	"hash/crc32"
	"iter"
	"math"

	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/pruning"
)

// A table with more files than one inventory can hold is processed one window at a time. Files are assigned to buckets
// by a hash of their partition, and a window consists of whole buckets, so that the picker receives whole partitions. A
// bucket that exceeds a window is striped across several windows by a hash of the path.

const bucketCount = 1 << 16

// section is the bucket range [first, end), with one window per stripe.
type section struct{ first, end, stripes uint32 }

var wholeTable = section{0, bucketCount, 1}

// window is the files of one inventory.
type window struct {
	section
	stripe uint32
}

func (s section) windows() iter.Seq[window] {
	return func(yield func(window) bool) {
		for stripe := uint32(0); stripe < s.stripes && yield(window{s, stripe}); stripe++ {
		}
	}
}

func computeBucket(table *metadata.Table, f *manifest.File) uint32 {
	return crc32.ChecksumIEEE([]byte(snapshot.WidenedPartitionKey(table.Metadata, f))) % bucketCount
}

// buildFilter returns a function that reports whether a data file is in the window, or nil if all are.
func (w window) buildFilter(table *metadata.Table) func(*manifest.File) bool {
	if w.section == wholeTable {
		return nil
	}
	return func(f *manifest.File) bool {
		if w.stripes > 1 && crc32.ChecksumIEEE([]byte(f.Path))%w.stripes != w.stripe {
			return false
		}
		bucket := computeBucket(table, f)
		return w.first <= bucket && bucket < w.end
	}
}

func isWholeTable(sections []section) bool { return sections[0] == wholeTable }

// countStripes counts the windows that contain only part of a partition.
func countStripes(sections []section) (count uint32) {
	for _, s := range sections {
		if s.stripes > 1 {
			count += s.stripes
		}
	}
	return count
}

// estimateMaxDataFiles returns an upper bound on the number of data files in the current snapshot.
func (c *Compactor) estimateMaxDataFiles(ctx context.Context, table *metadata.Table) (files int64, err error) {
	list, err := c.listManifests(ctx, table)
	for _, info := range list {
		if min(info.AddedFiles, info.ExistingFiles) < 0 { // an old version 1 list
			return math.MaxInt64, nil
		}
		if info.Content == manifest.Data {
			files += info.AddedFiles + info.ExistingFiles
		}
	}
	return files, err
}

// splitIntoSections returns sections that cover the files which may match where.
func (c *Compactor) splitIntoSections(ctx context.Context, table *metadata.Table, where string) ([]section, error) {
	// The headroom allows for uneven stripes and concurrently added files.
	filesPerWindow := max(c.getMaxInventoryFiles()*3/4, 1)
	if files, err := c.estimateMaxDataFiles(ctx, table); err != nil || files <= filesPerWindow {
		return []section{wholeTable}, err
	}
	counts := make([]int64, bucketCount)
	for task, err := range c.planTasks(ctx, table, where, pruning.Request{NoDeletes: true}) {
		if err != nil {
			return nil, err
		}
		counts[computeBucket(table, &task.File)]++
	}
	var sections []section
	var sectionFileCount int64
	for bucket := range uint32(bucketCount) {
		count := counts[bucket]
		if len(sections) == 0 || (count > 0 && sectionFileCount > 0 && sectionFileCount+count > filesPerWindow) {
			sections = append(sections, section{first: bucket})
			sectionFileCount = 0
		}
		sectionFileCount += count
		last := &sections[len(sections)-1]
		last.end, last.stripes = bucket+1, uint32(max((sectionFileCount+filesPerWindow-1)/filesPerWindow, 1))
	}
	return sections, nil
}
