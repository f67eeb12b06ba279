package maintenance_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/maintenance"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func TestCheckpointThenExpiryAndCleanup(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id")
	table.Insert(1, 3)
	table.SetProperty(tablemeta.PropInlineMaxRows, nil)
	table.Insert(2)
	health := table.GetHealth()
	require.Equal(t, []int64{3, 1, 1}, []int64{health.Rows, health.InlinedRows, int64(health.Files)})

	var result maintenance.Checkpointed
	table.Post("checkpoint?dry-run=true").RequireOK().Decode(&result)
	require.Equal(t, health, table.GetHealth())
	table.Post("checkpoint").RequireOK().Decode(&result)
	require.Equal(t, []int{1, 2}, []int{int(result.FlushedRows), result.Compaction.RewrittenFiles})
	require.Nil(t, result.Expiry, "no retention is configured")
	require.Len(t, table.FindFiles("*.parquet"), 3)
	require.Equal(t, result.Compaction.RewrittenBytes, table.GetHealth().HistoryBytes)

	require.Zero(t, table.Expire("").Snapshots)
	require.Equal(t, 2, table.Expire("older-than=0s&dry-run=true").Snapshots)
	require.Equal(t, 1, table.Expire("older-than=0s&retain-last=2").Snapshots)
	require.Equal(t, result.Compaction.RewrittenBytes, table.Expire("older-than=0s").FreedBytes)
	require.Zero(t, table.Cleanup("").DeletedFiles)
	orphan := table.WriteOrphan("data/pending.parquet")
	planned := table.Cleanup("older-than=0s&dry-run=true")
	require.Len(t, table.FindFiles("*.parquet"), 4)
	require.Equal(t, planned.Deleted, table.Cleanup("older-than=0s").Deleted)
	require.Len(t, table.FindFiles("*.parquet"), 2)
	require.FileExists(t, orphan, "it may belong to a running job")
	table.Cleanup("older-than=0s&force=true")
	require.Len(t, table.FindFiles("*.parquet"), 1)
	require.Len(t, table.FindFiles("*.avro"), 3, "one manifest list, and the manifests of added and deleted entries")
	require.Equal(t, []int64{1, 2, 3}, table.ReadIDs(""))
}

func TestCheckpointExpiresSnapshotsOnlyWhereConfigured(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	tables := map[string]*servertest.Table{
		"expiring": s.CreateTable("expiring", "id", "history.expire.max-snapshot-age-ms", "0"),
		"plain":    s.CreateTable("plain", "id"),
		"shared":   s.CreateTable("shared", "id", "history.expire.max-snapshot-age-ms", "0", "gc.enabled", "false"),
		"off":      s.CreateTable("off", "id", tablemeta.PropMaintenance, "off"),
		"broken":   s.CreateTable("broken", "id"),
	}
	for _, table := range tables {
		table.InsertOverlapping(2, 4)
	}
	require.NoError(t, os.Remove(tables["broken"].FindFiles("*.parquet")[0]))
	require.Equal(t, 1, tables["expiring"].GetHealth().ExpirableSnapshots)
	var all maintenance.MultiCheckpointResult
	s.Do("POST", "/api/v1/checkpoint?namespace=db", nil).RequireOK().Decode(&all)
	require.Equal(t, []int{3, 1, 1}, []int{all.Checkpointed, all.Skipped, all.Failed})
	for name, snapshots := range map[string]int{"expiring": 1, "plain": 3, "shared": 3, "off": 2} {
		require.Equal(t, snapshots, tables[name].GetHealth().Snapshots, name)
	}
	tables["shared"].Post("expire").RequireError(409, "gc.enabled")
	tables["shared"].Post("cleanup").RequireError(409, "gc.enabled")
	tables["off"].Post("compact").RequireError(409, tablemeta.PropMaintenance)
	s.Do("POST", "/api/v1/checkpoint?namespace=nope", nil).RequireError(404)
	for _, call := range []string{
		"expire?older-than=-1s", "expire?older-than=soon", "expire?retain-last=0", "cleanup?force=maybe",
		"pause?for=0s",
	} {
		tables["plain"].Post(call).RequireError(400)
	}

	table := servertest.New(t, func(o *server.Options) { o.ExpireAfter = 1 }).CreateTable("t", "id")
	table.InsertOverlapping(2, 4)
	table.Post("checkpoint").RequireOK()
	require.Equal(t, 1, table.GetHealth().Snapshots)
}

func TestRetentionUnsetDuringCheckpointExpiresNothing(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "id", tablemeta.PropMaxSnapshotAge, "0",
		tablemeta.PropMaintenance, "auto")
	table.InsertOverlapping(servertest.TooManyRuns, 2*servertest.TooManyRuns)
	loaded := table.Load()
	backdated := string(loaded.JSON())
	for _, s := range loaded.Snapshots {
		backdated = strings.ReplaceAll(backdated, fmt.Sprint(s.TimestampMS),
			fmt.Sprint(s.TimestampMS-(6*24*time.Hour).Milliseconds()))
	}
	path := loaded.Location + "/metadata/00099-" + loaded.UUID + ".metadata.json"
	require.NoError(t, loaded.FS.WriteFile(t.Context(), path, []byte(backdated)))
	table.Server.Do("POST", "/v1/namespaces/db/register", map[string]any{
		"name": "t", "metadata-location": path, "overwrite": true,
	}).RequireOK()
	table.Post("pause").RequireOK()
	table.Server.RestartWithMaintenance(table)

	table.RunDuringRequest(func() *servertest.Response { return table.Post("checkpoint") }, func() {
		table.SetProperty(tablemeta.PropMaxSnapshotAge, nil)
	}).RequireOK()
	require.Greater(t, len(table.Load().Snapshots), servertest.TooManyRuns)
}
