// Package server wires the other packages into one running server, and owns their life cycle.
//
// It implements no feature. A Server keeps nothing but caches outside the database and the
// warehouse, so any number of them may share one Postgres.
package server

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/restcatalog/restcatalog/handlers"
	"github.com/restcatalog/restcatalog/internal/audit"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/idempotency"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/periodic"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/lease"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/pruning/advisor"
	"github.com/restcatalog/restcatalog/reader/scan"
)

// Server is one running server. The caller serves its Handler on a listener.
type Server struct {
	handlers.Services
	Options Options
	Handler *handlers.Server

	DB        *db.DB
	Jobs      *jobs.Queue
	Storage   *storage.Warehouse
	Manifests *manifest.Cache
	Leases    *lease.Manager
	Planner   *pruning.Planner
	Scanner   *scan.Scanner

	advisor   *advisor.Recorder
	stopLoops context.CancelFunc
	loops     sync.WaitGroup
	closeOnce sync.Once
}

// Open connects to the database and the warehouse, and starts background work. ctx governs only the opening.
func Open(ctx context.Context, options Options) (*Server, error) {
	s := &Server{Options: options}
	s.Metrics, s.Memory = prometheus.NewRegistry(), memory.New(int64(options.MemoryLimit))
	s.registerProcessMetrics()
	var err error
	if s.DB, err = options.OpenDatabase(ctx, db.Config{Exclusive: true, Registerer: s.Metrics}); err != nil {
		return nil, err
	}
	if err := s.openFoundations(ctx); err != nil {
		s.DB.Close()
		return nil, err
	}
	s.buildServices()
	s.Handler = handlers.New(s.Services, options.HTTP)
	if err := s.startBackgroundWork(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) startBackgroundWork() error {
	ctx, cancel := context.WithCancel(context.Background())
	s.stopLoops = cancel
	// These loops keep one server's own state, so they run under --no-maintenance too.
	s.startLoop(ctx, "save filter counts", 30*time.Second, s.advisor.Flush)
	s.startLoop(ctx, "delete old filter counts", time.Hour, s.advisor.DeleteExpired)
	s.startLoop(ctx, "delete expired plans", 10*time.Minute, s.Plans.DeleteExpired)
	s.startLoop(ctx, "queue missing key indexes", 250*time.Millisecond, s.Maintenance.QueueMissingIndexes)
	if s.Options.NoMaintenance {
		return nil
	}
	s.startLoop(ctx, "prune tokens, keys and events", 10*time.Minute, s.pruneRecords)
	return s.Jobs.Start(ctx)
}

// startLoop runs one pass per interval on this server, until ctx ends.
func (s *Server) startLoop(ctx context.Context, name string, interval time.Duration, pass func(context.Context) error) {
	s.loops.Go(func() { periodic.Run(ctx, name, interval, pass) })
}

func (s *Server) pruneRecords(ctx context.Context) error {
	now := time.Now()
	err := errors.Join(s.Accounts.PruneTokens(ctx, now), idempotency.Prune(ctx, s.DB, now))
	if s.Options.KeepEvents > 0 {
		err = errors.Join(err, audit.Prune(ctx, s.DB, now.Add(-s.Options.KeepEvents)))
	}
	return err
}

const (
	// jobShutdownTimeout is how long running jobs may go on at shutdown before they are left to another server.
	jobShutdownTimeout = 2 * time.Second
	finalSaveTimeout   = 5 * time.Second
)

// Close stops background work, waits for it, and closes the database. Later calls do nothing.
func (s *Server) Close() {
	s.closeOnce.Do(func() {
		s.stopLoops()
		jobsCtx, cancelJobs := context.WithTimeout(context.Background(), jobShutdownTimeout)
		defer cancelJobs()
		s.Jobs.Close(jobsCtx)
		s.loops.Wait()

		saveCtx, cancelSave := context.WithTimeout(context.Background(), finalSaveTimeout)
		defer cancelSave()
		if err := s.advisor.Flush(saveCtx); err != nil {
			slog.WarnContext(saveCtx, "the latest filter counts were not saved", "error", err)
		}
		s.DB.Close()
	})
}
