package batch

import (
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

// Take returns the given rows, in that order. A row may repeat.
func Take(b arrow.RecordBatch, rows []int32) arrow.RecordBatch {
	return Gather(nil, []arrow.RecordBatch{b}, newRowRefs(rows))
}

// TakeArray is Take for one column. A dictionary stays a dictionary.
func TakeArray(column arrow.Array, rows []int32) arrow.Array {
	return GatherArray(nil, []arrow.Array{column}, newRowRefs(rows))
}

func newRowRefs(rows []int32) []RowRef {
	refs := make([]RowRef, len(rows))
	for i, row := range rows {
		refs[i].Row = row
	}
	return refs
}

// Filter returns the rows for which keep is true, and b itself if that is all of them.
func Filter(b arrow.RecordBatch, keep []bool) arrow.RecordBatch {
	count := 0
	for _, kept := range keep {
		if kept {
			count++
		}
	}
	if count == int(b.NumRows()) {
		return b
	}
	refs := make([]RowRef, 0, count)
	for row, kept := range keep {
		if kept {
			refs = append(refs, RowRef{Row: int32(row)})
		}
	}
	return Gather(nil, []arrow.RecordBatch{b}, refs)
}

// Slice returns the rows in [from, to), sharing b's memory.
func Slice(b arrow.RecordBatch, from, to int) arrow.RecordBatch {
	if from == 0 && to == int(b.NumRows()) {
		return b
	}
	return mapColumns(b, to-from, func(column arrow.Array) arrow.Array {
		return array.NewSlice(column, int64(from), int64(to))
	})
}

// Concat joins one or more batches of one schema. A column stays a dictionary
// only if every batch shares it.
func Concat(batches []arrow.RecordBatch) arrow.RecordBatch {
	if len(batches) == 1 {
		return batches[0]
	}
	rows := 0
	for _, b := range batches {
		rows += int(b.NumRows())
	}
	refs := make([]RowRef, 0, rows)
	for source, b := range batches {
		refs = AppendRowRefs(refs, source, 0, int(b.NumRows()))
	}
	return Gather(nil, batches, refs)
}

// AppendRowRefs appends references to the rows in [from, to) of one source.
func AppendRowRefs(refs []RowRef, source, from, to int) []RowRef {
	for row := from; row < to; row++ {
		refs = append(refs, RowRef{int32(source), int32(row)})
	}
	return refs
}

// DecodeDictionaries returns the batch with its dictionary columns decoded.
func DecodeDictionaries(b arrow.RecordBatch) arrow.RecordBatch {
	return mapColumns(b, int(b.NumRows()), DecodeDictionary)
}

// DecodeDictionary returns the decoded values of a dictionary column, and any other column unchanged.
func DecodeDictionary(column arrow.Array) arrow.Array {
	if !isDictionary(column.DataType()) {
		return column
	}
	return decodeDictionary(column.(*array.Dictionary))
}

// Column returns the column with the given field id, or nil. It looks inside
// structs, where a row is null if any struct above it is, but not inside lists or maps.
func Column(b arrow.RecordBatch, fieldID int) arrow.Array {
	for i, column := range b.Columns() {
		if found := findColumn(b.Schema().Field(i), column, fieldID); found != nil {
			return found
		}
	}
	return nil
}

func findColumn(field arrow.Field, column arrow.Array, fieldID int) arrow.Array {
	if FieldID(field) == fieldID {
		return column
	}
	parent, ok := column.(*array.Struct)
	if !ok {
		return nil
	}
	for i := range parent.NumField() {
		if found := findColumn(field.Type.(*arrow.StructType).Field(i), parent.Field(i), fieldID); found != nil {
			return mergeParentNulls(found, parent)
		}
	}
	return nil
}

// mergeParentNulls returns the column with the parent's nulls added.
func mergeParentNulls(column, parent arrow.Array) arrow.Array {
	if parent.NullN() == 0 {
		return column
	}
	data := column.Data()
	bits, nulls := make([]byte, bitmapBytes(data.Offset()+data.Len())), 0
	for row := range data.Len() {
		if column.IsValid(row) && parent.IsValid(row) {
			bitutil.SetBit(bits, data.Offset()+row)
		} else {
			nulls++
		}
	}
	buffers := append([]*memory.Buffer{memory.NewBufferBytes(bits)}, data.Buffers()[1:]...)
	return array.MakeFromData(
		array.NewData(data.DataType(), data.Len(), buffers, data.Children(), nulls, data.Offset()),
	)
}
