package metadata

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/restcatalog/restcatalog/internal/audit"
	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
)

// Kind distinguishes tables from views, which share one name space.
type Kind string

// The kinds of relation.
const (
	KindTable Kind = "table"
	KindView  Kind = "view"
)

// Clients and the compatibility kit match on the first words of these messages.

func (k Kind) title() string { return map[Kind]string{KindTable: "Table", KindView: "View"}[k] }

func (k Kind) newNotFoundError(id ident.Table) error {
	if k == KindView {
		return fault.New(fault.NoSuchView, "View does not exist: %s", id)
	}
	return fault.New(fault.NoSuchTable, "Table does not exist: %s", id)
}

func (k Kind) newAlreadyExistsError(other Kind, id ident.Table) error {
	if k != other {
		return fault.New(fault.AlreadyExists, "%s with same name already exists: %s", other.title(), id)
	}
	return fault.New(fault.AlreadyExists, "%s already exists: %s", k.title(), id)
}

// pointer is a row of the relations table: a name and its current metadata location.
type pointer struct {
	Entry
	kind       Kind
	registered int64
	createdMS  int64
}

const selectPointer = `SELECT uuid, kind, namespace, name, metadata_location, registered, created_ms,
	inlined_rows, inlined_bytes, inlined_seq, inlined_since FROM relations `

func scanPointer(row db.Row) (pointer, error) {
	var p pointer
	var kind, namespace string
	err := row.Scan(&p.UUID, &kind, &namespace, &p.Ident.Name, &p.MetadataLocation, &p.registered, &p.createdMS,
		&p.Inlined.Rows, &p.Inlined.Bytes, &p.Inlined.LastSeq, &p.Inlined.SinceMS)
	p.kind, p.Ident.Namespace = Kind(kind), ident.ParseNamespace(namespace)
	return p, err
}

// findRelation returns the relation of any kind with this name, or db.ErrNoRows.
func findRelation(ctx context.Context, q db.Querier, id ident.Table) (pointer, error) {
	return scanPointer(q.QueryRow(ctx, selectPointer+`WHERE namespace = $1 AND name = $2`, id.Namespace.Key(), id.Name))
}

func findPointer(ctx context.Context, q db.Querier, kind Kind, id ident.Table) (pointer, error) {
	p, err := findRelation(ctx, q, id)
	if errors.Is(err, db.ErrNoRows) || (err == nil && p.kind != kind) {
		err = kind.newNotFoundError(id)
	}
	return p, err
}

func (c *Catalog) findPointerByUUID(ctx context.Context, uuid string) (pointer, error) {
	p, err := scanPointer(c.db.QueryRow(ctx, selectPointer+`WHERE uuid = $1`, uuid))
	if errors.Is(err, db.ErrNoRows) || (err == nil && p.kind != KindTable) {
		err = fault.New(fault.NoSuchTable, "Table does not exist: it was dropped, or never had the UUID %s", uuid)
	}
	return p, err
}

// Exists returns nil if a relation of the given kind has the name, and otherwise the error that loading it would
// return.
func (c *Catalog) Exists(ctx context.Context, kind Kind, id ident.Table) error {
	if _, _, isJoinTable := id.JoinSource(); isJoinTable && kind == KindTable {
		_, err := c.loadJoinTable(ctx, id)
		return err
	}
	_, err := findPointer(ctx, c.db, kind, id)
	return err
}

// checkWritable rejects a name that cannot be created, changed or dropped.
func checkWritable(id ident.Table) error {
	if _, _, isJoinTable := id.JoinSource(); isJoinTable {
		return fault.New(fault.Invalid, "%s is the name of a join plan's read-only temporary table", id)
	}
	return id.Validate()
}

// Page selects part of a listing: up to Size names that sort after After. Size 0 means all.
type Page struct {
	After string
	Size  int
}

// getQueryLimit returns one more than the page size, so that the query shows whether another page follows.
func (p Page) getQueryLimit() int64 {
	if p.Size == 0 {
		return 1 << 62
	}
	return int64(p.Size) + 1
}

// buildLimitClause returns a page's LIMIT clause. Postgres caches a generic plan only if a custom plan is estimated to
// be no cheaper, and a visible limit always makes the custom plan cheaper. The subquery hides the limit from the
// planner.
func buildLimitClause(parameter string) string {
	return ` LIMIT (SELECT CAST(` + parameter + ` AS BIGINT))`
}

