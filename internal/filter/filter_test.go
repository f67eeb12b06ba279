package filter_test

import (
	"math"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/scalar"
)

var types = iceberg.PrimitiveTypes

var schema = iceberg.NewSchema(0,
	iceberg.NestedField{ID: 1, Name: "i", Type: types.Int32},
	iceberg.NestedField{ID: 2, Name: "user_id", Type: types.Int64},
	iceberg.NestedField{ID: 3, Name: "f", Type: types.Float32},
	iceberg.NestedField{ID: 4, Name: "x", Type: types.Float64},
	iceberg.NestedField{ID: 5, Name: "s", Type: types.String},
	iceberg.NestedField{ID: 6, Name: "d", Type: types.Date},
	iceberg.NestedField{ID: 7, Name: "ts", Type: types.TimestampTz},
	iceberg.NestedField{ID: 8, Name: "ns", Type: types.TimestampNs},
	iceberg.NestedField{ID: 9, Name: "price", Type: iceberg.DecimalTypeOf(5, 2)},
	iceberg.NestedField{ID: 10, Name: "ok", Type: types.Bool},
	iceberg.NestedField{ID: 11, Name: "bin", Type: types.Binary},
	iceberg.NestedField{ID: 12, Name: "u", Type: types.UUID},
	iceberg.NestedField{ID: 13, Name: "time", Type: types.Time},
	iceberg.NestedField{ID: 14, Name: "at", Type: &iceberg.StructType{FieldList: []iceberg.NestedField{
		{ID: 15, Name: "zip code", Type: types.Int32},
	}}},
	iceberg.NestedField{ID: 16, Name: "tags", Type: &iceberg.ListType{ElementID: 17, Element: types.String}},
	iceberg.NestedField{ID: 18, Name: "Dup", Type: types.Int32},
	iceberg.NestedField{ID: 19, Name: "dUp", Type: types.Int32},
)

func parseLiteral(t *testing.T, typ iceberg.Type, text string) iceberg.Literal {
	t.Helper()
	if text == "null" {
		return nil
	}
	value, err := scalar.Parse(typ, text)
	require.NoError(t, err)
	return value
}

// requireMatches checks a filter of one column on values written as "pass pass / fail fail".
func requireMatches(t *testing.T, e *filter.Expr, name, values string) {
	t.Helper()
	expected := true
	for text := range strings.FieldsSeq(values) {
		if text == "/" {
			expected = false
			continue
		}
		actual := e.Evaluate(func(leaf *filter.Expr) bool {
			return leaf.MatchesBytes(scalar.ToBytes(parseLiteral(t, leaf.Term.Type, text)))
		})
		assert.Equal(t, expected, actual, "%s on %s", name, text)
	}
}

