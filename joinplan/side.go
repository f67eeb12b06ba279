package joinplan

import (
	"context"
	"fmt"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/scan"
	"github.com/restcatalog/restcatalog/runtimefilter"
)

// scanBytes is the memory limit of each decoder of a scan.
const scanBytes = 4 << 20

// boundSide is a Side that is bound to one version of its table.
type boundSide struct {
	table *metadata.Table
	where *filter.Expr
	key   filter.Term
	// releaseMemory, if set, releases the memory reservation of the side's task list.
	releaseMemory func()
}

func (b *boundSide) releaseTasks() {
	if b.releaseMemory != nil {
		b.releaseMemory()
	}
}

func (s *Service) loadSide(ctx context.Context, name string, side Side) (*boundSide, error) {
	table, err := s.Tables.LoadTable(ctx, *side.Table)
	if err == nil { // ignores max-staleness, because an omitted key would drop rows from the join
		table, err = s.Tables.Flush(ctx, table)
	}
	if err != nil {
		return nil, err
	}
	bound, err := bindSide(table, side)
	if err != nil {
		return nil, fmt.Errorf("the %s side: %w", name, err)
	}
	return bound, nil
}

func bindSide(table *metadata.Table, side Side) (*boundSide, error) {
	key, err := filter.Resolve(table.CurrentSchema(), side.Key)
	if err != nil {
		return nil, err
	}
	if err := runtimefilter.CheckKey(key.Type); err != nil {
		return nil, fault.New(fault.Invalid, "%w", err)
	}
	where, err := filter.Parse(side.Where, table.CurrentSchema())
	return &boundSide{table: table, where: where, key: key}, err
}

func (b *boundSide) snapshotID() *int64 {
	if snapshot := b.table.CurrentSnapshot(); snapshot != nil {
		return &snapshot.ID
	}
	return nil
}

// countFiles returns the totals of the files that the side's own filter keeps.
func (s *Service) countFiles(ctx context.Context, side *boundSide) (pruning.FileStats, error) {
	plan, err := s.Planner.Plan(ctx, side.table, pruning.Request{
		Filter: side.where, Stats: []int{}, NoDeletes: true, SkipMetrics: true,
	})
	if err != nil {
		return pruning.FileStats{}, err
	}
	for _, err := range plan.Tasks(ctx) {
		if err != nil {
			return pruning.FileStats{}, err
		}
	}
	return plan.Counts().Kept, nil
}

// openKeyScan opens a scan of the key column of the side's rows.
func (s *Service) openKeyScan(side *boundSide) (*scan.Scan, error) {
	return s.Scanner.OpenFields(side.buildScanRequest(), side.key.FieldID)
}

func (b *boundSide) buildScanRequest() scan.Request {
	return scan.Request{FS: b.table.FS, Metadata: b.table.Metadata, Filter: b.where, MemoryBytes: scanBytes}
}
