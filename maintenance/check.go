package maintenance

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/compaction"
	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/parquet/sortfooter"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader"
	"github.com/restcatalog/restcatalog/reader/scan"
)

const (
	maxProblems   = 100
	checkAttempts = 3
)

// CheckReport is the result of a table check.
type CheckReport struct {
	OK       bool     `json:"ok"`
	Problems []string `json:"problems"`
	// Files and Rows describe the latest state. Rows counts inlined rows, and no deleted ones.
	Files     int64 `json:"files"`
	Rows      int64 `json:"rows"`
	Snapshots int   `json:"snapshots"`
	// UnreadFiles exist and have the right size, but are in a format that is unsupported.
	UnreadFiles int `json:"unread-files"`
}

// Check reads every file of every snapshot once, and compares it with the metadata.
func (s *Service) Check(ctx context.Context, id ident.Table) (*CheckReport, error) {
	var lastCheck *tableCheck
	for range checkAttempts {
		table, err := s.catalog.LoadTable(ctx, id)
		if err != nil {
			return nil, err
		}
		// A concurrent expiry legitimately removes files, so the check is retried only if a snapshot has expired.
		if lastCheck != nil {
			hasExpired := func(s *tablemeta.Snapshot) bool { return table.SnapshotByID(s.ID) == nil }
			if !slices.ContainsFunc(lastCheck.table.Snapshots, hasExpired) {
				break
			}
		}
		lastCheck = &tableCheck{
			Reader: s.Reader, compactor: s.compactor, table: table,
			report: CheckReport{Problems: []string{}, Rows: table.Inlined.Rows, Snapshots: len(table.Snapshots)},
			// A separate cache makes the check read every manifest from storage.
			manifests: manifest.NewCache(0, nil).Reader(table.FS, table.UUID), manifestTotals: map[string]fileTotals{},
			audited: map[string]bool{},
		}
		if err := lastCheck.run(ctx); err != nil {
			return nil, err
		}
		lastCheck.report.OK = len(lastCheck.report.Problems) == 0
		if lastCheck.report.OK {
			break
		}
	}
	return &lastCheck.report, nil
}

type tableCheck struct {
	*reader.Reader
	compactor      *compaction.Compactor
	table          *metadata.Table
	manifests      *manifest.Reader
	manifestTotals map[string]fileTotals // by manifest
	audited        map[string]bool       // by file
	report         CheckReport
	// streamBytes is the memory limit for auditing one file.
	streamBytes int64
}

type fileTotals struct{ files, rows int64 }

func (c *tableCheck) addProblem(format string, args ...any) {
	switch count := len(c.report.Problems); {
	case count < maxProblems:
		c.report.Problems = append(c.report.Problems, fmt.Sprintf(format, args...))
	case count == maxProblems:
		c.report.Problems = append(c.report.Problems, "further problems are not listed")
	}
}

// recordTableError records an error caused by the table's files as a problem, and returns any other error.
func (c *tableCheck) recordTableError(subject string, err error) error {
	switch fault.KindOf(err) {
	case fault.NotFound, fault.Corrupt, fault.Forbidden, fault.Invalid:
		c.addProblem("%s: %v", subject, err)
		return nil
	}
	return err
}

func (c *tableCheck) run(ctx context.Context) error {
	if err := c.checkHistory(ctx); err != nil {
		return err
	}
	if err := c.countLiveRows(ctx); err != nil {
		return c.recordTableError("the current snapshot", err)
	}
	return c.recordTableError("the current snapshot", c.checkAmbiguity(ctx))
}

