// Package extract builds a model from one or several operators of a larger model.
package extract

import (
	"slices"

	"github.com/tflrun/tflrun/internal/numbers"
	"github.com/tflrun/tflrun/schema"
)

// SharesState reports whether op cannot run in isolation, because it has no outputs, uses a resource, or shares a
// variable with another operator.
func SharesState(graph *schema.Subgraph, op *schema.Operator) bool {
	return len(op.Outputs) == 0 || slices.ContainsFunc(slices.Concat(op.Inputs, op.Outputs), func(tensor int) bool {
		if tensor == schema.Absent {
			return false
		}
		t := graph.Tensors[tensor]
		isOtherConsumer := func(other *schema.Operator) bool { return other != op && slices.Contains(other.Inputs, tensor) }
		return t.Type == schema.Resource || t.Variable && slices.ContainsFunc(graph.Operators, isOtherConsumer)
	})
}

// FindInputPositions returns the positions of the inputs of op that become graph inputs in BuildModel.
func FindInputPositions(graph *schema.Subgraph, op *schema.Operator) (positions []int) {
	seen := map[int]bool{schema.Absent: true}
	for position, tensor := range op.Inputs {
		if seen[tensor] {
			continue
		}
		seen[tensor] = true
		t := graph.Tensors[tensor]
		if t.Data == nil && !t.Variable && (numbers.IsNumeric(t.Type) || t.Type == schema.String) {
			positions = append(positions, position)
		}
	}
	return positions
}

// BuildModel returns a model that contains only the operator source of sourceGraph. shapes overrides the shapes of
// some tensors, by their index in sourceGraph.
func BuildModel(parent *schema.Model, sourceGraph *schema.Subgraph, source *schema.Operator, shapes map[int]schema.Shape) *schema.Model {
	model := BuildSegment(parent, sourceGraph, []*schema.Operator{source}, source.Outputs, shapes)
	model.Description = "One operator, cut out by tflrun"
	return model
}

// FindSegmentInputs returns the tensors of graph that become graph inputs in BuildSegment.
func FindSegmentInputs(graph *schema.Subgraph, operators []*schema.Operator) (inputs []int) {
	isDefined := map[int]bool{}
	for _, op := range operators {
		for _, position := range FindInputPositions(graph, op) {
			if tensor := op.Inputs[position]; !isDefined[tensor] {
				isDefined[tensor] = true
				inputs = append(inputs, tensor)
			}
		}
		for _, tensor := range op.Outputs {
			isDefined[tensor] = true
		}
	}
	return inputs
}

// BuildSegment is like BuildModel for several operators, in execution order. outputs lists tensors that they write.
func BuildSegment(
	parent *schema.Model, sourceGraph *schema.Subgraph, operators []*schema.Operator, outputs []int, shapes map[int]schema.Shape,
) *schema.Model {
	graph := &schema.Subgraph{Name: "main"}
	tensorMap := map[int]int{schema.Absent: schema.Absent}
	var copyTensor func(index int) int
	copyTensor = func(index int) int {
		if _, done := tensorMap[index]; !done {
			t := *sourceGraph.Tensors[index]
			tensorMap[index] = len(graph.Tensors)
			graph.Tensors = append(graph.Tensors, &t)
			if shape, ok := shapes[index]; ok {
				t.Shape = slices.Clone(shape)
				t.ShapeSignature = nil
			}
			t = *RemapBlockTensors(&t, copyTensor)
		}
		return tensorMap[index]
	}
	copyTensors := func(indices []int) []int {
		indices = slices.Clone(indices)
		for i, index := range indices {
			indices[i] = copyTensor(index)
		}
		return indices
	}
	for _, source := range operators {
		op := *source
		op.Inputs = copyTensors(op.Inputs)
		op.Outputs = copyTensors(op.Outputs)
		op.Intermediates = copyTensors(op.Intermediates)
		graph.Operators = append(graph.Operators, &op)
	}
	graph.Inputs = copyTensors(FindSegmentInputs(sourceGraph, operators))
	graph.Outputs = copyTensors(outputs)
	model := &schema.Model{Subgraphs: []*schema.Subgraph{graph}}
	if slices.ContainsFunc(operators, func(op *schema.Operator) bool { return len(op.Subgraphs()) > 0 }) {
		// All other subgraphs are included, so that the indices in the operator's options stay valid.
		model.Subgraphs = append(model.Subgraphs, parent.Subgraphs[1:]...)
	}
	return model
}

// RemapBlockTensors returns t if it has no blockwise quantization. Otherwise it returns a copy in which mapIndex has
// been applied to the tensor indices of the block scales and zero points.
func RemapBlockTensors(t *schema.Tensor, mapIndex func(int) int) *schema.Tensor {
	if t.Quantization == nil || t.Quantization.Blocks == nil {
		return t
	}
	blocks := *t.Quantization.Blocks
	blocks.Scales = mapIndex(blocks.Scales)
	if blocks.ZeroPoints != schema.Absent {
		blocks.ZeroPoints = mapIndex(blocks.ZeroPoints)
	}
	quantization := *t.Quantization
	quantization.Blocks = &blocks
	remapped := *t
	remapped.Quantization = &quantization
	return &remapped
}
