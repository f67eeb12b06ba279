package runtimefilter_test

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/runtimefilter"
)

var types = iceberg.PrimitiveTypes

func newLongArray(values ...int64) arrow.Array {
	return column.FromValues(arrow.PrimitiveTypes.Int64, values, column.Nulls{})
}

func randomLongs(seed uint64, count int) arrow.Array {
	random, values := rand.New(rand.NewPCG(seed, 0)), make([]int64, count)
	for i := range values {
		values[i] = int64(random.Uint64())
	}
	return newLongArray(values...)
}

func buildKeySet(t testing.TB, typ iceberg.Type, values arrow.Array) *runtimefilter.KeySet {
	builder := runtimefilter.NewKeySetBuilder(typ)
	require.NoError(t, builder.Add(values))
	return builder.Build()
}

func buildIndex(t testing.TB, typ iceberg.Type, columns ...arrow.Array) (index *runtimefilter.Index, size int) {
	builder := runtimefilter.NewIndexBuilder(typ)
	for _, values := range columns {
		require.NoError(t, builder.Add(values))
	}
	data, err := builder.Encode(0)
	require.NoError(t, err)
	index, err = runtimefilter.DecodeIndex(data)
	require.NoError(t, err)
	return index, len(data)
}

func countPassing(t testing.TB, filter *runtimefilter.Filter, values arrow.Array) int {
	passes, err := filter.Probe(values)
	require.NoError(t, err)
	return len(slices.DeleteFunc(passes, func(passed bool) bool { return !passed }))
}

func TestNoFalseNegativesForAnyType(t *testing.T) {
	schema := batchtest.AllTypes()
	for seed := range uint64(10) {
		rows := batchtest.Random(rand.New(rand.NewPCG(seed, 0)), schema, int(seed*5))
		for _, field := range schema.Fields() {
			if runtimefilter.CheckKey(field.Type) != nil {
				continue
			}
			values := batch.Column(rows, field.ID)
			direct, set := runtimefilter.New(field.Type, 50), buildKeySet(t, field.Type, values)
			require.NoError(t, direct.Add(values))
			index, _ := buildIndex(t, field.Type, values)
			literals, err := set.Literals(field.Type)
			require.NoError(t, err)
			require.Len(t, literals, set.Len())
			roundTripped, err := batch.FromLiterals(field.Type, literals)
			require.NoError(t, err)
			require.Equal(t, set.Filter().Encode(), buildKeySet(t, field.Type, roundTripped).Filter().Encode(),
				"%s survives as literals", field.Type)

			for _, filter := range []*runtimefilter.Filter{direct, runtimefilter.Decode(set.Filter().Encode())} {
				passes, err := filter.Probe(batch.DecodeDictionary(values))
				require.NoError(t, err)
				lower, upper := filter.Range(field.Type)
				for row, passed := range passes {
					value := batch.Literal(values, field.Type, row)
					byValue, err := filter.MayContain(value)
					require.NoError(t, err)
					byIndex := index.MayContainAny(buildKeySet(t, field.Type,
						array.NewSlice(values, int64(row), int64(row+1))))
					require.Equal(t, slices.Repeat([]bool{value != nil}, 3), []bool{passed, byValue, byIndex}, "%s %v",
						field.Type, value)
					if value != nil && value.String() != "-0" {
						require.False(t,
							(lower != nil && scalar.Compare(value, lower) < 0) ||
								(upper != nil && scalar.Compare(value, upper) > 0),
							"%s %v is outside %v to %v", field.Type, value, lower, upper)
					}
				}
			}
		}
	}
}

