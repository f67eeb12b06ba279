package metadata

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// Table locations never overlap, but an engine can commit a file at any path, and a commit reads no manifest. This file
// maintains an index of the directories that each table references outside its location. The index is updated before
// files are deleted, by reading the manifests that were added since the previous update.

const (
	maxExternalDirectories = 32
	scanStatementsPerBatch = 200
	// maxScannedPaths bounds the memory of one table's scan and the size of its row.
	maxScannedPaths = 50_000
)

// writePathProperties set the directory of an engine's files, which may be outside the table's location.
var writePathProperties = []string{
	"write.data.path", tablemeta.PropMetadataPath, "write.object-storage.path", "write.folder-storage.path",
}

// listWriteDirectories returns the normalized directories that a table's properties tell engines to write to.
func listWriteDirectories(table *tablemeta.Metadata) (directories []string) {
	for _, property := range writePathProperties {
		if directory, err := storage.Normalize(table.Properties[property]); err == nil {
			directories = append(directories, directory)
		}
	}
	return directories
}

// IsUnreadable reports whether a read error is permanent: the file is missing, corrupt or not accessible.
func IsUnreadable(err error) bool {
	switch fault.KindOf(err) {
	case fault.NotFound, fault.Corrupt, fault.Forbidden, fault.Invalid, fault.TooLarge, fault.Unsupported:
		return true
	}
	return false
}

// ignoreUnreadable returns nil if IsUnreadable(err), and otherwise err.
func ignoreUnreadable(err error) error { return errorIf(!IsUnreadable(err), err) }

// SkipUnreadable is a snapshot.Walker's OnReadError for history that may be partly deleted.
func SkipUnreadable(_ *tablemeta.Snapshot, _ string, err error) error { return ignoreUnreadable(err) }

// newUnscopedWalker returns a walker that follows a table's paths anywhere in the warehouse. It uses a separate cache
// key, so the table's own readers never get a cached manifest from outside their scope.
func (c *Catalog) newUnscopedWalker(tableUUID string) *snapshot.Walker {
	return &snapshot.Walker{
		Reader: c.manifests.Reader(c.warehouse.Unscoped(), "unscoped "+tableUUID), MaxVisited: maxScannedPaths,
	}
}

// recordFinalVersion returns the statement that keeps a table in the index after a drop or an unregister, which do not
// delete its files. It must precede the deletion of the table's row. For a purge it removes the table from the index.
func recordFinalVersion(tableUUID, state string) db.Statement {
	if state == statePurgePending {
		return db.SQL(`DELETE FROM reference_scans WHERE uuid = $1`, tableUUID)
	}
	return db.SQL(`INSERT INTO reference_scans (uuid, final_location)
		SELECT uuid, metadata_location FROM relations WHERE uuid = $1 AND kind = $2
		ON CONFLICT (uuid) DO UPDATE SET final_location = excluded.final_location`, tableUUID, string(KindTable))
}

// loadLastVersion returns a live table, or the last version of one that was dropped or unregistered.
// It returns nil for a table that was purged.
func (c *Catalog) loadLastVersion(ctx context.Context, tableUUID string) (table *Table, isLive bool, err error) {
	table, err = c.LoadTableByUUID(ctx, tableUUID)
	if !fault.Is(err, fault.NoSuchTable) {
		return table, true, err
	}
	paths, err := db.Column[string](ctx, c.db, `SELECT final_location FROM reference_scans
		WHERE uuid = $1 AND final_location <> ''`, tableUUID)
	if err != nil || len(paths) == 0 {
		return nil, false, err
	}
	table, err = c.loadFromPointer(ctx, pointer{UUID: tableUUID, MetadataLocation: paths[0]})
	return table, false, err
}

// updateExternalIndex scans every table that has changed since its last scan, apart from the one with exceptUUID.
func (c *Catalog) updateExternalIndex(ctx context.Context, exceptUUID string) error {
	changed, err := db.Column[string](ctx, c.db, `
		SELECT r.uuid FROM relations r LEFT JOIN reference_scans s ON s.uuid = r.uuid
		WHERE r.kind = $2 AND r.uuid <> $1 AND COALESCE(s.scanned_location, '') <> r.metadata_location
		UNION ALL
		SELECT uuid FROM reference_scans s
		WHERE uuid <> $1 AND final_location NOT IN ('', scanned_location)
			AND NOT EXISTS (SELECT 1 FROM relations WHERE uuid = s.uuid)
		ORDER BY 1`,
		exceptUUID, string(KindTable))
	if err != nil {
		return err
	}
	var statements []db.Statement
	for index, tableUUID := range changed {
		scanned, err := c.scanTable(ctx, tableUUID)
		if err != nil {
			return wrapOtherTableError(tableUUID, err)
		}
		statements = append(statements, scanned...)
		if len(statements) >= scanStatementsPerBatch || (index == len(changed)-1 && len(statements) > 0) {
			if err := c.db.Atomic(ctx, statements...); err != nil {
				return err
			}
			statements = nil
		}
	}
	return nil
}

