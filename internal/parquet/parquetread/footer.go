package parquetread

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/restcatalog/restcatalog/internal/fault"
)

const (
	magic          = "PAR1"
	encryptedMagic = "PARE"
	trailerBytes   = 8 // the footer length and the magic
	// tailBytes is the size of the first read. It covers most footers, and all of a small file.
	tailBytes      = 64 << 10
	maxFooterBytes = 128 << 20
	// maxUploadFooterMemory limits the decoded footer of an upload to about 250,000 column chunks.
	maxUploadFooterMemory = 256 << 20
	// maxFooterExpansion is the largest ratio of decoded to encoded size for a table's file above that limit.
	maxFooterExpansion = 64
)

var errEncrypted = fault.New(fault.Unsupported, "encrypted Parquet cannot be read")

// Footer is a file's decoded metadata. It is immutable, so it may be cached.
type Footer struct {
	// RowCount is the row count of all row groups.
	RowCount int64
	// RowGroups lists the row groups in file order.
	RowGroups []RowGroup

	name        string
	size        int64
	memoryBytes int64
	isUpload    bool
	parquetFile *parquet.File
	root        *node
	hasIDs      bool
	// unreliableStatistics is set for a writer whose float bounds, page indexes and bloom filters can be wrong.
	unreliableStatistics bool
}

// RowGroup describes one row group.
type RowGroup struct {
	FirstRow, RowCount int64
	// Offset and Bytes are the byte range of the row group in the file.
	Offset, CompressedBytes int64
	// UncompressedBytes is the size of its pages before compression.
	UncompressedBytes int64

	chunks []columnChunk
}

// columnChunk is the metadata of one column in one row group.
type columnChunk struct {
	*format.ColumnChunk
	parquetChunk *parquet.FileColumnChunk
	nullCount    thrift.Null[int64]
}

func (c *columnChunk) byteRange() byteRange {
	start := c.MetaData.DataPageOffset
	if offset := c.MetaData.DictionaryPageOffset; offset > 0 && offset < start {
		start = offset
	}
	return newByteRange(start, c.MetaData.TotalCompressedSize)
}

// LookupMetadata returns the footer's key-value metadata for key.
func (f *Footer) LookupMetadata(key string) (string, bool) {
	value, ok := f.parquetFile.Lookup(key)
	return strings.Clone(value), ok // value references the whole encoded footer
}

// MemoryBytes estimates the memory that the footer retains.
func (f *Footer) MemoryBytes() int64 { return f.memoryBytes }

// readFooterBytes returns the encoded footer. It takes one request, or two if the footer exceeds tailBytes.
func (f *File) readFooterBytes() ([]byte, error) {
	if f.size < int64(len(magic)+trailerBytes) {
		return nil, corruptf("the file has only %d bytes", f.size)
	}
	tail, err := f.readRange(byteRange{max(0, f.size-tailBytes), f.size})
	if err != nil {
		return nil, err
	}
	if int64(len(tail)) == f.size {
		f.source = bytes.NewReader(tail)
	}
	tail, trailer := tail[:len(tail)-trailerBytes], tail[len(tail)-trailerBytes:]
	switch string(trailer[4:]) {
	case magic:
	case encryptedMagic:
		return nil, errEncrypted
	default:
		return nil, corruptf("the file does not end with %s, so it is truncated or is not Parquet", magic)
	}
	length := int64(binary.LittleEndian.Uint32(trailer))
	if length > maxFooterBytes {
		return nil, corruptf("footer length %d exceeds the limit of %d bytes", length, maxFooterBytes)
	}
	if length > int64(len(tail)) {
		return f.readRange(newByteRange(f.size-trailerBytes-length, length))
	}
	return tail[int64(len(tail))-length:], nil
}

