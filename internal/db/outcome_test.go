package db

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
)

func TestOnlyAPostgresErrorProvesARollback(t *testing.T) {
	for _, code := range []string{"23505", "22012", "40P01", "40001", "57014", "53100", "25006"} {
		assert.True(t, isPostgresRollback(&pgconn.PgError{Severity: "FEHLER", SeverityUnlocalized: "ERROR", Code: code}), code)
	}
	for _, err := range []error{
		&pgconn.PgError{Severity: "FATAL", Code: "08P01", Message: "server conn crashed?"},
		&pgconn.PgError{Severity: "ERROR", Code: "08P01", Message: "query_timeout"},
		&pgconn.PgError{SeverityUnlocalized: "ERROR", Code: "08006"},
		&pgconn.PgError{SeverityUnlocalized: "ERROR", Code: "40003"},
		&pgconn.PgError{SeverityUnlocalized: "ERROR", Code: "XX000"},
		&pgconn.PgError{SeverityUnlocalized: "FATAL", Code: "57P01"},
		&pgconn.PgError{SeverityUnlocalized: "PANIC", Code: "53100"},
		io.ErrUnexpectedEOF,
		context.DeadlineExceeded,
		pgconn.ErrConnClosed,
		errors.New("tls: bad record MAC"),
	} {
		assert.False(t, isPostgresRollback(err), err)
	}
}
