// Package picker decides which files a compaction rewrites.
//
// It takes descriptions of files and returns groups, each of which is rewritten
// and committed alone. It performs no I/O, and the same input always gives the
// same groups. No file is in two groups, and no group spans two partitions.
package picker

import (
	"bytes"
	"cmp"
	"slices"
)

// Range is the lowest and highest sort key in a file. The zero Range is unknown,
// and counts as covering every key.
type Range struct {
	First, Last []byte
	Known       bool
}

// File describes one live data file.
type File struct {
	// ID is the caller's handle for the file. Lower ids are older files.
	ID int
	// Partition is equal for the files of one partition of one spec.
	Partition   string
	Bytes, Rows int64
	Keys        Range
	// AtRowGroupLimit marks a file near the maximum row group count, which a merge cannot make larger.
	AtRowGroupLimit bool
	// Sorted is true if the rows are in the table's current order.
	Sorted bool
	// OldOrder marks an unsorted file that may predate the current order.
	OldOrder bool
	// OldSpec marks a file of a partition spec that is no longer the default.
	OldSpec bool
	// BadStatistics marks a file whose Parquet statistics make an engine skip rows that match.
	BadStatistics bool
	// Commit is equal for files that one snapshot added.
	Commit int64
	// DeleteFiles may apply to this file. EqualityDeleteFiles are among them, and the others remove about DeletedRows
	// of its rows.
	DeleteFiles, EqualityDeleteFiles int
	DeletedRows                      int64
}

// Policy holds a table's compaction settings.
type Policy struct {
	TargetBytes int64
	// GroupBytes is the maximum size that one commit should rewrite.
	GroupBytes int64
	// GroupFiles, unless 0, is the approximate maximum file count of a group.
	GroupFiles int
	// GroupDeleteFiles, unless 0, limits a group's CountDeleteFiles.
	GroupDeleteFiles int
	// Ordered is true if the table has a sort order.
	Ordered bool
	// Idle is true if the table has had no recent write, so that merges need not wait for more files.
	Idle bool
}

// Reason is why a group was picked.
type Reason string

// The reasons, in descending priority.
const (
	OldSpec       Reason = "old partition spec"
	BadStatistics Reason = "bad statistics"
	Deletes       Reason = "deleted rows"
	Unsorted      Reason = "not in sort order"
	Overlap       Reason = "ranges overlap"
	Large         Reason = "large files"
	Small         Reason = "small files"
)

var reasonsByPriority = []Reason{OldSpec, BadStatistics, Deletes, Unsorted, Overlap, Large, Small}

// Group is a set of files to rewrite together.
type Group struct {
	Files  []File
	Reason Reason
	// Partial is true if the output may overlap other files, or be mergeable with another group's output, so that
	// another round is needed.
	Partial bool
}

// A file this close to the target is never split: in a tiny file, the footer
// alone can pass the target.
const splitSlackBytes = 64 << 10

// IsSmall reports whether files, taken together, are worth merging with others.
func (p Policy) IsSmall(files ...File) bool {
	isAtLimit := func(f File) bool { return f.AtRowGroupLimit }
	return SumBytes(files) < p.TargetBytes/4*3 && !slices.ContainsFunc(files, isAtLimit)
}

func (p Policy) isLarge(f File) bool {
	return f.Rows > 1 && f.Bytes/2 > p.TargetBytes && f.Bytes-splitSlackBytes > p.TargetBytes
}

// SumBytes returns the files' total size.
func SumBytes(files []File) (total int64) {
	for _, f := range files {
		total += f.Bytes
	}
	return total
}

// SplitByPartition splits files by partition, in order of first appearance.
func SplitByPartition(files []File) [][]File {
	return splitBy(files, func(f File) string { return f.Partition })
}

func splitBy[K comparable](files []File, key func(File) K) [][]File {
	var parts [][]File
	index, counts := map[K]int{}, map[K]int{}
	for _, f := range files {
		counts[key(f)]++
	}
	for _, f := range files {
		i, ok := index[key(f)]
		if !ok {
			i = len(parts)
			index[key(f)] = i
			parts = append(parts, make([]File, 0, counts[key(f)]))
		}
		parts[i] = append(parts[i], f)
	}
	return parts
}

// sortByKey returns a sorted copy, with unknown ranges first and oldest first.
func sortByKey(files []File) []File {
	// Sort pointers, since File is expensive to copy.
	order := make([]*File, len(files))
	for i := range files {
		order[i] = &files[i]
	}
	slices.SortFunc(order, func(a, b *File) int {
		if first := bytes.Compare(a.Keys.First, b.Keys.First); first != 0 {
			return first
		}
		return cmp.Or(bytes.Compare(a.Keys.Last, b.Keys.Last), cmp.Compare(a.ID, b.ID))
	})
	sorted := make([]File, len(files))
	for i, f := range order {
		sorted[i] = *f
	}
	return sorted
}

// CountDeleteFiles sums DeleteFiles, so it counts a delete file once for each file that it applies to.
func CountDeleteFiles(files []File) (count int) {
	for _, f := range files {
		count += f.DeleteFiles
	}
	return count
}

// splitIntoGroups divides files into groups of about GroupBytes, GroupFiles and GroupDeleteFiles, by key so that their
// outputs overlap little. A group has at least two files if possible.
func (p Policy) splitIntoGroups(files []File, reason Reason) []Group {
	files, maxFiles := sortByKey(files), cmp.Or(p.GroupFiles, len(files))
	var groups []Group
	for start := 0; start < len(files); {
		end, size, deleteFiles := start, int64(0), 0
		for ; end < len(files); end++ {
			size += files[end].Bytes
			deleteFiles += files[end].DeleteFiles
			fits := size <= p.GroupBytes && end-start < maxFiles &&
				deleteFiles <= cmp.Or(p.GroupDeleteFiles, deleteFiles)
			if !fits && end-start >= 2 && end < len(files)-1 {
				break
			}
		}
		partial := end-start < len(files) || files[start].OldSpec
		groups = append(groups, Group{Files: files[start:end], Reason: reason, Partial: partial})
		start = end
	}
	return groups
}
