package reader_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server/servertest"
)

// modelColumn is a column whose values are int64, float64 or string, each ordered as the table orders them.
type modelColumn struct {
	name, storedType string
	values           []any
	transforms       []iceberg.Transform
	initialDefault   any
}

// modelTable tracks the expected rows of a table, without using any of the server's code.
type modelTable struct {
	*servertest.Table
	random  *rand.Rand
	columns []*modelColumn // the columns after id, starting at field 2
	rows    map[int64][]any
	nextID  int64
	version int
}

func newModelTable(s *servertest.Server, seed uint64) *modelTable {
	random, long := rand.New(rand.NewPCG(seed, 6)), strings.Repeat("prefix", 20)
	identity, bucket := iceberg.IdentityTransform{}, iceberg.BucketTransform{NumBuckets: 3}
	m := &modelTable{random: random, rows: map[int64][]any{}, version: 2 + random.IntN(2), columns: []*modelColumn{
		{
			name: "v", storedType: "string",
			transforms: []iceberg.Transform{identity, bucket, iceberg.TruncateTransform{Width: 2}},
			values:     []any{"", "a", "ab", "abd", "b", "é", "\U0010FFFF", long, long + "a", long + "z"},
		},
		{
			name: "n", storedType: "int",
			transforms: []iceberg.Transform{identity, bucket, iceberg.TruncateTransform{Width: 10}},
			values: []any{
				int64(-2_000_000_000), int64(-11), int64(-1), int64(0),
				int64(1), int64(9), int64(10), int64(math.MaxInt32),
			},
		},
		{
			name: "f", storedType: "float",
			transforms: []iceberg.Transform{identity},
			values:     []any{math.Inf(-1), -1.5, math.Copysign(0, -1), 0.0, 0.25, 1024.0, math.Inf(1), math.NaN()},
		},
		{
			name: "d", storedType: "date",
			transforms: []iceberg.Transform{iceberg.YearTransform{}, iceberg.MonthTransform{}, iceberg.DayTransform{}},
			values:     []any{"1900-03-01", "1969-11-30", "1969-12-31", "1970-01-01", "1970-01-02", "2026-02-28"},
		},
		{
			name: "price", storedType: "decimal(9, 2)",
			transforms: []iceberg.Transform{bucket, iceberg.TruncateTransform{Width: 100}},
			values:     []any{-1000.25, -0.5, 0.0, 0.75, 1.0, 327.5},
		},
	}}
	m.Table = s.CreateTable(fmt.Sprint("t", seed), "", "format-version", strconv.Itoa(m.version),
		tablemeta.PropInlineMaxRows, "5",
		"write.parquet.page-row-limit", "8", "write.parquet.row-group-limit", "40",
		"write.parquet.bloom-filter-enabled.column.v", "true", "write.parquet.bloom-filter-enabled.column.n", "true")
	m.setSchema()
	m.SetSortOrder(servertest.PickRandom(random, []string{"v, id", "n DESC, id", "f, id", "d, id", "id"}))
	return m
}

func (m *modelTable) setSchema() {
	fields := []string{`{"id":1,"name":"id","type":"long","required":false}`}
	for i, c := range m.columns {
		initial := ""
		if c.initialDefault != nil {
			initial = fmt.Sprintf(`,"initial-default":%v`, c.initialDefault)
		}
		fields = append(fields,
			fmt.Sprintf(`{"id":%d,"name":%q,"type":%q,"required":false%s}`, i+2, c.name, c.storedType, initial))
	}
	m.Post("flush").RequireOK()
	m.SetSchema(strings.Join(fields, ","))
}

// formatValue formats a value for JSON input or for SQL, which differ only in the quote character.
func formatValue(value any, quote string) string {
	if number, ok := value.(float64); ok && (math.IsNaN(number) || math.IsInf(number, 0)) {
		value = strings.NewReplacer("+Inf", "Infinity", "-Inf", "-Infinity").Replace(fmt.Sprint(number))
	}
	switch value := value.(type) {
	case nil:
		return "null"
	case string:
		return quote + value + quote
	case float64:
		return fmt.Sprintf("%.2f", value)
	}
	return fmt.Sprint(value)
}

