package metadata

import (
	"context"
	"errors"
	"strings"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/storage"
)

// MaxLocationBytes limits a table's or view's location, as S3 limits its keys.
const MaxLocationBytes = 1024

// buildDefaultLocation returns a directory directly under the warehouse root, so that no user-specified location can
// contain a future default location. The table name in it is informational.
func (c *Catalog) buildDefaultLocation(id ident.Table, uuid string) string {
	hint := strings.Map(func(r rune) rune {
		isAlphanumeric := (r >= 'a' && r <= 'z') || (r >= 'A' && r <= 'Z') || (r >= '0' && r <= '9')
		if isAlphanumeric || r == '.' || r == '-' {
			return r
		}
		return '_'
	}, id.String())
	// Hadoop hides directories that start with a dot or an underscore.
	hint = strings.TrimLeft(hint[:min(len(hint), 80)], "._-")
	return storage.Join(c.warehouse.Root(), strings.TrimPrefix(hint+"-"+uuid, "-"))
}

// isDefaultLocation reports whether a normalized location was generated for this table, and so contains no other files.
func (c *Catalog) isDefaultLocation(location, uuid string) bool {
	ancestors := storage.Ancestors(location)
	return strings.HasSuffix(location, uuid) && len(ancestors) > 0 && ancestors[0] == c.warehouse.Root()
}

// HasDefaultLocation reports whether the table's location is the one that the server generated for it.
func (c *Catalog) HasDefaultLocation(table *Table) bool {
	location, err := storage.Normalize(table.Location)
	return err == nil && c.isDefaultLocation(location, table.UUID)
}

// buildOverlapQuery returns a query for the UUIDs in the SQL table whose location equals, contains or is inside the
// given location. Both branches of the union use the index.
func buildOverlapQuery(table, location string, args ...any) (string, []any) {
	ancestors, args := db.List(args, append(storage.Ancestors(location), location))
	after, args := db.List(args, []string{location + "/"})
	before, args := db.List(args, []string{location + "0"}) // '0' follows '/'
	return `SELECT uuid FROM ` + table + ` WHERE location IN (` + ancestors + `)
		UNION ALL SELECT uuid FROM ` + table + ` WHERE location > ` + after + ` AND location < ` + before, args
}

// Overlaps reports whether a normalized location overlaps that of a live table or view, other than the one with this
// UUID.
func (c *Catalog) Overlaps(ctx context.Context, location, uuid string) (bool, error) {
	guard := guardNoOverlap(location, uuid)
	err := c.db.QueryRow(ctx, guard.SQL, guard.Args...).Scan(new(int))
	if errors.Is(err, db.ErrNoRows) {
		return true, nil
	}
	return false, err
}

func guardNoOverlap(location, uuid string) db.Statement {
	owners, args := buildOverlapQuery("locations", location, uuid)
	return db.SQL(`SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM (`+owners+`) AS owners WHERE uuid <> $1)`, args...).
		OrFail(fault.New(fault.Invalid, "the location %s overlaps that of another table or view", location))
}

// validateLocation checks a user-specified location before any file is written there, and returns it normalized.
func (c *Catalog) validateLocation(ctx context.Context, location, uuid string) (string, error) {
	return c.validateReplacementLocation(ctx, location, uuid, uuid)
}

