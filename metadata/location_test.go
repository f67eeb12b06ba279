package metadata_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

func TestOverlappingLocationsAreRejectedAfterNormalization(t *testing.T) {
	f := newFixture(t)
	f.CreateTable(t, "first", newDefinition(f.Dir+"/a/b"))
	f.createTable("mover")
	before := f.listFiles("")
	for location, kind := range map[string]fault.Kind{
		f.Dir + "/a/b": fault.Invalid, "file:" + f.Dir + "//a/b/": fault.Invalid,
		"file://" + f.Dir + "/a/b/c/d": fault.Invalid,
		f.Dir + "/a":                   fault.Invalid, f.Dir + "/x/../a/b": fault.Invalid, "relative": fault.Invalid,
		f.Dir: fault.Forbidden, t.TempDir(): fault.Forbidden,
	} {
		requireFault(t, kind, getError(f.Catalog.CreateTable(t.Context(), newIdent("second"), newDefinition(location))))
		requireFault(t, kind, getError(f.Catalog.StageTable(t.Context(), newIdent("second"), newDefinition(location))))
		requireFault(t, kind, getError(f.Catalog.Commit(t.Context(), metadata.Change{
			Ident: newIdent("mover"), Updates: []tablemeta.Update{tablemeta.SetLocation(location)},
		})))
	}
	assert.Equal(t, before, f.listFiles(""))
	for _, sibling := range []string{"b-1", "b0", "B", "_", "%"} {
		f.CreateTable(t, sibling, newDefinition(f.Dir+"/a/"+sibling))
	}
}

func TestConcurrentCreatesCannotOverlap(t *testing.T) {
	f := newFixture(t)
	var group sync.WaitGroup
	var created atomic.Int32
	location := f.Dir
	for i := range 8 {
		location += "/deeper"
		requested := newDefinition(location)
		group.Go(func() {
			if _, err := metadata.New(f.Config).CreateTable(t.Context(), newIdent(fmt.Sprint(i)),
				requested); err == nil {
				created.Add(1)
			} else {
				assert.ErrorContains(t, err, "overlaps")
			}
		})
	}
	group.Wait()
	assert.EqualValues(t, 1, created.Load())
	assert.Len(t, f.listFiles(""), 1)
}

func TestTableFSReadsFormerLocationButNoOtherTable(t *testing.T) {
	shared := t.TempDir()
	f := newFixture(t, shared)
	old := f.commit(f.buildAppend(f.createTable("t"), originClient))
	sibling := f.CreateTable(t, "other", newDefinition(shared+"/other"))
	require.NoError(t, os.WriteFile(shared+"/loose", nil, 0o600))

	moved := f.applyUpdates("t", tablemeta.SetLocation(f.Dir+"/moved"))

	assert.Contains(t, moved.MetadataLocation, "/moved/metadata/")
	assert.NoError(t, getError(moved.FS.ReadFile(t.Context(), old.CurrentSnapshot().ManifestList)))
	assert.NoError(t, getError(moved.FS.Stat(t.Context(), shared+"/loose")))
	requireFault(t, fault.Forbidden, getError(moved.FS.Open(t.Context(), sibling.MetadataLocation)))
	requireFault(t, fault.Forbidden, moved.FS.Remove(t.Context(), shared+"/loose"))
	requireFault(t, fault.Invalid,
		getError(f.Catalog.CreateTable(t.Context(), newIdent("overlapping"), newDefinition(old.Location))))
}

func TestRegister(t *testing.T) {
	f := newFixture(t)
	first := f.createTable("t")
	second := f.commit(f.buildAppend(first, originClient))
	register := func(name, path string, overwrite bool) error {
		return getError(f.Catalog.RegisterTable(t.Context(), newIdent(name), path, overwrite))
	}
	require.NoError(t, os.WriteFile(f.Dir+"/junk.json", []byte("{}"), 0o600))
	requireFault(t, fault.AlreadyExists, register("t", first.MetadataLocation, false))
	requireFault(t, fault.Invalid, register("duplicate", second.MetadataLocation, false))
	requireFault(t, fault.Invalid, register("junk", f.Dir+"/junk.json", false))
	requireFault(t, fault.NotFound, register("missing", f.Dir+"/missing.json", false))
	requireFault(t, fault.Forbidden, register("outside", t.TempDir()+"/v1.json", false))

	require.NoError(t, register("t", first.MetadataLocation, true))
	assert.Empty(t, f.loadTable("t").Snapshots)

	last, err := f.Catalog.UnregisterTable(t.Context(), newIdent("t"))
	require.NoError(t, err)
	assert.Equal(t, first.MetadataLocation, last.MetadataLocation)
	require.NoError(t, register("again", second.MetadataLocation, false))
	assert.True(t, f.commit(f.buildAppend(f.loadTable("again"), originClient)).Registered)
}

