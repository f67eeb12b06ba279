package keyindex

import (
	"context"
	"slices"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/runtimefilter"
)

// Probe applies a table's indexes to one filter. It is safe for concurrent use.
type Probe struct {
	cache     *Cache
	indexes   Indexes
	where     *filter.Expr
	keys      map[*filter.Expr]*runtimefilter.KeySet
	onMissing func()
}

// Probe returns nil unless the filter tests an indexed column with = or IN.
// The probe calls missing for each index that needs to be built.
func (c *Cache) Probe(indexes Indexes, where *filter.Expr, onMissing func()) *Probe {
	if len(indexes.columns) == 0 {
		return nil
	}
	probe := &Probe{
		cache: c, indexes: indexes, where: where, keys: map[*filter.Expr]*runtimefilter.KeySet{}, onMissing: onMissing,
	}
	indexed := indexes.FieldIDs()
	for _, leaf := range where.Predicates() {
		isEquality := leaf.Op == filter.In && !leaf.Null && !leaf.NaN && leaf.Term.Transform == nil
		if !isEquality || !slices.Contains(indexed, leaf.Term.FieldID) {
			continue
		}
		set := runtimefilter.NewKeySetBuilder(leaf.Term.Type)
		if values, err := batch.FromLiterals(leaf.Term.Type, leaf.Values); err == nil && set.Add(values) == nil {
			probe.keys[leaf] = set.Build()
		}
	}
	if len(probe.keys) == 0 {
		return nil
	}
	return probe
}

// MayMatch is false only if the file's indexes and statistics together prove that no row passes.
func (p *Probe) MayMatch(ctx context.Context, file *manifest.File, stats func(fieldID int) filter.Stats) bool {
	var mayMatch func(e *filter.Expr) bool
	mayMatch = func(e *filter.Expr) bool {
		switch e.Op {
		case filter.And:
			return !slices.ContainsFunc(e.Args, func(arg *filter.Expr) bool { return !mayMatch(arg) })
		case filter.Or:
			return slices.ContainsFunc(e.Args, mayMatch)
		default:
			return e.MayMatch(stats) && (p.keys[e] == nil || p.mayContain(ctx, file, e.Term.FieldID, p.keys[e]))
		}
	}
	return file.Format != manifest.Parquet || mayMatch(p.where)
}
