package pruning_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning"
)

func TestFileWithNaNIsNotPrunedByBounds(t *testing.T) {
	tb := newTable(t, 2, "", newColumn(1, "x", types.Float64))
	uncounted := tb.buildFileWithValues("uncounted", "1", "NaN")
	uncounted.Columns[0].NaNCount = manifest.Unknown
	tb.commit(tb.buildFileWithValues("counted", "1", "NaN"), uncounted, tb.buildFileWithValues("plain", "1"))
	for _, where := range []string{
		"x != 1.0", "x > 100", "x IS NAN",
		`{"type":"not-eq","term":"x","value":1.0}`, `{"type":"gt","term":"x","value":100}`,
		`{"type":"is-nan","term":"x"}`,
	} {
		assert.Equal(t, "counted uncounted", tb.formatKeptFiles(where), where)
	}
	assert.Empty(t, tb.formatKeptFiles("x < 1"))
}

func TestTimePartitionsBefore1970(t *testing.T) {
	for _, unit := range []string{"year", "month", "day", "hour"} {
		tb := newTable(t, 2, unit+"(ts)", newColumn(1, "ts", types.TimestampTz))
		right := withoutStats(tb.buildFileWithValues("right", "1969-12-31T23:59:59.999999Z"))
		require.Equal(t, scalar.ToBytes(iceberg.Int32Literal(-1)), right.Partition[0])
		tooHigh := withoutStats(tb.buildFileWithValues("too-high",
			"1970-01-01T00:00:00Z")) // as old writers stored that row
		tb.commit(right)
		tb.commit(tooHigh)
		tb.commit(withoutStats(tb.buildFileWithValues("later", "1971-01-01T00:00:00Z")))
		assert.Equal(t, "right too-high", tb.formatKeptFiles("ts < '1970-01-01'"), unit)
		assert.Equal(t, "right too-high", tb.formatKeptFiles("ts = '1969-12-31T23:59:59.999999'"), unit)
		assert.Equal(t, "later too-high", tb.formatKeptFiles("ts >= '1970-01-01'"), unit)
	}
}

func TestPartitionValuesThatOverflowedAreKept(t *testing.T) {
	hours := newTable(t, 2, "hour(ts)", newColumn(1, "ts", types.TimestampTz))
	future := hours.buildFileWithValues("future", "+250000-01-01T00:00:00Z")
	hour, err := scalar.FromBytes(types.Int32, future.Partition[0])
	require.NoError(t, err)
	require.Negative(t, int32(hour.(iceberg.Int32Literal)))
	hours.commit(future, hours.buildFileWithValues("past", "2019-01-01T00:00:00Z"))
	assert.Equal(t, "future", hours.formatKeptFiles("ts > '2020-01-01'"))
	assert.Equal(t, "future past", hours.formatKeptFiles("ts <= '+250000-01-01'"))

	tens := newTable(t, 2, "truncate(10, i)", newColumn(1, "i", types.Int32))
	lowest := tens.buildFileWithValues("lowest", "-2147483648")
	lowest.Partition[0] = scalar.ToBytes(iceberg.Int32Literal(2147483646))
	tens.commit(lowest, tens.buildFileWithValues("five", "5"))
	assert.Equal(t, "lowest", tens.formatKeptFiles("i < 0"))
	assert.Equal(t, "lowest", tens.formatKeptFiles("i = -2147483648"))

	for width := 2; width < 20; width++ {
		for typ, extremes := range map[iceberg.Type][2]int64{
			types.Int32: {math.MinInt32, math.MaxInt32}, types.Int64: {math.MinInt64, math.MaxInt64},
		} {
			tb := newTable(t, 2, fmt.Sprintf("truncate(%d, i)", width), newColumn(1, "i", typ))
			tb.commit(tb.buildFileWithValues("lowest", fmt.Sprint(extremes[0])), tb.buildFileWithValues("zero", "0"),
				tb.buildFileWithValues("highest", fmt.Sprint(extremes[1])))
			assert.Equal(t, "lowest", tb.formatKeptFiles("i < -100"), "%s by %d", typ, width)
		}
	}
}

