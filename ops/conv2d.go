package ops

import (
	"cmp"

	"github.com/tflrun/tflrun/ops/internal/conv"
	"github.com/tflrun/tflrun/schema"
)

// Conv2D is the CONV_2D operator.
var Conv2D = &Operator{
	Code: schema.OpConv2D, Inputs: 2, OptionalInputs: 1, Outputs: 1, Types: Float32 | Quantized, Prepare: prepareConv2D,
	Notes:        "groups; int4 weights; hybrid",
	Quantization: QuantizationRule{Scales: FreeScales, Operands: []int{0}, Weights: &WeightRule{weightsInput, biasInput, 0}},
}

// DepthwiseConv2D is the DEPTHWISE_CONV_2D operator.
var DepthwiseConv2D = &Operator{
	Code: schema.OpDepthwiseConv2D, Inputs: 2, OptionalInputs: 1, Outputs: 1, Types: Float32 | Quantized, Prepare: prepareDepthwiseConv2D,
	Notes:        "int4 weights; hybrid",
	Quantization: QuantizationRule{Scales: FreeScales, Operands: []int{0}, Weights: &WeightRule{weightsInput, biasInput, 3}},
}

// newConv2D returns a linear with the geometry of a 2-D convolution of one group, and sets the output shape.
func newConv2D(n *Node, options *schema.Conv2DOptions, channelAxis int) (l *linear, err error) {
	l = newLinear(n, 0, biasInput, channelAxis, options.Activation)
	input, weights := l.inputTensor, l.weightsTensor
	if err := cmp.Or(input.CheckRank(4), weights.CheckRank(4)); err != nil {
		return nil, err
	}
	params := conv.Params{BatchSize: input.Shape[0], InputChannelCount: input.Shape[3], OutputChannelCount: l.outputChannelCount(), GroupCount: 1}
	if params.Y, err = newWindowAxis(input.Shape[1], weights.Shape[1], options.StrideH, options.DilationH, options.Padding); err != nil {
		return nil, err
	}
	if params.X, err = newWindowAxis(input.Shape[2], weights.Shape[2], options.StrideW, options.DilationW, options.Padding); err != nil {
		return nil, err
	}
	l.geometry = newSingleGeometry(params, weights)
	l.op.BiasOption = options.BiasType
	l.op.Pointwise = max(params.Y.KernelSize, params.X.KernelSize, options.StrideH, options.StrideW) == 1
	return l, n.SetShape(0, schema.Shape{params.BatchSize, params.Y.OutputSize, params.X.OutputSize, params.OutputChannelCount})
}

func prepareConv2D(n *Node) (Eval, error) {
	l, err := newConv2D(n, Options[schema.Conv2DOptions](n), 0)
	if err != nil {
		return nil, err
	}
	params, channelsPerGroup := l.firstParams(), l.weightsTensor.Shape[3]
	if channelsPerGroup == 0 || params.InputChannelCount == 0 || params.InputChannelCount%channelsPerGroup != 0 {
		return nil, l.newChannelMismatchError()
	}
	params.GroupCount = params.InputChannelCount / channelsPerGroup
	if params.OutputChannelCount%params.GroupCount != 0 {
		return nil, l.newChannelMismatchError()
	}
	l.op.Grouped = params.GroupCount > 1
	l.op.HasOneChannelPerGroup = channelsPerGroup == 1 && params.OutputChannelCount == params.GroupCount
	if params.Y.IsGlobal() && params.X.IsGlobal() && !l.op.Grouped { // common in streaming models
		*params = conv.NewMatMulParams(params.BatchSize, params.Depth(), params.OutputChannelCount)
	}
	return l.prepare()
}

func prepareDepthwiseConv2D(n *Node) (Eval, error) {
	options := Options[schema.DepthwiseConv2DOptions](n)
	l, err := newConv2D(n, &schema.Conv2DOptions{
		Padding: options.Padding, StrideW: options.StrideW, StrideH: options.StrideH,
		DilationW: options.DilationW, DilationH: options.DilationH, Activation: options.Activation,
	}, 3)
	if err != nil {
		return nil, err
	}
	// TFLite derives the depth multiplier from the shapes, since the option is wrong in old files.
	params := l.firstParams()
	if params.InputChannelCount == 0 || params.OutputChannelCount%params.InputChannelCount != 0 || l.weightsTensor.Shape[0] != 1 {
		return nil, l.newChannelMismatchError()
	}
	params.GroupCount = params.InputChannelCount
	params.IsDepthwise = true
	l.op.UnsupportedByXNNPACK = options.DepthMultiplier <= 0 || params.OutputChannelCount%options.DepthMultiplier != 0
	l.op.HasOneChannelPerGroup = params.OutputChannelCount == params.InputChannelCount
	l.op.FitsDepthwise3x3 = l.op.HasOneChannelPerGroup && options.DilationH == 1 && options.DilationW == 1 && fitsDepthwise3x3(params)
	return l.prepare()
}

// fitsDepthwise3x3 reports whether TFLite's ARM64 3x3 depthwise kernel accepts the window and the channel count of params.
func fitsDepthwise3x3(params *conv.Params) bool {
	y, x := params.Y, params.X
	if y.KernelSize != 3 || x.KernelSize != 3 || y.Stride != x.Stride || y.Stride > 2 || y.Padding != x.Padding || params.InputChannelCount%8 != 0 {
		return false
	}
	// The padding at the end must not exceed that at the start.
	isCovered := y.Extent(y.OutputSize) <= y.InputSize+2*y.Padding && x.Extent(x.OutputSize) <= x.InputSize+2*x.Padding
	return isCovered && (y.InputSize == 1) == (x.InputSize == 1)
}
