package parquetread

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/scalar"
)

const sequenceRowCount = 100_000

var sequenceSchema = newSchema(newField(1, "even", types.Int64), newField(2, "noise", types.Int64))

// writeSequenceFile returns a file with one row group, in pages of 1,000 rows.
func writeSequenceFile(t testing.TB) []byte {
	even, noise := make([]int64, sequenceRowCount), make([]int64, sequenceRowCount)
	random := rand.New(rand.NewPCG(5, 5))
	for i := range even {
		even[i], noise[i] = 2*int64(i), random.Int64()
	}
	schema, err := batch.Schema(sequenceSchema)
	require.NoError(t, err)
	longs := arrow.PrimitiveTypes.Int64
	arrays := []arrow.Array{column.FromValues(longs, even, column.Nulls{}), column.FromValues(longs, noise, column.Nulls{})}
	rows := batch.New(schema, arrays, sequenceRowCount)
	return writeWithParquetwrite(t, sequenceSchema, iceberg.Properties{"write.parquet.page-row-limit": "1000"}, rows)
}

func TestStorageRequestCountAndSize(t *testing.T) {
	data := writeSequenceFile(t)
	read := func(rows RowRange, options Options) *countingReader {
		m := &countingReader{ReaderAt: bytes.NewReader(data)}
		reader, err := openBytes(t, data).Footer.Open(m).Project(sequenceSchema, options)
		require.NoError(t, err)
		cursor := reader.NewCursor(0, []RowRange{rows})
		defer cursor.Close()
		for rows.From < rows.To {
			b, err := cursor.Read(t.Context(), rows)
			require.NoError(t, err)
			require.Equal(t, 2*rows.From, column.Values[int64](b.Column(0))[0])
			rows.From += b.NumRows()
		}
		return m
	}
	prefetched := read(RowRange{0, sequenceRowCount}, Options{})
	require.EqualValues(t, 1, prefetched.readCount.Load(), "a row group that fits in the buffer takes one request")
	streamed := read(RowRange{0, sequenceRowCount}, Options{BufferBytes: 100_000})
	require.LessOrEqual(t, streamed.maxReadBytes.Load(), int64(100_000))
	require.Less(t, streamed.byteCount.Load(), int64(len(data))*5/4)
	selective := read(RowRange{90_500, 90_510}, Options{})
	require.Less(t, selective.byteCount.Load(), int64(len(data))/20, "one page of each column")
}

func TestStatisticsBoundValuesOfEveryType(t *testing.T) {
	schema := batchtest.AllTypes()
	properties := iceberg.Properties{"write.parquet.page-row-limit": "40"}
	options := []parquet.WriterProperty{
		parquet.WithPageIndexEnabled(true), parquet.WithDataPageSize(200), parquet.WithBatchSize(32),
	}
	for _, f := range schema.Fields()[2:20] {
		properties["write.parquet.bloom-filter-enabled.column."+f.Name] = "true"
		options = append(options,
			parquet.WithBloomFilterEnabledFor(f.Name, true), parquet.WithBloomFilterNDVFor(f.Name, 200))
	}
	boundedCount, pageCount, excludedCount := 0, 0, 0
	for seed := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, 6))
		rows, others := generatePlainRows(random, schema, 200), generatePlainRows(random, schema, 20)
		data := writeWithParquetwrite(t, schema, properties, rows)
		if seed%2 == 0 {
			data = writeWithArrow(t, rows, options...)
		}
		reader, err := openBytes(t, data).Project(schema, Options{})
		require.NoError(t, err)
		for i, f := range schema.Fields()[:20] {
			pages, err := reader.ReadPageIndex(0, f.ID)
			require.NoError(t, err)
			pageCount += len(pages)
			for _, page := range append(pages, Page{RowRange{0, 200}, reader.Stats(0, f.ID)}) {
				boundedCount += checkPage(t, page, f, rows.Column(i))
			}
			for row := range 20 {
				if value := batch.Literal(rows.Column(i), f.Type, row); value != nil {
					mayContain, err := reader.MayContain(0, f.ID, []iceberg.Literal{value, value, value}[:1+row%3])
					require.NoError(t, err)
					require.True(t, mayContain, "%s = %v", f.Name, value)
				}
				if value := batch.Literal(others.Column(i), f.Type, row); value != nil {
					if mayContain, _ := reader.MayContain(0, f.ID, []iceberg.Literal{value}); !mayContain {
						excludedCount++
					}
				}
			}
		}
	}
	require.Greater(t, min(boundedCount, pageCount, excludedCount), 200)
}

// checkPage verifies a page's statistics, and returns the number of values that it compared with the bounds.
func checkPage(t *testing.T, page Page, f iceberg.NestedField, values arrow.Array) (checkedCount int) {
	floats, _ := column.Float64s(values)
	var nulls int64
	for row := int(page.From); row < int(page.To); row++ {
		if value := batch.Literal(values, f.Type, row); value == nil {
			nulls++
		} else if page.Lower != nil && (floats == nil || !math.IsNaN(floats[row])) {
			inBounds := scalar.Compare(page.Lower, value) <= 0 && scalar.Compare(value, page.Upper) <= 0
			require.True(t, inBounds, "%s: %v in %v", f.Name, value, page)
			checkedCount++
		}
	}
	require.Equal(t, nulls, page.NullCount, f.Name)
	return checkedCount
}

func TestAbsentStatisticsAreUnknown(t *testing.T) {
	schema := newSchema(newField(1, "x", types.String))
	data := writeWithArrow(t, buildConstantBatch(t, schema, "a", 3), parquet.WithStats(false))
	reader, err := openBytes(t, data).Project(schema, Options{})
	require.NoError(t, err)
	require.Equal(t, Stats{NullCount: -1}, reader.Stats(0, 1))
}
