package snapshot

import (
	"context"
	"slices"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// Rewrite replaces data files by others that hold the same live rows.
type Rewrite struct {
	// Start is the snapshot whose rows were read.
	Start *tablemeta.Snapshot
	// Removed are the data files that were read, followed by the delete files that were applied to them.
	Removed        []manifest.File
	AppliedDeletes []*manifest.File
	// Added take Start's sequence number, so that later equality deletes still apply to them.
	Added []manifest.File
	// AddedDeletes keep their own SequenceNumber, which may be manifest.Inherit.
	AddedDeletes []manifest.File
	// DanglingDeletes are delete files that apply to no data file that remains.
	DanglingDeletes []*manifest.File
}

// Rewrite fails with fault.Conflict if the table has changed since r.Start in a
// way that the rewrite would undo. Appends never do that.
func (b Builder) Rewrite(ctx context.Context, r Rewrite) (*Result, error) {
	base := b.newSnapshot(tablemeta.OpReplace)
	return b.build(ctx, tablemeta.MainBranch, base, func(d *pendingSnapshot) ([]manifest.Info, error) {
		if !d.descendsFrom(r.Start) {
			return nil, newConflictError("snapshot %d was rolled back or has expired", r.Start.ID)
		}
		inherited, err := d.readParentManifests(ctx)
		if err != nil {
			return nil, err
		}
		validator := newRewriteValidator(d.Metadata, r)
		var list []manifest.Info
		pending := append(
			d.newAddedEntries(r.Added, r.Start.SequenceNumber), d.newAddedDeleteEntries(r.AddedDeletes)...,
		)
		writePending := func() error {
			written, err := d.writeManifests(ctx, pending)
			list, pending = append(list, written...), nil
			return err
		}
		for _, info := range inherited {
			entries, err := d.filterManifest(ctx, info, validator)
			if err != nil {
				return nil, err
			}
			if entries == nil {
				list = append(list, info)
				continue
			}
			pending = append(pending, entries...)
			if len(pending) >= maxMergedEntries/2 {
				if err := writePending(); err != nil {
					return nil, err
				}
			}
		}
		for id := range validator.expectedCounts {
			return nil, newConflictError("%s is no longer in the table", id.path)
		}
		err = writePending()
		return list, err
	})
}

func newConflictError(format string, args ...any) error {
	return fault.New(fault.Conflict, "the table changed during the rewrite: "+format, args...)
}

func (d *pendingSnapshot) descendsFrom(start *tablemeta.Snapshot) bool {
	for s := range d.Metadata.Ancestors(d.parent) {
		if s.ID == start.ID {
			return true
		}
	}
	return false
}

// filterManifest validates one manifest, and returns the entries that replace it, or nil if no file is removed from
// it.
func (d *pendingSnapshot) filterManifest(
	ctx context.Context, info manifest.Info, validator *rewriteValidator,
) ([]manifest.File, error) {
	m, err := d.reader.Open(ctx, info)
	if err != nil {
		return nil, err
	}
	removedIndexes := map[int]bool{}
	for i := range m.Len() {
		if m.Status(i) == manifest.Deleted {
			continue
		}
		isRemoved, err := validator.checkEntry(m, i)
		if err != nil {
			return nil, err
		}
		if isRemoved {
			removedIndexes[i] = true
		}
	}
	if len(removedIndexes) == 0 {
		return nil, nil
	}
	var entries []manifest.File
	for i := range m.Len() {
		if m.Status(i) == manifest.Deleted {
			continue
		}
		f := m.File(i)
		f.Status = manifest.Existing
		if removedIndexes[i] {
			f.Status, f.SnapshotID = manifest.Deleted, d.snapshot.ID
			d.changes.recordFile(&d.changes.removed, &f)
		}
		entries = append(entries, f)
	}
	return entries, nil
}

// fileIdentity identifies a file. It includes the offset because one Puffin file holds many deletion vectors, and the
// sequence number because different deletes apply to a path that is removed and added again.
type fileIdentity struct {
	path                   string
	offset, sequenceNumber int64
}

func getFileID(f *manifest.File) fileIdentity {
	return fileIdentity{f.Path, f.ContentOffset, f.SequenceNumber}
}

// rewriteValidator compares the live files of the table with those that a rewrite read.
type rewriteValidator struct {
	table *tablemeta.Metadata
	start int64
	// expectedCounts counts the entries that must be live and have not been seen yet.
	expectedCounts    map[fileIdentity]int
	applied, unneeded map[fileIdentity]bool
	inputPaths        []string // of the inputs, sorted
	partitions        map[string]bool
	changesSpec       bool
}

func newRewriteValidator(table *tablemeta.Metadata, r Rewrite) *rewriteValidator {
	v := &rewriteValidator{
		table: table, start: r.Start.SequenceNumber,
		expectedCounts: map[fileIdentity]int{}, applied: map[fileIdentity]bool{}, unneeded: map[fileIdentity]bool{},
		partitions: map[string]bool{},
	}
	for i := range r.Removed {
		f := &r.Removed[i]
		v.expectedCounts[getFileID(f)]++
		v.inputPaths = append(v.inputPaths, f.Path)
		v.partitions[WidenedPartitionKey(table, f)] = true
		v.changesSpec = v.changesSpec || (len(r.Added) > 0 && r.Added[0].SpecID != f.SpecID)
	}
	slices.Sort(v.inputPaths)
	for _, f := range r.AppliedDeletes {
		v.expectedCounts[getFileID(f)], v.applied[getFileID(f)] = 1, true
	}
	for _, f := range r.DanglingDeletes {
		v.unneeded[getFileID(f)] = true
	}
	return v
}

func (v *rewriteValidator) isInput(path string) bool {
	_, found := slices.BinarySearch(v.inputPaths, path)
	return found
}

// markSeen decrements the expected count of id, and reports whether it was expected. A file that was added twice is
// expected as often as it was read.
func (v *rewriteValidator) markSeen(id fileIdentity) bool {
	return decrementCount(v.expectedCounts, id)
}

// checkEntry checks one live entry, and reports whether the rewrite removes it.
func (v *rewriteValidator) checkEntry(m *manifest.Manifest, i int) (isRemoved bool, err error) {
	if m.Info.Content == manifest.Data {
		if !v.isInput(m.Path(i)) {
			return false, nil
		}
		f := m.FileWithoutStats(i)
		return v.markSeen(getFileID(&f)), nil
	}
	f := m.File(i)
	id := getFileID(&f)
	v.markSeen(id)
	if !v.applied[id] && f.FileSequenceNumber > v.start && v.conflictsWith(&f) {
		return false, newConflictError("%s deletes rows from its input files", f.Path)
	}
	return v.unneeded[id], nil
}

// conflictsWith reports whether a delete file committed after the start snapshot may apply to the inputs or to the
// outputs, but not to both.
func (v *rewriteValidator) conflictsWith(f *manifest.File) bool {
	samePartition := v.partitions[WidenedPartitionKey(v.table, f)]
	if f.Content == manifest.EqualityDeletes {
		spec := v.table.SpecByID(f.SpecID)
		isGlobal := spec == nil || spec.IsUnpartitioned()
		if f.SequenceNumber > v.start {
			return v.changesSpec && !isGlobal
		}
		return len(v.inputPaths) > 0 && (isGlobal || samePartition)
	}
	if f.ReferencedDataFile != "" {
		return v.isInput(f.ReferencedDataFile)
	}
	bounds := f.Column(manifest.DeletePathID)
	i, _ := slices.BinarySearch(v.inputPaths, string(bounds.Lower))
	inBounds := i < len(v.inputPaths) && (bounds.Upper == nil || v.inputPaths[i] <= string(bounds.Upper))
	// Equal bounds reference exactly one data file, regardless of the partition that the writer recorded.
	hasEqualBounds := bounds.Upper != nil && string(bounds.Lower) == string(bounds.Upper)
	return inBounds && (samePartition || hasEqualBounds)
}

// WidenedPartitionKey is equal for the files of one partition of one spec, even
// if a source column's type was promoted between their writing.
func WidenedPartitionKey(table *tablemeta.Metadata, f *manifest.File) string {
	return PartitionKey(&manifest.File{SpecID: f.SpecID, Partition: WidenPartition(table, f)})
}

// WidenPartition returns a file's partition values as the current schema would store them.
func WidenPartition(table *tablemeta.Metadata, f *manifest.File) [][]byte {
	if len(f.Partition) == 0 {
		return nil
	}
	widened := slices.Clone(f.Partition)
	types := manifest.StoredPartitionTypes(table, f.SpecID)
	for i := range min(len(types), len(widened)) {
		if value, err := scalar.FromBytes(types[i], widened[i]); err == nil {
			widened[i] = scalar.ToBytes(value)
		}
	}
	return widened
}
