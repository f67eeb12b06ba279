package pruning

import (
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/metadata/manifest"
)

const (
	// minDeleteBytes is the memory that a plan may use for delete files even when other plans have reserved all of
	// Config.DeleteBytes.
	minDeleteBytes = 4 << 20
	pointerBytes   = 8
)

// deleteMatcher attaches delete files to tasks within a memory limit.
//
// If one index can hold all of the plan's delete files, it is built once. Otherwise the matcher
// buffers a window of tasks, and passes over the delete manifests once for each window.
type deleteMatcher struct {
	plan *Plan
	// emit receives each task, in order, with the cursor that follows it. It returns false to stop.
	emit func(Task, Cursor) bool

	isLoaded bool
	// maxBytes is the matcher's share of Config.DeleteBytes, and isContended indicates that other plans reduced it.
	maxBytes    int64
	isContended bool
	// index is nil if the delete files do not fit in one.
	index *deleteIndex
	// equalityIDs are the columns whose statistics can rule out an equality delete, in ascending order.
	equalityIDs []int

	window      []pendingTask
	windowBytes int64
	// maxWindowTasks, unless 0, is how many tasks are expected to fit in a window with their delete files.
	maxWindowTasks int
}

// pendingTask is a task in a window.
type pendingTask struct {
	Task
	next  Cursor
	stats []manifest.ColumnStats
	// deleteBytes counts Deletes, but not the files that an earlier task of the window also references.
	deleteBytes int64
}

// load reserves memory and reads the delete manifests.
func (d *deleteMatcher) load(ctx context.Context) error {
	d.isLoaded = true
	planner := d.plan.planner
	poolBytes := planner.config.DeleteBytes
	freeBytes := poolBytes - planner.reservedDeleteBytes.Load()
	d.maxBytes, d.isContended = max(freeBytes/4*3, min(minDeleteBytes, poolBytes)), freeBytes < poolBytes
	planner.reservedDeleteBytes.Add(d.maxBytes)

	equalityIDs, indexCount := map[int]bool{}, 0
	for index, err := range d.plan.buildDeleteIndexes(ctx, d.maxBytes) {
		if err != nil {
			return err
		}
		maps.Copy(equalityIDs, index.equalityIDs)
		indexCount++
		if indexCount == 1 && index.isLast {
			planner.reservedDeleteBytes.Add(index.bytes - d.maxBytes)
			d.index, d.maxBytes = index, index.bytes
		}
	}
	d.equalityIDs = slices.Sorted(maps.Keys(equalityIDs))
	return nil
}

func (d *deleteMatcher) release() { d.plan.planner.reservedDeleteBytes.Add(-d.maxBytes) }

// add emits the task of a manifest entry immediately or, at the latest, in flush. It returns false once emit returns
// false.
func (d *deleteMatcher) add(ctx context.Context, m *manifest.Manifest, entry int, next Cursor) (bool, error) {
	task := Task{File: d.plan.getFile(m, entry)}
	if keepFile := d.plan.request.KeepFile; keepFile != nil && !keepFile(new(task.File)) {
		return true, nil
	}
	if len(d.plan.deleteManifests) == 0 {
		return d.emit(task, next), nil
	}
	if !d.isLoaded {
		if err := d.load(ctx); err != nil {
			return false, err
		}
	}
	stats := manifest.File{Columns: m.Stats(entry, d.equalityIDs)}
	if d.index != nil {
		task.Deletes = dropSuperseded(d.index.appendMatches(nil, &task.File, stats.Columns))
		return d.emit(task, next), nil
	}
	task.File.Detach()
	stats.Detach()
	d.window = append(d.window, pendingTask{Task: task, next: next, stats: stats.Columns})
	d.windowBytes += task.File.MemoryBytes()
	if d.windowBytes < d.maxBytes/4 {
		return true, nil
	}
	return d.flush(ctx)
}

// flush emits the buffered tasks. It returns false once emit returns false.
func (d *deleteMatcher) flush(ctx context.Context) (bool, error) {
	for len(d.window) > 0 {
		taskCount, err := d.matchWindow(ctx)
		if err != nil {
			return false, err
		}
		for i := range d.window[:taskCount] {
			if pending := &d.window[i]; !d.emit(pending.Task, pending.next) {
				return false, nil
			}
		}
		clear(d.window[:taskCount])
		d.window = d.window[taskCount:]
	}
	d.window, d.windowBytes = nil, 0
	return true, nil
}

