package retention

import (
	"context"
	"fmt"
	"path"
	"time"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
)

// maxUnverifiedFiles far exceeds the number of commits during one listing.
const maxUnverifiedFiles = 5000

// metadataVersions tracks the metadata files found in a table's directory.
type metadataVersions struct {
	olderThan time.Duration
	// firstRecentVersion is the lowest version that was written within the age limit.
	firstRecentVersion *int64

	table *metadata.Table
	// directories contain the table's own metadata files.
	directories map[string]bool
	// unverifiedFiles appeared to be unknown metadata files when they were listed.
	unverifiedFiles []listedFile
	hasOverflowed   bool
}

// setTable records the table's current version.
func (v *metadataVersions) setTable(table *metadata.Table, location string) {
	if v.table != nil {
		// If the metadata pointer was moved back, the previous file is now unknown.
		if normalizedPath, err := storage.Normalize(v.table.MetadataLocation); err == nil {
			info := storage.Info{Path: v.table.MetadataLocation, ModTime: time.UnixMilli(v.table.LastUpdatedMS)}
			v.unverifiedFiles = append(v.unverifiedFiles, listedFile{info, normalizedPath})
		}
	}
	v.table, v.directories = table, map[string]bool{}
	for _, recordedPath := range v.listLoggedFiles() {
		normalizedPath, err := storage.Normalize(recordedPath)
		if err == nil && storage.Within(location, normalizedPath) {
			v.directories[path.Dir(normalizedPath)] = true
		}
	}
	if len(v.directories) == 0 {
		v.directories[path.Join(location, "metadata")] = true
	}
}

func (v *metadataVersions) listLoggedFiles() []string {
	files := []string{v.table.MetadataLocation}
	for _, entry := range v.table.MetadataLog {
		files = append(files, entry.MetadataFile)
	}
	return files
}

func (v *metadataVersions) add(file listedFile) {
	version, isNumbered := metadata.FileNumber(file.normalizedPath)
	isRecent := isNumbered && isYoungerThan(file.ModTime, v.olderThan)
	if isRecent && (v.firstRecentVersion == nil || version < *v.firstRecentVersion) {
		v.firstRecentVersion = &version
	}
	if v.isNewer(file) || v.isNested(file) {
		v.hasOverflowed = v.hasOverflowed || len(v.unverifiedFiles) >= maxUnverifiedFiles
		if !v.hasOverflowed {
			v.unverifiedFiles = append(v.unverifiedFiles, file)
		}
	}
}

// wasRecentlyInLog reports whether the version that pushed a file out of the log may be within the age limit.
func (v *metadataVersions) wasRecentlyInLog(file listedFile) bool {
	version, ok := metadata.FileNumber(file.normalizedPath)
	return ok && v.firstRecentVersion != nil && version >= *v.firstRecentVersion-int64(len(v.table.MetadataLog))-1
}

func (v *metadataVersions) isNewer(file listedFile) bool {
	current, numbered := metadata.FileNumber(v.table.MetadataLocation)
	version, ok := metadata.FileNumber(file.normalizedPath)
	if ok && numbered {
		return version > current
	}
	// A commit after a file with no number writes version 0, whose retention must not depend on timestamps.
	return (ok && version == 0) || file.ModTime.UnixMilli() > v.table.LastUpdatedMS
}

func (v *metadataVersions) isNested(file listedFile) bool {
	directory := path.Dir(file.normalizedPath)
	return !v.directories[directory] && path.Base(directory) == "metadata"
}

// findUnknownMetadata describes a metadata file in the directory that is not part of the catalog's history of the
// table. If there is none, it clears unverifiedFiles and returns "".
func (v *metadataVersions) findUnknownMetadata(ctx context.Context) string {
	references := newReferenceIndex(v.unverifiedFiles)
	for _, recordedPath := range v.listLoggedFiles() {
		references.add(recordedPath, liveReference)
	}
	for _, file := range v.unverifiedFiles {
		// A matching name in another directory is not conclusive, since many tables have a v1.metadata.json.
		nested := v.isNested(file) && references.getReference(file) == noReference
		if !nested && (references.getNameReference(file) != noReference || !v.isNewer(file)) {
			continue
		}
		if _, err := v.table.FS.Stat(ctx, file.Path); fault.Is(err, fault.NotFound) {
			continue // a conflicting commit has deleted it
		}
		if nested {
			return fmt.Sprintf("%s belongs to another table inside this table's directory", file.Path)
		}
		return fmt.Sprintf("%s is newer than the catalog's pointer, as after a database restore; register it or remove it", file.Path)
	}
	if v.hasOverflowed {
		return "too many metadata files appeared during the clean-up to check them all"
	}
	v.unverifiedFiles = nil
	return ""
}
