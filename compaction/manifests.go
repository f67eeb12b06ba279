package compaction

import (
	"context"
	"slices"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/lease"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// The minimum number of small manifests of one content type that justifies a commit to merge them.
const (
	minManifestsOnDemand     = 2
	minManifestsInBackground = 150 // above the count at which engines merge their own
)

// rewriteManifests removes dangling delete files, merges small manifests, and repairs invalid ones.
func (r *compactionRun) rewriteManifests(ctx context.Context, table *metadata.Table) error {
	minManifests := minManifestsOnDemand
	if r.Background {
		minManifests = minManifestsInBackground
	}
	bins, err := r.newSnapshotBuilder(table, "", "").PlanManifestRewrite(ctx, minManifests)
	if err != nil {
		return err
	}
	dangling, err := r.findDanglingDeletes(ctx, table, nil)
	if err != nil {
		return err
	}
	mergeable := len(slices.Concat(bins...))
	if r.DryRun || (len(dangling) == 0 && mergeable == 0) {
		r.result.RemovedDeleteFiles += len(dangling)
		r.result.RewrittenManifests = mergeable
		return nil
	}
	fileLease, err := r.Leases.Acquire(ctx, table.UUID, 0)
	if err != nil {
		return err
	}
	defer fileLease.Release()
	for _, step := range []func(*metadata.Table, snapshot.Builder) (*snapshot.Result, error){
		func(current *metadata.Table, b snapshot.Builder) (*snapshot.Result, error) {
			dangling, err = r.findDanglingDeletes(ctx, current, nil)
			if len(dangling) == 0 {
				return nil, err
			}
			return b.Rewrite(ctx, snapshot.Rewrite{Start: current.CurrentSnapshot(), DanglingDeletes: dangling})
		},
		func(current *metadata.Table, b snapshot.Builder) (*snapshot.Result, error) {
			if bins, err = b.PlanManifestRewrite(ctx, minManifests); err != nil {
				return nil, err
			}
			r.result.RewrittenManifests = len(slices.Concat(bins...))
			return b.RewriteManifests(ctx, minManifests)
		},
	} {
		totals, err := r.commit(ctx, table, fileLease, r.Job, step)
		if err != nil {
			return err
		}
		r.result.add(totals)
	}
	return nil
}

func (c *Compactor) listManifests(ctx context.Context, table *metadata.Table) ([]manifest.Info, error) {
	return snapshot.ReadManifestList(ctx, c.Manifests.Reader(table.FS, table.UUID), table.CurrentSnapshot())
}

// findDanglingDeletes returns the delete files that apply to no data file except those that rewrite, which may be nil,
// removes, up to the per-commit limit. It excludes those newer than rewrite.Start, which may apply to the output.
func (c *Compactor) findDanglingDeletes(
	ctx context.Context, table *metadata.Table, rewrite *snapshot.Rewrite,
) ([]*manifest.File, error) {
	newest, removed, applied := table.LastSequenceNumber, map[fileKey]int{}, map[fileKey]bool{}
	if rewrite != nil {
		newest = rewrite.Start.SequenceNumber
		for i := range rewrite.Removed {
			removed[getFileKey(&rewrite.Removed[i])]++
		}
		for _, file := range rewrite.AppliedDeletes {
			applied[getFileKey(file)] = true
		}
	}
	remains := func(data *manifest.File) bool {
		key := getFileKey(data)
		if removed[key] == 0 {
			return true
		}
		removed[key]--
		return false
	}
	crossSpecDeletes, err := c.findDeletesToKeep(ctx, table, rewrite)
	if err != nil {
		return nil, err
	}
	var unneeded []*manifest.File
	err = c.visitDeleteUsage(ctx, table, remains, func(file *manifest.File, isUsed bool) bool {
		// A deletion vector must be removed with its data file, regardless of the limit.
		isWithinLimit := len(unneeded) < c.getMaxDeleteFiles() || applied[getFileKey(file)]
		isUsed = isUsed || crossSpecDeletes[getFileKey(file)]
		if !isUsed && isWithinLimit && file.FileSequenceNumber <= newest &&
			manifest.CanWrite(table.Metadata, file.SpecID) {
			file.Detach()
			unneeded = append(unneeded, file)
		}
		return true
	})
	return unneeded, err
}

// commit commits the snapshot, if any, that build returns for the table's current version. After fault.CommitUnknown
// its files may be in the table; after any other error they are not.
func (c *Compactor) commit(
	ctx context.Context, table *metadata.Table, fileLease *lease.Lease, job Job,
	build func(*metadata.Table, snapshot.Builder) (*snapshot.Result, error),
) (Totals, error) {
	var attempt *snapshot.Result
	_, err := c.Catalog.Update(ctx, table, func(current *metadata.Table) (_ []tablemeta.Update, err error) {
		attempt.Discard(ctx)
		if job.Background && c.CheckBackgroundCommit != nil {
			if err := c.CheckBackgroundCommit(ctx, current); err != nil {
				return nil, err
			}
		}
		attempt, err = build(current, c.newSnapshotBuilder(current, fileLease.ID, job.ID))
		if attempt == nil {
			return nil, err
		}
		return attempt.Updates, nil
	}, fileLease.Guard())
	if fault.Is(err, fault.CommitUnknown) {
		reloaded, loadErr := c.Catalog.LoadTableByUUID(context.WithoutCancel(ctx), table.UUID)
		if loadErr != nil || attempt == nil || reloaded.SnapshotByID(attempt.Snapshot.ID) == nil {
			return Totals{}, err
		}
	} else if err != nil || attempt == nil {
		attempt.Discard(ctx)
		return Totals{}, err
	}
	return parseTotals(attempt.Snapshot.Summary), nil
}
