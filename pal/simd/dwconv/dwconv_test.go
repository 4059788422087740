package dwconv

import (
	"bytes"
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/pal/simd/gemm/gemmtest"
	"github.com/tflrun/tflrun/schema"
)

func generateConvolution(tc simdtest.Case, inputType schema.Type) *gemmtest.Convolution {
	kernelSize := simdtest.Choose(tc, 3, 3, 5, tc.IntBetween(1, 4))
	channelCount := simdtest.Choose(tc, tc.IntBetween(1, 40), 8*tc.IntBetween(1, 12), tc.IntBetween(100, 300))
	c := &gemmtest.Convolution{
		BatchSize: 1, InputChannelCount: channelCount, OutputChannelCount: channelCount, GroupCount: channelCount, IsDepthwise: true,
		Y: gemmtest.GenerateAxis(tc, tc.IntBetween(1, 13), kernelSize),
		X: gemmtest.GenerateAxis(tc, tc.IntBetween(1, 9), simdtest.Choose(tc, kernelSize, kernelSize, tc.IntBetween(1, 4))),
	}
	c.GenerateOperands(tc, inputType, schema.Int8, schema.Int8, schema.Uint8, schema.Int16, schema.Int32)
	if c.Weights == schema.Int8 && tc.IntN(2) == 0 { // as converters do, avoid -128
		copy(c.WeightData, bytes.ReplaceAll(c.WeightData, []byte{0x80}, []byte{0x81}))
	}
	return c
}

// convolve returns the output of c for src, with the plan and the packed weights that computed it.
func convolve(tc simdtest.Case, c *gemmtest.Convolution, src []byte) (dst []byte, plan *Plan, packed []byte) {
	kernels := Select(tc.ISA)
	config := kernels.SelectConfig(&c.Arithmetic, ComputeWeightRange(c.WeightData, c.Weights, c.WeightZeroPoint), c.Y, c.X)
	input := c.PackInput(tc, src, config.Format, c.X.Stride, 1, config.OverreadBytes())
	plan = kernels.NewPlan(config, c.Operands(), Geometry{
		Y: c.Y, X: c.X, InputRowStride: input.RowStride, OutputRowStride: c.OutputBytes() / c.Y.OutputSize, ColumnOffset: input.ColumnOffset,
	})
	dst, packed = simdtest.NewGuarded[byte](tc, c.OutputBytes()), c.Pack(tc, plan)
	for partition := range plan.PartitionCount() {
		plan.Run(dst, input.Data, packed, c.Y.OutputSize, partition, partition+1)
	}
	return dst, plan, packed
}

func TestConvolve(t *testing.T) {
	simdtest.Run(t, 200, func(tc simdtest.Case) {
		c := generateConvolution(tc, simdtest.Choose(tc, schema.Int8, schema.Int8, schema.Uint8, schema.Int16, schema.Float32))
		src := c.GenerateInput(tc)
		actual, _, _ := convolve(tc, c, src)
		c.AssertOutput(tc, actual, c.ComputeReference(src))
	})
}

// The sum of two products of -128 and -128 overflows int16.
func TestConvolveMinimumBytes(t *testing.T) {
	simdtest.Run(t, 20, func(tc simdtest.Case) {
		c := generateConvolution(tc, schema.Int8)
		c.Weights, c.WeightZeroPoint, c.InputZeroPoint = schema.Int8, 0, 0
		c.Output, c.Requantization = schema.Int8, gemmtest.GenerateRequantization(tc, schema.Int8, c.OutputChannelCount, 19)
		c.WeightData = bytes.Repeat([]byte{simdtest.Choose[byte](tc, 0x80, 0x81)}, len(c.WeightData))
		src := bytes.Repeat([]byte{0x80}, c.Y.InputSize*c.X.InputSize*c.InputChannelCount)
		actual, _, _ := convolve(tc, c, src)
		c.AssertOutput(tc, actual, c.ComputeReference(src))
	})
}

// In a trained uint8 layer, only a few weights exceed int8 after the zero point is subtracted.
func TestConvolveOutlierWeights(t *testing.T) {
	simdtest.Run(t, 60, func(tc simdtest.Case) {
		c := generateConvolution(tc, schema.Uint8)
		c.Weights, c.WeightZeroPoint = schema.Uint8, int32(simdtest.Choose(tc, 100, 127, 129, 150))
		for i := range c.WeightData {
			weight := tc.IntBetween(-127, 127)
			if tc.IntN(200) == 0 {
				weight = simdtest.Choose(tc, -255, -129, -128, 128, 255)
			}
			c.WeightData[i] = byte(min(max(weight+int(c.WeightZeroPoint), 0), 255))
		}
		src := c.GenerateInput(tc)
		actual, _, _ := convolve(tc, c, src)
		c.AssertOutput(tc, actual, c.ComputeReference(src))
	})
}

// The inputs are not integers, so a different order of additions would change the result.
func TestClippedPlanAddsInTheSameOrder(t *testing.T) {
	simdtest.Run(t, 200, func(tc simdtest.Case) {
		c := generateConvolution(tc, schema.Float32)
		src := schema.BytesOf(simdtest.RandomFloats(tc, c.Y.InputSize*c.X.InputSize*c.InputChannelCount, 3))
		expected, plan, packed := convolve(tc, c, src)
		if !Select(tc.ISA).SupportsClipping(plan.config, c.InputChannelCount, c.Y, c.X) {
			tc.Skip("the windows cannot be clipped")
		}
		actual := simdtest.NewGuarded[byte](tc, c.OutputBytes())
		plan.NewClippedPlan().Run(actual, src, packed, 0, c.Y.OutputSize)
		c.AssertOutput(tc, actual, expected)
	})
}

func TestComputeWeightRange(t *testing.T) {
	for _, c := range []struct {
		weights   []byte
		zeroPoint int32
		expected  WeightRange
	}{
		{weights: []byte{0, 255}, zeroPoint: 128, expected: fitsInt8},
		{weights: []byte{1, 255}, zeroPoint: 128, expected: fitsSymmetricInt8},
		{weights: []byte{0, 255}, zeroPoint: 127, expected: fitsSumOfTwoInt8},
		{weights: []byte{0}, zeroPoint: 255, expected: fitsSumOfTwoInt8},
		{weights: []byte{255}, zeroPoint: 0, expected: needsInt16},
		{weights: nil, zeroPoint: 128, expected: needsInt16},
	} {
		if actual := ComputeWeightRange(c.weights, schema.Uint8, c.zeroPoint); actual != c.expected {
			t.Errorf("weights %v with the zero point %d have the range %d, expected %d", c.weights, c.zeroPoint, actual, c.expected)
		}
	}
}
