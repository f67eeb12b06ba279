package retention_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/maintenance/retention"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server/servertest"
)

var storedTimestamp = regexp.MustCompile(`("(?:timestamp|last-updated|own-snapshot)-ms":)(\d+)`)

// simulateElapsed moves every stored timestamp of the table back by elapsed.
func simulateElapsed(table *servertest.Table, elapsed time.Duration) {
	backdate := func(text string) string {
		return storedTimestamp.ReplaceAllStringFunc(text, func(match string) string {
			parts := storedTimestamp.FindStringSubmatch(match)
			ms, err := strconv.ParseInt(parts[2], 10, 64)
			require.NoError(table.T, err)
			return fmt.Sprint(parts[1], ms-elapsed.Milliseconds())
		})
	}
	loaded, database, ctx := table.Load(), table.Server.DB, table.T.Context()
	// The metadata cache is keyed by path, so the backdated version needs a new path.
	renamed := strings.TrimSuffix(loaded.MetadataLocation, ".metadata.json") + "0.metadata.json"
	require.NoError(table.T, os.WriteFile(table.LocalPath(renamed), []byte(backdate(string(loaded.JSON()))), 0o600))
	_, err := database.Exec(ctx, `UPDATE relations SET metadata_location = $2 WHERE uuid = $1`, loaded.UUID, renamed)
	require.NoError(table.T, err)
	require.NoError(table.T, os.Remove(table.LocalPath(loaded.MetadataLocation)))
	for _, path := range table.FindFiles("*") {
		info, err := os.Stat(path)
		require.NoError(table.T, err)
		require.NoError(table.T, os.Chtimes(path, time.Time{}, info.ModTime().Add(-elapsed)))
	}
	for _, files := range table.QueryColumn(`SELECT files FROM released_files WHERE table_uuid = $1`) {
		_, err := database.Exec(ctx,
			`UPDATE released_files SET files = $2, released_ms = released_ms - $3 WHERE files = $1`,
			files, backdate(files), elapsed.Milliseconds())
		require.NoError(table.T, err)
	}
}

const day = 24 * time.Hour

func TestFileAgeIsMeasuredFromLastReference(t *testing.T) {
	t.Parallel()
	expireByCall := func(table *servertest.Table) { table.Expire("older-than=0s") }
	for name, removeSnapshots := range map[string]func(*servertest.Table){
		"expire endpoint": expireByCall,
		"engine": func(table *servertest.Table) {
			snapshots := table.Load().Snapshots
			var ids []int64
			for _, s := range snapshots[:len(snapshots)-1] {
				ids = append(ids, s.ID)
			}
			table.Server.Do("POST", table.RESTPath, map[string]any{
				"requirements": []any{}, "updates": []any{
					map[string]any{"action": "remove-snapshots", "snapshot-ids": ids},
				},
			}).RequireOK()
		},
		"before the upgrade": func(table *servertest.Table) {
			table.SetProperty(tablemeta.PropPreviousVersionsMax, "100")
			expireByCall(table)
			require.Len(table.T, table.QueryColumn(`DELETE FROM released_files WHERE table_uuid = $1 RETURNING id`), 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			table := servertest.New(t).CreateTable("t", "id", tablemeta.PropPreviousVersionsMax, "1",
				tablemeta.PropDeleteAfterCommit, "true")
			table.Insert(1, 3)
			table.AddEngineFile(nil, 2, 4)
			table.Apply(tablemeta.Update{Action: "set-statistics", Statistics: json.RawMessage(fmt.Sprintf(
				`{"snapshot-id":%d,"statistics-path":%q,"file-size-in-bytes":1,
				"file-footer-size-in-bytes":1,"blob-metadata":[]}`,
				table.Load().CurrentSnapshot().ID, table.WriteOrphan("metadata/t.stats")))})
			scanned := slices.Concat(table.FindFiles("*.parquet"), table.FindFiles("*.avro"),
				table.FindFiles("*.stats"))
			orphan := table.WriteOrphan("data/abandoned.parquet")
			simulateElapsed(table, 8*day)

			table.Compact("")
			removeSnapshots(table)
			// Two commits evict every version with those snapshots from a metadata log of length 1.
			table.SetProperty("a", "1")
			table.SetProperty("a", "2")
			table.Server = table.Server.Restart()
			table.Post("checkpoint").RequireOK()
			require.Subset(t, table.FindFiles("*"), scanned)
			require.NoFileExists(t, orphan)
			require.Len(t, table.Cleanup("older-than=0s&dry-run=true").Deleted, len(scanned))

			simulateElapsed(table, 3*day-time.Hour)
			table.Cleanup("")
			require.Subset(t, table.FindFiles("*"), scanned)
			simulateElapsed(table, 2*time.Hour)
			table.Cleanup("older-than=7d")
			require.Subset(t, table.FindFiles("*"), scanned)
			table.Cleanup("")
			for _, path := range scanned {
				require.NoFileExists(t, path)
			}
			require.Equal(t, []int64{1, 2, 3, 4}, table.ReadIDs(""))
		})
	}
}

