package ops

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/ops/internal/conv"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// The input indices of a transposed convolution. Input 0 is the output shape.
const (
	transposedInput = 2
	transposedBias  = 3
)

// TransposeConv is the TRANSPOSE_CONV operator.
var TransposeConv = &Operator{
	Code: schema.OpTransposeConv, Inputs: 3, OptionalInputs: 1, Outputs: 1, Types: Float32 | Quantized, TypedInput: transposedInput,
	Notes: "hybrid", Prepare: prepareTransposeConv,
	Quantization: QuantizationRule{Scales: FreeScales, Operands: []int{transposedInput}, Weights: &WeightRule{weightsInput, transposedBias, 0}},
}

// convolutionPhase is the stride-1 convolution that computes, along one axis of a transposed convolution, the outputs
// firstOutput, firstOutput+outputStride, and so on. An ordinary convolution has a single phase.
type convolutionPhase struct {
	window.Axis
	firstOutput, outputStride int
	// The kernel consists of zeroTapCount zeros, and then tapCount taps of the operator's kernel: firstTap,
	// firstTap+tapStride, and so on. If tapCount is 0, it is a single zero.
	zeroTapCount, tapCount, firstTap, tapStride int
}

// newForwardPhase returns the phase of an ordinary convolution.
func newForwardPhase(axis window.Axis) convolutionPhase {
	return convolutionPhase{Axis: axis, outputStride: 1, tapCount: axis.KernelSize, tapStride: 1}
}

// listTransposedPhases returns the phases of the transpose of forward, applied to inputSize inputs.
func listTransposedPhases(n *Node, forward window.Axis, inputSize int) ([]convolutionPhase, error) {
	stride, outputSize := forward.Stride, forward.InputSize
	if err := n.Compiler.Reserve(subconvolutionBytes * int64(min(stride, outputSize))); err != nil {
		return nil, err
	}
	phases := make([]convolutionPhase, min(stride, outputSize))
	for i := range phases {
		phases[i] = convolutionPhase{Axis: window.Pointwise(inputSize), firstOutput: i, outputStride: stride}
		phases[i].OutputSize = intmath.DivideRoundUp(outputSize-i, stride)
	}
	// Tap k maps input i to output i*Stride + k*Dilation - Padding, so the last tap reads the earliest input.
	for tap := forward.KernelSize - 1; tap >= 0; tap-- {
		outputOffset := tap*forward.Dilation - forward.Padding
		phaseIndex := (outputOffset%stride + stride) % stride
		if phaseIndex >= len(phases) {
			continue
		}
		phase, padding := &phases[phaseIndex], (outputOffset-phaseIndex)/stride
		phase.tapCount++
		switch phase.tapCount {
		case 1:
			phase.firstTap = tap
			phase.Padding = padding
		case 2:
			phase.tapStride = tap - phase.firstTap
			phase.Dilation = phase.Padding - padding
		}
	}
	for i := range phases {
		// The planner needs a non-negative padding, so zero taps extend the kernel back to the first input.
		phase := &phases[i]
		phase.zeroTapCount = intmath.DivideRoundUp(max(-phase.Padding, 0), phase.Dilation)
		phase.Padding += phase.zeroTapCount * phase.Dilation
		phase.KernelSize = max(phase.zeroTapCount+phase.tapCount, 1)
	}
	return phases, nil
}

// weightStrides2D locates the weights of a 2-D convolution within an operator's weights. All values count elements.
type weightStrides2D struct {
	// inputChannelAxes gather the input channels of one tap into a contiguous array.
	inputChannelAxes []strided.Axis
	offset           int
	// These are the strides of the other axes.
	outputChannel, row, column int
}

// listSubconvolutions returns a subconvolution for each combination of a row phase and a column phase. params holds the
// batch size and the channel counts, and output the strides of the entire output.
func listSubconvolutions(
	n *Node, params conv.Params, rowPhases, columnPhases []convolutionPhase, weights weightStrides2D, output conv.Layout,
) ([]subconvolution, error) {
	if err := n.Compiler.Reserve(subconvolutionBytes * int64(len(rowPhases)) * int64(len(columnPhases))); err != nil {
		return nil, err
	}
	var subconvolutions []subconvolution
	for _, y := range rowPhases {
		for _, x := range columnPhases {
			params.Y, params.X = y.Axis, x.Axis
			kernelRowSize := x.KernelSize * params.InputChannelCount
			slice := newWeightSlice(append([]strided.Axis{
				{Count: params.OutputChannelCount, DstStride: y.KernelSize * kernelRowSize, SrcStride: weights.outputChannel},
				{Count: y.tapCount, DstStride: kernelRowSize, SrcStride: y.tapStride * weights.row},
				{Count: x.tapCount, DstStride: params.InputChannelCount, SrcStride: x.tapStride * weights.column},
			}, weights.inputChannelAxes...)...)
			slice.srcOffset = weights.offset + y.firstTap*weights.row + x.firstTap*weights.column
			slice.dstOffset = y.zeroTapCount*kernelRowSize + x.zeroTapCount*params.InputChannelCount
			subconvolutions = append(subconvolutions, subconvolution{
				params: params, weights: slice,
				outputStrides: &conv.Layout{
					ImageStride: output.ImageStride, RowStride: y.outputStride * output.RowStride, PixelStride: x.outputStride * output.PixelStride,
				},
				outputOffset: y.firstOutput*output.RowStride + x.firstOutput*output.PixelStride,
			})
		}
	}
	return subconvolutions, nil
}

