package scan

import (
	"context"
	"slices"

	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetread"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/pruning"
)

// The rules by which a scan skips row groups.
const (
	ByStatistics  pruning.Rule = "row-group-statistics"
	ByBloomFilter pruning.Rule = "bloom-filter"
	ByPageIndex   pruning.Rule = "page-index"
	// Kept is reported instead of a rule for a row group that is read.
	Kept pruning.Rule = "read"
)

// RowGroupResult is the result of pruning one row group.
type RowGroupResult struct {
	parquetread.RowGroup
	// Rule is the rule that skips the whole row group, or Kept.
	Rule pruning.Rule
	// RowsRead is the row count excluding skipped pages.
	RowsRead int64
}

// Explain returns the pruning result for each row group of a task. It reads no data pages.
func (s *Scan) Explain(ctx context.Context, task pruning.Task) ([]RowGroupResult, error) {
	source := s.scanner.newLazyFile(ctx, s.request.FS, task.File.Path)
	defer source.acquire()()
	t, err := s.openTask(ctx, pruning.Task{File: task.File}, source)
	if err != nil {
		return nil, err
	}
	results := make([]RowGroupResult, len(t.file.RowGroups))
	for i, group := range t.file.RowGroups {
		results[i] = RowGroupResult{RowGroup: group, Rule: ByStatistics}
		if !t.mayMatch(i) {
			continue
		}
		var ranges []parquetread.RowRange
		if ranges, results[i].Rule, err = t.selectRowRanges(i); err != nil {
			return nil, err
		}
		for _, rows := range ranges {
			results[i].RowsRead += rows.To - rows.From
		}
	}
	return results, nil
}

func convertStats(stats parquetread.Stats, rowCount int64) filter.Stats {
	return filter.Stats{
		Values: rowCount,
		Nulls:  stats.NullCount,
		NaNs:   -1,
		Lower:  scalar.ToBytes(stats.Lower),
		Upper:  scalar.ToBytes(stats.Upper),
	}
}

// newStatsLookup returns a memoized lookup of a row group's statistics by field id.
func (t *taskReader) newStatsLookup(group int) func(fieldID int) filter.Stats {
	cache := map[int]filter.Stats{}
	return func(fieldID int) filter.Stats {
		if _, ok := cache[fieldID]; !ok {
			cache[fieldID] = convertStats(t.probe.Stats(group, fieldID), t.file.RowGroups[group].RowCount)
		}
		return cache[fieldID]
	}
}

// mayMatch reports whether a row group may contain matching rows, according to its statistics.
func (t *taskReader) mayMatch(group int) bool {
	return t.file.RowGroups[group].RowCount > 0 && t.request.Filter.MayMatch(t.newStatsLookup(group))
}

// selectRowRanges returns the row ranges that may match according to bloom filters and page indexes.
// If there are none, it returns the rule that excluded them.
func (t *taskReader) selectRowRanges(group int) ([]parquetread.RowRange, pruning.Rule, error) {
	rowCount := t.file.RowGroups[group].RowCount
	where := t.request.Filter.Narrow(t.newStatsLookup(group))
	if where.IsTrue() {
		return []parquetread.RowRange{{From: 0, To: rowCount}}, Kept, nil
	}
	var err error
	mayContain := where.Evaluate(func(leaf *filter.Expr) (mayMatch bool) {
		if err != nil || leaf.Op != filter.In || leaf.Null || leaf.NaN || leaf.Term.Transform != nil {
			return true
		}
		mayMatch, err = t.probe.MayContain(group, leaf.Term.FieldID, leaf.Values)
		return mayMatch
	})
	if err != nil || !mayContain {
		return nil, ByBloomFilter, err
	}
	pages := map[int][]parquetread.Page{}
	for _, id := range where.FieldIDs() {
		if pages[id], err = t.probe.ReadPageIndex(group, id); err != nil {
			return nil, ByPageIndex, err
		}
	}
	if ranges := findMatchingRanges(where, pages, rowCount); len(ranges) > 0 {
		return ranges, Kept, nil
	}
	return nil, ByPageIndex, nil
}

// findMatchingRanges splits the rows at the page boundaries of all columns, and returns the ranges that may match.
func findMatchingRanges(where *filter.Expr, pages map[int][]parquetread.Page, rowCount int64) []parquetread.RowRange {
	ends := []int64{rowCount}
	for _, columnPages := range pages {
		for _, page := range columnPages {
			ends = append(ends, page.To)
		}
	}
	slices.Sort(ends)
	var ranges []parquetread.RowRange
	from := int64(0)
	for _, to := range slices.Compact(ends) {
		matches := where.MayMatch(func(id int) filter.Stats {
			if len(pages[id]) == 0 {
				return filter.NoStats
			}
			for pages[id][0].To < to {
				pages[id] = pages[id][1:]
			}
			page := pages[id][0]
			return convertStats(page.Stats, page.To-page.From)
		})
		if last := len(ranges) - 1; matches && last >= 0 && ranges[last].To == from {
			ranges[last].To = to
		} else if matches {
			ranges = append(ranges, parquetread.RowRange{From: from, To: to})
		}
		from = to
	}
	return ranges
}
