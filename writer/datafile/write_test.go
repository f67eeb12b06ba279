package datafile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/batch/batchtest"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetread"
	"github.com/restcatalog/restcatalog/internal/parquet/sortfooter"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/internal/storage/storagetest"
	"github.com/restcatalog/restcatalog/sortorder"
)

type fixture struct {
	*testing.T
	Request
	warehouse *storage.Warehouse
}

func newFixture(t *testing.T, schema *iceberg.Schema, order, spec string) *fixture {
	f := &fixture{T: t, warehouse: storagetest.Warehouse(t)}
	location := storage.Join(f.warehouse.Root(), "table")
	f.Request = Request{
		FS: f.warehouse.Scoped(location, nil), Location: location, Prefix: "lease",
		Schema: schema, SpillDir: t.TempDir(), Properties: iceberg.Properties{},
	}
	var err error
	f.Order, err = sortorder.Parse(order, schema)
	require.NoError(t, err)
	f.Spec, err = sortorder.ParseSpec(spec, schema)
	require.NoError(t, err)
	return f
}

// writeAndVerify writes the request, checks Write's guarantees, and returns the files and their rows.
func (f *fixture) writeAndVerify() (written []WrittenFile, rows []string) {
	written, err := Write(f.Context(), f.Request)
	require.NoError(f, err)
	require.Len(f, f.listStoredFiles(), len(written))
	lastKeys := map[string][]byte{}
	for _, file := range written {
		content, footer := f.readFile(file)
		rows = append(rows, batchtest.Rows(content)...)
		f.checkPartition(file, content)
		fingerprint, first, last, sorted := sortfooter.Decode(footer.LookupMetadata)
		require.Equal(f, f.Order.IsSorted(), sorted)
		if !sorted {
			require.Nil(f, file.SortOrderID)
			continue
		}
		keys, err := f.Order.Keys(content)
		require.NoError(f, err)
		partition := fmt.Sprintf("%#v", file.Partition)
		require.True(f, batch.IsAscending(lastKeys[partition], keys, keys.Len()))
		lastKeys[partition] = last
		require.Equal(f, f.Order.Fingerprint(), fingerprint)
		expectedKeys := [][]byte{keys.Value(0), keys.Value(keys.Len() - 1)}
		require.Equal(f, expectedKeys, [][]byte{first, last})
		require.Equal(f, expectedKeys, [][]byte{file.FirstKey, file.LastKey})
	}
	return written, rows
}

func (f *fixture) readFile(file WrittenFile) (arrow.RecordBatch, *parquetread.File) {
	data, err := f.FS.ReadFile(f.Context(), file.Path)
	require.NoError(f, err)
	require.EqualValues(f, len(data), file.FileSizeBytes)
	parquet, err := parquetread.Open(bytes.NewReader(data), file.FileSizeBytes, file.Path)
	require.NoError(f, err)
	reader, err := parquet.Project(f.Schema, parquetread.Options{})
	require.NoError(f, err)
	batches, err := batch.Collect(reader.ReadAll(f.Context()))
	require.NoError(f, err)
	content := batch.Concat(batches)
	require.Equal(f, file.RecordCount, content.NumRows())
	return content, parquet
}

// checkPartition compares the file's tuple with iceberg-go's transform of every row.
func (f *fixture) checkPartition(file WrittenFile, content arrow.RecordBatch) {
	require.Len(f, file.Partition, f.Spec.NumFields())
	for i, actual := range file.Partition {
		field := f.Spec.Field(i)
		source, _ := f.Schema.FindTypeByID(field.SourceID())
		column := batch.Column(content, field.SourceID())
		for row := range column.Len() {
			value := batch.Literal(column, source, row)
			var expected []byte
			result := field.Transform.Apply(iceberg.Optional[iceberg.Literal]{Val: value, Valid: value != nil})
			if result.Valid {
				expected = scalar.ToBytes(result.Val)
			}
			if !bytes.Equal(expected, actual) || (expected == nil) != (actual == nil) {
				require.Equal(f, expected, actual, "%s of %v", field.Name, value)
			}
		}
	}
}

func (f *fixture) listStoredFiles() (paths []string) {
	for info, err := range f.FS.List(context.Background(), f.Location) {
		require.NoError(f, err)
		paths = append(paths, info.Path)
	}
	spills, err := os.ReadDir(f.SpillDir)
	require.NoError(f, err)
	require.Empty(f, spills)
	return paths
}

