// Package memory allocates aligned buffers, and checks the bounds of those that assembly reads.
package memory

import "unsafe"

// CacheLine is the size of a cache line in bytes, which is also that of the widest vector.
const CacheLine = 64

// Aligned returns zeroed memory that starts on a cache line, for a caller that will write all of it.
func Aligned(bytes int) []byte {
	memory := Reserve(bytes)
	Populate(memory)
	return memory
}

// Reserve is Aligned without touching the memory. It does touch the line after it: a masked load that reaches into an
// untouched page takes hundreds of cycles, every time.
func Reserve(bytes int) []byte {
	memory := make([]byte, bytes+2*CacheLine)
	memory = memory[-uintptr(unsafe.Pointer(unsafe.SliceData(memory)))%CacheLine:]
	memory[bytes+CacheLine-1] = 0
	return memory[:bytes:bytes]
}
