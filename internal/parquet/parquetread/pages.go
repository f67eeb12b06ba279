package parquetread

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"sort"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/parquet-go/parquet-go/format"
)

// chunkReader reads the pages of one column chunk.
type chunkReader struct {
	*node
	cursor  *Cursor
	leaf    *projection
	chunk   *columnChunk
	library *libraryPages // nil if the column's type has a fast path

	requiredRanges []byteRange
	window         block
	windowBytes    int64
	locations      []format.PageLocation // nil without an offset index
	nextPageOffset int64
	rowIndex       int64 // of the next row, within the row group
	dictionary     dictionary

	// The following fields describe the unread part of the current page.
	pageBuffer           []byte
	remainingEntries     int
	defLevels, repLevels []uint8 // defLevels is nil if no value is null
	levelBuffer          []uint8
	dictionaryEncoded    bool
	codes                codeReader // if dictionaryEncoded
	// values is used otherwise. Byte arrays without offsets are in plain encoding.
	values       vector
	decodedBytes int // the memory reserved for parquet-go's output
}

// codeReader reads the dictionary codes of a page in order.
type codeReader interface {
	read(dst []int32) error
	skip(count int) error
}

type dictionary struct {
	vector
	loaded        bool
	valueCount    int
	maxValueBytes int64       // zero for fixed-width values
	array         arrow.Array // built on first use
}

func (c *chunkReader) entriesPerRow() int64 {
	return c.chunk.MetaData.NumValues / c.cursor.group.RowCount
}

// findPage returns the location of the page that contains row.
func (c *chunkReader) findPage(row int64) format.PageLocation {
	next := sort.Search(len(c.locations), func(i int) bool { return c.locations[i].FirstRowIndex > row })
	return c.locations[next-1]
}

// seekToRow moves to the start of row, and loads its page. It decompresses no
// earlier page, except those of a repeated column that has no offset index.
func (c *chunkReader) seekToRow(row int64) error {
	if c.locations != nil {
		if page := c.findPage(row); page.Offset >= c.nextPageOffset && page.FirstRowIndex >= c.rowIndex {
			c.nextPageOffset, c.rowIndex, c.remainingEntries = page.Offset, page.FirstRowIndex, 0
		}
	}
	if c.repLevel == 0 && row-c.rowIndex >= int64(c.remainingEntries) {
		c.rowIndex += int64(c.remainingEntries)
		c.remainingEntries = 0
	}
	if c.remainingEntries == 0 {
		if err := c.loadNextPage(row); err != nil {
			return err
		}
	}
	return c.readRows(nil, int(row-c.rowIndex))
}

// loadNextPage loads the next data page. In a non-repeated column, it skips the pages that end before row.
func (c *chunkReader) loadNextPage(row int64) error {
	for {
		if c.nextPageOffset >= c.chunk.byteRange().end {
			return corruptf("the pages contain fewer than the row group's %d rows", c.cursor.group.RowCount)
		}
		header, err := c.readPageHeader(c.nextPageOffset)
		if err != nil {
			return err
		}
		c.nextPageOffset = header.body.end
		entryCount, maxEntries := int64(header.entryCount()), c.chunk.MetaData.NumValues
		if c.repLevel == 0 {
			maxEntries = c.cursor.group.RowCount - c.rowIndex
		}
		switch {
		case header.Type == format.DictionaryPage:
			if err := c.loadDictionary(header); err != nil {
				return err
			}
		case entryCount < 0 || entryCount > maxEntries:
			return corruptf("a page declares %d values, expected at most %d", entryCount, maxEntries)
		case c.repLevel == 0 && c.rowIndex+entryCount <= row:
			c.rowIndex += entryCount
		case entryCount > 0:
			return c.loadDataPage(header)
		}
	}
}

