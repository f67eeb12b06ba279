package scan

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetread"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
)

// taskReader reads one data file with late materialization. The probe columns are decoded
// first to select rows, and the remaining columns only for the ranges that contain selected rows.
type taskReader struct {
	*Scan
	entry  *manifest.File
	source *lazyFile
	file   *parquetread.File

	probe, remaining *parquetread.Reader
	// probeIndexes has, for each projected column, its index in the probe, or -1 if it is a remaining column.
	probeIndexes     []int
	deletedPositions *roaring64.Bitmap // nil if there are none
	equalityTests    []equalityTest
	// equalityIDs are the columns of the task's equality deletes.
	equalityIDs []int
}

// checkTask returns the field ids of a task's equality deletes, or an error if one of its files is unsupported.
func checkTask(ctx context.Context, task pruning.Task) (equalityIDs []int, err error) {
	if err := CheckReadable(&task.File); err != nil {
		return nil, err
	}
	for file, err := range task.AllDeletes(ctx) {
		if err == nil {
			err = CheckReadable(file)
		}
		if err != nil {
			return nil, err
		}
		if file.Content != manifest.EqualityDeletes {
			continue
		}
		if len(file.EqualityIDs) == 0 {
			return nil, fault.New(fault.Corrupt, "the equality delete file %s has no equality ids", file.Path)
		}
		for _, id := range file.EqualityIDs {
			if !slices.Contains(equalityIDs, id) {
				equalityIDs = append(equalityIDs, id)
			}
		}
	}
	return equalityIDs, nil
}

func (s *Scan) openTask(ctx context.Context, task pruning.Task, source *lazyFile) (*taskReader, error) {
	equalityIDs, err := checkTask(ctx, task)
	if err != nil {
		return nil, err
	}
	t := &taskReader{Scan: s, entry: &task.File, source: source, equalityIDs: equalityIDs}
	t.file, err = s.scanner.openParquet(source, s.request.Metadata.UUID, &task.File, s.request.BypassCache)
	if err != nil {
		return nil, err
	}
	probed := s.filterSchema
	if len(equalityIDs) > 0 {
		if probed, err = s.buildProbeSchema(equalityIDs); err != nil {
			return nil, err
		}
	}
	var remaining []iceberg.NestedField
	probedFields := probed.Fields()
	for _, field := range s.request.Schema.Fields() {
		index := slices.IndexFunc(probedFields, func(other iceberg.NestedField) bool { return other.ID == field.ID })
		_, nested := field.Type.(iceberg.NestedType)
		if index < 0 || nested || !probedFields[index].Type.Equals(field.Type) {
			index = -1
			remaining = append(remaining, field)
		} else {
			probedFields[index].Required = field.Required
		}
		t.probeIndexes = append(t.probeIndexes, index)
	}
	options := s.buildReadOptions()
	options.BuildMissingColumn, options.KeepDictionaries = t.buildMissingColumn, true
	if t.probe, err = t.file.Project(iceberg.NewSchema(0, probedFields...), options); err != nil {
		return nil, err
	}
	options.KeepDictionaries = s.request.KeepDictionaries
	t.remaining, err = t.file.Project(iceberg.NewSchema(0, remaining...), options)
	return t, err
}

func (s *Scan) openRowGroupStreams(
	ctx context.Context, task pruning.Task, source *lazyFile,
) ([]batch.Stream, error) {
	defer source.acquire()()
	t, err := s.openTask(ctx, task, source)
	if err != nil {
		return nil, err
	}
	var streams []batch.Stream
	for group := range t.file.RowGroups {
		if t.mayMatch(group) {
			streams = append(streams, pipeline.Produce(func(emit func(arrow.RecordBatch) bool) error {
				return t.readRowGroup(ctx, group, emit)
			}))
		}
	}
	s.scanner.rowGroups.WithLabelValues(string(ByStatistics)).Add(float64(len(t.file.RowGroups) - len(streams)))
	if len(streams) == 0 {
		return nil, nil
	}
	if t.deletedPositions, err = s.ReadPositionDeletes(ctx, task); err != nil {
		return nil, err
	}
	if len(t.equalityIDs) > 0 {
		t.equalityTests, err = s.loadEqualityTests(ctx, task)
	}
	return streams, err
}

// buildMissingColumn builds the column of a field that is missing from the file.
func (t *taskReader) buildMissingColumn(field iceberg.NestedField, rows int) (arrow.Array, error) {
	if spec := t.request.Metadata.SpecByID(t.entry.SpecID); spec != nil {
		for i, partitionField := range spec.Fields() {
			_, isIdentity := partitionField.Transform.(iceberg.IdentityTransform)
			if isIdentity && partitionField.SourceID() == field.ID && i < len(t.entry.Partition) {
				value, err := scalar.FromBytes(field.Type, t.entry.Partition[i])
				if err != nil {
					return nil, fault.New(fault.Corrupt,
						"the partition value of column %q is malformed: %w", field.Name, err)
				}
				return batch.Constant(field.Type, value, rows)
			}
		}
	}
	if field.Required && field.InitialDefault == nil && field.ID != PositionField.ID {
		return nil, fault.New(fault.Corrupt, "the required column %q is missing", field.Name)
	}
	return batch.Default(field.Type, field.InitialDefault, rows)
}

