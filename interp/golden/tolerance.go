package golden

import (
	"slices"

	"github.com/tflrun/tflrun/interp"
	"github.com/tflrun/tflrun/schema"
)

// The static tolerances, each relative to the largest magnitude in one step of the expected tensor.
const (
	floatTolerance          = 1e-4
	hybridOperatorTolerance = 1e-5
	// hybridModelTolerance applies where the tolerance is not measured, and caps the part of it that quantization noise gives.
	hybridModelTolerance = 2e-2
	// textTolerance covers floats that were printed with six digits, or dequantized with different arithmetic.
	textTolerance = 1e-5
	// closeTolerance is the largest difference that is reported as Close instead of Failed.
	closeTolerance = 1.0 / 8
)

// errorBound describes how much two correct implementations may differ on a tensor, given the operators upstream of it.
type errorBound struct {
	// relativeTolerance is the static tolerance of a float tensor. If isMeasurable, a larger error may still pass.
	relativeTolerance float64
	// maxQuantizationTolerance is the largest relative tolerance that trials with quantization noise may give.
	maxQuantizationTolerance float64
	// isRounded marks the output of an operator that rounds in an implementation-defined way. It is not inherited.
	isRounded bool
	// inexact marks floats whose low-order bits depend on the summation order or on the math library.
	inexact bool
	// afterHybrid marks tensors downstream of dynamic quantization, where an error of one ULP can change a quantized
	// value by one LSB.
	afterHybrid bool
	// afterInexactQuantize marks tensors downstream of a QUANTIZE operator whose input is inexact.
	afterInexactQuantize bool
}

// isMeasurable reports whether the tensor is of floats whose tolerance is measured if the static one fails.
func (b errorBound) isMeasurable() bool { return b.inexact && !b.afterInexactQuantize }

// merge widens b so that it also covers other.
func (b *errorBound) merge(other errorBound) {
	b.relativeTolerance = max(b.relativeTolerance, other.relativeTolerance)
	b.maxQuantizationTolerance = max(b.maxQuantizationTolerance, other.maxQuantizationTolerance)
	b.inexact = b.inexact || other.inexact
	b.afterHybrid = b.afterHybrid || other.afterHybrid
	b.afterInexactQuantize = b.afterInexactQuantize || other.afterInexactQuantize
}

var (
	// dataMovementOperators perform no float arithmetic.
	dataMovementOperators = []string{
		"BROADCAST_TO", "CAST", "CONCATENATION", "DEPTH_TO_SPACE", "DEQUANTIZE", "EXPAND_DIMS", "GATHER", "GATHER_ND",
		"MIRROR_PAD", "PACK", "PAD", "PADV2", "RESHAPE", "REVERSE_V2", "SLICE", "SPACE_TO_DEPTH", "SPLIT", "SPLIT_V", "SQUEEZE",
		"STRIDED_SLICE", "TILE", "TRANSPOSE", "UNPACK",
	}
	// correctlyRoundedOperators have results that IEEE 754 fully specifies.
	correctlyRoundedOperators = []string{
		"ABS", "ADD", "CEIL", "DIV", "FLOOR", "MAXIMUM", "MAX_POOL_2D", "MINIMUM", "MUL", "NEG", "REDUCE_MAX", "REDUCE_MIN", "RELU",
		"RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "RESIZE_NEAREST_NEIGHBOR", "ROUND", "SELECT", "SELECT_V2", "SIGN", "SQUARE", "SUB", "TOPK_V2",
	}
	// summingOperators add up the elements of their first input.
	summingOperators = []string{"AVERAGE_POOL_2D", "CUMSUM", "MEAN", "SUM"}
)

func getEntryGraph(model *interp.Model) *schema.Subgraph {
	return model.Schema().Subgraphs[model.Subgraph()]
}

func isInteger(t schema.Type) bool {
	_, _, ok := t.Range()
	return ok
}

// propagateErrorBounds runs a forward dataflow analysis on the entry graph, and returns the bounds by tensor index.
func propagateErrorBounds(model *interp.Model) []errorBound {
	graph := getEntryGraph(model)
	hasHybridSubgraph := slices.ContainsFunc(model.Schema().Subgraphs, func(subgraph *schema.Subgraph) bool {
		return subgraph != graph && slices.ContainsFunc(subgraph.Operators, func(op *schema.Operator) bool { return isHybrid(subgraph, op) })
	})
	bounds := make([]errorBound, len(graph.Tensors))
	for _, op := range graph.Operators {
		var inputBound errorBound
		for _, index := range op.Inputs {
			if index != schema.Absent {
				inputBound.merge(bounds[index])
			}
		}
		floatBound := inputBound
		isDataMovement := slices.Contains(dataMovementOperators, op.Code.String())
		floatBound.isRounded = !isDataMovement && !slices.Contains(correctlyRoundedOperators, op.Code.String())
		switch {
		case isHybrid(graph, op) && inputBound.relativeTolerance == 0:
			floatBound.merge(errorBound{relativeTolerance: hybridOperatorTolerance, inexact: true, afterHybrid: true})
			if hasVariableInput(graph, op) {
				// A recurrent operator also quantizes its state, which is inexact from the second time step on.
				floatBound.maxQuantizationTolerance = hybridModelTolerance
			}
		case isHybrid(graph, op) || inputBound.afterHybrid || hasHybridSubgraph && len(op.Subgraphs()) > 0:
			floatBound.merge(errorBound{relativeTolerance: floatTolerance, maxQuantizationTolerance: hybridModelTolerance, inexact: true, afterHybrid: true})
			if floatBound.afterInexactQuantize {
				floatBound.relativeTolerance = hybridModelTolerance
			}
		case op.Code == schema.OpEmbeddingLookup:
			floatBound.merge(errorBound{relativeTolerance: hybridOperatorTolerance})
		case !isDataMovement:
			floatBound.merge(errorBound{relativeTolerance: floatTolerance, inexact: floatBound.isRounded})
		}
		integerBound := errorBound{
			afterInexactQuantize: inputBound.afterInexactQuantize || inputBound.inexact && op.Code == schema.OpQuantize,
		}
		for _, index := range op.Outputs {
			outputType := graph.Tensors[index].Type
			if isInteger(outputType) || outputType == schema.Bool || outputType == schema.String {
				bounds[index] = integerBound
			} else {
				bounds[index] = floatBound
			}
		}
	}
	return bounds
}

func hasVariableInput(graph *schema.Subgraph, op *schema.Operator) bool {
	return slices.ContainsFunc(op.Inputs, func(index int) bool { return index != schema.Absent && graph.Tensors[index].Variable })
}

// isHybrid reports whether op is a builtin operator with float activations and quantized weights.
func isHybrid(graph *schema.Subgraph, op *schema.Operator) bool {
	isFloat := func(index int) bool { return index != schema.Absent && graph.Tensors[index].Type == schema.Float32 }
	isQuantized := func(index int) bool { return index != schema.Absent && graph.Tensors[index].Quantization != nil }
	return op.Code != schema.OpCustom && len(op.Subgraphs()) == 0 && slices.ContainsFunc(op.Outputs, isFloat) &&
		slices.ContainsFunc(op.Inputs, isFloat) && slices.ContainsFunc(op.Inputs, isQuantized)
}
