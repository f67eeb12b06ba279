package snapshot

import (
	"bytes"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/storage/storagetest"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// fixture is a table with no catalog, partitioned by its one column.
type fixture struct {
	Builder
	t *testing.T
}

func newFixture(t *testing.T, version int, typ iceberg.Type, properties ...string) *fixture {
	fs, location := storagetest.Table(t)
	spec := iceberg.NewPartitionSpec(
		iceberg.PartitionField{
			SourceIDs: []int{1}, FieldID: 1000, Name: "1 é-k", Transform: iceberg.IdentityTransform{},
		},
	)
	definition := tablemeta.Definition{
		Schema: iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "k", Type: typ}), Spec: &spec,
		Location: location, Properties: map[string]string{"format-version": strconv.Itoa(version)},
	}
	for pair := range slices.Chunk(properties, 2) {
		definition.Properties[pair[0]] = pair[1]
	}
	table, err := tablemeta.New("5b1f6a52-93a1-4f4e-8f5b-2f0c1a7de111", definition, time.Now())
	require.NoError(t, err)
	return &fixture{Builder{FS: fs, Manifests: manifest.NewCache(1<<20, nil), Metadata: table}, t}
}

func (f *fixture) apply(updates ...tablemeta.Update) {
	var err error
	f.Metadata, err = tablemeta.Apply(f.Metadata, "", updates, time.Now())
	require.NoError(f.t, err)
}

func (f *fixture) commit(result *Result, err error) *tablemeta.Snapshot {
	f.t.Helper()
	require.NoError(f.t, err)
	f.apply(result.Updates...)
	return result.Snapshot
}

func (f *fixture) addAndCommit(files ...manifest.File) *tablemeta.Snapshot {
	f.t.Helper()
	if files[0].Content == manifest.Data {
		return f.commit(f.Append(f.t.Context(), files))
	}
	return f.commit(f.RowDelta(f.t.Context(), files))
}

func (f *fixture) getManifests() []manifest.Info {
	list, err := ReadManifestList(f.t.Context(), f.Manifests.Reader(f.FS, "t"), f.Metadata.CurrentSnapshot())
	require.NoError(f.t, err)
	return list
}

func (f *fixture) getLiveFiles() map[string]manifest.File {
	files := map[string]manifest.File{}
	for _, info := range f.getManifests() {
		m, err := f.Manifests.Reader(f.FS, "t").Open(f.t.Context(), info)
		require.NoError(f.t, err)
		for file := range m.Live() {
			files[file.Path] = file
		}
	}
	return files
}

func newDataFile(path, partition string) manifest.File {
	return manifest.File{
		Path: path, Format: manifest.Parquet, Partition: [][]byte{[]byte(partition)}, RecordCount: 10, FileSizeBytes: 100,
	}
}

func newDeleteFile(content manifest.Content, partition string, change func(*manifest.File)) manifest.File {
	f := newDataFile("deletes", partition)
	f.Content, f.EqualityIDs = content, []int{1}
	if change != nil {
		change(&f)
	}
	return f
}

