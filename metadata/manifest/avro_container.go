package manifest

import (
	"bytes"
	"compress/bzip2"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
)

// maxDecodedBytes limits the decompressed size of one file. Engines target 8 MiB compressed, and a manifest of
// 500,000 entries with few columns still fits.
const maxDecodedBytes = 256 << 20

const (
	avroMagic              = "Obj\x01"
	avroSyncSize           = 16
	errTooLarge  malformed = "the decompressed data is more than 256 MiB"
)

// container is an Avro object container file.
type container struct {
	schema       *avroType
	codec        string
	sync         []byte
	body         avroDecoder
	decodedBytes int // bytes decompressed so far

	// These come from a manifest's header: the Iceberg schema and the spec's fields as JSON, and the content type.
	tableSchema, partitionSpec []byte
	hasDeletes                 bool
}

func openContainer(data []byte) *container {
	if !bytes.HasPrefix(data, []byte(avroMagic)) {
		panic(malformed("not an Avro file: wrong magic bytes"))
	}
	f := &container{body: avroDecoder{data: data, pos: len(avroMagic)}}
	c := &f.body
	for n := c.readBlockCount(); n > 0; n = c.readBlockCount() {
		for range n {
			key := c.readFixed(c.readLong())
			value := c.readFixed(c.readLong())
			switch string(key) {
			case "avro.schema":
				f.schema = parseAvroSchema(value)
			case "avro.codec":
				f.codec = string(value)
			case "schema":
				f.tableSchema = value
			case "partition-spec":
				f.partitionSpec = value
			case "content":
				f.hasDeletes = string(value) == "deletes"
			}
		}
	}
	if f.schema == nil || f.schema.kind != avroRecord {
		panic(malformed("the header has no Avro record schema"))
	}
	f.sync = c.readFixed(avroSyncSize)
	return f
}

// sumBlockCounts returns the total record count that the block headers declare.
func (f *container) sumBlockCounts() int64 {
	var total int64
	for c := f.body; c.remaining() > 0; c.readFixed(avroSyncSize) {
		total += c.readLong()
		c.readFixed(c.readLong())
	}
	return total
}

// forEachRecord calls read at the start of each record. The decoder's buffer is reused after read returns.
func (f *container) forEachRecord(read func(*avroDecoder)) {
	d := decompressors.Get().(*decompressor)
	defer d.release()
	var records avroDecoder
	for f.body.remaining() > 0 {
		count, block := f.body.readLong(), f.body.readFixed(f.body.readLong())
		if !bytes.Equal(f.body.readFixed(avroSyncSize), f.sync) {
			panic(malformed("a block does not end in the file's sync marker"))
		}
		records = avroDecoder{data: d.decompress(f.codec, block, maxDecodedBytes-f.decodedBytes)}
		f.decodedBytes += len(records.data)
		if f.decodedBytes > maxDecodedBytes {
			panic(errTooLarge)
		}
		for range count {
			read(&records)
		}
		if records.remaining() != 0 {
			panic(malformed("a block is longer than its records"))
		}
	}
}

// decompressor is pooled because some writers give every record its own block.
type decompressor struct {
	input  bytes.Reader
	output bytes.Buffer
	flate  io.ReadCloser
	zstd   *zstd.Decoder
}

var decompressors = sync.Pool{New: func() any { return &decompressor{flate: flate.NewReader(nil)} }}

func (d *decompressor) release() {
	if d.output.Cap() <= 8<<20 {
		d.input.Reset(nil)
		decompressors.Put(d)
	}
}

// decompress returns more than limit bytes if the block is longer than that.
func (d *decompressor) decompress(codec string, block []byte, limit int) []byte {
	d.input.Reset(block)
	var stream io.Reader
	switch codec {
	case "", "null":
		return block
	case "snappy":
		return decodeSnappy(block, limit)
	case "deflate":
		panicOnError(d.flate.(flate.Resetter).Reset(&d.input, nil))
		stream = d.flate
	case "zstandard":
		if d.zstd == nil {
			var err error
			d.zstd, err = zstd.NewReader(nil,
				zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxDecodedBytes))
			panicOnError(err)
		}
		panicOnError(d.zstd.Reset(&d.input))
		stream = d.zstd
	case "bzip2":
		stream = bzip2.NewReader(&d.input)
	default:
		panic(malformed(fmt.Sprintf("the Avro codec %q is not supported", codec)))
	}
	d.output.Reset()
	_, err := d.output.ReadFrom(io.LimitReader(stream, int64(limit)+1))
	panicOnError(err)
	return d.output.Bytes()
}

func decodeSnappy(block []byte, limit int) []byte {
	c := avroDecoder{data: block}
	compressed, checksum := c.readFixed(int64(len(block)-4)), c.readFixed(4)
	size, err := snappy.DecodedLen(compressed)
	panicOnError(err)
	if size > limit {
		panic(errTooLarge)
	}
	data, err := snappy.Decode(nil, compressed)
	panicOnError(err)
	if crc32.ChecksumIEEE(data) != binary.BigEndian.Uint32(checksum) {
		panic(malformed("CRC-32 mismatch in a snappy block"))
	}
	return data
}

func panicOnError(err error) {
	if err != nil {
		panic(malformed(err.Error()))
	}
}
