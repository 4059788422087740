package pal

import (
	"math"

	"github.com/tflrun/tflrun/schema"
)

// RequantizeParams rescales a quantized value, with one multiplier for each sign. It serves QUANTIZE between integer types,
// the RELU family, LEAKY_RELU, ABS and NEG.
type RequantizeParams struct {
	InputZeroPoint     int32
	Positive, Negative SignedMultiplier
	Bounds
}

// SignedMultiplier is the multiplier of RequantizeParams for inputs of one sign.
type SignedMultiplier struct {
	// Negates changes the sign before the scaling.
	Negates bool
	// Shift is the left shift before the multiplication.
	Shift int
	Scaler
}

// Apply returns the output for the quantized value q.
func (r *RequantizeParams) Apply(q int32) int32 {
	x, multiplier := int64(q)-int64(r.InputZeroPoint), &r.Positive
	if x < 0 {
		multiplier = &r.Negative
	}
	if multiplier.Negates {
		x = -x
	}
	return r.Bounds.Apply(multiplier.Apply(x << multiplier.Shift))
}

// newShortMultiplier returns XNNPACK's 16-bit multiplier for ratio, with that many fraction bits and ties rounded up.
func newShortMultiplier(ratio float32, bits int) SignedMultiplier {
	mantissa := math.RoundToEven(math.Ldexp(math.Abs(float64(ratio)), bits))
	return SignedMultiplier{Negates: ratio < 0, Scaler: NewScaler(RoundWide, math.Ldexp(mantissa, -bits))}
}

func fitsShortMultiplier(ratio float32) bool { return ratio >= 0x1p-8 && ratio <= 128 }

// NewRequantizeParams returns the formula of QUANTIZE between integer types.
func (r ElementwiseRules) NewRequantizeParams(in, out QuantizationParams) RequantizeParams {
	multiplier := SignedMultiplier{Scaler: newClampedScaler(r.Rounding, float64(in.Scale)/float64(out.Scale))}
	ratio := in.Scale / out.Scale
	if r.Delegated && in.is8Bit() && in.Type == out.Type && fitsShortMultiplier(ratio) {
		_, integerBits := math.Frexp(float64(ratio))
		multiplier = newShortMultiplier(ratio, 15-max(integerBits, 0))
	} else if r.Optimized && in.is8Bit() && out.is8Bit() && multiplier.Exponent < 0 {
		multiplier.Rounding = RoundTwiceUp
	}
	return RequantizeParams{in.ZeroPoint, multiplier, multiplier, out.Bounds()}
}

// NewReluParams returns the formula of the operators that clamp to an interval.
func (r ElementwiseRules) NewReluParams(in, out QuantizationParams, interval Interval) RequantizeParams {
	if r.UnscaledRelu6 && interval == (Interval{0, 6}) && in.Type != schema.Uint8 {
		out = in
	}
	multiplier := SignedMultiplier{Scaler: r.computeOutputMultiplier(in.Scale, 1, out.Scale)}
	return RequantizeParams{in.ZeroPoint, multiplier, multiplier, out.quantizeActivation(ActivationTiesAway, interval)}
}

// NewLeakyReluParams returns the formula of LEAKY_RELU, for a finite alpha.
func (r ElementwiseRules) NewLeakyReluParams(in, out QuantizationParams, alpha float32) RequantizeParams {
	positiveRatio := in.Scale / out.Scale
	negativeRatio := positiveRatio * alpha
	if r.Delegated && in.is8Bit() && fitsShortMultiplier(positiveRatio) && fitsShortMultiplier(max(negativeRatio, -negativeRatio)) {
		return RequantizeParams{in.ZeroPoint, newShortMultiplier(positiveRatio, 8), newShortMultiplier(negativeRatio, 8), out.Bounds()}
	}
	negative := SignedMultiplier{Negates: alpha < 0, Scaler: r.computeOutputMultiplier(in.Scale, max(alpha, -alpha), out.Scale)}
	return RequantizeParams{in.ZeroPoint, SignedMultiplier{Scaler: r.computeOutputMultiplier(in.Scale, 1, out.Scale)}, negative, out.Bounds()}
}

// NewAbsParams returns the formula of ABS.
func (r ElementwiseRules) NewAbsParams(in, out QuantizationParams) RequantizeParams {
	multiplier := r.computeOutputMultiplier(in.Scale, 1, out.Scale)
	return RequantizeParams{in.ZeroPoint, SignedMultiplier{Scaler: multiplier}, SignedMultiplier{Negates: true, Scaler: multiplier}, out.Bounds()}
}

// NewNegParams returns the formula of NEG.
func NewNegParams(in, out QuantizationParams) RequantizeParams {
	multiplier := SignedMultiplier{Negates: true, Scaler: newClampedScaler(RoundTwice, in.Scale/out.Scale)}
	return RequantizeParams{in.ZeroPoint, multiplier, multiplier, out.Bounds()}
}

// NewAddNParams returns the requantization that ADD_N applies to the sum of its quantized inputs.
func (r ElementwiseRules) NewAddNParams(in, out QuantizationParams, inputs int) RequantizeParams {
	if r.AddNExtraZeroPoint {
		inputs++
	}
	const shift = 19
	multiplier := SignedMultiplier{Shift: shift, Scaler: newClampedScaler(r.Rounding, math.Ldexp(float64(in.Scale), -shift)/float64(out.Scale))}
	return RequantizeParams{in.ZeroPoint * int32(inputs), multiplier, multiplier, out.Bounds()}
}
