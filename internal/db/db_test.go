package db_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/db/dbtest"
	"github.com/restcatalog/restcatalog/internal/fault"
)

var errGuard = errors.New("the guard failed")

func openWithItems(t testing.TB) *db.DB {
	database := dbtest.Open(t)
	require.NoError(t, database.Atomic(t.Context(), db.SQL("CREATE TABLE items (name TEXT PRIMARY KEY, count BIGINT NOT NULL)")))
	require.NoError(t, database.Atomic(t.Context(), insert("a", 1), insert("b", 1)))
	return database
}

func insert(name string, count any) db.Statement {
	return db.SQL("INSERT INTO items (count, name) VALUES ($2, $1)", name, count)
}

func names(t *testing.T, q db.Querier) []string {
	found, err := db.Column[string](t.Context(), q, "SELECT name FROM items ORDER BY name")
	require.NoError(t, err)
	return found
}

func TestFailedGuardRollsBackTheTransaction(t *testing.T) {
	database := openWithItems(t)
	exactly := func(rows int64, s db.Statement) db.Statement {
		s.Rows = rows
		return s
	}
	for _, c := range []struct {
		statement db.Statement
		holds     bool
	}{
		{db.SQL("UPDATE items SET count = 1 WHERE name = $1", "a"), true},
		{db.SQL("UPDATE items SET count = 1 WHERE name = $1", "z"), false},
		{db.SQL("SELECT 1 FROM items WHERE name = $1 FOR SHARE", "a"), true},
		{db.SQL("SELECT 1 FROM items WHERE name = $1 FOR UPDATE", "z"), false},
		{db.SQL("INSERT INTO items VALUES ('a', 1) ON CONFLICT DO NOTHING"), false},
		{exactly(3, db.SQL("UPDATE items SET count = 1")), true},
		{exactly(2, db.SQL("DELETE FROM items")), false},
	} {
		steps := []db.Statement{insert("new", 1), {}, c.statement.OrFail(errGuard)}
		for _, run := range []func() error{
			func() error { return database.Atomic(t.Context(), steps...) },
			func() error {
				return database.Tx(t.Context(), func(tx db.Querier) error { return db.Run(t.Context(), tx, steps...) })
			},
		} {
			if err := run(); c.holds {
				require.NoError(t, err, c.statement.SQL)
				deleted, err := database.Exec(t.Context(), "DELETE FROM items WHERE name = 'new'")
				require.NoError(t, err)
				require.EqualValues(t, 1, deleted)
			} else {
				require.ErrorIs(t, err, errGuard, c.statement.SQL)
			}
			require.Equal(t, []string{"a", "b"}, names(t, database))
		}
	}
}

func TestErrorsAreClassified(t *testing.T) {
	database, ctx := openWithItems(t), t.Context()
	assert.True(t, db.IsUniqueViolation(database.Atomic(ctx, insert("c", 1), insert("a", 1))))
	assert.True(t, db.IsNotNullViolation(database.Atomic(ctx, insert("c", nil))))
	assert.True(t, db.IsUniqueViolation(database.QueryRow(ctx, "INSERT INTO items VALUES ('a', 1) RETURNING name").Scan(new(string))))
	assert.ErrorIs(t, database.QueryRow(ctx, "SELECT 1 FROM items WHERE name = 'c'").Scan(new(int)), db.ErrNoRows)

	ended, cancel := context.WithCancel(ctx)
	cancel()
	assert.ErrorIs(t, database.Atomic(ended, insert("c", 1)), context.Canceled)
	assert.Equal(t, []string{"a", "b"}, names(t, database))
}

func TestConcurrentWritesAreDurableAndFailIndependently(t *testing.T) {
	database := openWithItems(t)
	var group sync.WaitGroup
	var seen sync.Map
	for i := range 60 {
		group.Go(func() {
			var count int64
			bump := db.SQL("UPDATE items SET count = count + 1 WHERE name = 'a' RETURNING count")
			bump.Into = []any{&count}
			if i%3 == 0 {
				assert.True(t, db.IsUniqueViolation(database.Atomic(t.Context(), bump, insert("b", 1))))
				return
			}
			assert.NoError(t, database.Atomic(t.Context(), database.Lock("a"), bump))
			_, repeated := seen.LoadOrStore(count, true)
			assert.False(t, repeated)
		})
	}
	group.Wait()
	counts, err := db.Column[int](t.Context(), database, "SELECT count FROM items WHERE name = 'a'")
	require.NoError(t, err)
	assert.Equal(t, []int{41}, counts)
}

