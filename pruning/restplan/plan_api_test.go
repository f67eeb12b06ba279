package restplan_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/pruning/advisor"
	"github.com/restcatalog/restcatalog/reader"
	"github.com/restcatalog/restcatalog/server/servertest"
)

const (
	tablePath       = "/v1/namespaces/db/tables/planned"
	tableAPIPath    = "/api" + tablePath
	residualsHeader = "X-Restcatalog-Residuals"
	javaClient      = "Apache Iceberg 1.12.0 (commit 1)"
)

type planPage struct {
	Status    string
	PlanID    string   `json:"plan-id"`
	PlanTasks []string `json:"plan-tasks"`
	Tasks     []struct {
		File     map[string]json.RawMessage `json:"data-file"`
		Residual json.RawMessage            `json:"residual-filter"`
	} `json:"file-scan-tasks"`
}

// insertFiles writes one file for each CSV text, and creates the table if necessary.
func insertFiles(s *servertest.Server, options string, texts ...string) {
	for _, text := range texts {
		s.Do("POST", tableAPIPath+"/rows?format=csv&create=true&"+options, text).RequireOK()
		s.Do("POST", tableAPIPath+"/flush", nil).RequireOK()
	}
}

func planScan(s *servertest.Server, body any, headers ...string) (page planPage) {
	s.T.Helper()
	s.Do("POST", tablePath+"/plan", body, headers...).RequireOK().Decode(&page)
	return page
}

func getSnapshotID(s *servertest.Server) (id int64) {
	var explanation reader.Explanation
	s.Do("GET", tableAPIPath+"/explain", nil).RequireOK().Decode(&explanation)
	return *explanation.SnapshotID
}

