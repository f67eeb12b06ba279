package batch_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
	"github.com/restcatalog/restcatalog/internal/fault"
)

var types = iceberg.PrimitiveTypes

func newRandom(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

func TestRowOperationsPreserveValues(t *testing.T) {
	schema := batchtest.AllTypes()
	var arena batch.Arena
	for seed := range uint64(30) {
		random := newRandom(seed)
		sources := []arrow.RecordBatch{
			batchtest.Random(random, schema, 1+random.IntN(40)),
			batchtest.Random(random, schema, 0),
			batchtest.Random(random, schema, 1+random.IntN(40)),
		}
		expected := batchtest.Rows(sources...)
		whole := batch.Concat(sources)
		require.Equal(t, expected, batchtest.Rows(whole))

		interned, err := batch.Collect(batch.NewInterner(whole.Schema(), 1<<20).Intern(batch.NewStream(sources...)))
		require.NoError(t, err)
		var refs []batch.RowRef
		var expectedRows []string
		for range 50 {
			source := 2 * random.IntN(2)
			row := random.IntN(int(sources[source].NumRows()))
			refs = append(refs, batch.RowRef{Source: int32(source), Row: int32(row)})
			expectedRows = append(expectedRows, expected[source/2*int(sources[0].NumRows())+row])
		}
		arena.Reset()
		require.Equal(t, expectedRows, batchtest.Rows(batch.Gather(&arena, interned, refs)))

		keep := make([]bool, len(expected))
		keep[0], keep[len(keep)-1] = true, true
		require.Equal(t, []string{expected[0], expected[len(expected)-1]}, batchtest.Rows(batch.Filter(whole, keep)))
		require.Equal(t,
			[]string{expected[1], expected[0], expected[1]}, batchtest.Rows(batch.Take(whole, []int32{1, 0, 1})))

		for _, source := range sources {
			decoded, err := batch.Decode(batch.Encode(nil, source))
			require.NoError(t, err)
			require.Equal(t, batchtest.Rows(source), batchtest.Rows(decoded))
			require.True(t, decoded.Schema().Equal(batch.DecodeDictionaries(source).Schema()))

			conformed, err := batch.Conform(source, schema)
			require.NoError(t, err)
			require.Equal(t, batchtest.Rows(source), batchtest.Rows(conformed))
		}
	}
}

func TestInternedColumnsStayDictionaries(t *testing.T) {
	schema, err := batch.Schema(iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "s", Type: types.String}))
	require.NoError(t, err)
	of := func(values ...iceberg.Literal) arrow.RecordBatch {
		column, err := batch.FromLiterals(types.String, values)
		require.NoError(t, err)
		return batch.New(schema, []arrow.Array{batchtest.Dictionary(column)}, len(values))
	}
	a, b := iceberg.StringLiteral("a"), iceberg.StringLiteral("bb")
	for limit, shared := range map[int64]bool{1 << 20: true, 1: false} {
		interned, err := batch.Collect(batch.NewInterner(schema, limit).Intern(batch.NewStream(of(a, nil), of(b, a, b))))
		require.NoError(t, err)
		joined := batch.Concat(interned)
		require.Equal(t, []string{`"a"`, "null", `"bb"`, `"a"`, `"bb"`}, batchtest.Rows(joined))
		require.Equal(t, shared, joined.Column(0).DataType().ID() == arrow.DICTIONARY)
		require.Equal(t, []int64{0, 6, 11, 17}, batch.CumulativeDecodedSizes(interned[1], 1))
	}
}

func TestColumnInheritsParentNulls(t *testing.T) {
	schema := batchtest.AllTypes()
	field, _ := schema.FindFieldByName("struct.a")
	parent, _ := schema.FindFieldByName("struct")
	element, _ := schema.FindFieldByName("list.element")
	for seed := range uint64(10) {
		b := batch.Take(batchtest.Random(newRandom(seed), schema, 20), []int32{3, 1, 4, 1, 5, 9, 2, 6})
		structs, column := batch.Column(b, parent.ID).(*array.Struct), batch.Column(b, field.ID)
		for row := range column.Len() {
			require.Equal(t, structs.IsNull(row), column.IsNull(row))
			require.Equal(t, batch.Literal(structs.Field(0), field.Type, row), batch.Literal(column, field.Type, row))
		}
		require.Nil(t, batch.Column(b, element.ID))
	}
}

func TestLiteralsRoundTrip(t *testing.T) {
	schema := batchtest.AllTypes()
	b := batchtest.Random(newRandom(1), schema, 30)
	for i, field := range schema.Fields() {
		if _, nested := field.Type.(iceberg.NestedType); nested {
			continue
		}
		for row := range int(b.NumRows()) {
			column, err := batch.Constant(field.Type, batch.Literal(b.Column(i), field.Type, row), 3)
			require.NoError(t, err, field.Name)
			expected := batch.DecodeDictionary(batch.TakeArray(b.Column(i), []int32{int32(row), int32(row), int32(row)}))
			require.True(t,
				array.ApproxEqual(expected, column, array.WithNaNsEqual(true), array.WithAbsTolerance(0)),
				field.Name)
		}
	}
	_, err := batch.Constant(types.Int32, iceberg.Int64Literal(1<<40), 1)
	require.True(t, fault.Is(err, fault.Invalid), err)
}