// decompressPage resizes buffer and fills it with a page's uncompressed body.
func (c *chunkReader) decompressPage(buffer *[]byte, header *pageHeader) error {
	data, err := c.fetchPage(header)
	if err != nil {
		return err
	}
	data = data[header.body.start-header.offset:]
	if err := c.cursor.memory.resizeBuffer(buffer, int(header.UncompressedPageSize)); err != nil {
		return err
	}
	codec, levelBytes := c.chunk.MetaData.Codec, 0
	if header.Type == format.DataPageV2 { // its levels are never compressed
		v2 := &header.DataPageHeaderV2.V
		repBytes, defBytes := int(v2.RepetitionLevelsByteLength), int(v2.DefinitionLevelsByteLength)
		levelBytes = repBytes + defBytes
		if repBytes < 0 || defBytes < 0 || levelBytes > min(len(data), len(*buffer)) {
			return corruptf("invalid level lengths %d and %d in the page at offset %d",
				repBytes, defBytes, header.offset)
		}
		if v2.IsCompressed.Valid && !v2.IsCompressed.V {
			codec = format.Uncompressed
		}
	}
	copy(*buffer, data[:levelBytes])
	return decompress(codec, (*buffer)[levelBytes:], data[levelBytes:], &c.cursor.memory)
}

// ensureDictionary loads the dictionary page if a seek skipped it.
func (c *chunkReader) ensureDictionary() error {
	if c.dictionary.loaded {
		return nil
	}
	header, err := c.readPageHeader(c.chunk.byteRange().start)
	if err != nil {
		return err
	}
	return c.loadDictionary(header)
}

func (c *chunkReader) loadDictionary(header *pageHeader) error {
	if header.Type != format.DictionaryPage || c.dictionary.loaded {
		return corruptf("missing or duplicate dictionary page at offset %d", header.offset)
	}
	if err := c.checkPageHeader(header); err != nil {
		return err
	}
	valueCount, size := int(header.DictionaryPageHeader.V.NumValues), int(header.UncompressedPageSize)
	if valueCount < 0 || valueCount > size/max(1, c.valueWidth()) || c.Type.V == format.Boolean {
		return corruptf("invalid value count %d in a dictionary page of %d bytes", valueCount, size)
	}
	if err := c.cursor.memory.reservePageBytes(size); err != nil {
		return err
	}
	load := c.loadPlainDictionary
	if c.library != nil {
		load = c.loadLibraryDictionary
	}
	values, err := load(header, valueCount)
	if err != nil {
		return err
	}
	c.dictionary = dictionary{vector: values, loaded: true, valueCount: valueCount}
	for i := 1; i < len(values.offsets); i++ {
		c.dictionary.maxValueBytes = max(c.dictionary.maxValueBytes, int64(values.offsets[i]-values.offsets[i-1]))
	}
	return nil
}

// loadPlainDictionary returns the values of a dictionary page.
func (c *chunkReader) loadPlainDictionary(header *pageHeader, valueCount int) (values vector, err error) {
	var page []byte
	defer func() {
		c.cursor.memory.releasePageBytes(cap(page))
		releaseBuffer(page)
	}()
	if err := c.decompressPage(&page, header); err != nil {
		return vector{}, err
	}
	if width := c.valueWidth(); width > 0 {
		return vector{data: bytes.Clone(page[:valueCount*width])}, nil
	}
	size, err := measureByteArrays(page, valueCount)
	if err != nil {
		return vector{}, err
	}
	values.appendPlain(page, valueCount, size)
	return values, nil
}

// loadDataPage makes a data page the current page.
func (c *chunkReader) loadDataPage(header *pageHeader) error {
	encoding := header.valueEncoding()
	if err := c.checkPageHeader(header); err != nil {
		return err
	}
	if err := checkEncoding(encoding, c.Type.V); err != nil {
		return err
	}
	c.cursor.memory.releasePageBytes(c.decodedBytes)
	c.decodedBytes, c.values = 0, vector{}
	c.remainingEntries = header.entryCount()
	c.dictionaryEncoded = isDictionaryEncoding(encoding)
	if c.library != nil {
		return c.loadLibraryPage(header)
	}
	if err := c.decompressPage(&c.pageBuffer, header); err != nil {
		return err
	}
	repData, defData, valueData, err := c.splitPage(header)
	if err != nil {
		return err
	}
	if err := c.loadLevels(repData, defData); err != nil {
		return err
	}
	return c.loadValues(encoding, valueData)
}

