package transform_test

import (
	"math/rand/v2"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/transform"
)

var transforms = []iceberg.Transform{
	iceberg.IdentityTransform{}, iceberg.VoidTransform{},
	iceberg.BucketTransform{NumBuckets: 1}, iceberg.BucketTransform{NumBuckets: 1<<31 - 1},
	iceberg.TruncateTransform{Width: 1}, iceberg.TruncateTransform{Width: 3}, iceberg.TruncateTransform{Width: 1000},
	iceberg.YearTransform{}, iceberg.MonthTransform{}, iceberg.DayTransform{}, iceberg.HourTransform{},
}

func TestApplyMatchesIcebergGo(t *testing.T) {
	schema := batchtest.AllTypes()
	for seed := range uint64(12) {
		rows := batchtest.Random(rand.New(rand.NewPCG(seed, 0)), schema, int(seed*seed))
		for _, field := range schema.Fields() {
			if _, ok := field.Type.(iceberg.PrimitiveType); !ok {
				continue
			}
			source := batch.Column(rows, field.ID)
			for _, tr := range transforms {
				actual, err := transform.Apply(tr, field.Type, source)
				if !tr.CanTransform(field.Type) {
					require.True(t, fault.Is(err, fault.Invalid), "%s of %s", tr, field.Type)
					continue
				}
				require.NoError(t, err)
				resultType := tr.ResultType(field.Type)
				canonical, err := batch.Type(resultType)
				require.NoError(t, err)
				require.Equal(t, canonical.String(), batch.DecodeDictionary(actual).DataType().String())
				for row := range source.Len() {
					value := batch.Literal(source, field.Type, row)
					expected := tr.Apply(iceberg.Optional[iceberg.Literal]{Valid: value != nil, Val: value})
					require.Equal(t, scalar.ToBytes(expected.Val),
						scalar.ToBytes(batch.Literal(actual, resultType, row)),
						"seed %d: %s of %s %v", seed, tr, field.Type, value)
				}
			}
		}
	}
}

func TestInvalidTransformsAreRejected(t *testing.T) {
	unknown, err := iceberg.ParseTransform("zorder")
	require.NoError(t, err)
	for _, tr := range []iceberg.Transform{unknown, iceberg.BucketTransform{}, iceberg.TruncateTransform{Width: -1}} {
		require.True(t, fault.Is(transform.Check(tr, iceberg.PrimitiveTypes.Int64), fault.Invalid), "%s", tr)
	}
}

func TestApplyHasNoPerRowAllocations(t *testing.T) {
	const count = 4096
	schema := batchtest.AllTypes()
	rows := batchtest.Random(rand.New(rand.NewPCG(1, 0)), schema, count)
	for _, field := range schema.Fields() {
		for _, tr := range transforms[2:] {
			if source := batch.Column(rows, field.ID); tr.CanTransform(field.Type) {
				allocations := testing.AllocsPerRun(1, func() { _, _ = transform.Apply(tr, field.Type, source) })
				require.Less(t, allocations, 60.0, "%s of %s", tr, field.Type)
			}
		}
	}
}
