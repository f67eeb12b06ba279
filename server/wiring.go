package server

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/restcatalog/restcatalog/compaction"
	"github.com/restcatalog/restcatalog/compaction/spark"
	"github.com/restcatalog/restcatalog/internal/accounts"
	"github.com/restcatalog/restcatalog/internal/audit"
	"github.com/restcatalog/restcatalog/internal/idempotency"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/readiness"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/joinplan"
	"github.com/restcatalog/restcatalog/maintenance"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/delegation"
	"github.com/restcatalog/restcatalog/metadata/lease"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/pruning/advisor"
	"github.com/restcatalog/restcatalog/pruning/keyindex"
	"github.com/restcatalog/restcatalog/pruning/restplan"
	"github.com/restcatalog/restcatalog/reader"
	"github.com/restcatalog/restcatalog/reader/scan"
	"github.com/restcatalog/restcatalog/writer"
	"github.com/restcatalog/restcatalog/writer/decode"
)

// openFoundations opens the parts that can fail: the warehouse, the spill directory, the job queue and the accounts.
func (s *Server) openFoundations(ctx context.Context) (err error) {
	options := s.Options
	s.Storage, err = storage.New(storage.Config{
		Root:       cmp.Or(options.Warehouse, filepath.Join(options.DataDir, "warehouse")),
		Allowed:    options.AllowLocation,
		Objects:    options.Objects,
		Registerer: s.Metrics,
	})
	if err != nil {
		return err
	}
	s.SpillDir = filepath.Join(options.DataDir, "tmp")
	if err := os.MkdirAll(s.SpillDir, 0o700); err != nil {
		return err
	}
	if s.Accounts, err = accounts.Open(ctx, s.DB, options.Accounts); err != nil {
		return err
	}
	s.Jobs, err = jobs.New(ctx, jobs.Config{DB: s.DB, Workers: options.Workers, Registerer: s.Metrics})
	return err
}

// buildServices builds each service on those before it, in the order of the layers.
func (s *Server) buildServices() {
	options := s.Options
	s.JobService = jobs.Service{Queue: s.Jobs}
	s.Audit = audit.Service{DB: s.DB}
	s.Idempotency = idempotency.Store{DB: s.DB}
	s.WarehouseName = options.Name
	s.Uploads = decode.Spool{Dir: s.SpillDir, MaxBytes: int64(options.MaxUpload)}
	s.Readiness = &readiness.Checker{DB: s.DB, Storage: s.Storage, Memory: s.Memory, SpillDir: s.SpillDir}

	s.Manifests = manifest.NewCache(s.Memory.CacheBytes(memory.Manifests), s.Metrics)
	s.Leases = lease.New(s.DB)
	s.Tables = metadata.New(metadata.Config{
		DB: s.DB, Warehouse: s.Storage, Manifests: s.Manifests, Budget: s.Memory, Registerer: s.Metrics,
		RestoreWindow: options.RestoreWindow,
	})
	s.Delegation = &delegation.Service{DB: s.DB, Storage: s.Storage, Tables: s.Tables, Accounts: s.Accounts}

	s.advisor = advisor.New(s.DB)
	s.Planner = pruning.New(pruning.Config{
		Manifests: s.Manifests, Registerer: s.Metrics, Advisor: s.advisor,
		KeyIndexes: keyindex.NewCache(s.Memory.CacheBytes(memory.KeyIndexes), s.Metrics),
	})
	s.Plans = &restplan.Service{DB: s.DB, Tables: s.Tables, Planner: s.Planner, Memory: s.Memory}

	s.Scanner = scan.New(scan.Config{Budget: s.Memory, SpillDir: s.SpillDir, Registerer: s.Metrics})
	s.Reader = &reader.Reader{Tables: s.Tables, Planner: s.Planner, Scanner: s.Scanner, Memory: s.Memory, SpillDir: s.SpillDir}

	s.Writer = writer.New(writer.Config{
		DB: s.DB, Catalog: s.Tables, Manifests: s.Manifests, Leases: s.Leases, Budget: s.Memory, Jobs: s.Jobs,
		Planner: s.Planner, Scanner: s.Scanner, SpillDir: s.SpillDir, Registerer: s.Metrics,
		MaxBacklogBytes: int64(options.MaxBacklog), FlushAge: options.FlushAge,
		FlushBytes: int64(min(options.FlushSize, options.MaxBacklog)), // a larger backlog is never reached
	})
	s.Joins = joinplan.New(joinplan.Config{
		DB: s.DB, Tables: s.Tables, Storage: s.Storage, Manifests: s.Manifests, Jobs: s.Jobs,
		Planner: s.Planner, Scanner: s.Scanner, Memory: s.Memory, Registerer: s.Metrics,
	})
	s.Maintenance = maintenance.New(maintenance.Config{
		Compaction: compaction.Config{
			DB: s.DB, Catalog: s.Tables, Manifests: s.Manifests, Leases: s.Leases, Planner: s.Planner, Scanner: s.Scanner,
			Budget: s.Memory, SpillDir: s.SpillDir, Registerer: s.Metrics,
			Spark: spark.Cluster{Command: strings.Fields(options.SparkSQL), Catalog: options.SparkCatalog},
		},
		Jobs: s.Jobs, Reader: s.Reader, Writer: s.Writer, Advisor: s.advisor,
		ExpireAfter: options.ExpireAfter, Interval: options.MaintenanceInterval, NoBackgroundWork: options.NoMaintenance,
	})
}

func (s *Server) registerProcessMetrics() {
	s.Metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registerGauge := func(name, help string, getValue func() int64) {
		options := prometheus.GaugeOpts{Name: name, Help: help}
		promauto.With(s.Metrics).NewGaugeFunc(options, func() float64 { return float64(getValue()) })
	}
	registerGauge("restcatalog_memory_limit_bytes", "The value of --memory-limit.", s.Memory.Limit)
	registerGauge("restcatalog_memory_work_bytes", "Memory set aside for sorts, merges and scans.", s.Memory.WorkBytes)
	registerGauge("restcatalog_memory_reserved_bytes", "Memory that sorts, merges and scans hold now.", s.Memory.Reserved)
}
