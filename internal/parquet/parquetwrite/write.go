// Package parquetwrite encodes batches as Parquet files with exact Iceberg metrics.
//
// An Encoder encodes each batch as one row group that does not depend on its
// offset in a file. Row groups can therefore be encoded concurrently, and their sizes are
// known before a File appends them in order. Files have field IDs, version 1 data
// pages with checksums, plain or dictionary encoding, statistics and a page
// index, which every engine reads.
//
// Pages are laid out here, on parquet-go's format, run-length and compression
// packages, because a sorted load takes more CPU time with the column writers of
// parquet-go or arrow-go. BenchmarkSortedLoad compares the three.
package parquetwrite

import (
	"io"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
)

// A row group ends at either of these limits, so that a lookup by key reads little.
const (
	MaxRowGroupRows  = 1 << 17
	MaxRowGroupBytes = 32 << 20 // as batch.DecodedSize counts them
)

// WriteMemoryBytes estimates Write's peak memory: one row group as input, concatenated, shredded and encoded.
const (
	WriteMemoryBytes   = 4 * streamedGroupBytes
	streamedGroupBytes = MaxRowGroupBytes / 2
)

// Write writes a stream of batches in the given schema as one Parquet file,
// holding one row group in memory at a time. The properties, which may be nil,
// are a table's write.parquet.* settings. An empty stream produces a valid file.
func Write(w io.Writer, schema *iceberg.Schema, properties iceberg.Properties, rows batch.Stream) error {
	return WriteWithSpillDir(w, schema, properties, rows, "")
}

// WriteWithSpillDir is Write with a directory for the temporary files of a large footer.
func WriteWithSpillDir(
	w io.Writer, schema *iceberg.Schema, properties iceberg.Properties, rows batch.Stream, spillDir string,
) error {
	encoder, err := NewEncoder(schema, properties, Order{})
	if err != nil {
		return err
	}
	file := newStreamedFile(encoder.NewFile(w), spillDir)
	defer file.release()
	for batches, err := range batch.Regroup(rows, MaxRowGroupRows, streamedGroupBytes) {
		if err == nil {
			err = appendRowGroup(file.File, batch.Concat(batches))
		}
		if err == nil {
			err = file.spillRowGroups()
		}
		if err != nil {
			return err
		}
	}
	return file.writeTail()
}

func appendRowGroup(file *File, rows arrow.RecordBatch) error {
	group, err := file.encoder.Encode(rows)
	if err != nil {
		return err
	}
	return file.Append(group)
}
