package scan

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetwrite"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
)

var nameField = iceberg.NestedField{ID: 2, Name: "name", Type: iceberg.PrimitiveTypes.String}

// keyRow is a row of (id, name). A negative number represents null.
type keyRow [2]int

func buildBatch(t *testing.T, schema *iceberg.Schema, columns ...[]iceberg.Literal) arrow.RecordBatch {
	arrowSchema, err := batch.Schema(schema)
	require.NoError(t, err)
	arrays := make([]arrow.Array, len(columns))
	for i, values := range columns {
		arrays[i], err = batch.FromLiterals(schema.Field(i).Type, values)
		require.NoError(t, err)
	}
	return batch.New(arrowSchema, arrays, len(columns[0]))
}

func buildKeyBatch(t *testing.T, rows []keyRow) arrow.RecordBatch {
	ids, names := make([]iceberg.Literal, len(rows)), make([]iceberg.Literal, len(rows))
	for i, row := range rows {
		if row[0] >= 0 {
			ids[i] = iceberg.Int64Literal(row[0])
		}
		if row[1] >= 0 {
			names[i] = iceberg.StringLiteral(strings.Repeat("x", row[1]%40) + fmt.Sprint(row[1]))
		}
	}
	return buildBatch(t, iceberg.NewSchema(0, idField, nameField), ids, names)
}

func collectPositions(t *testing.T, rows batch.Stream) (positions []int64) {
	for b, err := range rows {
		require.NoError(t, err)
		positions = append(positions, column.Values[int64](b.Column(0))...)
	}
	return positions
}

func TestEqualityDeletesMatchModelAtEveryMemoryLimit(t *testing.T) {
	table, random := newTable(t, iceberg.NewSchema(0, idField, nameField)), rand.New(rand.NewPCG(3, 4))
	generateRows := func(rowCount int) (rows []keyRow) {
		for range rowCount {
			if random.IntN(10) == 0 { // few keys, which repeat within and across files
				rows = append(rows, keyRow{random.IntN(4) - 1, random.IntN(4) - 1})
			} else {
				rows = append(rows, keyRow{random.IntN(9000), random.IntN(9000)})
			}
		}
		return rows
	}
	dataRows := generateRows(3000)
	data := writeFile(t, table, nil, buildKeyBatch(t, dataRows[:40]), buildKeyBatch(t, dataRows[40:]))
	tasks := slices.Repeat([]pruning.Task{{File: data}}, 5)
	deletedRows := make([]map[int]bool, len(tasks))
	for i := range tasks {
		deletedRows[i] = map[int]bool{}
	}
	for fileIndex, rowCount := range []int{5, 20, 7, 4000, 1, 9000, 300, 300, 300, 30, 2, 900} {
		equalityIDs := [][]int{{1}, {2}, {2, 1}}[fileIndex%3]
		getKey := func(row keyRow) (key keyRow) {
			for _, id := range equalityIDs {
				key[id-1] = row[id-1]
			}
			return key
		}
		rows, keys := append(generateRows(rowCount), dataRows[fileIndex*100]), map[keyRow]bool{}
		for _, row := range rows {
			keys[getKey(row)] = true
		}
		file := writeFile(t, table, nil, buildKeyBatch(t, rows))
		file.Content, file.EqualityIDs, file.RecordCount = manifest.EqualityDeletes, equalityIDs, int64(len(rows))
		for i := range tasks {
			if random.IntN(2) == 0 {
				continue
			}
			tasks[i].Deletes = append(tasks[i].Deletes, &file)
			for position, row := range dataRows {
				deletedRows[i][position] = deletedRows[i][position] || keys[getKey(row)]
			}
		}
	}
	for workBytes, expectSpill := range map[int64]bool{8 << 10: true, 1 << 20: true, 64 << 20: false} {
		s := openScan(t, 1<<30, Request{Metadata: table, Schema: iceberg.NewSchema(0, PositionField)})
		s.scanner.workBytes, s.scanner.spillDir = workBytes, t.TempDir()
		var expected []int64
		for position := range len(tasks) * len(dataRows) {
			if !deletedRows[position/len(dataRows)][position%len(dataRows)] {
				expected = append(expected, int64(position%len(dataRows)))
			}
		}
		require.Equal(t, expected, collectPositions(t, s.ReadTasks(t.Context(), pipeline.FromValues(tasks...))))
		for i, task := range tasks {
			resolved, err := s.ResolveEqualityDeletes(t.Context(), task)
			require.NoError(t, err)
			for position := range dataRows {
				require.Equal(t, deletedRows[i][position], resolved.ContainsInt(position))
			}
		}
		require.LessOrEqual(t, s.equality.keyBytes, s.scanner.getMaxDeleteBytes())
		require.Equal(t, expectSpill, len(s.equality.indexes["[1]"].spill.runs) > 0)
		s.Close()
		spillFiles, err := os.ReadDir(s.scanner.spillDir)
		require.NoError(t, err)
		require.Empty(t, spillFiles)
	}
}

