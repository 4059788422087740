package wideacc

import (
	"math"

	"github.com/tflrun/tflrun/internal/memory"
	"github.com/tflrun/tflrun/pal"
)

// PartialSums describes the layout of the int32 partial sums of a matrix of accumulators. Strides count elements. An
// accumulator has PartCount parts, and the place value of each part is Radix times that of the next.
type PartialSums struct {
	ChannelCount, PartCount int
	RowStride, PartStride   int
	Radix                   float64
}

// Combiner adds partial sums and a bias in float64, and requantizes the result to int16. It supports pal.RoundWide,
// pal.RoundTwiceUp and pal.RoundFloat64.
type Combiner struct {
	PartialSums
	multipliers, roundingOffsets []float64
	// If isFixedPoint is 1, the result is the floor of the exact product plus the rounding offset. If it is 0, the product is
	// rounded to float64 and then to an integer.
	isFixedPoint                   int
	minAccumulator, maxAccumulator float64
	// minOutput and maxOutput exclude the zero point.
	minOutput, maxOutput float64
	zeroPoint            int32
	requantization       *pal.Requantization
	kernels              *Kernels
}

// NewCombiner returns a Combiner for partial sums with the given layout.
func (k *Kernels) NewCombiner(layout PartialSums, r *pal.Requantization) *Combiner {
	c := &Combiner{
		PartialSums: layout, isFixedPoint: 1, minAccumulator: -1 << 47, maxAccumulator: 1 << 47,
		minOutput: float64(r.Min - r.ZeroPoint), maxOutput: float64(r.Max - r.ZeroPoint), zeroPoint: r.ZeroPoint,
		requantization: r, kernels: k,
	}
	c.multipliers = make([]float64, c.PaddedChannelCount())
	c.roundingOffsets = make([]float64, c.PaddedChannelCount())
	for channel := range layout.ChannelCount {
		const saturatingExponent = 20 // from here on, every nonzero accumulator saturates int16
		multiplier := r.ChannelMultiplier(channel)
		exponent := min(multiplier.Exponent, saturatingExponent)
		switch multiplier.Rounding {
		case pal.RoundWide:
			c.multipliers[channel] = math.Ldexp(float64(multiplier.Mantissa16()), exponent-15)
			c.roundingOffsets[channel] = 0.5
		case pal.RoundTwiceUp:
			c.multipliers[channel] = math.Ldexp(float64(multiplier.Mantissa), exponent-31)
			c.roundingOffsets[channel] = 0.5
			if exponent < 0 {
				c.roundingOffsets[channel] += math.Ldexp(0.5, exponent)
			}
			c.minAccumulator, c.maxAccumulator = math.MinInt32, math.MaxInt32
		default:
			c.multipliers[channel] = multiplier.Factor
			c.isFixedPoint = 0
			c.minAccumulator, c.maxAccumulator = -1<<62, 1<<62
		}
	}
	return c
}

// PaddedChannelCount returns the required length of the bias, of which the microkernels read full vectors.
func (c *Combiner) PaddedChannelCount() int { return c.ChannelCount + memory.CacheLine/4 }

// CombineRows fills rowCount rows of dst.
func (c *Combiner) CombineRows(dst []int16, partialSums []int32, bias []float64, rowCount int) {
	memory.AssertLength(partialSums, (rowCount-1)*c.RowStride+(c.PartCount-1)*c.PartStride+c.ChannelCount)
	c.kernels.combine(dst[:rowCount*c.ChannelCount], partialSums, bias[:c.PaddedChannelCount()], c, rowCount)
}

func combinePortable(dst []int16, partialSums []int32, bias []float64, c *Combiner, rowCount int) {
	for row := range rowCount {
		for channel := range c.ChannelCount {
			var accumulator float64
			for part := range c.PartCount {
				accumulator = accumulator*c.Radix + float64(partialSums[row*c.RowStride+part*c.PartStride+channel])
			}
			accumulator = min(max(accumulator+bias[channel], c.minAccumulator), c.maxAccumulator)
			dst[row*c.ChannelCount+channel] = int16(c.requantization.Apply(channel, int64(accumulator)))
		}
	}
}
