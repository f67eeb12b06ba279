package compaction

import (
	"context"
	"time"

	"github.com/restcatalog/restcatalog/compaction/picker"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
)

// Layout describes the files of a table's current snapshot.
type Layout struct {
	// Rows excludes DeletedRows, which position deletes and deletion vectors remove. The effect of equality deletes is
	// unknown without a scan.
	Rows        int64 `json:"rows"`
	DeletedRows int64 `json:"deleted-rows"`
	Files       int   `json:"files"`
	Bytes       int64 `json:"bytes"`
	Depth       int   `json:"depth"`
	Partitions  int   `json:"partitions"`
	// SmallFiles are under three quarters of the target size and share their partition with another such file.
	SmallFiles    int `json:"small-files"`
	UnsortedFiles int `json:"unsorted-files"`
	SkippedFiles  int `json:"skipped-files"`
	DeleteFiles   int `json:"delete-files"`
	Manifests     int `json:"manifests"`

	// Due is true if background compaction has work now, and DueWhenIdle if it will after IdleThreshold without writes.
	Due         bool `json:"-"`
	DueWhenIdle bool `json:"-"`
}

// footerReadTimeout limits the time that Describe spends on uncached footers. Later calls read the rest; until then,
// column bounds may overstate the depth.
const footerReadTimeout = 3 * time.Second

// Describe measures a table. It reads no rows.
func (c *Compactor) Describe(ctx context.Context, table *metadata.Table) (Layout, error) {
	list, err := c.listManifests(ctx, table)
	if err != nil {
		return Layout{}, err
	}
	layout, err := c.measureLayout(ctx, table, "")
	if err != nil {
		return Layout{}, err
	}
	for i := range list {
		if list[i].MayHoldLiveFiles() {
			layout.Manifests++
		}
	}
	deleteFileCount, _ := countDeletes(list)
	layout.DeleteFiles = int(deleteFileCount)
	err = c.visitDeleteUsage(ctx, table, nil, func(file *manifest.File, isUsed bool) bool {
		if isUsed && file.Content == manifest.PositionDeletes {
			layout.DeletedRows += file.RecordCount
		}
		return true
	})
	if err != nil {
		return Layout{}, err
	}
	layout.DeletedRows = min(layout.DeletedRows, layout.Rows)
	layout.Rows -= layout.DeletedRows
	layout.Due = layout.Due || snapshot.CountMergeableManifests(table.Metadata, list, minManifestsInBackground) > 0
	layout.DueWhenIdle = layout.DueWhenIdle || layout.Due
	return layout, nil
}

// measureLayout describes the data files that may match where. Its Rows includes deleted rows.
func (c *Compactor) measureLayout(ctx context.Context, table *metadata.Table, where string) (Layout, error) {
	sections, err := c.splitIntoSections(ctx, table, where)
	if err != nil {
		return Layout{}, err
	}
	totals := layoutAccumulator{remainingTimeout: footerReadTimeout}
	for _, section := range sections {
		totals.depth, totals.smallFiles = 0, map[string]int{}
		for w := range section.windows() {
			if err := c.measureWindow(ctx, table, where, w, &totals); err != nil {
				return Layout{}, err
			}
		}
		totals.Depth = max(totals.Depth, totals.depth)
		totals.Partitions += len(totals.smallFiles)
		for _, small := range totals.smallFiles {
			if small > 1 {
				totals.SmallFiles += small
			}
		}
	}
	return totals.Layout, nil
}

// layoutAccumulator sums the inventories of a table's windows.
type layoutAccumulator struct {
	Layout
	// remainingTimeout is the unused part of footerReadTimeout.
	remainingTimeout time.Duration
	// The following fields are per section, whose windows may share partitions.
	depth      int
	smallFiles map[string]int
}

func (c *Compactor) measureWindow(
	ctx context.Context, table *metadata.Table, where string, w window, totals *layoutAccumulator,
) error {
	inventory, err := c.buildInventory(ctx, table, where, w, 0)
	if err != nil {
		return err
	}
	defer inventory.release()
	if inventory.isTruncated {
		return fault.New(fault.TooLarge, "%s lists the same files too many times to measure; raise --memory-limit",
			table.Ident)
	}
	deadline := time.Now().Add(totals.remainingTimeout)
	if err := c.readFooters(ctx, inventory, &deadline); err != nil {
		return err
	}
	totals.remainingTimeout = time.Until(deadline)
	totals.add(inventory)
	return nil
}

func (a *layoutAccumulator) add(inventory *fileInventory) {
	a.Files += len(inventory.files)
	a.Bytes += picker.SumBytes(inventory.files)
	a.SkippedFiles += len(inventory.skipReasons)
	// In the worst case, all stripes of a partition reach their maximum depth at the same key.
	a.depth += inventory.computeDepth()
	if !inventory.policy.Ordered {
		a.depth = min(a.depth, 1)
	}
	for _, f := range inventory.files {
		small := a.smallFiles[f.Partition]
		if inventory.policy.IsSmall(f) {
			small++
		}
		a.smallFiles[f.Partition] = small
		if inventory.policy.Ordered && !f.Sorted {
			a.UnsortedFiles++
		}
		a.Rows += f.Rows
	}
	candidates, idlePolicy := inventory.listCandidates(), inventory.policy
	idlePolicy.Idle = true
	a.Due = a.Due || len(picker.PickBackground(candidates, inventory.policy)) > 0
	a.DueWhenIdle = a.DueWhenIdle || a.Due ||
		(!inventory.policy.Idle && len(picker.PickBackground(candidates, idlePolicy)) > 0)
}
