package storage

import (
	"context"
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// RemoveEmptyDirs removes the empty directories of a local location, including
// the location itself. The location must receive no further writes.
func RemoveEmptyDirs(location string) {
	root, local := LocalPath(location)
	if !local {
		return
	}
	var directories []string
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			directories = append(directories, path)
		}
		return nil
	})
	for _, directory := range slices.Backward(directories) {
		_ = os.Remove(directory) // it fails for one that is not empty
	}
}

// MakeDir creates a local directory for clients that cannot. It does nothing in an object store.
func MakeDir(ctx context.Context, files FS, directory string) error {
	if !IsLocal(directory) {
		return nil
	}
	file, err := files.Create(ctx, Join(directory, rand.Text()))
	if err == nil {
		file.Abort()
	}
	return err
}