func (f *fixture) sortRows(rows arrow.RecordBatch) arrow.RecordBatch {
	keys, err := f.Order.Keys(rows)
	require.NoError(f, err)
	order := make([]int32, rows.NumRows())
	for i := range order {
		order[i] = int32(i)
	}
	slices.SortStableFunc(order, func(a, b int32) int { return bytes.Compare(keys.Value(int(a)), keys.Value(int(b))) })
	return batch.Take(rows, order)
}

func splitIntoBatches(rows arrow.RecordBatch, size int) batch.Stream {
	var batches []arrow.RecordBatch
	for from := 0; from < int(rows.NumRows()); from += size {
		to := min(from+size, int(rows.NumRows()))
		batches = append(batches, batch.Slice(rows, from, to), batch.Slice(rows, 0, 0))
	}
	return batch.NewStream(batches...)
}

func requireSameRows(t *testing.T, expected, actual []string) {
	t.Helper()
	require.Equal(t, slices.Sorted(slices.Values(expected)), slices.Sorted(slices.Values(actual)))
}

func TestWritePreservesRowsUnderRandomSettings(t *testing.T) {
	orders := []string{
		"", "string, id", "double DESC, binary", "boolean, day(timestamp), uuid DESC NULLS FIRST",
		"lower(string), struct.a", "decimal25",
	}
	specs := []string{"", "", "bucket(3, string), boolean", "truncate(1, string)", "bucket(2, struct.a), void(id)"}
	seeds := uint64(30)
	if os.Getenv("RESTCATALOG_SOAK") == "1" {
		seeds = 1500
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			f := newFixture(t, batchtest.AllTypes(), orders[seed%6], specs[seed%5])
			f.MemoryBytes, f.Workers = []int64{1, 400 << 10, 0}[random.IntN(3)], 1+random.IntN(3)
			f.Properties[targetSizeProperty] = []string{"30000", "100000000"}[random.IntN(2)]
			var expected []string
			for range 1 + random.IntN(5) {
				rows := batchtest.Random(random, f.Schema, random.IntN(200))
				expected = append(expected, batchtest.Rows(rows)...)
				if f.Order.IsSorted() && f.Spec.NumFields() == 0 && random.IntN(2) == 0 {
					f.Runs = append(f.Runs, splitIntoBatches(f.sortRows(rows), 1+random.IntN(100)))
				} else {
					f.Inputs = append(f.Inputs, splitIntoBatches(rows, 1+random.IntN(200)))
				}
			}
			_, actual := f.writeAndVerify()
			requireSameRows(t, expected, actual)
			if f.Order.IsUnsorted() && f.Spec.NumFields() == 0 {
				require.True(t, slices.Equal(expected, actual), "the order changed")
			}
		})
	}
}

var narrowSchema = iceberg.NewSchema(0,
	iceberg.NestedField{ID: 1, Name: "k", Type: iceberg.PrimitiveTypes.String},
	iceberg.NestedField{ID: 2, Name: "v", Type: iceberg.PrimitiveTypes.Int64},
	iceberg.NestedField{ID: 3, Name: "ts", Type: iceberg.PrimitiveTypes.Timestamp})

// buildNarrowRows returns rows with the given keys, random values, and times an hour apart around 1970.
func buildNarrowRows(t *testing.T, count int, key func(row int) string) arrow.RecordBatch {
	random := rand.New(rand.NewPCG(1, 2))
	var literals [3][]iceberg.Literal
	for row := range count {
		literals[0] = append(literals[0], iceberg.StringLiteral(key(row)))
		literals[1] = append(literals[1], iceberg.Int64Literal(random.Int64()))
		literals[2] = append(literals[2], iceberg.TimestampLiteral(int64(row-count/2)*3600e6-1))
	}
	schema, err := batch.Schema(narrowSchema)
	require.NoError(t, err)
	columns := make([]arrow.Array, len(literals))
	for i := range literals {
		columns[i], err = batch.FromLiterals(narrowSchema.Field(i).Type, literals[i])
		require.NoError(t, err)
	}
	return batch.New(schema, columns, count)
}

