package snapshot

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// maxMergedEntries bounds the memory of one merge, however well its manifests compress.
const maxMergedEntries = 50_000

func getMinMergeCount(table *tablemeta.Metadata) int {
	return max(table.Properties.GetInt(tablemeta.PropManifestMergeCount, 100), 2)
}

func getTargetManifestBytes(table *tablemeta.Metadata) int64 {
	return int64(max(table.Properties.GetInt(tablemeta.PropManifestTargetSize, 8<<20), 1))
}

// RewriteManifests merges small manifests, clustered by partition, wherever at least
// minManifestCount share a spec and content. It also rewrites each manifest that exposes
// deleted values or has inverted UUID bounds. It returns nil if it replaces no manifest.
func (b Builder) RewriteManifests(ctx context.Context, minManifestCount int) (*Result, error) {
	bins, err := b.PlanManifestRewrite(ctx, minManifestCount)
	if err != nil || len(bins) == 0 {
		return nil, err
	}
	base := b.newSnapshot(tablemeta.OpReplace)
	result, err := b.build(ctx, tablemeta.MainBranch, base, func(d *pendingSnapshot) ([]manifest.Info, error) {
		list, err := d.readParentManifests(ctx)
		if err != nil {
			return nil, err
		}
		list, replacedCount, err := d.replaceBins(ctx, list, bins)
		if err == nil && replacedCount == 0 {
			err = errNoManifestReplaced
		}
		return list, err
	})
	if errors.Is(err, errNoManifestReplaced) {
		return nil, nil
	}
	return result, err
}

var errNoManifestReplaced = errors.New("no manifest could be rewritten")

// CountMergeableManifests returns how many of a list's manifests RewriteManifests would merge.
func CountMergeableManifests(table *tablemeta.Metadata, list []manifest.Info, minManifestCount int) (count int) {
	for _, bin := range planMergeBins(table, list, minManifestCount) {
		count += len(bin)
	}
	return count
}

type manifestKind struct {
	specID  int
	content manifest.Content
}

// planMergeBins returns sets of manifests that should each become one.
func planMergeBins(table *tablemeta.Metadata, list []manifest.Info, minManifestCount int) (bins [][]manifest.Info) {
	if len(list) < minManifestCount {
		return nil
	}
	targetBytes := getTargetManifestBytes(table)
	var kinds []manifestKind
	smallManifests := map[manifestKind][]manifest.Info{}
	for _, info := range list {
		isLarge := info.Length >= targetBytes/2 || countLiveEntries(info) >= maxMergedEntries/2
		if isLarge || !info.MayHoldLiveFiles() || info.KeyMetadata != nil {
			continue
		}
		kind := manifestKind{info.SpecID, info.Content}
		if smallManifests[kind] == nil {
			kinds = append(kinds, kind)
		}
		smallManifests[kind] = append(smallManifests[kind], info)
	}
	for _, kind := range kinds {
		if len(smallManifests[kind]) >= minManifestCount && manifest.CanWrite(table, kind.specID) {
			bins = append(bins, packBins(dropDominantManifests(smallManifests[kind]), targetBytes)...)
		}
	}
	return bins
}

func countLiveEntries(info manifest.Info) int64 { return max(info.AddedFiles+info.ExistingFiles, 1) }

// dropDominantManifests omits each large manifest that has more entries than all smaller ones together, so that the
// cost of a merge is proportional to the commits since the previous merge.
func dropDominantManifests(list []manifest.Info) []manifest.Info {
	const minDominantEntries = 1000
	var total int64
	for _, info := range list {
		total += countLiveEntries(info)
	}
	for len(list) > 0 {
		largest := slices.MaxFunc(list, func(a, b manifest.Info) int {
			return cmp.Compare(countLiveEntries(a), countLiveEntries(b))
		})
		total -= countLiveEntries(largest)
		if countLiveEntries(largest) <= max(total, minDominantEntries) {
			break
		}
		list = slices.DeleteFunc(list, func(info manifest.Info) bool { return info.Path == largest.Path })
	}
	return list
}

func packBins(list []manifest.Info, targetBytes int64) (bins [][]manifest.Info) {
	for start := 0; start < len(list); {
		var totalBytes, entryCount int64
		end := start
		for ; end < len(list); end++ {
			totalBytes += list[end].Length
			entryCount += countLiveEntries(list[end])
			if totalBytes > targetBytes || entryCount > maxMergedEntries {
				break
			}
		}
		if end-start > 1 {
			bins = append(bins, list[start:end])
		}
		start = end
	}
	return bins
}

