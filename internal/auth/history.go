package auth

import (
	"context"
	"errors"
	"slices"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/ident"
)

// History decides which historical records, such as jobs and events, a caller may read.
// A record's table name may have been reused, so a table grant is matched by the table's UUID.
type History struct {
	caller *Caller
	uuids  map[string]bool
}

// LoadHistory returns the history of the context's caller.
func LoadHistory(ctx context.Context, database *db.DB) (History, error) {
	h := History{caller: FromContext(ctx), uuids: map[string]bool{}}
	var subjects []string
	for _, grant := range h.caller.Grants {
		if grant.Table != "" && !slices.Contains(subjects, grant.Subject) {
			subjects = append(subjects, grant.Subject)
		}
	}
	if len(subjects) == 0 {
		return h, nil
	}
	list, args := db.List(nil, subjects)
	uuids, err := db.Column[string](ctx, database, `SELECT relations.uuid FROM grants
		JOIN relations ON relations.namespace = grants.namespace AND relations.name = grants.name
		WHERE grants.subject IN (`+list+`)`, args...)
	for _, uuid := range uuids {
		h.uuids[uuid] = true
	}
	return h, err
}

// CanRead reports whether the caller may read a record that was made under a name. The UUID may be empty.
func (h History) CanRead(id ident.Table, uuid string) bool {
	if uuid == "" {
		return h.caller.Can(Read, Table(id))
	}
	return h.uuids[uuid] || h.caller.Can(Read, Namespace(id.Namespace))
}

// ResolveCurrentResource returns the resource that authorizes access to a record: its table under the
// current name or, if the table was dropped, its former namespace.
func ResolveCurrentResource(ctx context.Context, database *db.DB, id ident.Table, uuid string) (Resource, error) {
	if uuid == "" {
		return Table(id), nil
	}
	var namespace, name string
	err := database.QueryRow(ctx, `SELECT namespace, name FROM relations WHERE uuid = $1`, uuid).Scan(&namespace, &name)
	if errors.Is(err, db.ErrNoRows) {
		return Namespace(id.Namespace), nil
	}
	return Resource{ident.ParseNamespace(namespace), name}, err
}