// insertRows inserts rows from a narrow range of each column's values, so that files differ in their bounds.
func (m *modelTable) insertRows() {
	choices := make([][]any, len(m.columns))
	for i, c := range m.columns {
		from := m.random.IntN(len(c.values))
		if choices[i] = slices.Clone(c.values[from:min(len(c.values), from+m.random.IntN(5))]); len(choices[i]) == 0 ||
			m.random.IntN(3) == 0 {
			choices[i] = append(choices[i], nil)
		}
	}
	var body strings.Builder
	for range servertest.PickRandom(m.random, []int{3, 20, 120}) {
		m.nextID++
		fmt.Fprintf(&body, `{"id":%d`, m.nextID)
		for i, c := range m.columns {
			value := servertest.PickRandom(m.random, choices[i])
			m.rows[m.nextID] = append(m.rows[m.nextID], value)
			fmt.Fprintf(&body, `,%q:%s`, c.name, formatValue(value, `"`))
		}
		body.WriteString("}\n")
	}
	m.Server.Do("POST", m.Path+"/rows?format=ndjson", body.String()).RequireOK()
}

func (m *modelTable) applyRandomChange() {
	index := m.random.IntN(len(m.columns))
	switch c, step := m.columns[index], m.random.IntN(12); {
	case step < 2:
		m.Post("flush").RequireOK()
		ids := servertest.Range(1+m.random.Int64N(m.nextID), m.nextID+1, 2+m.random.Int64N(9))
		[]func(...int64){m.DeleteByEquality, m.DeleteByPosition}[step](ids...)
		maps.DeleteFunc(m.rows, func(id int64, _ []any) bool { return slices.Contains(ids, id) })
	case step == 2:
		m.columns[1].storedType, m.columns[2].storedType, m.columns[4].storedType = "long", "double", "decimal(20, 2)"
		m.setSchema()
	case step == 3:
		other := servertest.PickRandom(m.random, m.columns)
		c.name, other.name = other.name, c.name
		m.setSchema()
	case step == 4:
		added := &modelColumn{
			name: fmt.Sprint("added", len(m.columns)), storedType: "long", values: []any{int64(3), int64(7), int64(8)},
		}
		if m.version >= 3 {
			added.initialDefault = int64(7)
		}
		m.columns = append(m.columns, added)
		for id, row := range m.rows {
			m.rows[id] = append(row, added.initialDefault)
		}
		m.setSchema()
	case step < 7 && c.transforms != nil:
		transform := servertest.PickRandom(m.random, c.transforms)
		spec := iceberg.NewPartitionSpec(iceberg.PartitionField{
			SourceIDs: []int{index + 2}, Name: fmt.Sprint("by ", index, transform), Transform: transform,
		})
		m.Apply(tablemeta.AddSpec(&spec), tablemeta.SetDefaultSpec(tablemeta.LastAdded))
	case step == 7:
		m.Compact("")
	default:
		m.insertRows()
	}
}

// compareValues orders two non-null values as SQL does: NaN is the greatest, and the two zeros are equal.
func compareValues(a, b any) int {
	switch a := a.(type) {
	case int64:
		return cmp.Compare(a, b.(int64))
	case float64:
		return cmp.Compare(-b.(float64), -a)
	}
	return cmp.Compare(a.(string), b.(string))
}

// The truth values of SQL, ordered so that AND is the least and OR the greatest.
const (
	modelFalse = iota - 1
	modelUnknown
	modelTrue
)

func toTruthValue(holds bool) int {
	if holds {
		return modelTrue
	}
	return modelFalse
}

