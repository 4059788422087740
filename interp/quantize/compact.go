package quantize

import (
	"slices"

	"github.com/tflrun/tflrun/interp/internal/extract"
	"github.com/tflrun/tflrun/schema"
)

// removeDeadOperators removes the DEQUANTIZE and DENSIFY operators whose constant output is no longer read. It returns
// which tensors of the rewritten graph are live, and updates operatorMap.
func (r *rewriter) removeDeadOperators() (isLive []bool) {
	isLive = findUsedTensors(r.variant.model, r.subgraphIndex, &schema.Subgraph{Tensors: r.out.Tensors, Outputs: r.out.Outputs})
	isDead := make([]bool, len(r.out.Operators))
	for index, op := range slices.Backward(r.out.Operators) {
		isDead[index] = len(op.Outputs) == 1 && r.constants[op.Outputs[0]] != nil && !isLive[op.Outputs[0]]
		if !isDead[index] {
			markUsed(isLive, r.out, op.Inputs, op.Outputs, op.Intermediates)
		}
	}
	markUsed(isLive, r.out, r.out.Inputs)

	var operators []*schema.Operator
	newIndices := slices.Repeat([]int{schema.Absent}, len(r.out.Operators))
	for index, op := range r.out.Operators {
		if !isDead[index] {
			newIndices[index] = len(operators)
			operators = append(operators, op)
		}
	}
	r.out.Operators = operators
	r.operatorMap = remapIndices(r.operatorMap, newIndices)
	return isLive
}

// compact removes the float constants that are no longer read, and the operators that expanded them. The first
// quantized variant of such a constant takes its index and name. compact returns the new index of each remaining tensor.
func (r *rewriter) compact() (tensorMap []int) {
	wasLive := findUsedTensors(r.variant.model, r.subgraphIndex, r.graph)
	isLive := r.removeDeadOperators()

	var tensors []*schema.Tensor
	tensorMap = slices.Repeat([]int{schema.Absent}, len(r.out.Tensors))
	for index, t := range r.out.Tensors {
		oldIndex := index
		if replacement, ok := r.replacements[index]; ok && !isLive[index] {
			oldIndex = replacement
			r.out.Tensors[replacement].Name = t.Name
		} else if tensorMap[index] != schema.Absent || index < len(wasLive) && wasLive[index] && !isLive[index] {
			continue
		}
		tensorMap[oldIndex] = len(tensors)
		tensors = append(tensors, r.out.Tensors[oldIndex])
	}
	for i, t := range tensors {
		tensors[i] = extract.RemapBlockTensors(t, func(index int) int { return tensorMap[index] })
	}
	for _, op := range r.out.Operators {
		op.Inputs = remapIndices(op.Inputs, tensorMap)
		op.Outputs = remapIndices(op.Outputs, tensorMap)
		op.Intermediates = remapIndices(op.Intermediates, tensorMap)
	}
	r.out.Tensors = tensors
	r.out.Inputs = remapIndices(r.out.Inputs, tensorMap)
	r.out.Outputs = remapIndices(r.out.Outputs, tensorMap)
	return tensorMap
}

// findUsedTensors marks the tensors that are referenced by graph, or by the model's signatures for subgraphIndex.
func findUsedTensors(model *schema.Model, subgraphIndex int, graph *schema.Subgraph) []bool {
	used := make([]bool, len(graph.Tensors))
	markUsed(used, graph, graph.Inputs, graph.Outputs)
	for _, op := range graph.Operators {
		markUsed(used, graph, op.Inputs, op.Outputs, op.Intermediates)
	}
	for _, s := range model.Signatures {
		if s.Subgraph == subgraphIndex {
			for _, named := range slices.Concat(s.Inputs, s.Outputs) {
				markUsed(used, graph, []int{named.Tensor})
			}
		}
	}
	return used
}

// markUsed marks the tensors in indexLists, and the block scales and zero points that they reference.
func markUsed(used []bool, graph *schema.Subgraph, indexLists ...[]int) {
	for _, index := range slices.Concat(indexLists...) {
		if index == schema.Absent || used[index] {
			continue
		}
		used[index] = true
		q := graph.Tensors[index].Quantization
		if q != nil && q.Blocks != nil {
			markUsed(used, graph, []int{q.Blocks.Scales, q.Blocks.ZeroPoints})
		}
	}
}

// remapIndices returns a copy of indices in which each entry other than schema.Absent is replaced by indexMap's.
func remapIndices(indices, indexMap []int) []int {
	indices = slices.Clone(indices)
	for i, index := range indices {
		if index != schema.Absent {
			indices[i] = indexMap[index]
		}
	}
	return indices
}

func remapNamedTensors(named []schema.NamedTensor, tensorMap []int) []schema.NamedTensor {
	named = slices.Clone(named)
	for i := range named {
		named[i].Tensor = tensorMap[named[i].Tensor]
	}
	return named
}
