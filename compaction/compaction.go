// Package compaction rewrites a table's files so that they are few, sorted and
// free of deleted rows, and reports a table's file layout.
//
// A compaction never changes a query's result. It commits in parts, each of which verifies that it wrote as many rows
// as it read, and that it reverts no concurrent commit. Any part may be retried, or run on another server, at any time.
// Package picker selects the files, package retention deletes the replaced ones, and package maintenance schedules
// both.
package compaction

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/restcatalog/restcatalog/compaction/picker"
	"github.com/restcatalog/restcatalog/compaction/spark"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/sizedlru"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/lease"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/scan"
)

// Config holds the dependencies of a Compactor.
type Config struct {
	DB        *db.DB
	Catalog   *metadata.Catalog
	Manifests *manifest.Cache
	Leases    *lease.Manager
	Planner   *pruning.Planner
	Scanner   *scan.Scanner
	Budget    *memory.Budget
	SpillDir  string
	// Spark is the cluster that compacts the tables whose compaction engine is spark.
	Spark spark.Cluster
	// CheckBackgroundCommit, if set, is called before each commit attempt of a background job. An error aborts the
	// commit, so that a pause also stops the jobs that are already running.
	CheckBackgroundCommit func(ctx context.Context, current *metadata.Table) error
	// Registerer may be nil.
	Registerer prometheus.Registerer
}

// Compactor is safe for concurrent use.
type Compactor struct {
	Config
	bytesRewritten, bytesWritten, filesRewritten, conflicts prometheus.Counter

	deletePaths *sizedlru.Cache[[]string]
}

// New returns a compactor.
func New(config Config) *Compactor {
	counter := func(name, help string) prometheus.Counter {
		return promauto.With(config.Registerer).NewCounter(prometheus.CounterOpts{
			Name: "restcatalog_compaction_" + name, Help: help,
		})
	}
	return &Compactor{
		Config:         config,
		deletePaths:    newDeletePathsCache(),
		bytesRewritten: counter("rewritten_bytes_total", "Bytes of data files that compaction replaced."),
		bytesWritten:   counter("written_bytes_total", "Bytes of data files that compaction committed."),
		filesRewritten: counter("rewritten_files_total", "Data files that compaction replaced."),
		conflicts:      counter("conflicts_total", "Rewrites abandoned because the table changed under them."),
	}
}

// Job identifies the job that runs a compaction.
type Job struct {
	// ID is recorded in each snapshot summary, so that a retried job can find its earlier commits.
	ID string
	// Background selects only merges with low write amplification, and uses half of the cores.
	Background bool
}

// Options adjust one compaction.
type Options struct {
	// Where, if set, limits the compaction to the files that may match it.
	Where  string
	DryRun bool
	Job
	// RunParts, if set, distributes the parts of a large compaction. It must call RewritePart for each.
	RunParts func(context.Context, []Part) ([]Outcome, error)
}

// Totals counts rewritten files, bytes and rows. In a dry run, the counts of added files and bytes are zero.
type Totals struct {
	Commits            int   `json:"commits"`
	RewrittenFiles     int   `json:"rewritten-files"`
	RewrittenBytes     int64 `json:"rewritten-bytes"`
	AddedFiles         int   `json:"added-files"`
	AddedBytes         int64 `json:"added-bytes"`
	Rows               int64 `json:"rows"`
	RemovedDeleteFiles int   `json:"removed-delete-files"`
}

func (t *Totals) add(other Totals) {
	t.Commits += other.Commits
	t.RewrittenFiles += other.RewrittenFiles
	t.RewrittenBytes += other.RewrittenBytes
	t.AddedFiles += other.AddedFiles
	t.AddedBytes += other.AddedBytes
	t.Rows += other.Rows
	t.RemovedDeleteFiles += other.RemovedDeleteFiles
}

// Result describes a finished compaction or a dry run. Its lists hold at most maxReportedEntries entries.
type Result struct {
	DryRun bool `json:"dry-run"`
	Totals
	RewrittenManifests int `json:"rewritten-manifests"`
	DepthBefore        int `json:"depth-before"`
	// Depth is the depth of the selected files after the compaction.
	Depth  int           `json:"depth"`
	Groups []GroupReport `json:"groups"`
	// SkippedFiles counts the files that cannot be rewritten without changing their contents.
	SkippedFiles int       `json:"skipped-files"`
	Skipped      []Skipped `json:"skipped"`
}

const maxReportedEntries = 100

// GroupReport describes files that were picked to be rewritten together.
type GroupReport struct {
	Files  int           `json:"files"`
	Bytes  int64         `json:"bytes"`
	Reason picker.Reason `json:"reason"`
}

// Skipped is a file that was not rewritten, with the reason.
type Skipped struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}