func TestRestore(t *testing.T) {
	f := newFixture(t)
	table := f.commit(f.buildAppend(f.createTable("t"), originClient))
	dropped, err := f.Catalog.FindDropped(t.Context(), f.dropTable("t", false))
	require.NoError(t, err)
	f.createTable("t")
	requireFault(t, fault.AlreadyExists, getError(f.Catalog.Restore(t.Context(), dropped, newIdent("t"))))
	require.NoError(t, getError(f.Catalog.Restore(t.Context(), dropped, newIdent("back"))))
	requireFault(t, fault.NotFound, getError(f.Catalog.Restore(t.Context(), dropped, newIdent("twice"))))
	assert.Len(t, f.listLiveFiles(f.loadTable("back")), 1)

	f.dropTable("back", false)
	unauthorized := auth.WithCaller(t.Context(), &auth.Caller{
		Name: "x", Grants: []auth.Grant{{Privilege: auth.Write, Resource: auth.Table(newIdent("successor"))}},
	})
	requireFault(t, fault.Forbidden,
		getError(f.Catalog.CreateTable(unauthorized, newIdent("successor"), newDefinition(table.Location))))
	f.CreateTable(t, "successor", newDefinition(table.Location+"/inside"))
	requireFault(t, fault.NotFound, getError(f.Catalog.FindDropped(t.Context(), table.UUID)))

	expiring, files := f.dropTable("t", false), f.listFiles("")
	zeroWindowConfig := f.Config
	zeroWindowConfig.RestoreWindow = 0
	require.NoError(t, getError(metadata.New(zeroWindowConfig).ExpireDropped(t.Context())))
	requireFault(t, fault.NotFound, getError(f.Catalog.FindDropped(t.Context(), expiring)))
	assert.Equal(t, files, f.listFiles(""), "only a purge deletes files")
}

func (f fixture) purgeTable(tableUUID string) {
	require.NoError(f.t, getError(metadata.New(f.Config).Purge(f.t.Context(), tableUUID)))
}

func (f fixture) requirePurgeCancelled(tableUUID string) {
	requireFault(f.t, fault.Conflict, getError(f.Catalog.Purge(f.t.Context(), tableUUID)))
}

func TestPurgeDeletesOnlyOwnedFiles(t *testing.T) {
	f := newFixture(t)
	unrelated := f.commit(f.buildAppend(f.createTable("unrelated"), originClient))
	untouched := f.listFiles(unrelated.Location)
	for name, c := range map[string]struct {
		definition tablemeta.Definition
		remaining  []string
	}{
		"default":   {newDefinition(""), nil},
		"requested": {newDefinition(f.Dir + "/shared"), []string{".txt"}},
		"no gc":     {newDefinition("", "gc.enabled", "false"), []string{".parquet", ".parquet", ".txt"}},
	} {
		table := f.commit(f.buildAppend(f.CreateTable(t, name, c.definition), originClient, originClient))
		require.NoError(t, table.FS.WriteFile(t.Context(), table.Location+"/notes.txt", nil))
		foreign := *unrelated.CurrentSnapshot()
		f.applyUpdates(name, tablemeta.AddSnapshot(&foreign))

		f.purgeTable(f.dropTable(name, true))

		var remaining []string
		for _, path := range f.listFiles(table.Location) {
			remaining = append(remaining, filepath.Ext(path))
		}
		assert.Equal(t, c.remaining, remaining, name)
	}
	f.requirePurgeCancelled(f.dropTable("unrelated", false))
	assert.Equal(t, untouched, f.listFiles(unrelated.Location))
}

