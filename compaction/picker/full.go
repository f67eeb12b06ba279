package picker

import "slices"

// PickFull returns the groups that bring every partition to depth 1, in files near
// the target size and with no deletes. Once none is Partial and all are
// rewritten, it returns nothing.
func PickFull(files []File, p Policy) []Group {
	var groups []Group
	for _, partition := range SplitByPartition(files) {
		if p.Ordered && !partition[0].OldSpec {
			groups = append(groups, p.pickSortedGroups(partition)...)
		} else {
			groups = append(groups, p.pickBinPackGroups(partition)...)
		}
	}
	return groups
}

// pickSortedGroups groups each sequence of adjacent files between files that need no rewrite. The output of a group
// that spanned such a file would overlap it.
func (p Policy) pickSortedGroups(partition []File) []Group {
	var groups []Group
	var adjacent []File
	var reasons []Reason
	var size int64
	flush := func(isPartial bool) {
		for _, group := range p.buildGroups(adjacent, reasons) {
			group.Partial = group.Partial || isPartial
			groups = append(groups, group)
		}
		adjacent, reasons, size = nil, nil, 0
	}
	for _, cluster := range splitIntoClusters(partition) {
		clusterReasons := p.collectReasons(cluster)
		if len(cluster) > 1 {
			clusterReasons = append(clusterReasons, Overlap)
		}
		if len(clusterReasons) == 0 {
			flush(false)
			continue
		}
		if size+SumBytes(cluster) > p.GroupBytes {
			flush(true)
		}
		adjacent = append(adjacent, cluster...)
		reasons = append(reasons, clusterReasons...)
		size += SumBytes(cluster)
	}
	flush(false)
	return groups
}

// pickBinPackGroups groups the files that need a rewrite, regardless of their key ranges.
func (p Policy) pickBinPackGroups(partition []File) []Group {
	pool := slices.DeleteFunc(slices.Clone(partition), func(f File) bool { return p.getRewriteReason(f) == "" })
	return p.buildGroups(pool, p.collectReasons(pool))
}

// buildGroups groups files under the highest-priority reason. It returns nil if that reason is Small and a merge would
// not reduce the file count.
func (p Policy) buildGroups(files []File, reasons []Reason) []Group {
	for _, reason := range reasonsByPriority {
		if !slices.Contains(reasons, reason) {
			continue
		}
		if reason == Small && (SumBytes(files)-1)/p.TargetBytes+1 >= int64(len(files)) {
			return nil
		}
		return p.splitIntoGroups(files, reason)
	}
	return nil
}

func (p Policy) collectReasons(files []File) []Reason {
	var reasons []Reason
	for _, f := range files {
		if reason := p.getRewriteReason(f); reason != "" && !slices.Contains(reasons, reason) {
			reasons = append(reasons, reason)
		}
	}
	return reasons
}

// getRewriteReason returns the reason to rewrite a file regardless of other files, or "".
func (p Policy) getRewriteReason(f File) Reason {
	switch {
	case f.OldSpec:
		return OldSpec
	case f.BadStatistics:
		return BadStatistics
	case f.DeleteFiles > 0:
		return Deletes
	case p.Ordered && !f.Sorted:
		return Unsorted
	case p.isLarge(f):
		return Large
	case p.IsSmall(f):
		return Small
	}
	return ""
}
