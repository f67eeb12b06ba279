package manifest

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// coreColumns is the part of a manifest that planning reads for every entry.
type coreColumns struct {
	len                 int
	status, rows, bytes intVector
	partition           []bytesVector

	hasData, hasDeletes      bool // among live entries
	hasMissingSequenceNumber bool // an Existing entry has no sequence number
}

// entries is a whole manifest, before inheritance.
type entries struct {
	*coreColumns
	snapshotID, sequence, fileSequence               intVector
	content, sortOrderID, firstRowID, offset, length intVector
	rowOffset                                        intVector // from the manifest's first row id
	path, format, referenced                         pathVector
	keyMetadata, splits, equalityIDs                 bytesVector
	columns                                          []*Column // in order of field id

	hasInvertedUUIDBounds bool // as stored; see dropUnsafeUUIDBounds

	// Of a delete manifest:
	fileScoped      []uint64 // hash of the referenced data file << 32 | entry index, ascending
	partitionScoped []int32  // indexes of the other live entries
}

// Column holds one column's statistics for every entry of a manifest.
type Column struct {
	fieldID                    int
	bytes, values, nulls, nans intVector
	lower, upper               bytesVector
	valuesAreRows              bool // values shares the vector of record counts
}

// Counts returns the value, null and NaN counts of entry i. Each may be Unknown.
func (c *Column) Counts(i int) (values, nulls, nans int64) {
	return c.values.get(i), c.nulls.get(i), c.nans.get(i)
}

// Bounds returns the bounds of entry i. Each may be nil.
func (c *Column) Bounds(i int) (lower, upper []byte) { return c.lower.get(i), c.upper.get(i) }

func (e *entries) getColumn(fieldID int) *Column {
	i, found := slices.BinarySearchFunc(e.columns, fieldID, func(c *Column, id int) int {
		return cmp.Compare(c.fieldID, id)
	})
	if !found {
		unknown := intVector{base: Unknown}
		return &Column{fieldID: fieldID, bytes: unknown, values: unknown, nulls: unknown, nans: unknown}
	}
	return e.columns[i]
}

// Len returns the number of entries, Deleted ones included.
func (o *coreColumns) Len() int { return o.len }

// Status returns the status of entry i.
func (o *coreColumns) Status(i int) Status { return Status(o.status.get(i)) }

// RecordCount returns the record count of entry i.
func (o *coreColumns) RecordCount(i int) int64 { return o.rows.get(i) }

// FileSizeBytes returns the file size of entry i.
func (o *coreColumns) FileSizeBytes(i int) int64 { return o.bytes.get(i) }

// PartitionFieldCount returns the number of values in each entry's partition.
func (o *coreColumns) PartitionFieldCount() int { return len(o.partition) }

// PartitionValue returns one value of entry i's partition; nil is null.
func (o *coreColumns) PartitionValue(i, field int) []byte { return o.partition[field].get(i) }

// validate compares a manifest with its manifest list entry. A mismatch could
// turn deletes into rows, or apply them to the wrong files.
func (o *coreColumns) validate(info *Info) error {
	var reason string
	switch {
	case info.Content == Data && o.hasDeletes:
		reason = "is listed as data but holds delete files"
	case info.Content == Deletes && o.hasData:
		reason = "is listed as deletes but holds data files"
	case o.hasMissingSequenceNumber && info.SequenceNumber != 0:
		reason = "has an existing file with no sequence number"
	case min(info.AddedFiles, info.ExistingFiles) >= 0 && int64(o.len) < info.AddedFiles+info.ExistingFiles:
		reason = fmt.Sprintf("is truncated: it has %d entries, and its manifest list declares %d live files",
			o.len, info.AddedFiles+info.ExistingFiles)
	default:
		return nil
	}
	return fault.New(fault.Corrupt, "manifest %s %s", info.Path, reason)
}

// Projection is a manifest reduced to each entry's status, size and partition,
// and the statistics of some columns.
type Projection struct {
	*coreColumns
	Columns []*Column // in the order of the requested field ids
}

// Manifest is a decoded manifest.
type Manifest struct {
	Info Info
	*entries
}

// Path returns the file path of entry i.
func (m *Manifest) Path(i int) string { return m.path.get(i) }

