package rowwise

import (
	"math"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
)

func TestSoftmax(t *testing.T) {
	simdtest.Run(t, 100, func(tc simdtest.Case) {
		rowCount, width, beta := tc.IntBetween(1, 3), tc.IntBetween(1, 200), simdtest.Choose[float32](tc, 1, 1, 0.25, 0)
		logits := simdtest.RandomFloats(tc, rowCount*width, simdtest.Choose[float32](tc, 4, 100))
		actual := simdtest.NewGuarded[float32](tc, len(logits))
		Select(tc.ISA).ComputeSoftmax(actual, logits, rowCount, width, beta)
		for rowIndex := range rowCount {
			row := logits[rowIndex*width:][:width]
			computeExp := func(x float32) float64 { return math.Exp(float64((x - slices.Max(row)) * beta)) }
			var sum float64
			for _, x := range row {
				sum += computeExp(x)
			}
			for column, x := range row {
				expected := computeExp(x) / sum
				if probability := float64(actual[rowIndex*width+column]); !(math.Abs(probability-expected) <= 4e-6*expected+2e-38) {
					tc.Fatalf("row %d, column %d of %d is %g, expected %g", rowIndex, column, width, probability, expected)
				}
			}
		}
	})
}

func TestSoftmaxIgnoresMaskedColumns(t *testing.T) {
	simdtest.Run(t, 100, func(tc simdtest.Case) {
		width := tc.IntBetween(1, 200)
		begin := tc.IntN(width) / SoftmaxAlignment * SoftmaxAlignment
		end := min(begin+tc.IntBetween(1, 12)*SoftmaxAlignment, width)
		actual := simdtest.RandomFloats(tc, end-begin, 4)
		expected := slices.Repeat([]float32{-math.MaxFloat32}, width)
		copy(expected[begin:], actual)
		Select(tc.ISA).ComputeSoftmax(expected, expected, 1, width, 1)
		Select(tc.ISA).ComputeSoftmax(actual, actual, 1, len(actual), 1)
		simdtest.AssertEqual(tc, slices.Concat(make([]float32, begin), actual, make([]float32, width-end)), expected)
	})
}
