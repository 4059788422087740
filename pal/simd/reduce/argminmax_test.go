package reduce

import (
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/schema"
)

func checkArgMinMax[T simd.Number](tc simdtest.Case, typ schema.Type) {
	axisSize := simdtest.Choose(tc, tc.IntBetween(1, 40), tc.IntBetween(1, 300), 256)
	innerSize := simdtest.Choose(tc, 1, 1, tc.IntBetween(2, 70))
	isMin := tc.IntN(2) == 0
	outputCount, outputStride := innerSize, 1
	if innerSize == 1 {
		outputCount, outputStride = tc.IntBetween(1, 40), axisSize
	}
	src := generateInputs[T](tc, outputCount*axisSize, Max)
	if tc.IntN(3) == 0 {
		for i := range src {
			src[i] = src[i%min(len(src), 3)] // ties
		}
	}
	actual := simdtest.NewGuarded[int32](tc, outputCount)
	Select(tc.ISA).NewArgMinMax(typ, isMin, axisSize, innerSize).FindIndices(actual, schema.BytesOf(src))

	expected := make([]int32, outputCount)
	for output := range expected {
		values := src[output*outputStride:]
		for i := range axisSize {
			x, best := values[i*innerSize], values[int(expected[output])*innerSize]
			if isMin && x < best || !isMin && x > best {
				expected[output] = int32(i)
			}
		}
	}
	simdtest.AssertEqual(tc, actual, expected)
}

func TestArgMinMax(t *testing.T) {
	simdtest.Run(t, 150, func(tc simdtest.Case) {
		checkArgMinMax[int8](tc, schema.Int8)
		checkArgMinMax[uint8](tc, schema.Uint8)
		checkArgMinMax[int32](tc, schema.Int32)
		checkArgMinMax[float32](tc, schema.Float32)
	})
}
