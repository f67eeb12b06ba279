// Package manifest reads and writes Iceberg manifests and manifest lists.
//
// It reads format versions 1 to 3 by Avro field id. A manifest is decoded once
// into compact columns and cached, since it never changes. Values that come out
// of the cache share its memory: treat their slices as read-only. A file that
// cannot be decoded gives a fault.Corrupt.
package manifest

import (
	"cmp"
	"slices"
)

// Unknown is the value of a count that the writer did not record.
const Unknown = -1

// Content is the content type of a file. That of a manifest is Data or Deletes.
type Content int8

// The kinds of content, numbered as in the format.
const (
	Data            Content = 0
	PositionDeletes Content = 1 // a position delete file or a deletion vector
	EqualityDeletes Content = 2

	Deletes Content = 1 // of a manifest: any kind of delete file
)

// Status is the status of a manifest entry.
type Status int8

// The statuses, numbered as in the format.
const (
	Existing Status = 0
	Added    Status = 1
	Deleted  Status = 2
)

// File formats. Reading converts the stored name to upper case.
const (
	Parquet = "PARQUET"
	Puffin  = "PUFFIN"
)

// Field ids of the columns of a position delete file.
const (
	DeletePathID = 2147483546
	DeletePosID  = 2147483545
)

// File is one manifest entry: a data file, a delete file or a deletion vector.
// Reading resolves everything that the entry inherits from its manifest.
type File struct {
	Status             Status
	SnapshotID         int64
	SequenceNumber     int64 // the data sequence number, which decides what deletes apply
	FileSequenceNumber int64

	Content Content
	Path    string
	Format  string
	SpecID  int
	// Partition holds one value per field of the spec, as single-value bytes.
	// Nil is null, so an empty string is an empty slice that is not nil.
	Partition     [][]byte
	RecordCount   int64
	FileSizeBytes int64

	Columns      []ColumnStats // in order of field id
	SplitOffsets []int64
	SortOrderID  *int
	KeyMetadata  []byte
	FirstRowID   *int64

	EqualityIDs        []int
	ReferencedDataFile string
	ContentOffset      int64 // of a deletion vector, within its Puffin file
	ContentSizeBytes   int64

	// PlanOrdinal is not stored. A plan sets it on each delete file: the entry's index among
	// those of the plan's delete manifests, so that a bitmap can hold a set of delete files.
	PlanOrdinal uint32
}

// ColumnStats describes one column of one file. A count may be Unknown. A bound
// is single-value bytes, or nil if there is none.
type ColumnStats struct {
	FieldID      int
	SizeBytes    int64
	ValueCount   int64 // nulls and NaNs included
	NullCount    int64
	NaNCount     int64
	Lower, Upper []byte
}

// NewUnknownStats returns the statistics of a column about which nothing is known.
func NewUnknownStats(fieldID int) ColumnStats {
	return ColumnStats{FieldID: fieldID, SizeBytes: Unknown, ValueCount: Unknown, NullCount: Unknown, NaNCount: Unknown}
}

// Column returns the statistics of a column. They are all unknown if f has none for it.
func (f *File) Column(fieldID int) ColumnStats {
	i, found := slices.BinarySearchFunc(f.Columns, fieldID, func(c ColumnStats, id int) int {
		return cmp.Compare(c.FieldID, id)
	})
	if !found {
		return NewUnknownStats(fieldID)
	}
	return f.Columns[i]
}

// IsDeletionVector reports whether f is a deletion vector.
func (f *File) IsDeletionVector() bool { return f.Content == PositionDeletes && f.Format == Puffin }

// Info is one entry of a manifest list. Version 1 lists may leave the file and
// row counts Unknown.
type Info struct {
	Path              string
	Length            int64
	SpecID            int
	Content           Content // Data or Deletes
	SequenceNumber    int64
	MinSequenceNumber int64
	AddedSnapshotID   int64

	AddedFiles, ExistingFiles, DeletedFiles int64
	AddedRows, ExistingRows, DeletedRows    int64

	Partitions  []PartitionSummary // one per field of the spec, or nil
	KeyMetadata []byte
	FirstRowID  *int64
}

// MayHoldLiveFiles is false when the counts prove that every entry is Deleted.
func (i *Info) MayHoldLiveFiles() bool { return i.AddedFiles != 0 || i.ExistingFiles != 0 }

// PartitionSummary describes one partition field over a whole manifest. Absent
// bounds mean that every value is null or NaN.
type PartitionSummary struct {
	ContainsNull bool
	ContainsNaN  *bool
	Lower, Upper []byte
}
