package db

import (
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// ErrNoRows is returned by Row.Scan when the query matched nothing.
var ErrNoRows = sql.ErrNoRows

// ErrOutcomeUnknown marks a write that may or may not have been applied,
// because the response to its commit was lost. Test for it with errors.Is.
var ErrOutcomeUnknown = fault.New(fault.CommitUnknown, "the database did not confirm the commit, which may or may not have been applied")

// IsUniqueViolation reports whether err is a violation of a primary key or a unique index.
func IsUniqueViolation(err error) bool {
	return hasCode(err, "23505", sqlite3.SQLITE_CONSTRAINT_UNIQUE, sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY)
}

// IsNotNullViolation reports whether err is a violation of a NOT NULL constraint.
func IsNotNullViolation(err error) bool {
	return hasCode(err, "23502", sqlite3.SQLITE_CONSTRAINT_NOTNULL)
}

// IsForeignKeyViolation reports whether err is a violation of a foreign key that has no ON DELETE clause.
func IsForeignKeyViolation(err error) bool {
	return hasCode(err, "23503", sqlite3.SQLITE_CONSTRAINT_FOREIGNKEY)
}

func hasCode(err error, postgresCode string, sqliteCodes ...int) bool {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code == postgresCode
	}
	e, ok := errors.AsType[*sqlite.Error](err)
	return ok && slices.Contains(sqliteCodes, e.Code())
}

func wrapOutcomeUnknown(cause error) error { return fmt.Errorf("%w: %v", ErrOutcomeUnknown, cause) }

func wrapUnavailable(cause error) error {
	return fault.New(fault.Unavailable, "the database is unavailable: %v", cause)
}

func ignoreNoRows(err error) error {
	if errors.Is(err, ErrNoRows) {
		return nil
	}
	return err
}

// isSelect reports whether a statement only reads.
func isSelect(sql string) bool {
	sql = strings.TrimSpace(sql)
	return strings.HasPrefix(sql, "SELECT") || strings.HasPrefix(sql, "WITH") && !strings.Contains(sql, "RETURNING")
}
