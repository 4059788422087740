package ops

import (
	"math"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

const reluTypes = Float32 | Float16 | Quantized

// The rectifiers clamp to [0, infinity), [0, 6], [-1, 1] and [0, 1].
var (
	Relu = &Operator{
		Code: schema.OpRelu, Inputs: 1, Outputs: 1, Types: reluTypes,
		Quantization: QuantizationRule{Scales: FreeScales}, Prepare: prepareRelu,
	}
	Relu6 = &Operator{
		Code: schema.OpRelu6, Inputs: 1, Outputs: 1, Types: reluTypes,
		Quantization: QuantizationRule{Scales: OutputTakesInputScale}, Prepare: prepareRelu,
	}
	ReluN1To1 = &Operator{Code: schema.OpReluN1To1, Inputs: 1, Outputs: 1, Types: reluTypes, Prepare: prepareRelu}
	Relu0To1  = &Operator{Code: schema.OpRelu0To1, Inputs: 1, Outputs: 1, Types: reluTypes, Prepare: prepareRelu}
)

// LeakyRelu multiplies negative values by the option alpha.
var LeakyRelu = &Operator{
	Code: schema.OpLeakyRelu, Inputs: 1, Outputs: 1, Types: reluTypes,
	Quantization: QuantizationRule{Scales: FreeScales}, Prepare: prepareLeakyRelu,
}

func getReluRange(code schema.OpCode) pal.Interval {
	switch code {
	case schema.OpRelu6:
		return pal.Interval{Max: 6}
	case schema.OpReluN1To1:
		return pal.Interval{Min: -1, Max: 1}
	case schema.OpRelu0To1:
		return pal.Interval{Max: 1}
	}
	return pal.Interval{Max: pal.Unbounded().Max}
}

func prepareRelu(n *Node) (Eval, error) {
	in, interval := n.Inputs[0], getReluRange(n.Op.Code)
	if err := checkSameType(in, n.Outputs[0]); err != nil {
		return nil, err
	}
	if in.Type == schema.Float32 {
		n.Traits.Clamp = &interval
	}
	if !Quantized.Has(in.Type) {
		return newElementwiseEval(n, elementwise.Select(n.ISA).NewClamp(interval, in.Type))
	}
	from, to, err := getInputOutputParams(n)
	if err != nil {
		return nil, err
	}
	return newRequantizeEval(n, n.getElementwiseRules().NewReluParams(from, to, interval))
}

func prepareLeakyRelu(n *Node) (Eval, error) {
	in, alpha := n.Inputs[0], Options[schema.LeakyReluOptions](n).Alpha
	if err := checkSameType(in, n.Outputs[0]); err != nil {
		return nil, err
	}
	if !(math.Abs(float64(alpha)) <= math.MaxFloat32) {
		return nil, schema.Invalidf("alpha %g is not finite", alpha)
	}
	if in.Type == schema.Float32 {
		n.Traits.NegativeSlopes = []float32{alpha}
	}
	if !Quantized.Has(in.Type) {
		return newElementwiseEval(n, elementwise.Select(n.ISA).NewLeakyRelu(alpha, in.Type))
	}
	from, to, err := getInputOutputParams(n)
	if err != nil {
		return nil, err
	}
	return newRequantizeEval(n, n.getElementwiseRules().NewLeakyReluParams(from, to, alpha))
}
