package parquetread

import (
	"encoding/binary"

	"github.com/parquet-go/bitpack"
)

// rleDecoder decodes the RLE/bit-packing hybrid encoding of levels and dictionary codes.
type rleDecoder struct {
	data     []byte // followed by paddingBytes of capacity
	bitWidth int
	limit    uint32 // the exclusive upper bound of valid values

	runLength int // the number of unread values in the current run
	bitPacked bool
	value     int32
	// group holds the next values of a packed run, when a read ended inside a group of eight.
	group          [8]int32
	groupRemaining int
}

func newRLEDecoder(data []byte, bitWidth, limit int) rleDecoder {
	return rleDecoder{data: data, bitWidth: bitWidth, limit: uint32(limit)}
}

var errCodeRange = corruptionError("a level or dictionary code is out of range")

func (d *rleDecoder) readRunHeader() error {
	header, n := binary.Uvarint(d.data)
	if n <= 0 || header > 1<<32 || d.bitWidth > 32 {
		return errTooFewValues
	}
	d.data, d.runLength, d.bitPacked = d.data[n:], int(header>>1), header&1 == 1
	if d.bitPacked {
		d.runLength *= 8
		if d.bitWidth > 0 {
			d.runLength = min(d.runLength, 8*len(d.data)/d.bitWidth) // writers may truncate the last run
			return nil
		}
		d.bitPacked = false
	}
	var value [4]byte
	size := (d.bitWidth + 7) / 8
	if size > len(d.data) {
		return errTooFewValues
	}
	copy(value[:], d.data[:size])
	d.data, d.value = d.data[size:], int32(binary.LittleEndian.Uint32(value[:]))
	if d.runLength > 0 && uint32(d.value) >= d.limit {
		return errCodeRange
	}
	return nil
}

// startsWithRun reports whether the first count values all equal value. It consumes nothing.
func (d rleDecoder) startsWithRun(value int32, count int) bool {
	for count > 0 {
		if d.readRunHeader() != nil || d.bitPacked || d.value != value {
			return false
		}
		count -= d.runLength
	}
	return true
}

func (d *rleDecoder) read(dst []int32) error {
	for len(dst) > 0 {
		if d.runLength == 0 {
			if err := d.readRunHeader(); err != nil {
				return err
			}
			continue
		}
		part := dst[:min(len(dst), d.runLength)]
		if !d.bitPacked {
			for i := range part {
				part[i] = d.value
			}
		} else {
			part = d.unpack(part)
			mayExceedLimit := uint64(d.limit) < 1<<d.bitWidth
			if mayExceedLimit && !areAllBelow(part, d.limit) {
				return errCodeRange
			}
		}
		d.runLength -= len(part)
		dst = dst[len(part):]
	}
	return nil
}

// unpack fills the start of dst from a packed run, and returns that part.
func (d *rleDecoder) unpack(dst []int32) []int32 {
	alignedCount := len(dst) &^ 7
	if d.groupRemaining == 0 && alignedCount > 0 {
		bitpack.Unpack(dst[:alignedCount], d.data, uint(d.bitWidth))
		d.data = d.data[alignedCount/8*d.bitWidth:]
		return dst[:alignedCount]
	}
	if d.groupRemaining == 0 {
		var group [8]int32
		size := min(len(d.data), d.bitWidth)
		padded := append(make([]byte, 0, 32+paddingBytes), d.data[:size]...)
		bitpack.Unpack(group[:], padded, uint(d.bitWidth))
		d.data, d.group, d.groupRemaining = d.data[size:], group, len(group)
	}
	n := copy(dst, d.group[len(d.group)-d.groupRemaining:])
	d.groupRemaining -= n
	if n == d.runLength {
		d.groupRemaining = 0
	}
	return dst[:n]
}

// areAllBelow reports whether every value is in [0, limit). It does not branch on the values.
func areAllBelow(values []int32, limit uint32) bool {
	var signs int32
	largest := int32(limit) - 1
	for _, value := range values {
		signs |= value | (largest - value)
	}
	return signs >= 0
}

// readBytes is like read, for values below 256.
func (d *rleDecoder) readBytes(dst []uint8) error {
	var scratch [1024]int32
	for len(dst) > 0 {
		part := scratch[:min(len(scratch), len(dst))]
		if err := d.read(part); err != nil {
			return err
		}
		for i, value := range part {
			dst[i] = uint8(value)
		}
		dst = dst[len(part):]
	}
	return nil
}

func (d *rleDecoder) skip(count int) error {
	var scratch [1024]int32
	for ; count > 0; count -= len(scratch) {
		if err := d.read(scratch[:min(len(scratch), count)]); err != nil {
			return err
		}
	}
	return nil
}
