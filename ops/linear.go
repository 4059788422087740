package ops

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/ops/internal/conv"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/gemm"
	"github.com/tflrun/tflrun/schema"
)

// The usual input indices of the weights and the bias.
const (
	weightsInput = 1
	biasInput    = 2
)

const integerWeightTypes = Int2 | Int4 | Int8 | Uint8

// linear prepares a convolution or matrix multiplication operator. The operator sets the geometry, and prepare then applies
// the quantization scheme, which is the same for all of them.
type linear struct {
	n *Node
	geometry
	inputTensor, weightsTensor, biasTensor *Tensor
	input, weights, bias                   operand
	// channelAxis is the output channel axis of the weights.
	channelAxis int
	activation  schema.Activation
	// The operator sets the fields of op that come from its options, and validateTypes the others.
	op pal.LinearOp
	// arithmetic initially has the types of the tensors. A quantization scheme that converts an operand updates it.
	arithmetic gemm.Arithmetic
}

// newLinear returns a linear for a node whose weights are input 1. biasIndex is schema.Absent if the operator has no bias.
func newLinear(n *Node, inputIndex, biasIndex, channelAxis int, activation schema.Activation) *linear {
	l := &linear{
		n: n, inputTensor: n.Inputs[inputIndex], weightsTensor: n.Inputs[weightsInput], channelAxis: channelAxis, activation: activation,
		input: operand{buffer: newInputBuffer(inputIndex)}, weights: newInputOperand(n, weightsInput),
	}
	if biasIndex != schema.Absent && n.Inputs[biasIndex] != nil {
		l.biasTensor, l.bias = n.Inputs[biasIndex], newInputOperand(n, biasIndex)
	}
	return l
}

func (l *linear) outputChannelCount() int { return l.weightsTensor.Shape[l.channelAxis] }

func (l *linear) newChannelMismatchError() error {
	input, weights := l.inputTensor, l.weightsTensor
	return schema.Invalidf("weights %q of shape %v do not fit the channels of input %q of shape %v", weights.Name, weights.Shape, input.Name, input.Shape)
}

// prepare returns the results of Prepare. The geometry and the output shape must be set.
func (l *linear) prepare() (Eval, error) {
	if l.needsBlockwiseKernel() {
		return l.prepareBlockwise()
	}
	if err := l.validateTypes(); err != nil {
		return nil, err
	}
	outputCount := l.n.Outputs[0].Elements()
	if outputCount == 0 {
		return noOpEval, nil
	}
	l.n.Traits.MACs = l.countMACs()
	if l.arithmetic.Input == schema.Float32 && integerWeightTypes.Has(l.arithmetic.Weights) {
		return l.prepareHybrid()
	}
	if l.arithmetic.Input == schema.Int8 && l.arithmetic.Output == schema.Float32 {
		return l.prepareInt8ToFloat()
	}
	if l.arithmetic.Weights == schema.Float32 && l.prefersUnpackedWeights() {
		return l.prepareUnpackedFloat()
	}
	if err := l.deriveRequantization(); err != nil {
		return nil, err
	}
	if l.prefersStaticInt4() {
		return l.prepareStaticInt4()
	}
	if err := l.widenWeights(); err != nil {
		return nil, err
	}
	if l.op.HasInt64Accumulators() {
		return l.prepareInt64Accumulators()
	}
	remainderCount := l.n.Numerics.CountRemainderOutputs(&l.op, outputCount)
	if remainderCount > 0 {
		return l.prepareWithRemainder(remainderCount)
	}
	return l.prepareDirect()
}

// validateTypes rejects combinations of types that no quantization scheme has, and fills in op and arithmetic.
func (l *linear) validateTypes() (err error) {
	input, weights, bias, output := l.inputTensor, l.weightsTensor, l.biasTensor, l.n.Outputs[0]
	if err := l.validateBiasShape(); err != nil {
		return err
	}
	weightTypes, biasTypes, outputTypes := listOperandTypes(l.n.Op.Code, input.Type)
	if l.isMatMul() && input.Type == schema.Int8 && output.Type == schema.Float32 {
		biasTypes, outputTypes = Float32, Float32
	}
	if err := cmp.Or(weights.WantType(weightTypes), output.WantType(outputTypes)); err != nil {
		return err
	}
	if bias != nil {
		if err := bias.WantType(biasTypes); err != nil {
			return err
		}
	}
	l.describeOperands()
	l.arithmetic = gemm.Arithmetic{Input: input.Type, Weights: weights.Type, Output: output.Type}
	if l.op.Shuffled { // stored with the zero point subtracted
		l.arithmetic.Weights = schema.Int8
		l.op.WeightZeroPoint = 0
	}
	l.arithmetic.Clamp, err = getActivationInterval(l.activation)
	return err
}

func (l *linear) validateBiasShape() error {
	if bias := l.biasTensor; bias != nil && bias.Elements() != l.outputChannelCount() {
		return schema.Invalidf("bias %q has the shape %v, but there are %d output channels", bias.Name, bias.Shape, l.outputChannelCount())
	}
	return nil
}

// listOperandTypes returns the types that an operator accepts for an input of inputType.
func listOperandTypes(code schema.OpCode, inputType schema.Type) (weights, bias, output TypeSet) {
	weights, bias, output = Int2|Int4|Int8, Int32, TypeSet(1)<<inputType
	switch inputType {
	case schema.Float32:
		weights, bias = integerWeightTypes|Float32|Float16, Float32
	case schema.Uint8:
		weights = Uint8
	case schema.Int16:
		weights, bias = weights|Int16, Int16|Int32|Int64
	}
	switch {
	case code == schema.OpFullyConnected && inputType.Bits() == 8:
		output |= Int16
	case code == schema.OpBatchMatMul && inputType == schema.Int8:
		output |= Int32
	}
	return weights, bias, output
}

