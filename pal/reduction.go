package pal

import (
	"math"
	"math/bits"
)

// ReduceRules says how a runtime pools, reduces, normalizes and resizes.
type ReduceRules struct {
	// Rounding applies the 32-bit fixed-point multipliers. It is RoundTwice or RoundOnce, which also makes the integer
	// RESIZE_BILINEAR round ties up.
	Rounding Rounding
	// Delegated gives XNNPACK's formulas to the 8-bit operators that it takes.
	Delegated bool
	// Optimized gives the formulas of TFLite's optimized kernels to the others.
	Optimized bool
	// MulAdd applies to the float32 formulas that produce integers.
	MulAdd MulAddRule
	// IntegerSoftmax makes an optimized SOFTMAX with 8-bit outputs use the table of NewUint16ExpTable.
	IntegerSoftmax bool
	// Float64Beta multiplies the input's scale by the beta of int16 SOFTMAX in float64, not in float32.
	Float64Beta bool
	// Float32Tables builds the tables of int16 SOFTMAX in float32, not in float64.
	Float32Tables bool
}

// DivideRoundAway returns sum/count with ties rounded away from zero, as the quantized AVERAGE_POOL_2D does. Like the
// runtimes, it wraps around.
func DivideRoundAway(sum, count int32) int32 {
	if sum < 0 {
		return (sum - count/2) / count
	}
	return (sum + count/2) / count
}

// ReduceSumOp describes a quantized MEAN or SUM.
type ReduceSumOp struct {
	Input, Output QuantizationParams
	// Count is how many values each sum holds. It is positive.
	Count  int
	IsMean bool
	// Delegable is set if XNNPACK accepts the axes. Spatial is set if the operator reduces the height and width of an NHWC
	// tensor, and keeps its rank.
	Delegable, Spatial bool
}

// ReduceSumParams converts a sum of quantized values to an output. It uses Affine and Ties if InFloat is set, and otherwise
// adds Bias and applies the multiplier. Bounds is applied last.
type ReduceSumParams struct {
	InFloat bool
	Affine  RowAffine
	MulAdd  MulAddRule
	Ties    FloatRounding

	Bias int32
	QuantizedMultiplier
	Rounding Rounding
	// VectorTiesUp rounds ties up in the channels that fill complete vectors of MeanVectorChannelCount.
	VectorTiesUp bool

	Bounds
}

// MeanVectorChannelCount is how many channels TFLite's optimized MEAN scales at once.
const MeanVectorChannelCount = 16

// NewReduceSumParams returns the formula of a quantized MEAN or SUM.
func (r ReduceRules) NewReduceSumParams(t ReduceSumOp) ReduceSumParams {
	f := ReduceSumParams{MulAdd: r.MulAdd, Rounding: r.Rounding, Bounds: t.Output.Bounds()}
	count, zero := float32(t.Count), float32(t.Input.ZeroPoint)
	ratio := min(t.Input.Scale/t.Output.Scale, maxScaleRatio)
	switch {
	case r.Delegated && t.Delegable && t.Input.is8Bit():
		if t.IsMean {
			ratio *= 1 / count
		}
		f.InFloat, f.Ties = true, TiesEven
		f.ZeroPoint = 0 // Affine adds it
		f.Affine = RowAffine{Factor: ratio, Offset: r.MulAdd.Apply(-count*zero, ratio, float32(t.Output.ZeroPoint))}
	case r.Optimized && !t.IsMean:
		f.InFloat, f.Ties = true, TiesAway
		f.Affine = RowAffine{Factor: ratio, Offset: float32(-zero*ratio) * count}
	case r.Optimized && t.Spatial && t.Input.is8Bit():
		f.QuantizedMultiplier = Decompose(float64(min(t.Input.Scale/float32(count*t.Output.Scale), maxScaleRatio)))
		f.VectorTiesUp = true
		f.ZeroPoint = Saturate32(int64(f.ZeroPoint) - int64(TiesPlusHalf.Round(float32(zero*t.Input.Scale)/t.Output.Scale)))
	default:
		f.Bias = -t.Input.ZeroPoint * int32(t.Count)
		f.QuantizedMultiplier = Decompose(float64(t.Input.Scale) / float64(t.Output.Scale))
		if t.IsMean {
			shift := min(bits.Len(uint(t.Count))-1, 32, 31+f.Exponent)
			f.QuantizedMultiplier = QuantizedMultiplier{int32(int64(f.Mantissa) << shift / int64(t.Count)), f.Exponent - shift}
		}
	}
	return f
}

