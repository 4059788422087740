package passes

import (
	"slices"

	"github.com/tflrun/tflrun/interp/internal/graph"
	"github.com/tflrun/tflrun/ops"
)

// fuseResidual makes a float32 convolution add the other input of the ADD after it, while its outputs are in registers. A PAD
// that appends channels of zeros to that input is absorbed too.
var fuseResidual = rule{
	pattern: &operation{
		accepts: func(n *graph.Node) bool { return n.Traits().Sum != nil },
		inputs: []pattern{
			&operation{name: "producer", accepts: isConvolution},
			optional(&operation{accepts: appendsChannels, inputs: []pattern{capture("residual")}, allowsOtherConsumers: true}),
		},
		isCommutative: true,
	},
	condition: func(m *match) bool {
		a, b := m.root.Inputs[0], m.root.Inputs[1]
		return slices.Equal(a.Shape, b.Shape) && a != b && m.getValue("residual").Elements() > 0 && a.Rank() > 0
	},
	replace: func(m *match) []*graph.Node {
		producer, residual := m.getNode("producer"), m.getValue("residual")
		convolution, ok := producer.Traits().Convolution.WithResidual(len(producer.Inputs), residual.Shape[residual.Rank()-1])
		if ok {
			convolution, ok = convolution.WithOutputClamp(*m.root.Traits().Sum)
		}
		if !ok {
			return nil
		}
		fused := withConvolution(producer, convolution)
		fused.Inputs = append(slices.Clip(fused.Inputs), residual)
		fused.ScheduleIndex = m.root.ScheduleIndex // the residual may be computed after the convolution's input
		return m.withRootOutput(fused)
	},
}

func appendsChannels(n *graph.Node) bool {
	padding := n.Traits().Padding
	if len(padding) == 0 {
		return false
	}
	isPadded := func(amounts [2]int) bool { return amounts != [2]int{} }
	return padding[len(padding)-1][0] == 0 && !slices.ContainsFunc(padding[:len(padding)-1], isPadded)
}

// fuseNegativeSlopes makes a float32 convolution apply the PRELU or LEAKY_RELU after it.
var fuseNegativeSlopes = rule{
	pattern: &operation{
		accepts: func(n *graph.Node) bool { return n.Traits().NegativeSlopes != nil },
		inputs:  []pattern{&operation{name: "producer", accepts: isConvolution}},
	},
	replace: func(m *match) []*graph.Node {
		return m.fuseIntoProducer(func(c ops.Convolution) (ops.Convolution, bool) {
			return c.WithNegativeSlopes(m.root.Traits().NegativeSlopes)
		})
	},
}
