package scan

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"time"
	"uuid"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetwrite"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning"
)

func newTable(t *testing.T, schema *iceberg.Schema) *tablemeta.Metadata {
	properties := map[string]string{"format-version": "3"}
	definition := tablemeta.Definition{Schema: schema, Location: t.TempDir(), Properties: properties}
	table, err := tablemeta.New(uuid.New().String(), definition, time.Now())
	require.NoError(t, err)
	return table
}

// writeFile writes a data file with one row group for each batch.
func writeFile(
	t *testing.T, table *tablemeta.Metadata, properties iceberg.Properties, groups ...arrow.RecordBatch,
) manifest.File {
	encoder, err := parquetwrite.NewEncoder(table.CurrentSchema(), properties, parquetwrite.Order{})
	require.NoError(t, err)
	var data bytes.Buffer
	file := encoder.NewFile(&data)
	for _, rows := range groups {
		group, err := encoder.Encode(rows)
		require.NoError(t, err)
		require.NoError(t, file.Append(group))
	}
	_, err = file.Close(nil)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "rows.parquet")
	require.NoError(t, storage.Local().WriteFile(t.Context(), path, data.Bytes()))
	return manifest.File{Path: path, Format: manifest.Parquet}
}

func openScan(t *testing.T, memoryLimit int64, request Request) *Scan {
	request.FS = storage.Local()
	s, err := New(Config{Budget: memory.New(memoryLimit)}).Open(request)
	require.NoError(t, err)
	return s
}

func TestVectorizedFiltersMatchScalarEvaluation(t *testing.T) {
	table := newTable(t, batchtest.AllTypes())
	schema, random := table.CurrentSchema(), rand.New(rand.NewPCG(1, 2))
	groups := make([]arrow.RecordBatch, 3)
	for i := range groups {
		groups[i] = batchtest.Random(random, schema, 50)
	}
	task := pruning.Task{File: writeFile(t, table, iceberg.Properties{"write.parquet.page-row-limit": "4"}, groups...)}
	all := batch.Concat(groups)
	for _, term := range filter.Terms(schema) {
		values := batch.Column(all, term.FieldID)
		_, nested := term.Type.(iceberg.NestedType)
		predicates := []*filter.Expr{filter.IsNull(term), filter.Compare(filter.All, term)}
		sample := func() iceberg.Literal { return batch.Literal(values, term.Type, random.IntN(values.Len())) }
		for op := filter.Lt; op <= filter.NotIn && !nested; op++ {
			predicates = append(predicates, filter.Compare(op, term, sample()))
			if op >= filter.In {
				predicates = append(predicates, filter.Compare(op, term, sample(), sample(), sample()))
			}
		}
		fields, _ := IncludeField(nil, schema, 1)
		fields, _ = IncludeField(fields, schema, term.FieldID)
		projected, err := batch.Conform(all, iceberg.NewSchema(0, fields...))
		require.NoError(t, err)
		for _, predicate := range predicates {
			keep := make([]bool, values.Len())
			for row := range keep {
				if nested {
					keep[row] = values.IsNull(row) == predicate.Null
				} else {
					keep[row] = predicate.MatchesBytes(scalar.ToBytes(batch.Literal(values, term.Type, row)))
				}
			}
			expectedRows := batchtest.Rows(batch.Filter(projected, keep))
			s := openScan(t, 1<<30, Request{
				Metadata: table, Schema: iceberg.NewSchema(0, fields...), Filter: predicate,
				KeepDictionaries: random.IntN(2) == 0, BatchRows: random.IntN(30),
			})
			actualRows, err := batch.Collect(s.ReadTasks(t.Context(), pipeline.FromValues(task)))
			require.NoError(t, err)
			require.Equal(t, expectedRows, batchtest.Rows(actualRows...),
				"%s: operator %d on %v", term.Name, predicate.Op, predicate.Values)
			inlined, err := s.FilterAndProject(all)
			require.NoError(t, err)
			require.Equal(t, expectedRows, batchtest.Rows(inlined))
		}
	}
}

