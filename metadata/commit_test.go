package metadata_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

func setProperty(key, value string) tablemeta.Update {
	return tablemeta.SetProperties(map[string]string{key: value})
}

func TestConcurrentCommitsOnTwoServersAreLinearizable(t *testing.T) {
	f := newFixture(t)
	table := f.createTable("t", tablemeta.PropDeleteAfterCommit, "true", tablemeta.PropPreviousVersionsMax, "1")
	servers := []*metadata.Catalog{f.Catalog, metadata.New(f.Config)}
	const writers, rounds = 6, 10
	var group sync.WaitGroup
	for w := range writers {
		group.Go(func() {
			key := fmt.Sprint("writer-", w)
			for round := range rounds {
				_, err := servers[w%2].Update(t.Context(), table,
					func(current *metadata.Table) ([]tablemeta.Update, error) {
						return []tablemeta.Update{
							setProperty("count", strconv.Itoa(current.Properties.GetInt("count", 0)+1)),
						}, nil
					})
				assert.NoError(t, err)
				assert.NoError(t, getError(servers[w%2].Commit(t.Context(), metadata.Change{
					Ident: table.Ident, Updates: []tablemeta.Update{setProperty(key, strconv.Itoa(round))},
				})))
				if loaded, err := servers[(w+1)%2].LoadTable(t.Context(), table.Ident); assert.NoError(t, err) {
					assert.Equal(t, round, loaded.Properties.GetInt(key, -1))
				}
			}
		})
	}
	group.Wait()
	assert.Equal(t, writers*rounds, f.loadTable("t").Properties.GetInt("count", 0))
	assert.Len(t, f.listFiles(table.Location), 2, "failed attempts and old versions leave no file")
}

func TestCommitLockPreventsStarvation(t *testing.T) {
	f := newFixture(t)
	table, other := f.createTable("t"), metadata.New(f.Config)
	for _, outcome := range []error{nil, errors.New("rejected while holding the commit lock")} {
		var concurrentCommits sync.WaitGroup
		attempts := 0
		_, err := f.Catalog.Update(t.Context(), table, func(*metadata.Table) ([]tablemeta.Update, error) {
			attempts++
			key, applied := fmt.Sprint("concurrent ", outcome, attempts), make(chan struct{})
			concurrentCommits.Go(func() {
				defer close(applied)
				assert.NoError(t, getError(other.Commit(t.Context(), metadata.Change{
					Ident: table.Ident, Updates: []tablemeta.Update{setProperty(key, "")},
				})))
			})
			select {
			case <-applied:
				return []tablemeta.Update{setProperty("slow", key)}, nil
			case <-time.After(500 * time.Millisecond):
				return []tablemeta.Update{setProperty("slow", key)}, outcome
			}
		})
		require.Equal(t, outcome, err)
		assert.Less(t, attempts, 10)
		concurrentCommits.Wait()
		assert.Contains(t, f.loadTable("t").Properties, fmt.Sprint("concurrent ", outcome, attempts))
	}
}

func TestCommitLockExpires(t *testing.T) {
	f := newFixture(t)
	table := f.createTable("t")
	for name, remaining := range map[string]time.Duration{
		"crash": 100 * time.Millisecond, "wrong clock": 24 * time.Hour,
	} {
		require.NoError(t, getError(f.DB.Exec(t.Context(), `UPDATE relations SET turn_until = $1 WHERE uuid = $2`,
			time.Now().Add(remaining).UnixMilli(), table.UUID)))
		assert.Contains(t, f.applyUpdates("t", setProperty(name, "")).Properties, name)
	}
}

func TestCoalescedLoadIsNotStale(t *testing.T) {
	f := newFixture(t)
	table := f.createTable("t")
	reached, release := make(chan struct{}), make(chan struct{})
	var first sync.Once
	reader := metadata.New(f.Config)
	// The first load blocks after it has read the pointer.
	f.Warehouse.SetHook(func(ctx context.Context, op storage.Op, _ string) error {
		if ctx.Value(t) != nil && op == storage.OpStat {
			first.Do(func() { close(reached); <-release })
		}
		return nil
	})
	var loads sync.WaitGroup
	loads.Go(func() {
		assert.NoError(t, getError(reader.LoadTable(context.WithValue(t.Context(), t, true), table.Ident)))
	})
	<-reached
	committed := f.applyUpdates("t", setProperty("a", "b"))
	cancelledCtx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, getError(reader.LoadTable(cancelledCtx, table.Ident)), context.Canceled)
	for range 8 {
		loads.Go(func() {
			if loaded, err := reader.LoadTable(t.Context(), table.Ident); assert.NoError(t, err) {
				assert.Equal(t, committed.MetadataLocation, loaded.MetadataLocation)
			}
		})
	}
	close(release)
	loads.Wait()
}

