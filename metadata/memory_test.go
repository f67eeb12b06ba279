package metadata_test

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

const paddingBytes = 1 << 20

// createLargeTable creates a table whose metadata is slightly larger than paddingBytes.
func (f fixture) createLargeTable(name string, properties ...string) {
	f.createTable(name, append(properties, "padding", strings.Repeat("x", paddingBytes))...)
}

// reopenWithLimit returns a catalog on the same data, with empty caches and its own budget.
func (f fixture) reopenWithLimit(limit int64) (*metadata.Catalog, *memory.Budget) {
	config := f.Config
	config.Budget = memory.New(limit)
	return metadata.New(config), config.Budget
}

func waitForMetadataBytesBelow(t *testing.T, budget *memory.Budget, maxBytes int64) {
	t.Helper()
	require.Eventually(t, func() bool {
		runtime.GC()
		return budget.ReservedBy(memory.TableMetadata) < maxBytes
	}, time.Minute, 10*time.Millisecond)
}

func TestConcurrentCommitsToLargeTablesShareTheMemoryLimit(t *testing.T) {
	const tableCount, limit = 16, 32 << 20
	f := newFixture(t)
	for index := range tableCount {
		f.createLargeTable(fmt.Sprint("t", index), tablemeta.PropMetadataCodec, []string{"none", "gzip"}[index%2])
	}
	catalog, budget := f.reopenWithLimit(limit)
	var holderCount atomic.Int64
	var requests sync.WaitGroup
	for index := range tableCount {
		requests.Go(func() {
			table, err := catalog.LoadTable(t.Context(), newIdent(fmt.Sprint("t", index)))
			if !assert.NoError(t, err) {
				return
			}
			assert.LessOrEqual(t, holderCount.Add(1)*3*paddingBytes, int64(limit/2))
			_, err = catalog.Update(t.Context(), table, func(*metadata.Table) ([]tablemeta.Update, error) {
				return []tablemeta.Update{tablemeta.SetProperties(map[string]string{"owner": "a"})}, nil
			})
			assert.NoError(t, err)
			holderCount.Add(-1)
			runtime.KeepAlive(table)
		})
	}
	requests.Wait()
	waitForMetadataBytesBelow(t, budget, 5*paddingBytes) // the cache keeps one table
}

func TestEvictedReachableVersionIsNotReparsed(t *testing.T) {
	f := newFixture(t)
	f.createLargeTable("a")
	f.createLargeTable("b")
	catalog, _ := f.reopenWithLimit(64 << 20)
	var tables []*metadata.Table
	for _, name := range []string{"a", "b", "a"} {
		table, err := catalog.LoadTable(t.Context(), newIdent(name))
		require.NoError(t, err)
		tables = append(tables, table)
	}
	require.Same(t, tables[0].Metadata, tables[2].Metadata)
}

func TestShrinkingATableReleasesItsMemory(t *testing.T) {
	f := newFixture(t)
	f.createLargeTable("t")
	catalog, budget := f.reopenWithLimit(1 << 30)
	_, err := catalog.PatchProperties(t.Context(), newIdent("t"), map[string]*string{"owner": new("a")})
	require.NoError(t, err)
	require.Greater(t, budget.ReservedBy(memory.TableMetadata), int64(4*paddingBytes))
	_, err = catalog.PatchProperties(t.Context(), newIdent("t"), map[string]*string{"padding": nil})
	require.NoError(t, err)
	waitForMetadataBytesBelow(t, budget, 1)
	table, err := catalog.LoadTable(t.Context(), newIdent("t"))
	require.NoError(t, err)
	require.NotContains(t, table.Properties, "padding")
}

func TestLoadFailsWhenMetadataExceedsMemoryLimit(t *testing.T) {
	f := newFixture(t)
	f.createLargeTable("t")
	catalog, _ := f.reopenWithLimit(2 * paddingBytes)
	_, err := catalog.LoadTable(t.Context(), newIdent("t"))
	require.Equal(t, fault.Unavailable, fault.KindOf(err))
	require.ErrorContains(t, err, "--memory-limit")
}
