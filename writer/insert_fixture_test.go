package writer_test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server"
	"github.com/restcatalog/restcatalog/server/servertest"
	"github.com/restcatalog/restcatalog/writer"
)

// insertFixture sends requests to the table in.t, which the first insert creates.
type insertFixture struct{ *servertest.Server }

const fixturePath = "/namespaces/in/tables/t"

func newInsertFixture(t *testing.T, configure ...func(*server.Options)) insertFixture {
	return insertFixture{servertest.New(t, configure...)}
}

func (fixture insertFixture) postRows(query, csv string, headers ...string) *servertest.Response {
	return fixture.Do("POST", "/api/v1"+fixturePath+"/rows?"+query, csv,
		append([]string{"Content-Type", "text/csv"}, headers...)...)
}

func (fixture insertFixture) insert(query, csv string, headers ...string) (result writer.Result) {
	fixture.T.Helper()
	fixture.postRows(query, csv, headers...).RequireOK().Decode(&result)
	return result
}

func (fixture insertFixture) flush() *servertest.Response {
	return fixture.Do("POST", "/api/v1"+fixturePath+"/flush", nil)
}

func (fixture insertFixture) loadTable() *metadata.Table {
	loaded, err := fixture.Tables.LoadTable(fixture.T.Context(),
		ident.Table{Namespace: ident.Namespace{"in"}, Name: "t"})
	require.NoError(fixture.T, err)
	return loaded
}

func (fixture insertFixture) setProperty(key, value string) {
	fixture.Do("PATCH", "/api/v1"+fixturePath+"/properties", map[string]string{key: value}).RequireOK()
}

func (fixture insertFixture) commit(updates ...tablemeta.Update) error {
	_, err := fixture.Tables.Update(fixture.T.Context(), fixture.loadTable(),
		func(*metadata.Table) ([]tablemeta.Update, error) { return updates, nil })
	return err
}

// readRows returns the table's rows as lines of JSON.
func (fixture insertFixture) readRows() []string {
	return strings.FieldsFunc(fixture.Do("GET", "/api/v1"+fixturePath+"/rows", nil).RequireOK().String(),
		func(r rune) bool { return r == '\n' })
}

// getCommittedRowCount returns the row count that a standard Iceberg client sees.
func (fixture insertFixture) getCommittedRowCount() string {
	fixture.Do("GET", "/v1"+fixturePath, nil).RequireOK()
	if snapshot := fixture.loadTable().CurrentSnapshot(); snapshot != nil {
		return snapshot.Summary["total-records"]
	}
	return "0"
}

func (fixture insertFixture) listWarehouseFiles() (paths []string) {
	require.NoError(fixture.T, filepath.WalkDir(filepath.Join(fixture.Options.DataDir, "warehouse"),
		func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				paths = append(paths, path)
			}
			return err
		}))
	return paths
}

// buildCSV returns count rows of the column k, in descending order and ending at from.
func buildCSV(from, count int) string {
	var csv strings.Builder
	csv.WriteString("k\n")
	for k := from + count - 1; k >= from; k-- {
		fmt.Fprintln(&csv, k)
	}
	return csv.String()
}

func buildExpectedRows(count int) []string {
	rows := make([]string, count)
	for k := range rows {
		rows[k] = fmt.Sprintf(`{"k":%d}`, k)
	}
	return rows
}

func toSet(rows []string) map[string]bool {
	set := make(map[string]bool, len(rows))
	for _, row := range rows {
		set[row] = true
	}
	return set
}
