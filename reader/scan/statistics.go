package scan

import (
	"context"

	"github.com/restcatalog/restcatalog/internal/parquet/parquetread"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
)

// RowGroupStats is a row group with the statistics of some of its columns.
type RowGroupStats struct {
	parquetread.RowGroup
	Columns []parquetread.Stats // one for each requested field
}

// ReadRowGroupStats returns each row group's statistics for primitive fields of the scan's schema.
func (s *Scan) ReadRowGroupStats(ctx context.Context, data manifest.File, fieldIDs []int) ([]RowGroupStats, error) {
	if err := CheckTaskReadable(pruning.Task{File: data}, s.request.Schema); err != nil {
		return nil, err
	}
	file, err := s.scanner.OpenEntry(ctx, s.request.FS, s.request.Metadata.UUID, &data)
	if err != nil {
		return nil, err
	}
	reader, err := file.Project(s.request.Schema, s.buildReadOptions())
	if err != nil {
		return nil, err
	}
	groups := make([]RowGroupStats, len(file.RowGroups))
	for i, group := range file.RowGroups {
		groups[i].RowGroup = group
		for _, id := range fieldIDs {
			groups[i].Columns = append(groups[i].Columns, reader.Stats(i, id))
		}
	}
	return groups, nil
}
