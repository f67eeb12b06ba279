package rowformat

import (
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
)

// arrowErrorPrefix is the header of a 1 MiB message that is then truncated. Readers would accept
// a stream that ends between messages.
const arrowErrorPrefix = "\xff\xff\xff\xff\x00\x00\x10\x00"

func writeArrow(w io.Writer, schema *iceberg.Schema, rows batch.Stream) error {
	canonical, err := batch.Schema(schema)
	if err != nil {
		return err
	}
	fields := canonical.Fields()
	for i, field := range schema.Fields() {
		if _, isUUID := field.Type.(iceberg.UUIDType); isUUID {
			metadata := fields[i].Metadata.ToMap()
			metadata[ipc.ExtensionTypeKeyName], metadata[ipc.ExtensionMetadataKeyName] = "arrow.uuid", ""
			fields[i].Metadata = arrow.MetadataFrom(metadata)
		}
	}
	outputSchema := arrow.NewSchema(fields, nil)
	writer := ipc.NewWriter(w, ipc.WithSchema(outputSchema))
	for b, err := range rows {
		if err == nil {
			err = writer.Write(array.NewRecordBatch(outputSchema, batch.DecodeDictionaries(b).Columns(), b.NumRows()))
		}
		if err != nil {
			return err
		}
	}
	return writer.Close()
}
