package gemm

import (
	"math"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/requant"
	"github.com/tflrun/tflrun/schema"
)

// The element sizes in which the epilogue stores integer outputs.
const (
	Store8 = iota
	Store16
	Store32
)

// Epilogue holds the arguments of the last part of a microkernel, which requantizes, clamps and stores its accumulators.
//
// The per-channel constants are packed with the weights, in one block for each vector of output channels. A block starts
// with a vector of initial accumulators; package requant defines the rest.
type Epilogue struct {
	mode      requant.Mode
	storeType int
	// The flags are 0 or 1. They are ints because the assembly compares 64 bits.
	hasZeroPoint, hasClamp, flipsSign int
	// isInt8ReLU says that the rule is requant.ScaleHighHalfUp, and that flipsSign is the only other flag that is set.
	isInt8ReLU int
	// isUnclampedInt8 says that a high-half rule applies, flipsSign is set and hasClamp is not. The outputs then saturate as
	// int8, after signedZeroPoints is added.
	isUnclampedInt8  int
	signedZeroPoints [8]int16
	// For 8-bit outputs these are unsigned, since the sign bit is flipped last, and replicated to fill 32 bits.
	zeroPoint, min, max uint32
	outputElementBytes  int
	// For float32, hasClamp says that either bound is finite, and hasFloatMax that the upper one is.
	hasFloatMax int
	// These come from PostOps.
	residualChannelCount int
	negativeSlopes       []float32

	// The assembly reads none of the following fields.

	arithmetic              *Arithmetic
	laneCount, channelCount int
	// portableMultipliers, unless nil, has the multiplier of each channel for the portable microkernels.
	portableMultipliers []requant.FixedScale
	// constantOutputs has an entry for each channel, or is nil. Only the split rules and the mantissa rule use it.
	constantOutputs []constantOutput
}

// NewEpilogue returns the fastest exact epilogue for a microkernel of the given format. flipSign says that 8-bit outputs
// are stored with the opposite signedness.
func (k *Kernels) NewEpilogue(o *Operands, format Format, flipSign bool) Epilogue {
	e := newGeneralEpilogue(o.Arithmetic, k.float32.LaneCount, flipSign)
	e.channelCount = o.ChannelCount
	e.setPostOps(o.PostOps)
	switch {
	case e.mode.Rule == requant.ScaleNone:
	case format.IsPortable:
		e.portableMultipliers = e.computePortableMultipliers()
	case k.hasHighHalfRules:
		e.tryHighHalfRule()
	case !e.allowsFloat32Rules(o):
	case k.hasMantissaRule && e.tryMantissaRule(k, o):
	case k.hasSplitRules:
		e.trySplitRule(k, o)
	}
	return e
}

// newGeneralEpilogue returns an epilogue that is exact for any weights and bias.
func newGeneralEpilogue(a Arithmetic, laneCount int, flipSign bool) Epilogue {
	e := Epilogue{
		mode: requant.NewMode(nil, false, laneCount), storeType: Store32, outputElementBytes: a.Output.Size(),
		arithmetic: &a, laneCount: laneCount,
	}
	switch a.Output {
	case schema.Float32:
		e.min, e.max = math.Float32bits(a.Clamp.Min), math.Float32bits(a.Clamp.Max)
		e.hasClamp, e.hasFloatMax = intmath.FromBool(a.Clamp != pal.Unbounded()), intmath.FromBool(a.Clamp.Max != pal.Unbounded().Max)
		return e
	case schema.Int32:
		return e
	}
	r := a.Requantization
	typeMin, typeMax, _ := a.Output.Range()
	e.mode = requant.NewMode(r.Multipliers, r.Min < r.ZeroPoint, laneCount)
	e.hasClamp = intmath.FromBool(int64(r.Min) > typeMin || int64(r.Max) < typeMax)
	if a.Output == schema.Int16 {
		e.storeType = Store16
		e.zeroPoint, e.min, e.max = uint32(r.ZeroPoint), uint32(r.Min), uint32(r.Max)
	} else {
		offset := intmath.UnsignedOffset(a.Output)
		e.storeType = Store8
		e.flipsSign = intmath.FromBool((offset != 0) != flipSign)
		e.zeroPoint = intmath.Replicate(r.ZeroPoint+offset, 2)
		e.min, e.max = intmath.Replicate(r.Min+offset, 1), intmath.Replicate(r.Max+offset, 1)
	}
	e.hasZeroPoint = intmath.FromBool(e.zeroPoint != 0)
	return e
}

