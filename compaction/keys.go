package compaction

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"golang.org/x/sync/errgroup"

	"github.com/restcatalog/restcatalog/compaction/picker"
	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/internal/parquet/sortfooter"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/scan"
	"github.com/restcatalog/restcatalog/sortorder"
)

// A file's key range comes from the cheapest source that has it: the database, the footer of a file that this catalog
// wrote, or, if the picker's result depends on it, the file's key columns. The fallback is the bounds of the first key
// column.

// getLeadingSourceID returns the column whose bounds limit an order's keys, if there is one.
func getLeadingSourceID(order *sortorder.Order) []int {
	if order.IsUnsorted() {
		return nil
	}
	if first := order.Fields()[0]; first.Expression == nil && first.Transform.PreservesOrder() {
		return []int{first.SourceID}
	}
	return nil
}

// estimateKeys derives Sorted from each file's sort-order-id, unverified, and a covering key range from its bounds.
func (inv *fileInventory) estimateKeys() {
	standard := inv.order.Standard().BindUnchecked(inv.table.CurrentSchema())
	claimsOrder, claimsStandard := map[int]bool{}, map[int]bool{}
	for _, unbound := range inv.table.SortOrders() {
		order := unbound.BindUnchecked(inv.table.CurrentSchema())
		claimsOrder[unbound.ID], claimsStandard[unbound.ID] = order.Satisfies(inv.order), order.Satisfies(standard)
	}
	for id := range inv.files {
		orderID := inv.tasks[id].File.SortOrderID
		inv.files[id].Sorted = orderID != nil && claimsOrder[*orderID]
		inv.hasStandardOrderID[id] = standard.IsUnsorted() || (orderID != nil && claimsStandard[*orderID])
		inv.files[id].Keys.Known = inv.files[id].Rows == 0
	}
	source := getLeadingSourceID(inv.order)
	if source == nil {
		return
	}
	field, _ := inv.table.CurrentSchema().FindFieldByID(source[0])
	_, isFloat := field.Type.(iceberg.Float32Type)
	_, isDouble := field.Type.(iceberg.Float64Type)
	// Each file gives three values: its bounds, and a null if it may hold one.
	var ids []int
	var values []iceberg.Literal
	for id := range inv.tasks {
		stats := inv.tasks[id].File.Column(field.ID)
		lower, _ := scalar.FromBytes(field.Type, stats.Lower) // a malformed bound is treated as absent
		upper, _ := scalar.FromBytes(field.Type, stats.Upper)
		if lower == nil || upper == nil || scalar.Compare(lower, upper) > 0 ||
			((isFloat || isDouble) && stats.NaNCount != 0) {
			continue
		}
		nullOrLower := lower
		if stats.NullCount != 0 && (!field.Required || stats.NullCount > 0) {
			nullOrLower = nil
		}
		ids = append(ids, id)
		values = append(values, lower, upper, nullOrLower)
	}
	keys, err := encodeLeadingKeys(inv.order, field, values)
	if err != nil {
		return // the ranges stay unknown
	}
	for i, id := range ids {
		fileKeys := [][]byte{keys.Value(3 * i), keys.Value(3*i + 1), keys.Value(3*i + 2)}
		last := slices.MaxFunc(fileKeys, bytes.Compare)
		if len(inv.order.Fields()) > 1 {
			last = append(slices.Clip(last), 0xFF) // above the first byte of any later field
		}
		inv.files[id].Keys = picker.Range{First: slices.MinFunc(fileKeys, bytes.Compare), Last: last, Known: true}
	}
}

