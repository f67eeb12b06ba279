package pruning

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning/advisor"
	"github.com/restcatalog/restcatalog/pruning/keyindex"
)

// Config holds the dependencies and settings of a Planner. Only Manifests is required.
type Config struct {
	Manifests  *manifest.Cache
	KeyIndexes *keyindex.Cache
	Registerer prometheus.Registerer
	// DeleteBytes is the memory that running plans share for delete files. The default is half of the manifest cache's
	// size.
	DeleteBytes int64
	// Advisor records the filter of each plan, with the files that it kept and skipped.
	Advisor *advisor.Recorder
}

// Planner plans scans.
type Planner struct {
	config          Config
	consideredFiles prometheus.Counter
	skippedFiles    *prometheus.CounterVec

	reservedDeleteBytes atomic.Int64
	unindexedTables     sync.Map // a set of UUIDs
}

// New returns a planner.
func New(config Config) *Planner {
	config.DeleteBytes = cmp.Or(config.DeleteBytes, max(config.Manifests.MaxBytes()/2, minDeleteBytes))
	metrics := promauto.With(config.Registerer)
	p := &Planner{
		config: config,
		consideredFiles: metrics.NewCounter(prometheus.CounterOpts{
			Name: "restcatalog_plan_files_considered_total", Help: "Data files that plans kept or skipped.",
		}),
		skippedFiles: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "restcatalog_plan_files_skipped_total", Help: "Data files that plans skipped, by rule.",
		}, []string{"rule"}),
	}
	for _, rule := range []Rule{ByManifestSummary, ByPartition, ByColumnMetrics} {
		p.skippedFiles.WithLabelValues(string(rule))
	}
	return p
}

// Request specifies a scan. The zero value lists every live file of the current snapshot.
type Request struct {
	// Snapshot is nil for the current one.
	Snapshot *tablemeta.Snapshot
	// After makes the scan incremental: it reads what appends added after this
	// snapshot, up to and including Snapshot, and applies no deletes.
	After  *int64
	Filter *filter.Expr
	// Tests run in order, on the files that Filter keeps.
	Tests []FileTest
	// Stats, unless nil, lists the field ids of the only columns whose statistics tasks include.
	Stats []int
	// NoDeletes leaves Task.Deletes empty, for callers that read no rows.
	NoDeletes bool
	// KeepFile, if set, drops the tasks for whose data file it returns false, before their delete files are looked up.
	// Counts leaves them out.
	KeepFile func(*manifest.File) bool
	// KeepDelete, if set, limits the tasks' delete files to those for which it returns true.
	KeepDelete func(*manifest.File) bool
	// StreamDeletes indicates that the caller uses Task.AllDeletes instead of Task.Deletes, which may then be empty.
	// Without it, a task whose delete files do not fit in memory is an error.
	StreamDeletes bool
	// From resumes an equal request at one of its plan's cursors.
	From Cursor
	// SkipMetrics excludes the plan from the metrics and from Config.Advisor, for plans that serve no query.
	SkipMetrics bool
}

// Cursor is a position in a plan. It is valid on every server.
type Cursor struct{ Manifest, Entry int }

// Plan is a scan whose tasks are computed lazily.
type Plan struct {
	planner *Planner
	table   *metadata.Table
	request Request
	reader  *manifest.Reader

	dataManifests   []manifest.Info
	deleteManifests []manifest.Info
	fieldIDs        []int                // of the filter
	filtersBySpec   map[int]*filter.Expr // the filter, projected

	counts Counts
	cursor Cursor
}

// Plan reads a snapshot's manifest list. Manifests are read by the plan's Tasks.
func (p *Planner) Plan(ctx context.Context, table *metadata.Table, request Request) (*Plan, error) {
	if request.Snapshot == nil {
		request.Snapshot = table.CurrentSnapshot()
	}
	if !request.Filter.IsTrue() {
		request.Tests = slices.Concat(request.Tests, p.buildKeyIndexTests(table, request.Filter))
	}
	request.Stats = slices.Clone(request.Stats)
	slices.Sort(request.Stats)
	plan := &Plan{
		planner: p, table: table, request: request,
		reader:        p.config.Manifests.Reader(table.FS, table.UUID),
		fieldIDs:      request.Filter.FieldIDs(),
		filtersBySpec: map[int]*filter.Expr{},
	}
	if err := plan.listManifests(ctx); err != nil {
		return nil, err
	}
	if from := request.From; from.Manifest < 0 || from.Entry < 0 || from.Manifest > len(plan.dataManifests) {
		return nil, fault.New(fault.NoSuchPlanTask, "the plan has no such task")
	}
	return plan, nil
}

// readAheadManifests is how many manifests are read and filtered concurrently.
const readAheadManifests = 8

