package winograd

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/internal/simdtest"
	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/pal/simd/gemm/gemmtest"
	"github.com/tflrun/tflrun/schema"
)

// generateConvolution returns a 3x3 convolution whose output is one row of tiles.
func generateConvolution(tc simdtest.Case, inputType schema.Type, depth int) *gemmtest.Convolution {
	if !Select(tc.ISA).IsAvailable() {
		tc.Skip("the instruction set has no Winograd microkernels")
	}
	newAxis := func(outputSize int) window.Axis {
		return window.Axis{InputSize: outputSize + 2, OutputSize: outputSize, KernelSize: 3, Stride: 1, Dilation: 1}
	}
	groupCount, shape := simdtest.Choose(tc, 1, 1, 2), Select(tc.ISA).NewShape(inputType, 1, 1, 1)
	c := &gemmtest.Convolution{
		BatchSize: 1, Y: newAxis(shape.OutputTileSize()), X: newAxis(tc.IntBetween(1, 1+400/depth)),
		InputChannelCount: groupCount * depth, OutputChannelCount: groupCount * tc.IntBetween(1, 70), GroupCount: groupCount,
	}
	c.GenerateOperands(tc, inputType, schema.Int8, schema.Uint8, schema.Int16, schema.Int32)
	c.IsConstant = true
	return c
}

func convolve(tc simdtest.Case, c *gemmtest.Convolution, src []byte) []byte {
	kernels := Select(tc.ISA)
	shape := kernels.NewShape(c.Input, c.InputChannelCount, c.OutputChannelCount, c.GroupCount)
	tileSize := shape.OutputTileSize()
	plan := kernels.NewPlan(shape, c.Operands(), false)
	input := c.PackInput(tc, src, shape.InputFormat(), tileSize, tileSize, kernels.OverreadBytes())
	width := c.X.OutputSize
	tileCount := (width-1)/tileSize + 1
	block := plan.NewBlock(tileCount, InputStrides{RowBytes: input.RowStride, PhaseBytes: input.PhaseStride, PixelBytes: input.PixelStride})
	outputs := Outputs{Pixels: make([]gemm.RowOffsets, tileSize*width), Windows: make([]Window, tileSize*width)}
	for pixel := range outputs.Pixels {
		y, x := pixel/width, pixel%width
		outputs.Windows[pixel] = Window{
			FirstColumn: int32(y*input.RowStride + input.ColumnOffset(x)), SecondColumn: int32(y*input.RowStride + input.ColumnOffset(x+1)),
		}
		outputs.Pixels[pixel] = gemm.RowOffsets{
			Src: int32(block.AccumulatorOffset(x/tileSize, y, x%tileSize)), Dst: int32(pixel * c.OutputChannelCount * c.Output.Size()),
		}
	}
	dst, packed := simdtest.NewGuarded[byte](tc, c.OutputBytes()), c.Pack(tc, plan)
	scratch := gemmtest.NewPoisoned(tc, block.ScratchBytes())
	block.TransformInput(scratch, input.Data, 0, tileCount)
	for panel := range shape.PanelCount {
		block.ComputePanel(dst, input.Data, packed, scratch, outputs, tileCount, panel)
	}
	return dst
}

func TestConvolve(t *testing.T) {
	simdtest.Run(t, 60, func(tc simdtest.Case) {
		c := generateConvolution(tc, simdtest.Choose(tc, schema.Int8, schema.Uint8, schema.Float32), tc.IntBetween(8, 70))
		src := c.GenerateInput(tc)
		c.AssertOutput(tc, convolve(tc, c, src), c.ComputeReference(src))
	})
}

// The largest weights that AcceptsWeights accepts, times inputs of -128, use all 26 bits.
func TestLargestExactWeights(t *testing.T) {
	simdtest.Run(t, 12, func(tc simdtest.Case) {
		c := generateConvolution(tc, schema.Int8, 300)
		c.Arithmetic = gemm.Arithmetic{Input: schema.Int8, Weights: schema.Int8, Output: schema.Int32, InputZeroPoint: c.InputZeroPoint}
		clear(c.WeightData)
		sign, remainingMagnitude := simdtest.Choose(tc, 1, -1), maxAccumulator/128
		for i := range c.Depth() {
			magnitude := min(remainingMagnitude, math.MaxInt8)
			c.WeightData[i] = byte(sign * magnitude)
			remainingMagnitude -= magnitude
		}
		if !Select(tc.ISA).AcceptsWeights(c.Operands()) {
			tc.Fatal("AcceptsWeights rejects weights at the limit")
		}
		src := bytes.Repeat([]byte{0x80}, len(c.GenerateInput(tc)))
		c.AssertOutput(tc, convolve(tc, c, src), c.ComputeReference(src))
		c.WeightData[c.Depth()-1] = byte(sign)
		if Select(tc.ISA).AcceptsWeights(c.Operands()) {
			tc.Error("AcceptsWeights accepts weights above the limit")
		}
	})
}