var idField = iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64}

func buildIDBatch(t *testing.T, ids ...int64) arrow.RecordBatch {
	schema, err := batch.Schema(iceberg.NewSchema(0, idField))
	require.NoError(t, err)
	return batch.New(schema, []arrow.Array{column.FromValues(arrow.PrimitiveTypes.Int64, ids, column.Nulls{})}, len(ids))
}

func TestRowGroupSkippingPreservesPositions(t *testing.T) {
	table := newTable(t, iceberg.NewSchema(0, idField))
	properties := iceberg.Properties{
		"write.parquet.page-row-limit":                 "2",
		"write.parquet.bloom-filter-enabled.column.id": "true",
	}
	task := pruning.Task{File: writeFile(t, table, properties,
		buildIDBatch(t, 1, 2, 3, 4), buildIDBatch(t, 10, 20, 70, 80), buildIDBatch(t, 11, 12, 49, 50, 98, 99))}
	for where, rules := range map[string][]pruning.Rule{
		"id = 50":              {ByStatistics, ByBloomFilter, Kept},
		"id >= 50 AND id < 60": {ByStatistics, ByPageIndex, Kept},
	} {
		parsed, err := filter.Parse(where, table.CurrentSchema())
		require.NoError(t, err)
		schema := iceberg.NewSchema(0, idField, PositionField)
		s := openScan(t, 1<<30, Request{Metadata: table, Schema: schema, Filter: parsed})
		results, err := s.Explain(t.Context(), task)
		require.NoError(t, err)
		for i, verdict := range results {
			require.Equal(t, rules[i], verdict.Rule, where)
		}
		require.EqualValues(t, 2, results[2].RowsRead)
		actualRows, err := batch.Collect(s.ReadTask(t.Context(), task))
		require.NoError(t, err)
		require.Equal(t, []string{"50 11"}, batchtest.Rows(actualRows...))
	}
}

func encodeVectorBlob(bitmap []byte) []byte {
	const magic = "\xd1\xd3\x39\x64"
	body := append([]byte(magic), bitmap...)
	blob := append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
	return binary.BigEndian.AppendUint32(blob, crc32.ChecksumIEEE(body))
}

func TestDeletionVectorAllowsEmptyBucketsAndRejectsUnsortedPositions(t *testing.T) {
	encoded, err := roaring64.BitmapOf(1<<32+3, 1<<32+5).ToBytes()
	require.NoError(t, err)
	const twoBuckets, emptyBucket = "\x02\x00\x00\x00\x00\x00\x00\x00", "\x00\x00\x00\x00:0\x00\x00\x00\x00\x00\x00"
	vector, err := decodeVector(encodeVectorBlob(append([]byte(twoBuckets+emptyBucket), encoded[8:]...)))
	require.NoError(t, err)
	keep := []bool{true, true, true}
	dropPositions(keep, vector, 1<<32+3)
	require.Equal(t, []bool{false, true, false}, keep)

	encoded[len(encoded)-2] = 1
	_, err = decodeVector(encodeVectorBlob(encoded))
	require.Error(t, err)
}

func FuzzDeletionVector(f *testing.F) {
	dense := roaring64.BitmapOf(1, 1<<40)
	dense.AddRange(100, 70_000)
	for _, positions := range []*roaring64.Bitmap{roaring64.New(), roaring64.BitmapOf(3, 5), dense} {
		encoded, err := positions.ToBytes()
		require.NoError(f, err)
		f.Add(encoded)
		f.Add(encoded[:len(encoded)-1])
	}
	f.Add([]byte("\xff\xff\xff\xff\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, bitmap []byte) {
		blob := encodeVectorBlob(bitmap)
		if vector, err := decodeVector(blob); err == nil {
			dropPositions(make([]bool, 100), vector, 50)
		}
		blob[len(blob)-1]++
		_, err := decodeVector(blob)
		require.Error(t, err)
	})
}
