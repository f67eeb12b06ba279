package manifest

// The benchmarks here compare this package's record encoder and decoder with iceberg-go and with its Avro library.

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"
	"github.com/twmb/avro"
	"github.com/twmb/avro/ocf"

	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// newBenchmarkInput returns an unpartitioned table of five columns, and entries with statistics for each column.
func newBenchmarkInput(b *testing.B, entryCount int) (*tablemeta.Metadata, []File) {
	fields := make([]iceberg.NestedField, 5)
	for i := range fields {
		fields[i] = iceberg.NestedField{ID: i + 1, Name: fmt.Sprint("c", i), Type: iceberg.PrimitiveTypes.Int64}
	}
	definition := tablemeta.Definition{Schema: iceberg.NewSchema(0, fields...), Location: "s3://bucket/table"}
	table, err := tablemeta.New("5b1f6a52-93a1-4f4e-8f5b-2f0c1a7de111", definition, time.Now())
	require.NoError(b, err)
	random := rand.New(rand.NewPCG(1, 2))
	entries := make([]File, entryCount)
	for i := range entries {
		entry := &entries[i]
		*entry = File{Status: Added, SnapshotID: 1, SequenceNumber: Inherit, Format: Parquet, RecordCount: 1000, FileSizeBytes: 9000}
		entry.Path = fmt.Sprintf("s3://bucket/table/data/%x.parquet", random.Uint64())
		for _, field := range fields {
			entry.Columns = append(entry.Columns, ColumnStats{
				FieldID: field.ID, SizeBytes: random.Int64N(2000), ValueCount: 1000, NaNCount: Unknown,
				Lower: binary.LittleEndian.AppendUint64(nil, random.Uint64N(1<<20)),
				Upper: binary.LittleEndian.AppendUint64(nil, 1<<20+random.Uint64N(1<<20)),
			})
		}
	}
	return table, entries
}

func writeWithIcebergGo(table *tablemeta.Metadata, entries []File) error {
	spec := *table.DefaultSpec()
	writer, err := iceberg.NewManifestWriter(table.FormatVersion, new(bytes.Buffer), spec, table.CurrentSchema(), 1)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		builder, err := iceberg.NewDataFileBuilder(
			spec, iceberg.EntryContentData, entry.Path, iceberg.ParquetFile, nil, nil, nil, entry.RecordCount, entry.FileSizeBytes)
		if err != nil {
			return err
		}
		sizes, values, nulls := map[int]int64{}, map[int]int64{}, map[int]int64{}
		lower, upper := map[int][]byte{}, map[int][]byte{}
		for _, c := range entry.Columns {
			sizes[c.FieldID], values[c.FieldID], nulls[c.FieldID] = c.SizeBytes, c.ValueCount, c.NullCount
			lower[c.FieldID], upper[c.FieldID] = c.Lower, c.Upper
		}
		file := builder.ColumnSizes(sizes).ValueCounts(values).NullValueCounts(nulls).
			LowerBoundValues(lower).UpperBoundValues(upper).Build()
		added := iceberg.NewManifestEntry(iceberg.EntryStatusADDED, &entry.SnapshotID, nil, nil, file)
		if err := writer.Add(added); err != nil {
			return err
		}
	}
	return writer.Close()
}

type mapItem[T any] struct {
	Key   int `avro:"key"`
	Value T   `avro:"value"`
}

// entryRecord is a version 2 manifest entry for the Avro library.
type entryRecord struct {
	Status             int    `avro:"status"`
	SnapshotID         *int64 `avro:"snapshot_id"`
	SequenceNumber     *int64 `avro:"sequence_number"`
	FileSequenceNumber *int64 `avro:"file_sequence_number"`
	File               struct {
		Content            int                `avro:"content"`
		Path               string             `avro:"file_path"`
		Format             string             `avro:"file_format"`
		Partition          struct{}           `avro:"partition"`
		RecordCount        int64              `avro:"record_count"`
		FileSizeBytes      int64              `avro:"file_size_in_bytes"`
		ColumnSizes        *[]mapItem[int64]  `avro:"column_sizes"`
		ValueCounts        *[]mapItem[int64]  `avro:"value_counts"`
		NullCounts         *[]mapItem[int64]  `avro:"null_value_counts"`
		NaNCounts          *[]mapItem[int64]  `avro:"nan_value_counts"`
		LowerBounds        *[]mapItem[[]byte] `avro:"lower_bounds"`
		UpperBounds        *[]mapItem[[]byte] `avro:"upper_bounds"`
		KeyMetadata        *[]byte            `avro:"key_metadata"`
		SplitOffsets       *[]int64           `avro:"split_offsets"`
		EqualityIDs        *[]int             `avro:"equality_ids"`
		SortOrderID        *int               `avro:"sort_order_id"`
		ReferencedDataFile *string            `avro:"referenced_data_file"`
	} `avro:"data_file"`
}

func BenchmarkWrite(b *testing.B) {
	for _, entryCount := range []int{1, 10_000} {
		table, entries := newBenchmarkInput(b, entryCount)
		data, _, err := Write(table, entries)
		require.NoError(b, err)
		reader, err := ocf.NewReader(bytes.NewReader(data))
		require.NoError(b, err)
		records := make([]entryRecord, entryCount)
		for i := range records {
			require.NoError(b, reader.Decode(&records[i]))
		}

		b.Run(fmt.Sprintf("entries=%d/own", entryCount), func(b *testing.B) {
			for b.Loop() {
				_, _, err := Write(table, entries)
				require.NoError(b, err)
			}
		})
		b.Run(fmt.Sprintf("entries=%d/iceberg-go", entryCount), func(b *testing.B) {
			for b.Loop() {
				require.NoError(b, writeWithIcebergGo(table, entries))
			}
		})
		// This case is a lower bound: its records are converted and its schema is parsed beforehand.
		b.Run(fmt.Sprintf("entries=%d/avro", entryCount), func(b *testing.B) {
			codec := ocf.WithCodec(pooledDeflate{ocf.DeflateCodec(flate.BestSpeed)})
			for b.Loop() {
				writer, err := ocf.NewWriter(
					new(bytes.Buffer), reader.Schema(), codec, ocf.WithBlockBytes(writeBlockBytes))
				require.NoError(b, err)
				for i := range records {
					err = errors.Join(err, writer.Encode(&records[i]))
				}
				require.NoError(b, errors.Join(err, writer.Close()))
			}
		})
	}
}

// BenchmarkRead gives lower bounds for the libraries, whose output would still have to be converted to columns.
func BenchmarkRead(b *testing.B) {
	table, entries := newBenchmarkInput(b, 1000)
	data, info, err := Write(table, entries)
	require.NoError(b, err)

	b.Run("own", func(b *testing.B) {
		for b.Loop() {
			_, err := decodeManifest("m.avro", data)
			require.NoError(b, err)
		}
	})
	b.Run("iceberg-go", func(b *testing.B) {
		file := iceberg.NewManifestFile(table.FormatVersion, "m.avro", info.Length, 0, 1).Build()
		for b.Loop() {
			_, err := iceberg.ReadManifest(file, bytes.NewReader(data), false)
			require.NoError(b, err)
		}
	})
	b.Run("avro", func(b *testing.B) {
		var record entryRecord
		for b.Loop() {
			reader, err := ocf.NewReader(bytes.NewReader(data), ocf.WithDecodeOpts(avro.AliasInput()))
			for err == nil {
				err = reader.Decode(&record)
			}
			require.ErrorIs(b, err, io.EOF)
		}
	})
}
