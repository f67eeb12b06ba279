package compaction

import (
	"context"
	"math"

	"github.com/restcatalog/restcatalog/compaction/picker"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/scan"
)

// deleteSummaries describes the deletes of an inventory's files, in memory that does not grow with the number of delete
// files.
type deleteSummaries struct {
	byFile map[fileKey]*deleteSummary
	// shared holds, by PlanOrdinal, up to maxShared position delete files that may apply to several data files.
	shared    map[uint32]*sharedDelete
	maxShared int
}

// fileKey identifies a manifest entry. One Puffin file holds many deletion vectors, and a path may be added again.
type fileKey struct {
	path                   string
	offset, sequenceNumber int64
}

func getFileKey(file *manifest.File) fileKey {
	return fileKey{file.Path, file.ContentOffset, file.SequenceNumber}
}

type deleteSummary struct {
	fileCount, equalityFileCount int
	// deletedRows counts the position deletes that are not in shared.
	deletedRows int64
	shared      []*sharedDelete
	// unreadable is the reason that one of the delete files cannot be read.
	unreadable error
}

// sharedDelete is a delete file whose rows are assumed to be distributed uniformly over the rows of the data files that
// it applies to.
type sharedDelete struct{ deleteRows, dataRows int64 }

func newDeleteSummaries(maxShared int64) *deleteSummaries {
	return &deleteSummaries{
		byFile: map[fileKey]*deleteSummary{}, shared: map[uint32]*sharedDelete{}, maxShared: int(maxShared),
	}
}

// summarize records a task's deletes, and returns the task detached and without them.
func (s *deleteSummaries) summarize(ctx context.Context, task pruning.Task) (pruning.Task, error) {
	task.File.Detach()
	if !task.MayHaveDeletes() {
		return task, nil
	}
	summary := &deleteSummary{}
	s.byFile[getFileKey(&task.File)] = summary
	err := visitDeletes(ctx, &task, func(file *manifest.File) {
		summary.fileCount++
		if summary.unreadable == nil {
			summary.unreadable = scan.CheckReadable(file)
		}
		shared := s.shared[file.PlanOrdinal]
		isFull := len(summary.shared) == picker.MaxDeleteFiles || (shared == nil && len(s.shared) == s.maxShared)
		switch {
		case file.Content == manifest.EqualityDeletes:
			summary.equalityFileCount++
		case file.IsFileScoped() || isFull:
			summary.deletedRows += file.RecordCount
		default:
			if shared == nil {
				shared = &sharedDelete{deleteRows: file.RecordCount}
				s.shared[file.PlanOrdinal] = shared
			}
			shared.dataRows += task.File.RecordCount
			summary.shared = append(summary.shared, shared)
		}
	})
	return pruning.Task{File: task.File}, err
}

// checkReadable returns a fault.Unsupported if a data file or one of its delete files cannot be read.
func (s *deleteSummaries) checkReadable(data *manifest.File) error {
	if err := scan.CheckReadable(data); err != nil {
		return err
	}
	if summary := s.byFile[getFileKey(data)]; summary != nil {
		return summary.unreadable
	}
	return nil
}

// describe sets the fields of a picker's file that concern deletes.
func (s *deleteSummaries) describe(data *manifest.File, file *picker.File) {
	summary := s.byFile[getFileKey(data)]
	if summary == nil {
		return
	}
	deletedRows := float64(summary.deletedRows)
	for _, shared := range summary.shared {
		deletedRows += float64(shared.deleteRows) * float64(data.RecordCount) / float64(max(shared.dataRows, 1))
	}
	file.DeleteFiles = summary.fileCount
	file.EqualityDeleteFiles = summary.equalityFileCount
	file.DeletedRows = min(int64(math.Round(deletedRows)), data.RecordCount)
}
