package writer

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/lease"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/ordering"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/sortorder"
	"github.com/restcatalog/restcatalog/writer/datafile"
)

// output is data files that await their commit. It must be closed.
type output struct {
	*Writer
	target   *destination
	lease    *lease.Lease
	files    []datafile.WrittenFile
	snapshot *snapshot.Result
	// inlined, in a flush, is the rows that the files hold.
	inlined *metadata.Inlined
	// keepFiles is true if the commit was applied, or its outcome is unknown.
	keepFiles bool
}

func (w *Writer) newOutput(ctx context.Context, target *destination) (*output, error) {
	fileLease, err := w.config.Leases.Acquire(ctx, target.table.UUID, 0)
	if err != nil {
		return nil, err
	}
	return &output{Writer: w, target: target, lease: fileLease}, nil
}

// write adds files of the rows in the given order, which may be nil. If it fails, it adds none.
func (o *output) write(
	ctx context.Context, order *sortorder.Order, properties map[string]string, inputs []batch.Stream, memory int64,
) error {
	table := o.target.planned
	written, err := datafile.Write(ctx, datafile.Request{
		FS: o.target.table.FS, Location: table.Location, Schema: table.CurrentSchema(), Spec: *o.target.getSpec(),
		Order: order, Properties: properties, Prefix: o.lease.ID, MemoryBytes: memory, SpillDir: o.config.SpillDir,
		Inputs: inputs,
	})
	o.files = append(o.files, written...)
	return err
}

// commit publishes the files, which must hold the given number of rows, along with the extra statements.
func (o *output) commit(
	ctx context.Context, origin string, rows int64, extra []db.Statement,
) (table *metadata.Table, err error) {
	var written int64
	for _, file := range o.files {
		written += file.RecordCount
	}
	if written != rows {
		return nil, fmt.Errorf("the written files contain %d rows, expected %d", written, rows)
	}
	extra = append(extra, o.lease.Guard())
	change := func(current *metadata.Table) ([]tablemeta.Update, error) { return o.buildUpdates(ctx, current, origin) }
	o.keepFiles = true // also if the commit panics, which may be after its swap
	switch {
	case o.inlined != nil:
		table, err = o.config.Catalog.CommitFlush(ctx, o.target.table, o.inlined, change, extra...)
	case o.target.isStaged:
		var updates []tablemeta.Update
		updates, err = change(o.target.table)
		if err == nil {
			table, err = o.config.Catalog.CreateStaged(ctx, o.target.table, updates, extra...)
		}
	default:
		table, err = o.config.Catalog.Update(ctx, o.target.table, change, extra...)
	}
	o.keepFiles = err == nil || fault.Is(err, fault.CommitUnknown)
	return table, err
}

// buildUpdates returns the commit for the table's current version.
func (o *output) buildUpdates(
	ctx context.Context, current *metadata.Table, origin string,
) (updates []tablemeta.Update, err error) {
	o.snapshot.Discard(ctx) // from an earlier attempt that conflicted
	o.snapshot = nil
	if !o.target.isCompatibleWith(current) {
		return nil, errTableChanged
	}
	base := current.Metadata
	if o.target.hasSchemaChange() {
		updates = buildSchemaUpdates(o.target.planned.CurrentSchema())
		if base, err = tablemeta.Apply(base, "", updates, time.Now()); err != nil {
			return nil, err
		}
	}
	order, orderErr := base.Order()
	if o.target.scaledOrder != nil && orderErr == nil && order.SameOrder(o.target.scaledOrder) && order.NeedsScale(0) {
		updates = append(updates, ordering.BuildUpdates(base, o.target.scaledOrder)...)
	}
	if len(o.files) == 0 {
		return updates, nil
	}
	builder := snapshot.Builder{
		FS: current.FS, Manifests: o.config.Manifests, Metadata: base, LeaseID: o.lease.ID, Origin: origin,
	}
	entries := make([]manifest.File, len(o.files))
	for i, file := range o.files {
		entries[i] = file.File
	}
	if o.snapshot, err = builder.Append(ctx, entries); err != nil {
		return nil, err
	}
	return append(updates, o.snapshot.Updates...), nil
}

// close removes what was not committed.
func (o *output) close(ctx context.Context) {
	defer o.lease.Release()
	if o.keepFiles {
		return
	}
	ctx = context.WithoutCancel(ctx)
	o.snapshot.Discard(ctx)
	if err := datafile.Discard(ctx, o.target.table.FS, o.files); err != nil {
		slog.WarnContext(ctx, "cannot delete uncommitted files; orphan cleanup will delete them",
			"table", o.target.table.Ident, "error", err)
	}
}
