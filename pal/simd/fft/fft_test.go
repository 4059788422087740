package fft

import (
	"math"
	"math/cmplx"
	"slices"
	"testing"
	"unsafe"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/schema"
)

func asPoints(values []float32) []Point {
	return unsafe.Slice((*Point)(unsafe.Pointer(&values[0])), len(values)/2/LaneCount)
}

func TestTransformReal(t *testing.T) {
	simdtest.Run(t, 24, func(tc simdtest.Case) {
		length := 1 << tc.IntN(7)
		block, bins := simdtest.RandomFloats(tc, 2*length*LaneCount, 1), asPoints(simdtest.NewGuarded[float32](tc, 2*(length+1)*LaneCount))
		samples := slices.Clone(block)
		Select(tc.ISA).NewPlan(length).TransformReal(bins, asPoints(block))
		for k, bin := range bins {
			var expected [LaneCount]complex128
			for j := range 2 * length {
				twiddle := cmplx.Rect(1, -math.Pi*float64(j*k)/float64(length))
				for lane := range expected {
					expected[lane] += complex(float64(samples[j*LaneCount+lane]), 0) * twiddle
				}
			}
			for lane := range expected {
				actual := complex(bin.re[lane], bin.im[lane])
				if !(cmplx.Abs(complex128(actual)-expected[lane]) < 1e-5) {
					tc.Fatalf("bin %d of %d in lane %d is %v, expected %v", k, length, lane, actual, expected[lane])
				}
			}
		}
	})
}

func TestMagnitudes(t *testing.T) {
	simdtest.Run(t, 60, func(tc simdtest.Case) {
		src := schema.View[complex64](schema.BytesOf(simdtest.RandomFloats(tc, 2*tc.IntBetween(1, 70), simdtest.Choose[float32](tc, 0, 1e-30, 1, 2e38))))
		actual := simdtest.NewGuarded[float32](tc, len(src))
		Select(tc.ISA).ComputeMagnitudes(actual, src)
		for i, z := range src {
			expected := cmplx.Abs(complex128(z))
			if !(math.Abs(float64(actual[i])-expected) <= expected*0x1p-22) {
				tc.Fatalf("the magnitude of %v is %g, expected %g", z, actual[i], expected)
			}
		}
	})
}
