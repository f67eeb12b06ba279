package decode

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	columns "github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/scalar"
)

// newDuplicateKeyError reports a duplicate key of type typ. key is in Arrow's memory layout.
func newDuplicateKeyError(typ iceberg.Type, key []byte) error {
	serialized := append([]byte{}, key...) // not nil, which would mean null
	if _, isDecimal := typ.(iceberg.DecimalType); isDecimal {
		slices.Reverse(serialized) // Iceberg serializes only decimals as big-endian
	}
	literal, err := scalar.FromBytes(typ, serialized)
	if err != nil {
		return errors.New("duplicate map key")
	}
	return fmt.Errorf("duplicate map key %s", scalar.Quote(scalar.Format(typ, literal)))
}

// duplicateKeyChecker detects duplicate map keys, on which engines either fail or drop a value. It reuses its buffer
// between calls.
type duplicateKeyChecker struct{ keys [][]byte }

// findDuplicate returns a key that occurs twice in the row range [from, to), and whether there is one.
func (k *duplicateKeyChecker) findDuplicate(keyAt func(row int) []byte, from, to int) ([]byte, bool) {
	const maxPairwiseKeys = 12 // up to this count, pairwise comparison is faster than sorting
	pairwise := to-from <= maxPairwiseKeys
	k.keys = k.keys[:0]
	for row := from; row < to; row++ {
		key := keyAt(row)
		if pairwise && slices.ContainsFunc(k.keys, func(earlier []byte) bool { return bytes.Equal(earlier, key) }) {
			return key, true
		}
		k.keys = append(k.keys, key)
	}
	if pairwise {
		return nil, false
	}
	slices.SortFunc(k.keys, bytes.Compare)
	for i := 1; i < len(k.keys); i++ {
		if bytes.Equal(k.keys[i-1], k.keys[i]) {
			return k.keys[i], true
		}
	}
	return nil, false
}

// hasDistinctKeys reports whether every map in the array has distinct keys. It returns false for key types that it
// cannot check.
func hasDistinctKeys(maps *array.Map) bool {
	var key func(row int) []byte
	keys := maps.Keys()
	if texts, ok := columns.ViewBytes(keys); ok {
		key = texts.Value
	} else if _, isBoolean := keys.(*array.Boolean); isBoolean || len(keys.Data().Children()) > 0 {
		return false
	} else {
		values := batch.FixedBytes(keys)
		width := len(values) / max(keys.Len(), 1)
		key = func(row int) []byte { return values[row*width:][:width] }
	}
	var checker duplicateKeyChecker
	offsets := batch.ListOffsets(maps)
	for row := range maps.Len() {
		if _, found := checker.findDuplicate(key, int(offsets[row]), int(offsets[row+1])); found {
			return false
		}
	}
	return true
}
