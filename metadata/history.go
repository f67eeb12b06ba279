package metadata

import (
	"context"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// Commits thin a table's history themselves, so its size is bounded at any commit rate without a background job.

// The values of the property restcatalog.maintenance that the server tests for. The third value is "manual".
const (
	MaintenanceAuto = "auto"
	MaintenanceOff  = "off"
)

// MaintenanceMode returns the table's restcatalog.maintenance. The default is "off" for a registered table, and
// otherwise "auto".
func (t *Table) MaintenanceMode() string {
	switch mode, isSet := t.Properties[tablemeta.PropMaintenance]; {
	case isSet:
		return mode
	case t.Registered:
		return MaintenanceOff
	}
	return MaintenanceAuto
}

// ListPinned returns the ids of the snapshots that leases currently pin. An operation that pins one later reloads the
// table, and so starts from the current head or a newer one.
func (c *Catalog) ListPinned(ctx context.Context, table *Table) (ids []int64, err error) {
	claims, err := c.leases.ListActive(ctx, table.UUID)
	for _, claim := range claims {
		if claim.SnapshotID != 0 {
			ids = append(ids, claim.SnapshotID)
		}
	}
	return ids, err
}

// planThinning returns the ids of the snapshots that the commit of a new version should also remove.
func (c *Catalog) planThinning(ctx context.Context, next *Table) ([]int64, error) {
	if next.MaintenanceMode() != MaintenanceAuto || !next.GetBoolProperty(tablemeta.PropGCEnabled, true) {
		return nil, nil
	}
	ids := next.ListThinnable()
	if !next.IsThinningDue(len(ids)) {
		return nil, nil
	}
	pinned, err := c.ListPinned(ctx, next)
	if err != nil {
		return nil, err
	}
	return next.FilterRemovable(ids, pinned), nil
}

// checkExpiryAcrossGap rejects a removal of snapshots after which the client would delete files that the table needs.
func (change Change) checkExpiryAcrossGap(table *Table) error {
	removesSnapshots := slices.ContainsFunc(change.Updates, func(u tablemeta.Update) bool {
		return len(u.SnapshotIDs) > 0
	})
	if change.AssumesUnbrokenHistory && removesSnapshots && len(table.EarlierLog) > 0 {
		return fault.New(fault.Invalid,
			"the history of %s has gaps, across which this client's expiry could delete live data files; "+
				"use Iceberg's Java library 1.10 or later, or POST …/expire", table.Ident)
	}
	return nil
}

// removeUnloggedFiles deletes the metadata files that a commit removed from the metadata log. In a registered table it
// deletes only files that this catalog wrote, unless write.metadata.delete-after-commit.enabled is true.
func removeUnloggedFiles(ctx context.Context, s *commitStep) {
	isEnabled := s.next.GetBoolProperty(tablemeta.PropDeleteAfterCommit, s.next.GetBoolProperty(tablemeta.PropGCEnabled, true))
	if !isEnabled || !s.hasChanges() || s.isCreate() {
		return
	}
	onlyOwn := s.next.Registered && !s.next.GetBoolProperty(tablemeta.PropDeleteAfterCommit, false)
	unloggedCount := len(s.current.MetadataLog) + 1 - len(s.next.MetadataLog)
	for _, entry := range s.current.MetadataLog[:unloggedCount] {
		path := entry.MetadataFile
		isForeign := onlyOwn && entry.TimestampMS <= s.next.createdMS
		isSamePath := func(logged string) bool { return logged == path }
		if !isForeign && isWithin(s.next.Location, path) && !s.next.hasMetadataFile(isSamePath) {
			removeUnreferencedFile(ctx, s.next.FS, path)
		}
	}
}

// Limits on the uncompressed size of a metadata file. Each is below the next, so that acknowledged rows can always be
// flushed, and retention properties can still be set on a table that accepts no more snapshots.
const (
	// MaxMetadataBytesForInsert is the size from which a table rejects inserts.
	MaxMetadataBytesForInsert = 120 << 20
	// MaxMetadataBytes limits a commit that adds a snapshot. A table of 100,000 snapshots fits.
	MaxMetadataBytes                = 128 << 20
	maxMetadataBytesWithoutSnapshot = 130 << 20
	maxMetadataFileBytes            = 132 << 20
)

// MetadataSizeHint tells a user how to make a table's metadata smaller.
const MetadataSizeHint = "set the table property " + tablemeta.PropMaxSnapshots +
	", or expire old snapshots with POST …/expire"

func newMetadataLimitError(table *Table, limit uint64) error {
	return fault.New(fault.TooLarge, "the metadata of %s takes %s with %d snapshots, which exceeds the limit of %s; %s",
		table.Ident, humanize.IBytes(uint64(len(table.JSON()))), len(table.Snapshots), humanize.IBytes(limit),
		MetadataSizeHint)
}

// CheckMetadataSizeForInsert returns a fault.TooLarge if the table's metadata is too near its limit for new rows.
func (t *Table) CheckMetadataSizeForInsert() error {
	if len(t.JSON()) > MaxMetadataBytesForInsert {
		return newMetadataLimitError(t, MaxMetadataBytesForInsert)
	}
	return nil
}

// checkMetadataSize rejects a version that grows past the limit for its kind of commit.
func (s *commitStep) checkMetadataSize() error {
	limit := maxMetadataBytesWithoutSnapshot
	switch {
	case s.flushedBatch > 0:
		limit = maxMetadataFileBytes
	case slices.ContainsFunc(s.updates, isAddSnapshot):
		limit = MaxMetadataBytes
	}
	if size := len(s.next.JSON()); size > limit && size > len(s.current.JSON()) {
		return newMetadataLimitError(s.next, uint64(limit))
	}
	return nil
}
