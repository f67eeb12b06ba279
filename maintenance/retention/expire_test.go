package retention

import (
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// buildHistory returns a table in which snapshot n is 100-10n ms old at the returned
// time and removed n bytes. Main is 1 to 6; 7 forks from 2, and 8 from 7.
func buildHistory(t *testing.T, refs map[string]tablemeta.Ref) (*tablemeta.Metadata, time.Time) {
	now := time.Now()
	table, err := tablemeta.New("5b1f6a52-93a1-4f4e-8f5b-2f0c1a7de111", tablemeta.Definition{
		Schema:   iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "k", Type: iceberg.PrimitiveTypes.Int64}),
		Location: "/t",
	}, now)
	require.NoError(t, err)
	var updates []tablemeta.Update
	for i, parent := range []int64{0, 1, 2, 3, 4, 5, 2, 7} {
		id := int64(i + 1)
		s := &tablemeta.Snapshot{
			ID: id, SequenceNumber: id, TimestampMS: now.UnixMilli() - 100 + 10*id, ManifestList: "/t/list",
			Summary: map[string]string{
				"operation": tablemeta.OpOverwrite, "removed-files-size": strconv.FormatInt(id, 10),
			},
		}
		if parent != 0 {
			s.ParentID = &parent
		}
		updates = append(updates, tablemeta.AddSnapshot(s))
	}
	updates = append(updates, table.MoveBranch(tablemeta.MainBranch, 6))
	for name, ref := range refs {
		updates = append(updates, tablemeta.SetRef(name, ref))
	}
	table, err = tablemeta.Apply(table, "", updates, now)
	require.NoError(t, err)
	return table, now
}

func TestPlanExpiry(t *testing.T) {
	type refs = map[string]tablemeta.Ref
	const forever = math.MaxInt64
	for name, c := range map[string]struct {
		rules   Rules
		refs    refs
		pinned  []int64
		expired []int64
		removed []string
		freed   int64
	}{
		"by age, except recent staged snapshots": {
			rules: Rules{MaxAgeMS: 55, MaxRefAgeMS: forever}, expired: []int64{1, 3}, freed: 2,
		},
		"never the head": {
			rules: Rules{MaxRefAgeMS: 1}, expired: []int64{1, 2, 3, 4, 5, 7, 8}, freed: 20,
		},
		"minimum snapshot count":                      {rules: Rules{MinKept: 5}, expired: []int64{1, 7, 8}, freed: 2},
		"from a pin onwards":                          {pinned: []int64{3}, expired: []int64{1, 2, 7, 8}, freed: 5},
		"all of main for a pin that no longer exists": {pinned: []int64{99}, expired: []int64{7, 8}},
		"a tag retains its snapshot": {
			rules: Rules{MaxRefAgeMS: forever}, refs: refs{"t": {Type: tablemeta.Tag, SnapshotID: 2}},
			expired: []int64{1, 3, 4, 5, 7, 8}, freed: 2,
		},
		"an old tag is removed": {
			rules:   Rules{MinKept: 5, MaxRefAgeMS: forever},
			refs:    refs{"t": {Type: tablemeta.Tag, SnapshotID: 1, MaxRefAgeMS: 50}},
			expired: []int64{1, 7, 8}, removed: []string{"t"}, freed: 2,
		},
		"a branch has its own rules": {
			rules:   Rules{MaxRefAgeMS: 1},
			refs:    refs{"b": {Type: tablemeta.Branch, SnapshotID: 8, MaxRefAgeMS: 50, MaxSnapshotAgeMS: 75}},
			expired: []int64{1, 3, 4, 5}, freed: 2,
		},
		"a branch can keep less than the table": {
			rules:   Rules{MaxAgeMS: 1000, MaxRefAgeMS: forever},
			refs:    refs{"b": {Type: tablemeta.Branch, SnapshotID: 8, MaxSnapshotAgeMS: 1}},
			expired: []int64{7},
		},
	} {
		table, now := buildHistory(t, c.refs)
		actual := PlanExpiry(table, c.rules, c.pinned, now)
		require.Equal(t, c.expired, actual.ids, name)
		require.ElementsMatch(t, c.removed, actual.RemovedRefs, name)
		require.Equal(t, c.freed, actual.FreedBytes, name)
	}
}
