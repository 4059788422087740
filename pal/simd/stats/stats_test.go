package stats

import (
	"math"
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
)

func TestStatisticsMatchFloat64(t *testing.T) {
	simdtest.Run(t, 120, func(tc simdtest.Case) {
		length := simdtest.Choose(tc, tc.IntBetween(1, 40), ChooseBlockLength(tc.IntBetween(1, 2*maxBlockLength)))
		magnitude := simdtest.Choose(tc, 1, 1, 1e-30, 1e30)
		clipMin, clipMax := float32(-magnitude), float32(magnitude/2)
		a, b := simdtest.NewGuarded[float32](tc, length), simdtest.NewGuarded[float32](tc, length)
		expectedRange := Range{Min: math.Inf(1), Max: math.Inf(-1)}
		var expectedDistance Distance
		for i := range a {
			a[i] = float32(magnitude * tc.NormFloat64())
			b[i] = float32(magnitude * tc.NormFloat64())
			x := float64(a[i])
			expectedRange.SumSquares += x * x
			expectedRange.Min = min(expectedRange.Min, x)
			expectedRange.Max = max(expectedRange.Max, x)
			clipped := float64(min(max(a[i], clipMin), clipMax))
			if clipped != x {
				expectedRange.ClippedCount++
				expectedRange.ClippingError += (x - clipped) * (x - clipped)
			}
			difference := math.Abs(x - float64(b[i]))
			expectedDistance.SumSquares += difference * difference
			expectedDistance.Sum += difference
			expectedDistance.Max = max(expectedDistance.Max, difference)
		}
		assertClose := func(name string, actual, expected, tolerance float64) {
			tc.Helper()
			if !(math.Abs(actual-expected) <= tolerance*math.Abs(expected)) {
				tc.Errorf("%s is %g, expected %g", name, actual, expected)
			}
		}
		kernels, scratch := Select(tc.ISA), new(Scratch)
		r := kernels.MeasureRange(a, clipMin, clipMax, scratch)
		assertClose("Range.Min", r.Min, expectedRange.Min, 0)
		assertClose("Range.Max", r.Max, expectedRange.Max, 0)
		assertClose("Range.ClippedCount", r.ClippedCount, expectedRange.ClippedCount, 0)
		assertClose("Range.SumSquares", r.SumSquares, expectedRange.SumSquares, 1e-5)
		assertClose("Range.ClippingError", r.ClippingError, expectedRange.ClippingError, 1e-5)
		d := kernels.MeasureDistance(a, b, scratch)
		assertClose("Distance.SumSquares", d.SumSquares, expectedDistance.SumSquares, 1e-5)
		assertClose("Distance.Sum", d.Sum, expectedDistance.Sum, 1e-5)
		assertClose("Distance.Max", d.Max, expectedDistance.Max, 1e-5)

		a[tc.IntN(length)] = float32(simdtest.Choose(tc, math.NaN(), math.Inf(1), math.Inf(-1)))
		r = kernels.MeasureRange(a, clipMin, clipMax, scratch)
		d = kernels.MeasureDistance(a, b, scratch)
		if r.SumSquares <= math.MaxFloat64 || d.SumSquares <= math.MaxFloat64 {
			tc.Errorf("a non-finite input gives the finite sum of squares %g or %g", r.SumSquares, d.SumSquares)
		}
	})
}
