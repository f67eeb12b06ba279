package pruning_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
)

// columnSpec is a column that starts as one type and is promoted to another.
type columnSpec struct {
	before, after iceberg.Type
	transforms    []string
	values        []string
}

var longString = strings.Repeat("é", 20)

var columnSpecs = []columnSpec{
	{types.Int32, types.Int64, []string{"%s", "bucket(3, %s)", "truncate(10, %s)"},
		[]string{
			"-2147483648", "-11", "-10", "-1", "0", "9", "10", "2147483647", "9007199254740993", "-9223372036854775808",
		}},
	{
		types.Float32, types.Float64, []string{"%s"}, []string{
			"NaN", "-Infinity", "-1.5", "-0.0", "0.0", "0.1", "1", "Infinity", "1e300",
		},
	},
	{iceberg.DecimalTypeOf(5, 2), iceberg.DecimalTypeOf(30, 2), []string{"%s", "bucket(3, %s)", "truncate(50, %s)"},
		[]string{"-999.99", "-1.29", "-1.28", "-0.50", "-0.01", "0", "0.49", "0.50", "1.28", "1e25", "-1e25"}},
	{types.String, types.String, []string{"%s", "bucket(3, %s)", "truncate(2, %s)"},
		[]string{"", "a", "ab", "abc", "abd", "b", "é", longString + "a", longString + "b", "\U0001F600", "\uFFFD"}},
	{types.Binary, types.Binary, []string{"%s", "truncate(1, %s)"}, []string{"", "00", "00ff", "7f", "80", "ffff"}},
	{types.Date, types.Date, []string{"%s", "year(%s)", "month(%s)", "day(%s)", "bucket(3, %s)"},
		[]string{"1900-02-28", "1968-12-31", "1969-01-01", "1969-12-31", "1970-01-01", "1970-02-01", "2026-01-01"}},
	{types.Date, types.Timestamp, []string{"year(%s)", "day(%s)"},
		[]string{
			"1969-12-30", "1969-12-31", "1969-12-31T23:59:59.999999", "1970-01-01", "1970-01-01T00:00:00.000001",
			"1971-01-01",
		}},
	{types.TimestampTz, types.TimestampTz, []string{"%s", "month(%s)", "day(%s)", "hour(%s)"},
		[]string{
			"-250000-01-01", "1969-12-31T22:59:59.999999",
			"1969-12-31T23:00", "1970-01-01", "1970-01-01T01:00", "+250000-01-01",
		}},
	{types.TimestampNs, types.TimestampNs, []string{"year(%s)", "hour(%s)", "bucket(3, %s)"},
		[]string{
			"1700-01-01", "1969-12-31T23:59:59.999999999", "1970-01-01", "1970-01-01T00:59:59.999999999", "2200-01-01",
		}},
	{types.UUID, types.UUID, []string{"%s", "bucket(3, %s)"},
		[]string{
			"10000000-0000-0000-0000-000000000000", "10000000-0000-0000-f000-000000000000",
			"f0000000-0000-0000-0000-000000000000",
		}},
	{types.Bool, types.Bool, []string{"%s"}, []string{"true", "false"}},
}

// randomTable is a randomly generated table, with the rows of each of its files.
type randomTable struct {
	*table
	random      *rand.Rand
	columnSpecs []columnSpec
	rows        map[string][]row
}

