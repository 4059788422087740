package ops

import (
	"math"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

// Add adds two tensors.
var Add = &Operator{
	Code: schema.OpAdd, Inputs: 2, Outputs: 1, Types: Float32 | Float16 | Quantized | Int32 | Int64,
	Notes: "int16 may be unquantized", Quantization: QuantizationRule{Scales: FreeScales}, Prepare: prepareAdd,
}

// Sub subtracts the second tensor from the first.
var Sub = &Operator{
	Code: schema.OpSub, Inputs: 2, Outputs: 1, Types: Float32 | Float16 | Quantized | Int32 | Int64,
	Notes: "int16 may be unquantized", Quantization: QuantizationRule{Scales: FreeScales}, Prepare: prepareSub,
}

// Mul multiplies two tensors.
var Mul = &Operator{
	Code: schema.OpMul, Inputs: 2, Outputs: 1, Types: Float32 | Float16 | Quantized | Int32 | Int64 | Uint32 | Complex64,
	Notes: "int16 may be unquantized, or have an 8-bit output", Quantization: QuantizationRule{Scales: FreeScales}, Prepare: prepareMul,
}

// Div divides the first tensor by the second.
var Div = &Operator{
	Code: schema.OpDiv, Inputs: 2, Outputs: 1, Types: Float32 | Float16 | Quantized | Int32,
	Quantization: QuantizationRule{Scales: FreeScales}, Prepare: prepareDiv,
}

// SquaredDifference squares the difference of two tensors.
var SquaredDifference = &Operator{
	Code: schema.OpSquaredDifference, Inputs: 2, Outputs: 1, Types: Float32 | Float16 | Int8 | Int16 | Int32,
	Quantization: QuantizationRule{Scales: FreeScales, Only8Bits: true}, Prepare: prepareSquaredDifference,
}

// Prelu multiplies the negative values of the first tensor by the second.
var Prelu = &Operator{
	Code: schema.OpPrelu, Inputs: 2, Outputs: 1, Types: Float32 | Float16 | Quantized,
	Notes: "int16 may have an int8 alpha", Quantization: QuantizationRule{Scales: FreeScales, Only8Bits: true}, Prepare: preparePrelu,
}

// arithmeticNode is a validated node with two inputs and a fused activation.
type arithmeticNode struct {
	*Node
	activation pal.Interval
	// a, b and out are set only if the node is quantized.
	quantized bool
	a, b, out pal.QuantizationParams
}

// newArithmeticNode checks that the first input has the type of sameTypeTensors, and reads the quantization parameters.
func newArithmeticNode(n *Node, activation schema.Activation, sameTypeTensors ...*Tensor) (arithmeticNode, error) {
	interval, err := getActivationInterval(activation)
	if err != nil {
		return arithmeticNode{}, err
	}
	if err := checkSameType(n.Inputs[0], sameTypeTensors...); err != nil {
		return arithmeticNode{}, err
	}
	in, out := n.Inputs[0], n.Outputs[0]
	isUnquantizedInt16 := n.acceptsUnquantizedInt16() && out.Type == schema.Int16 && !in.isQuantized() && !out.isQuantized()
	if !Quantized.Has(in.Type) || isUnquantizedInt16 {
		return arithmeticNode{Node: n, activation: interval}, nil
	}
	c, err := getQuantizationParams(n.Inputs[0], n.Inputs[1], n.Outputs[0])
	if err != nil {
		return arithmeticNode{}, err
	}
	return arithmeticNode{Node: n, activation: interval, quantized: true, a: c[0], b: c[1], out: c[2]}, nil
}

func (n *Node) acceptsUnquantizedInt16() bool {
	return n.Op.Code == schema.OpAdd || n.Op.Code == schema.OpSub || n.Op.Code == schema.OpMul
}

// newUnquantizedEval returns the Eval of addition, subtraction, multiplication or division of unquantized numbers.
func (a arithmeticNode) newUnquantizedEval(op pal.Operation) (Eval, error) {
	if a.Inputs[0].Type != schema.Float32 {
		return newOperationEval(a.Node, op, a.activation)
	}
	limits := a.acceptClampFusion(a.getElementwiseRules().LimitFloatActivation(a.activation))
	eval, err := newElementwiseEval(a.Node, elementwise.Select(a.ISA).NewOperation(op, schema.Float32, limits))
	if op == pal.Add {
		a.Traits.Sum = &limits
	}
	switch hasActivation := limits.Min > -math.MaxFloat32 || limits.Max < math.MaxFloat32; {
	case op == pal.Add && !hasActivation:
		a.setRowFunctionKind(additionRows)
	case op == pal.Mul && !hasActivation:
		a.setRowFunctionKind(productRows)
	}
	return eval, err
}

func newOperationEval(n *Node, op pal.Operation, limits pal.Interval) (Eval, error) {
	in := n.Inputs[0]
	if err := checkSameType(in, n.Inputs[1], n.Outputs[0]); err != nil {
		return nil, err
	}
	return newElementwiseEval(n, elementwise.Select(n.ISA).NewOperation(op, in.Type, limits))
}

func prepareAdd(n *Node) (Eval, error) {
	options := Options[schema.AddOptions](n)
	return prepareAddOrSub(n, pal.Add, options.Activation, options.PotScaleInt16)
}

func prepareSub(n *Node) (Eval, error) {
	options := Options[schema.SubOptions](n)
	return prepareAddOrSub(n, pal.Sub, options.Activation, options.PotScaleInt16)
}

func prepareAddOrSub(n *Node, op pal.Operation, activation schema.Activation, potScale bool) (Eval, error) {
	a, err := newArithmeticNode(n, activation, n.Inputs[1], n.Outputs[0])
	if err != nil {
		return nil, err
	}
	if !a.quantized {
		return a.newUnquantizedEval(op)
	}
	options := pal.AddOptions{Subtracts: op == pal.Sub, Activation: a.activation, POTScale: potScale}
	rules := n.getElementwiseRules()
	s := rules.NewAddParams(a.a, a.b, a.out, options)
	if _, err := computeBroadcastShape(n.Inputs); err != nil {
		return nil, err
	}
	if vector, ok := rules.VectorizeAdd(s, a.out.Type, n.Inputs[0].Shape, n.Inputs[1].Shape); ok {
		return a.newVectorAddEval(s, vector)
	}
	return a.newQuantizedAddEval(s)
}

func (a arithmeticNode) newQuantizedAddEval(s pal.AddParams) (Eval, error) {
	if s.Linear == nil {
		a.declareRequantization(s.Output, s.Bounds, s.A, s.B)
	}
	return newElementwiseEval(a.Node, elementwise.Select(a.ISA).NewQuantizedAdd(s, a.out.Type))
}

func prepareSquaredDifference(n *Node) (Eval, error) {
	a, err := newArithmeticNode(n, schema.ActivationNone, n.Inputs[1], n.Outputs[0])
	if err != nil {
		return nil, err
	}
	if !a.quantized {
		return newOperationEval(n, pal.SquaredDifference, a.activation)
	}
	return a.newQuantizedAddEval(a.Numerics.Elementwise.NewSquaredDifferenceParams(a.a, a.b, a.out))
}

func prepareMul(n *Node) (Eval, error) {
	activation := Options[schema.MulOptions](n).Activation
	in, out := n.Inputs[0], n.Outputs[0]
	if in.Type == schema.Complex64 && activation != schema.ActivationNone {
		return nil, schema.Invalidf("complex numbers cannot have the fused activation %v", activation)
	}
	if in.Type == schema.Int16 && Quantized.Has(out.Type) {
		out = nil
	}
	a, err := newArithmeticNode(n, activation, n.Inputs[1], out)
	if err != nil {
		return nil, err
	}
	if !a.quantized {
		n.Traits.IsProduct = in.Type == schema.Float32 && activation == schema.ActivationNone
		n.Traits.IsSquare = n.Traits.IsProduct && in == n.Inputs[1]
		return a.newUnquantizedEval(pal.Mul)
	}
	product := n.getElementwiseRules().NewMulParams(a.a, a.b, a.out, a.activation)
	n.declareRequantization(product.Output, product.Bounds)
	return newElementwiseEval(n, elementwise.Select(n.ISA).NewQuantizedMul(product, a.a.Type, a.out.Type))
}

func prepareDiv(n *Node) (Eval, error) {
	a, err := newArithmeticNode(n, Options[schema.DivOptions](n).Activation, n.Inputs[1], n.Outputs[0])
	if err != nil {
		return nil, err
	}
	var eval Eval
	if a.quantized {
		quotient := n.getElementwiseRules().NewDivParams(a.a, a.b, a.out, a.activation)
		n.declareRequantization(quotient.Output, quotient.Bounds)
		eval, err = newElementwiseEval(n, elementwise.Select(n.ISA).NewQuantizedDiv(quotient, a.out.Type))
	} else {
		eval, err = a.newUnquantizedEval(pal.Div)
	}
	if err != nil {
		return nil, err
	}
	return withZeroDivisorCheck(n, eval, a.b.ZeroPoint), nil
}

func preparePrelu(n *Node) (Eval, error) {
	alpha := n.Inputs[1]
	if n.Inputs[0].Type == schema.Int16 && alpha.Type == schema.Int8 {
		alpha = nil
	}
	a, err := newArithmeticNode(n, schema.ActivationNone, alpha, n.Outputs[0])
	if err != nil {
		return nil, err
	}
	if !a.quantized {
		declareNegativeSlopes(n)
		return newOperationEval(n, pal.Prelu, a.activation)
	}
	params := n.getElementwiseRules().NewPreluParams(a.a, a.b, a.out)
	return newElementwiseEval(n, elementwise.Select(n.ISA).NewQuantizedPrelu(params, a.a.Type, a.b.Type))
}

// declareNegativeSlopes sets Traits.NegativeSlopes for a float32 PRELU whose constant alpha varies only along the last axis.
func declareNegativeSlopes(n *Node) {
	in, alpha := n.Inputs[0], n.Inputs[1]
	if in.Type != schema.Float32 || !alpha.IsConstant() || alpha.Rank() > in.Rank() || alpha.Elements() == 0 {
		return
	}
	if count := alpha.Elements(); count == 1 || count == alpha.Shape[alpha.Rank()-1] && count == in.Shape[in.Rank()-1] {
		n.Traits.NegativeSlopes = schema.View[float32](alpha.Data)[:count]
	}
}

// withZeroDivisorCheck makes eval fail if input 1 holds integers and one of them is zero.
func withZeroDivisorCheck(n *Node, eval Eval, zero int32) Eval {
	return withRangeCheck(n, eval, 1, zero, zero, "division by zero: tensor %q holds a zero")
}

// withRangeCheck makes eval fail if an input holds an integer from low to high. The message names the tensor.
func withRangeCheck(n *Node, eval Eval, input int, low, high int32, message string) Eval {
	t := n.Inputs[input]
	kernels := elementwise.Select(n.ISA)
	typ, name := t.Type, t.Name
	qmin, _, isInteger := typ.Range()
	if !isInteger || int64(high) < qmin || t.IsConstant() && !kernels.ContainsInRange(t.Data, typ, low, high) {
		return eval
	}
	// The optimizer must not eliminate the check along with the computation.
	n.Traits.ComposeLUT = nil
	n.Traits.LUT, n.Traits.Views, n.Traits.Rows = nil, nil, nil
	return func(f *Frame) error {
		if kernels.ContainsInRange(f.In[input], typ, low, high) {
			return schema.Invalidf(message, name)
		}
		return eval(f)
	}
}
