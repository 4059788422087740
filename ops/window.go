package ops

import (
	"math"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/schema"
)

// newWindowAxis validates the window options of one spatial axis, and derives the output size and the padding.
func newWindowAxis(inputSize, kernelSize, stride, dilation int, padding schema.Padding) (window.Axis, error) {
	extent := (int64(kernelSize)-1)*int64(dilation) + 1
	if kernelSize < 1 || stride < 1 || dilation < 1 || extent+int64(inputSize)+int64(stride) > math.MaxInt32 {
		return window.Axis{}, schema.Invalidf("a window of size %d, stride %d and dilation %d is out of range", kernelSize, stride, dilation)
	}
	axis := window.Axis{InputSize: inputSize, KernelSize: kernelSize, Stride: stride, Dilation: dilation}
	switch padding {
	case schema.PaddingSame:
		axis.OutputSize = intmath.DivideRoundUp(inputSize, stride)
		axis.Padding = max(axis.Extent(axis.OutputSize)-inputSize, 0) / 2
	case schema.PaddingValid:
		axis.OutputSize = (inputSize + stride - int(extent)) / stride
	default:
		return axis, schema.Invalidf("the padding %v is unknown", padding)
	}
	if axis.OutputSize < 0 {
		return axis, schema.Invalidf("a window that spans %d does not fit an input of size %d", extent, inputSize)
	}
	return axis, nil
}