// reserveDecodedBytes reserves memory until the next data page is loaded.
func (c *chunkReader) reserveDecodedBytes(size int) error {
	c.decodedBytes += size
	return c.cursor.memory.reservePageBytes(size)
}

// splitPage splits pageBuffer into its encoded repetition levels, definition levels and values.
func (c *chunkReader) splitPage(header *pageHeader) (repData, defData, valueData []byte, err error) {
	valueData = c.pageBuffer
	if header.Type == format.DataPageV2 {
		v2 := &header.DataPageHeaderV2.V
		repEnd := int(v2.RepetitionLevelsByteLength)
		defEnd := repEnd + int(v2.DefinitionLevelsByteLength)
		return valueData[:repEnd], valueData[repEnd:defEnd], valueData[defEnd:], nil
	}
	if c.repLevel > 0 {
		repData, valueData, err = cutLengthPrefixed(valueData)
	}
	if c.defLevel > 0 && err == nil {
		defData, valueData, err = cutLengthPrefixed(valueData)
	}
	return repData, defData, valueData, err
}

// cutLengthPrefixed splits data after a value that starts with its four-byte length.
func cutLengthPrefixed(data []byte) (value, rest []byte, err error) {
	if len(data) < 4 {
		return nil, nil, errTooFewValues
	}
	end := 4 + int(binary.LittleEndian.Uint32(data))
	if end > len(data) {
		return nil, nil, errTooFewValues
	}
	return data[4:end], data[end:], nil
}

func (c *chunkReader) loadLevels(repData, defData []byte) error {
	c.defLevels, c.repLevels = nil, nil
	if c.defLevel == 0 {
		return nil
	}
	defDecoder := newRLEDecoder(defData, bits.Len8(c.defLevel), int(c.defLevel)+1)
	if c.repLevel == 0 && defDecoder.startsWithRun(int32(c.defLevel), c.remainingEntries) {
		return nil
	}
	size := c.remainingEntries
	if c.repLevel > 0 {
		size *= 2
	}
	if size > len(c.levelBuffer) {
		if err := c.cursor.memory.reservePageBytes(size - len(c.levelBuffer)); err != nil {
			return err
		}
		c.levelBuffer = make([]uint8, size)
	}
	c.defLevels = c.levelBuffer[:c.remainingEntries]
	if c.repLevel > 0 {
		c.repLevels = c.levelBuffer[c.remainingEntries:size]
		repDecoder := newRLEDecoder(repData, bits.Len8(c.repLevel), int(c.repLevel)+1)
		if err := repDecoder.readBytes(c.repLevels); err != nil {
			return err
		}
	}
	return defDecoder.readBytes(c.defLevels)
}

// countValues counts the non-null values among the page's next entryCount entries.
func (c *chunkReader) countValues(entryCount int) int {
	if c.defLevels == nil {
		return entryCount
	}
	return bytes.Count(c.defLevels[:entryCount], []byte{c.defLevel})
}

func (c *chunkReader) loadValues(encoding format.Encoding, data []byte) error {
	valueCount := c.countValues(c.remainingEntries)
	switch {
	case valueCount == 0:
		return nil
	case encoding == format.Plain:
		c.values.data = data
		return nil
	case !c.dictionaryEncoded:
		return c.decodeWithLibrary(encoding, data, valueCount)
	case len(data) == 0:
		return errTooFewValues
	}
	if err := c.ensureDictionary(); err != nil {
		return err
	}
	c.codes = new(newRLEDecoder(data[1:], int(data[0]), c.dictionary.valueCount))
	return nil
}
