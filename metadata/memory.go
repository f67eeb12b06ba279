package metadata

import (
	"context"
	"runtime"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/memory"
)

// The cache limits only the metadata that it contains, and requests and jobs may reference evicted versions. Memory for
// large metadata is therefore reserved before parsing, and released when the garbage collector frees the metadata.

const (
	// largeMetadataBytes is the size of JSON from which a version has a reservation.
	largeMetadataBytes = 256 << 10
	// parsedSizeFactor is the memory of a metadata file and its parsed form, as a multiple of the file's size.
	parsedSizeFactor = 3
)

// sharedReservation is the memory reservation of one parsed metadata file. Versions that commits derive from that file
// share its snapshots, so the reservation is reference-counted and lasts until all of them are freed.
type sharedReservation struct {
	mutex        sync.Mutex
	versionCount int
	jsonBytes    int64 // the size of JSON that the reservations cover
	reservations []*memory.Reservation
}

// retain holds a reference until the version's metadata is garbage-collected, and then also calls release.
func (l *sharedReservation) retain(v *version, release func()) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.versionCount++
	v.reservation = l
	runtime.AddCleanup(v.Metadata, func(l *sharedReservation) {
		release()
		l.release()
	}, l)
}

func (l *sharedReservation) release() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.versionCount--
	if l.versionCount == 0 {
		for _, reservation := range l.reservations {
			reservation.Release()
		}
	}
}

// grow extends the reservation to cover a version of jsonBytes, and returns the JSON size that it covers.
func (l *sharedReservation) grow(budget *memory.Budget, jsonBytes int64) int64 {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if jsonBytes > l.jsonBytes {
		// Reserving extra bytes keeps the list of reservations short.
		growth := jsonBytes - l.jsonBytes + largeMetadataBytes/8
		l.reservations = append(l.reservations, budget.Charge(memory.TableMetadata, parsedSizeFactor*growth))
		l.jsonBytes += growth
	}
	return l.jsonBytes
}

// chargeCommitted charges the budget for a version that a commit derived from parent, which may be nil. It reports
// whether to cache the version. A version that has shrunk still references the large file that its ancestor was parsed
// from, so the next load should parse it again.
func chargeCommitted(budget *memory.Budget, v, parent *version) (isCacheable bool) {
	jsonBytes := int64(len(v.JSON()))
	shared := &sharedReservation{}
	if parent != nil {
		shared = parent.reservation
	} else if jsonBytes < largeMetadataBytes {
		return true
	}
	shared.retain(v, budget.Charge(memory.TableMetadata, jsonBytes).Release)
	runtime.KeepAlive(parent)
	return jsonBytes > shared.grow(budget, jsonBytes)/2
}

// reserveToParse waits for the memory to parse a metadata file of jsonBytes. It returns nil for a small file.
func (c *Catalog) reserveToParse(ctx context.Context, path string, jsonBytes int64) (*sharedReservation, error) {
	if jsonBytes < largeMetadataBytes {
		return nil, nil
	}
	budget, requiredBytes := c.versions.budget, parsedSizeFactor*jsonBytes
	if requiredBytes > budget.Limit() {
		return nil, fault.New(fault.Unavailable,
			"parsing %s needs %s, and --memory-limit is %s; raise it, then expire old snapshots",
			path, humanize.IBytes(uint64(requiredBytes)), humanize.IBytes(uint64(budget.Limit())))
	}
	reservation, err := c.reserveMetadata(ctx, requiredBytes)
	if err != nil {
		return nil, err
	}
	// The caller owns the initial reference.
	return &sharedReservation{
		versionCount: 1, jsonBytes: jsonBytes, reservations: []*memory.Reservation{reservation},
	}, nil
}

// reserveMetadata reports a timeout as fault.Unavailable: a resent commit that was applied must not get a 4xx.
func (c *Catalog) reserveMetadata(ctx context.Context, bytes int64) (*memory.Reservation, error) {
	reservation, err := c.versions.budget.ReserveAs(ctx, memory.TableMetadata, bytes, 0)
	if fault.Is(err, fault.Busy) {
		return nil, fault.New(fault.Unavailable, "cannot load table metadata: %v", err)
	}
	return reservation, err
}

// waitWhileOverdrawn delays operations on a large table while the memory budget is exceeded. A commit is charged for
// its new version only after building it, so this wait bounds the superseded versions that remain in memory.
func (c *Catalog) waitWhileOverdrawn(ctx context.Context, table *Table) error {
	if table.version.reservation == nil || !c.versions.budget.IsOverdrawn() {
		return nil
	}
	reservation, err := c.reserveMetadata(ctx, 0)
	if err == nil {
		reservation.Release()
	}
	return err
}
