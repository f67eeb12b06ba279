package db

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/pressly/goose/v3"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
)

func TestNumberedErrorKindsAreMigratedToNames(t *testing.T) {
	const lastVersion1Migration = 7
	version1Kinds := []fault.Kind{
		fault.Internal, fault.Invalid, fault.Unauthenticated, fault.Forbidden, fault.NotFound, fault.NoSuchNamespace,
		fault.NoSuchTable, fault.NoSuchView, fault.NoSuchPlan, fault.NoSuchPlanTask, fault.NoSuchWarehouse,
		fault.AlreadyExists, fault.NamespaceNotEmpty, fault.CommitConflict, fault.CommitUnknown, fault.Conflict,
		fault.Unsupported, fault.UnsupportedMedia, fault.Unprocessable, fault.Corrupt, fault.TooLarge, fault.Busy,
		fault.Unavailable,
	}
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "catalog.db")
	file, err := openSQLite(path, false)
	require.NoError(t, err)
	migrations, err := renderMigrations(false)
	require.NoError(t, err)
	migrations = slices.DeleteFunc(migrations, func(m *goose.Migration) bool { return m.Version > lastVersion1Migration })
	provider, err := goose.NewProvider(goose.DialectSQLite3, file.writer, nil, goose.WithGoMigrations(migrations...), goose.WithTableName(versionTable))
	require.NoError(t, err)
	_, err = provider.Up(ctx)
	require.NoError(t, err)
	for number := range version1Kinds {
		_, err := file.Exec(ctx, `INSERT INTO jobs (id, kind, state, namespace, table_name, table_uuid, args, error_kind, created_at, seen_at)
			VALUES ($1, 'compact', 'failed', '', '', '', '{}', $2, 0, 0)`, fmt.Sprintf("%02d", number), number)
		require.NoError(t, err)
	}
	file.close()

	db, err := Open(ctx, Config{URL: path})
	require.NoError(t, err)
	defer db.Close()
	kinds, err := Column[fault.Kind](ctx, db, "SELECT error_kind FROM jobs ORDER BY id")
	require.NoError(t, err)
	require.Equal(t, version1Kinds, kinds)
}
