// Package pruning turns a snapshot and a filter into scan tasks.
//
// Pruning is conservative: a kept file may contain no matching row, but a skipped file never contains one, so a file
// with missing or unreliable statistics is kept. Each task has exactly the delete files that apply to it, and a plan's
// memory does not grow with their number. A Planner is safe for concurrent use; a Plan is not.
package pruning

import (
	"context"
	"iter"
	"unsafe"

	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/metadata/manifest"
)

// Task is one whole data file to read.
type Task struct {
	File manifest.File
	// Deletes may be shared between tasks. A delete file is left out where its
	// own bounds prove that it removes no row of this file.
	Deletes []*manifest.File
	// streamDeletes replaces Deletes if they do not fit in memory. See Request.StreamDeletes.
	streamDeletes deleteStream
}

type deleteStream func(context.Context) iter.Seq2[*manifest.File, error]

// MayHaveDeletes is false only if no delete file applies to the task.
func (t *Task) MayHaveDeletes() bool { return len(t.Deletes) > 0 || t.streamDeletes != nil }

// AllDeletes yields the task's delete files, whether they are listed or streamed. It is safe for concurrent use.
func (t *Task) AllDeletes(ctx context.Context) iter.Seq2[*manifest.File, error] {
	if t.streamDeletes != nil {
		return t.streamDeletes(ctx)
	}
	return pipeline.FromValues(t.Deletes...)
}

// memoryBytes estimates the task's memory, excluding delete files and bounds, which are mostly shared.
func (t *Task) memoryBytes() int64 {
	fixed := int(unsafe.Sizeof(*t)) + cap(t.File.Columns)*int(unsafe.Sizeof(manifest.ColumnStats{}))
	return int64(fixed + len(t.File.Path) + 8*cap(t.File.SplitOffsets))
}

// Rule identifies why a file was skipped.
type Rule string

// The planner's own rules.
const (
	ByManifestSummary Rule = "manifest-summary"
	ByPartition       Rule = "partition"
	ByColumnMetrics   Rule = "column-metrics"
	ByEmptyFile       Rule = "empty-file"
)

// FileTest is a further check on the files that the filter keeps, such as a key
// set or a key index. Keep sees all of a file's statistics, may do I/O, and
// is called from several goroutines.
type FileTest struct {
	Rule Rule
	Keep func(ctx context.Context, file *manifest.File) (bool, error)
}

// FileStats holds the count, total rows and total bytes of a set of data files.
type FileStats struct{ Files, Rows, Bytes int64 }

func newFileStats(rows, bytes int64) FileStats {
	return FileStats{Files: 1, Rows: max(rows, 0), Bytes: bytes}
}

func (t *FileStats) add(other FileStats) {
	t.Files += other.Files
	t.Rows += other.Rows
	t.Bytes += other.Bytes
}

// Counts holds the totals of what a plan has kept and skipped so far.
type Counts struct {
	ManifestsKept, ManifestsSkipped int
	Kept                            FileStats
	// Skipped has no Bytes under ByManifestSummary, as those manifests stay unread.
	Skipped map[Rule]FileStats
}

// AllSkipped returns the sum of Skipped over all rules.
func (c Counts) AllSkipped() (total FileStats) {
	for _, stats := range c.Skipped {
		total.add(stats)
	}
	return total
}

func (c *Counts) addSkipped(rule Rule, stats FileStats) {
	if stats.Files == 0 {
		return
	}
	if c.Skipped == nil {
		c.Skipped = map[Rule]FileStats{}
	}
	stats.add(c.Skipped[rule])
	c.Skipped[rule] = stats
}
