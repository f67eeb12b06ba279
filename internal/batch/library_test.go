package batch_test

// The benchmarks here compare Encode and Decode with Arrow IPC, on a batch of the size of an inlined insert.

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
)

func newInlinedBatch() arrow.RecordBatch {
	schema := iceberg.NewSchema(0,
		iceberg.NestedField{ID: 1, Name: "user_id", Type: types.Int64},
		iceberg.NestedField{ID: 2, Name: "ts", Type: types.Timestamp},
		iceberg.NestedField{ID: 3, Name: "kind", Type: types.String},
		iceberg.NestedField{ID: 4, Name: "amount", Type: types.Float64},
		iceberg.NestedField{ID: 5, Name: "url", Type: types.String})
	return batch.DecodeDictionaries(batchtest.Random(newRandom(1), schema, 10))
}

// encodeIPC returns a stream of a schema message and one record batch, with no end-of-stream marker.
func encodeIPC(b *testing.B, rows arrow.RecordBatch) []byte {
	var stream bytes.Buffer
	require.NoError(b, ipc.NewWriter(&stream, ipc.WithSchema(rows.Schema())).Write(rows))
	return stream.Bytes()
}

func BenchmarkEncode(b *testing.B) {
	rows := newInlinedBatch()
	b.Run("own", func(b *testing.B) {
		for b.Loop() {
			batch.Encode(nil, rows)
		}
		b.ReportMetric(float64(len(batch.Encode(nil, rows))), "encoded-bytes")
	})
	b.Run("ipc", func(b *testing.B) {
		for b.Loop() {
			encodeIPC(b, rows)
		}
		b.ReportMetric(float64(len(encodeIPC(b, rows))), "encoded-bytes")
	})
}

// BenchmarkDecode parses the schema only once in both cases.
func BenchmarkDecode(b *testing.B) {
	rows := newInlinedBatch()
	b.Run("own", func(b *testing.B) {
		var decoder batch.Decoder
		encoded := batch.Encode(nil, rows)
		for b.Loop() {
			_, err := decoder.Decode(encoded)
			require.NoError(b, err)
		}
	})
	b.Run("ipc", func(b *testing.B) {
		encoded := encodeIPC(b, rows)
		input := bytes.NewReader(encoded)
		reader, err := ipc.NewReader(input)
		require.NoError(b, err)
		// A message starts with a 4-byte continuation marker and a 4-byte length.
		recordMessage := encoded[8+binary.LittleEndian.Uint32(encoded[4:]):]
		for b.Loop() {
			input.Reset(recordMessage)
			require.True(b, reader.Next())
		}
	})
}
