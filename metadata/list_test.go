package metadata_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/metadatatest"
)

// explainQuery returns a statement's plan after repeated execution, and whether it is replanned for every call.
func (f fixture) explainQuery(sql string, args []any, literals string) (plan string, replanned bool) {
	ctx := f.t.Context()
	require.NoError(f.t, f.DB.Tx(ctx, func(tx db.Querier) error {
		if !f.DB.IsPostgres() {
			return db.Each(ctx, tx, func(row db.Row) error {
				var line string
				err := row.Scan(new(int), new(int), new(int), &line)
				plan += line + "\n"
				return err
			}, "EXPLAIN QUERY PLAN "+sql, args...)
		}
		require.NoError(f.t,
			getError(tx.Exec(ctx, "PREPARE page AS "+sql+strings.Repeat("; EXECUTE page("+literals+")", 8))))
		lines, err := db.Column[string](ctx, tx, "EXPLAIN EXECUTE page("+literals+")")
		require.NoError(f.t, err)
		plan = strings.Join(lines, "\n")
		require.NoError(f.t,
			tx.QueryRow(ctx, "SELECT generic_plans = 0 FROM pg_prepared_statements WHERE name = 'page'").Scan(
				&replanned))
		return getError(tx.Exec(ctx, "DEALLOCATE page"))
	}))
	return plan, replanned
}

func TestListUsesIndexScanAndCachedPlan(t *testing.T) {
	f := newFixture(t)
	tables := 500
	if f.DB.IsPostgres() {
		tables = 10_000 // its plans depend on the size
	}
	require.NoError(t, getError(f.DB.Exec(t.Context(),
		`INSERT INTO relations (uuid, kind, namespace, name, metadata_location, schema_id, registered, created_ms)
		WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < $1)
		SELECT 'u' || n, 'table', 'db', 't' || n, $2, 0, 0, 0 FROM numbers`, tables, strings.Repeat("path", 40))))
	var sql string
	f.DB.SetHook(func(_ context.Context, call db.Call) error { sql = call.SQL; return nil })
	names, _, err := f.Catalog.List(t.Context(), metadata.KindTable, metadatatest.Namespace, metadata.Page{Size: 100})
	f.DB.SetHook(nil)
	require.NoError(t, err)
	require.Len(t, names, 100)

	for _, statistics := range []string{"missing", "gathered"} {
		plan, replanned := f.explainQuery(sql, []any{"db", "", "table", 101}, "'db', '', 'table', 101")
		assert.Regexp(t, `Index Scan using relations_namespace_name|USING INDEX .* \(namespace=\? AND name>\?\)`,
			plan, statistics)
		assert.NotRegexp(t, "Sort|TEMP B-TREE", plan, statistics)
		assert.False(t, replanned, statistics)
		require.NoError(t, getError(f.DB.Exec(t.Context(), "ANALYZE relations")))
	}
}
