// Package quantrules applies the quantization rules that operators declare to the operators of a graph.
package quantrules

import (
	"slices"

	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// operatorKey identifies a builtin by its code, and a custom operator by its name.
type operatorKey struct {
	code       schema.OpCode
	customName string
}

func newOperatorKey(code schema.OpCode, customName string) operatorKey {
	if code != schema.OpCustom {
		customName = ""
	}
	return operatorKey{code: code, customName: customName}
}

// Rules holds the quantization rules of a set of operator definitions.
type Rules struct{ definitions map[operatorKey]ops.Operator }

// New returns the rules of definitions, such as those of interp.Model.OperatorDefinitions. If an operator is defined
// twice, the later definition applies.
func New(definitions []*ops.Operator) Rules {
	rules := Rules{definitions: make(map[operatorKey]ops.Operator, len(definitions))}
	for _, definition := range definitions {
		rules.definitions[newOperatorKey(definition.Code, definition.CustomName)] = *definition
	}
	return rules
}

// Lookup returns the rule of op, or the zero value if it has none.
func (r Rules) Lookup(op *schema.Operator) ops.QuantizationRule {
	return r.definitions[newOperatorKey(op.Code, op.CustomName)].Quantization
}

// SupportsType reports whether both tflrun and LiteRT run op on activations of the quantized type activationType.
func (r Rules) SupportsType(op *schema.Operator, activationType schema.Type) bool {
	definition := r.definitions[newOperatorKey(op.Code, op.CustomName)]
	acceptsType := definition.Types == 0 || definition.Types.Has(activationType)
	return acceptsType && (activationType.Bits() == 8 || !definition.Quantization.Only8Bits)
}

// OperandPositions returns the positions of the inputs of op that hold activations. Weights, biases, indices and
// shapes are excluded.
func (r Rules) OperandPositions(op *schema.Operator) (positions []int) {
	rule := r.Lookup(op)
	for position, index := range op.Inputs {
		isOperand := rule.Operands == nil || slices.Contains(rule.Operands, position)
		isWeightOrBias := rule.Weights != nil && (position == rule.Weights.Input || position == rule.Weights.Bias)
		if index != schema.Absent && isOperand && !isWeightOrBias {
			positions = append(positions, position)
		}
	}
	return positions
}

// Operands returns the inputs at OperandPositions.
func (r Rules) Operands(graph *schema.Subgraph, op *schema.Operator) (operands []*schema.Tensor) {
	for _, position := range r.OperandPositions(op) {
		operands = append(operands, Input(graph, op, position))
	}
	return operands
}

// Weights returns the weights of op, or nil if it has none.
func (r Rules) Weights(graph *schema.Subgraph, op *schema.Operator) *schema.Tensor {
	rule := r.Lookup(op).Weights
	if rule != nil {
		return Input(graph, op, rule.Input)
	}
	return nil
}

// ChannelAxis returns the output channel axis of weights. The rule of op must have Weights.
func (r Rules) ChannelAxis(op *schema.Operator, weights *schema.Tensor) int {
	axis := r.Lookup(op).Weights.ChannelAxis
	if o, ok := op.Options.(*schema.BatchMatMulOptions); ok && o.AdjY {
		axis--
	}
	if axis < 0 {
		axis += len(weights.Shape)
	}
	return axis
}

// Input returns the input of op at position, or nil if there is none.
func Input(graph *schema.Subgraph, op *schema.Operator, position int) *schema.Tensor {
	if position < 0 || position >= len(op.Inputs) || op.Inputs[position] == schema.Absent {
		return nil
	}
	return graph.Tensors[op.Inputs[position]]
}

// GetFixedOutputParams returns the output scale and zero point that rule prescribes. ok is false if it prescribes none.
func GetFixedOutputParams(rule ops.ScaleRule, inputType, outputType schema.Type) (params pal.QuantizationParams, ok bool) {
	if rule != ops.OutputZeroToOne && rule != ops.OutputMinusOneToOne || !ops.Quantized.Has(outputType) {
		return params, false
	}
	minValue, maxValue, _ := outputType.Range()
	levelCount := maxValue - minValue + 1
	// An int16 output is symmetric, and covers [-1, 1), unless it is computed from an 8-bit input.
	if rule == ops.OutputMinusOneToOne || outputType == schema.Int16 && inputType.Bits() != 8 {
		return pal.QuantizationParams{Type: outputType, Scale: 2 / float32(levelCount), ZeroPoint: int32(minValue + levelCount/2)}, true
	}
	return pal.QuantizationParams{Type: outputType, Scale: 1 / float32(levelCount), ZeroPoint: int32(minValue)}, true
}
