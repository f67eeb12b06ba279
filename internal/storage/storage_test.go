package storage_test

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/internal/storage/storagetest"
)

func TestLocal(t *testing.T) { storagetest.Suite(t, storage.Local(), "file://"+t.TempDir()) }

func TestScoped(t *testing.T) {
	files, location := storagetest.Table(t)
	storagetest.Suite(t, files, location)
}

var spellings = map[string]string{
	`abfss://c@a.dfs.core.windows.net/t\data`:   "abfss://c@a.dfs.core.windows.net/t/data",
	"abfss://c@a.dfs.core.windows.net/t./a.b..": "abfss://c@a.dfs.core.windows.net/t/a.b",
	"wasbs://c@a.blob.my.blob.example/k":        "abfss://c@a.dfs.my.blob.example/k",
	`s3://b/t.\data.`:                           `s3://b/t.\data.`,

	"/a/b/": "file:///a/b", "file:/a/./b": "file:///a/b", "file:///a//b": "file:///a/b", "file://localhost/a/b": "file:///a/b",
	"/a/x/../b": "file:///a/b", "/a/%2e%2e/b": "file:///a/%2e%2e/b", "/": "file:///",
	"s3a://b/k//x/": "s3://b/k/x", "S3N://b/": "s3://b", "gcs://b/k": "gs://b/k",
	"wasbs://c@a.blob.core.windows.net/k": "abfss://c@a.dfs.core.windows.net/k",
	"":                                    "", "a/b": "", "file:a": "", "file://host/a": "", "http://127.0.0.1/a": "", "s3:///k": "", "s3://b/k/../x": "",
	`s3://b/k/..\x`: "", "s3://../x": "", "s3://id:secret@b/k": "", "/a\x00": "", "/\xff": "", "/" + strings.Repeat("x", 5000): "",
}

func TestNormalize(t *testing.T) {
	for spelling, want := range spellings {
		got, err := storage.Normalize(spelling)
		assert.Equal(t, want, got, spelling)
		if want == "" {
			assert.NotEqual(t, fault.Internal, fault.KindOf(err), spelling)
			assert.NotContains(t, err.Error(), "secret")
		}
	}
	assert.Equal(t, []string{"s3://b/x", "s3://b"}, storage.Ancestors("s3://b/x/y"))
	assert.Equal(t, []string{"file:///x"}, storage.Ancestors("file:///x/y"))
}

func FuzzNormalize(f *testing.F) {
	for spelling := range spellings {
		f.Add(spelling)
	}
	f.Fuzz(func(t *testing.T, path string) {
		normalized, err := storage.Normalize(path)
		if err != nil || len(normalized) > storage.MaxPathBytes {
			return
		}
		again, err := storage.Normalize(normalized)
		require.NoError(t, err)
		require.Equal(t, normalized, again)
		require.NotContains(t, strings.Split(normalized, "/"), "..")
	})
}

// layout is a warehouse with the table under test, another table, an allowed prefix and a private directory.
type layout struct {
	warehouse *storage.Warehouse
	files     storage.FS
	top       string
}

func newLayout(t *testing.T) layout {
	top := t.TempDir()
	for _, name := range []string{"real/own/f", "real/own2/f", "real/other/f", "allowed/f", "allowed/table/f", "private/f"} {
		require.NoError(t, storage.Local().WriteFile(t.Context(), filepath.Join(top, name), []byte(name)))
	}
	for link, target := range map[string]string{
		"wh": "real", "real/own/to-other": "../other", "real/own/to-private": top + "/private", "real/own/to-file": top + "/private/f",
		"real/own/dangling": top + "/private/new", "real/alias": "other", "allowed/to-private": "../private",
	} {
		require.NoError(t, os.Symlink(target, filepath.Join(top, link)))
	}
	warehouse, err := storage.New(storage.Config{Root: top + "/wh", Allowed: []string{top + "/allowed"}})
	require.NoError(t, err)
	return layout{warehouse, warehouse.Scoped(top+"/wh/own/", func(_ context.Context, path string) (bool, error) {
		return storage.Within("file://"+top+"/allowed/table", path), nil
	}), top}
}

