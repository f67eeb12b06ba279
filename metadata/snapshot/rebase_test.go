package snapshot

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// appendWithMerge writes an append as Spark does, with the added files and the parent's in the same manifests.
// The added files are the last of the entries that tamper gets.
func (f *fixture) appendWithMerge(
	mutate func([]manifest.File) []manifest.File, files ...manifest.File,
) *tablemeta.Snapshot {
	ctx := f.t.Context()
	base := f.newSnapshot(tablemeta.OpAppend)
	result, err := f.build(ctx, tablemeta.MainBranch, base, func(d *pendingSnapshot) ([]manifest.Info, error) {
		entries, err := d.readExistingEntries(ctx, f.getManifests())
		require.NoError(f.t, err)
		return d.writeManifests(ctx, mutate(append(entries, d.newAddedEntries(files, manifest.Inherit)...)))
	})
	require.NoError(f.t, err)
	return result.Snapshot
}

func (f *fixture) appendWithoutCommit(files ...manifest.File) *tablemeta.Snapshot {
	result, err := f.Append(f.t.Context(), files)
	require.NoError(f.t, err)
	return result.Snapshot
}

// rebase returns the updates that commit a chain on the head of main.
func (f *fixture) rebase(chain ...*tablemeta.Snapshot) ([]tablemeta.Update, error) {
	race := Race{Chain: chain, Head: f.Metadata.CurrentSnapshot(), HasGap: true}
	for s := range f.Metadata.Ancestors(race.Head) {
		if *chain[0].ParentID == s.ID {
			break
		}
		race.Concurrent = slices.Insert(race.Concurrent, 0, s)
		race.HasGap = *s.ParentID != *chain[0].ParentID
	}
	rebase, err := f.StartRebase(f.t.Context(), tablemeta.MainBranch, race)
	if err != nil {
		return nil, err
	}
	var updates []tablemeta.Update
	if rebase.Revert != nil {
		updates = rebase.Revert.Updates
	}
	for range chain {
		table, err := tablemeta.Apply(f.Metadata, "", updates, time.Now())
		require.NoError(f.t, err)
		result, err := rebase.ReplayNext(f.t.Context(), table)
		if err != nil {
			return nil, err
		}
		updates = append(
			updates, tablemeta.AddSnapshot(result.Snapshot), table.MoveBranch(tablemeta.MainBranch, result.Snapshot.ID),
		)
	}
	return updates, nil
}

func (f *fixture) mustRebase(chain ...*tablemeta.Snapshot) *tablemeta.Snapshot {
	f.t.Helper()
	updates, err := f.rebase(chain...)
	require.NoError(f.t, err)
	f.apply(updates...)
	return f.Metadata.CurrentSnapshot()
}

// newFixtureWithHistory returns a table of the files a and b and, from version 2, a delete file.
func newFixtureWithHistory(t *testing.T, version int) *fixture {
	f := newFixture(t, version, iceberg.PrimitiveTypes.String)
	f.addAndCommit(newDataFile("a", "x"))
	f.addAndCommit(newDataFile("b", "x"))
	if version > 1 {
		f.addAndCommit(newDeleteFile(manifest.EqualityDeletes, "x", nil))
	}
	return f
}

func TestRebasedAppendAddsOnlyItsFiles(t *testing.T) {
	late := []manifest.File{newDataFile("late", "x"), newDataFile("later", "y")}
	late[0].Columns = []manifest.ColumnStats{
		{FieldID: 1, SizeBytes: 5, ValueCount: 10, NaNCount: manifest.Unknown, Lower: []byte("x"), Upper: []byte("x")},
	}
	for name, write := range map[string]func(*fixture) *tablemeta.Snapshot{
		"plain": func(f *fixture) *tablemeta.Snapshot { return f.appendWithoutCommit(late...) },
		"merges the old manifests": func(f *fixture) *tablemeta.Snapshot {
			f.apply(tablemeta.SetProperties(map[string]string{tablemeta.PropManifestMergeCount: "2"}))
			return f.appendWithoutCommit(late...)
		},
		"merges old and new": func(f *fixture) *tablemeta.Snapshot { return f.appendWithMerge(slices.Clone, late...) },
	} {
		for version := 1; version <= 3; version++ {
			t.Run(fmt.Sprint(name, " in version ", version), func(t *testing.T) {
				f := newFixtureWithHistory(t, version)
				client, live := write(f), f.getLiveFiles()
				f.commit(f.Rewrite(t.Context(), Rewrite{
					Start: f.Metadata.CurrentSnapshot(), Removed: []manifest.File{live["a"], live["b"]},
					Added: []manifest.File{newDataFile("ab", "x")},
				}))
				winner := f.addAndCommit(newDataFile("c", "x"))
				expected, nextRowID := f.getLiveFiles(), f.Metadata.NextRowID

				head := f.mustRebase(client)
				require.Equal(t, []int64{client.ID, winner.ID}, []int64{head.ID, *head.ParentID})
				for i, file := range late {
					file.Status, file.SnapshotID = manifest.Added, head.ID
					file.SequenceNumber, file.FileSequenceNumber = head.SequenceNumber, head.SequenceNumber
					if version == 3 {
						file.FirstRowID = new(nextRowID + 10*int64(i))
					}
					file.Columns = append([]manifest.ColumnStats{}, file.Columns...)
					expected[file.Path] = file
				}
				require.Equal(t, expected, f.getLiveFiles())
				var listed int64
				for _, info := range f.getManifests() {
					listed += info.AddedFiles + info.ExistingFiles
				}
				require.EqualValues(t, len(expected), listed, "no file is listed twice")
				require.Equal(t,
					[]string{"20", "40"}, []string{head.Summary["added-records"], head.Summary["total-records"]})
				if version == 3 {
					require.Equal(t, nextRowID+20, f.Metadata.NextRowID)
				}
			})
		}
	}
}

