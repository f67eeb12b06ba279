package maintenance

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/restcatalog/restcatalog/compaction"
	"github.com/restcatalog/restcatalog/internal/audit"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/maintenance/retention"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// Action is a maintenance call, and the kind of its job.
type Action string

// The actions.
const (
	Compact    Action = "compact"
	Expire     Action = "expire"
	Cleanup    Action = "cleanup"
	Checkpoint Action = "checkpoint"
)

const partKind = "compact-part"

// Call holds a call's parameters. Each action reads only those that apply to it.
type Call struct {
	DryRun     bool
	Where      string
	OlderThan  *time.Duration
	RetainLast int64
	Force      bool
	// Automatic marks an expiry that background work queued.
	Automatic bool `json:",omitempty"`
}

// Start runs an action on a table. With wait it returns the finished job, or its
// error; otherwise the queued job.
func (s *Service) Start(ctx context.Context, action Action, id ident.Table, call Call, wait bool) (*jobs.Job, error) {
	table, err := s.loadWritableTable(ctx, id)
	if err != nil {
		return nil, err
	}
	if err := validateCall(action, table, call); err != nil {
		return nil, err
	}
	return s.submitJob(ctx, buildJobRequest(action, table.Ident, table.UUID, call), wait)
}

// loadWritableTable returns a table that maintenance may change.
func (s *Service) loadWritableTable(ctx context.Context, id ident.Table) (*metadata.Table, error) {
	if _, _, isJoin := id.JoinSource(); isJoin {
		return nil, fault.New(fault.Invalid, "%s is a join plan's table, which is read-only", id)
	}
	return s.catalog.LoadTable(ctx, id)
}

func buildJobRequest(action Action, id ident.Table, uuid string, call Call) jobs.Request {
	request := jobs.Request{Kind: string(action), Table: id, TableUUID: uuid, Args: call}
	// Two compactions of a table would conflict. Expiry and cleanup can run concurrently with any job.
	if (action == Compact || action == Checkpoint) && !call.DryRun {
		request.ExclusiveKey = uuid
	}
	return request
}

func (s *Service) submitJob(ctx context.Context, request jobs.Request, wait bool) (*jobs.Job, error) {
	if wait {
		return s.Jobs.Run(ctx, request)
	}
	return s.Jobs.Enqueue(ctx, request)
}

func validateCall(action Action, table *metadata.Table, call Call) error {
	if call.Where != "" {
		if _, err := filter.Parse(call.Where, table.CurrentSchema()); err != nil {
			return err
		}
	}
	if table.MaintenanceMode() == modeOff && !call.DryRun {
		return fault.New(fault.Conflict, "maintenance is off for table %s%s; set its property %s to auto or manual",
			table.Ident, explainDefaultMode(table), tablemeta.PropMaintenance)
	}
	if action == Expire || action == Cleanup {
		return retention.RequireGCEnabled(table)
	}
	return nil
}

func explainDefaultMode(table *metadata.Table) string {
	if _, set := table.Properties[tablemeta.PropMaintenance]; set {
		return ""
	}
	return ", because it was registered and another catalog may still own it"
}

func (s *Service) runCall(ctx context.Context, job *jobs.Job) (result any, err error) {
	var call Call
	if err := job.DecodeArgs(&call); err != nil {
		return nil, err
	}
	if job.TableUUID == "" {
		return s.checkpointAll(ctx, job, call)
	}
	table, err := s.catalog.LoadTableByUUID(ctx, job.TableUUID)
	if err != nil {
		return nil, err
	}
	action := Action(job.Kind)
	if err := validateCall(action, table, call); err != nil {
		return nil, err
	}
	switch action {
	case Compact:
		result, err = s.flushAndCompact(ctx, table, job, call)
	case Expire:
		result, err = s.expire(ctx, table, retention.ExpireOptions{
			OlderThan: call.OlderThan, RetainLast: call.RetainLast, DryRun: call.DryRun, Automatic: call.Automatic,
		})
	case Cleanup:
		result, err = s.cleanup(ctx, table, call, nil)
	case Checkpoint:
		result, err = s.checkpoint(ctx, table, job, call)
	}
	if err == nil && !call.DryRun {
		s.recordCompletion(ctx, table.UUID)
	}
	return result, err
}

// CompactResult is the result of a compact call.
type CompactResult struct {
	FlushedRows int64 `json:"flushed-rows"`
	compaction.Result
}

