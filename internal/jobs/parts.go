package jobs

import (
	"context"
	"errors"
)

// RunParts runs requests as child jobs ("parts") of the job that ctx belongs to, and
// returns them in order when all have finished. Idle workers on any server execute
// parts, and the caller executes the rest sequentially, so no free worker is required.
// It returns the error of the first failed part, and cancels the unfinished ones.
// A part must not have the same Request.Exclusive as its parent.
func (q *Queue) RunParts(ctx context.Context, requests []Request) ([]*Job, error) {
	parent, ok := ctx.Value(executionKey{}).(*execution)
	if !ok {
		return nil, errors.New("cannot run parts: the context does not belong to a job")
	}
	cancelParts := func(ctx context.Context) error {
		return q.db.Atomic(ctx, buildCancelStatements("parent_id", parent.job.ID)...)
	}
	// An earlier attempt of the parent may have left unfinished parts.
	if err := cancelParts(ctx); err != nil {
		return nil, err
	}
	parts, err := q.insertParts(ctx, parent.job.ID, requests)
	if err == nil {
		err = q.completeParts(ctx, parts)
	}
	if err != nil {
		return parts, errors.Join(err, cancelParts(context.WithoutCancel(ctx)))
	}
	return parts, nil
}

// insertParts reserves the first part for the caller, and offers the others to the workers.
func (q *Queue) insertParts(ctx context.Context, parentID string, requests []Request) ([]*Job, error) {
	var parts []*Job
	mode := inline
	for _, request := range requests {
		request.DedupKey = ""
		part, err := q.insertJob(ctx, request, parentID, mode)
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
		mode = background
	}
	return parts, nil
}

// completeParts executes the unclaimed parts, waits for the others, and replaces each with its finished record.
func (q *Queue) completeParts(ctx context.Context, parts []*Job) error {
	reportProgress := func(doneCount int) {
		ReportProgress(ctx, Progress{Done: int64(doneCount), Total: int64(len(parts)), Unit: "parts"})
	}
	for i := range parts {
		part, err := q.claimJob(ctx, parts[i].ID)
		if err == nil {
			parts[i] = part
			err = q.execute(ctx, part, inline)
		}
		if err != nil && !errors.Is(err, errNotClaimable) && !errors.Is(err, errSuperseded) {
			return err
		}
		reportProgress(i)
	}
	for i := range parts {
		if parts[i].State.IsFinal() {
			continue
		}
		part, err := q.runInline(ctx, parts[i].ID)
		if err != nil {
			return err
		}
		parts[i] = part
	}
	reportProgress(len(parts))
	return nil
}