func TestEqualValuesHaveEqualKeys(t *testing.T) {
	of := func(typ arrow.DataType, value string) arrow.Array {
		values, _, err := array.FromJSON(memory.DefaultAllocator, typ, strings.NewReader("["+value+"]"))
		require.NoError(t, err)
		return values
	}
	decimal := func(scale int32, text string) arrow.Array {
		unscaled, err := scalar.ParseDecimal(text, 38, int(scale))
		require.NoError(t, err)
		values, err := batch.FromLiterals(iceberg.DecimalTypeOf(38, int(scale)),
			[]iceberg.Literal{iceberg.DecimalLiteral{Val: unscaled, Scale: int(scale)}})
		require.NoError(t, err)
		return values
	}
	doubles := func(value float64) arrow.Array {
		return column.FromValues(arrow.PrimitiveTypes.Float64, []float64{value}, column.Nulls{})
	}
	numbers := arrow.PrimitiveTypes
	type group struct {
		typ   iceberg.Type
		equal []arrow.Array
	}
	groups := []group{
		{types.Int64, []arrow.Array{newLongArray(100), of(numbers.Int8, "100"), of(numbers.Int32, "100"),
			of(numbers.Uint64, "100"), decimal(0, "100"), decimal(2, "100"), decimal(30, "100"),
			of(&arrow.DictionaryType{IndexType: numbers.Int8, ValueType: numbers.Int64}, "100")}},
		{iceberg.DecimalTypeOf(9, 1),
			[]arrow.Array{
				decimal(1, "-0.5"), decimal(25, "-0.5"), of(&arrow.Decimal32Type{Precision: 5, Scale: 3}, `"-0.5"`),
			}},
		{iceberg.DecimalTypeOf(38, 0),
			[]arrow.Array{
				decimal(0, "10000000000000000000"), decimal(3, "10000000000000000000"),
				of(numbers.Uint64, "10000000000000000000"),
			}},
		{types.Float64, []arrow.Array{doubles(0), doubles(math.Copysign(0, -1)), of(numbers.Float32, "0")}},
		{types.Float64, []arrow.Array{
			doubles(math.NaN()), doubles(math.Float64frombits(0xFFF8_0000_0000_1234)), of(numbers.Float32, `"NaN"`),
		}},
		{types.Float32, []arrow.Array{doubles(-1.5), of(numbers.Float32, "-1.5")}},
		{types.Date, []arrow.Array{
			of(numbers.Date32, `"1969-12-31"`), of(&arrow.TimestampType{Unit: arrow.Second}, "-86400"),
			of(&arrow.TimestampType{Unit: arrow.Nanosecond}, "-86400000000000"),
		}},
		{types.TimestampTz, []arrow.Array{
			of(arrow.FixedWidthTypes.Timestamp_us, "5000"),
			of(&arrow.TimestampType{Unit: arrow.Millisecond, TimeZone: "+02:00"}, "5"),
		}},
		{types.Time, []arrow.Array{
			of(arrow.FixedWidthTypes.Time64us, `"01:02:03"`), of(arrow.FixedWidthTypes.Time32s, `"01:02:03"`),
		}},
		{types.String, []arrow.Array{of(arrow.BinaryTypes.String, `"é"`), of(arrow.BinaryTypes.LargeString, `"é"`),
			of(arrow.BinaryTypes.StringView, `"é"`),
			of(&arrow.DictionaryType{IndexType: numbers.Uint16, ValueType: arrow.BinaryTypes.String}, `"é"`)}},
		{types.Binary, []arrow.Array{
			of(arrow.BinaryTypes.Binary, `"AP8="`), of(&arrow.FixedSizeBinaryType{ByteWidth: 2}, `"AP8="`),
		}},
	}
	for _, g := range groups {
		index, _ := buildIndex(t, g.typ, g.equal[0])
		for _, values := range g.equal {
			set := buildKeySet(t, g.typ, values)
			assert.Equal(t, buildKeySet(t, g.typ, g.equal[0]).Filter().Encode(), set.Filter().Encode(), "%s %s",
				values.DataType(), values)
			assert.True(t, index.MayContainAny(set))
			literals, err := set.Literals(g.typ)
			require.NoError(t, err)
			assert.Len(t, literals, 1)
		}
	}
	narrow, err := buildKeySet(t, types.Int64, newLongArray(1<<32+1, 7)).Literals(types.Int32)
	require.NoError(t, err)
	assert.Equal(t, []iceberg.Literal{iceberg.Int32Literal(7)}, narrow)
}

func TestFalsePositiveRate(t *testing.T) {
	const count = 100_000
	filter := buildKeySet(t, types.Int64, randomLongs(1, count)).Filter()
	assert.InDelta(t, 0.0075, float64(countPassing(t, filter, randomLongs(2, count)))/count, 0.0025)
	assert.InDelta(t, runtimefilter.MaxBytes, len(runtimefilter.New(types.Int64, math.MaxInt64).Encode()), 100)
	assert.Zero(t, countPassing(t, runtimefilter.Decode(runtimefilter.New(types.Int64, 0).Encode()),
		newLongArray(0, 1)))
}

