// Package dbtest gives each test an empty database of its own: a SQLite
// file, or a schema in the Postgres database that RESTCATALOG_TEST_POSTGRES names.
// If RESTCATALOG_TEST_POOLER has the host:port of a PgBouncer for that server, each
// test gets a whole database behind it, since PgBouncer does not pass search_path on.
package dbtest

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db"
)

// Open returns a migrated database that is removed when the test ends.
func Open(t testing.TB) *db.DB {
	t.Helper()
	return OpenURL(t, URL(t))
}

// OpenURL opens a database from URL. Open one twice to simulate two servers, or a restart.
func OpenURL(t testing.TB, url string) *db.DB {
	t.Helper()
	database, err := db.Open(context.Background(), db.Config{URL: url})
	require.NoError(t, err)
	t.Cleanup(database.Close)
	return database
}

// URL returns the address of an empty database that is removed when the test ends.
func URL(t testing.TB) string {
	t.Helper()
	server := os.Getenv("RESTCATALOG_TEST_POSTGRES")
	if server == "" {
		return filepath.Join(t.TempDir(), "catalog.db")
	}
	name := "test_" + strings.ToLower(rand.Text()[:12])
	address, err := url.Parse(server)
	require.NoError(t, err)
	if UsesPooler() {
		execute(t, server, "CREATE DATABASE "+name)
		t.Cleanup(func() { execute(t, server, "DROP DATABASE "+name+" WITH (FORCE)") })
		address.Host, address.Path = os.Getenv("RESTCATALOG_TEST_POOLER"), name
		return address.String()
	}
	execute(t, server, "CREATE SCHEMA "+name)
	t.Cleanup(func() { execute(t, server, "DROP SCHEMA "+name+" CASCADE") })
	query := address.Query()
	query.Set("search_path", name)
	query.Set("pool_max_conns", "8")
	address.RawQuery = query.Encode()
	return address.String()
}

// UsesPooler reports whether the tests reach Postgres through PgBouncer.
func UsesPooler() bool { return os.Getenv("RESTCATALOG_TEST_POOLER") != "" }

// SetDefaults returns a URL for the same Postgres database, whose new sessions start with the given settings.
func SetDefaults(t testing.TB, databaseURL string, settings map[string]string) string {
	t.Helper()
	address, err := url.Parse(databaseURL)
	require.NoError(t, err)
	query := address.Query()
	for name, value := range settings {
		if UsesPooler() {
			execute(t, os.Getenv("RESTCATALOG_TEST_POSTGRES"), fmt.Sprintf("ALTER DATABASE %s SET %s = '%s'", path.Base(address.Path), name, value))
		} else {
			query.Set(name, value)
		}
	}
	address.RawQuery = query.Encode()
	return address.String()
}

func execute(t testing.TB, server, sql string) {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, server)
	require.NoError(t, err)
	_, err = conn.Exec(ctx, sql)
	require.NoError(t, conn.Close(ctx))
	require.NoError(t, err)
}