// Spark does not test rows again where a predicate selects whole partitions.
func TestWholePartitionsAreSelectedExactly(t *testing.T) {
	for _, c := range []struct {
		typ                  iceberg.Type
		spec, in, out, where string
	}{
		{types.Int32, "v", "4", "5", `{"type":"lt","term":"v","value":5}`},
		{types.Int32, "v", "4", "null", `{"type":"lt","term":"v","value":5}`},
		{types.Int32, "v", "4", "5", `{"type":"not-in","term":"v","values":[5,6]}`},
		{types.String, "v", "", "null", `{"type":"not-null","term":"v"}`},
		{types.Float64, "v", "1", "NaN", `{"type":"lt-eq","term":"v","value":1}`},
		{types.Int32, "bucket(4, v)", "null", "1", `{"type":"is-null","term":"v"}`},
		{
			types.Int32, "bucket(16, v)", "34", "35",
			`{"type":"eq","term":{"type":"transform","transform":"bucket[16]","term":"v"},"value":3}`,
		},
		{types.Int64, "truncate(10, v)", "-1", "0", `{"type":"lt","term":"v","value":0}`},
		{types.Int64, "truncate(10, v)", "10", "9", `{"type":"gt","term":"v","value":9}`},
		{iceberg.DecimalTypeOf(9, 2), "truncate(100, v)", "0.99", "1.00", `{"type":"lt","term":"v","value":"1.00"}`},
		{types.String, "truncate(2, v)", "éac", "ébc", `{"type":"starts-with","term":"v","value":"éa"}`},
		{types.String, "truncate(2, v)", "acd", "abc", `{"type":"not-starts-with","term":"v","value":"ab"}`},
		{types.Date, "day(v)", "1959-12-31", "1960-01-01", `{"type":"lt","term":"v","value":"1960-01-01"}`},
		{types.Date, "month(v)", "2026-01-31", "2026-02-01", `{"type":"lt","term":"v","value":"2026-02-01"}`},
		{
			types.Timestamp, "day(v)", "2026-01-01T23:00", "2026-01-02T00:00",
			`{"type":"lt","term":"v","value":"2026-01-02T00:00:00"}`,
		},
	} {
		tb := newTable(t, 2, c.spec, newColumn(1, "v", c.typ))
		tb.commit(withoutStats(tb.buildFileWithValues("in", c.in)), withoutStats(tb.buildFileWithValues("out", c.out)))
		assert.Equal(t, "in", tb.formatKeptFiles(c.where), "%s under %s", c.where, c.spec)
	}
}

func TestNotStartsWithKeepsLongerPrefixesAndNulls(t *testing.T) {
	const where = `{"type":"not-starts-with","term":"s","value":"abc"}`
	truncated := newTable(t, 2, "truncate(2, s)", newColumn(1, "s", types.String))
	truncated.commit(truncated.buildFileWithValues("abd", "abd"))
	assert.Equal(t, "abd", truncated.formatKeptFiles(where))

	plain := newTable(t, 2, "", newColumn(1, "s", types.String))
	plain.commit(plain.buildFileWithValues("with-null", "abc1", "null"), plain.buildFileWithValues("without", "abc1"))
	assert.Equal(t, "with-null", plain.formatKeptFiles(where))
	assert.Empty(t, plain.formatKeptFiles("s NOT LIKE 'abc%'"), "in SQL a null fails")
}

func TestUUIDBoundsInSignedOrderAreIgnored(t *testing.T) {
	const low, high = "10000000-0000-0000-0000-000000000000", "f0000000-0000-0000-0000-000000000000"
	tb := newTable(t, 2, "", newColumn(1, "u", types.UUID))
	signed := tb.buildFileWithValues("signed", low, high)
	stats := &signed.Columns[0]
	stats.Lower, stats.Upper = stats.Upper, stats.Lower
	tb.commit(tb.buildFileWithValues("unsigned", low, high), signed)
	assert.Equal(t, "signed unsigned", tb.formatKeptFiles("u = '"+low+"'"))
	assert.Equal(t, "signed unsigned", tb.formatKeptFiles("u = '"+high+"'"))
}

func TestAbsentStatisticsNeverSkip(t *testing.T) {
	nested := newColumn(2, "at", &iceberg.StructType{
		FieldList: []iceberg.NestedField{newColumn(3, "x", types.Float64)},
	})
	tb := newTable(t, 3, "", newColumn(1, "a", types.String), nested)
	old := tb.buildFile("old", row{3: iceberg.Float64Literal(1)}, row{})
	old.Columns[2].ValueCount, old.Columns[2].NullCount = 1, 0 // Java leaves out the row whose struct is null
	tb.commit(old)
	added := newColumn(4, "c", types.String)
	added.InitialDefault = "z"
	tb.evolve(newColumn(1, "a", types.String), nested, added)
	tb.commit(tb.buildFile("new", row{3: iceberg.Float64Literal(1)}))
	assert.Equal(t, "old", tb.formatKeptFiles("c = 'z'"))
	assert.Equal(t, "old", tb.formatKeptFiles("at.x IS NULL"))
}

func (tb *table) buildEqualityDelete(name string, values ...string) manifest.File {
	f := tb.buildFileWithValues(name, values...)
	f.Content, f.EqualityIDs = manifest.EqualityDeletes, []int{1}
	return f
}

