package runtimefilter

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"sort"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/klauspost/compress/zstd"
)

// MaxIndexBytes is the maximum in-memory size of an index. An index that would exceed it stores no keys and matches
// every probe.
const MaxIndexBytes = 64 << 20

// An index is the magic, a version byte, the family, the mode, the bits dropped from each
// hash, a 64-bit tag, a gap list compressed with zstd, and the CRC-32 of all that.
const (
	indexMagic       = "RCKI"
	indexHeaderBytes = 3 + 8

	modeExact  = 0 // canonical words, as ranks
	modeHashed = 1
	modeFull   = 2
)

const (
	// extraHashBits is the hash width beyond log2 of the key count. It gives a 0.6% false positive rate for a probe of
	// 100,000 absent keys.
	extraHashBits = 24
	// buildShift retains enough hash bits for 2^28 keys while the key count is unknown.
	buildShift     = 64 - 28 - extraHashBits
	maxPendingKeys = 1 << 18
	// checkpointInterval is the maximum number of ranges that a lookup decodes after its binary search.
	checkpointInterval = 128
)

// IndexBuilder accumulates the keys of one column of one file, in compressed form.
type IndexBuilder struct {
	family  typeFamily
	mode    byte
	pending []uint64
	lists   []*gapWriter // each much smaller than the one before
}

// NewIndexBuilder starts an index. Integers, dates and times are kept exactly, and other keys as hashes.
func NewIndexBuilder(keyType iceberg.Type) *IndexBuilder {
	b := &IndexBuilder{family: getTypeFamily(keyType)}
	decimal, isDecimal := keyType.(iceberg.DecimalType)
	isNonIntegerDecimal := isDecimal && (decimal.Scale() > 0 || decimal.Precision() > 18)
	if isNonIntegerDecimal || b.family == floats || b.family.hasBytes() {
		b.mode = modeHashed
	}
	return b
}

// Add adds a column's keys, in any order. After an error the index may hold any key.
func (b *IndexBuilder) Add(values arrow.Array) error {
	k, err := canonicalizeAs(b.family, values)
	if err != nil {
		*b = IndexBuilder{family: b.family, mode: modeFull}
		return err
	}
	var buffer [chunkRows]uint64
	for start := 0; start < k.rows && b.mode != modeFull; start += chunkRows {
		numbers := buffer[:min(chunkRows, k.rows-start)]
		if b.mode == modeHashed {
			k.hash(numbers, start)
		}
		for i, hash := range numbers {
			switch {
			case k.nulls.IsNull(start + i):
			case b.mode == modeHashed:
				b.pending = append(b.pending, hash>>buildShift)
			default:
				b.pending = append(b.pending, wordToRank(k.words[start+i]))
			}
		}
		if len(b.pending) >= maxPendingKeys {
			b.compress(false)
		}
	}
	return nil
}

// compress turns the pending keys into a list, and merges lists of similar size, or all.
func (b *IndexBuilder) compress(all bool) {
	list := &gapWriter{}
	b.pending = sortDistinct(b.pending)
	for _, number := range b.pending {
		list.add(number, number)
	}
	b.pending = b.pending[:0]
	for last := len(b.lists) - 1; last >= 0 && (all || len(b.lists[last].data) <= 2*len(list.data)); last-- {
		list, b.lists = mergeGaps(b.lists[last].finish(), list.finish(), 0), b.lists[:last]
	}
	b.lists = append(b.lists, list)
	if len(list.finish()) > MaxIndexBytes {
		*b = IndexBuilder{family: b.family, mode: modeFull, lists: []*gapWriter{{}}}
	}
}

var (
	// Gap sequences rarely repeat, but a few gap sizes are frequent, so compression relies on entropy coding.
	compressor = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithAllLitEntropyCompression(true),
			zstd.WithEncoderCRC(false))
	})
	decompressor = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(MaxIndexBytes))
	})
)

// Encode returns the serialized index. tag is an opaque value with which the caller associates it with a data file.
func (b *IndexBuilder) Encode(tag int64) ([]byte, error) {
	encoder, err := compressor()
	if err != nil {
		return nil, err
	}
	b.compress(true)
	list, shift := b.lists[0], uint8(0)
	if b.mode == modeHashed {
		shift = uint8(max(64-extraHashBits-bits.Len64(list.count), buildShift))
		list = mergeGaps(list.finish(), nil, shift-buildShift)
	}
	data := append([]byte(indexMagic), version, byte(b.family), b.mode, shift)
	data = binary.LittleEndian.AppendUint64(data, uint64(tag))
	return appendChecksum(encoder.EncodeAll(list.finish(), data)), nil
}

// Index is the set of keys in one column of one file.
type Index struct {
	family      typeFamily
	mode, shift byte
	tag         int64
	list        []byte
	checkpoints []gapReader
}

// DecodeIndex reads what IndexBuilder.Encode wrote.
func DecodeIndex(data []byte) (*Index, error) {
	index, err := decodeIndex(data)
	if err != nil {
		return nil, fmt.Errorf("cannot read the key index: %w", err)
	}
	return index, nil
}

func decodeIndex(data []byte) (*Index, error) {
	body, err := verifyEnvelope(data, indexMagic)
	if err != nil {
		return nil, err
	}
	if len(body) < indexHeaderBytes || body[1] > modeFull ||
		(body[1] == modeExact && (body[2] != 0 || typeFamily(body[0]).hasBytes())) {
		return nil, errCorrupt
	}
	decoder, err := decompressor()
	if err != nil {
		return nil, err
	}
	index := &Index{
		family: typeFamily(body[0]),
		mode:   body[1],
		shift:  body[2],
		tag:    int64(binary.LittleEndian.Uint64(body[3:])),
	}
	index.list, err = decoder.DecodeAll(body[indexHeaderBytes:], nil)
	if err != nil {
		return nil, err
	}
	var reader gapReader
	for step := 0; reader.next(index.list); step++ {
		if step%checkpointInterval == 0 {
			index.checkpoints = append(index.checkpoints, reader)
		}
	}
	if reader.offset != len(index.list) {
		return nil, errCorrupt
	}
	return index, nil
}

// Tag returns the tag that the index was encoded with.
func (x *Index) Tag() int64 { return x.tag }

// Bytes returns the memory that the index takes.
func (x *Index) Bytes() int64 { return int64(cap(x.list) + 24*cap(x.checkpoints) + 96) }

// MayContainAny is false only if none of the keys is in the file.
func (x *Index) MayContainAny(keys *KeySet) bool {
	if x.mode == modeFull || x.family != keys.family {
		return true
	}
	if len(x.checkpoints) == 0 {
		return false
	}
	sorted := keys.floors
	if x.mode == modeHashed {
		sorted = keys.hashes
	} else if keys.Len() > 4*len(x.checkpoints) && keys.bitmap() != nil {
		// With this many keys, a search of the checkpoints would skip few ranges.
		return keys.bitmap().intersects(x.list, x.checkpoints[0])
	}
	reader, remaining := x.checkpoints[0], x.checkpoints[1:]
	for _, number := range sorted() {
		number >>= x.shift
		if len(remaining) > 0 && remaining[0].first <= number {
			passed := sort.Search(len(remaining), func(i int) bool { return remaining[i].first > number })
			reader, remaining = remaining[passed-1], remaining[passed:]
		}
		for reader.last < number {
			if !reader.next(x.list) {
				return false
			}
		}
		if reader.first <= number {
			return true
		}
	}
	return false
}
