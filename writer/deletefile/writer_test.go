package deletefile

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table/dv"
	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage/storagetest"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

func newTestWriter(t *testing.T, formatVersion int) *Writer {
	fs, location := storagetest.Table(t)
	table, err := tablemeta.New("5b1f6a52-93a1-4f4e-8f5b-2f0c1a7de111", tablemeta.Definition{
		Schema:   iceberg.NewSchema(0, iceberg.NestedField{ID: 1, Name: "id", Type: iceberg.PrimitiveTypes.Int64}),
		Location: location, Properties: map[string]string{"format-version": strconv.Itoa(formatVersion)},
	}, time.Now())
	require.NoError(t, err)
	return NewWriter(fs, table, "lease")
}

func mustWrite(t *testing.T, w *Writer, dataPath string, positions ...uint64) *manifest.File {
	entry, err := w.Write(t.Context(), &manifest.File{Path: dataPath}, roaring64.BitmapOf(positions...))
	require.NoError(t, err)
	return entry
}

func TestPositionDeleteFileRoundTrip(t *testing.T) {
	const dataPath = "s3://bucket/table/data/a-name-that-default-bounds-would-truncate.parquet"
	w := newTestWriter(t, 2)
	entry := mustWrite(t, w, dataPath, 1<<40, 3)
	data, err := w.fs.ReadFile(t.Context(), entry.Path)
	require.NoError(t, err)
	type deleteRow struct {
		Path     string `parquet:"file_path"`
		Position int64  `parquet:"pos"`
	}
	rows, err := parquet.Read[deleteRow](bytes.NewReader(data), int64(len(data)))
	require.NoError(t, err)
	require.Equal(t, []deleteRow{{dataPath, 3}, {dataPath, 1 << 40}}, rows)
	bounds := entry.Column(manifest.DeletePathID)
	require.Equal(t, []string{dataPath, dataPath}, []string{string(bounds.Lower), string(bounds.Upper)})
}

func TestDeletionVectorsRoundTripAcrossPuffinFiles(t *testing.T) {
	w := newTestWriter(t, 3)
	var entries []*manifest.File
	for i := range uint64(maxPuffinVectors + 1) {
		entries = append(entries, mustWrite(t, w, fmt.Sprint(i), i, 1<<40))
	}
	require.NoError(t, w.Flush(t.Context()))
	require.Equal(t, entries[0].Path, entries[maxPuffinVectors-1].Path)
	require.NotEqual(t, entries[0].Path, entries[maxPuffinVectors].Path)
	for _, i := range []uint64{0, maxPuffinVectors - 1, maxPuffinVectors} {
		entry := entries[i]
		data, err := w.fs.ReadFile(t.Context(), entry.Path)
		require.NoError(t, err)
		vector, err := dv.DeserializeDV(data[entry.ContentOffset:][:entry.ContentSizeBytes], entry.RecordCount)
		require.NoError(t, err)
		require.Equal(t, []uint64{i, 1 << 40}, slices.Collect(vector.Positions()))
	}
}

func TestDiscardRemovesOnlyUnretainedFiles(t *testing.T) {
	w := newTestWriter(t, 2)
	committed, rejected, unused := mustWrite(t, w, "a", 0), mustWrite(t, w, "b", 0), mustWrite(t, w, "c", 0)
	w.Retain([]manifest.File{*committed})
	undo := w.Retain([]manifest.File{*committed, *rejected})
	undo()
	require.NoError(t, w.Discard(t.Context()))

	_, err := w.fs.ReadFile(t.Context(), committed.Path)
	require.NoError(t, err)
	for _, entry := range []*manifest.File{rejected, unused} {
		_, err := w.fs.ReadFile(t.Context(), entry.Path)
		require.True(t, fault.Is(err, fault.NotFound), err)
	}
}
