package metadata_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func insertAndLoad(table *servertest.Table, id int64) {
	table.Insert(id)
	table.Server.Do("GET", table.RESTPath, nil).RequireOK()
}

func TestCommitsBoundSnapshotsAndMetadataFiles(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	// One extra snapshot is retained if the test crosses an hour boundary.
	for name, c := range map[string]struct {
		properties                            []string
		minSnapshots, maxSnapshots, fileCount int
	}{
		"default":            {nil, 4, 5, 5},
		"with a maximum age": {[]string{tablemeta.PropMaxSnapshotAge, "86400000"}, 4, 5, 5},
		"files kept":         {[]string{tablemeta.PropDeleteAfterCommit, "false"}, 4, 5, 13},
		"manual":             {[]string{tablemeta.PropMaintenance, "manual"}, 11, 11, 5},
		"gc disabled":        {[]string{tablemeta.PropGCEnabled, "false"}, 11, 11, 13},
	} {
		table := s.CreateInliningTable(name,
			append(c.properties, tablemeta.PropMaxSnapshots, "3", tablemeta.PropPreviousVersionsMax, "4")...)
		for id := range int64(10) {
			insertAndLoad(table, 3+id)
		}
		require.Equal(t, servertest.Range(1, 13, 1), table.ReadIDs(""), name)
		require.GreaterOrEqual(t, len(table.Load().Snapshots), c.minSnapshots, name)
		require.LessOrEqual(t, len(table.Load().Snapshots), c.maxSnapshots, name)
		require.Len(t, table.FindFiles("*.metadata.json"), c.fileCount, name)
	}
}

func TestReadInHistoryGapFails(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateInliningTable("t", tablemeta.PropMaxSnapshots, "2")
	tagged := table.Load().CurrentSnapshot().ID
	table.Apply(tablemeta.SetRef("first", tablemeta.Ref{Type: tablemeta.Tag, SnapshotID: tagged}))
	beforeGapMS := servertest.MarkTime()
	insertAndLoad(table, 3)
	thinned, inGapMS := table.Load().CurrentSnapshot().ID, servertest.MarkTime()
	for id := range int64(6) {
		insertAndLoad(table, 4+id)
	}
	if table.Load().SnapshotByID(thinned) != nil { // Thinning keeps the last snapshot of each hour.
		table.Apply(tablemeta.RemoveSnapshots(thinned))
	}
	require.Equal(t, []int64{1, 2}, table.ReadIDs(fmt.Sprint("as-of=", beforeGapMS)))
	table.Server.Do("GET", fmt.Sprint(table.Path, "/rows?as-of=", inGapMS), nil).RequireError(404, "thinned")
	incremental := map[string]any{"start-snapshot-id": tagged, "end-snapshot-id": table.Load().CurrentSnapshot().ID}
	table.Server.Do("POST", table.RESTPath+"/plan", incremental).RequireError(400, "expired")
}

func TestOldJavaClientCannotExpireAcrossHistoryGap(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateInliningTable("t")
	for id := range int64(4) {
		insertAndLoad(table, 3+id)
	}
	snapshots := table.Load().Snapshots
	expire := func(index int, version string) *servertest.Response {
		change := metadata.Change{
			Ident: table.ID, Updates: []tablemeta.Update{tablemeta.RemoveSnapshots(snapshots[index].ID)},
		}
		return table.Server.Do("POST", table.RESTPath, change, "X-Client-Version",
			"Apache Iceberg "+version+" (commit 0)")
	}
	expire(0, "1.9.2").RequireOK()
	table.Apply(tablemeta.RemoveSnapshots(snapshots[2].ID))
	expire(1, "1.9.2").RequireError(400, "1.10")
	expire(1, "1.10.0").RequireOK()
}

func TestThinningKeepsAPinnedSnapshotAndItsDescendants(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateInliningTable("t", tablemeta.PropMaxSnapshots, "1")
	pin, err := table.Server.Leases.Acquire(t.Context(), table.Load().UUID, table.Load().CurrentSnapshot().ID)
	require.NoError(t, err)
	for id := range int64(6) {
		insertAndLoad(table, 3+id)
	}
	require.Len(t, table.Load().Snapshots, 7)
	pin.Release()
	table.Post("checkpoint").RequireOK()
	require.LessOrEqual(t, len(table.Load().Snapshots), 3)
}

func TestRegisteredTableKeepsMetadataFilesOfPreviousCatalog(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateInliningTable("t", tablemeta.PropPreviousVersionsMax, "2")
	previousFiles := table.FindFiles("*.metadata.json")
	table.Server.Do("POST", "/v1/namespaces/db/register", map[string]any{
		"name": "t", "metadata-location": table.Load().MetadataLocation, "overwrite": true,
	}).RequireOK()
	servertest.MarkTime()
	for version := range 8 {
		table.SetProperty("version", fmt.Sprint(version))
	}
	require.Subset(t, table.FindFiles("*.metadata.json"), previousFiles)
	require.Len(t, table.FindFiles("*.metadata.json"), len(previousFiles)+3)
}

func TestTableAtMetadataLimitRejectsInsertsAndCanShrink(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateInliningTable("t")
	table.Insert(3)
	// The padding simulates 187,000 snapshots. It is committed while the row is still inlined.
	_, err := table.Server.Tables.UpdateWithoutFlush(t.Context(), table.Load(),
		func(*metadata.Table) ([]tablemeta.Update, error) {
			return []tablemeta.Update{
				tablemeta.SetProperties(map[string]string{"padding": strings.Repeat("x", metadata.MaxMetadataBytes)}),
			}, nil
		})
	require.NoError(t, err)

	table.Server.Do("POST", table.Path+"/rows?format=csv", "id\n4\n").
		RequireError(413, tablemeta.PropMaxSnapshots, "expire")
	table.Post("flush").RequireOK()
	require.Contains(t, strings.Join(table.GetHealth().Warnings, ""), "inserts are refused")
	require.Equal(t, 1, table.Expire("older-than=0s").Snapshots)
	table.SetProperty("padding", nil)
	table.Insert(4)
	require.Equal(t, []int64{1, 2, 3, 4}, table.ReadIDs(""))
}
