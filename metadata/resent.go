package metadata

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"
	"uuid"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/internal/jsontree"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// A client resends a commit whose response it did not receive, and deletes its data files if the resent commit is
// rejected. So a commit that was already applied must be detected and reported as successful.

// findAppliedTables returns the tables that an earlier copy of a rejected commit changed, or nil if it finds no
// evidence of one. Changes without updates are skipped, because their requirements may no longer hold.
func (c *Catalog) findAppliedTables(ctx context.Context, changes []Change) (tables []*Table, err error) {
	// A change without snapshots may be repeated deliberately after it was reverted, but not together with the same
	// snapshots.
	hasSnapshots := slices.ContainsFunc(changes, Change.addsSnapshots)
	for _, change := range changes {
		if len(change.Updates) == 0 {
			continue
		}
		table, err := c.loadTargetTable(ctx, change)
		if err != nil {
			return nil, errorIf(!fault.Is(err, fault.NoSuchTable), ignoreUnreadable(err))
		}
		wasApplied := change.wasAppliedTo(table) || (hasSnapshots && change.createdVersionOf(table))
		if !wasApplied {
			return nil, nil
		}
		tables = append(tables, table)
	}
	return tables, nil
}

// loadTargetTable returns the table that a change targets, even if it has been renamed or dropped.
func (c *Catalog) loadTargetTable(ctx context.Context, change Change) (*Table, error) {
	id := change.findTableUUID()
	table, err := c.LoadTable(ctx, change.Ident)
	if id == "" {
		return table, err
	}
	isSameTable := err == nil && strings.EqualFold(table.UUID, id)
	if isSameTable || (err != nil && !fault.Is(err, fault.NoSuchTable)) {
		return table, err
	}
	table, err = c.LoadTableByUUID(ctx, id)
	if fault.Is(err, fault.NoSuchTable) {
		var d DroppedTable
		d, err = c.FindDropped(ctx, id)
		if err == nil {
			table, err = c.loadFromPointer(ctx, pointer{
				Ident: d.Ident, UUID: d.UUID, MetadataLocation: d.MetadataLocation,
			})
		}
	}
	if err != nil {
		return nil, err
	}
	table.isRenamedOrDropped = true
	return table, nil
}

// wasAppliedTo reports whether an earlier copy of the change was applied to the table.
func (change Change) wasAppliedTo(table *Table) bool {
	switch {
	case change.IsCreate() && table.isRenamedOrDropped:
		return change.createdVersionOf(table) // the digest includes the table name
	case change.addsSnapshots():
		return change.hasSnapshotsIn(table) || change.createdVersionOf(table) // the snapshots may have expired
	case change.IsCreate():
		return table.UUID == change.findTableUUID()
	}
	return change.isAlreadyInEffect(table)
}

// hasSnapshotsIn reports whether the change adds snapshots, and the table has every one of them.
func (change Change) hasSnapshotsIn(table *Table) bool {
	isApplied := false
	for i := range change.Updates {
		if sent := change.Updates[i].Snapshot; sent != nil && change.Updates[i].Action == tablemeta.ActionAddSnapshot {
			stored := table.FindSnapshot(sent.ID)
			isApplied = stored != nil &&
				(stored.ManifestList == sent.ManifestList || stored.Summary[RebasedFromKey] == sent.ManifestList)
			if !isApplied {
				return false
			}
		}
	}
	return isApplied
}

// isAlreadyInEffect reports whether the change adds no snapshot, created one of the table's versions, and would change
// nothing if applied again.
func (change Change) isAlreadyInEffect(table *Table) bool {
	if change.addsSnapshots() || !change.createdVersionOf(table) {
		return false
	}
	reapplied, err := tablemeta.Apply(table.Metadata, "", change.Updates, time.Now())
	return err == nil && reapplied == table.Metadata
}

// createdVersionOf reports whether the change created a version that is current or still in the table's metadata log.
func (change Change) createdVersionOf(table *Table) bool {
	digestPart := "-" + change.computeDigest() + "-"
	return table.hasMetadataFile(func(path string) bool { return strings.Contains(path, digestPart) })
}

// newFileID returns a UUID-formatted id that starts with the change's digest, for the metadata file that the change
// creates.
func (change Change) newFileID() string {
	digest := change.computeDigest()
	return digest + uuid.New().String()[len(digest):]
}

// computeDigest returns a hash of the change, formatted as the first 13 characters of a UUID.
func (change Change) computeDigest() string {
	var identity []any // snapshots identify a change uniquely, and are cheap to encode
	for i := range change.Updates {
		if sent := change.Updates[i].Snapshot; sent != nil && change.Updates[i].Action == tablemeta.ActionAddSnapshot {
			identity = append(identity, sent.ID, sent.ManifestList)
		}
	}
	if identity == nil {
		identity = []any{change.Requirements, change.Updates}
	}
	if change.IsCreate() {
		identity = append(identity, change.Ident)
	}
	sum := sha256.Sum256(jsontree.Encode(identity))
	return hex.EncodeToString(sum[:4]) + "-" + hex.EncodeToString(sum[4:6])
}
