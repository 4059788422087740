package ops

import (
	"math"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

// The unary functions that have a quantized form.
var (
	Abs = &Operator{
		Code: schema.OpAbs, Inputs: 1, Outputs: 1, Types: Float32 | Float16 | Int8 | Int16 | Int32,
		Notes: "int16 may be unquantized", Quantization: QuantizationRule{Scales: FreeScales}, Prepare: prepareFunction,
	}
	Neg = &Operator{
		Code: schema.OpNeg, Inputs: 1, Outputs: 1, Types: floatsUpTo32Bits | Int8 | Int16 | Int32 | Int64, Prepare: prepareFunction,
	}
	Sqrt = &Operator{
		Code: schema.OpSqrt, Inputs: 1, Outputs: 1, Types: Float32 | Float16 | Int8 | Int16,
		Quantization: QuantizationRule{Scales: FreeScales}, Prepare: prepareSqrt,
	}
	Rsqrt = &Operator{
		Code: schema.OpRsqrt, Inputs: 1, Outputs: 1, Types: Float32 | Float16 | Int8 | Int16,
		Quantization: QuantizationRule{Scales: FreeScales}, Prepare: prepareSqrt,
	}
	Exp = &Operator{
		Code: schema.OpExp, Inputs: 1, Outputs: 1, Types: Float32 | Float16 | Int8 | Int16,
		Quantization: QuantizationRule{Scales: FreeScales, Only8Bits: true}, Prepare: prepareFunction,
	}
	Log = &Operator{
		Code: schema.OpLog, Inputs: 1, Outputs: 1, Types: Float32 | Float16 | Int8 | Int16,
		Quantization: QuantizationRule{Scales: FreeScales, Only8Bits: true}, Prepare: prepareFunction,
	}
	Logistic = &Operator{
		Code: schema.OpLogistic, Inputs: 1, Outputs: 1, Types: floatsUpTo32Bits | Quantized,
		Quantization: QuantizationRule{Scales: OutputZeroToOne}, Prepare: prepareFunction,
	}
	Tanh = &Operator{
		Code: schema.OpTanh, Inputs: 1, Outputs: 1, Types: floatsUpTo32Bits | Quantized,
		Quantization: QuantizationRule{Scales: OutputMinusOneToOne}, Prepare: prepareFunction,
	}
	Elu  = &Operator{Code: schema.OpElu, Inputs: 1, Outputs: 1, Types: Float32 | Float16 | Int8, Prepare: prepareFunction}
	Gelu = &Operator{
		Code: schema.OpGelu, Inputs: 1, Outputs: 1, Types: Float32 | Float16 | Quantized,
		Quantization: QuantizationRule{Scales: FreeScales}, Prepare: prepareFunction,
	}
	HardSwish = &Operator{
		Code: schema.OpHardSwish, Inputs: 1, Outputs: 1, Types: Float32 | Float16 | Int8 | Uint8,
		Quantization: QuantizationRule{Scales: FreeScales}, Prepare: prepareFunction,
	}
)

// The unary functions that have no quantized form. Round rounds ties to even.
var (
	Sign   = &Operator{Code: schema.OpSign, Inputs: 1, Outputs: 1, Types: Float32 | Float64 | Int32, Prepare: prepareFunction}
	Square = &Operator{Code: schema.OpSquare, Inputs: 1, Outputs: 1, Types: Float32 | Float16, Prepare: prepareFunction}
	Sin    = &Operator{Code: schema.OpSin, Inputs: 1, Outputs: 1, Types: Float32 | Float16, Prepare: prepareFunction}
	Cos    = &Operator{Code: schema.OpCos, Inputs: 1, Outputs: 1, Types: Float32 | Float16, Prepare: prepareFunction}
	Floor  = &Operator{Code: schema.OpFloor, Inputs: 1, Outputs: 1, Types: floatsUpTo32Bits, Prepare: prepareFunction}
	Ceil   = &Operator{Code: schema.OpCeil, Inputs: 1, Outputs: 1, Types: floatsUpTo32Bits, Prepare: prepareFunction}
	Round  = &Operator{Code: schema.OpRound, Inputs: 1, Outputs: 1, Types: floatsUpTo32Bits, Prepare: prepareFunction}
)

var operatorFunctions = [...]pal.Function{
	schema.OpAbs: pal.FnAbs, schema.OpNeg: pal.FnNeg, schema.OpSign: pal.FnSign, schema.OpSquare: pal.FnSquare,
	schema.OpSqrt: pal.FnSqrt, schema.OpRsqrt: pal.FnRsqrt, schema.OpFloor: pal.FnFloor, schema.OpCeil: pal.FnCeil,
	schema.OpRound: pal.FnRound, schema.OpHardSwish: pal.FnHardSwish, schema.OpExp: pal.FnExp, schema.OpLog: pal.FnLog,
	schema.OpSin: pal.FnSin, schema.OpCos: pal.FnCos, schema.OpLogistic: pal.FnLogistic, schema.OpTanh: pal.FnTanh,
	schema.OpElu: pal.FnElu, schema.OpGelu: pal.FnGelu,
}

func prepareFunction(n *Node) (Eval, error) {
	in, f := n.Inputs[0], operatorFunctions[n.Op.Code]
	if err := checkSameType(in, n.Outputs[0]); err != nil {
		return nil, err
	}
	if Options[schema.GeluOptions](n).Approximate {
		f = pal.FnGeluTanh
	}
	switch {
	case floatsUpTo32Bits.Has(in.Type):
		n.Traits.IsSquare = f == pal.FnSquare && in.Type == schema.Float32
		if f == pal.FnLogistic && in.Type == schema.Float32 {
			n.Traits.Fusions |= FuseMultiplyByInput
		}
		if n.Fusion.MultiplyByInput {
			return newElementwiseEval(n, elementwise.Select(n.ISA).NewSwish())
		}
		return newElementwiseEval(n, elementwise.Select(n.ISA).NewFunction(f, in.Type))
	case !in.isQuantized() && f <= pal.FnSign:
		return newElementwiseEval(n, elementwise.Select(n.ISA).NewSignFunction(f, in.Type))
	}
	from, to, err := getInputOutputParams(n)
	if err != nil {
		return nil, err
	}
	return prepareQuantizedFunction(n, f, from, to)
}

func prepareQuantizedFunction(n *Node, f pal.Function, in, out pal.QuantizationParams) (Eval, error) {
	rules := n.getElementwiseRules()
	switch {
	case f == pal.FnAbs:
		return newRequantizeEval(n, rules.NewAbsParams(in, out))
	case f == pal.FnNeg:
		return newRequantizeEval(n, pal.NewNegParams(in, out))
	case in.Type == schema.Int16 && f == pal.FnSqrt:
		return newElementwiseEval(n, elementwise.Select(n.ISA).NewInt16Sqrt(in, out))
	case in.Type != schema.Int16 || f == pal.FnRsqrt && rules.FixedPointRsqrt16:
		return newQuantizedFunctionEval(n, rules.NewQuantizedFunction(f, in, out))
	case out.ZeroPoint != 0:
		return nil, schema.Unsupportedf("int16 tensor %q must have the zero point 0, not %d", n.Outputs[0].Name, out.ZeroPoint)
	case f != pal.FnLogistic && f != pal.FnTanh:
		lut := Cached(n, f, func() *pal.Int16LUT { return rules.NewInt16LUT(f, in, out) })
		return newElementwiseEval(n, elementwise.Select(n.ISA).NewInt16Lookup(lut))
	}
	if exponent, ok := pal.CheckedLog2(out.Scale); !ok || exponent != -15 || in.ZeroPoint != 0 {
		return nil, schema.Unsupportedf("int16 needs an input with the zero point 0 and an output with the scale 1/32768, not %d and %g", in.ZeroPoint, out.Scale)
	}
	if fixed, ok := rules.NewFixedSigmoid16(in.Scale, f == pal.FnTanh); ok {
		return newElementwiseEval(n, elementwise.Select(n.ISA).NewFixedSigmoid16(fixed))
	}
	return newElementwiseEval(n, elementwise.Select(n.ISA).NewSigmoid16(pal.NewSigmoid16(in.Scale, f == pal.FnTanh)))
}

func prepareSqrt(n *Node) (Eval, error) {
	eval, err := prepareFunction(n)
	if err != nil {
		return nil, err
	}
	zero := n.Inputs[0].ZeroPoint()
	return withRangeCheck(n, eval, 0, math.MinInt16, zero-1, "tensor %q holds a negative value, which has no square root"), nil
}
