package sortorder

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/decimal128"

	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/fault"
)

// The byte before each field's value.
const (
	nullFirstMarker = 0
	valueMarker     = 1
	nullLastMarker  = 2
)

const signBit = 1 << 63

// EncodeKeys returns the keys of one or more evaluated columns of equal length.
func EncodeKeys(columns []KeyColumn) (*array.Binary, error) {
	if len(columns) == 0 {
		return nil, fault.New(fault.Internal, "keys need at least one column")
	}
	return encodeKeys(columns, columns[0].Values.Len())
}

// encodeKeys computes the length of every key, and then writes the keys one column at a time.
func encodeKeys(columns []KeyColumn, rows int) (*array.Binary, error) {
	encoders := make([]*keyEncoder, len(columns))
	// next[row] is first the key's length, then its write offset, and finally its end offset.
	offsets := make([]int32, rows+1)
	next := offsets[1:]
	total := 0
	for i, key := range columns {
		var err error
		encoders[i], err = newKeyEncoder(key)
		if err != nil {
			return nil, err
		}
		total += encoders[i].addLengths(next)
	}
	if total > math.MaxInt32 {
		return nil, fault.New(fault.TooLarge, "the sort keys of one batch of %d rows exceed the limit of 2 GiB", rows)
	}
	start := int32(0)
	for row, length := range next {
		next[row] = start
		start += length
	}
	data := make([]byte, total)
	for _, encoder := range encoders {
		encoder.write(data, next)
	}
	keys := column.FromBuffers(arrow.BinaryTypes.Binary, rows, column.Nulls{}, arrow.GetBytes(offsets), data)
	return keys.(*array.Binary), nil
}

// keyEncoder writes one column's part of each key. It has words, decimals or bytes.
type keyEncoder struct {
	nulls      column.Nulls
	nullMarker byte
	invert     uint64
	width      int // 0 if values vary in length
	words      []int64
	decimals   []decimal128.Num
	bytes      *column.Bytes
	escaped    bool
}

func newKeyEncoder(key KeyColumn) (*keyEncoder, error) {
	e := &keyEncoder{nulls: column.ViewNulls(key.Values), nullMarker: nullLastMarker}
	if key.NullsFirst {
		e.nullMarker = nullFirstMarker
	}
	if key.Descending {
		e.invert = math.MaxUint64
	}
	if words, ok := column.OrderedWords(key.Values); ok {
		e.words, e.width = words, 8
		return e, nil
	}
	if values, ok := column.ViewBytes(key.Values); ok {
		e.bytes = values
		if fixed, ok := key.Values.DataType().(*arrow.FixedSizeBinaryType); ok {
			e.width = fixed.ByteWidth
		}
		// One scan of the data buffer usually shows that no value needs escaping. The scan is skipped if the
		// buffer is much larger than these rows.
		e.escaped = e.width == 0 && (len(values.Data) > 512*key.Values.Len() || bytes.IndexByte(values.Data, 0) >= 0)
		return e, nil
	}
	if _, ok := key.Values.(*array.Decimal128); ok {
		e.decimals, e.width = column.Values[decimal128.Num](key.Values), 16
		return e, nil
	}
	return nil, fault.New(fault.Unsupported, "cannot sort by Arrow type %s", key.Values.DataType())
}

// addLengths adds the column's encoded length to each entry of lengths, and returns the total added.
func (e *keyEncoder) addLengths(lengths []int32) (total int) {
	if e.width > 0 && !e.nulls.MayHaveNulls() {
		for row := range lengths {
			lengths[row] += int32(1 + e.width)
		}
		return len(lengths) * (1 + e.width)
	}
	if e.width == 0 && !e.escaped && !e.nulls.MayHaveNulls() {
		return e.bytes.AddLengths(lengths, 3)
	}
	for row := range lengths {
		length := 1
		switch {
		case e.nulls.IsNull(row):
		case e.width > 0:
			length += e.width
		default:
			value := e.bytes.Value(row)
			length += len(value) + 2
			if e.escaped {
				length += bytes.Count(value, []byte{0})
			}
		}
		lengths[row] += int32(length)
		total += length
	}
	return total
}

func (e *keyEncoder) write(data []byte, next []int32) {
	if e.nulls.MayHaveNulls() {
		for row, offset := range next {
			if e.nulls.IsNull(row) {
				data[offset] = e.nullMarker
				next[row]++
			}
		}
	}
	switch {
	case e.width == 0 && !e.escaped && e.invert == 0:
		e.writeUnescaped(data, next)
	case e.bytes != nil:
		e.writeBytes(data, next)
	case e.decimals != nil:
		for row, value := range e.decimals {
			if !e.nulls.IsNull(row) {
				key := data[next[row]:][:17]
				key[0] = valueMarker
				binary.BigEndian.PutUint64(key[1:], uint64(value.HighBits())^signBit^e.invert)
				binary.BigEndian.PutUint64(key[9:], value.LowBits()^e.invert)
				next[row] += 17
			}
		}
	default:
		flip := signBit ^ e.invert
		for row, word := range e.words {
			if !e.nulls.IsNull(row) {
				key := data[next[row]:][:9]
				key[0] = valueMarker
				binary.BigEndian.PutUint64(key[1:], uint64(word)^flip)
				next[row] += 9
			}
		}
	}
}

// writeUnescaped is writeBytes for the usual column: ascending strings with nothing to escape.
func (e *keyEncoder) writeUnescaped(data []byte, next []int32) {
	nulls, values := e.nulls, *e.bytes
	for row, offset := range next {
		if nulls.IsNull(row) {
			continue
		}
		value := values.Value(row)
		size := len(value)
		key := data[offset : int(offset)+size+3]
		key[0], key[size+1], key[size+2] = valueMarker, 0, 1
		// Two overlapping fixed-size copies are faster than a call to copy.
		key = key[1:]
		switch {
		case size > 32 || size < 8:
			copy(key, value)
		case size >= 16:
			*(*[16]byte)(key), *(*[16]byte)(key[size-16:]) = [16]byte(value), [16]byte(value[size-16:])
		default:
			*(*[8]byte)(key), *(*[8]byte)(key[size-8:]) = [8]byte(value), [8]byte(value[size-8:])
		}
		next[row] = offset + int32(size) + 3
	}
}

func (e *keyEncoder) writeBytes(data []byte, next []int32) {
	for row, offset := range next {
		if e.nulls.IsNull(row) {
			continue
		}
		data[offset] = valueMarker
		key, value := data[offset+1:offset+1], e.bytes.Value(row)
		for e.escaped {
			zero := bytes.IndexByte(value, 0)
			if zero < 0 {
				break
			}
			key = append(append(key, value[:zero+1]...), 0xFF)
			value = value[zero+1:]
		}
		key = append(key, value...)
		if e.width == 0 {
			key = append(key, 0, 1)
		}
		if e.invert != 0 {
			for i := range key {
				key[i] = ^key[i]
			}
		}
		next[row] = offset + 1 + int32(len(key))
	}
}
