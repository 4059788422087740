package conv

import (
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/gemm/gemmtest"
	"github.com/tflrun/tflrun/schema"
)

// generateSparseConvolution returns a pointwise convolution with pruned weights or a rectified input.
func generateSparseConvolution(tc simdtest.Case) *testConvolution {
	pointwise := &gemmtest.Convolution{
		BatchSize: tc.IntBetween(1, 2), Y: window.Pointwise(tc.IntBetween(4, 12)), X: window.Pointwise(tc.IntBetween(4, 12)),
		InputChannelCount: 8 * tc.IntBetween(4, 12), OutputChannelCount: simdtest.Choose(tc, tc.IntBetween(8, 130), 64, 128), GroupCount: 1,
	}
	pointwise.GenerateOperands(tc, schema.Float32)
	pointwise.IsConstant = true
	if tc.IntN(2) == 0 {
		gemmtest.Prune(tc, pointwise.WeightData)
	}
	c := newTestConvolution(tc, pointwise)
	c.params.HasRectifiedInput = true
	return c
}

// computeWithPostOps returns the reference output for a dense residual.
func (c *testConvolution) computeWithPostOps(src, residual []byte) []byte {
	unclamped := *c.Convolution
	unclamped.Clamp = pal.Unbounded()
	postOps, outputs := c.params.PostOps, schema.View[float32](unclamped.ComputeReference(src))
	for i, value := range outputs {
		pixel, channel := i/c.OutputChannelCount, i%c.OutputChannelCount
		if channel < postOps.ResidualChannelCount {
			value += schema.View[float32](residual)[pixel*postOps.ResidualChannelCount+channel]
		}
		value = c.Clamp.Clamp(value)
		if postOps.NegativeSlopes != nil && value < 0 {
			value *= postOps.NegativeSlopes[channel]
		}
		outputs[i] = value
	}
	return schema.BytesOf(outputs)
}

func TestPostOps(t *testing.T) {
	strategyCounts, inPlaceCount := map[strategy]int{}, 0
	simdtest.Run(t, 160, func(tc simdtest.Case) {
		c := generateConvolution(tc, schema.Float32, generateInputShape(tc))
		if tc.IntN(4) == 0 {
			c = generateSparseConvolution(tc)
		}
		channelCount, postOps := c.OutputChannelCount, &c.params.PostOps
		postOps.ResidualChannelCount = simdtest.Choose(tc, channelCount, channelCount, tc.IntN(channelCount), tc.IntN(channelCount)&^3)
		if tc.IntN(2) == 0 {
			postOps.NegativeSlopes = schema.View[float32](gemmtest.GenerateValues(tc, schema.Float32, channelCount))
		}
		if !SelectPlanner(tc.ISA).SupportsPostOps(&c.params) {
			return
		}
		plan, src := c.newPlan(tc), c.GenerateInput(tc)
		strategyCounts[plan.strategy]++
		gemmtest.Prune(tc, src)
		residual := gemmtest.GenerateValues(tc, schema.Float32, c.params.outputPixelCount()*postOps.ResidualChannelCount)
		expected, dst := c.computeWithPostOps(src, residual), gemmtest.NewPoisoned(tc, c.OutputBytes())
		if plan.CanOverwriteResidual() && tc.IntN(2) == 0 {
			dst = residual
			inPlaceCount++
		}
		packed, scratch, splitItem := c.Pack(tc, plan), gemmtest.NewPoisoned(tc, plan.ScratchBytes()), tc.IntN(plan.ItemCount()+1)
		plan.RunWithResidual(dst, src, residual, packed, scratch, splitItem, plan.ItemCount())
		plan.RunWithResidual(dst, src, residual, packed, scratch, 0, splitItem)
		c.AssertOutput(tc, dst, expected)
	})
	if strategyCounts[strategyTiledGEMM] == 0 || inPlaceCount == 0 {
		t.Errorf("the cases had the strategy counts %v, and %d ran in place", strategyCounts, inPlaceCount)
	}
}

func TestSparseConvolutions(t *testing.T) {
	simdtest.Run(t, 30, func(tc simdtest.Case) {
		c := generateSparseConvolution(tc)
		src := c.GenerateInput(tc)
		gemmtest.Prune(tc, src)
		c.AssertOutput(tc, c.run(tc, c.newPlan(tc), src), c.computeExpected(src))
	})
}
