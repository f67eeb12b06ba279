package compaction

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/lease"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/scan"
	"github.com/restcatalog/restcatalog/writer/deletefile"
)

const (
	// convertWorkerBytes covers the key columns of one data file, their lookup, and the delete file being written.
	convertWorkerBytes = 16 << 20
	// smallDeleteRows is the size up to which a position delete file is always merged into the next one.
	smallDeleteRows = 10_000
)

// conversionBatch converts one set of delete files.
type conversionBatch struct {
	*converter
	selected      map[fileKey]bool
	lease         *lease.Lease
	writer        *deletefile.Writer
	formatVersion int

	// table is the version that the current attempt reads.
	table *metadata.Table
	// cache holds results by data file, so that an attempt after a conflict reads only the files that changed.
	cache sync.Map
	// pending holds the results that the attempt has not committed yet, and pendingFiles counts their delete files.
	pending      []*fileConversion
	pendingFiles int
}

// fileConversion is the result for one data file.
type fileConversion struct {
	data    fileKey
	version positionsVersion
	// added is nil if the file needs no new deletes. It also holds the positions of replaced, which are file-scoped.
	added    *manifest.File
	replaced []*manifest.File
	// selected are the batch's delete files that apply. They are set only with readErr, which prevents their removal.
	selected []fileKey
	readErr  error
}

// positionsVersion changes whenever a data file gains or loses a position delete file or deletion vector.
type positionsVersion struct{ fileCount, maxSequenceNumber int64 }

func (v *converter) convertBatch(ctx context.Context, table *metadata.Table, selected map[fileKey]bool) error {
	if err := snapshot.CheckWritable(table.Metadata); err != nil {
		return err
	}
	fileLease, err := v.Leases.Acquire(ctx, table.UUID, table.CurrentSnapshot().ID)
	if err != nil {
		return err
	}
	defer fileLease.Release()
	b := &conversionBatch{
		converter: v, selected: selected, lease: fileLease, table: table,
		writer: deletefile.NewWriter(table.FS, table.Metadata, fileLease.ID), formatVersion: table.FormatVersion,
	}
	defer func() { _ = b.writer.Discard(ctx) }() // orphan cleanup deletes any file that remains
	for conflicts := 0; ; conflicts++ {
		if err := b.reloadTable(ctx); err != nil {
			return err
		}
		err := b.runAttempt(ctx)
		if !fault.Is(err, fault.Conflict) || conflicts == maxConflicts {
			return err
		}
		v.conflicts.Inc()
	}
}

// reloadTable moves to the table's current version, unless a rollback has invalidated the batch's results.
func (b *conversionBatch) reloadTable(ctx context.Context) (err error) {
	previousID := b.table.CurrentSnapshot().ID
	if b.table, err = b.Catalog.LoadTableByUUID(ctx, b.tableUUID); err != nil {
		return err
	}
	for s := range b.table.Ancestors(b.table.CurrentSnapshot()) {
		if s.ID == previousID {
			return nil
		}
	}
	return fault.New(fault.Conflict, "snapshot %d was rolled back or expired while its deletes were being converted",
		previousID)
}

func (b *conversionBatch) runAttempt(ctx context.Context) error {
	b.pending, b.pendingFiles = nil, 0
	if err := b.convertFiles(ctx); err != nil {
		return err
	}
	// A file-scoped delete file is removed with the result that replaces it, and the others with the last result.
	var converted []*manifest.File
	for file, err := range b.planDeleteFiles(ctx, b.table) {
		if err != nil {
			return err
		}
		if key := getFileKey(file); b.selected[key] && !b.skipped[key] && !file.IsFileScoped() {
			file.Detach()
			converted = append(converted, file)
		}
	}
	return b.commitPending(ctx, converted)
}