// mergeManifests replaces small manifests in list by larger ones.
func (d *pendingSnapshot) mergeManifests(
	ctx context.Context, list []manifest.Info, minManifestCount int,
) ([]manifest.Info, error) {
	list, _, err := d.replaceBins(ctx, list, planMergeBins(d.Metadata, list, minManifestCount))
	return list, err
}

// replaceBins replaces each bin of manifests in list by one manifest of their live entries. It skips a bin with a
// manifest that cannot be decoded or encoded, so that merging never fails a commit.
func (d *pendingSnapshot) replaceBins(
	ctx context.Context, list []manifest.Info, bins [][]manifest.Info,
) (_ []manifest.Info, replacedCount int, _ error) {
	replaced := map[string]bool{}
	for _, bin := range bins {
		var written []manifest.Info
		entries, err := d.readExistingEntries(ctx, bin)
		if err == nil {
			written, err = d.writeManifests(ctx, entries)
		}
		if kind := fault.KindOf(err); kind == fault.Corrupt || kind == fault.NotFound || kind == fault.Forbidden {
			continue
		}
		if err != nil {
			return nil, 0, err
		}
		for _, info := range bin {
			replaced[info.Path] = true
		}
		list = append(list, written...)
	}
	return slices.DeleteFunc(list, func(info manifest.Info) bool { return replaced[info.Path] }), len(replaced), nil
}

// readExistingEntries returns the live entries of manifests as Existing ones.
func (d *pendingSnapshot) readExistingEntries(
	ctx context.Context, list []manifest.Info,
) (entries []manifest.File, err error) {
	for _, info := range list {
		m, err := d.reader.Open(ctx, info)
		if err != nil {
			return nil, err
		}
		for f := range m.Live() {
			f.Status = manifest.Existing
			entries = append(entries, f)
		}
	}
	return entries, nil
}

// writeManifests reorders entries and writes them in as few manifests as their specs, content types and count allow,
// clustered by partition. Deleted entries get separate manifests, which the next snapshot does not inherit and which
// a revert can remove from the manifest list.
func (d *pendingSnapshot) writeManifests(
	ctx context.Context, entries []manifest.File,
) (list []manifest.Info, err error) {
	getGroupKey := func(f *manifest.File) [3]int {
		status := manifest.Existing
		if f.Status == manifest.Deleted {
			status = manifest.Deleted
		}
		return [3]int{int(status), int(min(f.Content, manifest.Deletes)), f.SpecID}
	}
	slices.SortStableFunc(entries, func(a, b manifest.File) int {
		keyA, keyB := getGroupKey(&a), getGroupKey(&b)
		return slices.Compare(keyA[:], keyB[:])
	})
	for len(entries) > 0 {
		end := 1
		for end < len(entries) && getGroupKey(&entries[end]) == getGroupKey(&entries[0]) {
			end++
		}
		for chunk := range slices.Chunk(d.sortByPartition(entries[:end]), maxMergedEntries) {
			info, err := d.writeManifest(ctx, chunk)
			if err != nil {
				return nil, err
			}
			list = append(list, info)
		}
		entries = entries[end:]
	}
	return list, nil
}

// sortByPartition returns the entries of one spec in order of their partition values.
func (d *pendingSnapshot) sortByPartition(entries []manifest.File) []manifest.File {
	if len(entries) == 1 || len(entries[0].Partition) == 0 {
		return entries
	}
	types := manifest.StoredPartitionTypes(d.Metadata, entries[0].SpecID)
	type partitionedFile struct {
		values []iceberg.Literal
		file   *manifest.File
	}
	order := make([]partitionedFile, len(entries))
	for i := range entries {
		order[i] = partitionedFile{make([]iceberg.Literal, len(types)), &entries[i]}
		for field, value := range entries[i].Partition[:min(len(types), len(entries[i].Partition))] {
			order[i].values[field], _ = scalar.FromBytes(types[field], value) // manifest.Write reports an invalid value
		}
	}
	slices.SortStableFunc(order, func(a, b partitionedFile) int {
		return slices.CompareFunc(a.values, b.values, scalar.Compare)
	})
	sorted := make([]manifest.File, len(entries))
	for i := range order {
		sorted[i] = *order[i].file
	}
	return sorted
}

// PartitionKey is equal for files of one spec whose serialized partition values are equal.
func PartitionKey(f *manifest.File) string {
	key := binary.AppendVarint(nil, int64(f.SpecID))
	for _, value := range f.Partition {
		if value == nil {
			key = append(key, 0)
		} else {
			key = append(binary.AppendUvarint(key, uint64(len(value)+1)), value...)
		}
	}
	return string(key)
}
