package metadata

import (
	"context"
	"errors"
	"slices"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
)

// The states of a table after its removal from the catalog. All but stateUntracked are stored in dropped_tables.
const (
	stateUntracked    = ""
	stateRestorable   = "restorable"
	statePurgePending = "to-purge"
	statePurging      = "purging"
)

// DroppedTable is a table that was dropped.
type DroppedTable struct {
	Ident            ident.Table `json:"identifier"`
	UUID             string      `json:"table-uuid"`
	MetadataLocation string      `json:"metadata-location"`
	DroppedMS        int64       `json:"dropped-at-ms"`
	// RestorableUntilMS is when the server deletes its record of the table. The table's files are not deleted.
	RestorableUntilMS int64 `json:"restorable-until-ms"`

	state               string
	registered, lastSeq int64
}

// DropTable removes a table from the catalog and returns its UUID. Without purge, the table can be restored within
// Config.RestoreWindow. With purge, the caller must schedule Purge.
func (c *Catalog) DropTable(
	ctx context.Context, id ident.Table, purge bool, extra ...db.Statement,
) (uuid string, err error) {
	if purge {
		if err := checkWritable(id); err != nil {
			return "", err
		}
		err = retryOnConflict(ctx, func() error {
			p, err := findPointer(ctx, c.db, KindTable, id)
			uuid = p.UUID
			if err != nil {
				return err
			}
			return c.removeRelation(ctx, p, "purge-table", statePurgePending, extra)
		})
		return uuid, err
	}
	err = c.runAfterFlush(ctx, id, true, func(p pointer) error {
		uuid = p.UUID
		return c.removeRelation(ctx, p, "drop-table", stateRestorable, extra)
	})
	return uuid, err
}

func (c *Catalog) removeRelation(ctx context.Context, p pointer, action, state string, extra []db.Statement) error {
	err := c.db.Atomic(ctx, slices.Concat([]db.Statement{c.lockNames()}, buildRemovalStatements(p, state),
		[]db.Statement{auth.DeleteGrants(auth.Table(p.Ident)), buildAuditStatement(ctx, action, p.Ident, p.UUID, "")},
		extra)...)
	if err == nil {
		c.versions.remove(p.MetadataLocation)
	}
	return err
}

// buildRemovalStatements returns the statements that remove a relation. They fail with errConcurrentUpdate if its row
// no longer matches p, or if p had an empty backlog and rows have been inlined since.
func buildRemovalStatements(p pointer, state string) []db.Statement {
	// A drop records whichever version is current, but an unregister must return the final metadata location.
	condition, args := ` AND inlined_rows = 0`, []any{p.UUID, p.Ident.Namespace.Key(), p.Ident.Name}
	switch {
	case state == stateUntracked:
		condition, args = condition+` AND metadata_location = $4`, append(args, p.MetadataLocation)
	case state == statePurgePending || p.Inlined.Rows > 0:
		condition = ""
	}
	statements := []db.Statement{
		db.SQL(`UPDATE relations SET kind = kind WHERE uuid = $1 AND namespace = $2 AND name = $3`+condition, args...).
			OrFail(errConcurrentUpdate),
	}
	statements = append(statements, recordFinalVersion(p.UUID, state))
	if state != stateUntracked {
		statements = append(statements,
			db.SQL(`INSERT INTO dropped_tables
				(uuid, namespace, name, metadata_location, registered, inlined_seq, state, dropped_ms)
				SELECT uuid, namespace, name, metadata_location, registered, inlined_seq, $2, $3 FROM relations
				WHERE uuid = $1`, p.UUID, state, nowMS()),
			db.SQL(`INSERT INTO dropped_locations (location, uuid) SELECT location, uuid FROM locations
				WHERE uuid = $1`, p.UUID))
	}
	if state == stateRestorable {
		statements = append(statements, db.SQL(`INSERT INTO dropped_inlined_batches (table_uuid, seq, created_ms, data)
			SELECT table_uuid, seq, created_ms, data FROM inlined_batches WHERE table_uuid = $1`, p.UUID))
	}
	return append(statements, db.SQL(`DELETE FROM relations WHERE uuid = $1`, p.UUID))
}

