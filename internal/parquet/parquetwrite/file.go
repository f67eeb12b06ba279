package parquetwrite

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"maps"
	"slices"

	"github.com/parquet-go/parquet-go/format"
)

const magic = "PAR1"

// File is a Parquet file being written.
type File struct {
	encoder *Encoder
	w       io.Writer
	size    int64
	groups  []writtenRowGroup
}

type writtenRowGroup struct {
	offset, rows int64
	chunks       []chunk
}

// Metrics holds a finished file's values for its manifest entry.
type Metrics struct {
	Rows, Bytes  int64
	Columns      []ColumnMetrics // in order of field ID
	SplitOffsets []int64
}

// ColumnMetrics describes one column. A count that is not recorded is -1. A
// bound is in Iceberg's single-value serialization, or nil.
type ColumnMetrics struct {
	FieldID      int
	Bytes        int64
	Values       int64
	Nulls        int64
	NaNs         int64
	Lower, Upper []byte
}

// NewFile starts a file. It writes once per row group, so w needs no buffer.
func (e *Encoder) NewFile(w io.Writer) *File { return &File{encoder: e, w: w} }

func (f *File) write(data []byte) error {
	if f.size == 0 {
		f.size = int64(len(magic))
		if _, err := io.WriteString(f.w, magic); err != nil {
			return err
		}
	}
	f.size += int64(len(data))
	_, err := f.w.Write(data)
	return err
}

// nextOffset returns the offset of the next write.
func (f *File) nextOffset() int64 { return max(f.size, int64(len(magic))) }

// Append adds a row group from the file's encoder. The group must not be used afterwards.
func (f *File) Append(group *RowGroup) error {
	f.groups = append(f.groups, writtenRowGroup{f.nextOffset(), group.Rows, group.chunks})
	data := group.data
	group.data = nil
	defer rowGroupBufferPool.Put(data)
	return f.write(data.Bytes())
}

// Close writes the page index and a footer that holds the given keys. It does not close the writer.
func (f *File) Close(keyValues map[string]string) (Metrics, error) {
	footer := f.newFooter()
	footer.RowGroups = make([]format.RowGroup, len(f.groups))
	for _, key := range slices.Sorted(maps.Keys(keyValues)) {
		footer.KeyValueMetadata = append(footer.KeyValueMetadata, format.KeyValue{Key: key, Value: keyValues[key]})
	}
	var tail bytes.Buffer
	for i, group := range f.groups {
		footer.NumRows += group.rows
		footer.RowGroups[i] = f.buildRowGroupMetadata(group, &tail)
		footer.RowGroups[i].Ordinal = int16(min(i, 1<<15-1))
	}
	for i, group := range f.groups {
		if err := f.writeOffsetIndexes(group, footer.RowGroups[i].Columns, &tail); err != nil {
			return Metrics{}, err
		}
	}
	length, err := writeThrift(&tail, &footer)
	if err != nil {
		return Metrics{}, err
	}
	data := binary.LittleEndian.AppendUint32(tail.Bytes(), uint32(length))
	if err := f.write(append(data, magic...)); err != nil {
		return Metrics{}, err
	}
	return f.computeMetrics(), nil
}

// newFooter returns a footer with no rows.
func (f *File) newFooter() format.FileMetaData {
	footer := format.FileMetaData{Version: 1, Schema: f.encoder.elements, CreatedBy: createdBy}
	for range f.encoder.leaves {
		footer.ColumnOrders = append(footer.ColumnOrders, format.ColumnOrder{Value: &format.TypeDefinedOrder{}})
	}
	return footer
}

// createdBy has the form that parquet-java must parse before it trusts the statistics of strings.
const createdBy = "restcatalog version 1.0.0 (build release)"

// buildRowGroupMetadata returns a row group's entry in the footer, and appends its column indexes to tail.
func (f *File) buildRowGroupMetadata(group writtenRowGroup, tail *bytes.Buffer) format.RowGroup {
	rowGroup := format.RowGroup{
		NumRows: group.rows, FileOffset: group.offset, SortingColumns: f.encoder.sorting,
		Columns: make([]format.ColumnChunk, len(group.chunks)),
	}
	for i, ch := range group.chunks {
		column := &rowGroup.Columns[i]
		column.MetaData = ch.meta
		if ch.meta.DataPageOffset > ch.start {
			column.MetaData.DictionaryPageOffset = group.offset + ch.start
		}
		column.MetaData.DataPageOffset += group.offset
		if ch.meta.BloomFilterLength > 0 {
			column.MetaData.BloomFilterOffset += group.offset
		}
		if ch.index != nil {
			column.ColumnIndexOffset, column.ColumnIndexLength = f.nextOffset()+int64(tail.Len()), int32(len(ch.index))
			tail.Write(ch.index)
		}
		rowGroup.TotalByteSize += ch.meta.TotalUncompressedSize
		rowGroup.TotalCompressedSize += ch.meta.TotalCompressedSize
	}
	return rowGroup
}

func (f *File) writeOffsetIndexes(group writtenRowGroup, columns []format.ColumnChunk, tail *bytes.Buffer) error {
	for i, ch := range group.chunks {
		index := format.OffsetIndex{PageLocations: slices.Clone(ch.pages)}
		for page := range index.PageLocations {
			index.PageLocations[page].Offset += group.offset
		}
		columns[i].OffsetIndexOffset = f.nextOffset() + int64(tail.Len())
		length, err := writeThrift(tail, &index)
		if err != nil {
			return err
		}
		columns[i].OffsetIndexLength = int32(length)
	}
	return nil
}

func (f *File) computeMetrics() Metrics {
	metrics := Metrics{Bytes: f.size}
	for _, group := range f.groups {
		metrics.Rows += group.rows
		metrics.SplitOffsets = append(metrics.SplitOffsets, group.offset)
	}
	for i, c := range f.encoder.leaves {
		if c.metrics == noMetrics {
			continue
		}
		column := ColumnMetrics{FieldID: c.field.ID, Values: -1, Nulls: -1, NaNs: -1}
		var total statistics
		for _, group := range f.groups {
			column.Bytes += group.chunks[i].meta.TotalCompressedSize
			total.add(group.chunks[i].statistics, c.compare)
		}
		if c.repetition == 0 { // inside a list or map, counts and bounds would not describe rows
			column.Values, column.Nulls = total.slots, total.nulls
			low, high := c.getIcebergBounds(total)
			column.Lower, column.Upper = bytes.Clone(low), bytes.Clone(high)
			if c.isFloat() {
				column.NaNs = total.nans
			}
		}
		metrics.Columns = append(metrics.Columns, column)
	}
	slices.SortFunc(metrics.Columns, func(a, b ColumnMetrics) int { return cmp.Compare(a.FieldID, b.FieldID) })
	return metrics
}