func TestCommitSeesAnotherServersCommitAndRename(t *testing.T) {
	f := newFixture(t)
	f.commit(f.buildAppend(f.createTable("t"), originClient))

	other := metadata.New(f.Config)
	moved, err := other.Commit(t.Context(), f.buildAppend(f.loadTable("t"), originClient))
	require.NoError(t, err)
	require.Len(t, f.commit(f.buildAppend(moved, originClient)).Snapshots, 3)

	require.NoError(t, other.Rename(t.Context(), metadata.KindTable, newIdent("t"), newIdent("u")))
	requireFault(t, fault.NoSuchTable, getError(f.Catalog.Commit(t.Context(), metadata.Change{
		Ident: newIdent("t"), Updates: []tablemeta.Update{setProperty("a", "b")},
	})))
}

// TestCommitReportsEveryInjectedFailure fails the nth database or warehouse call, for each n: either that call alone,
// or all later calls too.
func TestCommitReportsEveryInjectedFailure(t *testing.T) {
	f := newFixture(t)
	scenarios := map[string]func(name string) metadata.Change{
		"append": func(name string) metadata.Change { return f.buildAppend(f.createTable(name), originClient) },
		"rebased append": func(name string) metadata.Change {
			table := f.createTable(name)
			f.commit(f.buildAppend(table, tablemeta.OriginFlush))
			return f.buildAppend(table, originClient)
		},
		"staged create": func(name string) metadata.Change { return f.buildCreate(name, originClient) },
	}
	for scenario, prepare := range scenarios {
		for _, isPersistent := range []bool{false, true} {
			for n, reached := int32(1), true; reached; n++ {
				name := fmt.Sprint(scenario, isPersistent, n)
				change := prepare(name)
				before := f.listFiles("")
				var calls atomic.Int32
				fail := func() error {
					if call := calls.Add(1); call == n || (isPersistent && call > n) {
						return errors.New("injected")
					}
					return nil
				}
				f.DB.SetHook(func(context.Context, db.Call) error { return fail() })
				f.Warehouse.SetHook(func(_ context.Context, op storage.Op, _ string) error {
					if op == storage.OpRemove {
						return nil
					}
					return fail()
				})
				_, err := f.Catalog.Commit(t.Context(), change)
				reached = calls.Load() >= n
				f.DB.SetHook(nil)
				f.Warehouse.SetHook(nil)

				id := change.Updates[len(change.Updates)-1].SnapshotID
				table, loadErr := metadata.New(f.Config).LoadTable(t.Context(), newIdent(name))
				applied := loadErr == nil && table.SnapshotByID(*id) != nil
				if !fault.Is(err, fault.CommitUnknown) {
					require.Equal(t, err == nil, applied, "%s: %v", name, err)
				}
				if err != nil && !applied {
					requireFault(t, fault.Unavailable, err)
					require.Equal(t, before, f.listFiles(""), name)
				}
				resent := f.commit(change)
				require.Equal(t, *id, resent.CurrentSnapshot().ID, name)
				require.Len(t, f.listLiveFiles(resent), len(resent.Snapshots), name)
			}
		}
	}
}

func addColumn() []tablemeta.Update {
	wider := iceberg.NewSchema(0, idColumn, iceberg.NestedField{
		ID: 2, Name: "more", Type: iceberg.PrimitiveTypes.String,
	})
	return []tablemeta.Update{tablemeta.AddSchema(wider), tablemeta.SetCurrentSchema(tablemeta.LastAdded)}
}

func TestResentCommitDetectionRequiresIdenticalChange(t *testing.T) {
	f := newFixture(t)
	table := f.createTable("t")
	appended := f.buildAppend(table, originClient)
	evolved := metadata.Change{
		Ident: table.Ident, Updates: addColumn(), Requirements: []tablemeta.Requirement{
			{Type: "assert-current-schema-id", CurrentSchemaID: new(0)},
		},
	}
	f.commit(appended)
	f.commit(evolved)
	head := f.commit(f.buildAppend(f.loadTable("t"), originClient))

	assert.Equal(t, head.MetadataLocation, f.commit(appended).MetadataLocation)
	assert.Equal(t, head.MetadataLocation, f.commit(evolved).MetadataLocation)

	evolved.Updates = evolved.Updates[:1]
	requireFault(t, fault.CommitConflict, getError(f.Catalog.Commit(t.Context(), evolved)))
	duplicate := *appended.Updates[0].Snapshot
	duplicate.ManifestList += "-other"
	requireFault(t, fault.Invalid, getError(f.Catalog.Commit(t.Context(), metadata.Change{
		Ident: table.Ident, Updates: []tablemeta.Update{tablemeta.AddSnapshot(&duplicate)},
	})))
}

