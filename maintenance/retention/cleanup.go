package retention

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
)

// DefaultAge is the default for CleanupOptions.OlderThan.
const DefaultAge = metadata.DefaultFileRetention

const (
	// minUncommittedAge is the age below which an engine may still commit a file.
	minUncommittedAge = 24 * time.Hour
	// minCleanupBytes is the minimum memory reservation of a cleanup. More memory reduces the passes over the
	// manifests.
	minCleanupBytes = 16 << 20
	// visitedManifestBytes is the memory for recording one visited manifest.
	visitedManifestBytes = 256
	maxReportedEntries   = 1000
	deleteConcurrency    = 8
)

// CleanupOptions adjust one cleanup.
type CleanupOptions struct {
	// OlderThan is how long a file is retained after it was written, and after it was last referenced.
	OlderThan time.Duration
	// Force lets OlderThan apply to files that were never committed, even if it is below minUncommittedAge.
	Force  bool
	DryRun bool
	// OwnFilesSince, if set, limits the cleanup to files that a server of this catalog wrote: those under a lease, side
	// files, and metadata files written at or after that time.
	OwnFilesSince *time.Time
}

// Cleanup is the result of a cleanup or its dry run. Its lists hold at most maxReportedEntries entries.
type Cleanup struct {
	DryRun       bool     `json:"dry-run"`
	DeletedFiles int      `json:"deleted-files"`
	DeletedBytes int64    `json:"deleted-bytes"`
	Deleted      []string `json:"deleted"`
	// KeptFiles counts the unreferenced files that were retained.
	KeptFiles int        `json:"kept-files"`
	Kept      []KeptFile `json:"kept"`
	// Skipped is the reason that the cleanup did not run, or stopped early.
	Skipped string `json:"skipped,omitempty"`
}

func (c Cleanup) String() string {
	return fmt.Sprintf("deleted %d files of %d bytes", c.DeletedFiles, c.DeletedBytes)
}

// KeptFile is an unreferenced file that was retained, with the reason.
type KeptFile struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// cleanupRun is one cleanup in progress.
type cleanupRun struct {
	*Collector
	CleanupOptions
	table *metadata.Table
	// location is the table's normalized location.
	location string
	// memory is divided into 3/8 for livePaths, 3/8 for the candidates, 1/8 for the manifest walk, and 1/8 for
	// versions.
	memory         int64
	pins           Pins
	livePaths      *livePathSet
	versions       metadataVersions
	activeLeaseIDs map[string]bool
	// cutoff is OlderThan before the start. It is nil if OlderThan is 0, so that clock skew cannot retain a file.
	cutoff *time.Time
	// unknownVersions are metadata files that are kept with all that they reference.
	unknownVersions []string
	// nextDisplaced is the first index in result.Kept that reportKept may still overwrite.
	nextDisplaced int
	result        Cleanup
}

// errSkipped aborts a cleanup; the reason is in result.Skipped.
var errSkipped = errors.New("the clean-up was skipped")

// Cleanup deletes the orphan files in a table's directory.
func (c *Collector) Cleanup(ctx context.Context, table *metadata.Table, options CleanupOptions) (Cleanup, error) {
	location, err := storage.Normalize(table.Location)
	if err != nil {
		return Cleanup{}, err
	}
	memory, err := c.Budget.Reserve(ctx, minCleanupBytes, c.Budget.WorkBytes()/4)
	if err != nil {
		return Cleanup{}, err
	}
	defer memory.Release()
	s := &cleanupRun{
		Collector: c, CleanupOptions: options, table: table, location: location, memory: memory.Bytes,
		livePaths: newLivePathSet(memory.Bytes / 8 * 3), versions: metadataVersions{olderThan: options.OlderThan},
		result: Cleanup{DryRun: options.DryRun, Deleted: []string{}, Kept: []KeptFile{}},
	}
	if options.OlderThan > 0 {
		s.cutoff = new(time.Now().Add(-options.OlderThan))
	}
	// Release records are retained for at least DefaultAge, because other tables' cleanups read them.
	recordCutoff := time.Now().Add(-max(options.OlderThan, DefaultAge))
	switch err := s.run(ctx); {
	case errors.Is(err, errSkipped):
		return s.result, nil
	case err != nil || options.DryRun:
		return s.result, err
	}
	return s.result, c.Catalog.DeleteReleaseRecords(ctx, table.UUID, recordCutoff)
}

