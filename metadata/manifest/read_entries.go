package manifest

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"uuid"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

const (
	maxPartitionFields = tablemeta.MaxPartitionFields
	// maxExtraCells is how far entries × columns may exceed a manifest's size in
	// bytes. Columns are dense, so sparse statistics could otherwise fill memory.
	maxExtraCells = 4 << 20
	// These limits bound the memory that a small, highly compressed file can allocate.
	maxCells     = 16 << 20
	maxEntries   = 2_000_000
	maxListBytes = 1 << 20 // of one entry's split offsets or equality ids
)

// entryDecoder turns a manifest's records into columns.
type entryDecoder struct {
	file     *container
	row      int
	capacity int

	status, snapshotID, sequence, fileSequence                    intVectorBuilder
	content, rows, bytes, sortOrderID, firstRowID, offset, length intVectorBuilder
	path, format, keyMetadata, splits, equalityIDs, referenced    bytesVectorBuilder

	partition []bytesVectorBuilder
	columns   []*columnBuilder
	byID      map[int64]*columnBuilder
	scratch   []byte
}

type columnBuilder struct {
	id     int64
	counts [4]intVectorBuilder   // bytes, values, nulls, NaNs
	bounds [2]bytesVectorBuilder // lower, upper
}

func decodeManifest(path string, data []byte) (e *entries, err error) {
	defer fault.Recover(&err, fault.Corrupt, "manifest "+path)
	file := openContainer(data)
	dataFile := file.schema.findField(2)
	if !file.schema.hasField(0) || dataFile == nil {
		panic(malformed("the Avro schema lacks the fields status (0) and data_file (2)"))
	}
	for _, fieldID := range []int{100, 101, 103, 104} { // path, format, record count and file size
		if !dataFile.hasField(fieldID) {
			panic(malformed(fmt.Sprintf("the Avro schema lacks field %d of data_file", fieldID)))
		}
	}
	file.alignPartition(dataFile.findField(102))
	d := &entryDecoder{
		file:     file,
		capacity: int(min(max(file.sumBlockCounts(), 1), 2048)),
		byID:     map[int64]*columnBuilder{},
		scratch:  make([]byte, 0, 64),
	}
	file.forEachRecord(d.readEntry)
	return d.build(), nil
}

func (d *entryDecoder) readEntry(input *avroDecoder) {
	for _, f := range d.file.schema.fields {
		switch t := f.avroType; f.id {
		case 0: // status
			d.readIntegerInto(&d.status, input, t)
		case 1: // snapshot_id
			d.readIntegerInto(&d.snapshotID, input, t)
		case 2: // data_file
			d.readFile(input, input.readRecordType(t))
		case 3: // sequence_number
			d.readIntegerInto(&d.sequence, input, t)
		case 4: // file_sequence_number
			d.readIntegerInto(&d.fileSequence, input, t)
		default:
			input.skip(t)
		}
	}
	d.row++
	if d.row > maxEntries {
		panic(malformed("more than 2,000,000 entries"))
	}
	if len(d.path.ends) < d.row {
		panic(malformed("an entry has no file path"))
	}
	d.checkCells()
}

func (d *entryDecoder) checkCells() {
	if max(d.row, d.capacity)*(len(d.columns)+len(d.partition)) > min(d.file.decodedBytes+maxExtraCells, maxCells) {
		panic(malformed("the statistics cover too many columns for the file size"))
	}
}

func (d *entryDecoder) readIntegerInto(destination *intVectorBuilder, input *avroDecoder, t *avroType) {
	destination.set(d.row, input.readInteger(t), d.capacity)
}

