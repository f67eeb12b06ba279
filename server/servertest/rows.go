package servertest

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/scan"
)

// Range returns the IDs from start up to but excluding end. step may be negative.
func Range(start, end, step int64) (ids []int64) {
	for id := start; id != end && (id < end) == (step > 0); id += step {
		ids = append(ids, id)
	}
	return ids
}

// FormatCSV returns a CSV body with the single column id.
func FormatCSV(ids ...int) string {
	return "id\n" + strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", "\n") + "\n"
}

// KeyRange is like Range with a positive step, for InsertKeys and for JSON bodies.
func KeyRange(start, end, step int) (keys []any) {
	for key := start; key < end; key += step {
		keys = append(keys, key)
	}
	return keys
}

// PickRandom returns a random element of choices.
func PickRandom[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }

// Insert inserts one row for each ID, with an incompressible value in column v.
func (table *Table) Insert(ids ...int64) {
	table.T.Helper()
	csv := []byte("id,v\n")
	for _, id := range ids {
		csv = fmt.Appendf(csv, "%d,%x\n", id, uint64(id)*0x9E3779B97F4A7C15)
	}
	table.Server.Do("POST", table.Path+"/rows", csv, "Content-Type", "text/csv").RequireOK()
}

// InsertOverlapping inserts the IDs below rowCount as fileCount files whose ranges all overlap.
func (table *Table) InsertOverlapping(fileCount, rowCount int64) {
	for i := range fileCount {
		table.Insert(Range(i, rowCount, fileCount)...)
	}
}

// InsertJSON inserts JSON objects in one request.
func (table *Table) InsertJSON(rows ...string) {
	table.T.Helper()
	table.Server.Do("POST", table.Path+"/rows?format=ndjson", strings.Join(rows, "\n")).RequireOK()
}

// InsertKeys inserts one row for each JSON value of column k, in one request.
func (table *Table) InsertKeys(keys ...any) {
	table.T.Helper()
	rows := make([]string, len(keys))
	for i, key := range keys {
		rows[i] = fmt.Sprintf(`{"k":%v}`, key)
	}
	table.InsertJSON(rows...)
}

// CreateWideRowsTable creates a table of rowCount rows, each of about 1 KiB as text.
func (s *Server) CreateWideRowsTable(name string, rowCount int, properties ...string) *Table {
	table := s.CreateTable(name, "id", properties...)
	body := []byte("id,v\n")
	for id := range rowCount {
		body = fmt.Appendf(body, "%d,%s\n", id, strings.Repeat("x", 1000))
	}
	s.Do("POST", table.Path+"/rows?format=csv", body).RequireOK()
	return table
}

// Read requests rows. query holds pairs of parameter name and value.
func (table *Table) Read(query ...string) *Response {
	table.T.Helper()
	values := url.Values{}
	for i := 0; i < len(query); i += 2 {
		values.Set(query[i], query[i+1])
	}
	return table.Get("rows?" + values.Encode())
}

// ReadLines returns the rows that query selects as lines of JSON, in response order. Values must contain no spaces.
func (table *Table) ReadLines(query string) []string {
	table.T.Helper()
	return strings.Fields(table.Get("rows?" + query).RequireOK().String())
}

// ReadSortedLines returns the rows that query selects as sorted lines of JSON.
func (table *Table) ReadSortedLines(query string) []string {
	table.T.Helper()
	return slices.Sorted(strings.Lines(table.Get("rows?" + query).RequireOK().String()))
}

// ReadIDs returns the sorted IDs of the rows that query selects.
func (table *Table) ReadIDs(query string) []int64 {
	table.T.Helper()
	var rows []struct{ ID int64 }
	table.Get("rows?format=json&select=id&" + query).RequireOK().Decode(&rows)
	ids := []int64{}
	for _, row := range rows {
		ids = append(ids, row.ID)
	}
	slices.Sort(ids)
	return ids
}

// ReadIDList returns the IDs that query selects in response order, separated by spaces. query is as in Read.
func (table *Table) ReadIDList(query ...string) string {
	table.T.Helper()
	csv := table.Read(append(query, "select", "id", "format", "csv")...).RequireOK().String()
	return strings.Join(strings.Fields(csv)[1:], " ")
}

// PlanTasks returns the scan tasks of the current snapshot of loaded.
func (table *Table) PlanTasks(loaded *metadata.Table) []pruning.Task {
	plan, err := table.Server.Planner.Plan(table.T.Context(), loaded, pruning.Request{SkipMetrics: true})
	require.NoError(table.T, err)
	tasks, err := plan.Collect(table.T.Context(), 1<<30)
	require.NoError(table.T, err)
	return tasks
}

// CountPlannedFiles returns the number of files in a REST scan plan for a JSON filter expression.
func (table *Table) CountPlannedFiles(filter string) int {
	table.T.Helper()
	var plan struct {
		Tasks []any `json:"file-scan-tasks"`
	}
	table.Server.Do("POST", table.RESTPath+"/plan", `{"filter": `+filter+`}`).RequireOK().Decode(&plan)
	return len(plan.Tasks)
}

// ScanTask returns the given long columns of a task's live rows, in file order. Null is returned as -1.
func (table *Table) ScanTask(
	loaded *metadata.Table, task pruning.Task, fields ...iceberg.NestedField,
) (rows [][]int64) {
	reader, err := table.Server.Scanner.Open(scan.Request{
		FS: loaded.FS, Metadata: loaded.Metadata, Schema: iceberg.NewSchema(0, fields...),
	})
	require.NoError(table.T, err)
	for b, err := range reader.ReadTask(table.T.Context(), task) {
		require.NoError(table.T, err)
		for i := range int(b.NumRows()) {
			row := slices.Repeat([]int64{-1}, len(fields))
			for c := range fields {
				if value := batch.Literal(b.Column(c), iceberg.PrimitiveTypes.Int64, i); value != nil {
					row[c] = int64(value.(iceberg.Int64Literal))
				}
			}
			rows = append(rows, row)
		}
	}
	return rows
}

// ReadLineage maps each ID to its row ID and its last updated sequence number.
func (table *Table) ReadLineage() map[int64][2]int64 {
	loaded, lineage := table.Load(), map[int64][2]int64{}
	for _, task := range table.PlanTasks(loaded) {
		rows := table.ScanTask(loaded, task, IDField, iceberg.RowID(), iceberg.LastUpdatedSequenceNumber())
		for _, row := range rows {
			lineage[row[0]] = [2]int64{row[1], row[2]}
		}
	}
	return lineage
}

// RequireResponsive runs every kind of small request on a new table named "other".
func (s *Server) RequireResponsive() {
	t := s.T
	t.Helper()
	other := s.CreateTable("other", "id", tablemeta.PropInlineMaxRows, "1000")
	other.Insert(1)
	s.Do("GET", other.RESTPath, nil).RequireOK()
	require.Zero(t, other.Load().Inlined.Rows, "the load flushed")
	other.Insert(Range(2, 20_000, 1)...)
	other.Insert(20_000)
	other.SetProperty("owner", "a")
	require.Equal(t, "7", other.ReadIDList("where", "id = 7"))
	require.Equal(t, "19999 20000", other.ReadIDList("where", "id >= 19999", "ordered", "true"))
	s.Do("GET", other.Path+"/rows?format=parquet&limit=5", nil).RequireOK()
	s.Do("GET", "/readyz", nil).RequireOK()
}
