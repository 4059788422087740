// Package ranges measures the distribution of float values, and chooses the range in which to quantize them.
package ranges

import (
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/reduce"
	"github.com/tflrun/tflrun/schema"
)

// InfinityThreshold is the magnitude from which a value counts as infinite, like the -1e9 of an attention mask. A scale
// that covered such a value would round all others to zero.
const InfinityThreshold = 1e9

var (
	// Empty is the identity of Merge.
	Empty = pal.Interval{Min: float32(math.Inf(1)), Max: float32(math.Inf(-1))}
	// EmptyStats is the identity of Stats.Merge.
	EmptyStats = Stats{Finite: Empty}
)

// IsEmpty reports whether r contains no value.
func IsEmpty(r pal.Interval) bool { return r.Min > r.Max }

// Merge returns the smallest interval that contains a and b.
func Merge(a, b pal.Interval) pal.Interval {
	return pal.Interval{Min: min(a.Min, b.Min), Max: max(a.Max, b.Max)}
}

// ComputeMaxAbs returns the maximum absolute value in r, or 0 if r is empty.
func ComputeMaxAbs(r pal.Interval) float32 { return max(-r.Min, r.Max, 0) }

// Stats summarizes a set of float values. Magnitudes of at least InfinityThreshold count as infinite.
type Stats struct {
	// Finite is the range of the finite values.
	Finite                                           pal.Interval
	HasNegativeInfinity, HasPositiveInfinity, HasNaN bool
}

// IsBounded reports whether all values are finite.
func (s Stats) IsBounded() bool {
	return !s.HasNegativeInfinity && !s.HasPositiveInfinity && !s.HasNaN
}

// Clamp returns the range of the values after they are clamped to limits. An infinity without a finite limit is ignored.
func (s Stats) Clamp(limits pal.Interval) pal.Interval {
	clamped := Empty
	include := func(x float32) {
		if x = min(max(x, limits.Min), limits.Max); -InfinityThreshold < x && x < InfinityThreshold {
			clamped = Merge(clamped, pal.Interval{Min: x, Max: x})
		}
	}
	if !IsEmpty(s.Finite) {
		include(s.Finite.Min)
		include(s.Finite.Max)
	}
	if s.HasNegativeInfinity {
		include(pal.Unbounded().Min)
	}
	if s.HasPositiveInfinity {
		include(pal.Unbounded().Max)
	}
	return clamped
}

// Merge returns the statistics of both sets of values.
func (s Stats) Merge(other Stats) Stats {
	return Stats{
		Finite:              Merge(s.Finite, other.Finite),
		HasNegativeInfinity: s.HasNegativeInfinity || other.HasNegativeInfinity,
		HasPositiveInfinity: s.HasPositiveInfinity || other.HasPositiveInfinity,
		HasNaN:              s.HasNaN || other.HasNaN,
	}
}

// Calculator computes Stats with SIMD reductions. It is not safe for concurrent use.
type Calculator struct {
	min, max, sum *reduce.Reducer
	result        []float32
}

// NewCalculator returns a Calculator for the best instruction set.
func NewCalculator() *Calculator {
	newReduction := func(op reduce.Op) *reduce.Reducer {
		return reduce.Select(simd.Best()).NewReducer(op, schema.Float32, schema.Float32, reduce.Strides{})
	}
	return &Calculator{
		min: newReduction(reduce.Min), max: newReduction(reduce.Max), sum: newReduction(reduce.Sum), result: make([]float32, 1),
	}
}

func (c *Calculator) reduceAll(reduction *reduce.Reducer, values []float32) float32 {
	reduction.ReduceRows(schema.BytesOf(c.result), schema.BytesOf(values), 1, len(values))
	return c.result[0]
}

// ComputeRange returns the minimum and maximum of values, which must not be empty. It ignores NaN.
func (c *Calculator) ComputeRange(values []float32) pal.Interval {
	return pal.Interval{Min: c.reduceAll(c.min, values), Max: c.reduceAll(c.max, values)}
}

// ComputeStats returns the statistics of values.
func (c *Calculator) ComputeStats(values []float32) Stats {
	// A chunk stays in the L1 cache for all three reductions. The sum serves only to detect NaN.
	const chunkLength = 4096
	stats := EmptyStats
	for chunk := range slices.Chunk(values, chunkLength) {
		chunkRange := c.ComputeRange(chunk)
		if ComputeMaxAbs(chunkRange) < InfinityThreshold && !isNaN(c.reduceAll(c.sum, chunk)) {
			stats.Finite = Merge(stats.Finite, chunkRange)
		} else {
			stats = stats.Merge(computeStatsScalar(chunk))
		}
	}
	return stats
}

// computeStatsScalar is the slow path of ComputeStats, for values that include NaN or infinity.
func computeStatsScalar(values []float32) Stats {
	stats := EmptyStats
	for _, x := range values {
		switch {
		case isNaN(x):
			stats.HasNaN = true
		case x <= -InfinityThreshold:
			stats.HasNegativeInfinity = true
		case x >= InfinityThreshold:
			stats.HasPositiveInfinity = true
		default:
			stats.Finite = Merge(stats.Finite, pal.Interval{Min: x, Max: x})
		}
	}
	return stats
}

func isNaN(x float32) bool { return math.IsNaN(float64(x)) }

// ComputeChannelRanges returns the range of each column of a matrix with channelCount columns and at least one row.
func ComputeChannelRanges(values []float32, channelCount int) []pal.Interval {
	reduceColumns := func(op reduce.Op) []float32 {
		result := make([]float32, channelCount)
		reducer := reduce.Select(simd.Best()).NewReducer(op, schema.Float32, schema.Float32, reduce.Strides{Tap: schema.Float32.Bytes(channelCount)})
		reducer.SetBounds(math.Inf(-1), math.Inf(1))
		reducer.ReduceWindows(schema.BytesOf(result), schema.BytesOf(values), 1, channelCount, 1, len(values)/channelCount)
		return result
	}
	minima, maxima := reduceColumns(reduce.Min), reduceColumns(reduce.Max)
	channels := make([]pal.Interval, channelCount)
	for channel := range channels {
		channels[channel] = pal.Interval{Min: minima[channel], Max: maxima[channel]}
	}
	return channels
}
