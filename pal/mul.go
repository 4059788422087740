package pal

import (
	"math/bits"

	"github.com/tflrun/tflrun/schema"
)

// MulParams holds the parameters of quantized MUL.
type MulParams struct {
	ZeroPointA, ZeroPointB int32
	Output                 Scaler
	Bounds
}

// NewMulParams returns the formula of MUL.
func (r ElementwiseRules) NewMulParams(a, b, out QuantizationParams, activation Interval) MulParams {
	factor := a.Scale * b.Scale / out.Scale
	if r.Delegated && a.is8Bit() && factor >= 0x1p-16 && factor < 256 {
		rounding := RoundFloat32
		if r.DelegatedMulRoundsOnce {
			rounding = RoundOnce
		}
		return MulParams{a.ZeroPoint, b.ZeroPoint, NewScaler(rounding, float64(factor)), out.quantizeActivation(ActivationTiesEven, activation)}
	}
	return MulParams{a.ZeroPoint, b.ZeroPoint, r.computeOutputMultiplier(a.Scale, b.Scale, out.Scale), out.quantizeActivation(ActivationTiesAway, activation)}
}

func (r ElementwiseRules) computeOutputMultiplier(a, b, out float32) Scaler {
	if r.Float64Scales {
		return newClampedScaler(r.Rounding, float64(a)*float64(b)/float64(out))
	}
	return newClampedScaler(r.Rounding, a*b/out)
}

// Apply returns the output for two quantized values.
func (p *MulParams) Apply(a, b int32) int32 {
	return p.Bounds.Apply(p.Output.Apply(int64(a-p.ZeroPointA) * int64(b-p.ZeroPointB)))
}

// PreluParams holds the parameters of quantized PRELU: a negative input is multiplied by alpha, and any other is
// requantized.
type PreluParams struct {
	MulParams
	Positive Scaler
}

// NewPreluParams returns the formula of PRELU.
func (r ElementwiseRules) NewPreluParams(in, multiplier, out QuantizationParams) PreluParams {
	r.Float64Scales = r.Float64Scales || in.Type == schema.Int16 // as in the runtimes that have this type
	negative := MulParams{in.ZeroPoint, multiplier.ZeroPoint, r.computeOutputMultiplier(in.Scale, multiplier.Scale, out.Scale), out.Bounds()}
	return PreluParams{negative, r.computeOutputMultiplier(in.Scale, 1, out.Scale)}
}

// Apply returns the output for two quantized values.
func (p *PreluParams) Apply(x, multiplier int32) int32 {
	if x < p.ZeroPointA {
		return p.MulParams.Apply(x, multiplier)
	}
	return p.Bounds.Apply(p.Positive.Apply(int64(x - p.ZeroPointA)))
}

// DivParams holds the parameters of quantized DIV.
type DivParams MulParams

// NewDivParams returns the formula of DIV.
func (r ElementwiseRules) NewDivParams(a, b, out QuantizationParams, activation Interval) DivParams {
	multiplier := newClampedScaler(r.Rounding, a.Scale/(b.Scale*out.Scale))
	if r.Float64Scales || a.Type != schema.Uint8 { // as in the runtimes that have the signed types
		multiplier = newClampedScaler(r.Rounding, float64(a.Scale)/(float64(b.Scale)*float64(out.Scale)))
	}
	return DivParams{a.ZeroPoint, b.ZeroPoint, multiplier, out.quantizeActivation(ActivationTiesAway, activation)}
}

// Apply returns the output for the quantized values a and b. The result is undefined if b is the zero point.
func (q *DivParams) Apply(a, b int32) int32 {
	a, b = a-q.ZeroPointA, b-q.ZeroPointB
	if b < 0 {
		a, b = -a, -b
	}
	reciprocal, shift := fixedReciprocal(b, 31)
	headroom := bits.LeadingZeros32(uint32(a^a>>31)) - 1
	scale := q.Output
	scale.Exponent = max(scale.Exponent-shift-headroom, -62)
	return q.Bounds.Apply(scale.Apply(int64(doublingHighMul(a<<headroom, reciprocal))))
}
