// Package maintenance decides when tables are flushed, compacted, expired and
// cleaned up, and runs that work as durable jobs: on demand and in the background.
//
// It keeps each table's last assessment in the database, so that any server can
// rank the tables without reading them. Every job can safely be run again.
package maintenance

import (
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/restcatalog/restcatalog/compaction"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/maintenance/retention"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/pruning/advisor"
	"github.com/restcatalog/restcatalog/reader"
	"github.com/restcatalog/restcatalog/writer"
)

// Config holds the dependencies and settings of a Service.
type Config struct {
	// Compaction also gives the service its database, catalog and registerer.
	Compaction compaction.Config
	Jobs       *jobs.Queue
	// ExpireAfter, unless 0, is the age at which history expires in tables that set none.
	ExpireAfter time.Duration
	// Interval is how often background work looks for tables that need it.
	Interval time.Duration
	// NoBackgroundWork is true if this server runs only on-demand compactions.
	NoBackgroundWork bool

	Reader  *reader.Reader
	Writer  *writer.Writer
	Advisor *advisor.Recorder
}

// Service is safe for concurrent use.
type Service struct {
	Config
	db        *db.DB
	catalog   *metadata.Catalog
	compactor *compaction.Compactor
	collector *retention.Collector
	metrics   metrics

	nextSearchMS, nextListingSearchMS atomic.Int64
	lastCatchUps                      *lru.Cache[string, time.Time] // by table UUID
	lastIndexJobs                     *lru.Cache[string, time.Time] // by table UUID
}

// New returns a service, and registers its jobs, its background pass and its metrics.
func New(config Config) *Service {
	compactionConfig := config.Compaction
	s := &Service{
		Config: config, db: compactionConfig.DB, catalog: compactionConfig.Catalog,
		collector: &retention.Collector{
			Catalog: compactionConfig.Catalog, Manifests: compactionConfig.Manifests, Leases: compactionConfig.Leases,
			Budget: compactionConfig.Budget, DB: compactionConfig.DB,
		},
	}
	compactionConfig.CheckBackgroundCommit = s.checkBackgroundCommit
	s.lastCatchUps, _ = lru.New[string, time.Time](maxCatchUpTables) // fails only for a size below 1
	s.lastIndexJobs, _ = lru.New[string, time.Time](1024)
	s.compactor = compaction.New(compactionConfig)
	s.metrics = newMetrics(s, compactionConfig.Registerer)
	for _, action := range []Action{Compact, Cleanup, Checkpoint} {
		s.Jobs.Register(string(action), jobs.Long, s.runCall)
	}
	s.Jobs.Register(string(Expire), jobs.Short, s.runCall)
	s.Jobs.Register(partKind, jobs.Long, s.runPart)
	s.Jobs.Register(backgroundKind, jobs.Long, s.runBackground)
	s.Jobs.Register(indexJob, jobs.Long, s.runIndexJob)
	s.registerConversions()
	s.registerPurges()
	s.Jobs.Schedule("maintenance", config.Interval, s.runScheduledPass)
	s.Jobs.Schedule("storage-listing", listingPassIntervals*config.Interval, s.listChangedTables)
	s.Jobs.Schedule("maintenance-forget", time.Hour, s.deleteDroppedRecords)
	return s
}

// The values of the property restcatalog.maintenance.
const (
	modeAuto = metadata.MaintenanceAuto
	modeOff  = metadata.MaintenanceOff
)

func nowMS() int64 { return time.Now().UnixMilli() }
