package snapshot

import (
	"context"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// PlanManifestRewrite returns the sets of manifests that RewriteManifests would each replace by one.
// They are the bins of small manifests, and each other manifest that exposes
// deleted values or has UUID bounds that make an engine skip rows.
func (b Builder) PlanManifestRewrite(ctx context.Context, minManifestCount int) ([][]manifest.Info, error) {
	reader := b.Manifests.Reader(b.FS, b.Metadata.UUID)
	list, err := ReadManifestList(ctx, reader, b.Metadata.CurrentSnapshot())
	if err != nil {
		return nil, err
	}
	bins := planMergeBins(b.Metadata, list, minManifestCount)
	binned := map[string]bool{}
	for _, info := range slices.Concat(bins...) {
		binned[info.Path] = true
	}
	hasUUIDs := len(manifest.UUIDFieldIDs(b.Metadata.CurrentSchema())) > 0
	live := &livePartitions{table: b.Metadata, reader: reader, unread: list, keys: map[string]bool{}}
	for _, info := range list {
		mayNeedRepair := hasUUIDs || info.DeletedFiles != 0
		if binned[info.Path] || !mayNeedRepair || info.KeyMetadata != nil ||
			!manifest.CanWrite(b.Metadata, info.SpecID) {
			continue
		}
		opened, err := reader.Open(ctx, info)
		if err != nil {
			return nil, err
		}
		exposesValues, err := exposesDeletedValues(ctx, opened, live)
		if err != nil {
			return nil, err
		}
		if exposesValues || opened.HasInvertedUUIDBounds() || info.HasInvertedUUIDSummary(b.Metadata) {
			bins = append(bins, []manifest.Info{info})
		}
	}
	return bins, nil
}

// exposesDeletedValues reports whether a Deleted entry has a column bound, or a partition
// that holds column values and that has no live file left.
func exposesDeletedValues(ctx context.Context, m *manifest.Manifest, live *livePartitions) (bool, error) {
	checkPartitions := storesColumnValues(live.table.SpecByID(m.Info.SpecID))
	for i := range m.Len() {
		if m.Status(i) != manifest.Deleted {
			continue
		}
		entry := m.File(i)
		if slices.ContainsFunc(entry.Columns, manifest.ColumnStats.HasValueBounds) {
			return true, nil
		}
		if !checkPartitions {
			continue
		}
		if isLive, err := live.containsPartition(ctx, &entry); err != nil || !isLive {
			return true, err
		}
	}
	return false, nil
}

// livePartitions is the set of partitions that have a live file. It reads manifests only as far as a look-up needs.
type livePartitions struct {
	table  *tablemeta.Metadata
	reader *manifest.Reader
	unread []manifest.Info
	keys   map[string]bool
}

func (p *livePartitions) containsPartition(ctx context.Context, entry *manifest.File) (bool, error) {
	key := WidenedPartitionKey(p.table, entry)
	for ; !p.keys[key] && len(p.unread) > 0; p.unread = p.unread[1:] {
		opened, err := p.reader.Open(ctx, p.unread[0])
		if err != nil {
			return false, err
		}
		for i := range opened.Len() {
			if opened.Status(i) != manifest.Deleted {
				p.keys[WidenedPartitionKey(p.table, new(opened.FileWithoutStats(i)))] = true
			}
		}
	}
	return p.keys[key], nil
}

// storesColumnValues reports whether the spec's partition values can equal the values of a column.
func storesColumnValues(spec *iceberg.PartitionSpec) bool {
	for _, field := range spec.Fields() {
		switch field.Transform.(type) {
		case iceberg.IdentityTransform, iceberg.TruncateTransform, iceberg.DayTransform:
			return true
		}
	}
	return false
}
