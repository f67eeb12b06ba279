package metadata_test

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/server/servertest"
	"github.com/restcatalog/restcatalog/sortorder"
)

type sortOrderResponse struct {
	ID   int    `json:"order-id"`
	Text string `json:"order"`
}

type sortOrdersResponse struct {
	Table     ident.Table
	DefaultID int `json:"default-order-id"`
	Orders    []sortOrderResponse
}

func putSortOrder(table *servertest.Table, text string) (order sortOrderResponse) {
	table.T.Helper()
	table.Server.Do("PUT", table.Path+"/sort-order", map[string]string{"order": text}).RequireOK().Decode(&order)
	return order
}

func getSortOrders(table *servertest.Table) (history sortOrdersResponse) {
	table.T.Helper()
	table.Get("sort-orders").RequireOK().Decode(&history)
	return history
}

func TestSortOrdersAreSetReplacedResetAndListed(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTableWithColumns("t", "user_id long", "ts timestamp")
	table.InsertJSON(`{"user_id": 2}`, `{"user_id": 1}`)
	files := table.Get("files").RequireOK().String()

	assert.JSONEq(t, `{"order-id": 1, "order": "user_id, day(ts) DESC NULLS FIRST", "fields": [
		{"index": 0, "expression": "user_id", "direction": "asc", "null-order": "nulls-first"},
		{"index": 1, "expression": "day(ts)", "direction": "desc", "null-order": "nulls-first"}]}`,
		table.Server.Do("PUT", table.Path+"/sort-order", `{"order": "user_id, day(ts) DESC NULLS FIRST"}`).
			RequireOK().String())
	assert.Equal(t, 2, putSortOrder(table, "ts").ID)
	assert.Equal(t, sortorder.FirstExpressionID, putSortOrder(table, "ts, extract(hour from ts)").ID)
	assert.Equal(t, 2, putSortOrder(table, "ts").ID, "setting only the prefix removes the expressions")
	assert.Equal(t, 1, putSortOrder(table, "USER_ID asc, days(ts) desc nulls first").ID)
	assert.Equal(t, sortorder.FirstExpressionID, putSortOrder(table, "ts, date_part('hour', ts)").ID)
	assert.Contains(t, table.Get("sort-order").RequireOK().String(), "extract(hour from ts)")
	assert.JSONEq(t, `{"order-id": 0, "order": "", "fields": []}`,
		table.Server.Do("DELETE", table.Path+"/sort-order", nil).RequireOK().String())

	history := getSortOrders(table)
	var ids []int
	for _, order := range history.Orders {
		ids = append(ids, order.ID)
	}
	assert.Equal(t, []int{0, 1, 2, sortorder.FirstExpressionID}, ids)
	assert.Zero(t, history.DefaultID)
	assert.Equal(t, files, table.Get("files").RequireOK().String(), "nothing is rewritten")

	compare := func(a, b string) *servertest.Response {
		return table.Server.Do("GET", table.Path+"/sort-orders/compare?"+url.Values{"a": {a}, "b": {b}}.Encode(), nil)
	}
	assert.JSONEq(t, `{"satisfies": true, "same-order": false}`, compare("1000001", "month(ts)").RequireOK().String())
	assert.JSONEq(t, `{"satisfies": true, "same-order": true}`, compare("ts", "2").RequireOK().String())
	assert.JSONEq(t, `{"satisfies": false, "same-order": false}`, compare("0", "1").RequireOK().String())
	compare("9", "1").RequireError(404, "id 9")
	compare("1", "tz").RequireError(400, `"tz"`)
	table.Get("sort-orders/compare?a=1").RequireError(400, "two orders")
	for body, expected := range map[string]string{
		`{}`: "DELETE", `{"sort": "ts"}`: `"sort"`, `{"order": "day(user_id)"}`: "does not apply",
		`{"order": 1}`: "order",
	} {
		table.Server.Do("PUT", table.Path+"/sort-order", body).RequireError(400, expected)
	}
	table.Server.Do("PUT", "/api/v1/namespaces/db/tables/none/sort-order", `{"order": "a"}`).RequireError(404)
}

func TestSortOrderListingIsFilteredByGrants(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	putSortOrder(s.CreateTableWithColumns("a", "x int"), "x desc")
	s.CreateTableWithColumns("b", "x int")
	s.Do("POST", "/api/v1/namespaces/other/tables/c/rows?create=true&format=csv&sort=x", "x\n1\n").RequireOK()
	listSortOrders := func(s *servertest.Server, query string) (names []string) {
		var all struct{ Tables []sortOrdersResponse }
		s.Do("GET", "/api/v1/sort-orders"+query, nil).RequireOK().Decode(&all)
		for _, table := range all.Tables {
			names = append(names, fmt.Sprint(table.Table, table.DefaultID))
		}
		return names
	}
	assert.ElementsMatch(t, []string{"db.a 1", "db.b 0", "other.c 1"}, listSortOrders(s, ""))
	assert.Equal(t, []string{"other.c 1"}, listSortOrders(s, "?namespace=other"))
	s.Do("GET", "/api/v1/sort-orders?namespace=none", nil).RequireError(404)
	assert.Equal(t, []string{"db.b 0"},
		listSortOrders(s.EnableAuth().CreateClient("reader", servertest.NewGrant(auth.Read, "b", "db")), ""))
}

