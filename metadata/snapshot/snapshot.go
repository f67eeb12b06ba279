// Package snapshot builds new snapshots: their manifests, their list, and the
// updates that commit them, in format versions 1 to 3.
//
// It modifies no table. Call it inside a commit callback, with the metadata passed to that callback, and again after
// a commit conflict. The files of a Result are durable before it is returned, and a failed call removes the files
// that it wrote.
package snapshot

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"
	"uuid"

	"golang.org/x/sync/errgroup"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// Builder builds a snapshot on the main branch of one version of a table.
type Builder struct {
	FS        storage.FS
	Manifests *manifest.Cache
	Metadata  *tablemeta.Metadata

	// The remaining fields are optional.

	// LeaseID is the lease id that prefixes the name of each file written.
	LeaseID string
	// Origin and Summary are added to the snapshot's summary.
	Origin  string
	Summary map[string]string
	// ID is the snapshot id. Set it from NewID to be able to find the snapshot after a commit with an unknown
	// outcome.
	ID int64
	// Directory is the output directory. It defaults to the table's metadata directory.
	Directory string
}

// NewID returns a random snapshot id.
func NewID() int64 { return 1 + rand.Int64N(math.MaxInt64) }

// Result is a snapshot that is ready to commit.
type Result struct {
	Snapshot *tablemeta.Snapshot
	// Updates add the snapshot and move the branch to it.
	Updates []tablemeta.Update
	// WrittenPaths holds the paths of the new manifests and manifest list.
	WrittenPaths []string

	fs storage.FS
}

// Discard removes the files of a snapshot that is known not to have been committed. It does nothing on a nil Result.
// Files that it fails to remove are left to orphan file removal.
func (r *Result) Discard(ctx context.Context) {
	if r == nil {
		return
	}
	for _, path := range r.WrittenPaths {
		_ = r.fs.Remove(context.WithoutCancel(ctx), path)
	}
	r.WrittenPaths = nil
}

// ReadManifestList returns the manifests of a snapshot, which may be nil. Clone the slice before changing it.
func ReadManifestList(ctx context.Context, reader *manifest.Reader, s *tablemeta.Snapshot) ([]manifest.Info, error) {
	if s == nil {
		return nil, nil
	}
	if s.ManifestList == "" {
		return nil, fault.New(fault.Unsupported,
			"snapshot %d has no manifest list; commit to the table with an engine first", s.ID)
	}
	return reader.List(ctx, s.ManifestList)
}

// ErrUnknownTransform is returned for a partition spec whose files the server cannot write.
var ErrUnknownTransform = fault.New(
	fault.Unsupported, "the partition spec has a transform that the server does not know",
)

// CheckWritable returns a fault.Unsupported if the server cannot add data files to the table.
func CheckWritable(table *tablemeta.Metadata) error {
	if table.Properties["encryption.key-id"] != "" {
		return fault.New(fault.Unsupported, "the table is encrypted, and the server holds no keys")
	}
	if !manifest.CanWrite(table, table.DefaultSpecID) {
		return ErrUnknownTransform
	}
	return nil
}

const maxConcurrentWrites = 8

// pendingSnapshot is a snapshot being built.
type pendingSnapshot struct {
	Builder
	reader   *manifest.Reader
	branch   string
	parent   *tablemeta.Snapshot
	snapshot *tablemeta.Snapshot
	changes  changes

	namePrefix string
	written    []string
	writes     errgroup.Group
}

// build calls buildManifests, which returns the new snapshot's manifests, and writes the manifest list.
func (b Builder) build(
	ctx context.Context, branch string, base tablemeta.Snapshot,
	buildManifests func(*pendingSnapshot) ([]manifest.Info, error),
) (*Result, error) {
	d := b.newPendingSnapshot(branch, base)
	list, err := buildManifests(d)
	if err == nil {
		err = d.writeList(ctx, list)
	}
	result := &Result{Snapshot: d.snapshot, WrittenPaths: d.written, fs: b.FS}
	err = errors.Join(err, d.writes.Wait())
	if err != nil {
		result.Discard(ctx)
		return nil, err
	}
	result.Updates = []tablemeta.Update{tablemeta.AddSnapshot(d.snapshot), b.Metadata.MoveBranch(branch, d.snapshot.ID)}
	return result, nil
}

// newSnapshot returns a snapshot with the fields that do not depend on its parent.
func (b Builder) newSnapshot(operation string) tablemeta.Snapshot {
	s := tablemeta.Snapshot{
		ID: b.ID, SchemaID: new(b.Metadata.CurrentSchemaID), Summary: map[string]string{"operation": operation},
	}
	for s.ID == 0 || (s.ID != b.ID && b.Metadata.SnapshotByID(s.ID) != nil) {
		s.ID = NewID()
	}
	maps.Copy(s.Summary, b.Summary)
	if b.Origin != "" {
		s.Summary[tablemeta.OriginKey] = b.Origin
	}
	return s
}