func TestUnionOfDifferentSizes(t *testing.T) {
	united := runtimefilter.New(types.Int32, 0)
	var parts []arrow.Array
	for seed, size := range []int{1000, 30, 4321, 4321, 0} {
		parts = append(parts, randomLongs(uint64(seed), size))
		partial := runtimefilter.New(types.Int64, int64(size*5))
		require.NoError(t, partial.Add(parts[seed]))
		require.NoError(t, united.Union(runtimefilter.Decode(partial.Encode())))
	}
	for _, part := range parts {
		assert.Equal(t, part.Len(), countPassing(t, united, part))
	}
	assert.Less(t, countPassing(t, united, randomLongs(99, 1000)), 500)
}

func recomputeChecksum(blob []byte) []byte {
	body := slices.Clone(blob[:max(len(blob)-4, 0)])
	return binary.LittleEndian.AppendUint32(body, crc32.ChecksumIEEE(body))
}

func TestInvalidFilterFailsOpenWithError(t *testing.T) {
	good := func() *runtimefilter.Filter { return buildKeySet(t, types.Int64, newLongArray(1)).Filter() }
	blob := good().Encode()
	after := func(change func(*runtimefilter.Filter) error) *runtimefilter.Filter {
		filter := good()
		require.Error(t, change(filter))
		return runtimefilter.Decode(filter.Encode())
	}
	for why, filter := range map[string]*runtimefilter.Filter{
		"filter is missing": nil,
		"it is missing":     runtimefilter.Decode(nil),
		"version, 9":        runtimefilter.Decode(slices.Concat(blob[:4], []byte{9}, blob[5:])),
		`"lung" is unknown`: runtimefilter.Decode(recomputeChecksum([]byte(strings.Replace(string(blob), "long",
			"lung", 1)))),
		"the keys are floats": runtimefilter.New(types.Float64, 1),
		"cannot be a key":     runtimefilter.New(&iceberg.ListType{Element: types.Int64}, 1),
		"Arrow type utf8": after(func(f *runtimefilter.Filter) error {
			return f.AddValue(iceberg.StringLiteral("2"))
		}),
		"compares with string": after(func(f *runtimefilter.Filter) error {
			return f.Union(runtimefilter.New(types.String, 1))
		}),
		"its format is unknown": after(func(f *runtimefilter.Filter) error {
			return f.Union(runtimefilter.Decode(blob[1:]))
		}),
	} {
		passes, err := filter.Probe(newLongArray(2, 3))
		assert.Equal(t, []bool{true, true}, passes, why)
		assert.ErrorContains(t, err, why)
		passed, err := filter.MayContain(iceberg.Int64Literal(2))
		assert.True(t, passed && err != nil, why)
	}
	for i := range blob {
		flipped := slices.Clone(blob)
		flipped[i] ^= 1
		assert.Error(t, runtimefilter.Decode(flipped).Err())
		assert.Error(t, runtimefilter.Decode(blob[:i]).Err())
	}
	for _, pair := range [][2]iceberg.Type{
		{types.Timestamp, types.TimestampTz}, {types.Int64, types.Float64}, {types.UUID, types.Binary},
		{types.Date, types.Int32},
	} {
		assert.Error(t, runtimefilter.CheckComparable(pair[0], pair[1]))
	}
}

func FuzzDecode(f *testing.F) {
	set := buildKeySet(f, types.Int64, newLongArray(1, 2, 3, 4, 900))
	builder := runtimefilter.NewIndexBuilder(types.Int64)
	require.NoError(f, builder.Add(newLongArray(1, 2, 3, 4, 900)))
	index, err := builder.Encode(7)
	require.NoError(f, err)
	for _, seed := range [][]byte{
		index, set.Filter().Encode(), runtimefilter.New(types.UUID, 1).Encode(), runtimefilter.PassAll("why").Encode(),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, blob []byte) {
		if index, err := runtimefilter.DecodeIndex(recomputeChecksum(blob)); err == nil {
			index.MayContainAny(set)
		}
		filter := runtimefilter.Decode(recomputeChecksum(blob))
		filter.Range(filter.KeyType())
		_ = filter.Union(set.Filter())
		passes, _ := filter.Probe(newLongArray(900))
		require.True(t, passes[0])
	})
}

func BenchmarkFilter(b *testing.B) {
	const count = 1 << 20
	keys, others := randomLongs(1, count), randomLongs(2, count)
	filter := runtimefilter.New(types.Int64, count)
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"build", func() { filter = runtimefilter.New(types.Int64, count); _ = filter.Add(keys) }},
		{"probe", func() { _, _ = filter.Probe(others) }},
	} {
		b.Run(step.name, func(b *testing.B) {
			for b.Loop() {
				step.run()
			}
			b.ReportMetric(float64(b.N*count)/b.Elapsed().Seconds(), "keys/s")
		})
	}
}