// validateReplacementLocation is validateLocation for a relation that replaces the one whose UUID is replaced.
func (c *Catalog) validateReplacementLocation(ctx context.Context, location, uuid, replaced string) (string, error) {
	if len(location) > MaxLocationBytes {
		return "", fault.New(fault.Invalid, "the location is longer than the limit of %d bytes", MaxLocationBytes)
	}
	normalized, err := c.warehouse.CheckLocation(ctx, location)
	if err != nil {
		return "", err
	}
	if overlaps, err := c.Overlaps(ctx, normalized, replaced); err != nil || overlaps {
		return "", errors.Join(err, errorIf(overlaps, guardNoOverlap(normalized, uuid).Guard))
	}
	owners, args := buildOverlapQuery("dropped_locations", normalized, uuid)
	dropped, err := c.selectDropped(ctx, `WHERE uuid IN (SELECT $1 UNION ALL `+owners+`)`, args...)
	if err != nil {
		return "", err
	}
	for _, d := range dropped {
		// Reusing a dropped table's location lets the new table read its files, and makes the dropped table
		// unrestorable.
		if !auth.FromContext(ctx).Can(auth.Write, auth.Table(d.Ident)) {
			return "", fault.New(fault.Forbidden,
				"the location %s, or the UUID, belongs to a dropped table that you have no write privilege on",
				normalized)
		}
	}
	return normalized, c.cancelPurges(ctx, dropped, uuid)
}

func errorIf(condition bool, err error) error {
	if condition {
		return err
	}
	return nil
}

// claimLocation returns the statements that assign a normalized location to a relation. They require lockNames. A
// dropped table in that location can no longer be restored or purged.
func claimLocation(location, uuid string) []db.Statement {
	owners, args := buildOverlapQuery("dropped_locations", location)
	return []db.Statement{
		guardNoOverlap(location, uuid),
		db.SQL(`DELETE FROM dropped_tables WHERE uuid IN (`+owners+`)`, args...),
		db.SQL(`INSERT INTO locations (location, uuid) VALUES ($1, $2) ON CONFLICT DO NOTHING`, location, uuid),
	}
}

// findPathOwner returns the UUID of the live table or view whose location contains a normalized path, or "".
func (c *Catalog) findPathOwner(ctx context.Context, path string) (string, error) {
	var candidates []string
	for _, directory := range storage.Ancestors(path) {
		if len(directory) <= MaxLocationBytes+len("file://") {
			candidates = append(candidates, directory)
		}
	}
	list, args := db.List(nil, candidates)
	owners, err := db.Column[string](ctx, c.db, `SELECT uuid FROM locations WHERE location IN (`+list+`) LIMIT 1`,
		args...)
	if len(owners) == 0 {
		return "", err
	}
	return owners[0], err
}

// tableFS is the warehouse scoped to a table's location, with read access to its former locations.
type tableFS struct {
	storage.FS
	catalog        *Catalog
	location, uuid string
}

func (c *Catalog) newTableFS(location, uuid string) storage.FS {
	normalized, _ := storage.Normalize(location) // the scope reports a bad location on first use
	return &tableFS{catalog: c, location: normalized, uuid: uuid, FS: c.warehouse.Scoped(location, nil)}
}

func (f *tableFS) selectReader(ctx context.Context, path string) (storage.FS, error) {
	normalized, err := storage.Normalize(path)
	if err != nil || storage.Within(f.location, normalized) {
		return f.FS, err
	}
	switch owner, err := f.catalog.findPathOwner(ctx, normalized); {
	case err != nil || owner == "":
		return f.FS, err
	case owner == f.uuid:
		return f.catalog.warehouse.Unscoped(), nil
	}
	return nil, fault.New(fault.Forbidden, "%s is outside the table's location, and belongs to another table",
		normalized)
}

func (f *tableFS) Open(ctx context.Context, path string) (storage.File, error) {
	files, err := f.selectReader(ctx, path)
	if err != nil {
		return nil, err
	}
	return files.Open(ctx, path)
}

func (f *tableFS) ReadFile(ctx context.Context, path string) ([]byte, error) {
	files, err := f.selectReader(ctx, path)
	if err != nil {
		return nil, err
	}
	return files.ReadFile(ctx, path)
}

func (f *tableFS) Stat(ctx context.Context, path string) (storage.Info, error) {
	files, err := f.selectReader(ctx, path)
	if err != nil {
		return storage.Info{}, err
	}
	return files.Stat(ctx, path)
}