// The files must also be readable by iceberg-go.
func TestPartitionTypesRoundTrip(t *testing.T) {
	types := iceberg.PrimitiveTypes
	values := map[iceberg.Type][]string{
		types.Bool: {"true", "false"}, types.Int32: {"7", "-2147483648"}, types.Int64: {"9223372036854775807", "-1"},
		types.Float32: {"1.5", "-0.0", "NaN"}, types.Float64: {"1e300", "-2", "NaN"},
		types.Date: {"2026-01-01", "1969-12-31"},
		types.Time: {"23:59:59", "00:00:00"}, types.Timestamp: {"2026-01-01T00:00:00", "1960-01-01T00:00:00"},
		types.TimestampTz: {"2026-01-01T00:00:00Z", "1960-01-01T00:00:00Z"},
		types.TimestampNs: {"2026-01-01T00:00:00.000000001", "1960-01-01T00:00:00"},
		types.String:      {"é", ""}, types.Binary: {"ff00", ""}, iceberg.FixedTypeOf(2): {"ff00", "0001"},
		types.UUID:                   {"f0000000-0000-0000-0000-000000000000", "90000000-0000-0000-0000-000000000000"},
		iceberg.DecimalTypeOf(9, 2):  {"9999999.99", "-0.01"},
		iceberg.DecimalTypeOf(38, 0): {"128", "-99999999999999999999999999999999999999"},
	}
	for typ, texts := range values {
		for version := 1; version <= 3; version++ {
			if typ == types.TimestampNs && version < 3 {
				continue
			}
			f := newFixture(t, version, typ)
			var files []manifest.File
			for i := range len(texts) + 1 {
				file := newDataFile(strconv.Itoa(i), "")
				file.Partition[0], file.SortOrderID, file.SplitOffsets = nil, new(0), []int64{4, math.MaxInt64}
				if typ == types.UUID {
					file.SplitOffsets = file.SplitOffsets[:1] // with several row groups, the bounds would be dropped
				}
				if i < len(texts) {
					value, err := scalar.Parse(typ, texts[i])
					require.NoError(t, err)
					file.Partition[0] = scalar.ToBytes(value)
				}
				file.Columns = []manifest.ColumnStats{
					{FieldID: 1, SizeBytes: 5, ValueCount: 10, NullCount: 0, NaNCount: manifest.Unknown, Lower: file.Partition[0]},
				}
				files = append(files, file)
			}
			head := f.addAndCommit(files...)
			for _, expected := range files {
				actual := f.getLiveFiles()[expected.Path]
				expected.Status, expected.SnapshotID, expected.FirstRowID = manifest.Added, head.ID, actual.FirstRowID
				expected.SequenceNumber, expected.FileSequenceNumber = head.SequenceNumber, head.SequenceNumber
				gotValue, err := scalar.FromBytes(typ, actual.Partition[0])
				require.NoError(t, err)
				actual.Partition = [][]byte{scalar.ToBytes(gotValue)}
				require.Equal(t, expected, actual, "%s, version %d", typ, version)
			}
			require.Equal(t, []manifest.PartitionSummary{{
				ContainsNull: true, ContainsNaN: new(len(texts) > 2), Lower: files[1].Partition[0],
				Upper: files[0].Partition[0],
			}}, f.getManifests()[0].Partitions, "%s", typ)

			raw, err := f.FS.ReadFile(t.Context(), head.ManifestList)
			require.NoError(t, err)
			list, err := iceberg.ReadManifestList(bytes.NewReader(raw))
			require.NoError(t, err)
			raw, err = f.FS.ReadFile(t.Context(), list[0].FilePath())
			require.NoError(t, err)
			entries, err := iceberg.ReadManifest(list[0], bytes.NewReader(raw), true)
			require.NoError(t, err, "%s, version %d", typ, version)
			require.Len(t, entries, len(files))
		}
	}
}

func TestManifestMergePreservesEntries(t *testing.T) {
	for version := 1; version <= 3; version++ {
		f := newFixture(t, version, iceberg.PrimitiveTypes.String, tablemeta.PropManifestMergeCount, "4")
		first := map[string]manifest.File{}
		for i := range 11 {
			path := strconv.Itoa(i)
			f.addAndCommit(newDataFile(path, strconv.Itoa(i%3)))
			first[path] = f.getLiveFiles()[path]
			require.LessOrEqual(t, len(f.getManifests()), 4)
		}
		f.commit(f.RewriteManifests(t.Context(), 2))
		require.Len(t, f.getManifests(), 1)
		again, err := f.RewriteManifests(t.Context(), 2)
		require.NoError(t, err)
		require.Nil(t, again)

		rowIDs := map[int64]bool{}
		for path, file := range f.getLiveFiles() {
			file.Status = manifest.Added
			require.Equal(t, first[path], file)
			if version == 3 {
				rowIDs[*file.FirstRowID] = true
			}
		}
		require.Len(t, f.getLiveFiles(), 11)
		require.Len(t, rowIDs, 11*(version/3))
		require.Equal(t, "110", f.Metadata.CurrentSnapshot().Summary["total-records"])
	}
}

