package reader

import (
	"cmp"
	"context"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/scan"
)

const (
	maxFilesInspected = 1000
	maxKeptPaths      = 250_000
)

// Selection specifies the files that a filter keeps, at one version of a table.
type Selection struct {
	At    Version
	Where string
}

// resolvedSelection is a Selection bound to a table version.
type resolvedSelection struct {
	table   *metadata.Table
	schema  *iceberg.Schema
	request pruning.Request
}

func (rd *Reader) resolveSelection(
	ctx context.Context, id ident.Table, selection Selection,
) (s resolvedSelection, err error) {
	if err := rd.flushAsOf(ctx, id, selection.At); err != nil {
		return s, err
	}
	if s.table, err = rd.Tables.LoadTable(ctx, id); err != nil {
		return s, err
	}
	if s.request.Snapshot, s.schema, err = selection.At.Resolve(s.table); err != nil {
		return s, err
	}
	s.request.SkipMetrics = true
	s.request.Filter, err = filter.Parse(selection.Where, s.schema)
	return s, err
}

func (s resolvedSelection) getSnapshotID() *int64 {
	if s.request.Snapshot == nil {
		return nil
	}
	return &s.request.Snapshot.ID
}

// Pruned counts the manifests, files, rows or bytes that a filter keeps and skips.
type Pruned struct {
	Total     int64                  `json:"total"`
	Kept      int64                  `json:"kept"`
	Skipped   int64                  `json:"skipped"`
	SkippedBy map[pruning.Rule]int64 `json:"skipped-by"`
}

func newPruned() Pruned { return Pruned{SkippedBy: map[pruning.Rule]int64{}} }

func (p *Pruned) add(rule pruning.Rule, count int64) {
	p.Total += count
	if rule == scan.Kept {
		p.Kept += count
	} else if count > 0 {
		p.Skipped += count
		p.SkippedBy[rule] += count
	}
}

// Explanation is what a filter keeps and skips at each level.
type Explanation struct {
	SnapshotID  *int64           `json:"snapshot-id"`
	Manifests   Pruned           `json:"manifests"`
	Files       Pruned           `json:"files"`
	Rows        Pruned           `json:"rows"`
	Bytes       Pruned           `json:"bytes"`
	DeleteFiles int              `json:"delete-files"`
	InlinedRows int64            `json:"inlined-rows"`
	RowGroups   *PrunedRowGroups `json:"row-groups,omitempty"`
	KeptPaths   []string         `json:"kept-paths,omitzero"`
}

// PrunedRowGroups describes the row groups of the first maxFilesInspected kept files.
type PrunedRowGroups struct {
	Pruned
	Rows            Pruned `json:"rows"`
	Bytes           Pruned `json:"bytes"`
	FilesInspected  int    `json:"files-inspected"`
	FilesUnreadable int    `json:"files-unreadable,omitempty"`
	Problem         string `json:"problem,omitempty"`
}

// ExplainRequest holds the parameters of Explain.
type ExplainRequest struct {
	Selection
	RowGroups, Paths bool
}

// Explain plans a filter as a read would, without flushing or reading rows.
func (rd *Reader) Explain(ctx context.Context, id ident.Table, request ExplainRequest) (*Explanation, error) {
	s, err := rd.resolveSelection(ctx, id, request.Selection)
	if err != nil {
		return nil, err
	}
	s.request.Stats = []int{}
	s.request.StreamDeletes = true
	plan, err := rd.Planner.Plan(ctx, s.table, s.request)
	if err != nil {
		return nil, err
	}
	e := &Explanation{SnapshotID: s.getSnapshotID()}
	if request.At.IsLatest() {
		e.InlinedRows = s.table.Inlined.Rows
	}
	if request.Paths {
		e.KeptPaths = []string{}
	}
	var inspected []pruning.Task
	deleteFiles := roaring.New()
	for task, err := range plan.Tasks(ctx) {
		if err != nil {
			return nil, err
		}
		if request.Paths {
			e.KeptPaths = append(e.KeptPaths, task.File.Path)
			if len(e.KeptPaths) > maxKeptPaths {
				return nil, fault.New(fault.TooLarge,
					"the filter keeps more than %d files; GET files?where= streams any number", maxKeptPaths)
			}
		}
		for file, err := range task.AllDeletes(ctx) {
			if err != nil {
				return nil, err
			}
			deleteFiles.Add(file.PlanOrdinal)
		}
		if len(inspected) < maxFilesInspected {
			inspected = append(inspected, pruning.Task{File: task.File})
		}
	}
	e.DeleteFiles = int(deleteFiles.GetCardinality())
	if err := e.fillCounts(ctx, plan); err != nil || !request.RowGroups {
		return e, err
	}
	e.RowGroups, err = rd.explainRowGroups(ctx, s, inspected)
	return e, err
}

