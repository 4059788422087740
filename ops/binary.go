package ops

import (
	"math"
	"slices"

	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/pal/simd/elementwise"
	"github.com/tflrun/tflrun/schema"
)

const (
	floatsUpTo32Bits = Float32 | Float16 | BFloat16
	bitwiseTypes     = Int8 | Uint8 | Int16 | Uint16 | Int32 | Uint32
)

// Maximum returns the larger of each pair of values. Quantized values are compared without rescaling.
var Maximum = &Operator{
	Code: schema.OpMaximum, Inputs: 2, Outputs: 1, Types: floatsUpTo32Bits | Quantized | Int32 | Int64,
	Quantization: QuantizationRule{Scales: InputsTakeOutputScale}, Prepare: prepareOperation,
}

// Minimum returns the smaller of each pair of values. Quantized values are compared without rescaling.
var Minimum = &Operator{
	Code: schema.OpMinimum, Inputs: 2, Outputs: 1, Types: floatsUpTo32Bits | Quantized | Int32 | Int64,
	Quantization: QuantizationRule{Scales: InputsTakeOutputScale}, Prepare: prepareOperation,
}

// Pow raises the first tensor to the powers in the second.
var Pow = &Operator{Code: schema.OpPow, Inputs: 2, Outputs: 1, Types: Float32 | Int32, Prepare: preparePow}

// Atan2 finds the angle of each point (second tensor, first tensor).
var Atan2 = &Operator{Code: schema.OpAtan2, Inputs: 2, Outputs: 1, Types: floatsUpTo32Bits | Float64, Prepare: prepareOperation}

// FloorDiv divides and rounds down.
var FloorDiv = &Operator{
	Code: schema.OpFloorDiv, Inputs: 2, Outputs: 1, Types: Float32 | Int8 | Int16 | Int32 | Int64, Prepare: prepareFloorDivision,
}

// FloorMod finds the remainder of FloorDiv.
var FloorMod = &Operator{
	Code: schema.OpFloorMod, Inputs: 2, Outputs: 1, Types: Float32 | Int8 | Int16 | Int32 | Int64, Prepare: prepareFloorDivision,
}

// LogicalAnd is true where both tensors are.
var LogicalAnd = &Operator{Code: schema.OpLogicalAnd, Inputs: 2, Outputs: 1, Types: Bool, Prepare: prepareOperation}

// LogicalOr is true where either tensor is.
var LogicalOr = &Operator{Code: schema.OpLogicalOr, Inputs: 2, Outputs: 1, Types: Bool, Prepare: prepareOperation}

// LogicalNot is true where its input is false.
var LogicalNot = &Operator{Code: schema.OpLogicalNot, Inputs: 1, Outputs: 1, Types: Bool, Prepare: prepareLogicalNot}

// BitwiseXor keeps the bits in which two tensors differ.
var BitwiseXor = &Operator{Code: schema.OpBitwiseXor, Inputs: 2, Outputs: 1, Types: bitwiseTypes, Prepare: prepareOperation}

// RightShift shifts the first tensor by the amounts in the second, which are limited to the type's width.
var RightShift = &Operator{Code: schema.OpRightShift, Inputs: 2, Outputs: 1, Types: bitwiseTypes, Prepare: prepareOperation}

var binaryOperations = [...]pal.Operation{
	schema.OpMaximum: pal.Maximum, schema.OpMinimum: pal.Minimum, schema.OpPow: pal.Pow, schema.OpAtan2: pal.Atan2,
	schema.OpFloorDiv: pal.FloorDiv, schema.OpFloorMod: pal.FloorMod, schema.OpLogicalAnd: pal.And,
	schema.OpLogicalOr: pal.Or, schema.OpBitwiseXor: pal.Xor, schema.OpRightShift: pal.RightShift,
}

func prepareOperation(n *Node) (Eval, error) {
	return newOperationEval(n, binaryOperations[n.Op.Code], pal.Unbounded())
}

func preparePow(n *Node) (Eval, error) {
	eval, err := prepareOperation(n)
	if err != nil {
		return nil, err
	}
	if exponent := n.Inputs[1]; exponent.Type == schema.Float32 && len(exponent.Data) == 4 {
		const maxExponent = 8
		k := schema.View[float32](exponent.Data)[0]
		if k >= 1 && k <= maxExponent && k == float32(int(k)) {
			n.Traits.IsSquare = k == 2 && slices.Equal(n.Inputs[0].Shape, n.Outputs[0].Shape)
			power := elementwise.Select(n.ISA).NewPower(int(k))
			n.declareElementwiseRows(power, 1)
			return newBroadcastEval(n, power, n.Inputs[0].Shape, elementwise.Operand{Shape: n.Inputs[0].Shape}), nil
		}
	}
	return withRangeCheck(n, eval, 1, math.MinInt32, -1, "integer exponent tensor %q holds a negative value"), nil
}

func prepareFloorDivision(n *Node) (Eval, error) {
	eval, err := prepareOperation(n)
	if err != nil {
		return nil, err
	}
	return withZeroDivisorCheck(n, eval, 0), nil
}

func prepareLogicalNot(n *Node) (Eval, error) {
	if err := checkSameType(n.Inputs[0], n.Outputs[0]); err != nil {
		return nil, err
	}
	n.Outputs[0].Shape = n.Inputs[0].Shape
	return NewLUTEval(n, &[256]byte{0: 1}), nil
}
