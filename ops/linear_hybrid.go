package ops

import (
	"slices"

	"github.com/tflrun/tflrun/ops/internal/conv"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/dynquant"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

// hybridKernel holds the steps before and after the integer multiplication of a hybrid (dynamic-range quantized) operator:
// quantizing the float32 input, and rescaling the accumulators.
//
// A row is the set of inputs that share a scale: a pixel if isPerPixel is set, and otherwise an image.
type hybridKernel struct {
	kernels                     *dynquant.Kernels
	quantizer                   *dynquant.RowQuantizer
	input, quantized, rowParams bufferFunc
	bias                        operand
	// rescalers has an entry for each weight matrix, or for each row phase of a transposed convolution. An entry may cover
	// several consecutive pixels.
	rescalers []dynquant.Rescaler

	isPerPixel                bool
	rowCount, rowElementCount int
	// A quantized row takes rowBytes. It is stored as segmentCount segments, such as the lines of an image, which start at
	// firstSegmentOffset and are segmentStride bytes apart.
	rowBytes, segmentCount, segmentStride, firstSegmentOffset int
	// segmentStep, unless 0, says that only every segmentStep-th segment is read, and so quantized.
	segmentStep int
	// isPadded says that the rest of a quantized row must hold its zero point.
	isPadded bool
	// extraBytes follow the last row, so that a subconvolution with an input offset still gets a slice of full length.
	extraBytes int
}

// prepareHybrid returns the results of Prepare for a float32 input and integer weights.
func (l *linear) prepareHybrid() (Eval, error) {
	n, a := l.n, &l.arithmetic
	if a.Weights == schema.Uint8 {
		a.Weights = schema.Int8 // old converters gave signed weights this type
	}
	scales, err := l.listHybridScales()
	if err != nil {
		return nil, err
	}
	if err := l.validateHybridZeroPoints(); err != nil {
		return nil, err
	}
	rule := n.Numerics.SelectHybridRule(&l.op)
	if l.op.BlockSize > 0 || l.prefersUnpackedWeights() {
		return l.prepareUnpacked(scales, rule)
	}
	h := l.newHybridKernel(dynquant.Rescaler{Scales: scales, Rule: rule.Rescale, Clamp: n.acceptClampFusion(a.Clamp)})
	if err := l.widenWeights(); err != nil {
		return nil, err
	}
	weightSums, err := l.selectHybridTypes(h)
	if err != nil {
		return nil, err
	}
	l.planQuantizedLayout(h, weightSums != nil)
	h.quantizer = h.kernels.NewRowQuantizer(rule.Input, a.Input)
	quantize := h.newQuantizeEval(n)
	l.bias = operand{} // rescaling adds it
	if n.Fusion.SkipsRows {
		l.firstParams().ShrinkLevel = conv.MaxShrinkLevel // only entire row tiles are skipped
	}
	multiply, err := l.newBatchKernel(h.quantized, getOutputBuffer)
	if err != nil {
		return nil, err
	}
	if l.op.Code == schema.OpFullyConnected && h.isPerPixel {
		n.Traits.Fusions |= FuseSkipRows
		multiply.skipsRows = n.Fusion.SkipsRows
	}
	return sequenceEvals(slices.Concat(l.prologue, []Eval{quantize}, l.newMultiplyRescaleEvals(h, multiply, weightSums))...), nil
}

// validateHybridZeroPoints rejects weights with a nonzero zero point if the runtime of the numerics profile does. Otherwise
// the runtime ignores the zero points of hybrid weights, and so does tflrun.
func (l *linear) validateHybridZeroPoints() error {
	weights := l.weightsTensor
	if !l.n.Numerics.RequiresSymmetricHybridWeights(&l.op) {
		return nil
	}
	for _, zeroPoint := range weights.Quantization.ZeroPoints {
		if zeroPoint != 0 {
			return schema.Unsupportedf("%v weights %q have the zero point %d; with a float32 input, the %s numerics profile supports only 0",
				weights.Type, weights.Name, zeroPoint, l.n.Numerics.Name)
		}
	}
	return nil
}

// listHybridScales returns the weight scale of each output channel, which is 1 for blockwise weights.
func (l *linear) listHybridScales() (scales []float32, err error) {
	q := l.weightsTensor.Quantization
	if q != nil && q.Blocks != nil {
		scales, err = []float32{1}, l.validateBlocks()
	} else {
		scales, err = getChannelScales(l.weightsTensor, l.channelAxis)
	}
	if err != nil {
		return nil, err
	}
	if err := l.n.Compiler.Reserve(16 * int64(l.outputChannelCount())); err != nil {
		return nil, err
	}
	return slices.Repeat(scales, l.outputChannelCount()/len(scales)), nil
}

func (l *linear) newHybridKernel(rescaler dynquant.Rescaler) *hybridKernel {
	h := &hybridKernel{
		kernels: dynquant.Select(l.n.ISA), input: l.input.buffer, bias: l.bias, rescalers: []dynquant.Rescaler{rescaler},
		isPerPixel: l.n.Numerics.QuantizesEachPixel(&l.op), rowElementCount: l.firstParams().InputChannelCount, segmentCount: 1,
	}
	if !h.isPerPixel {
		h.rowElementCount = l.inputTensor.Shape[1:].Elements()
	}
	h.rowCount = l.inputTensor.Elements() / h.rowElementCount
	h.rowParams = reserveScratchBuffer(l.n, multiplySizes(4*dynquant.RowParamCount, h.rowCount))
	if l.biasTensor == nil {
		h.bias = operand{data: make([]byte, 4*l.outputChannelCount())}
	}
	return h
}

// selectHybridTypes sets the types that the microkernels multiply. 8-bit inputs are fastest, but keep their zero point. For
// them it returns the weight sums that correct for it, for each subconvolution and each matrix.
func (l *linear) selectHybridTypes(h *hybridKernel) (weightSums [][]float32, err error) {
	a := &l.arithmetic
	kernels := gemm.Select(l.n.ISA)
	a.Input = kernels.PreferredInputType()
	isSingleMatrix := len(l.weights.data) == l.matrixElementCount
	if kernels.HasNonSaturatingKernels() && isSingleMatrix && l.op.RowCount > gemm.MaxMemoryBoundRowCount {
		a.Input = schema.Uint8
	}
	a.Output = schema.Int32
	a.Clamp = pal.Unbounded()
	switch {
	case l.firstParams().IsDepthwise:
		// The float32 microkernel is exact on integers this small.
		a.Input, a.Weights, a.Output = schema.Float32, schema.Float32, schema.Float32
		h.rescalers[0].HasFloatAccumulators = true
		cast := elementwise.Select(l.n.ISA).NewCast(schema.Int8, schema.Float32)
		l.weights, err = l.convertOperand(l.weights, 4*l.matrixElementCount, func(dst, src []byte) { cast.Apply(dst, src) })
		return nil, err
	case a.Input.Size() > 1 || !l.weightsTensor.IsConstant() || l.bias.isDynamic():
		a.Input = schema.Int16
		return nil, nil
	}
	const rescalerBytes = 1 << 10
	rescalerCount := int64(len(l.subconvolutions)) * int64(len(l.weights.data)/l.matrixElementCount)
	if err := l.n.Compiler.Reserve(rescalerCount * (rescalerBytes + 16*int64(l.outputChannelCount()))); err != nil {
		return nil, err
	}
	for i := range l.subconvolutions {
		sub := &l.subconvolutions[i]
		for weights := range l.gatherMatrices(sub) {
			weightSums = append(weightSums, h.kernels.ComputeWeightSums(weights, sub.params.Depth()))
		}
	}
	return weightSums, nil
}

// planQuantizedLayout sets the layout of the quantized rows. keepsZeroPoint says that they have 8 bits.
func (l *linear) planQuantizedLayout(h *hybridKernel, keepsZeroPoint bool) {
	h.rowBytes = h.rowElementCount * l.arithmetic.Input.Size()
	if keepsZeroPoint {
		l.makePaddingExplicit(h)
	}
	y := l.firstParams().Y
	if len(l.subconvolutions) == 1 && y.KernelSize == 1 && y.Stride > 1 && y.Padding == 0 && !h.isPadded {
		h.segmentCount = y.InputSize
		h.segmentStride = h.rowBytes / y.InputSize
		h.segmentStep = y.Stride
	}
}

// makePaddingExplicit moves the padding of every subconvolution into the quantized 8-bit input, because its zero point is
// known only during Eval.
func (l *linear) makePaddingExplicit(h *hybridKernel) {
	var padding SpatialPadding
	for i := range l.subconvolutions {
		y, x := l.subconvolutions[i].params.Y, l.subconvolutions[i].params.X
		padding = SpatialPadding{
			Top: max(padding.Top, y.Padding), Bottom: max(padding.Bottom, y.Extent(y.OutputSize)-y.Padding-y.InputSize),
			Left: max(padding.Left, x.Padding), Right: max(padding.Right, x.Extent(x.OutputSize)-x.Padding-x.InputSize),
		}
	}
	if padding == (SpatialPadding{}) {
		return
	}
	unpadded := *l.firstParams()
	pixelBytes := unpadded.InputChannelCount
	paddedHeight := padding.Top + unpadded.Y.InputSize + padding.Bottom
	paddedWidth := padding.Left + unpadded.X.InputSize + padding.Right
	h.isPadded = true
	h.segmentCount = unpadded.Y.InputSize
	h.segmentStride = multiplySizes(paddedWidth, pixelBytes)
	h.firstSegmentOffset = padding.Top*h.segmentStride + padding.Left*pixelBytes
	h.rowBytes = multiplySizes(paddedHeight, h.segmentStride)
	for i := range l.subconvolutions {
		sub := &l.subconvolutions[i]
		y, x := &sub.params.Y, &sub.params.X
		sub.inputOffset = h.firstSegmentOffset - y.Padding*h.segmentStride - x.Padding*pixelBytes
		y.InputSize, y.Padding = paddedHeight, 0
		x.InputSize, x.Padding = paddedWidth, 0
		h.extraBytes = max(h.extraBytes, sub.inputOffset)
	}
}

// newQuantizeEval reserves h.quantized, and returns the Eval that fills it and h.rowParams.
func (h *hybridKernel) newQuantizeEval(n *Node) Eval {
	quantizedBytes := multiplySizes(h.rowCount, h.rowBytes)
	if quantizedBytes >= 0 { // a negative size reports an overflow
		quantizedBytes += h.extraBytes
	}
	h.quantized = reserveScratchBuffer(n, quantizedBytes)
	n.Traits.OverlapDistance = new(0) // the input is not read again
	// The two passes over a block of rows should hit the L1 cache.
	const blockElementCount = 4096
	blockRowCount := max(blockElementCount/h.rowElementCount, 1)
	return Parallel(h.rowCount, 30+float64(h.rowElementCount)/4, func(f *Frame, _, begin, end int) {
		input, quantized := schema.View[float32](h.input(f)), h.quantized(f)
		for row := begin; row < end; row += blockRowCount {
			rowCount := min(blockRowCount, end-row)
			h.quantizeRows(quantized[row*h.rowBytes:][:rowCount*h.rowBytes], input[row*h.rowElementCount:][:rowCount*h.rowElementCount],
				h.getRowParams(f, row, rowCount), rowCount)
		}
	})
}

func (h *hybridKernel) getRowParams(f *Frame, firstRow, rowCount int) []float32 {
	return schema.View[float32](h.rowParams(f))[firstRow*dynquant.RowParamCount:][:rowCount*dynquant.RowParamCount]
}

func (h *hybridKernel) quantizeRows(dst []byte, src, rowParams []float32, rowCount int) {
	h.quantizer.ComputeParams(rowParams, src, h.rowElementCount)
	if h.segmentCount == 1 && !h.isPadded {
		h.quantizer.QuantizeSegments(dst, src, rowParams, rowCount, h.rowBytes)
	} else {
		for i := range rowCount {
			h.quantizeSegmentedRow(dst[i*h.rowBytes:][:h.rowBytes], src[i*h.rowElementCount:][:h.rowElementCount],
				rowParams[i*dynquant.RowParamCount:][:dynquant.RowParamCount])
		}
	}
}

func (h *hybridKernel) quantizeSegmentedRow(dst []byte, src, params []float32) {
	if h.isPadded {
		h.quantizer.FillZeroPoint(dst, params)
	}
	if h.segmentStep == 0 {
		h.quantizer.QuantizeSegments(dst[h.firstSegmentOffset:], src, params, h.segmentCount, h.segmentStride)
		return
	}
	segmentSize := h.rowElementCount / h.segmentCount
	for segment := 0; segment < h.segmentCount; segment += h.segmentStep {
		h.quantizer.QuantizeSegments(dst[segment*h.segmentStride:], src[segment*segmentSize:][:segmentSize], params, 1, 0)
	}
}
