// Package batch defines the in-memory representation of rows, and operations on it.
//
// Rows are arrow.RecordBatch values in garbage-collected memory, so no code calls Retain or Release. A batch is
// immutable once it is passed to a consumer, which may keep it: producers must not reuse its buffers.
//
// Each Iceberg type has one canonical Arrow type, given by Type, and every
// field carries its Iceberg field id. There is one exception: a top-level
// string or binary column may be dictionary-encoded, with int32 codes, where
// the consumer requested it. The batch's schema then has the dictionary
// type, nulls are in the codes, and the dictionary may hold unused or repeated
// values. Batches of one stream may differ in this. Every function here accepts
// both forms.
package batch

import (
	"iter"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/restcatalog/restcatalog/internal/pipeline"
)

// Stream yields batches until it ends or yields an error. It is consumed once.
type Stream = iter.Seq2[arrow.RecordBatch, error]

// NewStream returns a stream of the given batches.
func NewStream(batches ...arrow.RecordBatch) Stream { return pipeline.FromValues(batches...) }

// Collect reads a whole stream into memory.
func Collect(stream Stream) ([]arrow.RecordBatch, error) {
	var batches []arrow.RecordBatch
	for b, err := range stream {
		if err != nil {
			return nil, err
		}
		batches = append(batches, b)
	}
	return batches, nil
}

// New returns a batch of the given columns. Where a column is a dictionary and
// its field is not, or the reverse, the batch's schema follows the column.
func New(schema *arrow.Schema, columns []arrow.Array, rows int) arrow.RecordBatch {
	var fields []arrow.Field
	for i, column := range columns {
		initLazyState(column)
		if isDictionary(column.DataType()) == isDictionary(schema.Field(i).Type) {
			continue
		}
		if fields == nil {
			fields = schema.Fields()
		}
		fields[i].Type = column.DataType()
	}
	if fields != nil {
		schema = arrow.NewSchema(fields, nil)
	}
	return array.NewRecordBatch(schema, columns, int64(rows))
}

func isDictionary(t arrow.DataType) bool { return t.ID() == arrow.DICTIONARY }

// initLazyState computes the fields that Arrow caches on first use, since concurrent first uses are a data race.
func initLazyState(column arrow.Array) {
	column.NullN()
	switch column := column.(type) {
	case *array.Struct:
		for i := range column.NumField() {
			initLazyState(column.Field(i))
		}
	case array.ListLike:
		initLazyState(column.ListValues())
	case *array.Dictionary:
		initLazyState(column.Dictionary())
	}
}

// mapColumns returns a batch of the given row count whose columns are transform(column).
func mapColumns(b arrow.RecordBatch, rows int, transform func(arrow.Array) arrow.Array) arrow.RecordBatch {
	columns := make([]arrow.Array, b.NumCols())
	for i, column := range b.Columns() {
		columns[i] = transform(column)
	}
	return New(b.Schema(), columns, rows)
}
