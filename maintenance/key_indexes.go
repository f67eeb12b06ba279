package maintenance

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"time"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/pruning/keyindex"
	"github.com/restcatalog/restcatalog/reader"
	"github.com/restcatalog/restcatalog/reader/scan"
)

const (
	indexJob = "index"
	// minIndexJobInterval rate-limits the index jobs that scan plans trigger for a table.
	minIndexJobInterval = 10 * time.Second
	indexWorkBytes      = 64 << 20
)

func getIndexes(table *metadata.Table) keyindex.Indexes {
	return keyindex.New(table.FS, table.Location, table.CurrentSchema(), table.Properties)
}

// QueueMissingIndexes queues an index job for each table in which this server's plans have found a key index missing.
func (s *Service) QueueMissingIndexes(ctx context.Context) (err error) {
	for _, uuid := range s.compactor.Planner.TakeUnindexedTables() {
		if queuedAt, wasQueued := s.lastIndexJobs.Get(uuid); wasQueued && time.Since(queuedAt) < minIndexJobInterval {
			continue
		}
		s.lastIndexJobs.Add(uuid, time.Now())
		table, tableErr := s.catalog.LoadTableByUUID(ctx, uuid)
		if tableErr == nil && s.AllowsBackgroundWork(ctx, table) {
			_, tableErr = s.Jobs.Enqueue(ctx, buildIndexRequest(table))
		}
		if !isTableDropped(tableErr) {
			err = errors.Join(err, tableErr)
		}
	}
	return err
}

func buildIndexRequest(table *metadata.Table) jobs.Request {
	return jobs.Request{
		Kind: indexJob, DedupKey: table.UUID, ExclusiveKey: indexJob + table.UUID, Table: table.Ident, TableUUID: table.UUID,
	}
}

// queueIndexing queues an index job if any of the table's files lacks one.
func (s *Service) queueIndexing(ctx context.Context, table *metadata.Table) error {
	if len(getIndexes(table).FieldIDs()) == 0 {
		return nil
	}
	for file, err := range s.listUnindexedFiles(ctx, table) {
		if err != nil { // an error in one table must not block the maintenance of others
			slog.WarnContext(ctx, "cannot determine which key indexes are missing", "table", table.Ident, "error", err)
			return nil
		}
		if file.task.File.Format == manifest.Parquet {
			_, err = s.Jobs.Enqueue(ctx, buildIndexRequest(table))
			return err
		}
	}
	return nil
}

// unindexedFile is a data file and the indexes that it lacks.
type unindexedFile struct {
	task    pruning.Task
	indexes keyindex.Indexes
}

func (s *Service) listUnindexedFiles(ctx context.Context, table *metadata.Table) iter.Seq2[unindexedFile, error] {
	return pipeline.Produce(func(emit func(unindexedFile) bool) error {
		findMissing, err := getIndexes(table).ListMissing(ctx)
		if err != nil {
			return err
		}
		plan, err := s.compactor.Planner.Plan(ctx, table, pruning.Request{Stats: []int{}, NoDeletes: true, SkipMetrics: true})
		if err != nil {
			return err
		}
		for task, err := range plan.Tasks(ctx) {
			if err != nil {
				return err
			}
			indexes := findMissing(task.File.Path)
			if len(indexes.FieldIDs()) > 0 && !emit(unindexedFile{task, indexes}) {
				return nil
			}
		}
		return nil
	})
}

// BuildIndexes builds the key indexes that a table's current files lack, as a job that outlives ctx.
func (s *Service) BuildIndexes(ctx context.Context, id ident.Table) (*IndexResult, error) {
	table, err := s.catalog.LoadTable(ctx, id)
	if err != nil {
		return nil, err
	}
	columns, err := tablemeta.IndexColumns(table.CurrentSchema(), table.Properties)
	if err != nil {
		return nil, err
	}
	if len(columns) == 0 {
		return nil, fault.New(fault.Invalid, "%s has no indexed column; name some in the table property %s",
			id, tablemeta.PropIndexColumns)
	}
	job, err := s.Jobs.Run(ctx, buildIndexRequest(table))
	if err != nil {
		return nil, err
	}
	var result IndexResult
	return &result, job.DecodeResult(&result)
}

// IndexResult is the result of an index job.
type IndexResult struct {
	Built int64 `json:"indexed-files"`
	// Unreadable files have no index, and so stay in every plan.
	Unreadable int64 `json:"unreadable-files"`
}

func (s *Service) runIndexJob(ctx context.Context, job *jobs.Job) (any, error) {
	table, err := s.catalog.LoadTableByUUID(ctx, job.TableUUID)
	if err != nil {
		return nil, err
	}
	var result IndexResult
	for file, err := range s.listUnindexedFiles(ctx, table) {
		if err != nil {
			return nil, err
		}
		switch err := s.indexFile(ctx, table, file.indexes, file.task); {
		case reader.IsUnreadable(err):
			slog.WarnContext(ctx, "cannot index a file", "table", table.Ident, "path", file.task.File.Path,
				"error", err)
			result.Unreadable++
		case err != nil:
			return nil, err
		default:
			result.Built++
		}
		jobs.ReportProgress(ctx, jobs.Progress{Done: result.Built, Unit: "files"})
	}
	return result, nil
}

func (s *Service) indexFile(
	ctx context.Context, table *metadata.Table, indexes keyindex.Indexes, task pruning.Task,
) error {
	reservation, err := s.compactor.Budget.Reserve(ctx, indexWorkBytes, 0)
	if err != nil {
		return err
	}
	defer reservation.Release()
	fieldIDs := indexes.FieldIDs()
	tableScan, err := s.compactor.Scanner.OpenFields(scan.Request{
		FS: table.FS, Metadata: table.Metadata, KeepDictionaries: true, BypassCache: true,
	}, fieldIDs...)
	if err != nil {
		return err
	}
	builder := indexes.NewBuilder()
	builder.AddedBy = task.File.SnapshotID
	for rows, err := range tableScan.ReadTask(ctx, task) {
		if err != nil {
			return err
		}
		for _, id := range fieldIDs {
			builder.Add(id, batch.Column(rows, id))
		}
	}
	return builder.Write(ctx, task.File.Path)
}
