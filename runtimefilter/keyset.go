package runtimefilter

import (
	"maps"
	"math/big"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/bloom/xxhash"
)

// KeySetBuilder accumulates distinct keys.
type KeySetBuilder struct {
	keyType     iceberg.Type
	words       []uint64 // see wordToRank; the first sortedCount are sorted and distinct
	sortedCount int
	byteKeys    map[string]struct{} // string and binary keys, or the text of non-integer numbers
	textBytes   int64
}

// NewKeySetBuilder starts a set of keys of one type.
func NewKeySetBuilder(keyType iceberg.Type) *KeySetBuilder {
	return &KeySetBuilder{keyType: keyType, byteKeys: map[string]struct{}{}}
}

// wordToRank flips the sign bit, so that unsigned comparison of ranks equals signed comparison of words.
func wordToRank(word int64) uint64 { return uint64(word) ^ 1<<63 }

func rankToWord(rank uint64) int64 { return int64(rank ^ 1<<63) }

// Add adds a column's keys. After an error the set is incomplete, and must not be used.
func (b *KeySetBuilder) Add(values arrow.Array) error {
	k, err := canonicalizeAs(getTypeFamily(b.keyType), values)
	if err != nil {
		return err
	}
	for row := range k.rows {
		switch {
		case k.nulls.IsNull(row):
		case k.bytes != nil:
			b.addByteKey(k.bytes(row))
		case k.isNonInteger(row):
			b.addByteKey([]byte(k.nonIntegers[row]))
		default:
			b.words = append(b.words, wordToRank(k.words[row]))
		}
	}
	if len(b.words) > 2*b.sortedCount+1<<17 {
		b.deduplicate()
	}
	return nil
}

func (b *KeySetBuilder) addByteKey(key []byte) {
	if _, ok := b.byteKeys[string(key)]; !ok {
		b.byteKeys[string(key)] = struct{}{}
		b.textBytes += int64(len(key))
	}
}

func (b *KeySetBuilder) deduplicate() {
	b.words = sortDistinct(b.words)
	b.sortedCount = len(b.words)
}

// MinDistinctCount returns a lower bound on the number of distinct keys, without sorting them.
func (b *KeySetBuilder) MinDistinctCount() int { return b.sortedCount + len(b.byteKeys) }

// Bytes estimates the memory that the keys take.
func (b *KeySetBuilder) Bytes() int64 {
	const mapEntryBytes = 48
	return 8*int64(cap(b.words)) + mapEntryBytes*int64(len(b.byteKeys)) + b.textBytes
}

// Build returns the set. The builder must not be used again.
func (b *KeySetBuilder) Build() *KeySet {
	b.deduplicate()
	set := &KeySet{
		keyType:  b.keyType,
		family:   getTypeFamily(b.keyType),
		words:    b.words,
		byteKeys: slices.Sorted(maps.Keys(b.byteKeys)),
	}
	set.hashes, set.floors = sync.OnceValue(set.sortedHashes), sync.OnceValue(set.sortedFloors)
	set.bitmap = sync.OnceValue(func() *bitmap { return newBitmap(set.floors()) })
	return set
}

// KeySet is an exact, immutable set of keys.
type KeySet struct {
	keyType  iceberg.Type
	family   typeFamily
	words    []uint64
	byteKeys []string
	// The forms in which indexes are probed.
	hashes, floors func() []uint64
	bitmap         func() *bitmap
}

// Len returns the number of distinct keys.
func (s *KeySet) Len() int { return len(s.words) + len(s.byteKeys) }

// Literals returns the keys as values of a type that compares with the set's.
// It leaves out keys that the type cannot hold, since they equal none of its values.
func (s *KeySet) Literals(typ iceberg.Type) ([]iceberg.Literal, error) {
	if err := CheckComparable(s.keyType, typ); err != nil {
		return nil, err
	}
	literals := make([]iceberg.Literal, 0, s.Len())
	for _, rank := range s.words {
		literals = append(literals, wordToLiteral(typ, rankToWord(rank)))
	}
	for _, key := range s.byteKeys {
		if s.family.hasBytes() {
			literals = append(literals, bytesToLiteral(typ, key))
		} else if number, ok := new(big.Rat).SetString(key); ok {
			literals = append(literals, numberToLiteral(typ, number))
		}
	}
	return slices.DeleteFunc(literals, func(literal iceberg.Literal) bool { return literal == nil }), nil
}

// Filter returns a bloom filter of the keys.
func (s *KeySet) Filter() *Filter {
	filter := New(s.keyType, int64(s.Len()))
	if filter.Err() != nil {
		return filter
	}
	words := &canonicalKeys{rows: len(s.words), words: make([]int64, len(s.words))}
	for i, rank := range s.words {
		words.words[i] = rankToWord(rank)
	}
	filter.add(words)
	others := &canonicalKeys{rows: len(s.byteKeys)}
	if s.family.hasBytes() {
		others.bytes = func(row int) []byte { return []byte(s.byteKeys[row]) }
	} else {
		others.nonIntegers, others.words = s.byteKeys, make([]int64, len(s.byteKeys))
		for i, text := range s.byteKeys {
			others.words[i], _ = parseFloor(text)
		}
	}
	filter.add(others)
	return filter
}

func (s *KeySet) sortedHashes() []uint64 {
	hashes := make([]uint64, 0, s.Len())
	for _, rank := range s.words {
		hashes = append(hashes, xxhash.Sum64Uint64(uint64(rankToWord(rank))))
	}
	for _, key := range s.byteKeys {
		hashes = append(hashes, xxhash.Sum64([]byte(key)))
	}
	return sortDistinct(hashes)
}

func (s *KeySet) sortedFloors() []uint64 {
	if len(s.byteKeys) == 0 {
		return s.words
	}
	ranks := slices.Clone(s.words)
	for _, text := range s.byteKeys {
		floor, _ := parseFloor(text)
		ranks = append(ranks, wordToRank(floor))
	}
	return sortDistinct(ranks)
}
