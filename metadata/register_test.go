package metadata_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

func TestRegisterOfCurrentFileDoesNotDropConcurrentFlush(t *testing.T) {
	f := newFixture(t)
	table := f.createTable("t")
	require.NoError(t, f.DB.Atomic(t.Context(), metadata.InlineStatements(table, []byte("row"), 1, 1<<20)...))
	flush := f.buildAppend(table, tablemeta.OriginFlush)

	// Another server flushes the backlog while the registration reads the metadata file.
	var once sync.Once
	f.Warehouse.SetHook(func(ctx context.Context, _ storage.Op, _ string) error {
		once.Do(func() {
			f.Warehouse.SetHook(nil)
			_, err := metadata.New(f.Config).UpdateWithoutFlush(ctx, table,
				func(*metadata.Table) ([]tablemeta.Update, error) { return flush.Updates, nil })
			require.NoError(t, err)
			require.NoError(t, getError(f.DB.Exec(ctx, `DELETE FROM inlined_batches`)))
			require.NoError(t, getError(f.DB.Exec(ctx, `UPDATE relations SET inlined_rows = 0, inlined_bytes = 0`)))
		})
		return nil
	})

	_, err := f.Catalog.RegisterTable(t.Context(), table.Ident, table.MetadataLocation, true)
	requireFault(t, fault.Conflict, err)
	require.Len(t, f.listLiveFiles(f.loadTable("t")), 1)
}

func TestRegisterAfterDatabaseRestoreDoesNotDiscardNewInserts(t *testing.T) {
	f := newFixture(t)
	table := f.createTable("t")
	require.NoError(t, f.DB.Atomic(t.Context(), metadata.InlineStatements(table, []byte("row"), 1, 1<<20)...))

	// The warehouse has a later metadata file, from after the backup, that records batch 1 as flushed.
	flush := tablemeta.Commit{
		Updates: f.buildAppend(table, tablemeta.OriginFlush).Updates, FlushedBatch: 1,
		Now: time.Now(), TimestampMS: time.Now().UnixMilli(),
	}
	later, err := flush.Apply(table.Metadata)
	require.NoError(t, err)
	path := storage.Join(table.Location, "metadata", "00009-later.metadata.json")
	require.NoError(t, table.FS.WriteFile(t.Context(), path, later.JSON()))

	require.NoError(t, getError(f.DB.Exec(t.Context(), `UPDATE inlined_batches SET created_ms = $1`, later.LastUpdatedMS+1)))
	_, err = f.Catalog.RegisterTable(t.Context(), table.Ident, path, true)
	requireFault(t, fault.Conflict, err)
	require.EqualValues(t, 1, f.loadTable("t").Inlined.Rows)

	require.NoError(t, getError(f.DB.Exec(t.Context(), `UPDATE inlined_batches SET created_ms = $1`, later.LastUpdatedMS)))
	registered, err := f.Catalog.RegisterTable(t.Context(), table.Ident, path, true)
	require.NoError(t, err)
	require.Zero(t, registered.Inlined.Rows)
}
