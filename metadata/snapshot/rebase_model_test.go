package snapshot

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// modelRow has a unique id, and a key that equality deletes match.
type modelRow struct{ id, key int }

type position struct {
	path  string
	rowID int
}

// modelTable keeps the content of a fixture's files in memory, and reads them by Iceberg's rules.
type modelTable struct {
	*fixture
	random    *rand.Rand
	rows      map[string][]modelRow
	positions map[string][]position
	keys      map[string]int
	lastID    *int
}

func newModelTable(t *testing.T, version int, seed uint64) *modelTable {
	return &modelTable{
		fixture: newFixture(t, version, iceberg.PrimitiveTypes.String, tablemeta.PropManifestMergeCount, "4"),
		random:  rand.New(rand.NewPCG(seed, 0)), lastID: new(0),
		rows: map[string][]modelRow{}, positions: map[string][]position{}, keys: map[string]int{},
	}
}

// fork returns a client's view of the table, whose commits do not reach the original.
func (m *modelTable) fork() *modelTable {
	client := *m
	client.fixture = new(*m.fixture)
	return &client
}

func (m *modelTable) newFile(content manifest.Content, rowCount int) manifest.File {
	*m.lastID++
	f := newDataFile(fmt.Sprintf("%06d", *m.lastID), "x")
	f.Content, f.RecordCount = content, int64(rowCount)
	return f
}

func (m *modelTable) writeData(rows []modelRow) manifest.File {
	f := m.newFile(manifest.Data, len(rows))
	m.rows[f.Path] = rows
	return f
}

func (m *modelTable) generateRows() (rows []modelRow) {
	for range 3 {
		*m.lastID++
		rows = append(rows, modelRow{*m.lastID, m.random.IntN(6)})
	}
	return rows
}

// writePositions writes a delete file that references its data file if it has only one.
func (m *modelTable) writePositions(positions ...position) manifest.File {
	f := m.newFile(manifest.PositionDeletes, len(positions))
	bounds := manifest.NewUnknownStats(manifest.DeletePathID)
	bounds.Lower, bounds.Upper = []byte(positions[0].path), []byte(positions[len(positions)-1].path)
	f.Columns, m.positions[f.Path] = []manifest.ColumnStats{bounds}, positions
	return f
}

func (m *modelTable) listFiles(isData bool) (files []manifest.File) {
	for _, info := range m.getManifests() {
		opened, err := m.Manifests.Reader(m.FS, "t").Open(m.t.Context(), info)
		require.NoError(m.t, err)
		if (info.Content == manifest.Data) == isData {
			files = slices.AppendSeq(files, opened.Live())
		}
	}
	slices.SortFunc(files, func(a, b manifest.File) int { return slices.Compare([]byte(a.Path), []byte(b.Path)) })
	return files
}

func (m *modelTable) isDeletedBy(deleteFile, dataFile *manifest.File, row modelRow) bool {
	if deleteFile.Content == manifest.EqualityDeletes {
		return deleteFile.SequenceNumber > dataFile.SequenceNumber && m.keys[deleteFile.Path] == row.key
	}
	return deleteFile.SequenceNumber >= dataFile.SequenceNumber &&
		slices.Contains(m.positions[deleteFile.Path], position{dataFile.Path, row.id})
}

func (m *modelTable) readFiles(files ...manifest.File) (rows []modelRow) {
	deleteFiles := m.listFiles(false)
	for _, f := range files {
		for _, row := range m.rows[f.Path] {
			if !slices.ContainsFunc(deleteFiles, func(d manifest.File) bool { return m.isDeletedBy(&d, &f, row) }) {
				rows = append(rows, row)
			}
		}
	}
	return rows
}

func (m *modelTable) readRows() []modelRow { return m.readFiles(m.listFiles(true)...) }

func (m *modelTable) sampleFiles(count int) []manifest.File {
	files := m.listFiles(true)
	m.random.Shuffle(len(files), func(i, j int) { files[i], files[j] = files[j], files[i] })
	files = files[:min(count, len(files))]
	slices.SortFunc(files, func(a, b manifest.File) int { return slices.Compare([]byte(a.Path), []byte(b.Path)) })
	return files
}

