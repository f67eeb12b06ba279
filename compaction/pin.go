package compaction

// Background compaction yields to engines' running statements (see lease.Statement): it excludes the files of the
// newest pinned snapshot, and still compacts the files added since. A statement is detected only after its scan, so a
// compaction may already have committed; RestorePinnedFiles then reverts it. Each side writes first (the lease, the
// snapshot) and then reads what the other writes, so at least one detects a race, even across servers.

import (
	"context"
	"log/slog"
	"slices"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// ErrSuspended rejects a commit of a background job.
var ErrSuspended = fault.New(fault.Busy,
	"background work on the table is paused, backed off, turned off or waiting for an engine")

// Pin is the newest snapshot of main that a running statement has scanned. Its zero value pins nothing.
type Pin struct {
	Snapshot *tablemeta.Snapshot
	// UntilMS is when the last lease on that snapshot ends.
	UntilMS int64
	// descendants holds the ids of the snapshots since.
	descendants map[int64]bool
}

// FindPin returns a table's Pin.
func (c *Compactor) FindPin(ctx context.Context, table *metadata.Table) (Pin, error) {
	statements, err := c.Leases.ListStatements(ctx, table.UUID, table.CompactionMaxWait())
	if err != nil || len(statements) == 0 {
		return Pin{}, err
	}
	untilMS := map[int64]int64{}
	for _, statement := range statements {
		untilMS[statement.SnapshotID] = max(untilMS[statement.SnapshotID], statement.UntilMS)
	}
	descendants := map[int64]bool{}
	for s := range table.Ancestors(table.CurrentSnapshot()) {
		if untilMS[s.ID] > 0 {
			return Pin{s, untilMS[s.ID], descendants}, nil
		}
		descendants[s.ID] = true
	}
	return Pin{}, nil
}

// covers reports whether the pinned snapshot contains the live files that the given snapshot added.
func (p Pin) covers(addedBy int64) bool { return p.Snapshot != nil && !p.descendants[addedBy] }

// findPinForJob returns the Pin that a job must respect. An on-demand compaction respects none.
func (c *Compactor) findPinForJob(ctx context.Context, table *metadata.Table, job Job) (Pin, error) {
	if !job.Background {
		return Pin{}, nil
	}
	return c.FindPin(ctx, table)
}

// checkPin returns ErrSuspended if a job must not remove one of the files.
func (c *Compactor) checkPin(ctx context.Context, table *metadata.Table, job Job, removed []manifest.File) error {
	pin, err := c.findPinForJob(ctx, table, job)
	if slices.ContainsFunc(removed, func(f manifest.File) bool { return pin.covers(f.SnapshotID) }) {
		return ErrSuspended
	}
	return err
}

// CheckPinAllowsConversion returns ErrSuspended if a job must not add position deletes, which could conflict with a
// statement's. Conversions continue while a client keeps deleting rows, since its delete files would otherwise
// accumulate.
func (c *Compactor) CheckPinAllowsConversion(ctx context.Context, table *metadata.Table, job Job) error {
	pin, err := c.findPinForJob(ctx, table, job)
	if pin.Snapshot == nil {
		return err
	}
	for id := range pin.descendants {
		operation := table.SnapshotByID(id).Operation()
		if operation == tablemeta.OpOverwrite || operation == tablemeta.OpDelete {
			return nil
		}
	}
	return ErrSuspended
}

// RestorePinnedFiles reverts the compactions that have removed files of a table's pinned snapshot.
func (c *Compactor) RestorePinnedFiles(ctx context.Context, tableUUID string) error {
	table, err := c.Catalog.LoadTableByUUID(ctx, tableUUID)
	if err != nil {
		return err
	}
	pin, err := c.FindPin(ctx, table)
	if err != nil || pin.Snapshot == nil || !snapshot.HasCompactionSince(table.Metadata, pin.Snapshot) {
		return err
	}
	fileLease, err := c.Leases.Acquire(ctx, table.UUID, 0)
	if err != nil {
		return err
	}
	defer fileLease.Release()
	_, err = c.commit(ctx, table, fileLease, Job{},
		func(current *metadata.Table, b snapshot.Builder) (*snapshot.Result, error) {
			pin, err := c.FindPin(ctx, current)
			if err != nil || pin.Snapshot == nil {
				return nil, err
			}
			return b.RestoreFiles(ctx, pin.Snapshot)
		})
	return err
}

// recheckPin runs after a job's commit, which may have raced with the start of a statement.
func (c *Compactor) recheckPin(ctx context.Context, tableUUID string, job Job) {
	if !job.Background {
		return
	}
	if err := c.RestorePinnedFiles(ctx, tableUUID); err != nil {
		slog.WarnContext(ctx, "cannot check a compaction against running statements", "table-uuid", tableUUID,
			"error", err)
	}
}