func newKeyGenerator(distinct int) func(int) string {
	return func(row int) string { return fmt.Sprint("key-", row*7919%distinct) }
}

func TestFilesRollOverNearTargetSizeAtKeyBoundaries(t *testing.T) {
	rows := buildNarrowRows(t, 30_000, newKeyGenerator(1000))
	for _, c := range []struct{ target, memory int64 }{
		{32 << 10, 0}, {100 << 10, 0}, {100 << 10, 1 << 20}, {1 << 20, 1 << 20},
	} {
		f := newFixture(t, narrowSchema, "k, v", "")
		f.Properties[targetSizeProperty], f.MemoryBytes = fmt.Sprint(c.target), c.memory
		f.Inputs = []batch.Stream{splitIntoBatches(rows, 7000)}
		written, actual := f.writeAndVerify()
		require.Len(t, actual, 30_000)
		require.Equal(t, c.target == 1<<20, len(written) == 1)
		for i, file := range written[:len(written)-1] {
			require.InEpsilon(t, c.target, file.FileSizeBytes, 0.22, "%+v", c)
			require.Equal(t, sortorder.InitialID, *file.SortOrderID)
			require.Less(t, string(file.Column(1).Upper), string(written[i+1].Column(1).Lower), "%+v", c)
		}
	}
}

func TestRowGroupCountIsLimitedPerFile(t *testing.T) {
	fields := narrowSchema.Fields()
	for id := len(fields) + 1; id <= 2000; id++ {
		fields = append(fields, iceberg.NestedField{
			ID: id, Name: fmt.Sprint("sparse", id), Type: iceberg.PrimitiveTypes.Int64,
		})
	}
	wideSchema := iceberg.NewSchema(0, fields...)
	rows, err := batch.Conform(buildNarrowRows(t, 20, newKeyGenerator(1000)), wideSchema)
	require.NoError(t, err)
	for _, order := range []string{"k", ""} {
		f := newFixture(t, wideSchema, order, "")
		f.Properties["write.parquet.compression-codec"] = "uncompressed"
		f.Properties["write.parquet.row-group-limit"], f.MemoryBytes = "1", 8<<20
		f.Inputs = []batch.Stream{splitIntoBatches(rows, 7)}
		written, actual := f.writeAndVerify()
		requireSameRows(t, batchtest.Rows(rows), actual)
		require.Len(t, written, 2)
		require.Len(t, written[0].SplitOffsets, MaxRowGroups(wideSchema))
	}
}

func TestFilesRollOverWithinEqualKeys(t *testing.T) {
	f := newFixture(t, narrowSchema, "k", "")
	rows := buildNarrowRows(t, 20_000, func(int) string { return "same" })
	f.Properties[targetSizeProperty], f.MemoryBytes = "50000", 512<<10
	f.Inputs = []batch.Stream{splitIntoBatches(rows, 3000)}
	written, actual := f.writeAndVerify()
	requireSameRows(t, batchtest.Rows(rows), actual)
	require.Greater(t, len(written), 3)
}

func TestOneFilePerPartition(t *testing.T) {
	for spec, expected := range map[string]int{
		"hour(ts)": 240, "day(ts)": 11, "month(ts)": 2, "year(ts), k": 6, "bucket(2, v)": 2,
	} {
		f := newFixture(t, narrowSchema, "v", spec)
		f.MemoryBytes, f.Inputs = 1, []batch.Stream{splitIntoBatches(buildNarrowRows(t, 240, newKeyGenerator(3)), 50)}
		written, _ := f.writeAndVerify()
		require.Len(t, written, expected, spec)
	}
}

func TestTooManyPartitionsAreRejected(t *testing.T) {
	f := newFixture(t, narrowSchema, "", "v")
	f.Inputs = []batch.Stream{batch.NewStream(buildNarrowRows(t, MaxFiles+1, func(int) string { return "" }))}
	_, err := Write(t.Context(), f.Request)
	require.True(t, fault.Is(err, fault.TooLarge), err)
	require.Empty(t, f.listStoredFiles())
}

