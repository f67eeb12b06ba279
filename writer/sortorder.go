package writer

import (
	"context"
	"log/slog"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/ordering"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/scan"
	"github.com/restcatalog/restcatalog/sortorder"
)

const (
	scaleRowGroups = 128
	scaleScanBytes = 4 << 20
)

// SetSortOrder makes the order with the given text current, and returns it with its id.
// Empty text makes the table unsorted. No file is rewritten.
func (w *Writer) SetSortOrder(ctx context.Context, id ident.Table, text string) (*sortorder.Order, error) {
	table, err := w.config.Catalog.LoadTable(ctx, id)
	if err != nil {
		return nil, err
	}
	order, err := sortorder.Parse(text, table.CurrentSchema())
	if err != nil {
		return nil, err
	}
	if order, err = w.scaleOrder(ctx, table, ordering.FindEquivalent(table.Metadata, order)); err != nil {
		return nil, err
	}
	table, err = w.config.Catalog.Update(ctx, table, func(current *metadata.Table) ([]tablemeta.Update, error) {
		return ordering.BuildUpdates(current.Metadata, order), nil
	})
	if err != nil {
		return nil, err
	}
	return table.Order()
}

// RescaleOrder renews the scaling of a z-order that the table has outgrown, or that was set before it had rows.
// Files in the old scaling then count as unsorted, so call it before choosing what to compact.
func (w *Writer) RescaleOrder(ctx context.Context, table *metadata.Table) (*metadata.Table, error) {
	order, err := table.Order()
	if err != nil {
		return table, nil // the operation that uses the order reports this error
	}
	scaled, err := w.scaleOrder(ctx, table, order)
	if err != nil || scaled.Fingerprint() == order.Fingerprint() {
		return table, err
	}
	return w.config.Catalog.Update(ctx, table, func(current *metadata.Table) ([]tablemeta.Update, error) {
		if currentOrder, err := current.Order(); err != nil || currentOrder.Fingerprint() != order.Fingerprint() {
			return nil, err
		}
		return ordering.BuildUpdates(current.Metadata, scaled), nil
	})
}

// scaleOrder returns the order with its z-orders scaled to the table's files, if they need it.
func (w *Writer) scaleOrder(
	ctx context.Context, table *metadata.Table, order *sortorder.Order,
) (*sortorder.Order, error) {
	if !order.HasZOrder() {
		return order, nil
	}
	plan, err := w.config.Planner.Plan(ctx, table, pruning.Request{Stats: []int{}, NoDeletes: true, SkipMetrics: true})
	if err != nil {
		return nil, err
	}
	tasks, release, err := plan.CollectReserved(ctx, w.config.Budget, w.config.Budget.WorkBytes()/2)
	if err != nil {
		return order, err
	}
	defer release()
	rows := plan.Counts().Kept.Rows
	if !order.NeedsScale(rows) {
		return order, nil
	}
	tableScan, err := w.config.Scanner.OpenFields(scan.Request{
		FS: table.FS, Metadata: table.Metadata, MemoryBytes: scaleScanBytes,
	}, order.SourceIDs()...)
	if err != nil {
		return nil, err
	}
	memory, err := w.config.Budget.Reserve(ctx, scan.EstimateParallelBytes(scaleScanBytes), 0)
	if err != nil {
		return nil, err
	}
	defer memory.Release()
	sampler := order.NewSampler()
	for sample, err := range tableScan.SampleRowGroups(ctx, tasks, scaleRowGroups) {
		if err == nil {
			err = sampler.Add(sample)
		}
		if fault.Is(err, fault.Unsupported) { // such as files in ORC; a later insert gives the scaling
			slog.WarnContext(ctx, "cannot sample a table for its z-order", "table", table.Ident, "error", err)
			return order, nil
		} else if err != nil {
			return nil, err
		}
	}
	sampler.SetPopulationSize(rows)
	return sampler.Order(), nil
}
