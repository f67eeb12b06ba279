package transform_test

import (
	"math"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/transform"
)

func TestTimeTransformsMatchCanOverflow(t *testing.T) {
	types := iceberg.PrimitiveTypes
	for sourceType, extremes := range map[iceberg.Type][]iceberg.Literal{
		types.Date:        {iceberg.DateLiteral(math.MinInt32), iceberg.DateLiteral(math.MaxInt32)},
		types.Timestamp:   {iceberg.TimestampLiteral(math.MinInt64), iceberg.TimestampLiteral(math.MaxInt64)},
		types.TimestampNs: {iceberg.TimestampNsLiteral(math.MinInt64), iceberg.TimestampNsLiteral(math.MaxInt64)},
	} {
		values, err := batch.FromLiterals(sourceType, extremes)
		require.NoError(t, err)
		for _, tr := range []iceberg.Transform{
			iceberg.YearTransform{}, iceberg.MonthTransform{}, iceberg.DayTransform{}, iceberg.HourTransform{},
		} {
			if !tr.CanTransform(sourceType) {
				continue
			}
			ranks, err := transform.Rank(tr, sourceType, values)
			require.NoError(t, err)
			counts := column.Values[int64](ranks)
			overflows := counts[0] < math.MinInt32 || counts[1] > math.MaxInt32
			assert.Equal(t, overflows, transform.FindOverflow(tr, sourceType, values) >= 0, "%s of %s", tr, sourceType)
		}
	}
}
