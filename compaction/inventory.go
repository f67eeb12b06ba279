package compaction

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/restcatalog/restcatalog/compaction/picker"
	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/snapshot"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/sortorder"
	"github.com/restcatalog/restcatalog/writer/datafile"
)

// IdleThreshold is the time without writes after which a table's remaining small files are merged.
const IdleThreshold = 5 * time.Minute

// fileInventory holds the picker's input for one window of a table's current snapshot.
type fileInventory struct {
	table  *metadata.Table
	order  *sortorder.Order
	policy picker.Policy
	// isPartial is true if any file was excluded, and isTruncated if files were excluded by the memory limit.
	isPartial, isTruncated bool
	// memory is nil for a small table. It includes the memory for scanKeyColumns.
	memory *memory.Reservation
	// These slices are parallel, and a file's ID is its index.
	files     []picker.File
	tasks     []pruning.Task
	keyStates []keyState
	// hasStandardOrderID is true if a file's sort-order-id satisfies the part of the order that Iceberg can express.
	hasStandardOrderID []bool
	// deletes describes the delete files of the tasks, which do not list them.
	deletes *deleteSummaries
	// skipReasons holds, by ID, the reason that a file cannot be rewritten.
	skipReasons map[int]error
}

func (c *Compactor) buildPolicy(table *metadata.Table, order *sortorder.Order) picker.Policy {
	target, _ := datafile.ParseTargetSize(table.Properties) // getRewriteOrder reports a bad value
	target = min(max(target, 1), 1<<40)
	head := table.CurrentSnapshot()
	groupBytes := table.Properties.GetInt(tablemeta.PropGroupBytes, int(max(32*target, 2<<30)))
	return picker.Policy{
		TargetBytes:      target,
		GroupBytes:       int64(min(max(groupBytes, 1), 1<<50)),
		GroupFiles:       int(max(c.Budget.WorkBytes()/4/estimateBatchBytes(table.CurrentSchema()), 1)),
		GroupDeleteFiles: c.getMaxDeleteFiles(),
		Ordered:          order.IsSorted(),
		Idle:             head != nil && time.Since(time.UnixMilli(head.TimestampMS)) >= IdleThreshold,
	}
}

// inventoryFileBytes is the memory that an inventory and the picker use per file.
const inventoryFileBytes = 1500

// A table of up to maxUnreservedFiles is listed without a memory reservation, so it never waits for a sort.
const maxUnreservedFiles = 5000

// getMaxInventoryFiles leaves the other half of the working memory to rewriting.
func (c *Compactor) getMaxInventoryFiles() int64 {
	return max(c.Budget.WorkBytes()/2/inventoryFileBytes, 1)
}

// buildInventory plans the files of a window that may match where. It reads no data file. Release the inventory before
// reserving other memory; its reservation covers scanKeyColumns with the given number of workers.
func (c *Compactor) buildInventory(
	ctx context.Context, table *metadata.Table, where string, w window, workers int,
) (*fileInventory, error) {
	order, unsupportedErr := getRewriteOrder(table)
	inventory := &fileInventory{
		table: table, order: order, policy: c.buildPolicy(table, order),
		isPartial: where != "" || w.section != wholeTable, skipReasons: map[int]error{},
	}
	files, err := c.estimateMaxDataFiles(ctx, table)
	if err == nil && files > maxUnreservedFiles {
		inventory.memory, err = c.Budget.Reserve(ctx,
			min(files, c.getMaxInventoryFiles())*inventoryFileBytes+int64(workers)*keyScanBytes, 0)
	}
	if err != nil {
		return nil, err
	}
	inventory.deletes = newDeleteSummaries(c.getMaxInventoryFiles())
	request := pruning.Request{Stats: getLeadingSourceID(order), KeepFile: w.buildFilter(table), StreamDeletes: true}
	for task, err := range c.planTasks(ctx, table, where, request) {
		if err == nil {
			task, err = inventory.deletes.summarize(ctx, task)
		}
		if err != nil {
			inventory.release()
			return nil, err
		}
		if int64(len(inventory.tasks)) == c.getMaxInventoryFiles() {
			inventory.isPartial, inventory.isTruncated = true, true
			break
		}
		inventory.tasks = append(inventory.tasks, task)
	}
	// Oldest first, so that bin-packing keeps the order in which rows arrived.
	slices.SortStableFunc(inventory.tasks, func(a, b pruning.Task) int {
		return cmp.Compare(a.File.SequenceNumber, b.File.SequenceNumber)
	})

	inventory.buildPickerFiles(unsupportedErr)
	if order.IsSorted() {
		inventory.keyStates = make([]keyState, len(inventory.files))
		inventory.hasStandardOrderID = make([]bool, len(inventory.files))
		inventory.estimateKeys()
	}
	return inventory, nil
}

