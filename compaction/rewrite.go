package compaction

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/restcatalog/restcatalog/compaction/picker"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/lease"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/sortorder"
	"github.com/restcatalog/restcatalog/writer/datafile"
)

// Part is the groups that one commit rewrites. It is stored as JSON in job arguments.
type Part struct {
	TableUUID string
	Job
	Groups []Group
	Bytes  int64
}

// Group lists the files of one partition that are rewritten together.
type Group struct {
	// Each element of Runs is a sequence of files whose concatenated rows are expected to be sorted.
	Runs          [][]string
	UnsortedFiles []string `json:"Loose"` // the key in stored job arguments
	Reason        picker.Reason
}

// Outcome is the result of a Part. It is stored as JSON in job results.
type Outcome struct {
	Totals
	// Conflict describes the concurrent change that prevented the commit, if any.
	Conflict string `json:"conflict,omitempty"`
	// Unimproved lists the files that were kept because rewriting did not improve them.
	Unimproved []string  `json:"futile,omitempty"`
	Failed     []Failure `json:"failed,omitempty"`
}

// Failure is a file that could not be read, whose group was therefore not rewritten.
type Failure struct {
	Skipped
	Kind fault.Kind `json:"kind"`
}

// getWorkerCount returns the number of cores that a compaction uses.
func (j Job) getWorkerCount() int {
	if j.Background {
		return max(runtime.GOMAXPROCS(0)/2, 1)
	}
	return runtime.GOMAXPROCS(0)
}

// RewritePart rewrites a part's files in the table's current version, and commits them.
func (c *Compactor) RewritePart(ctx context.Context, part Part) (Outcome, error) {
	return c.rewritePart(ctx, part, jobs.Progress{Total: part.Bytes, Unit: "bytes", Message: "rewriting"})
}

// rewriter is one Part in progress.
type rewriter struct {
	*Compactor
	table *metadata.Table
	order *sortorder.Order
	lease *lease.Lease
	// listBytes is each concurrent group's share of the memory for the part's file list.
	listBytes int64

	mu       sync.Mutex
	progress jobs.Progress
	change   snapshot.Rewrite
	written  []datafile.WrittenFile
	outcome  Outcome
}

func (c *Compactor) rewritePart(ctx context.Context, part Part, progress jobs.Progress) (Outcome, error) {
	table, err := c.Catalog.LoadTableByUUID(ctx, part.TableUUID)
	if err != nil {
		return Outcome{}, err
	}
	var pinnedID int64
	if head := table.CurrentSnapshot(); head != nil {
		pinnedID = head.ID
	}
	fileLease, err := c.Leases.Acquire(ctx, table.UUID, pinnedID)
	if err != nil {
		return Outcome{}, err
	}
	defer fileLease.Release()
	// An expiry that started before the lease may remove that snapshot, but not the current one, so reload.
	if table, err = c.Catalog.LoadTableByUUID(ctx, part.TableUUID); err != nil {
		return Outcome{}, err
	}
	order, unsupportedErr := getRewriteOrder(table)
	start := table.CurrentSnapshot()
	if unsupportedErr != nil || start == nil {
		return Outcome{Conflict: "the table was emptied or altered after its files were picked"}, nil
	}
	w := &rewriter{
		Compactor: c, table: table, order: order, lease: fileLease, progress: progress,
		change: snapshot.Rewrite{Start: start},
	}
	err = w.rewriteGroups(ctx, part)
	if err == nil && len(w.change.Removed) > 0 {
		err = w.commitRewrite(ctx, part.Job)
	}
	if err != nil && !fault.Is(err, fault.CommitUnknown) {
		w.discard(ctx, w.written)
	}
	if fault.Is(err, fault.Conflict) && ctx.Err() == nil {
		c.conflicts.Inc()
		w.outcome.Conflict, err = err.Error(), nil
	}
	return w.outcome, err
}

// smallGroupBytes is the size below which more cores do not speed up a rewrite.
const smallGroupBytes = 4 << 20

func (w *rewriter) rewriteGroups(ctx context.Context, part Part) error {
	live := map[string][]pruning.Task{}
	for _, picked := range part.Groups {
		for _, path := range append(slices.Concat(picked.Runs...), picked.UnsortedFiles...) {
			live[path] = nil
		}
	}
	isPicked := func(data *manifest.File) bool {
		_, picked := live[data.Path]
		return picked
	}
	interner, deleteBytes := pruning.DeleteInterner{}, int64(0)
	for task, err := range w.planTasks(ctx, w.table, "", pruning.Request{KeepFile: isPicked}) {
		if err != nil {
			return err
		}
		task.File.Detach()
		task.Deletes = slices.DeleteFunc(task.Deletes, func(file *manifest.File) bool {
			return cannotReference(file, &task.File)
		})
		deleteBytes += interner.Intern(&task)
		live[task.File.Path] = append(live[task.File.Path], task)
	}
	groupConcurrency, workersPerGroup := 1, part.getWorkerCount()
	if len(part.Groups) >= workersPerGroup && part.Bytes/int64(len(part.Groups)) < smallGroupBytes {
		groupConcurrency, workersPerGroup = workersPerGroup, 1
	}
	w.listBytes = (int64(len(live))*inventoryFileBytes + deleteBytes) / int64(groupConcurrency)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(groupConcurrency)
	for _, picked := range part.Groups {
		in, isComplete := takeInputs(picked, live)
		if !isComplete {
			w.outcome.Conflict = "a file was removed from the table after it was picked"
			continue
		}
		group.Go(func() (err error) {
			defer fault.Recover(&err, fault.Internal, "rewrite "+w.table.Ident.String())
			if err := ctx.Err(); err != nil {
				return err
			}
			return w.rewriteGroup(ctx, in, picked.Reason, part.Job, workersPerGroup)
		})
	}
	return group.Wait()
}