// Tasks yields the tasks in manifest order, and stops after an error.
func (p *Plan) Tasks(ctx context.Context) iter.Seq2[Task, error] {
	return func(yield func(Task, error) bool) {
		p.counts = Counts{}
		defer p.recordMetrics()
		matcher := &deleteMatcher{plan: p, emit: func(task Task, next Cursor) bool {
			p.cursor = next
			p.counts.Kept.add(newFileStats(task.File.RecordCount, task.File.FileSizeBytes))
			return yield(task, nil)
		}}
		defer matcher.release()
		if err := p.emitTasks(ctx, matcher); err != nil {
			yield(Task{}, err)
		}
	}
}

func (p *Plan) emitTasks(ctx context.Context, matcher *deleteMatcher) error {
	for result, err := range pipeline.Map(ctx, p.yieldStartCursors, readAheadManifests, p.filterManifest) {
		if err != nil {
			return err
		}
		p.addCounts(result)
		for _, entry := range result.kept {
			next := Cursor{Manifest: result.from.Manifest, Entry: int(entry) + 1}
			if more, err := matcher.add(ctx, result.manifest, int(entry), next); !more {
				return err
			}
		}
	}
	_, err := matcher.flush(ctx)
	return err
}

// yieldStartCursors yields the cursor at which to start in each manifest.
func (p *Plan) yieldStartCursors(yield func(Cursor, error) bool) {
	for cursor := p.request.From; cursor.Manifest < len(p.dataManifests) && yield(cursor, nil); {
		cursor = Cursor{Manifest: cursor.Manifest + 1}
	}
}

// Total counts the files that the scan covers before any is skipped.
func (p *Plan) Total(ctx context.Context) (total FileStats, err error) {
	readProjection := func(ctx context.Context, info manifest.Info) (*manifest.Projection, error) {
		return p.reader.Project(ctx, info, nil)
	}
	for entries, err := range pipeline.Map(ctx, pipeline.FromValues(p.dataManifests...), readAheadManifests, readProjection) {
		if err != nil {
			return FileStats{}, err
		}
		for i := range entries.Len() {
			if p.includesStatus(entries.Status(i)) {
				total.add(newFileStats(entries.RecordCount(i), entries.FileSizeBytes(i)))
			}
		}
	}
	return total, nil
}

func (p *Plan) includesStatus(status manifest.Status) bool {
	return status == manifest.Added || (status == manifest.Existing && p.request.After == nil)
}

// Collect returns all the tasks, or a fault.TooLarge once they take more than maxBytes.
func (p *Plan) Collect(ctx context.Context, maxBytes int64) ([]Task, error) {
	var tasks []Task
	interner, maxDeleteBytes := DeleteInterner{}, maxBytes/4
	for task, err := range p.Tasks(ctx) {
		if err != nil {
			return nil, err
		}
		if p.request.StreamDeletes && maxDeleteBytes < 0 && len(task.Deletes) > 0 {
			task.Deletes, task.streamDeletes = nil, p.newDeleteStream(task.File, task.File.Columns)
		}
		deleteBytes := interner.Intern(&task)
		maxDeleteBytes -= deleteBytes
		maxBytes -= task.memoryBytes() + deleteBytes
		if maxBytes < 0 {
			return nil, fault.New(fault.TooLarge, "this call cannot hold more than %d files of %s in memory; "+
				"narrow its filter, or raise --memory-limit", len(tasks), p.table.Ident)
		}
		tasks = append(tasks, task)
	}
	return tasks, nil
}

// Counts returns the totals of the latest iteration over the tasks, so far.
func (p *Plan) Counts() Counts { return p.counts }

// Cursor returns the position just after the last task yielded.
func (p *Plan) Cursor() Cursor { return p.cursor }

func (p *Plan) getFile(m *manifest.Manifest, entry int) manifest.File {
	if p.request.Stats == nil {
		return m.File(entry)
	}
	file := m.FileWithoutStats(entry)
	if len(p.request.Stats) > 0 {
		file.Columns = m.Stats(entry, p.request.Stats)
	}
	return file
}

func (p *Plan) addCounts(result *filteredManifest) {
	if result.from.Entry > 0 {
		return // already counted by the page that started this manifest
	}
	p.counts.ManifestsKept += result.counts.ManifestsKept
	p.counts.ManifestsSkipped += result.counts.ManifestsSkipped
	for rule, stats := range result.counts.Skipped {
		p.counts.addSkipped(rule, stats)
	}
}

func (p *Plan) recordMetrics() {
	if p.request.SkipMetrics {
		return
	}
	p.planner.consideredFiles.Add(float64(p.counts.Kept.Files + p.counts.AllSkipped().Files))
	for rule, stats := range p.counts.Skipped {
		p.planner.skippedFiles.WithLabelValues(string(rule)).Add(float64(stats.Files))
	}
	if recorder := p.planner.config.Advisor; recorder != nil {
		recorder.ObservePlan(p.table.UUID, advisor.PlanResult{
			Filter:       p.request.Filter,
			KeptFiles:    p.counts.Kept.Files,
			SkippedFiles: p.counts.AllSkipped().Files,
			IsFirstPage:  p.request.From == Cursor{},
		})
	}
}
