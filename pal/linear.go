package pal

import (
	"slices"

	"github.com/tflrun/tflrun/schema"
)

// LinearOp holds the properties of a quantized convolution or matrix multiplication that select its arithmetic.
type LinearOp struct {
	Code                   schema.OpCode
	Input, Weights, Output schema.Type
	// Bias is the type of the bias tensor, if there is one. BiasOption is the type that the options name, or Float32.
	HasBias          bool
	Bias, BiasOption schema.Type
	// StaticWeights and StaticBias are set for operands that the runtime treats as constants. An absent bias is static.
	StaticWeights, StaticBias bool

	// The weights have one scale, one for each channel (UniformScales if those are equal), or one for each block.
	PerChannel, UniformScales bool
	BlockSize                 int
	// HasBlockShape is set if blockwise weights have the block_shape encoding, not block_size.
	HasBlockShape bool
	// WeightAxis and WeightZeroPoint are the quantized dimension and first zero point that the weights declare.
	WeightAxis      int
	WeightZeroPoint int32
	// ChannelCount is the number of output channels, and Depth is the last dimension of the weights.
	ChannelCount, Depth int
	// RowCount is the number of output rows or pixels in the batch, and ReductionSize the number of weights of one channel.
	RowCount, ReductionSize int
	// HasOneChannelPerGroup is set for a convolution whose groups have one input and one output channel.
	HasOneChannelPerGroup bool
	// FitsDepthwise3x3 is set for a DEPTHWISE_CONV_2D whose geometry TFLite's ARM64 3x3 kernel accepts.
	FitsDepthwise3x3 bool

	// Pointwise is set for a 1x1 kernel with stride 1.
	Pointwise, Grouped, Shuffled, AsymmetricInputs bool
	// UnsupportedByXNNPACK marks a window, a shape operand or weight quantization parameters that XNNPACK declines.
	UnsupportedByXNNPACK bool
}

func (op *LinearOp) isMatrixProduct() bool {
	return op.Code == schema.OpFullyConnected || op.Code == schema.OpBatchMatMul
}

// HasInt64Accumulators reports whether the operator accumulates in 64 bits.
func (op *LinearOp) HasInt64Accumulators() bool {
	switch {
	case op.Input != schema.Int16:
		return false
	case op.Weights == schema.Int16 || op.Code == schema.OpDepthwiseConv2D:
		return true
	case op.HasBias:
		return op.Bias != schema.Int32
	}
	return op.BiasOption != schema.Int32
}

// isDelegated reports whether XNNPACK runs the operator.
func (p *Profile) isDelegated(op *LinearOp) bool {
	switch {
	case !p.DelegatesLinear || op.UnsupportedByXNNPACK || op.Input != op.Output || op.Input == schema.Int16:
		return false
	case op.Weights == schema.Uint8 && (op.Input != schema.Uint8 || op.WeightAxis != 0):
		return false
	}
	hybrid, bytes := op.Input == schema.Float32, op.Weights.Bits() == 8
	isStatic := op.StaticWeights && op.StaticBias
	switch op.Code {
	case schema.OpBatchMatMul:
		return bytes && (hybrid || op.WeightZeroPoint == 0)
	case schema.OpFullyConnected:
		return isStatic && op.Depth*op.Weights.Bits()%8 == 0 && op.BlockSize%32 == 0 &&
			(hybrid || op.Weights != schema.Int8 || op.WeightZeroPoint == 0) &&
			(op.Weights != schema.Int2 || op.PerChannel || op.ChannelCount == 1 || op.BlockSize > 0)
	case schema.OpTransposeConv:
		return isStatic && bytes
	}
	return isStatic && bytes && op.HasBias && (!hybrid || op.Code == schema.OpConv2D)
}

// usesOptimizedKernel reports whether TFLite's optimized kernel runs the operator.
func (p *Profile) usesOptimizedKernel(op *LinearOp) bool {
	return p.OptimizedLinear && !p.isDelegated(op)
}

// GetWeightZeroPoint returns the zero point that is subtracted from the weights. Most kernels ignore that of signed ones.
func (p *Profile) GetWeightZeroPoint(op *LinearOp) int32 {
	if op.Input == schema.Uint8 || op.isMatrixProduct() && !op.PerChannel && op.Input != schema.Float32 && op.Output != schema.Int32 {
		return op.WeightZeroPoint
	}
	return 0
}

// RequiresSymmetricHybridWeights reports whether the runtime fails on a hybrid operator whose weights have a nonzero zero
// point. XNNPACK decides from the first channel whether to run an operator, and then fails on any other.
func (p *Profile) RequiresSymmetricHybridWeights(op *LinearOp) bool {
	return p.RejectsHybridWeightZeroPoint && op.isMatrixProduct() || op.PerChannel && p.isDelegated(op)
}

