package retention

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/lease"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// reference is the strongest reference to a file that a cleanup has found. Later constants are stronger.
type reference int

const (
	noReference reference = iota
	// pastReference: the table referenced the file before the age limit, so it is certainly the table's.
	pastReference
	// recentReference: the table referenced the file within the age limit.
	recentReference
	otherTableReference
	unknownVersionReference
	liveReference
)

// marker walks metadata and passes each path to add. Its methods must be called from the strongest
// reference to the weakest, since it reads a manifest only for the first of them that reaches it.
type marker struct {
	*cleanupRun
	walker  snapshot.Walker
	current reference
}

func (s *cleanupRun) newMarker(add func(recordedPath string, level reference)) *marker {
	m := &marker{cleanupRun: s}
	m.walker = snapshot.Walker{
		Reader:     s.Manifests.Reader(s.table.FS, s.table.UUID),
		MaxVisited: max(int(s.memory/8/visitedManifestBytes), 1),
		OnFile: func(kind snapshot.FileKind, path string) error {
			// A metadata file has its own age rule, so an earlier version's log does not keep it.
			if kind == snapshot.DeletedEntry || (kind == snapshot.MetadataFile && m.current <= recentReference) {
				return nil
			}
			add(path, m.current)
			if kind == snapshot.DataFile && s.pins.SideFiles != nil {
				for _, sideFile := range s.pins.SideFiles(path) {
					add(sideFile, m.current)
				}
			}
			return nil
		},
	}
	return m
}

func (m *marker) walkVersion(ctx context.Context, path string, version *tablemeta.Metadata) error {
	if err := m.walker.OnFile(snapshot.MetadataFile, path); err != nil {
		return err
	}
	return m.walker.WalkTable(ctx, version)
}

// markLive marks all that the loaded table and its join plans reference.
func (m *marker) markLive(ctx context.Context) error {
	m.current, m.walker.OnReadError = liveReference, nil
	if err := m.walkVersion(ctx, m.table.MetadataLocation, m.table.Metadata); err != nil {
		if fault.Is(err, fault.NotFound) {
			err = fault.New(fault.Corrupt, "%w", err) // a missing file must not be reported as a missing table
		}
		return m.wrapAbortError("a kept snapshot cannot be read", err)
	}
	m.walker.OnReadError = func(_ *tablemeta.Snapshot, _ string, err error) error {
		if fault.Is(err, fault.NotFound) {
			return nil // a plan whose files are missing has just expired
		}
		return err
	}
	for _, list := range m.pins.ManifestLists {
		if err := m.walker.WalkSnapshot(ctx, &tablemeta.Snapshot{ManifestList: list}); err != nil {
			return m.wrapAbortError("a join plan cannot be read", err)
		}
	}
	return nil
}

func (s *cleanupRun) wrapAbortError(reason string, err error) error {
	if s.result.DeletedFiles > 0 {
		return fmt.Errorf("nothing more was deleted, because %s: %w", reason, err)
	}
	return fmt.Errorf("nothing was deleted, because %s: %w", reason, err)
}

// markUnknownVersions marks every file that unknownVersions reference.
func (m *marker) markUnknownVersions(ctx context.Context) error {
	m.current = unknownVersionReference
	m.walker.OnReadError = metadata.SkipUnreadable
	for _, path := range m.unknownVersions {
		if _, err := m.walkMetadataFile(ctx, path); err != nil {
			return err
		}
	}
	return nil
}

func (m *marker) walkMetadataFile(ctx context.Context, path string) (wasRead bool, err error) {
	version, err := m.readVersion(ctx, path)
	if version == nil {
		return false, err
	}
	return true, m.walkVersion(ctx, path, version)
}

// readVersion returns nil, and no error, for a metadata file that is missing or damaged.
func (s *cleanupRun) readVersion(ctx context.Context, path string) (*tablemeta.Metadata, error) {
	version, err := s.Catalog.ReadVersion(ctx, s.table, path)
	if metadata.IsUnreadable(err) {
		return nil, nil
	}
	return version, err
}

// markRecent marks all that the table has referenced since the cutoff.
func (m *marker) markRecent(ctx context.Context, cutoff time.Time, references referenceIndex) error {
	m.current = recentReference
	m.walker.OnReadError = metadata.SkipUnreadable
	for file, err := range m.Catalog.ListReleasedFiles(ctx, m.table.UUID, cutoff) {
		if err != nil {
			return err
		}
		if file.IsCoveredByParent(cutoff) {
			references.addLease(lease.ExtractID(file.Path), recentReference)
		} else if err := file.Walk(ctx, &m.walker); err != nil {
			return err
		}
	}
	// No record exists of a removal from before the table was registered, or the database upgraded or restored.
	// The oldest logged version that was still current after the cutoff covers those, within the length of the log.
	log := m.table.MetadataLog
	for index, entry := range log {
		replacedMS := m.table.LastUpdatedMS
		if index+1 < len(log) {
			replacedMS = log[index+1].TimestampMS
		}
		if replacedMS < cutoff.UnixMilli() {
			continue
		}
		if wasRead, err := m.walkMetadataFile(ctx, entry.MetadataFile); wasRead || err != nil {
			return err
		}
	}
	return nil
}

// markPast looks for proof that the table once referenced each of files, and stops once it has that for all.
func (m *marker) markPast(ctx context.Context, files []listedFile, references referenceIndex) error {
	m.current = pastReference
	m.walker.OnReadError = metadata.SkipUnreadable
	isDone := func() bool {
		for len(files) > 0 && references.getReference(files[0]) != noReference {
			files = files[1:]
		}
		return len(files) == 0
	}
	if isDone() {
		return nil
	}
	for file, err := range m.Catalog.ListReleasedFiles(ctx, m.table.UUID, time.Time{}) {
		if err != nil || isDone() {
			return err
		}
		if file.OwnSnapshotMS != 0 {
			references.addLease(lease.ExtractID(file.Path), pastReference)
		} else if err := file.Walk(ctx, &m.walker); err != nil {
			return err
		}
	}
	for _, entry := range slices.Backward(m.table.MetadataLog) {
		if isDone() {
			break
		}
		if _, err := m.walkMetadataFile(ctx, entry.MetadataFile); err != nil {
			return err
		}
	}
	return nil
}
