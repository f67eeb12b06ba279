package sortorder_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/sortorder"
)

var events = iceberg.NewSchema(0,
	iceberg.NestedField{ID: 1, Name: "user_id", Type: iceberg.PrimitiveTypes.Int64},
	iceberg.NestedField{ID: 2, Name: "ts", Type: iceberg.PrimitiveTypes.TimestampTz},
	iceberg.NestedField{ID: 3, Name: "payload", Type: iceberg.PrimitiveTypes.String},
)

func ExampleBuilder() {
	order, err := sortorder.NewBuilder(events).
		Asc("user_id").
		SortBy(sortorder.Transformed(iceberg.DayTransform{}, "ts"), sortorder.Descending, sortorder.NullsFirst).
		Build()
	if err != nil {
		panic(err)
	}
	encoded, _ := json.Marshal(order.Unbound())
	fmt.Println(order)
	fmt.Println(string(encoded))
	// Output:
	// user_id, day(ts) DESC NULLS FIRST
	// {"order-id":1,"fields":[{"transform":"identity","source-id":1,"direction":"asc","null-order":"nulls-first"},{"transform":"day","source-id":2,"direction":"desc","null-order":"nulls-first"}]}
}

func ExampleOrder_Satisfies() {
	have, _ := sortorder.Parse("ts, user_id", events)
	for _, text := range []string{"ts", "day(ts)", "day(ts), user_id"} {
		expected, _ := sortorder.Parse(text, events)
		fmt.Println(expected, have.Satisfies(expected))
	}
	// Output:
	// ts true
	// day(ts) true
	// day(ts), user_id false
}

func ExampleEffective() {
	order, _ := sortorder.Parse("user_id, extract(hour from ts), ts", events)
	// This is what a table stores. Other engines see only the standard order.
	standard, properties := order.Standard(), order.Properties()
	fmt.Println(standard.BindUnchecked(events))

	effective, _ := sortorder.Effective(events, standard, properties)
	fmt.Println(effective)
	// Output:
	// user_id
	// user_id, extract(hour from ts), ts
}

func ExampleOrder_Keys() {
	schema := arrow.NewSchema([]arrow.Field{{
		Name: "payload", Type: arrow.BinaryTypes.String, Nullable: true,
		Metadata: arrow.NewMetadata([]string{"PARQUET:field_id"}, []string{"3"}),
	}}, nil)
	rows, _, _ := array.RecordFromJSON(memory.DefaultAllocator, schema,
		strings.NewReader(`[{"payload": "{\"n\": 9}"}, {"payload": "{}"}, {"payload": "{\"n\": 10}"}]`))

	order, _ := sortorder.Parse("(payload->>'n')::bigint DESC", events)
	keys, _ := order.Keys(rows)
	positions := []int{0, 1, 2}
	slices.SortFunc(positions, func(a, b int) int { return bytes.Compare(keys.Value(a), keys.Value(b)) })
	fmt.Println(positions)
	// Output: [2 0 1]
}
