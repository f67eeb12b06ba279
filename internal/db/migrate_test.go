package db_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/db/dbtest"
)

func TestMigrationLockIgnoresDatabaseTimeouts(t *testing.T) {
	const timeout = 500 * time.Millisecond
	url, hold := dbtest.URL(t), 100*time.Millisecond
	first := dbtest.OpenURL(t, url)
	if first.IsPostgres() {
		value := fmt.Sprint(timeout.Milliseconds())
		url = dbtest.SetDefaults(t, url, map[string]string{
			"statement_timeout": value, "lock_timeout": value, "idle_in_transaction_session_timeout": value,
		})
		first, hold = dbtest.OpenURL(t, url), 2*timeout
	}
	second := dbtest.OpenURL(t, url)

	var waiter errgroup.Group
	var entered atomic.Bool
	require.NoError(t, first.Migrate(t.Context(), func() error {
		waiter.Go(func() error { return second.Migrate(t.Context(), func() error { entered.Store(true); return nil }) })
		time.Sleep(hold)
		assert.False(t, entered.Load(), "the holder lost the lock")
		return nil
	}))
	require.NoError(t, waiter.Wait(), "the wait was cut short")
	assert.True(t, entered.Load())
}

func TestSeveralProcessesMigrateAtOnce(t *testing.T) {
	url := dbtest.URL(t)
	var group errgroup.Group
	for range 4 {
		group.Go(func() error {
			database, err := db.Open(t.Context(), db.Config{URL: url})
			if err == nil {
				database.Close()
			}
			return err
		})
	}
	require.NoError(t, group.Wait())
	repeated, err := db.Column[int](t.Context(), dbtest.OpenURL(t, url),
		"SELECT version_id FROM restcatalog_schema_versions GROUP BY version_id HAVING count(*) > 1")
	require.NoError(t, err)
	assert.Empty(t, repeated)
}

func TestANewerDatabaseIsRefused(t *testing.T) {
	url := dbtest.URL(t)
	_, err := dbtest.OpenURL(t, url).Exec(t.Context(), "INSERT INTO restcatalog_schema_versions (version_id, is_applied) VALUES (999, TRUE)")
	require.NoError(t, err)
	_, err = db.Open(t.Context(), db.Config{URL: url})
	assert.ErrorContains(t, err, "schema version 999")
}
