package compaction

import (
	"context"
	"iter"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/lease"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
)

// planTable plans the files of the current snapshot that may match where. Tasks have only the statistics that request
// lists.
func (c *Compactor) planTable(
	ctx context.Context, table *metadata.Table, where string, request pruning.Request,
) (_ *pruning.Plan, err error) {
	request.Stats = append([]int{}, request.Stats...)
	request.SkipMetrics = true
	if where != "" {
		if request.Filter, err = filter.Parse(where, table.CurrentSchema()); err != nil {
			return nil, err
		}
	}
	return c.Planner.Plan(ctx, table, request)
}

// planTasks yields the tasks of planTable.
func (c *Compactor) planTasks(
	ctx context.Context, table *metadata.Table, where string, request pruning.Request,
) iter.Seq2[pruning.Task, error] {
	return pipeline.Produce(func(emit func(pruning.Task) bool) error {
		plan, err := c.planTable(ctx, table, where, request)
		if err != nil {
			return err
		}
		return pipeline.ForEach(plan.Tasks(ctx), emit)
	})
}

// planDeleteFiles yields the delete files of the current snapshot.
func (c *Compactor) planDeleteFiles(ctx context.Context, table *metadata.Table) iter.Seq2[*manifest.File, error] {
	return pipeline.Produce(func(emit func(*manifest.File) bool) error {
		plan, err := c.planTable(ctx, table, "", pruning.Request{})
		if err != nil {
			return err
		}
		return pipeline.ForEach(plan.DeleteFiles(ctx), emit)
	})
}

// cannotReference reports whether a delete file that applies to a data file by the format's rules was written before
// it. A compaction's output takes the sequence number of the snapshot that was read, so that snapshot's position
// deletes apply to it.
func cannotReference(deleteFile, data *manifest.File) bool {
	return deleteFile.Content == manifest.PositionDeletes && deleteFile.SequenceNumber == data.SequenceNumber &&
		data.FileSequenceNumber > data.SequenceNumber && lease.ExtractID(data.Path) != ""
}

// visitDeletes calls visit with each delete file that can remove rows of a task.
func visitDeletes(ctx context.Context, task *pruning.Task, visit func(*manifest.File)) error {
	if !task.MayHaveDeletes() {
		return nil
	}
	return pipeline.ForEach(task.AllDeletes(ctx), func(file *manifest.File) bool {
		if !cannotReference(file, &task.File) {
			visit(file)
		}
		return true
	})
}

// countDeletes returns the number of delete files in a manifest list, and of their rows.
func countDeletes(list []manifest.Info) (fileCount, rowCount int64) {
	for _, info := range list {
		if info.Content == manifest.Deletes {
			fileCount += info.AddedFiles + info.ExistingFiles
			rowCount += info.AddedRows + info.ExistingRows
		}
	}
	return fileCount, rowCount
}

// visitDeleteUsage calls visit with each delete file of the current snapshot, until it returns false. isUsed says
// whether the file applies to a data file that keepFile accepts; a nil keepFile accepts all. It holds one bit for each
// delete file.
func (c *Compactor) visitDeleteUsage(
	ctx context.Context, table *metadata.Table, keepFile func(*manifest.File) bool,
	visit func(file *manifest.File, isUsed bool) bool,
) error {
	list, err := c.listManifests(ctx, table)
	if fileCount, _ := countDeletes(list); err != nil || fileCount == 0 {
		return err
	}
	plan, err := c.planTable(ctx, table, "", pruning.Request{KeepFile: keepFile, StreamDeletes: true})
	if err != nil {
		return err
	}
	used := roaring.New()
	for task, err := range plan.Tasks(ctx) {
		if err == nil {
			err = visitDeletes(ctx, &task, func(file *manifest.File) { used.Add(file.PlanOrdinal) })
		}
		if err != nil {
			return err
		}
	}
	return pipeline.ForEach(plan.DeleteFiles(ctx), func(file *manifest.File) bool {
		return visit(file, used.Contains(file.PlanOrdinal))
	})
}

// deleteFileBytes estimates the size of a delete file's entry in memory.
const deleteFileBytes = 700

// getMaxDeleteFiles returns how many delete files one commit applies, converts, adds or removes.
func (c *Compactor) getMaxDeleteFiles() int {
	return int(max(c.Budget.WorkBytes()/16/deleteFileBytes, 2*maxDeletesPerFile))
}
