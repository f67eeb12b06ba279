// Package servertest starts complete servers on temporary storage, for the tests of any package.
//
// New returns a [Server], which is also an HTTP client for itself, and [Server.CreateTable] returns a [Table] fixture:
//
//	table := servertest.New(t).CreateTable("t", "id")
//	table.InsertOverlapping(2, 4)
//	table.Compact("")
//	require.Equal(t, []int64{0, 1, 2, 3}, table.ReadIDs(""))
//
// Each server has its own database, warehouse and listener, so tests can run in parallel. The database is SQLite, or
// Postgres as package dbtest describes. Helpers that call require must run on the test's goroutine.
//
// This package imports nearly all others, so a test that uses it must be in an external _test package.
package servertest

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db/dbtest"
	"github.com/restcatalog/restcatalog/server"
)

// Options returns the defaults of the serve command, with an empty database and data directory, and with background
// work disabled.
func Options(t testing.TB) server.Options {
	t.Helper()
	var options server.Options
	require.NoError(t, kong.ApplyDefaults(&options))
	options.DataDir, options.Database, options.NoMaintenance = t.TempDir(), dbtest.URL(t), true
	if filepath.IsAbs(options.Database) {
		writeMigratedDatabase(t, options)
	}
	return options
}

// migratedDatabase caches the SQLite file of an empty catalog.
var migratedDatabase struct {
	sync.Mutex
	content []byte
}

// writeMigratedDatabase runs the migrations on its first call, and copies their result on later calls. Under the race
// detector the migrations take longer than most tests.
func writeMigratedDatabase(t testing.TB, options server.Options) {
	migratedDatabase.Lock()
	defer migratedDatabase.Unlock()
	if migratedDatabase.content != nil {
		require.NoError(t, os.WriteFile(options.Database, migratedDatabase.content, 0o600))
		return
	}
	options.DataDir = t.TempDir()
	instance, err := server.Open(t.Context(), options)
	require.NoError(t, err)
	instance.Close()
	require.NoFileExists(t, options.Database+"-wal")
	migratedDatabase.content, err = os.ReadFile(options.Database)
	require.NoError(t, err)
}

// Open returns a server with no listener, which is closed when the test ends.
func Open(t testing.TB, options server.Options) *server.Server {
	t.Helper()
	instance, err := server.Open(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(instance.Close)
	return instance
}
