package metadata

import (
	"context"
	"net/url"
	"slices"
	"time"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// DefaultFileRetention is how long cleanup retains a file after its last reference is removed, by default.
const DefaultFileRetention = 3 * 24 * time.Hour

// SharedFilesQuery selects the files that other tables reference inside one table's locations. Tables that were dropped
// without purge or unregistered are included, because their files still exist.
type SharedFilesQuery struct {
	TableUUID string
	// Locations are normalized.
	Locations []string
	// ReleasedSince, if set, includes the snapshots that other tables removed from that time on.
	ReleasedSince *time.Time
	// OnFile receives the normalized path of each file that another table references, at least once.
	OnFile func(path string)
}

// FindSharedFiles runs query. It returns the normalized directories in which an unreferenced file may also belong to
// another table: other tables' write directories, and the external directories of tables that cannot be read
// completely.
func (c *Catalog) FindSharedFiles(ctx context.Context, query SharedFilesQuery) (directories []string, err error) {
	if err := c.updateExternalIndex(ctx, query.TableUUID); err != nil {
		return nil, err
	}
	var others []string
	for _, location := range query.Locations {
		sql, args := buildOverlapQuery("external_locations", location)
		found, err := db.Column[string](ctx, c.db, sql, args...)
		if err != nil {
			return nil, err
		}
		others = append(others, found...)
	}
	slices.Sort(others)
	for _, otherUUID := range slices.Compact(others) {
		if otherUUID == query.TableUUID {
			continue
		}
		found, err := c.visitSharedFiles(ctx, query, otherUUID)
		if err != nil {
			return nil, wrapOtherTableError(otherUUID, err)
		}
		directories = append(directories, found...)
	}
	return directories, nil
}

// visitSharedFiles is FindSharedFiles for one other table.
func (c *Catalog) visitSharedFiles(ctx context.Context, query SharedFilesQuery, otherUUID string) ([]string, error) {
	other, _, err := c.loadLastVersion(ctx, otherUUID)
	if IsUnreadable(err) {
		return c.listExternalDirectories(ctx, otherUUID)
	} else if err != nil || other == nil {
		return nil, err
	}
	isIncomplete := false
	walker := c.newUnscopedWalker(otherUUID)
	walker.OnFile = func(kind snapshot.FileKind, path string) error {
		if kind != snapshot.DeletedEntry {
			query.visitFile(path)
		}
		return nil
	}
	walker.OnReadError = func(_ *tablemeta.Snapshot, _ string, err error) error {
		isIncomplete = true
		return ignoreUnreadable(err)
	}
	query.visitFile(other.MetadataLocation)
	if err := walker.WalkTable(ctx, other.Metadata); err != nil {
		return nil, err
	}
	if query.ReleasedSince != nil {
		walker.OnReadError = SkipUnreadable
		for file, err := range c.ListReleasedFiles(ctx, otherUUID, *query.ReleasedSince) {
			if err == nil && !file.IsCoveredByParent(*query.ReleasedSince) {
				err = file.Walk(ctx, walker)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	if isIncomplete {
		return c.listExternalDirectories(ctx, otherUUID)
	}
	return slices.DeleteFunc(listWriteDirectories(other.Metadata), func(directory string) bool {
		return !directorySet(query.Locations).covers(directory)
	}), nil
}

// visitFile calls OnFile for a recorded path and for its percent-decoded form, if they are inside the query's
// locations.
func (q SharedFilesQuery) visitFile(recorded string) {
	candidates := []string{recorded}
	if decoded, err := url.PathUnescape(recorded); err == nil && decoded != recorded {
		candidates = append(candidates, decoded)
	}
	for _, path := range candidates {
		if normalized, err := storage.Normalize(path); err == nil && directorySet(q.Locations).covers(normalized) {
			q.OnFile(normalized)
		}
	}
}