// maxScaleRatio saturates every output that is not zero, and keeps the float32 formulas finite.
const maxScaleRatio = 0x1p60

// Apply returns the output for a sum, which wraps around as in the runtimes. grouped is set if its channel lies in a
// complete vector.
func (f *ReduceSumParams) Apply(sum int32, grouped bool) int32 {
	if f.InFloat {
		return f.Bounds.Apply(f.Ties.Round(f.Affine.Apply(f.MulAdd, float32(sum))))
	}
	sum += f.Bias
	if grouped && f.VectorTiesUp {
		return f.Bounds.Apply(f.scaleTiesUp(sum))
	}
	return f.Bounds.Apply(Scaler{Rounding: f.Rounding, QuantizedMultiplier: f.QuantizedMultiplier}.Apply(int64(sum)))
}

// ReduceProdParams holds the parameters of a quantized REDUCE_PROD, which rescales after every factor to stay within 32
// bits.
type ReduceProdParams struct {
	zeroPoint int32
	// Each factor is followed by QuantizedMultiplier.scaleWide with these constants.
	mantissa, roundingOffset int64
	shift                    uint8
	bounds                   Bounds
}

// NewReduceProdParams returns the formula for a positive count of factors.
func NewReduceProdParams(in, out QuantizationParams, count int) ReduceProdParams {
	const largestStep = 1<<14 - 1 // far beyond what TFLite's shift allows
	step := Decompose(min(float64(in.Scale)/Exp(logarithm(float64(out.Scale))/float64(count)), largestStep))
	shift := uint8(15 - step.Exponent)
	return ReduceProdParams{in.ZeroPoint, int64(step.Mantissa16()), 1 << (shift - 1), shift, out.Bounds()}
}

// CanOverflow reports whether the running product of count factors of in can exceed 32 bits.
func (p *ReduceProdParams) CanOverflow(in QuantizationParams, count int) bool {
	maxFactor := float64(in.MaxMagnitude())
	growth := math.Ldexp(maxFactor*float64(p.mantissa), -int(p.shift))
	return maxFactor*math.Pow(growth, float64(count-1)) > math.MaxInt32
}

// Initialize returns the product of the single quantized value x.
func (p *ReduceProdParams) Initialize(x int32) int32 { return x - p.zeroPoint }

// Accumulate multiplies product by the quantized value x. Like TFLite, it wraps around.
func (p *ReduceProdParams) Accumulate(product, x int32) int32 {
	return int32((int64(product)*(int64(x-p.zeroPoint)*p.mantissa) + p.roundingOffset) >> (p.shift & 63))
}

// Finalize returns the quantized output for a complete product.
func (p *ReduceProdParams) Finalize(product int32) int32 {
	return p.bounds.Apply(p.Accumulate(product, p.zeroPoint+1))
}

// cumsumHeadroom is the left shift of the int32 accumulator of int8 CUMSUM. The accumulator wraps around once the sum
// of the quantized values minus their zero point reaches MinOverflowingCumsum in magnitude.
const (
	cumsumHeadroom       = 19
	MinOverflowingCumsum = 1 << (31 - cumsumHeadroom)
)

// NewCumsumRequantizer returns the requantization of int8 CUMSUM, for a sum of quantized values minus their zero point.
func (r ReduceRules) NewCumsumRequantizer(in, out QuantizationParams) func(sum int64) int32 {
	multiplier := Decompose(float64(in.Scale) / (float64(out.Scale) * (1 << cumsumHeadroom)))
	f := &ReduceSumParams{QuantizedMultiplier: multiplier, Rounding: r.Rounding, Bounds: out.Bounds()}
	return func(sum int64) int32 { return f.Apply(int32(sum<<cumsumHeadroom), false) }
}
