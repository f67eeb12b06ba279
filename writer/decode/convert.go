package decode

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
)

// converter converts the batches of a Parquet or Arrow upload to the table's schema. A column that already has the
// table's type is reused without copying.
type converter struct {
	target   *target
	builders *builderPool
	sources  []int // source column index for each table column; -1 uses the default
	limits   Limits
	// validated is true if the reader has already validated decimals, times and dictionaries.
	validated bool
}

func (t *target) newConverter(source *arrow.Schema, limits Limits) (*converter, error) {
	c := &converter{target: t, builders: &builderPool{newBuilder: t.newBuilder}, limits: limits}
	first := c.builders.get()
	defer c.builders.put(first)
	var err error
	c.sources, err = first.bindFields(source.Fields())
	return c, err
}

func (r *structBuilder) bindFields(fields []arrow.Field) ([]int, error) {
	names := make([]string, len(fields))
	for i, field := range fields {
		names[i] = field.Name
		if field.Name == "" {
			return nil, fault.New(fault.Invalid, "a column has no name")
		}
	}
	if len(names) == 0 && r.path == "" {
		return nil, fault.New(fault.Invalid, "the upload has no columns")
	}
	return r.bindNames(names)
}

// convertStream converts the batches of source. position is the index of its first row in the upload.
func (c *converter) convertStream(source batch.Stream, position int64) batch.Stream {
	return func(yield func(arrow.RecordBatch, error) bool) {
		for rows, err := range source {
			for err == nil && rows.NumRows() > 0 {
				var converted arrow.RecordBatch
				converted, err = c.convertPrefix(rows, position)
				if err != nil {
					break
				}
				if !yield(converted, nil) {
					return
				}
				position += converted.NumRows()
				rows = rows.NewSlice(converted.NumRows(), rows.NumRows())
			}
			if err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// reuseArray returns source with the type of field if it needs no conversion, and otherwise nil.
func (c *converter) reuseArray(source arrow.Array, field arrow.Field) arrow.Array {
	typ := source.DataType()
	if dictionary, ok := typ.(*arrow.DictionaryType); ok && c.validated {
		typ = dictionary.ValueType
	}
	_, nested := typ.(arrow.NestedType)
	needsRangeCheck := typ.ID() == arrow.DECIMAL128 || typ.ID() == arrow.TIME64
	switch {
	case !field.Nullable && source.NullN() > 0, !c.validated && (nested || needsRangeCheck):
	case nested:
		return c.reuseNestedArray(source, field.Type)
	case arrow.TypeEqual(typ, field.Type):
		return source
	}
	return nil
}

// reuseNestedArray is reuseArray for a nested column, whose type must carry the table's field ids.
func (c *converter) reuseNestedArray(source arrow.Array, typ arrow.DataType) arrow.Array {
	data := source.Data()
	if data.DataType().ID() != typ.ID() {
		return nil
	}
	sourceFields, targetFields := data.DataType().(arrow.NestedType).Fields(), typ.(arrow.NestedType).Fields()
	if !slices.EqualFunc(sourceFields, targetFields, func(a, b arrow.Field) bool { return a.Name == b.Name }) {
		return nil
	}
	children := make([]arrow.ArrayData, len(targetFields))
	for i, field := range targetFields {
		child := c.reuseArray(array.MakeFromData(data.Children()[i]), field)
		if child == nil || child.DataType().ID() == arrow.DICTIONARY {
			return nil
		}
		children[i] = child.Data()
	}
	retyped := array.NewData(typ, data.Len(), data.Buffers(), children, source.NullN(), data.Offset())
	result := array.MakeFromData(retyped)
	if maps, ok := result.(*array.Map); ok && !hasDistinctKeys(maps) {
		return nil // the row-by-row copy reports which row has the duplicate
	}
	return result
}

// convertPrefix converts as many leading rows as fit in one batch.
func (c *converter) convertPrefix(rows arrow.RecordBatch, position int64) (_ arrow.RecordBatch, err error) {
	defer fault.Recover(&err, fault.Internal, "convert the upload")
	builder := c.builders.get()
	var copiers []rowCopier
	rowCells := 0
	arrays := make([]arrow.Array, len(c.sources))
	for i, source := range c.sources {
		column := builder.columns[i]
		if source < 0 {
			copiers = append(copiers, func(int) error { return column.appendDefault() })
		} else if reused := c.reuseArray(rows.Column(source), c.target.arrow.Field(i)); reused != nil {
			arrays[i] = reused
		} else {
			copyRow, err := column.newCopier(rows.Column(source), builder)
			if err != nil {
				return nil, fault.New(fault.Invalid, "%w", err)
			}
			copiers = append(copiers, copyRow)
		}
		if arrays[i] == nil {
			rowCells += column.cellsPerValue
		}
	}
	rowCount := int(rows.NumRows())
	for row := 0; row < rowCount && len(copiers) > 0; row++ {
		for _, copyRow := range copiers {
			if err := copyRow(row); err != nil {
				return nil, withPosition("row", position+int64(row)+1, err)
			}
		}
		builder.cells += rowCells
		if builder.isFull(c.limits) {
			rowCount = row + 1
		}
	}
	for i, column := range arrays {
		if column == nil {
			arrays[i] = array.MakeFromData(builder.columns[i].finish(c.target.arrow.Field(i).Type))
		} else if rowCount < column.Len() {
			arrays[i] = array.NewSlice(column, 0, int64(rowCount))
		}
	}
	builder.cells = 0
	c.builders.put(builder)
	return batch.New(c.target.arrow, arrays, rowCount), nil
}
