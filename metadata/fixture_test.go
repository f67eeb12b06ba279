package metadata_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"
	"uuid"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/metadatatest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

var idColumn = iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64}

type fixture struct {
	*metadatatest.Fixture
	t *testing.T
}

func newFixture(t *testing.T, allowed ...string) fixture {
	return fixture{metadatatest.New(t, allowed...), t}
}

func newIdent(name string) ident.Table {
	return ident.Table{Namespace: metadatatest.Namespace, Name: name}
}

func newDefinition(location string, properties ...string) tablemeta.Definition {
	d := tablemeta.Definition{
		Schema: iceberg.NewSchema(0, idColumn), Location: location, Properties: map[string]string{},
	}
	for i := 0; i < len(properties); i += 2 {
		d.Properties[properties[i]] = properties[i+1]
	}
	return d
}

func (f fixture) createTable(name string, properties ...string) *metadata.Table {
	return f.CreateTable(f.t, name, newDefinition("", properties...))
}

// loadTable loads the table with empty caches.
func (f fixture) loadTable(name string) *metadata.Table {
	table, err := metadata.New(f.Config).LoadTable(f.t.Context(), newIdent(name))
	require.NoError(f.t, err)
	return table
}

// buildAppend returns a client's change that appends to this version of a table: for each origin, one snapshot with one
// new file.
func (f fixture) buildAppend(table *metadata.Table, origins ...string) metadata.Change {
	change := metadata.Change{Ident: table.Ident, Requirements: []tablemeta.Requirement{
		{Type: tablemeta.AssertUUID, UUID: table.UUID}, {Type: tablemeta.AssertRef, Ref: tablemeta.MainBranch},
	}}
	if head := table.CurrentSnapshot(); head != nil {
		change.Requirements[1].SnapshotID = &head.ID
	}
	m := table.Metadata
	for _, origin := range origins {
		file := manifest.File{
			Path: storage.Join(table.Location, "data", uuid.New().String()+".parquet"), Format: manifest.Parquet,
			RecordCount: 1, FileSizeBytes: 1,
		}
		require.NoError(f.t, table.FS.WriteFile(f.t.Context(), file.Path, []byte("x")))
		result, err := snapshot.Builder{
			FS: table.FS, Manifests: f.Manifests, Metadata: m, Origin: origin,
		}.Append(f.t.Context(), []manifest.File{file})
		require.NoError(f.t, err)
		m, err = tablemeta.Apply(m, "", result.Updates, time.Now())
		require.NoError(f.t, err)
		change.Updates = append(change.Updates, result.Updates...)
	}
	return change
}

// buildCreate returns a client's change that completes a staged create, with the snapshots of buildAppend.
func (f fixture) buildCreate(name string, origins ...string) metadata.Change {
	staged, err := f.Catalog.StageTable(f.t.Context(), newIdent(name), newDefinition(""))
	require.NoError(f.t, err)
	return metadata.Change{
		Ident: staged.Ident, Requirements: []tablemeta.Requirement{{Type: tablemeta.AssertCreate}},
		Updates: append([]tablemeta.Update{
			tablemeta.AssignUUID(staged.UUID), tablemeta.AddSchema(staged.CurrentSchema()),
			tablemeta.SetCurrentSchema(tablemeta.LastAdded),
		}, f.buildAppend(staged, origins...).Updates...),
	}
}

const originClient = ""

func (f fixture) commit(change metadata.Change) *metadata.Table {
	table, err := f.Catalog.Commit(f.t.Context(), change)
	require.NoError(f.t, err)
	return table
}

func (f fixture) applyUpdates(name string, updates ...tablemeta.Update) *metadata.Table {
	return f.commit(metadata.Change{Ident: newIdent(name), Updates: updates})
}

// listLiveFiles returns the entries of the current snapshot.
func (f fixture) listLiveFiles(table *metadata.Table) (files []manifest.File) {
	reader := f.Manifests.Reader(table.FS, table.UUID)
	list, err := snapshot.ReadManifestList(f.t.Context(), reader, table.CurrentSnapshot())
	require.NoError(f.t, err)
	for _, info := range list {
		m, err := reader.Open(f.t.Context(), info)
		require.NoError(f.t, err)
		for i := range m.Len() {
			files = append(files, m.FileWithoutStats(i))
		}
	}
	return files
}

// listFiles lists a location's files, or with "" the whole warehouse's.
func (f fixture) listFiles(location string) (paths []string) {
	directory, local := storage.LocalPath(location)
	if !local {
		directory = f.Dir
	}
	err := filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			paths = append(paths, path)
		}
		return err
	})
	if !os.IsNotExist(err) {
		require.NoError(f.t, err)
	}
	return paths
}

func (f fixture) dropTable(name string, purge bool) string {
	tableUUID, err := f.Catalog.DropTable(f.t.Context(), newIdent(name), purge)
	require.NoError(f.t, err)
	return tableUUID
}

func requireFault(t *testing.T, kind fault.Kind, err error) {
	t.Helper()
	require.True(t, fault.Is(err, kind), "expected kind %v, got %v: %v", kind, fault.KindOf(err), err)
}

func getError[T any](_ T, err error) error { return err }