// buildPositionDelete covers the data files from first to last, in the partition of the first.
func buildPositionDelete(name string, first, last manifest.File) manifest.File {
	f := first
	paths := manifest.NewUnknownStats(manifest.DeletePathID)
	paths.Lower, paths.Upper = []byte(first.Path), []byte(last.Path)
	f.Path, f.Content, f.Columns = first.Path+"/"+name, manifest.PositionDeletes, []manifest.ColumnStats{paths}
	return f
}

func TestEqualityDeletesApplyOnlyToEarlierData(t *testing.T) {
	tb := newTable(t, 2, "", newColumn(1, "id", types.Int64))
	tb.commit(tb.buildFileWithValues("a", "1"), tb.buildFileWithValues("far", "9"),
		tb.buildFileWithValues("nulls", "9", "null"))
	tb.commit(tb.buildEqualityDelete("one", "1"), tb.buildFileWithValues("b", "1"))
	assert.Equal(t, "a-one b far nulls", tb.formatKeptFiles(""))
	tb.commit(tb.buildEqualityDelete("null", "1", "null"), withoutStats(tb.buildEqualityDelete("any", "2")))
	assert.Equal(t, "far-any-null nulls-any-null",
		tb.formatKeptFiles("id = 9"), "the filter drops no delete of a kept file")
}

func TestDeletesArePartitionScopedUnlessGlobal(t *testing.T) {
	tb := newTable(t, 2, "id", newColumn(1, "id", types.Int32))
	a, b := withoutStats(tb.buildFileWithValues("a", "1")), withoutStats(tb.buildFileWithValues("b", "2"))
	tb.commit(a, b, withoutStats(tb.buildFileWithValues("null", "null")))
	tb.evolve(newColumn(1, "id", types.Int64))
	tb.commit(withoutStats(tb.buildEqualityDelete("promoted", "1")),
		withoutStats(buildPositionDelete("unbounded", b, b)))
	tb.repartition("bucket(1, id)")
	tb.commit(withoutStats(tb.buildEqualityDelete("other-spec", "1")))
	tb.repartition("")
	tb.commit(withoutStats(tb.buildEqualityDelete("global", "1")))
	assert.Equal(t, "a-global-promoted b-global-unbounded null-global", tb.formatKeptFiles(""))
	assert.Equal(t, "a-global-promoted", tb.formatKeptFiles("id = 1"))
}

func TestPositionDeletesAndVectors(t *testing.T) {
	tb := newTable(t, 2, "", newColumn(1, "id", types.Int64))
	a, b, c, d := tb.buildFileWithValues("a", "1"), tb.buildFileWithValues("b", "1"), tb.buildFileWithValues("c",
		"1"), tb.buildFileWithValues("d", "1")
	tb.commit(a, b)
	tb.commit(c, buildPositionDelete("same-commit", c, c), buildPositionDelete("ab", a, b),
		buildPositionDelete("early", d, d))
	tb.commit(d)
	assert.Equal(t, "a-ab b-ab c-same-commit d", tb.formatKeptFiles(""))

	tb.apply(tablemeta.UpgradeFormatVersion(3))
	vector := withoutStats(buildPositionDelete("vector", a, a))
	vector.Format, vector.ReferencedDataFile, vector.ContentOffset, vector.ContentSizeBytes = manifest.Puffin, a.Path, 4, 40
	tb.commit(vector, tb.buildEqualityDelete("one", "1"))
	assert.Equal(t, "a-one-vector b-ab-one c-one-same-commit d-one", tb.formatKeptFiles(""))
	assert.Equal(t, "a b c d", tb.formatPlan(pruning.Request{NoDeletes: true}))

	vector.Path, vector.ReferencedDataFile = vector.Path+"-of-no-file", ""
	tb.commit(vector)
	plan, err := tb.planner.Plan(t.Context(), tb.Table, pruning.Request{})
	require.NoError(t, err)
	_, err = plan.Collect(t.Context(), 1<<30)
	assert.ErrorContains(t, err, "references no data file")
}

func TestIncrementalScansReadOnlyAppends(t *testing.T) {
	tb := newTable(t, 2, "", newColumn(1, "id", types.Int64))
	tb.apply(tablemeta.SetProperties(map[string]string{"commit.manifest.min-count-to-merge": "2"}))
	first := tb.commit(tb.buildFileWithValues("a", "1"))
	second := tb.commit(tb.buildFileWithValues("b", "2"))
	tb.commit(tb.buildFileWithValues("updated", "3"), tb.buildEqualityDelete("gone", "2"))
	last := tb.commit(tb.buildFileWithValues("c", "4"))
	assert.Equal(t, "b c", tb.formatPlan(pruning.Request{After: &first}))
	assert.Equal(t, "c", tb.formatPlan(pruning.Request{After: &first, Filter: tb.parseFilter("id > 2")}))
	assert.Equal(t, "b", tb.formatPlan(pruning.Request{After: &first, Snapshot: tb.SnapshotByID(second)}))
	assert.Empty(t, tb.formatPlan(pruning.Request{After: &last}))

	_, err := tb.planner.Plan(t.Context(), tb.Table, pruning.Request{After: &last, Snapshot: tb.SnapshotByID(first)})
	assert.True(t, fault.Is(err, fault.Invalid), err)
}