func TestConflictingAppendRebaseRules(t *testing.T) {
	f := newFixture(t)
	for i, c := range []struct {
		optIn, startEmpty bool
		origin, operation string
		engine            string
		isRebased         bool
	}{
		{origin: tablemeta.OriginCompaction, operation: "replace", isRebased: true},
		{origin: tablemeta.OriginFlush, operation: "append", startEmpty: true, isRebased: true},
		{origin: tablemeta.OriginInsert, operation: "append", isRebased: true},
		{origin: originClient, operation: "append"},
		{origin: originClient, operation: "append", optIn: true, isRebased: true},
		{origin: originClient, operation: "append", optIn: true, startEmpty: true, isRebased: true},
		{origin: originClient, operation: "overwrite", optIn: true},
		{origin: originClient, operation: "replace"},
		{origin: originClient, operation: "replace", engine: "spark", isRebased: true},
		{origin: originClient, operation: "append", engine: "spark"},
	} {
		name := strconv.Itoa(i)
		table := f.createTable(name, "format-version", strconv.Itoa(1+(i+2)%3), tablemeta.PropRebaseAppends,
			strconv.FormatBool(c.optIn),
			tablemeta.PropCompactionEngine, cmp.Or(c.engine, "server"))
		if !c.startEmpty {
			table = f.commit(f.buildAppend(table, originClient))
		}
		stale, concurrent := f.buildAppend(table, originClient, originClient), f.buildAppend(table, c.origin)
		concurrent.Updates[0].Snapshot.Summary["operation"] = c.operation
		f.commit(concurrent)

		actual, err := f.Catalog.Commit(t.Context(), stale)
		if !c.isRebased {
			requireFault(t, fault.CommitConflict, err)
			continue
		}
		require.NoError(t, err, c)
		files := f.listLiveFiles(actual)
		assert.Len(t, files, len(table.Snapshots)+3, c)
		assert.Equal(t, strconv.Itoa(len(files)), actual.CurrentSnapshot().Summary["total-records"], c)
		assert.Equal(t, stale.Updates[2].Snapshot.ID, actual.CurrentSnapshot().ID, c)
		if actual.FormatVersion == 3 {
			rowIDs := map[int64]bool{}
			for _, file := range files {
				rowIDs[*file.FirstRowID] = true
			}
			assert.Len(t, rowIDs, len(files), c)
		}
	}
}

func TestAppendIsRebasedAfterParentExpires(t *testing.T) {
	f := newFixture(t)
	for version := 1; version <= 3; version++ {
		name := strconv.Itoa(version)
		parent := f.commit(f.buildAppend(f.createTable(name, "format-version", name), originClient))
		stale, miscounted := f.buildAppend(parent, originClient, originClient), f.buildAppend(parent, originClient)
		miscounted.Updates[0].Snapshot.Summary["added-records"] = "2"
		f.commit(f.buildAppend(parent, tablemeta.OriginCompaction))
		f.applyUpdates(name, tablemeta.RemoveSnapshots(parent.CurrentSnapshot().ID))
		require.NoError(t, parent.FS.Remove(t.Context(), parent.CurrentSnapshot().ManifestList))

		requireFault(t, fault.CommitConflict, getError(f.Catalog.Commit(t.Context(), miscounted)))
		actual := f.commit(stale)
		assert.Len(t, f.listLiveFiles(actual), 4)
		assert.Equal(t, "4", actual.CurrentSnapshot().Summary["total-records"])
	}
}

func TestAppendIsNotRebasedOverRollback(t *testing.T) {
	f := newFixture(t)
	first := f.commit(f.buildAppend(f.createTable("t"), originClient))
	second := f.commit(f.buildAppend(first, originClient))
	afterRollback, onBranch := f.buildAppend(second, originClient), f.buildAppend(second, originClient)
	onBranch.Requirements[1].Ref, onBranch.Updates[1].RefName = "audit", "audit"
	rolledBack := f.applyUpdates("t", second.MoveBranch("audit", second.CurrentSnapshot().ID),
		second.MoveBranch(tablemeta.MainBranch, first.CurrentSnapshot().ID))
	flushed := f.commit(f.buildAppend(rolledBack, tablemeta.OriginFlush))

	requireFault(t, fault.CommitConflict, getError(f.Catalog.Commit(t.Context(), afterRollback)))
	actual := f.commit(onBranch)
	assert.Equal(t, flushed.LastSequenceNumber+1, actual.SnapshotByRef("audit").SequenceNumber,
		"the flush to main used the branch's sequence number")
	assert.Equal(t, flushed.CurrentSnapshot().ID, actual.CurrentSnapshot().ID)
}