func (c *tableCheck) checkHistory(ctx context.Context) error {
	memory, err := c.Memory.Reserve(ctx, scan.EstimateParallelBytes(reader.MinStreamBytes),
		scan.EstimateParallelBytes(reader.MaxStreamBytes))
	if err != nil {
		return err
	}
	defer memory.Release()
	c.streamBytes = memory.Bytes / scan.EstimateParallelBytes(1)
	_, err = c.table.FS.Stat(ctx, c.table.MetadataLocation)
	if err := c.recordTableError("the metadata file", err); err != nil {
		return err
	}
	walker := snapshot.Walker{
		Reader: c.manifests,
		// The current snapshot goes first, so its files are read in the current schema.
		OnManifest: func(s *tablemeta.Snapshot, opened *manifest.Manifest) error {
			if s == c.table.CurrentSnapshot() {
				return c.checkManifest(ctx, opened, c.table.CurrentSchema())
			}
			return c.checkManifest(ctx, opened, c.table.SchemaOf(s))
		},
		OnSnapshot: c.checkTotals,
		OnReadError: func(s *tablemeta.Snapshot, _ string, err error) error {
			return c.recordTableError(fmt.Sprintf("snapshot %d", s.ID), err)
		},
	}
	return walker.WalkTable(ctx, c.table.Metadata)
}

// checkTotals compares a snapshot's summary with the files in its manifests.
func (c *tableCheck) checkTotals(s *tablemeta.Snapshot, infos []manifest.Info) error {
	// Engines differ on what the totals mean, so only this catalog's snapshots are checked.
	if s.Summary[tablemeta.OriginKey] == "" {
		return nil
	}
	var total fileTotals
	for _, info := range infos {
		counted, wasRead := c.manifestTotals[info.Path]
		if !wasRead {
			return nil // the unreadable manifest is already reported
		}
		total = fileTotals{total.files + counted.files, total.rows + counted.rows}
	}
	subject := fmt.Sprintf("snapshot %d", s.ID)
	stored, err := strconv.ParseInt(s.Summary["total-data-files"], 10, 64)
	if err == nil && stored != total.files && c.hasReliableTotals(s) {
		c.addProblem("%s has %d data files, and its summary says %d", subject, total.files, stored)
	}
	stored, err = strconv.ParseInt(s.Summary["total-records"], 10, 64)
	if err == nil && stored != total.rows && c.hasReliableTotals(s) {
		c.addProblem("%s has %d rows in data files, and its summary says %d", subject, total.rows, stored)
	}
	return nil
}

// hasReliableTotals reports whether this catalog wrote all the history from which a snapshot's totals were carried
// forward.
func (c *tableCheck) hasReliableTotals(s *tablemeta.Snapshot) bool {
	for ancestor := range c.table.Ancestors(s) {
		s = ancestor
		if s.Summary[tablemeta.OriginKey] == "" {
			return false
		}
	}
	return s.ParentID == nil
}

// fileAuditResult is the result of auditing one file.
type fileAuditResult struct {
	path     string
	problems []string
	err      error
}

func (c *tableCheck) checkManifest(ctx context.Context, opened *manifest.Manifest, schema *iceberg.Schema) error {
	info := opened.Info
	c.manifestTotals[info.Path] = fileTotals{}
	var live fileTotals
	var unaudited []manifest.File
	for file := range opened.Live() {
		live = fileTotals{live.files + 1, live.rows + file.RecordCount}
		if key := file.Path + "@" + strconv.FormatInt(file.ContentOffset, 10); !c.audited[key] {
			c.audited[key], unaudited = true, append(unaudited, file)
		}
	}
	if info.Content == manifest.Data {
		c.manifestTotals[info.Path] = live
	}
	if info.AddedFiles >= 0 && info.ExistingFiles >= 0 && info.AddedFiles+info.ExistingFiles != live.files {
		c.addProblem("%s lists %d live files, and its manifest list says %d",
			info.Path, live.files, info.AddedFiles+info.ExistingFiles)
	}
	audit := func(ctx context.Context, file manifest.File) (fileAuditResult, error) {
		problems, err := c.auditFile(ctx, &file, schema)
		return fileAuditResult{file.Path, problems, err}, nil
	}
	for result, err := range pipeline.Map(ctx, pipeline.FromValues(unaudited...), min(runtime.GOMAXPROCS(0), 8), audit) {
		if err != nil {
			return err
		}
		for _, problem := range result.problems {
			c.addProblem("%s: %s", result.path, problem)
		}
		if fault.Is(result.err, fault.Unsupported) {
			c.report.UnreadFiles++
		} else if err := c.recordTableError(result.path, result.err); err != nil {
			return err
		}
	}
	return nil
}

