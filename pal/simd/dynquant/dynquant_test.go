package dynquant

import (
	"math"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// generateEighths returns guarded multiples of 1/8 from minValue to maxValue, which often round to ties.
func generateEighths(tc simdtest.Case, count, minValue, maxValue int) []float32 {
	values := simdtest.NewGuarded[float32](tc, count)
	for i := range values {
		values[i] = float32(tc.IntBetween(8*minValue, 8*maxValue)) / 8
	}
	return values
}

func TestRowQuantizer(t *testing.T) {
	simdtest.Run(t, 400, func(tc simdtest.Case) {
		rule := simdtest.Choose(tc, pal.InputSymmetric, pal.InputAsymmetric, pal.InputAsymmetricEven, pal.InputAsymmetricAway,
			pal.InputZeroPointFirst, pal.InputZeroPointFused)
		storedType := simdtest.Choose(tc, schema.Int8, schema.Uint8, schema.Int16, schema.Float32)
		segmentCount, width := tc.IntBetween(1, 3), tc.IntBetween(1, 150)
		stride := width + tc.IntN(3)
		elementCount := (segmentCount-1)*stride + width
		src := generateEighths(tc, segmentCount*width, simdtest.Choose(tc, 0, -3, -127, -128), simdtest.Choose(tc, 0, 5, 127))
		dst := simdtest.NewGuarded[byte](tc, elementCount*storedType.Size())
		params := simdtest.NewGuarded[float32](tc, RowParamCount)

		quantizer := Select(tc.ISA).NewRowQuantizer(rule, storedType)
		quantizer.ComputeParams(params, src, len(src))
		quantizer.FillZeroPoint(dst, params)
		quantizer.QuantizeSegments(dst, src, params, segmentCount, stride*storedType.Size())

		expectedParams := rule.ChooseParams(min(slices.Min(src), 0), max(slices.Max(src), 0))
		simdtest.AssertEqual(tc, params, []float32{expectedParams.Scale})
		actual, expected := make([]int32, elementCount), make([]int32, elementCount)
		for i := range actual {
			stored := simdtest.ElementAt(dst, storedType, i)
			if storedType == schema.Float32 {
				stored = int32(schema.View[float32](dst)[i])
			}
			actual[i] = stored - int32(params[paramZeroPoint])
			if i%stride < width {
				expected[i] = rule.Quantize(src[i/stride*width+i%stride], expectedParams) - expectedParams.ZeroPoint
			}
		}
		simdtest.AssertEqual(tc, actual, expected)
	})
}

func TestRescale(t *testing.T) {
	simdtest.Run(t, 400, func(tc simdtest.Case) {
		rowCount, channelCount := tc.IntBetween(1, 4), tc.IntBetween(1, 100)
		r := &Rescaler{
			Scales: generateEighths(tc, channelCount, 0, 9), HasFloatAccumulators: tc.IntN(2) == 0,
			Clamp: simdtest.Choose(tc, pal.Unbounded(), pal.Interval{Max: 1e5}),
			Rule:  simdtest.Choose(tc, pal.RescaleByProduct, pal.RescaleWeightFirst, pal.RescaleFused),
		}
		encode := func(values []int32) []float32 {
			encoded := simdtest.NewGuarded[float32](tc, len(values))
			for i, value := range values {
				encoded[i] = math.Float32frombits(uint32(value))
				if r.HasFloatAccumulators {
					encoded[i] = float32(value)
				}
			}
			return encoded
		}
		accumulators := simdtest.RandomInts[int32](tc, rowCount*channelCount, -1e6, 1e6)
		weightSums := make([]int32, channelCount)
		if tc.IntN(2) == 0 {
			weightSums = simdtest.RandomInts[int32](tc, channelCount, -1e4, 1e4)
			r.WeightSums = encode(weightSums)
		}
		addend := generateEighths(tc, simdtest.Choose(tc, 1, rowCount)*channelCount, -99, 99)
		rowParams := simdtest.NewGuarded[float32](tc, simdtest.Choose(tc, 1, rowCount)*RowParamCount)
		for params := range slices.Chunk(rowParams, RowParamCount) {
			params[paramScale] = tc.Float32()
			params[paramZeroPoint] = float32(tc.IntBetween(-128, 255))
		}
		expected := make([]float32, len(accumulators))
		for i, accumulator := range accumulators {
			channel, params := i%channelCount, rowParams[i/channelCount*RowParamCount%len(rowParams):]
			accumulator -= int32(params[paramZeroPoint]) * weightSums[channel]
			expected[i] = r.Clamp.Clamp(r.Rule.Apply(float32(accumulator), params[paramScale], r.Scales[channel], addend[i%len(addend)]))
		}
		actual := encode(accumulators)
		Select(tc.ISA).Rescale(actual, actual, addend, rowParams, r)
		simdtest.AssertEqual(tc, actual, expected)
	})
}

func TestWeightSumsAndNorms(t *testing.T) {
	simdtest.Run(t, 100, func(tc simdtest.Case) {
		segmentCount, depth := tc.IntBetween(1, 4), tc.IntBetween(1, 200)
		weights := simdtest.RandomInts[int8](tc, segmentCount*depth, -128, 127)
		expectedSums, expectedNorms := make([]int32, segmentCount), make([]int32, segmentCount)
		for i, weight := range weights {
			expectedSums[i/depth] += int32(weight)
			expectedNorms[i/depth] += max(int32(weight), -int32(weight))
		}
		kernels := Select(tc.ISA)
		simdtest.AssertEqual(tc, schema.View[int32](schema.BytesOf(kernels.ComputeWeightSums(schema.BytesOf(weights), depth))), expectedSums)
		simdtest.AssertEqual(tc, kernels.ComputeL1Norms(schema.BytesOf(weights), depth), expectedNorms)
	})
}
