package batch

import "unsafe"

// Arena is a bump allocator whose memory is reused after each Reset, which saves the cost of zeroing and garbage
// collection. A nil *Arena allocates from the heap.
type Arena struct {
	block []byte
	used  int // may exceed the block, which then grows at the next Reset
}

// Reset invalidates all allocations.
func (a *Arena) Reset() {
	if a.used > len(a.block) {
		a.block = make([]byte, a.used+a.used/4)
	}
	a.used = 0
}

// PointerFree lists the types that an arena can hold, since the garbage collector does not scan its memory.
type PointerFree interface {
	~uint8 | ~int32 | ~uint32 | ~int64 | ~uint64 | RowRef
}

// Alloc returns count values of unspecified content.
func Alloc[T PointerFree](a *Arena, count int) []T {
	if a == nil || count == 0 {
		return make([]T, count)
	}
	const alignment = 64
	start := a.used
	a.used += (count*int(unsafe.Sizeof(*new(T))) + alignment - 1) &^ (alignment - 1)
	if a.used > len(a.block) {
		return make([]T, count)
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&a.block[start])), count)
}
