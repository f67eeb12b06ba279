package manifest

import (
	"encoding/binary"
	"fmt"

	"github.com/restcatalog/restcatalog/internal/fault"
)

type malformed = fault.Malformed

// avroDecoder reads Avro's binary encoding. It panics with malformed on bad input, which keeps
// the hot loops free of error checks; decodeManifest and decodeList recover.
type avroDecoder struct {
	data []byte
	pos  int
}

const errTruncated malformed = "the data ends in the middle of a value"

func (d *avroDecoder) remaining() int { return len(d.data) - d.pos }

func (d *avroDecoder) readLong() int64 {
	if d.pos < len(d.data) && d.data[d.pos] < 0x80 {
		b := int64(d.data[d.pos])
		d.pos++
		return b>>1 ^ -(b & 1)
	}
	value, n := binary.Varint(d.data[d.pos:])
	if n <= 0 {
		panic(errTruncated)
	}
	d.pos += n
	return value
}

func (d *avroDecoder) readFixed(n int64) []byte {
	if n < 0 || n > int64(d.remaining()) {
		panic(errTruncated)
	}
	start := d.pos
	d.pos += int(n)
	return d.data[start:d.pos:d.pos]
}

// resolveUnion returns the type of the next value, reading a union's branch.
func (d *avroDecoder) resolveUnion(t *avroType) *avroType {
	if t.kind != avroUnion {
		return t
	}
	branch := d.readLong()
	if branch < 0 || branch >= int64(len(t.branches)) {
		panic(malformed(fmt.Sprintf("union branch %d is out of range", branch)))
	}
	return t.branches[branch]
}

// readInteger reads an int or a long; null gives Unknown.
func (d *avroDecoder) readInteger(t *avroType) int64 {
	switch d.resolveUnion(t).kind {
	case avroInt, avroLong:
		return d.readLong()
	case avroNull:
		return Unknown
	}
	panic(malformed("expected a field of type int or long"))
}

// readBytes reads bytes, a string or a fixed; null gives nil.
func (d *avroDecoder) readBytes(t *avroType) []byte {
	switch t = d.resolveUnion(t); t.kind {
	case avroBytes:
		return d.readFixed(d.readLong())
	case avroFixed:
		return d.readFixed(int64(t.size))
	case avroNull:
		return nil
	}
	panic(malformed("expected a field of type string, bytes or fixed"))
}

func (d *avroDecoder) readBoolean(t *avroType) (value, present bool) {
	switch d.resolveUnion(t).kind {
	case avroBoolean:
		return d.readFixed(1)[0] != 0, true
	case avroNull:
		return false, false
	}
	panic(malformed("expected a field of type boolean"))
}

// readRecordType returns the type of the record that follows; null has no fields.
func (d *avroDecoder) readRecordType(t *avroType) *avroType {
	t = d.resolveUnion(t)
	if t.kind != avroRecord && t.kind != avroNull {
		panic(malformed("expected a field of type record"))
	}
	return t
}

// readItemType returns the item type of the array that follows, or nil for null.
func (d *avroDecoder) readItemType(t *avroType) *avroType {
	t = d.resolveUnion(t)
	if t.kind != avroArray && t.kind != avroNull {
		panic(malformed("expected a field of type array"))
	}
	return t.items
}

// readBlockCount returns the number of items in an array's or map's next block, or 0 at its end.
func (d *avroDecoder) readBlockCount() int {
	count := d.readLong()
	if count < 0 {
		count = -count
		d.readLong() // the block's size in bytes
	}
	if count < 0 || count > int64(d.remaining()) {
		panic(errTruncated)
	}
	return int(count)
}

func (d *avroDecoder) skip(t *avroType) {
	switch t.kind {
	case avroNull:
	case avroBoolean:
		d.readFixed(1)
	case avroInt, avroLong:
		d.readLong()
	case avroFloat:
		d.readFixed(4)
	case avroDouble:
		d.readFixed(8)
	case avroBytes, avroFixed:
		d.readBytes(t)
	case avroUnion:
		d.skip(d.resolveUnion(t))
	case avroRecord:
		for _, f := range t.fields {
			d.skip(f.avroType)
		}
	case avroArray, avroMap:
		for n := d.readBlockCount(); n > 0; n = d.readBlockCount() {
			if t.kind == avroArray && t.items.isZeroLength() {
				continue
			}
			for range n {
				if t.kind == avroMap {
					d.readFixed(d.readLong())
				}
				d.skip(t.items)
			}
		}
	}
}
