package sortorder_test

import (
	"encoding/json"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/sortorder"
)

func TestBuilder(t *testing.T) {
	order, err := sortorder.NewBuilder(edgeCaseSchema).WithOrderID(7).Asc("id").Desc("ts").Build()
	require.NoError(t, err)
	assert.Equal(t, 7, order.ID())
	assert.Same(t, edgeCaseSchema, order.Schema())
	assert.True(t, order.IsSorted())
	assert.Equal(t, []sortorder.Field{
		{SourceID: 1, Transform: iceberg.IdentityTransform{}, Direction: sortorder.Ascending,
			NullOrder: sortorder.NullsFirst},
		{SourceID: 2, Transform: iceberg.IdentityTransform{}, Direction: sortorder.Descending,
			NullOrder: sortorder.NullsLast},
	}, order.Fields())
	assert.True(t, order.SameOrder(mustParse(t, "id, ts desc", edgeCaseSchema)), "ids do not count")

	_, err = sortorder.NewBuilder(edgeCaseSchema).Asc("ID").Build()
	assert.ErrorContains(t, err, `no column "ID"`)
	_, err = sortorder.NewBuilder(edgeCaseSchema).Asc("ID").CaseSensitive(false).Build()
	assert.NoError(t, err)
	_, err = sortorder.NewBuilder(edgeCaseSchema).SortBy(sortorder.Column("id"), "up", sortorder.NullsLast).Build()
	assert.ErrorContains(t, err, "asc or desc")
}

func TestIDZeroIsReservedForUnsortedOrder(t *testing.T) {
	empty, err := sortorder.NewBuilder(edgeCaseSchema).Build()
	require.NoError(t, err)
	for _, order := range []*sortorder.Order{empty, sortorder.Unsorted()} {
		encoded, err := json.Marshal(order.Unbound())
		require.NoError(t, err)
		assert.JSONEq(t, `{"order-id": 0, "fields": []}`, string(encoded))
		assert.True(t, order.IsUnsorted())
	}
	_, err = sortorder.NewBuilder(edgeCaseSchema).WithOrderID(0).Asc("id").Build()
	assert.ErrorContains(t, err, "reserved")
	_, err = sortorder.NewBuilder(edgeCaseSchema).WithOrderID(1).Build()
	assert.ErrorContains(t, err, "reserved")
}

func TestUnknownTransformUnmarshalsButDoesNotBind(t *testing.T) {
	var order sortorder.Unbound
	require.NoError(t, json.Unmarshal([]byte(`{"order-id": 1, "fields": [{"source-id": 1, "transform": "hilbert", "direction": "asc", "null-order": "nulls-last"}]}`), &order))
	assert.ErrorContains(t, order.CheckCompatibility(edgeCaseSchema), "hilbert is unknown")
	assert.Equal(t, "hilbert(id) NULLS LAST", order.BindUnchecked(edgeCaseSchema).String())
}

func newSchema(name string, typ iceberg.Type) *iceberg.Schema {
	return iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: name, Type: typ})
}

func TestOrderBindsByFieldID(t *testing.T) {
	order := mustParse(t, "lower(a), a desc", newSchema("a", types.String))
	renamed, err := order.Unbound().Bind(newSchema("b", types.String))
	require.NoError(t, err)
	assert.Equal(t, "lower(b), b DESC", renamed.String())
	assert.Equal(t, order.Fingerprint(), renamed.Fingerprint())

	dropped := iceberg.NewSchema(0, iceberg.NestedField{ID: 2, Name: "a", Type: types.String})
	assert.ErrorContains(t, order.Unbound().CheckCompatibility(dropped), "field id 1")
	assert.Equal(t, "lower(<dropped field 1>), <dropped field 1> DESC", order.Unbound().BindUnchecked(dropped).String())
}

func TestExpressionOrderProperties(t *testing.T) {
	first, second := mustParse(t, "id, lower(s), ts", edgeCaseSchema), mustParse(t, "zorder(id, ts)", edgeCaseSchema)
	assert.Equal(t, mustParse(t, "id", edgeCaseSchema).Unbound(), first.Standard())
	assert.Equal(t, sortorder.UnsortedID, second.Standard().ID)
	assert.Empty(t, mustParse(t, "id", edgeCaseSchema).Properties())

	var properties map[string]string
	set := func(order *sortorder.Order, standardID int) *sortorder.Order {
		history, err := sortorder.History(properties)
		require.NoError(t, err)
		properties = order.Record(history, standardID)
		effective, err := sortorder.Effective(edgeCaseSchema,
			sortorder.Unbound{ID: standardID, Fields: order.Standard().Fields}, properties)
		require.NoError(t, err)
		assert.True(t, effective.SameOrder(order))
		assert.Equal(t, standardID, effective.Standard().ID)
		return effective
	}
	assert.Equal(t, sortorder.FirstExpressionID, set(first, 5).ID())
	assert.Equal(t, sortorder.FirstExpressionID+1, set(second, 0).ID())
	assert.Equal(t, sortorder.FirstExpressionID, set(first, 5).ID())

	for _, engines := range []sortorder.Unbound{
		{}, {ID: 6, Fields: first.Standard().Fields}, {ID: 5, Fields: mustParse(t, "ts", edgeCaseSchema).Fields()},
	} {
		effective, err := sortorder.Effective(edgeCaseSchema, engines, properties)
		require.NoError(t, err)
		assert.Equal(t, engines, effective.Unbound(), "the property is void under another standard order")
	}
}

func FuzzProperties(f *testing.F) {
	good := mustParse(f, "zorder(id, ts), s->>'a'", edgeCaseSchema).Properties()
	current := good[sortorder.CurrentProperty]
	f.Add(good[sortorder.HistoryProperty], current)
	f.Add("null", current)
	f.Add(`[{"order-id":1000001,"fields":[null]}]`, "{")
	for _, expression := range []string{
		`{"function":"zorder","source-ids":[1,3],"scale":{"cuts":[["AQ==","AQ=="],["","AQ==","AQ=="]]}}`,
		`{"function":"zorder","source-ids":[1,2],"scale":{"cuts":[]}}`,
		`{"function":"lower","source-ids":[]}`,
	} {
		f.Add(`[{"order-id":1000001,"fields":[{"direction":"asc","null-order":"nulls-last","expression":`+expression+
			`}]}]`, current)
	}
	rows := randomRows(1, edgeCaseSchema, 20)
	f.Fuzz(func(t *testing.T, history, current string) {
		order, err := sortorder.Effective(edgeCaseSchema, sortorder.Unbound{},
			map[string]string{sortorder.HistoryProperty: history, sortorder.CurrentProperty: current})
		if err == nil {
			_, err = order.Keys(rows)
			require.NoError(t, err, "an order that binds can be evaluated")
		}
	})
}
