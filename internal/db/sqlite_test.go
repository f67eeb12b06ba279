package db_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/db/dbtest"
	"github.com/restcatalog/restcatalog/internal/fault"
)

// breakFile points this process's descriptors of a file at the null device, which takes
// writes only if it is opened for them, and cannot be synced. The result undoes that.
func breakFile(t *testing.T, path string, flag int) (mend func()) {
	null, err := os.OpenFile(os.DevNull, flag, 0)
	require.NoError(t, err)
	var file, open unix.Stat_t
	require.NoError(t, unix.Stat(path, &file))
	saved := map[int]int{}
	for fd := range 1024 {
		if unix.Fstat(fd, &open) == nil && open.Dev == file.Dev && open.Ino == file.Ino {
			saved[fd] = -1
		}
	}
	require.NotEmpty(t, saved)
	for fd := range saved {
		saved[fd], err = unix.Dup(fd)
		require.NoError(t, errors.Join(err, unix.Dup2(int(null.Fd()), fd)))
	}
	require.NoError(t, null.Close())
	return func() {
		for fd, original := range saved {
			require.NoError(t, errors.Join(unix.Dup2(original, fd), unix.Close(original)))
		}
	}
}

func TestAFailedSyncLeavesACommitUnknownAndAFailedWriteDoesNot(t *testing.T) {
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "catalog.db")
	database := dbtest.OpenURL(t, path)
	require.NoError(t, database.Atomic(ctx, db.SQL("CREATE TABLE items (name TEXT PRIMARY KEY, count BIGINT NOT NULL)")))
	var acknowledged []string
	for way, write := range map[string]func(db.Statement) error{
		"Atomic": func(s db.Statement) error { return database.Atomic(ctx, s) },
		"Exec":   func(s db.Statement) error { _, err := database.Exec(ctx, s.SQL, s.Args...); return err },
		"QueryRow": func(s db.Statement) error {
			return database.QueryRow(ctx, s.SQL+" RETURNING name", s.Args...).Scan(new(string))
		},
		"Tx": func(s db.Statement) error {
			return database.Tx(ctx, func(tx db.Querier) error { return db.Run(ctx, tx, s) })
		},
	} {
		for flag, want := range map[int]fault.Kind{os.O_RDWR: fault.CommitUnknown, os.O_RDONLY: fault.Unavailable} {
			name := fmt.Sprint(way, " with flag ", flag)
			require.NoError(t, write(insert(name, 1)))
			acknowledged = append(acknowledged, name)
			mend := breakFile(t, path+"-wal", flag)
			err := write(insert("failed", 1))
			mend()
			assert.True(t, fault.Is(err, want), "%s: %v", name, err)
		}
	}
	assert.ElementsMatch(t, acknowledged, names(t, database))
}