func TestInterruptedPurgeResumes(t *testing.T) {
	f := newFixture(t)
	for n, interrupted := int32(1), true; interrupted; n++ {
		table := f.commit(f.buildAppend(f.CreateTable(t, "t", newDefinition(fmt.Sprint(f.Dir, "/", n))), originClient))
		f.dropTable("t", true)
		var calls atomic.Int32
		f.Warehouse.SetHook(func(context.Context, storage.Op, string) error {
			if calls.Add(1) >= n {
				return errors.New("injected")
			}
			return nil
		})
		interrupted = getError(f.Catalog.Purge(t.Context(), table.UUID)) != nil
		f.Warehouse.SetHook(nil)
		pending, err := f.Catalog.ExpireDropped(t.Context())
		require.NoError(t, err)
		require.Equal(t, interrupted, len(pending) == 1)
		if interrupted {
			f.purgeTable(table.UUID)
		}
		require.Empty(t, f.listFiles(table.Location))
	}
}

func TestPartiallyPurgedTableCannotBeRegistered(t *testing.T) {
	f := newFixture(t)
	table := f.commit(f.buildAppend(f.createTable("t"), originClient))
	f.createTable("other")
	f.dropTable("t", true)
	f.Warehouse.SetHook(func(_ context.Context, op storage.Op, path string) error {
		if op == storage.OpRemove && strings.HasSuffix(path, ".avro") {
			return errors.New("injected")
		}
		return nil
	})
	require.Error(t, getError(f.Catalog.Purge(t.Context(), table.UUID)))
	f.Warehouse.SetHook(nil)

	for _, name := range []string{"t", "other"} {
		requireFault(t, fault.Conflict,
			getError(f.Catalog.RegisterTable(t.Context(), newIdent(name), table.MetadataLocation, true)))
	}
	requireFault(t, fault.Conflict, getError(f.Catalog.Commit(t.Context(), metadata.Change{
		Ident: table.Ident, Requirements: []tablemeta.Requirement{{Type: tablemeta.AssertCreate}},
		Updates: []tablemeta.Update{
			tablemeta.AssignUUID(table.UUID), tablemeta.AddSchema(table.CurrentSchema()),
			tablemeta.SetCurrentSchema(tablemeta.LastAdded),
		},
	})))
	f.purgeTable(table.UUID)
	assert.Empty(t, f.listFiles(table.Location))
}

func TestLocationOrUUIDReuseCancelsPurge(t *testing.T) {
	f := newFixture(t)
	table := f.commit(f.buildAppend(f.createTable("t"), originClient))
	f.dropTable("t", true)
	require.NoError(t, getError(f.Catalog.RegisterTable(t.Context(), newIdent("t"), table.MetadataLocation, false)))
	f.requirePurgeCancelled(table.UUID)
	require.Len(t, f.listLiveFiles(f.loadTable("t")), 1)

	// A new table reuses the location after the purge has started, and before it lists the location.
	f.dropTable("t", true)
	f.Warehouse.SetHook(func(_ context.Context, op storage.Op, _ string) error {
		if op == storage.OpList {
			f.CreateTable(t, "successor", newDefinition(table.Location))
		}
		return nil
	})
	f.requirePurgeCancelled(table.UUID)
	assert.NotEqual(t, table.UUID, f.loadTable("successor").UUID)
}

func TestCreateTableFailsAfterConcurrentNamespaceDrop(t *testing.T) {
	f := newFixture(t)
	var once sync.Once
	f.Warehouse.SetHook(func(ctx context.Context, op storage.Op, _ string) error {
		once.Do(func() { assert.NoError(t, f.Catalog.DropNamespace(ctx, newIdent("").Namespace)) })
		return nil
	})
	requireFault(t, fault.NoSuchNamespace,
		getError(f.Catalog.CreateTable(t.Context(), newIdent("t"), newDefinition(""))))
	assert.Empty(t, f.listFiles(""))
}

func TestAllTablesFiltersByNamespace(t *testing.T) {
	f := newFixture(t)
	for _, namespace := range []ident.Namespace{{"a"}, {"a", "b"}, {"a\x01"}, {"a b"}, {"ab"}} {
		require.NoError(t, f.Catalog.CreateNamespace(t.Context(), namespace, nil))
		require.NoError(t, getError(f.Catalog.CreateTable(t.Context(), ident.Table{Namespace: namespace, Name: "t"},
			newDefinition(""))))
	}
	list := func(under ...string) (names []string) {
		for entry, err := range f.Catalog.AllTables(t.Context(), under) {
			require.NoError(t, err)
			names = append(names, entry.Ident.String())
		}
		return names
	}
	assert.Equal(t, []string{"a.t", "a.b.t"}, list("a"))
	assert.Len(t, list(), 5)
}
