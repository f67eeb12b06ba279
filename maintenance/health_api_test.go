package maintenance_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/maintenance"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func TestTablesAreListedInPriorityOrder(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	for name, files := range map[string]int64{"a": 1, "b": 3, "c": 2, "d": 1} {
		s.CreateTable(name, "id").InsertOverlapping(files, 2*files)
	}
	broken := s.CreateTable("broken", "id")
	broken.Insert(1)
	require.NoError(t, os.Remove(broken.FindFiles("snap-*")[0]))
	s = s.Restart()
	listNames := func(s *servertest.Server) (names []string) {
		for token := "first"; token != ""; {
			var page maintenance.Page
			s.Do("GET", "/api/v1/tables?limit=2&page-token="+strings.TrimPrefix(token, "first"), nil).
				RequireOK().Decode(&page)
			for _, health := range page.Tables {
				require.Equal(t, health.Table.Name == "broken", health.Error != "")
				require.False(t, health.Stale)
				names = append(names, health.Table.Name)
			}
			token = page.Next
		}
		return names
	}
	require.Equal(t, []string{"broken", "b", "c", "a", "d"}, listNames(s))
	s.Do("GET", "/api/v1/tables?page-token=x", nil).RequireError(400, "page token")

	const series = `restcatalog_table_depth{namespace="db",table="b"} 3`
	require.Eventually(t, func() bool {
		return strings.Contains(s.Do("GET", "/metrics", nil).String(), series)
	}, time.Minute, time.Millisecond)
	s.DB.SetHook(func(context.Context, db.Call) error { return fault.New(fault.Unavailable, "injected") })
	require.Contains(t, s.Do("GET", "/metrics", nil).RequireOK().String(), series)
	s.DB.SetHook(nil)

	reader := s.EnableAuth().CreateClient("reader", servertest.NewGrant(auth.Read, "d", "db"),
		servertest.NewGrant(auth.Read, "c", "db"))
	require.Equal(t, []string{"c", "d"}, listNames(reader))
	reader.Do("POST", "/api/v1/checkpoint?namespace=db", nil).RequireError(403)
}

func TestHealthWarnsOnlyWhenSnapshotLimitIsUnset(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateInliningTable("t")
	require.Empty(t, table.GetHealth().Warnings)
	require.EqualValues(t, len(table.Load().JSON()), table.GetHealth().MetadataBytes)
	table.SetProperty(tablemeta.PropMaxSnapshots, nil)
	require.Contains(t, strings.Join(table.GetHealth().Warnings, ""), tablemeta.PropMaxSnapshots)
	require.Contains(t, table.Server.Do("GET", "/metrics", nil).RequireOK().String(),
		"restcatalog_table_metadata_bytes{")
}

func sumBytesOnDisk(table *servertest.Table) (totalBytes int64) {
	for _, path := range table.FindFiles("*") {
		info, err := os.Stat(path)
		require.NoError(table.T, err)
		totalBytes += info.Size()
	}
	return totalBytes
}

func TestStorageBytesCountsEveryFileInTheLocation(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id")
	table.InsertOverlapping(3, 6)
	table.Compact("")
	table.WriteOrphan("data/abandoned.parquet")
	require.Equal(t, sumBytesOnDisk(table), table.GetHealth().StorageBytes)

	// If listing a table is slow, only background work measures it, after each commit and cleanup.
	table.QueryColumn(`UPDATE table_maintenance SET listing_duration_ms = 60000
		WHERE table_uuid = $1 RETURNING table_uuid`)
	table.Expire("older-than=0s")
	require.Less(t, table.GetHealth().StorageBytes, sumBytesOnDisk(table))
	table.Server.RestartWithMaintenance(table)
	waitUntilCurrent := func() {
		t.Helper()
		servertest.WaitUntil(t, func() bool {
			var page maintenance.Page
			table.Server.Do("GET", "/api/v1/tables", nil).RequireOK().Decode(&page)
			return page.Tables[0].StorageBytes == sumBytesOnDisk(table)
		})
	}
	waitUntilCurrent()
	require.NotZero(t, table.Cleanup("older-than=0s&force=true").DeletedFiles)
	waitUntilCurrent()
	series := fmt.Sprintf(`restcatalog_table_storage_bytes{namespace="db",table="t"} %d`, sumBytesOnDisk(table))
	servertest.WaitUntil(t, func() bool {
		return strings.Contains(table.Server.Do("GET", "/metrics", nil).String(), series)
	})
}
