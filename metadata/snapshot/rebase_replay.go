package snapshot

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// ReplayNext rebuilds the chain's next snapshot, with the same id. table is the metadata
// with all earlier updates of the commit applied. The Result has no Updates.
func (r *Rebase) ReplayNext(ctx context.Context, table *tablemeta.Metadata) (*Result, error) {
	client, diff := r.race.Chain[r.nextIndex], r.diffs[r.nextIndex]
	rebased := *client
	rebased.Summary = map[string]string{}
	maps.Copy(rebased.Summary, client.Summary)
	rebased.Summary[RebasedFromKey] = client.ManifestList
	b := r.builder
	b.Metadata = table
	result, err := b.build(ctx, tablemeta.MainBranch, rebased, func(d *pendingSnapshot) ([]manifest.Info, error) {
		d.parent, d.snapshot.ParentID = r.parent, nil
		if r.parent != nil {
			d.snapshot.ParentID = new(r.parent.ID)
		}
		list, err := d.readParentManifests(ctx)
		if err != nil {
			return nil, err
		}
		if client.Operation() == tablemeta.OpReplace && len(diff.added)+len(diff.removed) == 0 {
			return d.replaceManifests(list, diff, client)
		}
		list, err = d.removeFiles(ctx, list, countFiles(diff.removed))
		if err != nil {
			return nil, err
		}
		added, err := d.addFiles(ctx, diff.added)
		if err != nil {
			return nil, err
		}
		return append(added, list...), r.checkTargetsAreLive(ctx, d, diff)
	})
	if err != nil {
		return nil, err
	}
	result.Updates = nil
	r.parent, r.nextIndex = result.Snapshot, r.nextIndex+1
	return result, nil
}

// replaceManifests replays a snapshot that only rewrites manifests.
func (d *pendingSnapshot) replaceManifests(
	list []manifest.Info, diff fileDiff, client *tablemeta.Snapshot,
) ([]manifest.Info, error) {
	if missing := subtractManifests(diff.replaced, list); len(missing) > 0 {
		return nil, newRebaseError("manifest %s has been rewritten", missing[0].Path)
	}
	written := slices.Clone(diff.written)
	for index := range written {
		info := &written[index]
		if info.AddedSnapshotID != client.ID || info.AddedFiles != 0 {
			return nil, newRebaseError("manifest %s does not hold only existing files", info.Path)
		}
		info.SequenceNumber = d.snapshot.SequenceNumber
		if info.FirstRowID != nil && client.FirstRowID != nil && *info.FirstRowID >= *client.FirstRowID {
			info.FirstRowID = nil
		}
	}
	return append(written, subtractManifests(list, diff.replaced)...), nil
}

// removeFiles returns list with the given files marked as deleted. Each must be live. It empties the multiset.
func (d *pendingSnapshot) removeFiles(
	ctx context.Context, list []manifest.Info, files map[fileKey]int,
) ([]manifest.Info, error) {
	var result []manifest.Info
	var pending []manifest.File
	writePending := func() error {
		written, err := d.writeManifests(ctx, pending)
		result, pending = append(result, written...), nil
		return err
	}
	for _, info := range list {
		if len(files) == 0 {
			result = append(result, info)
			continue
		}
		entries, err := d.markDeleted(ctx, info, files)
		if err != nil {
			return nil, err
		}
		if entries == nil {
			result = append(result, info)
			continue
		}
		pending = append(pending, entries...)
		if len(pending) >= maxMergedEntries/2 {
			if err := writePending(); err != nil {
				return nil, err
			}
		}
	}
	for key := range files {
		return nil, newRebaseError("%s is no longer in the table", key.path)
	}
	err := writePending()
	return result, err
}

