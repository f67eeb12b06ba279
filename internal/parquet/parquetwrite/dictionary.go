package parquetwrite

import (
	"encoding/binary"
	"math/bits"
	"math/rand/v2"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/parquet-go/parquet-go/encoding/rle"

	"github.com/restcatalog/restcatalog/internal/batch"
)

// Dictionary encoding is used if there are at least this many values for each entry.
// The ratio for numbers is higher, since a code is not much smaller than a number.
const (
	minValuesPerNumberEntry = 4
	minValuesPerStringEntry = 2
)

// dictionaryValues are values in dictionary encoding.
type dictionaryValues struct {
	codes   []int32
	entries values
	// plain holds the decoded values of a numeric column, from which statistics are faster to compute.
	plain values
	// prefixes holds byteArrays.prefix of each entry if plain is nil.
	prefixes []uint64
	scratch  *[]byte
}

func (c *dictionaryValues) width() int         { return max(1, bits.Len(uint(c.entries.count()-1))) }
func (c *dictionaryValues) count() int         { return len(c.codes) }
func (c *dictionaryValues) size() int          { return len(c.codes) * c.width() / 8 }
func (c *dictionaryValues) value(i int) []byte { return c.entries.value(int(c.codes[i])) }

func (c *dictionaryValues) appendEncoded(dst []byte, from, to int) (_ []byte, err error) {
	dst = append(dst, byte(c.width()))
	if runs, ok := appendRuns(dst, c.codes[from:to], c.width()); ok {
		return runs, nil
	}
	*c.scratch, err = (&rle.Encoding{BitWidth: c.width()}).EncodeInt32(*c.scratch, c.codes[from:to])
	return append(dst, *c.scratch...), err
}

// appendRuns encodes codes as RLE runs only, and returns false unless that halves their size.
// parquet-go finds only runs that cover aligned groups of eight, and a leading
// sort key often repeats fewer times.
func appendRuns(dst []byte, codes []int32, width int) ([]byte, bool) {
	const slackBytes = 64
	start, codeBytes := len(dst), (width+7)/8
	for from, to := 0, 0; from < len(codes); from = to {
		for to < len(codes) && codes[to] == codes[from] {
			to++
		}
		dst = binary.AppendUvarint(dst, uint64(to-from)<<1)
		dst = binary.LittleEndian.AppendUint32(dst, uint32(codes[from]))
		dst = dst[:len(dst)-4+codeBytes]
		if len(dst)-start > slackBytes+to*width/16 {
			return nil, false
		}
	}
	return dst, true
}

func (c *dictionaryValues) computeStatistics(from, to int) statistics {
	if c.plain != nil {
		return c.plain.computeStatistics(from, to)
	}
	if from == to {
		return statistics{}
	}
	entries, previous := c.entries.(byteArrays), c.codes[from]
	bounds := newByteArrayBounds(&entries, int(previous), c.prefixes[previous])
	// Codes are numbered by first use, so this skips most repeats of small dictionaries.
	var seen [256]int32
	for _, code := range c.codes[from:to] {
		if seen[uint8(code)] == code+1 {
			continue
		}
		seen[uint8(code)] = code + 1
		if prefix := c.prefixes[code]; prefix <= bounds.minPrefix || prefix >= bounds.maxPrefix {
			bounds.extend(int(code), prefix)
		}
	}
	return bounds.statistics()
}

// hashMultiplier is random so that no input can be built to collide.
var hashMultiplier = rand.Uint64() | 1

func dictionaryEncodeNumbers[T int32 | int64](g *chunkEncoder, c *leaf, plain numbers[T]) values {
	limit := min(plain.count()/minValuesPerNumberEntry, g.dictionaryBytes/8)
	if !c.dictionary || limit == 0 {
		return plain
	}
	slotBits := bits.Len(uint(limit)) + 1
	slots := batch.Alloc[int32](&g.arena, 1<<slotBits) // code+1, or 0 if unused
	clear(slots)
	codes, entries := batch.Alloc[int32](&g.arena, plain.count()), batch.Alloc[T](&g.arena, limit)[:0]
	multiplier, shift, mask := hashMultiplier, uint(64-slotBits)&63, uint64(len(slots)-1)
	for i, value := range plain.data {
		hash := uint64(value) * multiplier
		slot := (hash ^ hash>>32) * 0x9E3779B97F4A7C15 >> shift
		for slots[slot] != 0 && entries[slots[slot]-1] != value {
			slot = (slot + 1) & mask
		}
		if slots[slot] == 0 {
			if len(entries) == limit || (i < batch.ProbeValueCount && len(entries) == batch.MaxProbeDistinctCount) {
				return plain
			}
			entries = append(entries, value)
			slots[slot] = int32(len(entries))
		}
		codes[i] = slots[slot] - 1
	}
	return &dictionaryValues{
		codes: codes, entries: numbers[T]{entries, plain.float}, plain: plain, scratch: &g.encoded,
	}
}

func (g *chunkEncoder) dictionaryEncodeStrings(plain byteArrays) values {
	limit := plain.count() / minValuesPerStringEntry
	if !plain.leaf.dictionary || limit == 0 {
		return plain
	}
	g.strings.Reset()
	codes := batch.Alloc[int32](&g.arena, plain.count())
	if !g.strings.EncodeIfLowCardinality(plain.Strings, codes, batch.SetLimit{Values: limit, Bytes: g.dictionaryBytes}) {
		return plain
	}
	return g.newStringDictionary(codes, byteArrays{g.strings.Values(), plain.leaf})
}

// compactDictionary renumbers the entries that column uses, or returns nil if they exceed the dictionary limits.
func (g *chunkEncoder) compactDictionary(c *leaf, column *array.Dictionary) values {
	limit, source := column.Len()/minValuesPerStringEntry, batch.ViewStrings(column.Dictionary())
	if !c.dictionary || limit == 0 {
		return nil
	}
	remapped := batch.Alloc[int32](&g.arena, source.Len()) // code+1, or 0 if unused
	clear(remapped)
	codes := batch.Alloc[int32](&g.arena, column.Len())
	usedEntries := batch.Alloc[batch.RowRef](&g.arena, limit)[:0]
	for i, code := range batch.Codes(column) {
		if remapped[code] == 0 {
			if len(usedEntries) == limit {
				return nil
			}
			usedEntries = append(usedEntries, batch.RowRef{Row: code})
			remapped[code] = int32(len(usedEntries))
		}
		codes[i] = remapped[code] - 1
	}
	entries := byteArrays{batch.GatherStrings(&g.arena, []batch.Strings{source}, usedEntries), c}
	if entries.size() > g.dictionaryBytes {
		return nil
	}
	return g.newStringDictionary(codes, entries)
}

func (g *chunkEncoder) newStringDictionary(codes []int32, entries byteArrays) values {
	prefixes, sign := batch.Alloc[uint64](&g.arena, entries.count()), entries.signBit()
	for i := range prefixes {
		prefixes[i] = entries.prefix(i, sign)
	}
	return &dictionaryValues{codes: codes, entries: entries, prefixes: prefixes, scratch: &g.encoded}
}
