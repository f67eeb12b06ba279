package parquetread

import (
	"errors"
	"hash/crc32"
	"io"

	"github.com/parquet-go/parquet-go/format"

	"github.com/restcatalog/restcatalog/internal/fault"
)

const (
	// initialHeaderBytes is the size of the first read of a header, whose length is unknown.
	initialHeaderBytes = 256
	maxHeaderBytes     = 16 << 20
)

// pageHeader is a decoded page header, with its location in the file.
type pageHeader struct {
	format.PageHeader
	offset int64
	body   byteRange
}

// entryCount returns the number of level entries in a data page, and zero for other pages.
func (h *pageHeader) entryCount() int {
	switch h.Type {
	case format.DataPage:
		return int(h.DataPageHeader.V.NumValues)
	case format.DataPageV2:
		return int(h.DataPageHeaderV2.V.NumValues)
	}
	return 0
}

// valueEncoding returns the encoding of a data page's values.
func (h *pageHeader) valueEncoding() format.Encoding {
	if h.Type == format.DataPageV2 {
		return h.DataPageHeaderV2.V.Encoding
	}
	return h.DataPageHeader.V.Encoding
}

// readPageHeader decodes the page header at a file offset.
func (c *chunkReader) readPageHeader(offset int64) (*pageHeader, error) {
	for length := int64(1); ; {
		data, err := c.fetchRange(newByteRange(offset, length))
		if err != nil {
			return nil, err
		}
		header := &pageHeader{offset: offset}
		n, err := decodeThrift(data, &header.PageHeader)
		if err == nil && header.CompressedPageSize >= 0 {
			header.body = newByteRange(offset+int64(n), int64(header.CompressedPageSize))
			return header, nil
		}
		truncated := errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
		length = min(max(initialHeaderBytes, 4*int64(len(data))), maxHeaderBytes, c.chunk.byteRange().end-offset)
		if !truncated || length <= int64(len(data)) {
			return nil, corruptf("invalid page header at offset %d", offset)
		}
	}
}

// checkPageHeader validates the header of a page that is about to be decoded.
func (c *chunkReader) checkPageHeader(header *pageHeader) error {
	size, chunkSize := int64(header.UncompressedPageSize), c.chunk.MetaData.TotalUncompressedSize
	if size < 0 || size > max(chunkSize, 1<<20) {
		return corruptf("invalid uncompressed page size %d in a column chunk of %d bytes", size, chunkSize)
	}
	if header.Type == format.DataPage {
		v1 := &header.DataPageHeader.V
		packedRepetition := c.repLevel > 0 && v1.RepetitionLevelEncoding != format.RLE
		packedDefinition := c.defLevel > 0 && v1.DefinitionLevelEncoding != format.RLE
		if packedRepetition || packedDefinition {
			return fault.New(fault.Unsupported, "the obsolete BIT_PACKED level encoding is not supported")
		}
	}
	return checkCodec(c.chunk.MetaData.Codec)
}

// fetchPage returns a page's header and body, after verifying its checksum. The result is valid until the next fetch.
func (c *chunkReader) fetchPage(header *pageHeader) ([]byte, error) {
	data, err := c.fetchRange(byteRange{header.offset, header.body.end})
	if err != nil {
		return nil, err
	}
	data = data[:header.body.end-header.offset]
	if header.CRC != 0 && crc32.ChecksumIEEE(data[header.body.start-header.offset:]) != uint32(header.CRC) {
		return nil, corruptf("checksum mismatch in the page at offset %d", header.offset)
	}
	return data, nil
}
