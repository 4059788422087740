package stats

import "math"

const (
	blockAlignment = 16
	// maxBlockLength keeps the relative rounding error of a float32 sum below 1e-5.
	maxBlockLength = 2048
)

// ChooseBlockLength returns how many of remainingCount values the next call of MeasureRange or MeasureDistance should take.
func ChooseBlockLength(remainingCount int) int {
	if remainingCount < blockAlignment {
		return remainingCount
	}
	return min(remainingCount, maxBlockLength) / blockAlignment * blockAlignment
}

func suitsAssembly(length int) bool {
	return length > 0 && length <= maxBlockLength && length%blockAlignment == 0
}

// isAccurate reports whether a float32 sum of squares has neither overflowed nor lost its largest term to underflow.
func isAccurate(sumSquares, maxMagnitude float32) bool {
	return sumSquares <= math.MaxFloat32 && (maxMagnitude == 0 || maxMagnitude > 0x1p-50)
}

// Scratch receives the results of the assembly. The caller provides it, because a local variable would escape to the heap.
type Scratch [5]float32

// Range holds the statistics of a block of values. If one of them is NaN or infinite, SumSquares is not finite.
type Range struct {
	SumSquares, Min, Max float64
	// ClippedCount is the number of values outside the clipping bounds, and ClippingError the sum of their squared
	// distances from the nearer bound.
	ClippedCount, ClippingError float64
}

// MeasureRange returns the statistics of x, for the clipping bounds clipMin and clipMax.
func (k *Kernels) MeasureRange(x []float32, clipMin, clipMax float32, results *Scratch) Range {
	if k.measureRange != nil && suitsAssembly(len(x)) {
		results[0], results[1] = clipMin, clipMax
		k.measureRange(results[:], x)
		if isAccurate(results[0], max(-results[1], results[2])) {
			return Range{
				SumSquares: float64(results[0]), Min: float64(results[1]), Max: float64(results[2]),
				ClippedCount: float64(results[3]), ClippingError: float64(results[4]),
			}
		}
	}
	return measureRangePortable(x, float64(clipMin), float64(clipMax))
}

func measureRangePortable(values []float32, clipMin, clipMax float64) Range {
	r := Range{Min: math.Inf(1), Max: math.Inf(-1)}
	for _, value := range values {
		x := float64(value)
		r.SumSquares += x * x
		if x < r.Min {
			r.Min = x
		}
		if x > r.Max {
			r.Max = x
		}
		if x < clipMin || x > clipMax {
			distance := max(clipMin-x, x-clipMax)
			r.ClippedCount++
			r.ClippingError += distance * distance
		}
	}
	return r
}

// Distance holds the statistics of the absolute differences between two blocks of values.
type Distance struct{ SumSquares, Sum, Max float64 }

// MeasureDistance returns the statistics of the differences between a and b[:len(a)].
func (k *Kernels) MeasureDistance(a, b []float32, results *Scratch) Distance {
	b = b[:len(a)]
	if k.measureDistance != nil && suitsAssembly(len(a)) {
		k.measureDistance(results[:], a, b)
		if isAccurate(results[0], results[2]) {
			return Distance{SumSquares: float64(results[0]), Sum: float64(results[1]), Max: float64(results[2])}
		}
	}
	return measureDistancePortable(a, b)
}

func measureDistancePortable(a, b []float32) (d Distance) {
	for i, x := range a {
		difference := math.Abs(float64(x) - float64(b[i]))
		d.SumSquares += difference * difference
		d.Sum += difference
		if difference > d.Max {
			d.Max = difference
		}
	}
	return d
}
