package arrowipc_test

import (
	"bytes"
	"io"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/writer/decode/arrowipc"
)

func countRows(body []byte, maxBatchBytes int64) (rowCount int64, err error) {
	reader, err := arrowipc.NewReader(io.NewSectionReader(bytes.NewReader(body), 0, int64(len(body))), maxBatchBytes)
	if err != nil {
		return 0, err
	}
	for {
		rows, err := reader.ReadBatch()
		if err != nil || rows == nil {
			return rowCount, err
		}
		rowCount += rows.NumRows()
	}
}

func TestReaderEnforcesBatchLimitAndFraming(t *testing.T) {
	const batchRows, batchBytes = 1000, 8000
	schema := arrow.NewSchema([]arrow.Field{{Name: "n", Type: arrow.PrimitiveTypes.Int64}}, nil)
	builder := array.NewInt64Builder(memory.DefaultAllocator)
	builder.AppendValues(make([]int64, batchRows), nil)
	rows := array.NewRecordBatch(schema, []arrow.Array{builder.NewArray()}, batchRows)
	var buffer bytes.Buffer
	writer := ipc.NewWriter(&buffer, ipc.WithSchema(schema))
	for range 3 {
		require.NoError(t, writer.Write(rows))
	}
	require.NoError(t, writer.Close())
	stream := buffer.Bytes()

	rowCount, err := countRows(stream, 2*batchBytes)
	require.NoError(t, err, "the limit applies to each batch, not to their sum")
	assert.EqualValues(t, 3*batchRows, rowCount)

	_, err = countRows(stream, batchBytes/2)
	assert.True(t, fault.Is(err, fault.TooLarge), err)
	_, err = countRows(stream[:len(stream)-100], 2*batchBytes)
	assert.ErrorContains(t, err, "truncated")
	_, err = countRows(slices.Concat(stream, stream), 2*batchBytes)
	assert.ErrorContains(t, err, "follow the end")
}
