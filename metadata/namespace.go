package metadata

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/restcatalog/restcatalog/internal/audit"
	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata/internal/jsontree"
)

// MaxNamespacePropertyBytes limits one namespace's properties, as JSON.
const MaxNamespacePropertyBytes = 1 << 20

func newNoSuchNamespaceError(namespace ident.Namespace) error {
	return fault.New(fault.NoSuchNamespace, "Namespace does not exist: %s", namespace)
}

func guardNamespaceExists(namespace ident.Namespace) db.Statement {
	return db.SQL(`SELECT 1 FROM namespaces WHERE name = $1`, namespace.Key()).
		OrFail(newNoSuchNamespaceError(namespace))
}

func insertNamespace(namespace ident.Namespace, properties string) db.Statement {
	return db.SQL(`INSERT INTO namespaces (name, parent, properties) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`,
		namespace.Key(), namespace.Parent().Key(), properties)
}

// ensureNamespace returns the statements that create a namespace and its ancestors if they are missing. They require
// lockNames.
func ensureNamespace(ctx context.Context, namespace ident.Namespace) (statements []db.Statement) {
	for i := range namespace {
		level := namespace[:i+1]
		statements = append(statements,
			audit.StatementUnlessExists(ctx, audit.Event{Action: "create-namespace", Namespace: level},
				`SELECT 1 FROM namespaces WHERE name = $9`, level.Key()),
			insertNamespace(level, "{}"))
	}
	return statements
}

func encodeProperties(properties map[string]string) (string, error) {
	if properties == nil {
		return "{}", nil
	}
	encoded := jsontree.Encode(properties)
	if len(encoded) > MaxNamespacePropertyBytes {
		return "", fault.New(fault.TooLarge, "a namespace's properties are limited to %d bytes",
			MaxNamespacePropertyBytes)
	}
	return string(encoded), nil
}

// CreateNamespace creates a namespace and any missing ancestors.
func (c *Catalog) CreateNamespace(
	ctx context.Context, namespace ident.Namespace, properties map[string]string, extra ...db.Statement,
) error {
	encoded, err := encodeProperties(properties)
	err = errors.Join(namespace.Validate(), err)
	if err != nil {
		return err
	}
	return c.db.Atomic(ctx, slices.Concat([]db.Statement{c.lockNames()}, ensureNamespace(ctx, namespace.Parent()),
		[]db.Statement{
			insertNamespace(namespace, encoded).
				OrFail(fault.New(fault.AlreadyExists, "Namespace already exists: %s", namespace)),
			buildAuditStatement(ctx, "create-namespace", ident.Table{Namespace: namespace}, "", ""),
		}, extra)...)
}

// NamespaceProperties returns a namespace's properties, or a fault.NoSuchNamespace.
func (c *Catalog) NamespaceProperties(ctx context.Context, namespace ident.Namespace) (map[string]string, error) {
	return readProperties(ctx, c.db, namespace, "")
}

func readProperties(
	ctx context.Context, q db.Querier, namespace ident.Namespace, lock string,
) (map[string]string, error) {
	var encoded string
	err := q.QueryRow(ctx, `SELECT properties FROM namespaces WHERE name = $1`+lock, namespace.Key()).Scan(&encoded)
	if errors.Is(err, db.ErrNoRows) {
		return nil, newNoSuchNamespaceError(namespace)
	} else if err != nil {
		return nil, err
	}
	var properties map[string]string
	err = json.Unmarshal([]byte(encoded), &properties)
	return properties, err
}

// ListNamespaces returns the children of a namespace or of the root, and Page.After for the next page, if there is one.
func (c *Catalog) ListNamespaces(
	ctx context.Context, parent ident.Namespace, page Page,
) ([]ident.Namespace, string, error) {
	keys, err := db.Column[string](ctx, c.db, `SELECT name FROM namespaces WHERE parent = $1 AND name > $2
		ORDER BY name`+buildLimitClause("$3"),
		parent.Key(), page.After, page.getQueryLimit())
	if err == nil && len(keys) == 0 && len(parent) > 0 {
		_, err = c.NamespaceProperties(ctx, parent)
	}
	keys, next := page.truncate(keys)
	children := make([]ident.Namespace, len(keys))
	for i, key := range keys {
		children[i] = ident.ParseNamespace(key)
	}
	return children, next, err
}

// PropertyChanges is the result of UpdateNamespace, in the REST protocol's JSON form.
type PropertyChanges struct {
	Updated []string `json:"updated"`
	Removed []string `json:"removed"`
	Missing []string `json:"missing"`
}

// UpdateNamespace sets and removes a namespace's properties.
func (c *Catalog) UpdateNamespace(
	ctx context.Context, namespace ident.Namespace, updates map[string]string, removals []string,
) (PropertyChanges, error) {
	changes := PropertyChanges{
		Updated: append([]string{}, slices.Sorted(maps.Keys(updates))...), Removed: []string{}, Missing: []string{},
	}
	removals = slices.Compact(slices.Sorted(slices.Values(removals)))
	for _, key := range removals {
		if _, isUpdated := updates[key]; isUpdated {
			return changes, fault.New(fault.Unprocessable, "the key %q is in both updates and removals", key)
		}
	}
	err := c.db.Tx(ctx, func(tx db.Querier) error {
		properties, err := readProperties(ctx, tx, namespace, " FOR UPDATE")
		if err != nil {
			return err
		}
		for _, key := range removals {
			if _, isSet := properties[key]; isSet {
				changes.Removed = append(changes.Removed, key)
			} else {
				changes.Missing = append(changes.Missing, key)
			}
			delete(properties, key)
		}
		maps.Copy(properties, updates)
		encoded, err := encodeProperties(properties)
		if err != nil {
			return err
		}
		return db.Run(ctx, tx,
			db.SQL(`UPDATE namespaces SET properties = $1 WHERE name = $2`, encoded, namespace.Key()),
			buildAuditStatement(ctx, "update-namespace", ident.Table{Namespace: namespace}, "", ""))
	})
	return changes, err
}

// DropNamespace removes a namespace that contains no table, view or namespace.
func (c *Catalog) DropNamespace(ctx context.Context, namespace ident.Namespace, extra ...db.Statement) error {
	return c.db.Atomic(ctx, append([]db.Statement{
		c.lockNames(),
		db.SQL(`DELETE FROM namespaces WHERE name = $1`, namespace.Key()).OrFail(newNoSuchNamespaceError(namespace)),
		db.SQL(`SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM relations WHERE namespace = $1)
			AND NOT EXISTS (SELECT 1 FROM namespaces WHERE parent = $1)`, namespace.Key()).
			OrFail(fault.New(fault.NamespaceNotEmpty, "Namespace %s is not empty", namespace)),
		auth.DeleteGrants(auth.Namespace(namespace)),
		buildAuditStatement(ctx, "drop-namespace", ident.Table{Namespace: namespace}, "", ""),
	}, extra...)...)
}