// readOutputShapeOperand returns the value of input 0. TFLite Micro does not read it, so under its profiles the shape in
// the file replaces a value that is not constant.
func readOutputShapeOperand(n *Node) ([]int, error) {
	if output := n.Outputs[0]; n.Numerics.UsesStoredTransposeConvShape && !n.Inputs[0].IsConstant() && !slices.Contains(output.ShapeSignature, -1) {
		return slices.Clone(output.Shape), nil
	}
	return n.Ints(0)
}

// readTransposedShape sets the output shape to the value of input 0. inputChannelAxis is an axis of the weights.
func (l *linear) readTransposedShape(rank, inputChannelAxis int) error {
	shape, err := readOutputShapeOperand(l.n)
	if err := cmp.Or(l.inputTensor.CheckRank(rank), l.weightsTensor.CheckRank(rank), err); err != nil {
		return err
	}
	return l.setTransposedShape(shape, rank, inputChannelAxis)
}

// setTransposedShape validates shape against the batch size and the channels of the operands, and makes it the output shape.
func (l *linear) setTransposedShape(shape []int, rank, inputChannelAxis int) error {
	input, weights := l.inputTensor, l.weightsTensor
	if input.Shape[rank-1] != weights.Shape[inputChannelAxis] {
		return l.newChannelMismatchError()
	}
	if len(shape) != rank || shape[0] != input.Shape[0] || shape[rank-1] != l.outputChannelCount() {
		return schema.Invalidf("the output shape %.200v does not fit input %q of shape %v and %d output channels",
			schema.Shape(shape), input.Name, input.Shape, l.outputChannelCount())
	}
	if err := l.n.SetShape(0, shape); err != nil {
		return err
	}
	if input.Elements() == 0 && l.n.Outputs[0].Elements() > 0 {
		return schema.Invalidf("input %q of shape %v is empty, but the output of shape %v is not", input.Name, input.Shape, shape)
	}
	return nil
}

// splitTransposedAxis returns the phases along an axis of the input and the output.
func (l *linear) splitTransposedAxis(axis, kernelSize, stride, dilation int, padding schema.Padding) ([]convolutionPhase, error) {
	inputSize := l.inputTensor.Shape[axis]
	forward, err := newWindowAxis(l.n.Outputs[0].Shape[axis], kernelSize, stride, dilation, padding)
	if err != nil {
		return nil, err
	}
	if padding == schema.PaddingSame && kernelSize < stride || forward.OutputSize != inputSize {
		l.op.UnsupportedByXNNPACK = true
	}
	return listTransposedPhases(l.n, forward, inputSize)
}

func prepareTransposeConv(n *Node) (Eval, error) {
	options := Options[schema.TransposeConvOptions](n)
	l := newLinear(n, transposedInput, transposedBias, 0, options.Activation)
	if err := l.readTransposedShape(4, 3); err != nil {
		return nil, err
	}
	l.op.UnsupportedByXNNPACK = !n.Inputs[0].isStatic()
	l.op.BiasOption = options.BiasType
	return l.prepareTransposed2D(options.StrideH, options.StrideW, options.Padding)
}

// prepareTransposed2D returns the results of Prepare for a transposed 2-D convolution whose output shape is set.
func (l *linear) prepareTransposed2D(strideY, strideX int, padding schema.Padding) (Eval, error) {
	input, weights := l.inputTensor, l.weightsTensor
	rowPhases, rowErr := l.splitTransposedAxis(1, weights.Shape[1], strideY, 1, padding)
	columnPhases, columnErr := l.splitTransposedAxis(2, weights.Shape[2], strideX, 1, padding)
	if err := cmp.Or(rowErr, columnErr); err != nil {
		return nil, err
	}
	params := conv.Params{BatchSize: input.Shape[0], InputChannelCount: input.Shape[3], OutputChannelCount: l.outputChannelCount(), GroupCount: 1}
	weightStrides, outputStrides := computeStrides(weights.Shape), computeStrides(l.n.Outputs[0].Shape)
	subconvolutions, err := listSubconvolutions(l.n, params, rowPhases, columnPhases,
		weightStrides2D{
			inputChannelAxes: []strided.Axis{{Count: params.InputChannelCount, DstStride: 1, SrcStride: 1}},
			outputChannel:    weightStrides[0], row: weightStrides[1], column: weightStrides[2],
		},
		conv.Layout{ImageStride: outputStrides[0], RowStride: outputStrides[1], PixelStride: outputStrides[2]})
	if err != nil {
		return nil, err
	}
	l.geometry = geometry{
		subconvolutions: subconvolutions, batch: []batchEntry{{}}, matrixElementCount: weights.Elements(), columnPhaseCount: len(columnPhases),
	}
	return l.prepare()
}
