package graph

import "github.com/tflrun/tflrun/schema"

// preserveSkippedOutputs turns the outputs of the prepared node n into variable tensors if an earlier node may end the
// invocation. They then keep their values while n is skipped, and the graph's outputs are copies of them.
func (b *builder) preserveSkippedOutputs(n *Node) error {
	if b.maySkipNodes && !n.isOutputCopy() {
		if n.Traits().Constant != nil || n.IsPure() && n.hasOnlyConstantInputs() {
			return nil
		}
		for _, v := range n.Outputs {
			v.Variable = true
		}
	}
	if n.Traits().MayEndInvocation {
		b.maySkipNodes = true
		if b.subgraph != 0 {
			return schema.Unsupportedf("an operator that ends the invocation is supported only in subgraph 0")
		}
	}
	return nil
}

func (n *Node) isOutputCopy() bool { return n.Definition == &outputCopyOperator }

// copyOutputs runs only the nodes that copy values to the graph's outputs.
func copyOutputs(nodes []boundNode) error {
	for i := range nodes {
		if b := &nodes[i]; b.node.isOutputCopy() {
			if err := b.eval(&b.frame); err != nil {
				return b.wrapError(err)
			}
		}
	}
	return nil
}
