package requant

import (
	"math"
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

// The requantization rules: the instruction sequences with which the assembly multiplies accumulators.
const (
	ScaleNone = iota
	// ScaleUp and ScaleAway multiply in fixed point with two roundings. The second rounds ties up, or away from zero.
	ScaleUp
	ScaleAway
	// ScaleOnce multiplies in fixed point with a single rounding. Only ARM64 needs a separate rule for that.
	ScaleOnce
	ScaleFloat32
	ScaleFloat64
	// These compute ScaleUp and ScaleAway exactly in float32. Package gemm selects and explains them.
	ScaleMantissa
	ScaleSplitUp
	ScaleSplitAway
	ScaleHighHalfUp
	ScaleHighHalfAway
)

// A block holds the constants of one vector of channels, in planes of one vector each, in this order. It ends after the last
// plane that its mode reads.
const (
	planeBias = iota
	PlaneFactor
	planeShift
	planeRoundEven
	planeRoundOdd
	planeSignEven
	planeSignOdd
	planeLeftShift
	planeUpperLimit
	PlaneLowerLimit
	planePreRoundOffset
	planePreRoundMask
)

// Mode selects the instructions that requantize a set of channels. ShiftsLeft is 1 if any multiplier needs a left
// shift, or if PreRounds is 1, which adds the first step of pal.RoundPreShift.
type Mode struct {
	Rule       int
	ShiftsLeft int
	PreRounds  int
	BlockBytes int
}

// hasOneRoundingStep reports whether a fixed-point rounding shifts the exact product right once, ties up.
func hasOneRoundingStep(rounding pal.Rounding) bool {
	return rounding == pal.RoundOnce || rounding == pal.RoundWide || rounding == pal.RoundPreShift
}

// NewMode returns the fastest mode for multipliers, which all have the same rounding or else all round twice.
// keepsNegatives says that negative results are not clamped. Without multipliers, a block holds only the biases.
func NewMode(multipliers []pal.Scaler, keepsNegatives bool, laneCount int) Mode {
	mode, lastPlane := Mode{Rule: ScaleNone}, planeBias
	if len(multipliers) > 0 {
		rounding := multipliers[0].Rounding
		switch {
		case rounding == pal.RoundFloat32:
			mode.Rule, lastPlane = ScaleFloat32, PlaneFactor
		case rounding == pal.RoundFloat64:
			mode.Rule, lastPlane = ScaleFloat64, planeRoundOdd
		case keepsNegatives && slices.ContainsFunc(multipliers, func(s pal.Scaler) bool { return s.Rounding == pal.RoundTwice }):
			mode.Rule, lastPlane = ScaleAway, planeSignOdd
		case hasOneRoundingStep(rounding) && simd.IsARM64:
			mode.Rule, lastPlane = ScaleOnce, planeShift
		default:
			mode.Rule, lastPlane = ScaleUp, planeRoundOdd
		}
	}
	if simd.IsARM64 && (mode.Rule == ScaleUp || mode.Rule == ScaleAway) {
		lastPlane = planeShift
	}
	if mode.Rule < ScaleFloat32 && slices.ContainsFunc(multipliers, func(s pal.Scaler) bool { return s.Exponent >= 0 && NewFixedScale(s).Left > 0 }) {
		mode.ShiftsLeft, lastPlane = 1, PlaneLowerLimit
	}
	if len(multipliers) > 0 && multipliers[0].Rounding == pal.RoundPreShift {
		mode.ShiftsLeft, mode.PreRounds, lastPlane = 1, 1, planePreRoundMask
	}
	mode.BlockBytes = (lastPlane + 1) * laneCount * 4
	return mode
}

// FixedScale is a fixed-point multiplier in the form (accumulator<<Left * Mantissa + Round) >> (31+Right). For a negative
// accumulator, Sign is subtracted from Round.
type FixedScale struct {
	Mantissa    int32
	Left, Right int
	Round, Sign int64
}

// NewFixedScale converts a fixed-point multiplier.
func NewFixedScale(s pal.Scaler) FixedScale {
	const saturatingShift = 29 // from here on, every nonzero accumulator saturates every output type
	f := FixedScale{Mantissa: s.Mantissa, Left: min(s.LeftShift(), saturatingShift), Right: s.RightShift()}
	if s.Rounding == pal.RoundWide {
		f.Mantissa = s.Mantissa16() << 16
	}
	switch {
	case f.Mantissa == 0:
		return FixedScale{Right: 1}
	case f.Right == 0 && simd.IsARM64 && !hasOneRoundingStep(s.Rounding):
	case f.Right == 0:
		// Taking the high 32 bits of the product already shifts right by 1, so the accumulator is doubled.
		f.Left++
		f.Right = 1
		f.Round = 1 << 31
	case hasOneRoundingStep(s.Rounding):
		f.Round = 1 << (30 + f.Right)
	default:
		f.Round = 1<<30 + 1<<(30+f.Right)
		f.Sign = int64(intmath.FromBool(s.Rounding == pal.RoundTwice)) << 31
	}
	return f
}

// Put writes the constants of s to one lane of block.
func (m Mode) Put(block []int32, laneCount, lane int, s pal.Scaler) {
	setInt32 := func(plane int, value int32) { block[plane*laneCount+lane] = value }
	setInt64 := func(index int, value int64) { block[index], block[index+1] = int32(value), int32(value>>32) }
	switch m.Rule {
	case ScaleFloat32:
		setInt32(PlaneFactor, int32(math.Float32bits(float32(s.Factor))))
		return
	case ScaleFloat64:
		setInt64(planeRoundEven*laneCount+2*lane, int64(math.Float64bits(s.Factor)))
		return
	}
	f := NewFixedScale(s)
	setInt32(PlaneFactor, f.Mantissa)
	switch {
	case simd.IsARM64 && s.Rounding == pal.RoundTwiceUp:
		setInt32(planeShift, int32(uint8(-f.Right))) // SRSHL reads only the low byte, and a clear sign bit disables the tie correction
	case simd.IsARM64:
		setInt32(planeShift, int32(-f.Right))
	default:
		setInt32(planeShift, int32(f.Right-1))
		setInt64((planeRoundEven+lane&1)*laneCount+lane&^1, f.Round)
		if m.Rule == ScaleAway {
			setInt64((planeSignEven+lane&1)*laneCount+lane&^1, f.Sign)
		}
	}
	if m.ShiftsLeft != 0 {
		setInt32(planeLeftShift, int32(f.Left))
		setInt32(planeUpperLimit, math.MaxInt32>>f.Left)
		setInt32(PlaneLowerLimit, math.MinInt32>>f.Left)
	}
	if m.PreRounds != 0 {
		offset, mask := s.GetPreRounding()
		setInt32(planeUpperLimit, math.MaxInt32>>f.Left-offset)
		setInt32(planePreRoundOffset, offset)
		setInt32(planePreRoundMask, mask)
	}
}

// VectorMultiplier is a pal.Scaler in the form that the microkernels of one instruction set read. Their result equals that of Apply
// if its magnitude is at most 2^28, and otherwise has a magnitude of at least 2^28.
type VectorMultiplier struct {
	mode  Mode
	block *int32
	pal.Scaler
}

// NewVectorMultiplier converts a multiplier with a positive factor.
func (k *Kernels) NewVectorMultiplier(s pal.Scaler) VectorMultiplier {
	laneCount := k.VectorBytes / 4
	if laneCount == 0 {
		return VectorMultiplier{Scaler: s}
	}
	layout := s
	if s.Rounding == pal.RoundOnce && !simd.IsARM64 {
		// The elementwise microkernels have only ScaleAway, which rounds once if its sign planes are zero.
		layout.Rounding = pal.RoundTwice
	}
	mode := NewMode([]pal.Scaler{layout}, true, laneCount)
	block := schema.View[int32](memory.Aligned(mode.BlockBytes))
	for lane := range laneCount {
		mode.Put(block, laneCount, lane, s)
	}
	return VectorMultiplier{mode: mode, block: &block[0], Scaler: s}
}

func scaleAccumulatorsPortable(dst, src []int32, s *VectorMultiplier) {
	for i := range dst {
		dst[i] = s.Apply(int64(src[i]))
	}
}
