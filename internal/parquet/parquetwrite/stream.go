package parquetwrite

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/tempfile"
)

// footerMemoryBytes limits the memory of each section of a streamed file's footer and page index.
const footerMemoryBytes = 512 << 10

// streamedFile is a File of any size. It keeps the page index and the footer's row
// groups, which grow with the number of column chunks, in temporary files.
type streamedFile struct {
	*File
	rowCount, groupCount int64
	// The index offsets in rowGroups are relative to the start of their section.
	columnIndexes, offsetIndexes, rowGroups tempfile.Buffer
}

func newStreamedFile(file *File, spillDir string) *streamedFile {
	section := tempfile.Buffer{Directory: spillDir, MaxMemoryBytes: footerMemoryBytes}
	return &streamedFile{File: file, columnIndexes: section, offsetIndexes: section, rowGroups: section}
}

func (s *streamedFile) release() {
	s.columnIndexes.Close()
	s.offsetIndexes.Close()
	s.rowGroups.Close()
}

// spillRowGroups moves the metadata of the appended row groups out of memory.
func (s *streamedFile) spillRowGroups() error {
	for _, group := range s.groups {
		var columnIndexes, offsetIndexes, encoded bytes.Buffer
		rowGroup := s.buildRowGroupMetadata(group, &columnIndexes)
		rowGroup.Ordinal = int16(min(s.groupCount, math.MaxInt16))
		if err := s.writeOffsetIndexes(group, rowGroup.Columns, &offsetIndexes); err != nil {
			return err
		}
		shiftIndexOffsets(&rowGroup, s.columnIndexes.Size()-s.nextOffset(), s.offsetIndexes.Size()-s.nextOffset())
		if _, err := writeThrift(&encoded, &rowGroup); err != nil {
			return err
		}
		for section, data := range map[*tempfile.Buffer]*bytes.Buffer{
			&s.columnIndexes: &columnIndexes, &s.offsetIndexes: &offsetIndexes, &s.rowGroups: &encoded,
		} {
			if _, err := data.WriteTo(section); err != nil {
				return fault.New(fault.Unavailable,
					"cannot store the Parquet footer in the temporary directory: %w", err)
			}
		}
		s.rowCount += group.rows
		s.groupCount++
	}
	s.groups = nil
	return nil
}

func shiftIndexOffsets(group *format.RowGroup, columnIndexShift, offsetIndexShift int64) {
	for index := range group.Columns {
		column := &group.Columns[index]
		if column.ColumnIndexLength > 0 {
			column.ColumnIndexOffset += columnIndexShift
		}
		column.OffsetIndexOffset += offsetIndexShift
	}
}

// Write implements io.Writer for the file's tail.
func (s *streamedFile) Write(data []byte) (int, error) { return len(data), s.write(data) }

// writeTail writes the same bytes as File.Close with no keys.
func (s *streamedFile) writeTail() error {
	columnIndexStart := s.nextOffset()
	offsetIndexStart := columnIndexStart + s.columnIndexes.Size()
	footerStart := offsetIndexStart + s.offsetIndexes.Size()
	prefix, suffix, err := s.encodeFooterAroundGroups()
	if err != nil {
		return err
	}
	sections := io.MultiReader(s.columnIndexes.NewReader(), s.offsetIndexes.NewReader(), bytes.NewReader(prefix))
	if _, err := io.Copy(s, sections); err != nil {
		return err
	}
	decoder := thrift.NewDecoder(new(thrift.CompactProtocol).NewReader(bufio.NewReader(s.rowGroups.NewReader())))
	var encoded bytes.Buffer
	for range s.groupCount {
		var group format.RowGroup
		if err := decoder.Decode(&group); err != nil {
			return err
		}
		shiftIndexOffsets(&group, columnIndexStart, offsetIndexStart)
		if _, err := writeThrift(&encoded, &group); err != nil {
			return err
		}
		if _, err := encoded.WriteTo(s); err != nil {
			return err
		}
	}
	footerBytes := s.nextOffset() + int64(len(suffix)) - footerStart
	if footerBytes > math.MaxInt32 {
		return fault.New(fault.TooLarge, "the Parquet footer has %d bytes, and the format allows %d; use format=arrow",
			footerBytes, math.MaxInt32)
	}
	return s.write(append(binary.LittleEndian.AppendUint32(suffix, uint32(footerBytes)), magic...))
}

// In Thrift's compact protocol, a list's header has its size in the high four bits, or 15 there and the size after it.
const (
	thriftStructType   = 0x0c
	thriftLongListSize = 15
)

// encodeFooterAroundGroups returns the bytes of the footer before and after the elements of its list of row groups.
func (s *streamedFile) encodeFooterAroundGroups() (prefix, suffix []byte, err error) {
	// Footers with no row group and with one first differ at the list's header.
	var empty, single bytes.Buffer
	footer := s.newFooter()
	footer.NumRows, footer.RowGroups = s.rowCount, []format.RowGroup{}
	if _, err := writeThrift(&empty, &footer); err != nil {
		return nil, nil, err
	}
	footer.RowGroups = make([]format.RowGroup, 1)
	if _, err := writeThrift(&single, &footer); err != nil {
		return nil, nil, err
	}
	for offset, value := range empty.Bytes() {
		if value == single.Bytes()[offset] {
			continue
		}
		prefix = append(single.Bytes()[:offset], byte(min(s.groupCount, thriftLongListSize))<<4|thriftStructType)
		if s.groupCount >= thriftLongListSize {
			prefix = binary.AppendUvarint(prefix, uint64(s.groupCount))
		}
		return prefix, empty.Bytes()[offset+1:], nil
	}
	return nil, nil, fmt.Errorf("the footer of %d bytes has no list of row groups", empty.Len())
}
