// Package compat predicts how the runtime of a numerics profile treats a model.
//
// For every runtime, it lists the operators whose results can differ from tflrun's. For TFLite Micro, it also checks
// that the model runs correctly, lists the kernels to register, and computes the size of the arena. Those rules and
// sizes are those of the reference kernels in the tflite-micro wheel 0.dev20261023182759, which is a 64-bit build.
package compat

import (
	"slices"
	"strings"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/pal"
	"github.com/tflrun/tflrun/schema"
)

// node is an operator of a model, with access to its operands.
type node struct {
	*schema.Operator
	profile       *pal.Profile
	graph         *schema.Subgraph
	subgraphIndex int
	index         int
}

// absentTensor represents an omitted operand, so that the rules need no bounds checks on an unprepared operator.
var absentTensor = &schema.Tensor{Type: schema.Variant}

func listNodes(model *schema.Model, profile *pal.Profile) []node {
	var nodes []node
	for subgraphIndex, graph := range model.Subgraphs {
		for index, op := range graph.Operators {
			nodes = append(nodes, node{Operator: op, profile: profile, graph: graph, subgraphIndex: subgraphIndex, index: index})
		}
	}
	return nodes
}

func (n node) getOperand(tensorIndices []int, position int) *schema.Tensor {
	if position >= len(tensorIndices) || tensorIndices[position] == schema.Absent {
		return absentTensor
	}
	return n.graph.Tensors[tensorIndices[position]]
}

func (n node) input(position int) *schema.Tensor { return n.getOperand(n.Inputs, position) }
func (n node) output() *schema.Tensor            { return n.getOperand(n.Outputs, 0) }
func (n node) hasInput(position int) bool        { return n.input(position) != absentTensor }

// activationInput returns the input that an operator with weights multiplies by them.
func (n node) activationInput() *schema.Tensor {
	if n.Code == schema.OpTransposeConv {
		return n.input(2)
	}
	return n.input(0)
}

// getOptions returns the builtin options of n, or the zero value if they are not of type T.
func getOptions[T any](n node) T {
	if options, ok := n.Options.(*T); ok {
		return *options
	}
	var zero T
	return zero
}

// getIntAttribute returns a custom option, or 0 if it is missing or malformed, which the compiler reports.
func getIntAttribute(n node, name string) int {
	attributes, _ := schema.ParseAttributes(n.CustomOptions)
	value, _ := attributes.Int(name, 0)
	return value
}

// getDimension returns 0 if t has no such axis, which is possible in a subgraph that is never prepared.
func getDimension(t *schema.Tensor, axis int) int {
	if axis < 0 || axis >= len(t.Shape) {
		return 0
	}
	return t.Shape[axis]
}

// containsWord reports whether word is in the space-separated list.
func containsWord(list, word string) bool { return slices.Contains(strings.Fields(list), word) }

func hasType(t *schema.Tensor, typeNames string) bool {
	return containsWord(typeNames, t.Type.String())
}

func isQuantized(t *schema.Tensor) bool { return t.Quantization != nil }

func isPerChannel(t *schema.Tensor) bool {
	return isQuantized(t) && (len(t.Quantization.Scales) > 1 || t.Quantization.Blocks != nil)
}

func hasZeroPoint(t *schema.Tensor) bool {
	return isQuantized(t) && slices.ContainsFunc(t.Quantization.ZeroPoints, func(zeroPoint int64) bool { return zeroPoint != 0 })
}

func haveSameQuantization(a, b *schema.Tensor) bool {
	if !isQuantized(a) || !isQuantized(b) {
		return isQuantized(a) == isQuantized(b)
	}
	return slices.Equal(a.Quantization.Scales, b.Quantization.Scales) && slices.Equal(a.Quantization.ZeroPoints, b.Quantization.ZeroPoints)
}

// hasUniformQuantization reports whether the first scale and zero point of t apply to all of its elements.
func hasUniformQuantization(t *schema.Tensor) bool {
	q := t.Quantization
	return q == nil || q.Blocks == nil && len(slices.Compact(slices.Clone(q.Scales))) <= 1 && len(slices.Compact(slices.Clone(q.ZeroPoints))) <= 1
}

func isBlockwise(t *schema.Tensor) bool { return isQuantized(t) && t.Quantization.Blocks != nil }

// getScale returns the first scale of t, or 0 if it has none.
func getScale(t *schema.Tensor) float32 {
	if !isQuantized(t) || len(t.Quantization.Scales) == 0 {
		return 0
	}
	return t.Quantization.Scales[0]
}

// getZeroPoint returns the first zero point of t, or 0 if it has none.
func getZeroPoint(t *schema.Tensor) int64 {
	if !isQuantized(t) || len(t.Quantization.ZeroPoints) == 0 {
		return 0
	}
	return t.Quantization.ZeroPoints[0]
}

// containsValue reports whether t is a constant with a raw value that satisfies predicate. The compiler reports a
// constant that cannot be read.
func containsValue(t *schema.Tensor, predicate func(index int, value float64) bool) bool {
	if t.Data == nil {
		return false
	}
	values, err := numbers.ReadConstant(t)
	if err != nil {
		return false
	}
	for i := range values.Len() {
		if predicate(i, values.Float(i)) {
			return true
		}
	}
	return false
}
