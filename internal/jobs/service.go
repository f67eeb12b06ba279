package jobs

import (
	"context"

	"github.com/restcatalog/restcatalog/internal/audit"
	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/fault"
)

// Service lists, reads and cancels the jobs of Queue on behalf of the caller in the context.
type Service struct{ Queue *Queue }

// List returns the jobs that match filter and are visible to the caller. It replaces the filter's predicate.
func (s Service) List(ctx context.Context, filter Filter) ([]*Job, error) {
	history, err := auth.LoadHistory(ctx, s.Queue.db)
	if err != nil {
		return nil, err
	}
	filter.Predicate = func(job *Job) bool { return history.CanRead(job.Table, job.TableUUID) }
	return s.Queue.List(ctx, filter)
}

// Get returns a job. One that is not visible to the caller is reported as not found.
func (s Service) Get(ctx context.Context, id string) (*Job, error) {
	job, err := s.Queue.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	history, err := auth.LoadHistory(ctx, s.Queue.db)
	if err != nil {
		return nil, err
	}
	if !history.CanRead(job.Table, job.TableUUID) {
		return nil, NewNotFoundError(job.ID)
	}
	return job, nil
}

// Cancel cancels a job and writes an audit event, unless the job has finished. The caller needs the write privilege on
// the job's table or namespace.
func (s Service) Cancel(ctx context.Context, id string) (*Job, error) {
	job, err := s.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	resource, err := auth.ResolveCurrentResource(ctx, s.Queue.db, job.Table, job.TableUUID)
	if err != nil {
		return nil, err
	}
	if !auth.FromContext(ctx).Can(auth.Write, resource) {
		return nil, fault.New(fault.Forbidden, "cancelling a job needs the write privilege on its table or namespace")
	}
	if job.State.IsFinal() {
		return job, nil
	}
	return s.Queue.Cancel(ctx, job.ID, audit.Statement(ctx, audit.Event{
		Action: "cancel-job", Namespace: job.Table.Namespace, Name: job.Table.Name, UUID: job.TableUUID,
		Detail: job.Kind + " " + job.ID,
	}))
}
