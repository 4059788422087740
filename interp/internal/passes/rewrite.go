package passes

import (
	"slices"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
	"github.com/tflrun/tflrun/schema"
)

// replaceNodes schedules each new node in place of the node at its ScheduleIndex. It keeps Producer and UseCount exact,
// so that later matches of the same pass see the rewritten graph.
func replaceNodes(g *graph.Graph, replacements []*graph.Node) {
	for _, n := range replacements {
		for v := range n.PresentInputs {
			v.UseCount++
		}
	}
	var replaced []*graph.Node
	for _, n := range replacements {
		// The previous producer of the output differs from the node at the index if n takes over the root's output.
		replaced = append(replaced, g.Nodes[n.ScheduleIndex])
		g.Nodes[n.ScheduleIndex] = n
		for _, v := range n.Outputs {
			replaced = append(replaced, v.Producer)
			v.Producer = nil
		}
		if n.IsFusible() {
			n.Outputs[0].Producer = n
		}
	}
	for _, n := range replaced {
		eliminateNode(n)
	}
}

// eliminateNode eliminates n, unless it is nil, and then each producer whose output has become unused.
func eliminateNode(n *graph.Node) {
	if n == nil || n.IsEliminated {
		return
	}
	n.IsEliminated = true
	for v := range n.PresentInputs {
		v.UseCount--
		if v.UseCount == 0 {
			eliminateNode(v.Producer)
		}
	}
}

// withFirstInput returns a copy of inputs in which v is input 0.
func withFirstInput(inputs []*graph.Value, v *graph.Value) []*graph.Value {
	inputs = slices.Clone(inputs)
	inputs[0] = v
	return inputs
}

// withConvolution returns a copy of n with another description of its convolution.
func withConvolution(n *graph.Node, convolution ops.Convolution) *graph.Node {
	fused := new(*n)
	fused.Traits().Convolution = convolution
	return fused
}

// newFusedNode returns a node at the schedule index of original that computes outputs from inputs, or nil if prepare fails.
// Reports show it as op.
func newFusedNode(g *graph.Graph, original *graph.Node, op *schema.Operator, inputs, outputs []*graph.Value, prepare func(*ops.Node) (ops.Eval, error)) *graph.Node {
	template := *original
	template.Op, template.Outputs = op, outputs
	return g.PrepareReplacement(&template, &ops.Operator{Prepare: prepare}, inputs, ops.Fusion{})
}

// newFusedOperator returns the operator under which reports list a kernel that is no builtin.
func newFusedOperator(name string) *schema.Operator {
	return &schema.Operator{Code: schema.OpCustom, CustomName: name}
}

// withRootOutput makes n, a new node or nil, produce the output of the matched root. It returns n as a rule's replacement.
func (m *match) withRootOutput(n *graph.Node) []*graph.Node {
	if n == nil {
		return nil
	}
	n.Outputs = m.root.Outputs
	return []*graph.Node{n}
}

// fuseIntoProducer returns a rule's replacement in which the convolution named "producer" also computes the matched root, or
// nil if fuse declines.
func (m *match) fuseIntoProducer(fuse func(ops.Convolution) (ops.Convolution, bool)) []*graph.Node {
	producer := m.getNode("producer")
	convolution, ok := fuse(producer.Traits().Convolution)
	if !ok {
		return nil
	}
	return m.withRootOutput(withConvolution(producer, convolution))
}

func isConvolution(n *graph.Node) bool { return n.Traits().Convolution != nil }
