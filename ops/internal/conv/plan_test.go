package conv

import (
	"bytes"
	"testing"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/pal/simd/dwconv"
	"github.com/tflrun/tflrun/pal/simd/gemm/gemmtest"
	"github.com/tflrun/tflrun/schema"
)

// testConvolution is a reference convolution with the Params that describe it.
type testConvolution struct {
	*gemmtest.Convolution
	params Params
}

func buildParams(c *gemmtest.Convolution) Params {
	return Params{
		Arithmetic: c.Arithmetic, BatchSize: c.BatchSize, Y: c.Y, X: c.X,
		InputChannelCount: c.InputChannelCount, OutputChannelCount: c.OutputChannelCount, GroupCount: c.GroupCount,
		IsDepthwise: c.IsDepthwise, WeightRange: dwconv.ComputeWeightRange(c.WeightData, c.Weights, c.WeightZeroPoint),
		Constants: c.Operands().Constants, IsUnbiased: c.IsUnbiased, ThreadCount: 1,
	}
}

// newTestConvolution adds a random thread count, shrink level and lookup table to c.
func newTestConvolution(tc simdtest.Case, c *gemmtest.Convolution) *testConvolution {
	params := buildParams(c)
	params.ThreadCount = tc.IntBetween(1, 3)
	params.ShrinkLevel = tc.IntN(MaxShrinkLevel + 1)
	if c.Output.Size() == 1 && tc.IntN(4) == 0 {
		params.OutputLUT = (*[256]byte)(gemmtest.GenerateValues(tc, schema.Uint8, 256))
	}
	return &testConvolution{Convolution: c, params: params}
}

// generateConvolution returns a convolution of an input with the given NHWC shape.
func generateConvolution(tc simdtest.Case, inputType schema.Type, shape [4]int, outputTypes ...schema.Type) *testConvolution {
	height, width, channelCount := shape[1], shape[2], shape[3]
	kernelSize := simdtest.Choose(tc, 1, 1, 3, 3, 3, 5, tc.IntBetween(1, 4))
	c := &gemmtest.Convolution{
		BatchSize: shape[0], InputChannelCount: channelCount, GroupCount: 1, IsDepthwise: tc.IntN(2) == 0,
		Y:                  gemmtest.GenerateAxis(tc, height, kernelSize),
		X:                  gemmtest.GenerateAxis(tc, width, simdtest.Choose(tc, kernelSize, kernelSize, kernelSize, tc.IntBetween(1, 4))),
		OutputChannelCount: simdtest.Choose(tc, tc.IntBetween(1, 20), tc.IntBetween(1, 150), 8*tc.IntBetween(1, 8)),
	}
	if kernelSize == 1 && tc.IntN(2) == 0 {
		c.Y, c.X = window.Pointwise(height), window.Pointwise(width)
	}
	groupCount := tc.IntBetween(2, 6)
	if c.IsDepthwise {
		c.GroupCount = channelCount
		c.OutputChannelCount = channelCount * simdtest.Choose(tc, 1, 1, 1, 1, 1, 2, 3, 1+8*intmath.FromBool(channelCount < 20))
	} else if channelCount%groupCount == 0 {
		c.GroupCount = groupCount
		c.OutputChannelCount = intmath.RoundUp(c.OutputChannelCount, groupCount)
	}
	c.GenerateOperands(tc, inputType, outputTypes...)
	return newTestConvolution(tc, c)
}

func generateInputShape(tc simdtest.Case) [4]int {
	batchSize := simdtest.Choose(tc, 1, 1, 2)
	switch tc.IntN(12) {
	case 0: // many row tiles
		return [4]int{batchSize, tc.IntBetween(30, 70), tc.IntBetween(1, 30), tc.IntBetween(1, 8)}
	case 1: // weights beyond the L1 cache
		return [4]int{batchSize, tc.IntBetween(1, 7), tc.IntBetween(1, 3), tc.IntBetween(300, 900)}
	}
	channelCount := simdtest.Choose(tc, tc.IntBetween(1, 4), tc.IntBetween(1, 40), 8*tc.IntBetween(1, 12))
	return [4]int{batchSize, tc.IntBetween(1, 13), tc.IntBetween(1, 13), channelCount}
}

