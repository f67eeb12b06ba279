package metadata

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/lease"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

const (
	purgeBatchSize   = 256
	purgeWorkerCount = 16
	// maxDeferredFiles bounds the manifests and lists of removed snapshots that a purge holds in memory.
	maxDeferredFiles = 10_000
	// purgeRepairWindow is how long after the drop a purge waits for an unreadable metadata file to be restored.
	purgeRepairWindow = 7 * 24 * time.Hour
)

var errPurgeCancelled = fault.New(fault.Conflict,
	"the table is not waiting for a purge: its location or UUID was reused, or another job has purged it")

// cancelPurges cancels the purges that would delete a new table's files, before those are written. The purge of the
// table with the given uuid is cancelled by the transaction that reuses the UUID.
func (c *Catalog) cancelPurges(ctx context.Context, dropped []DroppedTable, uuid string) error {
	for _, d := range dropped {
		if d.state != stateRestorable && d.UUID != uuid {
			_, err := c.db.Exec(ctx, `DELETE FROM dropped_tables WHERE uuid = $1 AND state <> $2`,
				d.UUID, stateRestorable)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// guardNotPurging returns statements that cancel a pending purge of the table, and fail if its purge has started.
func guardNotPurging(uuid string) []db.Statement {
	return []db.Statement{
		db.SQL(`DELETE FROM dropped_tables WHERE uuid = $1 AND state = $2`, uuid, statePurgePending),
		db.SQL(`SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM dropped_tables WHERE uuid = $1 AND state = $2)`,
			uuid, statePurging).
			OrFail(fault.New(fault.Conflict, "the table %s was dropped with purge, and its files are being deleted",
				uuid)),
	}
}

// PurgeResult is the result of a purge.
type PurgeResult struct {
	RemovedFiles int `json:"files-removed"`
	// KeptFiles counts the files that were not deleted because they belong, or may belong, to another table.
	KeptFiles int `json:"files-kept"`
}

// Purge deletes the files of a table that was dropped with purge. It is safe to run again after a failure.
//
// A default location is emptied. A user-specified location may contain other files, so only files that the table has
// referenced are deleted. Other tables' files are never deleted, and with gc.enabled=false neither are data files.
func (c *Catalog) Purge(ctx context.Context, uuid string) (PurgeResult, error) {
	p := &purge{Catalog: c, uuid: uuid, sharedFiles: map[pathHash]bool{}, keptFiles: map[pathHash]bool{}}
	err := p.run(ctx)
	return PurgeResult{RemovedFiles: p.removedCount, KeptFiles: len(p.keptFiles)}, err
}

type purge struct {
	*Catalog
	uuid             string
	metadataLocation string
	locations        directorySet
	// isResumed indicates that an earlier attempt may have deleted files, so a missing file is not an error.
	isResumed bool

	// sharedFiles are referenced by other tables, and sharedDirectories may contain their unreferenced files.
	sharedFiles       map[pathHash]bool
	sharedDirectories directorySet

	pending      []string
	removedCount int
	keptFiles    map[pathHash]bool
	// readError is the first failure to read a manifest list or a manifest.
	readError error
}

// run deletes the current metadata file last, so that a retry can find the remaining files through it.
func (p *purge) run(ctx context.Context) error {
	var state string
	var droppedMS, filesPurged int64
	err := p.db.QueryRow(ctx, `SELECT metadata_location, state, dropped_ms, files_purged FROM dropped_tables
		WHERE uuid = $1 AND state <> $2`,
		p.uuid, stateRestorable).Scan(&p.metadataLocation, &state, &droppedMS, &filesPurged)
	if errors.Is(err, db.ErrNoRows) {
		return errPurgeCancelled
	} else if err != nil {
		return err
	}
	p.isResumed = state == statePurging
	p.locations, err = p.listDroppedLocations(ctx, p.uuid)
	if err != nil {
		return err
	}
	if err := p.loadSharedFiles(ctx); err != nil {
		return err
	}
	if filesPurged == 0 {
		v, err := p.readVersion(ctx, p.metadataLocation)
		if IsUnreadable(err) {
			return p.failUnreadable(ctx, time.UnixMilli(droppedMS), err)
		} else if err != nil {
			return err
		}
		if err := p.removeContents(ctx, v.Metadata); err != nil {
			return err
		}
	}
	if err := p.removeAll(ctx, p.metadataLocation); err != nil {
		return err
	}
	if err := p.deleteRecords(ctx); err != nil || p.readError == nil {
		return err
	}
	return fault.New(fault.Corrupt,
		"the purge deleted %d files, but had to leave any that an unreadable file references: %w",
		p.removedCount, p.readError)
}

// failUnreadable fails the purge without deleting files, because gc.enabled cannot be read without the metadata.
func (p *purge) failUnreadable(ctx context.Context, droppedAt time.Time, cause error) error {
	remedy := "restore that file, and the purge is tried again"
	if time.Since(droppedAt) > purgeRepairWindow {
		if err := p.deleteRecords(ctx); err != nil {
			return err
		}
		locations := strings.Join(p.locations, ", ")
		remedy = "the purge is abandoned, so delete the table's files in " + locations + " manually"
	}
	return fault.New(fault.Corrupt, "nothing was deleted, because the metadata file %s cannot be read; %s: %w",
		p.metadataLocation, remedy, cause)
}

func (p *purge) deleteRecords(ctx context.Context) error {
	return p.db.Atomic(ctx,
		db.SQL(`DELETE FROM dropped_tables WHERE uuid = $1 AND state <> $2`, p.uuid, stateRestorable).
			OrFail(errPurgeCancelled),
		db.SQL(`DELETE FROM released_files WHERE table_uuid = $1`, p.uuid))
}

func (p *purge) loadSharedFiles(ctx context.Context) (err error) {
	p.sharedDirectories, err = p.FindSharedFiles(ctx, SharedFilesQuery{
		TableUUID: p.uuid, Locations: p.locations, ReleasedSince: new(time.Now().Add(-DefaultFileRetention)),
		OnFile: func(file string) { p.sharedFiles[hashPath(file)] = true },
	})
	return err
}

// removeContents removes everything but the current metadata file.
func (p *purge) removeContents(ctx context.Context, table *tablemeta.Metadata) error {
	ownsData := table.GetBoolProperty(tablemeta.PropGCEnabled, true)
	var ownDirectories []string
	mustWalk := !ownsData
	for _, location := range p.locations {
		switch {
		case !ownsData:
		case p.isDefaultLocation(location, p.uuid):
			ownDirectories = append(ownDirectories, location)
			if err := p.findNestedTables(ctx, location, table); err != nil {
				return err
			}
		default:
			ownDirectories = append(ownDirectories, storage.Join(location, tablemeta.KeyIndexDirectory))
			mustWalk = true
		}
	}
	if err := p.updateRow(ctx, `state = '`+statePurging+`'`); err != nil {
		return err
	}
	if mustWalk || len(p.sharedDirectories) > 0 {
		if err := p.removeReferenced(ctx, table, ownsData); err != nil {
			return err
		}
	}
	for _, directory := range ownDirectories {
		if err := p.emptyDirectory(ctx, directory); err != nil {
			return err
		}
	}
	return p.updateRow(ctx, `files_purged = 1`)
}

func (p *purge) updateRow(ctx context.Context, assignment string) error {
	return p.db.Atomic(ctx, db.SQL(`UPDATE dropped_tables SET `+assignment+`
		WHERE uuid = $1 AND state <> $2 AND metadata_location = $3`,
		p.uuid, stateRestorable, p.metadataLocation).OrFail(errPurgeCancelled))
}

// listFiles calls visit with the normalized and the original path of each file below directory.
func (p *purge) listFiles(ctx context.Context, directory string, visit func(normalized, listed string) error) error {
	for file, err := range p.warehouse.Scoped(directory, nil).List(ctx, directory) {
		if err != nil {
			return err
		}
		normalized, err := storage.Normalize(file.Path)
		if err != nil {
			continue // the server cannot address it
		}
		if err := visit(normalized, file.Path); err != nil {
			return err
		}
	}
	return nil
}

// findNestedTables adds to sharedDirectories the tables inside location that are not registered in this catalog.
func (p *purge) findNestedTables(ctx context.Context, location string, table *tablemeta.Metadata) error {
	writeDirectories := listWriteDirectories(table)
	return p.listFiles(ctx, location, func(normalized, _ string) error {
		parents := storage.Ancestors(normalized)
		isNested := IsMetadataFile(normalized) && path.Base(parents[0]) == "metadata" && parents[0] != location &&
			parents[1] != location
		if isNested && !slices.Contains(writeDirectories, parents[0]) {
			p.sharedDirectories.add(parents[1])
		}
		return nil
	})
}

func (p *purge) emptyDirectory(ctx context.Context, directory string) error {
	metadataFile, _ := storage.Normalize(p.metadataLocation) // validated when the file was read
	err := p.listFiles(ctx, directory, func(normalized, listed string) error {
		switch {
		case normalized == metadataFile:
			return nil
		case p.sharedDirectories.covers(normalized) && lease.ExtractID(normalized) == "":
			p.keptFiles[hashPath(normalized)] = true
			return nil
		}
		return p.queueRemoval(ctx, listed)
	})
	if err != nil {
		return err
	}
	return p.removeAll(ctx)
}

// removeReferenced deletes the files referenced by the table and by its removed snapshots. It deletes bottom-up, so
// that a retry can still reach every remaining file.
func (p *purge) removeReferenced(ctx context.Context, table *tablemeta.Metadata, ownsData bool) error {
	var manifests, roots []string
	removeDeferred := func() error {
		for _, stage := range [][]string{nil, manifests, roots} {
			if err := p.removeAll(ctx, stage...); err != nil {
				return err
			}
		}
		manifests, roots = nil, nil
		return nil
	}
	walker := p.newUnscopedWalker(p.uuid)
	walker.ShouldRead = func(kind snapshot.FileKind, _ string) bool {
		return ownsData || kind == snapshot.ManifestListFile
	}
	walker.OnFile = func(kind snapshot.FileKind, file string) error {
		switch kind {
		case snapshot.DataFile, snapshot.DeleteFile, snapshot.DeletedEntry:
			return p.queueRemoval(ctx, file)
		case snapshot.ManifestFile:
			manifests = append(manifests, strings.Clone(file))
		default:
			roots = append(roots, strings.Clone(file))
		}
		return nil
	}
	walker.OnReadError = func(s *tablemeta.Snapshot, _ string, err error) error {
		wasRemoved := p.isResumed && fault.Is(err, fault.NotFound)
		if p.readError == nil && !wasRemoved {
			p.readError = fmt.Errorf("snapshot %d: %w", s.ID, err)
		}
		return ignoreUnreadable(err)
	}
	if err := walker.WalkTable(ctx, table); err != nil {
		return err
	}
	walker.OnReadError = SkipUnreadable
	for file, err := range p.ListReleasedFiles(ctx, p.uuid, time.Time{}) {
		if err == nil {
			err = file.Walk(ctx, walker)
		}
		if err == nil && len(manifests)+len(roots) >= maxDeferredFiles {
			err = removeDeferred()
		}
		if err != nil {
			return err
		}
	}
	return removeDeferred()
}

// queueRemoval queues a file for removal, if it is in one of the table's locations and no other table references it.
func (p *purge) queueRemoval(ctx context.Context, file string) error {
	normalized, err := storage.Normalize(file)
	if err != nil || !p.locations.covers(normalized) {
		return nil
	}
	if hash := hashPath(normalized); p.sharedFiles[hash] {
		p.keptFiles[hash] = true
		return nil
	}
	p.pending = append(p.pending, strings.Clone(file))
	if len(p.pending) < purgeBatchSize {
		return nil
	}
	return p.removeAll(ctx)
}

// removeAll deletes the given files and the pending ones. It first checks that the purge is still active: a new table
// cancels the purge before it writes, so files listed before that check cannot belong to it.
func (p *purge) removeAll(ctx context.Context, files ...string) error {
	for _, file := range files {
		if err := p.queueRemoval(ctx, file); err != nil {
			return err
		}
	}
	err := p.db.QueryRow(ctx, `SELECT 1 FROM dropped_tables WHERE uuid = $1 AND state = $2`,
		p.uuid, statePurging).Scan(new(int))
	if errors.Is(err, db.ErrNoRows) {
		return errPurgeCancelled
	} else if err != nil {
		return err
	}
	slices.Sort(p.pending) // many manifests list the same file
	p.pending = slices.Compact(p.pending)
	var workers errgroup.Group
	workers.SetLimit(purgeWorkerCount)
	for _, file := range p.pending {
		workers.Go(func() error { return p.warehouse.Unscoped().Remove(ctx, file) })
	}
	if err := workers.Wait(); err != nil {
		return err
	}
	p.removedCount += len(p.pending)
	p.pending = p.pending[:0]
	return nil
}

// IsMetadataFile reports whether a path has the name of a table's or a view's metadata file.
func IsMetadataFile(file string) bool {
	return strings.HasSuffix(file, plainSuffix) || strings.HasSuffix(file, plainSuffix+".gz")
}
