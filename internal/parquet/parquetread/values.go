package parquetread

import (
	"encoding/binary"
	"slices"

	"github.com/parquet-go/bitpack/unsafecast"
)

// leafValues holds the levels and values of one column for a batch of rows.
type leafValues struct {
	vector
	// codes replaces the vector of a byte-array column while its pages are dictionary-encoded.
	codes                []int32
	dictionary           *dictionary
	valueCount           int // excluding nulls
	entryCount           int
	defLevels, repLevels []uint8 // defLevels is nil if no value is null
	memory               *memoryTracker
}

var errTooFewValues = corruptionError("a page contains fewer values than its header declares")

// readRows appends rowCount whole rows to out, or skips them if out is nil.
func (c *chunkReader) readRows(out *leafValues, rowCount int) error {
	if out != nil {
		out.dictionary, out.memory = &c.dictionary, &c.cursor.memory
	}
	// A repeated row ends only where the next begins, which may be in a later page.
	for remainingRows, rowIncomplete := rowCount, false; remainingRows > 0 || rowIncomplete; {
		if c.remainingEntries == 0 {
			// With an offset index, pages contain whole rows.
			atRowBoundary := c.nextPageOffset >= c.chunk.byteRange().end || c.locations != nil
			if remainingRows == 0 && atRowBoundary {
				break
			}
			if err := c.loadNextPage(c.rowIndex); err != nil {
				return err
			}
		}
		entryCount := min(remainingRows, c.remainingEntries)
		startedRows := entryCount
		if c.repLevel > 0 {
			if !rowIncomplete && c.repLevels[0] != 0 {
				return corruptf("a row starts with repetition level %d, expected 0", c.repLevels[0])
			}
			entryCount, startedRows = countRowEntries(c.repLevels, remainingRows)
			rowIncomplete = entryCount == c.remainingEntries
		}
		if err := c.consumeEntries(out, entryCount, remainingRows); err != nil {
			return err
		}
		remainingRows -= startedRows
		c.rowIndex += int64(startedRows)
	}
	if c.repLevel > 0 && c.rowIndex == c.cursor.group.RowCount && c.remainingEntries > 0 {
		return corruptf("the pages contain more than the row group's %d rows", c.cursor.group.RowCount)
	}
	return nil
}

// countRowEntries returns the length of the longest prefix of repLevels in which
// at most maxRows rows start, and the number of rows that do.
func countRowEntries(repLevels []uint8, maxRows int) (entryCount, rowCount int) {
	for i, level := range repLevels {
		if level == 0 {
			if rowCount == maxRows {
				return i, rowCount
			}
			rowCount++
		}
	}
	return len(repLevels), rowCount
}

// consumeEntries moves entryCount entries from the page to out, or skips them if out is nil.
// capacityHint estimates how many more values the batch will receive, including these.
func (c *chunkReader) consumeEntries(out *leafValues, entryCount, capacityHint int) error {
	valueCount := c.countValues(entryCount)
	var err error
	if out != nil {
		err = out.addLevels(c, entryCount)
		out.valueCount += valueCount
	}
	switch {
	case err != nil || valueCount == 0:
	case out == nil:
		err = c.skipValues(valueCount)
	default:
		err = c.readValues(out, valueCount, max(valueCount, capacityHint))
	}
	c.remainingEntries -= entryCount
	if c.defLevels != nil {
		c.defLevels = c.defLevels[entryCount:]
	}
	if c.repLevels != nil {
		c.repLevels = c.repLevels[entryCount:]
	}
	return err
}

func (v *leafValues) addLevels(c *chunkReader, entryCount int) error {
	switch {
	case c.defLevels != nil && v.defLevels == nil:
		v.defLevels = append(slices.Repeat([]uint8{c.defLevel}, v.entryCount), c.defLevels[:entryCount]...)
	case c.defLevels != nil:
		v.defLevels = append(v.defLevels, c.defLevels[:entryCount]...)
	case v.defLevels != nil:
		v.defLevels = append(v.defLevels, slices.Repeat([]uint8{c.defLevel}, entryCount)...)
	}
	if c.repLevels != nil {
		v.repLevels = append(v.repLevels, c.repLevels[:entryCount]...)
	}
	v.entryCount += entryCount
	return v.memory.reserveBatchBytes(entryCount * (2 + max(4, c.valueWidth())))
}

func (c *chunkReader) skipValues(count int) error {
	if c.dictionaryEncoded {
		return c.codes.skip(count)
	}
	if c.values.offsets != nil {
		c.values.offsets = c.values.offsets[count:]
		return nil
	}
	size := count * c.valueWidth()
	if c.valueWidth() == 0 {
		contentBytes, err := measureByteArrays(c.values.data, count)
		if err != nil {
			return err
		}
		size = contentBytes + 4*count
	}
	if size > len(c.values.data) {
		return errTooFewValues
	}
	c.values.data = c.values.data[size:]
	return nil
}

func (c *chunkReader) readValues(out *leafValues, count, capacityHint int) error {
	width := c.valueWidth()
	switch {
	case width > 0 && c.dictionaryEncoded:
		return c.gatherDictionaryValues(extendSlice(&out.data, count*width, capacityHint*width))
	case c.dictionaryEncoded:
		return c.codes.read(extendSlice(&out.codes, count, capacityHint))
	case width == 0:
		return c.readByteArrays(out, count, capacityHint)
	case count*width > len(c.values.data):
		return errTooFewValues
	}
	if out.data == nil && count < capacityHint {
		out.data = make([]byte, 0, capacityHint*width)
	}
	out.data = append(out.data, c.values.data[:count*width]...)
	c.values.data = c.values.data[count*width:]
	return nil
}