// markDeleted returns the entries that replace a manifest, or nil if it holds none of the files.
func (d *pendingSnapshot) markDeleted(
	ctx context.Context, info manifest.Info, files map[fileKey]int,
) ([]manifest.File, error) {
	var live []entryRef
	var isAffected bool
	err := visitEntries(ctx, d.reader, []manifest.Info{info}, func(e entryRef) {
		if e.status() != manifest.Deleted {
			live, isAffected = append(live, e), isAffected || files[e.key()] > 0
		}
	})
	if err != nil || !isAffected {
		return nil, err
	}
	entries := make([]manifest.File, len(live))
	for index, e := range live {
		f := e.file()
		f.Status = manifest.Existing
		if decrementCount(files, getFileKey(&f)) {
			f.Status, f.SnapshotID = manifest.Deleted, d.snapshot.ID
			d.changes.recordFile(&d.changes.removed, &f)
		}
		entries[index] = f
	}
	return entries, nil
}

// addFiles returns manifests of a client's added entries, which are grouped by the manifest that holds them.
func (d *pendingSnapshot) addFiles(ctx context.Context, added []entryRef) (list []manifest.Info, err error) {
	for len(added) > 0 {
		count := 1
		for count < min(len(added), maxMergedEntries) && added[count].manifest == added[0].manifest {
			count++
		}
		written, err := d.rebaseEntries(ctx, added[:count])
		if err != nil {
			return nil, err
		}
		list, added = append(list, written...), added[count:]
	}
	return list, nil
}

// rebaseEntries returns manifests of some entries of one client manifest. That is a copy
// of the client's own, if it holds no other entry and inherits every number from its list.
func (d *pendingSnapshot) rebaseEntries(ctx context.Context, added []entryRef) ([]manifest.Info, error) {
	original := added[0].manifest
	info, sequenceNumber := original.Info, d.snapshot.SequenceNumber
	info.AddedSnapshotID, info.FirstRowID = d.snapshot.ID, nil
	info.SequenceNumber, info.MinSequenceNumber = sequenceNumber, sequenceNumber
	reopened, err := d.reader.Open(ctx, info)
	if err != nil {
		return nil, err
	}
	isReusable := len(added) == original.Len()
	entries := make([]manifest.File, len(added))
	for index, e := range added {
		f := reopened.File(e.index)
		if f.FirstRowID != nil {
			return nil, newRebaseError("%s has the fixed first row id %d", f.Path, *f.FirstRowID)
		}
		isReusable = isReusable && f.SequenceNumber == sequenceNumber && f.FileSequenceNumber == sequenceNumber
		f.SequenceNumber = manifest.Inherit
		if sent := e.bare().SequenceNumber; sent != original.Info.SequenceNumber {
			f.SequenceNumber, isReusable = sent, false
		}
		entries[index] = f
		d.changes.recordFile(&d.changes.added, &f)
	}
	if !isReusable {
		return d.writeManifests(ctx, entries)
	}
	if err := d.fillMissingCounts(ctx, &info); err != nil {
		return nil, err
	}
	// PyIceberg caches a manifest's sequence number by its path, so one path must never be listed with two numbers.
	data, err := d.FS.ReadFile(ctx, info.Path)
	if err != nil {
		return nil, err
	}
	info.Path = d.startWrite(ctx, fmt.Sprintf("%s-m%d.avro", d.namePrefix, len(d.written)), data)
	return []manifest.Info{info}, nil
}

// checkTargetsAreLive refuses position deletes for a data file that is neither in the new parent nor added with them.
func (r *Rebase) checkTargetsAreLive(ctx context.Context, d *pendingSnapshot, diff fileDiff) error {
	missing := map[string]bool{}
	for _, e := range diff.added {
		if e.isDelete() {
			if target := getTargetRange(e); target.isSinglePath() {
				missing[target.lower] = true
			}
		}
	}
	for _, e := range diff.added {
		delete(missing, e.key().path)
	}
	list, err := ReadManifestList(ctx, d.reader, d.parent)
	if err != nil {
		return err
	}
	for _, info := range list {
		if len(missing) == 0 || info.Content != manifest.Data {
			continue
		}
		err := visitEntries(ctx, d.reader, []manifest.Info{info}, func(e entryRef) {
			if e.status() != manifest.Deleted {
				delete(missing, e.manifest.Path(e.index))
			}
		})
		if err != nil {
			return err
		}
	}
	for path := range missing {
		return newRebaseError("it deletes rows from %s, which is no longer in the table", path)
	}
	return nil
}
