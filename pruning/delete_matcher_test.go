package pruning_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning"
)

// buildTableWithDeletes returns a table in which each data file has from none to dozens of delete files, of every kind.
func buildTableWithDeletes(t *testing.T) *table {
	tb, random := newTable(t, 2, "", newColumn(1, "id", types.Int64)), rand.New(rand.NewPCG(5, 6))
	var dataFiles []manifest.File
	for commit := range 12 {
		if commit == 8 {
			tb.apply(tablemeta.UpgradeFormatVersion(3))
		}
		var files []manifest.File
		for i := range 10 {
			name, key := fmt.Sprintf("%02d-%d", commit, i), fmt.Sprint(random.IntN(4))
			dataFiles = append(dataFiles, tb.buildFileWithValues("data"+name, key))
			files = append(files, dataFiles[len(dataFiles)-1], tb.buildEqualityDelete("equality"+name, key))
			target := dataFiles[random.IntN(len(dataFiles))]
			scoped := buildPositionDelete("scoped"+name, target, target)
			if commit >= 8 {
				scoped.Format, scoped.ReferencedDataFile, scoped.ContentSizeBytes = manifest.Puffin, target.Path, 40
			} else {
				files = append(files, buildPositionDelete("broad"+name, target, dataFiles[len(dataFiles)-1]))
			}
			files = append(files, scoped)
		}
		tb.commit(files...)
	}
	return tb
}

func describeTask(t *testing.T, task pruning.Task) string {
	var deletes []string
	for file, err := range task.AllDeletes(t.Context()) {
		require.NoError(t, err)
		deletes = append(deletes, fmt.Sprint(file.PlanOrdinal, file.Path))
	}
	slices.Sort(deletes)
	return fmt.Sprint(task.File.Path, deletes)
}

func TestPlansAreEqualAtEveryMemorySize(t *testing.T) {
	tb := buildTableWithDeletes(t)
	tasks, _ := tb.plan(pruning.Request{})
	var expected []string
	for _, task := range tasks {
		expected = append(expected, describeTask(t, task))
	}
	for deleteBytes, expectStreams := range map[int64]bool{4 << 10: true, 40 << 10: true, 200 << 10: false} {
		planner := pruning.New(pruning.Config{Manifests: tb.cache, DeleteBytes: deleteBytes})
		var actual []string
		var cursor pruning.Cursor
		hasStreams := false
		// Each page resumes at the cursor of the last.
		for pageEnd := 50; len(actual) == pageEnd-50; pageEnd += 50 {
			plan, err := planner.Plan(t.Context(), tb.Table, pruning.Request{
				From: cursor, StreamDeletes: true, Stats: []int{},
			})
			require.NoError(t, err)
			for task, err := range plan.Tasks(t.Context()) {
				require.NoError(t, err)
				hasStreams = hasStreams || (task.MayHaveDeletes() && len(task.Deletes) == 0)
				actual, cursor = append(actual, describeTask(t, task)), plan.Cursor()
				if len(actual) == pageEnd {
					break
				}
			}
		}
		require.Equal(t, expected, actual, "DeleteBytes=%d", deleteBytes)
		require.Equal(t, expectStreams, hasStreams, "DeleteBytes=%d", deleteBytes)

		// A caller that reads Task.Deletes gets all of them or an error.
		plan, err := planner.Plan(t.Context(), tb.Table, pruning.Request{})
		require.NoError(t, err)
		_, err = plan.Collect(t.Context(), 1<<30)
		require.Equal(t, expectStreams, fault.Is(err, fault.TooLarge), "DeleteBytes=%d: %v", deleteBytes, err)
	}
}

func TestCollectStreamsTheDeletesThatExceedItsLimit(t *testing.T) {
	const maxBytes = 120 << 10
	tb := buildTableWithDeletes(t)
	plan, err := tb.planner.Plan(t.Context(), tb.Table, pruning.Request{})
	require.NoError(t, err)
	_, err = plan.Collect(t.Context(), maxBytes)
	require.Equal(t, fault.TooLarge, fault.KindOf(err))

	plan, err = tb.planner.Plan(t.Context(), tb.Table, pruning.Request{StreamDeletes: true})
	require.NoError(t, err)
	actual, err := plan.Collect(t.Context(), maxBytes)
	require.NoError(t, err)
	expected, _ := tb.plan(pruning.Request{})
	require.Len(t, actual, len(expected))
	for i := range expected {
		require.Equal(t, describeTask(t, expected[i]), describeTask(t, actual[i]))
	}
}