// matchWindow sets the delete files of as many of the window's first tasks as fit in memory, and returns their number.
func (d *deleteMatcher) matchWindow(ctx context.Context) (int, error) {
	tasks := d.window
	if d.maxWindowTasks > 0 {
		tasks = tasks[:min(len(tasks), d.maxWindowTasks)]
	}
	var deleteBytes int64
	for index, err := range d.plan.buildDeleteIndexes(ctx, d.maxBytes/4) {
		if err != nil {
			return 0, err
		}
		counted := map[*manifest.File]bool{}
		for i := 0; i < len(tasks); i++ {
			deleteBytes += tasks[i].match(index, counted)
			// The last tasks are deferred to the next pass.
			for deleteBytes > d.maxBytes/2 {
				last := &tasks[len(tasks)-1]
				deleteBytes -= last.deleteBytes
				last.Deletes, last.deleteBytes = nil, 0
				if len(tasks) == 1 {
					d.maxWindowTasks = 1
					return 1, d.handleOverflow(ctx, last)
				}
				tasks = tasks[:len(tasks)-1]
			}
		}
	}
	for i := range tasks {
		tasks[i].Deletes = dropSuperseded(tasks[i].Deletes)
	}
	d.maxWindowTasks = max(2*len(tasks), d.maxWindowTasks)
	return len(tasks), nil
}

// match adds the delete files of one index, and returns the bytes that they add to the window.
func (t *pendingTask) match(index *deleteIndex, counted map[*manifest.File]bool) (addedBytes int64) {
	previousCount := len(t.Deletes)
	t.Deletes = index.appendMatches(t.Deletes, &t.File, t.stats)
	for _, file := range t.Deletes[previousCount:] {
		addedBytes += pointerBytes
		if !counted[file] {
			file.Detach()
			counted[file], addedBytes = true, addedBytes+file.MemoryBytes()
		}
	}
	t.deleteBytes += addedBytes
	return addedBytes
}

// handleOverflow handles a task whose delete files alone exceed the memory limit of a window.
func (d *deleteMatcher) handleOverflow(ctx context.Context, task *pendingTask) error {
	stream := d.plan.newDeleteStream(task.File, task.stats)
	if d.plan.request.StreamDeletes {
		task.streamDeletes = stream
		return nil
	}
	// They may fit without the position delete files that a deletion vector supersedes.
	remainingBytes := d.maxBytes / 2
	err := pipeline.ForEach(stream(ctx), func(file *manifest.File) bool {
		file.Detach()
		task.Deletes, remainingBytes = append(task.Deletes, file), remainingBytes-pointerBytes-file.MemoryBytes()
		return remainingBytes >= 0
	})
	if err != nil || remainingBytes >= 0 {
		return err
	}
	if d.isContended {
		return fault.New(fault.Busy, "other plans hold the memory that the delete files of %s need; try again",
			task.File.Path)
	}
	return fault.New(fault.TooLarge, "the list of delete files that apply to %s exceeds %d bytes; compact %s, "+
		"or raise --memory-limit",
		task.File.Path, d.maxBytes/2, d.plan.table.Ident)
}

// newDeleteStream returns a function that finds a data file's delete files by reading the delete manifests again.
func (p *Plan) newDeleteStream(data manifest.File, stats []manifest.ColumnStats) deleteStream {
	findMatches := func(ctx context.Context, emit func(*manifest.File) bool) error {
		indexes := p.buildDeleteIndexes(ctx, min(minDeleteBytes, p.planner.config.DeleteBytes)/4)
		return pipeline.ForEach(indexes, func(index *deleteIndex) bool {
			for _, file := range index.appendMatches(nil, &data, stats) {
				if !emit(file) {
					return false
				}
			}
			return true
		})
	}
	return func(ctx context.Context) iter.Seq2[*manifest.File, error] {
		return pipeline.Produce(func(emit func(*manifest.File) bool) error {
			hasVector := false
			if p.table.FormatVersion >= 3 {
				err := findMatches(ctx, func(file *manifest.File) bool {
					hasVector = file.IsDeletionVector()
					return !hasVector
				})
				if err != nil {
					return err
				}
			}
			return findMatches(ctx, func(file *manifest.File) bool {
				return (hasVector && isPositionDeleteFile(file)) || emit(file)
			})
		})
	}
}

// DeleteInterner makes the tasks of one plan share their delete files. Its keys are values of PlanOrdinal.
type DeleteInterner map[uint32]*manifest.File

// Intern replaces a task's delete files by equal ones of earlier tasks, and returns the bytes that the task's list
// adds.
func (interner DeleteInterner) Intern(task *Task) (addedBytes int64) {
	for i, file := range task.Deletes {
		if interner[file.PlanOrdinal] == nil {
			detached := *file
			detached.Detach()
			interner[file.PlanOrdinal], addedBytes = &detached, addedBytes+detached.MemoryBytes()
		}
		task.Deletes[i] = interner[file.PlanOrdinal]
	}
	return addedBytes + pointerBytes*int64(cap(task.Deletes))
}
