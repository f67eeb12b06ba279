package joinplan_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/joinplan"
	"github.com/restcatalog/restcatalog/runtimefilter"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func buildJoinSide(table *servertest.Table, where string) map[string]any {
	return map[string]any{"table": table.ID, "key": "k", "where": where}
}

// requestJoinPlan requests a plan that probes the table's column k. build is JSON text, or a value to encode as JSON.
func requestJoinPlan(table *servertest.Table, build any, where string) *servertest.Response {
	if text, ok := build.(string); ok {
		build = json.RawMessage(text)
	}
	return table.Server.Do("POST", "/api/v1/join-plans", map[string]any{
		"join": "inner", "build": build, "probe": buildJoinSide(table, where),
	})
}

type planFixture struct {
	joinplan.Plan
	table *servertest.Table
}

func createJoinPlan(table *servertest.Table, build any, where string) (plan planFixture) {
	table.T.Helper()
	requestJoinPlan(table, build, where).RequireOK().Decode(&plan.Plan)
	plan.table = table.Server.Table(plan.Table.Name)
	return plan
}

func (plan planFixture) get(rest string) *servertest.Response {
	return plan.table.Server.Do("GET", "/api/v1/join-plans/"+plan.ID+rest, nil)
}

func (plan planFixture) readFilteredRows(query string) []string {
	return strings.Fields(plan.get("/rows?" + query).RequireOK().String())
}

func TestJoinPlanPrunesFilesAndRows(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	build := s.CreateTableWithColumns("build", "k int", "selected boolean")
	probe := s.CreateTableWithColumns("probe", "k long", "v string")
	for file := range 4 {
		probe.InsertJSON(fmt.Sprintf(`{"k": %d, "v": "a"}`, 10*file), fmt.Sprintf(`{"k": %d, "v": "b"}`, 10*file+5))
	}
	build.InsertJSON(`{"k": 5, "selected": true}`, `{"k": 10, "selected": false}`, `{"k": 5, "selected": true}`,
		`{"selected": true}`)
	for _, table := range []*servertest.Table{build, probe} { // Inlined rows count regardless of max-staleness.
		table.SetProperty("restcatalog.inline.max-rows", "9")
		table.SetProperty("restcatalog.inline.max-staleness", "1h")
	}
	build.InsertJSON(`{"k": 77, "selected": true}`)
	probe.InsertJSON(`{"k": 77, "v": "c"}`)

	plan := createJoinPlan(probe, buildJoinSide(build, "selected = true"), "k <> 77 OR v = 'c'")
	assert.True(t, plan.Applied && plan.BuildSnapshotID != nil && plan.ProbeSnapshotID != nil)
	assert.Equal(t, []int64{2, 5, 2}, []int64{int64(plan.BuildKeys), plan.FilesBefore, plan.FilesAfter})
	probe.InsertJSON(`{"k": 5, "v": "later"}`)

	plan.table.Server = s.Restart()
	assert.ElementsMatch(t, []string{`{"v":"b"}`, `{"v":"c"}`}, plan.readFilteredRows("select=v"))
	assert.ElementsMatch(t, []string{`{"k":0}`, `{"k":5}`, `{"k":77}`}, plan.table.ReadLines("select=k"))
	assert.Equal(t, 2, plan.table.CountPlannedFiles("true"))
	var reloaded joinplan.Plan
	plan.get("").RequireOK().Decode(&reloaded)
	assert.Equal(t, plan.Plan, reloaded)
	plan.get("/rows?select=w").RequireError(400, `"w"`)

	blob := plan.get("/filter").RequireOK().Body
	for key, expected := range map[int64]bool{5: true, 77: true, 10: false} {
		passes, err := runtimefilter.Decode(blob).MayContain(iceberg.Int64Literal(key))
		require.NoError(t, err)
		assert.Equal(t, expected, passes)
	}
	stream, err := ipc.NewReader(bytes.NewReader(plan.get("/filter?format=arrow").RequireOK().Body))
	require.NoError(t, err)
	require.True(t, stream.Next())
	assert.Equal(t, blob, stream.RecordBatch().Column(0).(*array.Binary).Value(0))

	path := plan.table.Server.Table("probe").Glob("joins/*.filter")[0]
	stored, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.NotContains(t, string(stored), string(blob[:14]),
		"read access to the probe's files must not reveal the build side's keys")
	require.NoError(t, os.WriteFile(path, stored[1:], 0o600))
	assert.Len(t, plan.readFilteredRows(""), 3, "a corrupt filter passes every row")
	assert.Contains(t, plan.get("/rows").Header.Get("Restcatalog-Filter-Passes-All"), "damaged")
}