// generateCondition returns a random SQL condition, and a function that evaluates it.
func (m *modelTable) generateCondition(depth int) (string, func(row []any) int) {
	if kind := m.random.IntN(5); depth > 0 && kind < 3 {
		leftText, left := m.generateCondition(depth - 1)
		rightText, right := m.generateCondition(depth - 1)
		return []string{
				"NOT (" + leftText + ")", "(" + leftText + " AND " + rightText + ")", "(" + leftText + " OR " +
					rightText + ")",
			}[kind],
			func(row []any) int {
				return []int{-left(row), min(left(row), right(row)), max(left(row), right(row))}[kind]
			}
	}
	index := m.random.IntN(len(m.columns))
	c := m.columns[index]
	first, second := servertest.PickRandom(m.random, c.values), servertest.PickRandom(m.random, c.values)
	var text string
	var test func(value any) bool
	switch kind := m.random.IntN(10); {
	case kind == 0:
		return c.name + " IS NULL", func(row []any) int { return toTruthValue(row[index] == nil) }
	case kind == 1 && c.storedType == "string":
		text, test = "LIKE '"+first.(string)+"%'", func(value any) bool {
			return strings.HasPrefix(value.(string), first.(string))
		}
	case kind < 4:
		text = "IN (" + formatValue(first, "'") + ", " + formatValue(second, "'") + ")"
		test = func(value any) bool { return compareValues(value, first) == 0 || compareValues(value, second) == 0 }
	default:
		operator := []string{"<", "<=", "=", "<>", ">=", ">"}[kind-4]
		text = operator + " " + formatValue(first, "'")
		test = func(value any) bool {
			return strings.Contains(operator, []string{"<", "=", ">"}[compareValues(value, first)+1])
		}
	}
	return c.name + " " + text, func(row []any) int {
		if row[index] == nil {
			return modelUnknown
		}
		return toTruthValue(test(row[index]))
	}
}

func (m *modelTable) checkFilters(count int) (matched int) {
	for range count {
		where, passes := m.generateCondition(2)
		expected := []int64{}
		for _, id := range slices.Sorted(maps.Keys(m.rows)) {
			if passes(m.rows[id]) == modelTrue {
				expected = append(expected, id)
			}
		}
		query := url.Values{"where": {where}, "ordered": {strconv.FormatBool(m.random.IntN(8) == 0)}}
		require.Equal(m.T, expected, m.ReadIDs(query.Encode()), query)
		matched += len(expected)
	}
	return matched
}

func (m *modelTable) checkValues() {
	var rows []map[string]any
	m.Get("rows?format=json").RequireOK().Decode(&rows)
	require.Len(m.T, rows, len(m.rows))
	for _, row := range rows {
		id, err := row["id"].(json.Number).Int64()
		require.NoError(m.T, err)
		for i, c := range m.columns {
			expected, actual := m.rows[id][i], row[c.name]
			if _, isFloat := expected.(float64); isFloat {
				actual, err = strconv.ParseFloat(fmt.Sprint(actual), 64)
				require.NoError(m.T, err)
			}
			require.Equal(m.T, fmt.Sprint(expected), fmt.Sprint(actual), "column %s of row %d", c.name, id)
		}
	}
}

func TestFilteredReadsMatchModel(t *testing.T) {
	t.Parallel()
	seeds := uint64(8)
	if os.Getenv("RESTCATALOG_SOAK") == "1" {
		seeds = 150
	}
	s, matched := servertest.New(t), 0
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := newModelTable(s.WithT(t), seed)
			m.insertRows()
			m.Post("flush").RequireOK()
			past := fmt.Sprintf("/rows?snapshot-id=%d", m.Load().CurrentSnapshot().ID)
			before := m.Server.Do("GET", m.Path+past+"&ordered=true", nil).RequireOK().String()
			for range 14 {
				m.applyRandomChange()
				matched += m.checkFilters(4)
			}
			m.checkValues()
			require.Equal(t, before, m.Server.Do("GET", m.Path+past+"&ordered=true", nil).RequireOK().String(),
				"the first snapshot")
			require.Equal(t, int64(len(m.rows)), m.RequireCheckPasses().Rows)
		})
	}
	require.NotZero(t, matched)
	metrics := s.Do("GET", "/metrics", nil).RequireOK().String()
	for _, rule := range []string{"row-group-statistics", "bloom-filter", "read"} {
		require.Regexp(t, `restcatalog_scan_row_groups_total\{outcome="`+rule+`"\} [1-9]`, metrics)
	}
}
