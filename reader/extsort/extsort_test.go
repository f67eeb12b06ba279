package extsort

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
)

var numberSchema = arrow.NewSchema([]arrow.Field{{Name: "n", Type: arrow.PrimitiveTypes.Int64}}, nil)

func getNumbers(rows arrow.RecordBatch) []int64 { return rows.Column(0).(*array.Int64).Int64Values() }

func copyNumbers(chunk Chunk) ([]int64, error) { return slices.Clone(getNumbers(chunk.Gather())), nil }

func encodeNumberKeys(rows arrow.RecordBatch) (batch.Strings, error) {
	keys := batch.Strings{Offsets: []int32{0}}
	for _, number := range getNumbers(rows) {
		keys.Data = binary.BigEndian.AppendUint64(keys.Data, uint64(number))
		keys.Offsets = append(keys.Offsets, int32(len(keys.Data)))
	}
	return keys, nil
}

// sortFixture is a request with three unsorted inputs and two runs, whose keys repeat.
type sortFixture struct {
	Request
	numbers       []int64 // in input order
	activeStreams atomic.Int64
}

func newSortFixture(t *testing.T, memoryBytes int64) *sortFixture {
	f := &sortFixture{
		Schema: numberSchema, EncodeKeys: encodeNumberKeys, MemoryBytes: memoryBytes, SpillDir: t.TempDir(),
	}
	random := rand.New(rand.NewPCG(1, 2))
	for streamIndex := range 5 {
		numbers := make([]int64, 20_000)
		for i := range numbers {
			numbers[i] = random.Int64N(30_000)
		}
		if streamIndex < 3 {
			f.Inputs = append(f.Inputs, f.newStream(numbers))
		} else {
			slices.Sort(numbers)
			f.Runs = append(f.Runs, f.newStream(numbers))
		}
		f.numbers = append(f.numbers, numbers...)
	}
	return f
}

func (f *sortFixture) newStream(numbers []int64) batch.Stream {
	return func(yield func(arrow.RecordBatch, error) bool) {
		f.activeStreams.Add(1)
		defer f.activeStreams.Add(-1)
		for values := range slices.Chunk(numbers, 700) {
			builder := array.NewInt64Builder(memory.DefaultAllocator)
			builder.AppendValues(values, nil)
			if !yield(batch.New(numberSchema, []arrow.Array{builder.NewArray()}, len(values)), nil) {
				return
			}
		}
	}
}

func (f *sortFixture) collect(t *testing.T) (numbers []int64, err error) {
	for values, err := range Sort(t.Context(), f.Request, copyNumbers) {
		if err != nil {
			return nil, err
		}
		numbers = append(numbers, values...)
	}
	return numbers, nil
}

func TestSortReturnsEveryRowInKeyOrder(t *testing.T) {
	for _, memoryBytes := range []int64{1, 512 << 10, 64 << 20} {
		f := newSortFixture(t, memoryBytes)
		actual, err := f.collect(t)
		require.NoError(t, err)
		require.True(t, slices.Equal(slices.Sorted(slices.Values(f.numbers)), actual), "MemoryBytes %d", memoryBytes)
	}
}

func TestSortWithoutKeysPreservesInputOrder(t *testing.T) {
	f := newSortFixture(t, 512<<10)
	f.EncodeKeys = nil
	actual, err := f.collect(t)
	require.NoError(t, err)
	require.True(t, slices.Equal(f.numbers, actual))
}

func TestSortSpillsOnlyAboveMemoryLimit(t *testing.T) {
	f := newSortFixture(t, 512<<10)
	f.SpillDir += "/missing"
	_, err := f.collect(t)
	require.True(t, fault.Is(err, fault.Unavailable), err)

	f.MemoryBytes = 64 << 20
	_, err = f.collect(t)
	require.NoError(t, err)
}

func TestSortReleasesInputsWhenConsumerStops(t *testing.T) {
	f := newSortFixture(t, 8<<20)
	f.Inputs = nil
	f.Runs = slices.Repeat(f.Runs, 20)
	for _, err := range Sort(t.Context(), f.Request, copyNumbers) {
		require.NoError(t, err)
		require.Positive(t, f.activeStreams.Load())
		break
	}
	require.Zero(t, f.activeStreams.Load())
}

func TestSortReturnsPanicInConvertAsError(t *testing.T) {
	f := newSortFixture(t, 64<<20)
	var lastErr error
	for _, err := range Sort(t.Context(), f.Request, func(Chunk) (int, error) { panic("convert failed") }) {
		lastErr = err
	}
	require.ErrorContains(t, lastErr, "convert failed")
	require.Zero(t, f.activeStreams.Load())
}

func TestSortToFileReleasesInputsAndReturnsSortedRows(t *testing.T) {
	f := newSortFixture(t, 512<<10)
	file, err := SortToFile(t.Context(), f.Request)
	require.NoError(t, err)
	defer file.Close()
	require.Zero(t, f.activeStreams.Load())

	var actual []int64
	for rows, err := range file.Read(t.Context()) {
		require.NoError(t, err)
		actual = append(actual, getNumbers(rows)...)
	}
	require.True(t, slices.Equal(slices.Sorted(slices.Values(f.numbers)), actual))
}