func TestDeletesApplyOnBothSidesOfAJoin(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"2", "3"} {
		s := servertest.New(t)
		build := s.CreateTable("build", "", "format-version", version)
		probe := s.CreateTable("probe", "", "format-version", version)
		build.Insert(1, 2, 3, 4, 50, 60)
		build.DeleteByEquality(50)
		build.DeleteByPosition(60)
		for _, ids := range [][]int64{{1, 2, 3}, {4}, {50}, {60}} {
			probe.Insert(ids...)
		}
		probe.DeleteByPosition(1, 50)
		probe.DeleteByEquality(2, 4)
		probe.Insert(2) // Only its higher sequence number exempts this row from the delete.

		var plan planFixture
		s.Do("POST", "/api/v1/join-plans", map[string]any{
			"build": map[string]any{"table": build.ID, "key": "id"},
			"probe": map[string]any{"table": probe.ID, "key": "id"},
		}).RequireOK().Decode(&plan.Plan)
		plan.table = s.Table(plan.Table.Name)
		assert.Equal(t, []int64{4, 5, 3}, []int64{int64(plan.BuildKeys), plan.FilesBefore, plan.FilesAfter})
		assert.ElementsMatch(t, []string{`{"id":2}`, `{"id":3}`}, plan.table.ReadLines("select=id"))
		assert.ElementsMatch(t, []string{`{"id":2}`, `{"id":3}`}, plan.readFilteredRows("select=id"))
	}
}

func TestInvalidJoinRequestsAreRejected(t *testing.T) {
	t.Parallel()
	probe := servertest.New(t).CreateTableWithColumns("probe", "k long")
	for _, kind := range []string{"left", "full outer", "anti", "inner null-safe"} {
		probe.Server.Do("POST", "/api/v1/join-plans", map[string]any{
			"join": kind, "build": buildJoinSide(probe, ""), "probe": buildJoinSide(probe, ""),
		}).RequireError(400, "only inner joins")
	}
	for build, expected := range map[string]string{
		`{}`: "one of", `{"keys": [1], "filters": []}`: "one of", `{"keys": [1], "where": "k = 1"}`: "one of",
		`{"keys": [1, "x"]}`: "build key 2", `{"keys": [[1]]}`: "build key 1", `{"filters": ["*"]}`: "base64",
		`{"keys": [1], "null-safe": true}`:                              "null-safe",
		`{"table": {"namespace": ["db"], "name": "probe"}}`:             `"key"`,
		`{"table": {"namespace": ["db"], "name": "probe"}, "key": "j"}`: "build side: unknown column",
		`{"table": {"namespace": [], "name": "probe"}, "key": "k"}`:     "namespace",
	} {
		requestJoinPlan(probe, build, "").RequireError(400, expected)
	}
	requestJoinPlan(probe, `{"keys": 1}`, "").RequireError(400, "array")
	requestJoinPlan(probe, `{"filters": [`+strings.Repeat(`"",`, 10_000)+`""]}`, "").RequireError(400, "10000 filters")
	requestJoinPlan(probe, `{"keys": []}`, "k =").RequireError(400, "probe side")
	requestJoinPlan(probe, buildJoinSide(probe.Server.Table("none"), ""), "").RequireError(404)
	probe.Server.Do("POST", "/api/v1/join-plans", map[string]any{
		"build": buildJoinSide(probe, ""), "probe": buildJoinSide(probe, ""), "expires-in": "25h",
	}).RequireError(400, "24h")
	probe.Server.Do("GET", "/api/v1/join-plans/0/rows", nil).RequireError(404)
	assert.Empty(t, probe.Glob("joins/*"))

	empty := createJoinPlan(probe, buildJoinSide(probe, ""), "")
	assert.Empty(t, empty.readFilteredRows(""), "a table with no snapshot also has a plan")
	requestJoinPlan(empty.table, `{"keys": []}`, "").RequireError(400, "temporary")
}

