package batch

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
)

// Interner encodes the string and binary columns of all its streams with one dictionary per column, so that Gather
// copies only codes. It stops encoding a column once that dictionary reaches its limit. It is safe for concurrent
// use.
type Interner struct {
	columns []internedColumn
	limit   SetLimit
}

type internedColumn struct {
	mu     sync.Mutex
	set    StringSet
	isFull atomic.Bool
}

// Above these limits, lookups miss the CPU cache, and a Parquet row group would not use the dictionary.
const (
	maxInternedValues = 1 << 16
	maxInternedBytes  = 8 << 20
)

// NewInterner returns an interner for batches of the schema that holds about the given bytes at most.
func NewInterner(schema *arrow.Schema, bytes int64) *Interner {
	stringColumnCount := 1
	for _, field := range schema.Fields() {
		if arrow.IsBaseBinary(field.Type.ID()) {
			stringColumnCount++
		}
	}
	const bytesPerValue = 64 // of fingerprint and slots
	maxBytesPerColumn := int(min(bytes/int64(stringColumnCount)/2, maxInternedBytes))
	return &Interner{
		make([]internedColumn, schema.NumFields()),
		SetLimit{min(maxBytesPerColumn/bytesPerValue, maxInternedValues), maxBytesPerColumn},
	}
}

// codeMapping maps the codes of one dictionary to those of the shared one.
type codeMapping struct {
	from   arrow.ArrayData
	codes  []int32
	shared arrow.Array // nil if the column is full
}

// Intern returns the stream with its columns recoded.
func (n *Interner) Intern(stream Stream) Stream {
	return func(yield func(arrow.RecordBatch, error) bool) {
		lastMappings := make([]codeMapping, len(n.columns))
		for b, err := range stream {
			if err == nil {
				b = n.encodeColumns(b, lastMappings)
			}
			if !yield(b, err) {
				return
			}
		}
	}
}

// SharedBytes returns the part of an interned batch's Size that the interner holds for all batches.
func (n *Interner) SharedBytes(b arrow.RecordBatch) (size int64) {
	for c, column := range b.Columns() {
		if dictionary, ok := column.(*array.Dictionary); ok && !n.columns[c].isFull.Load() {
			size += getRangeSize(dictionary.Dictionary(), 0, dictionary.Dictionary().Len())
		}
	}
	return size
}

func (n *Interner) encodeColumns(b arrow.RecordBatch, lastMappings []codeMapping) arrow.RecordBatch {
	columns := slices.Clone(b.Columns())
	for c, column := range columns {
		switch column := column.(type) {
		case *array.String, *array.Binary:
			if mapping := n.columns[c].add(column, n.limit, (*StringSet).EncodeIfLowCardinality); mapping.shared != nil {
				columns[c] = newDictionary(mapping.codes, getValidity(column), mapping.shared)
			}
		case *array.Dictionary:
			if values := column.Dictionary(); lastMappings[c].from != values.Data() {
				lastMappings[c] = n.columns[c].add(values, n.limit, (*StringSet).Encode)
			}
			if lastMappings[c].shared != nil {
				columns[c] = lastMappings[c].apply(column)
			}
		}
	}
	return New(b.Schema(), columns, int(b.NumRows()))
}

func (r codeMapping) apply(column *array.Dictionary) arrow.Array {
	codes := make([]int32, column.Len())
	for row, code := range Codes(column) {
		if uint(code) < uint(len(r.codes)) { // the code of a null row is undefined
			codes[row] = r.codes[code]
		}
	}
	return newDictionary(codes, getValidity(column), r.shared)
}

func (c *internedColumn) add(
	values arrow.Array, limit SetLimit, code func(*StringSet, Strings, []int32, SetLimit) bool,
) codeMapping {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.isFull.Load() {
		codes := make([]int32, values.Len())
		if code(&c.set, ViewStrings(values), codes, limit) {
			return codeMapping{values.Data(), codes, c.set.Values().Array(values.DataType())}
		}
		c.set = StringSet{}
		c.isFull.Store(true)
	}
	return codeMapping{from: values.Data()}
}
