package integration_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/server/servertest"
)

func TestWritePathPropertiesCannotEscapeTableLocation(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	other, outside := s.CreateTable("other", ""), t.TempDir()
	table := s.CreateTable("t", "")
	own, otherDirectory := table.LocalPath(table.Load().Location), other.LocalPath(other.Load().Location)
	for i, path := range []string{
		outside, otherDirectory + "/outside", own + "/../" + filepath.Base(otherDirectory) + "/outside", own +
			"-outside",
	} {
		table.SetProperty("write.data.path", path)
		table.SetProperty("write.metadata.path", path)
		table.Insert(int64(i))
	}
	table.Compact("")
	assert.ElementsMatch(t, []int64{0, 1, 2, 3}, table.ReadIDs(""))
	assert.NoDirExists(t, otherDirectory+"/outside")
	assert.NoDirExists(t, own+"-outside")

	require.NoError(t, os.Symlink(outside, own+"/link"))
	table.SetProperty("write.data.path", own+"/link")
	s.Do("POST", table.Path+"/rows", `[{"id": 4}]`).RequireError(403, "symbolic link")
	remaining, err := os.ReadDir(outside)
	require.NoError(t, err)
	assert.Empty(t, remaining)
}

func TestReadsRejectManifestEntriesInAnotherTable(t *testing.T) {
	t.Parallel()
	s := servertest.New(t)
	other := s.CreateTable("other", "")
	secret := other.LocalPath(other.AddEngineFile(nil, 424242).Path)
	require.Len(t, other.ReadSortedLines(""), 1, "this read caches the footer")
	for name, formatPath := range map[string]func(own string) string{
		"plain": func(string) string { return secret },
		"dots": func(own string) string {
			return own + "/data/../../.." + secret[len(filepath.Dir(filepath.Dir(own))):]
		},
		"link": func(own string) string {
			require.NoError(t, os.Symlink(secret, own+"/link.parquet"))
			return own + "/link.parquet"
		},
	} {
		table := s.CreateTable(name, "id", tablemeta.PropIndexColumns, "id")
		table.AddEngineFile(func(f *manifest.File) {
			f.Path, f.Columns = formatPath(table.LocalPath(table.Load().Location)), nil
		}, 1)
		table.Read().RequireError(403)
		table.Read("ordered", "true").RequireError(403)
		side := map[string]any{"table": table.ID, "key": "id"}
		s.Do("POST", "/api/v1/join-plans", map[string]any{"build": side, "probe": side}).RequireError(403)
		assert.JSONEq(t, `{"indexed-files": 0, "unreadable-files": 1}`, table.Post("index").RequireOK().String())
		for _, call := range []string{"/files?row-groups=true", "/explain?where=id%3D1", "/check"} {
			assert.NotContains(t, s.Do("GET", table.Path+call, nil).RequireOK().String(), "424242", "%s %s", name, call)
		}
	}
}
