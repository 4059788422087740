package pal

import "math"

// Rounding is a requantization scheme: the arithmetic that multiplies an integer accumulator by a real factor.
type Rounding uint8

// The roundings that the runtimes use.
const (
	// RoundTwice is QuantizedMultiplier.Scale: the product rounds ties up, and the shift rounds them away from zero.
	RoundTwice Rounding = iota
	// RoundTwiceUp rounds ties up in both steps.
	RoundTwiceUp
	// RoundWide takes accumulators of up to 48 bits, with a 16-bit multiplier and one rounding, ties up.
	RoundWide
	// RoundFloat32 multiplies in float32 and rounds ties to even.
	RoundFloat32
	// RoundFloat64 multiplies in float64 and rounds ties away from zero.
	RoundFloat64
	// RoundOnce has the 32-bit multiplier of RoundTwice, and rounds the 64-bit product once, ties up. The two differ only for
	// factors below one half.
	RoundOnce
	// RoundPreShift is XNNPACK's rndnu16. It first shifts the accumulator right, and then applies a 16-bit multiplier. Both
	// steps round ties up.
	RoundPreShift
)

// String names the rule for reports.
func (r Rounding) String() string {
	return [...]string{"fixed-twice", "fixed-twice-up", "fixed-wide", "float32", "float64", "fixed-once", "fixed-preshift"}[r]
}

// Scaler is a requantization multiplier: a real factor, its fixed-point form, and the Rounding that applies it.
type Scaler struct {
	Rounding Rounding
	Factor   float64
	QuantizedMultiplier
}

// NewScaler returns the Scaler for a finite factor.
func NewScaler(rounding Rounding, factor float64) Scaler {
	multiplier := Decompose(factor)
	if rounding == RoundPreShift {
		mantissa16 := (int64(multiplier.Mantissa) + 1<<15) >> 16
		multiplier = Decompose(math.Ldexp(float64(mantissa16), multiplier.Exponent-15))
	}
	return Scaler{rounding, factor, multiplier}
}

// GetPreRounding returns the constants with which (accumulator + offset) & mask is the first step of RoundPreShift, without
// discarding the low bits.
func (s Scaler) GetPreRounding() (offset, mask int32) {
	unit := int64(1) << s.RightShift()
	return int32(unit / 2), int32(-unit)
}

// shiftExponent returns s with its factor multiplied by 2^shift, and the same mantissa.
func (s Scaler) shiftExponent(shift int) Scaler {
	s.Factor = math.Ldexp(s.Factor, shift)
	s.Exponent += shift
	return s
}

// Apply returns accumulator times the factor, rounded and saturated.
func (s Scaler) Apply(accumulator int64) int32 {
	switch s.Rounding {
	case RoundTwiceUp:
		return s.scaleTiesUp(Saturate32(accumulator))
	case RoundOnce:
		return s.scaleOnce(Saturate32(accumulator))
	case RoundPreShift:
		offset, mask := s.GetPreRounding()
		return s.scaleOnce(Saturate32(int64(Saturate32(accumulator))+int64(offset)) & mask)
	case RoundWide:
		return s.scaleWide(accumulator)
	case RoundFloat32:
		return RoundEven(float32(float32(accumulator) * float32(s.Factor)))
	case RoundFloat64:
		return RoundAway(float64(accumulator) * s.Factor)
	}
	return s.Scale(Saturate32(accumulator))
}

// Bounds is the last stage of requantization: add the output's ZeroPoint, then clamp to [Min, Max].
type Bounds struct {
	ZeroPoint, Min, Max int32
}

// Apply offsets and clamps x.
func (b Bounds) Apply(x int32) int32 {
	return int32(min(max(int64(x)+int64(b.ZeroPoint), int64(b.Min)), int64(b.Max)))
}

// Requantization converts the accumulators of an operator to its quantized outputs.
type Requantization struct {
	// Multipliers has one entry, or one for each output channel.
	Multipliers []Scaler
	Bounds
	// Inputs, for reports, holds the rescaling of each input of ADD, SUB and SQUARED_DIFFERENCE to their common scale.
	Inputs []InputRescale
}

// ChannelMultiplier returns the multiplier of an output channel.
func (r *Requantization) ChannelMultiplier(channel int) Scaler {
	return r.Multipliers[min(channel, len(r.Multipliers)-1)]
}

// Apply returns the output for an accumulator of the given channel.
func (r *Requantization) Apply(channel int, accumulator int64) int32 {
	return r.Bounds.Apply(r.ChannelMultiplier(channel).Apply(accumulator))
}
