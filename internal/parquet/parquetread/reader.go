package parquetread

import (
	"cmp"
	"context"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
)

// Options configure a Reader. The zero value is valid.
type Options struct {
	// NameMapping assigns field ids to the columns of a file that has none.
	NameMapping iceberg.NameMapping
	// BuildMissingColumn builds the column for a field that is missing from the file. If it is nil, such a field is null.
	BuildMissingColumn func(field iceberg.NestedField, rows int) (arrow.Array, error)
	// KeepDictionaries returns dictionary-encoded top-level string and binary columns as
	// Arrow dictionaries. The batches of one row group then share one dictionary.
	KeepDictionaries bool
	// BatchRows is the maximum row count of a batch. The default is 65,536.
	BatchRows int
	// BufferBytes is the approximate limit on both the read-ahead of one open row group
	// and the size of a batch. The default is 8 MiB. An open row group also retains one
	// decompressed page and the dictionary of each column, whose sizes the writer chose.
	BufferBytes int64
	// MaxBytes limits the memory for those pages, dictionaries and one batch.
	// A read that exceeds it fails with a fault.TooLarge. The default is 512 MiB.
	MaxBytes int64
}

// Reader reads a projection of a file. It is safe for concurrent use.
type Reader struct {
	file    *File
	options Options
	schema  *arrow.Schema
	fields  []*projection
	// leaves are the file's columns that are read, in the order of a cursor's columns.
	leaves []*projection
	byID   map[int]*projection
}

// projection maps a requested field to a node of the file's schema.
type projection struct {
	field    iceberg.NestedField
	path     string
	dataType arrow.DataType
	fileNode *node // nil if the field is missing from the file
	children []*projection
	// leafIndex is the index in Reader.leaves of this primitive, or of one whose levels describe this field.
	leafIndex      int
	convert        conversion
	keepDictionary bool
	allNull        bool // the file's column has the null type
}

// Project returns a reader of the fields in schema, converted to their types.
// It allows Iceberg's promotions, and changes of time unit.
func (f *File) Project(schema *iceberg.Schema, options Options) (_ *Reader, err error) {
	defer f.classifyError(&err)
	options.BatchRows = cmp.Or(options.BatchRows, 64<<10)
	options.BufferBytes = cmp.Or(options.BufferBytes, 8<<20)
	options.MaxBytes = min(cmp.Or(options.MaxBytes, 512<<20), maxArrayBytes)
	if !f.isUpload && !f.hasIDs && options.NameMapping == nil {
		return nil, fault.New(fault.Unsupported,
			"the file has no field ids, and the table has no schema.name-mapping.default")
	}
	r := &Reader{file: f, options: options, byID: map[int]*projection{}}
	if r.schema, err = batch.Schema(schema); err != nil {
		return nil, err
	}
	if r.fields, err = r.projectStruct(schema.Fields(), f.root, options.NameMapping, ""); err != nil {
		return nil, err
	}
	for _, p := range r.fields {
		p.keepDictionary = options.KeepDictionaries && arrow.IsBaseBinary(p.dataType.ID())
	}
	return r, nil
}

// HasField reports whether the file contains the projected field with the given id.
func (r *Reader) HasField(fieldID int) bool { return r.byID[fieldID] != nil }

func (r *Reader) projectStruct(
	fields []iceberg.NestedField, parent *node, mapping iceberg.NameMapping, prefix string,
) ([]*projection, error) {
	type key struct {
		id   int
		name string
	}
	mapped := indexMappingByName(mapping)
	candidates := make(map[key]*node, len(parent.children))
	for _, child := range parent.children {
		switch {
		case r.file.isUpload:
			candidates[key{name: child.Name}] = child
		case child.FieldID.Valid:
			candidates[key{id: int(child.FieldID.V)}] = child
		case mapped[child.Name].FieldID != nil:
			candidates[key{id: *mapped[child.Name].FieldID}] = child
		}
	}
	result := make([]*projection, len(fields))
	for i, field := range fields {
		match := candidates[key{id: field.ID}]
		if r.file.isUpload {
			match = candidates[key{name: field.Name}]
		}
		var childMapping iceberg.NameMapping
		if match != nil {
			childMapping = mapped[match.Name].Fields
		}
		var err error
		if result[i], err = r.projectField(field, match, childMapping, prefix+field.Name); err != nil {
			return nil, err
		}
	}
	return result, nil
}