func TestNullKeysNeverJoin(t *testing.T) {
	t.Parallel()
	probe := servertest.New(t).CreateTableWithColumns("probe", "k int")
	probe.InsertKeys("null", "null")
	probe.InsertKeys(1)
	for _, keys := range []string{`[null]`, `[]`, `[1.5, 4294967297, 1e99]`} {
		plan := createJoinPlan(probe, `{"keys": `+keys+`}`, "")
		assert.True(t, plan.Applied)
		assert.Zero(t, plan.FilesAfter, keys)
		assert.Empty(t, plan.readFilteredRows(""))
		assert.Empty(t, plan.table.ReadLines(""))
	}
	assert.Equal(t, []string{`{"k":1}`}, createJoinPlan(probe, `{"keys": [null, 1.0]}`, "").table.ReadLines(""))
}

func TestEveryNaNAndBothZerosJoin(t *testing.T) {
	t.Parallel()
	partial := runtimefilter.New(iceberg.PrimitiveTypes.Float64, 2)
	require.NoError(t, partial.AddValue(iceberg.Float64Literal(0)))
	require.NoError(t, partial.AddValue(iceberg.Float64Literal(math.Float64frombits(0xFFF8_0000_0000_BEEF))))
	for _, indexed := range []string{"", "k"} {
		probe := servertest.New(t).CreateTableWithColumns("probe", "k double")
		probe.SetProperty("restcatalog.index.columns", indexed)
		probe.InsertKeys(1.0, `"NaN"`)
		probe.InsertKeys("-0.0")
		probe.InsertKeys(-2)
		for _, build := range []any{`{"keys": [0.0, "NaN"]}`, map[string]any{"filters": [][]byte{partial.Encode()}}} {
			plan := createJoinPlan(probe, build, "")
			assert.EqualValues(t, 2, plan.FilesAfter)
			assert.ElementsMatch(t, []string{`{"k":"NaN"}`, `{"k":-0.0}`}, plan.readFilteredRows(""))
		}
		assert.Equal(t, []string{`{"k":-0.0}`}, createJoinPlan(probe, `{"keys": [0]}`, "").table.ReadLines(""))
	}
}

func TestJoinWithNoBenefitGetsUnfilteredPlan(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	small := s.CreateTableWithColumns("small", "k int")
	large := s.CreateTableWithColumns("large", "k long")
	text := s.CreateTableWithColumns("text", "k string")
	small.InsertKeys(-1)
	small.InsertKeys(3)
	text.InsertKeys(`"3"`)
	for range 3 {
		large.InsertKeys(servertest.KeyRange(0, 24_000, 1)...)
	}
	validFilter := runtimefilter.New(iceberg.PrimitiveTypes.Int32, 1).Encode()
	partlyCorrupt := map[string]any{"filters": [][]byte{validFilter, validFilter[1:]}}
	for reason, plan := range map[string]planFixture{
		"24000 or more keys, and the probe at most 2 rows": createJoinPlan(small, buildJoinSide(large, ""), ""),
		"match about 100%":             createJoinPlan(large, buildJoinSide(large, ""), ""),
		"how string compares with int": createJoinPlan(small, buildJoinSide(text, ""), ""),
		"filter 2: cannot read":        createJoinPlan(small, partlyCorrupt, ""),
	} {
		assert.False(t, plan.Applied)
		assert.Contains(t, plan.Reason, reason)
		assert.Equal(t, plan.FilesBefore, plan.FilesAfter)
		assert.ErrorContains(t, runtimefilter.Decode(plan.get("/filter").RequireOK().Body).Err(), reason)
		assert.Len(t, plan.readFilteredRows(""), int(plan.RowsBefore))
	}
	assert.True(t, createJoinPlan(large, buildJoinSide(large, "k < 12000"), "").Applied,
		"the filter prunes no file, but half of the rows")
	assert.EqualValues(t, 1, createJoinPlan(small, buildJoinSide(large, "k < 10000"), "").FilesAfter,
		"a small build side is always applied")
}