func (s *Service) flushAndCompact(
	ctx context.Context, table *metadata.Table, job *jobs.Job, call Call,
) (result CompactResult, err error) {
	result.FlushedRows = table.Inlined.Rows
	if !call.DryRun {
		flushed, err := s.Writer.Flush(ctx, table)
		result.FlushedRows = flushed.Rows
		if err != nil {
			return result, metadata.ClassifyFlushError(ctx, table, err)
		}
		if table, err = s.catalog.LoadTableByUUID(ctx, table.UUID); err != nil {
			return result, err
		}
	}
	if !call.DryRun {
		if sparkResult, err := s.compactor.CompactOnSpark(ctx, table, call.Where); err != nil || sparkResult != nil {
			result.Result = *cmp.Or(sparkResult, &result.Result)
			return result, err
		}
	}
	result.Result, err = s.compact(ctx, table, compaction.Options{Where: call.Where, DryRun: call.DryRun, ID: job.ID})
	return result, err
}

func (s *Service) compact(
	ctx context.Context, table *metadata.Table, options compaction.Options,
) (_ compaction.Result, err error) {
	if !options.DryRun {
		if table, err = s.Writer.RescaleOrder(ctx, table); err != nil {
			return compaction.Result{}, err
		}
	}
	options.RunParts = s.buildPartRunner(table)
	return s.compactor.Compact(ctx, table, options)
}

// buildPartRunner returns a function that runs a compaction's parts as jobs, or nil if the database permits only one
// server.
func (s *Service) buildPartRunner(
	table *metadata.Table,
) func(context.Context, []compaction.Part) ([]compaction.Outcome, error) {
	if !s.db.IsPostgres() {
		return nil
	}
	return func(ctx context.Context, parts []compaction.Part) ([]compaction.Outcome, error) {
		requests := make([]jobs.Request, len(parts))
		for i, part := range parts {
			requests[i] = jobs.Request{Kind: partKind, Table: table.Ident, TableUUID: table.UUID, Args: part}
		}
		finishedJobs, err := s.Jobs.RunParts(ctx, requests)
		if err != nil {
			return nil, err
		}
		outcomes := make([]compaction.Outcome, len(finishedJobs))
		for i, job := range finishedJobs {
			if err := job.DecodeResult(&outcomes[i]); err != nil {
				return nil, err
			}
		}
		return outcomes, nil
	}
}

func (s *Service) runPart(ctx context.Context, job *jobs.Job) (any, error) {
	var part compaction.Part
	if err := job.DecodeArgs(&part); err != nil {
		return nil, err
	}
	return s.compactor.RewritePart(ctx, part)
}

func (s *Service) expire(
	ctx context.Context, table *metadata.Table, options retention.ExpireOptions,
) (retention.Expiry, error) {
	options.ServerMaxAge = s.ExpireAfter
	expiry, err := s.collector.Expire(ctx, table, options)
	if err == nil && !options.DryRun {
		s.metrics.expiredSnapshots.Add(float64(expiry.Snapshots))
	}
	return expiry, err
}

func (s *Service) cleanup(
	ctx context.Context, table *metadata.Table, call Call, ownFilesSince *time.Time,
) (retention.Cleanup, error) {
	result, err := s.collector.Cleanup(ctx, table, retention.CleanupOptions{
		OlderThan: *cmp.Or(call.OlderThan, new(retention.DefaultAge)), Force: call.Force, DryRun: call.DryRun,
		OwnFilesSince: ownFilesSince,
	})
	if call.DryRun {
		return result, err
	}
	if err == nil {
		err = cmp.Or(s.compactor.PruneKeyCache(ctx, table), s.db.Atomic(ctx, invalidateListing(table.UUID)))
	}
	if result.DeletedFiles == 0 {
		return result, err
	}
	event := audit.Event{
		Action:    "clean-up-table",
		Namespace: table.Ident.Namespace, Name: table.Ident.Name, UUID: table.UUID, Detail: result.String(),
	}
	if err != nil { // some files may already be deleted
		event.Detail = fmt.Sprintf("stopped while deleting %d files", result.DeletedFiles)
	} else {
		s.metrics.deletedFiles.Add(float64(result.DeletedFiles))
		s.metrics.deletedBytes.Add(float64(result.DeletedBytes))
	}
	return result, cmp.Or(err, s.db.Atomic(context.WithoutCancel(ctx), audit.Statement(ctx, event)))
}
