package manifest

import (
	"bytes"
	"sync"

	"github.com/apache/iceberg-go"
)

// PositionDeleteSchema returns the columns of a position delete file.
var PositionDeleteSchema = sync.OnceValue(func() *iceberg.Schema {
	return iceberg.NewSchema(0,
		iceberg.NestedField{ID: DeletePathID, Name: "file_path", Type: iceberg.PrimitiveTypes.String, Required: true},
		iceberg.NestedField{ID: DeletePosID, Name: "pos", Type: iceberg.PrimitiveTypes.Int64, Required: true})
})

// IsFileScoped reports whether f is a position delete file or deletion vector that applies to exactly one data file.
func (f *File) IsFileScoped() bool {
	paths := f.Column(DeletePathID)
	hasEqualBounds := len(paths.Lower) > 0 && bytes.Equal(paths.Lower, paths.Upper)
	return f.Content == PositionDeletes && (f.ReferencedDataFile != "" || hasEqualBounds)
}
