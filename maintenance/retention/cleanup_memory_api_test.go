package retention_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/maintenance/retention"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/server/servertest"
)

// runLowMemoryCleanup runs a cleanup with memory for about 750 live paths and 8 candidates.
func runLowMemoryCleanup(table *servertest.Table, options retention.CleanupOptions) retention.Cleanup {
	c, reservation := table.Server, memory.New(64<<10)
	result, err := (&retention.Collector{
		DB: c.DB, Catalog: c.Tables, Manifests: c.Manifests, Leases: c.Leases, Budget: reservation,
	}).Cleanup(table.T.Context(), table.Load(), options)
	require.NoError(table.T, err)
	require.Zero(table.T, reservation.Reserved())
	return result
}

// addPlaceholderFiles commits data files that are not valid Parquet, since cleanup never reads them.
func addPlaceholderFiles(table *servertest.Table, prefix string, count int) (files []manifest.File) {
	for i := range count {
		files = append(files, manifest.File{
			Path: table.WriteOrphan(fmt.Sprintf("data/%s-%d.parquet", prefix, i)), Format: manifest.Parquet, RecordCount: 1,
			FileSizeBytes: 1,
		})
	}
	table.CommitFiles(func(*metadata.Table) []manifest.File { return files })
	return files
}

func TestCleanupCompletesWhenTableExceedsMemory(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "")
	for i := range 6 {
		replaceFiles(table, addPlaceholderFiles(table, fmt.Sprint("dead", i), 5))
	}
	addPlaceholderFiles(table, "live", 800)
	table.Expire("older-than=0s")
	pending := table.WriteOrphan("data/pending.parquet")

	unconstrained := table.Cleanup("older-than=0s&dry-run=true")
	before := table.FindFiles("*")
	require.ElementsMatch(t, unconstrained.Deleted,
		runLowMemoryCleanup(table, retention.CleanupOptions{DryRun: true}).Deleted)
	require.Equal(t, before, table.FindFiles("*"))
	table.Server = table.Server.Restart() // Empty the caches, which could hide a prematurely deleted manifest.
	result := runLowMemoryCleanup(table, retention.CleanupOptions{})
	require.ElementsMatch(t, unconstrained.Deleted, result.Deleted)
	require.Equal(t, unconstrained.Kept, result.Kept)
	require.Empty(t, table.FindFiles("dead*"))
	require.Len(t, table.FindFiles("live*"), 800)
	require.Len(t, table.FindFiles("*"), len(before)-result.DeletedFiles)
	require.FileExists(t, pending)
	require.Zero(t, table.Cleanup("older-than=0s").DeletedFiles)
}

func TestEachCleanupBatchSeesConcurrentChanges(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for name, makeChange := range map[string]func(*servertest.Table) string{
		"a commit": func(table *servertest.Table) string { return addPlaceholderFiles(table, "late", 1)[0].Path },
		"newer metadata": func(table *servertest.Table) string {
			return table.WriteOrphan("metadata/00009-6f1d3a52-93a1-4f4e-8f5b-2f0c1a7de111.metadata.json")
		},
		"newer metadata, after registering an older version": func(table *servertest.Table) string {
			previous := table.Load()
			table.Server.Do("POST", "/v1/namespaces/db/register", map[string]any{
				"name": table.ID.Name, "metadata-location": previous.MetadataLog[0].MetadataFile, "overwrite": true,
			}).RequireOK()
			return table.LocalPath(previous.MetadataLocation)
		},
		"a lease": func(table *servertest.Table) string {
			lease, err := table.Server.Leases.Acquire(table.T.Context(), table.Load().UUID, 0)
			require.NoError(table.T, err)
			table.T.Cleanup(lease.Release)
			return table.WriteOrphan("data/" + lease.ID + ".parquet")
		},
	} {
		t.Run(name, func(t *testing.T) {
			table := s.WithT(t).CreateTable(name, "")
			addPlaceholderFiles(table, "early", 1)
			for i := range 30 {
				table.WriteOrphan(fmt.Sprintf("data/orphan-%d.parquet", i))
			}
			var listings atomic.Int64
			var late string
			table.Server.Storage.SetHook(func(_ context.Context, op storage.Op, _ string) error {
				if op == storage.OpList && listings.Add(1) == 2 {
					late = makeChange(table)
				}
				return nil
			})
			defer table.Server.Storage.SetHook(nil)
			result := runLowMemoryCleanup(table, retention.CleanupOptions{Force: true})
			require.FileExists(t, late)
			require.Equal(t, strings.HasPrefix(name, "newer"), result.Skipped != "")
			require.Len(t, table.FindFiles("orphan*"), 30-result.DeletedFiles)
			require.True(t, result.Skipped != "" || result.DeletedFiles == 30)
		})
	}
}
