package pal

import "math"

// doublingHighMul returns a*b / 2^31 with ties rounded up, saturating the one product that overflows.
func doublingHighMul(a, b int32) int32 {
	return Saturate32((int64(a)*int64(b) + 1<<30) >> 31)
}

// ShiftRightAway returns x / 2^shift with ties rounded away from zero.
func ShiftRightAway(x int32, shift int) int32 {
	if shift == 0 {
		return x
	}
	return int32((int64(x) + 1<<(shift-1) + int64(x>>31)) >> shift)
}

// shiftRightUp returns x / 2^shift with ties rounded up.
func shiftRightUp(x int32, shift int) int32 {
	return int32((int64(x) + 1<<shift>>1) >> shift)
}

// shiftLeftSaturating returns x * 2^shift, limited to the range of int32.
func shiftLeftSaturating(x int32, shift int) int32 {
	return Saturate32(int64(x) << min(shift, 32))
}

// Saturate32 limits x to the range of int32.
func Saturate32(x int64) int32 {
	return int32(min(max(x, math.MinInt32), math.MaxInt32))
}

// Truncate converts x to int32 in the same way on every CPU: out-of-range values saturate, and NaN becomes 0.
func Truncate(x float64) int32 {
	if math.IsNaN(x) {
		return 0
	}
	return int32(min(max(x, math.MinInt32), math.MaxInt32))
}

// RoundAway is Truncate after rounding to nearest, with ties away from zero.
func RoundAway[F float32 | float64](x F) int32 { return Truncate(math.Round(float64(x))) }

// RoundEven is Truncate after rounding to nearest, with ties to even.
func RoundEven[F float32 | float64](x F) int32 { return Truncate(math.RoundToEven(float64(x))) }
