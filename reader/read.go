package reader

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/syntax"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/scan"
)

// Version selects a version of a table. At most one field is set, and none means the latest.
type Version struct {
	SnapshotID *int64
	Ref        *string
	AsOf       *time.Time
}

// IsLatest reports whether the version is the head of the main branch, to which inlined rows belong.
func (v Version) IsLatest() bool {
	return v.SnapshotID == nil && v.AsOf == nil && (v.Ref == nil || *v.Ref == tablemeta.MainBranch)
}

// Resolve returns the version's snapshot, which is nil for an empty table, and
// its schema: the current one for a branch, or else the one it was written with.
func (v Version) Resolve(table *metadata.Table) (*tablemeta.Snapshot, *iceberg.Schema, error) {
	var snapshot *tablemeta.Snapshot
	var missing string
	switch {
	case v.SnapshotID != nil && (v.Ref != nil || v.AsOf != nil), v.Ref != nil && v.AsOf != nil:
		return nil, nil, fault.New(fault.Invalid, "give only one of snapshot-id, ref and as-of")
	case v.IsLatest():
		return table.CurrentSnapshot(), table.CurrentSchema(), nil
	case v.SnapshotID != nil:
		snapshot, missing = table.SnapshotByID(*v.SnapshotID), fmt.Sprintf("snapshot %d", *v.SnapshotID)
	case v.Ref != nil:
		snapshot, missing = table.SnapshotByRef(*v.Ref), "branch or tag "+scalar.Quote(*v.Ref)
		if table.Refs[*v.Ref].Type == tablemeta.Branch {
			return snapshot, table.CurrentSchema(), nil
		}
	default:
		snapshot = table.SnapshotAsOf(v.AsOf.UnixMilli())
		missing = "snapshot from " +
			v.AsOf.UTC().Format(time.RFC3339Nano) + ": it was empty then, or that snapshot has expired or been thinned"
	}
	if snapshot == nil {
		return nil, nil, fault.New(fault.NotFound, "table %s has no %s", table.Ident, missing)
	}
	return snapshot, table.SchemaOf(snapshot), nil
}

// ReadRequest is a query on one table.
type ReadRequest struct {
	// Where is a SQL-like condition, and Select lists columns. Either may be blank.
	Where, Select string
	Limit         *int64
	// Ordered requests rows in the table's sort order.
	Ordered bool
	At      Version
	// ConsumerBytes is reserved, with the scan's memory, for what consumes the rows.
	ConsumerBytes int64
}

// boundRead is a query that is bound to its table.
type boundRead struct {
	table   *metadata.Table
	plan    *pruning.Plan
	inlined []arrow.RecordBatch
	request scan.Request
	class   memory.Class
	// mustNotQueue makes the read's first reservation fail with errWouldQueue unless it is granted at once.
	mustNotQueue bool
	// These are reserved in addition to the memory for rows.
	deleteBytes, consumerBytes int64
}

// Read checks a query, and returns its columns and its rows. String and binary columns may be dictionaries.
// The rows hold memory until their stream ends or, if it is never consumed, until ctx does.
func (rd *Reader) Read(
	ctx context.Context, id ident.Table, request ReadRequest,
) (*iceberg.Schema, batch.Stream, error) {
	if err := rd.flushAsOf(ctx, id, request.At); err != nil {
		return nil, nil, err
	}
	table, inlined, release, err := rd.loadForRead(ctx, id, request.At)
	if err != nil {
		return nil, nil, err
	}
	schema, rows, err := rd.bindRead(ctx, table, inlined, request)
	return schema, releaseAfter(ctx, rows, err, release), err
}

// ReadInlined is Read for only the inlined rows. It opens none of the table's snapshots, which
// may be why the rows cannot be flushed. lastBatch is the number of the newest batch that it returns.
func (rd *Reader) ReadInlined(ctx context.Context, id ident.Table, request ReadRequest) (
	schema *iceberg.Schema, rows batch.Stream, lastBatch int64, err error,
) {
	table, inlined, release, err := rd.loadForRead(ctx, id, Version{})
	if err != nil {
		return nil, nil, 0, err
	}
	withoutSnapshots := *table
	withoutSnapshots.Metadata = table.Derive(table.UUID, table.Location)
	schema, rows, err = rd.bindRead(ctx, &withoutSnapshots, inlined, request)
	return schema, releaseAfter(ctx, rows, err, release), table.Inlined.LastSeq, err
}

// releaseAfter calls release when the stream ends, when ctx ends before it is consumed, or at once if openErr is set.
func releaseAfter(ctx context.Context, rows batch.Stream, openErr error, release func()) batch.Stream {
	if openErr != nil {
		release()
		return nil
	}
	stop := context.AfterFunc(ctx, release)
	return func(yield func(arrow.RecordBatch, error) bool) {
		stop()
		defer release()
		rows(yield)
	}
}