// readByteArrays appends count values of a page that is not dictionary-encoded.
func (c *chunkReader) readByteArrays(out *leafValues, count, capacityHint int) error {
	err := out.decodeCodes()
	if err != nil {
		return err
	}
	var size int
	if offsets := c.values.offsets; offsets != nil {
		size = int(offsets[count] - offsets[0])
	} else if size, err = measureByteArrays(c.values.data, count); err != nil {
		return err
	}
	if err := out.memory.reserveBatchBytes(size); err != nil {
		return err
	}
	if out.offsets == nil && count < capacityHint {
		laterBytes := min((size/count+1)*(capacityHint-count), int(c.cursor.reader.options.BufferBytes))
		out.offsets = make([]int32, 1, capacityHint+1)
		out.data = make([]byte, 0, size+laterBytes+paddingBytes)
	}
	if c.values.offsets == nil {
		c.values.data = out.appendPlain(c.values.data, count, size)
		return nil
	}
	out.appendVector(c.values, count, size)
	c.values.offsets = c.values.offsets[count:]
	return nil
}

// extendSlice lengthens a slice by n and returns the new part. A nil slice is allocated with the given capacity.
func extendSlice[T any](s *[]T, n, capacity int) []T {
	if *s == nil {
		*s = make([]T, 0, capacity)
	}
	*s = slices.Grow(*s, n)[:len(*s)+n]
	return (*s)[len(*s)-n:]
}

// gatherDictionaryValues fills dst with the fixed-width dictionary values for the page's next codes.
func (c *chunkReader) gatherDictionaryValues(dst []byte) error {
	width, values := c.valueWidth(), c.dictionary.data
	scratch := c.cursor.getCodeScratch()
	for len(dst) > 0 {
		codes := scratch[:min(len(scratch), len(dst)/width)]
		if err := c.codes.read(codes); err != nil {
			return err
		}
		switch width {
		case 4:
			gatherAs[[4]byte](dst, values, codes)
		case 8:
			gatherAs[[8]byte](dst, values, codes)
		default:
			for i, code := range codes {
				copy(dst[i*width:], c.dictionary.valueAt(int(code), width))
			}
		}
		dst = dst[len(codes)*width:]
	}
	return nil
}

func gatherAs[T any](dst, values []byte, codes []int32) {
	output, input := unsafecast.Slice[T](dst)[:len(codes)], unsafecast.Slice[T](values)
	for i, code := range codes {
		output[i] = input[code]
	}
}

// measureByteArrays returns the size of the first count plain byte arrays, excluding their length prefixes.
func measureByteArrays(plain []byte, count int) (int, error) {
	end := 0
	for range count {
		if end+4 > len(plain) {
			return 0, errTooFewValues
		}
		end += 4 + int(binary.LittleEndian.Uint32(plain[end:]))
	}
	if end > len(plain) {
		return 0, errTooFewValues
	}
	return end - 4*count, nil
}

// grow extends the vector by count byte arrays of the given total size. It returns
// their end offsets to fill in, all data with its padding, and the offset to write at.
func (v *vector) grow(count, size int) (offsets []int32, data []byte, offset int) {
	if v.offsets == nil {
		v.offsets = make([]int32, 1, count+1)
	}
	offset = len(v.data)
	v.data = slices.Grow(v.data, size+paddingBytes)[:offset+size]
	return extendSlice(&v.offsets, count, 0), v.data[:offset+size+paddingBytes], offset
}

// copyPadded copies n bytes between padded slices. It copies a short value as one 16-byte block.
func copyPadded(dst, src []byte, n int) {
	if n <= 16 {
		*(*[16]byte)(dst) = [16]byte(src)
	} else {
		copy(dst, src[:n])
	}
}

// appendPlain appends byte arrays that measureByteArrays has validated, and returns the rest of plain.
func (v *vector) appendPlain(plain []byte, count, size int) []byte {
	offsets, data, writeOffset := v.grow(count, size)
	padded, readOffset := plain[:len(plain)+paddingBytes], 0
	for i := range offsets {
		n := int(binary.LittleEndian.Uint32(padded[readOffset:]))
		copyPadded(data[writeOffset:], padded[readOffset+4:], n)
		readOffset += 4 + n
		writeOffset += n
		offsets[i] = int32(writeOffset)
	}
	return plain[readOffset:]
}

// appendVector appends the first count byte arrays of source, whose total size is size.
func (v *vector) appendVector(source vector, count, size int) {
	offsets, data, writeOffset := v.grow(count, size)
	start := source.offsets[0]
	copy(data[writeOffset:], source.data[start:][:size])
	for i := range offsets {
		offsets[i] = source.offsets[i+1] - start + int32(writeOffset)
	}
}

// decodeCodes replaces the pending dictionary codes with their values.
func (v *leafValues) decodeCodes() error {
	if v.codes == nil {
		return nil
	}
	starts, size := v.dictionary.offsets, 0
	for _, code := range v.codes {
		size += int(starts[code+1] - starts[code])
	}
	if err := v.memory.reserveBatchBytes(size); err != nil {
		return err
	}
	offsets, data, writeOffset := v.grow(len(v.codes), size)
	v.dictionary.data = slices.Grow(v.dictionary.data, paddingBytes) // parquet-go does not pad its output
	padded := v.dictionary.data[:len(v.dictionary.data)+paddingBytes]
	for i, code := range v.codes {
		n := int(starts[code+1] - starts[code])
		copyPadded(data[writeOffset:], padded[starts[code]:], n)
		writeOffset += n
		offsets[i] = int32(writeOffset)
	}
	v.codes = nil
	return nil
}
