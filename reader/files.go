package reader

import (
	"context"
	"iter"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/scan"
)

// FilesRequest holds the parameters of ListFiles.
type FilesRequest struct {
	Selection
	// Columns lists the columns whose bounds are returned. Nil means all.
	Columns   []string
	RowGroups bool
}

// Listing is a stream of data files.
type Listing struct {
	Table      *metadata.Table
	SnapshotID *int64
	Columns    []filter.Term
	Files      iter.Seq2[ListedFile, error]
}

// ListedFile is a data file, with its row groups if they were requested.
type ListedFile struct {
	manifest.File
	RowGroups []scan.RowGroupStats // with the listing's columns
	Problem   error                // why the footer could not be read
}

// ListFiles lists live data files, without flushing.
func (rd *Reader) ListFiles(ctx context.Context, id ident.Table, request FilesRequest) (*Listing, error) {
	s, err := rd.resolveSelection(ctx, id, request.Selection)
	if err != nil {
		return nil, err
	}
	listing := &Listing{Table: s.table, SnapshotID: s.getSnapshotID()}
	if listing.Columns, err = resolveBoundColumns(s.schema, request.Columns); err != nil {
		return nil, err
	}
	s.request.NoDeletes, s.request.Stats = true, []int{}
	for _, term := range listing.Columns {
		s.request.Stats = append(s.request.Stats, term.FieldID)
	}
	plan, err := rd.Planner.Plan(ctx, s.table, s.request)
	if err != nil {
		return nil, err
	}
	if request.RowGroups {
		listing.Files, err = rd.listFilesWithRowGroups(ctx, s, plan)
		return listing, err
	}
	listing.Files = func(yield func(ListedFile, error) bool) {
		for task, err := range plan.Tasks(ctx) {
			if !yield(ListedFile{File: task.File}, err) {
				return
			}
		}
	}
	return listing, nil
}

// resolveBoundColumns returns the named primitive fields, or all; a struct's name selects its fields.
func resolveBoundColumns(schema *iceberg.Schema, names []string) ([]filter.Term, error) {
	terms := filter.Terms(schema)
	if err := checkNameCount(names, terms); err != nil {
		return nil, err
	}
	requestedIDs := map[int]bool{}
	for _, name := range names {
		term, err := filter.Lookup(terms, name, false)
		if err != nil {
			return nil, err
		}
		field := iceberg.NestedField{ID: term.FieldID, Name: term.Name, Type: term.Type}
		for _, child := range filter.Terms(iceberg.NewSchema(0, field)) {
			requestedIDs[child.FieldID] = true
		}
	}
	return slices.DeleteFunc(terms, func(term filter.Term) bool {
		return !term.IsOrdered() || (names != nil && !requestedIDs[term.FieldID])
	}), nil
}

func (rd *Reader) listFilesWithRowGroups(
	ctx context.Context, s resolvedSelection, plan *pruning.Plan,
) (iter.Seq2[ListedFile, error], error) {
	var fields []iceberg.NestedField
	for _, id := range s.request.Stats {
		fields, _ = scan.IncludeField(fields, s.schema, id)
	}
	tableScan, err := rd.Scanner.Open(scan.Request{
		FS: s.table.FS, Metadata: s.table.Metadata, Schema: iceberg.NewSchema(0, fields...),
	})
	if err != nil {
		return nil, err
	}
	return pipeline.Map(ctx, plan.Tasks(ctx), footerConcurrency,
		func(ctx context.Context, task pruning.Task) (ListedFile, error) {
			groups, err := tableScan.ReadRowGroupStats(ctx, task.File, s.request.Stats)
			if IsUnreadable(err) {
				return ListedFile{File: task.File, Problem: err}, nil
			}
			return ListedFile{File: task.File, RowGroups: groups}, err
		}), nil
}
