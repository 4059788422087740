package pal

import "math"

// QuantizedMultiplier is the real number Mantissa * 2^(Exponent-31), with Mantissa in [2^30, 2^31), or zero. A positive
// Exponent is a left shift.
type QuantizedMultiplier struct {
	Mantissa int32
	Exponent int
}

// Decompose returns the QuantizedMultiplier nearest to a finite value, like TFLite's QuantizeMultiplier. A value below 2^-32
// becomes zero.
func Decompose(value float64) QuantizedMultiplier {
	// Models have a multiplier for each channel, so math.Frexp and math.Round would be a large part of the load time.
	bits := math.Float64bits(value)
	mantissa, exponent := (bits&(1<<52-1)+1<<52+1<<21)>>22, int(bits>>52&0x7ff)-1022
	if mantissa == 1<<31 && value > 0 {
		mantissa /= 2
		exponent++
	}
	switch {
	case exponent < -31:
		return QuantizedMultiplier{}
	case value < 0:
		return QuantizedMultiplier{-int32(mantissa), exponent}
	}
	return QuantizedMultiplier{int32(mantissa), exponent}
}

// DecomposeBelowOne is Decompose for operators and firmware that can only shift right. It reports false unless the
// value lies in (0, 1) and its Exponent, a left shift, is at most 0.
func DecomposeBelowOne(value float64) (QuantizedMultiplier, bool) {
	m := Decompose(value)
	return m, value > 0 && value < 1 && m.Exponent <= 0
}

// LeftShift returns the number of bits by which a value is shifted left before the multiplication.
func (m QuantizedMultiplier) LeftShift() int { return max(m.Exponent, 0) }

// RightShift returns the number of bits by which the product is shifted right.
func (m QuantizedMultiplier) RightShift() int { return max(-m.Exponent, 0) }

// Scale returns x*m as TFLite's reference kernels do: the product rounds up, then the shift rounds away from zero.
// Where their left shift would overflow, it saturates.
func (m QuantizedMultiplier) Scale(x int32) int32 {
	return ShiftRightAway(m.multiplyHigh(x), m.RightShift())
}

// scaleTiesUp is Scale with ties rounded up in both steps.
func (m QuantizedMultiplier) scaleTiesUp(x int32) int32 {
	return shiftRightUp(m.multiplyHigh(x), m.RightShift())
}

// scaleOnce returns x*m with a single rounding, ties up. Where the result would overflow, it saturates.
func (m QuantizedMultiplier) scaleOnce(x int32) int32 {
	if m.Exponent >= 0 {
		return m.multiplyHigh(x)
	}
	product := int64(x) * int64(m.Mantissa)
	return int32((product>>(30+m.RightShift()) + 1) >> 1)
}

func (m QuantizedMultiplier) multiplyHigh(x int32) int32 {
	return doublingHighMul(shiftLeftSaturating(x, m.LeftShift()), m.Mantissa)
}

// Mantissa16 returns the mantissa rounded to the 15 bits that scaleWide uses.
func (m QuantizedMultiplier) Mantissa16() int32 {
	return int32(min((int64(m.Mantissa)+1<<15)>>16, math.MaxInt16))
}

// scaleWide returns x*m for an accumulator of up to 48 bits, with a 16-bit mantissa and one rounding, ties up.
func (m QuantizedMultiplier) scaleWide(x int64) int32 {
	const limit = 1 << 47
	product := min(max(x, -limit), limit) * int64(m.Mantissa16())
	shift := 15 - m.Exponent
	if shift <= 0 {
		return shiftLeftSaturating(Saturate32(product), -shift)
	}
	return Saturate32((product + 1<<(shift-1)) >> shift)
}
