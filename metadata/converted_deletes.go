package metadata

import (
	"cmp"
	"context"
	"slices"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// restoreConvertedDeletes amends a client's compaction with the equality deletes that the server converted while it
// ran. Iceberg's Java library checks for conflicting deletes only in overwrite and delete snapshots, so it does not
// detect them.
func (c *Catalog) restoreConvertedDeletes(ctx context.Context, s *commitStep) error {
	builder := snapshot.Builder{FS: s.current.FS, Manifests: c.manifests, Metadata: s.current.Metadata}
	// bases maps each snapshot that the step adds to its newest ancestor that is already in the table.
	bases := map[int64]*tablemeta.Snapshot{}
	var amendedID *int64
	for i, update := range s.updates {
		client := update.Snapshot
		if update.Action != tablemeta.ActionAddSnapshot || client == nil || client.ParentID == nil {
			continue
		}
		if isSameID(client.ParentID, amendedID) {
			return fault.New(fault.CommitConflict,
				"equality deletes were converted while snapshot %d was being written; commit it without descendants, "+
					"or run it again", *amendedID)
		}
		bases[client.ID] = cmp.Or(s.current.SnapshotByID(*client.ParentID), bases[*client.ParentID])
		deletes, err := builder.FindConvertedDeletes(ctx, client, bases[client.ID])
		if err != nil {
			return err
		}
		if len(deletes) == 0 {
			continue
		}
		builder.Summary = map[string]string{RebasedFromKey: cmp.Or(client.Summary[RebasedFromKey], client.ManifestList)}
		result, err := builder.RestoreDeletes(ctx, client, deletes)
		if err != nil {
			return err
		}
		s.rebased, s.updates = append(s.rebased, result), slices.Clone(s.updates)
		s.updates[i], amendedID = tablemeta.AddSnapshot(result.Snapshot), &client.ID
	}
	return nil
}
