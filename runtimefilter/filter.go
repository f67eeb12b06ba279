package runtimefilter

import (
	"bytes"
	"errors"
	"math"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/bloom"
	"github.com/parquet-go/parquet-go/bloom/xxhash"
)

// MaxBytes is the maximum size of a bloom filter. Above about 12 million keys, the false positive rate exceeds 1%.
const MaxBytes = 16 << 20

const (
	bitsPerKey = 11   // a split-block filter needs 10.5 for 1% false positives
	chunkRows  = 1024 // hashed at a time, on the stack
	// maxBoundBytes is the length to which string and binary bounds are truncated.
	maxBoundBytes = 64
)

// Filter is a bloom filter and a min-max range over a set of keys. A nil or zero Filter passes every row.
type Filter struct {
	keyType iceberg.Type
	family  typeFamily
	blocks  bloom.SplitBlockFilter
	// The range uses words or byte prefixes, depending on family. It is valid only if hasKeys is true.
	hasKeys              bool
	lowWord, highWord    int64
	lowBytes, highPrefix []byte
	failure              error
}

// New returns an empty filter with a 1% false positive rate at expectedKeys distinct keys. For partial filters that
// will be merged with Union, expectedKeys should be the total of all.
func New(keyType iceberg.Type, expectedKeys int64) *Filter {
	if err := CheckKey(keyType); err != nil {
		return PassAll(err.Error())
	}
	blocks := bloom.NumSplitBlocksOf(min(max(expectedKeys, 1), MaxBytes*8/bitsPerKey), bitsPerKey)
	return &Filter{keyType: keyType, family: getTypeFamily(keyType), blocks: make(bloom.SplitBlockFilter, blocks)}
}

// PassAll returns a filter that passes every row, for the given reason.
func PassAll(reason string) *Filter { return &Filter{failure: errors.New(reason)} }

var errMissing = errors.New("the filter is missing")

// Err returns the reason why the filter passes every row, or nil.
func (f *Filter) Err() error {
	if f == nil || (f.failure == nil && f.blocks == nil) {
		return errMissing
	}
	return f.failure
}

// KeyType returns the type that the filter was made for, or nil if it passes every row.
func (f *Filter) KeyType() iceberg.Type {
	if f.Err() != nil {
		return nil
	}
	return f.keyType
}

// IsEmpty reports whether the filter is valid and has no keys, so that no row passes.
func (f *Filter) IsEmpty() bool { return f.Err() == nil && !f.hasKeys }

// failOpen makes the filter pass every row, which prevents false negatives after keys could not be added.
func (f *Filter) failOpen(cause error) error {
	if f != nil {
		*f = Filter{failure: cause}
	}
	return cause
}

// Add adds a column's keys. After an error the filter passes every row.
func (f *Filter) Add(values arrow.Array) error {
	if err := f.Err(); err != nil {
		return err
	}
	k, err := canonicalizeAs(f.family, values)
	if err != nil {
		return f.failOpen(err)
	}
	f.add(k)
	return nil
}

// AddValue is Add for one key; nil is null.
func (f *Filter) AddValue(value iceberg.Literal) error {
	if err := f.Err(); err != nil || value == nil {
		return err
	}
	values, err := literalToArray(f.family, value)
	if err != nil {
		return f.failOpen(err)
	}
	return f.Add(values)
}

func (f *Filter) add(k *canonicalKeys) {
	var buffer [chunkRows]uint64
	for start := 0; start < k.rows; start += chunkRows {
		hashes := buffer[:min(chunkRows, k.rows-start)]
		k.hash(hashes, start)
		if k.bytes == nil && k.nonIntegers == nil && !k.nulls.MayHaveNulls() {
			words := k.words[start : start+len(hashes)]
			f.extendWordRange(slices.Min(words), slices.Max(words))
		} else {
			hashes = f.extendRangeByRows(k, hashes, start)
		}
		if len(hashes) > 0 {
			f.blocks.InsertBulk(hashes)
		}
	}
}

// extendRangeByRows widens the range row by row, and returns the hashes of the rows that are not null.
func (f *Filter) extendRangeByRows(k *canonicalKeys, hashes []uint64, start int) []uint64 {
	kept := hashes[:0]
	for i, hash := range hashes {
		switch row := start + i; {
		case k.nulls.IsNull(row):
			continue
		case k.bytes != nil:
			prefix := truncateBound(k.bytes(row))
			f.extendBytesRange(prefix, prefix)
		case k.isNonInteger(row) && k.words[row] < math.MaxInt64:
			f.extendWordRange(k.words[row], k.words[row]+1)
		default:
			f.extendWordRange(k.words[row], k.words[row])
		}
		kept = append(kept, hash)
	}
	return kept
}

func truncateBound(value []byte) []byte { return value[:min(len(value), maxBoundBytes)] }

