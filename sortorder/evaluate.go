package sortorder

import (
	"unicode"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/transform"
)

// KeyColumn is one evaluated field.
type KeyColumn struct {
	// Values has a primitive type, or is a dictionary of strings or binary, whose entries may repeat.
	Values     arrow.Array
	Descending bool
	NullsFirst bool
}

// Keys returns a key for each row, such that keys compare bytewise as rows do.
//
// The batch needs the columns of SourceIDs, with their ids in the field metadata
// "PARQUET:field_id". Times and timestamps are in their Iceberg type's unit,
// a UUID is 16 fixed bytes, and a dictionary has 32-bit indices.
func (o *Order) Keys(rows arrow.RecordBatch) (*array.Binary, error) {
	columns, err := o.Columns(rows)
	if err != nil {
		return nil, err
	}
	return encodeKeys(columns, int(rows.NumRows()))
}

// Columns evaluates each field on a batch such as Keys takes.
func (o *Order) Columns(rows arrow.RecordBatch) ([]KeyColumn, error) {
	columns := make([]KeyColumn, len(o.unbound.Fields))
	for i, field := range o.unbound.Fields {
		values, err := o.evaluate(field, rows)
		if err != nil {
			return nil, err
		}
		columns[i] = KeyColumn{
			Values:     values,
			Descending: field.Direction == Descending,
			NullsFirst: field.NullOrder == NullsFirst,
		}
	}
	return columns, nil
}

func (o *Order) evaluate(field Field, rows arrow.RecordBatch) (arrow.Array, error) {
	sources, err := o.getSourceArrays(field, rows)
	if err != nil {
		return nil, err
	}
	if field.Expression == nil {
		return transform.Rank(field.Transform, o.sourceType(field.SourceID), sources[0])
	}
	switch e := field.Expression; e.Function {
	case FuncExtract:
		return extractPart(e.Part, sources[0]), nil
	case FuncLower:
		return column.MapBytes(sources[0], appendLower), nil
	case FuncJSON:
		return e.extractAttribute(sources[0]), nil
	default:
		return interleaveColumns(e.Scale, sources), nil
	}
}

func (o *Order) getSourceArrays(field Field, rows arrow.RecordBatch) ([]arrow.Array, error) {
	if o.incompatible != nil {
		return nil, o.incompatible
	}
	var sources []arrow.Array
	for _, id := range field.SourceIDs() {
		expected, err := batch.Type(o.sourceType(id))
		if err != nil {
			return nil, err
		}
		values := batch.Column(rows, id)
		if values == nil {
			return nil, fault.New(fault.Internal, "the batch is missing column %s (field id %d)",
				formatColumn(o.schema, id), id)
		}
		actual := values.DataType()
		if !arrow.TypeEqual(actual, expected) && !arrow.TypeEqual(actual, batch.NewDictionaryType(expected)) {
			return nil, fault.New(fault.Internal, "column %s has Arrow type %s, not %s", formatColumn(o.schema, id),
				actual, expected)
		}
		sources = append(sources, values)
	}
	return sources, nil
}

func appendLower(dst, text []byte) ([]byte, bool) {
	for _, r := range string(text) {
		dst = utf8.AppendRune(dst, unicode.ToLower(r))
	}
	return dst, true
}
