package servertest

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"uuid"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetwrite"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/scan"
)

// ToLongLiterals converts values to Iceberg literals.
func ToLongLiterals(values []int64) (literals []iceberg.Literal) {
	for _, value := range values {
		literals = append(literals, iceberg.Int64Literal(value))
	}
	return literals
}

// WriteEngineFile writes a Parquet file as an external engine would, and returns its manifest entry, which has no
// column statistics. It commits nothing.
func (table *Table) WriteEngineFile(
	loaded *metadata.Table, fields []iceberg.NestedField, columns ...[]iceberg.Literal,
) manifest.File {
	schema := iceberg.NewSchema(0, fields...)
	layout, err := batch.Schema(schema)
	require.NoError(table.T, err)
	arrays := make([]arrow.Array, len(fields))
	for i := range fields {
		arrays[i], err = batch.FromLiterals(fields[i].Type, columns[i])
		require.NoError(table.T, err)
	}
	var data bytes.Buffer
	require.NoError(table.T,
		parquetwrite.Write(&data, schema, nil, batch.NewStream(batch.New(layout, arrays, len(columns[0])))))
	file := manifest.File{
		Path: storage.Join(loaded.Location, "data", uuid.New().String()+".parquet"), Format: manifest.Parquet,
		RecordCount: int64(len(columns[0])), FileSizeBytes: int64(data.Len()),
	}
	require.NoError(table.T, loaded.FS.WriteFile(table.T.Context(), file.Path, data.Bytes()))
	return file
}

// WriteIDFile is WriteEngineFile for a file with only the column IDField.
func (table *Table) WriteIDFile(loaded *metadata.Table, ids ...int64) manifest.File {
	return table.WriteEngineFile(loaded, []iceberg.NestedField{IDField}, ToLongLiterals(ids))
}

// CommitFiles commits the data or delete files that build returns for the current metadata.
func (table *Table) CommitFiles(build func(*metadata.Table) []manifest.File) {
	table.T.Helper()
	table.Update(func(loaded *metadata.Table) []tablemeta.Update {
		files := build(loaded)
		if len(files) == 0 {
			return nil
		}
		result, err := snapshot.Builder{
			FS: loaded.FS, Manifests: table.Server.Manifests, Metadata: loaded.Metadata,
		}.RowDelta(table.T.Context(), files)
		require.NoError(table.T, err)
		return result.Updates
	})
}

// AddEngineFile commits a file with ids in the given order, under partition spec 0. If change is not nil, it modifies
// the manifest entry first.
func (table *Table) AddEngineFile(change func(*manifest.File), ids ...int64) (file manifest.File) {
	table.CommitFiles(func(loaded *metadata.Table) []manifest.File {
		file = table.WriteIDFile(loaded, ids...)
		if change != nil {
			change(&file)
		}
		return []manifest.File{file}
	})
	return file
}

// DeleteByEquality commits an equality delete file for ids.
func (table *Table) DeleteByEquality(ids ...int64) {
	table.AddEngineFile(func(f *manifest.File) {
		f.Content, f.EqualityIDs = manifest.EqualityDeletes, []int{IDField.ID}
	}, ids...)
}

// DeleteByPosition commits one position delete file for each partition, or deletion vectors from format version 3.
func (table *Table) DeleteByPosition(ids ...int64) {
	table.CommitFiles(func(loaded *metadata.Table) []manifest.File {
		tasks := table.PlanTasks(loaded)
		slices.SortFunc(tasks, func(a, b pruning.Task) int { return strings.Compare(a.File.Path, b.File.Path) })
		if loaded.FormatVersion >= 3 {
			return table.writeDeletionVectors(loaded, tasks, ids)
		}
		return table.writePositionDeletes(loaded, tasks, ids)
	})
}

// findPositions returns the positions of a task's live rows, divided by whether their ID is in ids.
func (table *Table) findPositions(loaded *metadata.Table, task pruning.Task, ids []int64) (matching, others []int64) {
	for _, row := range table.ScanTask(loaded, task, IDField, scan.PositionField) {
		if id, position := row[0], row[1]; slices.Contains(ids, id) {
			matching = append(matching, position)
		} else {
			others = append(others, position)
		}
	}
	return matching, others
}

