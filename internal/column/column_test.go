package column_test

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
	"github.com/restcatalog/restcatalog/internal/column"
)

func TestOrderedFloatPreservesOrderAndRoundTrips(t *testing.T) {
	ascending := []float64{math.Inf(-1), -1.5, math.Copysign(0, -1), 0, 5e-324, math.MaxFloat64, math.Inf(1)}
	var keys []int64
	for _, value := range ascending {
		key := column.OrderedFloat(value)
		require.Equal(t, math.Float64bits(value), math.Float64bits(column.FromOrderedFloat(key)))
		keys = append(keys, key)
	}
	keys = append(keys, column.OrderedFloat(math.Copysign(math.NaN(), -1)))
	require.IsIncreasing(t, keys)
}

func TestMapBytesOnSlicedPlainAndDictionaryColumns(t *testing.T) {
	type text = iceberg.StringLiteral
	literals := []iceberg.Literal{text("ab"), text("ab"), nil, text(""), text("xyz"), text("ab")}
	plain, err := batch.FromLiterals(iceberg.PrimitiveTypes.String, literals)
	require.NoError(t, err)
	formatValues := func(values arrow.Array) (texts []string) {
		for row := range values.Len() {
			texts = append(texts, values.ValueStr(row))
		}
		return texts
	}
	const null = array.NullValueStr
	for _, encoded := range []arrow.Array{plain, batchtest.Dictionary(plain)} {
		input := array.NewSlice(encoded, 1, int64(len(literals)))
		for _, allowsEmpty := range []bool{false, true} {
			expectedTexts := []string{"AB", null, null, "XYZ", "AB"}
			expectedLengths := []string{"2", null, null, "3", "2"}
			if allowsEmpty {
				expectedTexts[2], expectedLengths[2] = "", "0"
			}
			texts := column.MapBytes(input, func(dst, value []byte) ([]byte, bool) {
				return slices.Concat(dst, bytes.ToUpper(value)), allowsEmpty || len(value) > 0
			})
			require.Equal(t, expectedTexts, formatValues(texts), input.DataType())
			lengths := column.MapBytesTo(arrow.PrimitiveTypes.Int32, input, func(value []byte) (int32, bool) {
				return int32(len(value)), allowsEmpty || len(value) > 0
			})
			require.Equal(t, expectedLengths, formatValues(lengths), input.DataType())
		}
	}
}