func (f *Filter) extendWordRange(low, high int64) {
	if f.hasKeys {
		low, high = min(low, f.lowWord), max(high, f.highWord)
	}
	f.hasKeys, f.lowWord, f.highWord = true, low, high
}

func (f *Filter) extendBytesRange(low, high []byte) {
	if !f.hasKeys || bytes.Compare(low, f.lowBytes) < 0 {
		f.lowBytes = append(f.lowBytes[:0], low...)
	}
	if !f.hasKeys || bytes.Compare(high, f.highPrefix) > 0 {
		f.highPrefix = append(f.highPrefix[:0], high...)
	}
	f.hasKeys = true
}

// Probe reports for each row whether it may match. If the filter is invalid, or its keys are not comparable with
// values, every row passes and the error gives the reason.
func (f *Filter) Probe(values arrow.Array) ([]bool, error) {
	var k *canonicalKeys
	err := f.Err()
	if err == nil {
		k, err = canonicalizeAs(f.family, values)
	}
	if err != nil {
		if values == nil {
			return nil, err
		}
		return slices.Repeat([]bool{true}, values.Len()), err
	}
	passes := make([]bool, k.rows)
	var buffer [chunkRows]uint64
	for start := 0; start < k.rows && f.hasKeys; start += chunkRows {
		hashes := buffer[:min(chunkRows, k.rows-start)]
		k.hash(hashes, start)
		for i, hash := range hashes {
			passes[start+i] = f.blocks.Check(hash)
		}
	}
	for row, passed := range passes {
		if passed {
			passes[row] = !k.nulls.IsNull(row) && f.inRange(k, row)
		}
	}
	return passes, nil
}

func (f *Filter) inRange(k *canonicalKeys, row int) bool {
	if k.bytes == nil {
		return f.lowWord <= k.words[row] && k.words[row] <= f.highWord
	}
	prefix := truncateBound(k.bytes(row))
	return bytes.Compare(f.lowBytes, prefix) <= 0 && bytes.Compare(prefix, f.highPrefix) <= 0
}

// MayContain is Probe for one key; nil is null.
func (f *Filter) MayContain(value iceberg.Literal) (bool, error) {
	if err := f.Err(); err != nil || value == nil {
		return err != nil, err
	}
	if long, ok := value.(iceberg.Int64Literal); ok && f.family == exactNumbers {
		return f.lowWord <= int64(long) && int64(long) <= f.highWord &&
			f.blocks.Check(xxhash.Sum64Uint64(uint64(long))), nil
	}
	values, err := literalToArray(f.family, value)
	if err != nil {
		return true, err
	}
	passes, err := f.Probe(values)
	return passes[0], err
}

// Union adds another filter's keys, growing to its size if that is larger.
// After an error the filter passes every row.
func (f *Filter) Union(other *Filter) error {
	if err := f.Err(); err != nil {
		return err
	}
	if err := other.Err(); err != nil {
		return f.failOpen(err)
	}
	if err := CheckComparable(f.keyType, other.keyType); err != nil {
		return f.failOpen(err)
	}
	if len(other.blocks) > len(f.blocks) {
		grown := make(bloom.SplitBlockFilter, len(other.blocks))
		unionBlocks(grown, f.blocks)
		f.blocks = grown
	}
	unionBlocks(f.blocks, other.blocks)
	switch {
	case !other.hasKeys:
	case f.family.hasBytes():
		f.extendBytesRange(other.lowBytes, other.highPrefix)
	default:
		f.extendWordRange(other.lowWord, other.highWord)
	}
	return nil
}

// unionBlocks sets each block's bits in every block of a filter at least as large that shares some of its hashes.
// Blocks divide the range of hashes evenly, so those are the ones that cover the same fraction.
func unionBlocks(into, from bloom.SplitBlockFilter) {
	for i, block := range from {
		for j := i * len(into) / len(from); j*len(from) < (i+1)*len(into); j++ {
			for w, word := range block {
				into[j][w] |= word
			}
		}
	}
}

// Range returns values of the given type between which, inclusive, every key lies.
// Either is nil where there is no such limit or the type cannot express it.
func (f *Filter) Range(typ iceberg.Type) (lower, upper iceberg.Literal) {
	if f.Err() != nil || !f.hasKeys || getTypeFamily(typ) != f.family {
		return nil, nil
	}
	if f.family.hasBytes() {
		if len(f.highPrefix) < maxBoundBytes {
			upper = bytesToLiteral(typ, string(f.highPrefix))
		}
		return bytesToLiteral(typ, string(f.lowBytes)), upper
	}
	if f.lowWord > math.MinInt64 {
		lower = wordToLiteral(typ, f.lowWord)
	}
	if f.highWord < math.MaxInt64 {
		upper = wordToLiteral(typ, f.highWord)
	}
	return lower, upper
}
