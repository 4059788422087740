package schema

import "unsafe"

// Element is a Go type that can view a tensor's bytes.
type Element interface {
	~int8 | ~uint8 | ~int16 | ~uint16 | ~int32 | ~uint32 | ~int64 | ~uint64 |
		~float32 | ~float64 | ~complex64 | ~complex128 | ~bool
}

// View returns the elements that b holds, without copying. b must be aligned for T.
func View[T Element](b []byte) []T {
	var element T
	size := int(unsafe.Sizeof(element))
	if len(b) < size {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/size)
}

// BytesOf returns the memory of values, without copying.
func BytesOf[T Element](values []T) []byte {
	var element T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(element)))
}
