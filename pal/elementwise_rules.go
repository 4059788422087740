package pal

import (
	"math"

	"github.com/tflrun/tflrun/schema"
)

// ElementwiseRules says how a runtime computes the elementwise operators. The zero value is TFLite's reference kernels.
type ElementwiseRules struct {
	// Rounding applies the 32-bit fixed-point multipliers.
	Rounding Rounding
	// Delegated uses XNNPACK's formulas for the types and scales that it accepts.
	Delegated bool
	// Optimized uses the SIMD code of TFLite's optimized kernels for operators that are not delegated.
	Optimized bool
	// isRemainder marks the rules of the scalar loop that follows that SIMD code.
	isRemainder bool
	// DelegatedMulRoundsOnce applies the float32 factor of a delegated 8-bit MUL with RoundOnce, not RoundFloat32.
	DelegatedMulRoundsOnce bool
	// MulAdd applies to the optimized DEQUANTIZE, to InputZeroPointFirst, and to the float32 formulas that fill lookup tables.
	MulAdd MulAddRule

	// Float64Scales derives the multipliers of MUL, DIV, PRELU and the functions of one value in float64, not float32.
	Float64Scales bool
	// IgnoresPOTScale ignores the pot_scale_int16 option of ADD and SUB.
	IgnoresPOTScale bool
	// FixedPointSigmoids computes int8 LOGISTIC and TANH in fixed point.
	FixedPointSigmoids bool
	// FixedPointRsqrt16 computes int16 RSQRT as for int8, rather than from a table.
	FixedPointRsqrt16 bool
	// UnscaledRelu6 makes int8 and int16 RELU6 a clamp that ignores the output's scale.
	UnscaledRelu6 bool
	// AddNExtraZeroPoint makes int8 ADD_N subtract the input zero point once more than it has inputs.
	AddNExtraZeroPoint bool
	// RescalesInt16Comparisons makes every int16 comparison use the operands' real values, not their quantized values.
	RescalesInt16Comparisons bool
	// CoarseInt16Comparisons rescales the operands of int16 comparisons as those of 8-bit ones, to units of 1/256.
	CoarseInt16Comparisons bool
}

// ForRemainder returns the rules of QUANTIZE and DEQUANTIZE for the last elements, which do not fill a vector.
func (r ElementwiseRules) ForRemainder() ElementwiseRules {
	r.Optimized, r.isRemainder = false, r.Optimized
	return r
}

// LimitFloatActivation returns what float arithmetic with a fused activation clamps to: only XNNPACK lets infinities through.
func (r ElementwiseRules) LimitFloatActivation(activation Interval) Interval {
	if r.Delegated {
		return activation
	}
	return activation.Compose(Interval{-math.MaxFloat32, math.MaxFloat32})
}

// RescalesComparison reports whether a comparison of quantized operands takes their scales into account.
func (r ElementwiseRules) RescalesComparison(relation Relation, t schema.Type) bool {
	onlyInLiteRT := relation == NotEqual || relation == Greater || relation == LessEqual
	return t.Size() == 1 || r.RescalesInt16Comparisons || onlyInLiteRT
}
