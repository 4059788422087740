package ops

import (
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// selectIntegerLoader returns the function that reads element i of a tensor of integers or bools.
func selectIntegerLoader(t schema.Type) func(src []byte, i int) int64 {
	switch t {
	case schema.Int8:
		return loadInteger[int8]
	case schema.Int16:
		return loadInteger[int16]
	case schema.Int32:
		return loadInteger[int32]
	case schema.Int64:
		return loadInteger[int64]
	}
	return loadInteger[uint8]
}

// selectIntegerStorer returns the function that writes the low bits of a value to element i of a tensor.
func selectIntegerStorer(t schema.Type) func(dst []byte, i int, value int64) {
	switch t.Size() {
	case 1:
		return storeInteger[int8]
	case 2:
		return storeInteger[int16]
	case 4:
		return storeInteger[int32]
	}
	return storeInteger[int64]
}

func loadInteger[T simd.Number](src []byte, i int) int64 { return int64(schema.View[T](src)[i]) }

func storeInteger[T simd.Number](dst []byte, i int, v int64) { schema.View[T](dst)[i] = T(v) }
