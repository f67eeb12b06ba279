package decode

import (
	"bytes"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetwrite"
	"github.com/restcatalog/restcatalog/internal/pipeline"
)

func TestLongDefaultsAndNullsLimitBatchSize(t *testing.T) {
	const rows, long = 800, 50_000
	_, numbers, err := decodeBody(t, "", "n\n"+strings.Repeat("1\n", rows), nil)
	require.NoError(t, err)
	for _, wide := range []string{
		fmt.Sprintf(`"type":"fixed[%d]"`, long), `"type":"string","write-default":"` + strings.Repeat("x", long) + `"`,
	} {
		table := parseSchema(`[{"id":1,"name":"n","type":"long","required":false},{"id":2,"name":"wide","required":false,` + wide + `}]`)
		for format, body := range map[string]string{
			"json":  strings.Repeat("{}", rows),
			"arrow": encodeArrowStream(t, numbers[0]),
		} {
			_, batches, err := decodeBody(t, "format="+format, body, table)
			require.NoError(t, err)
			var total int64
			for _, b := range batches {
				assert.Less(t, batch.Size(b), int64(batchCells*bytesPerCell+2*long), format)
				total += b.NumRows()
			}
			assert.EqualValues(t, rows, total)
		}
	}
}

func TestLargePagesLimitOpenRowGroups(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	const groups, groupRows, rowBytes = 4, 40, 100_000
	var text strings.Builder
	for i := range groups * groupRows {
		fmt.Fprintf(&text, `{"v":"x%0*d"}`, rowBytes, i)
	}
	schema, rows, err := decodeBody(t, "format=json", text.String(), parseSchema("v:string"))
	require.NoError(t, err)
	allRows := batch.Concat(rows)
	for pageBytes, streamCount := range map[string]int{"200000": groups, "100000000": 2} {
		encoder, err := parquetwrite.NewEncoder(schema, iceberg.Properties{"write.parquet.page-size-bytes": pageBytes},
			parquetwrite.Order{})
		require.NoError(t, err)
		var body bytes.Buffer
		file := encoder.NewFile(&body)
		for i := range int64(groups) {
			group, err := encoder.Encode(allRows.NewSlice(i*groupRows, (i+1)*groupRows))
			require.NoError(t, err)
			require.NoError(t, file.Append(group))
		}
		_, err = file.Close(nil)
		require.NoError(t, err)

		upload, err := Spool{MaxBytes: 64 << 20}.Receive(&body, Options{Format: Parquet})
		require.NoError(t, err)
		t.Cleanup(upload.Close)
		assert.Equal(t, streamCount < groups, upload.MinDecodeBytes() > groupRows*rowBytes)
		streams, err := upload.Streams(t.Context(), schema, Limits{MemoryBytes: 10 << 20})
		require.NoError(t, err)
		assert.Len(t, streams, streamCount)
		actual, err := batch.Collect(pipeline.Concat(streams...))
		require.NoError(t, err)
		assert.True(t, describe(schema, rows) == describe(schema, actual), "the rows differ")

		streams, err = upload.Streams(t.Context(), schema, Limits{MemoryBytes: 3 << 20, BatchRows: 1})
		require.NoError(t, err)
		_, err = batch.Collect(streams[0])
		assert.Equal(t, streamCount < groups, fault.Is(err, fault.TooLarge), err)
	}
}
