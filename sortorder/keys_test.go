package sortorder_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/sortorder"
)

func randomRows(seed uint64, schema *iceberg.Schema, rows int) arrow.RecordBatch {
	return batchtest.Random(rand.New(rand.NewPCG(seed, 0)), schema, rows)
}

// buildRows builds a batch from a list of literals for each column.
func buildRows(t testing.TB, schema *iceberg.Schema, columns ...[]iceberg.Literal) arrow.RecordBatch {
	arrowSchema, err := batch.Schema(schema)
	require.NoError(t, err)
	arrays := make([]arrow.Array, len(columns))
	for i, values := range columns {
		arrays[i], err = batch.FromLiterals(schema.Field(i).Type, values)
		require.NoError(t, err)
	}
	return batch.New(arrowSchema, arrays, len(columns[0]))
}

func parseLiterals(t testing.TB, typ iceberg.Type, texts ...string) []iceberg.Literal {
	values := make([]iceberg.Literal, len(texts))
	for i, text := range texts {
		var err error
		values[i], err = scalar.Parse(typ, text)
		require.NoError(t, err)
	}
	return values
}

func computeKeys(t testing.TB, order *sortorder.Order, rows arrow.RecordBatch) [][]byte {
	encoded, err := order.Keys(rows)
	require.NoError(t, err)
	keys := make([][]byte, encoded.Len())
	for row := range keys {
		keys[row] = encoded.Value(row)
	}
	return keys
}

// compareRows is the definition of an order, one value at a time, on the library's transforms.
func compareRows(order *sortorder.Order, rows arrow.RecordBatch, a, b int) int {
	for _, field := range order.Fields() {
		typ, _ := order.Schema().FindTypeByID(field.SourceID)
		valueAt := func(row int) iceberg.Literal {
			value := batch.Literal(batch.Column(rows, field.SourceID), typ, row)
			return field.Transform.Apply(iceberg.Optional[iceberg.Literal]{Valid: value != nil, Val: value}).Val
		}
		switch left, right := valueAt(a), valueAt(b); {
		case left == nil && right == nil:
		case left == nil || right == nil:
			if (left == nil) == (field.NullOrder == sortorder.NullsFirst) {
				return -1
			}
			return 1
		case scalar.Compare(left, right) == 0:
		case field.Direction == sortorder.Descending:
			return scalar.Compare(right, left)
		default:
			return scalar.Compare(left, right)
		}
	}
	return 0
}

func randomOrder(
	t testing.TB, random *rand.Rand, schema *iceberg.Schema, transforms ...iceberg.Transform,
) *sortorder.Order {
	builder := sortorder.NewBuilder(schema)
	for fields := 1 + random.IntN(3); fields > 0; {
		field, transform := schema.Field(random.IntN(schema.NumFields())), transforms[random.IntN(len(transforms))]
		if _, primitive := field.Type.(iceberg.PrimitiveType); primitive && transform.CanTransform(field.Type) {
			builder.SortBy(sortorder.Transformed(transform, field.Name),
				[]sortorder.Direction{sortorder.Ascending, sortorder.Descending}[random.IntN(2)],
				[]sortorder.NullOrder{sortorder.NullsFirst, sortorder.NullsLast}[random.IntN(2)])
			fields--
		}
	}
	order, err := builder.Build()
	require.NoError(t, err)
	return order
}

func TestKeyOrderMatchesRowOrder(t *testing.T) {
	schema := batchtest.AllTypes()
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 1))
		identity := iceberg.IdentityTransform{}
		order := randomOrder(t, random, schema, identity, identity, identity, iceberg.VoidTransform{},
			iceberg.BucketTransform{NumBuckets: 3}, iceberg.MonthTransform{})
		rows := batchtest.Random(random, schema, random.IntN(16))
		keys := computeKeys(t, order, rows)
		require.Equal(t, keys, computeKeys(t, order, batch.DecodeDictionaries(rows)), "dictionaries change no key")
		for a := range keys {
			for b := range a {
				if expected := compareRows(order, rows, a, b); expected != bytes.Compare(keys[a], keys[b]) {
					t.Fatalf("seed %d: by %s, rows %d and %d compare as %d, but their keys are %x and %x", seed, order,
						a, b, expected, keys[a], keys[b])
				}
			}
		}
	}
}

