package compat

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tflrun/tflrun/schema"
)

// rule returns what TFLite Micro does wrong with an operator, as a predicate whose subject is the runtime. It returns ""
// if the operator satisfies the rule.
type rule func(node) string

// checkNode applies the rules that all kernels share, and then those of the operator's kernel.
func checkNode(n node) string {
	k := n.findKernel()
	if k == nil && n.isUserDefined() {
		return ""
	} else if k == nil {
		return "has no kernel for this operator"
	}
	data := n.input(k.dataInput)
	if k.types != "" && !hasType(data, k.types) {
		return fmt.Sprintf("has no kernel for type %v, only for %s", data.Type, strings.ReplaceAll(k.types, " ", ", "))
	}
	for _, check := range slices.Concat(k.rules, []rule{checkOperands, checkCompressedInputs}) {
		if reason := check(n); reason != "" {
			return reason
		}
	}
	return ""
}

// checkOperands checks the restrictions of the interpreter and the allocator, which apply to every kernel.
func checkOperands(n node) string {
	for position := range n.Inputs {
		input := n.input(position)
		if input.Sparsity != nil {
			return fmt.Sprintf("reads the sparse input %d as dense", position)
		}
		if input != absentTensor && getElementBytes(input.Type) == 0 {
			return fmt.Sprintf("does not support the type %v of input %d", input.Type, position)
		}
	}
	for position, tensorIndex := range n.Outputs {
		output := n.graph.Tensors[tensorIndex]
		// The shape [0] is an obsolete encoding of a scalar.
		if output.Shape.Elements() == 0 && len(output.Shape) > 1 {
			return fmt.Sprintf("rejects the empty shape %v of output %d", output.Shape, position)
		}
	}
	for _, tensorIndex := range n.Intermediates {
		if shape := n.graph.Tensors[tensorIndex].Shape; shape.Elements() > 0 {
			return fmt.Sprintf("rejects an intermediate tensor of the nonempty shape %v", shape)
		}
	}
	return ""
}

func requireConstant(positions ...int) rule {
	return func(n node) string {
		for _, position := range positions {
			if n.input(position).Data == nil {
				return fmt.Sprintf("requires input %d to be constant", position)
			}
		}
		return ""
	}
}

func requireInt32(position int) rule {
	return func(n node) string {
		if inputType := n.input(position).Type; inputType != schema.Int32 {
			return fmt.Sprintf("requires input %d to be int32, not %v", position, inputType)
		}
		return ""
	}
}

func limitRank(maxRank int) rule {
	return func(n node) string {
		rank := max(len(n.input(0).Shape), len(n.output().Shape))
		if rank > maxRank {
			return fmt.Sprintf("supports up to %d dimensions, not %d", maxRank, rank)
		}
		return ""
	}
}

func checkInt32Output(n node) string {
	if n.output().Type != schema.Int32 {
		return fmt.Sprintf("requires the output to be int32, not %v", n.output().Type)
	}
	return ""
}

func checkCastOutput(n node) string {
	if !hasType(n.output(), castTypes) {
		return fmt.Sprintf("cannot cast to %v", n.output().Type)
	}
	return ""
}

func checkInt32Arithmetic(n node) string {
	switch {
	case n.input(0).Type != schema.Int32:
	case isQuantized(n.input(0)) || isQuantized(n.input(1)):
		return "rejects int32 inputs with quantization parameters"
	case n.Code == schema.OpAdd && n.Activation() != schema.ActivationNone:
		return fmt.Sprintf("ignores the fused activation %v for int32", n.Activation())
	}
	return ""
}

func checkStaticOutputs(n node) string {
	for position, tensorIndex := range n.Outputs {
		if signature := n.graph.Tensors[tensorIndex].ShapeSignature; slices.Contains(signature, -1) {
			return fmt.Sprintf("cannot resize output %d, whose shape %v is dynamic", position, signature)
		}
	}
	return ""
}

// checkWeights checks the operand types of a kernel that has weights as input 1.
func checkWeights(n node) string {
	input := n.activationInput()
	weights := n.input(1)
	hasInt4Kernel := n.Code == schema.OpConv2D || n.Code == schema.OpDepthwiseConv2D || n.Code == schema.OpFullyConnected
	switch {
	case input.Type == schema.Float32 && weights.Type != schema.Float32:
		return fmt.Sprintf("has no hybrid kernel, for a float32 input with %v weights", weights.Type)
	case input.Type != n.output().Type:
		return fmt.Sprintf("has no kernel with an input of type %v and an output of type %v", input.Type, n.output().Type)
	case isBlockwise(weights):
		return "does not read blockwise scales"
	case input.Type == schema.Float32, weights.Type == schema.Int8:
		return ""
	case input.Type == schema.Int8 && weights.Type == schema.Int4 && hasInt4Kernel:
		return ""
	}
	return fmt.Sprintf("has no kernel for an input of type %v with %v weights", input.Type, weights.Type)
}

