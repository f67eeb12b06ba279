// Package jobs runs long operations durably, on any of the servers that share a database.
//
// River is the queue: it assigns work to the workers of every server, schedules
// retries, and runs each scheduled task once per period. The jobs table stores
// what River lacks: UUIDs, progress, a history that is searchable by table,
// heartbeats, mutual exclusion, and jobs that run in the caller's process.
//
// A job's record and its River job are inserted in one transaction, and the
// River job completes only after the record has a final state. An unfinished
// job is therefore always in the queue.
//
// Execution is at least once. A job whose heartbeat expires is queued again, so
// a Handler must be safe to run twice, even concurrently, and must return when
// its context is cancelled.
package jobs

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
)

// State is the life cycle state of a job.
type State string

// The states of a job. The last three are final.
const (
	Queued    State = "queued"
	Running   State = "running"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Cancelled State = "cancelled"
)

// States lists every state.
var States = []State{Queued, Running, Succeeded, Failed, Cancelled}

// IsFinal reports whether a job in this state has finished.
func (s State) IsFinal() bool { return s != Queued && s != Running }

// WorkerPool identifies a worker pool. There are two, so that short jobs never wait behind long ones.
type WorkerPool string

// The worker pools. The values are the names of their River queues.
const (
	Short WorkerPool = "short"
	Long  WorkerPool = "long"
)

// Handler executes a job. Its result is stored as JSON. A background job that fails
// with fault.Unavailable, fault.Busy or fault.CommitConflict is retried with backoff.
type Handler func(ctx context.Context, job *Job) (result any, err error)

// Request describes a job to start.
type Request struct {
	Kind string
	// Key, if set, deduplicates: Enqueue returns the queued job with the same Kind
	// and Key, if one exists. A running job is not a duplicate, because it may
	// have read its input before the change that caused this request.
	DedupKey string
	// Exclusive, if set, is a lock name. Jobs of any kind that share it run one at a time.
	ExclusiveKey string
	// Table is the job's target, and determines who may read the job. Name is empty for
	// a job on a namespace, and Namespace is also empty for a job on the whole catalog.
	Table     ident.Table
	TableUUID string
	// Args is stored as JSON.
	Args any
}

// Progress counts the completed work of a running job.
type Progress struct {
	Done    int64  `json:"done"`
	Total   int64  `json:"total"`
	Unit    string `json:"unit,omitempty"`
	Message string `json:"message,omitempty"`
}

// Job is a job's record. Its JSON encoding is the HTTP API's Job schema.
type Job struct {
	ID              string          `json:"id"`
	Kind            string          `json:"kind"`
	State           State           `json:"state"`
	ParentID        string          `json:"parent-id,omitempty"`
	Table           ident.Table     `json:"table,omitzero"`
	TableUUID       string          `json:"table-uuid,omitempty"`
	Args            json.RawMessage `json:"-"`
	Progress        Progress        `json:"progress,omitzero"`
	Result          json.RawMessage `json:"result,omitempty"`
	Error           string          `json:"error,omitempty"`
	Attempt         int             `json:"attempt"`
	CancelRequested bool            `json:"cancel-requested,omitempty"`
	Server          string          `json:"server,omitempty"`
	CreatedMs       int64           `json:"created-at-ms"`
	StartedMs       int64           `json:"started-at-ms,omitempty"`
	FinishedMs      int64           `json:"finished-at-ms,omitempty"`

	errorKind fault.Kind
}

// DecodeArgs unmarshals Request.Args into target.
func (j *Job) DecodeArgs(target any) error { return json.Unmarshal(j.Args, target) }

// DecodeResult unmarshals the handler's result into target.
func (j *Job) DecodeResult(target any) error { return json.Unmarshal(j.Result, target) }

// Err returns the error of a failed job with its fault.Kind, ErrCancelled for a cancelled job, and otherwise nil.
func (j *Job) Err() error {
	switch j.State {
	case Cancelled:
		return ErrCancelled
	case Failed:
		return fault.New(j.errorKind, "%s", j.Error)
	}
	return nil
}

// ErrCancelled is the error of a job that a user cancelled, and the context.Cause of its handler's context.
var ErrCancelled = fault.New(fault.Conflict, "the job was cancelled")

var (
	errStopping = fault.New(fault.Unavailable,
		"the server is shutting down; the job will resume on another server or after a restart")
	errSuperseded = errors.New("the job's heartbeat expired and it was queued again")
)

// executionKey is the context key of the current *execution.
type executionKey struct{}

// ReportProgress sets the progress of the job that ctx belongs to, if any. It does no
// I/O: the next heartbeat saves the latest value.
func ReportProgress(ctx context.Context, progress Progress) {
	if current, ok := ctx.Value(executionKey{}).(*execution); ok {
		current.progress.Store(&progress)
	}
}
