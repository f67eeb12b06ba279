package snapshot

import (
	"context"
	"slices"
	"strconv"

	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// entryRef is one entry of a manifest.
type entryRef struct {
	manifest *manifest.Manifest
	index    int
}

func (e entryRef) bare() manifest.File     { return e.manifest.FileWithoutStats(e.index) }
func (e entryRef) file() manifest.File     { return e.manifest.File(e.index) }
func (e entryRef) key() fileKey            { return getFileKey(new(e.bare())) }
func (e entryRef) isData() bool            { return e.manifest.Info.Content == manifest.Data }
func (e entryRef) isDelete() bool          { return !e.isData() }
func (e entryRef) isEqualityDelete() bool  { return e.bare().Content == manifest.EqualityDeletes }
func (e entryRef) status() manifest.Status { return e.manifest.Status(e.index) }

// fileKey identifies a file, or one deletion vector of a Puffin file, whatever its sequence numbers.
type fileKey struct {
	path   string
	offset int64
}

func getFileKey(f *manifest.File) fileKey { return fileKey{f.Path, f.ContentOffset} }

// entryKey is equal for an entry and its copy in a rewritten manifest.
type entryKey struct {
	fileKey
	content  manifest.Content
	specID   int
	rowCount int64
	// sequenceNumbers are sorted, because DuckDB 1.5 swaps the data and file sequence numbers of the entries it copies.
	sequenceNumbers [2]int64
}

func getEntryKey(e entryRef) entryKey {
	f := e.bare()
	sorted := [2]int64{min(f.SequenceNumber, f.FileSequenceNumber), max(f.SequenceNumber, f.FileSequenceNumber)}
	return entryKey{getFileKey(&f), f.Content, f.SpecID, f.RecordCount, sorted}
}

// fileDiff is the difference between the live files of two manifest lists.
type fileDiff struct {
	added, removed []entryRef
	// written are the manifests that only the newer list has, and replaced those that only the older one has.
	written, replaced []manifest.Info
}

// visitEntries calls visit for each entry of the manifests, whatever its status.
func visitEntries(ctx context.Context, reader *manifest.Reader, list []manifest.Info, visit func(entryRef)) error {
	for _, info := range list {
		m, err := reader.Open(ctx, info)
		if err != nil {
			return err
		}
		for index := range m.Len() {
			visit(entryRef{m, index})
		}
	}
	return nil
}

// diffSnapshots compares the live files of two snapshots, of which before may be nil.
func diffSnapshots(ctx context.Context, reader *manifest.Reader, before, after *tablemeta.Snapshot) (fileDiff, error) {
	beforeList, err := ReadManifestList(ctx, reader, before)
	if err != nil {
		return fileDiff{}, err
	}
	afterList, err := ReadManifestList(ctx, reader, after)
	if err != nil {
		return fileDiff{}, err
	}
	return diffLists(ctx, reader, beforeList, afterList)
}

// diffLists compares two multisets of live entries. It opens only the manifests that the lists do not share.
func diffLists(ctx context.Context, reader *manifest.Reader, before, after []manifest.Info) (fileDiff, error) {
	diff := fileDiff{written: subtractManifests(after, before), replaced: subtractManifests(before, after)}
	diff.replaced = slices.DeleteFunc(diff.replaced, func(info manifest.Info) bool { return !info.MayHoldLiveFiles() })
	unmatched := map[entryKey]int{}
	var candidates []entryRef
	err := visitEntries(ctx, reader, diff.replaced, func(e entryRef) {
		if e.status() != manifest.Deleted {
			unmatched[getEntryKey(e)]++
			candidates = append(candidates, e)
		}
	})
	if err != nil {
		return diff, err
	}
	err = visitEntries(ctx, reader, diff.written, func(e entryRef) {
		if e.status() != manifest.Deleted && !decrementCount(unmatched, getEntryKey(e)) {
			diff.added = append(diff.added, e)
		}
	})
	for _, e := range candidates {
		if decrementCount(unmatched, getEntryKey(e)) {
			diff.removed = append(diff.removed, e)
		}
	}
	return diff, err
}

// decrementCount removes one occurrence of key from a multiset, and reports whether it had one.
func decrementCount[K comparable](counts map[K]int, key K) bool {
	count := counts[key]
	if count > 1 {
		counts[key]--
	} else {
		delete(counts, key)
	}
	return count > 0
}

// subtractManifests returns a new slice of list without one occurrence of each of other's manifests.
func subtractManifests(list, other []manifest.Info) []manifest.Info {
	counts := make(map[string]int, len(other))
	for _, info := range other {
		counts[info.Path]++
	}
	return slices.DeleteFunc(slices.Clone(list), func(info manifest.Info) bool {
		return decrementCount(counts, info.Path)
	})
}

// readDeclaredDiff is the fallback for a parent that has expired. It derives the diff from the statuses of the
// snapshot's own entries, provided that the snapshot's summary has the same row counts.
func readDeclaredDiff(
	ctx context.Context, reader *manifest.Reader, client *tablemeta.Snapshot,
) (diff fileDiff, err error) {
	list, err := ReadManifestList(ctx, reader, client)
	if err != nil {
		return diff, err
	}
	own := slices.DeleteFunc(slices.Clone(list), func(info manifest.Info) bool {
		return info.AddedSnapshotID != client.ID
	})
	var declared changes
	var hasExistingEntries bool
	err = visitEntries(ctx, reader, own, func(e entryRef) {
		switch f := e.bare(); f.Status {
		case manifest.Added:
			diff.added = append(diff.added, e)
			declared.added.addFile(&f)
		case manifest.Deleted:
			diff.removed = append(diff.removed, e)
			declared.removed.addFile(&f)
		case manifest.Existing:
			hasExistingEntries = true
		}
	})
	if err != nil {
		return diff, err
	}
	summaryMatches := func(key string, expected int64) bool {
		value, isSet := client.Summary[key]
		return value == strconv.FormatInt(expected, 10) || (!isSet && expected == 0)
	}
	keys := summaryKeys[recordCount]
	switch {
	case len(diff.added)+len(diff.removed) == 0 || (hasExistingEntries && len(diff.removed) == 0):
		return diff, newRebaseError(
			"its parent %d has expired, so its rewritten manifests cannot be verified", *client.ParentID,
		)
	case !summaryMatches(keys.added, declared.added[recordCount]) ||
		!summaryMatches(keys.removed, declared.removed[recordCount]):
		return diff, newRebaseError(
			"its parent %d has expired, and its summary does not confirm its row counts", *client.ParentID,
		)
	}
	return diff, nil
}

// pathRange bounds the paths of the data files that a delete file may apply to. An empty upper bound is open.
type pathRange struct{ lower, upper string }

// duckDBDeletePathID is the field id of _file, under which DuckDB 1.5 records the bounds of a delete file's paths.
const duckDBDeletePathID = 2147483646

func getTargetRange(deleteFile entryRef) pathRange {
	f := deleteFile.file()
	if f.Content == manifest.EqualityDeletes {
		return pathRange{}
	}
	if f.ReferencedDataFile != "" {
		return pathRange{f.ReferencedDataFile, f.ReferencedDataFile}
	}
	bounds := f.Column(manifest.DeletePathID)
	if bounds.Lower == nil && bounds.Upper == nil {
		bounds = f.Column(duckDBDeletePathID)
	}
	return pathRange{string(bounds.Lower), string(bounds.Upper)}
}

func (r pathRange) isSinglePath() bool { return r.lower != "" && r.lower == r.upper }

func (r pathRange) contains(path string) bool {
	return r.lower <= path && (r.upper == "" || path <= r.upper)
}

// pathSet is a set of file paths, given singly or as ranges.
type pathSet struct {
	paths  map[string]bool
	ranges []pathRange
}

func (s *pathSet) isEmpty() bool { return len(s.paths)+len(s.ranges) == 0 }

func (s *pathSet) addPath(path string) {
	if s.paths == nil {
		s.paths = map[string]bool{}
	}
	s.paths[path] = true
}

func (s *pathSet) addRange(r pathRange) {
	if r.isSinglePath() {
		s.addPath(r.lower)
	} else {
		s.ranges = append(s.ranges, r)
	}
}

// containsFile reports whether the set has the entry's path. Ranges hold only data files.
func (s *pathSet) containsFile(e entryRef) bool {
	path := e.manifest.Path(e.index)
	return s.paths[path] ||
		(e.isData() && slices.ContainsFunc(s.ranges, func(r pathRange) bool { return r.contains(path) }))
}

// mayContainTarget reports whether a delete file may apply to a file of the set.
func (s *pathSet) mayContainTarget(deleteFile entryRef) bool {
	target := getTargetRange(deleteFile)
	if !target.isSinglePath() {
		return !s.isEmpty()
	}
	return s.paths[target.lower] ||
		slices.ContainsFunc(s.ranges, func(r pathRange) bool { return r.contains(target.lower) })
}