func (s *cleanupRun) run(ctx context.Context) error {
	if err := s.reloadTable(ctx); err != nil {
		return err
	}
	marker := s.newMarker(func(recordedPath string, _ reference) { s.livePaths.add(recordedPath) })
	if err := marker.markLive(ctx); err != nil {
		return err
	}
	s.livePaths.sortHashes()
	// No file is deleted until a complete listing has confirmed that the directory belongs to this table.
	var batch candidateBatch
	var hasCandidates [stageCount]bool
	unlogged := unloggedCounts{counts: map[int64]int32{}, currentNumber: getFileNumber(s.table.MetadataLocation)}
	err := s.listCandidates(ctx, func(file listedFile) error {
		unlogged.add(file)
		switch {
		case file.normalizedPath == "":
			s.reportKept(file.Path, "its path cannot be compared with those in the metadata")
		case s.isKeptByAge(file):
			s.reportKept(file.Path, reasonTooRecent)
		default:
			hasCandidates[getDeleteStage(file)] = true
			if !s.isFull(batch) {
				batch.add(file)
			}
		}
		return nil
	})
	if err == nil && len(batch.files) > 0 {
		s.unknownVersions, err = s.findUnknownVersions(ctx, unlogged)
	}
	if err != nil {
		return err
	}
	if !s.isFull(batch) {
		return s.deleteOrphans(ctx, batch.files)
	}
	for stage := range stageCount {
		if hasCandidates[stage] {
			if err := s.deleteInBatches(ctx, stage); err != nil {
				return err
			}
		}
	}
	return nil
}

// isKeptByAge excludes recent files from the candidates, which saves memory and reads on a streaming table. If
// livePaths is full, a listed file may be live, and must not be reported as kept.
func (s *cleanupRun) isKeptByAge(file listedFile) bool {
	return s.cutoff != nil && file.ModTime.After(*s.cutoff) && !s.livePaths.isFull
}

func (s *cleanupRun) isFull(batch candidateBatch) bool { return batch.bytes >= s.memory/8*3 }

// deleteInBatches lists the directory again, and deletes the orphans of one stage, a batch at a time.
func (s *cleanupRun) deleteInBatches(ctx context.Context, stage int) error {
	var batch candidateBatch
	err := s.listCandidates(ctx, func(file listedFile) (err error) {
		if file.normalizedPath != "" && getDeleteStage(file) == stage && !s.isKeptByAge(file) {
			batch.add(file)
		}
		if s.isFull(batch) {
			err, batch = s.deleteOrphans(ctx, batch.files), candidateBatch{}
		}
		return err
	})
	if err != nil {
		return err
	}
	return s.deleteOrphans(ctx, batch.files)
}

// Data files are deleted first, then manifests, then manifest lists. Each stage's files prove that those of the
// previous stage were committed, which a later batch or cleanup relies on.
const stageCount = 3

func getDeleteStage(file listedFile) int {
	switch name := path.Base(file.normalizedPath); {
	case !strings.HasSuffix(name, ".avro"):
		return 0
	case !strings.HasPrefix(name, "snap-"):
		return 1
	}
	return 2
}

func (s *cleanupRun) skip(reason string) error {
	s.result.Skipped = reason
	return errSkipped
}

// reloadTable loads the table's current version.
func (s *cleanupRun) reloadTable(ctx context.Context) error {
	current, err := s.Catalog.LoadTableByUUID(ctx, s.table.UUID)
	if err != nil {
		return err
	}
	if err := RequireGCEnabled(current); err != nil {
		return err
	}
	if current.Location != s.table.Location {
		return s.skip("the table was moved during the clean-up")
	}
	s.table = current
	s.versions.setTable(current, s.location)
	s.pins, err = s.listPins(ctx, current)
	return err
}

