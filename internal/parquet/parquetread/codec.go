package parquetread

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"sync"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// checkCodec returns a fault.Unsupported for a codec that parquet-go does not implement.
func checkCodec(codec format.CompressionCodec) error {
	if codec < format.Uncompressed || codec > format.Lz4Raw || codec == format.LZO {
		return fault.New(fault.Unsupported, "compression %d (%s) is not supported", codec, codec)
	}
	return nil
}

// decompress fills dst, and fails if src decompresses to any other size. The codec must pass checkCodec.
func decompress(codec format.CompressionCodec, dst, src []byte, memory *memoryTracker) error {
	if len(dst) == 0 {
		return nil
	}
	var size int
	var err error
	switch codec {
	case format.Uncompressed:
		copy(dst, src)
		size = len(src)
	case format.Zstd:
		size, err = decompressZstd(dst, src)
	case format.Snappy:
		size, err = s2.DecodedLen(src)
		if err == nil && size == len(dst) {
			_, err = s2.Decode(dst, src)
		}
	default:
		defer memory.releasePageBytes(len(dst)) // parquet-go decompresses into its own buffer
		if err := memory.reservePageBytes(len(dst)); err != nil {
			return err
		}
		size, err = decompressWithLibrary(codec, dst, src)
	}
	switch {
	case err != nil:
		return corruptf("cannot decompress a %s page: %v", codec, err)
	case size != len(dst):
		return corruptf("a page decompresses to %d bytes, but its header declares %d", size, len(dst))
	}
	return nil
}

var getZstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
})

func decompressZstd(dst, src []byte) (int, error) {
	decoder, err := getZstdDecoder()
	if err != nil {
		return 0, err
	}
	decoded, err := decoder.DecodeAll(src, dst[:0])
	if len(decoded) > 0 && &decoded[0] != &dst[0] {
		copy(dst, decoded)
	}
	return len(decoded), err
}

// decompressWithLibrary decompresses src with parquet-go, to at most len(dst) bytes.
//
// Codec.Decode has no output limit: only the page reader enforces one. So src is passed
// to the page reader as a plain page of a required column of single bytes.
func decompressWithLibrary(codec format.CompressionCodec, dst, src []byte) (int, error) {
	file, err := getByteColumnFile()
	if err != nil {
		return 0, err
	}
	header, err := thrift.Marshal(new(thrift.CompactProtocol), &format.PageHeader{
		Type:                 format.DataPage,
		UncompressedPageSize: int32(len(dst)),
		CompressedPageSize:   int32(len(src)),
		DataPageHeader:       thrift.New(format.DataPageHeader{NumValues: int32(len(dst)), Encoding: format.Plain}),
	})
	if err != nil {
		return 0, err
	}
	chunk := file.RowGroups()[codec].ColumnChunks()[0].(*parquet.FileColumnChunk)
	pages := chunk.PagesFrom(sequentialReader{io.MultiReader(bytes.NewReader(header), bytes.NewReader(src))})
	defer pages.Close()
	page, err := pages.ReadPage()
	if err != nil {
		return 0, err
	}
	defer parquet.Release(page)
	values := page.Data()
	data, _ := values.Data()
	return copy(dst, data), nil
}

// getByteColumnFile returns a file with one column of single bytes, whose row group i has codec i.
var getByteColumnFile = sync.OnceValues(func() (*parquet.File, error) {
	metadata := format.FileMetaData{Schema: []format.SchemaElement{
		{Name: "root", NumChildren: thrift.New[int32](1)},
		{Name: "bytes", Type: thrift.New(format.FixedLenByteArray), TypeLength: thrift.New[int32](1)},
	}}
	for codec := range format.Lz4Raw + 1 {
		column := format.ColumnMetaData{
			Type: format.FixedLenByteArray, Codec: codec, TotalCompressedSize: math.MaxUint32,
		}
		group := format.RowGroup{NumRows: 1, Columns: []format.ColumnChunk{{MetaData: column}}}
		metadata.RowGroups = append(metadata.RowGroups, group)
	}
	encoded, err := thrift.Marshal(new(thrift.CompactProtocol), &metadata)
	if err != nil {
		return nil, fmt.Errorf("encode the footer of the byte column: %w", err)
	}
	return openParquetFooter(encoded)
})