func (d *entryDecoder) readFile(input *avroDecoder, record *avroType) {
	for _, f := range record.fields {
		switch t := f.avroType; f.id {
		case 100: // file_path
			d.path.set(d.row, input.readBytes(t), d.capacity)
		case 101: // file_format
			d.format.set(d.row, input.readBytes(t), d.capacity)
		case 102: // partition
			d.readPartition(input, input.readRecordType(t))
		case 103: // record_count
			d.readIntegerInto(&d.rows, input, t)
		case 104: // file_size_in_bytes
			d.readIntegerInto(&d.bytes, input, t)
		case 108, 109, 110: // column_sizes, value_counts, null_value_counts
			d.readStats(input, t, f.id-108, false)
		case 137: // nan_value_counts
			d.readStats(input, t, 3, false)
		case 125: // lower_bounds
			d.readStats(input, t, 0, true)
		case 128: // upper_bounds
			d.readStats(input, t, 1, true)
		case 131: // key_metadata
			d.keyMetadata.set(d.row, input.readBytes(t), d.capacity)
		case 132: // split_offsets
			d.splits.set(d.row, d.readIntegers(input, t), d.capacity)
		case 134: // content
			d.readIntegerInto(&d.content, input, t)
		case 135: // equality_ids
			d.equalityIDs.set(d.row, d.readIntegers(input, t), d.capacity)
		case 140: // sort_order_id
			d.readIntegerInto(&d.sortOrderID, input, t)
		case 142: // first_row_id
			d.readIntegerInto(&d.firstRowID, input, t)
		case 143: // referenced_data_file
			d.referenced.set(d.row, input.readBytes(t), d.capacity)
		case 144: // content_offset
			d.readIntegerInto(&d.offset, input, t)
		case 145: // content_size_in_bytes
			d.readIntegerInto(&d.length, input, t)
		default:
			input.skip(t)
		}
	}
}

// readStats reads a map from field id to a count or a bound.
func (d *entryDecoder) readStats(input *avroDecoder, t *avroType, statIndex int, isBound bool) {
	item := input.readItemType(t)
	if item == nil {
		return
	}
	if item.kind != avroRecord || len(item.fields) != 2 {
		panic(malformed("a statistics map is not an array of key-value records"))
	}
	key, value := item.fields[0].avroType, item.fields[1].avroType
	for n := input.readBlockCount(); n > 0; n = input.readBlockCount() {
		for position := range n {
			if column := d.getColumnBuilder(input.readInteger(key), position); isBound {
				column.bounds[statIndex].set(d.row, input.readBytes(value), d.capacity)
			} else {
				column.counts[statIndex].set(d.row, input.readInteger(value), d.capacity)
			}
		}
	}
}

// getColumnBuilder finds or creates a column's builder. Most maps list the same ids in the same
// order, so the position usually saves the lookup.
func (d *entryDecoder) getColumnBuilder(id int64, position int) *columnBuilder {
	if position < len(d.columns) && d.columns[position].id == id {
		return d.columns[position]
	}
	column := d.byID[id]
	if column == nil {
		column = &columnBuilder{id: id}
		d.byID[id] = column
		d.columns = append(d.columns, column)
		d.capacity = min(d.capacity, 1+(1<<18)/len(d.columns))
		d.checkCells()
	}
	return column
}

// readIntegers returns an array of integers as a run of varints, or nil if it is empty.
func (d *entryDecoder) readIntegers(input *avroDecoder, t *avroType) []byte {
	item := input.readItemType(t)
	if item == nil {
		return nil
	}
	if item.isZeroLength() {
		panic(malformed("an integer array has a zero-length item type"))
	}
	d.scratch = d.scratch[:0]
	for n := input.readBlockCount(); n > 0; n = input.readBlockCount() {
		for range n {
			d.scratch = binary.AppendVarint(d.scratch, input.readInteger(item))
			if len(d.scratch) > maxListBytes {
				panic(malformed("an entry has too many split offsets or equality ids"))
			}
		}
	}
	if len(d.scratch) == 0 {
		return nil
	}
	return d.scratch
}

func (d *entryDecoder) readPartition(input *avroDecoder, record *avroType) {
	if record.fieldCount > maxPartitionFields {
		panic(malformed("too many partition fields"))
	}
	for len(d.partition) < record.fieldCount {
		d.partition = append(d.partition, bytesVectorBuilder{})
	}
	for _, f := range record.fields {
		if f.position == notInSpec {
			input.skip(f.avroType)
			continue
		}
		d.partition[f.position].set(d.row, d.readSingleValue(input, input.resolveUnion(f.avroType)), d.capacity)
	}
}

