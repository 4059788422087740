package passes

import (
	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
)

// fuseClamp merges a float32 clamp, such as RELU or RELU6, into the output stage of its producer.
var fuseClamp = rule{
	pattern: &operation{
		accepts: isClamp,
		inputs: []pattern{&operation{
			name:    "producer",
			accepts: func(n *graph.Node) bool { return n.Traits().Fusions.Has(ops.FuseClamp) },
		}},
	},
	replace: func(m *match) []*graph.Node {
		producer := m.getNode("producer")
		interval := *m.root.Traits().Clamp
		fusion := producer.Prepared.Fusion
		if fusion.Clamp != nil {
			interval = fusion.Clamp.Compose(interval)
		}
		fusion.Clamp = &interval
		return m.withRootOutput(m.graph.PrepareReplacement(producer, producer.Definition, producer.Inputs, fusion))
	},
}

// fuseConvolutionClamp is fuseClamp for a convolution that is not planned yet.
var fuseConvolutionClamp = rule{
	pattern: &operation{accepts: isClamp, inputs: []pattern{&operation{name: "producer", accepts: isConvolution}}},
	replace: func(m *match) []*graph.Node {
		return m.fuseIntoProducer(func(c ops.Convolution) (ops.Convolution, bool) { return c.WithOutputClamp(*m.root.Traits().Clamp) })
	},
}

func isClamp(n *graph.Node) bool { return n.Traits().Clamp != nil }