// File returns entry i in full.
func (m *Manifest) File(i int) File {
	f := m.FileWithoutStats(i)
	f.Columns = make([]ColumnStats, 0, len(m.columns))
	for _, c := range m.columns {
		f.Columns = c.appendStats(f.Columns, i)
	}
	return f
}

// Stats returns entry i's statistics for the given ascending field ids.
func (m *Manifest) Stats(i int, fieldIDs []int) []ColumnStats {
	stats := make([]ColumnStats, 0, min(len(fieldIDs), len(m.columns)))
	for _, c := range m.columns {
		if _, isRequested := slices.BinarySearch(fieldIDs, c.fieldID); isRequested {
			stats = c.appendStats(stats, i)
		}
	}
	return stats
}

func (c *Column) appendStats(to []ColumnStats, i int) []ColumnStats {
	s := ColumnStats{FieldID: c.fieldID, SizeBytes: c.bytes.get(i)}
	s.ValueCount, s.NullCount, s.NaNCount = c.Counts(i)
	s.Lower, s.Upper = c.Bounds(i)
	if max(s.SizeBytes, s.ValueCount, s.NullCount, s.NaNCount) < 0 && s.Lower == nil && s.Upper == nil {
		return to
	}
	return append(to, s)
}

// SnapshotID returns the id of the snapshot that gave entry i its status.
func (m *Manifest) SnapshotID(i int) int64 {
	if id := m.snapshotID.get(i); id != Unknown {
		return id
	}
	return m.Info.AddedSnapshotID
}

// FileWithoutStats returns entry i without its column statistics.
func (m *Manifest) FileWithoutStats(i int) File {
	f := File{
		Status: m.Status(i), SnapshotID: m.SnapshotID(i),
		SequenceNumber: m.sequence.get(i), FileSequenceNumber: m.fileSequence.get(i),
		Content: Content(max(m.content.get(i), 0)), Path: m.path.get(i), Format: m.format.get(i),
		SpecID: m.Info.SpecID, RecordCount: m.rows.get(i), FileSizeBytes: m.bytes.get(i),
		SplitOffsets: decodeVarints[int64](m.splits.get(i)), EqualityIDs: decodeVarints[int](m.equalityIDs.get(i)),
		KeyMetadata: m.keyMetadata.get(i), ReferencedDataFile: m.referenced.get(i),
		ContentOffset: max(m.offset.get(i), 0), ContentSizeBytes: max(m.length.get(i), 0),
	}
	var inherited int64
	if f.Status == Added {
		inherited = m.Info.SequenceNumber
	}
	if f.SequenceNumber < 0 {
		f.SequenceNumber = inherited
	}
	if f.FileSequenceNumber < 0 {
		f.FileSequenceNumber = max(inherited, f.SequenceNumber)
	}
	if len(m.partition) > 0 {
		f.Partition = make([][]byte, len(m.partition))
		for field := range m.partition {
			f.Partition[field] = m.partition[field].get(i)
		}
	}
	if id := m.sortOrderID.get(i); id >= 0 {
		f.SortOrderID = new(int(id))
	}
	if id := m.firstRowID.get(i); id >= 0 {
		f.FirstRowID = new(id)
	} else if offset := m.rowOffset.get(i); offset >= 0 && m.Info.FirstRowID != nil {
		f.FirstRowID = new(*m.Info.FirstRowID + offset)
	}
	return f
}

func decodeVarints[T int | int64](data []byte) (values []T) {
	for len(data) > 0 {
		value, n := binary.Varint(data)
		values, data = append(values, T(value)), data[n:]
	}
	return values
}

// All yields every entry, Deleted ones included.
func (m *Manifest) All() iter.Seq[File] { return m.iterateFiles(true) }

// Live yields the entries that are not Deleted.
func (m *Manifest) Live() iter.Seq[File] { return m.iterateFiles(false) }

func (m *Manifest) iterateFiles(includeDeleted bool) iter.Seq[File] {
	return func(yield func(File) bool) {
		for i := range m.len {
			if (includeDeleted || m.Status(i) != Deleted) && !yield(m.File(i)) {
				return
			}
		}
	}
}