func TestCheckpointKeepsTheFilesOfARunningScan(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", tablemeta.PropMaxSnapshotAge,
		fmt.Sprint((7 * day).Milliseconds()))
	table.InsertOverlapping(2, 4)
	simulateElapsed(table, 8*day)
	scanned := table.Load()
	tasks := table.PlanTasks(scanned)

	table.Post("checkpoint").RequireOK()
	table.Expire("older-than=0s")
	table.Post("checkpoint").RequireOK()
	require.Len(t, table.Load().Snapshots, 1)
	require.FileExists(t, table.LocalPath(scanned.CurrentSnapshot().ManifestList))
	for _, task := range tasks {
		require.Len(t, table.ScanTask(scanned, task, servertest.IDField), 2)
	}
}

// The modification times are all old, so only the release records and the lease IDs protect the files.
func TestCleanupKeepsFilesOfRecentServerSnapshotsWithoutReadingManifests(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", tablemeta.PropPreviousVersionsMax, "1",
		tablemeta.PropDeleteAfterCommit, "true")
	table.InsertOverlapping(3, 6)
	table.Compact("")
	table.InsertOverlapping(3, 6)
	table.Compact("")
	removeAllSnapshots(table)
	table.SetProperty("a", "1")
	table.BackdateFiles(servertest.PastCleanupAge)
	table.Server = table.Server.Restart()
	var readCount atomic.Int64
	table.Server.Storage.SetHook(func(_ context.Context, _ storage.Op, path string) error {
		if strings.HasSuffix(path, ".avro") {
			readCount.Add(1)
		}
		return nil
	})
	result := table.Cleanup("")
	require.Zero(t, result.DeletedFiles)
	require.Greater(t, result.KeptFiles, 20)
	require.Zero(t, readCount.Load())
}

func TestBackgroundCleanupKeepsAStreamingTableBounded(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", tablemeta.PropPreviousVersionsMax, "1",
		tablemeta.PropIndexColumns, "v")
	var fileCounts, recordCounts []int
	for dayIndex := range 8 {
		table.InsertOverlapping(3, 6)
		amendManifestList(table)
		table.Compact("")
		table.Expire("older-than=0s")
		backup := append(table.FindFiles("*.parquet"), table.FindFiles("*.avro")...)
		simulateElapsed(table, day+time.Minute)

		// The scheduler's timestamps are also a day old. Reset them before its first pass reads them.
		table.QueryColumn(`UPDATE table_maintenance SET swept_ms = 0, recheck_ms = 0, rest_until_ms = 0
			WHERE table_uuid = $1 RETURNING table_uuid`)
		table.Server.RestartWithMaintenance(table)
		servertest.WaitUntil(t, func() bool {
			const query = `SELECT table_uuid FROM table_maintenance WHERE table_uuid = $1 AND swept_ms > 0`
			return len(table.QueryColumn(query)) == 1
		})
		table.Server = table.Server.RestartWithoutMaintenance()
		if dayIndex < 2 {
			require.Subset(t, table.FindFiles("*"), backup)
		}
		fileCounts = append(fileCounts, len(table.FindFiles("*"))-len(table.FindFiles("*.metadata.json")))
		recordCounts = append(recordCounts,
			len(table.QueryColumn(`SELECT id FROM released_files WHERE table_uuid = $1 AND has_engine_files = 0`)))
		require.Len(t, table.QueryColumn(`SELECT table_uuid FROM file_keys WHERE table_uuid = $1`), 1)
	}
	require.Equal(t, fileCounts[4], fileCounts[7], "files on each day: %v", fileCounts)
	require.Equal(t, []int{1, 2, 2, 2, 2, 2, 2, 2}, recordCounts)
}

// amendManifestList gives the current snapshot a manifest list with no lease ID in its name, as a reverted compaction
// does.
func amendManifestList(table *servertest.Table) {
	loaded := table.Load()
	head := loaded.CurrentSnapshot()
	list, err := loaded.FS.ReadFile(table.T.Context(), head.ManifestList)
	require.NoError(table.T, err)
	path := fmt.Sprintf("%s/metadata/snap-%d-2.avro", loaded.Location, head.ID)
	require.NoError(table.T, loaded.FS.WriteFile(table.T.Context(), path, list))
	table.Apply(tablemeta.ReplaceManifestList(head.ID, path))
}

func TestThinnedSnapshotsKeepTheirFilesForThreeDays(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", tablemeta.PropMaxSnapshots, "3",
		tablemeta.PropPreviousVersionsMax, "1")
	table.InsertOverlapping(3, 6)
	first := table.Load().Snapshots[0]
	simulateElapsed(table, 8*day)
	for range 3 {
		table.Compact("")
		table.InsertOverlapping(3, 6)
	}
	require.Nil(t, table.Load().SnapshotByID(first.ID))
	expectedIDs := table.ReadIDs("")
	sweepOwnFiles := func() retention.Cleanup {
		return runLowMemoryCleanup(table, retention.CleanupOptions{
			OlderThan: retention.DefaultAge, OwnFilesSince: &time.Time{},
		})
	}

	simulateElapsed(table, 3*day-time.Hour)
	require.Zero(t, sweepOwnFiles().DeletedFiles)
	simulateElapsed(table, 2*time.Hour)
	require.Zero(t, sweepOwnFiles().KeptFiles)
	require.NoFileExists(t, table.LocalPath(first.ManifestList))
	require.Len(t, table.FindFiles("snap-*"), len(table.Load().Snapshots))
	require.Empty(t, table.QueryColumn(`SELECT id FROM released_files WHERE table_uuid = $1`))
	require.Equal(t, expectedIDs, table.ReadIDs(""))
	require.Contains(t, table.Get("check").RequireOK().String(), `"ok":true`)
}