func TestJoinTableIsReadOnlyHiddenAndPinsFilesUntilExpiry(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	probe := s.CreateTableWithColumns("probe", "k int")
	probe.InsertKeys(1)
	probe.InsertKeys(2)
	plan, deleted := createJoinPlan(probe, `{"keys": [1]}`, ""), createJoinPlan(probe, `{"keys": [2]}`, "")
	restPath := "/v1/namespaces/db/tables/" + plan.Table.Name

	assert.Contains(t, s.Do("GET", restPath, nil).RequireOK().String(), `"gc.enabled":"false"`)
	s.Do("HEAD", restPath, nil).RequireStatus(204)
	assert.NotContains(t, s.Do("GET", "/v1/namespaces/db/tables", nil).RequireOK().String(), plan.ID)
	for _, change := range []*servertest.Response{
		s.Do("DELETE", restPath+"?purgeRequested=true", nil),
		plan.table.PostUpdates(map[string]any{"action": "remove-snapshot-ref", "ref-name": "main"}),
		plan.table.PatchProperty("gc.enabled", "true"),
		s.Do("POST", plan.table.Path+"/rows?format=csv", "k\n1\n"),
		s.Do("POST", plan.table.Path+"/rows?format=csv", "k\n"+strings.Repeat("1\n", 2000)),
		s.Do("PUT", plan.table.Path+"/sort-order", `{"order": "k"}`),
		s.Do("POST", plan.table.Path+"/compact", nil),
		s.Do("POST", plan.table.Path+"/cleanup?older-than=0s&force=true", nil),
		s.Do("POST", "/v1/tables/rename", map[string]any{"source": plan.Table, "destination": s.Table("mine").ID}),
	} {
		change.RequireError(400, "read-only")
	}

	runMaintenance := func() []string {
		for _, call := range []string{"/compact", "/expire?older-than=0s", "/cleanup?older-than=0s&force=true"} {
			s.Do("POST", probe.Path+call, nil).RequireOK()
		}
		return probe.Glob("data/*.parquet")
	}
	assert.Len(t, runMaintenance(), 3)
	assert.Equal(t, []string{`{"k":1}`}, plan.table.ReadLines(""))

	s.Do("DELETE", "/api/v1/join-plans/"+deleted.ID, nil).RequireStatus(204)
	deleted.get("").RequireError(404)
	_, err := s.DB.Exec(t.Context(), `UPDATE join_plans SET expires_ms = $1`, time.Now().UnixMilli())
	require.NoError(t, err)
	s.Do("GET", restPath, nil).RequireError(404, "expired")
	plan.get("/filter").RequireError(404, "expired")
	require.NoError(t, s.Joins.DeleteExpired(t.Context()))
	assert.Empty(t, probe.Glob("joins/*"))
	assert.Len(t, runMaintenance(), 1)
}