// ComputeMultipliers returns one Scaler, or one for each output channel, from the scales of an operator's tensors.
func (p *Profile) ComputeMultipliers(op *LinearOp, input float32, weights []float32, output float32) []Scaler {
	rounding := p.selectRounding(op)
	tiesUpCount := 0
	if p.usesOptimizedKernel(op) {
		tiesUpCount = p.countTiesUpChannels(op)
	}
	count := len(weights)
	if tiesUpCount > 0 && tiesUpCount < op.ChannelCount {
		count = op.ChannelCount
	}
	multipliers := make([]Scaler, count)
	tiesUpCount = min(tiesUpCount, count)
	p.fillMultipliers(multipliers[:tiesUpCount], op, p.selectTiesUpRounding(op), input, weights, output)
	p.fillMultipliers(multipliers[tiesUpCount:], op, rounding, input, weights[min(tiesUpCount, len(weights)-1):], output)
	return multipliers
}

// fillMultipliers computes the multipliers of consecutive channels. The last entry of weights applies to any further channels.
func (p *Profile) fillMultipliers(multipliers []Scaler, op *LinearOp, rounding Rounding, input float32, weights []float32, output float32) {
	dividesInFloat32 := p.isDelegated(op)
	multipliesInFloat32 := rounding != RoundFloat64 && p.multipliesScalesInFloat32(op)
	for i := range multipliers {
		weight := weights[min(i, len(weights)-1)]
		var factor float64
		switch {
		case dividesInFloat32:
			factor = float64(float32(float32(input*weight) / output))
		case multipliesInFloat32:
			factor = float64(float32(input*weight)) / float64(output)
		default:
			factor = float64(input) * float64(weight) / float64(output)
		}
		multipliers[i] = NewScaler(rounding, factor)
	}
}

func (p *Profile) multipliesScalesInFloat32(op *LinearOp) bool {
	if op.Input == schema.Uint8 {
		return !p.Uint8ScalesInFloat64
	}
	return op.isMatrixProduct() && !op.PerChannel && !p.MatrixScalesInFloat64
}

func (p *Profile) selectRounding(op *LinearOp) Rounding {
	switch {
	case p.isDelegated(op):
		return p.selectDelegatedRounding(op)
	case op.Code == schema.OpFullyConnected && op.Weights != schema.Int16 && !op.Shuffled &&
		(p.FullyConnectedInFloat64 || op.Weights == schema.Int2): // only runtimes that scale so have int2
		return RoundFloat64
	case op.HasInt64Accumulators():
		return RoundWide
	}
	return p.Rounding
}

func (p *Profile) selectDelegatedRounding(op *LinearOp) Rounding {
	const maxDepthwiseTapCount = 25
	usesDepthwiseMicrokernel := op.HasOneChannelPerGroup && op.ReductionSize <= maxDepthwiseTapCount
	switch {
	case op.Input != schema.Uint8 || !p.DelegatedUint8RoundsOnce:
		return RoundFloat32
	case p.DelegatedUint8PreShifts && !usesDepthwiseMicrokernel:
		return RoundPreShift
	}
	return RoundOnce
}

// selectTiesUpRounding returns the rounding of the channels that countTiesUpChannels counts.
func (p *Profile) selectTiesUpRounding(op *LinearOp) Rounding {
	isGEMM := op.Code == schema.OpFullyConnected || op.Code == schema.OpConv2D
	usesGEMVKernel := op.Input != schema.Int16 && op.RowCount == 1 && op.ChannelCount >= 4 && op.ReductionSize >= 8
	if p.OptimizedGEMMRoundsOnce && isGEMM && !usesGEMVKernel {
		return RoundOnce
	}
	return RoundTwiceUp
}

// countTiesUpChannels returns how many of the first channels TFLite's optimized kernel scales with ties rounded up. It
// treats the others as the reference kernel does.
func (p *Profile) countTiesUpChannels(op *LinearOp) int {
	const vector = 8
	// The optimized FULLY_CONNECTED accumulates in 32 bits, unless the bias type or the weights require 64.
	hasDefaultBiasType := op.Code == schema.OpFullyConnected && !op.HasBias && op.BiasOption != schema.Int64 && op.Weights != schema.Int16
	switch {
	case op.Shuffled, op.Input == schema.Int16 && (op.WeightZeroPoint != 0 && !op.PerChannel || op.HasInt64Accumulators() && !hasDefaultBiasType):
		return 0
	case op.Code == schema.OpFullyConnected, op.Code == schema.OpConv2D && !op.Grouped, op.vectorizesAcrossPixels(),
		p.OptimizedDepthwise3x3 && op.FitsDepthwise3x3:
		return op.ChannelCount
	case op.Input != schema.Uint8 && (op.Code == schema.OpDepthwiseConv2D || op.Code == schema.OpTransposeConv):
		return op.ChannelCount / vector * vector
	}
	return 0
}

