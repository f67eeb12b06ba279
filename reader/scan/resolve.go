package scan

import (
	"context"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetread"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
)

// ResolveEqualityDeletes returns the positions of the rows that a task's equality deletes remove,
// including those that position deletes also remove. It reads only the key columns, and only in row
// groups that overlap the delete files' bounds. The scan's schema and filter do not affect the result.
func (s *Scan) ResolveEqualityDeletes(ctx context.Context, task pruning.Task) (*roaring64.Bitmap, error) {
	source := s.scanner.newLazyFile(ctx, s.request.FS, task.File.Path)
	defer source.acquire()()
	t, err := s.openTask(ctx, task, source)
	if err != nil {
		return nil, err
	}
	keyFilter, err := s.buildKeyFilter(ctx, task)
	if err != nil {
		return nil, err
	}
	positions := roaring64.New()
	for group := range t.file.RowGroups {
		if !keyFilter.MayMatch(t.newStatsLookup(group)) {
			continue
		}
		if t.equalityTests == nil {
			if t.equalityTests, err = s.loadEqualityTests(ctx, task); err != nil {
				return nil, err
			}
		}
		if err := t.resolveRowGroup(ctx, group, positions); err != nil {
			return nil, err
		}
	}
	return positions, nil
}

// buildKeyFilter returns a filter that passes at least the rows that a task's equality deletes remove.
func (s *Scan) buildKeyFilter(ctx context.Context, task pruning.Task) (*filter.Expr, error) {
	const maxRanges = 256
	var ranges []*filter.Expr
	for file, err := range task.AllDeletes(ctx) {
		if err != nil {
			return nil, err
		}
		if len(ranges) == maxRanges {
			return filter.AllOf(), nil
		}
		if file.Content == manifest.EqualityDeletes {
			ranges = append(ranges, pruning.BuildKeyFilter(s.request.Metadata, file))
		}
	}
	return filter.AnyOf(ranges...), nil
}

// resolveRowGroup adds to positions the rows of a row group that match an equality delete.
func (t *taskReader) resolveRowGroup(ctx context.Context, group int, positions *roaring64.Bitmap) error {
	rowGroup := t.file.RowGroups[group]
	rows := parquetread.RowRange{To: rowGroup.RowCount}
	cursor := t.probe.NewCursor(group, []parquetread.RowRange{rows})
	defer cursor.Close()
	for rows.From < rows.To {
		keys, err := cursor.Read(ctx, rows)
		if err != nil {
			return err
		}
		keep := make([]bool, keys.NumRows())
		for row := range keep {
			keep[row] = true
		}
		for _, test := range t.equalityTests {
			if err := test.dropMatches(keep, keys); err != nil {
				return err
			}
		}
		for row := range keep {
			if !keep[row] {
				positions.Add(uint64(rowGroup.FirstRow + rows.From + int64(row)))
			}
		}
		rows.From += keys.NumRows()
	}
	return nil
}
