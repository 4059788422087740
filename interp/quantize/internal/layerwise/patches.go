package layerwise

import (
	"math/rand/v2"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// Patches views the input of a linear operator as the rows of a matrix multiplication (im2col). A row has TapCount runs
// of ChannelCount values.
type Patches struct {
	TapCount, ChannelCount int
	RowCount               int
	y, x                   window.Axis
}

// NewPatches returns the geometry of op for an input and weights of the given shapes. An operator other than a
// convolution multiplies contiguous rows of depth values.
func NewPatches(op *schema.Operator, input, weights schema.Shape, depth int) Patches {
	var options schema.Conv2DOptions
	switch o := op.Options.(type) {
	case *schema.Conv2DOptions:
		options = *o
	case *schema.DepthwiseConv2DOptions:
		options = schema.Conv2DOptions{Padding: o.Padding, StrideH: o.StrideH, StrideW: o.StrideW, DilationH: o.DilationH, DilationW: o.DilationW}
	default:
		return Patches{TapCount: 1, ChannelCount: depth, RowCount: input.Elements() / depth, y: window.Pointwise(1), x: window.Pointwise(1)}
	}
	y := newAxis(input[1], weights[1], options.StrideH, options.DilationH, options.Padding)
	x := newAxis(input[2], weights[2], options.StrideW, options.DilationW, options.Padding)
	return Patches{TapCount: weights[1] * weights[2], ChannelCount: input[3], RowCount: input[0] * y.OutputSize * x.OutputSize, y: y, x: x}
}

func newAxis(inputSize, kernelSize, stride, dilation int, padding schema.Padding) window.Axis {
	a := window.Axis{InputSize: inputSize, KernelSize: kernelSize, Stride: stride, Dilation: dilation}
	if padding == schema.PaddingValid {
		a.OutputSize = max(inputSize-a.Extent(1)+stride, 0) / stride
		return a
	}
	a.OutputSize = intmath.DivideRoundUp(inputSize, stride)
	a.Padding = max(a.Extent(a.OutputSize)-inputSize, 0) / 2
	return a
}

// SelectRows returns up to maxCount row indices by stratified sampling.
func (p Patches) SelectRows(maxCount int, random *rand.Rand) []int {
	rows := make([]int, min(maxCount, p.RowCount))
	for i := range rows {
		begin, end := int64(i)*int64(p.RowCount)/int64(len(rows)), int64(i+1)*int64(p.RowCount)/int64(len(rows))
		rows[i] = int(begin + random.Int64N(end-begin))
	}
	return rows
}

// ReadRow writes one dequantized row of data to dst, which must hold zeros. params.Type is Float32, Int8 or Int16.
func (p Patches) ReadRow(dst []float32, data []byte, params pal.QuantizationParams, row int) {
	outputX, outputY := row%p.x.OutputSize, row/p.x.OutputSize%p.y.OutputSize
	batch := row / p.x.OutputSize / p.y.OutputSize
	for tap := range p.TapCount {
		y := p.y.InputStart(outputY) + tap/p.x.KernelSize*p.y.Dilation
		x := p.x.InputStart(outputX) + tap%p.x.KernelSize*p.x.Dilation
		if y < 0 || y >= p.y.InputSize || x < 0 || x >= p.x.InputSize {
			continue
		}
		run, offset := dst[tap*p.ChannelCount:][:p.ChannelCount], ((batch*p.y.InputSize+y)*p.x.InputSize+x)*p.ChannelCount
		switch params.Type {
		case schema.Int8:
			dequantize(run, schema.View[int8](data)[offset:], params)
		case schema.Int16:
			dequantize(run, schema.View[int16](data)[offset:], params)
		default:
			copy(run, schema.View[float32](data)[offset:])
		}
	}
}

func dequantize[T int8 | int16](dst []float32, src []T, params pal.QuantizationParams) {
	for i, value := range src[:len(dst)] {
		dst[i] = params.Scale * float32(int32(value)-params.ZeroPoint)
	}
}