// generateFloats returns values whose sums have rounding errors.
func generateFloats(tc simdtest.Case, count int) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(tc.IntBetween(1, 1<<20)*simdtest.Choose(tc, -1, 1)) / 999_983
	}
	return values
}

// One extreme input must leave the bits of every output outside its windows unchanged. Within them, an infinite or NaN input
// must give what it does in a direct convolution.
func TestFloat32OutputDependsOnlyOnItsWindow(t *testing.T) {
	simdtest.Run(t, 60, func(tc simdtest.Case) {
		c := generateConvolution(tc, schema.Float32, tc.IntBetween(8, 30))
		c.Clamp = pal.Interval{Min: -math.MaxFloat32, Max: math.MaxFloat32}
		weights, src := generateFloats(tc, c.Depth()*c.OutputChannelCount), generateFloats(tc, c.Y.InputSize*c.X.InputSize*c.InputChannelCount)
		c.WeightData = schema.BytesOf(weights)
		expected := schema.View[float32](convolve(tc, c, schema.BytesOf(src)))

		inputY, inputX, inputChannel := tc.IntN(c.Y.InputSize), tc.IntN(c.X.InputSize), tc.IntN(c.InputChannelCount)
		extreme := float32(simdtest.Choose(tc, 1e30, math.Inf(1), math.Inf(-1), math.NaN()))
		src[(inputY*c.X.InputSize+inputX)*c.InputChannelCount+inputChannel] = extreme
		actual := schema.View[float32](convolve(tc, c, schema.BytesOf(src)))

		depth := c.InputChannelCount / c.GroupCount
		for i := range actual {
			pixel, channel := i/c.OutputChannelCount, i%c.OutputChannelCount
			tapY, tapX := inputY-pixel/c.X.OutputSize, inputX-pixel%c.X.OutputSize
			isInWindow := min(tapY, tapX) >= 0 && max(tapY, tapX) < 3 && channel/(c.OutputChannelCount/c.GroupCount) == inputChannel/depth
			isCorrect := actual[i] == expected[i]
			if isInWindow {
				product := float64(c.Clamp.Clamp(extreme * weights[(channel*tapCount+tapY*3+tapX)*depth+inputChannel%depth]))
				isCorrect = math.Abs(float64(actual[i])-product) < 1e-6*1e30 || math.IsNaN(product) && math.IsNaN(float64(actual[i]))
			}
			if !isCorrect {
				tc.Fatalf("with input (%d, %d, %d) = %g, output %d changed from %g to %g", inputY, inputX, inputChannel, extreme, i, expected[i], actual[i])
			}
		}
	})
}

func TestFloat32WeightsNeedBothSignsAndNoZeros(t *testing.T) {
	mixed := slices.Repeat([]float32{0.2, -0.1, 0.3}, 3)
	for name, test := range map[string]struct {
		lastChannel []float32
		expected    bool
	}{
		"both signs":    {mixed, true},
		"positive":      {slices.Repeat([]float32{0.2}, tapCount), false},
		"negative":      {slices.Repeat([]float32{-0.2}, tapCount), false},
		"zero":          {slices.Concat(mixed[1:], []float32{0}), false},
		"negative zero": {slices.Concat([]float32{float32(math.Copysign(0, -1))}, mixed[1:]), false},
	} {
		constants := &gemm.Constants{Weights: schema.BytesOf(slices.Concat(mixed, test.lastChannel))}
		o := &gemm.Operands{Weights: schema.Float32, ChannelCount: 2, Depth: tapCount, Constants: constants}
		if actual := Select(simd.Portable()).AcceptsWeights(o); actual != test.expected {
			t.Errorf("%s: AcceptsWeights returned %t, expected %t", name, actual, test.expected)
		}
	}
}