func (op *LinearOp) vectorizesAcrossPixels() bool {
	return op.Code == schema.OpTransposeConv && op.Input == schema.Uint8
}

// CountRemainderOutputs returns how many of the last of its outputs an operator scales with RoundTwice, whatever its Scalers say.
func (p *Profile) CountRemainderOutputs(op *LinearOp, outputs int) int {
	const vector = 16
	if p.usesOptimizedKernel(op) && op.vectorizesAcrossPixels() {
		return outputs % vector
	}
	return 0
}

// SelectActivationRounding returns how an operator's fused activation is quantized.
func (p *Profile) SelectActivationRounding(op *LinearOp) ActivationRounding {
	if p.isDelegated(op) {
		return ActivationTiesEven
	}
	return ActivationTiesAway
}

// SelectHybridRule returns the arithmetic of an operator with a float input and integer weights.
func (p *Profile) SelectHybridRule(op *LinearOp) HybridRule {
	switch {
	case p.isDelegated(op) && p.DelegatesToKleidiAI && p.QuantizesEachPixel(op) && (op.Weights != schema.Int2 || op.Depth%32 == 0):
		return HybridRule{InputAsymmetricAway, RescaleFused}
	case p.isDelegated(op):
		return HybridRule{InputAsymmetricEven, RescaleFused}
	case op.HasBlockShape && !op.AsymmetricInputs:
		return HybridRule{InputSymmetric, RescaleWeightFirst}
	case op.HasBlockShape && p.Elementwise.MulAdd == MulAddFused:
		return HybridRule{InputZeroPointFused, RescaleWeightFirst}
	case op.HasBlockShape:
		return HybridRule{InputZeroPointFirst, RescaleWeightFirst}
	case op.BlockSize > 0:
		return HybridRule{InputAsymmetric, RescaleWeightFirst}
	case p.OptimizedLinear && op.fitsOptimizedInt4Kernel(): // which ignores asymmetric_quantize_inputs
		return HybridRule{InputSymmetric, RescaleByProduct}
	case op.Code == schema.OpDepthwiseConv2D && p.OptimizedLinear:
		return HybridRule{InputAsymmetric, RescaleWeightFirst}
	case op.Code == schema.OpDepthwiseConv2D:
		return HybridRule{InputAsymmetric, RescaleByProduct}
	case op.Code == schema.OpTransposeConv, op.Code == schema.OpConv2D && (op.Grouped || !op.UniformScales):
		return HybridRule{InputAsymmetric, RescaleWeightFirst}
	}
	return SelectBuiltinHybridRule(op.AsymmetricInputs)
}

func (op *LinearOp) fitsOptimizedInt4Kernel() bool {
	return op.Code == schema.OpFullyConnected && op.Weights == schema.Int4 && op.StaticWeights &&
		op.ChannelCount >= 4 && op.Depth >= 32 && op.Depth%2 == 0
}

// QuantizesEachPixel reports whether a hybrid operator gives each row of channels its own scale, not each image.
func (p *Profile) QuantizesEachPixel(op *LinearOp) bool {
	// XNNPACK takes a pointwise convolution for a matrix product.
	return op.isMatrixProduct() || op.Pointwise && !op.Grouped && op.Depth+op.ChannelCount > 2 && p.isDelegated(op)
}

// RoundBlockScales returns the float16 scales that the operator uses for blockwise weights. It does not modify stored.
func (p *Profile) RoundBlockScales(op *LinearOp, stored []uint16) []uint16 {
	if !p.isDelegated(op) {
		return stored
	}
	scales := slices.Clone(stored)
	// XNNPACK keeps them as bfloat16.
	for i, scale := range scales {
		const minNormal, largest, lostBits = 0x0400, 0x7bf8, 3
		magnitude := scale &^ 0x8000
		switch {
		case magnitude < minNormal:
			scales[i] = ToFloat16(FromBFloat16(ToBFloat16(FromFloat16(scale))))
		case magnitude <= largest:
			scales[i] = uint16(shiftRightEven(uint32(scale), lostBits) << lostBits)
		}
	}
	if slices.Equal(scales, stored) {
		return stored
	}
	return scales
}
