package jobs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"uuid"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
)

const (
	historyRetention = 7 * 24 * time.Hour
	defaultListLimit = 100
	// scanPageSize is the number of rows per query once Filter.Keep has rejected part of the first page.
	scanPageSize = 1000

	jobColumns = `id, kind, state, COALESCE(parent_id, ''), namespace, table_name, table_uuid, args, progress, result,
		error, error_kind, attempt, cancel_requested, server, created_at, started_at, finished_at`
)

func scanJob(row db.Row) (*Job, error) {
	var job Job
	var namespace, args, progress, result string
	err := row.Scan(&job.ID, &job.Kind, &job.State, &job.ParentID, &namespace, &job.Table.Name, &job.TableUUID,
		&args, &progress, &result, &job.Error, &job.errorKind, &job.Attempt, &job.CancelRequested, &job.Server,
		&job.CreatedMs, &job.StartedMs, &job.FinishedMs)
	if err != nil {
		return nil, err
	}
	job.Table.Namespace = ident.ParseNamespace(namespace)
	job.Args, job.Result = []byte(args), []byte(result)
	return &job, json.Unmarshal([]byte(progress), &job.Progress)
}

func (q *Queue) queryJobs(ctx context.Context, clauses string, args ...any) ([]*Job, error) {
	var jobs []*Job
	err := db.Each(ctx, q.db, func(row db.Row) error {
		job, err := scanJob(row)
		jobs = append(jobs, job)
		return err
	}, "SELECT "+jobColumns+" FROM jobs "+clauses, args...)
	return jobs, err
}

func nowMs() int64 { return time.Now().UnixMilli() }

// insertJob stores a queued record and its River job in one transaction.
// It returns db.ErrNoRows if a queued job has the same kind and key.
func (q *Queue) insertJob(ctx context.Context, request Request, parentID string, mode executionMode) (*Job, error) {
	if _, ok := q.lookupKind(request.Kind); !ok {
		return nil, fmt.Errorf("no handler is registered for job kind %q", request.Kind)
	}
	args, err := json.Marshal(request.Args)
	if err != nil {
		return nil, err
	}
	var job *Job
	err = q.db.RunNativeTx(ctx, func(ctx context.Context, tx db.NativeTx) (err error) {
		job, err = scanJob(tx.QueryRow(ctx, `INSERT INTO jobs (id, kind, state, dedup_key, exclusive_key, parent_id,
				namespace, table_name, table_uuid, args, created_at, seen_at)
			VALUES ($1, $2, 'queued', NULLIF($3, ''), NULLIF($4, ''), NULLIF($5, ''), $6, $7, $8, $9, $10, $10)
			ON CONFLICT DO NOTHING RETURNING `+jobColumns,
			uuid.NewV7().String(), request.Kind, request.DedupKey, request.ExclusiveKey, parentID,
			request.Table.Namespace.Key(), request.Table.Name, request.TableUUID, string(args), nowMs()))
		if err != nil {
			return err
		}
		return q.insertRiverJob(ctx, tx, job, mode)
	})
	if err != nil {
		return nil, err
	}
	return job, nil
}

// Get returns the job with the given id, or a fault.NotFound error.
func (q *Queue) Get(ctx context.Context, id string) (*Job, error) {
	if _, err := uuid.Parse(id); err != nil {
		return nil, NewNotFoundError(id)
	}
	job, err := scanJob(q.db.QueryRow(ctx, "SELECT "+jobColumns+" FROM jobs WHERE id = $1", id))
	if errors.Is(err, db.ErrNoRows) {
		return nil, NewNotFoundError(id)
	}
	return job, err
}

// NewNotFoundError returns the error for a job that does not exist, or that the caller is not authorized to read.
func NewNotFoundError(id string) error { return fault.New(fault.NotFound, "job %q does not exist", id) }

