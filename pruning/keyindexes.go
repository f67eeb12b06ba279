package pruning

import (
	"context"

	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning/keyindex"
)

// ByKeyIndex is the rule that skips a file whose key index contains none of a filter's values.
const ByKeyIndex = Rule("key-index")

// buildKeyIndexTests returns the test that applies a table's key indexes to where, or nil if none applies.
func (p *Planner) buildKeyIndexTests(table *metadata.Table, where *filter.Expr) []FileTest {
	if p.config.KeyIndexes == nil {
		return nil
	}
	indexes := keyindex.New(table.FS, table.Location, table.CurrentSchema(), table.Properties)
	probe := p.config.KeyIndexes.Probe(indexes, where, func() { p.unindexedTables.Store(table.UUID, true) })
	if probe == nil {
		return nil
	}
	return []FileTest{{Rule: ByKeyIndex, Keep: func(ctx context.Context, file *manifest.File) (bool, error) {
		return probe.MayMatch(ctx, file, GetFilterStats(file)), nil
	}}}
}

// TakeUnindexedTables returns the UUIDs of the tables in which a plan has found a key index missing since the last
// call.
func (p *Planner) TakeUnindexedTables() (uuids []string) {
	for uuid := range p.unindexedTables.Range {
		p.unindexedTables.Delete(uuid)
		uuids = append(uuids, uuid.(string))
	}
	return uuids
}
