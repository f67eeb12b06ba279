package pruning

import (
	"context"
	"slices"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// listManifests finds the manifests that the scan covers, and projects the
// filter through each of their specs.
func (p *Plan) listManifests(ctx context.Context) error {
	var list []manifest.Info
	var err error
	if p.request.After != nil {
		list, err = p.listAppendedManifests(ctx)
	} else {
		list, err = snapshot.ReadManifestList(ctx, p.reader, p.request.Snapshot)
	}
	if err != nil {
		return err
	}
	p.dataManifests = make([]manifest.Info, 0, len(list))
	for _, info := range list {
		if !info.MayHoldLiveFiles() {
			continue
		}
		if _, done := p.filtersBySpec[info.SpecID]; !done {
			spec := p.table.SpecByID(info.SpecID)
			if spec == nil {
				return fault.New(fault.Corrupt, "manifest %s uses partition spec %d, which the table does not have",
					info.Path, info.SpecID)
			}
			p.filtersBySpec[info.SpecID] = p.request.Filter.Project(spec)
		}
		if info.Content == manifest.Data {
			p.dataManifests = append(p.dataManifests, info)
		} else if !p.request.NoDeletes && p.summaryMayMatch(&info) {
			p.deleteManifests = append(p.deleteManifests, info)
		}
	}
	return nil
}

// listAppendedManifests returns the manifests that the appends of an incremental
// scan wrote, oldest first.
func (p *Plan) listAppendedManifests(ctx context.Context) ([]manifest.Info, error) {
	appends, err := listAppendsAfter(p.table.Metadata, *p.request.After, p.request.Snapshot)
	if err != nil {
		return nil, err
	}
	var added []manifest.Info
	list := func(ctx context.Context, s *tablemeta.Snapshot) ([]manifest.Info, error) {
		all, err := snapshot.ReadManifestList(ctx, p.reader, s)
		return slices.DeleteFunc(slices.Clone(all), func(info manifest.Info) bool {
			return info.Content != manifest.Data || info.AddedSnapshotID != s.ID
		}), err
	}
	for own, err := range pipeline.Map(ctx, pipeline.FromValues(appends...), readAheadManifests, list) {
		if err != nil {
			return nil, err
		}
		added = append(added, own...)
	}
	return added, nil
}

func listAppendsAfter(table *tablemeta.Metadata, start int64, end *tablemeta.Snapshot) ([]*tablemeta.Snapshot, error) {
	var appends []*tablemeta.Snapshot
	for s := range table.Ancestors(end) {
		if s.ID == start {
			return nil, nil
		}
		if s.Operation() == tablemeta.OpAppend {
			appends = append(appends, s)
		}
		if s.ParentID != nil && *s.ParentID == start {
			slices.Reverse(appends)
			return appends, nil
		}
	}
	return nil, fault.New(fault.Invalid, "start snapshot %d is not an ancestor of the end snapshot, "+
		"or snapshots between them have expired", start)
}

func (p *Plan) summaryMayMatch(info *manifest.Info) bool {
	where := p.filtersBySpec[info.SpecID]
	if where.IsTrue() {
		return true
	}
	hasSummaries := len(info.Partitions) == p.table.SpecByID(info.SpecID).NumFields()
	return where.MayMatch(func(position int) filter.Stats {
		if !hasSummaries {
			return filter.NoStats
		}
		return convertSummaryToStats(info.Partitions[position])
	})
}

// convertSummaryToStats converts a partition summary to counts, in which 1 represents any number of nulls or NaNs.
func convertSummaryToStats(summary manifest.PartitionSummary) filter.Stats {
	stats := filter.Stats{Values: -1, NaNs: -1, Lower: summary.Lower, Upper: summary.Upper}
	if summary.ContainsNull {
		stats.Nulls = 1
	}
	if summary.ContainsNaN != nil {
		stats.NaNs = 0
		if *summary.ContainsNaN {
			stats.NaNs = 1
		}
	}
	if summary.Lower == nil && summary.Upper == nil && (stats.Nulls > 0 || stats.NaNs > 0) {
		if stats.NaNs < 0 {
			stats.NaNs = 1
		}
		stats.Values = stats.Nulls + stats.NaNs
	}
	return stats
}