func (m *modelTable) commitFiles(origin, operation string, added, removed []manifest.File) *tablemeta.Snapshot {
	b, ctx := m.Builder, m.t.Context()
	b.Origin = origin
	base := b.newSnapshot(operation)
	return m.commit(b.build(ctx, tablemeta.MainBranch, base, func(d *pendingSnapshot) ([]manifest.Info, error) {
		list, err := d.readParentManifests(ctx)
		require.NoError(m.t, err)
		counts := map[fileKey]int{}
		for i := range removed {
			counts[getFileKey(&removed[i])]++
		}
		list, err = d.removeFiles(ctx, list, counts)
		require.NoError(m.t, err)
		list, err = d.mergeManifests(ctx, list, 4)
		require.NoError(m.t, err)
		written, err := d.writeManifests(ctx, d.newAddedEntries(added, manifest.Inherit))
		return append(written, list...), err
	}))
}

func (m *modelTable) flush() []modelRow {
	rows := m.generateRows()
	m.commitFiles(tablemeta.OriginFlush, tablemeta.OpAppend, []manifest.File{m.writeData(rows)}, nil)
	return rows
}

// compact rewrites some files with their deletes applied, and drops the delete files that no other file needs.
func (m *modelTable) compact(inputs ...manifest.File) {
	rewrite := Rewrite{
		Start: m.Metadata.CurrentSnapshot(), Removed: inputs,
		Added: []manifest.File{m.writeData(m.readFiles(inputs...))},
	}
	remaining := slices.DeleteFunc(m.listFiles(true), func(f manifest.File) bool {
		return slices.ContainsFunc(inputs, func(input manifest.File) bool { return input.Path == f.Path })
	})
	for _, d := range m.listFiles(false) {
		isNeeded := slices.ContainsFunc(remaining, func(f manifest.File) bool {
			return slices.ContainsFunc(m.rows[f.Path], func(row modelRow) bool { return m.isDeletedBy(&d, &f, row) })
		})
		if !isNeeded {
			rewrite.DanglingDeletes = append(rewrite.DanglingDeletes, &d)
		}
	}
	b := m.Builder
	b.Origin = tablemeta.OriginCompaction
	m.commit(b.Rewrite(m.t.Context(), rewrite))
}

// convertDeletes replaces every equality delete by position deletes.
func (m *modelTable) convertDeletes() {
	var added, removed []manifest.File
	for _, d := range m.listFiles(false) {
		if d.Content != manifest.EqualityDeletes {
			continue
		}
		removed = append(removed, d)
		for _, f := range m.listFiles(true) {
			for _, row := range m.rows[f.Path] {
				if m.isDeletedBy(&d, &f, row) {
					added = append(added, m.writePositions(position{f.Path, row.id}))
				}
			}
		}
	}
	m.commitFiles(tablemeta.OriginCompaction, tablemeta.OpReplace, added, removed)
}

// runStatement commits a random change as an engine would.
func (m *modelTable) runStatement() *tablemeta.Snapshot {
	files := m.sampleFiles(1 + m.random.IntN(2))
	kindCount := 2
	if m.Metadata.FormatVersion > 1 {
		kindCount = 4
	}
	switch m.random.IntN(kindCount) {
	case 0:
		return m.commitFiles("", tablemeta.OpAppend, []manifest.File{m.writeData(m.generateRows())}, nil)
	case 1:
		rows := m.readFiles(files...)
		return m.commitFiles("", tablemeta.OpOverwrite, []manifest.File{m.writeData(rows[min(1, len(rows)):])}, files)
	case 2:
		f := m.newFile(manifest.EqualityDeletes, 1)
		f.EqualityIDs, m.keys[f.Path] = []int{1}, m.random.IntN(6)
		return m.commitFiles("", tablemeta.OpOverwrite, []manifest.File{f, m.writeData(m.generateRows())}, nil)
	}
	var positions []position
	for _, f := range files {
		rowID := 0
		if rows := m.rows[f.Path]; len(rows) > 0 {
			rowID = rows[m.random.IntN(len(rows))].id
		}
		positions = append(positions, position{f.Path, rowID})
	}
	return m.commitFiles("", tablemeta.OpDelete, []manifest.File{m.writePositions(positions...)}, nil)
}