func TestJoinPlanRequiresReadGrantOnBothTables(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	build, probe := s.CreateTableWithColumns("build", "k int"), s.CreateTableWithColumns("probe", "k int")
	probe.InsertKeys(1)
	admin := s.EnableAuth()
	onBuild, onProbe := servertest.NewGrant(auth.Read, "build", "db"), servertest.NewGrant(auth.Read, "probe", "db")
	plan := createJoinPlan(admin.CreateClient("both", onBuild, onProbe).Table("probe"), buildJoinSide(build, ""), "")
	restPath := "/v1/namespaces/db/tables/" + plan.Table.Name

	onlyProbe, onlyBuild := admin.CreateClient("p", onProbe), admin.CreateClient("b", onBuild)
	onlyProbe.Do("GET", restPath, nil).RequireOK()
	onlyBuild.Do("GET", restPath, nil).RequireError(403)
	for _, caller := range []*servertest.Server{onlyProbe, onlyBuild} {
		requestJoinPlan(caller.Table("probe"), buildJoinSide(build, ""), "").RequireError(403)
		for _, rest := range []string{"", "/filter", "/rows"} {
			caller.Do("GET", "/api/v1/join-plans/"+plan.ID+rest, nil).RequireError(403)
		}
	}

	admin.Do("POST", "/v1/tables/rename", map[string]any{
		"source": probe.ID, "destination": admin.Table("secret").ID,
	}).RequireStatus(204)
	admin.CreateTableWithColumns("probe", "k int")
	admin.Do("GET", restPath, nil).RequireError(404)
}

func TestFilterAccessIsNotInheritedWhenBuildTableNameIsReused(t *testing.T) {
	t.Parallel()
	for _, removal := range []string{"by a rename", "by a drop"} {
		admin := servertest.New(t).EnableAuth()
		build, probe := admin.CreateTableWithColumns("build", "k int"), admin.CreateTableWithColumns("probe", "k int")
		build.InsertKeys(1)
		plans := []planFixture{
			createJoinPlan(probe, buildJoinSide(build, ""), ""),
			createJoinPlan(probe, buildJoinSide(createJoinPlan(build, `{"keys": [1]}`, "").table, ""), ""),
		}
		onName := []auth.Grant{
			servertest.NewGrant(auth.Read, "build", "db"), servertest.NewGrant(auth.Read, "probe", "db"),
		}
		before := admin.CreateClient("before", onName...)
		if removal == "by a rename" {
			admin.Do("POST", "/v1/tables/rename", map[string]any{
				"source": build.ID, "destination": admin.Table("secret").ID,
			}).RequireStatus(204)
		} else {
			admin.Do("DELETE", "/v1/namespaces/db/tables/build", nil).RequireStatus(204)
			before = admin.CreateClient("namespace-user", servertest.NewGrant(auth.Read, "", "db"))
		}
		admin.CreateTableWithColumns("build", "k int")
		successor := admin.CreateClient("successor", onName...)
		for _, plan := range plans {
			before.Do("GET", "/api/v1/join-plans/"+plan.ID+"/filter", nil).RequireOK()
			successor.Do("GET", "/api/v1/join-plans/"+plan.ID+"/filter", nil).RequireError(403)
		}
	}
}

func TestLongKeyListIsReadCompletelyOrDeclinedEarly(t *testing.T) {
	t.Parallel()
	probe := servertest.New(t).CreateTableWithColumns("probe", "k long")
	probe.InsertKeys(8192)
	plan := createJoinPlan(probe, map[string]any{"keys": append(servertest.KeyRange(0, 8193, 1), 0.5)}, "")
	assert.Equal(t, []int64{8193, 1}, []int64{int64(plan.BuildKeys), plan.FilesAfter})
	plan = createJoinPlan(probe, map[string]any{"keys": servertest.KeyRange(0, 200_000, 1)}, "")
	assert.False(t, plan.Applied)
	assert.Less(t, plan.BuildKeys, 200_000)
}

