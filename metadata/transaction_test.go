package metadata_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/metadatatest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

func (f fixture) commitAll(changes ...metadata.Change) error {
	return f.Catalog.CommitAll(f.t.Context(), changes)
}

func (f fixture) listTableNames() []string {
	names, _, err := f.Catalog.List(f.t.Context(), metadata.KindTable, metadatatest.Namespace, metadata.Page{})
	require.NoError(f.t, err)
	return names
}

// runBeforeSwap calls concurrent once, after a commit has written a metadata file under location.
func (f fixture) runBeforeSwap(location string, concurrent func(other *metadata.Catalog) error) {
	var once sync.Once
	f.Warehouse.SetHook(func(_ context.Context, op storage.Op, path string) error {
		if op == storage.OpClose && strings.HasPrefix(path, location) {
			once.Do(func() {
				f.Warehouse.SetHook(nil)
				assert.NoError(f.t, concurrent(metadata.New(f.Config)))
			})
		}
		return nil
	})
}

func TestTransactionIsAtomic(t *testing.T) {
	f := newFixture(t)
	a, b := f.createTable("a"), f.createTable("b")
	stale := f.buildAppend(b, originClient)
	b = f.commit(f.buildAppend(b, originClient))
	onA := f.buildAppend(a, originClient)
	before := f.listFiles("")

	requireFault(t, fault.CommitConflict, f.Catalog.CommitAll(t.Context(), []metadata.Change{onA, stale}))
	requireFault(t, fault.NoSuchTable, f.Catalog.CommitAll(t.Context(), []metadata.Change{
		onA, {Ident: newIdent("missing")},
	}))
	requireFault(t, fault.Invalid, f.Catalog.CommitAll(t.Context(), []metadata.Change{onA, onA}))
	assert.Empty(t, f.loadTable("a").Snapshots)
	assert.Equal(t, before, f.listFiles(""))

	// The transaction only reads b, which another server changes just before the swap.
	readsB, concurrent := metadata.Change{
		Ident: b.Ident, Requirements: f.buildAppend(b).Requirements,
	}, f.buildAppend(b, originClient)
	f.runBeforeSwap(a.Location, func(other *metadata.Catalog) error {
		return getError(other.Commit(t.Context(), concurrent))
	})
	requireFault(t, fault.CommitConflict, f.Catalog.CommitAll(t.Context(), []metadata.Change{onA, readsB}))

	isUpdated := []metadata.Change{f.buildAppend(f.loadTable("b"), originClient), onA}
	require.NoError(t, f.Catalog.CommitAll(t.Context(), isUpdated))
	require.NoError(t, f.Catalog.CommitAll(t.Context(), isUpdated), "resent")
	assert.Equal(t, []int{1, 3}, []int{len(f.loadTable("a").Snapshots), len(f.loadTable("b").Snapshots)})
}

func TestTransactionCreatesTablesAtomically(t *testing.T) {
	f := newFixture(t)
	old := f.createTable("old")
	stale := f.buildAppend(old, originClient)
	onOld := f.buildAppend(f.commit(f.buildAppend(old, originClient)), originClient)
	filled, empty := f.buildCreate("filled", originClient), f.buildCreate("empty")
	empty.Updates = append(empty.Updates, setProperty(tablemeta.PropDeleteAfterCommit, "true"))
	noNamespace, duplicate := f.buildCreate("no-namespace"), f.buildCreate("twin")
	noNamespace.Ident.Namespace, duplicate.Updates[0] = ident.Namespace{"missing"}, empty.Updates[0]
	outer, inner := f.buildCreate("outer"), f.buildCreate("inner")
	outer.Updates = append(outer.Updates, tablemeta.SetLocation(f.Warehouse.Root()+"/shared"))
	inner.Updates = append(inner.Updates, tablemeta.SetLocation(f.Warehouse.Root()+"/shared/inner"))
	before := f.listFiles("")

	requireFault(t, fault.CommitConflict, f.commitAll(filled, empty, stale))
	requireFault(t, fault.CommitConflict, f.commitAll(filled, f.buildCreate("old")))
	requireFault(t, fault.NoSuchNamespace, f.commitAll(filled, onOld, noNamespace))
	requireFault(t, fault.AlreadyExists, f.commitAll(onOld, empty, duplicate))
	requireFault(t, fault.Invalid, f.commitAll(onOld, outer, inner))
	assert.Equal(t, []string{"old"}, f.listTableNames())
	assert.Equal(t, before, f.listFiles(""))

	for range 2 {
		require.NoError(t, f.commitAll(filled, empty, onOld))
		assert.Equal(t, []int{1, 0, 2}, []int{
			len(f.listLiveFiles(f.loadTable("filled"))), len(f.loadTable("empty").Snapshots),
			len(f.listLiveFiles(f.loadTable("old"))),
		})
	}
}

func TestTransactionRollsBackOnNameConflict(t *testing.T) {
	f := newFixture(t)
	old := f.createTable("old")
	changes := []metadata.Change{f.buildAppend(old, originClient), f.buildCreate("new", originClient)}
	f.runBeforeSwap(old.Location, func(other *metadata.Catalog) error {
		return getError(other.CreateTable(t.Context(), newIdent("new"), newDefinition("")))
	})
	requireFault(t, fault.CommitConflict, f.commitAll(changes...))
	assert.Empty(t, f.loadTable("old").Snapshots)
	assert.Empty(t, f.loadTable("new").Snapshots)
}

func TestConcurrentDuplicateTransactionsApplyOnce(t *testing.T) {
	f := newFixture(t)
	f.createTable("old")
	for round := range 5 {
		name := fmt.Sprint("new-", round)
		changes := []metadata.Change{f.buildAppend(f.loadTable("old"), originClient), f.buildCreate(name, originClient)}
		var copies sync.WaitGroup
		for range 4 {
			copies.Go(func() { assert.NoError(t, metadata.New(f.Config).CommitAll(t.Context(), changes)) })
		}
		copies.Wait()
		assert.Equal(t, []int{round + 1, 1}, []int{
			len(f.listLiveFiles(f.loadTable("old"))), len(f.listLiveFiles(f.loadTable(name))),
		})
	}
}