func (c *Catalog) selectDropped(ctx context.Context, clauses string, args ...any) ([]DroppedTable, error) {
	dropped := []DroppedTable{}
	err := db.Each(ctx, c.db, func(row db.Row) error {
		var d DroppedTable
		var namespace string
		err := row.Scan(&d.UUID, &namespace, &d.Ident.Name, &d.MetadataLocation, &d.registered, &d.lastSeq, &d.state,
			&d.DroppedMS)
		d.Ident.Namespace = ident.ParseNamespace(namespace)
		d.RestorableUntilMS = d.DroppedMS + c.restoreWindow.Milliseconds()
		dropped = append(dropped, d)
		return err
	}, `SELECT uuid, namespace, name, metadata_location, registered, inlined_seq, state, dropped_ms
		FROM dropped_tables `+clauses, args...)
	return dropped, err
}

// getRestoreCutoffMS returns the latest drop time that is outside the restore window.
func (c *Catalog) getRestoreCutoffMS() int64 { return nowMS() - c.restoreWindow.Milliseconds() }

// ListDropped returns the restorable tables ordered by UUID, and Page.After for the next page, if there is one.
func (c *Catalog) ListDropped(ctx context.Context, page Page) ([]DroppedTable, string, error) {
	dropped, err := c.selectDropped(ctx, `WHERE state = $1 AND dropped_ms > $2 AND uuid > $3 ORDER BY uuid LIMIT $4`,
		stateRestorable, c.getRestoreCutoffMS(), page.After, page.getQueryLimit())
	if page.Size == 0 || len(dropped) <= page.Size {
		return dropped, "", err
	}
	return dropped[:page.Size], dropped[page.Size-1].UUID, err
}

// FindDropped returns a table that can be restored.
func (c *Catalog) FindDropped(ctx context.Context, uuid string) (DroppedTable, error) {
	dropped, err := c.selectDropped(ctx, `WHERE state = $1 AND dropped_ms > $2 AND uuid = $3`,
		stateRestorable, c.getRestoreCutoffMS(), uuid)
	if len(dropped) == 0 {
		return DroppedTable{}, errors.Join(err, errorIf(err == nil, newNotRestorableError(uuid)))
	}
	return dropped[0], err
}

func newNotRestorableError(uuid string) error {
	return fault.New(fault.NotFound, "no dropped table %s can be restored: it may have been restored, "+
		"purged or forgotten, or its location reused", uuid)
}

// Restore restores a dropped table under the name id, and creates its namespace if that no longer exists.
func (c *Catalog) Restore(ctx context.Context, d DroppedTable, id ident.Table, extra ...db.Statement) (*Table, error) {
	if err := checkWritable(id); err != nil {
		return nil, err
	}
	p := pointer{kind: KindTable, registered: d.registered,
		Ident: id, UUID: d.UUID, MetadataLocation: d.MetadataLocation, Inlined: Backlog{LastSeq: d.lastSeq}}
	table, err := c.loadFromPointer(ctx, p)
	if err != nil {
		return nil, err
	}
	formerLocations, err := c.listDroppedLocations(ctx, d.UUID)
	if err != nil {
		return nil, err
	}
	backlog, err := c.buildBacklogRestore(ctx, d.UUID, 0)
	if err != nil {
		return nil, err
	}
	stillDropped := db.SQL(`SELECT 1 FROM dropped_tables WHERE uuid = $1 AND state = $2 AND metadata_location = $3`,
		d.UUID, stateRestorable, d.MetadataLocation).OrFail(newNotRestorableError(d.UUID))
	return table, c.insertRelation(ctx, newRelation{
		pointer: p, action: "restore-table", location: table.Location, formerLocations: formerLocations,
		table:  table.Metadata,
		before: append(ensureNamespace(ctx, id.Namespace), stillDropped), backlog: backlog, after: extra,
	})
}

func (c *Catalog) listDroppedLocations(ctx context.Context, uuid string) ([]string, error) {
	return db.Column[string](ctx, c.db, `SELECT location FROM dropped_locations WHERE uuid = $1`, uuid)
}

// ExpireDropped deletes the records of dropped tables that are past the restore window, and returns the tables with a
// pending purge.
func (c *Catalog) ExpireDropped(ctx context.Context) ([]DroppedTable, error) {
	_, err := c.db.Exec(ctx, `DELETE FROM dropped_tables WHERE state = $1 AND dropped_ms <= $2`,
		stateRestorable, c.getRestoreCutoffMS())
	if err != nil {
		return nil, err
	}
	return c.selectDropped(ctx, `WHERE state <> $1 ORDER BY dropped_ms LIMIT 1000`, stateRestorable)
}