// decode validates the encoded footer against the memory and nesting limits, and then opens it with parquet-go.
func (f *Footer) decode(encoded []byte) error {
	maxMemory := int64(maxUploadFooterMemory)
	if !f.isUpload {
		maxMemory = max(maxMemory, maxFooterExpansion*int64(len(encoded)))
	}
	var outline footerOutline
	reader := newBoundedReader(encoded, maxMemory)
	if err := thrift.NewDecoder(reader).Decode(&outline); err != nil {
		return corruptf("invalid footer: %v", err)
	}
	if outline.Encryption.Valid {
		return errEncrypted
	}
	builder := treeBuilder{elements: outline.Schema}
	root, err := builder.buildRoot()
	if err != nil {
		return err
	}
	decodedBytes := reader.decodedBytes + builder.pathBytes
	if decodedBytes > maxMemory {
		return corruptf("invalid footer: %v", errFooterTooLarge)
	}
	f.root, f.hasIDs = root, builder.hasIDs
	f.memoryBytes = 1024 + int64(len(encoded)) + decodedBytes

	encoded = encoded[:reader.BytesRead()] // parquet-go rejects trailing bytes
	if outline.hasInvalidHints() {
		if encoded, err = removeHints(encoded); err != nil {
			return corruptf("invalid footer: %v", err)
		}
	}
	if f.parquetFile, err = openParquetFooter(encoded); err != nil {
		return corruptf("invalid footer: %v", err)
	}
	f.unreliableStatistics = strings.HasPrefix(f.parquetFile.Metadata().CreatedBy, "github.com/parquet-go/")
	return f.loadRowGroups(&outline, builder.leafCount)
}

// openParquetFooter opens a file that consists of only a footer. The result references no storage, so it can
// be cached across requests, and its column chunks must be read with PagesFrom.
func openParquetFooter(encoded []byte) (*parquet.File, error) {
	trailer := append(binary.LittleEndian.AppendUint32(nil, uint32(len(encoded))), magic...)
	source := bytes.NewReader(slices.Concat(encoded, trailer))
	defer source.Reset(nil) // parquet-go keeps its own copy
	return parquet.OpenFile(source, source.Size(),
		parquet.SkipMagicBytes(true), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true))
}

// removeHints encodes a footer again without its row group ordinals and sorting columns.
// Reading requires neither, but parquet-go rejects a file in which they are invalid.
func removeHints(encoded []byte) ([]byte, error) {
	var metadata format.FileMetaData
	if err := thrift.Unmarshal(new(thrift.CompactProtocol), encoded, &metadata); err != nil {
		return nil, err
	}
	for i := range metadata.RowGroups {
		metadata.RowGroups[i].Ordinal = 0
		metadata.RowGroups[i].SortingColumns = nil
	}
	return thrift.Marshal(new(thrift.CompactProtocol), &metadata)
}

func (f *Footer) loadRowGroups(outline *footerOutline, columnCount int) error {
	metadata := f.parquetFile.Metadata()
	f.RowGroups = make([]RowGroup, len(metadata.RowGroups))
	for i, rowGroup := range metadata.RowGroups {
		if len(rowGroup.Columns) != columnCount {
			return corruptf("row group %d has %d columns, expected %d", i, len(rowGroup.Columns), columnCount)
		}
		if rowGroup.NumRows > metadata.NumRows-f.RowCount {
			return corruptf("row group %d exceeds the file's row count of %d", i, metadata.NumRows)
		}
		group := RowGroup{FirstRow: f.RowCount, RowCount: rowGroup.NumRows, Offset: f.size}
		group.chunks = make([]columnChunk, columnCount)
		for j, parquetChunk := range f.parquetFile.RowGroups()[i].ColumnChunks() {
			chunk := columnChunk{
				ColumnChunk:  &rowGroup.Columns[j],
				parquetChunk: parquetChunk.(*parquet.FileColumnChunk),
				nullCount:    outline.RowGroups[i].Columns[j].MetaData.Statistics.NullCount,
			}
			if chunk.FilePath != "" {
				return fault.New(fault.Unsupported, "column chunks in other files are not supported")
			}
			if group.RowCount > 0 && !chunk.byteRange().isWithin(f.size) {
				return corruptf("column chunk %d of row group %d is outside the file", j, i)
			}
			group.chunks[j] = chunk
			group.Offset = min(group.Offset, chunk.byteRange().start)
			group.CompressedBytes += chunk.MetaData.TotalCompressedSize
			group.UncompressedBytes += chunk.MetaData.TotalUncompressedSize
		}
		f.RowGroups[i] = group
		f.RowCount += group.RowCount
	}
	if f.RowCount != metadata.NumRows {
		return corruptf("the footer declares %d rows, but its row groups have %d", metadata.NumRows, f.RowCount)
	}
	return nil
}
