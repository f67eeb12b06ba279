package scan

import (
	"context"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/pruning"
)

// SampleRowGroups streams at most maxRowGroups row groups, evenly spaced over the tasks.
// It reads whole row groups, because the first rows of a sorted one are not representative.
func (s *Scan) SampleRowGroups(ctx context.Context, tasks []pruning.Task, maxRowGroups int) batch.Stream {
	tasks = sampleEvenly(tasks, maxRowGroups)
	sampleTask := func(ctx context.Context, task pruning.Task) batch.Stream {
		streams, err := s.OpenRowGroups(ctx, task)
		if err != nil {
			return func(yield func(arrow.RecordBatch, error) bool) { yield(nil, err) }
		}
		return pipeline.Concat(sampleEvenly(streams, maxRowGroups/len(tasks))...)
	}
	return pipeline.FlatMap(ctx, pipeline.FromValues(tasks...), getDecoderCount(), 1, sampleTask)
}

func sampleEvenly[T any](items []T, maxCount int) []T {
	sample := make([]T, min(maxCount, len(items)))
	for i := range sample {
		sample[i] = items[(2*i+1)*len(items)/(2*len(sample))]
	}
	return sample
}

// OpenFields is like Open, but projects fieldIDs instead of request.Schema.
func (s *Scanner) OpenFields(request Request, fieldIDs ...int) (*Scan, error) {
	var fields []iceberg.NestedField
	for _, id := range fieldIDs {
		var err error
		if fields, err = IncludeTableField(fields, request.Metadata, id); err != nil {
			return nil, err
		}
	}
	request.Schema = iceberg.NewSchema(0, fields...)
	return s.Open(request)
}
