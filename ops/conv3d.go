package ops

import (
	"cmp"

	"github.com/tflrun/tflrun/internal/window"
	"github.com/tflrun/tflrun/ops/internal/conv"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// Conv3D is the CONV_3D operator.
var Conv3D = &Operator{Code: schema.OpConv3D, Inputs: 2, OptionalInputs: 1, Outputs: 1, Types: Float32, Prepare: prepareConv3D}

// Conv3DTranspose is the CONV_3D_TRANSPOSE operator.
var Conv3DTranspose = &Operator{
	Code: schema.OpConv3DTranspose, Inputs: 3, OptionalInputs: 1, Outputs: 1, Types: Float32, TypedInput: transposedInput, Prepare: prepareConv3DTranspose,
}

// listStridesAndDilations returns the options of the depth, height and width axes.
func listStridesAndDilations(o *schema.Conv3DOptions) (strides, dilations [3]int) {
	return [3]int{o.StrideD, o.StrideH, o.StrideW}, [3]int{o.DilationD, o.DilationH, o.DilationW}
}

func prepareConv3D(n *Node) (Eval, error) {
	options := Options[schema.Conv3DOptions](n)
	l := newLinear(n, 0, biasInput, 4, options.Activation)
	input, weights := l.inputTensor, l.weightsTensor
	if err := cmp.Or(input.CheckRank(5), weights.CheckRank(5)); err != nil {
		return nil, err
	}
	if input.Shape[4] != weights.Shape[3] || input.Shape[4] == 0 {
		return nil, l.newChannelMismatchError()
	}
	strides, dilations := listStridesAndDilations(options)
	var phases [3][]convolutionPhase
	outputShape := schema.Shape{input.Shape[0], 0, 0, 0, l.outputChannelCount()}
	for i := range phases {
		axis, err := newWindowAxis(input.Shape[1+i], weights.Shape[i], strides[i], dilations[i], options.Padding)
		if err != nil {
			return nil, err
		}
		phases[i] = []convolutionPhase{newForwardPhase(axis)}
		outputShape[1+i] = axis.OutputSize
	}
	if err := n.SetShape(0, outputShape); err != nil {
		return nil, err
	}
	return l.prepare3D(phases, 3)
}

func prepareConv3DTranspose(n *Node) (eval Eval, err error) {
	options := Options[schema.Conv3DOptions](n)
	l := newLinear(n, transposedInput, transposedBias, 3, options.Activation)
	if err := l.readTransposedShape(5, 4); err != nil {
		return nil, err
	}
	strides, dilations := listStridesAndDilations(options)
	var phases [3][]convolutionPhase
	for i := range phases {
		if phases[i], err = l.splitTransposedAxis(1+i, l.weightsTensor.Shape[i], strides[i], dilations[i], options.Padding); err != nil {
			return nil, err
		}
	}
	return l.prepare3D(phases, 4)
}

// prepare3D computes each output plane as a 2-D convolution, whose input is the channel-wise concatenation of the input
// planes under the window. phases holds the phases of the depth, height and width axes, and inputChannelAxis is an axis of
// the weights.
func (l *linear) prepare3D(phases [3][]convolutionPhase, inputChannelAxis int) (Eval, error) {
	n, inputShape := l.n, l.inputTensor.Shape
	if err := cmp.Or(l.weightsTensor.WantType(Float32), l.validateTypes()); err != nil || n.Outputs[0].Elements() == 0 {
		return noOpEval, err
	}
	batchSize, height, width, channelCount := inputShape[0], inputShape[2], inputShape[3], inputShape[4]
	weightStrides, outputStrides := computeStrides(l.weightsTensor.Shape), computeStrides(n.Outputs[0].Shape)
	var concatenatedBytes int
	for _, z := range phases[0] {
		byteShape := schema.Shape{batchSize, z.OutputSize, height, width, z.KernelSize, channelCount, 4}
		if !byteShape.Valid() {
			return nil, schema.Unsupportedf("input %q of shape %v is too large for a kernel depth of %d", l.inputTensor.Name, inputShape, z.KernelSize)
		}
		concatenatedBytes = max(concatenatedBytes, byteShape.Elements())
	}
	concatenated := reserveScratchBuffer(n, concatenatedBytes)
	var evals []Eval
	for _, z := range phases[0] {
		// The concatenation can start at any plane, so it needs no leading zero taps.
		z.Padding -= z.zeroTapCount * z.Dilation
		z.KernelSize = max(z.tapCount, 1)
		params := conv.Params{BatchSize: z.OutputSize, InputChannelCount: z.KernelSize * channelCount, OutputChannelCount: l.outputChannelCount(), GroupCount: 1}
		weights := weightStrides2D{
			inputChannelAxes: []strided.Axis{
				{Count: z.tapCount, DstStride: channelCount, SrcStride: z.tapStride * weightStrides[0]},
				{Count: channelCount, DstStride: 1, SrcStride: weightStrides[inputChannelAxis]},
			},
			offset: z.firstTap * weightStrides[0], outputChannel: weightStrides[l.channelAxis], row: weightStrides[1], column: weightStrides[2],
		}
		output := conv.Layout{ImageStride: z.outputStride * outputStrides[1], RowStride: outputStrides[2], PixelStride: outputStrides[3]}
		subconvolutions, err := listSubconvolutions(n, params, phases[1], phases[2], weights, output)
		if err := cmp.Or(err, n.Compiler.Reserve(batchEntryBytes*int64(batchSize))); err != nil {
			return nil, err
		}
		l.geometry = geometry{
			subconvolutions: subconvolutions, matrixElementCount: l.weightsTensor.Elements(),
			prologue: []Eval{l.newConcatenatePlanesEval(concatenated, z.Axis)},
		}
		for i := range batchSize {
			l.batch = append(l.batch, batchEntry{
				inputOffset:  i * z.OutputSize * height * width * params.InputChannelCount,
				outputOffset: i*outputStrides[0] + z.firstOutput*outputStrides[1],
			})
		}
		eval, err := l.newBatchEval(concatenated, getOutputBuffer)
		if err != nil {
			return nil, err
		}
		evals = append(evals, eval)
		n.Traits.MACs += l.countMACs()
	}
	return sequenceEvals(evals...), nil
}

// newConcatenatePlanesEval returns the Eval that concatenates, channel-wise, the input planes under each window of z.
func (l *linear) newConcatenatePlanesEval(concatenated bufferFunc, z window.Axis) Eval {
	shape, input := l.inputTensor.Shape, l.input.buffer
	pixelCount, pixelBytes := shape[2]*shape[3], 4*shape[4]
	planeBytes := pixelCount * pixelBytes
	windowBytes := z.KernelSize * planeBytes
	copier := strided.Select(l.n.ISA).NewCopier(pixelBytes, []strided.Axis{{Count: pixelCount, DstStride: z.KernelSize * pixelBytes, SrcStride: pixelBytes}})
	return Parallel(shape[0]*z.OutputSize, float64(windowBytes)/16, func(f *Frame, _, begin, end int) {
		for item := begin; item < end; item++ {
			dst := concatenated(f)[item*windowBytes:][:windowBytes]
			firstPlane := z.InputStart(item % z.OutputSize)
			if firstPlane < 0 || firstPlane+z.Extent(1) > z.InputSize {
				clear(dst)
			}
			for tap := range z.KernelSize {
				plane := firstPlane + tap*z.Dilation
				if plane >= 0 && plane < z.InputSize {
					copier.Run(dst, tap*pixelBytes, input(f), (item/z.OutputSize*z.InputSize+plane)*planeBytes)
				}
			}
		}
	})
}