// listCandidates calls visit for each possible orphan. normalizedPath is empty if the path cannot be normalized.
func (s *cleanupRun) listCandidates(ctx context.Context, visit func(listedFile) error) error {
	for info, err := range s.table.FS.List(ctx, s.table.Location) {
		if err != nil {
			return err
		}
		file := listedFile{Info: info}
		if normalizedPath, err := storage.Normalize(info.Path); err == nil {
			file.normalizedPath = normalizedPath
			if isWithinAny(s.pins.Directories, normalizedPath) {
				continue
			}
			if metadata.IsMetadataFile(normalizedPath) {
				s.versions.add(file)
			}
			if s.livePaths.contains(normalizedPath) || isAuxiliary(strings.TrimPrefix(normalizedPath, s.location)) {
				continue
			}
		}
		if err := visit(file); err != nil {
			return err
		}
	}
	return nil
}

// deleteOrphans deletes the orphans among files. Its safety depends on the order of listing, reading the leases and
// loading the table; see package lease.
func (s *cleanupRun) deleteOrphans(ctx context.Context, files []listedFile) error {
	if err := s.readLeases(ctx); err != nil {
		return err
	}
	if err := s.reloadAndCheckMetadata(ctx); err != nil || len(files) == 0 {
		return err
	}
	orphans, err := s.selectOrphans(ctx, files)
	if err != nil {
		return err
	}
	for _, file := range orphans {
		s.result.DeletedFiles++
		s.result.DeletedBytes += file.Size
		if len(s.result.Deleted) < maxReportedEntries {
			s.result.Deleted = append(s.result.Deleted, file.Path)
		}
	}
	if s.DryRun {
		return nil
	}
	return s.deleteFiles(ctx, orphans)
}

// isAuxiliary reports whether a path within a table is another program's auxiliary file, such as a checksum file.
// Iceberg's remove_orphan_files ignores these too.
func isAuxiliary(relative string) bool {
	for segment := range strings.SplitSeq(relative, "/") {
		hidden := strings.HasPrefix(segment, ".") || strings.HasPrefix(segment, "_")
		if (hidden && !strings.Contains(segment, "=")) || segment == "version-hint.text" {
			return true
		}
	}
	return false
}

func (s *cleanupRun) readLeases(ctx context.Context) error {
	claims, err := s.Leases.ListActive(ctx, s.table.UUID)
	s.activeLeaseIDs = map[string]bool{}
	for _, claim := range claims {
		s.activeLeaseIDs[claim.ID] = true
	}
	return err
}

// reloadAndCheckMetadata reloads the table, and skips the cleanup if its directory contains metadata that is unknown to
// the catalog. It retries first, since a commit in progress briefly has the same effect.
func (s *cleanupRun) reloadAndCheckMetadata(ctx context.Context) error {
	for delay := 10 * time.Millisecond; ; delay *= 4 {
		if err := s.reloadTable(ctx); err != nil {
			return err
		}
		if reason := s.versions.findUnknownMetadata(ctx); reason == "" {
			return nil
		} else if delay > time.Second {
			return s.skip(reason)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(delay):
		}
	}
}

func (s *cleanupRun) deleteFiles(ctx context.Context, orphans []listedFile) error {
	var removed atomic.Int64
	removed.Store(int64(s.result.DeletedFiles - len(orphans)))
	for stage := range stageCount {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(deleteConcurrency)
		for _, file := range orphans {
			if getDeleteStage(file) != stage || ctx.Err() != nil {
				continue
			}
			group.Go(func() error {
				jobs.ReportProgress(ctx, jobs.Progress{
					Done: removed.Add(1), Total: int64(s.result.DeletedFiles), Unit: "files", Message: "deleting",
				})
				return s.table.FS.Remove(ctx, file.Path)
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return ctx.Err()
}
