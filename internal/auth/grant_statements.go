package auth

import (
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/ident"
)

// DeleteGrants returns the statement that removes the grants on a table, view
// or namespace as it is dropped, so that a new one of that name starts with none.
func DeleteGrants(dropped Resource) db.Statement {
	return db.Statement{
		SQL:  `DELETE FROM grants WHERE namespace = $1 AND name = $2`,
		Args: []any{dropped.Namespace.Key(), dropped.Table},
	}
}

// MoveGrants returns the statements that move the grants of a renamed table or view to its new name.
func MoveGrants(from, to ident.Table) []db.Statement {
	return []db.Statement{DeleteGrants(Table(to)), {
		SQL:  `UPDATE grants SET namespace = $1, name = $2 WHERE namespace = $3 AND name = $4`,
		Args: []any{to.Namespace.Key(), to.Name, from.Namespace.Key(), from.Name},
	}}
}
