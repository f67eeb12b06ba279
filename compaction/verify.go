package compaction

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/apache/iceberg-go"
	"golang.org/x/sync/errgroup"

	"github.com/restcatalog/restcatalog/compaction/picker"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/lease"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning"
)

// A data file is ambiguous if engines may read different rows or values from it: through a cross-spec
// delete, or through the name mapping. A rewrite would make one reading permanent, so the file is skipped.

// FindAmbiguousFiles returns up to limit ambiguous data files of the current snapshot.
func (c *Compactor) FindAmbiguousFiles(ctx context.Context, table *metadata.Table, limit int) ([]Skipped, error) {
	crossSpecDeletes, err := c.findCrossSpecDeletes(ctx, table)
	if err != nil {
		return nil, err
	}
	var ambiguous []Skipped
	for _, m := range crossSpecDeletes[:min(len(crossSpecDeletes), limit)] {
		ambiguous = append(ambiguous, Skipped{m.dataPath, m.buildError().Error()})
	}
	mapping, err := parseNameMapping(table)
	if err != nil || mapping == nil {
		return ambiguous, err
	}
	for task, err := range c.planTasks(ctx, table, "", pruning.Request{NoDeletes: true}) {
		if err != nil || len(ambiguous) == limit {
			return ambiguous, err
		}
		if err := c.checkNameMapping(ctx, table, mapping, &task.File); fault.Is(err, fault.Unsupported) {
			ambiguous = append(ambiguous, Skipped{task.File.Path, err.Error()})
		} else if err != nil && !isPermanentFileError(err) {
			return nil, err
		}
	}
	return ambiguous, nil
}

// parseNameMapping returns nil if the table has no name mapping.
func parseNameMapping(table *metadata.Table) (mapping iceberg.NameMapping, err error) {
	if text, isSet := table.Properties[tablemeta.PropNameMapping]; isSet {
		if err := json.Unmarshal([]byte(text), &mapping); err != nil {
			return nil, fault.New(fault.Corrupt, "the table property %s is malformed: %w",
				tablemeta.PropNameMapping, err)
		}
	}
	return mapping, nil
}

// checkNameMapping returns a fault.Unsupported if engines may map a Parquet file's columns to different fields.
func (c *Compactor) checkNameMapping(
	ctx context.Context, table *metadata.Table, mapping iceberg.NameMapping, entry *manifest.File,
) error {
	if isOwnFile(entry) || entry.Format != manifest.Parquet || len(entry.KeyMetadata) > 0 {
		return nil
	}
	file, err := c.Scanner.OpenEntry(ctx, table.FS, table.UUID, entry)
	if err != nil {
		return err
	}
	return file.CheckMapping(table.CurrentSchema(), mapping)
}

func isOwnFile(entry *manifest.File) bool { return lease.ExtractID(entry.Path) != "" }

// verifyTable runs once per inventory, before files are picked. It skips the files that have a cross-spec delete.
// Unless the run is in the background, it also marks this server's files whose UUID statistics make Java skip rows.
func (r *compactionRun) verifyTable(ctx context.Context, inventory *fileInventory) error {
	crossSpecDeletes, err := r.findCrossSpecDeletes(ctx, inventory.table)
	if err != nil {
		return err
	}
	for _, m := range crossSpecDeletes {
		r.skipReasons[m.dataPath] = m.buildError()
	}
	checkStatistics := !r.Background && len(manifest.UUIDFieldIDs(inventory.table.CurrentSchema())) > 0
	var ownFileIDs []int
	for id := range inventory.tasks {
		if cause, isSkipped := r.skipReasons[inventory.tasks[id].File.Path]; isSkipped {
			inventory.skipReasons[id] = cause
		} else if checkStatistics && isOwnFile(&inventory.tasks[id].File) {
			ownFileIDs = append(ownFileIDs, id)
		}
	}
	return r.verifyFiles(ctx, inventory, ownFileIDs, func(ctx context.Context, id int) error {
		file, err := r.Scanner.OpenEntry(ctx, inventory.table.FS, inventory.table.UUID, &inventory.tasks[id].File)
		if err == nil {
			inventory.files[id].BadStatistics = file.HasInvertedUUIDStatistics()
		}
		return err
	})
}

// verifyGroups skips the picked files that the name mapping leaves ambiguous, and reports whether there
// were any. The rewrite checks them again, but would find only one for each group in a round.
func (r *compactionRun) verifyGroups(
	ctx context.Context, inventory *fileInventory, groups []picker.Group,
) (skippedAny bool, err error) {
	if len(groups) == 0 {
		return false, nil
	}
	mapping, err := parseNameMapping(inventory.table)
	if err != nil || mapping == nil {
		return false, err
	}
	var pickedIDs []int
	for _, group := range groups {
		for _, f := range group.Files {
			pickedIDs = append(pickedIDs, f.ID)
		}
	}
	skippedCount := len(inventory.skipReasons)
	err = r.verifyFiles(ctx, inventory, pickedIDs, func(ctx context.Context, id int) error {
		return r.checkNameMapping(ctx, inventory.table, mapping, &inventory.tasks[id].File)
	})
	return len(inventory.skipReasons) > skippedCount, err
}

// verifyFiles calls verify for files in parallel. A file for which it fails is skipped for the rest of the window.
func (r *compactionRun) verifyFiles(
	ctx context.Context, inventory *fileInventory, ids []int, verify func(ctx context.Context, id int) error,
) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(footerConcurrency)
	var mutex sync.Mutex
	for _, id := range ids {
		path := inventory.tasks[id].File.Path
		group.Go(func() (err error) {
			defer fault.Recover(&err, fault.Internal, "verify "+path)
			err = ctx.Err()
			if err == nil {
				err = verify(ctx, id)
			}
			if !isPermanentFileError(err) {
				return err
			}
			mutex.Lock()
			defer mutex.Unlock()
			inventory.skipReasons[id], r.skipReasons[path] = err, err
			return nil
		})
	}
	return group.Wait()
}
