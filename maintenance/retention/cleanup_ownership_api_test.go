package retention_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server/servertest"
)

// addInPlace commits an existing file, with its manifest and list in manifestDirectory unless that is empty.
// It returns the local paths of all three.
func addInPlace(table *servertest.Table, path, manifestDirectory string) []string {
	paths := []string{table.LocalPath(path)}
	table.Update(func(loaded *metadata.Table) []tablemeta.Update {
		builder := snapshot.Builder{
			FS: table.Server.Storage.Unscoped(), Manifests: table.Server.Manifests, Metadata: loaded.Metadata,
			Directory: manifestDirectory,
		}
		result, err := builder.Append(table.T.Context(), []manifest.File{
			{Path: path, Format: manifest.Parquet, RecordCount: 1, FileSizeBytes: 1},
		})
		require.NoError(table.T, err)
		for _, written := range result.WrittenPaths {
			paths = append(paths, table.LocalPath(written))
		}
		return result.Updates
	})
	return paths
}

func removeAllSnapshots(table *servertest.Table) {
	table.Update(func(loaded *metadata.Table) []tablemeta.Update {
		var ids []int64
		for _, s := range loaded.Snapshots {
			ids = append(ids, s.ID)
		}
		return []tablemeta.Update{tablemeta.RemoveSnapshots(ids...)}
	})
}

func dropAndPurge(table *servertest.Table) {
	tableUUID, err := table.Server.Tables.DropTable(table.T.Context(), table.ID, true)
	require.NoError(table.T, err)
	_, err = table.Server.Tables.Purge(table.T.Context(), tableUUID)
	require.NoError(table.T, err)
}

func writeThroughProperty(property string) func(a, b *servertest.Table) []string {
	return func(a, b *servertest.Table) []string {
		b.SetProperty(property, a.Load().Location+"/b/")
		return append(addInPlace(b, a.WriteOrphan("b/committed.parquet"), ""), a.WriteOrphan("b/uncommitted.parquet"))
	}
}

func TestCleanupAndPurgeKeepOtherTablesFiles(t *testing.T) {
	t.Parallel()
	shared := servertest.New(t)
	// Each case puts files of b in a's location, and returns the files that must stay.
	for name, shareFiles := range map[string]func(a, b *servertest.Table) []string{
		"write.data.path":           writeThroughProperty("write.data.path"),
		"write.object-storage.path": writeThroughProperty("write.object-storage.path"),
		"write.folder-storage.path": writeThroughProperty("write.folder-storage.path"),
		"write.metadata.path": func(a, b *servertest.Table) []string {
			b.SetProperty(tablemeta.PropMetadataPath, a.Load().Location+"/b")
			return append(addInPlace(b, a.WriteOrphan("data/b.parquet"), a.Load().Location+"/b"),
				a.WriteOrphan("b/uncommitted.avro"))
		},
		"property since removed": func(a, b *servertest.Table) []string {
			files := writeThroughProperty("write.data.path")(a, b)
			b.SetProperty("write.data.path", nil)
			return files[:1]
		},
		"added in place": func(a, b *servertest.Table) []string {
			return addInPlace(b, "file:"+a.WriteOrphan("data/b.parquet"), "")
		},
		"added after a scan": func(a, b *servertest.Table) []string {
			b.Insert(1)
			a.WriteOrphan("data/orphan.parquet")
			require.Equal(a.T, 1, a.Cleanup("older-than=0s&force=true").DeletedFiles)
			files := addInPlace(b, a.WriteOrphan("data/b.parquet"), "")
			b.Insert(2)
			return files
		},
		"a's own expired file": func(a, b *servertest.Table) []string {
			a.Insert(1)
			return addInPlace(b, a.FindFiles("rc-*.parquet")[0], "")
		},
		"in many directories": func(a, b *servertest.Table) (files []string) {
			b.CommitFiles(func(*metadata.Table) (added []manifest.File) {
				for index := range 100 {
					files = append(files, a.WriteOrphan(fmt.Sprintf("data/%d/b.parquet", index)))
					added = append(added, manifest.File{
						Path: files[index], Format: manifest.Parquet, RecordCount: 1, FileSizeBytes: 1,
					})
				}
				return added
			})
			return files
		},
		"dropped": func(a, b *servertest.Table) []string {
			files := writeThroughProperty("write.data.path")(a, b)
			b.Server.Do("DELETE", b.RESTPath, nil).RequireStatus(204)
			return files
		},
		"unregistered": func(a, b *servertest.Table) []string {
			files := addInPlace(b, a.WriteOrphan("data/b.parquet"), "")
			b.Server.Do("POST", b.RESTPath+"/unregister", nil).RequireOK()
			return files
		},
		"unreadable since its scan": func(a, b *servertest.Table) []string {
			files := addInPlace(b, a.WriteOrphan("b/committed.parquet"), "")
			require.Len(a.T, a.Cleanup("older-than=0s&force=true").Kept, 1)
			require.NoError(a.T, os.Remove(b.LocalPath(b.Load().MetadataLocation)))
			return files
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := shared.WithT(t)
			a, b := s.CreateTable("a "+name, ""), s.CreateTable("b "+name, "")
			expected := shareFiles(a, b)
			expired := a.AddEngineFile(nil, 1)
			removeAllSnapshots(a)
			orphan := a.WriteOrphan("data/abandoned.parquet")
			simulateElapsed(a, servertest.PastCleanupAge)
			requireKept := func() {
				t.Helper()
				for _, path := range expected {
					require.FileExists(t, path)
				}
			}

			a.Post("checkpoint").RequireOK()
			requireKept()
			require.NoFileExists(t, orphan)
			require.NoFileExists(t, a.LocalPath(expired.Path))
			require.NoError(t, s.Tables.PruneFileReferences(t.Context()))
			a.Cleanup("older-than=0s&force=true")
			requireKept()

			ownMetadata := a.LocalPath(a.Load().MetadataLocation)
			dropAndPurge(a)
			requireKept()
			require.NoFileExists(t, ownMetadata)
		})
	}
}

