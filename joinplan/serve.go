package joinplan

import (
	"context"
	"encoding/json"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader"
	"github.com/restcatalog/restcatalog/reader/scan"
	"github.com/restcatalog/restcatalog/runtimefilter"
)

// OpenPlan is an unexpired plan that the caller is authorized to use.
type OpenPlan struct {
	service *Service
	storedPlan
	row   planRow
	table *metadata.Table
}

// Open finds a plan by its id.
func (s *Service) Open(ctx context.Context, id string) (*OpenPlan, error) {
	row, err := s.findRow(ctx, id)
	if err != nil {
		return nil, err
	}
	live := &OpenPlan{service: s, row: row}
	if err := json.Unmarshal([]byte(row.detail), &live.storedPlan); err != nil {
		return nil, err
	}
	if err := requireRead(ctx, live.Probe.Table); err != nil {
		return nil, err
	}
	// The filter reveals the build side's keys, and the build table's name may now refer to another table.
	if live.Build != nil {
		build, err := auth.ResolveCurrentResource(ctx, s.DB, *live.Build, live.BuildUUID)
		if err != nil {
			return nil, err
		}
		if !auth.FromContext(ctx).Can(auth.Read, build) {
			return nil, fault.New(fault.Forbidden,
				"the plan needs the read privilege on its build table, or on its namespace once it is dropped")
		}
	}
	live.table, err = s.Tables.LoadTable(ctx, live.Plan.Table)
	return live, err
}

// Table returns the plan's temporary table.
func (l *OpenPlan) Table() *metadata.Table { return l.table }

// Rows streams the probe rows that pass both the probe's filter and keys, projected to schema. It also reserves
// consumerBytes for the stream's consumer.
func (l *OpenPlan) Rows(
	ctx context.Context, keys *runtimefilter.Filter, schema *iceberg.Schema, consumerBytes int64,
) batch.Stream {
	return pipeline.Produce(func(emit func(arrow.RecordBatch) bool) error {
		probe, err := bindSide(l.table, l.Probe)
		if err != nil {
			return err
		}
		probe.where = filter.AllOf(probe.where, buildRangeFilter(keys, probe.key))
		fields, err := scan.IncludeTableField(schema.Fields(), l.table.Metadata, probe.key.FieldID)
		if err != nil {
			return err
		}
		request := probe.buildScanRequest()
		request.Schema = iceberg.NewSchema(0, fields...)
		probeScan, err := l.service.Scanner.Open(request)
		if err != nil {
			return err
		}
		plan, err := l.service.Planner.Plan(ctx, l.table, pruning.Request{
			Filter: probe.where, Stats: []int{}, StreamDeletes: true, SkipMetrics: true,
		})
		if err != nil {
			return err
		}
		deleteBytes := l.service.Scanner.EstimateSnapshotDeleteMemory(l.table.CurrentSnapshot())
		reservedBytes := consumerBytes + scan.EstimateParallelBytes(scanBytes) + deleteBytes
		reservation, err := l.service.Memory.ReserveAs(ctx, memory.Download, reservedBytes, 0)
		if err != nil {
			return err
		}
		defer reservation.Release()
		for rows, err := range probeScan.ReadTasks(ctx, plan.Tasks(ctx)) {
			if err != nil {
				return err
			}
			kept := filterRows(rows, keys, probe.key.FieldID)
			l.service.rows.WithLabelValues("kept").Add(float64(kept.NumRows()))
			l.service.rows.WithLabelValues("dropped").Add(float64(rows.NumRows() - kept.NumRows()))
			kept, err = batch.Conform(kept, schema)
			if err != nil || (kept.NumRows() > 0 && !emit(kept)) {
				return err
			}
		}
		return nil
	})
}

func filterRows(rows arrow.RecordBatch, keys *runtimefilter.Filter, fieldID int) arrow.RecordBatch {
	passes, err := keys.Probe(batch.Column(rows, fieldID))
	if err != nil {
		return rows
	}
	return batch.Filter(rows, passes)
}

// Delete deletes the plan before it expires.
func (l *OpenPlan) Delete(ctx context.Context) error { return l.service.deletePlan(ctx, l.row) }

// deletePlan marks a plan as expired before deleting its files, so that it is never served with files missing, and
// Sweep completes the deletion after a crash.
func (s *Service) deletePlan(ctx context.Context, row planRow) error {
	if err := s.expireRow(ctx, row.id); err != nil {
		return err
	}
	return s.removeFiles(ctx, row.directory, row.id)
}

// DeleteExpired removes expired plans and their files.
func (s *Service) DeleteExpired(ctx context.Context) error {
	rows, err := s.listExpiredRows(ctx)
	byDirectory := map[string][]string{}
	for _, row := range rows {
		byDirectory[row.directory] = append(byDirectory[row.directory], row.id)
	}
	for directory, ids := range byDirectory {
		err = errors.Join(err, s.removeFiles(ctx, directory, ids...))
	}
	return err
}

func (s *Service) removeFiles(ctx context.Context, directory string, ids ...string) error {
	files := s.Storage.Scoped(directory, nil)
	for file, err := range files.List(ctx, directory) {
		if fault.Is(err, fault.Forbidden) { // the location is no longer an allowed one
			break
		}
		isInFileName := func(id string) bool { return strings.Contains(path.Base(file.Path), id) }
		if err == nil && slices.ContainsFunc(ids, isInFileName) {
			err = files.Remove(ctx, file.Path)
		}
		if err != nil {
			return err
		}
	}
	for _, id := range ids {
		if err := s.deleteRow(ctx, id); err != nil {
			return err
		}
	}
	return nil
}

// SelectRows is Rows for a list of column names, and also returns their schema.
func (l *OpenPlan) SelectRows(
	ctx context.Context, keys *runtimefilter.Filter, columns string, consumerBytes int64,
) (*iceberg.Schema, batch.Stream, error) {
	schema, err := reader.SelectColumns(columns, l.table.CurrentSchema(), l.table.FormatVersion)
	if err != nil {
		return nil, nil, err
	}
	return schema, l.Rows(ctx, keys, schema, consumerBytes), nil
}