func TestPlanPagesStayOnTheirSnapshotAcrossServers(t *testing.T) {
	t.Parallel()
	longList := strings.Repeat("1000000,", 200)
	for name, body := range map[string]string{
		"request in the id":       `{"filter":{"type":"gt","term":"id","value":1}}`,
		"request in the database": `{"filter":{"type":"in","term":"id","values":[` + longList + `2,3,4,5,6,7]}}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := servertest.New(t)
			insertFiles(s, "partition=id", "id\n1\n2\n3\n", "id\n4\n5\n6\n")
			s.Do("PATCH", tableAPIPath+"/properties", `{"restcatalog.plan.page-files":"2"}`).RequireOK()
			first := planScan(s, body)
			require.Equal(t, "completed", first.Status)
			insertFiles(s, "", "id\n7\n")
			s = s.Restart()

			var reloaded planPage
			s.Do("GET", tablePath+"/plan/"+first.PlanID, nil).RequireOK().Decode(&reloaded)
			assert.Equal(t, first.Tasks, reloaded.Tasks)
			var partitions []string
			for page := first; ; {
				assert.LessOrEqual(t, len(page.Tasks), 2)
				for _, task := range page.Tasks {
					partitions = append(partitions, string(task.File["partition"]))
				}
				if len(page.PlanTasks) == 0 {
					break
				}
				next := map[string]string{"plan-task": page.PlanTasks[0]}
				page = planPage{}
				s.Do("POST", tablePath+"/tasks", next).RequireOK().Decode(&page)
			}
			assert.ElementsMatch(t, []string{"[2]", "[3]", "[4]", "[5]", "[6]"}, partitions)

			s.Do("DELETE", tablePath+"/plan/"+first.PlanID, nil).RequireStatus(204)
			assert.JSONEq(t, `{"status":"cancelled"}`,
				s.Do("GET", tablePath+"/plan/"+first.PlanID, nil).RequireOK().String())
			s.Do("POST", tablePath+"/tasks", map[string]string{"plan-task": first.PlanTasks[0]}).
				RequireError(404, "NoSuchPlanTaskException")
		})
	}
}

func TestPlanIDIsBoundToTableAndSnapshot(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	insertFiles(s, "", "id\n1\n")
	id := planScan(s, nil).PlanID
	s.Do("POST", "/api/v1/namespaces/db/tables/other/rows?format=csv&create=true", "id\n1\n").RequireOK()
	s.Do("GET", "/v1/namespaces/db/tables/other/plan/"+id, nil).RequireError(404, "NoSuchPlanIdException")
	for _, method := range []string{"GET", "DELETE"} {
		s.Do(method, tablePath+"/plan/nonsense", nil).RequireError(404, "NoSuchPlanIdException")
	}
	for _, task := range []string{"nonsense", id, id + ".9.0", id + ".0.-1", id + ".0.0x"} {
		s.Do("POST", tablePath+"/tasks", map[string]string{"plan-task": task}).
			RequireError(404, "NoSuchPlanTaskException")
	}

	reader := s.EnableAuth().CreateClient("reader", servertest.NewGrant(auth.Read, "other", "db"))
	reader.Do("POST", tablePath+"/plan", "{}").RequireError(403)
	reader.Do("POST", tablePath+"/tasks", map[string]string{"plan-task": id + ".0.0"}).RequireError(403)
	for _, path := range []string{tablePath + "/plan/" + id, tableAPIPath + "/files", tableAPIPath + "/explain"} {
		reader.Do("GET", path, nil).RequireError(403)
	}
}

func TestPlanOfExpiredSnapshotIsNotFound(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	insertFiles(s, "", "id\n1\n")
	id, old := planScan(s, nil).PlanID, getSnapshotID(s)
	insertFiles(s, "", "id\n2\n")
	s.Do("POST", tablePath,
		fmt.Sprintf(`{"requirements":[],"updates":[{"action":"remove-snapshots","snapshot-ids":[%d]}]}`,
			old)).RequireOK()
	s.Do("GET", tablePath+"/plan/"+id, nil).RequireError(404, "plan the scan again")
}

func TestPlanFlushesAndSupportsTimeTravel(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	insertFiles(s, "", "a,b\n1,2\n")
	first := getSnapshotID(s)
	s.Do("POST", tableAPIPath+"/rows?format=csv", "a,b\n3,4\n").RequireOK()
	assert.Len(t, planScan(s, "{}").Tasks, 2)
	assert.Len(t, planScan(s, map[string]any{"start-snapshot-id": first, "end-snapshot-id": getSnapshotID(s)}).Tasks, 1)

	s.Do("POST", tablePath, `{"requirements":[],"updates":[{"action":"add-schema","schema":{"type":"struct","fields":[
		{"id":1,"name":"b","type":"long","required":false},{"id":2,"name":"a","type":"long","required":false}]}},
		{"action":"set-current-schema","schema-id":-1}]}`).RequireOK()
	countTasks := func(value int, snapshotSchema bool, headers ...string) int {
		return len(planScan(s,
			fmt.Sprintf(`{"snapshot-id":%d,"use-snapshot-schema":%t,"case-sensitive":false,
				"filter":{"type":"eq","term":"A","value":%d}}`,
				first, snapshotSchema, value), headers...).Tasks)
	}
	python := []string{"X-Client-Version", "PyIceberg 0.12.0"}
	assert.Equal(t, []int{1, 0, 0, 1}, []int{
		countTasks(1, true, python...), countTasks(2, true, python...), countTasks(1, false), countTasks(2, false),
	})
	assert.Equal(t, 1, countTasks(2, true), "an unidentified client may be Spark")
	assert.Equal(t, 1, countTasks(2, true, "X-Client-Version", javaClient), "Spark may mean the current names")
}

func TestPlanEncodesTasksForEachClient(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	insertFiles(s, "partition=day(ts),x,s", "id,ts,x,s\n258,1969-12-31T23:59:59.999999Z,1.0,\n")
	const where = `{"type":"lt","term":"ts","value":0}`
	body := `{"filter":` + where + `,"select":["id","_pos"],"stats-fields":["id"]}`
	const residual = `{"type":"lt","term":"ts","value":"1970-01-01T00:00:00+00:00"}`

	java := planScan(s, body, "X-Client-Version", javaClient).Tasks[0]
	assert.Equal(t, `["1969-12-31",1.0,null]`, string(java.File["partition"]))
	assert.JSONEq(t, `{"keys":[1],"values":["0201000000000000"]}`, string(java.File["lower-bounds"]))
	assert.Equal(t, "true", string(java.Residual))
	assert.JSONEq(t, residual,
		string(planScan(s, body, "X-Client-Version", javaClient, residualsHeader, "true").Tasks[0].Residual))

	python := planScan(s, `{"filter":`+where+`}`, "X-Client-Version", "PyIceberg 0.12.0").Tasks[0]
	assert.NotContains(t, python.File, "partition")
	assert.NotContains(t, python.File, "lower-bounds")
	assert.JSONEq(t, residual, string(python.Residual))

	var values []int
	for value := range 1000 {
		values = append(values, value)
	}
	long := planScan(s, map[string]any{
		"filter": map[string]any{"type": "in", "term": "id", "values": values},
	}, residualsHeader, "true").Tasks[0]
	assert.JSONEq(t, `{"type":"eq","term":"id","value":258}`, string(long.Residual))
}

func TestInvalidPlanRequestsAreRejected(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	insertFiles(s, "", "id\n1\n")
	for body, expected := range map[string]string{
		`{"snapshot-id":5}`:                         "no snapshot 5",
		`{"start-snapshot-id":5}`:                   "needs both",
		`{"snapshot-id":5,"end-snapshot-id":6}`:     "either",
		`{"filter":{"type":"is-null","term":"ID"}}`: `did you mean "id"`,
		`{"select":["gone"]}`:                       "select: unknown column",
		`{"stats-fields":["gone"]}`:                 "stats-fields: unknown column",
		`{"filter":`:                                "malformed",
		fmt.Sprintf(`{"start-snapshot-id":5,"end-snapshot-id":%d}`, getSnapshotID(s)): "not an ancestor",
	} {
		s.Do("POST", tablePath+"/plan", body).RequireError(400, expected)
	}
	s.Do("POST", "/v1/namespaces/db/tables/gone/plan", "{}").RequireError(404, "NoSuchTableException")
}

func TestEmptyTablePlansListsAndExplains(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	s.Do("POST", "/v1/namespaces", `{"namespace":["db"]}`).RequireOK()
	s.Do("POST", "/v1/namespaces/db/tables",
		`{"name":"planned","schema":{"type":"struct","fields":[{"id":1,"name":"id","type":"long","required":false}]}}`).
		RequireOK()
	id := planScan(s, "{}").PlanID
	s.Do("POST", tableAPIPath+"/rows?format=csv", "id\n1\n").RequireOK()
	assert.JSONEq(t, `{"snapshot-id":null,"files":[]}`, s.Do("GET", tableAPIPath+"/files", nil).RequireOK().String())
	var explanation reader.Explanation
	s.Do("GET", tableAPIPath+"/explain?where=id%3D1", nil).RequireOK().Decode(&explanation)
	assert.Equal(t, []int64{0, 1}, []int64{explanation.Files.Total, explanation.InlinedRows})

	s.Do("POST", tableAPIPath+"/flush", nil).RequireOK()
	assert.JSONEq(t, `{"status":"completed","file-scan-tasks":[]}`,
		s.Do("GET", tablePath+"/plan/"+id, nil).RequireOK().String())
}

type listedBounds map[string]struct{ Lower, Upper any }

type listedFiles struct {
	Files []struct {
		Path      string
		Bytes     int64
		Partition map[string]any
		Bounds    listedBounds
		Problem   string
		RowGroups []struct {
			Rows   int64
			Bounds listedBounds
		} `json:"row-groups"`
	}
}

func TestExplainAndFilesShowEachLevel(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	insertFiles(s, "partition=zone&sort=id", "zone,id\nfar,1\n")
	s.Do("PATCH", tableAPIPath+"/properties", `{"write.parquet.row-group-limit":"100"}`).RequireOK()
	var rows strings.Builder
	for id := range 300 {
		fmt.Fprintf(&rows, "near,%d\n", id)
	}
	insertFiles(s, "", "zone,id\nother,1\n"+rows.String(), "zone,id\nnear,1000\n")
	where := "where=" + url.QueryEscape("zone = 'near' AND id = 150")

	var all, kept listedFiles
	s.Do("GET", tableAPIPath+"/files", nil).RequireOK().Decode(&all)
	s.Do("GET", tableAPIPath+"/files?row-groups=true&columns=ID&"+where, nil).RequireOK().Decode(&kept)
	require.Len(t, kept.Files, 1)
	file := kept.Files[0]
	assert.Equal(t, map[string]any{"zone": "near"}, file.Partition)
	assert.Equal(t, listedBounds{"id": {json.Number("0"), json.Number("299")}}, file.Bounds)
	require.Len(t, file.RowGroups, 3)
	assert.Equal(t, listedBounds{"id": {json.Number("100"), json.Number("199")}}, file.RowGroups[1].Bounds)

	var explanation reader.Explanation
	s.Do("GET", tableAPIPath+"/explain?paths=true&"+where, nil).RequireOK().Decode(&explanation)
	assert.Equal(t, []string{file.Path}, explanation.KeptPaths)
	assert.Equal(t, "{3 2 1 map[manifest-summary:1]}", fmt.Sprint(explanation.Manifests))
	assert.Equal(t, "{4 1 3 map[column-metrics:1 manifest-summary:1 partition:1]}", fmt.Sprint(explanation.Files))
	assert.Equal(t, "{3 1 2 map[row-group-statistics:2]}", fmt.Sprint(explanation.RowGroups.Pruned))
	var bytes int64
	for _, f := range all.Files {
		assert.Len(t, f.Bounds, 2)
		bytes += f.Bytes
	}
	assert.Equal(t, []int64{bytes, file.Bytes}, []int64{explanation.Bytes.Total, explanation.Bytes.Kept})

	s.Do("GET", tableAPIPath+"/explain?where=idd%3D1", nil).RequireError(400, `did you mean "id"`)
	s.Do("GET", tableAPIPath+"/files?columns=idd", nil).RequireError(400, `did you mean "id"`)

	require.NoError(t, os.Remove(strings.TrimPrefix(file.Path, "file://")))
	s = s.Restart()
	s.Do("GET", tableAPIPath+"/explain?"+where, nil).RequireOK().Decode(&explanation)
	assert.Equal(t, 1, explanation.RowGroups.FilesUnreadable)
	s.Do("GET", tableAPIPath+"/files?row-groups=true&"+where, nil).RequireOK().Decode(&kept)
	assert.NotEmpty(t, kept.Files[0].Problem)
}

func TestAdviceIsBasedOnPlansAndScanReports(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	insertFiles(s, "", "a,b,c\n1,1,1\n900009,900009,900009\n", "a,b,c\n2,2,2\n900008,900008,900008\n")
	getSuggestions := func() (kinds []string) {
		var health struct{ Advice advisor.Summary }
		response := s.Do("GET", tableAPIPath, nil).RequireOK()
		response.Decode(&health)
		assert.NotContains(t, response.String(), "424242")
		for _, suggestion := range health.Advice.Suggestions {
			kinds = append(kinds, suggestion.Kind+" "+suggestion.Column+" "+suggestion.Value)
		}
		return kinds
	}
	planScan(s, `{"filter":{"type":"eq","term":"a","value":424242}}`)
	for range 3 {
		s.Do("GET", tableAPIPath+"/explain?where=c%3D5", nil).RequireOK()
	}
	assert.Empty(t, getSuggestions(), "one scan is below the threshold, and explain does not count")
	for range 2 {
		s.Do("GET", tableAPIPath+"/rows?where=a%3D424242", nil).RequireOK()
	}
	assert.Equal(t, []string{"sort-order a a"}, getSuggestions())

	s = s.Restart()
	s.Do("PUT", tableAPIPath+"/sort-order", `{"order":"a"}`).RequireOK()
	for range 3 {
		for _, where := range []string{
			`{"type":"eq","term":"b","value":"(6-digit-int)"}`, `{"type":"gt","term":"c","value":"(1-digit-int)"}`,
		} {
			s.Do("POST", tablePath+"/metrics",
				fmt.Sprintf(`{"report-type":"scan-report","table-name":"t","snapshot-id":%d,"schema-id":0,
				"filter":%s,"projected-field-ids":[1],"projected-field-names":["a"],
				"metrics":{"total-file-size-in-bytes":{"unit":"bytes","value":99999999999},
				"total-planning-duration":{"count":1,"time-unit":"nanoseconds","total-duration":5},
				"result-data-files":{"unit":"count","value":2}}}`,
					getSnapshotID(s), where)).RequireStatus(204)
		}
	}
	assert.Equal(t, []string{"compact a ", "key-index b b", "sort-order c zorder(a, c)"}, getSuggestions())
}

func TestLargePlanRequestsReserveMemoryOrAreRejected(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	insertFiles(s, "", "id\n1\n", "id\n2\n")
	buildRequest := func(values int) string {
		return `{"filter":{"type":"in","term":"id","values":[` + strings.Repeat("7,", values) + `2]}}`
	}
	s.Do("POST", tablePath+"/plan", buildRequest(500_000)).RequireError(400, "500000 values")
	s.Do("POST", tablePath+"/plan", `{"select":[`+strings.Repeat(`"id",`, 100_000)+`"id"]}`).
		RequireError(400, "100000 columns")

	// Only the larger filter waits for memory.
	otherWork := s.Memory.Charge(memory.Bulk, s.Memory.WorkBytes())
	assert.Len(t, planScan(s, buildRequest(1000)).Tasks, 1)
	response := make(chan *servertest.Response, 1)
	go func() { response <- s.Do("POST", tablePath+"/plan", buildRequest(20_000)) }()
	servertest.WaitUntil(t, func() bool { return s.Memory.LongestWait(memory.Bulk) > 0 })
	otherWork.Release()
	var page planPage
	(<-response).RequireOK().Decode(&page)
	assert.Len(t, page.Tasks, 1)
	assert.Zero(t, s.Memory.Reserved())
}

// A plan ID is not signed, so a caller can put anything in it.
func FuzzPlanID(f *testing.F) {
	s := servertest.New(f)
	insertFiles(s, "partition=id", "id\n1\n2\n")
	planToken, err := base64.RawURLEncoding.DecodeString(planScan(s,
		`{"filter":{"type":"gt","term":"id","value":0}}`).PlanID)
	require.NoError(f, err)
	head := strings.TrimSuffix(string(planToken), "}")
	for _, override := range []string{
		`"c":0`, `"c":9`, `"s":null`, `"s":1`, `"r":null`, `"e":-1`,
		`"r":{"start-snapshot-id":1,"use-snapshot-schema":true}`,
	} {
		f.Add(override, 0, 1)
		f.Add(override, 1<<40, -1)
	}
	f.Fuzz(func(t *testing.T, override string, manifest, entry int) {
		id := base64.RawURLEncoding.EncodeToString([]byte(head + "," + override + "}"))
		response := s.WithT(t).Do("POST", tablePath+"/tasks", map[string]string{
			"plan-task": fmt.Sprintf("%s.%d.%d", id, manifest, entry),
		})
		require.NoError(t, response.Err)
		require.Less(t, response.Status, 500, response)
	})
}
