package memory

import "unsafe"

// AssertLength panics unless count is positive and at most len(values). It is the bounds check for a microkernel, which has
// none. It reads no element, because another thread may be writing the last one.
func AssertLength[T any](values []T, count int) { _ = values[1:count:len(values)] }

// Address returns the address of memory, which must hold at least that many bytes.
func Address(memory []byte, bytes int) unsafe.Pointer {
	return unsafe.Pointer(unsafe.SliceData(memory[:bytes:len(memory)]))
}

// SizeOf returns the size of T in bytes.
func SizeOf[T any]() int { return int(unsafe.Sizeof(*new(T))) }