func generateInputType(tc simdtest.Case) schema.Type {
	return simdtest.Choose(tc, schema.Int8, schema.Int8, schema.Uint8, schema.Int16, schema.Float32)
}

func (c *testConvolution) outputShape() [4]int {
	return [4]int{c.BatchSize, c.Y.OutputSize, c.X.OutputSize, c.OutputChannelCount}
}

// computeExpected returns the reference output after the lookup table.
func (c *testConvolution) computeExpected(src []byte) []byte {
	dst := c.ComputeReference(src)
	if c.params.OutputLUT != nil {
		for i, value := range dst {
			dst[i] = c.params.OutputLUT[value]
		}
	}
	return dst
}

func (c *testConvolution) newPlan(tc simdtest.Case) *Plan {
	plan, err := SelectPlanner(tc.ISA).NewPlan(c.params)
	if err != nil {
		tc.Fatal(err)
	}
	return plan
}

// run computes the items of plan in two ranges: either the later one first, or in order with the output overlapping the input.
func (c *testConvolution) run(tc simdtest.Case, plan *Plan, src []byte) []byte {
	packed, scratch := c.Pack(tc, plan), gemmtest.NewPoisoned(tc, plan.ScratchBytes())
	dst := simdtest.NewGuarded[byte](tc, c.OutputBytes())
	if c.params.OutputLayout != nil {
		dst = gemmtest.NewPoisoned(tc, c.params.OutputLayout.Bytes)
	}
	plan.InvalidateLineBuffers(scratch)
	splitItem := tc.IntN(plan.ItemCount() + 1)
	if tc.IntN(2) == 0 {
		plan.Run(dst, src, packed, scratch, splitItem, plan.ItemCount())
		plan.Run(dst, src, packed, scratch, 0, splitItem)
		return dst
	}
	distance := intmath.RoundUp(plan.OverlapDistance(), 4)
	arena := gemmtest.NewPoisoned(tc, max(len(dst), distance+len(src)))
	copy(arena[distance:], src)
	plan.Run(arena, arena[distance:], packed, scratch, 0, splitItem)
	plan.Run(arena, arena[distance:], packed, scratch, splitItem, plan.ItemCount())
	return arena[:len(dst)]
}

// assertMatchesReference runs plan on a random input.
func (c *testConvolution) assertMatchesReference(tc simdtest.Case, plan *Plan) {
	tc.Helper()
	src := c.GenerateInput(tc)
	c.AssertOutput(tc, c.run(tc, plan, src), c.computeExpected(src))
}

func TestRandomConvolutions(t *testing.T) {
	simdtest.Run(t, 400, func(tc simdtest.Case) {
		c := generateConvolution(tc, generateInputType(tc), generateInputShape(tc), schema.Int8, schema.Int8, schema.Uint8, schema.Int16, schema.Int32)
		c.assertMatchesReference(tc, c.newPlan(tc))
	})
}

func TestSmallMatMuls(t *testing.T) {
	simdtest.Run(t, 200, func(tc simdtest.Case) {
		depth := simdtest.Choose(tc, tc.IntBetween(1, 9), tc.IntBetween(1, 99), 8*tc.IntBetween(1, 40), tc.IntBetween(600, 1500))
		matMul := gemmtest.NewMatMul(simdtest.Choose(tc, 1, 1, tc.IntBetween(2, 6)), depth, simdtest.Choose(tc, tc.IntBetween(1, 20), tc.IntBetween(1, 150)))
		matMul.GenerateOperands(tc, generateInputType(tc), schema.Int8, schema.Int16, schema.Int32)
		c := newTestConvolution(tc, matMul)
		c.assertMatchesReference(tc, c.newPlan(tc))
	})
}

