package gemm

import (
	"math"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/requant"
	"github.com/tflrun/tflrun/schema"
)

// The split rules compute a fixed-point multiplication exactly in float32, in about half the instructions of the integer
// rules. They apply to 8-bit outputs on x86.
//
// With the multiplier's mantissa split as high + low, where high is a multiple of 128, the result for an accumulator acc
// is floor((acc*high + (acc*low ± 2^30)) / 2^(31+shift) + 1/2). Two fused multiply-adds compute it, both rounding toward
// negative infinity. The inner one stays within 2^31 while |acc| <= 2^24, so its rounding error is less than 128, which
// cannot change the floor because every other term is a multiple of 128. The outer one cannot round below an integer that
// its exact result reaches. The microkernel computes twice the value, narrows that to 16 bits, and then halves it,
// rounding up. pal.RoundOnce omits the term 2^30.
const (
	// maxExactFloat32Integer bounds the integers that convert to float32 exactly.
	maxExactFloat32Integer = 1 << 24
	// saturatingMagnitude is a requantized magnitude that saturates an 8-bit output for every zero point.
	saturatingMagnitude = 512
)

// The planes of a block under the split rules, after the initial accumulators.
const (
	planeHigh = requant.PlaneFactor + iota
	planeLow
	planeRoundingOffset
	// planeSignMask selects the bit of an accumulator that negates the rounding offset.
	planeSignMask
)

// trySplitRule switches to a split rule if that is exact for every accumulator that the operands can produce.
func (e *Epilogue) trySplitRule(k *Kernels, o *Operands) {
	finder := constantOutputFinder{operands: o}
	isExact := func(channel int, minAccumulator, maxAccumulator int64) bool {
		multiplier := o.Requantization.ChannelMultiplier(channel)
		magnitude := max(-minAccumulator, maxAccumulator)
		inexactInputsSaturate := multiplier.Factor*maxExactFloat32Integer >= saturatingMagnitude
		if inexactInputsSaturate && multiplier.Factor < 0.25 {
			return true
		}
		if magnitude > math.MaxInt32 || float64(magnitude)*multiplier.Factor > 1<<29 || multiplier.Exponent > 8 {
			return false
		}
		return inexactInputsSaturate || magnitude <= maxExactFloat32Integer ||
			finder.recordIfConstant(channel, minAccumulator, maxAccumulator)
	}
	if !k.acceptsAllChannels(o, isExact) {
		return
	}
	e.constantOutputs = finder.outputs
	if e.mode.Rule == requant.ScaleAway {
		e.setRule(requant.ScaleSplitAway, planeSignMask)
	} else {
		e.setRule(requant.ScaleSplitUp, planeRoundingOffset)
	}
}

// setRule selects a rule without a left shift, whose blocks end with lastPlane.
func (e *Epilogue) setRule(rule, lastPlane int) {
	e.mode = requant.Mode{Rule: rule, BlockBytes: (lastPlane + 1) * e.laneCount * 4}
}

// putFloatPlanes writes values to one lane of consecutive planes of block, starting at planeHigh.
func (e *Epilogue) putFloatPlanes(block []int32, lane int, values ...float32) {
	floats := schema.View[float32](schema.BytesOf(block))
	for i, value := range values {
		floats[(planeHigh+i)*e.laneCount+lane] = value
	}
}

// powerOfTwo returns 2^exponent, which must be a normal float64.
func powerOfTwo(exponent int) float64 { return math.Float64frombits(uint64(1023+exponent) << 52) }

func (e *Epilogue) putSplitMultiplier(block []int32, lane, channel int) {
	var signMask uint32
	if e.hasConstantOutput(channel) {
		e.putFloatPlanes(block, lane, 0, 0, 2*float32(e.constantOutputs[channel].value))
	} else {
		multiplier := e.arithmetic.Requantization.ChannelMultiplier(channel)
		unit := powerOfTwo(multiplier.Exponent - 30) // twice the value of the mantissa's least significant bit
		high := (int64(multiplier.Mantissa) + 64) &^ 127
		low := int64(multiplier.Mantissa) - high
		var roundingOffset float32
		if multiplier.Exponent < 0 && multiplier.Rounding != pal.RoundOnce {
			roundingOffset = float32(unit * (1 << 30))
			signMask = uint32(intmath.FromBool(multiplier.Rounding == pal.RoundTwice)) << 31
		}
		e.putFloatPlanes(block, lane, float32(float64(high)*unit), float32(float64(low)*unit), roundingOffset)
	}
	if e.mode.Rule == requant.ScaleSplitAway {
		block[planeSignMask*e.laneCount+lane] = int32(signMask)
	}
}