func wrapOtherTableError(tableUUID string, err error) error {
	return fmt.Errorf("cannot determine whether the table with the UUID %s references files in this location: %w",
		tableUUID, err)
}

// scanTable returns the statements that update one table's entries in the index.
func (c *Catalog) scanTable(ctx context.Context, tableUUID string) ([]db.Statement, error) {
	table, isLive, err := c.loadLastVersion(ctx, tableUUID)
	switch {
	case !isLive && fault.Is(err, fault.NotFound):
		return []db.Statement{
			db.SQL(`UPDATE reference_scans SET scanned_location = final_location WHERE uuid = $1`, tableUUID),
		}, nil
	case IsUnreadable(err):
		return nil, nil // the next update tries again, in case the file is repaired
	case err != nil || table == nil:
		return nil, err
	}
	scan, err := c.resumeScan(ctx, table)
	if err == nil {
		err = scan.walk(ctx)
	}
	if err != nil {
		return nil, err
	}
	var statements []db.Statement
	for _, directory := range slices.Sorted(slices.Values(scan.directories)) {
		statements = append(statements, db.SQL(
			`INSERT INTO external_locations (location, uuid) VALUES ($1, $2) ON CONFLICT DO NOTHING`,
			directory, tableUUID))
	}
	scannedLocation, hashes := table.MetadataLocation, []byte{}
	if scan.isIncomplete && isLive {
		scannedLocation = ""
	} else if !scan.isIncomplete {
		for hash := range scan.currentHashes {
			hashes = append(hashes, hash[:]...)
		}
	}
	// The reference_scans row is written first, so that all servers acquire row locks in the same order.
	progress := db.SQL(`INSERT INTO reference_scans (uuid, scanned_location, read_hashes) VALUES ($1, $2, $3)
		ON CONFLICT (uuid) DO UPDATE
		SET scanned_location = excluded.scanned_location, read_hashes = excluded.read_hashes`,
		tableUUID, scannedLocation, hashes)
	return append([]db.Statement{progress}, statements...), nil
}

type pathHash [8]byte

func hashPath(path string) pathHash {
	sum := sha256.Sum256([]byte(path))
	return pathHash(sum[:])
}

// externalScan is one table's search for references outside its location.
type externalScan struct {
	catalog                       *Catalog
	table                         *Table
	location                      string // normalized
	directories                   directorySet
	previousHashes, currentHashes map[pathHash]bool
	isIncomplete                  bool
}

// resumeScan initializes a scan from the progress that the table's previous scan stored.
func (c *Catalog) resumeScan(ctx context.Context, table *Table) (*externalScan, error) {
	scan := &externalScan{
		catalog: c, table: table, previousHashes: map[pathHash]bool{}, currentHashes: map[pathHash]bool{},
	}
	scan.location, _ = storage.Normalize(table.Location) // validated when it was set
	var hashes []byte
	err := c.db.QueryRow(ctx, `SELECT read_hashes FROM reference_scans WHERE uuid = $1`, table.UUID).Scan(&hashes)
	if errors.Is(err, db.ErrNoRows) {
		return scan, nil
	} else if err != nil {
		return nil, err
	}
	for hash := range slices.Chunk(hashes, len(pathHash{})) {
		scan.previousHashes[pathHash(hash)] = true
	}
	directories, err := c.listExternalDirectories(ctx, table.UUID)
	for _, directory := range directories {
		scan.directories.add(directory)
	}
	return scan, err
}

func (c *Catalog) listExternalDirectories(ctx context.Context, tableUUID string) ([]string, error) {
	return db.Column[string](ctx, c.db, `SELECT location FROM external_locations WHERE uuid = $1 ORDER BY location`,
		tableUUID)
}

