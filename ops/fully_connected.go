package ops

import (
	"slices"

	"github.com/tflrun/tflrun/internal/intmath"
	"github.com/tflrun/tflrun/ops/internal/conv"
	"github.com/tflrun/tflrun/pal/simd/strided"
	"github.com/tflrun/tflrun/schema"
)

// FullyConnected is the FULLY_CONNECTED operator.
var FullyConnected = &Operator{
	Code: schema.OpFullyConnected, Inputs: 2, OptionalInputs: 1, Outputs: Variadic, Types: Float32 | Float16 | Quantized, Prepare: prepareFullyConnected,
	Notes:        "int2, int4 and int16 weights; hybrid; blockwise; quant_spec; 8-bit input to int16 output; int8 to float; shuffled weights",
	Quantization: QuantizationRule{Scales: FreeScales, Operands: []int{0}, Weights: &WeightRule{weightsInput, biasInput, 0}},
}

func prepareFullyConnected(n *Node) (Eval, error) {
	if n.hasFloat16Output() {
		return prepareInFloat32(n, prepareFullyConnected)
	}
	if err := n.Inputs[0].WantType(Float32 | Quantized); err != nil {
		return nil, err
	}
	options := Options[schema.FullyConnectedOptions](n)
	l := newLinear(n, 0, biasInput, 0, options.Activation)
	input, weights := l.inputTensor, l.weightsTensor
	l.op.Shuffled = options.WeightsFormat != 0
	expectedOutputCount := 1 + int(options.WeightsFormat) + intmath.FromBool(n.Fusion.WritesPackedInput)
	if len(n.Outputs) != expectedOutputCount {
		return nil, schema.Invalidf("the operator has %d outputs, but the weights format %v needs %d", len(n.Outputs), options.WeightsFormat, expectedOutputCount)
	}
	if err := weights.CheckRank(2); err != nil {
		return nil, err
	}
	channelCount, depth := weights.Shape[0], weights.Shape[1]
	var shape schema.Shape
	switch {
	case input.Rank() > 0 && input.Shape[input.Rank()-1] == depth:
		shape = append(slices.Clone(input.Shape[:input.Rank()-1]), channelCount)
	case depth == 0 || input.Elements()%depth != 0 || options.KeepNumDims:
		return nil, l.newChannelMismatchError()
	default:
		shape = schema.Shape{input.Elements() / depth, channelCount}
	}
	if err := n.SetShape(0, shape); err != nil {
		return nil, err
	}
	rowCount := shape[:len(shape)-1].Elements()
	if !options.KeepNumDims {
		n.Outputs[0].Shape = schema.Shape{rowCount, channelCount}
	}
	if depth == 0 && weights.isBlockwise() {
		return nil, schema.Unsupportedf("blockwise weights %q have the depth 0", weights.Name)
	}
	if depth == 0 {
		return clearOutput, l.validateTypes() // TFLite ignores the bias in this case
	}
	l.geometry = newSingleGeometry(conv.NewMatMulParams(rowCount, depth, channelCount), weights)
	l.op.BiasOption = options.BiasType
	l.op.AsymmetricInputs = options.AsymmetricInputs
	if l.op.Shuffled {
		if err := l.unshuffleWeights(channelCount, depth); err != nil {
			return nil, err
		}
	}
	if len(options.QuantSpec) > 0 {
		return l.prepareQuantSpec(options.QuantSpec)
	}
	return l.prepare()
}

// unshuffleWeights converts SHUFFLED4x16INT8 weights to row-major order. They are uint8 values minus 128, stored in tiles
// of 4 output channels by 16 inputs.
func (l *linear) unshuffleWeights(channelCount, depth int) (err error) {
	const tileChannelCount, tileDepth = 4, 16
	input, weights := l.inputTensor, l.weightsTensor
	if channelCount%tileChannelCount != 0 || depth%tileDepth != 0 {
		return schema.Invalidf("shuffled weights %q of shape %v must consist of full tiles of %d by %d", weights.Name, weights.Shape, tileChannelCount, tileDepth)
	}
	for _, t := range []*Tensor{input, weights} {
		if t.Type != schema.Uint8 || t.ZeroPoint() != 128 {
			return schema.Invalidf("tensor %q is %v with the zero point %d, but shuffled weights need uint8 with 128", t.Name, t.Type, t.ZeroPoint())
		}
	}
	copier := strided.Select(l.n.ISA).NewCopier(tileDepth, []strided.Axis{
		{Count: channelCount / tileChannelCount, DstStride: tileChannelCount * depth, SrcStride: tileChannelCount * depth},
		{Count: tileChannelCount, DstStride: depth, SrcStride: tileDepth},
		{Count: depth / tileDepth, DstStride: tileDepth, SrcStride: tileChannelCount * tileDepth},
	})
	l.weights, err = l.convertOperand(l.weights, weights.Bytes(), func(dst, src []byte) { copier.Run(dst, 0, src, 0) })
	l.prologue = append(l.prologue, func(f *Frame) error {
		clear(f.Out[1]) // TFLite uses this output as scratch memory
		return nil
	})
	return err
}
