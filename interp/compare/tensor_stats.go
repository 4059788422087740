package compare

import (
	"math"

	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/stats"
)

// rangeStats accumulates a stats.Range over blocks and samples.
type rangeStats stats.Range

func newRangeStats() rangeStats { return rangeStats{Min: math.Inf(1), Max: math.Inf(-1)} }

func (r *rangeStats) merge(other rangeStats) {
	r.SumSquares += other.SumSquares
	r.Min = min(r.Min, other.Min)
	r.Max = max(r.Max, other.Max)
	r.ClippedCount += other.ClippedCount
	r.ClippingError += other.ClippingError
}

// distanceStats accumulates a stats.Distance over blocks and samples.
type distanceStats stats.Distance

func (d *distanceStats) merge(other distanceStats) {
	d.SumSquares += other.SumSquares
	d.Sum += other.Sum
	d.Max = max(d.Max, other.Max)
}

// statsCalculator measures tensors block by block. It is not safe for concurrent use.
type statsCalculator struct {
	kernels *stats.Kernels
	scratch stats.Scratch
}

func newStatsCalculator(isa *simd.ISA) *statsCalculator {
	return &statsCalculator{kernels: stats.Select(isa)}
}

// measureRange returns the statistics of x, for the clipping bounds clipMin and clipMax.
func (c *statsCalculator) measureRange(x []float32, clipMin, clipMax float32) rangeStats {
	total := newRangeStats()
	for len(x) > 0 {
		length := stats.ChooseBlockLength(len(x))
		total.merge(rangeStats(c.kernels.MeasureRange(x[:length], clipMin, clipMax, &c.scratch)))
		x = x[length:]
	}
	return total
}

// measureDistance returns the statistics of the differences between a and b[:len(a)].
func (c *statsCalculator) measureDistance(a, b []float32) (total distanceStats) {
	for len(a) > 0 {
		length := stats.ChooseBlockLength(len(a))
		total.merge(distanceStats(c.kernels.MeasureDistance(a[:length], b, &c.scratch)))
		a, b = a[length:], b[length:]
	}
	return total
}
