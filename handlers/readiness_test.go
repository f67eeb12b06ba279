package handlers_test

import (
	"context"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/server"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func TestReadinessRequiresWarehouseAndTemporaryDirectory(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	warehouse, _ := storage.LocalPath(s.Storage.Root())
	for directory, cause := range map[string]string{warehouse: "warehouse", s.SpillDir: "temporary directory"} {
		require.NoError(t, os.Rename(directory, directory+".moved"))
		s.Do("GET", "/readyz", nil).RequireError(503, cause)
		require.NoError(t, os.Rename(directory+".moved", directory))
		s.Do("GET", "/readyz", nil).RequireOK()
		entries, err := os.ReadDir(directory)
		require.NoError(t, err)
		require.Empty(t, entries)
	}
}

// statOnlyStore is an object store whose every Stat fails with err.
type statOnlyStore struct {
	storage.FS
	err error
}

func (s statOnlyStore) Stat(context.Context, string) (storage.Info, error) {
	return storage.Info{}, s.err
}

func TestReadinessRequiresObjectStoreResponse(t *testing.T) {
	t.Parallel()
	for kind, status := range map[fault.Kind]int{fault.NotFound: 200, fault.Forbidden: 200, fault.Unavailable: 503} {
		s := servertest.New(t, func(options *server.Options) {
			options.Warehouse = "s3://bucket/warehouse"
			options.Objects = statOnlyStore{err: fault.New(kind, "injected")}
		})
		s.Do("GET", "/readyz", nil).RequireStatus(status)
	}
}
