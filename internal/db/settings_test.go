package db_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/db/dbtest"
)

func TestWritesAreDurableAndIsolatedWhateverTheDefaults(t *testing.T) {
	url := dbtest.URL(t)
	expected := map[string]string{"PRAGMA journal_mode": "wal", "PRAGMA synchronous": "2", "PRAGMA fullfsync": "1", "PRAGMA foreign_keys": "1"}
	if db.IsPostgresURL(url) {
		url = dbtest.SetDefaults(t, url, map[string]string{"synchronous_commit": "off", "default_transaction_isolation": "serializable"})
		expected = map[string]string{"SHOW synchronous_commit": "on", "SHOW transaction_isolation": "read committed"}
	}
	ctx, database := t.Context(), dbtest.OpenURL(t, url)
	for query, value := range expected {
		var inAtomic, inTx, inQuery string
		require.NoError(t, database.Atomic(ctx, db.Statement{SQL: query, Into: []any{&inAtomic}}))
		require.NoError(t, database.Tx(ctx, func(tx db.Querier) error { return tx.QueryRow(ctx, query).Scan(&inTx) }))
		require.NoError(t, database.QueryRow(ctx, query).Scan(&inQuery))
		require.Equal(t, []string{value, value, value}, []string{inAtomic, inTx, inQuery}, query)
	}
}

func TestOnlyAPoolerIsDetectedAsOne(t *testing.T) {
	require.Equal(t, dbtest.UsesPooler(), dbtest.Open(t).IsBehindPooler())
}
