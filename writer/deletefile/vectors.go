package deletefile

import (
	"bytes"
	"context"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/iceberg-go/puffin"
	"github.com/apache/iceberg-go/table/dv"

	"github.com/restcatalog/restcatalog/metadata/manifest"
)

// A Puffin file ends at either limit, since some clients read a whole file to get one vector.
const (
	maxPuffinBytes   = 2 << 20
	maxPuffinVectors = 1000
)

// vectorBuffer is a Puffin file that is not written yet.
type vectorBuffer struct {
	data    bytes.Buffer
	puffin  *puffin.Writer
	entries []*manifest.File
}

func encodeVector(positions *roaring64.Bitmap) ([]byte, error) {
	portable, err := positions.ToBytes()
	if err != nil {
		return nil, err
	}
	bitmap, err := dv.DeserializeRoaringPositionBitmap(portable)
	if err != nil {
		return nil, err
	}
	return dv.SerializeDV(bitmap)
}

func (w *Writer) addVector(ctx context.Context, entry *manifest.File, positions *roaring64.Bitmap) error {
	blob, err := encodeVector(positions)
	if err != nil {
		return err
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	buffer := &w.vectors
	if buffer.puffin == nil {
		buffer.puffin, err = puffin.NewWriter(&buffer.data)
		if err != nil {
			return err
		}
	}
	added, err := buffer.puffin.AddBlob(puffin.BlobMetadataInput{
		Type: puffin.BlobTypeDeletionVector, SnapshotID: -1, SequenceNumber: -1, Fields: []int32{},
		Properties: map[string]string{
			"referenced-data-file": entry.ReferencedDataFile,
			"cardinality":          strconv.FormatInt(entry.RecordCount, 10),
		},
	}, blob)
	if err != nil {
		return err
	}
	entry.Format, entry.ContentOffset, entry.ContentSizeBytes = manifest.Puffin, added.Offset, added.Length
	buffer.entries = append(buffer.entries, entry)
	if buffer.data.Len() < maxPuffinBytes && len(buffer.entries) < maxPuffinVectors {
		return nil
	}
	return w.flushVectors(ctx)
}

// flushVectors writes the buffer, and completes its entries. The caller holds the mutex.
func (w *Writer) flushVectors(ctx context.Context) error {
	buffer := &w.vectors
	if buffer.puffin == nil {
		return nil
	}
	// After a failure the buffer stays finished, so that every later call fails too.
	if err := buffer.puffin.Finish(); err != nil {
		return err
	}
	path := w.allocatePath("puffin")
	if err := w.fs.WriteFile(ctx, path, buffer.data.Bytes()); err != nil {
		return err
	}
	for _, entry := range buffer.entries {
		entry.Path, entry.FileSizeBytes = path, int64(buffer.data.Len())
	}
	w.vectors = vectorBuffer{}
	return nil
}
