package pal

import (
	"math"

	"github.com/tflrun/tflrun/schema"
)

// InputRescale converts one operand of an addition or a comparison to the scale that both operands share: subtract
// ZeroPoint, shift left by Shift (right if it is negative), multiply, then shift right by FloorShift without rounding.
type InputRescale struct {
	ZeroPoint int32
	Shift     int
	Scaler
	FloorShift int
}

// Apply returns the operand at the common scale.
func (t *InputRescale) Apply(x int32) int32 {
	return t.Scaler.Apply(int64((x-t.ZeroPoint)<<max(t.Shift, 0)>>max(-t.Shift, 0))) >> t.FloorShift
}

// AddParams holds the parameters of quantized ADD, SUB and SQUARED_DIFFERENCE.
type AddParams struct {
	A, B               InputRescale
	Subtracts, Squares bool
	Output             Scaler
	Bounds
	// Linear, unless nil, replaces A, B and Output.
	Linear *LinearAdd
}

// LinearAdd computes (a*A + b*B + Bias) >> Shift on the quantized values, as XNNPACK does.
type LinearAdd struct {
	A, B, Bias int64
	Shift      int
	// Substitutions corrects the few pairs of operands for which that formula misses the expected result.
	Substitutions []OperandSubstitution
}

// OperandSubstitution replaces a pair of operands by another, for which a LinearAdd gives the first pair's expected result.
type OperandSubstitution struct{ Original, Replacement [2]int32 }

// Apply returns the sum, before the output's zero point is added.
func (l *LinearAdd) Apply(a, b int32) int32 {
	for _, s := range l.Substitutions {
		if s.Original == [2]int32{a, b} {
			a, b = s.Replacement[0], s.Replacement[1]
		}
	}
	return int32((int64(a)*l.A + int64(b)*l.B + l.Bias) >> l.Shift)
}

// Apply returns the output for the quantized values a and b.
func (s *AddParams) Apply(a, b int32) int32 {
	if s.Linear != nil {
		return s.Bounds.Apply(s.Linear.Apply(a, b))
	}
	second := s.B.Apply(b)
	if s.Subtracts {
		second = -second
	}
	sum := int64(s.A.Apply(a) + second)
	if s.Squares {
		sum *= sum
	}
	return s.Bounds.Apply(s.Output.Apply(sum))
}

// AddOptions are the options of ADD and SUB.
type AddOptions struct {
	Subtracts  bool
	Activation Interval
	// POTScale is pot_scale_int16: int16 operands whose scales are powers of two are shifted rather than multiplied.
	POTScale bool
}

// NewAddParams returns the formula of ADD or SUB.
func (r ElementwiseRules) NewAddParams(a, b, out QuantizationParams, o AddOptions) AddParams {
	s := AddParams{Subtracts: o.Subtracts, Bounds: out.quantizeActivation(ActivationTiesAway, o.Activation)}
	if o.POTScale && !r.IgnoresPOTScale && out.Type == schema.Int16 && s.setPOTShifts(a, b, out) {
		return s
	}
	shift := 15
	if out.is8Bit() {
		shift = 20
	}
	s.Output = newClampedScaler(r.Rounding, s.setCommonScale(r.Rounding, a, b, shift)/float64(out.Scale))
	ratioA, ratioB := a.Scale/out.Scale, b.Scale/out.Scale
	if r.Delegated && out.is8Bit() && min(ratioA, ratioB) >= 0x1p-10 && max(ratioA, ratioB) < 256 {
		_, exponent := math.Frexp(float64(max(ratioA, ratioB)))
		weight := func(ratio float32) int64 { return int64(RoundEven(math.Ldexp(float64(ratio), 21-exponent))) }
		linear := s.newLinearAdd(weight(ratioA), weight(ratioB), 21-exponent)
		s.Linear = &linear
		s.Bounds = out.quantizeActivation(ActivationTiesEven, o.Activation)
	}
	return s
}

// newLinearAdd returns the LinearAdd that rounds half up, for the positive weights of the operands less their zero points.
func (s *AddParams) newLinearAdd(a, b int64, shift int) LinearAdd {
	if s.Subtracts {
		b = -b
	}
	return LinearAdd{A: a, B: b, Bias: 1<<(shift-1) - a*int64(s.A.ZeroPoint) - b*int64(s.B.ZeroPoint), Shift: shift}
}

// setCommonScale sets A and B for a left shift of shift bits, and returns their common scale.
func (s *AddParams) setCommonScale(rounding Rounding, a, b QuantizationParams, shift int) float64 {
	twiceMaxScale := 2 * float64(max(a.Scale, b.Scale))
	s.A = newInputRescale(rounding, a.ZeroPoint, shift, float64(a.Scale)/twiceMaxScale)
	s.B = newInputRescale(rounding, b.ZeroPoint, shift, float64(b.Scale)/twiceMaxScale)
	return math.Ldexp(twiceMaxScale, -shift)
}

