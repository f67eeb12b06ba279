package parquetread

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/parquet-go/bitpack/unsafecast"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding"
	"github.com/parquet-go/parquet-go/format"
)

// fastPathTypes are the physical types whose pages this package decodes. parquet-go's page reader decodes the others.
var fastPathTypes = []format.Type{
	format.Int32, format.Int64, format.Float, format.Double, format.ByteArray, format.FixedLenByteArray,
}

// libraryPages is parquet-go's page reader for one column chunk. It receives only the pages that
// a chunkReader has selected, fetched and validated, so it makes no storage requests.
type libraryPages struct {
	input  bytes.Reader
	reader *parquet.FilePages
	page   parquet.Page
}

// sequentialReader adapts a stream for parquet-go's page reader, which reads in order unless it must seek.
type sequentialReader struct{ io.Reader }

func (r sequentialReader) ReadAt(data []byte, _ int64) (int, error) { return r.Read(data) }

func newLibraryPages(chunk *columnChunk) *libraryPages {
	pages := new(libraryPages)
	pages.reader = chunk.parquetChunk.PagesFrom(sequentialReader{&pages.input})
	return pages
}

// decodeDataPage decodes a page with its header. The result is valid until the next call.
func (p *libraryPages) decodeDataPage(encoded []byte) (_ parquet.Page, err error) {
	parquet.Release(p.page)
	p.page = nil
	p.input.Reset(encoded)
	if p.page, err = p.reader.ReadPage(); err != nil {
		return nil, corruptf("invalid data page: %v", err)
	}
	return p.page, nil
}

// decodeDictionaryPage decodes a page with its header, and retains it for the data pages that follow.
func (p *libraryPages) decodeDictionaryPage(encoded []byte) (encoding.Values, error) {
	p.input.Reset(encoded)
	// ReadPage consumes the dictionary, and then finds no data page.
	if _, err := p.reader.ReadPage(); !errors.Is(err, io.EOF) {
		return encoding.Values{}, corruptf("invalid dictionary page: %v", err)
	}
	dictionary, err := p.reader.ReadDictionary()
	if err != nil || dictionary == nil {
		return encoding.Values{}, corruptf("invalid dictionary page: %v", err)
	}
	return dictionary.Page().Data(), nil
}

func (p *libraryPages) close() {
	parquet.Release(p.page)
	_ = p.reader.Close() // it only releases buffers
}

// loadLibraryDictionary returns the values of a dictionary page.
func (c *chunkReader) loadLibraryDictionary(page *pageHeader, valueCount int) (vector, error) {
	encoded, err := c.fetchPage(page)
	if err != nil {
		return vector{}, err
	}
	values, err := c.library.decodeDictionaryPage(encoded)
	if err != nil {
		return vector{}, err
	}
	return c.convertLibraryValues(values, valueCount)
}

// loadLibraryPage makes a data page the current page.
func (c *chunkReader) loadLibraryPage(page *pageHeader) error {
	const bytesPerLevelsAndCode = 2 + 4
	size := int(page.UncompressedPageSize) + c.remainingEntries*(bytesPerLevelsAndCode+c.valueWidth())
	if err := c.reserveDecodedBytes(size); err != nil {
		return err
	}
	if c.dictionaryEncoded { // first, because it may replace the fetched bytes
		if err := c.ensureDictionary(); err != nil {
			return err
		}
	}
	encoded, err := c.fetchPage(page)
	if err != nil {
		return err
	}
	decoded, err := c.library.decodeDataPage(encoded)
	if err != nil {
		return err
	}
	if err := c.setLibraryLevels(decoded); err != nil {
		return err
	}
	valueCount := c.countValues(c.remainingEntries)
	if valueCount == 0 {
		return nil
	}
	values := decoded.Data()
	if !c.dictionaryEncoded {
		c.values, err = c.convertLibraryValues(values, valueCount)
		return err
	}
	if values.Kind() != encoding.Int32 || len(values.Int32()) < valueCount {
		return errTooFewValues
	}
	c.codes = &decodedCodes{values.Int32()}
	return nil
}

func (c *chunkReader) setLibraryLevels(page parquet.Page) error {
	c.defLevels, c.repLevels = page.DefinitionLevels(), page.RepetitionLevels()
	areValid := func(levels []uint8, maxLevel uint8) bool {
		if maxLevel == 0 {
			return levels == nil
		}
		return len(levels) == c.remainingEntries && slices.Max(levels) <= maxLevel
	}
	if c.repLevel == 0 && c.defLevel > 0 && bytes.Count(c.defLevels, []byte{c.defLevel}) == c.remainingEntries {
		c.defLevels = nil
	} else if !areValid(c.defLevels, c.defLevel) || !areValid(c.repLevels, c.repLevel) {
		return errCodeRange
	}
	return nil
}

// convertLibraryValues checks that parquet-go decoded valueCount values of the column's width, and returns them.
// Booleans are unpacked to one byte each.
func (c *chunkReader) convertLibraryValues(values encoding.Values, valueCount int) (vector, error) {
	data, offsets := values.Data()
	width := c.valueWidth()
	if c.Type.V == format.Boolean {
		if valueCount > 8*len(data) {
			return vector{}, errTooFewValues
		}
		unpacked := make([]byte, valueCount)
		for i := range unpacked {
			unpacked[i] = data[i/8] >> (i % 8) & 1
		}
		return vector{data: unpacked}, nil
	}
	if width == 0 {
		if len(offsets) <= valueCount {
			return vector{}, errTooFewValues
		}
		return vector{data: data, offsets: unsafecast.Slice[int32](offsets[:valueCount+1])}, nil
	}
	for i, offset := range offsets {
		if int(offset) != i*width {
			return vector{}, corruptf("value %d of a page does not have the column's length of %d bytes", i, width)
		}
	}
	if len(data) < valueCount*width {
		return vector{}, errTooFewValues
	}
	return vector{data: data[:valueCount*width]}, nil
}

// decodedCodes is a codeReader for dictionary codes that parquet-go has decoded and range-checked.
type decodedCodes struct{ codes []int32 }

func (d *decodedCodes) read(dst []int32) error {
	copy(dst, d.codes)
	return d.skip(len(dst))
}

func (d *decodedCodes) skip(count int) error {
	if count > len(d.codes) {
		return errTooFewValues
	}
	d.codes = d.codes[count:]
	return nil
}