func TestEdgeValuesAreInOrder(t *testing.T) {
	for _, c := range []struct {
		typ    iceberg.Type
		key    string
		values []string
	}{
		{types.Float64, "a", []string{"-Infinity", "-1", "-5e-324", "-0.0", "0.0", "5e-324", "Infinity", "NaN"}},
		{types.String, "a", []string{
			"", "\x00", "\x00\x00", "\x00\x01", "\x01", "a", "a\x00", "a\x00b", "a\x01", "\uffff", "😀",
		}},
		{types.UUID, "a", []string{"10000000-0000-0000-0000-000000000000", "f0000000-0000-0000-0000-000000000000"}},
		{types.Int32, "truncate(10, a)", []string{"-2147483648", "-11", "-1", "0", "2147483647"}},
		{types.Int64, "truncate(10, a)", []string{fmt.Sprint(math.MinInt64), "-1", "0"}},
		{types.Timestamp, "hour(a)", []string{"1969-12-31T23:59:59.999999", "1970-01-01", "+250000-01-01"}},
		{types.String, "lower(a)", []string{"a", "B", "c", "ä", "Ö"}},
	} {
		schema := newSchema("a", c.typ)
		rows := buildRows(t, schema, parseLiterals(t, c.typ, c.values...))
		ascending, descending := computeKeys(t, mustParse(t, c.key, schema), rows), computeKeys(t,
			mustParse(t, c.key+" desc, a", schema), rows)
		for i := 1; i < len(c.values); i++ {
			assert.Negative(t, bytes.Compare(ascending[i-1], ascending[i]), "%s: %q", c.key, c.values[i])
			assert.Positive(t, bytes.Compare(descending[i-1], descending[i]), "%s desc: %q", c.key, c.values[i])
		}
	}
}

func TestStringKeyEncodingAtEveryLength(t *testing.T) {
	const text = "abcdefghijklmnopqrstuvwxyz0123456789ABCD"
	var values []iceberg.Literal
	for size := range len(text) {
		values = append(values, iceberg.StringLiteral(text[:size]))
	}
	schema := newSchema("a", types.String)
	for size, key := range computeKeys(t, mustParse(t, "a, a", schema), buildRows(t, schema, values)) {
		assert.Equal(t, strings.Repeat("\x01"+text[:size]+"\x00\x01", 2), string(key))
	}
}

func TestPromotionKeepsKeysOrChangesTheFingerprint(t *testing.T) {
	for _, c := range []struct {
		from, to iceberg.Type
		value    string
		same     bool
	}{
		{types.Int32, types.Int64, "-7", true},
		{types.Float32, types.Float64, "-1.5", true},
		{iceberg.DecimalTypeOf(5, 2), iceberg.DecimalTypeOf(30, 2), "-1.25", true},
		{types.Date, types.Timestamp, "2026-01-01", false},
	} {
		var keys [2][][]byte
		var fingerprints [2]string
		for i, typ := range []iceberg.Type{c.from, c.to} {
			order := mustParse(t, "a", newSchema("a", typ))
			keys[i], fingerprints[i] = computeKeys(t, order,
				buildRows(t, order.Schema(), parseLiterals(t, typ, c.value))), order.Fingerprint()
		}
		assert.Equal(t, c.same, bytes.Equal(keys[0][0], keys[1][0]), c.from)
		assert.Equal(t, c.same, fingerprints[0] == fingerprints[1], c.from)
	}
}

func TestSatisfies(t *testing.T) {
	for _, c := range []struct {
		a, b     string
		expected bool
	}{
		{"id", "", true}, {"", "id", false}, {"id, ts", "id", true}, {"id", "id, ts", false},
		{"id", "id desc", false}, {"id", "id nulls last", false}, {"id", "bucket(4, id)", false},
		{"id, ts desc", "id, month(ts) desc", true}, {"hour(ts)", "year(ts)", true}, {"day(ts)", "hour(ts)", false},
		{"truncate(3, s)", "truncate(2, s)", true}, {"truncate(2, s)", "truncate(3, s)", false},
		{"truncate(2, id)", "truncate(6, id)", true}, {"truncate(3, id)", "truncate(2, id)", false},
		{"truncate(6, id)", "truncate(2, id)", false}, {"ts, id", "day(ts), id", false},
		{"lower(s), id", "lower(s)", true}, {"s", "lower(s)", false}, {"lower(s)", "s", false},
		{"zorder(id, ts)", "id", false},
	} {
		assert.Equal(t, c.expected, mustParse(t, c.a, edgeCaseSchema).Satisfies(mustParse(t, c.b, edgeCaseSchema)),
			"%s / %s", c.a, c.b)
	}
}