// runMaintenance flushes, compacts, converts and reverts at random, and returns the flushed rows.
func (m *modelTable) runMaintenance(stepCount int) (flushed []modelRow) {
	start := m.Metadata.CurrentSnapshot()
	for range stepCount {
		switch kind := m.random.IntN(10); {
		case kind < 4:
			flushed = append(flushed, m.flush()...)
		case kind < 8:
			m.compact(m.sampleFiles(1 + m.random.IntN(3))...)
		case kind == 8:
			m.convertDeletes()
		default:
			result, err := m.RestoreFiles(m.t.Context(), start)
			require.NoError(m.t, err)
			if result != nil {
				m.apply(result.Updates...)
			}
		}
	}
	return flushed
}

// requireNoLiveFileIsListedAsDeleted checks the assumption that Java's expiry and validation make.
func (m *modelTable) requireNoLiveFileIsListedAsDeleted() {
	live, reader := m.getLiveFiles(), m.Manifests.Reader(m.FS, "t")
	for s := range m.Metadata.Ancestors(m.Metadata.CurrentSnapshot()) {
		list, err := ReadManifestList(m.t.Context(), reader, s)
		require.NoError(m.t, err)
		require.NoError(m.t, visitEntries(m.t.Context(), reader, list, func(e entryRef) {
			if e.status() == manifest.Deleted {
				require.NotContains(m.t, live, e.key().path)
			}
		}))
	}
}

func TestRebaseMatchesModel(t *testing.T) {
	seedCount := uint64(45)
	if os.Getenv("RESTCATALOG_SOAK") != "" {
		seedCount = 1500
	}
	var revertCount, conflictCount int
	for seed := range seedCount {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			m := newModelTable(t, 1+int(seed%3), seed)
			for range 3 {
				m.flush()
				m.runStatement()
			}
			client, before := m.fork(), m.getLiveFiles()
			var chain []*tablemeta.Snapshot
			earlierKeys := maps.Clone(m.keys)
			for range 1 + m.random.IntN(3) {
				chain = append(chain, client.runStatement())
			}
			flushed := m.runMaintenance(1 + m.random.IntN(7))
			for path, key := range m.keys {
				// The chain's equality deletes also apply to the concurrently flushed rows.
				if _, isEarlier := earlierKeys[path]; !isEarlier {
					flushed = slices.DeleteFunc(flushed, func(row modelRow) bool { return row.key == key })
				}
			}
			expected := slices.Concat(client.readRows(), flushed)

			updates, err := m.rebase(chain...)
			if err != nil {
				require.True(t, fault.Is(err, fault.CommitConflict), err)
				require.ErrorContains(t, err, "whose row ids a concurrent commit has used")
				conflictCount++
				return
			}
			m.apply(updates...)
			require.ElementsMatch(t, expected, m.readRows())
			require.Equal(t,
				fmt.Sprint(len(m.listFiles(true))), m.Metadata.CurrentSnapshot().Summary["total-data-files"])
			m.requireNoLiveFileIsListedAsDeleted()
			rowIDs := map[int64]bool{}
			for path, f := range m.getLiveFiles() {
				if original, isOld := before[path]; isOld {
					original.Status = f.Status
					require.Equal(t, original, f, "a file keeps its sequence numbers, row ids and statistics")
				}
				for offset := int64(0); f.FirstRowID != nil && offset < f.RecordCount; offset++ {
					require.False(t, rowIDs[*f.FirstRowID+offset], "row ids are unique")
					rowIDs[*f.FirstRowID+offset] = true
				}
			}
			if m.Metadata.SnapshotByID(*m.Metadata.SnapshotByID(chain[0].ID).ParentID).Summary[RevertedKey] != "" {
				revertCount++
			}
		})
	}
	require.Greater(t, revertCount, int(seedCount)/5)
	require.Less(t, conflictCount, int(seedCount)/5)
}

func TestRebaseKeepsUnaffectedCompactions(t *testing.T) {
	m := newModelTable(t, 2, 0)
	for range 4 {
		m.flush()
	}
	files := m.listFiles(true)
	client := m.fork().commitFiles("", tablemeta.OpDelete, nil, files[:1])
	m.compact(files[:2]...)
	m.compact(files[2:]...)
	unaffected := m.listFiles(true)[1]
	m.mustRebase(client)
	require.ElementsMatch(t, []string{files[1].Path, unaffected.Path}, slices.Collect(maps.Keys(m.getLiveFiles())))
}