func TestInlinedRowsAreFlushedBeforeSchemaChangeAndDrop(t *testing.T) {
	f := newFixture(t)
	inline := func(table *metadata.Table) error {
		return f.DB.Atomic(t.Context(), metadata.InlineStatements(table, []byte("rows"), 1, 1<<20)...)
	}
	var flushedUnder []int
	f.Catalog.SetFlusher(func(ctx context.Context, table *metadata.Table) (*metadata.Table, error) {
		flushedUnder = append(flushedUnder, table.CurrentSchemaID)
		return table, getError(f.DB.Exec(ctx, `UPDATE relations SET inlined_rows = 0 WHERE uuid = $1`, table.UUID))
	})
	for name, c := range map[string]struct {
		change  func(name string)
		flushes []int
	}{
		"evolve": {func(name string) { require.NoError(t, inline(f.applyUpdates(name, addColumn()...))) }, []int{0}},
		"reuse id": {func(name string) {
			f.applyUpdates(name, slices.Concat(addColumn(), []tablemeta.Update{
				{Action: "remove-schemas", SchemaIDs: []int{0}},
			})...)
			require.NoError(t, inline(f.applyUpdates(name, tablemeta.AddSchema(iceberg.NewSchema(0, idColumn)),
				tablemeta.SetCurrentSchema(tablemeta.LastAdded))))
			renamed := iceberg.NestedField{ID: 1, Name: "renamed", Type: idColumn.Type}
			f.applyUpdates(name, tablemeta.SetCurrentSchema(1), tablemeta.Update{
				Action: "remove-schemas", SchemaIDs: []int{2},
			},
				tablemeta.AddSchema(iceberg.NewSchema(0, renamed)), tablemeta.SetCurrentSchema(tablemeta.LastAdded))
		}, []int{0, 2}},
		"drop": {func(name string) { f.dropTable(name, false) }, []int{0}},
		"unregister": {func(name string) {
			require.NoError(t, getError(f.Catalog.UnregisterTable(t.Context(), newIdent(name))))
		}, []int{0}},
		"purge": {func(name string) { f.dropTable(name, true) }, nil},
		"replace": {func(name string) {
			f.applyUpdates(name, append(addColumn(), tablemeta.RemoveRef(tablemeta.MainBranch))...)
			require.Zero(t, f.loadTable(name).Inlined.Rows)
		}, []int{0}},
	} {
		flushedUnder = nil
		require.NoError(t, inline(f.createTable(name)))
		c.change(name)
		assert.Equal(t, c.flushes, flushedUnder, name)
	}

	// A row arrives during each flush, until inlining is paused.
	var insertErrors []error
	f.Catalog.SetFlusher(func(ctx context.Context, table *metadata.Table) (*metadata.Table, error) {
		err := getError(f.DB.Exec(ctx, `UPDATE relations SET inlined_rows = 0 WHERE uuid = $1`, table.UUID))
		insertErrors = append(insertErrors, inline(table))
		return table, err
	})
	require.NoError(t, inline(f.createTable("busy")))
	f.applyUpdates("busy", addColumn()...)
	assert.Equal(t, []error{nil, metadata.ErrNotInlined}, insertErrors, "inserts cannot starve a schema change")

	table := f.createTable("stuck")
	require.NoError(t, inline(table))
	f.Catalog.SetFlusher(func(context.Context, *metadata.Table) (*metadata.Table, error) {
		return nil, errors.New("disk full")
	})
	requireFault(t, fault.Unavailable, getError(f.Catalog.UnregisterTable(t.Context(), table.Ident)))
	require.NoError(t, inline(table))
	assert.EqualValues(t, 2, f.loadTable("stuck").Inlined.Rows)
}

func TestCompressedMetadataInCustomDirectory(t *testing.T) {
	f := newFixture(t)
	table := f.createTable("t", tablemeta.PropMetadataCodec, "gzip")
	inside := f.applyUpdates("t", setProperty(tablemeta.PropMetadataPath, table.Location+"/meta"))
	assert.Regexp(t, `/meta/00001-[0-9a-f-]{36}\.gz\.metadata\.json$`, inside.MetadataLocation)
	assert.JSONEq(t, string(inside.JSON()), string(f.loadTable("t").JSON()))
	outside := f.applyUpdates("t", setProperty(tablemeta.PropMetadataPath, f.Dir+"/elsewhere"))
	assert.Contains(t, outside.MetadataLocation, table.Location+"/metadata/00002-")
}
