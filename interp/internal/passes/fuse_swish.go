package passes

import (
	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
)

// fuseSwish computes a float32 x * logistic(x), known as swish or SiLU, in one kernel.
var fuseSwish = rule{
	pattern: &operation{
		accepts:       func(n *graph.Node) bool { return n.Traits().IsProduct },
		isCommutative: true,
		inputs: []pattern{
			&operation{
				name:    "logistic",
				accepts: func(n *graph.Node) bool { return n.Traits().Fusions.Has(ops.FuseMultiplyByInput) },
				inputs:  []pattern{capture("x")},
			},
			capture("x"),
		},
	},
	// In x * swish(x), the kernel already multiplies by x once.
	condition: func(m *match) bool { return !m.getNode("logistic").Prepared.Fusion.MultiplyByInput },
	replace: func(m *match) []*graph.Node {
		logistic := m.getNode("logistic")
		fusion := logistic.Prepared.Fusion
		fusion.MultiplyByInput = true
		return m.withRootOutput(m.graph.PrepareReplacement(logistic, logistic.Definition, logistic.Inputs, fusion))
	},
}