func TestCountsAreGroupedByRule(t *testing.T) {
	tb := newTable(t, 2, "truncate(10, id)", newColumn(1, "id", types.Int64))
	tb.commit(tb.buildFileWithValues("summary", "50", "51"))
	tb.commit(tb.buildFileWithValues("partition", "20"), tb.buildFileWithValues("metrics", "9"),
		tb.buildFileWithValues("test", "1"), tb.buildFileWithValues("kept", "1", "2"))
	twoRows := pruning.FileTest{Rule: "mine", Keep: func(_ context.Context, f *manifest.File) (bool, error) {
		return f.Column(1).ValueCount == 2, nil
	}}
	tasks, counts := tb.plan(pruning.Request{
		Filter: tb.parseFilter("id < 5"), Tests: []pruning.FileTest{twoRows}, Stats: []int{},
	})
	one := pruning.FileStats{Files: 1, Rows: 1, Bytes: 100}
	assert.Equal(t, pruning.Counts{
		ManifestsKept: 1, ManifestsSkipped: 1, Kept: pruning.FileStats{Files: 1, Rows: 2, Bytes: 100},
		Skipped: map[pruning.Rule]pruning.FileStats{
			pruning.ByManifestSummary: {Files: 1, Rows: 2}, pruning.ByPartition: one, pruning.ByColumnMetrics: one,
			"mine": one,
		},
	}, counts)
	assert.Empty(t, tasks[0].File.Columns)
}

func TestCursorsResumeWithoutGapOrRepeat(t *testing.T) {
	tb := newTable(t, 2, "", newColumn(1, "id", types.Int64))
	for commit := range 20 {
		tb.commit(tb.buildFileWithValues(fmt.Sprint("a", commit), "1"), tb.buildFileWithValues(fmt.Sprint("b", commit),
			"0"), tb.buildFileWithValues(fmt.Sprint("c", commit), "1"))
	}
	request := pruning.Request{Filter: tb.parseFilter("id = 1")}
	expected, _ := tb.plan(request)
	require.Len(t, expected, 40)
	var actual []pruning.Task
	for more := true; more; {
		plan, err := tb.planner.Plan(t.Context(), tb.Table, request)
		require.NoError(t, err)
		more = false
		for task, err := range plan.Tasks(t.Context()) {
			require.NoError(t, err)
			actual = append(actual, task)
			if len(actual)%3 == 0 {
				request.From, more = plan.Cursor(), true
				break
			}
		}
	}
	assert.Equal(t, expected, actual)
}

func TestUnreadableManifestFailsPlan(t *testing.T) {
	for _, content := range []manifest.Content{manifest.Data, manifest.Deletes} {
		tb := newTable(t, 2, "", newColumn(1, "id", types.Int64))
		tb.commit(tb.buildFileWithValues("a", "1"))
		tb.commit(tb.buildEqualityDelete("one", "1"))
		list, err := tb.cache.Reader(tb.FS, tb.UUID).List(t.Context(), tb.CurrentSnapshot().ManifestList)
		require.NoError(t, err)
		for _, info := range list {
			if info.Content == content {
				require.NoError(t, tb.FS.WriteFile(t.Context(), info.Path, []byte(strings.Repeat("junk", 9))))
			}
		}
		plan, err := pruning.New(pruning.Config{Manifests: manifest.NewCache(1<<20, nil)}).Plan(t.Context(), tb.Table,
			pruning.Request{})
		require.NoError(t, err)
		_, err = plan.Collect(t.Context(), 1<<30)
		assert.True(t, fault.Is(err, fault.Corrupt), err)
	}
}

func TestCollectEnforcesMaxBytes(t *testing.T) {
	tb := newTable(t, 2, "", newColumn(1, "id", types.Int64))
	tb.commit(tb.buildFileWithValues("a", "1"), tb.buildFileWithValues("b", "2"), tb.buildFileWithValues("c", "3"))
	plan, err := tb.planner.Plan(t.Context(), tb.Table, pruning.Request{})
	require.NoError(t, err)
	tasks, err := plan.Collect(t.Context(), 4096)
	require.NoError(t, err)
	assert.Len(t, tasks, 3)
	_, err = plan.Collect(t.Context(), 512)
	assert.True(t, fault.Is(err, fault.TooLarge), err)
}