var whereCases = map[string]string{
	"i = 1":                               "1 / 2 null",
	"I <> 1":                              "2 / 1 null",
	"NOT i = 1":                           "2 / 1 null",
	"not not (i < -1)":                    "-2 / -1 null",
	"3 > i":                               "2 / 3 null",
	"i = 1 OR i > 5 AND i < 7":            "1 6 / 5 7",
	"NOT (i = 1 OR i > 5)":                "2 5 / 1 6 null",
	"i BETWEEN 1 AND 3 AND i != 2":        "1 3 / 0 2 4",
	"i NOT BETWEEN 1 AND 3":               "0 4 / 1 3 null",
	"i IN (3, 1, 3, NULL)":                "1 3 / 2 null",
	"i NOT IN (1, 2)":                     "3 / 1 null",
	"i NOT IN (1, NULL)":                  "/ 1 2 null",
	"NOT (i IN (1, NULL))":                "/ 1 2 null",
	"i IS NULL":                           "null / 1",
	"NOT i IS NULL":                       "1 / null",
	"i > 1.5":                             "2 / 1",
	"i <= -1.5":                           "-2 / -1",
	"i = 1.5":                             "/ 1 2",
	"i != 1.5":                            "1 2 / null",
	"i = 1e2":                             "100 / 1",
	"i < 99999999999":                     "2147483647 / null",
	"i >= 99999999999":                    "/ 2147483647",
	"i > -99999999999999999999999":        "-2147483648 / null",
	"user_id = 9007199254740993":          "9007199254740993 / 9007199254740992",
	"user_id = '7'":                       "7 / 8",
	"f = 0.1":                             "0.1 / 0.2",
	"f < 1e300":                           "3e38 -Infinity / Infinity NaN",
	"x = 0":                               "0 -0.0 / NaN 1",
	"x < 0":                               "-1 / -0.0 NaN",
	"x > 1":                               "2 NaN / 1 null",
	"NOT x > 1":                           "1 / 2 NaN null",
	"x != 1":                              "2 NaN / 1 null",
	"x = 'NaN'":                           "NaN / Infinity",
	"x < NaN":                             "Infinity / NaN null",
	"x NOT IN (1, NaN)":                   "2 / 1 NaN null",
	"x IS NAN":                            "NaN / 1 null",
	"x IS NOT NAN":                        "1 null / NaN",
	"NOT isnan(x)":                        "1 / NaN null",
	"s = 'it''s'":                         "it's / its",
	"s > 'z'":                             "é / Z",
	"s LIKE 'ab%'":                        "ab abc / a b null",
	`s LIKE 'a\_b'`:                       "a_b / axb a_bc",
	"s NOT LIKE 'ab%'":                    "a / abc null",
	"starts_with(s, 'a%')":                "a%b / ab",
	"d < DATE '1970-01-01'":               "1969-12-31 / 1970-01-01",
	"d >= '1969-12-30 12:00'":             "1969-12-31 / 1969-12-30",
	"ts >= '2026-01-01'":                  "2026-01-01T00:00:00Z / 2025-12-31T23:59:59.999999Z",
	"ts = '2026-01-01T02:00:00+02:00'":    "2026-01-01T00:00:00Z / 2026-01-01T02:00:00Z",
	"ts >= '1969-12-31T23:59:59.9999985'": "1969-12-31T23:59:59.999999Z / 1969-12-31T23:59:59.999998Z",
	"ns < '9999-01-01'":                   "2262-01-01T00:00:00 / null",
	"price >= 1.005":                      "1.01 / 1.00",
	"price < -0.001":                      "-0.01 -999.99 / 0",
	"price < 1000":                        "999.99 / null",
	"ok":                                  "true / false null",
	"NOT ok":                              "false / true null",
	"ok IS NOT TRUE":                      "false null / true",
	"FALSE = ok":                          "false / true",
	"bin = X'00ff'":                       "00ff / 00",
	"time < TIME '12:00'":                 "11:59:59 / 12:00:00",
	`at."zip code" = 5`:                   "5 / 6",
	"`Dup` = 1 AND TRUE":                  "1 / 2",
	"u > '7fffffff-0000-0000-0000-000000000000'": "f0000000-0000-0000-0000-000000000000 / 10000000-0000-0000-0000-000000000000",
}

func TestWhereSQLSemantics(t *testing.T) {
	for where, values := range whereCases {
		e, err := filter.Parse(where, schema)
		require.NoError(t, err, where)
		requireMatches(t, e, where, values)
	}
	blank, err := filter.Parse(" \n", schema)
	require.NoError(t, err)
	assert.True(t, blank.IsTrue())
}

