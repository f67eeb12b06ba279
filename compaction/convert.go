package compaction

import (
	"cmp"
	"context"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/scan"
)

// maxDeletesPerFile is the most delete files that a rewrite applies to one data file. More are converted to one first.
const maxDeletesPerFile = 200

// HasEqualityDeletes reports whether the current snapshot has an equality delete file.
func (c *Compactor) HasEqualityDeletes(ctx context.Context, table *metadata.Table) (found bool, err error) {
	err = pipeline.ForEach(c.planDeleteFiles(ctx, table), func(file *manifest.File) bool {
		found = file.Content == manifest.EqualityDeletes
		return !found
	})
	return found, err
}

// ConvertEqualityDeletes replaces the equality deletes that the table has now by position deletes or, from format
// version 3, deletion vectors. It rewrites no data file. If it fails, the commits that it has made stay.
// A file that cannot be read fails the call, after all the deletes that do not involve it are converted.
func (c *Compactor) ConvertEqualityDeletes(ctx context.Context, table *metadata.Table, job Job) (Totals, error) {
	v := c.newConverter(table, job)
	err := v.convertAll(ctx, func(current *metadata.Table, selection *deleteSelection) error {
		return pipeline.ForEach(c.planDeleteFiles(ctx, current), func(file *manifest.File) bool {
			return file.Content != manifest.EqualityDeletes || selection.add(file)
		})
	})
	if err == nil && v.skipReason != nil {
		err = fault.New(fault.Unprocessable, "some equality deletes of %s cannot be converted: %w",
			table.Ident, v.skipReason)
	}
	return v.totals, err
}

// convertOversizedDeletes converts the deletes of each data file whose deletes exceed a rewrite's memory limit. Every
// group would otherwise load them again.
func (r *compactionRun) convertOversizedDeletes(ctx context.Context) error {
	list, err := r.listManifests(ctx, r.table)
	if err != nil {
		return err
	}
	// In the background, equality deletes of any size are already being converted.
	isOversized := func(fileCount, keyCount int64) bool {
		return fileCount > maxDeletesPerFile || (!r.Background && keyCount > r.Scanner.GetMaxKeysInMemory())
	}
	if r.DryRun || !isOversized(countDeletes(list)) {
		return nil
	}
	v := r.newConverter(r.table, r.Job)
	err = v.convertAll(ctx, func(current *metadata.Table, selection *deleteSelection) error {
		for task, err := range r.planTasks(ctx, current, r.Where, pruning.Request{StreamDeletes: true}) {
			var fileCount, keyCount int64
			if err == nil {
				err = visitDeletes(ctx, &task, func(file *manifest.File) {
					fileCount++
					if file.Content == manifest.EqualityDeletes {
						keyCount += file.RecordCount
					}
				})
			}
			if err == nil && isOversized(fileCount, keyCount) {
				err = visitDeletes(ctx, &task, func(file *manifest.File) { selection.add(file) })
			}
			if err != nil || selection.isFull() {
				return err
			}
		}
		return nil
	})
	r.result.add(v.totals)
	// The rewrite applies or reports the deletes that could not be converted.
	if err != nil && !fault.Is(err, fault.Unsupported) {
		return err
	}
	r.table, err = r.Catalog.LoadTableByUUID(ctx, r.table.UUID)
	if err == nil {
		r.initialTable = r.table
	}
	return err
}

// converter replaces delete files by file-scoped ones, a batch at a time.
type converter struct {
	*Compactor
	job       Job
	tableUUID string
	// maxSequenceNumber defers newer delete files to the next call, so that this one terminates under continuous
	// writes.
	maxSequenceNumber int64
	totals            Totals
	// skipped holds the delete files that must be retained because a file could not be read, and skipReason the first
	// error.
	skipped    map[fileKey]bool
	skipReason error
}

func (c *Compactor) newConverter(table *metadata.Table, job Job) *converter {
	return &converter{
		Compactor: c, job: job, tableUUID: table.UUID,
		maxSequenceNumber: table.LastSequenceNumber, skipped: map[fileKey]bool{},
	}
}

// deleteSelection is the delete files of one batch.
type deleteSelection struct {
	converter *converter
	table     *metadata.Table
	files     map[fileKey]bool
}

func (s *deleteSelection) isFull() bool { return len(s.files) >= s.converter.getMaxDeleteFiles() }

// add selects a file if it can be converted, and reports whether the selection can accept another.
func (s *deleteSelection) add(file *manifest.File) bool {
	v, key := s.converter, getFileKey(file)
	if s.isFull() || v.skipped[key] || file.FileSequenceNumber > v.maxSequenceNumber {
		return !s.isFull()
	}
	if err := checkConvertible(s.table, file); err != nil {
		v.skipReason = cmp.Or(v.skipReason, err)
	} else {
		s.files[key] = true
	}
	return !s.isFull()
}

// checkConvertible returns a fault.Unsupported if a file cannot be read, or entries of its spec cannot be written.
func checkConvertible(table *metadata.Table, file *manifest.File) error {
	if !manifest.CanWrite(table.Metadata, file.SpecID) {
		return snapshot.ErrUnknownTransform
	}
	return scan.CheckReadable(file)
}

// convertAll converts batches for as long as selectFiles finds files and they can be removed.
func (v *converter) convertAll(ctx context.Context, selectFiles func(*metadata.Table, *deleteSelection) error) error {
	for len(v.skipped) < v.getMaxDeleteFiles() {
		table, err := v.Catalog.LoadTableByUUID(ctx, v.tableUUID)
		if err != nil {
			return err
		}
		selection := &deleteSelection{converter: v, table: table, files: map[fileKey]bool{}}
		if err := selectFiles(table, selection); err != nil || len(selection.files) == 0 {
			return err
		}
		progress := v.totals.RemovedDeleteFiles + len(v.skipped)
		if err := v.convertBatch(ctx, table, selection.files); err != nil {
			return err
		}
		if !selection.isFull() || progress == v.totals.RemovedDeleteFiles+len(v.skipped) {
			break
		}
	}
	return nil
}
