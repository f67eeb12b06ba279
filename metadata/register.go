package metadata

import (
	"context"
	"errors"
	"uuid"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// RegisterTable adds a table from its metadata file, without copying files. With overwrite, an existing table of that
// name is dropped without purge in the same transaction.
//
// Registering the current or a later metadata file of the same table, as after a database restore, keeps the inlined
// rows that the file does not yet contain.
func (c *Catalog) RegisterTable(
	ctx context.Context, id ident.Table, path string, overwrite bool, extra ...db.Statement,
) (table *Table, err error) {
	register := func(replaced pointer) (err error) {
		table, err = c.register(ctx, id, path, replaced, extra)
		return err
	}
	err = c.CheckNameAvailable(ctx, KindTable, id)
	if err == nil {
		err = retryOnConflict(ctx, func() error { return register(pointer{}) })
		return table, err
	}
	if !overwrite || !fault.Is(err, fault.AlreadyExists) || c.Exists(ctx, KindTable, id) != nil {
		return nil, err
	}
	// backlogLocation is the table's metadata location when an attempt found that path continues its backlog.
	var backlogLocation string
	err = retryOnConflict(ctx, func() error {
		replaced, err := findPointer(ctx, c.db, KindTable, id)
		if err != nil {
			return err
		}
		if backlogLocation != "" && backlogLocation != replaced.MetadataLocation {
			// A flush may have moved the inlined rows into a snapshot that path does not contain.
			return fault.New(fault.Conflict,
				"table %s had a concurrent commit or flush, whose rows may be missing from %s; nothing was registered",
				id, path)
		}
		if replaced.Inlined.Rows > 0 && c.continuesBacklog(ctx, replaced, path) {
			backlogLocation = replaced.MetadataLocation
			return register(replaced)
		}
		return c.runAfterFlush(ctx, id, true, register)
	})
	return table, err
}

// continuesBacklog reports whether path is the table's current metadata file, or a later one that records its last
// flushed batch.
func (c *Catalog) continuesBacklog(ctx context.Context, table pointer, path string) bool {
	normalPath, _ := storage.Normalize(path)
	if currentPath, err := storage.Normalize(table.MetadataLocation); err == nil && normalPath == currentPath {
		return true
	}
	number, _ := FileNumber(path)
	currentNumber, _ := FileNumber(table.MetadataLocation)
	if number < currentNumber || c.checkFileOwner(ctx, path, table.UUID) != nil {
		return false
	}
	v, err := c.readVersion(ctx, path)
	return err == nil && v.UUID == table.UUID && v.FlushedBatch > 0
}

func (c *Catalog) register(
	ctx context.Context, id ident.Table, path string, replaced pointer, extra []db.Statement,
) (*Table, error) {
	if err := c.checkFileOwner(ctx, path, replaced.UUID); err != nil {
		return nil, err
	}
	v, err := c.readVersion(ctx, path)
	if err != nil {
		return nil, toRegisterError(err)
	}
	if _, err := uuid.Parse(v.UUID); err != nil {
		return nil, fault.New(fault.Invalid, "%s has no table-uuid; any commit with a current engine adds one", path)
	}
	relation := newRelation{
		kind: KindTable, registered: 1, Ident: id, UUID: v.UUID, MetadataLocation: path,
		action: "register-table", location: v.Location, table: v.Metadata, after: extra,
	}
	if err := c.checkFlushedBatches(ctx, path, v.Metadata); err != nil {
		return nil, err
	}
	relation.Inlined.LastSeq = v.FlushedBatch
	relation.backlog, err = c.buildBacklogRestore(ctx, v.UUID, v.FlushedBatch)
	if err != nil {
		return nil, err
	}
	owner := v.UUID
	if replaced.UUID != "" {
		owner, relation.before = replaced.UUID, buildRemovalStatements(replaced, stateRestorable)
	}
	if replaced.UUID == v.UUID {
		relation.before = append([]db.Statement{guardUnchanged(replaced)}, relation.before...)
		relation.Inlined.LastSeq = max(v.FlushedBatch, replaced.Inlined.LastSeq)
		relation.formerLocations, err = db.Column[string](ctx, c.db, `SELECT location FROM locations WHERE uuid = $1`,
			v.UUID)
		if err != nil {
			return nil, err
		}
	} else if replaced.UUID != "" {
		relation.before = append(relation.before, buildAuditStatement(ctx, "drop-table", id, replaced.UUID, ""))
	}
	relation.before = append(relation.before, guardNotPurging(v.UUID)...)
	relation.before = append(relation.before, c.recordReplacedVersion(ctx, replaced, v.Metadata)...)
	if _, err := c.validateReplacementLocation(ctx, v.Location, v.UUID, owner); err != nil {
		return nil, err
	}
	if err := c.insertRelation(ctx, relation); err != nil {
		return nil, err
	}
	c.versions.put(path, v)
	return newTable(relation.pointer, v), nil
}

// checkFlushedBatches rejects a metadata file that records a batch as flushed although the batch is newer than the file.
// After a database restore, an insert reuses such a batch number, and the registration would discard its rows.
func (c *Catalog) checkFlushedBatches(ctx context.Context, path string, table *tablemeta.Metadata) error {
	_, rowCount, err := c.countBatches(ctx,
		`SELECT data FROM inlined_batches WHERE table_uuid = $1 AND seq <= $2 AND created_ms > $3`,
		table.UUID, table.FlushedBatch, table.LastUpdatedMS)
	if err != nil || rowCount == 0 {
		return err
	}
	return fault.New(fault.Conflict, "registering %s would discard the last %d inlined rows, which were inserted after it "+
		"was written; export and discard the table's inlined-rows, register, and insert those rows again", path, rowCount)
}

// checkFileOwner rejects a path inside the location of a live table or view whose UUID is not uuid.
func (c *Catalog) checkFileOwner(ctx context.Context, path, uuid string) error {
	normalized, err := storage.Normalize(path)
	if err != nil {
		return err
	}
	owner, err := c.findPathOwner(ctx, normalized)
	return errors.Join(err, errorIf(owner != "" && owner != uuid,
		fault.New(fault.Invalid, "%s overlaps the location of another table or view; unregister or drop that one first",
			path)))
}

// toRegisterError converts a fault.Corrupt to a fault.Invalid, because the request specified the file.
func toRegisterError(err error) error {
	if fault.Is(err, fault.Corrupt) {
		return fault.New(fault.Invalid, "cannot register: %w", err)
	}
	return err
}

// UnregisterTable removes a table from the catalog without deleting its files, and returns its last version.
func (c *Catalog) UnregisterTable(ctx context.Context, id ident.Table) (table *Table, err error) {
	err = c.runAfterFlush(ctx, id, false, func(p pointer) error {
		table, err = c.loadFromPointer(ctx, p)
		if err != nil {
			return err
		}
		return c.removeRelation(ctx, p, "unregister-table", stateUntracked, nil)
	})
	return table, err
}