func TestSpilledRunsAreMergedRegardlessOfLastRunSize(t *testing.T) {
	const recordsPerRun = 100
	for _, keyCount := range []int{20 * recordsPerRun, 20*recordsPerRun + 1} {
		spill := keySpill{directory: t.TempDir(), maxBufferBytes: recordsPerRun * int64(unsafe.Sizeof(keyRecord{}))}
		ids := make([]int64, keyCount)
		for i := range ids {
			ids[i] = int64(i)
		}
		keys, err := (&equalityIndex{fieldIDs: []int{idField.ID}}).encodeKeys(buildIDBatch(t, ids...))
		require.NoError(t, err)
		require.NoError(t, spill.addKeys(t.Context(), keys, 1))
		require.NoError(t, spill.flush(t.Context()))
		require.Len(t, spill.runs, 1)
		require.EqualValues(t, keyCount, spill.runs[0].recordCount)
		spill.close()
	}
}

func TestSpillFailureFailsScan(t *testing.T) {
	table := newTable(t, iceberg.NewSchema(0, idField))
	keys := writeFile(t, table, nil, buildIDBatch(t, make([]int64, 1000)...))
	keys.Content, keys.EqualityIDs = manifest.EqualityDeletes, []int{1}
	task := pruning.Task{File: writeFile(t, table, nil, buildIDBatch(t, 0, 1)), Deletes: []*manifest.File{&keys}}
	s := openScan(t, 1<<30, Request{Metadata: table, Schema: table.CurrentSchema()})
	s.scanner.workBytes, s.scanner.spillDir = 8<<10, filepath.Join(t.TempDir(), "missing")
	for range 2 {
		_, err := batch.Collect(s.ReadTask(t.Context(), task))
		require.Equal(t, fault.Unavailable, fault.KindOf(err))
		require.ErrorContains(t, err, "temporary disk space")
	}
}

func TestPositionDeleteFileLargerThanMemoryLimit(t *testing.T) {
	table := newTable(t, iceberg.NewSchema(0, idField))
	data := writeFile(t, table, nil, buildIDBatch(t, 0, 1, 2))
	paths := []iceberg.Literal{iceberg.StringLiteral(data.Path)}
	positions := []iceberg.Literal{iceberg.Int64Literal(1)}
	for i := range 100 {
		paths = append(paths, iceberg.StringLiteral(fmt.Sprint("other-", i)))
		positions = append(positions, iceberg.Int64Literal(2))
	}
	var encoded bytes.Buffer
	schema := manifest.PositionDeleteSchema()
	rows := buildBatch(t, schema, paths, positions)
	require.NoError(t, parquetwrite.Write(&encoded, schema, nil, batch.NewStream(rows)))
	path := filepath.Join(t.TempDir(), "deletes.parquet")
	deletes := &manifest.File{Content: manifest.PositionDeletes, Format: manifest.Parquet, Path: path}
	require.NoError(t, os.WriteFile(deletes.Path, encoded.Bytes(), 0o600))

	s := openScan(t, 1<<30, Request{Metadata: table, Schema: iceberg.NewSchema(0, PositionField)})
	s.scanner.workBytes = 8 << 10
	task := pruning.Task{File: data, Deletes: []*manifest.File{deletes}}
	require.Equal(t, []int64{0, 2, 0, 2}, collectPositions(t, s.ReadTasks(t.Context(), pipeline.FromValues(task, task))))
}
