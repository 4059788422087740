package graph

import (
	"errors"
	"slices"

	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// A file stores each dynamic dimension (-1 in the shape signature) as a placeholder, normally 1, which the operators need
// not accept. If Prepare rejects operands that depend on a placeholder, the node is deferred to run time and the program
// records a placeholderFailure. This file decides whether another input size could succeed, or the model is invalid at any size.

// HasPlaceholder reports whether shape is the shape that the file stores for a tensor with a dynamic dimension.
func HasPlaceholder(t *schema.Tensor, shape schema.Shape) bool {
	return len(t.ShapeSignature) == len(shape) && slices.Contains(t.ShapeSignature, -1) && slices.Equal(shape, t.Shape)
}

// placeholderFailure is the first node whose Prepare rejected operands that depend on a placeholder.
type placeholderFailure struct {
	node *Node
	err  error
}

// probeSizes are the sizes of dynamic dimensions in two probe builds. They are divisible by the usual strides. A dynamic
// batch dimension stays small, so that the tensors stay within the memory limit.
var probeSizes = [2]struct{ batch, other int }{{batch: 2, other: 192}, {batch: 4, other: 384}}

// findSizeIndependentError builds the subgraph with two other sizes for the dynamic dimensions of placeholderInputs. It returns an error
// only if that shows that no size can succeed.
func (m *Module) findSizeIndependentError(subgraph int, inputs []ops.Port, placeholderInputs []int) error {
	source := m.Model.Subgraphs[subgraph]
	var probes [2]*compilation
	for i, sizes := range probeSizes {
		probes[i] = m.newCompilation()
		resized := slices.Clone(inputs)
		for _, position := range placeholderInputs {
			resized[position].Shape = fillDynamicDimensions(source.Tensors[source.Inputs[position]].ShapeSignature, sizes.batch, sizes.other)
		}
		if _, err := probes[i].buildGraph(subgraph, resized, placeholderInputs); err != nil && len(probes[i].unsupported) == 0 {
			return nil // A limit may be exceeded at this size only.
		}
	}
	first, second := probes[0], probes[1]
	if a, b := first.selectError(nil), second.selectError(nil); a != nil && b != nil && a.Error() == b.Error() {
		return a
	}
	if first.placeholderFailure != nil && second.placeholderFailure != nil && first.failsAtEverySize(first.placeholderFailure.node, second.placeholderFailure.node) {
		return first.placeholderFailure.err
	}
	return nil
}

// fillDynamicDimensions replaces each -1 of signature by size, or by batchSize on axis 0 if another axis is dynamic too.
func fillDynamicDimensions(signature schema.Shape, batchSize, size int) schema.Shape {
	shape := slices.Clone(signature)
	for axis, declared := range signature {
		switch {
		case declared >= 0:
		case axis == 0 && slices.Contains(signature[1:], -1):
			shape[axis] = batchSize
		default:
			shape[axis] = size
		}
	}
	return shape
}

// failsAtEverySize reports whether no size of the dynamic dimensions satisfies an operator, given its failed node in each
// of the two probe builds. It prepares the node alone with each size that the operands suggest. Where those candidates
// may be incomplete, it reports false.
func (c *compilation) failsAtEverySize(node, other *Node) bool {
	if node.Location != other.Location || node.Op.Code == schema.OpReshape || len(node.Op.Subgraphs()) > 0 {
		return false
	}
	signatures := make([]schema.Shape, len(node.Inputs))
	for i, v := range node.Inputs {
		if v == nil {
			continue
		}
		signature, ok := inferSignature(v.Shape, other.Inputs[i].Shape)
		if !ok || v.dependsOnPlaceholder && v.IsConstant() || !isSearchable(node.Definition, signature) {
			return false
		}
		signatures[i] = signature
	}
	return !slices.ContainsFunc(listCandidateSizes(node), func(size int) bool { return c.acceptsSize(node, signatures, size) })
}

// inferSignature returns a with -1 for each dimension in which b differs, or false if the ranks differ.
func inferSignature(a, b schema.Shape) (schema.Shape, bool) {
	if len(a) != len(b) {
		return nil, false
	}
	signature := slices.Clone(a)
	for axis := range a {
		if a[axis] != b[axis] {
			signature[axis] = -1
		}
	}
	return signature, true
}

// isSearchable reports whether one size can stand for all dynamic dimensions of an operand. Several are allowed only
// for a convolution with static channels, whose spatial dimensions have no other constraint than a minimum.
func isSearchable(operator *ops.Operator, signature schema.Shape) bool {
	first := slices.Index(signature, -1)
	if first < 0 || !slices.Contains(signature[first+1:], -1) {
		return true
	}
	return (operator.Code == schema.OpConv2D || operator.Code == schema.OpDepthwiseConv2D) && signature[len(signature)-1] >= 0
}

// listCandidateSizes returns small sizes, large ones, and those that the node's operands mention.
func listCandidateSizes(node *Node) []int {
	const maxSmallSize, maxListLength = 64, 64
	sizes := []int{len(node.Outputs), 1 << 8, 1 << 10, 1 << 12, 1 << 16, 1 << 20}
	for size := 1; size <= maxSmallSize; size++ {
		sizes = append(sizes, size)
	}
	for v := range node.PresentInputs {
		sizes = append(sizes, v.Shape...)
		if v.Type == schema.Int32 && v.IsConstant() && v.Elements() <= maxListLength {
			sum := 0
			for _, value := range schema.View[int32](v.Data) {
				sizes = append(sizes, int(value))
				sum += int(value)
			}
			sizes = append(sizes, sum)
		}
	}
	slices.Sort(sizes)
	return slices.DeleteFunc(slices.Compact(sizes), func(size int) bool { return size < 1 })
}

// acceptsSize reports whether Prepare finds node valid with size in place of each -1 in the signatures of its inputs.
func (c *compilation) acceptsSize(node *Node, signatures []schema.Shape, size int) bool {
	inputs := cloneTensors(node.Inputs)
	for i, t := range inputs {
		if t == nil {
			continue
		}
		t.Shape = fillDynamicDimensions(signatures[i], 1, size)
		if c.Limits.checkShape(t.Name, t.Type, t.Shape) != nil {
			return false
		}
	}
	_, err := c.prepare(node, prepareArgs{inputs: inputs, outputs: cloneTensors(node.Outputs)})
	return !errors.Is(err, schema.ErrInvalidModel)
}