// Filter selects jobs. A field with its zero value matches every job.
type Filter struct {
	Kind      string
	State     State
	TableUUID string
	// Namespace selects the jobs in it and in its descendants, or with TableName, the jobs of one table.
	Namespace ident.Namespace
	TableName string
	ParentID  string
	// Before selects the jobs that are older than the job with this ID.
	Before string
	// Limit defaults to 100.
	Limit int
	// Keep, if set, is applied to the jobs that match the other fields, before Limit.
	Predicate func(*Job) bool
}

// List returns the jobs that match filter, newest first.
func (q *Queue) List(ctx context.Context, filter Filter) ([]*Job, error) {
	limit := cmp.Or(filter.Limit, defaultListLimit)
	matches := []*Job{} // not nil, so that it encodes as a JSON array
	for pageSize := limit; ; pageSize = scanPageSize {
		page, err := q.listPage(ctx, filter, pageSize)
		if err != nil {
			return nil, err
		}
		for _, job := range page {
			filter.Before = job.ID
			if len(matches) < limit && (filter.Predicate == nil || filter.Predicate(job)) {
				matches = append(matches, job)
			}
		}
		if len(matches) == limit || len(page) < pageSize {
			return matches, nil
		}
	}
}

func (q *Queue) listPage(ctx context.Context, filter Filter, pageSize int) ([]*Job, error) {
	conditions := []string{"TRUE"}
	var args []any
	addCondition := func(condition, value string) {
		if value != "" {
			args = append(args, value)
			conditions = append(conditions, strings.ReplaceAll(condition, "?", fmt.Sprint("$", len(args))))
		}
	}
	addCondition("kind = ?", filter.Kind)
	addCondition("state = ?", string(filter.State))
	addCondition("table_uuid = ?", filter.TableUUID)
	addCondition("table_name = ?", filter.TableName)
	addCondition("parent_id = ?", filter.ParentID)
	addCondition("id < ?", filter.Before)
	namespaceCondition := "namespace = ?"
	if filter.TableName == "" {
		// The range holds all descendants, because a space is the byte after ident.Separator.
		namespaceCondition = "(namespace = ? OR (namespace > ? || '" + ident.Separator + "' AND namespace < ? || ' '))"
	}
	addCondition(namespaceCondition, filter.Namespace.Key())
	clauses := fmt.Sprintf("WHERE %s ORDER BY id DESC LIMIT %d", strings.Join(conditions, " AND "), pageSize)
	return q.queryJobs(ctx, clauses, args...)
}

// Cancel cancels a queued job, or requests that a running job stop. It does not undo the job's
// commits, and has no effect on a finished job. The extra statements run in the same transaction.
//
// The request is stored in the record and read by the heartbeat, because River
// can interrupt only the jobs that its own workers run.
func (q *Queue) Cancel(ctx context.Context, id string, extra ...db.Statement) (*Job, error) {
	if _, err := q.Get(ctx, id); err != nil {
		return nil, err
	}
	if err := q.db.Atomic(ctx, append(buildCancelStatements("id", id), extra...)...); err != nil {
		return nil, err
	}
	if current, ok := q.executions.Load(id); ok {
		current.(*execution).cancel(ErrCancelled)
	}
	return q.Get(ctx, id)
}

// buildCancelStatements returns the statements that cancel the jobs whose column equals id.
func buildCancelStatements(column, id string) []db.Statement {
	return []db.Statement{
		db.SQL(`UPDATE jobs SET state = 'cancelled', finished_at = $2, seen_at = $2
			WHERE state = 'queued' AND `+column+" = $1", id, nowMs()),
		db.SQL("UPDATE jobs SET cancel_requested = TRUE WHERE state = 'running' AND "+column+" = $1", id),
	}
}

// deleteOldJobs deletes, in batches, the jobs that finished more than historyRetention ago.
func (q *Queue) deleteOldJobs(ctx context.Context) error {
	cutoffMs := time.Now().Add(-historyRetention).UnixMilli()
	for {
		rowCount, err := q.db.Exec(ctx, `DELETE FROM jobs WHERE id IN (SELECT id FROM jobs
			WHERE state IN ('succeeded', 'failed', 'cancelled') AND seen_at < $1 LIMIT 5000)`, cutoffMs)
		if err != nil || rowCount == 0 {
			return err
		}
	}
}
