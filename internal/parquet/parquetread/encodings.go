package parquetread

import (
	"encoding/binary"
	"slices"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// typesByEncoding lists the supported physical types of each encoding other than plain and dictionary.
var typesByEncoding = map[format.Encoding][]format.Type{
	format.RLE:                  {format.Boolean},
	format.DeltaBinaryPacked:    {format.Int32, format.Int64},
	format.DeltaLengthByteArray: {format.ByteArray},
	format.DeltaByteArray:       {format.ByteArray, format.FixedLenByteArray},
	format.ByteStreamSplit:      {format.Int32, format.Int64, format.Float, format.Double, format.FixedLenByteArray},
}

func isDictionaryEncoding(encoding format.Encoding) bool {
	//nolint:staticcheck // old writers use PLAIN_DICTIONARY
	return encoding == format.RLEDictionary || encoding == format.PlainDictionary
}

func checkEncoding(encoding format.Encoding, physicalType format.Type) error {
	if encoding == format.Plain || isDictionaryEncoding(encoding) {
		return nil
	}
	if !slices.Contains(typesByEncoding[encoding], physicalType) {
		return fault.New(fault.Unsupported,
			"encoding %d (%s) is not supported for %s", encoding, encoding, physicalType)
	}
	return nil
}

// decodeWithLibrary decodes the values of a delta or byte-stream-split page with parquet-go.
func (c *chunkReader) decodeWithLibrary(encoding format.Encoding, data []byte, valueCount int) error {
	width := c.valueWidth()
	if err := c.reserveDecodedBytes(valueCount * max(width, 8)); err != nil {
		return err
	}
	if err := checkValueCount(encoding, data, valueCount, width); err != nil {
		return err
	}
	decoder, valueType := parquet.LookupEncoding(encoding), c.chunk.parquetChunk.Type()
	size := valueCount * width
	if encoding == format.DeltaLengthByteArray || encoding == format.DeltaByteArray {
		// This includes fixed-length values, because parquet-go's decoder for those does not check their lengths.
		valueType = parquet.ByteArrayType
		size = decoder.EstimateDecodeByteArraySize(data)
		if err := c.reserveDecodedBytes(size); err != nil {
			return err
		}
	}
	buffer := make([]byte, size, size+2*paddingBytes)
	values, err := valueType.Decode(valueType.NewValues(buffer, nil), data, decoder)
	if err != nil {
		return corruptf("invalid %s page: %v", encoding, err)
	}
	c.values, err = c.convertLibraryValues(values, valueCount)
	return err
}

// checkValueCount verifies that encoded data has valueCount values. parquet-go allocates
// memory for the count in a delta header, which a few bytes of input can make very large.
func checkValueCount(encoding format.Encoding, data []byte, valueCount, width int) error {
	if encoding == format.ByteStreamSplit {
		if len(data) != valueCount*width {
			return corruptf("a %s page has %d bytes, expected %d", encoding, len(data), valueCount*width)
		}
		return nil
	}
	maxBitWidth := 32 // of the lengths of byte arrays
	if encoding == format.DeltaBinaryPacked {
		maxBitWidth = 8 * width
	}
	data, ok := skipDeltaIntegers(data, valueCount, maxBitWidth)
	if ok && encoding == format.DeltaByteArray { // suffix lengths follow the prefix lengths
		_, ok = skipDeltaIntegers(data, valueCount, maxBitWidth)
	}
	if !ok {
		return corruptf("invalid %s blocks for a page of %d values", encoding, valueCount)
	}
	return nil
}

// skipDeltaIntegers returns the bytes after a DELTA_BINARY_PACKED sequence, which
// must have valueCount values of at most maxBitWidth bits.
func skipDeltaIntegers(data []byte, valueCount, maxBitWidth int) (rest []byte, ok bool) {
	var header [4]uint64 // the last field is the first value
	for i := range header {
		value, n := binary.Uvarint(data)
		if n <= 0 {
			return nil, false
		}
		header[i], data = value, data[n:]
	}
	blockSize, miniblockCount, declaredCount := header[0], header[1], header[2]
	if declaredCount != uint64(valueCount) || miniblockCount == 0 || miniblockCount > blockSize || blockSize > 1<<24 {
		return nil, false
	}
	miniblockSize := int(blockSize / miniblockCount)
	for remaining := valueCount - 1; remaining > 0; {
		_, n := binary.Uvarint(data) // the minimum delta
		end := n + int(miniblockCount)
		if n <= 0 || end > len(data) {
			return nil, false
		}
		for _, bitWidth := range data[n:end] {
			if remaining <= 0 {
				break // the bit widths of unused miniblocks are arbitrary
			}
			if int(bitWidth) > maxBitWidth {
				return nil, false
			}
			end += miniblockSize * int(bitWidth) / 8
			remaining -= miniblockSize
		}
		if end > len(data) {
			return nil, false
		}
		data = data[end:]
	}
	return data, true
}