func TestRebaseRejectsMergeWithUndeclaredChange(t *testing.T) {
	type entries = []manifest.File
	edit := func(path string, change func(*manifest.File)) func(entries) entries {
		return func(all entries) entries {
			change(&all[slices.IndexFunc(all, func(f manifest.File) bool { return f.Path == path })])
			return all
		}
	}
	omit := func(path string) func(entries) entries {
		return func(all entries) entries {
			return slices.DeleteFunc(all, func(f manifest.File) bool { return f.Path == path })
		}
	}
	f := newFixtureWithHistory(t, 3)
	clients := map[string]*tablemeta.Snapshot{}
	for name, mutate := range map[string]func(entries) entries{
		"omits a file":            omit("a"),
		"omits a delete file":     omit("deletes"),
		"omits all":               func(all entries) entries { return all[len(all)-1:] },
		"repeats a file":          func(all entries) entries { return append(all, all[0]) },
		"deletes a file":          edit("a", func(f *manifest.File) { f.Status = manifest.Deleted }),
		"swaps a file":            edit("a", func(f *manifest.File) { f.Path = "other" }),
		"renumbers a file":        edit("a", func(f *manifest.File) { f.SequenceNumber = 3 }),
		"recounts a file":         edit("a", func(f *manifest.File) { f.RecordCount++ }),
		"marks an old file added": edit("a", func(f *manifest.File) { f.Status = manifest.Added }),
		"marks a new file existing": edit(
			"late", func(f *manifest.File) { f.Status, f.SequenceNumber = manifest.Existing, 4 },
		),
		"adds deletes":              edit("late", func(f *manifest.File) { f.Content = manifest.PositionDeletes }),
		"adds for another snapshot": edit("late", func(f *manifest.File) { f.SnapshotID++ }),
		"fixes a sequence number":   edit("late", func(f *manifest.File) { f.SequenceNumber = 1 }),
		"fixes row ids":             edit("late", func(f *manifest.File) { f.FirstRowID = new(int64(20)) }),
	} {
		clients[name] = f.appendWithMerge(mutate, newDataFile("late", "x"))
	}
	valid := f.appendWithMerge(slices.Clone, newDataFile("late", "x"))
	f.addAndCommit(newDataFile("c", "x"))
	for name, client := range clients {
		_, err := f.rebase(client)
		require.True(t, fault.Is(err, fault.CommitConflict), "%s: %v", name, err)
	}

	_, err := f.rebase(valid)
	require.NoError(t, err)
	f.apply(tablemeta.RemoveSnapshots(*valid.ParentID))
	_, err = f.rebase(valid)
	require.True(t, fault.Is(err, fault.CommitConflict), "with no parent to compare with: %v", err)
}

func TestRebaseMergeAfterFormatUpgrade(t *testing.T) {
	for version := 2; version <= 3; version++ {
		f := newFixtureWithHistory(t, 1)
		f.apply(tablemeta.UpgradeFormatVersion(version))
		client := f.appendWithMerge(slices.Clone, newDataFile("late", "x"))
		f.addAndCommit(newDataFile("c", "x"))
		f.mustRebase(client)
		numbers := map[string]int64{}
		for path, file := range f.getLiveFiles() {
			numbers[path] = file.SequenceNumber
		}
		require.Equal(t, map[string]int64{"a": 0, "b": 0, "c": 1, "late": 2}, numbers)
	}
}
