package deletefile

import (
	"context"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetwrite"
	"github.com/restcatalog/restcatalog/metadata/manifest"
)

const codecProperty = "write.parquet.compression-codec"

// writePositionFile writes a Parquet position delete file, and completes its entry.
func (w *Writer) writePositionFile(ctx context.Context, entry *manifest.File, positions *roaring64.Bitmap) error {
	// Clients match a delete file to its data file by the bounds of file_path, which must therefore not be truncated.
	properties := iceberg.Properties{"write.metadata.metrics.default": "full"}
	if codec := w.table.Properties[codecProperty]; codec != "" {
		properties[codecProperty] = codec
	}
	encoder, err := parquetwrite.NewEncoder(manifest.PositionDeleteSchema(), properties, parquetwrite.Order{})
	if err != nil {
		return err
	}
	w.mutex.Lock()
	entry.Path, entry.Format = w.allocatePath("parquet"), manifest.Parquet
	w.mutex.Unlock()
	output, err := w.fs.Create(ctx, entry.Path)
	if err != nil {
		return err
	}
	defer output.Abort()
	file, iterator := encoder.NewFile(output), positions.ManyIterator()
	buffer := make([]uint64, min(entry.RecordCount, parquetwrite.MaxRowGroupRows))
	for count := iterator.NextMany(buffer); count > 0; count = iterator.NextMany(buffer) {
		rows, err := buildPositionBatch(entry.ReferencedDataFile, buffer[:count])
		if err != nil {
			return err
		}
		group, err := encoder.Encode(rows)
		if err != nil {
			return err
		}
		if err := file.Append(group); err != nil {
			return err
		}
	}
	metrics, err := file.Close(nil)
	if err != nil {
		return err
	}
	entry.FileSizeBytes, entry.SplitOffsets = metrics.Bytes, metrics.SplitOffsets
	for _, stats := range metrics.Columns {
		entry.Columns = append(entry.Columns, manifest.ColumnStats{
			FieldID: stats.FieldID, SizeBytes: stats.Bytes, ValueCount: stats.Values, NullCount: stats.Nulls, NaNCount: stats.NaNs,
			Lower: stats.Lower, Upper: stats.Upper,
		})
	}
	return output.Close()
}

// buildPositionBatch returns rows whose path is a dictionary of one value.
func buildPositionBatch(dataPath string, positions []uint64) (arrow.RecordBatch, error) {
	schema, err := batch.Schema(manifest.PositionDeleteSchema())
	if err != nil {
		return nil, err
	}
	path, err := batch.FromLiterals(iceberg.PrimitiveTypes.String, []iceberg.Literal{iceberg.StringLiteral(dataPath)})
	if err != nil {
		return nil, err
	}
	codes := column.FromValues(arrow.PrimitiveTypes.Int32, make([]int32, len(positions)), column.Nulls{})
	dictionaryType := &arrow.DictionaryType{IndexType: codes.DataType(), ValueType: path.DataType()}
	return batch.New(schema, []arrow.Array{
		array.NewDictionaryArray(dictionaryType, codes, path),
		column.FromValues(arrow.PrimitiveTypes.Int64, column.Convert[int64](positions), column.Nulls{}),
	}, len(positions)), nil
}
