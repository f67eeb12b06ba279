package db_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/db/dbtest"
)

func TestNativeTxCommitsOrRollsBackBothHandles(t *testing.T) {
	t.Parallel()
	database := dbtest.Open(t)
	_, err := database.Exec(t.Context(), "CREATE TABLE numbers (value BIGINT)")
	require.NoError(t, err)

	for _, step := range []struct {
		bodyErr  error
		expected []int64
	}{
		{errors.New("injected error"), nil},
		{nil, []int64{1, 2}},
	} {
		err := database.RunNativeTx(t.Context(), func(ctx context.Context, tx db.NativeTx) error {
			_, err := tx.Exec(ctx, "INSERT INTO numbers VALUES (1)")
			require.NoError(t, err)
			if database.IsPostgres() {
				_, err = tx.Postgres.Exec(ctx, "INSERT INTO numbers VALUES (2)")
			} else {
				_, err = tx.SQLite.ExecContext(ctx, "INSERT INTO numbers VALUES (2)")
			}
			require.NoError(t, err)
			return step.bodyErr
		})
		require.ErrorIs(t, err, step.bodyErr)
		values, err := db.Column[int64](t.Context(), database, "SELECT value FROM numbers ORDER BY value")
		require.NoError(t, err)
		require.Equal(t, step.expected, values)
	}
}
