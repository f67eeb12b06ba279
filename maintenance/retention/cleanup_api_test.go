package retention_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server/servertest"
)

// replaceFiles commits the removal of some data files and the addition of others, which need not contain the same
// rows.
func replaceFiles(table *servertest.Table, removed []manifest.File, added ...[]int64) (files []manifest.File) {
	table.Update(func(loaded *metadata.Table) []tablemeta.Update {
		change := snapshot.Rewrite{Start: loaded.CurrentSnapshot()}
		for _, task := range table.PlanTasks(loaded) {
			if slices.ContainsFunc(removed, func(f manifest.File) bool { return f.Path == task.File.Path }) {
				change.Removed = append(change.Removed, task.File)
			}
		}
		for _, ids := range added {
			change.Added = append(change.Added, table.WriteIDFile(loaded, ids...))
		}
		result, err := snapshot.Builder{
			FS: loaded.FS, Manifests: table.Server.Manifests, Metadata: loaded.Metadata,
		}.Rewrite(table.T.Context(), change)
		require.NoError(table.T, err)
		files = change.Added
		return result.Updates
	})
	return files
}

func TestCleanupKeepsFilesReferencedByTag(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "")
	a := table.AddEngineFile(nil, 1)
	tag := tablemeta.Ref{Type: tablemeta.Tag, SnapshotID: table.Load().CurrentSnapshot().ID}
	table.Apply(tablemeta.SetRef("first", tag))
	added := replaceFiles(table, []manifest.File{a}, []int64{2}, []int64{3})
	replaceFiles(table, added[1:])

	require.Equal(t, 1, table.Expire("older-than=0s").Snapshots)
	table.Cleanup("older-than=0s")
	require.ElementsMatch(t, []string{
		table.LocalPath(a.Path), table.LocalPath(added[0].Path),
	}, table.FindFiles("*.parquet"))
	require.Equal(t, []int64{1}, table.ReadIDs("ref=first"))

	tag.MaxRefAgeMS = 1
	table.Apply(tablemeta.SetRef("first", tag))
	require.Eventually(t, func() bool {
		return len(table.Expire("older-than=0s").RemovedRefs) == 1
	}, time.Minute, time.Millisecond)
	table.Cleanup("older-than=0s")
	require.Equal(t, []string{table.LocalPath(added[0].Path)}, table.FindFiles("*.parquet"))
	require.Equal(t, []int64{2}, table.ReadIDs(""))
}

func TestCleanupMatchesEquivalentPaths(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "")
	table.Apply(tablemeta.SetLocation(table.Load().Location + "/"))
	var ambiguous string
	for i, formatPath := range []func(local string) string{
		func(local string) string { return local },
		func(local string) string { return "file:" + local },
		func(local string) string { return "file://" + strings.Replace(local, "/data/", "//data//", 1) },
		func(local string) string { ambiguous = local; return "hdfs://cluster" + local },
	} {
		table.AddEngineFile(func(f *manifest.File) { f.Path = formatPath(table.LocalPath(f.Path)) }, int64(i))
	}
	orphan := table.WriteOrphan("data/orphan.parquet")
	table.BackdateFiles(servertest.PastCleanupAge)
	result := table.Cleanup("")
	require.Len(t, result.Deleted, 1)
	require.Equal(t, orphan, table.LocalPath(result.Deleted[0]))
	require.Len(t, result.Kept, 1)
	require.Equal(t, ambiguous, table.LocalPath(result.Kept[0].Path))
	require.Len(t, table.FindFiles("*.parquet"), 4)
}

