// Package metadatatest builds a catalog on a temporary database and warehouse.
package metadatatest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/db/dbtest"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/internal/storage/storagetest"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// Namespace exists in every Fixture.
var Namespace = ident.Namespace{"db"}

// Fixture is a catalog with its dependencies. metadata.New(f.Config) simulates a second server.
type Fixture struct {
	metadata.Config
	Catalog *metadata.Catalog
	Dir     string // the warehouse
}

// New returns a fixture that is cleaned up with the test. Table locations may also be under the allowed prefixes.
func New(t testing.TB, allowed ...string) *Fixture {
	t.Helper()
	budget := memory.New(1 << 30)
	f := &Fixture{
		DB: dbtest.Open(t), Warehouse: storagetest.Warehouse(t, allowed...), Budget: budget,
		Manifests: manifest.NewCache(budget.CacheBytes(memory.Manifests), nil), RestoreWindow: time.Hour}
	f.Catalog = metadata.New(f.Config)
	f.Dir, _ = storage.LocalPath(f.Warehouse.Root())
	require.NoError(t, f.Catalog.CreateNamespace(t.Context(), Namespace, nil))
	return f
}

// CreateTable creates a table in Namespace.
func (f *Fixture) CreateTable(t testing.TB, name string, definition tablemeta.Definition) *metadata.Table {
	t.Helper()
	table, err := f.Catalog.CreateTable(t.Context(), ident.Table{Namespace: Namespace, Name: name}, definition)
	require.NoError(t, err)
	return table
}
