package integration_test

import (
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server/servertest"
)

// Every kind of maintenance runs continuously with its most aggressive settings. On Postgres it runs on two servers.
func TestContinuousMaintenanceLosesNoInsert(t *testing.T) {
	t.Parallel()
	const writers, rowsEach = 3, 3
	inserts := int64(30)
	if os.Getenv("RESTCATALOG_SOAK") != "" {
		inserts = 400
	}
	table := servertest.New(t).CreateTable(servertest.LeaseLikeName, "id", tablemeta.PropInlineMaxRows, "1",
		tablemeta.PropPreviousVersionsMax, "2")
	other := *table
	if table.Server.DB.IsPostgres() {
		other.Server = servertest.Start(t, table.Server.Options)
	}
	servers := []*servertest.Table{table, &other}

	var stop atomic.Bool
	var writing, maintaining sync.WaitGroup
	for w := range int64(writers) {
		writing.Go(func() {
			for i := range inserts {
				// One row is inlined, and two go to a file.
				id := int((i*writers + w) * rowsEach)
				for _, csv := range []string{servertest.FormatCSV(id), servertest.FormatCSV(id+1, id+2)} {
					response := servers[w%2].Server.Do("POST", table.Path+"/rows?format=csv", csv)
					assert.Equal(t, 200, response.Status, "%s", response)
				}
			}
		})
	}
	for _, instance := range servers {
		for _, call := range []string{"flush", "compact", "expire?older-than=0s", "cleanup?older-than=0s&force=true"} {
			maintaining.Go(func() {
				for !stop.Load() {
					response := instance.Post(call)
					assert.Equal(t, 200, response.Status, "%s: %s", call, response)
				}
			})
		}
	}
	writing.Wait()
	stop.Store(true)
	maintaining.Wait()

	table.Server = table.Server.Restart()
	table.Compact("")
	require.Equal(t, servertest.Range(0, inserts*writers*rowsEach, 1), table.ReadIDs(""))
	table.RequireCompacted()
}
