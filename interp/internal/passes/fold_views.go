package passes

import (
	"slices"

	"github.com/tflrun/tflrun/internal/layout"
	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
)

// foldInputViews makes a strided kernel read its inputs from before the TRANSPOSEs, SLICEs, BROADCAST_TOs and RESHAPEs that
// produce them, and from before a multiplication by a constant scalar.
var foldInputViews = rule{
	pattern: &operation{accepts: isStrided},
	replace: func(m *match) []*graph.Node {
		kernel := *m.root.Traits().Strided
		kernel.Inputs = slices.Clone(kernel.Inputs)
		inputs := slices.Clone(m.root.Inputs)
		for i := range kernel.Inputs {
			kernel.Inputs[i], inputs[i] = traceOperand(kernel.Inputs[i], inputs[i])
		}
		if slices.Equal(inputs, m.root.Inputs) {
			return nil
		}
		return m.withRootOutput(newFusedNode(m.graph, m.root, m.root.Op, inputs, m.root.Outputs, kernel.Prepare))
	},
}

// traceOperand follows v, which operand reads, back through the producers that operand can absorb.
func traceOperand(operand ops.StridedOperand, v *graph.Value) (ops.StridedOperand, *graph.Value) {
	for n := v.Producer; n != nil; n = v.Producer {
		traced, ok := operand, false
		if view, isView := getViewLayout(n); isView {
			traced, ok = operand.WithView(view)
		} else if n.Traits().IsProduct && n.Traits().Rows != nil && len(n.Inputs[1].Data) == 4 && v.UseCount == 1 {
			traced, ok = operand.WithScale(n.Traits().Rows, n.Inputs[1].Data)
		}
		if !ok {
			break
		}
		operand, v = traced, n.Inputs[0]
	}
	return operand, v
}

// foldOutputTranspose makes a strided kernel write its output in the order of the TRANSPOSE after it.
var foldOutputTranspose = rule{
	pattern: &operation{accepts: func(n *graph.Node) bool { return n.Traits().Layout != nil }},
	replace: func(m *match) []*graph.Node {
		producer := findSoleProducer(m.root.Inputs[0])
		inverse, isPermutation := m.root.Traits().Layout.Invert()
		if producer == nil || !isStrided(producer) || !isPermutation || inverse.ElementCount() != m.root.Inputs[0].Elements() {
			return nil
		}
		kernel := *producer.Traits().Strided
		var ok bool
		if kernel.Output, ok = kernel.Output.WithView(inverse); !ok {
			return nil
		}
		return m.withRootOutput(newFusedNode(m.graph, producer, producer.Op, producer.Inputs, m.root.Outputs, kernel.Prepare))
	},
}

func isStrided(n *graph.Node) bool { return n.Traits().Strided != nil }

// getViewLayout returns where the elements of the output of n are in input 0, if n only copies them.
func getViewLayout(n *graph.Node) (view layout.Layout, isView bool) {
	traits, output := n.Traits(), n.Outputs[0]
	switch {
	case traits.Layout != nil:
		return *traits.Layout, true
	case len(traits.Views) == 1 && traits.Views[0] == ops.View{} && n.Inputs[0].Type == output.Type && output.Elements() > 0:
		return layout.NewDense(output.Elements()), true
	}
	return view, false
}

// findSoleProducer returns the node that computes v, skipping reshapes, or nil if anything else uses its output too.
func findSoleProducer(v *graph.Value) *graph.Node {
	for v.UseCount == 1 && v.Producer != nil {
		n := v.Producer
		if view, isView := getViewLayout(n); !isView || !view.IsDense() || n.Inputs[0].Elements() != v.Elements() {
			return n
		}
		v = n.Inputs[0]
	}
	return nil
}
