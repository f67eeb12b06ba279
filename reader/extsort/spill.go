package extsort

import (
	"iter"
	"os"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/tempfile"
)

// spillFile is a run on disk: blocks of rows, each followed by its keys unless omitKeys is set.
type spillFile struct {
	file       *os.File
	blockBytes int64
	omitKeys   bool
	frames     []frame
	decoder    batch.Decoder
}

// frame holds the encoded sizes of one block.
type frame struct{ rowBytes, keyBytes int }

// blocksPerChunk keeps spilled blocks small, so that one merge can read dozens of runs.
const blocksPerChunk = 16

var keySchema = arrow.NewSchema([]arrow.Field{{Name: "key", Type: arrow.BinaryTypes.Binary}}, nil)

func newSpillFile(directory string, blockBytes int64) (*spillFile, error) {
	file, err := tempfile.Create(directory)
	if err != nil {
		return nil, wrapSpillError(err)
	}
	return &spillFile{file: file, blockBytes: blockBytes}, nil
}

func wrapSpillError(err error) error {
	return fault.New(fault.Unavailable, "the sort needs temporary disk space: %w", err)
}

func (s *spillFile) close() {
	_ = s.file.Close() // the content is no longer needed
	s.frames, s.decoder = nil, batch.Decoder{}
}

type encodedBlocks struct {
	data   []byte
	frames []frame
}

// encodeChunk is safe for concurrent use.
func (s *spillFile) encodeChunk(chunk Chunk) (encodedBlocks, error) {
	rows := chunk.Gather()
	var keys batch.Strings
	if !s.omitKeys {
		keys = batch.GatherStrings(chunk.arena, chunk.keys, chunk.refs)
	}
	size := batch.DecodedSize(rows) + int64(len(keys.Data)+4*len(keys.Offsets))
	encoded := encodedBlocks{data: make([]byte, 0, size+size/8)}
	// A block with many columns is larger, or its overhead would exceed its values.
	blockBytes := max(s.blockBytes, batch.ColumnOverhead*rows.NumCols())
	firstRow := 0
	for batches, err := range batch.Regroup(batch.NewStream(rows), chunk.Len(), blockBytes) {
		if err != nil {
			return encoded, err
		}
		for _, b := range batches {
			rowCount := int(b.NumRows())
			rowsOffset := len(encoded.data)
			encoded.data = batch.Encode(encoded.data, b)
			keysOffset := len(encoded.data)
			if !s.omitKeys {
				blockKeys := keys.Slice(firstRow, firstRow+rowCount).Array(arrow.BinaryTypes.Binary)
				encoded.data = batch.Encode(encoded.data, batch.New(keySchema, []arrow.Array{blockKeys}, rowCount))
			}
			encoded.frames = append(encoded.frames, frame{keysOffset - rowsOffset, len(encoded.data) - keysOffset})
			firstRow += rowCount
		}
	}
	return encoded, nil
}

func (s *spillFile) writeAll(chunks iter.Seq2[encodedBlocks, error]) error {
	for encoded, err := range chunks {
		if err != nil {
			return err
		}
		s.frames = append(s.frames, encoded.frames...)
		if _, err := s.file.Write(encoded.data); err != nil {
			return wrapSpillError(err)
		}
	}
	return nil
}

// readBlocks is a blockStream of the file's content.
func (s *spillFile) readBlocks(yield func(*block, error) bool) {
	var offset int64
	for _, f := range s.frames {
		b, err := s.readBlock(offset, f)
		if !yield(b, err) || err != nil {
			return
		}
		offset += int64(f.rowBytes + f.keyBytes)
	}
}

func (s *spillFile) readBlock(offset int64, f frame) (*block, error) {
	data := make([]byte, f.rowBytes+f.keyBytes)
	if _, err := s.file.ReadAt(data, offset); err != nil {
		return nil, wrapSpillError(err)
	}
	rows, err := s.decoder.Decode(data[:f.rowBytes])
	if err != nil {
		return nil, err
	}
	if s.omitKeys {
		return &block{rows: rows}, nil
	}
	keys, err := batch.Decode(data[f.rowBytes:])
	if err != nil {
		return nil, err
	}
	return newRunBlock(rows, batch.ViewStrings(keys.Column(0))), nil
}