func TestUnsortedRunReturnsUnsortedError(t *testing.T) {
	f := newFixture(t, narrowSchema, "v", "")
	f.Properties[targetSizeProperty], f.MemoryBytes = "10000", 1<<20
	rows := buildNarrowRows(t, 5000, newKeyGenerator(10))
	sortedRows := f.sortRows(rows)
	for name, unsortedRun := range map[string]batch.Stream{
		"within a batch": batch.NewStream(rows),
		"in the last batch": batch.NewStream(
			batch.Slice(sortedRows, 1, 2000), batch.Slice(sortedRows, 2000, 4000),
			batch.Slice(sortedRows, 4000, 5000), batch.Slice(sortedRows, 0, 1)),
	} {
		f.Runs = []batch.Stream{splitIntoBatches(sortedRows, 500), unsortedRun}
		_, err := Write(t.Context(), f.Request)
		require.Equal(t, &batch.UnsortedError{Stream: 1}, err, name)
		require.Empty(t, f.listStoredFiles())
	}
}

func TestStorageErrorRemovesWrittenFiles(t *testing.T) {
	rows := buildNarrowRows(t, 3000, newKeyGenerator(100))
	for _, order := range []string{"", "k"} {
		f := newFixture(t, narrowSchema, order, "")
		f.Properties[targetSizeProperty], f.Inputs = "20000", []batch.Stream{splitIntoBatches(rows, 500)}
		f.Properties["restcatalog.index.columns"] = "k"
		for failingCall := int64(1); ; failingCall++ {
			var calls atomic.Int64
			f.warehouse.SetHook(func(_ context.Context, op storage.Op, _ string) error {
				if (op == storage.OpCreate || op == storage.OpClose) && calls.Add(1) == failingCall {
					return errors.New("outage")
				}
				return nil
			})
			written, err := Write(t.Context(), f.Request)
			if err == nil {
				require.Greater(t, len(written), 1)
				require.Len(t, f.listStoredFiles(), 2*len(written), "each file has an index")
				require.NoError(t, Discard(t.Context(), f.FS, written))
				require.Empty(t, f.listStoredFiles())
				break
			}
			require.True(t, fault.Is(err, fault.Unavailable), err)
			require.Empty(t, f.listStoredFiles())
		}
	}
}

func TestInputErrorRemovesWrittenFiles(t *testing.T) {
	inputErr := errors.New("broken")
	for _, mode := range []string{"unsorted", "input", "run"} {
		for _, failure := range []string{"broken", "panic", "canceled"} {
			f := newFixture(t, narrowSchema, map[bool]string{false: "v"}[mode == "unsorted"], "")
			f.Properties[targetSizeProperty], f.MemoryBytes = "10000", 256<<10
			rows := buildNarrowRows(t, 4000, newKeyGenerator(100))
			if mode == "run" {
				rows = f.sortRows(rows)
			}
			ctx, cancel := context.WithCancel(t.Context())
			var activeStreams atomic.Int64
			newStream := func(fails bool) batch.Stream {
				return func(yield func(arrow.RecordBatch, error) bool) {
					activeStreams.Add(1)
					defer activeStreams.Add(-1)
					for b, err := range splitIntoBatches(rows, 200) {
						if !yield(b, err) {
							return
						}
					}
					switch {
					case !fails:
					case failure == "panic":
						panic(inputErr)
					case failure == "canceled":
						cancel()
					default:
						yield(nil, inputErr)
					}
				}
			}
			f.Inputs = []batch.Stream{newStream(false), newStream(true), newStream(false)}
			if mode == "run" {
				f.Inputs, f.Runs = nil, f.Inputs
			}
			_, err := Write(ctx, f.Request)
			cancel()
			require.ErrorContains(t, err, failure, mode)
			require.Zero(t, activeStreams.Load())
			require.Empty(t, f.listStoredFiles())
		}
	}
}

func TestMissingSpillDirReturnsUnavailable(t *testing.T) {
	f := newFixture(t, narrowSchema, "k", "")
	request := f.Request
	request.SpillDir = f.SpillDir + "/missing"
	request.Inputs = []batch.Stream{splitIntoBatches(buildNarrowRows(t, 5000, newKeyGenerator(100)), 500)}
	request.MemoryBytes = 64 << 10
	_, err := Write(t.Context(), request)
	require.True(t, fault.Is(err, fault.Unavailable), err)
	require.Empty(t, f.listStoredFiles())

	request.MemoryBytes = 0
	_, err = Write(t.Context(), request)
	require.NoError(t, err, "rows that fit need no disk")
}
