package compaction

import (
	"context"
	"slices"

	"github.com/restcatalog/restcatalog/compaction/spark"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/sortorder"
)

// CompactOnSpark rewrites a whole table on Spark, or returns nil for a table that is not configured for it.
func (c *Compactor) CompactOnSpark(ctx context.Context, table *metadata.Table, where string) (*Result, error) {
	if !table.CompactsOnSpark() {
		return nil, nil
	}
	order, err := table.Order()
	if err != nil {
		return nil, err
	}
	cluster := c.Spark
	if reason := explainSparkUnsupported(cluster, order, where); reason != "" {
		return nil, fault.New(fault.Unprocessable, "table %s has %s=spark, but %s",
			table.Ident, tablemeta.PropCompactionEngine, reason)
	}
	before, err := c.Describe(ctx, table)
	if err != nil {
		return nil, err
	}
	result := &Result{DepthBefore: before.Depth, Depth: before.Depth, Groups: []GroupReport{}, Skipped: []Skipped{}}
	// Spark's files are often below the target size, so without the last check it would rewrite its own output.
	sorted := order.IsUnsorted() || (before.Depth <= 1 && before.UnsortedFiles == 0)
	isAlreadyPacked := before.SmallFiles == 0 || isEngineRewrite(table.CurrentSnapshot())
	if before.Files == 0 || (sorted && before.DeleteFiles == 0 && isAlreadyPacked) {
		return result, nil
	}

	jobs.ReportProgress(ctx, jobs.Progress{Total: int64(before.Files), Unit: "files", Message: "Spark is rewriting the table"})
	if err := cluster.Rewrite(ctx, table.Ident, order.IsSorted()); err != nil {
		return nil, err
	}
	rewritten, err := c.Catalog.LoadTableByUUID(ctx, table.UUID)
	if err != nil {
		return nil, err
	}
	result.Totals = sumEngineRewrites(table, rewritten)
	if result.Commits == 0 {
		return nil, fault.New(fault.Unprocessable,
			"Spark ended without committing to %s; check that its catalog %q is this one", table.Ident, cluster.Catalog)
	}
	jobs.ReportProgress(ctx, jobs.Progress{Done: int64(before.Files), Total: int64(before.Files), Unit: "files"})
	after, err := c.Describe(ctx, rewritten)
	result.Depth = after.Depth
	return result, err
}

func explainSparkUnsupported(cluster spark.Cluster, order *sortorder.Order, where string) string {
	switch {
	case len(cluster.Command) == 0:
		return "this server was started without --spark-sql"
	case where != "":
		return "Spark rewrites only whole tables, so where= does not apply"
	case slices.ContainsFunc(order.Fields(), func(f sortorder.Field) bool { return f.Expression != nil }):
		return "Spark cannot sort by the expressions in its order"
	}
	return ""
}

func isEngineRewrite(snapshot *tablemeta.Snapshot) bool {
	return snapshot.Operation() == "replace" && snapshot.Summary[tablemeta.OriginKey] == ""
}

// sumEngineRewrites sums the rewrites that engines committed between two versions of a table.
func sumEngineRewrites(before, after *metadata.Table) (totals Totals) {
	for snapshot := range after.Ancestors(after.CurrentSnapshot()) {
		if before.SnapshotByID(snapshot.ID) != nil || !isEngineRewrite(snapshot) {
			continue
		}
		totals.add(parseTotals(snapshot.Summary))
	}
	return totals
}