func TestJoinPlanNeverChangesJoinResult(t *testing.T) {
	t.Parallel()
	// Each pair of types shares the values of one list, which are distinct in both.
	numbers := strings.Fields("-2000000000 -7 -1 0 1 2 3 50 51 1000 2000000000")
	days := strings.Fields(`"1969-12-30" "1969-12-31" "1970-01-01" "1970-02-01" "2026-01-01" "2026-01-02"`)
	decimals := strings.Fields("-1.5 -0.5 0 0.1 1 1.5 99999.9")
	longPrefix := strings.Repeat("z", 70)
	texts := []string{`""`, `"a"`, `"a\u0000"`, `"é"`, `"` + longPrefix + `1"`, `"` + longPrefix + `2"`}
	uuids := []string{
		`"10000000-0000-0000-0000-000000000000"`,
		`"80000000-0000-0000-0000-000000000000"`,
		`"f0000000-0000-0000-0000-000000000000"`,
	}
	pairs := []struct {
		build, probe string
		values       []string
		transforms   []string
	}{
		{"int", "long", numbers, []string{"bucket[3]", "truncate[10]"}},
		{"decimal(12,2)", "int", numbers, []string{"bucket[3]", "truncate[10]"}},
		{"decimal(9,1)", "decimal(30,4)", decimals, []string{"bucket[3]", "truncate[7]"}},
		{"float", "double", strings.Fields(`"-Infinity" -1.5 0 0.25 3 "NaN"`), nil},
		{"date", "timestamp", days, []string{"hour", "month", "bucket[2]"}},
		{"timestamp", "date", days, []string{"day", "year"}},
		{"string", "string", texts, []string{"truncate[1]", "bucket[3]"}},
		{"uuid", "uuid", uuids, []string{"bucket[2]"}},
	}
	rounds := 2 * len(pairs)
	if os.Getenv("RESTCATALOG_SOAK") != "" {
		rounds *= 30
	}
	s, dropped := servertest.New(t), int64(0)
	for seed := range rounds {
		random, pair := rand.New(rand.NewPCG(uint64(seed), 0)), pairs[seed%len(pairs)]
		values := append(slices.Clone(pair.values), "null")
		build := s.CreateTableWithColumns(fmt.Sprint("build", seed), "k "+pair.build, "n int")
		probe := s.CreateTableWithColumns(fmt.Sprint("probe", seed), "k "+pair.probe, "n int")
		var probeKeys []int
		for file := range 4 {
			if file == random.IntN(3) {
				probe.SetProperty("restcatalog.index.columns", "k")
			}
			if transforms := append(pair.transforms, "identity"); file == 2 {
				field := map[string]any{
					"source-id": 1, "name": "p", "transform": transforms[random.IntN(len(transforms))],
				}
				probe.PostUpdates(map[string]any{
					"action": "add-spec", "spec": map[string]any{"fields": []any{field}},
				}, map[string]any{"action": "set-default-spec", "spec-id": -1}).RequireOK()
			}
			var rows []string
			for range 1 + random.IntN(3) {
				key := random.IntN(len(values))
				rows = append(rows, fmt.Sprintf(`{"k": %s, "n": %d}`, values[key], len(probeKeys)))
				probeKeys = append(probeKeys, key)
			}
			probe.InsertJSON(rows...)
		}
		var rows []string
		for key, value := range values {
			rows = append(rows, fmt.Sprintf(`{"k": %s, "n": %d}`, value, key))
		}
		build.InsertJSON(rows...)

		for range 2 {
			a, b := random.IntN(len(values)), random.IntN(len(values))
			var matches []string
			for row, key := range probeKeys {
				if (key == a || key == b) && values[key] != "null" && row > 0 {
					matches = append(matches, fmt.Sprintf(`{"n":%d}`, row))
				}
			}
			exact := createJoinPlan(probe, buildJoinSide(build, fmt.Sprintf("n IN (%d, %d)", a, b)), "n > 0")
			listed := createJoinPlan(probe, fmt.Sprintf(`{"keys": [%s, %s]}`, values[a], values[b]), "n > 0")
			merged := createJoinPlan(probe, map[string]any{
				"filters": [][]byte{exact.get("/filter").RequireOK().Body, listed.get("/filter").RequireOK().Body},
			}, "n > 0")
			for _, plan := range []planFixture{exact, listed, merged} {
				require.True(t, plan.Applied, plan.Reason)
				require.Subset(t, plan.table.ReadLines("select=n"), matches, "seed %d", seed)
				require.ElementsMatch(t, matches, plan.readFilteredRows("select=n"), "seed %d", seed)
				dropped += plan.FilesBefore - plan.FilesAfter
			}
		}
	}
	assert.Greater(t, dropped, int64(6*rounds))
}