func (b Builder) newPendingSnapshot(branch string, s tablemeta.Snapshot) *pendingSnapshot {
	table := b.Metadata
	d := &pendingSnapshot{
		Builder: b, reader: b.Manifests.Reader(b.FS, table.UUID),
		branch: branch, parent: table.SnapshotByRef(branch), snapshot: &s, namePrefix: uuid.New().String(),
	}
	if b.LeaseID != "" {
		d.namePrefix = b.LeaseID + "-" + d.namePrefix[:8]
	}
	if d.Directory == "" {
		d.Directory = storage.Join(table.Location, "metadata")
	}
	d.writes.SetLimit(maxConcurrentWrites)
	s.ParentID, s.SequenceNumber, s.Manifests = nil, 0, nil
	s.TimestampMS = max(time.Now().UnixMilli(), table.LastUpdatedMS)
	if d.parent != nil {
		s.ParentID = new(d.parent.ID)
	}
	if table.FormatVersion > 1 {
		s.SequenceNumber = table.LastSequenceNumber + 1
	}
	return d
}

// readParentManifests returns the parent's manifests that have live entries, in a new slice.
func (d *pendingSnapshot) readParentManifests(ctx context.Context) ([]manifest.Info, error) {
	list, err := ReadManifestList(ctx, d.reader, d.parent)
	if err != nil {
		return nil, err
	}
	list = slices.Clone(list)
	for i := range list {
		if err := d.fillMissingCounts(ctx, &list[i]); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(list, func(info manifest.Info) bool { return !info.MayHoldLiveFiles() }), nil
}

// fillMissingCounts computes the file and row counts that a version 1 manifest list may omit.
func (d *pendingSnapshot) fillMissingCounts(ctx context.Context, info *manifest.Info) error {
	hasFileCounts := min(info.AddedFiles, info.ExistingFiles, info.DeletedFiles) >= 0
	if hasFileCounts && min(info.AddedRows, info.ExistingRows, info.DeletedRows) >= 0 {
		return nil
	}
	m, err := d.reader.Open(ctx, *info)
	if err != nil {
		return err
	}
	info.AddedFiles, info.ExistingFiles, info.DeletedFiles = 0, 0, 0
	info.AddedRows, info.ExistingRows, info.DeletedRows = 0, 0, 0
	for i := range m.Len() {
		info.CountEntry(m.Status(i), m.RecordCount(i))
	}
	return nil
}

// startWrite starts to write a file, and returns its path. Writes run concurrently, since each waits for an fsync.
func (d *pendingSnapshot) startWrite(ctx context.Context, name string, data []byte) string {
	path := storage.Join(d.Directory, name)
	d.written = append(d.written, path)
	d.writes.Go(func() error { return d.FS.WriteFile(ctx, path, data) })
	return path
}

func (d *pendingSnapshot) writeManifest(ctx context.Context, entries []manifest.File) (manifest.Info, error) {
	data, info, err := manifest.Write(d.Metadata, entries)
	if err != nil {
		return info, err
	}
	info.Path = d.startWrite(ctx, fmt.Sprintf("%s-m%d.avro", d.namePrefix, len(d.written)), data)
	info.AddedSnapshotID, info.SequenceNumber = d.snapshot.ID, d.snapshot.SequenceNumber
	info.MinSequenceNumber = min(info.MinSequenceNumber, info.SequenceNumber)
	return info, nil
}

func (d *pendingSnapshot) writeList(ctx context.Context, list []manifest.Info) error {
	s := d.snapshot
	if d.Metadata.FormatVersion >= 3 {
		nextRowID := d.Metadata.NextRowID
		for i := range list {
			if info := &list[i]; info.Content == manifest.Data && info.FirstRowID == nil {
				info.FirstRowID = new(nextRowID)
				nextRowID += info.AddedRows + info.ExistingRows
			}
		}
		s.FirstRowID, s.AddedRows = new(d.Metadata.NextRowID), new(nextRowID-d.Metadata.NextRowID)
	}
	for i := range list {
		if list[i].HasInvertedUUIDSummary(d.Metadata) { // inherited from another writer's list
			list[i].Partitions = nil
		}
	}
	d.changes.writeSummary(s.Summary, d.parent)
	d.recordLastClient()
	data, err := manifest.WriteList(d.Metadata.FormatVersion, s, list)
	if err != nil {
		return err
	}
	s.ManifestList = d.startWrite(ctx, fmt.Sprintf("snap-%d-1-%s.avro", s.ID, d.namePrefix), data)
	return nil
}
