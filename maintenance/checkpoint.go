package maintenance

import (
	"cmp"
	"context"
	"errors"

	"github.com/restcatalog/restcatalog/compaction"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/maintenance/retention"
	"github.com/restcatalog/restcatalog/metadata"
)

// Checkpointed is the result of one table's checkpoint. A step that did not apply is omitted.
type Checkpointed struct {
	DryRun      bool               `json:"dry-run"`
	FlushedRows int64              `json:"flushed-rows"`
	Compaction  compaction.Result  `json:"compaction"`
	Expiry      *retention.Expiry  `json:"expiry,omitempty"`
	Cleanup     *retention.Cleanup `json:"cleanup,omitempty"`
}

func (s *Service) checkpoint(
	ctx context.Context, table *metadata.Table, job *jobs.Job, call Call,
) (Checkpointed, error) {
	call = Call{DryRun: call.DryRun}
	compacted, compactErr := s.flushAndCompact(ctx, table, job, call)
	result := Checkpointed{DryRun: call.DryRun, FlushedRows: compacted.FlushedRows, Compaction: compacted.Result}
	if ctx.Err() != nil || !retention.IsGCEnabled(table.Metadata) {
		return result, compactErr
	}
	// Expiry runs even after a failed flush or compaction, since oversized metadata may have caused the failure.
	expiry, err := s.expire(ctx, table, retention.ExpireOptions{DryRun: call.DryRun, Automatic: true})
	if rules, _ := retention.ParseRules(table.Metadata, s.ExpireAfter); rules.IsConfigured || expiry.Snapshots > 0 {
		result.Expiry = &expiry
	}
	// A table that cannot be compacted, such as one of ORC files, is still cleaned up.
	if err != nil || (compactErr != nil && !errors.Is(compactErr, compaction.ErrAllSkipped)) {
		return result, cmp.Or(compactErr, err)
	}
	result.Cleanup = new(retention.Cleanup)
	*result.Cleanup, err = s.cleanup(ctx, table, call, nil)
	return result, cmp.Or(err, compactErr)
}

// StartCheckpoints is Start for a checkpoint of every table in a namespace and below it; nil means all.
func (s *Service) StartCheckpoints(
	ctx context.Context, namespace ident.Namespace, call Call, wait bool,
) (*jobs.Job, error) {
	if len(namespace) > 0 {
		if _, err := s.catalog.NamespaceProperties(ctx, namespace); err != nil {
			return nil, err
		}
	}
	return s.submitJob(ctx, jobs.Request{
		Kind: string(Checkpoint), Table: ident.Table{Namespace: namespace}, Args: call,
	}, wait)
}

// MultiCheckpointResult is the result of a checkpoint of many tables. One table's failure does not stop the others.
type MultiCheckpointResult struct {
	DryRun       bool              `json:"dry-run"`
	Checkpointed int               `json:"checkpointed"`
	Skipped      int               `json:"skipped"`
	Failed       int               `json:"failed"`
	Tables       []TableCheckpoint `json:"tables"`
}

// maxCheckpointsReported bounds the reported tables, separately for failures and for the rest.
const maxCheckpointsReported = 1000

// TableCheckpoint is one table's part of Checkpoints.
type TableCheckpoint struct {
	Table   ident.Table `json:"table"`
	Skipped string      `json:"skipped,omitempty"`
	Error   string      `json:"error,omitempty"`
	*Checkpointed
}

func (s *Service) checkpointAll(ctx context.Context, job *jobs.Job, call Call) (MultiCheckpointResult, error) {
	result := MultiCheckpointResult{DryRun: call.DryRun, Tables: []TableCheckpoint{}}
	var entries []metadata.Entry
	for entry, err := range s.catalog.AllTables(ctx, job.Table.Namespace) {
		if err != nil {
			return result, err
		}
		entries = append(entries, entry)
	}
	for i, entry := range entries {
		jobs.ReportProgress(ctx, jobs.Progress{
			Done: int64(i), Total: int64(len(entries)), Unit: "tables", Message: entry.Ident.String(),
		})
		tableResult, err := s.checkpointEntry(ctx, entry, call)
		if ctx.Err() != nil {
			return result, context.Cause(ctx)
		}
		switch {
		case fault.Is(err, fault.NoSuchTable):
			continue
		case err != nil:
			tableResult.Error = formatUserError(ctx, err)
			result.Failed++
		case tableResult.Skipped != "":
			result.Skipped++
		default:
			result.Checkpointed++
		}
		if len(result.Tables) < maxCheckpointsReported || (err != nil && result.Failed <= maxCheckpointsReported) {
			result.Tables = append(result.Tables, tableResult)
		}
	}
	return result, nil
}

func (s *Service) checkpointEntry(ctx context.Context, entry metadata.Entry, call Call) (TableCheckpoint, error) {
	tableResult := TableCheckpoint{Table: entry.Ident}
	table, err := s.catalog.LoadTableByUUID(ctx, entry.UUID)
	if err != nil {
		return tableResult, err
	}
	if err := validateCall(Checkpoint, table, Call{}); err != nil {
		tableResult.Skipped = err.Error()
		return tableResult, nil
	}
	finishedJobs, err := s.Jobs.RunParts(ctx, []jobs.Request{buildJobRequest(Checkpoint, table.Ident, table.UUID, call)})
	if err != nil {
		return tableResult, err
	}
	err = finishedJobs[0].DecodeResult(&tableResult.Checkpointed)
	return tableResult, err
}