func TestCleanupKeepsEveryReferencedFile(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", "format-version", "3", tablemeta.PropIndexColumns, "v")
	table.Insert(1, 2)
	table.DeleteByPosition(1)
	head := table.Load().CurrentSnapshot().ID
	table.Apply(
		tablemeta.Update{Action: "set-statistics", Statistics: json.RawMessage(fmt.Sprintf(
			`{"snapshot-id":%d,"statistics-path":%q,"file-size-in-bytes":1,
				"file-footer-size-in-bytes":1,"blob-metadata":[]}`, head, table.WriteOrphan("metadata/t.stats")))},
		tablemeta.Update{Action: "set-partition-statistics", PartitionStatistics: json.RawMessage(fmt.Sprintf(
			`{"snapshot-id":%d,"statistics-path":%q,"file-size-in-bytes":1}`, head,
			table.WriteOrphan("metadata/p.parquet")))},
	)
	for _, name := range []string{"metadata/version-hint.text", "data/.a.parquet.crc", "joins/plan/list.avro"} {
		table.WriteOrphan(name)
	}
	table.BackdateFiles(servertest.PastCleanupAge)
	before := table.FindFiles("*")
	table.WriteOrphan("key-index/dead")
	require.Equal(t, 1, table.Cleanup("older-than=0s").DeletedFiles)
	require.Equal(t, before, table.FindFiles("*"))
}

func TestCleanupDeletesNothingWhenReferencesAreUncertain(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		prepare func(*servertest.Table)
		skipped string
	}{
		"newer metadata": {func(table *servertest.Table) {
			table.WriteOrphan("metadata/00009-6f1d3a52-93a1-4f4e-8f5b-2f0c1a7de111.metadata.json")
		}, "newer"},
		"nested table": {func(table *servertest.Table) {
			table.WriteOrphan("inner/metadata/v1.metadata.json")
		}, "another table"},
		"missing manifest": {func(table *servertest.Table) {
			require.NoError(table.T, os.Remove(table.FindFiles("*-m0.avro")[0]))
			table.Server = table.Server.Restart()
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			table := servertest.New(t).CreateTable("t", "id")
			table.Insert(1)
			orphan := table.WriteOrphan("data/orphan.parquet")
			c.prepare(table)
			if c.skipped == "" {
				table.Post("cleanup?older-than=0s&force=true").RequireError(422, "nothing was deleted")
			} else {
				require.Contains(t, table.Cleanup("older-than=0s&force=true").Skipped, c.skipped)
			}
			require.FileExists(t, orphan)
			require.Len(t, table.FindFiles("*.parquet"), 2)
		})
	}
}

func TestPartiallyFailedCleanupIsAudited(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "")
	deleted, undeletable := table.WriteOrphan("data/gone.parquet"), table.WriteOrphan("metadata/stuck.avro")
	table.BackdateFiles(servertest.PastCleanupAge)
	table.Server.Storage.SetHook(func(_ context.Context, op storage.Op, path string) error {
		if op == storage.OpRemove && table.LocalPath(path) == undeletable {
			return os.ErrDeadlineExceeded
		}
		return nil
	})
	table.Post("cleanup").RequireStatus(503)
	require.NoFileExists(t, deleted)
	require.Contains(t, table.Server.Do("GET", "/api/v1/events", nil).RequireOK().String(),
		"stopped while deleting 2 files")
}

func TestCleanupKeepsFilesOfRunningInsert(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable(servertest.LeaseLikeName, "id")
	table.Insert(1)
	table.RunDuringRequest(func() *servertest.Response {
		return table.Server.Do("POST", table.Path+"/rows", `[{"id":2}]`)
	}, func() {
		result := table.Cleanup("older-than=0s&force=true")
		require.Zero(t, result.DeletedFiles)
		require.Contains(t, result.Kept[0].Reason, "running")
	}).RequireOK()
	require.Equal(t, []int64{1, 2}, table.ReadIDs(""))
}

func TestMetadataFilesAreDeletedThreeDaysAfterLeavingLog(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "", tablemeta.PropPreviousVersionsMax, "1",
		tablemeta.PropDeleteAfterCommit, "false")
	table.Insert(1)
	table.Insert(2)
	table.BackdateFiles(servertest.PastCleanupAge)
	table.Insert(3)
	require.Zero(t, table.Cleanup("older-than=0s").DeletedFiles)
	table.SetProperty(tablemeta.PropDeleteAfterCommit, nil) // this commit deletes version 2
	// Versions 0 and 1 are old, but only version 0 was pushed out of the log that long ago.
	require.Equal(t, 1, table.Cleanup("").DeletedFiles)
	table.BackdateFiles(servertest.PastCleanupAge)
	require.Equal(t, 1, table.Cleanup("").DeletedFiles)
	require.Len(t, table.FindFiles("*.metadata.json"), 2)
}

