package argmaxpool

import (
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
)

func TestUpdateMaxAndUnpool(t *testing.T) {
	simdtest.Run(t, 200, func(tc simdtest.Case) {
		pixelCount, channelCount, stride, index := tc.IntBetween(1, 4), tc.IntBetween(1, 40), tc.IntBetween(1, 3), tc.Uint32N(3)
		values, indices := simdtest.NewGuarded[float32](tc, pixelCount*channelCount), simdtest.NewGuarded[uint32](tc, pixelCount*channelCount)
		unpooled := simdtest.NewGuarded[float32](tc, ((pixelCount-1)*stride+1)*channelCount)
		for i := range unpooled {
			unpooled[i] = float32(tc.IntBetween(-3, 3))
		}
		expectedValues, expectedIndices, expectedUnpooled := slices.Clone(values), slices.Clone(indices), slices.Clone(unpooled)
		for i := range values {
			position := i/channelCount*stride*channelCount + i%channelCount
			values[i], indices[i] = float32(tc.IntBetween(-3, 3)), tc.Uint32N(3)
			expectedValues[i], expectedIndices[i], expectedUnpooled[position] = max(values[i], unpooled[position]), indices[i], 0
			if unpooled[position] > values[i] {
				expectedIndices[i] = index
			}
			if expectedIndices[i] == index {
				expectedUnpooled[position] = expectedValues[i]
			}
		}
		Select(tc.ISA).UpdateMax(values, indices, unpooled, channelCount, stride, index)
		simdtest.AssertEqual(tc, values, expectedValues)
		simdtest.AssertEqual(tc, indices, expectedIndices)
		Select(tc.ISA).Unpool(values, indices, unpooled, channelCount, stride, index)
		simdtest.AssertEqual(tc, unpooled, expectedUnpooled)
	})
}