func TestRebaseAcrossGapRequiresUnchangedFiles(t *testing.T) {
	for name, c := range map[string]struct {
		runInGap      func(m *modelTable, files []manifest.File)
		expectedError string
	}{
		"other files compacted": {func(m *modelTable, files []manifest.File) { m.compact(files[2]) }, ""},
		"removed file compacted": {
			func(m *modelTable, files []manifest.File) { m.compact(files[0]) }, "is no longer in the table",
		},
		"target compacted": {
			func(m *modelTable, files []manifest.File) { m.compact(files[1]) }, "it deletes rows from",
		},
		"deletes added": {func(m *modelTable, files []manifest.File) {
			m.commitFiles(
				tablemeta.OriginCompaction, tablemeta.OpReplace,
				[]manifest.File{m.writePositions(position{files[0].Path, 0})}, nil,
			)
		}, "one of them added"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newModelTable(t, 2, 0)
			for range 3 {
				m.flush()
			}
			files, parent, client := m.listFiles(true), m.Metadata.CurrentSnapshot(), m.fork()
			deleteFile := m.writePositions(position{files[1].Path, m.rows[files[1].Path][0].id})
			sent := client.commitFiles("", tablemeta.OpDelete, []manifest.File{deleteFile}, files[:1])
			c.runInGap(m, files)
			thinned := m.Metadata.CurrentSnapshot()
			expected := slices.Concat(client.readRows(), m.flush())
			m.compact(m.listFiles(true)...)
			m.apply(tablemeta.RemoveSnapshots(parent.ID, thinned.ID))
			if c.expectedError != "" {
				_, err := m.rebase(sent)
				require.ErrorContains(t, err, c.expectedError)
				return
			}
			m.mustRebase(sent)
			require.ElementsMatch(t, expected, m.readRows())
		})
	}
}

func TestRebasedEqualityDeleteTakesNewSequenceNumber(t *testing.T) {
	for _, hasGap := range []bool{false, true} {
		m := newModelTable(t, 2, 0)
		m.flush()
		parent, deleteFile := m.Metadata.CurrentSnapshot(), m.newFile(manifest.EqualityDeletes, 1)
		deleteFile.EqualityIDs = []int{1}
		client := m.fork().commitFiles("", tablemeta.OpDelete, []manifest.File{deleteFile}, nil)
		m.flush()
		firstFlush := m.Metadata.CurrentSnapshot()
		m.flush()
		if hasGap {
			m.apply(tablemeta.RemoveSnapshots(parent.ID, firstFlush.ID))
		}
		head := m.mustRebase(client)
		require.Equal(t, head.SequenceNumber, m.getLiveFiles()[deleteFile.Path].SequenceNumber, "hasGap=%t", hasGap)
	}
}

func TestRebaseDoesNotRemoveDeletesOfRestoredFile(t *testing.T) {
	for _, hasGap := range []bool{false, true} {
		t.Run(fmt.Sprint("gap=", hasGap), func(t *testing.T) {
			m := newModelTable(t, 2, 0)
			deletedRow := m.flush()[0]
			m.flush()
			files, deleteFile := m.listFiles(true), m.newFile(manifest.EqualityDeletes, 1)
			deleteFile.EqualityIDs, m.keys[deleteFile.Path] = []int{1}, deletedRow.key
			pinned := m.commitFiles("", tablemeta.OpDelete, []manifest.File{deleteFile}, nil)
			compactor := m.Builder
			compactor.Origin = tablemeta.OriginCompaction
			parent := m.commit(compactor.Rewrite(t.Context(), Rewrite{
				Start: pinned, Removed: files[:1], Added: []manifest.File{m.writeData(m.readFiles(files[0]))},
			}))

			// The client rewrites the last file that the delete file applies to, and removes both.
			client := m.fork()
			added := []manifest.File{m.writeData(m.readFiles(files[1]))}
			sent := client.commitFiles("", tablemeta.OpOverwrite, added, []manifest.File{files[1], deleteFile})
			revert := m.commit(m.RestoreFiles(t.Context(), pinned))
			expected := slices.Concat(client.readRows(), m.flush())
			if hasGap {
				m.apply(tablemeta.RemoveSnapshots(parent.ID, revert.ID))
				_, err := m.rebase(sent)
				require.ErrorContains(t, err, "one of them added "+files[0].Path)
				return
			}
			m.mustRebase(sent)
			require.ElementsMatch(t, expected, m.readRows())
		})
	}
}