func chooseRandom[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func newRandomTable(t *testing.T, seed uint64) *randomTable {
	w := &randomTable{random: rand.New(rand.NewPCG(seed, 0)), rows: map[string][]row{}}
	var before, after []iceberg.NestedField
	for id := 1; id <= 3; id++ {
		f := chooseRandom(w.random, columnSpecs)
		w.columnSpecs = append(w.columnSpecs, f)
		before = append(before, newColumn(id, fmt.Sprint("c", id), f.before))
		after = append(after, newColumn(id, fmt.Sprint("r", id%3), f.after))
	}
	w.table = newTable(t, 3, w.generateSpec(before), before...)
	w.appendRows()
	w.appendRows()
	w.evolve(after...)
	w.appendRows()
	w.repartition(w.generateSpec(after))
	w.appendRows()
	return w
}

func (w *randomTable) generateSpec(fields []iceberg.NestedField) string {
	var parts []string
	for i, f := range w.columnSpecs {
		if w.random.IntN(2) == 0 {
			parts = append(parts, fmt.Sprintf(chooseRandom(w.random, f.transforms), fields[i].Name))
		}
	}
	return strings.Join(parts, ", ")
}

func (w *randomTable) generateValue(field iceberg.NestedField) iceberg.Literal {
	for {
		if value, err := scalar.Parse(field.Type,
			chooseRandom(w.random, w.columnSpecs[field.ID-1].values)); err == nil {
			return value
		}
	}
}

func (w *randomTable) appendRows() {
	partitions := map[string][]row{}
	for range 1 + w.random.IntN(6) {
		r := row{}
		for _, field := range w.CurrentSchema().Fields() {
			if w.random.IntN(5) > 0 {
				r[field.ID] = w.generateValue(field)
			}
		}
		key := fmt.Sprintf("%#v %d", w.computePartition(r), w.random.IntN(2))
		partitions[key] = append(partitions[key], r)
	}
	var files []manifest.File
	for _, key := range slices.Sorted(maps.Keys(partitions)) {
		f := w.buildFile(fmt.Sprint(len(w.rows)), partitions[key]...)
		for i := range f.Columns {
			w.degradeStats(&f.Columns[i])
		}
		w.rows[f.Path], files = partitions[key], append(files, f)
	}
	w.commit(files...)
}

// degradeStats makes statistics less exact, as writers do.
func (w *randomTable) degradeStats(c *manifest.ColumnStats) {
	if w.columnSpecs[c.FieldID-1].after == types.String && len(c.Upper) > 32 {
		c.Lower, c.Upper = c.Lower[:min(len(c.Lower), 32)], []byte(strings.Repeat("é", 15)+"ê")
	}
	switch w.random.IntN(12) {
	case 0:
		*c = manifest.NewUnknownStats(c.FieldID)
	case 1:
		c.NaNCount = manifest.Unknown
	case 2:
		c.NullCount = manifest.Unknown
	case 3:
		c.Upper = nil
	case 4:
		c.Lower, c.Upper = nil, nil
	}
}

// condition is a random filter in both syntaxes, with a reference evaluator for each.
type condition struct {
	where   string
	json    map[string]any
	sql     func(row) sqlBool
	iceberg func(row) bool
}

type sqlBool int

const (
	sqlFalse sqlBool = iota
	sqlUnknown
	sqlTrue
)

func (w *randomTable) generateCondition(depth int) condition {
	choice := w.random.IntN(6)
	if depth == 0 || choice > 2 {
		return w.generatePredicate()
	}
	a, b := w.generateCondition(depth-1), w.generateCondition(depth-1)
	switch choice {
	case 0:
		return condition{"NOT (" + a.where + ")", map[string]any{"type": "not", "child": a.json},
			func(r row) sqlBool { return sqlTrue - a.sql(r) }, func(r row) bool { return !a.iceberg(r) }}
	case 1:
		return condition{"(" + a.where + " AND " + b.where + ")", map[string]any{
			"type": "and", "left": a.json, "right": b.json,
		},
			func(r row) sqlBool {
				return min(a.sql(r), b.sql(r))
			}, func(r row) bool { return a.iceberg(r) && b.iceberg(r) }}
	}
	return condition{"(" + a.where + " OR " + b.where + ")", map[string]any{
		"type": "or", "left": a.json, "right": b.json,
	},
		func(r row) sqlBool {
			return max(a.sql(r), b.sql(r))
		}, func(r row) bool { return a.iceberg(r) || b.iceberg(r) }}
}

// compareSQL compares two values as SQL does.
func compareSQL(a, b iceberg.Literal) int {
	if x, isFloat := asFloat(a); isFloat && !isNaN(a) && !isNaN(b) {
		y, _ := asFloat(b)
		return cmp.Compare(x, y)
	}
	return scalar.Compare(a, b)
}

func (w *randomTable) generatePredicate() condition {
	field := chooseRandom(w.random, w.CurrentSchema().Fields())
	a, b := w.generateValue(field), w.generateValue(field)
	textA, textB := "'"+scalar.Format(field.Type, a)+"'", "'"+scalar.Format(field.Type, b)+"'"
	in := func(v iceberg.Literal) bool { return compareSQL(v, a) == 0 || compareSQL(v, b) == 0 }
	type operator struct {
		name, where string
		test        func(iceberg.Literal) bool
	}
	operators := []operator{
		{"lt", "< " + textA, func(v iceberg.Literal) bool { return compareSQL(v, a) < 0 }},
		{"lt-eq", "<= " + textA, func(v iceberg.Literal) bool { return compareSQL(v, a) <= 0 }},
		{"gt", "> " + textA, func(v iceberg.Literal) bool { return compareSQL(v, a) > 0 }},
		{"gt-eq", ">= " + textA, func(v iceberg.Literal) bool { return compareSQL(v, a) >= 0 }},
		{"eq", "= " + textA, func(v iceberg.Literal) bool { return compareSQL(v, a) == 0 }},
		{"not-eq", "!= " + textA, func(v iceberg.Literal) bool { return compareSQL(v, a) != 0 }},
		{"in", "IN (" + textA + ", " + textB + ")", in},
		{"not-in", "NOT IN (" + textA + ", " + textB + ")", func(v iceberg.Literal) bool { return !in(v) }},
		{"is-null", "IS NULL", func(iceberg.Literal) bool { return false }},
	}
	if prefix, ok := a.(iceberg.StringLiteral); ok {
		starts := func(v iceberg.Literal) bool {
			return strings.HasPrefix(string(v.(iceberg.StringLiteral)), string(prefix))
		}
		operators = append(operators, operator{"starts-with", "LIKE '" + string(prefix) + "%'", starts},
			operator{"not-starts-with", "NOT LIKE '" + string(prefix) + "%'", func(v iceberg.Literal) bool {
				return !starts(v)
			}})
	}
	op := chooseRandom(w.random, operators)
	node := map[string]any{"type": op.name, "term": field.Name, "value": scalar.ToJSON(field.Type, a)}
	if strings.HasSuffix(op.name, "in") {
		node = map[string]any{
			"type": op.name, "term": field.Name, "values": []any{node["value"], scalar.ToJSON(field.Type, b)},
		}
	}
	getValue := func(r row) iceberg.Literal {
		promoted, err := scalar.FromBytes(field.Type, scalar.ToBytes(r[field.ID]))
		require.NoError(w.t, err)
		return promoted
	}
	return condition{
		where: field.Name + " " + op.where, json: node,
		sql: func(r row) sqlBool {
			switch v := getValue(r); {
			case v == nil && op.name != "is-null":
				return sqlUnknown
			case v == nil || op.test(v):
				return sqlTrue
			}
			return sqlFalse
		},
		iceberg: func(r row) bool {
			v := getValue(r)
			if v == nil {
				return op.name == "is-null" || strings.HasPrefix(op.name, "not-")
			}
			ranks := strings.HasPrefix(op.name, "lt") || strings.HasPrefix(op.name, "gt")
			return op.test(v) && (!ranks || !isNaN(v) || isNaN(a))
		},
	}
}

func TestPruningKeepsEveryFileWithMatchingRow(t *testing.T) {
	tables := uint64(150)
	if os.Getenv("RESTCATALOG_SOAK") == "1" {
		tables = 5000
	}
	var nonMatching, skipped int
	for seed := range tables {
		w := newRandomTable(t, seed)
		check := func(text string, matches func(row) bool) {
			tasks, _ := w.plan(pruning.Request{Filter: w.parseFilter(text)})
			for path, rows := range w.rows {
				kept := slices.ContainsFunc(tasks, func(task pruning.Task) bool { return task.File.Path == path })
				if slices.ContainsFunc(rows, matches) {
					require.True(t, kept, "seed %d: %s skipped %v under %v", seed, text, rows, w.Specs())
				} else if nonMatching++; !kept {
					skipped++
				}
			}
		}
		for range 40 {
			c := w.generateCondition(2)
			check(c.where, func(r row) bool { return c.sql(r) == sqlTrue })
			encoded, err := json.Marshal(c.json)
			require.NoError(t, err)
			check(string(encoded), func(r row) bool { return c.iceberg(r) || c.sql(r) == sqlTrue })
		}
	}
	require.Greater(t, skipped, nonMatching*2/3, "most files with no matching row are skipped")
}