// encodeLeadingKeys returns the sort key prefix for each of the given values of the order's first column.
func encodeLeadingKeys(
	order *sortorder.Order, field iceberg.NestedField, values []iceberg.Literal,
) (batch.Keys, error) {
	schema := iceberg.NewSchema(0, iceberg.NestedField{ID: field.ID, Name: field.Name, Type: field.Type})
	prefix, err := sortorder.Unbound{ID: sortorder.InitialID, Fields: order.Fields()[:1]}.Bind(schema)
	if err != nil {
		return nil, err
	}
	layout, err := batch.Schema(schema)
	if err != nil {
		return nil, err
	}
	column, err := batch.FromLiterals(field.Type, values)
	if err != nil {
		return nil, err
	}
	return prefix.Keys(batch.New(layout, []arrow.Array{column}, len(values)))
}

const footerConcurrency = 16

// readFooters loads key ranges from the database cache, and from the footers of files that this catalog wrote. If
// deadline is not nil, no file is opened after it.
func (c *Compactor) readFooters(ctx context.Context, inventory *fileInventory, deadline *time.Time) error {
	if !inventory.policy.Ordered {
		return nil
	}
	if err := c.loadCachedKeys(ctx, inventory); err != nil {
		return err
	}
	var ids []int
	for id, state := range inventory.keyStates {
		// Other writers may copy a footer's key-value metadata with the rows, so only this catalog's files are trusted.
		_, isSkipped := inventory.skipReasons[id]
		if state == keysFromBounds && !isSkipped && isOwnFile(&inventory.tasks[id].File) {
			ids = append(ids, id)
		}
	}
	fingerprint := inventory.order.Fingerprint()
	return c.collectKeyRanges(ctx, inventory, ids, footerConcurrency,
		func(ctx context.Context, task pruning.Task) (fileKeyRange, error) {
			if deadline != nil && time.Now().After(*deadline) {
				return fileKeyRange{}, nil
			}
			footer, err := c.Scanner.OpenEntry(ctx, inventory.table.FS, inventory.table.UUID, &task.File)
			if err != nil {
				return fileKeyRange{}, err
			}
			if sortedBy, first, last, ok := sortfooter.Decode(footer.LookupMetadata); ok && sortedBy == fingerprint {
				keys := picker.Range{First: first, Last: last, Known: true}
				return fileKeyRange{state: keysVerifiedSorted, keys: keys}, nil
			}
			return fileKeyRange{state: keysNotInFooter}, nil
		})
}

const keyScanBytes = 16 << 20

// scanKeyColumns reads the key columns of files, to determine their exact range and whether they are sorted.
func (c *Compactor) scanKeyColumns(ctx context.Context, inventory *fileInventory, ids []int, workers int) error {
	if inventory.memory == nil {
		memory, err := c.Budget.Reserve(ctx, int64(workers)*keyScanBytes, 0)
		if err != nil {
			return err
		}
		defer memory.Release()
	}
	var keyColumns []iceberg.NestedField
	for _, id := range inventory.order.SourceIDs() {
		keyColumns, _ = scan.IncludeField(keyColumns, inventory.table.CurrentSchema(), id)
	}
	reader, err := c.Scanner.Open(scan.Request{
		FS: inventory.table.FS, Metadata: inventory.table.Metadata, Schema: iceberg.NewSchema(0, keyColumns...),
		KeepDictionaries: true, MemoryBytes: streamBytes,
	})
	if err != nil {
		return err
	}
	jobs.ReportProgress(ctx, jobs.Progress{Total: int64(len(ids)), Unit: "files", Message: "reading sort keys"})
	return c.collectKeyRanges(ctx, inventory, ids, workers,
		func(ctx context.Context, task pruning.Task) (fileKeyRange, error) {
			return computeKeyRange(inventory.order, reader.ReadTask(ctx, pruning.Task{File: task.File}))
		})
}