func (inv *fileInventory) release() {
	if inv.memory != nil {
		inv.memory.Release()
	}
}

// getRewriteOrder returns a table's sort order, and an error if none of its files can be rewritten.
func getRewriteOrder(table *metadata.Table) (*sortorder.Order, error) {
	order, err := table.Order()
	if err != nil {
		return sortorder.Unsorted(), err
	}
	if _, err := batch.Schema(table.CurrentSchema()); err != nil {
		return order, err
	}
	if _, err := datafile.ParseTargetSize(table.Properties); err != nil {
		return order, err
	}
	return order, snapshot.CheckWritable(table.Metadata)
}

func (inv *fileInventory) buildPickerFiles(unsupportedErr error) {
	writable := map[int]bool{}
	for _, spec := range inv.table.Specs() {
		writable[spec.ID()] = manifest.CanWrite(inv.table.Metadata, spec.ID())
	}
	maxRowGroups := max(1, datafile.MaxRowGroups(inv.table.CurrentSchema())*3/4)
	inv.files = make([]picker.File, len(inv.tasks))
	for id := range inv.tasks {
		f := &inv.tasks[id].File
		skipReason := unsupportedErr
		if skipReason == nil {
			skipReason = inv.deletes.checkReadable(f)
		}
		if skipReason == nil && !writable[f.SpecID] {
			skipReason = snapshot.ErrUnknownTransform
		}
		if skipReason != nil {
			inv.skipReasons[id] = fault.New(fault.Unsupported, "%w", skipReason)
		}
		inv.files[id] = picker.File{
			ID: id, Partition: snapshot.WidenedPartitionKey(inv.table.Metadata, f), Bytes: f.FileSizeBytes, Rows: f.RecordCount,
			OldSpec: f.SpecID != inv.table.DefaultSpecID, Commit: f.SnapshotID,
			AtRowGroupLimit: len(f.SplitOffsets) >= maxRowGroups,
		}
		inv.deletes.describe(f, &inv.files[id])
	}
}

// listCandidates returns the files that may be rewritten.
func (inv *fileInventory) listCandidates() []picker.File {
	// The time at which an order was set is not recorded, but a file newer than a sorted file cannot predate the order.
	firstSorted := int64(math.MaxInt64)
	for id, f := range inv.files {
		if f.Sorted {
			firstSorted = min(firstSorted, inv.tasks[id].File.SequenceNumber)
		}
	}
	files := make([]picker.File, 0, len(inv.files))
	for id, f := range inv.files {
		if _, isSkipped := inv.skipReasons[id]; !isSkipped {
			f.OldOrder = inv.policy.Ordered && !f.Sorted && inv.tasks[id].File.SequenceNumber <= firstSorted
			files = append(files, f)
		}
	}
	return files
}

// computeDepth is at most 1 for a table with no order, in which all keys are equal.
func (inv *fileInventory) computeDepth() int {
	if !inv.policy.Ordered {
		return min(len(inv.files), 1)
	}
	return picker.ComputeDepth(inv.files)
}

func (c *Compactor) newSnapshotBuilder(table *metadata.Table, leaseID, jobID string) snapshot.Builder {
	b := snapshot.Builder{
		FS: table.FS, Manifests: c.Manifests, Metadata: table.Metadata, LeaseID: leaseID,
		Origin: tablemeta.OriginCompaction,
	}
	if jobID != "" {
		b.Summary = map[string]string{jobIDSummaryKey: jobID}
	}
	return b
}