func TestSortOrderFollowsRenameAndPreventsColumnDrop(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"%s", "a, lower(%s)", "zorder(a, %s)"} {
		table := servertest.New(t).CreateTableWithColumns("t", "a int", "b string")
		id := putSortOrder(table, fmt.Sprintf(key, "b")).ID
		table.InsertJSON(`{"a": 2, "b": "x"}`)

		table.AlterColumns("a int", "c string").RequireOK()
		assert.Equal(t, id, getSortOrders(table).DefaultID)
		assert.Contains(t, table.Get("sort-order").RequireOK().String(), fmt.Sprintf(`"order":"`+key+`"`, "c"))
		table.AlterColumns("a int").RequireError(400, "sort order")

		putSortOrder(table, "a")
		table.AlterColumns("a int").RequireOK()
		table.Server = table.Server.Restart()
		table.InsertJSON(`{"a": 3}`, `{"a": 1}`)
		assert.Contains(t, fmt.Sprint(getSortOrders(table)), "<dropped field 2>")
		assert.Equal(t, 1, table.CountPlannedFiles(`{"type": "eq", "term": "a", "value": 3}`))
		table.Post("compact").RequireOK()
		assert.Equal(t, 1, table.CountPlannedFiles("true"))
		assert.Equal(t, []string{`{"a":1}`, `{"a":2}`, `{"a":3}`}, table.ReadLines(""))
	}
}

func TestEngineSortOrderPermanentlyReplacesExpressions(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTableWithColumns("t", "a int", "b string")
	putSortOrder(table, "a, lower(b)")
	setEngineOrder := func(id int) *servertest.Response {
		return table.PostUpdates(map[string]any{"action": "set-default-sort-order", "sort-order-id": id})
	}
	setEngineOrder(0).RequireOK()
	assert.Equal(t, 0, getSortOrders(table).DefaultID)
	setEngineOrder(1).RequireOK()
	assert.Equal(t, 1, getSortOrders(table).DefaultID, "returning to the prefix does not restore the expressions")
	setEngineOrder(sortorder.FirstExpressionID).RequireError(400)
	table.PatchProperty(sortorder.CurrentProperty, "zorder(a, b)").RequireError(400, sortorder.CurrentProperty)
}

func TestExpressionsOrderTheRowsOfAFile(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTableWithColumns("t", "id int", "payload string")
	putSortOrder(table, "(payload->'user'->>'age')::int DESC NULLS FIRST, lower(payload)")
	table.InsertJSON(`{"id": 4, "payload": "{\"user\": {\"age\": 9}}"}`, `{"id": 2, "payload": "B"}`)
	table.InsertJSON(`{"id": 3, "payload": "{\"user\": {\"age\": \"10\"}}"}`, `{"id": 1, "payload": "a"}`)
	expected := []string{`{"id":1}`, `{"id":2}`, `{"id":3}`, `{"id":4}`}
	assert.Equal(t, expected, table.ReadLines("select=id&ordered=true"))
	table.Post("compact").RequireOK()
	assert.Equal(t, expected, table.ReadLines("select=id"))
}

func TestZOrderIsScaledWheneverItIsSet(t *testing.T) {
	t.Parallel()
	const count = 20_000
	rows := make([]string, count)
	for i := range rows {
		rows[i] = fmt.Sprintf(`{"small": %d, "large": %d}`, i*7919%100, int64(i)*1_000_000_007)
	}
	for name, load := range map[string]func(*servertest.Table){
		"before the rows": func(table *servertest.Table) {
			putSortOrder(table, "zorder(small, large)")
			table.InsertJSON(rows...)
		},
		"after the rows": func(table *servertest.Table) {
			table.InsertJSON(rows...)
			putSortOrder(table, "zorder(small, large)")
		},
		"on a few rows": func(table *servertest.Table) {
			table.InsertJSON(rows[:3]...)
			putSortOrder(table, "zorder(small, large)")
			table.InsertJSON(rows[3:]...)
		},
	} {
		table := servertest.New(t).CreateTableWithColumns("t", "small int", "large long")
		load(table)
		table.Post("compact").RequireOK()
		assert.Equal(t, sortorder.FirstExpressionID, getSortOrders(table).DefaultID)
		ordered := table.ReadLines("ordered=true")
		require.Len(t, ordered, count)
		// The start of the curve is the corner where both columns are low.
		for _, row := range ordered[:count/8] {
			var small, large int64
			_, err := fmt.Sscanf(row, `{"small":%d,"large":%d}`, &small, &large)
			require.NoError(t, err)
			require.True(t, small < 60 && large/1_000_000_007 < count*6/10, "%s: %s", name, row)
		}
	}
}
