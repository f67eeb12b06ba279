package manifest

import (
	"bytes"
	"compress/flate"
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// writeIcebergGoManifest is written by iceberg-go: an existing file, a deleted one, and then added ones.
func writeIcebergGoManifest(t testing.TB, version, entries int) []byte {
	schema := iceberg.NewSchema(0,
		iceberg.NestedField{ID: 1, Name: "s", Type: iceberg.PrimitiveTypes.String},
		iceberg.NestedField{ID: 2, Name: "price", Type: iceberg.DecimalTypeOf(20, 2)})
	spec := iceberg.NewPartitionSpec(
		iceberg.PartitionField{SourceIDs: []int{1}, FieldID: 1000, Name: "s", Transform: iceberg.IdentityTransform{}},
		iceberg.PartitionField{
			SourceIDs: []int{2}, FieldID: 1001, Name: "price", Transform: iceberg.IdentityTransform{},
		})
	var out bytes.Buffer
	writer, err := iceberg.NewManifestWriter(version, &out, spec, schema, 7)
	require.NoError(t, err)
	for i := range entries {
		partition := map[int]any{
			1000: []any{"a", nil, ""}[i%3], 1001: iceberg.Decimal{Val: decimal128.FromI64(-129), Scale: 2},
		}
		file, err := iceberg.NewDataFileBuilder(
			spec, iceberg.EntryContentData, fmt.Sprintf("s3://b/t/%d.parquet", i), iceberg.ParquetFile, partition, nil,
			nil, 10, 100,
		)
		require.NoError(t, err)
		if i == 2 {
			file.ValueCounts(map[int]int64{2: 10, 1: 10}).NullValueCounts(map[int]int64{1: 0}).
				LowerBoundValues(map[int][]byte{1: {}}).UpperBoundValues(map[int][]byte{1: []byte("z")}).
				SplitOffsets([]int64{4, 1 << 40}).SortOrderID(0)
		}
		newEntry := func(
			status iceberg.ManifestEntryStatus, snapshotID int64, sequence, fileSequence *int64,
		) iceberg.ManifestEntry {
			return iceberg.NewManifestEntry(status, &snapshotID, sequence, fileSequence, file.Build())
		}
		switch i {
		case 0:
			err = writer.Existing(newEntry(iceberg.EntryStatusEXISTING, 5, new(int64(2)), new(int64(3))))
		case 1:
			err = writer.Delete(newEntry(iceberg.EntryStatusDELETED, 7, new(int64(2)), new(int64(2))))
		default:
			err = writer.Add(newEntry(iceberg.EntryStatusADDED, 7, nil, nil))
		}
		require.NoError(t, err)
	}
	require.NoError(t, writer.Close())
	return out.Bytes()
}

// countingSource serves the same bytes at every path.
type countingSource struct {
	data    []byte
	reads   atomic.Int64
	unblock chan struct{}
}

func (s *countingSource) ReadFile(ctx context.Context, _ string) ([]byte, error) {
	s.reads.Add(1)
	if s.unblock != nil {
		<-s.unblock
	}
	return s.data, ctx.Err()
}

func openBytes(data []byte, info Info) (*Manifest, error) {
	return NewCache(1<<20, nil).Reader(&countingSource{data: data}, "t").Open(context.Background(), info)
}

func TestReadIcebergGoManifests(t *testing.T) {
	for version := 1; version <= 3; version++ {
		info, sequences, rowIDs := Info{SpecID: 4, AddedSnapshotID: 7}, []int64{0, 0, 0}, make([]*int64, 3)
		if version > 1 {
			info.SequenceNumber, sequences = 9, []int64{2, 3, 9}
		}
		if version > 2 {
			info.FirstRowID, rowIDs = new(int64(1000)), []*int64{new(int64(1000)), new(int64(1010)), new(int64(1020))}
		}
		m, err := openBytes(writeIcebergGoManifest(t, version, 4), info)
		require.NoError(t, err)
		assert.Len(t, slices.Collect(m.All()), 4)
		live, price := slices.Collect(m.Live()), []byte{0xff, 0x7f}
		require.Len(t, live, 3)
		assert.Equal(t, File{
			Status: Existing, SnapshotID: 5, SequenceNumber: sequences[0], FileSequenceNumber: sequences[1],
			Path: "s3://b/t/0.parquet", Format: Parquet, SpecID: 4, Partition: [][]byte{[]byte("a"), price},
			RecordCount: 10, FileSizeBytes: 100, Columns: []ColumnStats{}, FirstRowID: rowIDs[0],
		}, live[0])
		assert.Equal(t, File{
			Status: Added, SnapshotID: 7, SequenceNumber: sequences[2], FileSequenceNumber: sequences[2],
			Path: "s3://b/t/2.parquet", Format: Parquet, SpecID: 4, Partition: [][]byte{{}, price},
			RecordCount: 10, FileSizeBytes: 100, SplitOffsets: []int64{4, 1 << 40}, SortOrderID: new(0), FirstRowID: rowIDs[1],
			Columns: []ColumnStats{
				{FieldID: 1, SizeBytes: Unknown, ValueCount: 10, NullCount: 0, NaNCount: Unknown, Lower: []byte{}, Upper: []byte("z")},
				{FieldID: 2, SizeBytes: Unknown, ValueCount: 10, NullCount: Unknown, NaNCount: Unknown},
			},
		}, live[1])
		assert.Equal(t, rowIDs[2], live[2].FirstRowID)
		assert.Nil(t, m.File(1).Partition[0])
	}
}

func writeIcebergGoList(t testing.TB, version int) []byte {
	summaries := []iceberg.FieldSummary{{ContainsNull: true, LowerBound: &[]byte{}, UpperBound: &[]byte{9}}}
	file := iceberg.NewManifestFile(
		version, "m.avro", 50, 2, 7,
	).AddedFiles(3).AddedRows(30).Partitions(summaries).SequenceNum(4, 1).Build()
	var out bytes.Buffer
	require.NoError(t,
		iceberg.WriteManifestList(version, &out, 7, nil, new(int64(4)), 100, []iceberg.ManifestFile{file}))
	return out.Bytes()
}

func TestReadIcebergGoManifestLists(t *testing.T) {
	for version := 1; version <= 3; version++ {
		expected := Info{
			Path: "m.avro", Length: 50, SpecID: 2, AddedSnapshotID: 7, AddedFiles: 3, AddedRows: 30,
			Partitions: []PartitionSummary{{ContainsNull: true, Lower: []byte{}, Upper: []byte{9}}},
		}
		if version > 1 {
			expected.SequenceNumber, expected.MinSequenceNumber = 4, 1
		}
		if version > 2 {
			expected.FirstRowID = new(int64(100))
		}
		list, err := decodeList("list", writeIcebergGoList(t, version))
		require.NoError(t, err)
		assert.Equal(t, []Info{expected}, list)
	}
}

func appendAvroBytes(dst, value []byte) []byte {
	return append(binary.AppendVarint(dst, int64(len(value))), value...)
}

func buildAvroFile(schema []byte, codec string, records int64, block []byte) []byte {
	file := binary.AppendVarint([]byte(avroMagic), 2)
	file = appendAvroBytes(
		appendAvroBytes(appendAvroBytes(appendAvroBytes(file, []byte("avro.schema")), schema), []byte("avro.codec")),
		[]byte(codec),
	)
	marker := make([]byte, avroSyncSize)
	return append(appendAvroBytes(binary.AppendVarint(append(append(file, 0), marker...), records), block), marker...)
}

// reorderedSchema has nonstandard field names, a nonstandard field order, and one unknown field.
const reorderedSchema = `{"type":"record","name":"e","fields":[
	{"name":"a","field-id":2,"type":{"type":"record","name":"f","fields":[
		{"name":"b","field-id":104,"type":"long"},{"name":"c","field-id":103,"type":["long","null"]},
		{"name":"new","type":{"type":"map","values":{"type":"array","items":"double"}}},
		{"name":"d","field-id":101,"type":"string"},{"name":"e","field-id":100,"type":{"type":"string"}}]}},
	{"name":"g","field-id":0,"type":"int"}]}`

var reorderedRecord = []byte(
	"\x08\x00\x06" + "\x01\x1a\x02k\x02\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00" + "\x0eparquet\x02p\x02",
)

func TestReadByFieldIDWithEveryCodec(t *testing.T) {
	var deflated bytes.Buffer
	writer, _ := flate.NewWriter(&deflated, 1)
	_, err := writer.Write(reorderedRecord)
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	for codec, block := range map[string][]byte{
		"null":      reorderedRecord,
		"deflate":   append(deflated.Bytes(), "tail"...), // Python's Avro leaves part of a checksum
		"zstandard": zstd.EncodeTo(nil, reorderedRecord),
		"snappy": binary.BigEndian.AppendUint32(
			snappy.Encode(nil, reorderedRecord), crc32.ChecksumIEEE(reorderedRecord),
		),
	} {
		m, err := openBytes(
			buildAvroFile([]byte(reorderedSchema), codec, 1, block), Info{AddedSnapshotID: 8, SequenceNumber: 2},
		)
		require.NoError(t, err, codec)
		assert.Equal(t, File{
			Status: Added, SnapshotID: 8, SequenceNumber: 2, FileSequenceNumber: 2, Path: "p", Format: Parquet,
			RecordCount: 3, FileSizeBytes: 4,
		}, m.FileWithoutStats(0))
	}
}

func TestMalformedManifestIsCorrupt(t *testing.T) {
	whole := writeIcebergGoManifest(t, 2, 4)
	listed := Info{AddedFiles: 2, ExistingFiles: 1}
	for length := 0; length < len(whole); length += 1 + (len(whole)-length)/40 {
		_, err := openBytes(whole[:length], listed)
		require.True(t, fault.Is(err, fault.Corrupt), "truncated to %d: %v", length, err)
	}
	schemaJSON := []byte(reorderedSchema)
	for expected, data := range map[string][]byte{
		"lacks the fields":        writeIcebergGoList(t, 2),
		"ends in the middle":      buildAvroFile(schemaJSON, "null", math.MaxInt64, reorderedRecord),
		"longer than its records": buildAvroFile(schemaJSON, "null", 0, reorderedRecord),
		"not supported":           buildAvroFile(schemaJSON, "xz", 1, reorderedRecord),
		"more than 256 MiB": buildAvroFile(
			schemaJSON, "snappy", 1, append(binary.AppendUvarint(nil, 1<<30), "junk"...),
		),
		"unknown status": buildAvroFile(
			schemaJSON, "null", 1, append(slices.Clone(reorderedRecord[:len(reorderedRecord)-1]), 6),
		),
		"unknown Avro type": buildAvroFile(
			[]byte(`{"type":"record","name":"loop","fields":[{"name":"a","type":"loop"}]}`), "null", 1, nil,
		),
		"is truncated": buildAvroFile(schemaJSON, "null", 1, reorderedRecord),
	} {
		_, err := openBytes(data, listed)
		assert.True(t, fault.Is(err, fault.Corrupt), "%s: %v", expected, err)
		assert.ErrorContains(t, err, expected)
	}
	_, err := openBytes(whole, Info{Content: Deletes})
	assert.ErrorContains(t, err, "holds data files")
}

func TestDecoderEnforcesSizeLimits(t *testing.T) {
	const long, text = `"long"`, `"string"`
	entry := recordJSON("e", requiredJSON(0, "status", long), requiredJSON(2, "file", recordJSON("f",
		requiredJSON(100, "path", text), requiredJSON(101, "format", text), requiredJSON(103, "rows", long),
		requiredJSON(104, "bytes", long), requiredJSON(132, "splits", listJSON(133, long)))))
	list := recordJSON("m", requiredJSON(500, "path", text), requiredJSON(502, "spec", long),
		requiredJSON(507, "partitions", listJSON(508, recordJSON("s", requiredJSON(509, "nulls", `"boolean"`)))))
	repeated := func(schema, head string, zeros, records int) []byte {
		record := append(appendAvroBytes([]byte(head), make([]byte, zeros)), make([]byte, min(zeros, 1))...)
		return buildAvroFile([]byte(schema), "null", int64(records), bytes.Repeat(record, records))
	}
	const entryHead = "\x02\x02p\x02f\x02\x02"
	_, err := decodeManifest("m", repeated(entry, entryHead, 0, maxEntries+1))
	assert.ErrorContains(t, err, "2,000,000 entries")
	_, err = decodeManifest("m", repeated(entry, entryHead, maxListBytes+1, 1))
	assert.ErrorContains(t, err, "too many split offsets")
	_, err = decodeList("l", repeated(list, "\x02p\x00", 1000, maxListSummaries/1000+1))
	assert.ErrorContains(t, err, "2,000,000 partition summaries")
}

func FuzzDecode(f *testing.F) {
	f.Add(writeIcebergGoManifest(f, 3, 4))
	f.Add(writeIcebergGoList(f, 3))
	f.Add(buildAvroFile([]byte(reorderedSchema), "null", 1, reorderedRecord))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := decodeList("list", data); err != nil {
			require.True(t, fault.Is(err, fault.Corrupt), err)
		}
		m, err := openBytes(data, Info{})
		if err != nil {
			require.True(t, fault.Is(err, fault.Corrupt), err)
			return
		}
		require.Len(t, slices.Collect(m.All()), m.Len())
	})
}
