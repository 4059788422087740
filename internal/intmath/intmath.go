// Package intmath holds the integer helpers that kernels and planners share.
package intmath

import (
	"math"

	"github.com/tflrun/tflrun/schema"
)

// DivideRoundUp returns n / d, rounded up.
func DivideRoundUp(n, d int) int { return (n + d - 1) / d }

// RoundUp returns the smallest multiple of d that is at least n.
func RoundUp(n, d int) int { return DivideRoundUp(n, d) * d }

// FromBool returns 1 if set is true, and otherwise 0.
func FromBool(set bool) int {
	if set {
		return 1
	}
	return 0
}

// Replicate repeats the low size bytes of value to fill 32 bits.
func Replicate(value int32, size int) uint32 {
	mask := uint32(math.MaxUint32) >> (32 - 8*size)
	return uint32(value) & mask * (math.MaxUint32 / mask)
}

// UnsignedOffset returns what must be added to a value of the 8-bit type t to make it unsigned.
func UnsignedOffset(t schema.Type) int32 {
	if t == schema.Int8 {
		return 128
	}
	return 0
}
