package parquetwrite_test

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetread"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetwrite"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/sortorder"
	"github.com/restcatalog/restcatalog/writer/datafile"
)

// generatedColumn is a column of a benchmark's input.
type generatedColumn struct {
	name     string
	dataType iceberg.Type
	generate func(random *rand.Rand, row int) iceberg.Literal
}

func newNumberedColumn(name, format string, distinctCount int) generatedColumn {
	return generatedColumn{name, types.String, func(random *rand.Rand, _ int) iceberg.Literal {
		return iceberg.StringLiteral(fmt.Sprintf(format, random.IntN(distinctCount)))
	}}
}

func newWordsColumn(name string, wordCount int) generatedColumn {
	vocabulary := strings.Fields("carefully final deposits sleep quickly among the ironic packages regular accounts")
	return generatedColumn{name, types.String, func(random *rand.Rand, _ int) iceberg.Literal {
		words := make([]string, wordCount)
		for i := range words {
			words[i] = vocabulary[random.IntN(len(vocabulary))]
		}
		return iceberg.StringLiteral(strings.Join(words, " "))
	}}
}

var (
	idColumn = generatedColumn{"id", types.Int64, func(random *rand.Rand, _ int) iceberg.Literal {
		return iceberg.Int64Literal(random.Int64())
	}}
	amountColumn = generatedColumn{"amount", types.Float64, func(random *rand.Rand, _ int) iceberg.Literal {
		return iceberg.Float64Literal(float64(random.IntN(100_000)) / 100)
	}}
	timestampColumn = generatedColumn{"ts", types.Timestamp, func(random *rand.Rand, row int) iceberg.Literal {
		return iceberg.TimestampLiteral(row*250_000 + random.IntN(1000))
	}}
)

// BenchmarkSortedLoad decodes a Parquet file, sorts it and writes data files, with each column writer.
func BenchmarkSortedLoad(b *testing.B) {
	b.Run("events", func(b *testing.B) { // as bench/events.sql
		benchmarkLoad(b, 2_000_000, "uuid, ts",
			newNumberedColumn("uuid", "USR-%07d", 200_000), newWordsColumn("event_nm", 1), timestampColumn,
			amountColumn, idColumn, newNumberedColumn("url", "/p/%d", 20_000))
	})
	b.Run("text", func(b *testing.B) {
		benchmarkLoad(b, 500_000, "id",
			idColumn, timestampColumn, amountColumn, newWordsColumn("title", 3), newWordsColumn("body", 12),
			newWordsColumn("status", 1), newWordsColumn("category", 2), newNumberedColumn("token", "%032x", 1<<62),
			newNumberedColumn("url", "https://example.com/catalog/items/%d", 1_000_000),
			newNumberedColumn("email", "user%d@example.com", 500_000))
	})
}

func benchmarkLoad(b *testing.B, rowCount int, sortColumns string, columns ...generatedColumn) {
	schema, data := generateFile(b, rowCount, columns)
	order, err := sortorder.Parse(sortColumns, schema)
	require.NoError(b, err)
	for _, name := range slices.Sorted(maps.Keys(parquetwrite.ColumnWriters)) {
		b.Run(name, func(b *testing.B) {
			defer parquetwrite.UseColumnWriter(name)()
			directory, cpuStart := b.TempDir(), getCPUTime(b)
			for b.Loop() {
				file, err := parquetread.Open(bytes.NewReader(data), int64(len(data)), "input")
				require.NoError(b, err)
				reader, err := file.Project(schema, parquetread.Options{KeepDictionaries: true})
				require.NoError(b, err)
				written, err := datafile.Write(b.Context(), datafile.Request{
					FS: storage.Local(), Location: directory, Schema: schema, Spec: *iceberg.UnpartitionedSpec,
					Order: order, Inputs: []batch.Stream{reader.ReadAll(b.Context())}, MemoryBytes: 1 << 30,
				})
				require.NoError(b, err)
				require.Len(b, written, 1)
				require.EqualValues(b, rowCount, written[0].RecordCount)
				b.ReportMetric(float64(written[0].FileSizeBytes)/1e6, "output-MB")
				require.NoError(b, datafile.Discard(b.Context(), storage.Local(), written))
			}
			b.ReportMetric((getCPUTime(b)-cpuStart).Seconds()/float64(b.N), "cpu-s/op")
		})
	}
}

func generateFile(b *testing.B, rowCount int, columns []generatedColumn) (*iceberg.Schema, []byte) {
	var fields []iceberg.NestedField
	for i, column := range columns {
		fields = append(fields, iceberg.NestedField{ID: i + 1, Name: column.name, Type: column.dataType})
	}
	schema := iceberg.NewSchema(0, fields...)
	arrowSchema, err := batch.Schema(schema)
	require.NoError(b, err)
	random := rand.New(rand.NewPCG(1, 2))
	rows := pipeline.Produce(func(emit func(arrow.RecordBatch) bool) (err error) {
		literals := make([]iceberg.Literal, 10_000)
		for firstRow := 0; firstRow < rowCount; firstRow += len(literals) {
			arrays := make([]arrow.Array, len(columns))
			for i, column := range columns {
				for row := range literals {
					literals[row] = column.generate(random, firstRow+row)
				}
				if arrays[i], err = batch.FromLiterals(column.dataType, literals); err != nil {
					return err
				}
			}
			if !emit(batch.New(arrowSchema, arrays, len(literals))) {
				break
			}
		}
		return nil
	})
	var file bytes.Buffer
	require.NoError(b, parquetwrite.Write(&file, schema, nil, rows))
	return schema, file.Bytes()
}

// getCPUTime returns the user and system time of the process.
func getCPUTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// TestLibraryColumnWriters checks that the benchmark compares writers whose output is equally correct.
func TestLibraryColumnWriters(t *testing.T) {
	for _, name := range []string{"arrow-go", "parquet-go"} {
		t.Run(name, func(t *testing.T) {
			defer parquetwrite.UseColumnWriter(name)()
			TestAllTypesRoundTripWithExactMetrics(t)
			TestPageIndexesAndBloomFiltersMatchPages(t)
			TestDictionaryEncodingSelection(t)
		})
	}
}