func checkFullyConnected(n node) string {
	weights := n.input(1)
	options := getOptions[schema.FullyConnectedOptions](n)
	switch {
	case options.WeightsFormat != schema.WeightsDefault:
		return fmt.Sprintf("does not support the weights format %v", options.WeightsFormat)
	case isPerChannel(weights) && weights.Type == schema.Int4:
		return "rejects int4 weights with per-channel or blockwise scales"
	}
	return ""
}

func checkTransposeConv(n node) string {
	if n.input(2).Type == schema.Int16 && n.input(3).Type == schema.Int32 {
		return "reads the int32 bias of an int16 input as int64"
	}
	return ""
}

func checkBatchMatMul(n node) string {
	lhs := n.input(0)
	rhs := n.input(1)
	if lhs.Type != rhs.Type || lhs.Type != n.output().Type {
		return fmt.Sprintf("has no kernel for inputs of types %v and %v with an output of type %v", lhs.Type, rhs.Type, n.output().Type)
	}
	if lhs.Type == schema.Float32 {
		return ""
	}
	return checkPerTensor(1)(n)
}

// The positions of operands of UNIDIRECTIONAL_SEQUENCE_LSTM.
const (
	lstmInputGateWeights       = 1
	lstmRecurrentForgetWeights = 6
	lstmPeepholeForgetWeights  = 10
	lstmProjectionWeights      = 16
	lstmCellState              = 19
)

func checkLSTM(n node) string {
	switch {
	case n.Activation() != schema.ActivationTanh:
		return fmt.Sprintf("supports only the activation TANH, not %v", n.Activation())
	case len(n.input(lstmRecurrentForgetWeights).Shape) != 2:
		return "does not support diagonal recurrent weights"
	case len(n.Inputs) != 24:
		return fmt.Sprintf("requires 24 inputs, not %d", len(n.Inputs))
	case slices.ContainsFunc([]int{9, 10, 11, 16, 17, 20, 21, 22, 23}, n.hasInput):
		return "does not support peepholes, projection or layer normalization"
	}
	return ""
}

func checkCoupledGates(n node) string {
	if !n.hasInput(lstmInputGateWeights) {
		return "does not support coupled input and forget gates"
	}
	return ""
}

func checkConcatenation(n node) string {
	const maxInputCount = 10
	if n.Activation() != schema.ActivationNone {
		return fmt.Sprintf("rejects the fused activation %v", n.Activation())
	}
	if len(n.Inputs) > maxInputCount {
		return fmt.Sprintf("supports up to %d inputs, not %d", maxInputCount, len(n.Inputs))
	}
	for position := range n.Inputs {
		input := n.input(position)
		if input.Type == schema.Int8 && !haveSameQuantization(input, n.output()) {
			return fmt.Sprintf("requires input %d to have the scale and zero point of the output", position)
		}
	}
	return limitRank(6)(n)
}

func checkEmbeddingLookup(n node) string {
	table := n.input(1)
	if n.output().Type == schema.Float16 {
		return "has no kernel for a float16 output"
	}
	if table.Type != schema.Int8 || n.output().Type != schema.Float32 {
		return ""
	}
	if hasZeroPoint(table) {
		return "rejects a table with a nonzero zero point"
	}
	return checkPerTensor(1)(n)
}

func checkPrelu(n node) string {
	if n.input(1).Type == schema.Int16 {
		return "rejects an alpha tensor of type int16"
	}
	return ""
}

func checkSlice(n node) string {
	beginCount := n.input(1).Shape.Elements()
	rank := len(n.input(0).Shape)
	if beginCount < rank {
		return fmt.Sprintf("misreads a begin tensor of %d elements for an input of %d dimensions", beginCount, rank)
	}
	return ""
}

func checkStridedSlice(n node) string {
	const maxRank = 4
	options := getOptions[schema.StridedSliceOptions](n)
	rank := len(n.input(0).Shape)
	switch {
	case options.EllipsisMask != 0 || options.NewAxisMask != 0:
		return "ignores ellipsis_mask and new_axis_mask"
	case options.Offset:
		return "ignores the option offset"
	case rank > maxRank:
		return fmt.Sprintf("supports up to %d dimensions, not %d", maxRank, rank)
	}
	return checkSlice(n)
}

func checkDetection(n node) string {
	if n.input(1).Type != schema.Float32 || n.input(2).Type != schema.Float32 {
		return "requires float32 scores and anchors"
	}
	if classCount := getIntAttribute(n, "max_classes_per_detection"); classCount > 1 {
		return fmt.Sprintf("computes incorrect results for max_classes_per_detection %d", classCount)
	}
	return ""
}

func checkTranspose(n node) string {
	if containsValue(n.input(1), func(_ int, axis float64) bool { return axis < 0 }) {
		return "rejects a negative axis in the permutation"
	}
	return ""
}

// checkPaddings allows int64 paddings only if they have the same values when read as int32.
func checkPaddings(n node) string {
	if containsValue(n.input(1), func(index int, padding float64) bool { return index > 0 && padding != 0 }) {
		return requireInt32(1)(n)
	}
	return ""
}
