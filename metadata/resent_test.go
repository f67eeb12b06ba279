package metadata_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/metadatatest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

func (f fixture) renameTable(from, to string) {
	require.NoError(f.t, f.Catalog.Rename(f.t.Context(), metadata.KindTable, newIdent(from), newIdent(to)))
}

// A client whose commit is rejected deletes its data files, which the table still references.
func TestResentCommitSucceedsAfterRenameDropOrExpiry(t *testing.T) {
	f := newFixture(t)
	// Each function returns two conflicting commits.
	commits := map[string]func(name string) (sent, concurrent metadata.Change){
		"append": func(name string) (sent, concurrent metadata.Change) {
			table := f.createTable(name)
			return f.buildAppend(table, originClient), f.buildAppend(table, originClient)
		},
		"rebased append": func(name string) (sent, concurrent metadata.Change) {
			table := f.createTable(name)
			f.commit(f.buildAppend(table, tablemeta.OriginFlush))
			return f.buildAppend(table, originClient, originClient), f.buildAppend(table, originClient)
		},
		"staged create": func(name string) (sent, concurrent metadata.Change) {
			return f.buildCreate(name, originClient), f.buildCreate(name, originClient)
		},
	}
	laterChanges := map[string]func(name string){
		"renamed":     func(name string) { f.renameTable(name, name+" moved") },
		"name reused": func(name string) { f.renameTable(name, name+" moved"); f.createTable(name) },
		"dropped":     func(name string) { f.dropTable(name, false) },
		"snapshots expired": func(name string) {
			table := f.commit(f.buildAppend(f.loadTable(name), tablemeta.OriginFlush, tablemeta.OriginCompaction))
			for _, old := range table.Snapshots[:len(table.Snapshots)-1] {
				f.applyUpdates(name, tablemeta.RemoveSnapshots(old.ID))
			}
		},
	}
	for kind, prepare := range commits {
		for laterChange, applyLaterChange := range laterChanges {
			if kind == "staged create" && laterChange == "dropped" {
				continue // the name is free, so the commit simply creates the table again
			}
			name := kind + ", " + laterChange
			sent, concurrent := prepare(name)
			applied := f.commit(sent)
			applyLaterChange(name)
			names, files := f.listTableNames(), f.listFiles("")

			again, err := f.Catalog.Commit(t.Context(), sent)
			if assert.NoError(t, err, name) {
				assert.Equal(t, applied.UUID, again.UUID, name)
			}
			assert.Equal(t, names, f.listTableNames(), name)
			assert.Equal(t, files, f.listFiles(""), name)
			if kind != "staged create" || laterChange != "renamed" {
				assert.Contains(t, []fault.Kind{
					fault.CommitConflict, fault.NoSuchTable,
				}, fault.KindOf(getError(f.Catalog.Commit(t.Context(), concurrent))), name)
			}
		}
	}
}

func TestResentCommitRequiresReadPrivilege(t *testing.T) {
	f := newFixture(t)
	for name, removeName := range map[string]func(){"renamed": func() {
		f.renameTable("renamed", "secret")
	}, "dropped": func() { f.dropTable("dropped", false) }} {
		sent := f.buildAppend(f.createTable(name), originClient)
		f.commit(sent)
		removeName()
		caller := &auth.Caller{
			Grants: []auth.Grant{{Privilege: auth.Write, Namespace: metadatatest.Namespace, Table: name}},
		}
		ctx := auth.WithCaller(t.Context(), caller)
		requireFault(t, fault.CommitUnknown, getError(f.Catalog.Commit(ctx, sent)))
		require.NoError(t, f.Catalog.CommitAll(ctx, []metadata.Change{sent}), "a transaction's response is empty")
	}
}

func TestResentTransactionIsNotRejectedDuringOutage(t *testing.T) {
	f := newFixture(t)
	read := f.createTable("read")
	changes := []metadata.Change{
		f.buildAppend(f.createTable("written"), originClient), {
			Ident: read.Ident, Requirements: f.buildAppend(read).Requirements,
		},
	}
	require.NoError(t, f.commitAll(changes...))
	f.commit(f.buildAppend(read, originClient))
	for n, reached := int32(1), true; reached; n++ {
		var calls atomic.Int32
		f.DB.SetHook(func(context.Context, db.Call) error {
			if calls.Add(1) == n {
				return errors.New("injected")
			}
			return nil
		})
		err := f.commitAll(changes...)
		reached = calls.Load() >= n
		require.True(t, err == nil || (reached && fault.Is(err, fault.Unavailable)), fmt.Sprint("call ", n, ": ", err))
	}
}

func TestCreateWithDifferentNameIsNotTreatedAsResent(t *testing.T) {
	f := newFixture(t)
	for _, change := range []metadata.Change{f.buildCreate("empty"), f.buildCreate("filled", originClient)} {
		f.commit(change)
		change.Ident = newIdent("copy")
		requireFault(t, fault.AlreadyExists, getError(f.Catalog.Commit(t.Context(), change)))
	}
}

func TestResentTransactionSucceedsAfterPartialRevert(t *testing.T) {
	f := newFixture(t)
	tagged := f.commit(f.buildAppend(f.createTable("tagged"), originClient))
	tag := metadata.Change{
		Ident: tagged.Ident, Requirements: f.buildAppend(tagged).Requirements,
		Updates: []tablemeta.Update{
			tablemeta.SetRef("release", tablemeta.Ref{Type: tablemeta.Tag, SnapshotID: tagged.CurrentSnapshot().ID}),
		},
	}
	appended := f.buildAppend(f.createTable("written"), originClient)
	require.NoError(t, f.commitAll(tag, appended))
	f.commit(f.buildAppend(f.applyUpdates("tagged", tablemeta.RemoveRef("release")), originClient))

	require.NoError(t, f.commitAll(tag, appended))
	requireFault(t, fault.CommitConflict, f.commitAll(tag, f.buildAppend(f.loadTable("written"), originClient)))
	assert.NotContains(t, f.loadTable("tagged").Refs, "release")
}

// A replacement asserts no ref, so no requirement prevents it from being applied twice.
func TestResentReplacementPreservesLaterCommits(t *testing.T) {
	f := newFixture(t)
	replace := f.buildAppend(f.createTable("t"), originClient)
	replaced := replace.Updates[0].Snapshot.ID
	replace.Requirements, replace.Updates = replace.Requirements[:1], append([]tablemeta.Update{
		tablemeta.RemoveRef(tablemeta.MainBranch),
	}, replace.Updates...)
	later := f.commit(f.buildAppend(f.commit(replace), originClient))
	assert.Equal(t, later.CurrentSnapshot().ID, f.commit(replace).CurrentSnapshot().ID)
	f.applyUpdates("t", tablemeta.RemoveSnapshots(replaced))
	assert.Equal(t, later.CurrentSnapshot().ID, f.commit(replace).CurrentSnapshot().ID,
		"after its snapshot has expired")
}
