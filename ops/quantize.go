package ops

import (
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

// Quantize turns floats into quantized integers, or gives such integers another scale or type.
var Quantize = &Operator{
	Code: schema.OpQuantize, Inputs: 1, Outputs: 1, Types: Float32 | Quantized | Int32,
	Notes: "float32 also per channel and to 4 bits", Prepare: prepareQuantize,
}

// Dequantize turns quantized integers or 16-bit floats into float32.
var Dequantize = &Operator{
	Code: schema.OpDequantize, Inputs: 1, Outputs: 1, Types: Quantized | subByteIntegers | Float16 | BFloat16,
	Notes: "per tensor, channel or block of any shape", Prepare: prepareDequantize,
}

// FakeQuant rounds floats to the values that quantizing them would keep.
var FakeQuant = &Operator{Code: schema.OpFakeQuant, Inputs: 1, Outputs: 1, Types: Float32, Prepare: prepareFakeQuant}

func prepareQuantize(n *Node) (Eval, error) {
	in, out := n.Inputs[0], n.Outputs[0]
	if in.Type == schema.Float32 {
		return prepareQuantizeFloats(n)
	}
	if err := out.WantType(Quantized | Int32); err != nil {
		return nil, err
	}
	c, err := getQuantizationParams(in, out)
	if err != nil {
		return nil, err
	}
	rules := n.getElementwiseRules()
	requantize, remainderMap := rules.NewRequantizeParams(c[0], c[1]), rules.ForRemainder().NewRequantizeParams(c[0], c[1])
	if requantize == remainderMap || in.Elements()%16 == 0 {
		return newRequantizeEval(n, requantize)
	}
	vectorPart, rest := pal.QuantizedFunction(requantize.Apply).PopulateLUT(in.Type), pal.QuantizedFunction(remainderMap.Apply).PopulateLUT(in.Type)
	if *vectorPart == *rest {
		return newRequantizeEval(n, requantize)
	}
	return newConversionEval(n, elementwise.Select(n.ISA).NewLookup(vectorPart), elementwise.Select(n.ISA).NewLookup(rest), 16), nil
}

func prepareQuantizeFloats(n *Node) (Eval, error) {
	in, out := n.Inputs[0], n.Outputs[0]
	if err := out.WantType(Quantized | subByteIntegers); err != nil {
		return nil, err
	}
	out.Shape = in.Shape
	if Quantized.Has(out.Type) && out.Quantization != nil && len(out.Quantization.Scales) > 1 {
		if err := out.checkScales(); err != nil {
			return nil, err
		}
		return newPerChannelEval(n, elementwise.Select(n.ISA).NewChannelQuantize(out.Type), out)
	}
	c, err := out.getPerTensorParams()
	// The microkernels for 8-bit outputs add the zero point in 16-bit lanes.
	const maxZeroPointMagnitude = 1 << 14
	if err == nil && (out.Type.Size() != 1 || c.ZeroPoint < -maxZeroPointMagnitude || c.ZeroPoint > maxZeroPointMagnitude) {
		err = out.checkZeroPoints()
	}
	if err != nil {
		return nil, err
	}
	rules := n.getElementwiseRules()
	var remainderMap *elementwise.Map
	q := rules.ForRemainder().NewQuantizer(c)
	if q != rules.NewQuantizer(c) {
		remainderMap = elementwise.Select(n.ISA).NewQuantize(q, getUnpackedType(out.Type))
	}
	return newConversionEval(n, elementwise.Select(n.ISA).NewQuantize(rules.NewQuantizer(c), getUnpackedType(out.Type)), remainderMap, 8), nil
}

// newConversionEval is newEvalWithRemainder for one input, whose type or the output's may be packed.
func newConversionEval(n *Node, m, remainderMap *elementwise.Map, vectorLength int) Eval {
	n.Outputs[0].Shape = n.Inputs[0].Shape
	return withUnpackedOperands(n, newEvalWithRemainder(n, m, remainderMap, vectorLength))
}

func prepareDequantize(n *Node) (Eval, error) {
	in, out := n.Inputs[0], n.Outputs[0]
	if (Float16 | BFloat16).Has(in.Type) && out.Type == schema.Float32 {
		return prepareCast(n)
	}
	if err := out.WantType(Float32); err != nil {
		return nil, err
	}
	if in.isBlockwise() {
		return prepareBlockwiseDequantize(n)
	}
	out.Shape = in.Shape
	if q := in.Quantization; q != nil && len(q.Scales) != 1 {
		eval, err := newPerChannelEval(n, elementwise.Select(n.ISA).NewChannelDequantize(getUnpackedType(in.Type)), in)
		return withUnpackedOperands(n, eval), err
	}
	c, err := in.getPerTensorParams()
	if err != nil {
		return nil, err
	}
	rules := n.getElementwiseRules()
	var remainderMap *elementwise.Map
	d := rules.ForRemainder().NewDequantizer(c)
	if d != rules.NewDequantizer(c) {
		remainderMap = elementwise.Select(n.ISA).NewDequantize(d)
	}
	return newConversionEval(n, elementwise.Select(n.ISA).NewDequantize(rules.NewDequantizer(c)), remainderMap, 8), nil
}

// newPerChannelEval maps input 0 along with the scales and zero points that a tensor has for each channel.
func newPerChannelEval(n *Node, m *elementwise.Map, t *Tensor) (Eval, error) {
	q := t.Quantization
	axis, scales := q.Axis, q.Scales
	if t.Rank() == 1 {
		axis = 0
	}
	if axis < 0 || axis >= t.Rank() || t.Shape[axis] != len(scales) {
		return nil, schema.Invalidf("tensor %q has %d scales along axis %d, but the shape %v", t.Name, len(scales), axis, t.Shape)
	}
	shape := schema.Shape{t.Shape[:axis].Elements(), len(scales), t.Shape[axis+1:].Elements()}
	channels, zeroPoints := schema.Shape{len(scales), 1}, make([]int32, len(scales))
	for i := range zeroPoints {
		zeroPoints[i] = int32(q.ZeroPoints[i])
	}
	return newBroadcastEval(n, m, shape, elementwise.Operand{Shape: shape},
		elementwise.Operand{Shape: channels, Data: schema.BytesOf(scales)}, elementwise.Operand{Shape: channels, Data: schema.BytesOf(zeroPoints)}), nil
}

func prepareFakeQuant(n *Node) (Eval, error) {
	o := Options[schema.FakeQuantOptions](n)
	if err := checkSameType(n.Inputs[0], n.Outputs[0]); err != nil {
		return nil, err
	}
	if o.NarrowRange {
		return nil, schema.Unsupportedf("the option narrow_range is not supported")
	}
	if o.NumBits < 1 || o.NumBits > 16 || !(o.Min < o.Max) {
		return nil, schema.Invalidf("min is %g, max %g and num_bits %d, but the operator needs min < max and 1 to 16 bits", o.Min, o.Max, o.NumBits)
	}
	return newElementwiseEval(n, elementwise.Select(n.ISA).NewFakeQuant(pal.NewFakeQuant(pal.Interval{Min: o.Min, Max: o.Max}, o.NumBits)))
}
