package compaction_test

import (
	"slices"
	"testing"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server/servertest"
)

// addWrongPartitionDelete deletes a data file's first row, with a delete file that has the default spec and no
// statistics.
func addWrongPartitionDelete(table *servertest.Table, dataPath string, partition ...[]byte) {
	table.CommitFiles(func(loaded *metadata.Table) []manifest.File {
		file := table.WriteEngineFile(loaded, []iceberg.NestedField{
			{ID: manifest.DeletePathID, Name: "file_path", Type: iceberg.PrimitiveTypes.String, Required: true},
			{ID: manifest.DeletePosID, Name: "pos", Type: iceberg.PrimitiveTypes.Int64, Required: true},
		}, []iceberg.Literal{iceberg.StringLiteral(dataPath)}, servertest.ToLongLiterals([]int64{0}))
		file.Content, file.SpecID, file.Partition = manifest.PositionDeletes, loaded.DefaultSpecID, partition
		return []manifest.File{file}
	})
}

func TestCompactionKeepsConcurrentDeleteInWrongPartition(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "")
	dataPath := table.AddEngineFile(nil, 1, 2).Path
	table.Insert(3)
	table.PartitionBy(iceberg.BucketTransform{NumBuckets: 1})

	response := table.RunDuringPost("compact", func() { addWrongPartitionDelete(table, dataPath, nil) })
	assert.Contains(t, response.RequireOK().String(), "filed under spec 1")
	var livePaths []string
	for _, task := range table.PlanTasks(table.Load()) {
		livePaths = append(livePaths, task.File.Path)
	}
	assert.True(t, slices.Contains(livePaths, dataPath))
	assert.Equal(t, 1, table.GetHealth().DeleteFiles)
	table.RequireCheckProblem(dataPath + ": it is in partition spec 0")
}

func TestNameMappingChangeDuringACompactionIsAConflict(t *testing.T) {
	t.Parallel()
	table := servertest.New(t).CreateTable("t", "")
	table.AddEngineFile(nil, 1)
	table.AddEngineFile(nil, 2)

	table.RunDuringPost("compact", func() {
		table.SetProperty(tablemeta.PropNameMapping, `[{"field-id": 1, "names": ["id"]}]`)
	}).RequireOK()
	require.Contains(t, table.Server.Do("GET", "/metrics", nil).RequireOK().String(),
		"restcatalog_compaction_conflicts_total 1")
	assert.Equal(t, 1, table.GetHealth().Files)
}