// Without padding, a depthwise convolution reads some row tiles in place and packs others.
func TestUnpaddedDepthwiseConvolutions(t *testing.T) {
	simdtest.Run(t, 100, func(tc simdtest.Case) {
		generateAxis := func(stride, maxOutputSize int) window.Axis {
			a := window.Axis{OutputSize: tc.IntBetween(1, maxOutputSize), KernelSize: tc.IntBetween(1, 4), Stride: stride, Dilation: 1}
			a.InputSize = a.Extent(a.OutputSize) + tc.IntN(stride)
			return a
		}
		inputType, channelCount := simdtest.Choose(tc, schema.Uint8, schema.Int16, schema.Float32), tc.IntBetween(2, 40)
		depthwise := &gemmtest.Convolution{
			BatchSize: tc.IntBetween(1, 2), Y: generateAxis(tc.IntBetween(1, 3), simdtest.Choose(tc, 5, 60)), X: generateAxis(1, 9),
			InputChannelCount: channelCount, OutputChannelCount: channelCount, GroupCount: channelCount, IsDepthwise: true,
		}
		depthwise.GenerateOperands(tc, inputType, inputType)
		c := newTestConvolution(tc, depthwise)
		c.assertMatchesReference(tc, c.newPlan(tc))
	})
}

// The test forces Winograd's algorithm on convolutions that are too small to benefit from it.
func TestWinogradConvolutions(t *testing.T) {
	simdtest.Run(t, 100, func(tc simdtest.Case) {
		planner := SelectPlanner(tc.ISA)
		if !planner.winograd.IsAvailable() {
			tc.Skip("the instruction set has no Winograd microkernels")
		}
		generateAxis := func() window.Axis {
			a := window.Axis{InputSize: tc.IntBetween(1, 14), KernelSize: 3, Stride: 1, Dilation: 1, Padding: tc.IntN(3)}
			a.OutputSize = max(a.InputSize+a.Padding+tc.IntN(3)-2, 1)
			return a
		}
		groupCount := simdtest.Choose(tc, 1, 1, 2, 3)
		dense := &gemmtest.Convolution{
			BatchSize: simdtest.Choose(tc, 1, 1, 2), Y: generateAxis(), X: generateAxis(),
			InputChannelCount: groupCount * tc.IntBetween(8, 70), GroupCount: groupCount,
		}
		macsPerChannel := dense.BatchSize * dense.Y.OutputSize * dense.X.OutputSize * dense.Depth()
		dense.OutputChannelCount = groupCount * tc.IntBetween(1, min(150, 1+2_000_000/groupCount/macsPerChannel))
		dense.GenerateOperands(tc, simdtest.Choose(tc, schema.Int8, schema.Uint8, schema.Float32), schema.Int8, schema.Uint8, schema.Int16, schema.Int32)
		dense.IsConstant = true
		c := newTestConvolution(tc, dense)
		plan, err := planner.newPlan(c.params, func(*Params) algorithm { return algorithmWinograd })
		if err != nil {
			tc.Fatal(err)
		}
		c.assertMatchesReference(tc, plan)
	})
}

// Each variant changes one property that the packed weights may depend on, and most keep their size.
func TestEqualPackingKeysGiveEqualBytes(t *testing.T) {
	equalKeyCount := 0
	simdtest.Run(t, 150, func(tc simdtest.Case) {
		c := generateConvolution(tc, generateInputType(tc), generateInputShape(tc), schema.Int8, schema.Uint8)
		original := c.newPlan(tc)
		expected := c.Pack(tc, original)
		for name, modify := range map[string]func(params *Params){
			"height": func(params *Params) {
				params.Y.InputSize, params.Y.OutputSize = params.Y.InputSize+40, params.Y.OutputSize+10
			},
			"width":            func(params *Params) { params.X.OutputSize++ },
			"dilation":         func(params *Params) { params.X.Dilation++ },
			"stride":           func(params *Params) { params.Y.Stride = 4 - params.Y.Stride },
			"constants":        func(params *Params) { params.Constants = nil },
			"input zero point": func(params *Params) { params.InputZeroPoint ^= int32(intmath.FromBool(params.Input.Size() == 1)) },
			"requantization": func(params *Params) {
				params.Requantization = gemmtest.GenerateRequantization(tc, params.Output, params.OutputChannelCount, 16)
			},
		} {
			variant := *c
			modify(&variant.params)
			plan := variant.newPlan(tc)
			if plan.PackingKey() != original.PackingKey() {
				continue
			}
			equalKeyCount++
			if !bytes.Equal(c.Pack(tc, plan), expected) {
				tc.Errorf("changing the %s changes the packed weights, but not their key", name)
			}
		}
	})
	if equalKeyCount == 0 {
		t.Error("no two plans had equal keys")
	}
}