func indexMappingByName(mapping iceberg.NameMapping) map[string]iceberg.MappedField {
	byName := map[string]iceberg.MappedField{}
	for _, field := range mapping {
		for _, name := range field.Names {
			byName[name] = field
		}
	}
	return byName
}

func getNodeKind(t iceberg.Type) nodeKind {
	switch t.(type) {
	case *iceberg.StructType:
		return structNode
	case *iceberg.ListType:
		return listNode
	case *iceberg.MapType:
		return mapNode
	}
	return primitiveNode
}

func (r *Reader) projectField(
	field iceberg.NestedField, fileNode *node, mapping iceberg.NameMapping, path string,
) (*projection, error) {
	dataType, err := batch.Type(field.Type)
	p := &projection{field: field, path: path, dataType: dataType, fileNode: fileNode, leafIndex: len(r.leaves)}
	if err != nil || fileNode == nil {
		return p, err
	}
	r.byID[field.ID] = p
	_, p.allNull = fileNode.logicalType.(*format.NullType)
	switch {
	case p.allNull:
	case fileNode.kind != getNodeKind(field.Type):
		return nil, corruptf("column %q cannot be read as %s", path, field.Type)
	case fileNode.kind == primitiveNode:
		if p.convert, err = newConversion(fileNode, field.Type, r.file.isUpload); err != nil {
			return nil, fmt.Errorf("column %q: %w", path, err)
		}
		r.leaves = append(r.leaves, p)
	case fileNode.kind == structNode:
		p.children, err = r.projectStruct(field.Type.(iceberg.NestedType).Fields(), fileNode, mapping, path+".")
	default: // list elements, map keys and map values match by position
		mapped := indexMappingByName(mapping)
		for i, childField := range field.Type.(iceberg.NestedType).Fields() {
			childPath := path + "." + childField.Name
			child, err := r.projectField(childField, fileNode.children[i], mapped[childField.Name].Fields, childPath)
			if err != nil {
				return nil, err
			}
			p.children = append(p.children, child)
		}
	}
	if p.leafIndex == len(r.leaves) {
		// No column of this field is projected, but its validity requires the levels of one.
		r.leaves = append(r.leaves, &projection{path: path, fileNode: fileNode.firstLeaf()})
	}
	return p, err
}

// RowRange is the half-open range [From, To) of row indexes within a row group.
type RowRange struct{ From, To int64 }

// ReadRowGroup streams one row group. Row groups may be read in parallel.
func (r *Reader) ReadRowGroup(ctx context.Context, group int) batch.Stream {
	return func(yield func(arrow.RecordBatch, error) bool) {
		rowCount := r.file.RowGroups[group].RowCount
		cursor := r.NewCursor(group, []RowRange{{0, rowCount}})
		defer cursor.Close()
		for row := int64(0); row < rowCount; {
			b, err := cursor.Read(ctx, RowRange{row, rowCount})
			if !yield(b, err) || err != nil {
				return
			}
			row += b.NumRows()
		}
	}
}

// ReadAll streams the whole file in order.
func (r *Reader) ReadAll(ctx context.Context) batch.Stream {
	return func(yield func(arrow.RecordBatch, error) bool) {
		for group := range r.file.RowGroups {
			for b, err := range r.ReadRowGroup(ctx, group) {
				if !yield(b, err) || err != nil {
					return
				}
			}
		}
	}
}