func TestWhereErrorsIncludeCauseAndPosition(t *testing.T) {
	for where, expected := range map[string]string{
		"i = ":                                  "position 5: expected a value, found the end",
		"s = 'é' AND AND":                       `position 13 ("AND"): expected a column name`,
		"i = 1 i = 2":                           "position 7",
		"(i = 1":                                "expected ), found the end",
		"s = 'abc":                              "position 5 (\"'abc\"): this ' is never closed",
		"i = 1; DROP":                           "unexpected character ';'",
		"usr_id = 1":                            `unknown column "usr_id"; did you mean "user_id"?`,
		"pirce = 1":                             `did you mean "price"?`,
		"nothing_like_it = 1":                   `the table has "i", "user_id"`,
		"dup = 1":                               "ambiguous",
		"tags.element = 'a'":                    "inside a list or map",
		"tags = 'a'":                            "only be tested for null",
		`s = "abc"`:                             "text goes in single quotes",
		"d = 2026":                              "dates and text go in single quotes",
		"d = '2026-13-01'":                      "2026-13-01",
		"i = NULL":                              "IS NULL",
		"i IN ()":                               "expected a value",
		"i IS NAN":                              "only a float",
		"i LIKE '1%'":                           "only a string",
		"s LIKE '%a'":                           "only a prefix",
		"s LIKE 'a_b%'":                         "only a prefix",
		"lower(s) = 'a'":                        "unknown function",
		"i NOT = 1":                             "expected IN, BETWEEN or LIKE",
		"i = 1e999999999":                       "1e999999999",
		"s = '\xff'":                            "UTF-8",
		strings.Repeat("(", 2000):               "nested more than",
		strings.Repeat("i=1 OR ", 6000) + "i=1": "more than 5000 conditions",
		"s = '" + strings.Repeat("a", 300_000) + "'": "longer than",
	} {
		_, err := filter.Parse(where, schema)
		require.True(t, fault.Is(err, fault.Invalid), "%.40s: %v", where, err)
		assert.ErrorContains(t, err, expected)
	}
}

var jsonCases = map[string]string{
	`{"type":"not-eq","term":"x","value":1}`:                                                    "2 NaN null / 1",
	`{"type":"not-in","term":"i","values":[1,2]}`:                                               "3 null / 1",
	`{"type":"not","child":{"type":"not-in","term":"i","values":[1]}}`:                          "1 / 2 null",
	`{"type":"in","term":"i","values":[]}`:                                                      "/ 1 null",
	`{"type":"not-starts-with","term":"s","value":"ab"}`:                                        "a null / abc",
	`{"type":"lt","term":"x","value":"1.5"}`:                                                    "1 / 1.5 NaN null",
	`{"type":"gt","term":"x","value":1}`:                                                        "2 NaN / 1 null",
	`{"type":"not","child":{"type":"lt","term":"x","value":1}}`:                                 "1 NaN null / 0",
	`{"type":"not","child":{"type":"gt","term":"x","value":1}}`:                                 "1 NaN null / 2",
	`{"type":"not-nan","term":"x"}`:                                                             "1 null / NaN",
	`{"type":"not-null","term":"x"}`:                                                            "1 NaN / null",
	`{"type":"lt","term":"x","value":null}`:                                                     "1 -Infinity NaN null",
	`{"type":"eq","term":"user_id","value":9007199254740993}`:                                   "9007199254740993 / 9007199254740992",
	`{"type":"eq","term":"d","value":-1}`:                                                       "1969-12-31 / 1970-01-01",
	`{"type":"eq","term":"ts","value":1000000}`:                                                 "1970-01-01T00:00:01Z / 1970-01-01T00:00:00Z",
	`{"type":"eq","term":"ts","value":"1970-01-01T00:00:01"}`:                                   "1970-01-01T00:00:01Z / 1970-01-01T00:00:00Z",
	`{"type":"eq","term":"ns","value":1}`:                                                       "1970-01-01T00:00:00.000001 / 1970-01-01T00:00:00.000000001",
	`{"type":"eq","term":"time","value":1000000}`:                                               "00:00:01 / 00:00:00",
	`{"type":"eq","term":"price","value":"1.5"}`:                                                "1.50 / 15",
	`{"type":"starts-with","term":"bin","value":"00"}`:                                          "00ff / ff00",
	`{"type":"eq","term":"ok","value":true}`:                                                    "true / false",
	`{"type":"is-null","child":{"type":"reference","id":15}}`:                                   "null / 1",
	`{"type":"lt","left":3,"right":{"type":"reference","name":"i"}}`:                            "4 / 3",
	`{"type":"and","left":{"type":"true"},"right":{"type":"eq","term":"i","value":1}}`:          "1 / 2",
	`{"type":"eq","term":"ns","value":{"type":"literal","value":1,"data-type":"timestamp_ns"}}`: "1970-01-01T00:00:00.000000001 / 1970-01-01T00:00:00.000001",
	`{"type":"in","child":{"type":"reference","name":"d"},"values":{"type":"literals","values":["1970-01-02"],"data-type":"date"}}`: "1970-01-02 / 1970-01-01",
	`{"type":"eq","term":{"type":"transform","transform":"day","term":"ts"},"value":1}`:                                             "1970-01-02T23:00:00Z / 1970-01-03T00:00:00Z null",
	`{"type":"eq","left":{"type":"apply","function":"truncate","arguments":[10,{"type":"reference","name":"i"}]},"right":-10}`:      "-1 -10 / 0 -11",
	`{"type":"eq","term":{"type":"transform","transform":"bucket[16]","term":"i"},"value":3}`:                                       "34 / 35",
}

