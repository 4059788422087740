package simd

import (
	"github.com/tflrun/tflrun/schema"
)

// Number is a type of element that reductions work on.
type Number interface {
	int8 | uint8 | int16 | int32 | int64 | float32
}

// QuantizedInteger is the element type of a quantized activation.
type QuantizedInteger interface{ int8 | uint8 | int16 }

// TypeCount is the length of an array of microkernels that is indexed by the schema.Type of a Number.
const TypeCount = schema.Int8 + 1
