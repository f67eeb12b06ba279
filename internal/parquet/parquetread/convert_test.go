package parquetread

import (
	"bytes"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
	"github.com/apache/iceberg-go"
	parquetgo "github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
)

// writeSingleColumn writes a file with no field ids, whose column x has the values of a JSON array.
func writeSingleColumn(t testing.TB, dataType arrow.DataType, values string, options ...pqarrow.WriterOption) []byte {
	column, _, err := array.FromJSON(memory.DefaultAllocator, dataType, strings.NewReader(values))
	require.NoError(t, err)
	schema := arrow.NewSchema([]arrow.Field{{Name: "x", Type: dataType, Nullable: true}}, nil)
	var file bytes.Buffer
	writer, err := pqarrow.NewFileWriter(schema, &file, nil, pqarrow.NewArrowWriterProperties(options...))
	require.NoError(t, err)
	require.NoError(t, writer.Write(array.NewRecordBatch(schema, []arrow.Array{column}, int64(column.Len()))))
	require.NoError(t, writer.Close())
	return file.Bytes()
}

func TestUploadConvertsNonIcebergTypes(t *testing.T) {
	for _, c := range []struct {
		fileType           arrow.DataType
		values             string
		int96              bool
		inferred, expected string
	}{
		{fileType: arrow.PrimitiveTypes.Int8, values: `[-128]`, inferred: "int", expected: "-128"},
		{fileType: arrow.PrimitiveTypes.Uint16, values: `[65535]`, inferred: "int", expected: "65535"},
		{fileType: arrow.PrimitiveTypes.Uint32, values: `[4294967295]`, inferred: "long", expected: "4294967295"},
		{
			fileType: arrow.PrimitiveTypes.Uint64, values: `["18446744073709551615"]`,
			inferred: "decimal(20, 0)", expected: "18446744073709551615",
		},
		{fileType: arrow.FixedWidthTypes.Float16, values: `[1.5]`, inferred: "float", expected: "1.5"},
		{
			fileType: arrow.FixedWidthTypes.Time32ms, values: `["01:02:03.004"]`,
			inferred: "time", expected: "01:02:03.004000",
		},
		{
			fileType: arrow.FixedWidthTypes.Time64ns, values: `["01:02:03.000004"]`,
			inferred: "time", expected: "01:02:03.000004",
		},
		{
			fileType: &arrow.TimestampType{Unit: arrow.Millisecond}, values: `["1969-12-31T23:59:59.999"]`,
			inferred: "timestamp", expected: "1969-12-31T23:59:59.999000",
		},
		{
			fileType: arrow.FixedWidthTypes.Timestamp_ns, values: `["2020-02-29T01:00:00.000001Z"]`, int96: true,
			inferred: "timestamptz", expected: "2020-02-29T01:00:00.000001+00:00",
		},
		{fileType: arrow.Null, values: `[null]`, inferred: "string", expected: "null"},
	} {
		t.Run(c.fileType.String(), func(t *testing.T) {
			data := writeSingleColumn(t, c.fileType, c.values, pqarrow.WithDeprecatedInt96Timestamps(c.int96))
			schema, err := openBytes(t, data).InferSchema()
			require.NoError(t, err)
			inferred := schema.Field(0).Type
			require.Equal(t, c.inferred, inferred.String())
			actual, err := readUpload(t, data, schema)
			require.NoError(t, err)
			require.Equal(t, c.expected, scalar.Format(inferred, batch.Literal(actual[0].Column(0), inferred, 0)))
		})
	}
}

func TestUploadRejectsUnrepresentableValues(t *testing.T) {
	for expected, c := range map[string]struct {
		fileType arrow.DataType
		values   string
		target   iceberg.Type
		required bool
	}{
		"too large for a long": {
			fileType: arrow.PrimitiveTypes.Uint64, values: `["9223372036854775808"]`,
			target: types.Int64,
		},
		"has nanoseconds": {
			fileType: arrow.FixedWidthTypes.Timestamp_ns, values: `[1001]`,
			target: types.TimestampTz,
		},
		"outside the range": {
			fileType: arrow.FixedWidthTypes.Timestamp_us, values: `[9000000000000000000]`,
			target: types.TimestampTzNs,
		},
		"not valid UTF-8": {
			fileType: arrow.BinaryTypes.Binary, values: `["ww==", "qQ=="]`, // the halves of é
			target: types.String,
		},
		"not a time of day": {
			fileType: arrow.FixedWidthTypes.Time64us, values: `[86400000000]`,
			target: types.Time,
		},
		"does not fit": {
			fileType: &arrow.Decimal128Type{Precision: 9}, values: `["1000"]`,
			target: iceberg.DecimalTypeOf(3, 0),
		},
		"null in a required": {
			fileType: arrow.PrimitiveTypes.Int32, values: `[1, null]`,
			target: types.Int32, required: true,
		},
		"long cannot be read": {fileType: arrow.PrimitiveTypes.Int64, values: `[1]`, target: types.Int32},
		"cannot be read as": {
			fileType: arrow.ListOf(arrow.PrimitiveTypes.Int32), values: `[[1]]`,
			target: types.Int32,
		},
	} {
		schema := newSchema(iceberg.NestedField{ID: 1, Name: "x", Type: c.target, Required: c.required})
		_, err := readUpload(t, writeSingleColumn(t, c.fileType, c.values), schema)
		require.ErrorContains(t, err, expected)
		require.ErrorContains(t, err, `column "x"`)
		require.Equal(t, fault.Invalid, fault.KindOf(err))
	}
}

func TestReadsBareRepeatedFields(t *testing.T) {
	type point struct{ X int32 }
	type row struct {
		Numbers []int32
		Points  []point
	}
	var file bytes.Buffer
	require.NoError(t, parquetgo.Write(&file, []row{{[]int32{1, 2}, nil}, {nil, []point{{3}, {4}}}}))
	actual, err := readUpload(t, file.Bytes(), nil)
	require.NoError(t, err)
	require.Equal(t, []string{"[ 1 2 ] [ ]", "[ ] [ { 3 } { 4 } ]"}, batchtest.Rows(actual...))
}
