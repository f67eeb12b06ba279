package manifest

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// intVector holds one integer per entry, as fixed-width offsets from the minimum (frame-of-reference encoding).
type intVector struct {
	base  int64
	width int // 0, 1, 2, 4 or 8
	data  []byte
}

func (v *intVector) get(i int) int64 {
	switch v.width {
	case 0:
		return v.base
	case 1:
		return v.base + int64(v.data[i])
	case 2:
		return v.base + int64(binary.LittleEndian.Uint16(v.data[2*i:]))
	case 4:
		return v.base + int64(binary.LittleEndian.Uint32(v.data[4*i:]))
	}
	return v.base + int64(binary.LittleEndian.Uint64(v.data[8*i:]))
}

// intVectorBuilder takes values in order of entry. Those never set are Unknown.
type intVectorBuilder []int64

func (b *intVectorBuilder) set(i int, value int64, capacity int) {
	if value == Unknown || len(*b) > i {
		return
	}
	if *b == nil {
		*b = make([]int64, 0, capacity)
	}
	for len(*b) < i {
		*b = append(*b, Unknown)
	}
	*b = append(*b, value)
}

func (b intVectorBuilder) build(n int) intVector {
	if len(b) == 0 {
		return intVector{base: Unknown}
	}
	for len(b) < n {
		b = append(b, Unknown)
	}
	v := intVector{base: slices.Min(b)}
	valueRange := uint64(slices.Max(b) - v.base)
	if valueRange == 0 {
		return v
	}
	for v.width = 1; v.width < 8 && valueRange>>(8*v.width) != 0; {
		v.width *= 2
	}
	v.data = make([]byte, v.width*n+8)
	for i, value := range b {
		binary.LittleEndian.PutUint64(v.data[i*v.width:], uint64(value-v.base))
	}
	return v
}

// bytesVector holds one optional byte string per entry. If ends is nil, all values are width bytes long and stride
// bytes apart, or all are null if data is nil too.
type bytesVector struct {
	data          []byte
	width, stride int
	ends          []uint32
}

const nullBit = 1 << 31

func (v *bytesVector) get(i int) []byte {
	if v.ends == nil {
		return v.data[i*v.stride:][:v.width:v.width]
	}
	var start uint32
	if i > 0 {
		start = v.ends[i-1] &^ nullBit
	}
	if end := v.ends[i]; end&nullBit == 0 {
		return v.data[start:end:end]
	}
	return nil
}

func (v *bytesVector) size() int { return len(v.data) + 4*len(v.ends) }

// bytesVectorBuilder takes values in order of entry. Those never set are null.
type bytesVectorBuilder bytesVector

func (b *bytesVectorBuilder) set(i int, value []byte, capacity int) {
	if value == nil || len(b.ends) > i {
		return
	}
	if b.ends == nil {
		b.ends = make([]uint32, 0, capacity)
		b.data = make([]byte, 0, capacity*min(len(value), 160))
	}
	b.pad(i)
	b.data = append(b.data, value...)
	b.ends = append(b.ends, uint32(len(b.data)))
}

func (b *bytesVectorBuilder) pad(n int) {
	for len(b.ends) < n {
		b.ends = append(b.ends, uint32(len(b.data))|nullBit)
	}
}

func (b *bytesVectorBuilder) build(n int) bytesVector {
	if b.ends == nil {
		return bytesVector{}
	}
	b.pad(n)
	v := bytesVector{data: b.data, width: len(b.data) / n, stride: len(b.data) / n}
	for i, end := range b.ends {
		if int(end) != (i+1)*v.width {
			v.ends = slices.Clone(b.ends)
			break
		}
	}
	if v.ends == nil && bytes.HasPrefix(v.data, v.data[v.width:]) { // all are equal
		v.data, v.stride = v.data[:v.width], 0
	}
	if cap(v.data) > len(v.data)+len(v.data)/16 {
		v.data = bytes.Clone(v.data)
	}
	return v
}

// pathVector holds strings without the prefix and the suffix that they all share.
type pathVector struct {
	prefix, suffix string
	infixes        bytesVector
}

func (v *pathVector) get(i int) string {
	if infix := v.infixes.get(i); infix != nil {
		return v.prefix + string(infix) + v.suffix
	}
	return ""
}

func (b *bytesVectorBuilder) buildPaths(n int) pathVector {
	if b.ends == nil {
		return pathVector{}
	}
	b.pad(n)
	fullPaths := (*bytesVector)(b)
	var prefix, suffix []byte
	shortest := len(b.data)
	for i := range n {
		path := fullPaths.get(i)
		if path == nil {
			continue
		}
		shortest = min(shortest, len(path))
		if prefix == nil {
			prefix, suffix = path, path
		}
		for !bytes.HasPrefix(path, prefix) {
			prefix = prefix[:len(prefix)-1]
		}
		for !bytes.HasSuffix(path, suffix) {
			suffix = suffix[1:]
		}
	}
	prefix = prefix[:min(len(prefix), shortest-len(suffix))]
	infixes := bytesVectorBuilder{
		ends: make([]uint32, 0, n), data: make([]byte, 0, max(0, len(b.data)-n*(len(prefix)+len(suffix)))),
	}
	for i := range n {
		if path := fullPaths.get(i); path != nil {
			infixes.set(i, path[len(prefix):len(path)-len(suffix)], n)
		}
	}
	return pathVector{prefix: string(prefix), suffix: string(suffix), infixes: infixes.build(n)}
}
