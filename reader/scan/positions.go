package scan

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table/dv"
	"golang.org/x/sync/singleflight"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetread"
	"github.com/restcatalog/restcatalog/internal/pipeline"
	"github.com/restcatalog/restcatalog/internal/sizedlru"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
)

// positionDeletes caches a scan's position delete files, because each may apply to many tasks.
type positionDeletes struct {
	files   *sizedlru.Cache[*positionFile]
	loading singleflight.Group
}

// positionFile holds the deleted positions of each data file that one delete file references.
type positionFile struct {
	byPath map[string]*roaring64.Bitmap
	bytes  int64
	// oversized is set if the file's positions do not all fit in memory. byPath is then nil.
	oversized bool
}

func (f *positionFile) sizeBytes() int64 { return f.bytes }

// ReadPositionDeletes returns the positions that a task's position deletes and
// deletion vectors remove, or nil if there are none.
func (s *Scan) ReadPositionDeletes(ctx context.Context, task pruning.Task) (_ *roaring64.Bitmap, err error) {
	defer fault.Recover(&err, fault.Corrupt, "the deletes of "+task.File.Path)
	deleted := roaring64.New()
	for file, err := range task.AllDeletes(ctx) {
		switch {
		case err != nil:
			return nil, err
		case file.IsDeletionVector():
			vector, err := s.readDeletionVector(ctx, file)
			if err != nil {
				return nil, err
			}
			deleted.Or(vector)
		case file.Content == manifest.PositionDeletes:
			positions, err := s.getPositions(ctx, file, task.File.Path)
			if err != nil {
				return nil, err
			}
			if positions != nil {
				deleted.Or(positions)
			}
		}
	}
	if deleted.IsEmpty() {
		return nil, nil
	}
	return deleted, nil
}

func dropPositions(keep []bool, deleted *roaring64.Bitmap, firstPosition int64) {
	positions := deleted.Iterator()
	positions.AdvanceIfNeeded(uint64(firstPosition))
	for positions.HasNext() {
		row := positions.Next() - uint64(firstPosition)
		if row >= uint64(len(keep)) {
			return
		}
		keep[row] = false
	}
}

// readDeleteFile streams a delete file, which must contain the fields in requiredIDs.
func (s *Scan) readDeleteFile(
	ctx context.Context, file *manifest.File, schema *iceberg.Schema, requiredIDs []int,
) batch.Stream {
	return pipeline.Produce(func(emit func(arrow.RecordBatch) bool) error {
		source := s.scanner.newLazyFile(ctx, s.request.FS, file.Path)
		defer source.acquire()()
		parquetFile, err := s.scanner.openParquet(source, s.request.Metadata.UUID, file, s.request.BypassCache)
		if err != nil {
			return err
		}
		options := parquetread.Options{NameMapping: s.mapping, KeepDictionaries: true, MaxBytes: s.buildReadOptions().MaxBytes}
		if file.Content == manifest.PositionDeletes {
			options.NameMapping = schema.NameMapping()
		}
		reader, err := parquetFile.Project(schema, options)
		if err != nil {
			return err
		}
		for _, id := range requiredIDs {
			if !reader.HasField(id) {
				return fault.New(fault.Corrupt, "the delete file %s lacks field %d", file.Path, id)
			}
		}
		for b, err := range reader.ReadAll(ctx) {
			if err != nil || !emit(b) {
				return err
			}
		}
		return nil
	})
}

// getPositions returns the positions that a position delete file lists for one data file, or nil.
func (s *Scan) getPositions(ctx context.Context, file *manifest.File, dataPath string) (*roaring64.Bitmap, error) {
	shared, err, _ := s.positions.loading.Do(file.Path, func() (any, error) {
		if cached, ok := s.positions.files.Get(file.Path); ok {
			return cached, nil
		}
		loaded, err := s.readPositions(ctx, file, nil)
		if err == nil {
			s.positions.files.Put(file.Path, loaded)
		}
		return loaded, err
	})
	if err != nil {
		return nil, err
	}
	loaded := shared.(*positionFile)
	if loaded.oversized {
		if loaded, err = s.readPositions(ctx, file, []byte(dataPath)); err != nil {
			return nil, err
		}
	}
	return loaded.byPath[dataPath], nil
}