func (table *Table) writePositionDeletes(loaded *metadata.Table, tasks []pruning.Task, ids []int64) []manifest.File {
	type partitionDeletes struct {
		dataFile         manifest.File
		paths, positions []iceberg.Literal
	}
	partitions := map[string]*partitionDeletes{}
	for _, task := range tasks {
		key := snapshot.PartitionKey(&task.File)
		matching, _ := table.findPositions(loaded, task, ids)
		for _, position := range matching {
			if partitions[key] == nil {
				partitions[key] = &partitionDeletes{dataFile: task.File}
			}
			deletes := partitions[key]
			deletes.paths = append(deletes.paths, iceberg.StringLiteral(task.File.Path))
			deletes.positions = append(deletes.positions, iceberg.Int64Literal(position))
		}
	}
	var files []manifest.File
	for _, key := range slices.Sorted(maps.Keys(partitions)) {
		deletes := partitions[key]
		file := table.WriteEngineFile(loaded, []iceberg.NestedField{
			{ID: manifest.DeletePathID, Name: "file_path", Type: iceberg.PrimitiveTypes.String, Required: true},
			{ID: manifest.DeletePosID, Name: "pos", Type: iceberg.PrimitiveTypes.Int64, Required: true},
		}, deletes.paths, deletes.positions)
		file.Content = manifest.PositionDeletes
		file.SpecID, file.Partition = deletes.dataFile.SpecID, deletes.dataFile.Partition
		files = append(files, file)
	}
	return files
}

func (table *Table) writeDeletionVectors(loaded *metadata.Table, tasks []pruning.Task, ids []int64) []manifest.File {
	var files []manifest.File
	for _, task := range tasks {
		matching, others := table.findPositions(loaded, task, ids)
		if len(matching) == 0 {
			continue
		}
		// RowDelta cannot replace a deletion vector, so a file that already has one gets an equality delete.
		if slices.ContainsFunc(task.Deletes, (*manifest.File).IsDeletionVector) {
			file := table.WriteIDFile(loaded, ids...)
			file.Content, file.EqualityIDs = manifest.EqualityDeletes, []int{IDField.ID}
			files = append(files, file)
			continue
		}
		// A deletion vector must also contain the rows that were already deleted.
		deleted := roaring64.New()
		deleted.AddRange(0, uint64(task.File.RecordCount))
		for _, position := range others {
			deleted.Remove(uint64(position))
		}
		files = append(files, table.writeDeletionVector(loaded, task.File, deleted))
	}
	return files
}

// writeDeletionVector encodes the blob independently of the server's own encoder.
func (table *Table) writeDeletionVector(
	loaded *metadata.Table, dataFile manifest.File, positions *roaring64.Bitmap,
) manifest.File {
	const puffinMagic, vectorMagic = "PFA1", "\xD1\xD3\x39\x64"
	bitmap, err := positions.ToBytes()
	require.NoError(table.T, err)
	vector := append([]byte(vectorMagic), bitmap...)
	blob := binary.BigEndian.AppendUint32(nil, uint32(len(vector)))
	blob = append(blob, vector...)
	blob = binary.BigEndian.AppendUint32(blob, crc32.ChecksumIEEE(vector))
	file := manifest.File{
		Content:            manifest.PositionDeletes,
		Format:             manifest.Puffin,
		Path:               storage.Join(loaded.Location, "data", uuid.New().String()+".puffin"),
		SpecID:             dataFile.SpecID,
		Partition:          dataFile.Partition,
		RecordCount:        int64(positions.GetCardinality()),
		FileSizeBytes:      int64(len(puffinMagic) + len(blob)),
		ReferencedDataFile: dataFile.Path,
		ContentOffset:      int64(len(puffinMagic)),
		ContentSizeBytes:   int64(len(blob)),
	}
	require.NoError(table.T, loaded.FS.WriteFile(table.T.Context(), file.Path, append([]byte(puffinMagic), blob...)))
	return file
}
