package metadata_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

func toLocalPath(path string) string {
	local, _ := storage.LocalPath(path)
	return local
}

func TestPurgeOfUnreadableMetadataFailsUntilTheFileIsRestored(t *testing.T) {
	for name, damage := range map[string]func(path string) error{
		"missing": os.Remove,
		"corrupt": func(path string) error { return os.WriteFile(path, []byte("{"), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			table := f.commit(f.buildAppend(f.createTable("t"), originClient))
			f.dropTable("t", true)
			require.NoError(t, damage(toLocalPath(table.MetadataLocation)))
			before := f.listFiles("")

			_, err := f.Catalog.Purge(t.Context(), table.UUID)
			requireFault(t, fault.Corrupt, err)
			require.ErrorContains(t, err, "nothing was deleted, because the metadata file "+table.MetadataLocation)
			require.Equal(t, before, f.listFiles(""))

			require.NoError(t, os.WriteFile(toLocalPath(table.MetadataLocation), table.JSON(), 0o600))
			f.purgeTable(table.UUID)
			require.Empty(t, f.listFiles(""))
		})
	}
}

func TestPurgeOfUnreadableMetadataIsAbandonedAfterAWeek(t *testing.T) {
	f := newFixture(t)
	table := f.createTable("t")
	f.dropTable("t", true)
	require.NoError(t, os.Remove(toLocalPath(table.MetadataLocation)))
	require.NoError(t,
		getError(f.DB.Exec(t.Context(), `UPDATE dropped_tables SET dropped_ms = dropped_ms - 8 * 86400000`)))

	require.ErrorContains(t, getError(f.Catalog.Purge(t.Context(), table.UUID)), "abandoned")
	pending, err := f.Catalog.ExpireDropped(t.Context())
	require.NoError(t, err)
	require.Empty(t, pending)
}

func TestPurgeFailsIfAnUnreadableManifestListHidesFiles(t *testing.T) {
	f := newFixture(t)
	table := f.commit(f.buildAppend(f.CreateTable(t, "t", newDefinition(f.Dir+"/chosen")), originClient))
	require.NoError(t, os.Remove(toLocalPath(table.CurrentSnapshot().ManifestList)))

	err := getError(f.Catalog.Purge(t.Context(), f.dropTable("t", true)))
	requireFault(t, fault.Corrupt, err)
	require.ErrorContains(t, err, toLocalPath(table.CurrentSnapshot().ManifestList))
}

func TestPurgeSucceedsAfterACrashBeforeItsLastStatement(t *testing.T) {
	f := newFixture(t)
	table := f.commit(f.buildAppend(f.createTable("t"), originClient))
	f.dropTable("t", true)
	f.DB.SetHook(func(_ context.Context, call db.Call) error {
		if strings.HasPrefix(call.SQL, "DELETE FROM dropped_tables") {
			return errors.New("injected")
		}
		return nil
	})
	require.Error(t, getError(f.Catalog.Purge(t.Context(), table.UUID)))
	require.Empty(t, f.listFiles(""))
	f.DB.SetHook(nil)
	f.purgeTable(table.UUID)
}

func TestPurgeRemovesExpiredSnapshotsAndIndexesInEveryLocation(t *testing.T) {
	f := newFixture(t)
	first := f.commit(f.buildAppend(f.CreateTable(t, "t", newDefinition(f.Dir+"/first")), originClient))
	require.NoError(t, first.FS.WriteFile(t.Context(), first.Location+"/key-index/a.keys", nil))
	moved := f.applyUpdates("t", tablemeta.RemoveSnapshots(first.CurrentSnapshot().ID),
		tablemeta.SetLocation(f.Dir+"/second"))
	f.commit(f.buildAppend(moved, originClient))

	f.purgeTable(f.dropTable("t", true))
	require.Empty(t, f.listFiles(""))
}

func TestPurgeKeepsANestedTableOfAnotherCatalog(t *testing.T) {
	f := newFixture(t)
	table := f.commit(f.buildAppend(f.createTable("t"), originClient))
	nested := []string{table.Location + "/inner/data/a.parquet", table.Location + "/inner/metadata/v1.metadata.json"}
	for _, path := range nested {
		require.NoError(t, table.FS.WriteFile(t.Context(), path, nil))
	}
	purged, err := f.Catalog.Purge(t.Context(), f.dropTable("t", true))
	require.NoError(t, err)
	require.Equal(t, 2, purged.KeptFiles)
	require.Equal(t, []string{toLocalPath(nested[0]), toLocalPath(nested[1])}, f.listFiles(""))
}