func (rd *Reader) bindRead(
	ctx context.Context, table *metadata.Table, inlined []arrow.RecordBatch, request ReadRequest,
) (*iceberg.Schema, batch.Stream, error) {
	snapshot, schema, err := request.At.Resolve(table)
	if err != nil {
		return nil, nil, err
	}
	r := boundRead{table: table, inlined: inlined, class: memory.Download}
	r.request = scan.Request{FS: table.FS, Metadata: table.Metadata, KeepDictionaries: true}
	r.deleteBytes = rd.Scanner.EstimateSnapshotDeleteMemory(snapshot)
	r.consumerBytes = request.ConsumerBytes
	if r.request.Filter, err = filter.Parse(request.Where, schema); err != nil {
		return nil, nil, err
	}
	if r.request.Schema, err = SelectColumns(request.Select, schema, table.FormatVersion); err != nil {
		return nil, nil, err
	}
	if _, err := batch.Schema(r.request.Schema); err != nil {
		return nil, nil, fmt.Errorf("%w; leave it out with select=", err)
	}
	r.plan, err = rd.Planner.Plan(ctx, table, pruning.Request{
		Snapshot: snapshot, Filter: r.request.Filter, Stats: []int{}, StreamDeletes: true,
	})
	if err != nil {
		return nil, nil, err
	}
	const smallLimitRows = 4096
	if request.Limit != nil && *request.Limit <= smallLimitRows {
		r.request.BatchRows = smallLimitRows
	}
	rows, err := rd.withPointReadBypass(ctx, r, func(ctx context.Context, r boundRead) (rows batch.Stream, err error) {
		if !request.Ordered {
			rows = rd.readUnordered(ctx, r)
		} else if rows, err = rd.readOrdered(ctx, r); err != nil {
			return nil, err
		}
		if request.Limit != nil {
			rows = limitRows(rows, *request.Limit)
		}
		return rows, nil
	})
	return r.request.Schema, rows, err
}

// SelectColumns reads a list of names, in which one with a comma is in double quotes.
func SelectColumns(list string, schema *iceberg.Schema, formatVersion int) (*iceberg.Schema, error) {
	if strings.TrimSpace(list) == "" {
		return schema, nil
	}
	names := syntax.SplitList(list)
	known := schema
	if formatVersion >= 3 {
		known = iceberg.SchemaWithRowLineage(schema)
	}
	terms := filter.Terms(known)
	if err := checkNameCount(names, terms); err != nil {
		return nil, fmt.Errorf("select: %w", err)
	}
	var fields []iceberg.NestedField
	included := map[int]bool{}
	for _, name := range names {
		var ids []int
		if term, err := filter.Lookup(terms, name, false); err == nil {
			ids = []int{term.FieldID}
		} else if name != "*" {
			return nil, fmt.Errorf("select: %w", err)
		} else {
			for _, field := range schema.Fields() {
				ids = append(ids, field.ID)
			}
		}
		for _, id := range ids {
			if !included[id] {
				fields, _ = scan.IncludeField(fields, known, id)
			}
			included[id] = true
		}
	}
	return iceberg.NewSchema(0, fields...), nil
}

// checkNameCount bounds the cost of column lookups, with a margin for duplicate names.
func checkNameCount(names []string, terms []filter.Term) error {
	const spareNames = 100
	if len(names) > len(terms)+spareNames {
		return fault.New(fault.Invalid, "%d columns are named, and the table has only %d", len(names), len(terms))
	}
	return nil
}

// WithScan runs use on a parallel scan of a snapshot's files, for which it reserves memory.
func (rd *Reader) WithScan(
	ctx context.Context, request scan.Request, snapshot *tablemeta.Snapshot, use func(*scan.Scan) error,
) error {
	return rd.withReadScan(ctx, boundRead{request: request, deleteBytes: rd.Scanner.EstimateSnapshotDeleteMemory(snapshot)}, use)
}

// withReadScan runs use on a parallel scan, for which it reserves memory.
func (rd *Reader) withReadScan(ctx context.Context, r boundRead, use func(*scan.Scan) error) error {
	reservation, err := rd.reserveForRows(ctx, r, scan.EstimateParallelBytes(MinStreamBytes),
		scan.EstimateParallelBytes(MaxStreamBytes))
	if err != nil {
		return err
	}
	defer reservation.Release()
	r.request.MemoryBytes = reservation.Bytes / scan.EstimateParallelBytes(1)
	opened, err := rd.Scanner.Open(r.request)
	if err != nil {
		return err
	}
	return use(opened)
}

func (rd *Reader) readUnordered(ctx context.Context, r boundRead) batch.Stream {
	return pipeline.Produce(func(emit func(arrow.RecordBatch) bool) error {
		return rd.withReadScan(ctx, r, func(s *scan.Scan) error {
			return pipeline.ForEach(pipeline.Concat(s.ReadTasks(ctx, r.plan.Tasks(ctx)), r.streamInlinedRows(s)), emit)
		})
	})
}

func (r boundRead) streamInlinedRows(s *scan.Scan) batch.Stream {
	return pipeline.Produce(func(emit func(arrow.RecordBatch) bool) error {
		for _, stored := range r.inlined {
			rows, err := s.FilterAndProject(stored)
			if err != nil || (rows.NumRows() > 0 && !emit(rows)) {
				return err
			}
		}
		return nil
	})
}

func limitRows(rows batch.Stream, limit int64) batch.Stream {
	return pipeline.Produce(func(emit func(arrow.RecordBatch) bool) error {
		if limit == 0 {
			return nil
		}
		return pipeline.ForEach(rows, func(b arrow.RecordBatch) bool {
			count := min(limit, b.NumRows())
			limit -= count
			return emit(batch.Slice(b, 0, int(count))) && limit > 0
		})
	})
}

// flushAsOf flushes a table that is about to be read as of a time, if rows that had arrived by then are still inlined.
func (rd *Reader) flushAsOf(ctx context.Context, id ident.Table, version Version) error {
	if version.AsOf == nil {
		return nil
	}
	table, err := rd.Tables.LoadTable(ctx, id)
	if err == nil && table.Inlined.MayPrecede(*version.AsOf) {
		_, err = rd.Tables.Flush(ctx, table)
	}
	return err
}
