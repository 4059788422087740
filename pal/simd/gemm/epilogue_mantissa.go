package gemm

import (
	"math"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/requant"
)

// The mantissa rule is the split rule with a magic bias in place of the conversions between int32 and float32. It applies
// if every negative accumulator is clamped, as by a ReLU, and takes four instructions per vector instead of five and a half.
//
// The initial accumulators include the bits of the float 2^23, so an accumulator acc from 0 to 2^23 already is the float
// X = 2^23 + acc. A negative one is a float below 2^23, and so is clamped correctly. With the multiplier's mantissa split
// as high + low, where high is a multiple of 2^24, the inner multiply-add is X*low + (round - 2^23*low). It stays within
// 2^48, so rounding it toward negative infinity cannot change the floor, as under the split rules. The outer one adds
// X*high, which exceeds acc*high by an integer. A final addition subtracts that integer and, again rounding toward
// negative infinity, leaves the result in the low 16 bits of a float of at least 2^23.
const (
	// mantissaRange bounds the magnitude of the accumulators.
	mantissaRange = 1 << 23
	// mantissaMagicBias holds the bits of the float 2^23.
	mantissaMagicBias = 0x4b000000
	// Deeper products gain little, and bounding their accumulators would need the values of the weights.
	maxMantissaDepth = 192
	// The high part of a mantissa is a multiple of highPartUnit. 2^23 times that is an integer after right shifts of up
	// to maxIntegerShift.
	highPartUnit    = 1 << 24
	maxIntegerShift = 16
)

// planeOutputOffset holds the operand of the final addition. It follows the planes that the split rules use too.
const planeOutputOffset = planeRoundingOffset + 1

// tryMantissaRule switches to the mantissa rule, and reports true, if that is exact for every accumulator that the
// operands can produce.
func (e *Epilogue) tryMantissaRule(k *Kernels, o *Operands) bool {
	r := o.Requantization
	if r.Min < r.ZeroPoint || o.Depth > maxMantissaDepth {
		return false
	}
	finder := constantOutputFinder{operands: o}
	isExact := func(channel int, minAccumulator, maxAccumulator int64) bool {
		multiplier := r.ChannelMultiplier(channel)
		magnitude := max(maxAccumulator, -minAccumulator)
		isInRange := magnitude < mantissaRange && float64(magnitude)*multiplier.Factor < math.MaxInt16-saturatingMagnitude
		return isInRange && fitsMantissaRule(multiplier) ||
			finder.recordIfConstant(channel, minAccumulator, maxAccumulator)
	}
	if !k.acceptsAllChannels(o, isExact) {
		return false
	}
	e.constantOutputs = finder.outputs
	e.hasZeroPoint = 0 // the output offset includes the zero point
	e.setRule(requant.ScaleMantissa, planeOutputOffset)
	return true
}

// computeOutputOffset returns the operand of the final addition that adds addend to the result.
func computeOutputOffset(addend int64) float32 {
	return float32(mantissaRange + mantissaRange/2 + addend)
}

// splitMantissa returns the two parts of the mantissa of m, and the rounding offset of the 64-bit product.
func splitMantissa(m pal.Scaler) (high, low, round int64) {
	high = int64(m.Mantissa) &^ (highPartUnit - 1)
	if m.RightShift() > maxIntegerShift {
		high += high & highPartUnit
	}
	return high, int64(m.Mantissa) - high, requant.NewFixedScale(m).Round
}

// fitsMantissaRule reports whether float32 represents the constants of m exactly, and the inner multiply-add stays in range.
func fitsMantissaRule(m pal.Scaler) bool {
	if m.RightShift() != maxIntegerShift+1 {
		return m.RightShift() >= 1 && m.RightShift() <= maxIntegerShift
	}
	_, low, round := splitMantissa(m)
	roundingOffset := round - mantissaRange*low
	return int64(float32(roundingOffset)) == roundingOffset && (mantissaRange-1)*low+round <= highPartUnit*highPartUnit
}

func (e *Epilogue) putMantissaMultiplier(block []int32, lane, channel int) {
	r := e.arithmetic.Requantization
	zeroPoint := int64(r.ZeroPoint + intmath.UnsignedOffset(e.arithmetic.Output))
	if e.hasConstantOutput(channel) {
		e.putFloatPlanes(block, lane, 0, 0, 0, computeOutputOffset(zeroPoint+int64(e.constantOutputs[channel].value)))
		return
	}
	multiplier := r.ChannelMultiplier(channel)
	high, low, round := splitMantissa(multiplier)
	shift := 31 + multiplier.RightShift()
	shiftRight := func(value int64) float32 { return float32(float64(value) * powerOfTwo(-shift)) }
	e.putFloatPlanes(block, lane, shiftRight(high), shiftRight(low), shiftRight(round-mantissaRange*low),
		computeOutputOffset(zeroPoint-mantissaRange*high>>shift))
}
