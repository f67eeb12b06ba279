package lease

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db/dbtest"
)

func TestLeaseIsLiveUntilReleased(t *testing.T) {
	ctx, db := t.Context(), dbtest.Open(t)
	leases := New(db)
	acquired, err := leases.Acquire(ctx, "t", 7)
	require.NoError(t, err)
	require.Equal(t, acquired.ID, ExtractID("/data/"+acquired.ID+"-0001.parquet"))
	const directory = "/db.src-6f1d3a52-93a1-4f4e-8f5b-2f0c1a7de111/data/"
	require.Equal(t, acquired.ID, ExtractID(directory+acquired.ID+"-0001.parquet"))
	require.Empty(t, ExtractID(directory+"engine.parquet"))
	require.Empty(t, ExtractID("/data/00000-0-6f1d3a52-93a1-4f4e-8f5b-2f0c1a7de111.parquet"))
	require.NoError(t, db.Atomic(ctx, acquired.Guard()))

	claims, err := New(db).ListActive(ctx, "t")
	require.NoError(t, err)
	require.Equal(t, []Claim{{ID: acquired.ID, SnapshotID: 7}}, claims)
	claims, err = leases.ListActive(ctx, "other")
	require.NoError(t, err)
	require.Empty(t, claims)

	acquired.Release()
	acquired.Release()
	claims, err = leases.ListActive(ctx, "t")
	require.NoError(t, err)
	require.Empty(t, claims)
}

func TestGuardFailsAfterLeaseExpires(t *testing.T) {
	ctx, db := t.Context(), dbtest.Open(t)
	acquired, err := New(db).Acquire(ctx, "t", 0)
	require.NoError(t, err)
	defer acquired.Release()
	_, err = db.Exec(ctx, `UPDATE leases SET expires_ms = 1`)
	require.NoError(t, err)

	claims, err := New(db).ListActive(ctx, "t")
	require.NoError(t, err)
	require.Empty(t, claims)
	require.ErrorIs(t, db.Atomic(ctx, acquired.Guard()), ErrExpired)
}
