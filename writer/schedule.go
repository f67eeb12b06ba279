package writer

import (
	"context"
	"log/slog"
	"time"

	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/metadata"
)

const flushJob = "flush"

// Backlogs are checked a few times within --flush-age, inside these bounds.
const (
	minFlushCheckInterval = 100 * time.Millisecond
	maxFlushCheckInterval = 5 * time.Second
)

// registerJobs makes the writer the catalog's flusher, and schedules the background flushes.
func (w *Writer) registerJobs() {
	w.config.Catalog.SetFlusher(func(ctx context.Context, table *metadata.Table) (*metadata.Table, error) {
		flushed, err := w.Flush(ctx, table)
		return flushed.Table, err
	})
	w.config.Jobs.Register(flushJob, jobs.Short, w.runFlushJob)
	interval := min(max(w.config.FlushAge/4, minFlushCheckInterval), maxFlushCheckInterval)
	w.config.Jobs.Schedule(flushJob, interval, w.queueDueFlushes)
}

func newFlushRequest(id ident.Table, uuid string) jobs.Request {
	return jobs.Request{Kind: flushJob, DedupKey: uuid, Table: id, TableUUID: uuid}
}

// StartFlush flushes a table as a job, whose result is a Flushed. With wait it returns the finished job, and otherwise
// the queued one.
func (w *Writer) StartFlush(ctx context.Context, table *metadata.Table, wait bool) (*jobs.Job, error) {
	request := newFlushRequest(table.Ident, table.UUID)
	if wait {
		return w.config.Jobs.Run(ctx, request)
	}
	return w.config.Jobs.Enqueue(ctx, request)
}

// queueFlush queues the flush of a backlog that has reached FlushBytes.
func (w *Writer) queueFlush(ctx context.Context, table *metadata.Table) {
	if _, err := w.StartFlush(ctx, table, false); err != nil {
		slog.WarnContext(ctx, "cannot queue a flush; the next check will", "table", table.Ident, "error", err)
	}
}

func (w *Writer) runFlushJob(ctx context.Context, job *jobs.Job) (any, error) {
	table, err := w.config.Catalog.LoadTableByUUID(ctx, job.TableUUID)
	if err != nil {
		return nil, err
	}
	return w.Flush(ctx, table)
}

func (w *Writer) queueDueFlushes(ctx context.Context) error {
	due, err := w.config.Catalog.ListDueFlushes(ctx, time.Now().Add(-w.config.FlushAge), w.config.FlushBytes)
	if err != nil {
		return err
	}
	for _, table := range due {
		if _, err := w.config.Jobs.Enqueue(ctx, newFlushRequest(table.Ident, table.UUID)); err != nil {
			return err
		}
	}
	return nil
}