// readPositions reads the positions of the data file at onlyPath or, if that is nil, of all data files.
func (s *Scan) readPositions(ctx context.Context, file *manifest.File, onlyPath []byte) (*positionFile, error) {
	const overheadBytes = 256
	emptyBytes := overheadBytes + int64(len(file.Path))
	loaded := &positionFile{byPath: map[string]*roaring64.Bitmap{}, bytes: emptyBytes}
	var path []byte
	var deleted *roaring64.Bitmap
	requiredIDs := []int{manifest.DeletePathID, manifest.DeletePosID}
	for b, err := range s.readDeleteFile(ctx, file, manifest.PositionDeleteSchema(), requiredIDs) {
		if err != nil {
			return nil, err
		}
		paths, _ := column.ViewBytes(b.Column(0))
		for row, position := range column.Values[int64](b.Column(1)) {
			rowPath := paths.Value(row)
			if onlyPath != nil && !bytes.Equal(rowPath, onlyPath) {
				continue
			}
			if deleted == nil || !bytes.Equal(rowPath, path) {
				path, deleted = rowPath, loaded.byPath[string(rowPath)]
				if deleted == nil {
					deleted = roaring64.New()
					loaded.byPath[string(path)] = deleted
				}
			}
			deleted.Add(uint64(position))
		}
		loaded.bytes = emptyBytes
		for path, positions := range loaded.byPath {
			loaded.bytes += overheadBytes + int64(len(path)) + int64(positions.GetSizeInBytes())
		}
		if loaded.bytes > s.scanner.getMaxDeleteBytes() {
			if onlyPath != nil {
				return nil, newTooManyPositionsError(file)
			}
			return &positionFile{oversized: true, bytes: emptyBytes}, nil
		}
	}
	return loaded, nil
}

func newTooManyPositionsError(file *manifest.File) error {
	return fault.New(fault.TooLarge,
		"the positions that %s deletes from one data file do not fit in memory; raise --memory-limit", file.Path)
}

func (s *Scan) readDeletionVector(ctx context.Context, file *manifest.File) (*roaring64.Bitmap, error) {
	if file.ContentSizeBytes > s.scanner.getMaxDeleteBytes() {
		return nil, newTooManyPositionsError(file)
	}
	blob := make([]byte, max(0, file.ContentSizeBytes))
	n, err := s.scanner.newLazyFile(ctx, s.request.FS, file.Path).ReadAt(blob, max(0, file.ContentOffset))
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	vector, err := decodeVector(blob[:n])
	if err != nil {
		return nil, fault.New(fault.Corrupt, "the deletion vector at offset %d of %s is corrupt: %w",
			file.ContentOffset, file.Path, err)
	}
	if count := int64(vector.GetCardinality()); count != file.RecordCount {
		return nil, fault.New(fault.Corrupt,
			"the deletion vector at offset %d of %s has %d positions, and its manifest says %d",
			file.ContentOffset, file.Path, count, file.RecordCount)
	}
	return vector, nil
}

// decodeVector decodes a deletion-vector-v1 blob: its length, a magic number, a 64-bit roaring bitmap and a checksum.
func decodeVector(blob []byte) (_ *roaring64.Bitmap, err error) {
	defer fault.Recover(&err, fault.Corrupt, "the bitmap")
	// iceberg-go sizes a map by the bucket count before it reads a bucket.
	const bucketCountOffset = 8
	if len(blob) < bucketCountOffset+8 || binary.LittleEndian.Uint64(blob[bucketCountOffset:]) > uint64(len(blob)) {
		return nil, errors.New("the blob is truncated")
	}
	decoded, err := dv.DeserializeDV(blob, -1)
	if err != nil {
		return nil, err
	}
	// Serialize omits empty buckets, which the format allows and on which roaring64's iterator panics.
	var portable bytes.Buffer
	if err := decoded.Serialize(&portable); err != nil {
		return nil, err
	}
	positions := roaring64.New()
	if _, err := positions.ReadFrom(&portable); err != nil {
		return nil, err
	}
	return positions, positions.Validate() // a scan would skip positions that are out of order
}
