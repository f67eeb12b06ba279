// Package column reads the values of canonical Arrow columns without copying
// them, and wraps computed values as columns. Its callers loop over whole
// columns, so nothing here allocates for a row.
package column

import (
	"slices"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/restcatalog/restcatalog/internal/batch"
)

// Values returns the values of a fixed-width column. Those of null rows are arbitrary.
func Values[T arrow.FixedWidthType](c arrow.Array) []T {
	return arrow.GetData[T](batch.FixedBytes(c))
}

// Int64s returns a column of booleans, integers, dates, times or timestamps as
// 64-bit integers, or false for any other. The result may share the column's memory.
func Int64s(c arrow.Array) ([]int64, bool) {
	switch c := c.(type) {
	case *array.Int64, *array.Time64, *array.Timestamp:
		return Values[int64](c), true
	case *array.Int32, *array.Date32:
		return Convert[int64](Values[int32](c)), true
	case *array.Boolean:
		values := make([]int64, c.Len())
		for row := range values {
			if c.Value(row) {
				values[row] = 1
			}
		}
		return values, true
	}
	return nil, false
}

// Float64s is Int64s for floats and doubles.
func Float64s(c arrow.Array) ([]float64, bool) {
	switch c.(type) {
	case *array.Float64:
		return Values[float64](c), true
	case *array.Float32:
		return Convert[float64](Values[float32](c)), true
	}
	return nil, false
}

// Convert returns a copy of values in another numeric type.
func Convert[To, From arrow.IntType | arrow.UintType | float32 | float64](values []From) []To {
	converted := make([]To, len(values))
	for i, value := range values {
		converted[i] = To(value)
	}
	return converted
}

// Nulls is a view of a column's validity bitmap.
type Nulls struct {
	valid  []byte
	offset int
}

// ViewNulls returns a column's nulls, counting rows that point at a null dictionary entry.
func ViewNulls(c arrow.Array) Nulls {
	if dictionary, ok := c.(*array.Dictionary); ok && dictionary.Dictionary().NullN() > 0 {
		valid := make([]byte, bitutil.BytesForBits(int64(c.Len())))
		for row := range c.Len() {
			bitutil.SetBitTo(
				valid, row, c.IsValid(row) && dictionary.Dictionary().IsValid(dictionary.GetValueIndex(row)),
			)
		}
		return Nulls{valid: valid}
	}
	if c.NullN() == 0 {
		return Nulls{}
	}
	return Nulls{c.NullBitmapBytes(), c.Data().Offset()}
}

// MayHaveNulls reports whether a row may be null.
func (n Nulls) MayHaveNulls() bool { return n.valid != nil }

// IsNull reports whether a row is null.
func (n Nulls) IsNull(row int) bool {
	return n.valid != nil && bitutil.BitIsNotSet(n.valid, n.offset+row)
}

// Bytes reads a string, binary, fixed or dictionary column.
type Bytes struct {
	// Data holds every value, and may hold bytes that no row references.
	Data    []byte
	offsets []int32
	codes   []int32
	width   int
}

// ViewBytes returns false for a column of any other type.
func ViewBytes(c arrow.Array) (*Bytes, bool) {
	switch c := c.(type) {
	case *array.Dictionary:
		values, ok := ViewBytes(c.Dictionary())
		if ok {
			values.codes = batch.Codes(c)
		}
		return values, ok
	case *array.String, *array.Binary:
		values := batch.ViewStrings(c)
		return &Bytes{Data: slices.Clip(values.Data), offsets: values.Offsets}, true
	case *array.FixedSizeBinary:
		return &Bytes{Data: batch.FixedBytes(c), width: c.DataType().(*arrow.FixedSizeBinaryType).ByteWidth}, true
	}
	return nil, false
}

// Value returns the value of a row that is not null.
func (b *Bytes) Value(row int) []byte {
	if b.codes != nil {
		row = int(b.codes[row])
	}
	if b.offsets == nil {
		return b.Data[row*b.width : (row+1)*b.width]
	}
	return b.Data[b.offsets[row]:b.offsets[row+1]]
}

