package extsort

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/pipeline"
)

// sortedBatchBytes is the target size of a SortedFile's batches.
const sortedBatchBytes = 512 << 10

// SortedFile is the result of a sort in a temporary file. It lets a caller release the sort's
// memory before a slow consumer reads the rows.
type SortedFile struct{ spill *spillFile }

// SortToFile sorts the rows into an uncompressed file in request.SpillDir. The caller must close it.
func SortToFile(ctx context.Context, request Request) (*SortedFile, error) {
	spill, err := newSpillFile(request.SpillDir, sortedBatchBytes)
	if err != nil {
		return nil, err
	}
	spill.omitKeys = true
	if err := spill.writeAll(Sort(ctx, request, spill.encodeChunk)); err != nil {
		spill.close()
		return nil, err
	}
	return &SortedFile{spill}, nil
}

// Read returns the rows in key order, with dictionaries decoded. It is not safe for concurrent use.
func (f *SortedFile) Read(ctx context.Context) batch.Stream {
	return pipeline.Produce(func(emit func(arrow.RecordBatch) bool) error {
		for b, err := range f.spill.readBlocks {
			if err == nil {
				err = ctx.Err()
			}
			if err != nil || !emit(b.rows) {
				return err
			}
		}
		return nil
	})
}

// Close frees the file's disk space.
func (f *SortedFile) Close() { f.spill.close() }