func TestUpgradeAssignsRowIDsToExistingFiles(t *testing.T) {
	f := newFixture(t, 1, iceberg.PrimitiveTypes.String)
	f.addAndCommit(newDataFile("a", "x"))
	f.apply(tablemeta.UpgradeFormatVersion(3))
	f.addAndCommit(newDataFile("b", "x"))
	require.ElementsMatch(t,
		[]int64{0, 10}, []int64{*f.getLiveFiles()["a"].FirstRowID, *f.getLiveFiles()["b"].FirstRowID})
	require.EqualValues(t, 20, f.Metadata.NextRowID)
}

func TestRewriteConflicts(t *testing.T) {
	referencing := func(path string) func(*manifest.File) {
		return func(f *manifest.File) { f.ReferencedDataFile = path }
	}
	bounded := func(lower, upper string) func(*manifest.File) {
		return func(f *manifest.File) {
			f.Columns = []manifest.ColumnStats{
				{FieldID: manifest.DeletePathID, Lower: []byte(lower), Upper: []byte(upper)},
			}
		}
	}
	adding := func(file manifest.File) func(*fixture, Rewrite) {
		return func(f *fixture, _ Rewrite) { f.addAndCommit(file) }
	}
	for name, c := range map[string]struct {
		concurrentChange func(*fixture, Rewrite)
		conflict         bool
	}{
		"append":                         {adding(newDataFile("c", "x")), false},
		"equality delete":                {adding(newDeleteFile(manifest.EqualityDeletes, "x", nil)), false},
		"positions in the partition":     {adding(newDeleteFile(manifest.PositionDeletes, "x", nil)), true},
		"positions in another partition": {adding(newDeleteFile(manifest.PositionDeletes, "y", nil)), false},
		"positions referencing an input": {
			adding(newDeleteFile(manifest.PositionDeletes, "x", referencing("b"))), true,
		},
		"positions referencing another file": {
			adding(newDeleteFile(manifest.PositionDeletes, "x", referencing("z"))), false,
		},
		"positions bounded over input": {
			adding(newDeleteFile(manifest.PositionDeletes, "x", bounded("aa", "c"))), true,
		},
		"positions bounded outside inputs": {
			adding(newDeleteFile(manifest.PositionDeletes, "x", bounded("c", "z"))), false,
		},
		"input rewritten": {func(f *fixture, r Rewrite) { f.commit(f.Rewrite(f.t.Context(), r)) }, true},
		"rollback": {func(f *fixture, r Rewrite) {
			f.apply(f.Metadata.MoveBranch(tablemeta.MainBranch, *r.Start.ParentID))
		}, true},
		"applied delete removed": {func(f *fixture, r Rewrite) {
			f.commit(f.Rewrite(f.t.Context(), Rewrite{Start: r.Start, DanglingDeletes: r.AppliedDeletes}))
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 2, iceberg.PrimitiveTypes.String)
			f.addAndCommit(newDataFile("a", "x"), newDataFile("b", "x"), newDataFile("z", "x"))
			start := f.addAndCommit(
				newDeleteFile(manifest.PositionDeletes, "x", func(f *manifest.File) { f.Path = "old" }),
			)
			live := f.getLiveFiles()
			r := Rewrite{
				Start: start, Removed: []manifest.File{live["a"], live["b"]},
				AppliedDeletes: []*manifest.File{new(live["old"])}, Added: []manifest.File{newDataFile("ab", "x")},
			}
			c.concurrentChange(f, r)
			result, err := f.Rewrite(t.Context(), r)
			if c.conflict {
				require.True(t, fault.Is(err, fault.Conflict), "%v", err)
				return
			}
			head := f.commit(result, err)
			live = f.getLiveFiles()
			require.NotContains(t, live, "a")
			require.Contains(t, live, "old")
			require.Equal(t,
				[]int64{start.SequenceNumber, head.SequenceNumber, 1},
				[]int64{live["ab"].SequenceNumber, live["ab"].FileSequenceNumber, live["z"].SequenceNumber})
			require.Equal(t, "2", head.Summary["deleted-data-files"])
		})
	}
}
