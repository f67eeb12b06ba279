package pruning

import (
	"context"
	"iter"
	"slices"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// deleteIndex finds the delete files that apply to a data file, among some or all of a plan's.
type deleteIndex struct {
	plan *Plan
	// manifests are searched for the delete files that reference a single data file.
	manifests []deleteManifest
	// The remaining delete files:
	byPartition map[string][]*multiFileDelete
	global      []*multiFileDelete // equality deletes under an unpartitioned spec

	equalityIDs map[int]bool
	bytes       int64
	// isLast is set on the last index of a plan.
	isLast bool
}

// deleteManifest is a decoded delete manifest, with the ordinal of its first entry.
type deleteManifest struct {
	*manifest.Manifest
	firstOrdinal uint32
}

// multiFileDelete is a delete file that may apply to many data files.
type multiFileDelete struct {
	*manifest.File
	// keys passes at least the rows that an equality delete removes.
	keys *filter.Expr
}

// keyFilterBytes estimates the size of a broadDelete's filter for each equality column.
const keyFilterBytes = 1 << 10

// getFile returns an entry with only the statistics that bound the rows that it can delete.
func (m deleteManifest) getFile(entry int) *manifest.File {
	file := m.FileWithoutStats(entry)
	fieldIDs := []int{manifest.DeletePathID}
	if file.Content == manifest.EqualityDeletes {
		fieldIDs = slices.Sorted(slices.Values(file.EqualityIDs))
	}
	file.Columns, file.PlanOrdinal = m.Stats(entry, fieldIDs), m.firstOrdinal+uint32(entry)
	return &file
}

// openDeleteManifests yields the plan's delete manifests in order.
func (p *Plan) openDeleteManifests(ctx context.Context) iter.Seq2[deleteManifest, error] {
	// The manifests that are read ahead hold about this many entries in all.
	const lookaheadEntries = 20_000
	maxEntries := int64(1)
	for _, info := range p.deleteManifests {
		maxEntries = max(maxEntries, info.AddedFiles+info.ExistingFiles)
	}
	width := int(min(max(lookaheadEntries/maxEntries, 1), readAheadManifests))
	return pipeline.Produce(func(emit func(deleteManifest) bool) error {
		var ordinal uint32
		opened := pipeline.Map(ctx, pipeline.FromValues(p.deleteManifests...), width, p.reader.Open)
		return pipeline.ForEach(opened, func(m *manifest.Manifest) bool {
			next := deleteManifest{m, ordinal}
			ordinal += uint32(m.Len())
			return emit(next)
		})
	})
}

// DeleteFiles yields every live delete file of the plan's delete manifests, whether or not it applies to a task.
func (p *Plan) DeleteFiles(ctx context.Context) iter.Seq2[*manifest.File, error] {
	return pipeline.Produce(func(emit func(*manifest.File) bool) error {
		return pipeline.ForEach(p.openDeleteManifests(ctx), func(m deleteManifest) bool {
			for entry := range m.Len() {
				if m.Status(entry) != manifest.Deleted && !emit(m.getFile(entry)) {
					return false
				}
			}
			return true
		})
	})
}

func (p *Plan) keepsDelete(file *manifest.File) bool {
	return p.request.KeepDelete == nil || p.request.KeepDelete(file)
}

// buildDeleteIndexes yields indexes that together hold the plan's delete files. Each takes at most maxBytes,
// unless one manifest is larger.
func (p *Plan) buildDeleteIndexes(ctx context.Context, maxBytes int64) iter.Seq2[*deleteIndex, error] {
	newIndex := func() *deleteIndex {
		return &deleteIndex{plan: p, byPartition: map[string][]*multiFileDelete{}, equalityIDs: map[int]bool{}}
	}
	return pipeline.Produce(func(emit func(*deleteIndex) bool) error {
		index := newIndex()
		// allocate starts a new index if bytes would make the current one exceed maxBytes.
		allocate := func(bytes int64) bool {
			if index.bytes > 0 && index.bytes+bytes > maxBytes {
				if !emit(index) {
					return false
				}
				index = newIndex()
			}
			index.bytes += bytes
			return true
		}
		for m, err := range p.openDeleteManifests(ctx) {
			if err != nil {
				return err
			}
			if len(m.PartitionScopedDeletes()) < m.Len() {
				if !allocate(m.MemoryBytes()) {
					return nil
				}
				index.manifests = append(index.manifests, m)
			}
			for _, entry := range m.PartitionScopedDeletes() {
				file := m.getFile(int(entry))
				if file.IsDeletionVector() { // its positions would be applied to every file of the partition
					return fault.New(fault.Corrupt, "the deletion vector in %s references no data file", file.Path)
				}
				if !p.keepsDelete(file) {
					continue
				}
				if !allocate(file.MemoryBytes() + keyFilterBytes*int64(len(file.EqualityIDs))) {
					return nil
				}
				index.addMultiFileDelete(file)
			}
		}
		index.isLast = true
		emit(index)
		return nil
	})
}

func (d *deleteIndex) addMultiFileDelete(file *manifest.File) {
	file.Detach()
	table, candidate := d.plan.table.Metadata, &multiFileDelete{File: file}
	if file.Content == manifest.EqualityDeletes {
		candidate.keys = BuildKeyFilter(table, file)
		for _, id := range file.EqualityIDs {
			d.equalityIDs[id] = true
		}
		if table.SpecByID(file.SpecID).IsUnpartitioned() {
			d.global = append(d.global, candidate)
			return
		}
	}
	key := snapshot.WidenedPartitionKey(table, file)
	d.byPartition[key] = append(d.byPartition[key], candidate)
}

// appendMatches appends the delete files that apply to a data file with the given statistics. By the format's
// rules, a position delete applies to data of its own sequence number or earlier, and an equality delete only
// to earlier data. The caller drops the position delete files that a deletion vector supersedes.
func (d *deleteIndex) appendMatches(
	found []*manifest.File, data *manifest.File, stats []manifest.ColumnStats,
) []*manifest.File {
	target := manifest.NewDataFileKey(data.Path)
	for _, m := range d.manifests {
		for entry := range m.FindFileScopedDeletes(target) {
			if file := m.getFile(entry); file.SequenceNumber >= data.SequenceNumber && d.plan.keepsDelete(file) {
				found = append(found, file)
			}
		}
	}
	if len(d.global) == 0 && len(d.byPartition) == 0 {
		return found
	}
	getStats := GetFilterStats(&manifest.File{RecordCount: data.RecordCount, Columns: stats})
	partition := snapshot.WidenedPartitionKey(d.plan.table.Metadata, data)
	for _, candidates := range [][]*multiFileDelete{d.byPartition[partition], d.global} {
		for _, candidate := range candidates {
			if candidate.appliesTo(data, getStats) {
				found = append(found, candidate.File)
			}
		}
	}
	return found
}

func (b *multiFileDelete) appliesTo(data *manifest.File, getStats func(fieldID int) filter.Stats) bool {
	if b.Content == manifest.EqualityDeletes {
		return b.SequenceNumber > data.SequenceNumber && b.keys.MayMatch(getStats)
	}
	paths := b.Column(manifest.DeletePathID)
	bounded := paths.Lower != nil && paths.Upper != nil && string(paths.Lower) < string(paths.Upper)
	inBounds := !bounded || (string(paths.Lower) <= data.Path && data.Path <= string(paths.Upper))
	return b.SequenceNumber >= data.SequenceNumber && inBounds
}

func isPositionDeleteFile(file *manifest.File) bool {
	return file.Content == manifest.PositionDeletes && !file.IsDeletionVector()
}

// dropSuperseded removes the position delete files from a data file's deletes if those include a deletion vector.
func dropSuperseded(deletes []*manifest.File) []*manifest.File {
	if slices.ContainsFunc(deletes, (*manifest.File).IsDeletionVector) {
		return slices.DeleteFunc(deletes, isPositionDeleteFile)
	}
	return deletes
}

// BuildKeyFilter converts an equality delete file's bounds to a filter that passes at least the rows that it deletes.
// Bounds exclude null and NaN keys, so a column that may contain either is omitted.
func BuildKeyFilter(table *tablemeta.Metadata, file *manifest.File) *filter.Expr {
	var ranges []*filter.Expr
	for _, id := range file.EqualityIDs {
		field, found := table.FieldByID(id)
		stats := GetFilterStats(file)(id)
		if !found || stats.Lower == nil || stats.Upper == nil {
			continue
		}
		term := filter.Term{FieldID: id, Name: field.Name, Type: field.Type}
		if filter.RangeCovers(term, stats) {
			lower, _ := scalar.FromBytes(field.Type, stats.Lower)
			upper, _ := scalar.FromBytes(field.Type, stats.Upper)
			if lower != nil && upper != nil {
				ranges = append(ranges, filter.Compare(filter.GtEq, term, lower),
					filter.Compare(filter.LtEq, term, upper))
			}
		}
	}
	return filter.AllOf(ranges...)
}