func TestJSONSemanticsAndRoundTrip(t *testing.T) {
	for text, values := range jsonCases {
		e, err := filter.FromJSON([]byte(text), schema, true)
		require.NoError(t, err, text)
		requireMatches(t, e, text, values)

		encoded := e.AppendJSON(nil)
		reparsed, err := filter.FromJSON(encoded, schema, true)
		require.NoError(t, err, "%s", encoded)
		requireMatches(t, reparsed, string(encoded), values)
	}
}

func TestInvalidJSONIsRejected(t *testing.T) {
	for text, expected := range map[string]string{
		`{"type":"eq","term":"I","value":1}`:                                                `unknown column "I"`,
		`{"type":"like","term":"s","value":"a"}`:                                            "unknown expression type",
		`{"type":"and","left":true}`:                                                        "an expression must be",
		`{"type":"eq","term":"x"}`:                                                          "has no value",
		`{"type":"eq","term":"i","value":null}`:                                             "use is-null",
		`{"type":"eq","term":"s","value":1}`:                                                "not a value of type string",
		`{"type":"eq","term":"i","value":true}`:                                             "not a value of type int",
		`{"type":"in","term":"i","values":1}`:                                               "must be an array",
		`{"type":"is-nan","term":"s"}`:                                                      "only a float",
		`{"type":"is-null","term":7}`:                                                       "must test a column",
		`{"type":"is-null","term":{"type":"transform","transform":"day","term":"s"}}`:       "cannot be applied",
		`{"type":"is-null","term":{"type":"transform","transform":"bucket[0]","term":"s"}}`: "unknown transform",
		strings.Repeat(`{"type":"not","child":`, 2000) + "true" + strings.Repeat("}", 2000): "nested more than",
	} {
		_, err := filter.FromJSON([]byte(text), schema, true)
		require.True(t, fault.Is(err, fault.Invalid), "%.60s: %v", text, err)
		assert.ErrorContains(t, err, expected)
	}
}

