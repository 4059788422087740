package gemm

import (
	"math"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/requant"
)

// The high-half rules do the second rounding of a fixed-point multiplication on 16-bit lanes. They apply to 8-bit outputs on
// ARM64.
//
// The rounded product h, which is to be shifted right by s bits, is instead shifted left by 23-s bits, with saturation. The
// high half of the result is floor(h / 2^(s-7)): the output with 7 fraction bits. One permutation extracts those halves from
// two vectors, and one rounding shift narrows them to bytes. The discarded bits cannot change the output, because the rounding
// offset is a multiple of their weight. A half saturates at an output of -256 or 256, which is out of range for every zero
// point. To round ties away from zero, a negative h is first decremented, which requires s > 0.
const (
	highHalfFractionBits = 7
	// planeLeftShift holds 23-s. A negative value shifts right.
	planeLeftShift = requant.PlaneFactor + 1
)

// tryHighHalfRule switches to a high-half rule if that is exact for every multiplier.
func (e *Epilogue) tryHighHalfRule() {
	if e.storeType != Store8 {
		return
	}
	rule := requant.ScaleHighHalfUp
	if e.mode.Rule == requant.ScaleAway {
		rule = requant.ScaleHighHalfAway
	}
	for _, multiplier := range e.arithmetic.Requantization.Multipliers {
		isExact := multiplier.Exponent <= 0 && (multiplier.Rounding == pal.RoundTwice || multiplier.Rounding == pal.RoundTwiceUp)
		if rule == requant.ScaleHighHalfAway {
			isExact = multiplier.Rounding == pal.RoundTwice && (multiplier.Exponent < 0 || multiplier.Mantissa == 0)
		}
		if !isExact {
			return
		}
	}
	e.setRule(rule, planeLeftShift)
	e.zeroPoint <<= highHalfFractionBits
	e.isUnclampedInt8 = intmath.FromBool(e.hasClamp == 0 && e.flipsSign != 0)
	for i := range e.signedZeroPoints {
		e.signedZeroPoints[i] = int16(e.zeroPoint) + math.MinInt8<<highHalfFractionBits
	}
	e.isInt8ReLU = intmath.FromBool(rule == requant.ScaleHighHalfUp && e.hasZeroPoint == 0 && e.hasClamp == 0 && e.flipsSign != 0)
}

func (e *Epilogue) putHighHalfMultiplier(block []int32, lane, channel int) {
	multiplier := e.arithmetic.Requantization.ChannelMultiplier(channel)
	block[requant.PlaneFactor*e.laneCount+lane] = multiplier.Mantissa
	block[planeLeftShift*e.laneCount+lane] = int32(16 + highHalfFractionBits - multiplier.RightShift())
}