func TestCleanupKeepsInFlightCommitForAnyMetadataFileName(t *testing.T) {
	t.Parallel()
	for _, name := range []string{
		"v12", "00012-6f1d3a52-93a1-4f4e-8f5b-2f0c1a7de111", "3000000000-6f1d3a52-93a1", "exported",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			table := servertest.New(t).CreateTable("t", "id", tablemeta.PropMaintenance, "manual")
			loaded := table.Load()
			table.Server.Do("POST", table.RESTPath+"/unregister", nil).RequireOK()
			path := loaded.Location + "/metadata/" + name + ".metadata.json"
			require.NoError(t, loaded.FS.WriteFile(t.Context(), path, loaded.JSON()))
			for _, entry := range loaded.MetadataLog {
				require.NoError(t, loaded.FS.Remove(t.Context(), entry.MetadataFile))
			}
			require.NoError(t, loaded.FS.Remove(t.Context(), loaded.MetadataLocation))
			table.Server.Do("POST", "/v1/namespaces/db/register",
				map[string]string{"name": "t", "metadata-location": path}).RequireOK()

			var cleaned atomic.Bool
			table.Server.DB.SetHook(func(_ context.Context, call db.Call) error {
				if strings.HasPrefix(call.SQL, "UPDATE relations SET metadata_location") &&
					cleaned.CompareAndSwap(false, true) {
					table.BackdateFiles(time.Minute) // The storage clock may lag behind the server's.
					assert.Equal(t, 200, table.Post("cleanup?older-than=0s&force=true").Status)
				}
				return nil
			})
			table.SetProperty("a", "b")
			require.True(t, cleaned.Load())
			require.FileExists(t, table.LocalPath(table.Load().MetadataLocation))
		})
	}
}

func TestFutureTimestampDoesNotExpireSnapshots(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", tablemeta.PropMaintenance, "manual")
	table.InsertOverlapping(2, 4)
	loaded := table.Load()
	formatTimestamp := func(ms int64) string { return fmt.Sprint(`"last-updated-ms":`, ms) }
	path := loaded.Location + "/metadata/edited.metadata.json"
	edited := strings.Replace(string(loaded.JSON()), formatTimestamp(loaded.LastUpdatedMS),
		formatTimestamp(time.Now().AddDate(1, 0, 0).UnixMilli()), 1)
	require.NoError(t, loaded.FS.WriteFile(t.Context(), path, []byte(edited)))
	table.Server.Do("POST", "/v1/namespaces/db/register", map[string]any{
		"name": "t", "metadata-location": path, "overwrite": true,
	}).RequireOK()
	require.Greater(t, table.Load().LastUpdatedMS, loaded.LastUpdatedMS)
	require.Zero(t, table.Expire("").Snapshots)
}

func TestCleanupDetectsNestedTableForAnyMetadataLocation(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for name, own := range map[string]string{
		"under the same name": "/metadata/v1.metadata.json", "outside its directory": "-exported/t.metadata.json",
	} {
		t.Run(name, func(t *testing.T) {
			table := s.WithT(t).CreateTable(name, "", tablemeta.PropMaintenance, "manual")
			loaded := table.Load()
			table.Server.Do("POST", table.RESTPath+"/unregister", nil).RequireOK()
			path := table.LocalPath(loaded.Location + own)
			require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
			require.NoError(t, os.Rename(table.LocalPath(loaded.MetadataLocation), path))
			table.Server.Do("POST", "/v1/namespaces/db/register", map[string]string{
				"name": name, "metadata-location": loaded.Location + own,
			}).RequireOK()
			table.WriteOrphan("inner/metadata/v1.metadata.json")
			data := table.WriteOrphan("inner/data/a.parquet")
			table.BackdateFiles(servertest.PastCleanupAge)
			result := table.Cleanup("")
			require.FileExists(t, data)
			require.Contains(t, result.Skipped, "another table")
		})
	}
}
