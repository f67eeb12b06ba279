package picker

import (
	"bytes"
	"slices"
)

// ComputeDepth returns the maximum number of files of one partition whose ranges cover one key.
// Ranges that only touch do not overlap.
func ComputeDepth(files []File) (depth int) {
	for _, partition := range SplitByPartition(files) {
		depth = max(depth, len(findMaxOverlap(partition)))
	}
	return depth
}

// findMaxOverlap returns the largest set of files that all overlap one another.
func findMaxOverlap(files []File) []File {
	var unknown []File
	known := slices.DeleteFunc(sortByKey(files), func(f File) bool { return !f.Keys.Known })
	for _, f := range files {
		if !f.Keys.Known {
			unknown = append(unknown, f)
		}
	}
	// A single-key range opens and closes at the same sweep position, so it is counted separately.
	var ends [][]byte
	for _, f := range known {
		if !isPoint(f) {
			ends = append(ends, f.Keys.Last)
		}
	}
	slices.SortFunc(ends, bytes.Compare)
	var opened, closed, maxDepth, maxIndex int
	for i, f := range known {
		for closed < len(ends) && bytes.Compare(ends[closed], f.Keys.First) <= 0 {
			closed++
		}
		if depth := opened - closed + 1; depth > maxDepth {
			maxDepth, maxIndex = depth, i
		}
		if !isPoint(f) {
			opened++
		}
	}
	for i, f := range known {
		if i == maxIndex || (i < maxIndex && bytes.Compare(f.Keys.Last, known[maxIndex].Keys.First) > 0) {
			unknown = append(unknown, f)
		}
	}
	return unknown
}

func isPoint(f File) bool { return bytes.Compare(f.Keys.First, f.Keys.Last) >= 0 }

// splitIntoClusters splits one partition, in key order, wherever no file spans the gap.
func splitIntoClusters(files []File) [][]File {
	files = sortByKey(files)
	if slices.ContainsFunc(files, func(f File) bool { return !f.Keys.Known }) {
		return [][]File{files}
	}
	var all [][]File
	var maxKey []byte
	for _, f := range files {
		if len(all) == 0 || bytes.Compare(f.Keys.First, maxKey) >= 0 {
			all = append(all, nil)
		}
		all[len(all)-1] = append(all[len(all)-1], f)
		if bytes.Compare(f.Keys.Last, maxKey) > 0 {
			maxKey = f.Keys.Last
		}
	}
	return all
}

// BuildRuns arranges sorted files as the fewest sequences that do not overlap within
// themselves, so that a merge opens only one file of each at a time.
func BuildRuns(files []File) [][]File {
	var runs [][]File
	for _, f := range sortByKey(files) {
		i := slices.IndexFunc(runs, func(run []File) bool {
			last := run[len(run)-1].Keys
			return last.Known && f.Keys.Known && bytes.Compare(last.Last, f.Keys.First) <= 0
		})
		if i < 0 {
			runs = append(runs, []File{f})
		} else {
			runs[i] = append(runs[i], f)
		}
	}
	return runs
}