// convertFiles writes the new deletes of every data file that a selected delete file applies to.
func (b *conversionBatch) convertFiles(ctx context.Context) error {
	list, err := b.listManifests(ctx, b.table)
	if err != nil {
		return err
	}
	dataFileCount, err := b.estimateMaxDataFiles(ctx, b.table)
	if err != nil {
		return err
	}
	maxFiles := b.getMaxDeleteFiles()
	_, deleteRowCount := countDeletes(list)
	entryCount := int64(len(b.selected)) + 2*min(dataFileCount, int64(maxFiles))
	fixedBytes := b.Scanner.EstimateKeyMemory(deleteRowCount) + entryCount*deleteFileBytes
	// There are two workers for each core, since a file's key columns take little time to decode once they are fetched.
	maxWorkers := min(2*int64(b.job.getWorkerCount()), dataFileCount)
	memory, err := b.Budget.Reserve(ctx, fixedBytes+convertWorkerBytes, fixedBytes+maxWorkers*convertWorkerBytes)
	if err != nil {
		return err
	}
	defer memory.Release()
	reader, err := b.Scanner.Open(scan.Request{
		FS: b.table.FS, Metadata: b.table.Metadata, Schema: iceberg.NewSchema(0), MemoryBytes: 2 * streamBytes,
	})
	if err != nil {
		return err
	}
	defer reader.Close()

	keepDelete := func(file *manifest.File) bool {
		return file.Content == manifest.PositionDeletes || b.selected[getFileKey(file)]
	}
	tasks := b.planTasks(ctx, b.table, "", pruning.Request{StreamDeletes: true, KeepDelete: keepDelete})
	convert := func(ctx context.Context, task pruning.Task) (*fileConversion, error) {
		return b.convertFile(ctx, reader, task)
	}
	workers, cachedCount := int(max((memory.Bytes-fixedBytes)/convertWorkerBytes, 1)), 0
	for result, err := range pipeline.Map(ctx, tasks, workers, convert) {
		switch {
		case err != nil:
			return err
		case result == nil:
			continue
		case result.readErr != nil:
			b.skipReason = cmp.Or(b.skipReason, result.readErr)
			for _, key := range result.selected {
				b.skipped[key] = true
			}
			continue
		}
		cachedCount++
		if cachedCount <= maxFiles {
			b.cache.Store(result.data, result)
		}
		if result.added != nil || len(result.replaced) > 0 {
			b.pending, b.pendingFiles = append(b.pending, result), b.pendingFiles+1+len(result.replaced)
		}
		// Until the last commit, the new deletes are redundant with the selected ones.
		if b.pendingFiles > 2*maxFiles {
			if err := b.commitPending(ctx, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// convertFile returns nil if no selected delete file applies to the task.
func (b *conversionBatch) convertFile(
	ctx context.Context, reader *scan.Scan, task pruning.Task,
) (*fileConversion, error) {
	task.File.Detach()
	result := &fileConversion{data: getFileKey(&task.File)}
	var selected []fileKey
	// merged are the position deletes that the new file must include, and mergeable those that it may.
	var merged, mergeable []*manifest.File
	err := visitDeletes(ctx, &task, func(file *manifest.File) {
		key := getFileKey(file)
		if b.selected[key] {
			selected = append(selected, key)
		}
		if file.Content == manifest.EqualityDeletes {
			return
		}
		result.version = positionsVersion{
			result.version.fileCount + 1, max(result.version.maxSequenceNumber, file.FileSequenceNumber),
		}
		if b.selected[key] {
			merged = append(merged, file)
		} else if file.IsDeletionVector() ||
			(file.IsFileScoped() && file.SpecID == task.File.SpecID && len(mergeable) < maxDeletesPerFile) {
			mergeable = append(mergeable, file)
		}
	})
	if err != nil || len(selected) == 0 {
		return nil, err
	}
	if cached, ok := b.cache.Load(result.data); ok && cached.(*fileConversion).version == result.version {
		return cached.(*fileConversion), nil
	}
	positions, merged, err := b.readPositions(ctx, reader, task, merged, mergeable)
	if isPermanentFileError(err) {
		result.selected, result.readErr = selected, fmt.Errorf("%s: %w", task.File.Path, err)
		return result, nil
	} else if err != nil {
		return nil, err
	}
	for _, file := range merged {
		if file.IsFileScoped() {
			detached := *file
			detached.Detach()
			result.replaced = append(result.replaced, &detached)
		}
	}
	if !positions.IsEmpty() {
		result.added, err = b.writer.Write(ctx, &task.File, positions)
	}
	return result, err
}

// readPositions returns the content of a data file's new delete file, and the position deletes that it includes.
func (b *conversionBatch) readPositions(
	ctx context.Context, reader *scan.Scan, task pruning.Task, merged, mergeable []*manifest.File,
) (*roaring64.Bitmap, []*manifest.File, error) {
	if err := checkConvertible(b.table, &task.File); err != nil {
		return nil, nil, err
	}
	mapping, err := parseNameMapping(b.table)
	if err == nil {
		err = b.checkNameMapping(ctx, b.table, mapping, &task.File)
	}
	if err != nil {
		return nil, nil, err
	}
	positions, err := reader.ResolveEqualityDeletes(ctx, task)
	if err != nil || (positions.IsEmpty() && len(merged) == 0) {
		return positions, nil, err
	}
	existing, err := reader.ReadPositionDeletes(ctx, task)
	if err != nil {
		return nil, nil, err
	}
	existing = cmp.Or(existing, roaring64.New())
	positions.AndNot(existing)
	if positions.IsEmpty() && len(merged) == 0 {
		return positions, nil, nil
	}
	if b.formatVersion >= 3 {
		positions.Or(existing)
		return positions, append(merged, mergeable...), nil
	}
	merged = append(merged, selectSimilarSizes(mergeable, int64(positions.GetCardinality()))...)
	existing, err = reader.ReadPositionDeletes(ctx, pruning.Task{File: task.File, Deletes: merged})
	if existing != nil {
		positions.Or(existing)
	}
	return positions, merged, err
}

// selectSimilarSizes returns the position delete files to merge into a new one of rowCount rows. Each is small, or at
// most twice the size of the result so far, so a data file keeps a logarithmic number, and a position is rewritten a
// logarithmic number of times.
func selectSimilarSizes(files []*manifest.File, rowCount int64) []*manifest.File {
	slices.SortFunc(files, func(a, b *manifest.File) int { return cmp.Compare(a.RecordCount, b.RecordCount) })
	for i, file := range files {
		if file.RecordCount > max(2*rowCount, smallDeleteRows) {
			return files[:i]
		}
		rowCount += file.RecordCount
	}
	return files
}

// commitPending commits the pending results, and removes the given delete files too.
func (b *conversionBatch) commitPending(ctx context.Context, converted []*manifest.File) error {
	if len(b.pending) == 0 && len(converted) == 0 {
		return nil
	}
	if err := b.writer.Flush(ctx); err != nil {
		return err
	}
	change := snapshot.Conversion{Start: b.table.CurrentSnapshot(), Removed: converted}
	for _, result := range b.pending {
		change.Removed = append(change.Removed, result.replaced...)
		if result.added != nil {
			change.Added = append(change.Added, *result.added)
		}
	}
	undoRetain := b.writer.Retain(change.Added)
	totals, err := b.commit(ctx, b.table, b.lease, b.job,
		func(current *metadata.Table, builder snapshot.Builder) (*snapshot.Result, error) {
			if current.FormatVersion != b.formatVersion {
				return nil, fault.New(fault.Conflict,
					"the table's format version changed while its deletes were being converted")
			}
			if err := b.CheckPinAllowsConversion(ctx, current, b.job); err != nil {
				return nil, err
			}
			return builder.ConvertDeletes(ctx, change)
		})
	if err != nil && !fault.Is(err, fault.CommitUnknown) {
		undoRetain()
	}
	if err == nil {
		b.totals.add(totals)
		b.pending, b.pendingFiles = nil, 0
	}
	return err
}