// allowsFloat32Rules reports whether the conditions that the split rules and the mantissa rule have in common hold.
func (e *Epilogue) allowsFloat32Rules(o *Operands) bool {
	isFixedPoint := e.mode.Rule == requant.ScaleUp || e.mode.Rule == requant.ScaleAway
	return isFixedPoint && e.storeType == Store8 && (o.Constants != nil || o.IsUnbiased) &&
		o.Requantization.Multipliers[0].Rounding != pal.RoundWide && e.mode.PreRounds == 0
}

// BlockBytes returns the size of a block of per-channel constants.
func (e *Epilogue) BlockBytes() int { return e.mode.BlockBytes }

// InitialAccumulator returns the initial accumulator of a channel, without any zero-point correction. bias may be nil.
// For Float32, both hold the bits of floats.
func (e *Epilogue) InitialAccumulator(bias []int32, channel int) int32 {
	var accumulator int32
	if e.mode.Rule == requant.ScaleMantissa {
		accumulator = mantissaMagicBias
		if e.hasConstantOutput(channel) {
			return accumulator // adding the bias could produce the bits of a NaN
		}
	}
	if bias != nil {
		accumulator += bias[channel]
	}
	return accumulator
}

// PutMultiplier writes the requantization constants of a channel to one lane of block.
func (e *Epilogue) PutMultiplier(block []int32, lane, channel int) {
	switch e.mode.Rule {
	case requant.ScaleNone:
	case requant.ScaleMantissa:
		e.putMantissaMultiplier(block, lane, channel)
	case requant.ScaleSplitUp, requant.ScaleSplitAway:
		e.putSplitMultiplier(block, lane, channel)
	case requant.ScaleHighHalfUp, requant.ScaleHighHalfAway:
		e.putHighHalfMultiplier(block, lane, channel)
	default:
		e.mode.Put(block, e.laneCount, lane, e.arithmetic.Requantization.ChannelMultiplier(channel))
	}
}

// EpilogueKey identifies everything about an Epilogue that packed weights depend on. It is comparable.
type EpilogueKey struct {
	input, weights, output          schema.Type
	inputZeroPoint, weightZeroPoint int32
	channelCount                    int
	mode                            requant.Mode
	bounds                          pal.Bounds
	hasConstantOutputs              bool
	// multiplierHash is an FNV-1a hash over the 64-bit factor and the rounding of each multiplier.
	multiplierHash uint64
}

// Key returns the EpilogueKey.
func (e *Epilogue) Key() EpilogueKey {
	a := e.arithmetic
	key := EpilogueKey{
		input: a.Input, weights: a.Weights, output: a.Output, inputZeroPoint: a.InputZeroPoint, weightZeroPoint: a.WeightZeroPoint,
		channelCount: e.channelCount, mode: e.mode, hasConstantOutputs: e.constantOutputs != nil,
	}
	if e.mode.Rule == requant.ScaleNone {
		return key
	}
	const offsetBasis, prime = 14695981039346656037, 1099511628211
	key.bounds = a.Requantization.Bounds
	key.multiplierHash = offsetBasis
	for _, multiplier := range a.Requantization.Multipliers {
		key.multiplierHash = (key.multiplierHash ^ math.Float64bits(multiplier.Factor)) * prime
		key.multiplierHash = (key.multiplierHash ^ uint64(multiplier.Rounding)) * prime
	}
	return key
}
