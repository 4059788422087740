package gemm

import (
	"unsafe"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal/simd/requant"
	"github.com/tflrun/tflrun/schema"
)

// StoreAccumulators is the portable epilogue. It stores the outputs of consecutive channels, starting at firstChannel and
// wrapping around after the last channel. It overwrites accumulators.
func StoreAccumulators[Accumulator int32 | float32](e *Epilogue, dst []byte, accumulators []Accumulator, firstChannel int) {
	a := e.arithmetic
	switch a.Output {
	case schema.Float32:
		outputs := ViewElements[Accumulator](dst, 0, len(accumulators))
		minOutput, maxOutput := Accumulator(a.Clamp.Min), Accumulator(a.Clamp.Max)
		for i, value := range accumulators {
			// The built-in min and max are several times slower on floats.
			if value < minOutput {
				value = minOutput
			}
			if value > maxOutput {
				value = maxOutput
			}
			if e.negativeSlopes != nil && value < 0 {
				value *= Accumulator(e.negativeSlopes[firstChannel+i])
			}
			outputs[i] = value
		}
	case schema.Int32:
		copy(ViewElements[Accumulator](dst, 0, len(accumulators)), accumulators)
	default:
		e.storeRequantized(dst, unsafe.Slice((*int32)(unsafe.Pointer(&accumulators[0])), len(accumulators)), firstChannel)
	}
}

func (e *Epilogue) storeRequantized(dst []byte, values []int32, firstChannel int) {
	r := e.arithmetic.Requantization
	if e.portableMultipliers != nil {
		zeroPoint, minOutput, maxOutput := int64(r.ZeroPoint), int64(r.Min), int64(r.Max)
		multipliers := e.portableMultipliers[firstChannel:][:len(values)]
		for i, value := range values {
			x, m := int64(value), &multipliers[i]
			scaled := (x*int64(m.Mantissa) + m.Round - x&m.Sign) >> ((31 + m.Right) & 63)
			values[i] = int32(min(max(scaled+zeroPoint, minOutput), maxOutput))
		}
	} else {
		for i, value := range values {
			values[i] = r.Apply((firstChannel+i)%e.channelCount, int64(value))
		}
	}
	if e.storeType == Store16 {
		outputs := ViewElements[int16](dst, 0, len(values))
		for i, value := range values {
			outputs[i] = int16(value)
		}
		return
	}
	signMask := byte(intmath.UnsignedOffset(e.arithmetic.Output)) ^ byte(e.flipsSign<<7)
	dst = dst[:len(values)]
	for i, value := range values {
		dst[i] = byte(value) ^ signMask
	}
}

// computePortableMultipliers returns each channel's multiplier as one 64-bit multiply-add and a right shift, or nil if
// the rounding rule has no such form. The first channels are repeated at the end, so that a vector can wrap around.
func (e *Epilogue) computePortableMultipliers() []requant.FixedScale {
	if e.mode.Rule >= requant.ScaleFloat32 || e.mode.PreRounds != 0 {
		return nil
	}
	multipliers := make([]requant.FixedScale, e.channelCount+PortableLaneCount)
	for i := range multipliers {
		m := requant.NewFixedScale(e.arithmetic.Requantization.ChannelMultiplier(i % e.channelCount))
		switch {
		case m.Left > 29:
			return nil
		case m.Left > 0 || m.Right == 0:
			// A smaller right shift of the product is equivalent to a left shift of the accumulator.
			m.Right -= m.Left
			m.Round = 1 << (30 + m.Right)
		}
		if e.mode.Rule != requant.ScaleAway {
			m.Sign = 0
		}
		multipliers[i] = m
	}
	return multipliers
}
