// Package metadata stores namespaces, tables and views, and implements the only commit path.
//
// The database stores names and each table's pointer to its metadata file. A commit writes and syncs the next file,
// then updates the pointer with a compare-and-swap. Metadata files are immutable, so they are cached by path; a load
// reads only the pointer, and so reflects every commit that was acknowledged before it began, on any server.
//
// A change that returns an error was not applied, unless the error is a fault.CommitUnknown. Methods that take extra
// statements run them at the end of the change's transaction, and return a failed guard's error unchanged. Callers
// check permissions.
package metadata

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/lease"
	"github.com/restcatalog/restcatalog/metadata/manifest"
)

// Config holds the dependencies and settings of a Catalog.
type Config struct {
	DB         *db.DB
	Warehouse  *storage.Warehouse
	Manifests  *manifest.Cache
	Budget     *memory.Budget
	Registerer prometheus.Registerer
	// RestoreWindow is how long a table dropped without purge can be restored.
	RestoreWindow time.Duration
}

// Catalog is safe for concurrent use, and any number of them may share one database.
type Catalog struct {
	db            *db.DB
	warehouse     *storage.Warehouse
	manifests     *manifest.Cache
	leases        *lease.Manager
	restoreWindow time.Duration
	metrics       metrics

	versions *versionCache
	loads    loadCoalescer
	mutexes  keyedMutex

	flush Flusher
}

// New returns a catalog.
func New(config Config) *Catalog {
	c := &Catalog{
		db: config.DB, warehouse: config.Warehouse, manifests: config.Manifests, restoreWindow: config.RestoreWindow,
		leases: lease.New(config.DB), versions: newVersionCache(config.Budget),
	}
	c.metrics = newMetrics(config.Registerer, c.versions)
	return c
}

// Flusher flushes the rows that were inlined when the table was loaded, and returns a version that contains them.
type Flusher func(context.Context, *Table) (*Table, error)

// SetFlusher must be called before serving. It sets the only callback from this package to the writer, which is
// necessary because a commit must flush first, and a flush writes data files and then commits.
func (c *Catalog) SetFlusher(flush Flusher) { c.flush = flush }

// lockNames returns the statement that serializes, across servers, the transactions that add or remove names and
// locations.
func (c *Catalog) lockNames() db.Statement { return c.db.Lock("names") }

func nowMS() int64 { return time.Now().UnixMilli() }
