package requant

import (
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal"
)

func TestScaleAccumulators(t *testing.T) {
	exactRange := pal.Bounds{Min: -1 << 28, Max: 1 << 28}
	simdtest.Run(t, 600, func(tc simdtest.Case) {
		multiplier := simdtest.RandomScaler(tc, simdtest.Choose(tc, simdtest.AllRoundings...), simdtest.Choose(tc, tc.IntBetween(-34, 34), tc.IntBetween(-6, 2)))
		limit := int64(1) << tc.IntBetween(4, 31)
		src := simdtest.RandomInts[int32](tc, tc.IntN(200), -limit, limit-1)
		actual, expected := simdtest.NewGuarded[int32](tc, len(src)), make([]int32, len(src))
		vectorMultiplier := Select(tc.ISA).NewVectorMultiplier(multiplier)
		Select(tc.ISA).scaleAccumulators(actual, src, &vectorMultiplier)
		for i, x := range src {
			actual[i], expected[i] = exactRange.Apply(actual[i]), exactRange.Apply(multiplier.Apply(int64(x)))
		}
		simdtest.AssertEqual(tc, actual, expected)
	})
}