// AddLengths adds each value's length and a constant to lengths, and returns the sum of what it added.
// The column must have no nulls, and not be fixed.
func (b *Bytes) AddLengths(lengths []int32, extra int32) (total int) {
	offsets, codes := b.offsets, b.codes
	for row := range lengths {
		entry := row
		if codes != nil {
			entry = int(codes[row])
		}
		length := offsets[entry+1] - offsets[entry] + extra
		lengths[row] += length
		total += int(length)
	}
	return total
}

// FromBuffers returns a column of the given type. data holds its buffers, excluding the validity bitmap.
func FromBuffers(typ arrow.DataType, rows int, nulls Nulls, data ...[]byte) arrow.Array {
	buffers, nullCount := []*memory.Buffer{nil}, 0
	if nulls.MayHaveNulls() {
		valid := make([]byte, bitutil.BytesForBits(int64(rows)))
		bitutil.CopyBitmap(nulls.valid, nulls.offset, rows, valid, 0)
		buffers[0], nullCount = memory.NewBufferBytes(valid), rows-bitutil.CountSetBits(valid, 0, rows)
	}
	for _, bytes := range data {
		buffers = append(buffers, memory.NewBufferBytes(bytes))
	}
	return array.MakeFromData(array.NewData(typ, rows, buffers, nil, nullCount, 0))
}

// FromValues makes a fixed-width column that owns values.
func FromValues[T arrow.FixedWidthType](typ arrow.DataType, values []T, nulls Nulls) arrow.Array {
	return FromBuffers(typ, len(values), nulls, arrow.GetBytes(values))
}

// MapBytes makes a string or binary column from another. For each row that is not null, transform
// appends the new value to dst, or returns false for null. A dictionary that is no longer
// than its column is mapped once for each entry, and stays a dictionary.
func MapBytes(c arrow.Array, transform func(dst, value []byte) ([]byte, bool)) arrow.Array {
	typ := c.DataType()
	if dictionary, ok := c.(*array.Dictionary); ok {
		typ = dictionary.Dictionary().DataType()
		if dictionary.Dictionary().Len() <= c.Len() {
			// Not every reader of a dictionary expects a null among its entries.
			if entries := MapBytes(dictionary.Dictionary(), transform); entries.NullN() == 0 {
				return array.NewDictionaryArray(c.DataType(), dictionary.Indices(), entries)
			}
		}
	}
	values, _ := ViewBytes(c)
	offsets, data := make([]int32, c.Len()+1), make([]byte, 0, 8*c.Len())
	nulls := forEachValid(c, func(row int) (ok bool) {
		data, ok = transform(data, values.Value(row))
		offsets[row+1] = int32(len(data))
		return ok
	})
	for row := range c.Len() {
		offsets[row+1] = max(offsets[row+1], offsets[row])
	}
	return FromBuffers(typ, c.Len(), nulls, arrow.GetBytes(offsets), data)
}

// MapBytesTo makes a fixed-width column from a string, binary, fixed or dictionary column. Where transform returns
// false, the row is null.
func MapBytesTo[T arrow.FixedWidthType](
	typ arrow.DataType, c arrow.Array, transform func(value []byte) (T, bool),
) arrow.Array {
	results := make([]T, c.Len())
	if dictionary, ok := c.(*array.Dictionary); ok && dictionary.Dictionary().Len() <= c.Len() {
		entries := MapBytesTo(typ, dictionary.Dictionary(), transform)
		mapped, nullEntries, codes := Values[T](entries), ViewNulls(entries), batch.Codes(dictionary)
		return FromValues(typ, results, forEachValid(c, func(row int) bool {
			results[row] = mapped[codes[row]]
			return !nullEntries.IsNull(int(codes[row]))
		}))
	}
	values, _ := ViewBytes(c)
	return FromValues(typ, results, forEachValid(c, func(row int) (ok bool) {
		results[row], ok = transform(values.Value(row))
		return ok
	}))
}

// forEachValid calls transform for each non-null row. In the result, a row is null if it was, or if transform
// returned false.
func forEachValid(c arrow.Array, transform func(row int) bool) Nulls {
	nulls, valid := ViewNulls(c), make([]byte, bitutil.BytesForBits(int64(c.Len())))
	count := 0
	for row := range c.Len() {
		if !nulls.IsNull(row) && transform(row) {
			bitutil.SetBit(valid, row)
			count++
		}
	}
	if count == c.Len() {
		return Nulls{}
	}
	return Nulls{valid: valid}
}
