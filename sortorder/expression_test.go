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

func evaluate(t testing.TB, key string, typ iceberg.Type, value string) string {
	schema := newSchema("a", typ)
	columns, err := mustParse(t, key, schema).Columns(buildRows(t, schema, parseLiterals(t, typ, value)))
	require.NoError(t, err)
	return columns[0].Values.ValueStr(0)
}

func TestDateParts(t *testing.T) {
	for part, expected := range map[string]string{
		"millennium": "2", "century": "20", "decade": "196", "year": "1969", "isoyear": "1970", "quarter": "4",
		"month": "12",
		"week":  "1", "day": "31", "doy": "365", "dow": "3", "isodow": "3",
		"hour": "23", "minute": "58", "second": "7", "millisecond": "7999", "microsecond": "7999999",
	} {
		for _, typ := range []iceberg.Type{types.Timestamp, types.TimestampTzNs} {
			assert.Equal(t, expected, evaluate(t, "extract("+part+" from a)", typ, "1969-12-31T23:58:07.999999"),
				"%s of %s", part, typ)
		}
	}
	assert.Equal(t, "7", evaluate(t, "extract(isodow from a)", types.Date, "2026-01-04"))
	assert.Equal(t, "13", evaluate(t, "extract(hour from a)", types.Time, "13:05"))
	assert.Equal(t, "11", evaluate(t, "extract(hour from a)", types.TimestampTz, "2026-01-01T13:05+02:00"))
}

const document = ` {"skip": {"n": [1, "}"]}, "us\u0065r": "é\n", "n": -12, "text": "34", "x": 2.5, "no": null, "yes": true,
	"deep": {"list": [ 5, {"at": "1970-01-02T01:00:00+01:00"} ]}, "n": 0} `

func TestJSONAttributes(t *testing.T) {
	const null = "(null)"
	for key, expected := range map[string]string{
		"a->>'user'": "é\n", "a->>'n'": "-12", "a->>'skip'": `{"n": [1, "}"]}`, "a->'deep'->'list'->>0": "5",
		"a->>'no'": null, "a->>'absent'": null, "a->'n'->>'n'": null, "a->>'$.deep.list[2]'": null,
		"a->>'n'::int": "-12", "a->>'text'::int": "34", "a->>'x'::int": "3", "a->>'user'::int": null,
		"a->>'yes'::boolean":                 "1",
		"a->>'$.deep.list[1].at'::timestamp": "86400000000", "a->>'$.deep.list[1].at'::date": "1",
	} {
		assert.Equal(t, expected, evaluate(t, key, types.String, document), key)
	}
	for _, broken := range []string{
		"", "user", `{"user"`, `{"user": "unfinished`, `{"x": ` + strings.Repeat("[", 1<<20),
	} {
		assert.Equal(t, null, evaluate(t, "a->>'user'", types.String, broken))
	}
}

func FuzzJSONAttribute(f *testing.F) {
	f.Add(document)
	f.Add(`{"deep": {"list": [1e999]}}`)
	schema := newSchema("a", types.String)
	order := mustParse(f, "a->>'user', a->>'$.deep.list[0]'::double desc, a->>'n'::bigint, lower(a)", schema)
	f.Fuzz(func(t *testing.T, text string) {
		plain := buildRows(t, schema,
			[]iceberg.Literal{
				iceberg.StringLiteral(text), nil, iceberg.StringLiteral(document), iceberg.StringLiteral(text),
			})
		coded := batch.New(plain.Schema(), []arrow.Array{batchtest.Dictionary(plain.Column(0))}, 4)
		keys := computeKeys(t, order, plain)
		require.Equal(t, keys, computeKeys(t, order, coded))
		require.Equal(t, keys[0], keys[3])
	})
}

