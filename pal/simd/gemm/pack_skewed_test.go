package gemm_test

import (
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/pal/simd/gemm/gemmtest"
	"github.com/tflrun/tflrun/schema"
)

// With inputs of -128, four weights of 64 or eight of 32 are at the limit of int16. Sparse weights beyond that make a
// 16-bit sum overflow in some of the skewed loops and not in others.
func TestMultiplyDoesNotOverflowInt16Sums(t *testing.T) {
	simdtest.Run(t, 300, func(tc simdtest.Case) {
		c := gemmtest.NewMatMul(tc.IntBetween(1, 7), tc.IntBetween(9, 120), tc.IntBetween(1, 33))
		c.Arithmetic = gemm.Arithmetic{Input: schema.Int8, Weights: schema.Int8, Output: schema.Int32}
		c.IsConstant = true
		sign, outlierInterval := simdtest.Choose(tc, -1, 1), simdtest.Choose(tc, 20, 100, 300)
		typicalWeights := simdtest.Choose(tc, []int{0}, []int{63, 64}, []int{31, 31, 32}, []int{32}, []int{0, 0, 0, 64}, []int{0, 0, 0, 0, 0, 0, 0, 100})
		c.WeightData = make([]byte, c.Depth()*c.OutputChannelCount)
		for i := range c.WeightData {
			weight := simdtest.Choose(tc, typicalWeights...)
			if tc.IntN(outlierInterval) == 0 {
				weight = simdtest.Choose(tc, 65, 66, 127)
			}
			c.WeightData[i] = byte(sign * weight)
		}
		src := make([]byte, c.Depth()*c.Y.InputSize)
		for i := range src {
			src[i] = 0x80 + byte(tc.IntN(8)/7)
		}
		c.AssertOutput(tc, planMatMul(tc, gemm.Select(tc.ISA), c).multiply(tc, src), c.ComputeReference(src))
	})
}
