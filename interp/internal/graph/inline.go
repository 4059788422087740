package graph

import (
	"slices"

	"github.com/tflrun/tflrun/schema"
)

// inlineSubgraph appends the nodes of the subgraph that n names. n stays in the graph as an eliminated node, so that
// observers see it.
func (b *builder) inlineSubgraph(n *Node) error {
	subgraphs := n.Op.Subgraphs()
	if len(subgraphs) != 1 {
		return schema.Invalidf("the options name %d subgraphs, expected 1", len(subgraphs))
	}
	callee := b.newBuilder(b.graph, subgraphs[0])
	callee.isInlined = true
	if err := callee.bindInlinedInputs(n.Inputs); err != nil {
		return err
	}
	results, err := callee.addOperators()
	if err != nil {
		return err
	}
	if len(results) != len(n.Outputs) {
		return schema.Invalidf("the operator has %d outputs, but subgraph %d has %d", len(n.Outputs), callee.subgraph, len(results))
	}
	for position, result := range results {
		output := n.Outputs[position]
		if result.Type != output.Type {
			return schema.Invalidf("output %q is %v, but subgraph %d returns %v", output.Name, output.Type, callee.subgraph, result.Type)
		}
		if err := b.addNode(newCopyNode(n.Location, &identityOperator, result, output)); err != nil {
			return err
		}
	}
	n.IsEliminated = true
	b.graph.Nodes = append(b.graph.Nodes, n)
	return nil
}

// bindInlinedInputs makes arguments the values of the subgraph's inputs. An omitted argument is nil. The subgraph must
// then either have inputs for the present arguments only, or not read the corresponding input.
func (b *builder) bindInlinedInputs(arguments []*Value) error {
	firstOmitted := slices.Index(arguments, nil)
	if firstOmitted >= 0 && len(arguments) != len(b.source.Inputs) {
		arguments = slices.DeleteFunc(slices.Clone(arguments), func(v *Value) bool { return v == nil })
		if len(arguments) != len(b.source.Inputs) {
			return schema.Unsupportedf("input %d is omitted, and the other %d do not match the %d inputs of subgraph %d",
				firstOmitted, len(arguments), len(b.source.Inputs), b.subgraph)
		}
	}
	if err := b.checkInputCount(len(arguments)); err != nil {
		return err
	}
	var isRead map[int]bool
	if firstOmitted >= 0 {
		isRead = collectReadTensors(b.source)
	}
	for position, index := range b.source.Inputs {
		argument := arguments[position]
		if argument == nil {
			if isRead[index] {
				return schema.Unsupportedf("input %d is omitted, but subgraph %d reads it as %q", position, b.subgraph, b.source.Tensors[index].Name)
			}
			continue
		}
		if err := b.checkInputType(index, argument.Type); err != nil {
			return err
		}
		b.currentValues[index] = argument
	}
	return nil
}

// collectReadTensors returns the set of tensor indices that source returns, or that its operators read.
func collectReadTensors(source *schema.Subgraph) map[int]bool {
	isRead := map[int]bool{}
	for _, index := range source.Outputs {
		isRead[index] = true
	}
	for _, op := range source.Operators {
		for _, index := range op.Inputs {
			isRead[index] = true
		}
	}
	return isRead
}
