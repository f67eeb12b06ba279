package runtimefilter

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/parquet-go/parquet-go/bloom"

	"github.com/restcatalog/restcatalog/internal/scalar"
)

// A blob is the magic, a version byte, a state byte, four fields that each have a 32-bit
// length, and the CRC-32 of all that. Numbers are little-endian. See docs/joins.md.
const (
	filterMagic = "RCJF"
	version     = 1

	stateKeys    = 0
	stateEmpty   = 1
	statePassAll = 2 // the first field is the reason
)

// Encode returns the filter as one blob.
func (f *Filter) Encode() []byte {
	var state byte
	var fields [4][]byte // the type, the lower and upper ends of the range, and the bits
	if err := f.Err(); err != nil {
		state, fields[0] = statePassAll, []byte(err.Error())
	} else {
		fields = [4][]byte{[]byte(f.keyType.String()), f.lowBytes, f.highPrefix, f.blocks.Bytes()}
		if !f.hasKeys {
			state = stateEmpty
		} else if !f.family.hasBytes() {
			fields[1] = binary.LittleEndian.AppendUint64(nil, uint64(f.lowWord))
			fields[2] = binary.LittleEndian.AppendUint64(nil, uint64(f.highWord))
		}
	}
	blob := append(make([]byte, 0, len(fields[3])+256), filterMagic...)
	blob = append(blob, version, state)
	for _, field := range fields {
		blob = append(binary.LittleEndian.AppendUint32(blob, uint32(len(field))), field...)
	}
	return appendChecksum(blob)
}

func appendChecksum(data []byte) []byte {
	return binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

var errCorrupt = errors.New("the data is corrupt")

// verifyEnvelope verifies the magic bytes, version and checksum, and returns the payload.
func verifyEnvelope(data []byte, magic string) ([]byte, error) {
	start, end := len(magic)+1, len(data)-crc32.Size
	switch {
	case len(data) == 0:
		return nil, errors.New("it is missing")
	case end < start || !bytes.HasPrefix(data, []byte(magic)):
		return nil, errors.New("its format is unknown")
	case data[start-1] != version:
		return nil, fmt.Errorf("its version, %d, is unknown", data[start-1])
	case crc32.ChecksumIEEE(data[:end]) != binary.LittleEndian.Uint32(data[end:]):
		return nil, errCorrupt
	}
	return data[start:end], nil
}

// Decode reads a blob. One that cannot be read gives a filter that passes every row; see [Filter.Err].
func Decode(blob []byte) *Filter {
	filter, err := decode(blob)
	if err != nil {
		return PassAll("cannot read the filter: " + err.Error())
	}
	return filter
}

func decode(blob []byte) (*Filter, error) {
	body, err := verifyEnvelope(blob, filterMagic)
	if err != nil {
		return nil, err
	}
	if len(body) == 0 || body[0] > statePassAll {
		return nil, errCorrupt
	}
	state, rest := body[0], body[1:]
	var fields [4][]byte
	for i := range fields {
		if len(rest) < 4 || int64(binary.LittleEndian.Uint32(rest)) > int64(len(rest)-4) {
			return nil, errCorrupt
		}
		end := 4 + int(binary.LittleEndian.Uint32(rest))
		fields[i], rest = rest[4:end], rest[end:]
	}
	if state == statePassAll {
		return PassAll(string(fields[0])), nil
	}
	keyType, err := parseKeyType(string(fields[0]))
	if err != nil {
		return nil, err
	}
	lower, upper, bits := fields[1], fields[2], fields[3]
	if len(rest) > 0 || len(bits) == 0 || len(bits) > MaxBytes || len(bits)%bloom.BlockSize != 0 {
		return nil, errCorrupt
	}
	f := &Filter{
		keyType: keyType,
		family:  getTypeFamily(keyType),
		blocks:  bloom.MakeSplitBlockFilter(slices.Clone(bits)),
	}
	switch {
	case state == stateEmpty:
	case f.family.hasBytes():
		f.extendBytesRange(truncateBound(lower), truncateBound(upper))
	case len(lower) == 8 && len(upper) == 8:
		f.extendWordRange(int64(binary.LittleEndian.Uint64(lower)), int64(binary.LittleEndian.Uint64(upper)))
	default:
		return nil, errCorrupt
	}
	if f.lowWord > f.highWord || bytes.Compare(f.lowBytes, f.highPrefix) > 0 {
		return nil, errCorrupt
	}
	return f, nil
}

func parseKeyType(name string) (iceberg.Type, error) {
	keyType, err := scalar.ParseType(name)
	if err != nil {
		return nil, fmt.Errorf("key type %.40q is unknown", name)
	}
	return keyType, CheckKey(keyType)
}