func TestScopedAccessIsLimitedToTheTable(t *testing.T) {
	l, ctx := newLayout(t), t.Context()
	before := storagetest.Paths(t, storage.Local(), l.top)
	for name, readable := range map[string]bool{
		"allowed/f": true, "wh/own2/f": false, "wh/other/f": false, "wh/own/../other/f": false, "wh/own/../../private/f": false,
		"allowed/table/f": false, "allowed/../private/f": false, "private/f": false,
		"wh/own/to-other/f": false, "wh/own/to-private/f": false, "allowed/to-private/f": false,
	} {
		path := l.top + "/" + name
		_, readErr := l.files.ReadFile(ctx, path)
		_, openErr := l.files.Open(ctx, path)
		_, statErr := l.files.Stat(ctx, path)
		_, createErr := l.files.Create(ctx, path+"-new")
		var listErr error
		for _, listErr = range l.files.List(ctx, path[:len(path)-2]) {
			break
		}
		refused := []error{createErr, l.files.WriteFile(ctx, path+"-new", nil), l.files.Remove(ctx, path), listErr}
		if readable {
			assert.NoError(t, errors.Join(readErr, openErr, statErr), name)
		} else {
			refused = append(refused, readErr, openErr, statErr)
		}
		for i, err := range refused {
			assert.True(t, fault.Is(err, fault.Forbidden), "%s, call %d: %v", name, i, err)
		}
	}
	_, err := l.files.ReadFile(ctx, l.top+"/wh/own/to-file")
	assert.ErrorContains(t, err, "symbolic link")
	assert.Error(t, l.files.WriteFile(ctx, l.top+"/wh/own/dangling", nil))
	assert.Equal(t, []string{"file://" + l.top + "/wh/own/f"}, storagetest.Paths(t, l.files, l.top+"/wh/own"))
	assert.ElementsMatch(t, before, storagetest.Paths(t, storage.Local(), l.top))
}

func TestCheckLocation(t *testing.T) {
	l := newLayout(t)
	for name, good := range map[string]bool{
		"wh/new/deep/": true, "wh/own": true, "allowed": true, "allowed/new": true,
		"wh": false, "": false, "wh2": false, "wh/../private": false, "wh/alias": false, "wh/alias/below": false,
		"allowed/to-private": false, "wh/own/f": false, "wh/" + strings.Repeat("x", 300): false,
	} {
		normalized, err := l.warehouse.CheckLocation(t.Context(), l.top+"/"+name)
		if good {
			assert.Equal(t, "file://"+filepath.Join(l.top, name), normalized)
		} else {
			assert.Contains(t, []fault.Kind{fault.Forbidden, fault.Invalid}, fault.KindOf(err), name)
		}
	}
	_, err := l.warehouse.Scoped(l.top+"/private", nil).ReadFile(t.Context(), l.top+"/private/f")
	assert.True(t, fault.Is(err, fault.Forbidden), "a location that is no longer allowed: %v", err)
}

func TestOnlyRegularFilesAreReadAndNoneIsReplaced(t *testing.T) {
	l := newLayout(t)
	require.NoError(t, unix.Mkfifo(l.top+"/wh/own/pipe", 0o600))
	for _, name := range []string{"/wh/own/pipe", "/wh/own"} {
		_, err := l.files.ReadFile(t.Context(), l.top+name)
		assert.True(t, fault.Is(err, fault.Invalid), "%v", err)
	}
	assert.True(t, fault.Is(l.files.WriteFile(t.Context(), l.top+"/wh/own/f", nil), fault.AlreadyExists))
	data, err := l.files.ReadFile(t.Context(), l.top+"/wh/own/f")
	require.NoError(t, err)
	assert.Equal(t, "real/own/f", string(data))
}

func TestFailedWriteRemovesItsFile(t *testing.T) {
	warehouse := storagetest.Warehouse(t)
	files, path := warehouse.Unscoped(), storage.Join(warehouse.Root(), "t", "f")
	for _, failing := range []storage.Op{storage.OpCreate, storage.OpClose} {
		warehouse.SetHook(func(_ context.Context, op storage.Op, _ string) error {
			if op == failing {
				return errors.New("injected")
			}
			return nil
		})
		assert.True(t, fault.Is(files.WriteFile(t.Context(), path, []byte("x")), fault.Unavailable))
		assert.True(t, fault.Is(storage.WriteAll(t.Context(), files, path, []byte("x")), fault.Unavailable))
		assert.Empty(t, storagetest.Paths(t, files, warehouse.Root()))
	}
}

func BenchmarkWriteFile(b *testing.B) {
	files, location := storagetest.Table(b)
	data := slices.Repeat([]byte("x"), 4<<10)
	write := func() {
		assert.NoError(b, files.WriteFile(b.Context(), storage.Join(location, "metadata", rand.Text()), data))
	}
	b.Run("alone", func(b *testing.B) {
		for b.Loop() {
			write()
		}
	})
	b.Run("parallel", func(b *testing.B) {
		b.SetParallelism(8)
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				write()
			}
		})
	})
}
