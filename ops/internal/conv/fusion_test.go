package conv

import (
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// limitFloatOutputs keeps float outputs small enough for the next convolution to add them exactly.
func (c *testConvolution) limitFloatOutputs() {
	c.Clamp = pal.Interval{Min: -50, Max: 50}
	c.params.Clamp = c.Clamp
}

func TestShareLayout(t *testing.T) {
	sharedCount := 0
	simdtest.Run(t, 200, func(tc simdtest.Case) {
		producer := generateConvolution(tc, generateInputType(tc), generateInputShape(tc), schema.Int8, schema.Int8, schema.Uint8, schema.Int16)
		producer.limitFloatOutputs()
		consumer := generateConvolution(tc, producer.Output, producer.outputShape(), schema.Int8, schema.Int32)
		if consumer.params.MACs() > 1e6 || !SelectPlanner(tc.ISA).ShareLayout(&producer.params, &consumer.params) {
			return
		}
		sharedCount++
		src := producer.GenerateInput(tc)
		intermediate := producer.run(tc, producer.newPlan(tc), src)
		consumer.AssertOutput(tc, consumer.run(tc, consumer.newPlan(tc), intermediate), consumer.computeExpected(producer.computeExpected(src)))
	})
	if sharedCount == 0 {
		t.Error("no pair of convolutions shared a layout")
	}
}

// The test skips the profitability check, which needs images that would make the reference slow.
func TestFuseTiles(t *testing.T) {
	fusedCount := 0
	simdtest.Run(t, 60, func(tc simdtest.Case) {
		valueType := simdtest.Choose(tc, schema.Int8, schema.Uint8, schema.Float32)
		shape := [4]int{tc.IntBetween(1, 2), tc.IntBetween(60, 120), tc.IntBetween(2, 9), tc.IntBetween(1, 3)}
		var last *testConvolution
		var src, expected []byte
		for range 3 {
			next := generateConvolution(tc, valueType, shape, valueType)
			next.limitFloatOutputs()
			if next.params.MACs() > 3e6 || last != nil && !SelectPlanner(tc.ISA).fuseTiles(&last.params, &next.params) {
				break
			}
			if last == nil {
				src = next.GenerateInput(tc)
				expected = src
			} else {
				plan := last.newPlan(tc)
				next.params.Producer = &Producer{Plan: plan, PackedWeights: last.Pack(tc, plan)}
				fusedCount++
			}
			expected = next.computeExpected(expected)
			last, shape = next, next.outputShape()
		}
		if last != nil {
			last.AssertOutput(tc, last.run(tc, last.newPlan(tc), src), expected)
		}
	})
	if fusedCount == 0 {
		t.Error("no convolutions were fused")
	}
}

func TestTileFusionNeedsEnoughRowsForEachThread(t *testing.T) {
	const size, channelCount = 56, 144
	newParams := func(axis window.Axis, inputChannelCount int) Params {
		return Params{
			Input: schema.Int8, Weights: schema.Int8, Output: schema.Int8, BatchSize: 1, Y: axis, X: axis,
			InputChannelCount: inputChannelCount, OutputChannelCount: channelCount, GroupCount: 1,
		}
	}
	producer := newParams(window.Pointwise(size), 24)
	consumer := newParams(window.Axis{InputSize: size, OutputSize: size, KernelSize: 3, Stride: 1, Dilation: 1, Padding: 1}, channelCount)
	consumer.IsDepthwise, consumer.GroupCount = true, channelCount
	for threadCount, expected := range map[int]bool{1: true, 4: true, 8: false, 32: false} {
		consumer.ThreadCount = threadCount
		if actual := isTileFusionProfitable(&producer, &consumer, 1<<30); actual != expected {
			t.Errorf("with %d threads, fusion is profitable: %t, expected %t", threadCount, actual, expected)
		}
	}
}
