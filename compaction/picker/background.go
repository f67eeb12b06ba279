package picker

import (
	"cmp"
	"math"
	"slices"
)

const (
	// MaxRuns is the number of small files, or of runs that cover one key, above which background compaction merges a
	// partition.
	MaxRuns = 12
	// idleFanIn is the fan-in at which an idle table is merged before it exceeds MaxRuns.
	idleFanIn = 6

	// A file is rewritten once it has MaxDeleteFiles position delete files, or deletedRowsPercent of its rows are
	// deleted by position. Equality deletes are not counted, since they are converted to position deletes first.
	MaxDeleteFiles     = 50
	deletedRowsPercent = 10
)

// PickBackground returns size-tiered merges. It combines runs of similar size, which bounds write amplification and
// keeps a few late rows from causing the rewrite of a large run.
func PickBackground(files []File, p Policy) []Group {
	var groups []Group
	for _, partition := range SplitByPartition(files) {
		partition = slices.DeleteFunc(partition, func(f File) bool {
			return (f.OldOrder || f.OldSpec) && !p.IsSmall(f)
		})
		if rewrites := p.pickDeleteRewrites(partition); len(rewrites) > 0 {
			groups = append(groups, rewrites...)
			continue
		}
		runs := p.groupRunsByCommit(partition)
		small := slices.DeleteFunc(slices.Clone(runs), func(run []File) bool { return !p.IsSmall(run...) })
		if merge := p.selectBestMerge(small); merge != nil {
			groups = append(groups, p.splitIntoGroups(merge, Small)...)
		} else if p.Ordered {
			overlapping := filterRunsContaining(runs, findMaxOverlap(partition))
			groups = append(groups, p.splitIntoGroups(p.selectBestMerge(overlapping), Overlap)...)
		}
	}
	return groups
}

// pickDeleteRewrites picks the files with many deletes. A full-size one is rewritten alone,
// which keeps it within its own key range.
func (p Policy) pickDeleteRewrites(partition []File) []Group {
	var groups []Group
	var small []File
	for _, f := range partition {
		switch fileCount := f.DeleteFiles - f.EqualityDeleteFiles; {
		case fileCount == 0 || (fileCount < MaxDeleteFiles && f.DeletedRows*100 < f.Rows*deletedRowsPercent):
		case p.IsSmall(f):
			small = append(small, f)
		default:
			groups = append(groups, Group{Files: []File{f}, Reason: Deletes})
		}
	}
	return append(groups, p.splitIntoGroups(small, Deletes)...)
}

// groupRunsByCommit finds the units of merging. The files that one commit wrote in
// order count as one run; any other file is a run of its own.
func (p Policy) groupRunsByCommit(partition []File) [][]File {
	var runs [][]File
	for _, files := range splitBy(partition, func(f File) int64 { return f.Commit }) {
		hasFullFile := slices.ContainsFunc(files, func(f File) bool { return !p.IsSmall(f) })
		if p.Ordered && hasFullFile && len(findMaxOverlap(files)) == 1 {
			runs = append(runs, files)
		} else {
			runs = slices.AppendSeq(runs, slices.Chunk(files, 1))
		}
	}
	return runs
}

func filterRunsContaining(runs [][]File, files []File) [][]File {
	fileIDs := make(map[int]bool, len(files))
	for _, f := range files {
		fileIDs[f.ID] = true
	}
	return slices.DeleteFunc(runs, func(run []File) bool {
		return !slices.ContainsFunc(run, func(f File) bool { return fileIDs[f.ID] })
	})
}

// selectBestMerge returns the files of the smallest runs, or nil if no merge is due. It selects the number of runs that
// maximizes the fan-in: the factor by which the run containing an average byte grows, which is n for n equal runs and
// near 1 if one run dominates. A byte is rewritten about log(growth)/log(fan-in) times.
func (p Policy) selectBestMerge(runs [][]File) []File {
	slices.SortStableFunc(runs, func(a, b []File) int { return cmp.Compare(SumBytes(a), SumBytes(b)) })
	var total, weighted, best float64
	var runCount int
	for i, run := range runs {
		size := float64(max(SumBytes(run), 1))
		total += size
		weighted += size * math.Log(size)
		if fanIn := total / math.Exp(weighted/total); i > 0 && fanIn > best {
			best, runCount = fanIn, i+1
		}
	}
	if len(runs) > MaxRuns || (p.Idle && math.Round(best) >= idleFanIn) {
		return slices.Concat(runs[:runCount]...)
	}
	return nil
}