// groupInputs are the tasks of a Group.
type groupInputs struct {
	runs     [][]pruning.Task
	unsorted []pruning.Task
}

func (in groupInputs) listTasks() []pruning.Task {
	return append(slices.Concat(in.runs...), in.unsorted...)
}

// takeInputs removes one task from live for each of the group's paths, and reports whether all were present. A table
// may list a file twice.
func takeInputs(group Group, live map[string][]pruning.Task) (in groupInputs, isComplete bool) {
	isComplete = true
	take := func(paths []string) (tasks []pruning.Task) {
		for _, path := range paths {
			isComplete = isComplete && len(live[path]) > 0
			if isComplete {
				tasks, live[path] = append(tasks, live[path][0]), live[path][1:]
			}
		}
		return tasks
	}
	for _, run := range group.Runs {
		in.runs = append(in.runs, take(run))
	}
	in.unsorted = take(group.UnsortedFiles)
	return in, isComplete
}

func (w *rewriter) rewriteGroup(ctx context.Context, in groupInputs, reason picker.Reason, job Job, workers int) error {
	tasks := in.listTasks()
	written, err := w.copyRows(ctx, in, job, workers)
	w.mu.Lock()
	defer w.mu.Unlock()
	if readErr, ok := errors.AsType[*readError](err); ok && isPermanentFileError(err) {
		w.outcome.Failed = append(w.outcome.Failed, Failure{Skipped{readErr.path, readErr.Error()}, fault.KindOf(err)})
		return nil
	} else if err != nil {
		return err
	}
	hasNotMerged := reason == picker.Small && len(written) >= len(tasks)
	hasNotSplit := reason == picker.Large && len(tasks) == 1 && len(written) == 1
	if hasNotMerged || hasNotSplit {
		w.discard(ctx, written)
		for _, task := range tasks {
			w.outcome.Unimproved = append(w.outcome.Unimproved, task.File.Path)
		}
		return nil
	}
	w.written = append(w.written, written...)
	for _, task := range tasks {
		w.change.Removed = append(w.change.Removed, task.File)
		w.change.AppliedDeletes = append(w.change.AppliedDeletes, task.Deletes...)
	}
	return nil
}

func (w *rewriter) commitRewrite(ctx context.Context, job Job) error {
	var keyRanges []fileKeyRange
	for _, file := range w.written {
		w.change.Added = append(w.change.Added, file.File)
		keyRanges = append(keyRanges, fileKeyRange{
			file.Path, keysVerifiedSorted, picker.Range{First: file.FirstKey, Last: file.LastKey, Known: true},
		})
	}
	totals, err := w.commit(ctx, w.table, w.lease, job,
		func(current *metadata.Table, b snapshot.Builder) (_ *snapshot.Result, err error) {
			if current.FormatVersion != w.table.FormatVersion || current.SpecByID(w.table.DefaultSpecID) == nil {
				return nil, fault.New(fault.Conflict, "the table's format or partitioning changed during the rewrite")
			}
			if current.Properties[tablemeta.PropNameMapping] != w.table.Properties[tablemeta.PropNameMapping] {
				return nil, fault.New(fault.Conflict, "the table's name mapping changed during the rewrite")
			}
			if err := w.checkPin(ctx, current, job, w.change.Removed); err != nil {
				return nil, err
			}
			if w.change.DanglingDeletes, err = w.findDanglingDeletes(ctx, current, &w.change); err != nil {
				return nil, err
			}
			change, err := b.ReconcileConversions(ctx, w.change)
			if err != nil {
				return nil, err
			}
			return b.Rewrite(ctx, change)
		})
	if err != nil {
		return err
	}
	w.recheckPin(ctx, w.table.UUID, job)
	w.outcome.Totals = totals
	w.filesRewritten.Add(float64(totals.RewrittenFiles))
	w.bytesRewritten.Add(float64(totals.RewrittenBytes))
	w.bytesWritten.Add(float64(totals.AddedBytes))
	if w.order.IsSorted() {
		w.updateCache(ctx, buildCacheUpserts(w.table.UUID, w.order.Fingerprint(), keyRanges))
	}
	return nil
}

// discard deletes outputs that will never be committed. Orphan cleanup deletes any that remain.
func (w *rewriter) discard(ctx context.Context, written []datafile.WrittenFile) {
	_ = datafile.Discard(ctx, w.table.FS, written)
}
