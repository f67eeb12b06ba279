package snapshot

import (
	"context"
	"iter"
	"maps"
	"strconv"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// ConvertedDeletesKey is the summary key that marks the snapshot of a Conversion. Its value is the number of delete
// files removed.
const ConvertedDeletesKey = "restcatalog.converted-deletes"

// Conversion replaces delete files by file-scoped position deletes or deletion vectors that delete the same rows.
type Conversion struct {
	// Start is the snapshot whose rows were read.
	Start   *tablemeta.Snapshot
	Removed []*manifest.File
	// Added have distinct values of ReferencedDataFile.
	Added []manifest.File
}

// ConvertDeletes fails with fault.Conflict if the table has changed since c.Start so that the added files no longer
// delete the same rows as the removed ones. New rows and new equality deletes never do that.
func (b Builder) ConvertDeletes(ctx context.Context, c Conversion) (*Result, error) {
	if err := b.validateConversion(ctx, c); err != nil {
		return nil, err
	}
	summary := map[string]string{ConvertedDeletesKey: strconv.Itoa(len(c.Removed))}
	maps.Copy(summary, b.Summary)
	b.Summary = summary
	return b.Rewrite(ctx, Rewrite{Start: c.Start, AppliedDeletes: c.Removed, DanglingDeletes: c.Removed, AddedDeletes: c.Added})
}

func (b Builder) validateConversion(ctx context.Context, c Conversion) error {
	var maxSequenceNumber int64
	for _, file := range c.Removed {
		if file.Content == manifest.EqualityDeletes {
			maxSequenceNumber = max(maxSequenceNumber, file.SequenceNumber)
		}
	}
	entryCounts := make(map[string]int, len(c.Added)) // by data file
	for i := range c.Added {
		entryCounts[c.Added[i].ReferencedDataFile] = 0
	}
	start := c.Start.SequenceNumber
	for s := range b.Metadata.Ancestors(b.Metadata.CurrentSnapshot()) {
		if s.SequenceNumber <= start {
			break
		}
		if s.Summary[RevertedKey] != "" { // the files that it restores have old sequence numbers
			return newConflictError("snapshot %d restored older files", s.ID)
		}
	}
	isRelevant := func(info manifest.Info) bool { return info.Content == manifest.Data || info.SequenceNumber > start }
	for file, err := range b.readEntries(ctx, b.Metadata.CurrentSnapshot(), isRelevant) {
		if err != nil {
			return err
		}
		isNew := file.FileSequenceNumber > start
		switch {
		case file.Status == manifest.Deleted:
		case file.Content != manifest.Data:
			_, isTarget := entryCounts[file.ReferencedDataFile]
			if isTarget && isNew && file.IsDeletionVector() {
				return newConflictError("%s has a new deletion vector", file.ReferencedDataFile)
			}
		case isNew && file.SequenceNumber < maxSequenceNumber:
			return newConflictError("the equality deletes also apply to the new file %s", file.Path)
		default:
			if _, isTarget := entryCounts[file.Path]; isTarget {
				entryCounts[file.Path]++
			}
		}
	}
	for path, count := range entryCounts {
		if count == 0 {
			return newConflictError("%s is no longer in the table", path)
		}
		// An equality delete may apply to only one of the entries, and a position delete applies to all.
		if count > 1 {
			return fault.New(fault.Unsupported,
				"cannot write position deletes for %s, which the table lists %d times; compact the table", path, count)
		}
	}
	return nil
}

// readEntries yields the entries of those manifests of a snapshot that keep accepts. Only delete files have statistics.
func (b Builder) readEntries(
	ctx context.Context, s *tablemeta.Snapshot, keep func(manifest.Info) bool,
) iter.Seq2[manifest.File, error] {
	return pipeline.Produce(func(emit func(manifest.File) bool) error {
		reader := b.Manifests.Reader(b.FS, b.Metadata.UUID)
		list, err := ReadManifestList(ctx, reader, s)
		if err != nil {
			return err
		}
		for _, info := range list {
			if !keep(info) {
				continue
			}
			m, err := reader.Open(ctx, info)
			if err != nil {
				return err
			}
			getEntry := m.File
			if info.Content == manifest.Data {
				getEntry = m.FileWithoutStats
			}
			for i := range m.Len() {
				if !emit(getEntry(i)) {
					return nil
				}
			}
		}
		return nil
	})
}
