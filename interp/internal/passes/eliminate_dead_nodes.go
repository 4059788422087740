package passes

import (
	"slices"

	"github.com/tflrun/tflrun/interp/internal/graph"
)

// eliminateDeadNodes removes the eliminated nodes from the schedule, and the pure nodes whose outputs are unused. It then
// sets the Producer and UseCount of each value, and the ScheduleIndex of each node.
func eliminateDeadNodes(g *graph.Graph) {
	countUses(g)
	isUsed := func(v *graph.Value) bool { return v.UseCount > 0 }
	for _, n := range slices.Backward(g.Nodes) {
		if n.IsEliminated || n.IsPure() && !slices.ContainsFunc(n.Outputs, isUsed) {
			n.IsEliminated = true
			for v := range n.PresentInputs {
				v.UseCount--
			}
		}
	}
	g.Nodes = slices.DeleteFunc(g.Nodes, func(n *graph.Node) bool { return n.IsEliminated })
	for index, n := range g.Nodes {
		n.ScheduleIndex = index
		if n.IsFusible() {
			n.Outputs[0].Producer = n
		}
	}
}

// countUses sets the UseCount of every value that g refers to.
func countUses(g *graph.Graph) {
	for _, v := range g.Outputs {
		v.UseCount = 0
	}
	for _, n := range g.Nodes {
		for v := range n.PresentInputs {
			v.UseCount = 0
		}
		for _, v := range n.Outputs {
			v.UseCount = 0
		}
	}
	for _, v := range g.Outputs {
		v.UseCount++
	}
	for _, n := range g.Nodes {
		for v := range n.PresentInputs {
			v.UseCount++
		}
	}
}