func (s *externalScan) walk(ctx context.Context) error {
	for _, directory := range listWriteDirectories(s.table.Metadata) {
		if !storage.Within(s.location, directory) {
			s.directories.add(directory)
		}
	}
	s.addFile(s.table.MetadataLocation)
	inheritingLists := findInheritingLists(s.table.Metadata)
	walker := s.catalog.newUnscopedWalker(s.table.UUID)
	walker.OnFile = func(kind snapshot.FileKind, path string) error {
		if kind != snapshot.DeletedEntry {
			s.addFile(path)
		}
		return nil
	}
	walker.ShouldRead = func(_ snapshot.FileKind, path string) bool {
		if inheritingLists[path] {
			return false
		}
		hash := hashPath(path)
		if len(s.currentHashes) < maxScannedPaths {
			s.currentHashes[hash] = true
		}
		return !s.previousHashes[hash]
	}
	walker.OnReadError = func(_ *tablemeta.Snapshot, _ string, err error) error {
		s.isIncomplete = true
		return ignoreUnreadable(err)
	}
	if err := walker.WalkTable(ctx, s.table.Metadata); err != nil {
		return err
	}
	// A running query may still read the files of an engine's removed snapshot, if they still exist.
	walker.OnReadError = SkipUnreadable
	for file, err := range s.catalog.ListUnleasedReleases(ctx, s.table.UUID) {
		if err == nil && file.OwnSnapshotMS == 0 {
			err = file.Walk(ctx, walker)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *externalScan) addFile(path string) {
	normalized, err := storage.Normalize(path)
	if err != nil || storage.Within(s.location, normalized) {
		return
	}
	if parents := storage.Ancestors(normalized); len(parents) > 0 {
		s.directories.add(parents[0])
	}
}

// findInheritingLists returns the manifest lists of the server's own snapshots that directly follow a retained parent.
// They reference no external file that the parent does not, so skipping them makes the scan of a streaming table cheap.
func findInheritingLists(table *tablemeta.Metadata) map[string]bool {
	lists := map[string]bool{}
	for index := 1; index < len(table.Snapshots); index++ {
		previous, s := table.Snapshots[index-1], table.Snapshots[index]
		followsParent := s.ParentID != nil && *s.ParentID == previous.ID &&
			s.SequenceNumber == previous.SequenceNumber+1
		if followsParent && isOwnSnapshot(s) {
			lists[s.ManifestList] = true
		}
	}
	return lists
}

// directorySet is a set of disjoint normalized directories that covers every directory added. Above
// maxExternalDirectories it replaces the deepest members with their parents, and so may cover more.
type directorySet []string

func (set directorySet) covers(path string) bool {
	return slices.ContainsFunc(set, func(directory string) bool { return storage.Within(directory, path) })
}

func (set *directorySet) add(directory string) {
	if set.covers(directory) {
		return
	}
	*set = slices.DeleteFunc(*set, func(member string) bool { return storage.Within(directory, member) })
	*set = append(*set, strings.Clone(directory))
	if len(directory) <= MaxLocationBytes {
		if len(*set) <= maxExternalDirectories {
			return
		}
		directory = slices.MaxFunc(*set, func(a, b string) int { return strings.Count(a, "/") - strings.Count(b, "/") })
	}
	if parents := storage.Ancestors(directory); len(parents) > 0 {
		set.add(parents[0])
	} else if len(directory) > MaxLocationBytes {
		*set = (*set)[:len(*set)-1] // it contains no location, and exceeds the database's index key limit
	}
}

// PruneFileReferences deletes the records that cleanup no longer needs: releases older than maxReleaseAge, and the
// index entries of tables that were purged or were removed with no external reference.
func (c *Catalog) PruneFileReferences(ctx context.Context) error {
	return c.db.Atomic(ctx,
		db.SQL(`DELETE FROM released_files WHERE released_ms < $1`, nowMS()-maxReleaseAge.Milliseconds()),
		db.SQL(`DELETE FROM reference_scans
			WHERE NOT EXISTS (SELECT 1 FROM relations r WHERE r.uuid = reference_scans.uuid)
			AND (final_location = '' OR (final_location = scanned_location
				AND NOT EXISTS (SELECT 1 FROM external_locations e WHERE e.uuid = reference_scans.uuid)))`),
		db.SQL(`DELETE FROM external_locations
			WHERE NOT EXISTS (SELECT 1 FROM reference_scans s WHERE s.uuid = external_locations.uuid)`))
}
