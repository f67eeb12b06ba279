package retention

import (
	"hash/maphash"
	"net/url"
	"path"
	"slices"

	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/lease"
)

// listedFile is a file in the table's directory.
type listedFile struct {
	storage.Info
	normalizedPath string
}

// livePathSet holds the hashes of as many live paths as fit in memory. It is only a prefilter that reduces the number
// of candidates: a collision retains an orphan file, and a path that did not fit is checked as a candidate.
type livePathSet struct {
	seed   maphash.Seed
	hashes []uint64
	limit  int
	isFull bool
}

func newLivePathSet(bytes int64) *livePathSet {
	return &livePathSet{seed: maphash.MakeSeed(), limit: int(bytes / 8)}
}

func (s *livePathSet) add(recordedPath string) {
	if s.isFull {
		return
	}
	if normalizedPath, err := storage.Normalize(recordedPath); err == nil {
		s.hashes = append(s.hashes, maphash.String(s.seed, normalizedPath))
	}
	if len(s.hashes) >= s.limit {
		s.sortHashes()
		s.isFull = len(s.hashes) >= s.limit/8*7
	}
}

// sortHashes must be called after add and before contains.
func (s *livePathSet) sortHashes() {
	slices.Sort(s.hashes)
	s.hashes = slices.Compact(s.hashes)
}

func (s *livePathSet) contains(normalizedPath string) bool {
	_, found := slices.BinarySearch(s.hashes, maphash.String(s.seed, normalizedPath))
	return found
}

// candidateBatch is a memory-bounded batch of listed files that may be orphans.
type candidateBatch struct {
	files []listedFile
	bytes int64
}

// candidateBytes is the memory of a candidate and its referenceIndex entries, excluding its path.
const candidateBytes = 500

func (c *candidateBatch) add(file listedFile) {
	c.files, c.bytes = append(c.files, file), c.bytes+candidateBytes+int64(len(file.Path)+len(file.normalizedPath))
}

// referenceIndex records the strongest reference to each candidate, by path, by base name and by lease ID. The map
// values are pointers because a map assignment replaces the key, which would retain the manifest buffer that backs it.
type referenceIndex struct{ paths, names, leases map[string]*reference }

func newReferenceIndex(files []listedFile) referenceIndex {
	w := referenceIndex{
		make(map[string]*reference, len(files)), make(map[string]*reference, len(files)), map[string]*reference{},
	}
	for _, file := range files {
		w.paths[file.normalizedPath], w.names[path.Base(file.normalizedPath)] = new(reference), new(reference)
		if leaseID := lease.ExtractID(file.normalizedPath); leaseID != "" {
			w.leases[leaseID] = new(reference)
		}
	}
	return w
}

// raiseTo does nothing on a nil receiver, which represents a file that is not in the index.
func (r *reference) raiseTo(level reference) {
	if r != nil {
		*r = max(*r, level)
	}
}

func (w referenceIndex) add(recordedPath string, level reference) {
	if normalizedPath, err := storage.Normalize(recordedPath); err == nil {
		w.paths[normalizedPath].raiseTo(level)
	}
	name := path.Base(recordedPath)
	w.names[name].raiseTo(level)
	if decoded, err := url.PathUnescape(name); err == nil && decoded != name {
		w.names[decoded].raiseTo(level)
	}
}

// addLease records a reference to every file that was written under a lease.
func (w referenceIndex) addLease(leaseID string, level reference) { w.leases[leaseID].raiseTo(level) }

func (w referenceIndex) getReference(file listedFile) reference {
	level := *w.paths[file.normalizedPath]
	if byLease := w.leases[lease.ExtractID(file.normalizedPath)]; byLease != nil {
		level = max(level, *byLease)
	}
	return level
}

// getNameReference returns the strongest reference to a file of the same name under any path,
// which could be this file through a link, a mount or an unrecognized form of its path.
func (w referenceIndex) getNameReference(file listedFile) reference {
	return *w.names[path.Base(file.normalizedPath)]
}