func TestUnreliableStatisticsDoNotPrune(t *testing.T) {
	b := scalar.ToBytes
	i32, f64, str := func(v int32) []byte { return b(iceberg.Int32Literal(v)) },
		func(v float64) []byte { return b(iceberg.Float64Literal(v)) }, func(v string) []byte { return []byte(v) }
	bounds := func(lower, upper []byte) filter.Stats { return filter.Stats{Values: 9, Lower: lower, Upper: upper} }
	for _, c := range []struct {
		where string
		stats filter.Stats
		keep  bool
	}{
		{"i = 5", filter.NoStats, true},
		{"i IS NULL", filter.NoStats, true},
		{"i = 5", filter.Stats{Values: 3, Nulls: 3}, false},
		{"i = 5", bounds(i32(6), nil), false},
		{"i = 5", bounds(nil, i32(6)), true},
		{"i = 5", bounds(i32(9), i32(7)), true},
		{"i = 5", bounds([]byte{9}, i32(1)), true},
		{"i IN (1, 9)", bounds(i32(2), i32(8)), false},
		{"i != 5", bounds(i32(5), i32(5)), false},
		{"user_id < 0", bounds(i32(-1), i32(1)), true},
		{"user_id > 1", bounds(i32(-1), i32(1)), false},
		{"ts = '1970-01-03'", bounds(i32(2), i32(2)), true},
		{"ns < '1970-01-03'", bounds(i32(2), i32(2)), false},
		{"x = 5", bounds(f64(math.NaN()), f64(1)), true},
		{"x >= 0", bounds(f64(-1), f64(math.Copysign(0, -1))), true},
		{"x > 5", filter.Stats{Values: 2, NaNs: -1, Lower: f64(1), Upper: f64(1)}, true},
		{"x > 5", bounds(f64(1), f64(1)), false},
		{"x < 5", filter.Stats{Values: 2, NaNs: 2}, false},
		{"s LIKE 'abcd%'", bounds(str("ab"), str("ac")), true},
		{"s LIKE 'ab%'", bounds(str("abz"), str("b")), true},
		{"s LIKE 'ab%'", bounds(str("ac"), str("b")), false},
		{"s NOT LIKE 'ab%'", bounds(str("aba"), str("abz")), false},
		{"s NOT LIKE 'abc%'", bounds(str("ab"), str("ac")), true},
		{"s < ''", bounds(str(""), str("a")), false},
	} {
		e, err := filter.Parse(c.where, schema)
		require.NoError(t, err)
		assert.Equal(t, c.keep, e.MayMatch(func(int) filter.Stats { return c.stats }), "%s on %+v", c.where, c.stats)
	}
}

func TestNarrowKeepsOnlyValuesWithinBounds(t *testing.T) {
	e, err := filter.Parse("i IN (1, 5, 7, 9) OR i > 100", schema)
	require.NoError(t, err)
	narrow := e.Narrow(func(int) filter.Stats {
		return filter.Stats{
			Values: 2,
			Lower:  scalar.ToBytes(iceberg.Int32Literal(5)),
			Upper:  scalar.ToBytes(iceberg.Int32Literal(7)),
		}
	})
	assert.JSONEq(t, `{"type":"in","term":"i","values":[5,7]}`, string(narrow.AppendJSON(nil)))
}

// checkParsedFilter runs everything that planning does to a filter.
func checkParsedFilter(t *testing.T, e *filter.Expr, err error) {
	if err != nil {
		require.True(t, fault.Is(err, fault.Invalid), err)
		return
	}
	require.True(t, e.MayMatch(func(int) filter.Stats { return filter.NoStats }) || !e.IsTrue())
	for _, id := range e.FieldIDs() {
		for _, name := range []string{"identity", "bucket[4]", "truncate[3]", "hour", "month"} {
			transform, _ := iceberg.ParseTransform(name)
			spec := iceberg.NewPartitionSpec(iceberg.PartitionField{
				SourceIDs: []int{id}, FieldID: 1000, Name: "p", Transform: transform,
			})
			e.Project(&spec).MayMatch(func(int) filter.Stats {
				return filter.Stats{Values: 1, Lower: make([]byte, 4), Upper: make([]byte, 4)}
			})
		}
	}
	_, err = filter.FromJSON(e.AppendJSON(nil), schema, true)
	require.NoError(t, err)
}

func FuzzParse(f *testing.F) {
	for where := range whereCases {
		f.Add(where)
	}
	f.Fuzz(func(t *testing.T, where string) {
		e, err := filter.Parse(where, schema)
		checkParsedFilter(t, e, err)
	})
}

func FuzzFromJSON(f *testing.F) {
	for text := range jsonCases {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		e, err := filter.FromJSON(text, schema, false)
		checkParsedFilter(t, e, err)
	})
}
