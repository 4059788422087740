package pal

import "github.com/tflrun/tflrun/schema"

// VectorAdd is the SIMD loop of TFLite's optimized ADD. That kernel splits the output into runs of RunLength elements. The
// last RunLength % VectorLength elements of each run go to a scalar loop with the reference formula.
type VectorAdd struct {
	AddParams
	RunLength, VectorLength int
}

// VectorizeAdd returns the SIMD loop that replaces s for operands of type t and the shapes a and b, which must be
// broadcastable. It reports false if every element has the formula s.
func (r ElementwiseRules) VectorizeAdd(s AddParams, t schema.Type, a, b schema.Shape) (VectorAdd, bool) {
	if !r.Optimized || s.Subtracts || s.Linear != nil || max(s.A.Shift, s.B.Shift) <= 1 { // the last is pot_scale_int16
		return VectorAdd{}, false
	}
	loops := computeBroadcastLoops(a, b)
	if loops.isGeneric || t == schema.Int16 && loops.broadcasts {
		return VectorAdd{}, false
	}
	v := VectorAdd{AddParams: s, RunLength: loops.elementwiseCount, VectorLength: 16}
	hasScalarOperand := loops.broadcasts && loops.elementwiseCount == 1
	if hasScalarOperand {
		v.RunLength = loops.repeatCount
	}
	// One form truncates each input's right shift. The other subtracts it from the left shift.
	truncates := hasScalarOperand || t == schema.Uint8
	if truncates {
		v.VectorLength = 8
	}
	for _, input := range []*InputRescale{&v.A, &v.B} {
		if truncates {
			input.FloorShift = -input.Exponent
		} else {
			input.Shift += input.Exponent
		}
		input.Scaler = input.shiftExponent(-input.Exponent)
	}
	isEquivalent := t.Size() == 1 && v.A.equalsOn8Bits(&s.A, t) && v.B.equalsOn8Bits(&s.B, t)
	return v, v.RunLength >= v.VectorLength && !isEquivalent
}

func (t *InputRescale) equalsOn8Bits(other *InputRescale, typ schema.Type) bool {
	qmin, qmax, _ := typ.Range()
	for q := int32(qmin); q <= int32(qmax); q++ {
		if t.Apply(q) != other.Apply(q) {
			return false
		}
	}
	return true
}

// broadcastLoops describes the five nested loops in which TFLite's optimized kernels visit two operands.
type broadcastLoops struct {
	// elementwiseCount is the length of the innermost loop, in which both operands advance. repeatCount is that of the next,
	// in which one operand repeats.
	elementwiseCount, repeatCount int
	// isGeneric is set if the shapes need more loops, so that the reference kernel runs.
	broadcasts, isGeneric bool
}

func computeBroadcastLoops(a, b schema.Shape) broadcastLoops {
	// Axes count from the innermost.
	getSize := func(shape schema.Shape, axis int) int {
		if axis >= len(shape) {
			return 1
		}
		return shape[len(shape)-1-axis]
	}
	rank, axis := max(len(a), len(b)), 0
	mergeAxes := func(condition func() bool) int {
		count := 1
		for ; axis < rank && condition(); axis++ {
			count *= getSize(b, axis)
		}
		return count
	}
	areEqual := func() bool { return getSize(a, axis) == getSize(b, axis) }
	loops := broadcastLoops{elementwiseCount: mergeAxes(areEqual)}
	loops.broadcasts = axis < rank
	if getSize(a, axis) != 1 {
		a, b = b, a
	}
	loops.repeatCount = mergeAxes(func() bool { return getSize(a, axis) == 1 })
	mergeAxes(areEqual)
	mergeAxes(func() bool { return getSize(b, axis) == 1 })
	mergeAxes(areEqual)
	loops.isGeneric = axis < rank
	return loops
}