func TestReadSnapshotIgnoresLaterCommits(t *testing.T) {
	database := openWithItems(t)
	require.NoError(t, database.ReadSnapshot(t.Context(), func(snapshot db.Querier) error {
		before := names(t, snapshot)
		require.NoError(t, database.Atomic(t.Context(), insert("c", 1)))
		assert.Equal(t, before, names(t, snapshot))
		return nil
	}))
	assert.Equal(t, []string{"a", "b", "c"}, names(t, database))
}

func TestAPanicInATransactionFreesItsConnection(t *testing.T) {
	database := openWithItems(t)
	assert.Panics(t, func() {
		_ = database.Tx(t.Context(), func(tx db.Querier) error {
			require.NoError(t, db.Run(t.Context(), tx, insert("c", 1)))
			panic("in the middle")
		})
	})
	require.NoError(t, database.Atomic(t.Context(), insert("c", 1)))
}

func TestHookSimulatesAnOutageOrALostResponse(t *testing.T) {
	database := openWithItems(t)
	for _, committed := range []bool{false, true} {
		database.SetHook(func(_ context.Context, call db.Call) error {
			if call.Committed == committed {
				return errors.New("injected")
			}
			return nil
		})
		err := database.Atomic(t.Context(), insert("c", 1))
		database.SetHook(nil)
		assert.Equal(t, committed, errors.Is(err, db.ErrOutcomeUnknown))
		assert.Equal(t, !committed, fault.Is(err, fault.Unavailable))
		assert.Equal(t, committed, len(names(t, database)) == 3)
	}
}

func TestListBindsValuesAfterOtherArguments(t *testing.T) {
	database := openWithItems(t)
	for want, values := range [][]string{nil, {"b", "z"}, {"a", "b"}} {
		list, args := db.List([]any{1}, values)
		found, err := db.Column[string](t.Context(), database, "SELECT name FROM items WHERE count = $1 AND name IN ("+list+")", args...)
		require.NoError(t, err)
		assert.Len(t, found, want)
	}
}

func TestASecondServerOnOneFileIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "odd ?#% name.db")
	first, err := db.Open(t.Context(), db.Config{URL: path, Exclusive: true})
	require.NoError(t, err)
	link := filepath.Join(t.TempDir(), "link.db")
	require.NoError(t, os.Symlink(path, link))
	for _, spelling := range []string{path, link} {
		_, err = db.Open(t.Context(), db.Config{URL: spelling, Exclusive: true})
		assert.ErrorContains(t, err, "another restcatalog server")
	}
	require.NoError(t, dbtest.OpenURL(t, path).Ping(t.Context()), "a tool may open it beside the server")

	first.Close()
	second, err := db.Open(t.Context(), db.Config{URL: path, Exclusive: true})
	require.NoError(t, err)
	second.Close()
}

func TestABadURLNeverShowsItsPassword(t *testing.T) {
	for _, url := range []string{"postgres://me:hunter2@127.0.0.1:port/db", "postgres://me:hun%ter2@127.0.0.1/db", "mysql://me:hunter2@127.0.0.1/db", "host=127.0.0.1 password=hunter2", "user=me password=hunter2"} {
		_, err := db.Open(t.Context(), db.Config{URL: url})
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "ter2")
	}
}

func BenchmarkAtomic(b *testing.B) {
	database := openWithItems(b)
	b.SetParallelism(8)
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			assert.NoError(b, database.Atomic(b.Context(),
				db.SQL("SELECT 1 FROM items WHERE name = $1", "a").OrFail(errGuard),
				db.SQL("INSERT INTO items VALUES (CAST(random() AS TEXT), $1)", 1)))
		}
	})
}
