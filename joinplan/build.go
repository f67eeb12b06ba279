package joinplan

import (
	"context"
	"fmt"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/runtimefilter"
)

// keyBatchSize is how many keys of a KeyList are decoded before they are added to the set.
const keyBatchSize = 4096

// buildKeys holds the filters derived from the build side, in the type of the probe's key.
type buildKeys struct {
	count int
	// rowFilter tests probe rows. If the plan is declined, it passes every row and its Err gives the reason.
	rowFilter *runtimefilter.Filter
	// fileFilter passes the probe files that may contain a key.
	fileFilter *filter.Expr
}

func newDeclinedKeys(count int, format string, args ...any) buildKeys {
	return buildKeys{count: count, rowFilter: runtimefilter.PassAll(fmt.Sprintf(format, args...))}
}

// collectTableKeys reads the keys of a build table. It stops as soon as they exceed limits.
func (s *Service) collectTableKeys(
	ctx context.Context, build *boundSide, probe filter.Term, limits costLimits,
) (buildKeys, error) {
	if err := runtimefilter.CheckComparable(build.key.Type, probe.Type); err != nil {
		return newDeclinedKeys(0, "%v", err), nil
	}
	plan, err := s.Planner.Plan(ctx, build.table, pruning.Request{
		Filter: build.where, Stats: []int{}, StreamDeletes: true, SkipMetrics: true,
	})
	if err != nil {
		return buildKeys{}, err
	}
	scan, err := s.openKeyScan(build)
	if err != nil {
		return buildKeys{}, err
	}
	set := runtimefilter.NewKeySetBuilder(build.key.Type)
	for rows, err := range scan.ReadTasks(ctx, plan.Tasks(ctx)) {
		if err == nil {
			err = set.Add(batch.Column(rows, build.key.FieldID))
		}
		if err != nil {
			return buildKeys{}, err
		}
		if reason := limits.getDeclineReason(set.MinDistinctCount(), set.Bytes()); reason != "" {
			return newDeclinedKeys(set.MinDistinctCount(), "%s", reason), nil
		}
	}
	return convertKeySet(set.Build(), probe, limits)
}

func convertKeySet(set *runtimefilter.KeySet, probe filter.Term, limits costLimits) (buildKeys, error) {
	if reason := limits.getDeclineReason(set.Len(), 0); reason != "" {
		return newDeclinedKeys(set.Len(), "%s", reason), nil
	}
	values, err := set.Literals(probe.Type)
	if err != nil {
		return buildKeys{}, err
	}
	return buildKeys{
		count: set.Len(), rowFilter: set.Filter(), fileFilter: filter.Compare(filter.In, probe, values...),
	}, nil
}

// collectListKeys decodes the keys of a KeyList. It stops as soon as they exceed limits.
func collectListKeys(list *KeyList, probe filter.Term, limits costLimits) (buildKeys, error) {
	typ, exact := getWidestExactType(probe.Type)
	set := runtimefilter.NewKeySetBuilder(probe.Type)
	var values []iceberg.Literal
	var position int64
	for raw, err := range pipeline.Produce(list.forEach) {
		if err != nil {
			return buildKeys{}, err
		}
		position++
		value, err := scalar.FromJSON(typ, raw)
		// A number outside the column's range or precision is not an error: it matches no row.
		isNumber := raw[0] == '-' || ('0' <= raw[0] && raw[0] <= '9')
		if err == nil {
			values = append(values, value)
		} else if !exact || !isNumber {
			return buildKeys{}, fault.New(fault.Invalid, "build key %d is not a value of the probe's %s column %s: %w",
				position, probe.Type, probe.Name, err)
		}
		if len(values) < keyBatchSize && position < list.length {
			continue
		}
		column, err := batch.FromLiterals(typ, values)
		if err == nil {
			err = set.Add(column)
		}
		if err != nil {
			return buildKeys{}, err
		}
		if reason := limits.getDeclineReason(set.MinDistinctCount(), set.Bytes()); reason != "" {
			return newDeclinedKeys(set.MinDistinctCount(), "%s", reason), nil
		}
		values = values[:0]
	}
	return convertKeySet(set.Build(), probe, limits)
}

// getWidestExactType returns a type that parses every representation of an integer or decimal type's values, such as
// 7.0 for 7.
func getWidestExactType(typ iceberg.Type) (widest iceberg.Type, exact bool) {
	switch typ := typ.(type) {
	case iceberg.Int32Type, iceberg.Int64Type:
		return iceberg.DecimalTypeOf(38, 0), true
	case iceberg.DecimalType:
		return iceberg.DecimalTypeOf(38, typ.Scale()), true
	default:
		return typ, false
	}
}

// mergeFilters returns the union of serialized partial filters. The result can prune files only by its key range.
func mergeFilters(blobs [][]byte, probe filter.Term) buildKeys {
	if len(blobs) == 0 {
		return newDeclinedKeys(0, "no filter was given")
	}
	merged := runtimefilter.New(probe.Type, 0)
	// The cost of a union is proportional to the larger filter, so the filters are merged in ascending size.
	order := make([]int, len(blobs))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return len(blobs[a]) - len(blobs[b]) })
	for _, i := range order {
		if err := merged.Union(runtimefilter.Decode(blobs[i])); err != nil {
			return newDeclinedKeys(0, "filter %d: %v", i+1, err)
		}
	}
	return buildKeys{rowFilter: merged, fileFilter: buildRangeFilter(merged, probe)}
}

// buildRangeFilter returns a filter that passes the values of key within the range of keys.
func buildRangeFilter(keys *runtimefilter.Filter, key filter.Term) *filter.Expr {
	if keys.IsEmpty() {
		return filter.AnyOf()
	}
	var bounds []*filter.Expr
	lower, upper := keys.Range(key.Type)
	if lower != nil {
		bounds = append(bounds, filter.Compare(filter.GtEq, key, lower))
	}
	if upper != nil {
		bounds = append(bounds, filter.Compare(filter.LtEq, key, upper))
	}
	return filter.AllOf(bounds...)
}
