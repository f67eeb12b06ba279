package snapshot

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

func TestRemovingDeletesOfARestoredFileIsAConflict(t *testing.T) {
	m := newModelTable(t, 2, 0)
	m.flush()
	m.flush()
	first, second := m.listFiles(true)[0], m.listFiles(true)[1]
	getPosition := func(f manifest.File, index int) position { return position{f.Path, m.rows[f.Path][index].id} }
	addDeletes := func(table *modelTable, positions ...position) *tablemeta.Snapshot {
		return table.commitFiles("", tablemeta.OpDelete, []manifest.File{m.writePositions(positions...)}, nil)
	}
	// rewriteDeletes returns the number of rows after the rewrite, and the result of its check.
	rewriteDeletes := func(removed []manifest.File, kept ...position) (int, error) {
		client := m.fork()
		rewrite := client.commitFiles("", tablemeta.OpReplace, []manifest.File{m.writePositions(kept...)}, removed)
		return len(client.readRows()), m.CheckRemovedDeletes(t.Context(), rewrite)
	}
	addDeletes(m, getPosition(first, 0), getPosition(second, 0))
	statement := addDeletes(m.fork(), getPosition(first, 1))
	m.compact(first)

	// The engine's job scans now, and finds that the position in the first file is dangling.
	scanned := m.listFiles(false)
	rowCount, err := rewriteDeletes(scanned, getPosition(second, 0))
	require.NoError(t, err)
	require.Equal(t, 4, rowCount)

	m.mustRebase(statement)
	require.Len(t, m.readRows(), 3)
	rowCount, err = rewriteDeletes(scanned, getPosition(second, 0))
	require.Equal(t, 4, rowCount, "the stale rewrite would resurrect a row")
	require.True(t, fault.Is(err, fault.CommitConflict), err)
	require.ErrorContains(t, err, first.Path)

	rowCount, err = rewriteDeletes(m.listFiles(false), getPosition(first, 0), getPosition(first, 1), getPosition(second, 0))
	require.NoError(t, err, "the job scanned after the revert")
	require.Equal(t, 3, rowCount)

	m.compact(first)
	rowCount, err = rewriteDeletes(scanned, getPosition(second, 0))
	require.NoError(t, err, "the restored file was compacted again")
	require.Equal(t, 3, rowCount)
}
