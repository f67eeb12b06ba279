package decode

import (
	"context"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/writer/decode/arrowipc"
	"github.com/restcatalog/restcatalog/writer/decode/textvalue"
)

// arrowSliceRows is the maximum number of rows that are converted at once.
const arrowSliceRows = 64 << 10

// arrowDecoder decodes an Arrow IPC stream, or an IPC file: a stream between magic bytes and a footer.
type arrowDecoder struct {
	upload        *Upload
	maxBatchBytes int64 // limit for one record batch, which is read into memory in full
}

func (d *arrowDecoder) profileColumns(_ context.Context, root *columnProfile, _ Limits) error {
	reader, err := arrowipc.NewReader(d.upload.body.SectionReader, d.maxBatchBytes)
	if err != nil {
		return err
	}
	typ, err := toIcebergType(arrow.StructOf(reader.Schema().Fields()...))
	if err != nil {
		return err
	}
	return root.addType(typ)
}

func (d *arrowDecoder) openStreams(ctx context.Context, into *target, limits Limits) ([]batch.Stream, error) {
	reader, err := arrowipc.NewReader(d.upload.body.SectionReader, d.maxBatchBytes)
	if err != nil {
		return nil, err
	}
	conversion, err := into.newConverter(reader.Schema(), limits)
	if err != nil {
		return nil, err
	}
	batches := func(yield func(arrow.RecordBatch, error) bool) {
		for total := int64(0); ; {
			rows, err := reader.ReadBatch()
			if rows != nil && err == nil {
				total += rows.NumRows()
				err = d.upload.checkRowCount(total)
			}
			if err != nil {
				yield(nil, err)
			}
			if rows == nil || err != nil {
				return
			}
			for from := int64(0); from < rows.NumRows(); from += arrowSliceRows {
				if !yield(batch.Slice(rows, int(from), int(min(from+arrowSliceRows, rows.NumRows()))), ctx.Err()) {
					return
				}
			}
		}
	}
	return []batch.Stream{conversion.convertStream(batches, 0)}, nil
}

// toIcebergType returns the Iceberg type that can represent every value of typ. It assigns no field ids.
func toIcebergType(typ arrow.DataType) (iceberg.Type, error) {
	primitive := iceberg.PrimitiveTypes
	switch typ := typ.(type) {
	case arrow.ExtensionType:
		if typ.ExtensionName() == "arrow.uuid" {
			return primitive.UUID, nil
		}
		return toIcebergType(typ.StorageType())
	case *arrow.DictionaryType:
		return toIcebergType(typ.ValueType)
	case *arrow.TimestampType:
		return scalar.TimestampType(typ.TimeZone != "", typ.Unit == arrow.Nanosecond), nil
	case *arrow.FixedSizeBinaryType:
		if typ.ByteWidth > 0 && typ.ByteWidth <= MaxRowBytes {
			return iceberg.FixedTypeOf(typ.ByteWidth), nil
		}
	case arrow.DecimalType:
		precision, scale := int(typ.GetPrecision()), int(typ.GetScale())
		if precision >= 1 && precision <= textvalue.MaxDecimalDigits && scale >= 0 && scale <= precision {
			return iceberg.DecimalTypeOf(precision, scale), nil
		}
	case *arrow.StructType:
		fields := make([]iceberg.NestedField, typ.NumFields())
		for i, field := range typ.Fields() {
			member, err := toIcebergType(field.Type)
			if err != nil {
				return nil, fmt.Errorf("column %q: %w", field.Name, err)
			}
			fields[i] = iceberg.NestedField{Name: field.Name, Type: member}
		}
		return &iceberg.StructType{FieldList: fields}, nil
	case *arrow.MapType:
		key, err := toIcebergType(typ.KeyType())
		if err != nil {
			return nil, err
		}
		value, err := toIcebergType(typ.ItemType())
		return &iceberg.MapType{KeyType: key, ValueType: value}, err
	case arrow.ListLikeType:
		element, err := toIcebergType(typ.Elem())
		return &iceberg.ListType{Element: element}, err
	}
	if simple, ok := primitiveTypesByArrowID[typ.ID()]; ok {
		return simple, nil
	}
	return nil, fault.New(fault.Invalid, "Iceberg has no type for Arrow's %s; cast it before sending", typ)
}

var primitiveTypesByArrowID = map[arrow.Type]iceberg.Type{
	arrow.BOOL:         iceberg.BooleanType{},
	arrow.INT8:         iceberg.Int32Type{},
	arrow.INT16:        iceberg.Int32Type{},
	arrow.INT32:        iceberg.Int32Type{},
	arrow.UINT8:        iceberg.Int32Type{},
	arrow.UINT16:       iceberg.Int32Type{},
	arrow.INT64:        iceberg.Int64Type{},
	arrow.UINT32:       iceberg.Int64Type{},
	arrow.UINT64:       iceberg.DecimalTypeOf(20, 0),
	arrow.FLOAT16:      iceberg.Float32Type{},
	arrow.FLOAT32:      iceberg.Float32Type{},
	arrow.FLOAT64:      iceberg.Float64Type{},
	arrow.DATE32:       iceberg.DateType{},
	arrow.DATE64:       iceberg.DateType{},
	arrow.TIME32:       iceberg.TimeType{},
	arrow.TIME64:       iceberg.TimeType{},
	arrow.STRING:       iceberg.StringType{},
	arrow.LARGE_STRING: iceberg.StringType{},
	arrow.STRING_VIEW:  iceberg.StringType{},
	arrow.BINARY:       iceberg.BinaryType{},
	arrow.LARGE_BINARY: iceberg.BinaryType{},
	arrow.BINARY_VIEW:  iceberg.BinaryType{},
	arrow.NULL:         iceberg.StringType{},
}
