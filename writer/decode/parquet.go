package decode

import (
	"context"
	"runtime"
	"slices"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetread"
	"github.com/restcatalog/restcatalog/internal/pipeline"
)

// An open row group may use twice its page bytes plus space for one batch. It may exceed maxRowGroupBytes only if the
// memory limit is higher.
const (
	minBatchBytes    = 64 << 20
	maxRowGroupBytes = 512 << 20
)

type parquetDecoder struct {
	file   *parquetread.File
	schema *iceberg.Schema // schema of the uploaded file
	// pageBytes is the memory for the pages of one open row group, independent of the batch size.
	pageBytes int64
}

func openParquet(u *Upload) (*parquetDecoder, error) {
	if u.parquet != nil {
		return u.parquet, nil
	}
	file, err := parquetread.OpenUpload(u.body, u.Size())
	if err != nil {
		return nil, err
	}
	if err := u.checkRowCount(file.RowCount); err != nil {
		return nil, err
	}
	schema, err := file.InferSchema()
	if err != nil {
		return nil, err
	}
	pageBytes, err := file.EstimatePageBytes()
	if err != nil {
		return nil, err
	}
	u.parquet = &parquetDecoder{file: file, schema: schema, pageBytes: pageBytes}
	return u.parquet, nil
}

// estimateSortBytes includes a fixed cost for each row's key and values, because encodings can compress those to almost
// nothing.
func (d *parquetDecoder) estimateSortBytes() int64 {
	const bytesPerKey, bytesPerValue, maxEstimate = 48, 12, 1 << 50
	total := float64(d.file.RowCount) * float64(bytesPerKey+bytesPerValue*d.schema.HighestFieldID())
	for _, group := range d.file.RowGroups {
		total += 3 * float64(group.UncompressedBytes)
	}
	return int64(max(0, min(total, maxEstimate)))
}

func (d *parquetDecoder) profileColumns(_ context.Context, root *columnProfile, _ Limits) error {
	return root.addType(new(d.schema.AsStruct()))
}

// openStreams reads each row group in the file's own types, and converts what differs from the table's.
func (d *parquetDecoder) openStreams(ctx context.Context, into *target, limits Limits) ([]batch.Stream, error) {
	source, err := batch.Schema(d.schema)
	if err != nil {
		return nil, err
	}
	conversion, err := into.newConverter(source, limits)
	if err != nil {
		return nil, err
	}
	conversion.validated = true
	reader, err := d.file.Project(d.schema, parquetread.Options{
		KeepDictionaries: limits.BatchRows == 0,
		BatchRows:        limits.BatchRows,
		BufferBytes:      limits.MemoryBytes / int64(2*limits.workerCount()),
		MaxBytes:         d.rowGroupMemoryLimit(limits),
	})
	if err != nil {
		return nil, err
	}
	streams := make([]batch.Stream, len(d.file.RowGroups))
	for i, group := range d.file.RowGroups {
		streams[i] = conversion.convertStream(reader.ReadRowGroup(ctx, i), group.FirstRow)
	}
	return limitOpenStreams(streams, limits.MemoryBytes/max(1, d.pageBytes)), nil
}

func (d *parquetDecoder) rowGroupMemoryLimit(limits Limits) int64 {
	if limits.BatchRows > 0 {
		return limits.MemoryBytes
	}
	return min(2*d.pageBytes+max(limits.MemoryBytes, minBatchBytes), max(limits.MemoryBytes, maxRowGroupBytes))
}

// limitOpenStreams concatenates adjacent streams, so that at most maxOpen are open at once.
func limitOpenStreams(streams []batch.Stream, maxOpen int64) (joined []batch.Stream) {
	if maxOpen >= int64(min(len(streams), runtime.GOMAXPROCS(0))) || len(streams) < 2 {
		return streams
	}
	for group := range slices.Chunk(streams, 1+(len(streams)-1)/max(1, int(maxOpen))) {
		joined = append(joined, pipeline.Concat(group...))
	}
	return joined
}