// readRowGroup emits the rows of a row group that pass the filter and are not deleted.
func (t *taskReader) readRowGroup(ctx context.Context, group int, emit func(arrow.RecordBatch) bool) error {
	defer t.source.acquire()()
	ranges, rule, err := t.selectRowRanges(group)
	if err != nil {
		return err
	}
	t.scanner.rowGroups.WithLabelValues(string(rule)).Inc()
	probe, remaining := t.probe.NewCursor(group, ranges), t.remaining.NewCursor(group, ranges)
	defer probe.Close()
	defer remaining.Close()
	firstRow := t.file.RowGroups[group].FirstRow
	for _, rows := range ranges {
		for rows.From < rows.To {
			probed, err := probe.Read(ctx, rows)
			if err != nil {
				return err
			}
			keep, err := t.selectRows(probed, firstRow+rows.From)
			if err != nil {
				return err
			}
			index, end := 0, int(probed.NumRows())
			for keep != nil && end > 0 && !keep[end-1] {
				end--
			}
			for index < end {
				if keep != nil {
					index += slices.Index(keep[index:], true)
				}
				selected := parquetread.RowRange{From: rows.From + int64(index), To: rows.From + int64(end)}
				remainingColumns, err := remaining.Read(ctx, selected)
				if err != nil {
					return err
				}
				next := index + int(remainingColumns.NumRows())
				b := t.assembleBatch(batch.Slice(probed, index, next), remainingColumns, firstRow+selected.From)
				if keep != nil {
					b = batch.Filter(b, keep[index:next])
				}
				if !t.request.KeepDictionaries {
					b = batch.DecodeDictionaries(b)
				}
				if !emit(b) {
					return nil
				}
				index = next
			}
			rows.From += probed.NumRows()
		}
	}
	return nil
}

// selectRows returns the selection vector of a batch whose first row is at position, or nil if all rows are selected.
func (t *taskReader) selectRows(probed arrow.RecordBatch, position int64) ([]bool, error) {
	if t.request.Filter.IsTrue() && t.deletedPositions == nil && len(t.equalityTests) == 0 {
		return nil, nil
	}
	keep, err := t.evaluateFilter(probed)
	if err != nil {
		return nil, err
	}
	if t.deletedPositions != nil {
		dropPositions(keep, t.deletedPositions, position)
	}
	for _, test := range t.equalityTests {
		if err := test.dropMatches(keep, probed); err != nil {
			return nil, err
		}
	}
	return keep, nil
}

// assembleBatch combines the probe and remaining columns of consecutive rows that start at position.
func (t *taskReader) assembleBatch(probed, remaining arrow.RecordBatch, position int64) arrow.RecordBatch {
	columns, remainingColumns := make([]arrow.Array, len(t.probeIndexes)), remaining.Columns()
	for i, index := range t.probeIndexes {
		if index >= 0 {
			columns[i] = probed.Column(index)
			continue
		}
		columns[i], remainingColumns = remainingColumns[0], remainingColumns[1:]
		// A null row lineage value is inherited from the manifest entry, if the table has assigned row ids.
		id, firstRowID := t.fieldIDs[i], t.entry.FirstRowID
		switch {
		case id == PositionField.ID:
			columns[i] = fillNulls(batch.Nulls(arrow.PrimitiveTypes.Int64, columns[i].Len()), position, 1)
		case id == iceberg.RowIDFieldID && firstRowID != nil:
			columns[i] = fillNulls(columns[i], *firstRowID+position, 1)
		case id == iceberg.LastUpdatedSequenceNumberFieldID && firstRowID != nil:
			columns[i] = fillNulls(columns[i], t.entry.SequenceNumber, 0)
		}
	}
	return batch.New(t.schema, columns, int(remaining.NumRows()))
}

// fillNulls replaces a null in row i of a column of longs with first + i*step.
func fillNulls(longs arrow.Array, first, step int64) arrow.Array {
	if longs.NullN() == 0 {
		return longs
	}
	values, nulls := slices.Clone(column.Values[int64](longs)), column.ViewNulls(longs)
	for i := range values {
		if nulls.IsNull(i) {
			values[i] = first + int64(i)*step
		}
	}
	return column.FromValues(arrow.PrimitiveTypes.Int64, values, column.Nulls{})
}