func computeKeyRange(order *sortorder.Order, rows batch.Stream) (fileKeyRange, error) {
	keyRange := fileKeyRange{state: keysVerifiedSorted}
	var previous []byte
	for b, err := range rows {
		if err != nil {
			return fileKeyRange{}, err
		}
		keys, err := order.Keys(b)
		if err != nil {
			return fileKeyRange{}, err
		}
		for row := range keys.Len() {
			key := keys.Value(row)
			if bytes.Compare(key, previous) < 0 {
				keyRange.state = keysVerifiedUnsorted
			}
			if !keyRange.keys.Known ||
				(keyRange.state == keysVerifiedUnsorted && bytes.Compare(key, keyRange.keys.First) < 0) {
				keyRange.keys.First, keyRange.keys.Known = key, true
			}
			if bytes.Compare(key, keyRange.keys.Last) > 0 {
				keyRange.keys.Last = key
			}
			previous = key
		}
	}
	keyRange.keys = picker.Range{
		First: bytes.Clone(keyRange.keys.First), Last: bytes.Clone(keyRange.keys.Last), Known: true,
	}
	return keyRange, nil
}

// collectKeyRanges calls readKeyRange for files concurrently, then applies and caches the results. An unreadable file
// is marked as skipped.
func (c *Compactor) collectKeyRanges(
	ctx context.Context, inventory *fileInventory, ids []int, workers int,
	readKeyRange func(context.Context, pruning.Task) (fileKeyRange, error),
) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	var keyRanges []fileKeyRange
	var mu sync.Mutex
	for _, id := range ids {
		if groupCtx.Err() != nil {
			break
		}
		group.Go(func() (err error) {
			defer fault.Recover(&err, fault.Internal, "read the keys of "+inventory.tasks[id].File.Path)
			keyRange, err := readKeyRange(groupCtx, inventory.tasks[id])
			mu.Lock()
			defer mu.Unlock()
			if isPermanentFileError(err) {
				inventory.skipReasons[id] = err
				return nil
			}
			keyRange.path = inventory.tasks[id].File.Path
			if keyRange.state != keysFromBounds {
				inventory.applyKeyRange(id, keyRange)
				keyRanges = append(keyRanges, keyRange)
			}
			return err
		})
	}
	err := group.Wait()
	c.updateCache(ctx, buildCacheUpserts(inventory.table.UUID, inventory.order.Fingerprint(), keyRanges))
	if err != nil {
		return err
	}
	return ctx.Err()
}

// isPermanentFileError reports whether err is caused by a stored file, so that a retry cannot succeed.
func isPermanentFileError(err error) bool {
	kind := fault.KindOf(err)
	return kind == fault.Corrupt || kind == fault.NotFound || kind == fault.Forbidden || kind == fault.Unsupported
}

func (inv *fileInventory) isUnverified(f picker.File) bool {
	_, isSkipped := inv.skipReasons[f.ID]
	return inv.policy.Ordered && !isSkipped && inv.keyStates[f.ID] < keysVerifiedUnsorted
}

// findUnverifiedForFull returns the files whose keys must be scanned before a full compaction: those excluded only
// because of their sort-order-id, and those whose estimated range may add an already optimal file to a group.
func (inv *fileInventory) findUnverifiedForFull(groups []picker.Group) (ids []int) {
	grouped := make([]bool, len(inv.files))
	for _, group := range groups {
		hasOptimalFile := slices.ContainsFunc(group.Files, func(f picker.File) bool {
			return f.Sorted && f.DeleteFiles == 0 && !f.OldSpec && !inv.policy.IsSmall(f)
		})
		for _, f := range group.Files {
			grouped[f.ID] = true
			if hasOptimalFile && inv.isUnverified(f) {
				ids = append(ids, f.ID)
			}
		}
	}
	for id, f := range inv.files {
		if !grouped[id] && inv.isUnverified(f) {
			ids = append(ids, id)
		}
	}
	return ids
}

// findUnverifiedForBackground returns the files whose overlap is based only on estimated ranges.
func (inv *fileInventory) findUnverifiedForBackground(groups []picker.Group) (ids []int) {
	for _, group := range groups {
		for _, f := range group.Files {
			if group.Reason == picker.Overlap && inv.isUnverified(f) {
				ids = append(ids, f.ID)
			}
		}
	}
	return ids
}
