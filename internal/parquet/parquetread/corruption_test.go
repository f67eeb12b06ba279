package parquetread

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
	"github.com/restcatalog/restcatalog/internal/fault"
)

func writeSmallFiles(t testing.TB) (files [][]byte) {
	schema, err := batchtest.AllTypes().Select(true, "id", "boolean", "decimal25", "string", "double", "map")
	require.NoError(t, err)
	all := listWriterLayouts()
	for i, name := range slices.Sorted(maps.Keys(all)) {
		rows := generatePlainRows(rand.New(rand.NewPCG(uint64(i), 3)), schema, 40)
		files = append(files, writeWithArrow(t, rows, all[name]...))
	}
	return files
}

// checkValidOrRejected requires valid batches, or an error whose kind attributes it to the input.
func checkValidOrRejected(t testing.TB, data []byte) (rejected bool) {
	actual, err := readUpload(t, data, nil)
	if err != nil {
		require.Contains(t, []fault.Kind{fault.Invalid, fault.Unsupported, fault.TooLarge}, fault.KindOf(err), err)
	}
	for _, b := range actual {
		require.NoError(t, array.ValidateRecordFull(b))
	}
	return err != nil
}

func TestCorruptFilesReturnErrors(t *testing.T) {
	random, rejectedCount, mutationCount := rand.New(rand.NewPCG(4, 4)), 0, 250
	if os.Getenv("RESTCATALOG_SOAK") == "1" {
		mutationCount = 5000
	}
	for _, original := range writeSmallFiles(t) {
		require.False(t, checkValidOrRejected(t, original))
		require.True(t, checkValidOrRejected(t, original[:random.IntN(len(original))]))
		for range mutationCount {
			data := bytes.Clone(original)
			offset := random.IntN(len(data))
			mutations := [][]byte{{byte(random.Uint32())}, {0}, {0xff, 0xff, 0xff, 0xff, 0x07}}
			copy(data[offset:], mutations[random.IntN(len(mutations))])
			if checkValidOrRejected(t, data) {
				rejectedCount++
			}
		}
	}
	require.Greater(t, rejectedCount, 1000)
}

func FuzzRead(f *testing.F) {
	for _, data := range writeSmallFiles(f) {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) { checkValidOrRejected(t, data) })
}

func TestFooterAllocationAndRecursionAreBounded(t *testing.T) {
	for name, footer := range map[string]string{
		"two billion schema elements": "\x29\xfc\xff\xff\xff\xff\x07",
		"deeply nested structs":       strings.Repeat("\xfc", 1<<16),
		"deeply nested lists":         strings.Repeat("\xf9\x1c", 1<<15),
	} {
		data := append(binary.LittleEndian.AppendUint32([]byte(magic+footer), uint32(len(footer))), magic...)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Open(bytes.NewReader(data), int64(len(data)), name)
		runtime.ReadMemStats(&after)
		require.Equal(t, fault.Corrupt, fault.KindOf(err), name)
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(4<<20), name)
	}
}

func TestPageChecksumDetectsCorruption(t *testing.T) {
	schema := newSchema(newField(1, "x", types.String))
	properties := iceberg.Properties{"write.parquet.compression-codec": "uncompressed"}
	data := writeWithParquetwrite(t, schema, properties, buildConstantBatch(t, schema, "hello", 1))
	data = bytes.ReplaceAll(data, []byte("hello"), []byte("jello"))
	_, err := readAllRows(t, openBytes(t, data), schema, Options{})
	require.ErrorContains(t, err, "checksum")
	require.Equal(t, fault.Corrupt, fault.KindOf(err))
}

func buildConstantBatch(t testing.TB, schema *iceberg.Schema, value string, rows int) arrow.RecordBatch {
	column, err := batch.Constant(types.String, iceberg.StringLiteral(value), rows)
	require.NoError(t, err)
	canonical, err := batch.Schema(schema)
	require.NoError(t, err)
	return batch.New(canonical, []arrow.Array{column}, rows)
}

func TestLongDictionaryValuesReduceBatchSize(t *testing.T) {
	schema := newSchema(newField(1, "x", types.String))
	file := openBytes(t, writeWithArrow(t, buildConstantBatch(t, schema, strings.Repeat("x", 100_000), 400)))
	actual, err := readAllRows(t, file, schema, Options{KeepDictionaries: true})
	require.NoError(t, err)
	require.Len(t, actual, 2)
	_, err = readAllRows(t, file, schema, Options{MaxBytes: 50_000})
	require.Equal(t, fault.TooLarge, fault.KindOf(err))
}

func TestEncryptedFilesAreUnsupported(t *testing.T) {
	data := []byte("PARE\x00\x00\x00\x00\x00\x00\x00\x00PARE")
	_, err := Open(bytes.NewReader(data), int64(len(data)), "secret")
	require.Equal(t, fault.Unsupported, fault.KindOf(err))
}

// countingReader counts reads. If maxReads is positive, later reads fail.
type countingReader struct {
	io.ReaderAt
	readCount, byteCount, maxReadBytes atomic.Int64
	maxReads                           int64
}

var errUnavailable = errors.New("storage is unavailable")

func (m *countingReader) ReadAt(data []byte, offset int64) (int, error) {
	if m.readCount.Add(1) > m.maxReads && m.maxReads > 0 {
		return 0, errUnavailable
	}
	m.byteCount.Add(int64(len(data)))
	m.maxReadBytes.Store(max(m.maxReadBytes.Load(), int64(len(data))))
	return m.ReaderAt.ReadAt(data, offset)
}

func TestStorageErrorsAreNotReportedAsCorruption(t *testing.T) {
	data := writeSequenceFile(t)
	file := openBytes(t, data).Open(&countingReader{ReaderAt: bytes.NewReader(data), maxReads: 3})
	_, err := readAllRows(t, file, sequenceSchema, Options{BufferBytes: 1000})
	require.ErrorIs(t, err, errUnavailable)
	require.Equal(t, fault.Internal, fault.KindOf(err))
}
