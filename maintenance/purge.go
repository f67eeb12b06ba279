package maintenance

import (
	"context"
	"log/slog"
	"time"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/metadata"
)

const (
	purgeJob = "purge"
	// The delay before a purge is queued again doubles with each job, within these bounds.
	minPurgeBackoff = time.Minute
	maxPurgeBackoff = 24 * time.Hour
)

func (s *Service) registerPurges() {
	s.Jobs.Register(purgeJob, jobs.Long, func(ctx context.Context, job *jobs.Job) (any, error) {
		return s.catalog.Purge(ctx, job.TableUUID)
	})
	s.Jobs.Schedule("dropped-tables", time.Minute, s.retryPurges)
	s.Jobs.Schedule("file-references", time.Hour, s.catalog.PruneFileReferences)
}

// DropTable drops a table. With purge, a background job then removes its files.
func (s *Service) DropTable(ctx context.Context, id ident.Table, purge bool, extra ...db.Statement) error {
	uuid, err := s.catalog.DropTable(ctx, id, purge, extra...)
	if err == nil && purge {
		if err := s.enqueuePurge(context.WithoutCancel(ctx), id, uuid); err != nil {
			slog.WarnContext(ctx, "the purge will be queued by the next pass", "error", err)
		}
	}
	return err
}

func (s *Service) enqueuePurge(ctx context.Context, id ident.Table, uuid string) error {
	_, err := s.Jobs.Enqueue(ctx, jobs.Request{Kind: purgeJob, DedupKey: uuid, ExclusiveKey: uuid, Table: id, TableUUID: uuid})
	return err
}

// retryPurges deletes the records of the dropped tables that can no longer be restored, and queues
// each purge whose job failed, or whose server died between the drop and the job.
func (s *Service) retryPurges(ctx context.Context) error {
	waiting, err := s.catalog.ExpireDropped(ctx)
	if err != nil {
		return err
	}
	for _, dropped := range waiting {
		previousJobs, err := s.Jobs.List(ctx, jobs.Filter{Kind: purgeJob, TableUUID: dropped.UUID})
		if err == nil && isPurgeDue(dropped, previousJobs, time.Now()) {
			err = s.enqueuePurge(ctx, dropped.Ident, dropped.UUID)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isPurgeDue reports whether to queue a purge, given its earlier jobs, newest first.
func isPurgeDue(dropped metadata.DroppedTable, previousJobs []*jobs.Job, now time.Time) bool {
	lastMS, backoff := dropped.DroppedMS, minPurgeBackoff
	for index, job := range previousJobs {
		if !job.State.IsFinal() {
			return false
		}
		lastMS = max(lastMS, job.FinishedMs)
		if index > 0 {
			backoff = min(2*backoff, maxPurgeBackoff)
		}
	}
	return now.Sub(time.UnixMilli(lastMS)) >= backoff
}
