package parquetread

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
)

func TestUploadFooterColumnChunkLimit(t *testing.T) {
	const chunks = maxUploadFooterMemory/largeStructMemory + 1
	// Field 4 lists one row group, whose field 1 lists the chunks.
	footer := binary.AppendUvarint([]byte{0x49, 0x1c, 0x19, 0xfc}, chunks)
	footer = append(footer, make([]byte, minStructBytes*chunks+64)...)
	data := appendFooter([]byte(magic), footer)
	_, err := OpenUpload(bytes.NewReader(data), int64(len(data)))
	require.ErrorContains(t, err, "too many row groups and columns")
}

func TestDictionariesOfAllColumnsShareOneLimit(t *testing.T) {
	const columns, rows = 4, 2000
	longStrings, err := batch.Constant(types.String, iceberg.StringLiteral(strings.Repeat("x", 8000)), rows)
	require.NoError(t, err)
	var fields []iceberg.NestedField
	var arrays []arrow.Array
	for i := range columns {
		fields = append(fields, newField(i+1, fmt.Sprint("c", i), types.String))
		arrays = append(arrays, longStrings)
	}
	schema := iceberg.NewSchema(0, fields...)
	arrowSchema, err := batch.Schema(schema)
	require.NoError(t, err)
	data := writeWithArrow(t, batch.New(arrowSchema, arrays, rows))
	file, err := OpenUpload(bytes.NewReader(data), int64(len(data)))
	require.NoError(t, err)
	reader, err := file.Project(schema, Options{MaxBytes: maxExpandedBytes + 4<<20})
	require.NoError(t, err)
	var total int64
	for b, err := range reader.ReadAll(t.Context()) {
		require.NoError(t, err)
		total += b.NumRows()
	}
	require.EqualValues(t, rows, total)
}
