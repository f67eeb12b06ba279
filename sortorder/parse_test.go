package sortorder_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/sortorder"
)

var types = iceberg.PrimitiveTypes

var edgeCaseSchema = iceberg.NewSchema(0,
	iceberg.NestedField{ID: 1, Name: "id", Type: types.Int64},
	iceberg.NestedField{ID: 2, Name: "ts", Type: types.Timestamp},
	iceberg.NestedField{ID: 3, Name: "s", Type: types.String},
	iceberg.NestedField{ID: 4, Name: `first, "name"`, Type: types.String},
	iceberg.NestedField{ID: 5, Name: "desc", Type: types.Float64},
	iceberg.NestedField{ID: 6, Name: "at", Type: types.Time},
	iceberg.NestedField{
		ID:   7,
		Name: "place",
		Type: &iceberg.StructType{FieldList: []iceberg.NestedField{{ID: 12, Name: "größe", Type: types.Int32}}},
	},
	iceberg.NestedField{ID: 8, Name: "tags", Type: &iceberg.ListType{ElementID: 13, Element: types.String}},
	iceberg.NestedField{ID: 9, Name: "Ab", Type: types.Date},
	iceberg.NestedField{ID: 10, Name: "aB", Type: types.Date},
	iceberg.NestedField{ID: 11, Name: "ts_day", Type: types.Date},
)

var canonicalTexts = map[string]string{
	"  ":                                     "",
	"ID asc nulls first, TS Desc Nulls Last": "id, ts DESC",
	"id NULLS LAST, identity(s) desc nulls first": "id NULLS LAST, s DESC NULLS FIRST",
	"desc desc":                                              "desc DESC",
	"`first, \"name\"`, place.GRÖßE":                         `"first, ""name""", place.größe`,
	`"place"."größe", aB, Ab`:                                "place.größe, aB, Ab",
	"bucket(id, 16), bucket[4](s), TRUNCATE(2, s)":           "bucket(16, id), bucket(4, s), truncate(2, s)",
	"years(ts), months(ts), date(ts), hours(ts), void(id)":   "year(ts), month(ts), day(ts), hour(ts), void(id)",
	"EXTRACT(HOUR FROM at), date_part('dayofweek', ts) desc": "extract(hour from at), extract(dow from ts) DESC",
	"lower(s), zorder(id, ts, desc)":                         "lower(s), zorder(id, ts, desc)",
	"s->>'user', s->'a'->0->>'it''s, b'":                     "s->>'user', s->'a'->0->>'it''s, b'",
	"s->>'$.a[1].b', (s->'a')->>'b'":                         "s->'a'->1->>'b', s->'a'->>'b'",
	"cast(s->>'n' as INT), s->>'n'::double, (s->>'n')::text": "(s->>'n')::long, (s->>'n')::double, s->>'n'",
}

func mustParse(t testing.TB, text string, schema *iceberg.Schema) *sortorder.Order {
	t.Helper()
	order, err := sortorder.Parse(text, schema)
	require.NoError(t, err, text)
	return order
}

func TestParseCanonicalText(t *testing.T) {
	for text, expected := range canonicalTexts {
		assert.Equal(t, expected, mustParse(t, text, edgeCaseSchema).String())
	}
}

func TestParseErrors(t *testing.T) {
	for text, expected := range map[string]string{
		"idd":                     `"idd"`,
		"ab":                      "use the exact name",
		"id,":                     "cannot read",
		"id ts":                   "character 4",
		"é, day(ts":               "character 10: expected ), found the end",
		"id nulls":                "expected FIRST or LAST",
		"s->>-1":                  "character 5: expected a string or an array index",
		"first name":              "double quotes",
		"'id":                     "cannot read",
		"place":                   "is a struct",
		"tags.element":            "in a list or map",
		"day(id)":                 "does not apply to type long",
		"hour(at)":                "extract(hour from at)",
		"bucket(0, id)":           "a number from 1",
		"bucket(4294967297, id)":  "a number from 1",
		"truncate(s)":             "truncate(16, column)",
		"upper(s)":                `"upper" is unknown`,
		"lower(id)":               "must be a string",
		"lower(lower(s))":         "lower(column)",
		"extract(era from ts)":    "not a date part",
		"extract(day from at)":    "time has no day",
		"extract(hour from Ab)":   "date has no hour",
		"id->>'a'":                "must be a string",
		"day(ts)->>'a'":           "string column of JSON",
		"id::text":                "only a JSON attribute",
		"(s->>'a')::blob":         `cast to "blob"`,
		"zorder(id)":              "from 2 to 8",
		"zorder(id, id)":          "different columns",
		strings.Repeat("(", 5000): "limit of 4096 bytes",
	} {
		_, err := sortorder.Parse(text, edgeCaseSchema)
		assert.True(t, fault.Is(err, fault.Invalid), "%.40s: %v", text, err)
		assert.ErrorContains(t, err, expected)
	}
}

func FuzzParse(f *testing.F) {
	for text := range canonicalTexts {
		f.Add(text)
	}
	f.Add(strings.Repeat("(", 1000) + "id" + strings.Repeat(")", 1000))
	f.Add(strings.Repeat("cast(", 400) + "s")
	f.Add(`s->>'$.', ""`)
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = sortorder.ParseSpec(text, edgeCaseSchema)
		order, err := sortorder.Parse(text, edgeCaseSchema)
		if err != nil {
			require.True(t, fault.Is(err, fault.Invalid), err)
			return
		}
		if printed := order.String(); len(printed) <= sortorder.MaxTextBytes {
			require.True(t, order.SameOrder(mustParse(t, printed, edgeCaseSchema)))
		}
		encoded, err := json.Marshal(order.Unbound())
		require.NoError(t, err)
		var decoded sortorder.Unbound
		require.NoError(t, json.Unmarshal(encoded, &decoded))
		require.Equal(t, order.Fingerprint(), decoded.BindUnchecked(edgeCaseSchema).Fingerprint())
	})
}

func TestPartitionSpecs(t *testing.T) {
	spec, err := sortorder.ParseSpec("days(ts), bucket(id, 4), S", edgeCaseSchema)
	require.NoError(t, err)
	encoded, err := json.Marshal(spec)
	require.NoError(t, err)
	assert.JSONEq(t, `{"spec-id": 0, "fields": [
		{"source-id": 2, "field-id": 1000, "name": "ts_day_", "transform": "day"},
		{"source-id": 1, "field-id": 1001, "name": "id_bucket_4", "transform": "bucket[4]"},
		{"source-id": 3, "field-id": 1002, "name": "s", "transform": "identity"}]}`, string(encoded))
	assert.Equal(t, "day(ts), bucket(4, id), s", sortorder.SpecText(spec, edgeCaseSchema))

	for text, same := range map[string]bool{
		"day(ts), bucket(4, id), s": true,
		"day(ts), bucket(5, id), s": false,
		"":                          false,
	} {
		other, err := sortorder.ParseSpec(text, edgeCaseSchema)
		require.NoError(t, err)
		assert.Equal(t, same, sortorder.SameSpec(spec, other), text)
	}
	for text, expected := range map[string]string{
		"id desc":           "no direction",
		"lower(s)":          "not partition",
		"day(ts), hour(ts)": "redundant",
		"id, id":            "redundant",
	} {
		_, err := sortorder.ParseSpec(text, edgeCaseSchema)
		assert.True(t, fault.Is(err, fault.Invalid))
		assert.ErrorContains(t, err, expected)
	}
}
