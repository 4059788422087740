package ops

import (
	"cmp"
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/pal/simd/gemmdirect"
	"github.com/tflrun/tflrun/schema"
)

// blockwiseKernel is the portable matrix multiplication for weights with any block shape. As in LiteRT, it computes the
// dot product of each block exactly, and scales and accumulates those in float64.
type blockwiseKernel struct {
	weights *blockReader
	batch   []batchEntry
	// Each batch entry multiplies rowCount rows of depth elements by channelCount lines, which are channelStride apart.
	rowCount, depth, channelCount, channelStride, matrixElementCount int

	// rows holds the quantized input minus its zero point as float32, and rowScales the float64 factor from each row's
	// accumulators to the output.
	rows, rowScales bufferFunc
	// bias holds float64 values in the units of the output.
	bias operand
	line workerArray[float32]
	// store writes output element index.
	store func(f *Frame, index int, value float64)
}

// rowConverter fills dst from one row of the input, and returns the scale of dst.
type rowConverter func(dst []float32, src []byte) float64

// needsBlockwiseKernel reports whether the weights have a block_shape that package gemmdirect cannot multiply by.
func (l *linear) needsBlockwiseKernel() bool {
	w := l.weightsTensor
	if !w.isBlockwise() || w.Quantization.Blocks.Shape == nil || !l.isMatMul() {
		return false
	}
	return l.n.Op.Code != schema.OpFullyConnected || l.inputTensor.Type != schema.Float32 || !w.IsConstant() || !(Int4 | Int2).Has(w.Type) ||
		!w.hasContiguousBlocks() || w.BlockScales.Type != schema.Float16 || w.Quantization.Blocks.Size > gemmdirect.MaxDepth
}

func (l *linear) isMatMul() bool {
	return l.n.Op.Code == schema.OpFullyConnected || l.n.Op.Code == schema.OpBatchMatMul
}

// isBlockShapeDelegable reports whether XNNPACK accepts weights with a block_shape, given that package gemmdirect does.
func isBlockShapeDelegable(w *Tensor) bool {
	const maxFiniteFloat16, negativeZero = 0x7bff, 0x8000
	isRejected := func(scale uint16) bool { return scale > maxFiniteFloat16 && scale != negativeZero }
	return w.Type == schema.Int4 && w.BlockScales.Type == schema.Float16 && w.BlockZeroPoints == nil && w.Quantization.Axis == 0 &&
		!slices.ContainsFunc(schema.View[uint16](w.BlockScales.Data), isRejected)
}

// prepareBlockwise returns the results of Prepare for a float32 or int8 input, and weights with a block_shape.
func (l *linear) prepareBlockwise() (Eval, error) {
	input, output := l.inputTensor, l.n.Outputs[0]
	if input.Type == schema.Float32 {
		l.op.HasBlockShape = true
		l.op.UnsupportedByXNNPACK = true
		rule := l.n.Numerics.SelectHybridRule(&l.op).Input
		return l.newBlockwiseEval(l.weightsTensor, Float32, func(dst []float32, src []byte) float64 {
			return quantizeRow(dst, schema.View[float32](src), rule)
		})
	}
	params, err := input.Coding()
	if err := cmp.Or(input.WantType(Int8), err); err != nil {
		return nil, err
	}
	scale := float64(params.Scale)
	if output.Type == schema.Int8 {
		outputParams, err := output.Coding()
		if err != nil {
			return nil, err
		}
		scale /= float64(outputParams.Scale)
	}
	return l.newBlockwiseEval(l.weightsTensor, Float32|Int8, func(dst []float32, src []byte) float64 {
		for i, value := range schema.View[int8](src) {
			dst[i] = float32(int32(value) - params.ZeroPoint)
		}
		return scale
	})
}

// quantizeRow is the rowConverter of dynamic-range quantization.
func quantizeRow(dst, src []float32, rule pal.InputRule) float64 {
	var minValue, maxValue float32
	for _, x := range src {
		minValue, maxValue = min(minValue, x), max(maxValue, x)
	}
	params := rule.ChooseParams(minValue, maxValue)
	for i, x := range src {
		dst[i] = float32(rule.Quantize(x, params) - params.ZeroPoint)
	}
	return float64(params.Scale)
}