func (p Page) truncate(names []string) (page []string, next string) {
	if p.Size == 0 || len(names) <= p.Size {
		return names, ""
	}
	return names[:p.Size], names[p.Size-1]
}

// List returns the names of a namespace's tables or views in byte order, and Page.After for the next page, if there is
// one.
func (c *Catalog) List(
	ctx context.Context, kind Kind, namespace ident.Namespace, page Page,
) (names []string, next string, err error) {
	// Until it has statistics, Postgres expects a bare kind = $3 to leave one row, and sorts the whole namespace for
	// each page.
	names, err = db.Column[string](ctx, c.db,
		`SELECT name FROM relations WHERE namespace = $1 AND name > $2 AND COALESCE(kind = $3, FALSE) ORDER BY name`+
			buildLimitClause("$4"),
		namespace.Key(), page.After, string(kind), page.getQueryLimit())
	if err == nil && len(names) == 0 {
		_, err = c.NamespaceProperties(ctx, namespace)
	}
	names, next = page.truncate(names)
	return names, next, err
}

// AllTables yields the tables in a namespace and below it (nil means all), a page at a time.
func (c *Catalog) AllTables(ctx context.Context, root ident.Namespace) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		const pageSize = 500
		for after := (ident.Table{Namespace: root}); ; {
			var page []pointer
			err := db.Each(ctx, c.db, func(row db.Row) error {
				p, err := scanPointer(row)
				page = append(page, p)
				return err
			}, selectPointer+`WHERE (namespace, name) > ($1, $2) ORDER BY namespace, name LIMIT $3`,
				after.Namespace.Key(), after.Name, pageSize)
			if err != nil {
				yield(Entry{}, err)
				return
			}
			for _, p := range page {
				after = p.Ident
				// Keys of child namespaces continue with the separator 0x1F, so they sort before the key followed by a
				// space.
				if len(root) > 0 && after.Namespace.Key() >= root.Key()+" " {
					return
				}
				if p.kind == KindTable && root.Contains(after.Namespace) && !yield(p.Entry, nil) {
					return
				}
			}
			if len(page) < pageSize {
				return
			}
		}
	}
}

// guardNameAvailable returns statements that fail, if the name is in use, with newError's result for the existing
// relation's kind.
func guardNameAvailable(id ident.Table, newError func(existing Kind) error) []db.Statement {
	var guards []db.Statement
	for _, existing := range []Kind{KindTable, KindView} {
		guards = append(guards, db.SQL(
			`SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM relations WHERE namespace = $1 AND name = $2 AND kind = $3)`,
			id.Namespace.Key(), id.Name, string(existing)).OrFail(newError(existing)))
	}
	return guards
}

// Rename renames a table or view, possibly into another existing namespace. Its files are not moved.
func (c *Catalog) Rename(ctx context.Context, kind Kind, from, to ident.Table, extra ...db.Statement) error {
	if err := errors.Join(checkWritable(from), checkWritable(to)); err != nil {
		return err
	}
	p, err := findPointer(ctx, c.db, kind, from)
	if err != nil {
		return err
	}
	return c.db.Atomic(ctx, slices.Concat(
		[]db.Statement{c.lockNames(), guardNamespaceExists(to.Namespace)},
		guardNameAvailable(to, func(existing Kind) error {
			return fault.New(fault.AlreadyExists, "Cannot rename %s to %s. %s already exists",
				from, to, existing.title())
		}),
		[]db.Statement{
			db.SQL(`UPDATE relations SET namespace = $1, name = $2 WHERE uuid = $3 AND namespace = $4 AND name = $5`,
				to.Namespace.Key(), to.Name, p.UUID, from.Namespace.Key(), from.Name).
				OrFail(kind.newNotFoundError(from)),
			buildAuditStatement(ctx, "rename-"+string(kind), to, p.UUID, "from "+from.String()),
		},
		auth.MoveGrants(from, to), extra)...)
}

func buildAuditStatement(ctx context.Context, action string, id ident.Table, uuid, detail string) db.Statement {
	return audit.Statement(ctx, audit.Event{
		Action: action, Namespace: id.Namespace, Name: id.Name, UUID: uuid, Detail: detail,
	})
}