func TestCleanupInASharedDirectoryDeletesOnlyWhatTheTableReferenced(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	a, b := s.CreateTable("a", ""), s.CreateTable("b", "")
	b.SetProperty("write.data.path", a.Load().Location)
	a.AddEngineFile(nil, 1)
	a.Insert(2)
	removeAllSnapshots(a)
	ambiguous := a.WriteOrphan("data/ambiguous.parquet")

	a.Cleanup("older-than=0s&force=true")
	require.Equal(t, []string{ambiguous}, a.FindFiles("*.parquet"))
	dropAndPurge(b)
	a.Cleanup("older-than=0s&force=true")
	require.Empty(t, a.FindFiles("*.parquet"))
}

func TestCleanupKeepsFileReleasedByAnotherTableUntilAgeLimit(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	a, b := s.CreateTable("a", ""), s.CreateTable("b", "")
	shared := a.WriteOrphan("data/b.parquet")
	addInPlace(b, shared, "")
	simulateElapsed(a, servertest.PastCleanupAge)
	removeAllSnapshots(b)
	require.Zero(t, a.Cleanup("").DeletedFiles)
	simulateElapsed(b, servertest.PastCleanupAge)
	a.Cleanup("")
	require.NoFileExists(t, shared)
}

func TestCleanupReadsAnotherTablesManifestsOnce(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	a, b := s.CreateTable("a", ""), s.CreateTable("b", "")
	for id := range int64(5) {
		b.AddEngineFile(nil, id)
	}
	countReads := func() int64 {
		s = s.Restart()
		a.Server, b.Server = s, s
		var readCount atomic.Int64
		s.Storage.SetHook(func(_ context.Context, _ storage.Op, path string) error {
			if strings.HasSuffix(path, ".avro") {
				readCount.Add(1)
			}
			return nil
		})
		defer s.Storage.SetHook(nil)
		a.WriteOrphan("data/orphan.parquet")
		require.Equal(t, 1, a.Cleanup("older-than=0s&force=true").DeletedFiles)
		return readCount.Load()
	}
	require.EqualValues(t, 10, countReads())
	require.Zero(t, countReads())
	b.AddEngineFile(nil, 5)
	b.Insert(6)
	require.EqualValues(t, 2, countReads(), "only the engine's manifest list and manifest are read")
}

func TestCleanupDeletesNothingWhileAnotherTableIsUnavailable(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	a, b := s.CreateTable("a", ""), s.CreateTable("b", "")
	files := addInPlace(b, a.WriteOrphan("data/b.parquet"), "")
	s.Storage.SetHook(func(_ context.Context, _ storage.Op, path string) error {
		if strings.HasSuffix(path, ".avro") {
			return fault.New(fault.Unavailable, "injected")
		}
		return nil
	})
	a.Post("cleanup?older-than=0s&force=true").RequireStatus(503)
	require.FileExists(t, files[0])
}

func TestCleanupKeepsCommitsThatADatabaseRestoreLost(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for _, lostCommits := range []int64{1, 3} {
		for _, laterCommits := range []int64{3, 4, 5, 8} {
			t.Run(fmt.Sprint(lostCommits, " lost, ", laterCommits, " later"), func(t *testing.T) {
				table := s.WithT(t).CreateTable(filepath.Base(t.Name()), "", tablemeta.PropPreviousVersionsMax, "1",
					tablemeta.PropMaintenance, "manual")
				table.Insert(0)
				backup := table.Load()
				for id := range lostCommits {
					table.Insert(1 + id)
				}
				lost := table.Load()
				require.NoError(t, os.WriteFile(table.LocalPath(backup.MetadataLocation), backup.JSON(), 0o600))
				_, err := s.DB.Exec(t.Context(), `UPDATE relations SET metadata_location = $1 WHERE uuid = $2`,
					backup.MetadataLocation, backup.UUID)
				require.NoError(t, err)
				for id := range laterCommits {
					table.Insert(100 + id)
				}
				orphan := table.WriteOrphan("data/abandoned.parquet")
				simulateElapsed(table, servertest.PastCleanupAge)

				require.Contains(t, fmt.Sprint(table.Cleanup("").Kept), "register that file")
				require.NoFileExists(t, orphan)
				table.Cleanup("older-than=0s&force=true")
				if lostCommits == 1 {
					require.NoFileExists(t, table.LocalPath(lost.MetadataLocation),
						"force=true treats a single lost commit as the remains of a crash")
					return
				}
				table.Server.Do("POST", "/v1/namespaces/db/register", map[string]any{
					"name": table.ID.Name, "metadata-location": lost.MetadataLocation, "overwrite": true,
				}).RequireOK()
				require.Equal(t, []int64{0, 1, 2, 3}, table.ReadIDs(""))
			})
		}
	}
}

func TestCleanupKeepsAnEarlierTableInTheSameDirectory(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	earlier, table := s.CreateTable("earlier", ""), s.CreateTable("t", "")
	earlier.Insert(1)
	last, expected := earlier.Load(), earlier.FindFiles("*")
	s.Do("POST", earlier.RESTPath+"/unregister", nil).RequireOK()
	table.Apply(tablemeta.SetLocation(last.Location))
	table.Insert(2)
	removeAllSnapshots(table)
	simulateElapsed(table, 30*24*time.Hour)

	require.Equal(t, 3, table.Cleanup("older-than=0s&force=true").DeletedFiles)
	require.Subset(t, table.FindFiles("*"), expected)
}
