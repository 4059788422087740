package passes

import (
	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
)

// fuseSquare makes a float32 SUM, MEAN or AVERAGE_POOL_2D square its input, in place of a MUL, SQUARE or POW before it.
// Layer normalization and RMS normalization contain this pattern.
var fuseSquare = rule{
	pattern: &operation{
		accepts: func(n *graph.Node) bool { return n.Traits().Fusions.Has(ops.FuseSquareInput) },
		inputs: []pattern{&operation{
			accepts: func(n *graph.Node) bool { return n.Traits().IsSquare },
			inputs:  []pattern{capture("x")},
		}},
	},
	replace: func(m *match) []*graph.Node {
		fusion := m.root.Prepared.Fusion
		fusion.SquareInput = true
		inputs := withFirstInput(m.root.Inputs, m.getValue("x"))
		return m.withRootOutput(m.graph.PrepareReplacement(m.root, m.root.Definition, inputs, fusion))
	},
}
