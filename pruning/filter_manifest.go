package pruning

import (
	"context"
	"slices"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/metadata/manifest"
)

// filteredManifest is the result of filtering one manifest.
type filteredManifest struct {
	from     Cursor
	manifest *manifest.Manifest // nil if nothing is kept
	kept     []int32
	counts   Counts // Kept stays zero
}

// filterManifest applies every rule to one manifest, cheapest first.
func (p *Plan) filterManifest(ctx context.Context, from Cursor) (*filteredManifest, error) {
	info, result := &p.dataManifests[from.Manifest], &filteredManifest{from: from}
	if !p.summaryMayMatch(info) {
		result.counts.ManifestsSkipped = 1
		result.counts.addSkipped(ByManifestSummary, p.getListedStats(info))
		return result, nil
	}
	result.counts.ManifestsKept = 1
	entries, err := p.reader.Project(ctx, *info, p.fieldIDs)
	if err != nil {
		return nil, err
	}
	if fields := p.table.SpecByID(info.SpecID).NumFields(); entries.Len() > 0 && entries.PartitionFieldCount() != fields {
		return nil, fault.New(fault.Corrupt, "manifest %s has %d partition fields, but its spec has %d",
			info.Path, entries.PartitionFieldCount(), fields)
	}
	if err := p.applyFilter(ctx, info, entries, result); err != nil || len(result.kept) == 0 {
		return result, err
	}
	result.manifest, err = p.reader.Open(ctx, *info)
	if err != nil {
		return nil, err
	}
	return result, p.applyTests(ctx, result)
}

// getListedStats returns a manifest's file and row counts as recorded in the manifest list.
func (p *Plan) getListedStats(info *manifest.Info) FileStats {
	stats := FileStats{Files: max(info.AddedFiles, 0), Rows: max(info.AddedRows, 0)}
	if p.request.After == nil {
		stats.add(FileStats{Files: max(info.ExistingFiles, 0), Rows: max(info.ExistingRows, 0)})
	}
	return stats
}

func (p *Plan) applyFilter(
	ctx context.Context, info *manifest.Info, entries *manifest.Projection, result *filteredManifest,
) error {
	partitionMatches := p.filtersBySpec[info.SpecID].Compile(func(leaf *filter.Expr) func(int) bool {
		return func(i int) bool { return leaf.MatchesBytes(entries.PartitionValue(i, leaf.Term.FieldID)) }
	})
	metricsMatch := p.request.Filter.Compile(func(leaf *filter.Expr) func(int) bool {
		position, _ := slices.BinarySearch(p.fieldIDs, leaf.Term.FieldID)
		return buildMetricsTest(leaf, entries, entries.Columns[position])
	})
	var empty, byPartition, byMetrics FileStats
	for i := result.from.Entry; i < entries.Len(); i++ {
		if i%4096 == 4095 && ctx.Err() != nil {
			return ctx.Err()
		}
		if !p.includesStatus(entries.Status(i)) {
			continue
		}
		var skipped *FileStats
		rows := entries.RecordCount(i)
		switch {
		case !partitionMatches(i):
			skipped = &byPartition
		case rows == 0 && !p.request.Filter.IsTrue():
			skipped = &empty
		case !metricsMatch(i):
			skipped = &byMetrics
		default:
			result.kept = append(result.kept, int32(i))
			continue
		}
		skipped.add(newFileStats(rows, entries.FileSizeBytes(i)))
	}
	result.counts.addSkipped(ByEmptyFile, empty)
	result.counts.addSkipped(ByPartition, byPartition)
	result.counts.addSkipped(ByColumnMetrics, byMetrics)
	return nil
}

// buildMetricsTest is equivalent to MayMatchStats, but reads the counts only when the bounds are inconclusive.
func buildMetricsTest(leaf *filter.Expr, entries *manifest.Projection, column *manifest.Column) func(int) bool {
	return func(i int) bool {
		inBounds := leaf.MayMatchBounds(column.Bounds(i))
		if !inBounds && !leaf.Null && !leaf.NaN {
			return false
		}
		values, nulls, nans := column.Counts(i)
		values, nulls = validateCounts(entries.RecordCount(i), values, nulls)
		return (inBounds && filter.MayContainValues(values, nulls, nans)) || leaf.MayMatchCounts(values, nulls, nans)
	}
}

// validateCounts returns unknown counts if they do not cover all rows of the file. Java's writer omits rows whose
// struct is null from the counts of a nested float.
func validateCounts(rows, values, nulls int64) (_, _ int64) {
	if values >= 0 && values < rows {
		return manifest.Unknown, manifest.Unknown
	}
	return values, nulls
}

// GetFilterStats returns a file's statistics in the form that filters test.
func GetFilterStats(file *manifest.File) func(fieldID int) filter.Stats {
	return func(fieldID int) filter.Stats {
		c := file.Column(fieldID)
		values, nulls := validateCounts(file.RecordCount, c.ValueCount, c.NullCount)
		return filter.Stats{Values: values, Nulls: nulls, NaNs: c.NaNCount, Lower: c.Lower, Upper: c.Upper}
	}
}

func (p *Plan) applyTests(ctx context.Context, result *filteredManifest) error {
	if len(p.request.Tests) == 0 {
		return nil
	}
	kept := result.kept[:0]
entries:
	for _, entry := range result.kept {
		file := result.manifest.File(int(entry))
		for _, test := range p.request.Tests {
			keep, err := test.Keep(ctx, &file)
			if err != nil {
				return err
			}
			if !keep {
				result.counts.addSkipped(test.Rule, newFileStats(file.RecordCount, file.FileSizeBytes))
				continue entries
			}
		}
		kept = append(kept, entry)
	}
	result.kept = kept
	return nil
}