func TestSatisfiesImpliesSortedRows(t *testing.T) {
	schema := iceberg.NewSchema(0,
		iceberg.NestedField{ID: 1, Name: "n", Type: types.Int32},
		iceberg.NestedField{ID: 2, Name: "ts", Type: types.Timestamp},
		iceberg.NestedField{ID: 3, Name: "s", Type: types.String})
	transforms := []iceberg.Transform{
		iceberg.IdentityTransform{}, iceberg.VoidTransform{}, iceberg.BucketTransform{NumBuckets: 2},
		iceberg.BucketTransform{NumBuckets: 4},
		iceberg.TruncateTransform{Width: 1}, iceberg.TruncateTransform{Width: 2}, iceberg.TruncateTransform{Width: 3},
		iceberg.TruncateTransform{Width: 6},
		iceberg.HourTransform{}, iceberg.DayTransform{}, iceberg.MonthTransform{}, iceberg.YearTransform{},
	}
	random := rand.New(rand.NewPCG(2, 2))
	columns := [3][]iceberg.Literal{{nil}, {nil}, {nil}}
	for range 80 { // few distinct values, so that coarse keys tie often
		columns[0] = append(columns[0], iceberg.Int32Literal(random.IntN(20)-10))
		columns[1] = append(columns[1],
			iceberg.TimestampLiteral((random.Int64N(7)-3)*[]int64{20e6, 2e9, 4e10, 1e12}[random.IntN(4)]))
		columns[2] = append(columns[2], iceberg.StringLiteral(fmt.Sprintf("%b", random.IntN(16))))
	}
	rows := buildRows(t, schema, columns[:]...)
	coarser := 0
	for range 3000 {
		a := randomOrder(t, random, schema, transforms...)
		near := a.Unbound()
		near.Fields = near.Fields[:1+random.IntN(len(near.Fields))]
		near.Fields[random.IntN(len(near.Fields))].Transform = transforms[random.IntN(len(transforms))]
		b, err := near.Bind(schema)
		if err != nil || !a.Satisfies(b) {
			continue
		}
		if last := len(near.Fields) - 1; !a.Fields()[last].Equal(near.Fields[last]) {
			coarser++
		}
		keys, positions := computeKeys(t, a, rows), random.Perm(int(rows.NumRows()))
		slices.SortFunc(positions, func(x, y int) int { return bytes.Compare(keys[x], keys[y]) })
		require.True(t, slices.IsSortedFunc(positions, func(x, y int) int { return compareRows(b, rows, x, y) }),
			"%s / %s", a, b)
	}
	assert.Greater(t, coarser, 100)
}

func TestKeysHaveNoPerRowAllocations(t *testing.T) {
	rows := randomRows(3, edgeCaseSchema, 4096)
	order := mustParse(t, "s desc, id, lower(s), extract(week from ts), zorder(id, s, desc), place.größe",
		edgeCaseSchema)
	assert.Less(t, testing.AllocsPerRun(1, func() { _, _ = order.Keys(rows) }), 400.0)
}

func BenchmarkKeys(b *testing.B) {
	const count = 1 << 16
	rows := randomRows(3, edgeCaseSchema, count)
	for _, text := range []string{"id", "s, ts", "bucket(16, id), month(ts)", "lower(s)", "zorder(id, ts)"} {
		sampler := mustParse(b, text, edgeCaseSchema).NewSampler()
		require.NoError(b, sampler.Add(rows))
		order := sampler.Order()
		b.Run(text, func(b *testing.B) {
			for b.Loop() {
				_, _ = order.Keys(rows)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*count), "ns/row")
		})
	}
}
