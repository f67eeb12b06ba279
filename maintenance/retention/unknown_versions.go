package retention

import (
	"context"
	"path"
	"slices"
	"time"

	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// A metadata file that is not in the table's log is usually an ancestor. It can also be the last version of another
// table in the same directory, or of commits that a database restore lost. Its number distinguishes these cases only
// until the table's own numbers pass it, so cleanup reads the last file of each sequence and compares its content.

// unloggedCounts counts the metadata files that are not in the table's log, by file number.
type unloggedCounts struct {
	counts map[int64]int32
	// currentNumber is the number of the table's metadata file at the start of the listing.
	currentNumber int64
}

func (u unloggedCounts) add(file listedFile) {
	if metadata.IsMetadataFile(file.normalizedPath) {
		u.counts[getFileNumber(file.normalizedPath)]++
	}
}

// getFileNumber returns -2 for a file with no number, so that no numbered file counts as its successor.
func getFileNumber(file string) int64 {
	if number, isNumbered := metadata.FileNumber(file); isNumbered {
		return number
	}
	return -2
}

// mayEndSequence reports whether a file may have no successor. Commits during the listing distort the newest counts.
func (u unloggedCounts) mayEndSequence(file listedFile) bool {
	number := getFileNumber(file.normalizedPath)
	return u.counts[number] > u.counts[number+1] || (u.counts[number] > 0 && number >= u.currentNumber)
}

// findUnknownVersions returns the metadata files that hold commits which the table never had.
func (s *cleanupRun) findUnknownVersions(ctx context.Context, unlogged unloggedCounts) (unknown []string, err error) {
	if len(unlogged.counts) == 0 {
		return nil, nil
	}
	var lastFiles []listedFile
	err = s.listCandidates(ctx, func(file listedFile) error {
		if metadata.IsMetadataFile(file.normalizedPath) && unlogged.mayEndSequence(file) {
			lastFiles = append(lastFiles, file)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	// The table is loaded after the listing, so that it has every commit whose file was listed.
	if err := s.reloadAndCheckMetadata(ctx); err != nil {
		return nil, err
	}
	ancestors, err := s.listAncestorNames(ctx)
	if err != nil {
		return nil, err
	}
	for _, file := range lastFiles {
		if ancestors[path.Base(file.normalizedPath)] {
			continue
		}
		if isUnknown, err := s.isUnknownVersion(ctx, file.Path); err != nil {
			return nil, err
		} else if isUnknown {
			unknown = append(unknown, file.Path)
		}
	}
	slices.Sort(unknown)
	return unknown, nil
}

// listAncestorNames returns the names of the metadata files in the table's log, and in the log of the oldest of those.
func (s *cleanupRun) listAncestorNames(ctx context.Context) (map[string]bool, error) {
	names := map[string]bool{path.Base(s.table.MetadataLocation): true}
	log := s.table.MetadataLog
	if len(log) > 0 {
		oldest, err := s.readVersion(ctx, log[0].MetadataFile)
		if err != nil {
			return nil, err
		}
		if oldest != nil {
			log = slices.Concat(oldest.MetadataLog, log)
		}
	}
	for _, entry := range log {
		names[path.Base(entry.MetadataFile)] = true
	}
	return names, nil
}

func (s *cleanupRun) isUnknownVersion(ctx context.Context, file string) (bool, error) {
	version, err := s.readVersion(ctx, file)
	if version == nil {
		return false, err
	}
	if version.UUID != s.table.UUID {
		return true, nil
	}
	added, err := s.findUnknownSnapshot(ctx, version)
	if added == nil {
		return false, err
	}
	if !s.Force && added.Operation() != tablemeta.OpReplace {
		return true, nil
	}
	// A server that crashes during a commit leaves one such file too, but never two in a row.
	if len(version.MetadataLog) == 0 {
		return false, nil
	}
	previous, err := s.readVersion(ctx, version.MetadataLog[len(version.MetadataLog)-1].MetadataFile)
	if previous == nil {
		return false, err
	}
	added, err = s.findUnknownSnapshot(ctx, previous)
	return added != nil, err
}

// findUnknownSnapshot returns a version's newest snapshot if the table neither has it nor has removed it.
func (s *cleanupRun) findUnknownSnapshot(
	ctx context.Context, version *tablemeta.Metadata,
) (*tablemeta.Snapshot, error) {
	if len(version.Snapshots) == 0 {
		return nil, nil
	}
	newest := version.Snapshots[len(version.Snapshots)-1]
	if s.table.SnapshotByID(newest.ID) != nil {
		return nil, nil
	}
	// A snapshot whose manifest list is missing was cleaned up, here or by an engine, and has nothing left to keep.
	if _, err := s.table.FS.Stat(ctx, newest.ManifestList); metadata.IsUnreadable(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for file, err := range s.Catalog.ListReleasedFiles(ctx, s.table.UUID, time.Time{}) {
		if err != nil || file.Path == newest.ManifestList {
			return nil, err
		}
	}
	return newest, nil
}