// readSingleValue converts an Avro value to Iceberg's single-value bytes.
func (d *entryDecoder) readSingleValue(input *avroDecoder, t *avroType) []byte {
	switch t.kind {
	case avroBoolean:
		return input.readFixed(1)
	case avroInt:
		return binary.LittleEndian.AppendUint32(d.scratch[:0], uint32(input.readLong()))
	case avroLong:
		return binary.LittleEndian.AppendUint64(d.scratch[:0], uint64(input.readLong()))
	case avroFloat:
		return input.readFixed(4)
	case avroDouble:
		return input.readFixed(8)
	}
	value := input.readBytes(t)
	switch {
	case t.logical == "decimal":
		for len(value) > 1 && int8(value[0]) == int8(value[1])>>7 {
			value = value[1:]
		}
	case t.logical == "uuid" && len(value) > 16:
		id, err := uuid.Parse(string(value))
		panicOnError(err)
		return id[:]
	}
	return value
}

func (d *entryDecoder) build() *entries {
	n := d.row
	d.format.data = bytes.Map(toUpperASCII, d.format.data)
	e := &entries{
		coreColumns: &coreColumns{
			len: n, status: d.status.build(n), rows: d.rows.build(n), bytes: d.bytes.build(n),
		},
		snapshotID: d.snapshotID.build(n), sequence: d.sequence.build(n), fileSequence: d.fileSequence.build(n),
		content: d.content.build(n), sortOrderID: d.sortOrderID.build(n), firstRowID: d.firstRowID.build(n),
		offset: d.offset.build(n), length: d.length.build(n),
		path: d.path.buildPaths(n), format: d.format.buildPaths(n), referenced: d.referenced.buildPaths(n),
		keyMetadata: d.keyMetadata.build(n), splits: d.splits.build(n), equalityIDs: d.equalityIDs.build(n),
	}
	for i := range d.partition {
		e.partition = append(e.partition, d.partition[i].build(n))
	}
	slices.SortFunc(d.columns, func(a, b *columnBuilder) int { return cmp.Compare(a.id, b.id) })
	for _, b := range d.columns {
		column := &Column{
			fieldID: int(b.id), bytes: b.counts[0].build(n), nulls: b.counts[2].build(n), nans: b.counts[3].build(n),
			lower: b.bounds[0].build(n), upper: b.bounds[1].build(n),
			values: e.rows, valuesAreRows: slices.Equal(b.counts[1], d.rows),
		}
		if !column.valuesAreRows {
			column.values = b.counts[1].build(n)
		}
		e.columns = append(e.columns, column)
	}
	e.dropUnsafeUUIDBounds(d.file.tableSchema)
	d.validateEntries(e)
	if e.hasDeletes {
		e.indexDeletes()
	}
	return e
}

func toUpperASCII(r rune) rune {
	if r >= 0x80 {
		panic(malformed("a file format is not ASCII"))
	}
	if 'a' <= r && r <= 'z' {
		return r - 'a' + 'A'
	}
	return r
}

// validateEntries checks each entry, sets the content flags, and computes the offsets for inherited row ids.
func (d *entryDecoder) validateEntries(e *entries) {
	var rowOffsets intVectorBuilder
	var inheritingRows int64
	hasSequences := d.file.schema.hasField(3)
	for i := range e.len {
		status, content := e.status.get(i), max(e.content.get(i), 0)
		if status < 0 || status > int64(Deleted) || content > int64(EqualityDeletes) {
			panic(malformed("an entry has an unknown status or content type"))
		}
		if Status(status) == Deleted {
			continue
		}
		if Content(content) == Data {
			e.hasData = true
		} else {
			e.hasDeletes = true
		}
		if hasSequences && Status(status) == Existing && e.sequence.get(i) < 0 {
			e.hasMissingSequenceNumber = true
		}
		if Content(content) == Data && e.firstRowID.get(i) < 0 {
			rowOffsets.set(i, inheritingRows, e.len)
			inheritingRows += max(e.rows.get(i), 0)
		}
	}
	e.rowOffset = rowOffsets.build(e.len)
}