func (l *linear) newBlockwiseEval(weights *Tensor, outputTypes TypeSet, convertRow rowConverter) (eval Eval, err error) {
	n, output := l.n, l.n.Outputs[0]
	k := &blockwiseKernel{batch: l.batch, channelCount: l.outputChannelCount(), matrixElementCount: l.matrixElementCount}
	depthAxis := weights.Rank() - 1
	if depthAxis == l.channelAxis {
		depthAxis--
	}
	if err := cmp.Or(output.WantType(outputTypes), l.validateBiasShape()); err != nil {
		return nil, err
	}
	if k.weights, err = newBlockReader(n, weights, depthAxis); err != nil {
		return nil, err
	}
	if k.store, err = l.newBlockwiseStore(); err != nil {
		return nil, err
	}
	if k.bias, err = l.convertBiasToFloat64(); err != nil {
		return nil, err
	}
	if output.Elements() == 0 {
		return noOpEval, nil
	}
	n.Traits.MACs = l.countMACs()
	k.depth = weights.Shape[depthAxis]
	k.channelStride = weights.Shape[l.channelAxis+1:].Elements()
	k.rowCount = output.Elements() / len(l.batch) / k.channelCount
	inputRowCount, rowBytes := l.inputTensor.Elements()/k.depth, l.inputTensor.Type.Bytes(k.depth)
	k.rows = reserveScratchBuffer(n, 4*l.inputTensor.Elements())
	k.rowScales = reserveScratchBuffer(n, 8*inputRowCount)
	k.line = newWorkerArray[float32](n, k.depth)
	input := l.input
	convertRows := Parallel(inputRowCount, 8*float64(k.depth), func(f *Frame, _, begin, end int) {
		rows, rowScales := schema.View[float32](k.rows(f)), schema.View[float64](k.rowScales(f))
		for row := begin; row < end; row++ {
			rowScales[row] = convertRow(rows[row*k.depth:][:k.depth], input.getBytes(f)[row*rowBytes:][:rowBytes])
		}
	})
	multiply := Parallel(len(k.batch)*k.channelCount, 2*float64(k.depth)*float64(k.rowCount+1), k.multiply)
	return sequenceEvals(append(l.prologue, convertRows, multiply)...), nil
}

// newBlockwiseStore returns the function that applies the fused activation to a value and stores it in the output.
func (l *linear) newBlockwiseStore() (func(f *Frame, index int, value float64), error) {
	output := l.n.Outputs[0]
	clamp, err := getActivationInterval(l.activation)
	if err != nil || output.Type == schema.Float32 {
		return func(f *Frame, index int, value float64) { Out[float32](f, 0)[index] = clamp.Clamp(float32(value)) }, err
	}
	params, err := output.Coding()
	bounds := pal.ActivationTiesAway.QuantizeRange(clamp, output.Type, params.Scale, params.ZeroPoint)
	return func(f *Frame, index int, value float64) {
		quantized := min(max(math.Round(value)+float64(params.ZeroPoint), float64(bounds.Min)), float64(bounds.Max))
		if math.IsNaN(quantized) {
			quantized = 0
		}
		Out[int8](f, 0)[index] = int8(quantized)
	}, err
}

// convertBiasToFloat64 returns the bias of each channel in the units of the output. It is float32 for a float32 output, and
// otherwise int32 with scales that are independent of the other operands'.
func (l *linear) convertBiasToFloat64() (operand, error) {
	bias, output, byteCount := l.biasTensor, l.n.Outputs[0], 8*l.outputChannelCount()
	if bias == nil {
		return l.convertOperand(l.bias, byteCount, func(_, _ []byte) {})
	}
	biasTypes, scales, outputScale := Float32, []float32{1}, float32(1)
	if output.Type != schema.Float32 {
		var err error
		if scales, err = getChannelScales(bias, 0); err != nil {
			return operand{}, err
		}
		biasTypes, outputScale = Int32, output.Quantization.Scales[0]
	}
	if err := bias.WantType(biasTypes); err != nil {
		return operand{}, err
	}
	cast := elementwise.Select(l.n.ISA).NewCast(bias.Type, schema.Float64)
	return l.convertOperand(l.bias, byteCount, func(dst, src []byte) {
		cast.Apply(dst, src)
		values := schema.View[float64](dst)
		for i := range values {
			values[i] = values[i] * float64(scales[min(i, len(scales)-1)]) / float64(outputScale)
		}
	})
}

// multiply computes the items [begin, end), each of which is one output channel of one batch entry.
func (k *blockwiseKernel) multiply(f *Frame, worker, begin, end int) {
	rows, rowScales := schema.View[float32](k.rows(f)), schema.View[float64](k.rowScales(f))
	line, bias, blockSize := k.line.get(f, worker), schema.View[float64](k.bias.getBytes(f)), k.weights.blockSize
	for item := begin; item < end; item++ {
		entry, channel := k.batch[item/k.channelCount], item%k.channelCount
		firstElement := entry.matrixIndex*k.matrixElementCount + channel*k.channelStride
		k.weights.loadLine(line, f.In[weightsInput], firstElement)
		scales, zeroPoints := k.weights.findParameters(firstElement)
		for i := range k.rowCount {
			row := entry.inputOffset/k.depth + i
			var accumulator float64
			for block, offset := 0, 0; offset < k.depth; block, offset = block+1, offset+blockSize {
				dot := computeBlockDot(rows[row*k.depth+offset:], line[offset:min(offset+blockSize, k.depth)], float64(zeroPoints.get(block)))
				accumulator += float64(float64(scales.get(block)) * dot)
			}
			k.store(f, entry.outputOffset+i*k.channelCount+channel, float64(accumulator*rowScales[row])+bias[channel])
		}
	}
}

// computeBlockDot returns the sum of inputs[i] * (weights[i] - zeroPoint).
func computeBlockDot(inputs, weights []float32, zeroPoint float64) float64 {
	var productSum, inputSum float64
	for i, x := range inputs[:len(weights)] {
		productSum += float64(x * weights[i]) // exact, since the factors have at most 24 significant bits together
		inputSum += float64(x)
	}
	return productSum - float64(zeroPoint*inputSum)
}