func TestConformMatchesByFieldID(t *testing.T) {
	listOf := func(fields ...iceberg.NestedField) iceberg.Type {
		return &iceberg.ListType{ElementID: 5, Element: &iceberg.StructType{FieldList: fields}}
	}
	old := iceberg.NewSchema(0,
		iceberg.NestedField{ID: 1, Name: "a", Type: types.Int32, InitialDefault: 7.0},
		iceberg.NestedField{ID: 2, Name: "b", Type: types.Date, InitialDefault: "1970-01-02"},
		iceberg.NestedField{ID: 3, Name: "dropped", Type: types.String},
		iceberg.NestedField{ID: 4, Name: "l", Type: listOf(iceberg.NestedField{ID: 6, Name: "x", Type: types.Float32}),
			InitialDefault: []any{map[string]any{"6": 1.5}, nil}})
	b, err := batch.Conform(batch.New(arrow.NewSchema(nil, nil), nil, 1), old)
	require.NoError(t, err)
	require.Equal(t, []string{"7 1 null [ { 1.5 } null ]"}, batchtest.Rows(b))

	evolved, err := batch.Conform(b, iceberg.NewSchema(1,
		iceberg.NestedField{ID: 2, Name: "a", Type: types.Timestamp},
		iceberg.NestedField{ID: 1, Name: "b", Type: types.Int64},
		iceberg.NestedField{ID: 4, Name: "l", Type: listOf(
			iceberg.NestedField{ID: 7, Name: "y", Type: types.String, InitialDefault: "z"},
			iceberg.NestedField{ID: 6, Name: "x", Type: types.Float64})},
		iceberg.NestedField{ID: 8, Name: "dropped", Type: types.String}))
	require.NoError(t, err)
	require.Equal(t, []string{`86400000000 7 [ { "z" 1.5 } null ] null`}, batchtest.Rows(evolved))

	_, err = batch.Conform(b, iceberg.NewSchema(1, iceberg.NestedField{ID: 1, Name: "a", Type: types.String}))
	require.ErrorContains(t, err, `column "a"`)
}

func TestMerge(t *testing.T) {
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "k", Type: types.Binary, Required: true})
	keys := func(b arrow.RecordBatch) (batch.Keys, error) { return batch.ViewStrings(b.Column(0)), nil }
	sortedRun := func(seed uint64, rows int) arrow.RecordBatch {
		b := batch.DecodeDictionaries(batchtest.Random(newRandom(seed), schema, rows))
		order, values := make([]int32, rows), batch.ViewStrings(b.Column(0))
		for i := range order {
			order[i] = int32(i)
		}
		slices.SortFunc(order, func(x, y int32) int {
			return bytes.Compare(values.Value(int(x)), values.Value(int(y)))
		})
		return batch.Take(b, order)
	}
	a, b := sortedRun(1, 9000), sortedRun(2, 500)
	merged, err := batch.Collect(batch.Merge(t.Context(), []batch.Stream{
		batch.NewStream(batch.Slice(a, 0, 10), batch.Slice(a, 10, 10), batch.Slice(a, 10, 9000)), batch.NewStream(),
		batch.NewStream(b),
	}, keys))
	require.NoError(t, err)
	require.Equal(t,
		slices.Sorted(slices.Values(batchtest.Rows(a, b))), slices.Sorted(slices.Values(batchtest.Rows(merged...))))
	require.True(t, batch.IsAscending(nil, batch.ViewStrings(batch.Concat(merged).Column(0)), 9500))

	_, err = batch.Collect(batch.Merge(t.Context(), []batch.Stream{batch.NewStream(b), batch.NewStream(b, b)}, keys))
	require.Equal(t, &batch.UnsortedError{Stream: 1}, err)
}

func FuzzDecode(f *testing.F) {
	encoded := batch.Encode(nil, batchtest.Random(newRandom(1), batchtest.AllTypes(), 3))
	for _, size := range []int{0, 1, 100, len(encoded) - 1, len(encoded)} {
		f.Add(encoded[:size])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		b, err := batch.Decode(data)
		if err != nil {
			require.True(t, fault.Is(err, fault.Corrupt), err)
			return
		}
		again, err := batch.Decode(batch.Encode(nil, b))
		require.NoError(t, err)
		require.Equal(t, b.NumRows(), again.NumRows())
	})
}

// This test detects a failure only under the race detector.
func TestSliceIsSafeForConcurrentReads(t *testing.T) {
	rows := batch.Slice(batchtest.Random(rand.New(rand.NewPCG(1, 1)), batchtest.AllTypes(), 100), 3, 90)
	copies := make([]arrow.RecordBatch, 4)
	var readers sync.WaitGroup
	for i := range copies {
		readers.Go(func() {
			copies[i] = batch.Gather(nil, []arrow.RecordBatch{rows}, batch.AppendRowRefs(nil, 0, 0, 87))
		})
	}
	readers.Wait()
	for _, copied := range copies {
		require.Equal(t, batchtest.Rows(rows), batchtest.Rows(copied))
	}
}

func TestRegroupConcatenatesSmallBatches(t *testing.T) {
	random := newRandom(1)
	var sources []arrow.RecordBatch
	for i := range 1000 {
		sources = append(
			sources, batchtest.Random(random, batchtest.AllTypes(), map[bool]int{false: 1, true: 400}[i%400 == 399]),
		)
	}
	var actual []arrow.RecordBatch
	for group, err := range batch.Regroup(batch.NewStream(sources...), 700, 1<<30) {
		require.NoError(t, err)
		require.Less(t, len(group), 64)
		actual = append(actual, group...)
	}
	require.Equal(t, batchtest.Rows(sources...), batchtest.Rows(actual...))
}