// newInputRescale returns the rescaling by a factor in (0, 1). As in TFLite its multiplier only shifts right, because
// leftShift has used up the headroom. Any other factor comes from an invalid scale, and gives zero.
func newInputRescale(rounding Rounding, zeroPoint int32, leftShift int, factor float64) InputRescale {
	multiplier, ok := DecomposeBelowOne(factor)
	if !ok {
		return InputRescale{ZeroPoint: zeroPoint, Shift: leftShift, Rounding: rounding}
	}
	return InputRescale{ZeroPoint: zeroPoint, Shift: leftShift, Scaler: Scaler{rounding, factor, multiplier}}
}

// setPOTShifts makes A and B right shifts. It reports false unless all scales are powers of two, and the output's is the
// larger input's.
func (s *AddParams) setPOTShifts(a, b, out QuantizationParams) bool {
	exponentA, okA := CheckedLog2(a.Scale)
	exponentB, okB := CheckedLog2(b.Scale)
	exponent, ok := CheckedLog2(out.Scale)
	if !okA || !okB || !ok || max(exponentA, exponentB) != exponent {
		return false
	}
	// Doubling first keeps the multiplication by a mantissa of one half from rounding.
	s.A = InputRescale{ZeroPoint: a.ZeroPoint, Shift: 1, Scaler: newClampedScaler(RoundTwice, math.Ldexp(0.5, exponentA-exponent))}
	s.B = InputRescale{ZeroPoint: b.ZeroPoint, Shift: 1, Scaler: newClampedScaler(RoundTwice, math.Ldexp(0.5, exponentB-exponent))}
	s.Output = newClampedScaler(RoundTwice, 1.0)
	return true
}

// GetPOTShifts reports whether s only shifts each operand, minus its zero point, to the right, and by how many bits. The
// shift rounds ties away from zero.
func (s *AddParams) GetPOTShifts() (a, b int, ok bool) {
	shift := func(t InputRescale) (int, bool) {
		fraction, exponent := math.Frexp(t.Factor)
		return -exponent, t.Shift == 1 && fraction == 0.5 && exponent <= 0
	}
	a, okA := shift(s.A)
	b, okB := shift(s.B)
	return a, b, okA && okB && s.Output.Factor == 1 && !s.Squares && s.Linear == nil
}

// GetExactWeights reports whether an 8-bit sum rounds only once, with ties away from zero, after it has multiplied each
// operand, less its zero point, by a power of two. All of that is exact in float32.
func (s *AddParams) GetExactWeights() (a, b float32, ok bool) {
	a, b, ok = s.getPowerOfTwoWeights()
	return a, b, ok && s.Output.Rounding == RoundTwice
}

// getPowerOfTwoWeights reports whether an 8-bit sum multiplies each operand by a power of two, so that only the output's
// right shift rounds.
func (s *AddParams) getPowerOfTwoWeights() (a, b float32, ok bool) {
	isPower := func(x float64) bool {
		fraction, _ := math.Frexp(x)
		return fraction == 0.5
	}
	exact := func(t InputRescale) bool {
		return isPower(t.Factor) && t.Factor >= 0x1p-12 && t.Factor < 1 && t.Shift == 20 && t.FloorShift == 0
	}
	out := math.Ldexp(s.Output.Factor, s.A.Shift)
	a, b = float32(s.A.Factor*out), float32(s.B.Factor*out)
	if s.Subtracts {
		b = -b
	}
	return a, b, exact(s.A) && exact(s.B) && isPower(out) && out >= 0x1p-10 && out <= 0x1p10 && !s.Squares && s.Linear == nil
}

// NewSquaredDifferenceParams returns the formula of SQUARED_DIFFERENCE.
func (r ElementwiseRules) NewSquaredDifferenceParams(a, b, out QuantizationParams) AddParams {
	s := AddParams{Subtracts: true, Squares: true, Bounds: out.Bounds()}
	shift := 0
	if out.is8Bit() {
		shift = 7
	}
	common := s.setCommonScale(r.Rounding, a, b, shift)
	s.Output = newClampedScaler(r.Rounding, common*common/float64(out.Scale))
	return s
}

// NewComparisonRescales returns the rescaling of a comparison's quantized operands: 8-bit ones to their real values in units
// of 1/256, and int16 ones to a common scale, as in ADD.
func (r ElementwiseRules) NewComparisonRescales(a, b QuantizationParams) (InputRescale, InputRescale) {
	if a.is8Bit() || r.CoarseInt16Comparisons {
		return InputRescale{ZeroPoint: a.ZeroPoint, Shift: 8, Scaler: newClampedScaler(r.Rounding, a.Scale)},
			InputRescale{ZeroPoint: b.ZeroPoint, Shift: 8, Scaler: newClampedScaler(r.Rounding, b.Scale)}
	}
	var s AddParams
	s.setCommonScale(r.Rounding, a, b, 14)
	return s.A, s.B
}
