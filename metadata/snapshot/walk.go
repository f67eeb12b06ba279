package snapshot

import (
	"context"
	"slices"
	"strings"

	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// FileKind is a file's role in a table.
type FileKind int

// The kinds of file, from the leaves of a table to its root.
const (
	DataFile FileKind = iota
	DeleteFile
	// DeletedEntry is a data or delete file that the snapshot removed, and so does not read.
	DeletedEntry
	ManifestFile
	ManifestListFile
	StatisticsFile
	MetadataFile
)

// Walker visits the files that table metadata references. Every callback is optional, and
// an error from one ends the walk. A Walker is not safe for concurrent use.
//
// It reads each manifest list and manifest once over all its calls, unless MaxVisited is reached.
type Walker struct {
	Reader *manifest.Reader
	// MaxVisited bounds the paths that are remembered as read. 0 means no limit.
	MaxVisited int

	// OnFile receives each path as it is recorded, at least once. Clone a path to retain it:
	// it may share memory with a whole manifest.
	OnFile func(kind FileKind, path string) error
	// OnManifest receives each manifest with the first snapshot that lists it.
	OnManifest func(*tablemeta.Snapshot, *manifest.Manifest) error
	// OnSnapshot receives each snapshot with its whole manifest list, after its manifests.
	OnSnapshot func(*tablemeta.Snapshot, []manifest.Info) error
	// OnReadError receives the error from reading a manifest list or a manifest, and returns nil to skip that file.
	// If it is not set, the error ends the walk.
	OnReadError func(s *tablemeta.Snapshot, path string, err error) error
	// ShouldRead can leave a manifest list or a manifest unread, after OnFile has received it.
	ShouldRead func(kind FileKind, path string) bool

	// visited holds whole paths, since skipping a manifest on a hash collision would lose files.
	visited map[string]bool
}

// WalkTable visits everything that one version of a table references, which excludes that version's
// own metadata file. The current snapshot goes first, then the others from newest to oldest.
func (w *Walker) WalkTable(ctx context.Context, table *tablemeta.Metadata) error {
	for _, entry := range table.MetadataLog {
		if err := w.visitFile(MetadataFile, entry.MetadataFile); err != nil {
			return err
		}
	}
	for _, file := range slices.Concat(table.Statistics, table.PartitionStatistics) {
		if err := w.visitFile(StatisticsFile, file.Path); err != nil {
			return err
		}
	}
	current := table.CurrentSnapshot()
	if current != nil {
		if err := w.WalkSnapshot(ctx, current); err != nil {
			return err
		}
	}
	for _, s := range slices.Backward(table.Snapshots) {
		if s == current {
			continue
		}
		if err := w.WalkSnapshot(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// WalkSnapshot visits a snapshot's manifest list, its manifests and their entries.
func (w *Walker) WalkSnapshot(ctx context.Context, s *tablemeta.Snapshot) error {
	for _, path := range s.Manifests {
		if err := w.visitFile(ManifestFile, path); err != nil {
			return err
		}
	}
	if s.ManifestList != "" {
		if shouldRead, err := w.enterFile(ManifestListFile, s.ManifestList); !shouldRead {
			return err
		}
	}
	list, err := ReadManifestList(ctx, w.Reader, s)
	if err != nil {
		return w.handleReadError(s, s.ManifestList, err)
	}
	for _, info := range list {
		if err := w.walkManifest(ctx, s, info); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil || w.OnSnapshot == nil {
		return err
	}
	return w.OnSnapshot(s, list)
}

func (w *Walker) walkManifest(ctx context.Context, s *tablemeta.Snapshot, info manifest.Info) error {
	if shouldRead, err := w.enterFile(ManifestFile, info.Path); !shouldRead {
		return err
	}
	opened, err := w.Reader.Open(ctx, info)
	if err != nil {
		return w.handleReadError(s, info.Path, err)
	}
	for i := range opened.Len() {
		kind := DataFile
		if opened.Status(i) == manifest.Deleted {
			kind = DeletedEntry
		} else if info.Content != manifest.Data {
			kind = DeleteFile
		}
		if err := w.visitFile(kind, opened.Path(i)); err != nil {
			return err
		}
	}
	if w.OnManifest == nil {
		return nil
	}
	return w.OnManifest(s, opened)
}

// enterFile visits a manifest list or a manifest unless it already has, and reports whether to read it.
func (w *Walker) enterFile(kind FileKind, path string) (shouldRead bool, err error) {
	if w.visited[path] {
		return false, nil
	}
	if w.visited == nil || (w.MaxVisited > 0 && len(w.visited) >= w.MaxVisited) {
		w.visited = map[string]bool{}
	}
	w.visited[strings.Clone(path)] = true
	if err := w.visitFile(kind, path); err != nil {
		return false, err
	}
	return w.ShouldRead == nil || w.ShouldRead(kind, path), nil
}

func (w *Walker) visitFile(kind FileKind, path string) error {
	if w.OnFile == nil {
		return nil
	}
	return w.OnFile(kind, path)
}

func (w *Walker) handleReadError(s *tablemeta.Snapshot, path string, err error) error {
	if w.OnReadError == nil {
		return err
	}
	return w.OnReadError(s, path, err)
}
