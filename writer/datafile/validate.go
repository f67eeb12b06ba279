package datafile

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/transform"
)

// Validator rejects the rows that Write would store inexactly: one whose partition value overflows its
// type, and one with a value in a struct that has no fields. It is safe for concurrent use.
//
// Write does not run it, because a flush must accept every row that was acknowledged.
type Validator struct {
	emptyStructs []validatedColumn
	// partitionSources has a column for each partition field that can overflow.
	partitionSources []validatedColumn
}

type validatedColumn struct {
	fieldID   int
	name      string
	fieldType iceberg.Type
	transform iceberg.Transform
}

// NewValidator returns the validator of rows in schema. spec is nil if their partition is not computed.
// The result keeps no reference to either.
func NewValidator(schema *iceberg.Schema, spec *iceberg.PartitionSpec) *Validator {
	v := &Validator{}
	_, emptyStructIDs := omitEmptyStructs(schema.Fields())
	for _, fieldID := range emptyStructIDs {
		name, _ := schema.FindColumnName(fieldID)
		v.emptyStructs = append(v.emptyStructs, validatedColumn{fieldID: fieldID, name: name})
	}
	if spec == nil {
		return v
	}
	for _, field := range spec.Fields() {
		sourceType, found := schema.FindTypeByID(field.SourceID())
		if found && transform.CanOverflow(field.Transform, sourceType) {
			name, _ := schema.FindColumnName(field.SourceID())
			column := validatedColumn{field.SourceID(), name, sourceType, field.Transform}
			v.partitionSources = append(v.partitionSources, column)
		}
	}
	return v
}

// Validate returns a fault.Invalid that names the column of the first value that cannot be stored.
func (v *Validator) Validate(rows arrow.RecordBatch) error {
	for _, column := range v.emptyStructs {
		if values := batch.Column(rows, column.fieldID); values.NullN() < values.Len() {
			return fault.New(fault.Invalid, "column %q is a struct with no fields, "+
				"for which Parquet can store only null; add a field to it, or drop the column", column.name)
		}
	}
	for _, column := range v.partitionSources {
		values := batch.Column(rows, column.fieldID)
		if values == nil {
			continue // inside a list or a map, which Write rejects
		}
		if row := transform.FindOverflow(column.transform, column.fieldType, values); row >= 0 {
			value := scalar.Format(column.fieldType, batch.Literal(values, column.fieldType, row))
			return fault.New(fault.Invalid, "column %q: the partition transform %s of %s overflows type %s, "+
				"so engines would not find the row; change the value or the partition spec",
				column.name, column.transform, value, column.transform.ResultType(column.fieldType))
		}
	}
	return nil
}

// ValidateStream returns a stream that ends with an error at the first batch that Validate rejects.
func (v *Validator) ValidateStream(input batch.Stream) batch.Stream {
	return mapStream(input, func(rows arrow.RecordBatch) (arrow.RecordBatch, error) { return rows, v.Validate(rows) })
}

func mapStream(input batch.Stream, convert func(arrow.RecordBatch) (arrow.RecordBatch, error)) batch.Stream {
	return func(yield func(arrow.RecordBatch, error) bool) {
		for rows, err := range input {
			if err == nil {
				rows, err = convert(rows)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if !yield(rows, nil) {
				return
			}
		}
	}
}

// withoutEmptyStructs returns the request without the columns that omitEmptyStructs removes.
// Readers return null for them.
func (r Request) withoutEmptyStructs() Request {
	fields, omittedIDs := omitEmptyStructs(r.Schema.Fields())
	if len(omittedIDs) == 0 {
		return r
	}
	schema := iceberg.NewSchema(r.Schema.ID, fields...)
	conformAll := func(streams []batch.Stream) (conformed []batch.Stream) {
		for _, stream := range streams {
			conformed = append(conformed, mapStream(stream, func(rows arrow.RecordBatch) (arrow.RecordBatch, error) {
				return batch.Conform(rows, schema)
			}))
		}
		return conformed
	}
	r.Schema, r.Inputs, r.Runs = schema, conformAll(r.Inputs), conformAll(r.Runs)
	return r
}

// omitEmptyStructs removes the optional structs, outside lists and maps, that hold no primitive field.
// A Parquet group must have a column. Dropping a struct's last field leaves such a struct.
func omitEmptyStructs(fields []iceberg.NestedField) (kept []iceberg.NestedField, omittedIDs []int) {
	for _, field := range fields {
		if !field.Required && isEmptyStruct(field.Type) {
			omittedIDs = append(omittedIDs, field.ID)
			continue
		}
		if structType, isStruct := field.Type.(*iceberg.StructType); isStruct {
			children, omittedChildIDs := omitEmptyStructs(structType.FieldList)
			field.Type = &iceberg.StructType{FieldList: children}
			omittedIDs = append(omittedIDs, omittedChildIDs...)
		}
		kept = append(kept, field)
	}
	return kept, omittedIDs
}

func isEmptyStruct(fieldType iceberg.Type) bool {
	structType, isStruct := fieldType.(*iceberg.StructType)
	return isStruct && !slices.ContainsFunc(structType.FieldList, func(child iceberg.NestedField) bool {
		return !isEmptyStruct(child.Type)
	})
}
