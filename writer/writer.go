// Package writer adds rows to tables.
//
// An insert is all or nothing, and durable once it returns. A small one is
// inlined: stored in the database, with no file and no snapshot. Any other is
// sorted and written as Parquet, and committed together with the table or the
// columns that it creates. A flush writes out a table's inlined rows, and
// removes them in the transaction that publishes their files.
//
// Work that fails removes its files, unless its commit may have been applied. A
// Writer is safe for concurrent use, on any number of servers.
package writer

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/lease"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/scan"
)

// Config holds the dependencies and settings of a Writer.
type Config struct {
	DB        *db.DB
	Catalog   *metadata.Catalog
	Manifests *manifest.Cache
	Leases    *lease.Manager
	Budget    *memory.Budget
	Jobs      *jobs.Queue
	// Planner and Scanner sample a table's rows for a z-order.
	Planner *pruning.Planner
	Scanner *scan.Scanner
	// SpillDir holds sorts that do not fit in memory.
	SpillDir string
	// MaxBacklogBytes caps each table's inlined rows: past it, small inserts get fault.Busy.
	MaxBacklogBytes int64
	// A table is flushed in the background once its oldest inlined row reaches FlushAge, or its backlog FlushBytes.
	FlushAge   time.Duration
	FlushBytes int64
	Registerer prometheus.Registerer
}

// Writer inserts and flushes rows.
type Writer struct {
	config           Config
	metrics          metrics
	flushableLayouts *layoutCache
}

// New returns a writer, and registers its jobs.
func New(config Config) *Writer {
	w := &Writer{
		config: config, metrics: newMetrics(config.Registerer, config.Catalog), flushableLayouts: newLayoutCache(),
	}
	w.registerJobs()
	return w
}
