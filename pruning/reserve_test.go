package pruning_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
)

func TestCollectReservedReservesOnlyLargeLists(t *testing.T) {
	for fileCount, expectedBytes := range map[int]int64{10: 0, 6000: 8 << 20} {
		tb := newTable(t, 2, "", newColumn(1, "id", types.Int64))
		files := make([]manifest.File, fileCount)
		for index := range files {
			files[index] = manifest.File{
				Path: fmt.Sprintf("%s/data/%d.parquet", tb.Location, index), Format: manifest.Parquet, RecordCount: 1,
				FileSizeBytes: 1,
			}
		}
		tb.commit(files...)
		plan, err := tb.planner.Plan(t.Context(), tb.Table, pruning.Request{})
		require.NoError(t, err)
		budget := memory.New(1 << 30)

		tasks, release, err := plan.CollectReserved(t.Context(), budget, budget.WorkBytes())
		require.NoError(t, err)
		require.Len(t, tasks, fileCount)
		require.Equal(t, expectedBytes, budget.Reserved())
		release()

		_, _, err = plan.CollectReserved(t.Context(), budget, int64(fileCount)*200)
		require.Equal(t, fault.TooLarge, fault.KindOf(err))
		require.Zero(t, budget.Reserved())
	}
}
