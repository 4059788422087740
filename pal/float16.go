package pal

import "math"

const (
	float32Sign     = 1 << 31
	float32Infinity = 0x7f800000
	float16Infinity = 0x7c00
	// float16Rebias is the difference between the exponent biases of the two formats, in a float32's exponent field.
	float16Rebias = (127 - 15) << 23
)

// FromFloat16 returns the value of an IEEE half-precision number.
func FromFloat16(h uint16) float32 {
	sign, magnitude := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	switch {
	case magnitude >= float16Infinity:
		return math.Float32frombits(sign | float32Infinity | magnitude<<13)
	case magnitude < 0x400:
		return math.Float32frombits(sign | math.Float32bits(float32(magnitude)*0x1p-24))
	}
	return math.Float32frombits(sign | (magnitude<<13 + float16Rebias))
}

// ToFloat16 rounds x to the nearest IEEE half-precision number, with ties to even.
func ToFloat16(x float32) uint16 {
	sign, magnitude := uint16(math.Float32bits(x)>>16)&0x8000, math.Float32bits(x)&^float32Sign
	switch {
	case magnitude > float32Infinity:
		return sign | 0x7e00
	case magnitude >= (127+16)<<23:
		return sign | float16Infinity
	case magnitude < (127-14)<<23:
		// One ULP of 0.5 equals the smallest float16 subnormal, so the addition does the rounding.
		return sign | uint16(math.Float32bits(math.Float32frombits(magnitude)+0.5)-math.Float32bits(0.5))
	}
	return sign | uint16(shiftRightEven(magnitude-float16Rebias, 13))
}

// FromBFloat16 returns the value of a bfloat16 number.
func FromBFloat16(h uint16) float32 { return math.Float32frombits(uint32(h) << 16) }

// ToBFloat16 rounds x to the nearest bfloat16 number, with ties to even.
func ToBFloat16(x float32) uint16 {
	bits := math.Float32bits(x)
	if bits&^float32Sign > float32Infinity {
		return uint16(bits>>16)&0x8000 | 0x7fc0
	}
	return uint16(shiftRightEven(bits, 16))
}

func shiftRightEven(x uint32, shift int) uint32 {
	return (x + 1<<(shift-1) - 1 + x>>shift&1) >> shift
}