func (e *Explanation) fillCounts(ctx context.Context, plan *pruning.Plan) error {
	unexplained, err := plan.Total(ctx)
	if err != nil {
		return err
	}
	e.Manifests, e.Files, e.Rows, e.Bytes = newPruned(), newPruned(), newPruned(), newPruned()
	add := func(rule pruning.Rule, stats pruning.FileStats) {
		e.Files.add(rule, stats.Files)
		e.Rows.add(rule, stats.Rows)
		e.Bytes.add(rule, stats.Bytes)
		unexplained = pruning.FileStats{
			Files: unexplained.Files - stats.Files, Rows: unexplained.Rows - stats.Rows,
			Bytes: unexplained.Bytes - stats.Bytes,
		}
	}
	counts := plan.Counts()
	e.Manifests.add(scan.Kept, int64(counts.ManifestsKept))
	e.Manifests.add(pruning.ByManifestSummary, int64(counts.ManifestsSkipped))
	add(scan.Kept, counts.Kept)
	for rule, stats := range counts.Skipped {
		add(rule, stats)
	}
	add(pruning.ByManifestSummary, unexplained) // a manifest list gives no sizes
	return nil
}

// IsUnreadable reports whether err is specific to one file, so that a listing can record it and continue.
func IsUnreadable(err error) bool {
	kind := fault.KindOf(err)
	return kind == fault.NotFound || kind == fault.Corrupt || kind == fault.Unsupported || kind == fault.Forbidden
}

func (rd *Reader) explainRowGroups(
	ctx context.Context, s resolvedSelection, tasks []pruning.Task,
) (*PrunedRowGroups, error) {
	tableScan, err := rd.Scanner.Open(scan.Request{
		FS: s.table.FS, Metadata: s.table.Metadata, Schema: iceberg.NewSchema(0, scan.PositionField),
		Filter: s.request.Filter,
	})
	if err != nil {
		return nil, err
	}
	type inspection struct {
		verdicts []scan.RowGroupResult
		problem  string
	}
	inspect := func(ctx context.Context, task pruning.Task) (inspection, error) {
		verdicts, err := tableScan.Explain(ctx, task)
		if IsUnreadable(err) {
			return inspection{problem: err.Error()}, nil
		}
		return inspection{verdicts: verdicts}, err
	}
	groups := &PrunedRowGroups{Pruned: newPruned(), Rows: newPruned(), Bytes: newPruned()}
	for file, err := range pipeline.Map(ctx, pipeline.FromValues(tasks...), footerConcurrency, inspect) {
		switch {
		case err != nil:
			return nil, err
		case file.problem != "":
			groups.FilesUnreadable++
			groups.Problem = cmp.Or(groups.Problem, file.problem)
		default:
			groups.FilesInspected++
		}
		for _, verdict := range file.verdicts {
			groups.add(verdict.Rule, 1)
			groups.Bytes.add(verdict.Rule, verdict.CompressedBytes)
			groups.Rows.add(scan.Kept, verdict.RowsRead)
			if verdict.Rule == scan.Kept {
				verdict.Rule = scan.ByPageIndex
			}
			groups.Rows.add(verdict.Rule, verdict.RowCount-verdict.RowsRead)
		}
	}
	return groups, nil
}
