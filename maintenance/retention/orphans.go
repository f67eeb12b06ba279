package retention

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/lease"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

const reasonTooRecent = "it was written or last referenced within the age limit"

// reportKept adds a file to the result. Once the list is full, other reasons replace reasonTooRecent, which needs no
// action from the user.
func (s *cleanupRun) reportKept(file, reason string) {
	s.result.KeptFiles++
	if len(s.result.Kept) < maxReportedEntries {
		s.result.Kept = append(s.result.Kept, KeptFile{file, reason})
		return
	}
	for ; reason != reasonTooRecent && s.nextDisplaced < maxReportedEntries; s.nextDisplaced++ {
		if entry := &s.result.Kept[s.nextDisplaced]; entry.Reason == reasonTooRecent {
			*entry = KeptFile{file, reason}
			return
		}
	}
}

func isWithinAny(directories []string, normalizedPath string) bool {
	return slices.ContainsFunc(directories, func(directory string) bool {
		directory, err := storage.Normalize(directory)
		return err == nil && storage.Within(directory, normalizedPath)
	})
}

func isYoungerThan(modTime time.Time, age time.Duration) bool {
	return age > 0 && time.Since(modTime) < age
}

// selectOrphans returns the files to remove, and reports the unreferenced files that are retained.
// Each step reads more than the one before, and runs only if files remain.
func (s *cleanupRun) selectOrphans(ctx context.Context, files []listedFile) ([]listedFile, error) {
	references := newReferenceIndex(files)
	marker := s.newMarker(references.add)
	if err := marker.markLive(ctx); err != nil {
		return nil, err
	}
	files = slices.DeleteFunc(files, func(file listedFile) bool {
		return references.getReference(file) == liveReference
	})
	slices.SortFunc(files, func(a, b listedFile) int { return strings.Compare(a.normalizedPath, b.normalizedPath) })
	amendedLists, err := s.findAmendedLists(ctx)
	if err != nil {
		return nil, err
	}
	applyReferences := func(file listedFile) string { return s.findReasonToKeep(file, references, amendedLists) }
	files = s.keepWhere(files, applyReferences)
	if len(files) == 0 {
		return nil, nil
	}

	if err := marker.markUnknownVersions(ctx); err != nil {
		return nil, s.wrapAbortError("an unknown metadata file cannot be read", err)
	}
	if s.cutoff != nil {
		if err := marker.markRecent(ctx, *s.cutoff, references); err != nil {
			return nil, s.wrapAbortError("a removed snapshot cannot be read", err)
		}
	}
	files = s.keepWhere(files, applyReferences)
	if len(files) == 0 {
		return nil, nil
	}

	sharedDirectories, err := s.Catalog.FindSharedFiles(ctx, metadata.SharedFilesQuery{
		TableUUID: s.table.UUID, Locations: []string{s.location}, ReleasedSince: s.cutoff,
		OnFile: func(path string) { references.add(path, otherTableReference) },
	})
	if err != nil {
		return nil, s.wrapAbortError("another table cannot be read", err)
	}
	files = s.keepWhere(files, applyReferences)

	// The remaining files may belong to another table or a running job, unless this table once referenced them.
	unverified := slices.DeleteFunc(slices.Clone(files), func(file listedFile) bool {
		return s.findOwnershipRisk(file, sharedDirectories) == ""
	})
	if err := marker.markPast(ctx, unverified, references); err != nil {
		return nil, s.wrapAbortError("a removed snapshot cannot be read", err)
	}
	return s.keepWhere(files, func(file listedFile) string {
		if references.getReference(file) == pastReference {
			return ""
		}
		return s.findOwnershipRisk(file, sharedDirectories)
	}), nil
}

// findAmendedLists returns the normalized paths of the released manifest lists that the server wrote without a lease.
func (s *cleanupRun) findAmendedLists(ctx context.Context) (map[string]bool, error) {
	if s.OwnFilesSince == nil {
		return nil, nil
	}
	lists := map[string]bool{}
	for released, err := range s.Catalog.ListUnleasedReleases(ctx, s.table.UUID) {
		if err != nil {
			return nil, err
		}
		if normalizedPath, err := storage.Normalize(released.Path); err == nil && released.IsAmended {
			lists[normalizedPath] = true
		}
	}
	return lists, nil
}

// keepWhere reports the files for which findReason returns a reason, and returns the others.
func (s *cleanupRun) keepWhere(files []listedFile, findReason func(listedFile) string) []listedFile {
	return slices.DeleteFunc(files, func(file listedFile) bool {
		reason := findReason(file)
		if reason != "" {
			s.reportKept(file.Path, reason)
		}
		return reason != ""
	})
}

func (s *cleanupRun) isSideFile(file listedFile) bool {
	return s.pins.SideDirectory != "" && isWithinAny([]string{s.pins.SideDirectory}, file.normalizedPath)
}

// findReasonToKeep returns the reason to retain a file, given the references found so far, or "".
func (s *cleanupRun) findReasonToKeep(file listedFile, references referenceIndex, amendedLists map[string]bool) string {
	leaseID, isRecent := lease.ExtractID(file.normalizedPath), isYoungerThan(file.ModTime, s.OlderThan)
	isOwnFile := leaseID != "" || s.isSideFile(file) || amendedLists[file.normalizedPath]
	if metadata.IsMetadataFile(file.normalizedPath) {
		if !s.table.GetBoolProperty(tablemeta.PropDeleteAfterCommit, true) {
			return "the table sets write.metadata.delete-after-commit.enabled to false"
		}
		isOwnFile = s.OwnFilesSince != nil && !file.ModTime.Before(*s.OwnFilesSince)
		isRecent = isRecent || s.versions.wasRecentlyInLog(file)
	}
	switch level := references.getReference(file); {
	case s.activeLeaseIDs[leaseID]:
		return "a running insert or compaction wrote it"
	case level == unknownVersionReference:
		return "it belongs to a metadata file that is not in the table's history, such as " + s.unknownVersions[0] +
			"; register that file or remove it"
	case level == otherTableReference:
		return "another table references it"
	case level != recentReference && references.getNameReference(file) > pastReference:
		return "the metadata references a file with the same name under another path"
	case s.OwnFilesSince != nil && !isOwnFile:
		return "this catalog did not write it"
	case isRecent || level == recentReference:
		return reasonTooRecent
	}
	return ""
}

// findOwnershipRisk returns the reason to retain a file if the table never referenced it, or "".
func (s *cleanupRun) findOwnershipRisk(file listedFile, sharedDirectories []string) string {
	// No engine writes a side file or, in this catalog's tables, a metadata file.
	if metadata.IsMetadataFile(file.normalizedPath) || s.isSideFile(file) {
		return ""
	}
	// The server writes only inside a table's own location, so a file with a lease id is not another table's.
	if lease.ExtractID(file.normalizedPath) == "" && isWithinAny(sharedDirectories, file.normalizedPath) {
		return "another table writes to its directory, and this table never referenced it"
	}
	if !s.Force && isYoungerThan(file.ModTime, minUncommittedAge) {
		return "it was never committed and is under 24 hours old; force=true removes it"
	}
	return ""
}