// describeOperands sets the fields of l.op that come from the tensors.
func (l *linear) describeOperands() {
	op, weights, bias := &l.op, l.weightsTensor, l.biasTensor
	op.Code = l.n.Op.Code
	op.Input, op.Weights, op.Output = l.inputTensor.Type, weights.Type, l.n.Outputs[0].Type
	op.ChannelCount, op.Depth = l.outputChannelCount(), weights.Shape[weights.Rank()-1]
	op.WeightZeroPoint = weights.ZeroPoint()
	op.StaticWeights, op.StaticBias = weights.isStatic(), bias == nil || bias.isStatic()
	if op.ChannelCount > 0 {
		op.RowCount, op.ReductionSize = l.n.Outputs[0].Elements()/op.ChannelCount, weights.Elements()/op.ChannelCount
	}
	if bias != nil {
		op.HasBias, op.Bias = true, bias.Type
	}
	op.UnsupportedByXNNPACK = op.UnsupportedByXNNPACK || !isWeightQuantizationDelegable(weights)
	q := weights.Quantization
	if q != nil {
		op.PerChannel = len(q.Scales) > 1
		op.WeightAxis = q.Axis
		op.UniformScales = !slices.ContainsFunc(q.Scales, func(scale float32) bool { return scale != q.Scales[0] })
	}
}

// deriveRequantization sets the zero points and the requantization of l.arithmetic, if the output is quantized.
func (l *linear) deriveRequantization() error {
	n, a, output := l.n, &l.arithmetic, l.n.Outputs[0]
	if output.Type == schema.Float32 || output.Type == schema.Int32 {
		return nil // TFLite's int32 outputs are the raw accumulators, without zero-point corrections
	}
	inputParams, inputErr := l.inputTensor.Coding()
	outputParams, outputErr := output.Coding()
	weightScales, weightsErr := getChannelScales(l.weightsTensor, l.channelAxis)
	if err := cmp.Or(inputErr, outputErr, weightsErr); err != nil {
		return err
	}
	weightScales, err := l.normalizeChannels(weightScales)
	if err != nil {
		return err
	}
	a.InputZeroPoint, a.WeightZeroPoint = inputParams.ZeroPoint, n.Numerics.GetWeightZeroPoint(&l.op)
	switch {
	case a.Input == schema.Int16 && a.InputZeroPoint != 0:
		return schema.Unsupportedf("int16 input %q must have the zero point 0, not %d", l.inputTensor.Name, a.InputZeroPoint)
	case a.Weights == schema.Int16 && a.WeightZeroPoint != 0:
		return schema.Unsupportedf("int16 weights %q must have the zero point 0, not %d", l.weightsTensor.Name, a.WeightZeroPoint)
	}
	a.Requantization = &pal.Requantization{
		Multipliers: n.Numerics.ComputeMultipliers(&l.op, inputParams.Scale, weightScales, outputParams.Scale),
		Bounds:      n.Numerics.SelectActivationRounding(&l.op).QuantizeRange(a.Clamp, output.Type, outputParams.Scale, outputParams.ZeroPoint),
	}
	n.Traits.Requantization = a.Requantization
	// The multipliers count against the memory limit, since any number of operators may share the scales of one tensor.
	const multiplierBytes = 32
	return n.Compiler.Reserve(multiplierBytes * int64(len(a.Requantization.Multipliers)))
}

// prepareDirect lets the microkernels write the operator's output. A single convolution of input 0 becomes
// Traits.Convolution, so that the optimizer can fuse other operators into it.
func (l *linear) prepareDirect() (Eval, error) {
	sub := &l.subconvolutions[0]
	isSingleConvolution := len(l.subconvolutions) == 1 && len(l.batch) == 1 && l.columnPhaseCount == 0
	if !isSingleConvolution || len(l.prologue) > 0 || sub.weights.needsGather() && l.weights.isDynamic() {
		return l.newBatchEval(l.input.buffer, getOutputBuffer)
	}
	c := &convolution{n: l.n, params: l.buildParams(sub), weights: l.weights, bias: l.bias, weightsID: sub.weights}
	if sub.weights.needsGather() {
		gather := l.newWeightGather(sub)
		gathered, err := l.convertOperand(l.weights, gather.dstBytes, gather.copyWeights)
		if err != nil {
			return nil, err
		}
		c.weights = gathered
	}
	if c.hasConstantWeights() {
		c.params.Constants = &gemm.Constants{Weights: c.weights.data, Bias: c.bias.data}
		l.n.Store.StartAnalysis(conv.SelectPlanner(l.n.ISA), c.params)
	}
	l.n.Traits.Convolution = c
	return nil, nil
}

// prepareWithRemainder takes the last remainderCount 8-bit outputs from a second pass with the reference rounding, as
// the scalar remainder loop of an optimized kernel computes them.
func (l *linear) prepareWithRemainder(remainderCount int) (Eval, error) {
	firstPass, firstErr := l.newBatchEval(l.input.buffer, getOutputBuffer)
	reference := *l.arithmetic.Requantization
	reference.Multipliers = []pal.Scaler{pal.NewScaler(pal.RoundTwice, reference.Multipliers[0].Factor)}
	l.arithmetic.Requantization = &reference
	outputBytes := l.n.Outputs[0].Bytes()
	referenceOutput := reserveScratchBuffer(l.n, outputBytes)
	secondPass, secondErr := l.newBatchEval(l.input.buffer, referenceOutput)
	return sequenceEvals(firstPass, secondPass, func(f *Frame) error {
		copy(f.Out[0][outputBytes-remainderCount:], referenceOutput(f)[outputBytes-remainderCount:])
		return nil
	}), cmp.Or(firstErr, secondErr)
}
