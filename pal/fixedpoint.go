package pal

import (
	"math/bits"
	"unsafe"
)

// Fixed is the raw value of a signed fixed-point number. Qk denotes one with k integer bits; in Q0 the largest value
// represents 1. The functions in this file give the same bits as gemmlowp's.
type Fixed interface{ int16 | int32 }

func fractionBits[T Fixed]() int { return 8*int(unsafe.Sizeof(T(0))) - 1 }

func saturateFixed[T Fixed](x int64) T {
	// A branch that is almost never taken keeps the clamp out of long chains of products.
	if int64(T(x)) != x {
		return T(x>>63) ^ (1<<fractionBits[T]() - 1)
	}
	return T(x)
}

func fixedOne[T Fixed](integerBits int) T {
	return saturateFixed[T](1 << (fractionBits[T]() - integerBits))
}

// fixedConstant shortens a 32-bit constant to T.
func fixedConstant[T Fixed](raw int32) T { return T(ShiftRightAway(raw, 31-fractionBits[T]())) }

// fixedMul multiplies two numbers, whose integer bits add up.
func fixedMul[T Fixed](a, b T) T {
	return saturateFixed[T]((int64(a)*int64(b) + 1<<(fractionBits[T]()-1)) >> fractionBits[T]())
}

func fixedShiftLeft[T Fixed](x T, shift int) T  { return saturateFixed[T](int64(x) << min(shift, 32)) }
func fixedShiftRight[T Fixed](x T, shift int) T { return T(ShiftRightAway(int32(x), shift)) }

// expTable holds exp(-1/4), exp(-1/2) and so on to exp(-16), in Q0.
var expTable = [...]int32{1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242}

// fixedExp returns exp(x) in Q0, for an x that is not positive.
func fixedExp[T Fixed](x T, integerBits int) T {
	fraction := fractionBits[T]() - integerBits
	switch {
	case x == 0:
		return fixedOne[T](0)
	case integerBits > 5 && x < -32<<fraction:
		return 0
	}
	quarter := T(1) << (fraction - 2)
	part := x&(quarter-1) - quarter
	result := expNearZero(fixedShiftLeft(part, integerBits))
	for i, factor := range expTable[:min(integerBits+2, len(expTable))] {
		if (part-x)&(quarter<<i) != 0 {
			result = fixedMul(result, fixedConstant[T](factor))
		}
	}
	return result
}

// expNearZero is a Taylor series around -1/8, for x in [-1/4, 0).
func expNearZero[T Fixed](x T) T {
	center, third := fixedConstant[T](1895147668), fixedConstant[T](715827883)
	x += fixedOne[T](3)
	square := fixedMul(x, x)
	higher := fixedShiftRight(fixedMul(square, square), 2) + fixedMul(square, x)
	series := x + fixedShiftRight(fixedMul(higher, third)+square, 1)
	return saturateFixed[T](int64(center) + int64(fixedMul(center, series)))
}

// twoOverOnePlus returns 2 / (1+x) in Q2 for x in Q0, by three Newton steps.
func twoOverOnePlus[T Fixed](x T) T {
	half := T((int64(x) + int64(fixedOne[T](0)) + 1) / 2)
	y := fixedConstant[T](1515870810) + fixedMul(half, fixedConstant[T](-1010580540)) // 48/17 - 32/17 * half
	for range 3 {
		y += fixedShiftLeft(fixedMul(y, fixedOne[T](2)-fixedMul(half, y)), 2)
	}
	return y
}

// fixedOneOverOnePlus returns 1 / (1+x) for x in [0, 1), both in Q0.
func fixedOneOverOnePlus[T Fixed](x T) T { return fixedShiftLeft(twoOverOnePlus(x), 1) }

// ReciprocalOfNormalized returns half of 1/x, for an x of at least a half, both in Q0.
func ReciprocalOfNormalized(x int32) int32 { return fixedOneOverOnePlus((x - 1<<30) << 1) }

// fixedReciprocal returns 1/x, for a positive x, as a number in Q0 that must still be shifted right.
func fixedReciprocal(x int32, integerBits int) (reciprocal int32, rightShift int) {
	zeros := bits.LeadingZeros32(uint32(x))
	return ReciprocalOfNormalized(int32(uint32(x) << zeros >> 1)), integerBits - zeros
}

// FixedLogistic returns 1 / (1+exp(-x)) in Q0.
func FixedLogistic[T Fixed](x T, integerBits int) T {
	if x == 0 {
		return fixedOne[T](1)
	}
	y := fixedOneOverOnePlus(fixedExp(min(x, -x), integerBits))
	if x < 0 {
		return fixedOne[T](0) - y
	}
	return y
}

// FixedTanh returns tanh(x) in Q0.
func FixedTanh[T Fixed](x T, integerBits int) T {
	if x == 0 {
		return 0
	}
	y := fixedShiftLeft(twoOverOnePlus(fixedExp(min(x, -x), integerBits+1))-fixedOne[T](2), 2)
	if x < 0 {
		return -y
	}
	return y
}

// inverseSqrt returns 1/sqrt(x) for an integer x, taking any x below 1 as 1. The mantissa may be less than 2^30.
func inverseSqrt(x int32) QuantizedMultiplier {
	if x <= 1 {
		return QuantizedMultiplier{fixedOne[int32](0), 0}
	}
	shift := 11
	for ; x >= 1<<29; x /= 4 {
		shift++
	}
	pairs := (bits.LeadingZeros32(uint32(x))-1)/2 - 1
	shift -= pairs
	half := ShiftRightAway(x<<(2*pairs)>>1, 1)
	y := fixedOne[int32](3)
	for range 5 {
		cube := fixedShiftLeft(fixedMul(fixedMul(y, y), y), 6)
		y = fixedShiftLeft(fixedMul(3<<27, y)-fixedMul(half, cube), 3)
	}
	const rootHalf = 1518500250
	return QuantizedMultiplier{fixedMul(y, rootHalf) << max(-shift, 0), -max(shift, 0)}
}
