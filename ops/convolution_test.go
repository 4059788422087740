package ops_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

// These convolutions are large enough for a fast algorithm that mixes the inputs of neighboring windows to be profitable.
const denseImageSize, denseChannelCount = 32, 32

// runDense3x3 returns the float32 output of a 3x3 convolution with SAME padding.
func runDense3x3(t *testing.T, isa string, image, weights []float32) []float32 {
	t.Helper()
	options := &schema.Conv2DOptions{Padding: schema.PaddingSame, StrideW: 1, StrideH: 1, DilationW: 1, DilationH: 1}
	output, err := modelCall{schema.OpConv2D, options, newOutputTensor(schema.Float32, 0), []schema.Tensor{
		newTensor("", schema.Float32, 0, image, 1, denseImageSize, denseImageSize, denseChannelCount),
		newTensor("weights", schema.Float32, 0, weights, denseChannelCount, 3, 3, denseChannelCount),
	}}.run(t, interp.WithISA(isa))
	if err != nil {
		t.Fatal(err)
	}
	return schema.View[float32](output)
}

// countPixelsInWindow returns how many pixels for which isSelected holds are in the 3x3 window around pixel.
func countPixelsInWindow(pixel int, isSelected func(pixel int) bool) (count int) {
	y, x := pixel/denseImageSize, pixel%denseImageSize
	for row := max(y-1, 0); row < min(y+2, denseImageSize); row++ {
		for column := max(x-1, 0); column < min(x+2, denseImageSize); column++ {
			if isSelected(row*denseImageSize + column) {
				count++
			}
		}
	}
	return count
}

func TestFloatConvolutionOfMaskIsExact(t *testing.T) {
	isMasked := func(pixel int) bool { return pixel%37 == 0 }
	mask := make([]float32, denseImageSize*denseImageSize*denseChannelCount)
	for i := range mask {
		if isMasked(i / denseChannelCount) {
			mask[i] = 1
		}
	}
	ones := slices.Repeat([]float32{1}, denseChannelCount*9*denseChannelCount)
	for _, isa := range interp.ISAs() {
		for i, actual := range runDense3x3(t, isa, mask, ones) {
			expected := float32(denseChannelCount * countPixelsInWindow(i/denseChannelCount, isMasked))
			if actual != expected {
				t.Fatalf("%s: output %d is %v, expected %v", isa, i, actual, expected)
			}
		}
	}
}

func TestFloatOutlierAffectsOnlyItsWindows(t *testing.T) {
	const outlierPixel = 13*denseImageSize + 13
	random := rand.New(rand.NewPCG(9, 10))
	generateFractions := func(count int) []float32 {
		values := make([]float32, count)
		for i := range values {
			values[i] = random.Float32() - 0.5
		}
		return values
	}
	image := generateFractions(denseImageSize * denseImageSize * denseChannelCount)
	weights := generateFractions(denseChannelCount * 9 * denseChannelCount)
	for _, isa := range interp.ISAs() {
		expected := runDense3x3(t, isa, image, weights)
		for _, outlier := range []float32{-9999, 1e6} {
			withOutlier := slices.Clone(image)
			withOutlier[outlierPixel*denseChannelCount] = outlier
			for i, actual := range runDense3x3(t, isa, withOutlier, weights) {
				readsOutlier := countPixelsInWindow(i/denseChannelCount, func(pixel int) bool { return pixel == outlierPixel }) > 0
				if (actual != expected[i]) != readsOutlier {
					t.Fatalf("%s: output %d is %v with the outlier %v and %v without; its window contains the outlier: %t",
						isa, i, actual, outlier, expected[i], readsOutlier)
				}
			}
		}
	}
}

// LiteRT 2.5.1 rejects a nonzero zero point in any channel of a hybrid matrix multiplication, and ignores it in a convolution.
func TestHybridWeightZeroPoint(t *testing.T) {
	convOptions := &schema.Conv2DOptions{StrideW: 1, StrideH: 1, DilationW: 1, DilationH: 1}
	for _, c := range []struct {
		code       schema.OpCode
		options    any
		weightType schema.Type
		shape      []int
		isRejected bool
	}{
		{code: schema.OpFullyConnected, weightType: schema.Int8, shape: []int{2, 2}, isRejected: true},
		{code: schema.OpFullyConnected, weightType: schema.Uint8, shape: []int{2, 2}, isRejected: true},
		{code: schema.OpFullyConnected, weightType: schema.Int4, shape: []int{2, 2}, isRejected: true},
		{code: schema.OpBatchMatMul, options: &schema.BatchMatMulOptions{AdjY: true}, weightType: schema.Int8, shape: []int{2, 2}, isRejected: true},
		{code: schema.OpConv2D, options: convOptions, weightType: schema.Int8, shape: []int{2, 1, 1, 2}},
	} {
		for _, zeroPoints := range [][]int64{{3}, {0, 3}} {
			weights := newZeroTensor(c.weightType, c.shape...)
			weights.Name = "weights"
			weights.Quantization = &schema.Quantization{Scales: slices.Repeat([]float32{1}, len(zeroPoints)), ZeroPoints: zeroPoints}
			call := newLinearCall(c.code, c.options, schema.Float32, newZeroTensor(schema.Float32, c.shape...), weights)
			for profile, isLiteRT := range map[string]bool{"reference": false, "litert": true, "xnnpack": true} {
				_, err := call.run(t, interp.WithNumerics(profile))
				expectsError := c.isRejected && isLiteRT
				if expectsError && !errors.Is(err, schema.ErrUnsupported) || !expectsError && err != nil {
					t.Errorf("%v with %v zero points %v under %s: error %v, expected an error: %t", c.code, c.weightType, zeroPoints, profile, err, expectsError)
				}
			}
		}
	}
}