func (c *tableCheck) auditFile(
	ctx context.Context, file *manifest.File, schema *iceberg.Schema,
) (problems []string, err error) {
	stored, err := c.table.FS.Stat(ctx, file.Path)
	if err != nil {
		return nil, err
	}
	if stored.Size != file.FileSizeBytes {
		problems = append(problems, fmt.Sprintf("it has %d bytes, and its manifest says %d", stored.Size, file.FileSizeBytes))
	}
	fields := slices.DeleteFunc(schema.Fields(), func(field iceberg.NestedField) bool {
		_, err := batch.Field(field)
		return err != nil
	})
	var orders []scan.DeclaredOrder
	if file.Content == manifest.Data {
		if err := scan.CheckTaskFilesReadable(pruning.Task{File: *file}); err != nil {
			return problems, err
		}
		if orders, fields, err = c.listOrderClaims(ctx, file, fields); err != nil {
			return problems, err
		}
	}
	s, err := c.Scanner.Open(scan.Request{
		FS: c.table.FS, Metadata: c.table.Metadata, Schema: iceberg.NewSchema(0, fields...),
		KeepDictionaries: true, MemoryBytes: c.streamBytes, BypassCache: true,
	})
	if err != nil {
		return problems, err
	}
	if file.Content != manifest.Data {
		return problems, s.VerifyDeleteFile(ctx, file)
	}
	scanProblems, err := s.VerifyDataFile(ctx, file, orders)
	return append(problems, scanProblems...), err
}

// listOrderClaims returns the sort orders that a file's manifest entry and footer declare, and adds their source
// columns to fields.
func (c *tableCheck) listOrderClaims(
	ctx context.Context, file *manifest.File, fields []iceberg.NestedField,
) ([]scan.DeclaredOrder, []iceberg.NestedField, error) {
	opened, err := c.Scanner.OpenEntry(ctx, c.table.FS, c.table.UUID, file)
	if err != nil {
		return nil, nil, err
	}
	// An unknown order, or one with unknown columns, is not checked.
	var claims []scan.DeclaredOrder
	if fingerprint, first, last, recorded := sortfooter.Decode(opened.LookupMetadata); recorded {
		if current, err := c.table.Order(); err == nil {
			order, err := reader.BindOrder(current.Unbound(), fields, c.table)
			if err == nil && fingerprint == order.Fingerprint() {
				claims = append(claims, scan.DeclaredOrder{Order: order, First: first, Last: last})
				fields = order.Schema().Fields()
			}
		}
	}
	if file.SortOrderID != nil {
		declared, _ := c.table.SortOrderByID(*file.SortOrderID)
		if order, err := reader.BindOrder(declared, fields, c.table); err == nil && order.IsSorted() {
			claims, fields = append(claims, scan.DeclaredOrder{Order: order}), order.Schema().Fields()
		}
	}
	return claims, fields, nil
}

func (c *tableCheck) countLiveRows(ctx context.Context) error {
	plan, err := c.Planner.Plan(ctx, c.table, pruning.Request{Stats: []int{}, StreamDeletes: true, SkipMetrics: true})
	if err != nil {
		return err
	}
	request := scan.Request{FS: c.table.FS, Metadata: c.table.Metadata, Schema: iceberg.NewSchema(0)}
	return c.WithScan(ctx, request, c.table.CurrentSnapshot(), func(s *scan.Scan) error {
		listed := map[string]bool{}
		for task, err := range plan.Tasks(ctx) {
			if err != nil {
				return err
			}
			if listed[task.File.Path] {
				c.addProblem("%s is listed twice in the current snapshot", task.File.Path)
			}
			listed[task.File.Path] = true
			c.report.Files++
			if !task.MayHaveDeletes() || scan.CheckTaskReadable(task, request.Schema) != nil {
				c.report.Rows += task.File.RecordCount
				continue
			}
			for b, err := range s.ReadTask(ctx, task) {
				if err != nil {
					return err
				}
				c.report.Rows += b.NumRows()
			}
		}
		return nil
	})
}
