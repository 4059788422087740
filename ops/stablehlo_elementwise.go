package ops

import (
	"cmp"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

const (
	integerTypes   = Int8 | Int16 | Int32 | Int64 | Uint8 | Uint16 | Uint32 | Uint64
	stablehloTypes = integerTypes | Bool | Float16 | Float32 | Float64
)

// The elementwise StableHLO operators take operands of one shape, and ignore scales and zero points.
var (
	StablehloAdd = &Operator{
		Code: schema.OpStablehloAdd, Inputs: 2, Outputs: 1, Types: stablehloTypes, Notes: "unquantized", Prepare: prepareStablehloOperation,
	}
	StablehloMultiply = &Operator{
		Code: schema.OpStablehloMultiply, Inputs: 2, Outputs: 1, Types: stablehloTypes, Notes: "unquantized", Prepare: prepareStablehloOperation,
	}
	StablehloMaximum = &Operator{
		Code: schema.OpStablehloMaximum, Inputs: 2, Outputs: 1, Types: stablehloTypes, Notes: "unquantized", Prepare: prepareStablehloOperation,
	}
	StablehloMinimum = &Operator{
		Code: schema.OpStablehloMinimum, Inputs: 2, Outputs: 1, Types: stablehloTypes, Notes: "unquantized", Prepare: prepareStablehloOperation,
	}
	StablehloAnd = &Operator{
		Code: schema.OpStablehloAnd, Inputs: 2, Outputs: 1, Types: integerTypes | Bool, Notes: "unquantized", Prepare: prepareStablehloOperation,
	}
	StablehloShiftLeft = &Operator{
		Code: schema.OpStablehloShiftLeft, Inputs: 2, Outputs: 1, Types: Int8 | Int16 | Int32,
		Notes:   "unquantized; a shift beyond the type's width gives 0",
		Prepare: prepareShiftLeft,
	}
)

// lookupCombiningOperation returns the operation of an operator that may be the body of a scatter or a reduction.
func lookupCombiningOperation(code schema.OpCode) (operation pal.Operation, ok bool) {
	switch code {
	case schema.OpAdd, schema.OpStablehloAdd:
		return pal.Add, true
	case schema.OpMul, schema.OpStablehloMultiply:
		return pal.Mul, true
	case schema.OpMaximum, schema.OpStablehloMaximum:
		return pal.Maximum, true
	case schema.OpMinimum, schema.OpStablehloMinimum:
		return pal.Minimum, true
	case schema.OpLogicalAnd, schema.OpStablehloAnd:
		return pal.And, true
	case schema.OpLogicalOr:
		return pal.Or, true
	}
	return 0, false
}

// findBodyOperation returns the operation of a subgraph that has a single operator. Like LiteRT, it does not run the
// subgraph.
func findBodyOperation(body *schema.Subgraph) (pal.Operation, error) {
	if len(body.Operators) != 1 {
		return 0, schema.Unsupportedf("the body subgraph has %d operators, but only 1 is supported", len(body.Operators))
	}
	operation, ok := lookupCombiningOperation(body.Operators[0].Code)
	if !ok {
		return 0, schema.Unsupportedf("the operator %q is not supported in the body subgraph", body.Operators[0].Name())
	}
	return operation, nil
}

// newCombiningMap returns the Map of an operation of lookupCombiningOperation. For bools, a sum or maximum is a logical OR,
// and a product or minimum a logical AND.
func newCombiningMap(n *Node, operation pal.Operation, t schema.Type) *elementwise.Map {
	switch {
	case t != schema.Bool:
	case operation == pal.Add || operation == pal.Maximum:
		operation = pal.Or
	case operation == pal.Mul || operation == pal.Minimum:
		operation = pal.And
	}
	return elementwise.Select(n.ISA).NewOperation(operation, t, pal.Unbounded())
}

func checkStablehloOperands(n *Node) error {
	return cmp.Or(checkSameType(n.Outputs[0], n.Inputs...), checkSameShape(n.Inputs[0], n.Inputs[1]))
}

func prepareStablehloOperation(n *Node) (Eval, error) {
	if err := checkStablehloOperands(n); err != nil {
		return nil, err
	}
	operation, _ := lookupCombiningOperation(n.Op.Code)
	return newElementwiseEval(n, newCombiningMap(n, operation, n.Inputs[0].Type))
}

func prepareShiftLeft(n *Node) (Eval, error) {
	in := n.Inputs[0]
	load, store := selectIntegerLoader(in.Type), selectIntegerStorer(in.Type)
	return Parallel(in.Elements(), 10, func(f *Frame, _, begin, end int) {
		for i := begin; i < end; i++ {
			store(f.Out[0], i, load(f.In[0], i)<<uint64(load(f.In[1], i)))
		}
	}), cmp.Or(checkStablehloOperands(n), n.SetShape(0, slices.Clone(in.Shape)))
}