// measureSpread sorts rows into 64 files, and returns for each column the fraction of files that a point lookup reads.
func measureSpread(t *testing.T, order *sortorder.Order, columns ...[]iceberg.Literal) []float64 {
	const files = 64
	keys := computeKeys(t, order, buildRows(t, order.Schema(), columns...))
	positions := rand.New(rand.NewPCG(1, 1)).Perm(len(keys))
	slices.SortFunc(positions, func(a, b int) int { return bytes.Compare(keys[a], keys[b]) })
	shares := make([]float64, len(columns))
	for i, values := range columns {
		sorted := slices.SortedFunc(slices.Values(values), scalar.Compare)
		for file := range slices.Chunk(positions, len(keys)/files) {
			byValue := func(a, b int) int { return scalar.Compare(values[a], values[b]) }
			low, _ := slices.BinarySearchFunc(sorted, values[slices.MinFunc(file, byValue)], scalar.Compare)
			high, _ := slices.BinarySearchFunc(sorted, values[slices.MaxFunc(file, byValue)], scalar.Compare)
			shares[i] += float64(high-low) / float64(len(keys)) / files
		}
	}
	return shares
}

func TestZOrderClustersColumnsOfAnyRange(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	generate := func(value func() iceberg.Literal) []iceberg.Literal {
		values := make([]iceberg.Literal, 1<<13)
		for i := range values {
			values[i] = value()
		}
		return values
	}
	small := generate(func() iceberg.Literal { return iceberg.Int32Literal(random.IntN(100)) })
	later := func(days int64) []iceberg.Literal {
		return generate(func() iceberg.Literal {
			return iceberg.TimestampLiteral(1.7e15 + days*864e8 + random.Int64N(864e8))
		})
	}
	for name, c := range map[string]struct{ sampled, written []iceberg.Literal }{
		"huge": {sampled: generate(func() iceberg.Literal { return iceberg.Int64Literal(random.Uint64()) })},
		"narrow": {sampled: generate(func() iceberg.Literal {
			return iceberg.Int64Literal(1<<62 + random.Int64N(999))
		})},
		"skewed": {sampled: generate(func() iceberg.Literal {
			return iceberg.Float64Literal(math.Exp(9*random.NormFloat64()) - 1)
		})},
		"urls": {sampled: generate(func() iceberg.Literal {
			return iceberg.StringLiteral(fmt.Sprintf("https://shop%d.example.com/catalogue/item/%d", random.IntN(2),
				random.IntN(1e6)))
		})},
		"after the sample":  {later(0), later(400)},
		"before the sample": {later(0), later(-9)},
	} {
		schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "a", Type: types.Int32},
			iceberg.NestedField{ID: 2, Name: "b", Type: c.sampled[0].Type()})
		unscaled := mustParse(t, "zorder(a, b)", schema)
		sampler := unscaled.NewSampler()
		for range 5 { // enough to overflow the sample
			require.NoError(t, sampler.Add(buildRows(t, schema, small, c.sampled)))
		}
		// The scaling must round-trip through the table properties.
		order, err := sortorder.Effective(schema, sortorder.Unbound{}, sampler.Order().Properties())
		require.NoError(t, err)
		assert.True(t, unscaled.NeedsScale(0) && !order.NeedsScale(1e5) && order.NeedsScale(1e6))
		assert.True(t, order.SameOrder(unscaled) && !order.Satisfies(unscaled) &&
			order.Fingerprint() != unscaled.Fingerprint())
		if c.written == nil {
			c.written = c.sampled
		}
		// A perfect grid reads an eighth for either column, and a plain sort reads everything for one.
		shares := measureSpread(t, order, small, c.written)
		assert.Less(t, slices.Max(shares), 0.3, "%s: %v", name, shares)
	}
}

func TestZOrderSupportsAllTypesAndNulls(t *testing.T) {
	schema := batchtest.AllTypes()
	for i, field := range schema.Fields() {
		if _, ok := field.Type.(iceberg.PrimitiveType); !ok || field.Name == "id" {
			continue
		}
		order, err := sortorder.NewBuilder(schema).AscTerm(sortorder.ZOrder("id", field.Name)).Build()
		require.NoError(t, err)
		sampler := order.NewSampler()
		require.NoError(t, sampler.Add(randomRows(uint64(i), schema, i)))
		rows := randomRows(99, schema, 50)
		for _, order := range []*sortorder.Order{order, sampler.Order()} {
			assert.Equal(t, computeKeys(t, order, rows)[10:],
				computeKeys(t, order, batch.DecodeDictionaries(batch.Slice(rows, 10, 50))), field.Name)
		}
	}
}
